// Formats text as a tool result: fits the context window, never splits a secret, and reports replaced bytes.
import { isUtf8 } from 'node:buffer'
import type { Context } from '../../api/context.ts'
import { messageOf } from '../../lib/errors.ts'
import { countLineBreaks, textRoom } from '../../lib/text/text.ts'
import { firstCharacters, startOf, truncateMiddle } from '../../lib/text/truncate.ts'

export const invalidBytesNote = (encoding = 'UTF-8'): string =>
  `[Some bytes are not valid ${encoding} and show as \uFFFD, so this is not an exact copy.]`

/** Decodes `bytes` as UTF-8, and appends a note if any were invalid. */
export const outputText = (bytes: Buffer): string => (isUtf8(bytes) ? `${bytes}` : `${bytes}\n${invalidBytesNote()}`)

const getAvailableBytes = ({ pageBytes }: Context): number => textRoom(Number.POSITIVE_INFINITY, pageBytes)

/** Writes `text` to a spill file, and returns a note with its path. A write error is reported in the note instead. */
function spillFullText(text: string, context: Context): string {
  try {
    const spill = context.spill()
    try {
      spill.write(text)
    } finally {
      spill.close()
    }
    return `Read or search the whole text in ${spill.path}`
  } catch (error) {
    return `The whole text could not be saved: ${messageOf(error)}`
  }
}

/** Returns the masked `text` or, if it is too long, its head and the path of a spill file with the full text. */
export function startOrAll(text: string, context: Context, maxCharacters = Number.POSITIVE_INFINITY): string {
  const maskedText = context.mask(text)
  const availableBytes = getAvailableBytes(context)
  if (maskedText.length <= maxCharacters && Buffer.byteLength(maskedText) <= availableBytes) return maskedText
  const spillNote = spillFullText(text, context)
  const head = firstCharacters(startOf(maskedText, availableBytes), maxCharacters)
  return `${head}\n[Cut in line ${countLineBreaks(head) + 1}. ${spillNote}]`
}

/** Returns the masked `text` or, if it exceeds `pageBytes`, its head and tail and the path of a spill file. */
export function endsOrAll(text: string, context: Context): string {
  const createNote = (): string =>
    `[The middle of ${Buffer.byteLength(text)} bytes is left out. ${spillFullText(text, context)}]`
  return truncateMiddle(context.mask(text), getAvailableBytes(context), createNote)
}
