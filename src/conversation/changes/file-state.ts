// Reads the state of a path, and stores a copy of its content.
import { constants, lstatSync, readlinkSync } from 'node:fs'
import { attempt, getErrorCode } from '../../lib/errors.ts'
import { toFsPath } from '../../lib/files/file-names.ts'
import { MB } from '../../lib/size.ts'
import type { BlobStore } from '../blob-store.ts'
import type { FileState } from '../events.ts'
import { type Chunks, hashChunks, MAX_BUFFERED_BYTES, readChunks } from './chunks.ts'
import { getBudgetBytes, storeCopy } from './copies.ts'
import { hasSymlinkAncestor, PERMISSION_BITS, PermissionGrants } from './raw-paths.ts'

/** Placeholder hash of a file whose content is not known. */
export const UNKNOWN_HASH = 'unknown'
export const DIRECTORY_HASH = 'directory'
export const FIFO_HASH = 'fifo'
/** File mode of a symbolic link. Its content is the link target. */
export const SYMLINK_MODE = constants.S_IFLNK

/** `bytes` is set up to `MAX_BUFFERED_BYTES`. */
export type FileContent = FileState & { bytes?: Buffer; read?(): Chunks }

export const hasFileType = (statMode: number, fileType: number): boolean => (statMode & constants.S_IFMT) === fileType

export const toRecordedMode = (statMode: number): number =>
  hasFileType(statMode, constants.S_IFLNK) ? SYMLINK_MODE : statMode & PERMISSION_BITS

export const isSameFileState = (a: FileState, b: FileState): boolean =>
  a.hash === b.hash && a.mode === b.mode && a.hash !== UNKNOWN_HASH

export function createFileContent(read: () => Chunks, size: number, mode: number): FileContent {
  if (size > MAX_BUFFERED_BYTES) return { hash: hashChunks(read()), mode, read }
  const bytes = Buffer.concat([...read()])
  return { hash: hashChunks([bytes]), mode, bytes, read: () => [bytes] }
}

/** Yields the content of a regular file, or the target of a symlink. */
export function* readContent(path: string, { mode, size }: { mode: number; size: number }): Generator<Buffer> {
  using grants = new PermissionGrants()
  if (!(mode & 0o400)) grants.grant(path, 0o400)
  if (hasFileType(mode, constants.S_IFLNK)) yield Buffer.from(readlinkSync(toFsPath(path), 'buffer'))
  else yield* readChunks(path, size)
}

export function readFileState(path: string): FileContent {
  try {
    const stats = hasSymlinkAncestor(path) ? undefined : lstatSync(toFsPath(path), { throwIfNoEntry: false })
    if (!stats) return { hash: null }
    const mode = toRecordedMode(stats.mode)
    if (stats.isDirectory()) return { hash: DIRECTORY_HASH, mode }
    if (stats.isFIFO()) return { hash: FIFO_HASH, mode }
    if (!stats.isFile() && !stats.isSymbolicLink()) return { hash: UNKNOWN_HASH }
    // A file above the budget is never copied, and hashing it could take minutes.
    if (stats.size > Math.max(MAX_BUFFERED_BYTES, attempt(getBudgetBytes) ?? 0))
      return { hash: `${stats.size}:${stats.mtimeMs}`, mode }
    return createFileContent(() => readContent(path, stats), stats.size, mode)
  } catch (error) {
    return { hash: getErrorCode(error) === 'ENOTDIR' ? null : UNKNOWN_HASH }
  }
}

/** `previousHash` is that of an earlier stored version of the file. */
export const storeContent = (
  { hash, mode, read, bytes }: FileContent,
  blobs: BlobStore,
  previousHash?: string | null,
  maxBytes?: number,
): FileState => ({
  hash,
  mode,
  blob: hash && read ? storeCopy({ hash, read, bytes, previousHash }, blobs, maxBytes) : undefined,
})

/** Stores a copy or a delta of at most 1 MB. Only /diff needs the new content, so a write error is ignored. */
export const storeContentIfSmall = (content: FileContent, blobs: BlobStore, previousHash?: string | null): FileState =>
  (content.bytes && attempt(() => storeContent(content, blobs, previousHash, MB))) || {
    hash: content.hash,
    mode: content.mode,
  }
