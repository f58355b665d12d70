// The format of a file in the store of copies: either the encrypted content, or a delta against another copy.
//
// The versions of a file form skip deltas. A full copy has the sequence number 0, and the base of version N is N with
// its lowest set bit cleared. Reading a version therefore applies at most log2(N) + 1 deltas.
import { statSync } from 'node:fs'
import { join } from 'node:path'
import { readPart } from '../../lib/files/read.ts'
import { sha256 } from '../../lib/hash.ts'
import { applyKeystream, type Chunks, MAX_BUFFERED_BYTES, readChunks } from './chunks.ts'
import { applyDelta, encodeDelta } from './delta.ts'

/** The unencrypted first line of a delta: the format version, the base's name, the sequence number and the size. */
const HEADER_PATTERN = /^chat-delta 1 ([0-9a-f]{64}) (\d+) (\d+)\n/
const MAX_HEADER_BYTES = 128
const HASH_BYTES = 32

export interface StoredCopy {
  name: string
  path: string
  /** The size of the file, and that of the content. */
  storedBytes: number
  contentBytes: number
  sequence: number
  /** Set for a delta. */
  baseName?: string
  headerBytes: number
}

export const getCopyName = (hash: string): string => sha256(hash)

function inspectCopy(directory: string, name: string): StoredCopy | undefined {
  const path = join(directory, name)
  const storedBytes = statSync(path, { throwIfNoEntry: false })?.size
  if (storedBytes === undefined) return undefined
  const [header = '', baseName, sequence = 0, contentBytes = storedBytes] =
    HEADER_PATTERN.exec(readPart(path, 0, MAX_HEADER_BYTES).toString('latin1')) ?? []
  const sizes = { storedBytes, contentBytes: Number(contentBytes), headerBytes: header.length }
  return { name, path, baseName, sequence: Number(sequence), ...sizes }
}

/** Returns the copy `name`, its base, the base of that, and so on, up to a full copy or a missing one. */
export function listChain(directory: string, name: string): StoredCopy[] {
  const chain: StoredCopy[] = []
  let copy = inspectCopy(directory, name)
  while (copy && !chain.some(({ path }) => path === copy?.path)) {
    chain.push(copy)
    copy = copy.baseName ? inspectCopy(directory, copy.baseName) : undefined
  }
  return chain
}

export const isCompleteChain = (chain: StoredCopy[]): boolean => chain.length > 0 && !chain.at(-1)?.baseName

/** The same content may be stored again with another base, which must not reuse the keystream. */
const getNonce = (baseName: string): number => Number.parseInt(baseName.slice(0, 12), 16) + 1

/** Decrypts the delta `copy`. It starts with the hash of its base, which is the key of that copy. */
function decryptDelta(
  { path, storedBytes, headerBytes, baseName = '' }: StoredCopy,
  hash: string,
): { baseHash: string; delta: Buffer } {
  const chunks = readChunks(path, storedBytes - headerBytes, headerBytes)
  const bytes = Buffer.concat([...applyKeystream(chunks, hash, getNonce(baseName))])
  return { baseHash: bytes.toString('hex', 0, HASH_BYTES), delta: bytes.subarray(HASH_BYTES) }
}

/** Yields the content of the first copy in the complete `chain`, whose content has the SHA-256 `hash`. */
export function* decodeChain([copy, ...bases]: StoredCopy[], hash: string): Generator<Buffer> {
  if (!copy) return
  if (!copy.baseName) return yield* applyKeystream(readChunks(copy.path, copy.storedBytes), hash)
  const { baseHash, delta } = decryptDelta(copy, hash)
  yield applyDelta(Buffer.concat([...decodeChain(bases, baseHash)]), delta)
}

/**
 * Encodes `content`, whose SHA-256 is `hash`, as the version after `previousHash`. Returns `undefined` if the base is
 * not available in `directory`, or the delta exceeds `maxBytes`.
 */
export function encodeNextVersion(
  directory: string,
  { hash, content, previousHash }: { hash: string; content: Buffer; previousHash: string },
  maxBytes: number,
): Chunks | undefined {
  const chain = listChain(directory, getCopyName(previousHash))
  if (!isCompleteChain(chain) || chain.some(({ contentBytes }) => contentBytes > MAX_BUFFERED_BYTES)) return undefined
  const sequence = (chain[0]?.sequence ?? 0) + 1
  const baseIndex = chain.findIndex((copy) => copy.sequence <= (sequence & (sequence - 1)))
  const baseHash = chain.slice(0, baseIndex).reduce((key, copy) => decryptDelta(copy, key).baseHash, previousHash)
  const base = Buffer.concat([...decodeChain(chain.slice(baseIndex), baseHash)])
  const delta = sha256(base) === baseHash ? encodeDelta(base, content, maxBytes) : undefined
  if (!delta) return undefined
  const baseName = getCopyName(baseHash)
  return [
    Buffer.from(`chat-delta 1 ${baseName} ${sequence} ${content.length}\n`),
    ...applyKeystream([Buffer.from(baseHash, 'hex'), delta], hash, getNonce(baseName)),
  ]
}
