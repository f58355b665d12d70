// The Anthropic Messages protocol.

import { findRoundedNumber } from '../lib/json/exact-numbers.ts'
import { createVerbatimValue, type Json, tryParseJson } from '../lib/json/json.ts'
import { ANTHROPIC_CACHE_BREAKPOINT, createUserParts } from './caching.ts'
import { ensureUniqueCallId, isImage, removeRepeatedCalls, sanitizeArguments, serializeArguments } from './calls.ts'
import { createIncompleteResponseError, createReportedError, parseEvent } from './errors.ts'
import { isSearchTool } from './search.ts'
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
  ToolCall,
  UsageReport,
} from './types.ts'

// The API version that third-party servers implement. The `anthropic` preset sets the current version.
const DEFAULT_API_VERSION = '2023-06-01'
// Used when the model's output limit is unknown. `max_tokens` is required, and includes thinking tokens.
const DEFAULT_MAX_TOKENS = 32_000

interface ContentBlock extends Json {
  type: string
  text?: string
  thinking?: string
  signature?: string
  id?: string
  name?: string
  tool_use_id?: string
  content?: string | ContentBlock[]
  citations?: unknown[]
  source?: { media_type: string; data?: string }
}

type Container = { id?: string } | null

interface StreamEvent {
  type: string
  index: number
  message?: { model?: string; usage?: Json; container?: Container }
  content_block: ContentBlock
  delta: Record<string, string> & { container?: Container }
  usage?: Json
}

interface ReportedUsage {
  input_tokens?: number
  output_tokens?: number
  cache_read_input_tokens?: number
  cache_creation_input_tokens?: number
  cache_creation?: { ephemeral_1h_input_tokens?: number }
  service_tier?: string
  speed?: string
  server_tool_use?: { web_search_requests?: number }
  inference_geo?: string
}

const toBlocks = (content: unknown): ContentBlock[] =>
  Array.isArray(content) ? content : [{ type: 'text', text: typeof content === 'string' ? content : '' }]
const isVendorBlock = ({ type }: ContentBlock): boolean => type === 'server_tool_use' || /_tool_result$/.test(type)
const extractMedia = (blocks: ContentBlock[]): Media[] =>
  blocks.flatMap(({ source }) => (source?.data ? [{ mimeType: source.media_type, data: source.data }] : []))
const isThinkingBlock = (block: ContentBlock): boolean =>
  block.type === 'thinking' || block.type === 'redacted_thinking'

/** Citations split a paragraph into several blocks, whereas a call of the vendor's tool ends it. */
function extractText(blocks: ContentBlock[]): string {
  const paragraphs = ['']
  for (const block of blocks) {
    if (isVendorBlock(block)) paragraphs.push('')
    else paragraphs[paragraphs.length - 1] += block.text ?? ''
  }
  return paragraphs.filter(Boolean).join('\n\n')
}

/** The API rejects a blank text block. Between two cited blocks it is a separator, so it moves to the second. */
function removeBlankText(blocks: ContentBlock[]): ContentBlock[] {
  const retainedBlocks: ContentBlock[] = []
  let separator = ''
  for (const block of blocks) {
    if (block.type === 'text' && !block.text?.trim()) separator += block.text ?? ''
    else {
      const continuesText = block.type === 'text' && retainedBlocks.at(-1)?.type === 'text'
      retainedBlocks.push(continuesText ? { ...block, text: separator + block.text } : block)
      separator = ''
    }
  }
  return retainedBlocks
}

const createTextPart = (text: string): Json => ({ type: 'text', text })

function encodeContent(message: Message, cacheBreakpoint?: Json): Json[] {
  const mediaParts = (message.media ?? []).map((file) => ({
    type: isImage(file) ? 'image' : 'document',
    source: { type: 'base64', media_type: file.mimeType, data: file.data },
  }))
  return createUserParts(message, mediaParts, createTextPart, cacheBreakpoint)
}

function encodeMessage(message: Message, _quirks: Quirks, cacheBreakpoint?: Json): Item[] {
  const { role, calls = [], results = [] } = message
  const resultBlocks = results.map(({ id, text, images, failed }) => ({
    type: 'tool_result',
    tool_use_id: id,
    content: images?.length && !failed ? encodeContent({ role, text, media: images }) : text,
    ...(failed && { is_error: true }),
  }))
  const callBlocks = calls.map(({ id, name, arguments: json }) => ({
    type: 'tool_use',
    id,
    name,
    input: JSON.parse(sanitizeArguments(json, id, {})),
  }))
  const blocks = [...resultBlocks, ...encodeContent(message, cacheBreakpoint), ...callBlocks]
  return blocks.length > 0 ? [{ role: role === 'assistant' ? role : 'user', content: blocks }] : []
}

function decodeItem(item: Item): Message {
  const blocks = toBlocks(item.content)
  const filterByType = (type: string): ContentBlock[] => blocks.filter((block) => block.type === type)
  if (item.role === 'assistant') {
    return {
      role: 'assistant',
      text: extractText(blocks),
      reasoning: blocks.map((block) => block.thinking ?? '').join(''),
      calls: filterByType('tool_use').map(({ id = '', name = '', input }) => ({
        id,
        name,
        arguments: JSON.stringify(input ?? {}),
      })),
    }
  }
  const results = filterByType('tool_result').map((block) => ({
    id: block.tool_use_id ?? '',
    text: extractText(toBlocks(block.content)),
    images: extractMedia(toBlocks(block.content)),
    failed: block.is_error === true,
  }))
  return { role: results.length > 0 ? 'tool' : 'user', text: extractText(blocks), media: extractMedia(blocks), results }
}

function createUsageReport(reportedUsage: ReportedUsage, model?: string): UsageReport {
  const { input_tokens: uncachedTokens, output_tokens: output, service_tier, speed, inference_geo } = reportedUsage
  const { cache_read_input_tokens: cached, cache_creation_input_tokens: cacheWrite, cache_creation } = reportedUsage
  const input = uncachedTokens === undefined ? undefined : uncachedTokens + (cached ?? 0) + (cacheWrite ?? 0)
  const searchCount = reportedUsage.server_tool_use?.web_search_requests
  const cacheWritesByTtl = cache_creation && { '1h': cache_creation.ephemeral_1h_input_tokens }
  return {
    usage: { input, output, cached, cacheWrite },
    billing: { model, service_tier, speed, inference_geo, cacheWritesByTtl, searchCount },
  }
}

function createReader(
  onDelta: OnDelta,
  _quirks: Quirks,
  _body: RequestBody,
  onVendorPart?: OnVendorPart,
): ResponseReader {
  const blocks: ContentBlock[] = []
  /** The latest block at each index. Some gateways reuse an index. */
  const blocksByIndex = new Map<number, ContentBlock>()
  const inputJsonByBlock = new Map<ContentBlock, string>()
  const reportedUsage: Json = {}
  let model: string | undefined
  let reason: string | undefined
  let containerId: string | undefined
  let hasEnded = false

  function recordUsage(usage?: Json): void {
    for (const [key, value] of Object.entries(usage ?? {})) if (value !== null) reportedUsage[key] = value
  }

  function startMessage(message: StreamEvent['message']): void {
    // A gateway that retries its upstream within one stream would repeat the calls with new IDs.
    if (blocks.length > 0) throw createIncompleteResponseError('The provider restarted the response mid-stream.')
    model = message?.model
    containerId = message?.container?.id
    recordUsage(message?.usage)
  }

  function toToolCall(block: ContentBlock): ToolCall | undefined {
    if (block.type !== 'tool_use' || !block.id) return undefined
    const json = inputJsonByBlock.get(block) ?? serializeArguments(block.input)
    return { id: block.id, name: block.name ?? '', arguments: json }
  }

  function startBlock(index: number, block: ContentBlock): void {
    blocks.push(block)
    blocksByIndex.set(index, block)
    if (block.thinking) onDelta('reasoning', block.thinking)
    if (block.text) onDelta('text', block.text)
  }

  function endBlock(block?: ContentBlock): void {
    if (!block || !isVendorBlock(block)) return
    onVendorPart?.({ ...block, input: tryParseJson(inputJsonByBlock.get(block) ?? '') ?? block.input })
  }

  function appendDelta(block: ContentBlock | undefined, delta: StreamEvent['delta']): void {
    if (!block)
      throw createIncompleteResponseError(
        'The provider sent a content_block_delta event before its content_block_start.',
      )
    if (delta.text) {
      block.text = (block.text ?? '') + delta.text
      onDelta('text', delta.text)
    } else if (delta.thinking) {
      block.thinking = (block.thinking ?? '') + delta.thinking
      onDelta('reasoning', delta.thinking)
    } else if (delta.signature) block.signature = (block.signature ?? '') + delta.signature
    else if (delta.partial_json) inputJsonByBlock.set(block, (inputJsonByBlock.get(block) ?? '') + delta.partial_json)
    else if (delta.citation) block.citations = [...(block.citations ?? []), delta.citation]
  }

  function finishReply(): Reply {
    if (!hasEnded && !reason) throw createIncompleteResponseError()
    const uniqueBlocks = removeRepeatedCalls(blocks, toToolCall)
    const malformed: Record<string, string> = {}
    const usedIds = new Set<string>()
    for (const block of uniqueBlocks) {
      if (block.type === 'tool_use') block.id = ensureUniqueCallId(block.id, usedIds)
      const json = inputJsonByBlock.get(block)
      if (json === undefined) continue
      // JSON.parse would round a long number, so the stored value would differ from the generated one.
      if (findRoundedNumber(json)) malformed[block.id ?? ''] = json
      else block.input = JSON.parse(sanitizeArguments(json, block.id ?? '', malformed))
    }
    const { stop } = parseStopReason(reason)
    const isTruncatedThinking = (block: ContentBlock): boolean =>
      stop === 'length' && block.type === 'thinking' && !block.signature
    const retainedBlocks = removeBlankText(uniqueBlocks).filter((block) => !isTruncatedThinking(block))
    const items = [{ role: 'assistant', content: retainedBlocks }]
    return { items, stop, reason, ...createUsageReport(reportedUsage, model), malformed, containerId }
  }

  return {
    readEvent(data) {
      const event = parseEvent<StreamEvent>(data)
      if (event.type === 'content_block_delta') appendDelta(blocksByIndex.get(event.index), event.delta)
      else if (event.type === 'content_block_start') startBlock(event.index, event.content_block)
      else if (event.type === 'content_block_stop') endBlock(blocksByIndex.get(event.index))
      else if (event.type === 'message_start') startMessage(event.message)
      else if (event.type === 'error') throw createReportedError(event)
      else if (event.type === 'message_stop') hasEnded = true
      else if (event.type === 'message_delta') {
        reason = event.delta?.stop_reason ?? reason
        containerId = event.delta?.container?.id ?? containerId
        recordUsage(event.usage)
      }
      return hasEnded
    },
    readBody(body) {
      if (!Array.isArray(body.content)) throw createReportedError(body)
      startMessage(body)
      for (const [index, block] of toBlocks(body.content).entries()) {
        startBlock(index, block)
        endBlock(block)
      }
      reason = body.stop_reason as string
      hasEnded = true
    },
    getPendingCall() {
      const lastBlock = blocks.at(-1)
      if (hasEnded || lastBlock?.type !== 'tool_use') return undefined
      return { name: lastBlock.name ?? '', size: inputJsonByBlock.get(lastBlock)?.length ?? 0 }
    },
    getUsageReport: () => createUsageReport(reportedUsage, model),
    finish: finishReply,
  }
}

function createThinkingPatch(level?: string): Json {
  const clearedFields = { type: null, display: null, budget_tokens: null }
  const output_config = { effort: null }
  if (!level) return { thinking: null, output_config }
  if (level === 'off') return { thinking: { ...clearedFields, type: 'disabled' }, output_config }
  // Models before 4.6 accept only `budget_tokens`.
  const budget_tokens = Number(level)
  const maxTokensOverride = budget_tokens > DEFAULT_MAX_TOKENS / 2 && {
    max_tokens: budget_tokens + DEFAULT_MAX_TOKENS / 2,
  }
  if (budget_tokens)
    return { thinking: { ...clearedFields, type: 'enabled', budget_tokens }, output_config, ...maxTokensOverride }
  const effort = level === 'minimal' ? 'low' : level
  return { thinking: { ...clearedFields, type: 'adaptive', display: 'summarized' }, output_config: { effort } }
}

export const anthropicProtocol: Protocol = {
  path: '/messages',
  messagesKey: 'messages',
  createHeaders: (apiKey, { apiVersion }) => ({
    'x-api-key': apiKey,
    'anthropic-version': apiVersion ?? DEFAULT_API_VERSION,
  }),
  createBody: (model, modelInfo) => ({
    model,
    stream: true,
    max_tokens: modelInfo?.output ?? DEFAULT_MAX_TOKENS,
    ...ANTHROPIC_CACHE_BREAKPOINT,
    system: undefined,
    messages: [],
  }),
  getSystemPrompt: (body) => extractText(toBlocks(body.system)),
  setSystemPrompt(body, text, cacheBreakpoint) {
    const system = cacheBreakpoint ? [{ ...createTextPart(text), ...cacheBreakpoint }] : text
    return { ...body, system: text ? system : undefined }
  },
  createTextPart,
  getTools: (body) =>
    ((body.tools ?? []) as Json[])
      .filter((tool) => !isSearchTool(tool))
      .map(({ name, description = '', input_schema = {} }) => ({
        name: String(name),
        description: String(description),
        parameters: input_schema as Json,
      })),
  encodeTool: ({ name, description, parameters }) => ({ name, description, input_schema: parameters }),
  createThinkingPatch,
  createFormatPatch: (schema) => ({
    output_config: { format: schema ? { type: 'json_schema', schema: createVerbatimValue(schema) } : null },
  }),
  encode: encodeMessage,
  decode: decodeItem,
  stripReasoning: (items) =>
    items.flatMap((item) => {
      const blocks = toBlocks(item.content)
      if (!blocks.some(isThinkingBlock)) return [item]
      return blocks.every(isThinkingBlock)
        ? []
        : [{ ...item, content: blocks.filter((block) => !isThinkingBlock(block)) }]
    }),
  createReader,
}
