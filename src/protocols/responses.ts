// The OpenAI Responses protocol, used without server-side state: every request contains the full history.
import { createVerbatimValue, isObject, isSameJson, type Json, tryParseJson } from '../lib/json/json.ts'
import { createUserParts, hasSharedPrefix } from './caching.ts'
import {
  ensureUniqueCallId,
  isImage,
  parseDataUrl,
  removeRepeatedCalls,
  sanitizeArguments,
  serializeArguments,
  toDataUrl,
} from './calls.ts'
import { createIncompleteResponseError, createReportedError, INCOMPLETE_CALL_MESSAGE, parseEvent } from './errors.ts'
import { isStrictSchema } from './schemas.ts'
import { parseStopReason } from './stop-reasons.ts'
import type {
  Item,
  Media,
  Message,
  OnDelta,
  OnVendorPart,
  Protocol,
  Quirks,
  Reply,
  RequestBody,
  ResponseReader,
} from './types.ts'
import { type BilledResponse, createUsageReport } from './usage.ts'

interface ContentPart {
  text?: string
  refusal?: string
  image_url?: string
  file_data?: string
  filename?: string
}

interface ResponseObject extends BilledResponse {
  status?: string
  error?: unknown
  output?: Item[]
  incomplete_details?: { reason?: string } | null
}

interface StreamEvent {
  type: string
  delta: string
  output_index?: number
  item: Item
  response: ResponseObject
}

const toParts = (content: unknown): ContentPart[] =>
  Array.isArray(content) ? content : [{ text: typeof content === 'string' ? content : '' }]
const extractText = (content: unknown, separator = ''): string =>
  toParts(content)
    .map((part) => part.text ?? part.refusal ?? '')
    .join(separator)
const extractMedia = (content: unknown): Media[] =>
  toParts(content).flatMap((part) => parseDataUrl(part.image_url ?? part.file_data, part.filename))

const createTextPart = (text: string): Json => ({ type: 'input_text', text })

function encodeContent(message: Message, cacheBreakpoint?: Json): string | Json[] {
  const { text = '', media = [] } = message
  if (media.length === 0 && !hasSharedPrefix(message, cacheBreakpoint)) return text
  const mediaParts = media.map((file) =>
    isImage(file)
      ? { type: 'input_image', image_url: toDataUrl(file), detail: 'auto' }
      : { type: 'input_file', filename: file.name ?? 'document.pdf', file_data: toDataUrl(file) },
  )
  return createUserParts(message, mediaParts, createTextPart, cacheBreakpoint)
}

function encodeMessage(message: Message, _quirks: Quirks, cacheBreakpoint?: Json): Item[] {
  const { role, text = '', media = [], calls = [], results = [] } = message
  return [
    ...results.map(({ id, text, images }) => ({
      type: 'function_call_output',
      call_id: id,
      output: encodeContent({ role, text, media: images }),
    })),
    ...(text || media.length > 0 ? [{ role, content: encodeContent(message, cacheBreakpoint) }] : []),
    ...calls.map(({ id, ...call }) => ({ type: 'function_call', call_id: id, ...call })),
  ]
}

function decodeItem(item: Item): Message {
  const id = String(item.call_id)
  if (item.type === 'function_call') {
    return { role: 'assistant', calls: [{ id, name: String(item.name), arguments: String(item.arguments ?? '{}') }] }
  }
  if (item.type === 'function_call_output') {
    return { role: 'tool', results: [{ id, text: extractText(item.output), images: extractMedia(item.output) }] }
  }
  if (item.type === 'reasoning') {
    return { role: 'assistant', reasoning: extractText(item.summary, '\n\n') || extractText(item.content) }
  }
  // Commentary is intermediate output, so it is classified as reasoning and excluded from the answer.
  if (item.phase === 'commentary') return { role: 'assistant', reasoning: extractText(item.content) }
  if (item.role === 'user') return { role: 'user', text: extractText(item.content), media: extractMedia(item.content) }
  return {
    role: item.role === 'system' || item.role === 'developer' ? 'system' : 'assistant',
    text: extractText(item.content),
  }
}

function getStopInfo(response: ResponseObject, items: Item[], body: RequestBody): Pick<Reply, 'stop' | 'reason'> {
  if (items.some((item) => toParts(item.content).some((part) => part.refusal))) return { stop: 'refusal' }
  // Ollama and llama.cpp report status "completed" even when `max_output_tokens` truncated the response.
  if (Number(response.usage?.output_tokens) >= Number(body.max_output_tokens ?? Number.NaN)) return { stop: 'length' }
  const isIncomplete = response.status === 'incomplete'
  return parseStopReason(isIncomplete ? (response.incomplete_details?.reason ?? 'length') : response.status)
}

const isCall = (item: Item): boolean => item.type === 'function_call'
const isSearchCall = (item: Item): boolean => item.type === 'web_search_call'

/** Returns the streamed items, supplemented from the final event's `output`, which some servers fill instead. */
function selectItems(completedItems: Item[], output: Item[], hasStartedCall: boolean): Item[] {
  // A call that started and has no `output_item.done` event may have been truncated.
  const isComplete = (item: Item): boolean =>
    !isCall(item) || !hasStartedCall || isObject(tryParseJson(serializeArguments(item.arguments)))
  const finalItems = output.filter(isComplete)
  if (completedItems.length === 0) return finalItems
  return completedItems.some(isCall) ? completedItems : [...completedItems, ...finalItems.filter(isCall)]
}

function createReader(
  onDelta: OnDelta,
  _quirks: Quirks,
  body: RequestBody,
  onVendorPart?: OnVendorPart,
): ResponseReader {
  const completedItems: Item[] = []
  const startedCallLabels = new Set<string>()
  const argumentsByIndex = new Map<number | undefined, string>()
  let pendingCall: ReturnType<ResponseReader['getPendingCall']>
  let isCommentary = false
  let response: ResponseObject | undefined

  function completeItem({ item, output_index: index }: StreamEvent): void {
    // Some gateways send the arguments only as deltas.
    if (isCall(item) && ['', '{}'].includes(serializeArguments(item.arguments)))
      item.arguments = argumentsByIndex.get(index) || item.arguments
    argumentsByIndex.delete(index)
    const isRepeated = item.id && completedItems.some((other) => other.id === item.id && isSameJson(other, item))
    if (!isRepeated || isCall(item)) completedItems.push(item)
    if (isSearchCall(item)) onVendorPart?.(item)
  }

  function finishReply(): Reply {
    if (!response) throw createIncompleteResponseError()
    if (response.error || response.status === 'failed') throw createReportedError({ error: response.error })
    const output = response.output ?? []
    const receivedItems = selectItems(completedItems, output, startedCallLabels.size > 0)
    const { stop, reason } = getStopInfo(response, receivedItems, body)
    const receivedCalls = receivedItems.filter(isCall)
    const hasIncompleteCall =
      receivedCalls.length < startedCallLabels.size || receivedCalls.some(({ status }) => status === 'incomplete')
    if (hasIncompleteCall && stop === 'done') throw createIncompleteResponseError(INCOMPLETE_CALL_MESSAGE)
    for (const call of receivedCalls) call.arguments = serializeArguments(call.arguments)
    const items = removeRepeatedCalls(receivedItems, (item) =>
      isCall(item) && item.call_id ? decodeItem(item).calls?.[0] : undefined,
    )
    const malformed = {}
    const usedIds = new Set<string>()
    for (const call of items.filter(isCall)) {
      call.call_id = ensureUniqueCallId(call.call_id, usedIds)
      call.arguments = sanitizeArguments(call.arguments as string, call.call_id as string, malformed)
    }
    // Azure may send `encrypted_content` only in the final event.
    for (const item of items.filter(({ type }) => type === 'reasoning')) {
      item.encrypted_content ??= output.find(({ id }) => id === item.id)?.encrypted_content
    }
    return {
      // The API rejects a trailing reasoning item in later requests.
      items: items.slice(0, items.findLastIndex(({ type }) => type !== 'reasoning') + 1),
      stop,
      reason,
      ...createUsageReport({ ...response, output: items }),
      malformed,
    }
  }

  return {
    readEvent(data) {
      const event = parseEvent<StreamEvent>(data)
      switch (event.type) {
        case 'response.output_text.delta':
          onDelta(isCommentary ? 'reasoning' : 'text', event.delta)
          break
        case 'response.reasoning_summary_text.delta':
        case 'response.reasoning_text.delta':
          onDelta('reasoning', event.delta)
          break
        case 'response.function_call_arguments.delta':
          argumentsByIndex.set(
            event.output_index,
            (argumentsByIndex.get(event.output_index) ?? '') + (event.delta ?? ''),
          )
          if (pendingCall) pendingCall.size += event.delta?.length ?? 0
          break
        case 'response.output_item.added':
          pendingCall = isCall(event.item) ? { name: String(event.item.name), size: 0 } : undefined
          if (pendingCall)
            startedCallLabels.add(`${event.output_index} ${event.item.call_id ?? startedCallLabels.size}`)
          isCommentary = event.item.phase === 'commentary'
          break
        case 'response.output_item.done':
          completeItem(event)
          break
        case 'response.completed':
        case 'response.incomplete':
        case 'response.failed':
          response = { status: event.type.slice('response.'.length), ...event.response }
          break
        case 'error':
          throw createReportedError(event)
        case undefined:
          // An empty object is a keep-alive event.
          if (Object.keys(event).length > 0) throw createReportedError(event)
      }
      return response !== undefined
    },
    readBody(reply) {
      if (!Array.isArray(reply.output)) throw createReportedError(reply)
      response = reply
      for (const { reasoning, text } of reply.output.map(decodeItem)) {
        if (reasoning) onDelta('reasoning', reasoning)
        if (text) onDelta('text', text)
      }
    },
    getPendingCall: () => (response ? undefined : pendingCall),
    getUsageReport: () => createUsageReport(response),
    finish: finishReply,
  }
}

const omitId = ({ id: _, ...item }: Item): Item => item

/** `instructions` cannot have a cache breakpoint, so a system prompt with one is stored as the first input item. */
function findSystemItem(body: RequestBody): Item | undefined {
  const [firstItem] = body.input as Item[]
  return !body.instructions && firstItem?.role === 'developer' ? firstItem : undefined
}

function setSystemPrompt(body: RequestBody, text: string, cacheBreakpoint?: Json): RequestBody {
  const input = (body.input as Item[]).slice(findSystemItem(body) ? 1 : 0)
  if (!cacheBreakpoint || !text) return { ...body, instructions: text || undefined, input }
  const item = { role: 'developer', content: [{ ...createTextPart(text), ...cacheBreakpoint }] }
  return { ...body, instructions: undefined, input: [item, ...input] }
}

export const responsesProtocol: Protocol = {
  path: '/responses',
  messagesKey: 'input',
  createHeaders: (apiKey) => ({ authorization: apiKey && `Bearer ${apiKey}` }),
  createBody: (model, modelInfo) => ({
    model,
    stream: true,
    store: false,
    // Non-reasoning models reject this `include` value.
    include: modelInfo?.thinking === '' ? undefined : ['reasoning.encrypted_content'],
    instructions: undefined,
    input: [],
  }),
  getSystemPrompt: (body) => extractText(body.instructions || findSystemItem(body)?.content),
  setSystemPrompt,
  createTextPart,
  getTools: (body) =>
    ((body.tools ?? []) as Json[])
      .filter(({ type }) => type === 'function')
      .map(({ name, description = '', parameters = {} }) => ({
        name: String(name),
        description: String(description),
        parameters: parameters as Json,
      })),
  // The server defaults to `strict: true`, which makes the model supply every optional argument.
  encodeTool: (tool) => ({ type: 'function', ...tool, strict: false }),
  createThinkingPatch: (level) => ({
    reasoning: level ? { effort: level === 'off' ? 'none' : level, summary: level === 'off' ? null : 'auto' } : null,
  }),
  createFormatPatch: (schema) => ({
    text: {
      format: schema
        ? { type: 'json_schema', name: 'answer', strict: isStrictSchema(schema), schema: createVerbatimValue(schema) }
        : null,
    },
  }),
  encode: encodeMessage,
  decode: decodeItem,
  // The API requires the associated reasoning item for any item that has an `id`, and an `id` for a search call.
  stripReasoning: (items) =>
    items
      .filter((item) => item.type !== 'reasoning' && !isSearchCall(item))
      .map((item) => (item.id ? omitId(item) : item)),
  createReader,
}
