// The OpenAI Chat Completions protocol, which most servers implement.
import { createVerbatimValue, type Json } from '../lib/json/json.ts'
import { createUserParts, hasSharedPrefix } from './caching.ts'
import { isImage, parseDataUrl, toDataUrl } from './calls.ts'
import { type ChatMessage, type ContentPart, createChatReader, REASONING_FIELDS, splitContent } from './chat-stream.ts'
import { isStrictSchema } from './schemas.ts'
import { splitThinking } from './think-tags.ts'
import type { Item, Media, Message, Protocol, Quirks, RequestBody, ToolDefinition } from './types.ts'

/** Tool messages accept only text, so their images follow in a user message with this text. */
export const TOOL_IMAGES_MESSAGE = 'Images from the tool results above.'

const getMessages = (body: RequestBody): ChatMessage[] => body.messages as ChatMessage[]
const isSystemMessage = (item?: ChatMessage): boolean => item?.role === 'system' || item?.role === 'developer'

const createTextPart = (text: string): Json => ({ type: 'text', text })

function createMediaPart(file: Media, { pdfPartType }: Quirks): Json {
  const url = toDataUrl(file)
  if (isImage(file) || pdfPartType === 'image_url') return { type: 'image_url', image_url: { url } }
  if (pdfPartType === 'document_url') return { type: 'document_url', document_url: url }
  return { type: 'file', file: { filename: file.name ?? 'document.pdf', file_data: url } }
}

function encodeUserMessage(message: Message, quirks: Quirks, cacheBreakpoint?: Json): Item {
  const { text = '', media = [] } = message
  const mediaParts = media.map((file) => createMediaPart(file, quirks))
  const parts = createUserParts(message, mediaParts, createTextPart, cacheBreakpoint)
  return { role: 'user', content: mediaParts.length === 0 && !hasSharedPrefix(message, cacheBreakpoint) ? text : parts }
}

function encodeMessage(message: Message, quirks: Quirks, cacheBreakpoint?: Json): Item[] {
  const { role, text = '', calls = [], results = [] } = message
  if (role === 'user') return [encodeUserMessage(message, quirks, cacheBreakpoint)]
  if (role === 'system') return [{ role, content: text }]
  if (role === 'assistant') {
    const tool_calls = calls.map(({ id, ...fn }) => ({ id, type: 'function', function: fn, ...quirks.callFields }))
    return [{ role, content: text, ...quirks.assistantFields, ...(calls.length > 0 && { tool_calls }) }]
  }
  const items: Item[] = results.map(({ id, text }) => ({ role: 'tool', tool_call_id: id, content: text }))
  const images = results.flatMap((result) => result.images ?? [])
  if (images.length === 0) return items
  if (quirks.needsReplyAfterResults) items.push({ role: 'assistant', content: 'Please show me the images.' })
  return [...items, encodeUserMessage({ role: 'user', text: TOOL_IMAGES_MESSAGE, media: images }, quirks)]
}

function decodeItem(item: Item): Message {
  const message = item as ChatMessage
  const { text, reasoning } = splitContent(message.content)
  if (isSystemMessage(message)) return { role: 'system', text }
  if (message.role === 'tool') return { role: 'tool', results: [{ id: String(message.tool_call_id), text }] }
  if (message.role !== 'assistant') {
    const parts: ContentPart[] = Array.isArray(message.content) ? message.content : []
    const media = parts.flatMap(({ image_url, document_url, file }) =>
      parseDataUrl(image_url?.url ?? document_url ?? file?.file_data, file?.filename),
    )
    return { role: 'user', text, media }
  }
  const taggedContent = splitThinking(text)
  const reasoningFieldValue = REASONING_FIELDS.map((name) => message[name]).find(
    (value) => value && typeof value === 'string',
  )
  return {
    role: 'assistant',
    text: taggedContent.text || (message.refusal ?? ''),
    reasoning: (reasoningFieldValue as string | undefined) ?? reasoning + taggedContent.reasoning,
    calls: message.tool_calls?.map(({ id, function: fn }) => ({
      id: String(id),
      name: fn?.name ?? '',
      arguments: String(fn?.arguments ?? '{}'),
    })),
  }
}

export const chatProtocol: Protocol = {
  path: '/chat/completions',
  messagesKey: 'messages',
  createHeaders: (apiKey) => ({ authorization: apiKey && `Bearer ${apiKey}` }),
  createBody: (model) => ({ model, stream: true, stream_options: { include_usage: true }, messages: [] }),
  getSystemPrompt: (body) =>
    isSystemMessage(getMessages(body)[0]) ? splitContent(getMessages(body)[0]?.content).text : '',
  setSystemPrompt(body, text, cacheBreakpoint) {
    const otherMessages = getMessages(body).slice(isSystemMessage(getMessages(body)[0]) ? 1 : 0)
    const content = cacheBreakpoint ? [{ ...createTextPart(text), ...cacheBreakpoint }] : text
    return { ...body, messages: text ? [{ role: 'system', content }, ...otherMessages] : otherMessages }
  },
  createTextPart,
  getTools: (body) => ((body.tools ?? []) as { function?: ToolDefinition }[]).flatMap((tool) => tool.function ?? []),
  encodeTool: (tool) => ({ type: 'function', function: tool }),
  createThinkingPatch: (level) => ({ reasoning_effort: level === 'off' ? 'none' : (level ?? null) }),
  createFormatPatch: (schema?: Json) => ({
    response_format: schema
      ? {
          type: 'json_schema',
          json_schema: { name: 'answer', strict: isStrictSchema(schema), schema: createVerbatimValue(schema) },
        }
      : null,
  }),
  encode: encodeMessage,
  decode: decodeItem,
  // Plain-text reasoning is retained: DeepSeek requires it in later requests, and history edits do not invalidate it.
  stripReasoning: (items) => items.map((item) => ('reasoning_details' in item ? omitReasoningDetails(item) : item)),
  createReader: createChatReader,
}

const omitReasoningDetails = ({ reasoning_details: _, ...otherFields }: Item): Item => otherFields
