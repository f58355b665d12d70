// Proposes a file change for approval, then applies exactly that change.
import { mkdirSync, readFileSync, rmdirSync, type Stats, statSync } from 'node:fs'
import { dirname } from 'node:path'
import type { Context } from '../../api/context.ts'
import type { FileDiff, Proposal } from '../../api/tool.ts'
import { evaluateReadRules, getWriteAccess, readAccess } from '../../lib/access/access.ts'
import { attempt, messageOf } from '../../lib/errors.ts'
import { assertRealPathUnchanged, isInside, type Place } from '../../lib/files/paths.ts'
import { statFile } from '../../lib/files/read.ts'
import { replaceFile } from '../../lib/files/write.ts'
import { MB } from '../../lib/size.ts'
import { decodeText } from '../../lib/text/encoding.ts'
import { formatHunks } from '../../lib/text/hunks.ts'
import { assertDeclaredEncoding } from './declared-encoding.ts'
import { computeFileVersion, type FileReadState, getReadState, setReadState } from './read-state.ts'

const MAX_FILE_BYTES = 32 * MB

/** The state of a file before the change. */
export interface Existing {
  bytes: Buffer
  /** The version and range that the model has read, if any. */
  seen?: FileReadState
  /** Whether the file has changed since the model read it. */
  isStale: boolean
}

export interface Plan {
  after: Buffer
  /** The result text for the model after the change is applied. */
  report: string
  /** Whether the change moves or duplicates a secret. */
  movesKey?: boolean
}

export type Change = (Plan & { place: Place; before?: Existing }) | { failure: Error }

function readFileWithStats(resolvedPath: Place): { bytes: Buffer; stats: Stats } | undefined {
  const stats = statFile(resolvedPath)
  if (stats && stats.size > MAX_FILE_BYTES) {
    throw new Error(`${resolvedPath.name} exceeds the 32 MB limit. Use a shell command.`)
  }
  return stats && { bytes: readFileSync(resolvedPath.real), stats }
}

function readExistingFile(resolvedPath: Place, context: Context): Existing | undefined {
  const file = readFileWithStats(resolvedPath)
  if (!file) return undefined
  const readState = getReadState(resolvedPath.real, context)
  const isStale = readState !== undefined && readState.version !== computeFileVersion(file.stats, () => file.bytes)
  return { bytes: file.bytes, seen: readState, isStale }
}

/** Throws if `text` contains a lone surrogate, which encoding would replace with U+FFFD. */
export function checkWellFormed(argumentName: string, text: string): void {
  if (!text.isWellFormed())
    throw new Error(`\`${argumentName}\` contains a lone surrogate. Expected well-formed Unicode.`)
}

/** `createPlan` receives the existing file, or `undefined` if the file does not exist. */
export async function proposeChange(
  resolvedPath: Place,
  context: Context,
  createPlan: (existingFile?: Existing) => Plan,
): Promise<Proposal<Change>> {
  const diff = await import('diff')
  const proposal = await getWriteAccess(resolvedPath, context)
  const toMaskedText = (bytes: Buffer): string => context.mask(decodeText(bytes).text)
  try {
    const existingFile = readExistingFile(resolvedPath, context)
    const changePlan = createPlan(existingFile)
    if (existingFile) assertDeclaredEncoding(resolvedPath.name, existingFile.bytes, changePlan.after)
    let fileDiff: FileDiff | undefined
    const getDiff = (): FileDiff => {
      fileDiff ??= {
        path: resolvedPath.real,
        oldText: existingFile && toMaskedText(existingFile.bytes),
        newText: toMaskedText(changePlan.after),
      }
      return fileDiff
    }
    return {
      ...proposal,
      ...(changePlan.movesKey && { mustAsk: true, summary: `${resolvedPath.name} (moves or copies a secret in it)` }),
      args: { ...changePlan, place: resolvedPath, before: existingFile },
      get diff() {
        return getDiff()
      },
      get preview() {
        return formatUnifiedDiff(diff, resolvedPath.name, getDiff())
      },
    }
  } catch (error) {
    if (evaluateReadRules(readAccess(resolvedPath, context), context) === 'allow') throw error
    // The error reveals information about the file, so it is returned to the model only after approval.
    const failure = error as Error
    return {
      ...proposal,
      args: { failure },
      preview: `This call will fail without modifying the file: ${failure.message}`,
    }
  }
}

function formatUnifiedDiff(diff: typeof import('diff'), name: string, { oldText, newText }: FileDiff): string {
  const oldName = oldText === undefined ? '/dev/null' : name
  return `--- ${oldName}\n+++ ${name}\n${formatHunks(diff, oldText ?? '', newText)}`
}

export async function applyChange(change: Change, context: Context): Promise<string> {
  if ('failure' in change) throw change.failure
  const { place: resolvedPath, before, after, report } = change
  assertRealPathUnchanged(resolvedPath)
  const currentFile = readFileWithStats(resolvedPath)
  const isUnchanged = currentFile && before ? currentFile.bytes.equals(before.bytes) : !currentFile && !before
  if (!isUnchanged)
    throw new Error(`${resolvedPath.name} changed after the preview and was not written. Read it again.`)
  await context.willChange(resolvedPath.real, after)
  writeChangedFile(resolvedPath, after)
  // An edit reveals no further content to the model, so an unread range stays unread.
  if (!before?.isStale) {
    const version = computeFileVersion(statSync(resolvedPath.real), () => after)
    const unreadFrom = !before?.bytes.length || (before.seen && before.seen.unreadFrom === undefined) ? undefined : 0
    setReadState(resolvedPath.real, { version, unreadFrom }, context)
  }
  return report
}

function writeChangedFile({ real, name }: Place, bytes: Buffer): void {
  let firstCreatedDirectory: string | undefined
  try {
    firstCreatedDirectory = mkdirSync(dirname(real), { recursive: true })
    replaceFile(real, bytes)
  } catch (error) {
    for (
      let directory = dirname(real);
      firstCreatedDirectory && isInside(firstCreatedDirectory, directory);
      directory = dirname(directory)
    ) {
      attempt(() => rmdirSync(directory))
    }
    throw new Error(`${name} was not written: ${messageOf(error)}`)
  }
}
