// Builds a git patch from recorded file changes.
import { relative } from 'node:path'
import * as diff from 'diff'
import { maskBytes } from '../../config/secrets.ts'
import { attempt } from '../../lib/errors.ts'
import { isInside } from '../../lib/files/paths.ts'
import { formatHunks } from '../../lib/text/hunks.ts'
import type { BlobStore } from '../blob-store.ts'
import type { FileState } from '../events.ts'
import type { RecordedChange } from './changes.ts'
import { MAX_BUFFERED_BYTES } from './chunks.ts'
import { loadCopy } from './copies.ts'
import { DIRECTORY_HASH, readFileState } from './file-state.ts'
import { type FileChange, type FileVersion, formatFilePatch, isText } from './patch-format.ts'
import { hasSymlinkAncestor } from './raw-paths.ts'
import { runGit } from './snapshot/git.ts'

interface FileTransition {
  before: FileState
  after: FileState
}

export interface PatchOptions {
  /** Paths in the patch are relative to this directory. */
  baseDirectory: string
  blobs: BlobStore
  /** Produces one change per file, and omits ignored files that only commands changed, such as build output. */
  isConsolidated: boolean
  /** The patch is for reading: it has no binary data, and includes paths that `git apply` would reject. */
  isForDisplay: boolean
}

export interface Patch {
  text: string
  /** Relative paths by the reason for their omission. */
  omittedPaths: Map<string, string[]>
  /** Files whose change includes edits made outside the conversation, because later changes overlap them. */
  mixedPaths: string[]
  /** Files whose change the patch does not reproduce, because of a masked secret or unavailable content. */
  inexactPaths: string[]
}

/** Merges consecutive changes. An edit that the user made between two changes starts a new transition. */
function mergeChanges(path: string, changes: RecordedChange[]): FileTransition[] {
  const transitions: FileTransition[] = []
  // A patch does not describe directories.
  const omitDirectory = (state: FileState): FileState => (state.hash === DIRECTORY_HASH ? { hash: null } : state)
  for (const change of changes) {
    const [before, after] = [omitDirectory(change.before), omitDirectory(change.after ?? readFileState(path))]
    const lastTransition = transitions.at(-1)
    if (lastTransition?.after.hash === before.hash)
      lastTransition.after = { ...after, mode: after.mode ?? lastTransition.after.mode }
    else transitions.push({ before, after })
  }
  return transitions.filter(
    ({ before, after }) => before.hash !== after.hash || (after.hash && (after.mode ?? before.mode) !== before.mode),
  )
}

/** Returns `undefined` if the content is too large or was not stored. */
function readContent(path: string, state: FileState, blobs: BlobStore): Buffer | undefined {
  const copy = loadCopy(state, blobs, MAX_BUFFERED_BYTES)
  if (copy) return Buffer.concat([...copy])
  const currentContent = readFileState(path)
  return currentContent.hash === state.hash ? currentContent.bytes : undefined
}

/** The message is the reason why a file cannot be part of the patch. */
class OmittedFileError extends Error {}

/** The file belongs in the patch, so the patch is incomplete without it. */
class UnavailableFileError extends OmittedFileError {}

function readChange(path: string, { before, after }: FileTransition, blobs: BlobStore): FileChange {
  // Only the mode changed, so the content is not needed.
  if (before.hash === after.hash)
    return {
      before: { bytes: Buffer.alloc(0), mode: before.mode },
      after: { bytes: Buffer.alloc(0), mode: after.mode },
    }
  function readVersion(state: FileState): FileVersion | undefined {
    if (state.hash === null) return undefined
    const bytes = readContent(path, state, blobs)
    if (!bytes) throw new UnavailableFileError('too large or not stored')
    return { bytes, mode: state.mode }
  }
  return { before: readVersion(before), after: readVersion(after) }
}

/** Returns `version` itself if it contains no secret. */
function maskVersion(version?: FileVersion): FileVersion | undefined {
  const bytes = version && maskBytes(version.bytes)
  if (!bytes || bytes.equals(version.bytes)) return version
  if (!isText(version)) throw new UnavailableFileError('binary, with a secret')
  return { ...version, bytes }
}

const removeHunkHeaders = (text: string): string => text.replace(/^@@ -\d+,\d+ \+\d+,\d+ @@$/gm, '')

/** Applies each change to the result of the previous one. Returns `undefined` if one overlaps an intervening edit. */
function replayChanges([firstChange, ...laterChanges]: FileChange[]): FileChange | undefined {
  let result = firstChange?.after
  for (const { before, after } of laterChanges) {
    if (!after) result = undefined
    else {
      if (!result || !before || ![result, before, after].every(isText)) return undefined
      const hunks = formatHunks(diff, `${before.bytes}`, `${after.bytes}`)
      const text = diff.applyPatch(`${result.bytes}`, hunks, { autoConvertLineEndings: false })
      if (text === false) return undefined
      result = { bytes: Buffer.from(text), mode: after.mode }
    }
  }
  return { before: firstChange?.before, after: result }
}

/** Returns the relative paths that only commands changed and that git ignores, including deleted ones. */
function listIgnoredOutputs(changesByPath: Map<string, RecordedChange[]>, baseDirectory: string): Set<string> {
  const listPaths = (args: string[], input?: string): Set<string> =>
    new Set(attempt(() => runGit(args, baseDirectory, {}, input).toString().split('\0')))
  // `git check-ignore` fails for a path below a symlink and, without --no-index, for one in a submodule.
  const absolutePaths = [...changesByPath]
    .filter(([path, changes]) => changes.every(({ isFromCommand }) => isFromCommand) && !hasSymlinkAncestor(path))
    .flatMap(([path]) => (isInside(baseDirectory, path) ? path : []))
  const ignoredPaths = listPaths(['check-ignore', '--no-index', '--stdin', '-z'], absolutePaths.join('\0'))
  const ignoredNames = new Set(
    absolutePaths.flatMap((path) => (ignoredPaths.has(path) ? relative(baseDirectory, path) : [])),
  )
  return ignoredNames.size > 0
    ? ignoredNames.difference(listPaths(['ls-files', '-z', '--recurse-submodules']))
    : ignoredNames
}

const readObjectFormat = (directory: string): string =>
  attempt(() => runGit(['rev-parse', '--show-object-format'], directory).toString().trim()) === 'sha256'
    ? 'sha256'
    : 'sha1'

export function createPatch(
  changesByPath: Map<string, RecordedChange[]>,
  { baseDirectory, blobs, isConsolidated, isForDisplay }: PatchOptions,
): Patch {
  const patch: Patch = { text: '', omittedPaths: new Map(), mixedPaths: [], inexactPaths: [] }
  const ignoredNames = isConsolidated ? listIgnoredOutputs(changesByPath, baseDirectory) : undefined
  const objectFormat = isForDisplay ? undefined : readObjectFormat(baseDirectory)

  function readChanges(path: string, name: string, transitions: FileTransition[]): FileChange[] {
    if (ignoredNames?.has(name)) throw new OmittedFileError('ignored by git')
    if (!isForDisplay && /(^|\/)\.(\.|git)(\/|$)/i.test(name)) throw new OmittedFileError('outside the working tree')
    const [first, last] = [transitions[0], transitions.at(-1)]
    const readEach = (): FileChange[] => transitions.map((transition) => readChange(path, transition, blobs))
    if (!isConsolidated || !first || !last || first === last) return readEach()
    const hasModeOnlyChange = transitions.some(({ before, after }) => before.hash === after.hash)
    const replayedChange = hasModeOnlyChange ? undefined : attempt(() => replayChanges(readEach()))
    if (!replayedChange) patch.mixedPaths.push(name)
    return [replayedChange ?? readChange(path, { before: first.before, after: last.after }, blobs)]
  }

  function formatMaskedChange(name: string, change: FileChange): string {
    const [before, after] = [change.before, change.after].map(maskVersion)
    const exactText = formatFilePatch(name, change, objectFormat)
    if (before === change.before && after === change.after) return exactText
    const maskedText = formatFilePatch(name, { before, after }, objectFormat)
    // Masking a multi-line secret outside the hunks changes only their line numbers.
    if (removeHunkHeaders(maskedText) === removeHunkHeaders(exactText)) return exactText
    patch.inexactPaths.push(name)
    return maskedText
  }

  for (const [path, changes] of changesByPath) {
    const name = relative(baseDirectory, path)
    const transitions = mergeChanges(path, changes)
    if (transitions.length === 0) continue
    try {
      for (const change of readChanges(path, name, transitions)) patch.text += formatMaskedChange(name, change)
    } catch (error) {
      if (!(error instanceof OmittedFileError)) throw error
      patch.omittedPaths.getOrInsert(error.message, []).push(name)
      if (error instanceof UnavailableFileError) patch.inexactPaths.push(name)
    }
  }
  return patch
}
