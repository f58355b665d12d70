// Shared by glob and grep: permission filtering of the searched files, and result limits.
import { statSync } from 'node:fs'
import { isAbsolute, join } from 'node:path'
import type { Context } from '../../api/context.ts'
import type { Access } from '../../api/tool.ts'
import {
  evaluateReadRules,
  evaluateReadRulesForTool,
  getPathTargets,
  isSecret,
  readAccess,
} from '../../lib/access/access.ts'
import { locateAlike, notFound } from '../../lib/files/confusable-paths.ts'
import {
  assertRealPathUnchanged,
  ensureTrailingSlash,
  type Place,
  toWorkspaceRelativePath,
} from '../../lib/files/paths.ts'
import { statFile } from '../../lib/files/read.ts'
import { checkPatternLength, matchWithTimeout, splitGlob } from '../../lib/search/globs.ts'
import { type WalkEntry, walkDirectory } from '../../lib/search/walk.ts'
import { textRoom } from '../../lib/text/text.ts'
import type { OpenFile } from '../files/open-file.ts'
import { createFileOpener } from './opener.ts'
import { excludeNonMatchingFiles } from './prefilter.ts'

const MAX_RESULT_BYTES = 40_000
const MAX_IGNORED_NAMES = 10

export interface Scope {
  tool: string
  root: Place
  /** Restricts the search to paths that match this glob, relative to `root`. */
  glob?: string
  /** Whether an ask rule matched `root`. Approving the call then also approves the files under it. */
  asked: boolean
}

/** One run of glob or grep. */
export interface Search {
  isFolder: boolean
  counts: { withheld: number; unreadable: number; binary: number }
  /** Yields the tracked or non-ignored entries under the root that match `glob`, which defaults to that of the scope. */
  walk(glob?: string): AsyncGenerator<WalkEntry[]>
  /** Returns `undefined` and increments `counts.withheld` if `entry` is secret or restricted by a rule. */
  admit(entry: WalkEntry): Place | undefined
  /** Yields the permitted files in non-empty batches. It may omit text files whose unmasked text lacks `prefilter`. */
  files(prefilter?: RegExp): AsyncGenerator<Place[]>
  /** The number of permitted files that `files` has found, including those that it omitted. */
  readonly fileCount: number
  /** Opens a permitted file, and reads its first bytes into `buffer`. The caller must close it. */
  open(resolvedPath: Place, buffer: Buffer): OpenFile
  /** Runs the pattern matching in `callback`, and throws after a timeout. Each call has a fixed overhead. */
  match<Result>(callback: () => Result): Promise<Result>
  /** Formats a file name for a result. */
  show(name: string): string
  /** Adds `result`, or returns false if it would exceed the result count or size limit. */
  add(result: string): boolean
  /** The maximum total size of the results. */
  maxBytes: number
  /** Formats the results, the counts of omitted files, and the tool's `notes`. */
  report(notes?: string[], overrides?: ReportOverrides): string
}

/** Overrides for the default text of a report. */
interface ReportOverrides {
  /** The results, as formatted by the tool. */
  text?: string
  ifNone?: string
  /** A hint on how to retrieve the results beyond the limit. */
  ifMore?: string
}

/** Adds aliases with a trailing slash, so that a directory matches a rule for its content, such as `private/*`. */
function getDirectoryTargets(resolvedPath: Place, context: Context): { targets: string[]; aliases: string[] } {
  const { targets, aliases } = getPathTargets(resolvedPath, context)
  const trailingSlashAliases = [...targets, ...aliases].filter((name) => name !== '.').map(ensureTrailingSlash)
  return { targets, aliases: [...aliases, ...trailingSlashAliases] }
}

/** Moves the leading literal directories of `rawGlob` into the root, so that approval covers them. */
function narrowSearchRoot(directory: Place, rawGlob: string, context: Context): { root: Place; glob: string } {
  const { base, rest: remainingGlob } = splitGlob(rawGlob, directory.typed)
  const root = locateAlike(isAbsolute(base) || base.startsWith('~/') ? base : join(directory.typed, base), context)
  // `src/` matches everything under that directory, whereas `*/` matches only directories.
  const glob = remainingGlob.replace(/(^|(?<!\*)\/)$/, '$1**')
  return { root, glob: rawGlob.includes('/') ? glob : glob.replace(/^!(?!\()|^/, '$&**/') }
}

/**
 * For `pre`: returns the `access` for the permission rules, and the `scope` that `run` passes to `startSearch`.
 * `filter` is a glob for paths under `resolvedPath`. Without a slash, it matches at any depth.
 */
export function proposeSearch(
  toolName: string,
  pattern: string,
  resolvedPath: Place,
  context: Context,
  filter?: string,
): { access: Access; scope: Scope } {
  checkPatternLength(pattern)
  const { root, glob } = filter
    ? narrowSearchRoot(resolvedPath, filter, context)
    : { root: resolvedPath, glob: undefined }
  const { targets, aliases } = getDirectoryTargets(root, context)
  const decision = evaluateReadRulesForTool(toolName, { targets, aliases }, context)
  if (decision === 'deny' && root.name !== '.') throw new Error(`A rule restricts reading ${root.name}.`)
  const requiresApproval = decision === 'ask'
  const access = { ...readAccess(root, context), aliases, ...(requiresApproval && { ask: true, exact: true }) }
  return { access, scope: { tool: toolName, root, glob, asked: requiresApproval } }
}

export function startSearch(scope: Scope, context: Context, maxResults: number): Search {
  const { tool, root, asked: requiresApproval } = scope
  assertRealPathUnchanged(root)
  const stats = statSync(root.real, { throwIfNoEntry: false })
  if (!stats) throw notFound(root, context.workspace)
  const isDirectory = stats.isDirectory()
  if (!isDirectory) statFile(root)
  const areSecretsApproved = isSecret(root, context)
  const rootPrefix = ensureTrailingSlash(root.typed)
  const results: string[] = []
  const counts = { withheld: 0, unreadable: 0, binary: 0 }
  const maxBytes = textRoom(MAX_RESULT_BYTES, context.pageBytes)
  let availableBytes = maxBytes
  let isLimitReached = false
  /** Indexed by real path. */
  const ignoredEntries = new Map<string, WalkEntry>()
  let isDirectoryListing = false
  let fileCount = isDirectory ? 0 : 1

  function mayRead(resolvedPath: Place, kind: WalkEntry['kind']): boolean {
    const pathTargets =
      kind === 'folder' ? getDirectoryTargets(resolvedPath, context) : getPathTargets(resolvedPath, context)
    const decision = evaluateReadRules(pathTargets, context)
    const isAllowed = decision === 'allow' || (decision === 'ask' && requiresApproval)
    return (
      isAllowed &&
      (areSecretsApproved || !isSecret(resolvedPath, context)) &&
      context.verdict(tool, pathTargets) !== 'deny'
    )
  }

  function resolveEntry({ real, relative }: WalkEntry): Place {
    const absolutePath = root.typed === root.real ? real : rootPrefix + relative
    return { real, typed: absolutePath, name: toWorkspaceRelativePath(real, context.workspace) }
  }

  function admitEntry(entry: WalkEntry): Place | undefined {
    const resolvedPath = resolveEntry(entry)
    if (mayRead(resolvedPath, entry.kind)) return resolvedPath
    counts.withheld++
  }

  function recordExcludedEntry(entry: WalkEntry, cause: string): void {
    if (cause === 'ignored') ignoredEntries.set(entry.real, entry)
  }

  async function* walkRoot(glob = scope.glob): AsyncGenerator<WalkEntry[]> {
    const { workspace, signal } = context
    isDirectoryListing = glob === '*'
    const onUnreadable = (): number => counts.unreadable++
    yield* walkDirectory(root.real, { workspace, signal, glob, onUnreadable, onExcluded: recordExcludedEntry })
    if (ignoredEntries.size === 0) return
    const { findTrackedFiles } = await import('../../lib/search/git-listing.ts')
    const trackedFiles = await findTrackedFiles(root.real, new Set(ignoredEntries.keys()), { glob, signal })
    for (const { real } of trackedFiles) ignoredEntries.delete(real)
    yield trackedFiles
  }

  /** A listing or an empty result would otherwise imply that the ignored paths do not exist. */
  function formatIgnoredNote(): string | undefined {
    if (results.length > 0 && !isDirectoryListing) return undefined
    const ignoredNames = ignoredEntries
      .values()
      .filter((entry) => mayRead(resolveEntry(entry), entry.kind))
      .map((entry) => formatFileName(resolveEntry(entry).name + (entry.kind === 'folder' ? '/' : '')))
      .take(MAX_IGNORED_NAMES + 1)
      .toArray()
    if (ignoredNames.length === 0) return undefined
    const nameList = ignoredNames.map((name, index) => (index < MAX_IGNORED_NAMES ? name : '…')).join(', ')
    return `[Skipped by ignore rules: ${nameList}. To include one, give it as the path.]`
  }

  async function* iterateAdmittedFiles(): AsyncGenerator<Place[]> {
    if (!isDirectory) return yield [root]
    for await (const batch of walkRoot()) {
      const fileEntries = batch.filter(({ kind }) => kind === 'file')
      const admitted = fileEntries.map(admitEntry).filter((resolvedPath) => resolvedPath !== undefined)
      fileCount += admitted.length
      if (admitted.length > 0) yield admitted
    }
  }

  function addResult(result: string): boolean {
    availableBytes -= Buffer.byteLength(result) + 1
    isLimitReached ||= results.length === maxResults || (availableBytes < 0 && results.length > 0)
    if (!isLimitReached) results.push(result)
    return !isLimitReached
  }

  function formatReport(toolNotes: string[] = [], overrides: ReportOverrides = {}): string {
    const { text = results.join('\n'), ifNone = 'No matches.', ifMore = 'Narrow the pattern or the path.' } = overrides
    const { withheld, unreadable, binary } = counts
    const pluralizeFile = (count: number): string => (count === 1 ? 'file' : 'files')
    const notes = [
      results.length === 0 ? ifNone : text,
      isLimitReached && `[Stopped after ${results.length} results; there are more. ${ifMore}]`,
      withheld && `[${withheld} ${pluralizeFile(withheld)} left out: secret, or restricted by a rule.]`,
      unreadable && `[${unreadable} of the files and folders could not be read.]`,
      binary && `[${binary} binary ${pluralizeFile(binary)} not searched. To search one, give it as the path.]`,
      formatIgnoredNote(),
    ]
    return [...notes.filter(Boolean), ...toolNotes].join('\n')
  }

  const openFile = createFileOpener(context.mask)
  return {
    isFolder: isDirectory,
    counts,
    maxBytes,
    walk: walkRoot,
    admit: admitEntry,
    files: (prefilter) =>
      prefilter ? excludeNonMatchingFiles(iterateAdmittedFiles(), prefilter) : iterateAdmittedFiles(),
    get fileCount() {
      return fileCount
    },
    open: openFile,
    match: matchWithTimeout,
    show: formatFileName,
    add: addResult,
    report: formatReport,
  }
}

/** Quotes a name that contains a line break, so that it is not parsed as two results. */
const formatFileName = (name: string): string => (/[\r\n]/.test(name) ? JSON.stringify(name) : name)
