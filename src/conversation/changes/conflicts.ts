// Decides whether a path can be reverted without discarding a change that was not recorded.
import { sha256 } from '../../lib/hash.ts'
import type { BlobStore } from '../blob-store.ts'
import type { RecordedChange } from './changes.ts'
import { loadCopy } from './copies.ts'
import { DIRECTORY_HASH, type FileContent, UNKNOWN_HASH } from './file-state.ts'

export const getFirstChange = (changes: RecordedChange[]): RecordedChange => changes[0] as RecordedChange

/** A directory has no content hash, and version 0.2.0 recorded it as a missing file. */
const toFileHash = (hash?: string | null): string | null | undefined => (hash === DIRECTORY_HASH ? null : hash)

/** Whether an interrupted write explains the file's content: unchanged, complete, or partially written in place. */
function matchesInterruptedWrite(
  { before, next }: RecordedChange,
  { hash, bytes }: FileContent,
  blobs: BlobStore,
): boolean {
  if (hash === before.hash || hash === next?.hash) return true
  const copy = loadCopy(before, blobs)
  if (!next || !bytes || !copy) return false
  const oldBytes = Buffer.concat([...copy])
  const isOnlyExtended = bytes.length === next.bytes && bytes.subarray(0, oldBytes.length).equals(oldBytes)
  const isUntruncated =
    sha256(bytes.subarray(0, next.bytes)) === next.hash &&
    bytes.subarray(next.bytes).equals(oldBytes.subarray(next.bytes))
  return isOnlyExtended || isUntruncated
}

export function matchesOriginalState(changes: RecordedChange[], { hash, mode }: FileContent): boolean {
  const { before } = getFirstChange(changes)
  const isUnrecordedDirectory = hash === DIRECTORY_HASH && !changes.some(({ after }) => after?.hash === hash)
  if (before.hash === null) return hash === null || isUnrecordedDirectory
  const ignoresMode = !changes.some(({ isFromCommand }) => isFromCommand)
  return hash === before.hash && hash !== UNKNOWN_HASH && (ignoresMode || mode === before.mode)
}

/** Returns why the path cannot be reverted, or `undefined`. Any external edit between or after `changes` is a conflict. */
export function findRevertConflict(
  changes: RecordedChange[],
  currentContent: FileContent,
  blobs: BlobStore,
): string | undefined {
  const { before } = getFirstChange(changes)
  const lastChange = changes.at(-1) as RecordedChange
  const recordedConflict = changes.find(({ obstacle }) => obstacle)?.obstacle
  if (recordedConflict) return recordedConflict
  if (before.hash === UNKNOWN_HASH || currentContent.hash === UNKNOWN_HASH) return 'it could not be read'
  // An undo was interrupted between removing a file and creating the directory.
  if (before.hash === DIRECTORY_HASH && toFileHash(currentContent.hash) === null) return undefined
  const endHashes = changes.map(({ after, next }) => (after ? after.hash : next?.hash))
  if (!lastChange.after && matchesInterruptedWrite(lastChange, currentContent, blobs))
    endHashes[endHashes.length - 1] = currentContent.hash
  if (endHashes.includes(undefined)) return 'its write was interrupted, so later modifications cannot be detected'
  const startHashes = [...changes.slice(1).map((change) => change.before.hash), currentContent.hash]
  const hasGap = endHashes.some((endHash, index) => toFileHash(endHash) !== toFileHash(startHashes[index]))
  return hasGap ? 'it has changed since' : undefined
}
