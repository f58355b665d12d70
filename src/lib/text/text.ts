// Line and size helpers for text.

export const oneLine = (text: string): string => text.replace(/\s+/g, ' ').trim()

export function countLineBreaks(text: string): number {
  let count = 0
  for (let offset = text.indexOf('\n'); offset !== -1; offset = text.indexOf('\n', offset + 1)) count++
  return count
}

/** Reserved for the notes at the end of a result. */
const RESERVED_NOTE_BYTES = 500
const MIN_RESULT_BYTES = 200

/** Returns the bytes available for a result, given the tool's `maxBytes` and the context window's `pageBytes`. */
export function textRoom(maxBytes: number, pageBytes: number): number {
  return Math.max(MIN_RESULT_BYTES, Math.min(maxBytes, Math.floor(pageBytes) - RESERVED_NOTE_BYTES))
}
