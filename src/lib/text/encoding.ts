// Text decoding and encoding. Only a byte order mark (BOM) selects UTF-16; there is no heuristic detection.
import { isUtf8 } from 'node:buffer'

export type Encoding = 'utf-8' | 'utf-16le' | 'utf-16be'

export interface TextFormat {
  encoding: Encoding
  hasBom: boolean
}

export interface DecodedText {
  text: string
  /** False if invalid bytes were replaced with U+FFFD. Such text must not be written back as the original. */
  isExact: boolean
}

const BOM = '\uFEFF'

export function detectEncoding(sample: Buffer): Encoding {
  if (sample[0] === 0xff && sample[1] === 0xfe) return 'utf-16le'
  if (sample[0] === 0xfe && sample[1] === 0xff) return 'utf-16be'
  return 'utf-8'
}

/** Returns the length of the BOM in bytes, or 0 if there is none. */
export function getBomLength(sample: Buffer): number {
  if (detectEncoding(sample) !== 'utf-8') return 2
  return sample[0] === 0xef && sample[1] === 0xbb && sample[2] === 0xbf ? 3 : 0
}

/** Decodes a complete file. `text` excludes the BOM. */
export function decodeText(bytes: Buffer): DecodedText & TextFormat {
  const encoding = detectEncoding(bytes)
  const bomLength = getBomLength(bytes)
  return { ...decodeChunk(bytes.subarray(bomLength), encoding), encoding, hasBom: bomLength > 0 }
}

/** Decodes a chunk from within a file, where a leading U+FEFF is preserved rather than treated as a BOM. */
export function decodeChunk(bytes: Buffer, encoding: Encoding): DecodedText {
  if (encoding === 'utf-8') {
    const text = bytes.toString()
    return { text, isExact: !text.includes('\uFFFD') || isUtf8(bytes) }
  }
  const text = new TextDecoder(encoding, { ignoreBOM: true }).decode(bytes)
  return { text, isExact: encodeChunk(text, encoding).equals(bytes) }
}

export function encodeText(text: string, { encoding, hasBom }: TextFormat): Buffer {
  return encodeChunk(hasBom ? BOM + text : text, encoding)
}

export function encodeChunk(text: string, encoding: Encoding): Buffer {
  if (encoding === 'utf-8') return Buffer.from(text)
  const bytes = Buffer.from(text, 'utf16le')
  return encoding === 'utf-16be' ? bytes.swap16() : bytes
}

/** Returns the start index of the character that contains `bytes[offset]`. `bytes` must start at a code unit. */
export function findCharacterStart(bytes: Buffer, offset: number, encoding: Encoding): number {
  if (encoding === 'utf-8') {
    let startIndex = offset
    while (startIndex > 0 && startIndex > offset - 3 && (bytes[startIndex] ?? 0) >> 6 === 0b10) startIndex--
    return startIndex
  }
  const startIndex = offset - (offset % 2)
  const highByte = bytes[encoding === 'utf-16le' ? startIndex + 1 : startIndex] ?? 0
  const isLowSurrogate = highByte >= 0xdc && highByte <= 0xdf
  return isLowSurrogate && startIndex > 0 ? startIndex - 2 : startIndex
}

const isLineFeedAt = (bytes: Buffer, offset: number, encoding: Encoding): boolean =>
  (encoding === 'utf-16le' ? bytes.readUInt16LE(offset) : bytes.readUInt16BE(offset)) === 0x0a

/** Returns the index after the first line break at or after `startOffset`, or 0 if there is none. */
export function findNextLineStart(bytes: Buffer, startOffset: number, encoding: Encoding): number {
  if (encoding === 'utf-8') return bytes.indexOf(0x0a, startOffset) + 1
  for (let offset = startOffset; offset + 2 <= bytes.length; offset += 2) {
    if (isLineFeedAt(bytes, offset, encoding)) return offset + 2
  }
  return 0
}

/** Returns the index after the last line break, or 0 if there is none. */
export function findLastLineStart(bytes: Buffer, encoding: Encoding): number {
  if (encoding === 'utf-8') return bytes.lastIndexOf(0x0a) + 1
  for (let offset = bytes.length - (bytes.length % 2) - 2; offset >= 0; offset -= 2) {
    if (isLineFeedAt(bytes, offset, encoding)) return offset + 2
  }
  return 0
}

/** Returns the error message for input `name` that is invalid in `encoding`. */
export const describeInvalidEncoding = (name: string, encoding: Encoding): string =>
  `${name} is not valid ${encoding === 'utf-8' ? 'UTF-8' : 'UTF-16'}`

/** Returns the hint that follows the message of `describeInvalidEncoding`. */
export const getConversionHint = (encoding: Encoding): string =>
  encoding === 'utf-8'
    ? 'Convert it from its encoding first, as with iconv -f WINDOWS-1252 -t UTF-8.'
    : 'Repair it first, as with iconv -c -f UTF-16 -t UTF-8.'

/** Returns the error (`cause`) and hint (`cure`) for invalid text. `cause` has no final period, to allow a suffix. */
export function explainInvalid(name: string, encoding: Encoding): { cause: string; cure: string } {
  return { cause: describeInvalidEncoding(name, encoding), cure: getConversionHint(encoding) }
}

/** Returns `text`. Throws if decoding replaced invalid bytes. */
export function requireLosslessText({ text, isExact, encoding }: DecodedText & TextFormat, name = 'it'): string {
  if (!isExact) throw new Error(`${describeInvalidEncoding(name, encoding)}. ${getConversionHint(encoding)}`)
  return text
}
