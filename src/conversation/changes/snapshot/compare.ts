// Finds the changes of a command by comparing two scans, and stores the previous content of the changed files.
import { constants, existsSync } from 'node:fs'
import { join } from 'node:path'
import { maskSecrets } from '../../../config/secrets.ts'
import { paths } from '../../../lib/files/app-paths.ts'
import { toFsPath } from '../../../lib/files/file-names.ts'
import { followLinks } from '../../../lib/files/paths.ts'
import { pacer } from '../../../lib/scheduling.ts'
import type { BlobStore } from '../../blob-store.ts'
import type { CommandChange, FileState } from '../../events.ts'
import {
  createFileContent,
  DIRECTORY_HASH,
  FIFO_HASH,
  type FileContent,
  hasFileType,
  isSameFileState,
  readFileState,
  storeContent,
  storeContentIfSmall,
  toRecordedMode,
  UNKNOWN_HASH,
} from '../file-state.ts'
import { excludePublishedChanges } from '../other-agents.ts'
import { listAncestors, PermissionGrants, tryLstat } from '../raw-paths.ts'
import { isRegenerableDirectory } from '../regenerable.ts'
import { readPackedContent, type Snapshot } from './format.ts'
import { readObjects } from './git.ts'
import { type FileEntry, scanTree, type Tree } from './scan.ts'

/** Above this many changed files, as after a build, only the previous contents are stored. */
const MAX_NEW_CONTENTS = 500

const APP_DIRECTORIES = [paths.state, paths.cache].map((directory) => followLinks(directory))

export const NO_COPY_REASON = 'no copy of it could be saved'
export const MOVED_FILE_REASON = 'it was moved from a path that cannot be restored'
export const MODIFIED_AFTER_EXIT_REASON = 'it was modified after chat exited'

/** Whether `directory` is outside the snapshot of `root`, provided that git tracks no file in it. */
export const isExcludedDirectory = (directory: string, root: string): boolean =>
  directory === `${root}/.git` || APP_DIRECTORIES.includes(directory) || isRegenerableDirectory(directory)

export interface CompareOptions {
  snapshot: Snapshot
  /** The directory that contains the pack. */
  directory: string
  /** The scan before the command. */
  tree: Tree
  blobs: BlobStore
  /** The last stored version of each file, by path. */
  latestCopyHashes?: Map<string, string>
  /** Changes after this time are not attributed to the command. */
  endTime?: number
}

/** Returns the paths that may have changed, each with its previous entry if it was a file. */
function findCandidates(previousTree: Tree, currentTree: Tree): Map<string, FileEntry | undefined> {
  const candidates = new Map<string, FileEntry | undefined>()
  for (const directory of new Set([...previousTree.keys(), ...currentTree.keys()])) {
    const [previousListing, currentListing] = [previousTree.get(directory), currentTree.get(directory)]
    if (previousListing === currentListing) continue
    if (previousListing?.mode !== currentListing?.mode) candidates.getOrInsert(directory, undefined)
    const [previousFiles, currentFiles] = [new Set(previousListing?.files), new Set(currentListing?.files)]
    for (const file of currentFiles.difference(previousFiles)) candidates.getOrInsert(file.path, undefined)
    for (const file of previousFiles.difference(currentFiles)) candidates.set(file.path, file)
  }
  return candidates
}

/**
 * Marks the new paths that existed before `startTime` under another name. One that came from outside `previousTree`
 * may be the only copy. If that is a directory, it represents the paths in it, which are omitted.
 */
function markMovedPaths(
  changes: CommandChange[],
  previousTree: Tree,
  restorableInodes: Set<number>,
  startTime: number,
): CommandChange[] {
  const directoryByInode = new Map(
    changes.length > 0 ? previousTree.entries().map(([path, { inode }]) => [inode, path]) : [],
  )
  const foreignDirectories = new Set<string>()
  return changes.filter((change) => {
    if (change.before.hash !== null) return true
    if (listAncestors(change.path).some((ancestor) => foreignDirectories.has(ancestor))) return false
    const stats = tryLstat(change.path)
    // File systems that do not record a birth time report 0.
    if (!stats || stats.birthtimeMs === 0 || stats.birthtimeMs >= startTime) return true
    if (stats.isDirectory()) change.movedFrom = directoryByInode.get(stats.ino)
    if (stats.isDirectory() && !change.movedFrom) foreignDirectories.add(change.path)
    const isForeignFile = stats.isFile() && stats.nlink === 1 && !restorableInodes.has(stats.ino)
    if (isForeignFile || foreignDirectories.has(change.path)) change.obstacle ??= MOVED_FILE_REASON
    return true
  })
}

/** Returns the changes since `snapshot`, the current scan, and the size of the previous contents that were stored. */
export async function compareWithSnapshot({
  snapshot,
  directory,
  tree,
  blobs,
  latestCopyHashes,
  endTime = Number.POSITIVE_INFINITY,
}: CompareOptions): Promise<{ changes: CommandChange[]; currentTree: Tree; storedBytes: number }> {
  const { root, began, key, alternates } = snapshot
  using grants = new PermissionGrants()
  const isExcluded = (path: string): boolean => path === directory || isExcludedDirectory(path, root)
  const currentTree = scanTree(root, { previousTree: tree, isExcluded, grants })
  const candidates = [...findCandidates(tree, currentTree)].sort(([a], [b]) => (a < b ? -1 : 1))
  const objects = candidates.flatMap(([, file]) =>
    typeof file?.source === 'string' ? { id: file.source, size: file.size } : [],
  )
  const gitContents = readObjects(root, alternates, objects.length > 0 && existsSync(join(root, '.git')) ? objects : [])

  /** Must be called once for each candidate, in order. */
  function readPreviousContent(path: string, file?: FileEntry): FileContent {
    const listing = tree.get(path)
    if (!file) return listing ? { hash: DIRECTORY_HASH, mode: toRecordedMode(listing.mode) } : { hash: null }
    const { source, size } = file
    const mode = toRecordedMode(file.mode)
    if (hasFileType(file.mode, constants.S_IFIFO)) return { hash: FIFO_HASH, mode }
    if (typeof source === 'number')
      return createFileContent(() => readPackedContent(directory, key, source, size), size, mode)
    const bytes = source && gitContents.next().value
    return bytes ? createFileContent(() => [bytes], size, mode) : { hash: UNKNOWN_HASH }
  }

  const changes: CommandChange[] = []
  const restorableInodes = new Set<number>()
  const scheduler = pacer()
  let storedBytes = 0
  for (const [path, file] of candidates) {
    if (scheduler.isDue()) await scheduler.breathe()
    const previousContent = readPreviousContent(path, file)
    const stats = tryLstat(path)
    const isUnknown = previousContent.hash === UNKNOWN_HASH
    if (file && !isUnknown) restorableInodes.add(file.inode)
    if (isUnknown && stats && stats.ctimeMs + stats.mtimeMs === file?.timestamps) continue
    const currentContent = readFileState(path)
    currentContent.mode = grants.getOriginalMode(path) ?? currentContent.mode
    if (isSameFileState(previousContent, currentContent)) continue
    const latestHash = latestCopyHashes?.get(path)
    const before = storeContent(previousContent, blobs, latestHash)
    const after: FileState =
      candidates.length > MAX_NEW_CONTENTS
        ? { hash: currentContent.hash, mode: currentContent.mode }
        : storeContentIfSmall(currentContent, blobs, before.blob ? before.hash : latestHash)
    const change: CommandChange = { path, before, after }
    if (before.blob) storedBytes += tryLstat(join(blobs.copyDirectory, before.blob))?.size ?? 0
    if (isUnknown) change.obstacle = NO_COPY_REASON
    else if (stats && !stats.isDirectory() && stats.ctimeMs > endTime) change.obstacle = MODIFIED_AFTER_EXIT_REASON
    if (stats?.isFile() && stats.nlink > 1 && stats.ino === file?.inode) change.linked = true
    // The journal stores neither lone surrogates nor secrets.
    if (!path.isWellFormed() || maskSecrets(path) !== path)
      change.rawPath = Buffer.from(toFsPath(path)).toString('base64')
    changes.push(change)
  }

  const recordedChanges = markMovedPaths(changes, tree, restorableInodes, began)
  return { changes: excludePublishedChanges(recordedChanges, snapshot.changeLog), currentTree, storedBytes }
}
