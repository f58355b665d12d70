// Snapshots a working tree before a command. A file of which git has no exact copy is appended to a pack, which is
// shared by the snapshots of one process and deleted on exit.
import { constants, readFileSync, rmSync, statSync, utimesSync } from 'node:fs'
import { dirname, join, relative } from 'node:path'
import { attempt, getErrorCode } from '../../../lib/errors.ts'
import { followLinks } from '../../../lib/files/paths.ts'
import { createPrivateDirectory, writePrivate } from '../../../lib/files/write.ts'
import { createRandomId } from '../../../lib/hash.ts'
import { pacer } from '../../../lib/scheduling.ts'
import { formatByteSize, MB } from '../../../lib/size.ts'
import type { BlobStore } from '../../blob-store.ts'
import type { EventOf } from '../../events.ts'
import { applyKeystream } from '../chunks.ts'
import { getBudgetBytes } from '../copies.ts'
import { hasFileType, readContent } from '../file-state.ts'
import { createChangeLog, publishChanges } from '../other-agents.ts'
import { PermissionGrants } from '../raw-paths.ts'
import { compareWithSnapshot, isExcludedDirectory } from './compare.ts'
import {
  AppendOnlyFile,
  formatListing,
  getListingsPath,
  getPackPath,
  readTree,
  SNAPSHOT_VERSION,
  type Snapshot,
} from './format.ts'
import { GitIndex, listUnignoredPaths } from './git.ts'
import { GitCopyVerifier, mayHaveGitCopy, type StagedFile } from './git-copies.ts'
import { type FileEntry, type Listing, scanTree, type Tree } from './scan.ts'
import { DirectoryWatcher } from './watcher.ts'

const MAX_FILE_COUNT = 1_000_000
/** A smaller tree is always scanned completely, which takes a few milliseconds. */
const MIN_WATCHED_FILE_COUNT = 2000
/** The pack and the log are rebuilt when their obsolete data exceeds both this size and that of the current data. */
const MIN_OBSOLETE_BYTES = 16 * MB
const LISTING_BYTES_PER_FILE = 150
// A snapshot's mtime is updated at this interval while its command runs, so it records the time of a crash.
const HEARTBEAT_MS = 100
const CRASH_MARGIN_MS = 300
/** Maximum lag of file timestamps behind `Date.now()`. */
const CLOCK_TICK_MS = 10

export type SnapshotDiff = Pick<EventOf<'files.end'>, 'changes' | 'unknown' | 'staged' | 'movedHead'>

export interface OpenSnapshot {
  path: string
  /** Why some files could not be saved. */
  unsavedReason?: string
  compare(blobs: BlobStore, latestCopyHashes: Map<string, string>): Promise<SnapshotDiff & { storedBytes: number }>
  /** Call only after the changes are recorded, or if the command did not run. */
  discard(): void
}

const iterateFiles = (tree: Tree): IteratorObject<FileEntry> => tree.values().flatMap(({ files }) => files)
const sumSizes = (files: FileEntry[]): number => files.reduce((total, { size }) => total + size, 0)

/** Compares the working tree with a snapshot whose changes were not recorded. */
export async function compareAfterCrash(snapshotPath: string, blobs: BlobStore): Promise<SnapshotDiff> {
  const snapshot = JSON.parse(readFileSync(snapshotPath, 'utf8')) as Snapshot
  const directory = dirname(snapshotPath)
  const endTime = statSync(snapshotPath).mtimeMs + CRASH_MARGIN_MS
  if (snapshot.version === 1) return (await import('./v1.ts')).compareWithV1Snapshot(snapshotPath, blobs, endTime)
  if (snapshot.version !== SNAPSHOT_VERSION) return { changes: [], unknown: 'another version of chat recorded it' }
  const { changes } = await compareWithSnapshot({
    snapshot,
    directory,
    tree: readTree(directory, snapshot),
    blobs,
    endTime,
  })
  return { changes }
}

export class SnapshotStore {
  readonly directory: string
  readonly #root: string
  readonly #pack: AppendOnlyFile
  readonly #listings: AppendOnlyFile
  readonly #verifier: GitCopyVerifier
  readonly #watcher = new DirectoryWatcher()
  readonly #openPaths = new Set<string>()
  #key = createRandomId() + createRandomId()
  #index?: GitIndex
  #checkedIndex?: GitIndex
  /** The most recent scan. */
  #tree: Tree = new Map()
  /** The listings that the log describes. `undefined` marks a listing whose sources have changed since. */
  #loggedTree = new Map<string, Listing | undefined>()
  /** Approximate size of the pack and the log without obsolete data. */
  #currentBytes = 0
  #fileCount = 0

  constructor(root: string, directory: string) {
    this.#root = followLinks(root)
    this.directory = directory
    this.#pack = new AppendOnlyFile(getPackPath(directory))
    this.#listings = new AppendOnlyFile(getListingsPath(directory))
    this.#verifier = new GitCopyVerifier(root)
  }

  #readIndex(): GitIndex {
    if (!this.#index?.isCurrent) this.#index = new GitIndex(this.#root)
    return this.#index
  }

  /** Git may prune an object that is no longer staged, so a file that relies on one must be saved again. */
  #invalidateUnstagedObjects(tree: Tree, index: GitIndex): void {
    if (index === this.#checkedIndex) return
    const isUnstaged = ({ path, source }: FileEntry): boolean =>
      typeof source === 'string' && source !== index.objectIdByPath.get(path)
    for (const [directory, listing] of tree) {
      if (!listing.files.some(isUnstaged)) continue
      const files = listing.files.map((file) => (isUnstaged(file) ? { ...file, source: undefined } : file))
      tree.set(directory, { ...listing, files })
    }
    this.#checkedIndex = index
  }

  #dropObsoleteData(): void {
    const obsoleteBytes = this.#pack.size + this.#listings.size - this.#currentBytes
    if (this.#openPaths.size > 0 || obsoleteBytes < Math.max(MIN_OBSOLETE_BYTES, this.#currentBytes)) return
    this.#pack.delete()
    this.#listings.delete()
    this.#key = createRandomId() + createRandomId()
    this.#tree = new Map()
    this.#loggedTree = new Map()
  }

  /** Sets the `source` of each file that has none. Returns the reason if some files remain unsaved. */
  async #saveFiles(tree: Tree, index: GitIndex, signal: AbortSignal): Promise<string | undefined> {
    const scheduler = pacer(signal)
    let filesToCopy: FileEntry[] = []
    const unverifiedFiles: StagedFile[] = []
    let packedBytes = 0
    let fileCount = 0
    let unsavedReason: string | undefined
    for (const [directory, { files, isIncomplete }] of tree) {
      if (isIncomplete) unsavedReason = `${directory} cannot be read`
      fileCount += files.length + 1
      for (const file of files) {
        if (typeof file.source === 'number') packedBytes += file.size
        if (file.source !== undefined || hasFileType(file.mode, constants.S_IFIFO)) continue
        this.#loggedTree.set(directory, undefined)
        const objectId = index.objectIdByPath.get(file.path)
        if (!objectId || !mayHaveGitCopy(file)) filesToCopy.push(file)
        else if (this.#verifier.isKnownCopy(file, objectId)) file.source = objectId
        else unverifiedFiles.push({ file, objectId })
      }
      if (scheduler.isDue()) await scheduler.breathe()
    }
    for (const [{ file, objectId }, isExact] of this.#verifier.verifyCopies(unverifiedFiles)) {
      if (isExact) file.source = objectId
      else filesToCopy.push(file)
      if (scheduler.isDue()) await scheduler.breathe()
    }
    this.#verifier.saveCache(iterateFiles(tree))

    const budgetBytes = getBudgetBytes()
    const requiredBytes = packedBytes + sumSizes(filesToCopy)
    if (requiredBytes > budgetBytes) {
      const largestFile = filesToCopy.sort((a, b) => a.size - b.size).at(-1)
      unsavedReason =
        `the files that git does not store, such as ${relative(this.#root, largestFile?.path ?? '')}, total ` +
        `${formatByteSize(requiredBytes)}, and CHAT_UNDO_MB allows ${formatByteSize(budgetBytes)}`
      // The command needs approval anyway, so it is not delayed by copying a part of the ignored files.
      const unignoredPaths = listUnignoredPaths(this.#root)
      filesToCopy = filesToCopy.filter(({ path }) => unignoredPaths.has(path))
    }
    for (const file of filesToCopy) {
      if (packedBytes + file.size > budgetBytes) break
      if (scheduler.isDue()) await scheduler.breathe()
      try {
        file.source = this.#pack.append(applyKeystream(readContent(file.path, file), this.#key, this.#pack.size))
        // The file may have been truncated since the scan.
        file.size = this.#pack.size - file.source
        packedBytes += file.size
      } catch (error) {
        if (getErrorCode(error) === 'EACCES') unsavedReason ??= `${relative(this.#root, file.path)} cannot be read`
        else if (getErrorCode(error) !== 'ENOENT') throw error
      }
    }
    this.#fileCount = fileCount
    this.#currentBytes = packedBytes + fileCount * LISTING_BYTES_PER_FILE
    return unsavedReason
  }

  #logListings(tree: Tree): void {
    const lines: string[] = []
    for (const directory of this.#loggedTree.keys()) if (!tree.has(directory)) lines.push(formatListing(directory))
    for (const [directory, listing] of tree)
      if (this.#loggedTree.get(directory) !== listing) lines.push(formatListing(directory, listing))
    this.#listings.append([Buffer.from(lines.join(''))])
    this.#loggedTree = new Map(tree)
  }

  /** `conversation` is the name of the conversation that runs the command. */
  async createSnapshot(conversation: string, signal: AbortSignal): Promise<OpenSnapshot> {
    const { directory } = this
    const root = this.#root
    createPrivateDirectory(directory)
    this.#dropObsoleteData()
    const index = this.#readIndex()
    // The change log precedes the scan, so that no concurrent edit is in neither of them.
    const startTime = Date.now()
    const changeLog = createChangeLog({ root, conversation, startTime })
    const path = join(directory, `${createRandomId()}.json`)
    let heartbeat: NodeJS.Timeout | undefined
    const discard = (): void => {
      clearInterval(heartbeat)
      this.#openPaths.delete(path)
      for (const file of [path, changeLog]) if (file) rmSync(file, { force: true })
    }
    try {
      using grants = new PermissionGrants()
      const isExcluded = (candidate: string): boolean =>
        candidate === directory || (isExcludedDirectory(candidate, root) && !index.trackedDirectories.has(candidate))
      await this.#watcher.flushEvents(join(directory, 'markers'))
      const usesWatcher = this.#fileCount >= MIN_WATCHED_FILE_COUNT
      if (!usesWatcher) this.#watcher.close()
      const hasNoEvents = usesWatcher ? this.#watcher.hasNoEvents.bind(this.#watcher) : undefined
      const tree = scanTree(root, {
        previousTree: this.#tree,
        isExcluded,
        hasNoEvents,
        grants,
        maxFileCount: MAX_FILE_COUNT,
      })
      this.#tree = tree
      this.#invalidateUnstagedObjects(tree, index)
      const unsavedReason = await this.#saveFiles(tree, index, signal)
      this.#logListings(tree)
      const snapshot: Snapshot = {
        version: SNAPSHOT_VERSION,
        root,
        began: startTime - CLOCK_TICK_MS,
        key: this.#key,
        listingBytes: this.#listings.size,
        alternates: index.alternates,
        changeLog,
      }
      writePrivate(path, JSON.stringify(snapshot))
      this.#openPaths.add(path)
      const touchSnapshot = (): void => attempt(() => utimesSync(path, new Date(), new Date()))
      heartbeat = setInterval(touchSnapshot, HEARTBEAT_MS).unref()

      const compare: OpenSnapshot['compare'] = async (blobs, latestCopyHashes) => {
        clearInterval(heartbeat)
        touchSnapshot()
        const { changes, currentTree, storedBytes } = await compareWithSnapshot({
          snapshot,
          directory,
          tree,
          blobs,
          latestCopyHashes,
        })
        this.#tree = currentTree
        publishChanges(conversation, changes, startTime)
        const { head, listing } = this.#readIndex()
        const movedHead = head !== index.head || undefined
        return { changes, storedBytes, movedHead, staged: (!movedHead && listing !== index.listing) || undefined }
      }
      return { path, unsavedReason, compare, discard }
    } catch (error) {
      this.#watcher.close()
      discard()
      throw error
    }
  }

  /** Releases a snapshot that `compareAfterCrash` has processed. */
  releaseSnapshot(path: string): void {
    this.#openPaths.delete(path)
  }

  /** Deletes the snapshot directory, unless the changes of a command have not been recorded. */
  close(): void {
    this.#watcher.close()
    if (this.#openPaths.size === 0) rmSync(this.directory, { recursive: true, force: true })
  }
}
