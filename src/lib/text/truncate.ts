// Truncates text at character boundaries. Sizes are UTF-8 bytes. Mask first: a partial secret is not detected.

/** A truncation point moves to a line break that is at most this many characters away. */
const MAX_LINE_BREAK_DISTANCE = 500

const isContinuationByte = (byte = 0): boolean => (byte & 0b1100_0000) === 0b1000_0000

/** Removes leading continuation bytes from `bytes` that were truncated at the start. */
export function trimLeadingPartialCharacter(bytes: Buffer): Buffer {
  let start = 0
  while (start < 3 && isContinuationByte(bytes[start])) start++
  return bytes.subarray(start)
}

/** Removes an incomplete last character from `bytes` that were truncated at the end. */
export function trimTrailingPartialCharacter(bytes: Buffer): Buffer {
  let leadByteIndex = bytes.length - 1
  while (leadByteIndex > bytes.length - 4 && isContinuationByte(bytes[leadByteIndex])) leadByteIndex--
  // The number of leading 1 bits in a UTF-8 lead byte is the length of its sequence.
  const sequenceLength = Math.clz32(~((bytes[leadByteIndex] ?? 0) << 24))
  return leadByteIndex + sequenceLength > bytes.length ? bytes.subarray(0, leadByteIndex) : bytes
}

export function startOf(text: string, maxBytes: number): string {
  if (maxBytes <= 0) return ''
  const bytes = Buffer.from(text.slice(0, maxBytes + 1))
  return trimTrailingPartialCharacter(bytes.subarray(0, maxBytes)).toString()
}

/** Returns the first `count` UTF-16 code units of `text`, without splitting a surrogate pair. */
export const firstCharacters = (text: string, count: number): string =>
  text.slice(0, count).replace(/[\uD800-\uDBFF]$/, '')

export function takeLastBytes(text: string, maxBytes: number): string {
  if (maxBytes <= 0) return ''
  const bytes = Buffer.from(text.slice(-maxBytes - 1))
  return trimLeadingPartialCharacter(bytes.subarray(-maxBytes)).toString()
}

/** Joins the start of `headText`, `note` on a separate line, and the end of `tailText`, within `maxBytes` in total. */
export function joinHeadAndTail(
  headText: string,
  note: string,
  tailText: string,
  maxBytes: number,
  headFraction = 0.5,
): string {
  const availableBytes = maxBytes - Buffer.byteLength(`\n${note}\n`)
  const headBytes = Math.floor(availableBytes * headFraction)
  const head = startOf(headText, headBytes)
  const tail = takeLastBytes(tailText, Math.floor(availableBytes - headBytes))
  return `${trimPartialLastLine(head)}\n${note}\n${trimPartialFirstLine(tail)}`
}

/** Returns `text` if it fits in `maxBytes`, else its head and tail around a note. `createNote` is called lazily. */
export function truncateMiddle(text: string, maxBytes: number, createNote = (): string => '[…]'): string {
  return Buffer.byteLength(text) <= maxBytes ? text : joinHeadAndTail(text, createNote(), text, maxBytes)
}

const isWithinTrimLimit = (characterCount: number, text: string): boolean =>
  characterCount <= Math.min(MAX_LINE_BREAK_DISTANCE, text.length / 4)

function trimPartialLastLine(text: string): string {
  const lineBreakIndex = text.lastIndexOf('\n')
  return lineBreakIndex >= 0 && isWithinTrimLimit(text.length - lineBreakIndex, text)
    ? text.slice(0, lineBreakIndex)
    : text
}

function trimPartialFirstLine(text: string): string {
  const lineBreakIndex = text.indexOf('\n')
  return lineBreakIndex >= 0 && isWithinTrimLimit(lineBreakIndex, text) ? text.slice(lineBreakIndex + 1) : text
}
