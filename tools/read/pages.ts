// Reads one page of a text file of any size.
import { setImmediate } from 'node:timers/promises'
import { MB, type OpenFile } from 'pipechat/kit'

const MAX_CHARACTER_BYTES = 4

export interface FilePage {
  text: string
  isExact: boolean
  /** Byte offsets in the file. `end` is exclusive. */
  start: number
  end: number
  /** 0 if the first line exceeds the page size. */
  lineCount: number
  isLast: boolean
}

/** Skips up to `maxLines` lines from `startOffset`. `end` is the next line's byte offset, or `undefined` at EOF. */
async function skipLines(
  file: OpenFile,
  startOffset: number,
  maxLines: number,
  signal: AbortSignal,
): Promise<{ lineCount: number; end?: number }> {
  const buffer = Buffer.allocUnsafe(MB / 16)
  let lineCount = 0
  let lineStart = startOffset
  for (let position = startOffset; ;) {
    const bytes = file.read(buffer, position)
    if (bytes.length === 0) return { lineCount: lineStart === position ? lineCount : lineCount + 1 }
    for (let offset = file.nextLineStart(bytes, 0); offset > 0; offset = file.nextLineStart(bytes, offset)) {
      lineStart = position + offset
      if (++lineCount === maxLines) return { lineCount, end: lineStart }
    }
    position += bytes.length
    // Yield to the event loop, so that rendering and Ctrl-C are handled.
    if ((position - startOffset) % (4 * MB) === 0) await setImmediate(undefined, { signal })
  }
}

/** Returns the byte offset at which the 1-based `lineNumber` starts. */
export async function findLineOffset(file: OpenFile, lineNumber: number, signal: AbortSignal): Promise<number> {
  if (lineNumber === 1) return file.textStart
  const { lineCount, end } = await skipLines(file, file.textStart, lineNumber - 1, signal)
  if (end !== undefined && file.read(Buffer.allocUnsafe(1), end).length > 0) return end
  throw new Error(
    `offset=${lineNumber} is past the end of the file (${lineCount} ${lineCount === 1 ? 'line' : 'lines'}).`,
  )
}

/** Counts the lines from `startOffset` to the end of the file. */
export async function countRemainingLines(file: OpenFile, startOffset: number, signal: AbortSignal): Promise<number> {
  return (await skipLines(file, startOffset, Number.POSITIVE_INFINITY, signal)).lineCount
}

/** Returns the offset of the first byte of the character that contains `byteOffset`. */
export function findCharacterOffset(file: OpenFile, byteOffset: number): number {
  const startOffset = Math.max(0, byteOffset - (byteOffset % file.unit) - MAX_CHARACTER_BYTES)
  const surroundingBytes = file.read(Buffer.allocUnsafe(2 * MAX_CHARACTER_BYTES), startOffset)
  if (byteOffset - startOffset >= surroundingBytes.length) return byteOffset
  return Math.max(file.textStart, startOffset + file.characterStart(surroundingBytes, byteOffset - startOffset))
}

/**
 * Reads as many complete lines as fit in `availableBytes` of UTF-8, or else part of one. Returns `undefined` at EOF.
 * `formatText` produces the page text. Its `head` is the text prepended to complete a secret that spans `start`.
 */
export function readPage(
  file: OpenFile,
  start: number,
  maxLines: number,
  availableBytes: number,
  formatText: (text: string, head: string) => string,
): FilePage | undefined {
  let maxBytes = availableBytes * file.unit
  // Read one extra character to detect whether the file continues after the page.
  const bytes = file.read(Buffer.allocUnsafe(maxBytes + MAX_CHARACTER_BYTES), start)
  if (bytes.length === 0) return undefined
  for (;;) {
    const { length, lineCount } = measurePage(file, bytes, maxLines, maxBytes)
    const decodedChunk = file.decode(bytes.subarray(0, length), start, length === bytes.length)
    const text = formatText(decodedChunk.text, decodedChunk.head)
    // Decoding, numbering and masking can all make text longer.
    const outputBytes = Buffer.byteLength(file.mask(text))
    if (outputBytes <= availableBytes || maxBytes === MAX_CHARACTER_BYTES) {
      const isLast = length === bytes.length || file.read(Buffer.allocUnsafe(1), decodedChunk.end).length === 0
      return { ...decodedChunk, text, start, lineCount, isLast }
    }
    maxBytes = Math.max(MAX_CHARACTER_BYTES, Math.floor((length * availableBytes) / outputBytes))
  }
}

function measurePage(
  file: OpenFile,
  bytes: Buffer,
  maxLines: number,
  maxBytes: number,
): { length: number; lineCount: number } {
  let length = 0
  let lineCount = 0
  while (lineCount < maxLines && length < bytes.length) {
    const nextLineStart = file.nextLineStart(bytes, length) || bytes.length
    if (nextLineStart > maxBytes) break
    length = nextLineStart
    lineCount++
  }
  return { length: lineCount > 0 ? length : file.characterStart(bytes, maxBytes), lineCount }
}
