// Reads a file of any size in chunks that never split a character or a secret.
import { closeSync, openSync } from 'node:fs'
import { READ_FLAGS, readAt } from '../../lib/files/read.ts'
import {
  type DecodedText,
  decodeChunk,
  detectEncoding,
  type Encoding,
  encodeChunk,
  findCharacterStart,
  findLastLineStart,
  findNextLineStart,
  getBomLength,
} from '../../lib/text/encoding.ts'
import { detectMediaType, isBinary } from '../../lib/text/media.ts'
import { findSplitSecret, MAX_SECRET_BYTES, type Mask } from '../text/redaction.ts'

export interface DecodedChunk extends DecodedText {
  /** The text prepended (`head`) and appended (`tail`) to `text` to complete a secret that spans a chunk boundary. */
  head: string
  tail: string
  /** The file position of the first byte after the chunk. */
  end: number
}

export const openForReading = (path: string): number => openSync(path, READ_FLAGS)

export class OpenFile {
  /** `read` does not move the descriptor's position. */
  readonly fd: number
  /** The first bytes of the file, from which `isBinary`, `encoding` and `textStart` are derived. */
  readonly start: Buffer
  readonly isBinary: boolean
  readonly encoding: Encoding
  /** The position of the first byte after the BOM. */
  readonly textStart: number
  readonly mask: Mask

  constructor(fd: number, sample: Buffer, mask: Mask) {
    this.fd = fd
    this.start = sample
    this.isBinary = isBinary(sample)
    this.encoding = detectEncoding(sample)
    this.textStart = getBomLength(sample)
    this.mask = mask
  }

  /** The media type of an image or PDF, otherwise `undefined`. */
  get mediaType(): string | undefined {
    return detectMediaType(this.start)
  }

  /** The size of one code unit in bytes. */
  get unit(): number {
    return this.encoding === 'utf-8' ? 1 : 2
  }

  /** Reads into `buffer` from `position`, and returns the filled subarray. */
  read(buffer: Buffer, position: number): Buffer {
    return readAt(this.fd, buffer, position)
  }

  /** Decodes `bytes`, read at `position`, and extends the text to complete a secret that spans either boundary. */
  decode(bytes: Buffer, position: number, isLast: boolean): DecodedChunk {
    const { text, isExact } = decodeChunk(bytes, this.encoding)
    const splitPosition = position + bytes.length
    const head = position > this.textStart ? this.keyAt(position).head : ''
    const tail = isLast ? '' : this.keyAt(splitPosition).tail
    const end = tail ? splitPosition + encodeChunk(tail, this.encoding).length : splitPosition
    return { text: head + text + tail, isExact, head, tail, end }
  }

  /** Returns the start index of the character that contains `bytes[offset]`. `bytes` must start at a code unit. */
  characterStart(bytes: Buffer, offset: number): number {
    return findCharacterStart(bytes, offset, this.encoding)
  }

  /** Returns the index in `bytes` after the first line break at or after `startOffset`, or 0 if there is none. */
  nextLineStart(bytes: Buffer, startOffset: number): number {
    return findNextLineStart(bytes, startOffset, this.encoding)
  }

  /** Returns the index in `bytes` after the last line break, or 0 if there is none. */
  lastLineStart(bytes: Buffer): number {
    return findLastLineStart(bytes, this.encoding)
  }

  close(): void {
    closeSync(this.fd)
  }

  private keyAt(splitPosition: number): { head: string; tail: string } {
    const startPosition = Math.max(0, splitPosition - MAX_SECRET_BYTES)
    const surroundingBytes = this.read(Buffer.allocUnsafe(2 * MAX_SECRET_BYTES), startPosition)
    const precedingText = decodeChunk(surroundingBytes.subarray(0, splitPosition - startPosition), this.encoding)
    const followingText = decodeChunk(surroundingBytes.subarray(splitPosition - startPosition), this.encoding)
    return findSplitSecret(precedingText.text, followingText.text, this.mask)
  }
}
