// The content-addressed store of exact file copies for /undo and /diff. Each copy is encrypted with the hash of its
// content, which only the journal and the deltas against it contain.
import { existsSync, readFileSync, renameSync, rmSync, utimesSync } from 'node:fs'
import { join } from 'node:path'
import { generateUnmaskedCandidates } from '../../config/secrets.ts'
import { attempt } from '../../lib/errors.ts'
import { paths } from '../../lib/files/app-paths.ts'
import { listDirectory } from '../../lib/files/read.ts'
import { createPrivateDirectory, createWriteError, writePrivate } from '../../lib/files/write.ts'
import { sha256 } from '../../lib/hash.ts'
import { MB } from '../../lib/size.ts'
import type { BlobStore } from '../blob-store.ts'
import type { FileState } from '../events.ts'
import { applyKeystream, type Chunks, writeChunks } from './chunks.ts'
import { decodeChain, encodeNextVersion, getCopyName, isCompleteChain, listChain } from './copy-format.ts'
import { tryLstat } from './raw-paths.ts'

const DEFAULT_BUDGET_MB = 1024
const BLOCK_BYTES = 4096
/** Contains the approximate total size of the copies, so that the directory is listed only when it is full. */
const USAGE_FILE_NAME = 'usage'

/** Returns the limit on the bytes that one snapshot copies, and on the bytes that one turn adds to the store. */
export function getBudgetBytes(): number {
  const { CHAT_UNDO_MB: rawValue = '' } = process.env
  if (/^\s*$/.test(rawValue)) return DEFAULT_BUDGET_MB * MB
  if (Number(rawValue) > 0) return Number(rawValue) * MB
  throw new Error(`Invalid CHAT_UNDO_MB "${rawValue}". Expected a positive number of megabytes`)
}

const roundToBlocks = (byteCount: number): number => (Math.floor(byteCount / BLOCK_BYTES) + 1) * BLOCK_BYTES

/** Bytes that this process has stored since the last `trimCopies`. */
let uncountedBytes = 0

/** Content, and the hash of an earlier version of the same file, against which it may be stored as a delta. */
export interface CopySource {
  hash: string
  read(): Chunks
  /** Set if the content is buffered, which a delta requires. */
  bytes?: Buffer
  previousHash?: string | null
}

/**
 * Marks the copy `name` and its bases as used, so that `trimCopies` never deletes a base before its deltas. Returns
 * false if one of them is missing.
 */
function touchChain(directory: string, name: string): boolean {
  const chain = attempt(() => listChain(directory, name)) ?? []
  const now = new Date()
  for (const { path } of chain) utimesSync(path, now, now)
  return isCompleteChain(chain)
}

function encodeAsDelta(
  { hash, bytes, previousHash }: CopySource,
  directory: string,
  maxBytes: number,
): Chunks | undefined {
  if (!bytes || !previousHash || bytes.length <= BLOCK_BYTES) return undefined
  // A damaged or concurrently deleted base only prevents the delta.
  return attempt(() =>
    encodeNextVersion(directory, { hash, content: bytes, previousHash }, Math.min(maxBytes, bytes.length / 2)),
  )
}

/** Stores `source` and returns the name of the copy, or `undefined` if `bytes` would need more than `maxBytes`. */
export function storeCopy(
  source: CopySource,
  { copyDirectory }: BlobStore,
  maxBytes = Number.POSITIVE_INFINITY,
): string | undefined {
  const name = getCopyName(source.hash)
  const path = join(copyDirectory, name)
  const temporaryPath = `${path}.${process.pid}.tmp`
  function writeCopy(chunks: Chunks): void {
    createPrivateDirectory(copyDirectory)
    rmSync(temporaryPath, { force: true })
    uncountedBytes += roundToBlocks(writeChunks(temporaryPath, chunks))
    renameSync(temporaryPath, path)
  }
  try {
    if (touchChain(copyDirectory, name)) return name
    const delta = encodeAsDelta(source, copyDirectory, maxBytes)
    // An existing copy may be the base of others, so a delta never replaces it: that could create a cycle.
    if (delta && !existsSync(path)) writeCopy(delta)
    if (delta && touchChain(copyDirectory, name)) return name
    if ((source.bytes?.length ?? 0) > maxBytes) return undefined
    writeCopy(applyKeystream(source.read(), source.hash))
    return name
  } catch (error) {
    attempt(() => rmSync(temporaryPath))
    throw createWriteError(path, error)
  }
}

/** Returns the content of the copy of `state`, or `undefined` if it is not available or exceeds `maxBytes`. */
export function loadCopy(
  { blob, hash }: FileState,
  blobs: BlobStore,
  maxBytes = Number.POSITIVE_INFINITY,
): Chunks | undefined {
  if (!blob || !hash) return undefined
  const chain = [blobs.copyDirectory, paths.copies]
    .values()
    .map((directory) => attempt(() => listChain(directory, blob)) ?? [])
    .find(isCompleteChain)
  if (chain?.[0]) {
    const { contentBytes, baseName } = chain[0]
    if (contentBytes > maxBytes) return undefined
    return baseName ? attempt(() => [...decodeChain(chain, hash)]) : decodeChain(chain, hash)
  }
  // Version 0.2.0 stored copies as blobs, with secrets masked.
  const maskedBytes = attempt(() => blobs.get(blob))
  const bytes = maskedBytes && generateUnmaskedCandidates(maskedBytes).find((candidate) => sha256(candidate) === hash)
  return bytes && bytes.length <= maxBytes ? [bytes] : undefined
}

/** Above twice the budget, deletes the least recently used copies, except those used since `protectedSince`. */
export function trimCopies({ copyDirectory }: BlobStore, protectedSince: number): void {
  if (uncountedBytes === 0) return
  const usagePath = join(copyDirectory, USAGE_FILE_NAME)
  const maxBytes = 2 * getBudgetBytes()
  let usedBytes = Number(attempt(() => readFileSync(usagePath, 'utf8'))) + uncountedBytes
  if (!(usedBytes <= maxBytes)) {
    const copies = listDirectory(copyDirectory).flatMap((name) => {
      const path = join(copyDirectory, name)
      const stats = name === USAGE_FILE_NAME ? undefined : tryLstat(path)
      return stats ? { path, byteCount: roundToBlocks(stats.size), lastUseTime: stats.mtimeMs } : []
    })
    usedBytes = copies.reduce((total, { byteCount }) => total + byteCount, 0)
    let lastDeletedTime: number | undefined
    for (const { path, byteCount, lastUseTime } of copies.sort((a, b) => a.lastUseTime - b.lastUseTime)) {
      // The margin postpones the next listing. A delta may have the same time as its base, and is deleted with it.
      if ((usedBytes <= 0.9 * maxBytes && lastUseTime !== lastDeletedTime) || lastUseTime >= protectedSince) break
      // Another process may have used the copy since it was listed, also as the base of a new delta.
      if ((tryLstat(path)?.mtimeMs ?? lastUseTime) !== lastUseTime) continue
      lastDeletedTime = lastUseTime
      rmSync(path, { force: true })
      usedBytes -= byteCount
    }
  }
  writePrivate(usagePath, String(usedBytes))
  uncountedBytes = 0
}
