// Finds the files of which git has an exact copy. Filters and line-ending conversions make the index unreliable for
// that, so each file is hashed once, and the result is cached by inode and timestamps.
import { join } from 'node:path'
import { attempt } from '../../../lib/errors.ts'
import { paths } from '../../../lib/files/app-paths.ts'
import { readCacheFile, writeCacheFile } from '../../../lib/files/cache.ts'
import { type CreateTask, MIN_PREFETCH_FILE_COUNT, startPrefetch } from '../../../lib/files/prefetch.ts'
import { READ_FLAGS } from '../../../lib/files/read.ts'
import { sha256 } from '../../../lib/hash.ts'
import { MB } from '../../../lib/size.ts'
import { hashChunks, MAX_BUFFERED_BYTES } from '../chunks.ts'
import { readContent } from '../file-state.ts'
import type { FileEntry } from './scan.ts'

/** A record consists of the inode, the timestamps and the start of the object ID. */
const RECORD_LENGTH = 3
/** The cache is rewritten only if it would save this many files or bytes from being hashed again. */
const MIN_UNCACHED = { fileCount: 100, byteCount: MAX_BUFFERED_BYTES / 8 }

/** A double represents 13 hex digits exactly. */
const abbreviateObjectId = (objectId: string): number => Number.parseInt(objectId.slice(0, 13), 16)

export interface StagedFile {
  file: FileEntry
  objectId: string
}

/** An empty file may be staged with `--intent-to-add`, for which git need not have an object. */
export const mayHaveGitCopy = ({ size }: FileEntry): boolean => size > 0 && size <= MAX_BUFFERED_BYTES

const getAlgorithm = (idLength: number): string => (idLength === 64 ? 'sha256' : 'sha1')

const hashAsObject = (file: FileEntry, idLength: number): string | undefined =>
  attempt(() => hashChunks(readContent(file.path, file), getAlgorithm(idLength), `blob ${file.size}\0`))

/** The result is the object ID of a file below `maxBytes`, as 32-bit words. */
const createHashTask: CreateTask<{ algorithm: string; flags: number; maxBytes: number }> = (options) => {
  const fs = process.getBuiltinModule('node:fs')
  const { createHash } = process.getBuiltinModule('node:crypto')
  const buffer = Buffer.allocUnsafe(options.maxBytes)
  return (path) => {
    const fd = fs.openSync(path, options.flags)
    try {
      const { size } = fs.fstatSync(fd)
      if (size > buffer.length || fs.readSync(fd, buffer, 0, size, 0) !== size) return undefined
      const digest = createHash(options.algorithm).update(`blob ${size}\0`).update(buffer.subarray(0, size)).digest()
      return Array.from({ length: digest.length / 4 }, (_, index) => digest.readUInt32BE(index * 4))
    } finally {
      fs.closeSync(fd)
    }
  }
}

const formatWords = (words: Iterable<number>): string =>
  Array.from(words, (word) => word.toString(16).padStart(8, '0')).join('')

export class GitCopyVerifier {
  readonly #cachePath: string
  readonly #records: Float64Array
  readonly #offsetByInode = new Map<number | undefined, number>()
  #uncached = { fileCount: 0, byteCount: 0 }

  constructor(root: string) {
    this.#cachePath = join(paths.cache, 'git-copies-v1', sha256(root))
    this.#records = new Float64Array(new Uint8Array(readCacheFile(this.#cachePath) ?? []).buffer)
    for (let offset = 0; offset < this.#records.length; offset += RECORD_LENGTH)
      this.#offsetByInode.set(this.#records[offset], offset)
  }

  /** Whether an earlier process has found that `objectId` is an exact copy of `file`. */
  isKnownCopy(file: FileEntry, objectId: string): boolean {
    const offset = this.#offsetByInode.get(file.inode)
    return (
      offset !== undefined &&
      this.#records[offset + 1] === file.timestamps &&
      this.#records[offset + 2] === abbreviateObjectId(objectId)
    )
  }

  /** Yields each of `stagedFiles`, with whether its object is an exact copy. */
  *verifyCopies(stagedFiles: StagedFile[]): Generator<[StagedFile, boolean]> {
    const idLength = stagedFiles[0]?.objectId.length ?? 0
    const paths = stagedFiles.length < MIN_PREFETCH_FILE_COUNT ? [] : stagedFiles.map(({ file }) => file.path)
    const taskOptions = { algorithm: getAlgorithm(idLength), flags: READ_FLAGS, maxBytes: MB }
    const wordCount = idLength / 8
    const { results, takeResult } = startPrefetch(paths, createHashTask, taskOptions, wordCount)
    for (const [index, stagedFile] of stagedFiles.entries()) {
      const { file, objectId } = stagedFile
      const words =
        index < paths.length && takeResult(index) ? results.subarray(index * wordCount, (index + 1) * wordCount) : []
      const isExact = formatWords(words) === objectId || hashAsObject(file, objectId.length) === objectId
      if (isExact) {
        this.#uncached.fileCount++
        this.#uncached.byteCount += file.size
      }
      yield [stagedFile, isExact]
    }
  }

  saveCache(files: Iterable<FileEntry>): void {
    if (this.#uncached.fileCount < MIN_UNCACHED.fileCount && this.#uncached.byteCount < MIN_UNCACHED.byteCount) return
    const records: number[] = []
    for (const { inode, timestamps, source, isRacy } of files)
      if (typeof source === 'string' && !isRacy) records.push(inode, timestamps, abbreviateObjectId(source))
    writeCacheFile(this.#cachePath, Buffer.from(Float64Array.from(records).buffer))
    this.#uncached = { fileCount: 0, byteCount: 0 }
  }
}
