// Preprocesses server output for the SDK, whose parser would round long numbers and silently replace invalid bytes.
import { isUtf8 } from 'node:buffer'
import { quoteLongNumbers } from 'pipechat/kit'

/** Matches event stream lines without JSON: comments, non-data fields and the URL of an `endpoint` event. */
const NON_JSON_LINE = /^(id:|retry:|event:|:|data: ?(\/|\?|https?:))/

/** JSON strings cannot span lines, so each line of a message can be processed independently. */
export function decodeWireLine(bytes: Buffer): string {
  const text = isUtf8(bytes) ? `${bytes}` : `${bytes}`.replace(/\uFFFD+/g, '[bytes that are not valid UTF-8]')
  // .NET starts a stream with a byte order mark.
  const line = text.replace(/^\uFEFF/, '')
  return NON_JSON_LINE.test(line) ? line : quoteLongNumbers(line, { isMarked: true })
}

export interface LineReader {
  /** Returns the lines that `chunk` completes, including their line breaks. */
  add(chunk: Buffer): Buffer[]
  /** Returns and clears the buffered partial line. */
  flush(): Buffer
}

/** An event stream may terminate lines with a bare CR. */
const isLineBreak = (byte?: number): boolean => byte === 0x0a || byte === 0x0d

function findLineEnd(chunk: Buffer, start: number): number {
  let end = start + 1
  while (end < chunk.length && !isLineBreak(chunk[end - 1])) end++
  return end
}

export function createLineReader(maxLineBytes: number): LineReader {
  const pendingChunks: Buffer[] = []
  let pendingBytes = 0

  function flushLine(): Buffer {
    pendingBytes = 0
    return Buffer.concat(pendingChunks.splice(0))
  }

  function addChunk(chunk: Buffer): Buffer[] {
    const lines: Buffer[] = []
    for (let start = 0; start < chunk.length;) {
      const end = findLineEnd(chunk, start)
      pendingBytes += end - start
      if (pendingBytes > maxLineBytes) throw new Error(`a message exceeded maximum size of ${maxLineBytes} bytes`)
      pendingChunks.push(chunk.subarray(start, end))
      if (isLineBreak(chunk[end - 1])) lines.push(flushLine())
      start = end
    }
    return lines
  }

  return { add: addChunk, flush: flushLine }
}
