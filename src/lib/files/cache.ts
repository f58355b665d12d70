// Cache files. A corrupt file is treated as a cache miss. A file contains its content twice, which detects corruption as
// a checksum would: comparing the halves is faster than loading `node:zlib` or `node:crypto`.
import { readFileSync } from 'node:fs'
import { join } from 'node:path'
import { paths } from './app-paths.ts'
import { writePrivate } from './write.ts'

/** Distinguishes a cache file from a zero-filled one. V8 requires the bytecode after it to be 8-byte aligned. */
const HEADER = Buffer.from('chat\0\0\0\x01')

/** Returns the bytes that `writeCacheFile` stored, or `undefined` if the file is missing or corrupt. */
export function readCacheFile(path: string): Buffer | undefined {
  try {
    const fileBytes = readFileSync(path)
    const middle = (HEADER.length + fileBytes.length) / 2
    const content = fileBytes.subarray(HEADER.length, middle)
    const isIntact = HEADER.equals(fileBytes.subarray(0, HEADER.length)) && content.equals(fileBytes.subarray(middle))
    return isIntact ? content : undefined
  } catch {
    return undefined
  }
}

/** Ignores write errors, because a missing cache file only slows the next run. */
export function writeCacheFile(path: string, bytes: Buffer): void {
  try {
    writePrivate(path, Buffer.concat([HEADER, bytes, bytes]))
  } catch {}
}

const getCachePath = (key: string): string => join(paths.cache, `${key}.cache`)

export function readCache<Value>(key: string): Value | undefined {
  const bytes = readCacheFile(getCachePath(key))
  return bytes?.length ? JSON.parse(bytes.toString()) : undefined
}

export function writeCache(key: string, value: unknown): void {
  writeCacheFile(getCachePath(key), Buffer.from(JSON.stringify(value)))
}
