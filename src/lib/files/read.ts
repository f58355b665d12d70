// File metadata and size-limited reads.
import { closeSync, constants, openSync, readdirSync, readFileSync, readSync, type Stats, statSync } from 'node:fs'
import { createUsageError, getErrorCode, messageOf } from '../errors.ts'
import { describeExceededMemoryLimit, MB } from '../size.ts'
import {
  type DecodedText,
  decodeText,
  describeInvalidEncoding,
  getConversionHint,
  requireLosslessText,
  type TextFormat,
} from '../text/encoding.ts'
import type { Place } from './paths.ts'

/** Returns `undefined` if the file is missing. Throws unless it is a regular file, since opening others may block. */
export function statFile({ real, name }: Place): Stats | undefined {
  const stats = statSync(real, { throwIfNoEntry: false })
  if (!stats || stats.isFile()) return stats
  if (stats.isDirectory()) throw new Error(`${name} is a directory. Expected the path of a file.`)
  const fileType = stats.isFIFO() ? 'FIFO' : stats.isSocket() ? 'socket' : 'device'
  throw new Error(`${name} is a ${fileType}, not a regular file.`)
}

export const isFolder = (path: string): boolean => statSync(path, { throwIfNoEntry: false })?.isDirectory() ?? false

/** Reads into `buffer` from `position`, and returns the filled subarray. */
export function readAt(fd: number, buffer: Buffer, position: number): Buffer {
  let length = 0
  while (length < buffer.length) {
    const bytesRead = readSync(fd, buffer, length, buffer.length - length, position + length)
    if (bytesRead === 0) break
    length += bytesRead
  }
  return buffer.subarray(0, length)
}

/** Reads up to `length` bytes from `position`. */
export function readPart(path: string, position: number, length: number): Buffer {
  using cleanup = new DisposableStack()
  const fd = cleanup.adopt(openSync(path, 'r'), closeSync)
  return readAt(fd, Buffer.alloc(length), position)
}

/** Neither follows a symlink nor blocks on a FIFO, in case one has replaced the file since it was checked. */
export const READ_FLAGS: number = constants.O_RDONLY | constants.O_NONBLOCK | constants.O_NOFOLLOW

/** The size limit for a request body and for the files that chat writes. */
export const LARGE_FILE_MB = 256
const NOT_TEXT_MESSAGE = 'it is not UTF-8 text. Save it as UTF-8, or as UTF-16 with a byte order mark'
const CHUNK_BYTES = 32 * 1024

/** Returns a fingerprint that changes with the file or directory listing at `path`. Empty if `path` does not exist. */
export function stamp(path: string): string {
  try {
    const stats = statSync(path, { throwIfNoEntry: false })
    return stats ? `${stats.ino}:${stats.size}:${stats.ctimeMs}` : ''
  } catch (error) {
    if (getErrorCode(error) === 'ENOTDIR') return ''
    return `unreadable:${getErrorCode(error)}`
  }
}

/** Reads in chunks, because a pipe or device has no size and may never reach EOF. */
function readWithSizeLimit(path: string, maxMegabytes: number): Buffer {
  const stats = statSync(path)
  // Only `readFileSync` can read a file that is embedded in the single executable.
  if (stats.isFile() && stats.size > 0 && stats.size <= Math.min(1, maxMegabytes) * MB) return readFileSync(path)
  using cleanup = new DisposableStack()
  const fd = cleanup.adopt(openSync(path, 'r'), closeSync)
  const chunks: Buffer[] = []
  let byteCount = 0
  while (!describeExceededMemoryLimit(byteCount, maxMegabytes) && byteCount <= maxMegabytes * MB) {
    const chunk = Buffer.allocUnsafe(CHUNK_BYTES)
    const bytesRead = readSync(fd, chunk)
    if (bytesRead === 0) return Buffer.concat(chunks)
    chunks.push(chunk.subarray(0, bytesRead))
    byteCount += bytesRead
  }
  if (byteCount > maxMegabytes * MB) throw new Error(`it is larger than ${maxMegabytes} MB, which is the limit.`)
  throw new Error(`it is too large, ${describeExceededMemoryLimit(byteCount, maxMegabytes)}`)
}

function readTextFile(path: string, maxMegabytes: number): DecodedText & TextFormat {
  const decodedText = decodeText(readWithSizeLimit(path, maxMegabytes))
  if (decodedText.text.includes('\0')) throw new Error(NOT_TEXT_MESSAGE)
  return decodedText
}

/**
 * Reads a user-specified text file, which may be a pipe. Returns `undefined` if it does not exist. Invalid bytes throw,
 * unless `onInexact` is passed to receive the message.
 */
export function readOptionalFile(
  path: string,
  maxMegabytes = 8,
  onInexact?: (message: string) => void,
): string | undefined {
  try {
    if (!stamp(path)) return undefined
    const decodedText = readTextFile(path, maxMegabytes)
    if (!onInexact) return requireLosslessText(decodedText)
    if (!decodedText.isExact)
      onInexact(`${describeInvalidEncoding(path, decodedText.encoding)}. ${getConversionHint(decodedText.encoding)}`)
    return decodedText.text
  } catch (error) {
    throw createUsageError(`Cannot read ${path}: ${messageOf(error)}`)
  }
}

/** Reads a discovered text file. Throws unless it is a regular file, since opening a FIFO may block. */
export function readSmallFile(path: string, maxMegabytes: number): DecodedText & TextFormat {
  const stats = statSync(path)
  if (!stats.isFile()) throw new Error('it is not a regular file')
  if (stats.size > maxMegabytes * MB) throw new Error(`it is larger than the limit of ${maxMegabytes} MB`)
  return readTextFile(path, maxMegabytes)
}

export const listDirectory = (path: string): string[] => (stamp(path) ? readdirSync(path).sort() : [])
