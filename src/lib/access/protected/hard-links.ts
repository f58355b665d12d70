// Finds the project files that share their content with a file elsewhere, as in the package stores of pnpm and uv.
import { constants } from 'node:fs'
import { dirname } from 'node:path'
import { attempt } from '../../errors.ts'
import { listNames } from '../../files/file-names.ts'
import { stamp } from '../../files/read.ts'
import { StatBatch } from '../../files/stat-batch.ts'
import { pacer } from '../../scheduling.ts'

interface LinkedFile {
  path: string
  inodeKey: string
  linkCount: number
}

export interface DirectoryListing {
  /** The result of `getKnownNames`, or else the directory's stamp. */
  fingerprint: string[] | string
  subdirectories: string[]
  linkedFiles: LinkedFile[]
}

/** Returns the entry names of a directory that the caller has just scanned: the same array while it is unchanged. */
export type GetKnownNames = (directory: string) => string[] | undefined

interface SearchOptions {
  isExcluded(path: string): boolean
  signal?: AbortSignal
  /** An unchanged directory in this cache is not read again. */
  cachedListings?: Map<string, DirectoryListing>
  getKnownNames?: GetKnownNames
}

/** Adds the entries of `directory` to `batch`. The returned function builds the listing from their stats. */
function startListing(directory: string, fingerprint: string[] | string, batch: StatBatch): () => DirectoryListing {
  const names = Array.isArray(fingerprint) ? fingerprint : (attempt(() => listNames(directory)) ?? [])
  const paths = names.map((name) => `${directory}/${name}`)
  const firstIndex = batch.add(paths)
  return () => {
    const listing: DirectoryListing = { fingerprint, subdirectories: [], linkedFiles: [] }
    for (const [index, path] of paths.entries()) {
      const stats = attempt(() => batch.get(firstIndex + index))
      if (!stats) continue
      const fileType = stats.mode & constants.S_IFMT
      if (fileType === constants.S_IFDIR) listing.subdirectories.push(path)
      if (fileType === constants.S_IFREG && stats.nlink > 1)
        listing.linkedFiles.push({ path, inodeKey: `${stats.dev}:${stats.ino}`, linkCount: stats.nlink })
    }
    return listing
  }
}

/** Returns the files under `root` with a hard link that is outside `root` or excluded by `isExcluded`. */
export async function findSharedFiles(
  root: string,
  { isExcluded, signal, cachedListings = new Map(), getKnownNames }: SearchOptions,
): Promise<string[]> {
  const scheduler = pacer(signal)
  const linkedFiles: LinkedFile[] = []
  for (let directories = [root]; directories.length > 0;) {
    const batch = new StatBatch()
    const pendingListings = new Map<string, () => DirectoryListing>()
    for (const directory of directories) {
      const fingerprint = getKnownNames?.(directory) ?? stamp(directory)
      if (cachedListings.get(directory)?.fingerprint === fingerprint) continue
      pendingListings.set(directory, startListing(directory, fingerprint, batch))
      if (scheduler.isDue()) await scheduler.breathe()
    }
    for (const [directory, finishListing] of pendingListings) {
      cachedListings.set(directory, finishListing())
      if (scheduler.isDue()) await scheduler.breathe()
    }
    const listings = directories.flatMap((directory) => cachedListings.get(directory) ?? [])
    directories = []
    for (const listing of listings) {
      for (const path of listing.subdirectories) if (!isExcluded(path)) directories.push(path)
      for (const file of listing.linkedFiles) if (!isExcluded(file.path)) linkedFiles.push(file)
    }
  }
  return Map.groupBy(linkedFiles, ({ inodeKey }) => inodeKey)
    .values()
    .filter((files) => files.some(({ linkCount }) => linkCount > files.length))
    .flatMap((files) => files.map(({ path }) => path))
    .toArray()
}

/** Replaces the deepest of `paths` with their directories until `maxCount` remain, or all are directly in `root`. */
export function collapsePaths(paths: string[], root: string, maxCount: number): string[] {
  const getDepth = (path: string): number => path.split('/').length
  let collapsedPaths = paths
  let depth = paths.reduce((maxDepth, path) => Math.max(maxDepth, getDepth(path)), 0)
  for (; collapsedPaths.length > maxCount && depth > getDepth(root) + 1; depth--)
    collapsedPaths = [...new Set(collapsedPaths.map((path) => (getDepth(path) === depth ? dirname(path) : path)))]
  return collapsedPaths
}
