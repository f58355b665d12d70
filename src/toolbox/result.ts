// Normalizes a tool's return value to a tool result.

import { maskToolOutput } from '../config/secrets.ts'
import type { BlobStore } from '../conversation/blob-store.ts'
import { messageOf } from '../lib/errors.ts'
import { isObject } from '../lib/json/json.ts'
import { IMAGE_TYPES } from '../lib/text/media.ts'
import { truncateMiddle } from '../lib/text/truncate.ts'
import type { Media } from '../protocols/types.ts'

const MAX_RESULT_BYTES = 200_000
const TRUNCATED_RESULT_BYTES = 40_000
/** Allows for the notes that a tool appends to output that it has already truncated to `pageBytes`. */
const PAGE_OVERFLOW_FACTOR = 1.25

export interface ToolCallResult {
  text: string
  images?: Media[]
  failed?: boolean
  display?: string
}

export const createErrorResult = (message: string): ToolCallResult => ({ text: `Error: ${message}`, failed: true })

const MEDIA_TYPES = [...IMAGE_TYPES, 'application/pdf']

const isMedia = (value: unknown): value is Media =>
  isObject(value) && MEDIA_TYPES.includes(String(value.mimeType)) && typeof value.data === 'string' && value.data !== ''

export function normalizeToolOutput(output: unknown): ToolCallResult {
  const isStructured = isObject(output) && (typeof output.text === 'string' || Array.isArray(output.images))
  const rawText = typeof output === 'string' ? output : (JSON.stringify(isStructured ? '' : output) ?? '')
  const fields: Record<string, unknown> = isStructured ? output : { text: rawText }
  const { failed } = fields
  const text = String(fields.text ?? '')
  const display = fields.display === undefined || fields.display === null ? undefined : String(fields.display)
  const images: unknown[] = [fields.images ?? []].flat()
  const validImages = images.filter(isMedia).map(({ mimeType, data }) => ({ mimeType, data }))
  const note = validImages.length < images.length ? '\n[An image that is not PNG, JPEG, GIF or WebP was left out.]' : ''
  // Some providers reject an empty tool result.
  const resultText = (text.trim() ? text : validImages.length > 0 ? '(see the image)' : '(no output)') + note
  return {
    ...(failed ? createErrorResult(resultText) : { text: resultText }),
    images: validImages.length > 0 ? validImages : undefined,
    display,
  }
}

export const maskToolResult = (result: ToolCallResult): ToolCallResult => ({
  ...result,
  text: maskToolOutput(result.text),
  display: result.display && maskToolOutput(result.display),
})

/** If the masked `result` exceeds the size limit, writes it to a spill file and returns only its head and tail. */
export function truncateToolResult(result: ToolCallResult, blobStore: BlobStore, pageBytes: number): ToolCallResult {
  const maxBytes = Math.min(MAX_RESULT_BYTES, pageBytes * PAGE_OVERFLOW_FACTOR)
  if (result.text.length * 3 <= maxBytes || Buffer.byteLength(result.text) <= maxBytes) return result
  const { text } = result
  const createNote = (): string => {
    try {
      return `[The middle of ${text.length} characters is left out. All of it is in ${blobStore.writeSpillFile(text)}]`
    } catch (error) {
      return `[The middle of ${text.length} characters is left out. It could not be saved: ${messageOf(error)}]`
    }
  }
  return { ...result, text: truncateMiddle(text, Math.min(TRUNCATED_RESULT_BYTES, pageBytes), createNote) }
}
