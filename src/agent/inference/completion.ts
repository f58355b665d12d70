// Sends one model request, repairs it if the provider rejects it, and records the reply.

import { maskJson } from '../../config/secrets.ts'
import { Failure } from '../../lib/errors.ts'
import { isObject, tryParseJson } from '../../lib/json/json.ts'
import { formatByteSize } from '../../lib/size.ts'
import { decodeMessages } from '../../protocols/conversion.ts'
import { ProviderFailure } from '../../protocols/errors.ts'
import { containsMedia } from '../../protocols/media.ts'
import { hasSearchTool } from '../../protocols/search.ts'
import type { Item, Message, OnVendorPart, Reply } from '../../protocols/types.ts'
import { getModelInfo } from '../../providers/model-catalog.ts'
import { IncompleteAnswerError } from '../incomplete-answer.ts'
import { addFollowUp } from '../request/message.ts'
import { estimateBilledTokens } from '../request/token-estimate.ts'
import type { Session } from '../session.ts'
import type { Turn } from '../turn.ts'
import { completeWithinCostLimit } from './cost-limit.ts'
import type { ModelRequestContext } from './repairs.ts'

const MAX_REPAIRS = 6
const TRUNCATED_ANSWER_MESSAGE = "The answer was truncated by the model's output limit. Run /continue for the rest."
const EMPTY_ANSWER_MESSAGE = 'The model returned an empty answer.'

/** Some servers silently drop images that the model does not support, so reject them based on the catalog. */
function assertImageSupport({ endpoint, model, items, protocol }: Session): void {
  if (getModelInfo(endpoint, model).images !== false || !items.some((item) => containsMedia(item, 'image', protocol)))
    return
  throw new ProviderFailure(`${model} supports only text input.`, { category: 'image' })
}

function sendRequest({ session, signal, isLive }: Turn, onVendorPart?: OnVendorPart): Promise<Reply> {
  const { conversation, serializer } = session
  return completeWithinCostLimit(session, session.body, () => estimateBilledTokens(session), {
    signal,
    serializer,
    isLive,
    onVendorPart,
    onDelta: (kind, text) => conversation.emit({ type: 'delta', kind, text }),
    onCallProgress: (call, size) => conversation.emit({ type: 'progress', call, text: formatByteSize(size) }),
    onRetry: (message) => conversation.emit({ type: 'retry', message }),
    conversationName: conversation.isSaved && !session.parent ? conversation.name : undefined,
    onNotice: (message) => session.emitNotice(message),
    onProgress: (text) => conversation.emit({ type: 'progress', text }),
  })
}

async function requestWithRepairs(requestContext: ModelRequestContext, onVendorPart?: OnVendorPart): Promise<Reply> {
  const { session } = requestContext.turn
  for (let repairCount = 0; ; repairCount++) {
    try {
      if (session.endpoint.cache.rejections.length > 0) (await import('./repairs.ts')).applyCachedRepairs(session)
      assertImageSupport(session)
      session.conversation.emit({ type: 'request', model: session.model })
      return await sendRequest(requestContext.turn, onVendorPart)
    } catch (error) {
      const { repairRequest, restoreHistory } = await import('./repairs.ts')
      const isRepairable = error instanceof ProviderFailure && error.category && repairCount < MAX_REPAIRS
      try {
        if (!isRepairable || !(await repairRequest(requestContext, error))) throw error
      } catch (finalError) {
        restoreHistory(requestContext)
        throw finalError
      }
    }
  }
}

function validateResponse(session: Session, { stop, reason }: Reply, message: Message): string | undefined {
  const { calls = [] } = message
  const text = stripLeadingReasoning(session, message.text ?? '')
  const unparsedToolName = calls.length === 0 && findUnparsedCall(session, text)
  if (unparsedToolName) {
    return (
      `The model's call of ${unparsedToolName} was returned as text, so it was not run. The server lacks a tool parser for this ` +
      'model: start llama.cpp with --jinja, or vLLM with --tool-call-parser. Use "-t none" to disable tools.'
    )
  }
  if (stop === 'refusal')
    return `The model refused to answer${reason ? ` (${reason})` : ''}.${text && ` It said: ${text}`}`
  if (stop === 'invalid') return `The model's output did not match the schema (${reason}), so it was discarded.`
  if (stop === 'unknown')
    return `Unknown stop reason "${reason}", so the reply may be incomplete.${text && ` It said: ${text}`}`
  const truncationMessage = 'The output limit truncated the reply'
  if (stop === 'length' && calls.length > 0)
    return `${truncationMessage} in a tool call, so nothing was run. Raise it with --set.`
  if (text.trim() || calls.length > 0 || stop === 'pause') return undefined
  return stop === 'length'
    ? `${truncationMessage} before any answer. Raise it with --set, or lower --think.`
    : EMPTY_ANSWER_MESSAGE
}

/** Returns the text of a reply that was obtained outside a turn. Throws unless it is a complete answer. */
export function extractAnswerText(session: Session, reply: Reply): string {
  const items = JSON.parse(maskJson(JSON.stringify(reply.items)))
  const message = decodeMessages(items, session.protocol)[0] ?? { role: 'assistant' }
  const isUnfinished = message.calls?.length || reply.stop === 'pause'
  const validationError = isUnfinished
    ? 'The model called a tool instead of answering.'
    : validateResponse(session, reply, message)
  if (validationError) throw new Failure('incomplete', validationError)
  const text = stripLeadingReasoning(session, message.text ?? '')
  if (reply.stop === 'length') throw new IncompleteAnswerError(TRUNCATED_ANSWER_MESSAGE, text, 'length')
  return text
}

const usesSearch = ({ setup, body }: Session): boolean =>
  Boolean(setup.hasSearch || setup.hasTurnContainer || setup.search === false) || hasSearchTool(body)

/** Returns the items of the last reply, including the paused replies that it continues. */
const getTrailingReplyItems = ({ items, protocol }: Session): Item[] =>
  items.slice(items.findLastIndex((item) => protocol.decode(item).role !== 'assistant') + 1)

/** Returns the answer, or `undefined` if the agent loop must continue. */
export async function requestCompletion(requestContext: ModelRequestContext): Promise<string | undefined> {
  const { session } = requestContext.turn
  const search = usesSearch(session) ? await import('../search/index.ts') : undefined
  await search?.prepareSearchRequest(session)
  const searchReporter = search && new search.SearchReporter(session)
  const isContinuation = session.state.lastStatus === 'pause'
  const reply = await requestWithRepairs(requestContext, searchReporter?.reportPart)
  // Read `protocol` after the request, because a repair may have changed it.
  const { conversation, protocol } = session
  const { items, usage, stop } = reply
  const searchFields = searchReporter?.finish(reply)
  const pausedItems = isContinuation ? getTrailingReplyItems(session) : []
  const message = decodeMessages([...pausedItems, ...items], protocol)[0] ?? { role: 'assistant' }
  const validationError = validateResponse(session, reply, message)
  if (validationError) {
    conversation.record({ type: 'usage', reason: 'discarded', usage })
    if (validationError !== EMPTY_ANSWER_MESSAGE || session.lastRole !== 'tool')
      throw new Failure('incomplete', validationError, {
        reason: stop === 'length' || stop === 'refusal' ? stop : undefined,
      })
    session.emitNotice(`${EMPTY_ANSWER_MESSAGE} Retrying once.`)
    addFollowUp(session, { text: 'Your reply was empty. Go on, or give your answer.' })
    return undefined
  }
  const malformed = Object.keys(reply.malformed).length > 0 ? reply.malformed : undefined
  const callsWithSecrets = (message.calls ?? []).filter((call) => maskJson(call.arguments) !== call.arguments)
  requestContext.turn.unmaskedArguments = new Map(callsWithSecrets.map((call) => [call.id, call.arguments]))
  conversation.record({
    type: 'append',
    role: 'assistant',
    items,
    usage,
    stop: stop === 'length' || stop === 'pause' ? stop : undefined,
    malformed,
    masked: callsWithSecrets.length > 0 ? callsWithSecrets.map(({ id }) => id) : undefined,
    ...searchFields,
  })
  search?.retainContainer(session, reply)
  if (message.calls?.length || stop === 'pause') return undefined
  // Read the text from the recorded state, in which secrets are masked.
  const answerItems = session.items.slice(-pausedItems.length - items.length)
  const extractText = (replyItems: Item[]): string => decodeMessages(replyItems, protocol)[0]?.text ?? ''
  const structuredText =
    search && requestContext.turn.isStructured && extractText(search.sliceAfterLastSearch(answerItems))
  const responseText = structuredText || extractText(answerItems)
  const text = stripLeadingReasoning(session, responseText)
  if (text !== responseText)
    session.emitNotice('The reply contained reasoning before an unmatched </think>, which was removed from the answer.')
  if (stop === 'length') throw new IncompleteAnswerError(TRUNCATED_ANSWER_MESSAGE, text, 'length')
  return text
}

const CLOSING_TAG = '</think>'
const CALL_START_PATTERN = /^(<tool_call>|<\|tool_call\|>|<\|python_tag\|>|\[TOOL_CALLS\]|<function=)/
const CALL_END_PATTERN = /(<\/tool_call>|<\/function>|[}\]])$/

/** Whether the system prompt, a user message or a tool result contains `phrase`, which the model may be quoting. */
function appearsInInput({ protocol, body, items }: Session, phrase: string): boolean {
  const stripWhitespace = (text = ''): string => text.replace(/\s+/g, '')
  const messages = items.map(protocol.decode).filter(({ role }) => role !== 'assistant')
  const texts = messages.flatMap(({ text, results = [] }) => [text, ...results.map((result) => result.text)])
  return [protocol.getSystemPrompt(body), ...texts].some((text) =>
    stripWhitespace(text).includes(stripWhitespace(phrase)),
  )
}

/** Some chat templates emit the opening `<think>` tag themselves, so the reply contains only the closing tag. */
export function stripLeadingReasoning(session: Session, text: string): string {
  if (!text.includes(CLOSING_TAG)) return text
  const lines = text.split('\n')
  let isInFence = false
  const closingIndex = lines.findIndex((line) => {
    if (/^\s*(```|~~~)/.test(line)) isInFence = !isInFence
    return !isInFence && line.trim() === CLOSING_TAG
  })
  const wasOpened = lines.slice(0, closingIndex).some((line) => line.includes('<think>'))
  if (closingIndex < 0 || wasOpened || appearsInInput(session, CLOSING_TAG)) return text
  const answer = lines.slice(closingIndex + 1).join('\n')
  return answer.replace(/^\s*\n/, '')
}

function parseCalledToolName(text: string): unknown {
  if (CALL_START_PATTERN.test(text) && CALL_END_PATTERN.test(text)) {
    return /(?:"name"\s*:\s*"|<function=|\[TOOL_CALLS\](?=\w))([\w-]+)/.exec(text)?.[1]
  }
  const parsedJson = text.startsWith('{') ? tryParseJson(text) : undefined
  const isCall =
    isObject(parsedJson) &&
    Object.keys(parsedJson).length === 2 &&
    isObject(parsedJson.arguments ?? parsedJson.parameters)
  return isCall ? parsedJson.name : undefined
}

/** Returns the tool's name if the entire reply is an unparsed call of an enabled tool. Such a call is never run. */
export function findUnparsedCall(session: Session, reply: string): string | undefined {
  const text = reply.trim()
  const name = parseCalledToolName(text)
  const tool = name
    ? session.protocol.getTools(session.body).find((enabledTool) => enabledTool.name === name)
    : undefined
  return tool && !appearsInInput(session, text) ? tool.name : undefined
}
