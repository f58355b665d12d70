// Scans the metadata of a directory tree. An unchanged file or listing is the same object as in the previous scan, so
// two scans are compared by identity.
import { constants, lstatSync } from 'node:fs'
import { attempt, getErrorCode } from '../../../lib/errors.ts'
import { listNames, toFsPath } from '../../../lib/files/file-names.ts'
import { type FileStats, StatBatch } from '../../../lib/files/stat-batch.ts'
import { hasFileType } from '../file-state.ts'
import type { PermissionGrants } from '../raw-paths.ts'

/** Timestamps are coarse, so a path modified within this interval may change again without a new timestamp. */
const RACY_TIMESTAMP_MS = { fine: 20, wholeSeconds: 2100 }
const RECORDED_FILE_TYPES = [constants.S_IFREG, constants.S_IFLNK, constants.S_IFIFO]
const LSTAT_OPTIONS = { throwIfNoEntry: false } as const

interface Metadata {
  inode: number
  size: number
  mode: number
  /** The sum of ctime and mtime, since some file systems maintain only one of them. */
  timestamps: number
  /** Whether equal metadata does not imply equal content. */
  isRacy: boolean
}

/** A regular file, a symlink or a FIFO. */
export interface FileEntry extends Metadata {
  path: string
  /** Location of the content: the ID of a git object, or an offset in the pack. Unset if it is not saved. */
  source?: string | number
}

export interface Listing extends Metadata {
  files: FileEntry[]
  subdirectories: string[]
  /** Whether an entry that the user may change could not be read. */
  isIncomplete?: boolean
  /** False if a file can change without an event in this directory, through another hard link. */
  isWatchable?: boolean
}

/** Listings by absolute directory path. */
export type Tree = Map<string, Listing>

export interface ScanOptions {
  previousTree: Tree
  /** Called for a directory that is not in `previousTree`. */
  isExcluded(directory: string): boolean
  grants: PermissionGrants
  maxFileCount?: number
  /** Whether the files in `directory` are known to be unchanged since `previousTree`. */
  hasNoEvents?(directory: string, inode: number): boolean
}

const matchesStats = (metadata: Metadata, stats: FileStats): boolean =>
  !metadata.isRacy &&
  metadata.timestamps === stats.ctimeMs + stats.mtimeMs &&
  metadata.inode === stats.ino &&
  metadata.size === stats.size &&
  metadata.mode === stats.mode

function createFileEntry(path: string, { ino, size, mode, ctimeMs, mtimeMs }: FileStats, scanTime: number): FileEntry {
  const isRacy = scanTime - ctimeMs < RACY_TIMESTAMP_MS[ctimeMs % 1000 === 0 ? 'wholeSeconds' : 'fine']
  return { path, inode: ino, size, mode, timestamps: ctimeMs + mtimeMs, isRacy, source: undefined }
}

/** Adds the entries of `directory` to `batch`. The returned function builds the listing from their stats. */
function startNewListing(
  directory: string,
  stats: FileStats,
  batch: StatBatch,
  previousListing?: Listing,
): () => Listing {
  const scanTime = Date.now()
  const listing: Listing = {
    ...createFileEntry(directory, stats, scanTime),
    files: [],
    subdirectories: [],
    isWatchable: true,
  }
  function recordError(error: unknown): void {
    listing.isWatchable = false
    // A command cannot enter another user's private directory either.
    listing.isIncomplete = !['EACCES', 'ENOENT'].includes(getErrorCode(error) ?? '')
  }
  let paths: string[] = []
  try {
    paths = listNames(directory).map((name) => `${directory}/${name}`)
  } catch (error) {
    recordError(error)
  }
  let index = batch.add(paths)
  return () => {
    const previousFiles = new Map(previousListing?.files.map((file) => [file.path, file]))
    try {
      for (const path of paths) {
        const entryStats = batch.get(index++)
        if (!entryStats) continue
        if (hasFileType(entryStats.mode, constants.S_IFDIR)) listing.subdirectories.push(path)
        if (!RECORDED_FILE_TYPES.includes(entryStats.mode & constants.S_IFMT)) continue
        if (entryStats.nlink > 1) listing.isWatchable = false
        const previousFile = previousListing && previousFiles.get(path)
        const isUnchanged = previousFile && matchesStats(previousFile, entryStats)
        listing.files.push(isUnchanged ? previousFile : createFileEntry(path, entryStats, scanTime))
      }
    } catch (error) {
      recordError(error)
    }
    return listing
  }
}

/** Like `startNewListing`, but the result is `previousListing` if neither the directory nor a file has changed. */
function startListing(directory: string, stats: FileStats, batch: StatBatch, previousListing?: Listing): () => Listing {
  if (!previousListing || previousListing.isIncomplete || !matchesStats(previousListing, stats))
    return startNewListing(directory, stats, batch, previousListing)
  const { files } = previousListing
  const firstIndex = batch.add(files.map(({ path }) => path))
  function isFileUnchanged(file: FileEntry, index: number): boolean {
    const fileStats = batch.get(firstIndex + index)
    return fileStats !== undefined && matchesStats(file, fileStats)
  }
  return () =>
    attempt(() => files.every(isFileUnchanged))
      ? previousListing
      : startNewListing(directory, stats, new StatBatch(), previousListing)()
}

/** Scans breadth-first, with one `StatBatch` for each depth. */
export function scanTree(
  root: string,
  { previousTree, isExcluded, grants, maxFileCount, hasNoEvents }: ScanOptions,
): Tree {
  const tree: Tree = new Map()
  let fileCount = 0
  function checkFileCount(count: number): void {
    if (maxFileCount && count > maxFileCount) throw new Error(`${root} has more than ${maxFileCount} files`)
  }
  for (let directories = [root]; directories.length > 0;) {
    const batch = new StatBatch()
    const pendingListings = new Map<string, () => Listing>()
    for (const directory of directories) {
      const stats = lstatSync(toFsPath(directory), LSTAT_OPTIONS)
      if (!stats?.isDirectory()) continue
      grants.grant(directory, 0o500, stats)
      const previousListing = previousTree.get(directory)
      const isUnchanged =
        hasNoEvents?.(directory, stats.ino) && previousListing?.isWatchable && matchesStats(previousListing, stats)
      pendingListings.set(
        directory,
        isUnchanged ? () => previousListing : startListing(directory, stats, batch, previousListing),
      )
      checkFileCount(batch.size)
    }
    directories = []
    for (const [directory, finishListing] of pendingListings) {
      const listing = finishListing()
      tree.set(directory, listing)
      for (const subdirectory of listing.subdirectories)
        if (previousTree.has(subdirectory) || !isExcluded(subdirectory)) directories.push(subdirectory)
      fileCount += listing.files.length + 1
      checkFileCount(fileCount)
    }
  }
  return tree
}
