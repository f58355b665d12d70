// Walks a directory tree, and skips the entries that its ignore files exclude.
import { type Dirent, readdir } from 'node:fs'
import { ensureTrailingSlash } from '../files/paths.ts'
import { pacer } from '../scheduling.ts'
import { compileGlob } from './globs.ts'
import { createIgnoreLoader, type IgnoreRules, isIgnored } from './ignores.ts'

/** Glob matching has a fixed overhead per batch. Without a glob, smaller batches reduce garbage collection. */
const BATCH_SIZE = { withGlob: 1000, withoutGlob: 500 }
/** The number of pending directories that are listed in advance on the thread pool. */
const PREFETCH_DIRECTORY_COUNT = 16

export interface WalkEntry {
  /** The path relative to the root. */
  relative: string
  /** The absolute path: the root joined with `relative`. */
  real: string
  kind: 'file' | 'link' | 'folder'
}

export interface WalkOptions {
  /** Outside a repository, ignore files apply from this directory down. */
  workspace: string
  signal?: AbortSignal
  /** A depth of 1 lists only the direct children of the root. */
  maxDepth?: number
  /** Lists only paths that match this glob, relative to the root. */
  glob?: string
  /** Excludes a file, or a directory and its content, by basename. */
  shouldSkip?(name: string): boolean
  onUnreadable?(directory: string): void
  /** Receives each excluded entry that matches `glob`, and each excluded directory that would have been entered. */
  onExcluded?(entry: WalkEntry, cause: ExclusionCause): void
}

/** `skipped`: by `shouldSkip`. `special`: a FIFO, socket or device. */
type ExclusionCause = 'ignored' | 'skipped' | 'special'

/** An entry with the ignore rules of its parent directory. */
type Candidate = WalkEntry & { rules: IgnoreRules; exclusionCause?: ExclusionCause }

/** A queued directory, with the ignore rules that it inherits. */
interface PendingDirectory {
  prefix: string
  depth: number
  parentRules: IgnoreRules
  listing?: Promise<Dirent[] | undefined>
}

/** Resolves to `undefined` if `directory` is unreadable. Filtering immediately reduces garbage collection. */
function readDirectoryEntries(directory: string, predicate: (child: Dirent) => boolean): Promise<Dirent[] | undefined> {
  return new Promise((resolve) => {
    readdir(directory, { withFileTypes: true }, (error, children) =>
      resolve(error ? undefined : children.filter(predicate)),
    )
  })
}

function getEntryKind(child: Dirent): WalkEntry['kind'] | undefined {
  if (child.isFile()) return 'file'
  if (child.isDirectory()) return 'folder'
  return child.isSymbolicLink() ? 'link' : undefined
}

/**
 * Yields batches of entries: those of a directory sorted by name, then those of each subdirectory. `root` is absolute,
 * and is entered even if it is ignored. Symlinks are not followed, and `.git` is skipped.
 */
export async function* walkDirectory(root: string, options: WalkOptions): AsyncGenerator<WalkEntry[]> {
  const { workspace, signal, shouldSkip, onUnreadable, onExcluded } = options
  const ignoreLoader = await createIgnoreLoader()
  const glob = options.glob === undefined ? undefined : await compileGlob(options.glob)
  const maxDepth = Math.min(options.maxDepth ?? Number.POSITIVE_INFINITY, glob?.maxDepth ?? Number.POSITIVE_INFINITY)
  const batchSize = glob ? BATCH_SIZE.withGlob : BATCH_SIZE.withoutGlob
  const scheduler = pacer(signal)

  /** Applies the glob first, because it is much cheaper than the ignore rules. */
  async function filterCandidates(candidates: Candidate[]): Promise<WalkEntry[]> {
    const entries: WalkEntry[] = []
    for (const entry of glob ? await glob.filter(candidates) : candidates) {
      if (entry.exclusionCause) onExcluded?.(entry, entry.exclusionCause)
      else if (entry.kind === 'folder' || !isIgnored(entry.real, entry.rules)) entries.push(entry)
      else onExcluded?.(entry, 'ignored')
      if (scheduler.isDue()) await scheduler.breathe()
    }
    return entries
  }

  /** Retains dotfiles, because they include the ignore files. */
  const isCandidate = (child: Dirent): boolean =>
    !glob || child.isDirectory() || child.name[0] === '.' || glob.mayMatch(child.name)
  const listPendingDirectory = ({ prefix }: PendingDirectory): Promise<Dirent[] | undefined> =>
    readDirectoryEntries(ensureTrailingSlash(root) + prefix, isCandidate)

  const pendingDirectories: PendingDirectory[] = [
    { prefix: '', depth: 1, parentRules: ignoreLoader.getInheritedRules(root, workspace) },
  ]
  let batch: Candidate[] = []
  for (let currentDirectory = pendingDirectories.pop(); currentDirectory; currentDirectory = pendingDirectories.pop()) {
    const { prefix, depth, parentRules } = currentDirectory
    const directory = ensureTrailingSlash(root) + prefix
    const listing = currentDirectory.listing ?? listPendingDirectory(currentDirectory)
    for (const upcomingDirectory of pendingDirectories.slice(-PREFETCH_DIRECTORY_COUNT).reverse())
      upcomingDirectory.listing ??= listPendingDirectory(upcomingDirectory)
    const children = await listing
    signal?.throwIfAborted()
    if (!children) {
      onUnreadable?.(directory)
      continue
    }
    const rules = ignoreLoader.getDirectoryRules(directory, parentRules, (name) =>
      children.some((child) => child.name === name),
    )
    const subdirectories: PendingDirectory[] = []
    for (const child of children.sort((a, b) => (a.name < b.name ? -1 : 1))) {
      const kind = getEntryKind(child)
      if (child.name === '.git') continue
      let exclusionCause: ExclusionCause | undefined = shouldSkip?.(child.name)
        ? 'skipped'
        : kind
          ? undefined
          : 'special'
      const relativePath = prefix + child.name
      const realPath = directory + child.name
      if (kind === 'folder') {
        if (scheduler.isDue()) await scheduler.breathe()
        if (!exclusionCause && isIgnored(`${realPath}/`, rules)) exclusionCause = 'ignored'
        if (exclusionCause && depth < maxDepth) {
          onExcluded?.({ relative: relativePath, real: realPath, kind }, exclusionCause)
          continue
        }
        if (depth < maxDepth) subdirectories.push({ prefix: `${relativePath}/`, depth: depth + 1, parentRules: rules })
      }
      batch.push({ relative: relativePath, real: realPath, kind: kind ?? 'file', rules, exclusionCause })
      if (batch.length < batchSize) continue
      yield await filterCandidates(batch)
      batch = []
    }
    for (const subdirectory of subdirectories.reverse()) pendingDirectories.push(subdirectory)
    if (scheduler.isDue()) await scheduler.breathe()
  }
  yield await filterCandidates(batch)
}
