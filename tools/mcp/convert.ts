// Converts unvalidated MCP content to tool output. Content with an unrecognized structure is serialized as JSON.
import { isDeepStrictEqual } from 'node:util'
import type { Context, Output } from 'pipechat'
import {
  decodeText,
  endsOrAll,
  IMAGE_TYPES,
  invalidBytesNote,
  isObject,
  parseExact,
  stringifyExact,
} from 'pipechat/kit'

const TEXT_TYPE = /^text\/|(json|xml)\s*(;|$)/i
const DATA_URL = /^data:[^,]*;base64,/
const BASE64 = /^[\w+/\s-]*=*\s*$/
const CONTROL_CHARACTER = /[^\P{Cc}\s]/u

export interface BinaryPart {
  label: string
  mimeType: string
  bytes: Buffer
}

export interface TextPart {
  label?: string
  text: string
  /** Describes how `text` differs from the received bytes. */
  note?: string
}

export type McpContentPart = TextPart | BinaryPart

export const toArray = (value: unknown): unknown[] => [value ?? []].flat()

export async function toToolOutput(result: Record<string, unknown>, context: Context): Promise<Output> {
  const { content, structuredContent, isError, _meta, resultType: _type, ...remainingFields } = result
  const extraEntries = Object.entries(remainingFields).filter(([, value]) => value !== null && value !== false)
  const blocks = toArray(content)
  const parts = await Promise.all(blocks.map(parseContentPart))
  const isImage = (part: McpContentPart): part is BinaryPart => 'bytes' in part && IMAGE_TYPES.includes(part.mimeType)
  const texts = parts.filter((part) => !isImage(part)).map(formatContentPart)
  // Some servers return data in other fields, in addition to or instead of `content`.
  for (const data of [
    structuredContent ?? undefined,
    extraEntries.length > 0 ? Object.fromEntries(extraEntries) : undefined,
  ]) {
    if (data !== undefined && !isDuplicatedInContent(data, blocks)) texts.push(stringifyExact(data))
  }
  const images = parts.filter(isImage).map(({ mimeType, bytes }) => ({ mimeType, data: bytes.toString('base64') }))
  return { text: endsOrAll(texts.join('\n'), context), images, failed: String(isError) === 'true' }
}

export function formatContentPart(part: McpContentPart): string {
  if ('bytes' in part) return `[${part.label}: ${part.bytes.length} bytes of ${part.mimeType}, which cannot be shown]`
  return [part.label && `[${part.label}]`, part.text, part.note].filter((line) => line !== undefined).join('\n')
}

export async function parseContentPart(block: unknown): Promise<McpContentPart> {
  if (typeof block === 'string') return { text: block }
  const fields = isObject(block) ? block : {}
  if (fields.type === 'resource_link') {
    return { text: `[link to ${fields.uri}] ${fields.description ?? fields.name ?? ''}`.trimEnd() }
  }
  const { uri, text, blob, data, mimeType } = isObject(fields.resource) ? fields.resource : fields
  const label = typeof uri === 'string' ? uri : undefined
  const binaryField = blob ?? (fields.type === 'image' || mimeType ? data : undefined)
  const base64Data = typeof binaryField === 'string' ? binaryField.replace(DATA_URL, '') : undefined
  if (base64Data !== undefined && !text && BASE64.test(base64Data)) {
    return createPartFromBytes(label ?? String(fields.type), String(mimeType ?? ''), Buffer.from(base64Data, 'base64'))
  }
  return typeof text === 'string' ? { label, text } : { text: stringifyExact(block) }
}

/** Detects the MIME type from `bytes`. A provider rejects a mislabelled image, and every later request that has it. */
async function createPartFromBytes(label: string, declaredType: string, bytes: Buffer): Promise<McpContentPart> {
  const { fileTypeFromBuffer } = await import('file-type')
  const sniffedType = (await fileTypeFromBuffer(bytes).catch(() => undefined))?.mime.replace('apng', 'png')
  // Text can also start with the signature "GIF", but every image contains a NUL byte.
  const detectedType = IMAGE_TYPES.includes(sniffedType ?? '') && !bytes.includes(0) ? undefined : sniffedType
  const { text, isExact, encoding } = decodeText(bytes)
  const isText = detectedType !== 'application/pdf' && !CONTROL_CHARACTER.test(text) && isExact
  if (isText || (TEXT_TYPE.test(declaredType) && !IMAGE_TYPES.includes(detectedType ?? ''))) {
    return { label, text, note: isExact ? undefined : invalidBytesNote(encoding.toUpperCase()) }
  }
  const isDeclaredTypePlausible =
    declaredType && !IMAGE_TYPES.includes(declaredType) && declaredType !== 'application/pdf'
  return {
    label,
    bytes,
    mimeType: detectedType ?? (isDeclaredTypePlausible ? declaredType : 'application/octet-stream'),
  }
}

/** Whether `content` already contains `structuredContent`, which servers often wrap in a single-key object. */
function isDuplicatedInContent(structuredContent: unknown, content: unknown[]): boolean {
  const texts = content.flatMap((block) => (isObject(block) && typeof block.text === 'string' ? block.text : []))
  const values = texts.map(parseJsonOrText)
  const containsValue = (value: unknown) =>
    [...texts, ...values, values, content].some((candidate) => isDeepStrictEqual(candidate, value))
  const fieldValues = isObject(structuredContent) ? Object.values(structuredContent) : []
  return (
    content.length > 0 &&
    (containsValue(structuredContent) || (fieldValues.length === 1 && containsValue(fieldValues[0])))
  )
}

function parseJsonOrText(text: string): unknown {
  try {
    return parseExact(text)
  } catch {
    return text
  }
}
