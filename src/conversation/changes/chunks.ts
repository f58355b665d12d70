// Reads, hashes, encrypts and writes content in chunks, so that memory use does not depend on the file size.
import { closeSync, openSync, readSync, writeFileSync } from 'node:fs'
import { toFsPath } from '../../lib/files/file-names.ts'
import { READ_FLAGS } from '../../lib/files/read.ts'
import { loadCrypto } from '../../lib/hash.ts'
import { MB } from '../../lib/size.ts'

/** Larger files are processed in chunks only. */
export const MAX_BUFFERED_BYTES = 64 * MB

export type Chunks = Iterable<Buffer>

/** Yields at most `length` bytes of the file `path`, from `offset`. */
export function* readChunks(path: string, length: number, offset = 0): Generator<Buffer> {
  const fd = openSync(toFsPath(path), READ_FLAGS)
  try {
    for (let position = 0; position < length;) {
      const buffer = Buffer.allocUnsafe(Math.min(MB, length - position))
      const byteCount = readSync(fd, buffer, 0, buffer.length, offset + position)
      if (byteCount === 0) return
      position += byteCount
      yield buffer.subarray(0, byteCount)
    }
  } finally {
    closeSync(fd)
  }
}

export function hashChunks(chunks: Chunks, algorithm = 'sha256', prefix = ''): string {
  const hash = loadCrypto().createHash(algorithm).update(prefix)
  for (const chunk of chunks) hash.update(chunk)
  return hash.digest('hex')
}

/** Encrypts or decrypts with AES-CTR, so that no copy contains a secret as plain text. `key` has 64 hex digits. */
export function* applyKeystream(chunks: Chunks, key: string, nonce = 0): Generator<Buffer> {
  const counter = Buffer.alloc(16)
  counter.writeBigUInt64BE(BigInt(nonce))
  const cipher = loadCrypto().createCipheriv('aes-256-ctr', Buffer.from(key, 'hex'), counter)
  for (const chunk of chunks) yield cipher.update(chunk)
}

/** Creates the file `path` with mode 0600, and returns its size. */
export function writeChunks(path: string, chunks: Chunks): number {
  using cleanup = new DisposableStack()
  const fd = cleanup.adopt(openSync(toFsPath(path), 'wx', 0o600), closeSync)
  let byteCount = 0
  for (const chunk of chunks) {
    writeFileSync(fd, chunk)
    byteCount += chunk.length
  }
  return byteCount
}
