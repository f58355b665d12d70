// Assembles a Chat Completions response from any of the streaming variants that servers implement.
import type { Json } from '../lib/json/json.ts'
import { CallAssembler, type ToolCallDelta } from './call-assembler.ts'
import { ensureUniqueCallId, sanitizeArguments } from './calls.ts'
import { DeltaFastPath } from './delta-fast-path.ts'
import { createIncompleteResponseError, createReportedError, INCOMPLETE_CALL_MESSAGE, parseEvent } from './errors.ts'
import { parseStopReason } from './stop-reasons.ts'
import { createThinkingSplitter } from './think-tags.ts'
import type { OnDelta, OnVendorPart, Quirks, Reply, RequestBody, ResponseReader } from './types.ts'
import { type BilledResponse, createUsageReport, type ReportedUsage } from './usage.ts'

export const REASONING_FIELDS = ['reasoning_content', 'reasoning', 'reasoning_text']

export interface ContentPart {
  text?: string
  thinking?: string | ContentPart[]
  image_url?: { url?: string }
  document_url?: string
  file?: { file_data?: string; filename?: string }
}

export interface ChatMessage extends Json {
  role?: string
  content?: string | ContentPart[] | null
  refusal?: string | null
  tool_calls?: ToolCallDelta[]
}

interface CompletionChunk extends BilledResponse {
  choices?: {
    index?: number
    delta?: ChatMessage
    message?: ChatMessage
    finish_reason?: string
    error?: unknown
    usage?: ReportedUsage
  }[]
  error?: unknown
  x_groq?: { usage?: ReportedUsage; error?: unknown }
  system_fingerprint?: string
}

// These fields describe a delta, not the message. Servers reject them in later requests.
const DELTA_ONLY_FIELDS = ['role', 'index', 'channel', 'token_id']
const ERROR_FINISH_REASONS = ['error', 'network_error', 'insufficient_system_resource']

export function splitContent(content: ChatMessage['content']): { text: string; reasoning: string } {
  if (!Array.isArray(content)) return { text: typeof content === 'string' ? content : '', reasoning: '' }
  return {
    text: content.map((part) => part.text ?? '').join(''),
    reasoning: content.map((part) => splitContent(part.thinking).text).join(''),
  }
}

/** OpenRouter streams text and summary entries as deltas. Encrypted entries arrive complete. */
function mergeReasoningDetails(details: Json[], deltas: Json[]): Json[] {
  for (const delta of deltas) {
    const lastDetail = details.at(-1)
    const field = { 'reasoning.text': 'text', 'reasoning.summary': 'summary' }[String(delta.type)]
    if (field && lastDetail && lastDetail.type === delta.type && lastDetail.index === delta.index) {
      const mergedText = `${lastDetail[field] ?? ''}${delta[field] ?? ''}`
      Object.assign(lastDetail, Object.fromEntries(Object.entries(delta).filter(([, value]) => value)), {
        [field]: mergedText,
      })
    } else details.push({ ...delta })
  }
  return details
}

export function createChatReader(
  onDelta: OnDelta,
  quirks: Quirks,
  _body?: RequestBody,
  onVendorPart?: OnVendorPart,
): ResponseReader {
  const extraFields: Json = {}
  const callAssembler = new CallAssembler()
  const billedResponse: BilledResponse = {}
  const splitter = createThinkingSplitter(onDelta)
  const fastPath = new DeltaFastPath()
  let content = ''
  let thinkingText = ''
  let reason: string | undefined
  let fingerprint: string | undefined
  let hasEnded = false
  let isStream = true

  function addContent(value: ChatMessage['content']): void {
    const { text, reasoning } = typeof value === 'string' ? { text: value, reasoning: '' } : splitContent(value)
    thinkingText += reasoning
    content += text
    if (reasoning) onDelta('reasoning', reasoning)
    if (text) splitter.push(text)
  }

  function addAnnotations(annotations: Json[]): void {
    extraFields.annotations ??= []
    for (const annotation of annotations.filter(Boolean)) {
      ;(extraFields.annotations as Json[]).push(annotation)
      onVendorPart?.(annotation)
    }
  }

  function addDelta(delta: ChatMessage): void {
    let hasEmittedReasoning = false
    for (const key in delta) {
      const value = delta[key]
      if (key === 'content' || DELTA_ONLY_FIELDS.includes(key) || value === null) continue
      if (key === 'tool_calls') callAssembler.addDeltas(value as ToolCallDelta[])
      else if (key === 'reasoning_details')
        extraFields[key] = mergeReasoningDetails((extraFields[key] ?? []) as Json[], value as Json[])
      else if (key === 'annotations' && Array.isArray(value)) addAnnotations(value)
      else if (typeof value === 'string' && (key === 'refusal' || REASONING_FIELDS.includes(key))) {
        extraFields[key] = (extraFields[key] ?? '') + value
        // Some servers send the same reasoning in two fields.
        if (key === 'refusal' || !value || hasEmittedReasoning) continue
        hasEmittedReasoning = true
        onDelta('reasoning', value)
      } else extraFields[key] = value
    }
    addContent(delta.content)
  }

  function addChunk(chunk: CompletionChunk): void {
    const choice = chunk.choices?.find(({ index }) => !index)
    billedResponse.usage = chunk.usage ?? chunk.x_groq?.usage ?? choice?.usage ?? billedResponse.usage
    billedResponse.model = chunk.model || billedResponse.model
    billedResponse.service_tier = chunk.service_tier || billedResponse.service_tier
    const error = chunk.error || chunk.x_groq?.error || choice?.error
    if (error) throw createReportedError({ error })
    if (choice?.delta) addDelta(choice.delta)
    // A final chunk may repeat the streamed text as a complete message.
    else if (choice?.message)
      addDelta({ ...choice.message, ...(choice.message.content === content && { content: '' }) })
    reason = choice?.finish_reason || reason
    fingerprint ??= chunk.system_fingerprint
  }

  function finishReply(): Reply {
    if (!reason && !hasEnded) throw createIncompleteResponseError()
    if (reason && ERROR_FINISH_REASONS.includes(reason))
      throw createIncompleteResponseError(`The provider aborted the response (finish_reason "${reason}").`)
    const calls = callAssembler.finish()
    // A gateway may send `[DONE]` after its upstream fails, so empty arguments require a finish reason.
    if (!reason && isStream && calls.at(-1)?.json === '') throw createIncompleteResponseError(INCOMPLETE_CALL_MESSAGE)
    splitter.end()
    const malformed = {}
    const usedIds = new Set<string>()
    const tool_calls = calls.map((call) => {
      const id = ensureUniqueCallId(call.id, usedIds)
      const fn = { name: call.name || 'unnamed', arguments: sanitizeArguments(call.json, id, malformed) }
      return { id, type: 'function', function: fn, ...call.extraFields }
    })
    const thinkingPart = { type: 'thinking', thinking: [{ type: 'text', text: thinkingText }] }
    const message: ChatMessage = {
      role: 'assistant',
      content: thinkingText ? [thinkingPart, { type: 'text', text: content } as ContentPart] : content,
      ...quirks.assistantFields,
      ...extraFields,
      ...(calls.length > 0 && { tool_calls }),
    }
    const stopInfo = extraFields.refusal ? ({ stop: 'refusal' } as const) : parseStopReason(reason)
    return { items: [message], ...stopInfo, ...createUsageReport(billedResponse), malformed, fingerprint }
  }

  return {
    readEvent(data) {
      const deltaText = fastPath.extractText(data)
      if (deltaText !== undefined) addContent(deltaText)
      else if (data.startsWith('[DONE]')) hasEnded = true
      else {
        const chunk = parseEvent<CompletionChunk>(data)
        addChunk(chunk)
        const { delta = {}, index } = (chunk.choices?.length === 1 && chunk.choices[0]) || {}
        const isTextOnly = !index && Object.keys(delta ?? {}).every((key) => key === 'content' || key === 'role')
        if (isTextOnly && typeof delta?.content === 'string') fastPath.recordTemplate(data, 'content', delta.content)
      }
      return hasEnded
    },
    readBody(body) {
      if (!body.choices) throw createReportedError(body)
      // Calls in a non-streaming response are complete, so the array index identifies each one.
      const { message } = (body as CompletionChunk).choices?.[0] ?? {}
      if (message) message.tool_calls = (message.tool_calls ?? []).map((call, index) => ({ ...call, index }))
      addChunk(body)
      isStream = false
      hasEnded = true
    },
    getPendingCall() {
      const call = hasEnded || reason ? undefined : callAssembler.lastCall
      return call && { name: call.name, size: call.json.length }
    },
    getUsageReport: () => createUsageReport(billedResponse),
    finish: finishReply,
  }
}
