// Repairs a request that the provider rejected because of its content. Each repair is a recorded event.
import type { Prompt } from '../../conversation/attachments.ts'
import { attempt } from '../../lib/errors.ts'
import { applyMergePatch, isSameJson } from '../../lib/json/json.ts'
import { convertHistory, FILLER_REPLY } from '../../protocols/conversion.ts'
import type { ProviderErrorKind, ProviderFailure } from '../../protocols/errors.ts'
import { protocols } from '../../protocols/protocols.ts'
import type { Item } from '../../protocols/types.ts'
import { cacheContextWindows } from '../../providers/models.ts'
import { composeMessage } from '../request/message.ts'
import { convertBodyForProvider } from '../request/model.ts'
import { estimateContextParts, estimateItemTokens } from '../request/token-estimate.ts'
import type { Session } from '../session.ts'
import type { Turn } from '../turn.ts'
import { compactHistory } from './compaction.ts'
import { removeRejectedContent } from './rejected-content.ts'
import { parseAvailableOutputTokens, repairField } from './rejected-fields.ts'

/** With fewer tokens available in the context window, the history is reduced instead of lowering `max_tokens`. */
const MIN_OUTPUT_TOKENS = 8000

/** The state of one model request across its repairs. */
export interface ModelRequestContext {
  turn: Turn
  /** The user message, while it is the last item of the history. */
  prompt?: Prompt
  mayCompact: boolean
  /** The history before rejected content was removed for this request. */
  originalItems?: Item[]
}

/** Returns a notice for the user, or `undefined` if the repair does not apply. */
type Repair = (session: Session, failure: ProviderFailure) => string | undefined

function setIfChanged(session: Session, items: Item[]): boolean {
  const previousItems = session.items
  const isChanged = items.length !== previousItems.length || items.some((item, index) => item !== previousItems[index])
  if (isChanged) session.setItems('mend', items)
  return isChanged
}

const removeTools: Repair = (session) => {
  if (!session.body.tools) return undefined
  const setup = { ...session.setup, withheld: undefined, toolsRefused: true }
  session.setBody('mend', applyMergePatch(session.body, { tools: null, tool_choice: null }), setup)
  return `${session.model} does not support tools, so it answers without them.`
}

const removeReasoning: Repair = (session) => {
  if (!setIfChanged(session, session.protocol.stripReasoning(session.items))) return undefined
  return 'The provider rejected the earlier reasoning after the history changed, so it was removed.'
}

const removeOutputFormat: Repair = (session) => {
  const body = applyMergePatch(session.body, session.protocol.createFormatPatch())
  // Never remove a format that the user set, because no local validation would replace it.
  if (!session.setup.hasTurnFormat || isSameJson(body, session.body)) return undefined
  session.setBody('mend', body)
  return 'The provider rejected the schema as an output format, so the answer is only validated locally.'
}

const alternateRoles: Repair = (session) => {
  const views = session.items.map(session.protocol.decode)
  const lacksReply = (index: number): boolean =>
    views[index]?.role === 'user' && ['user', 'tool'].includes(views[index - 1]?.role ?? '')
  const items = session.items.flatMap((item, index) =>
    lacksReply(index) ? [...session.encode(FILLER_REPLY), item] : [item],
  )
  if (!setIfChanged(session, items)) return undefined
  return `${session.model} requires a reply between consecutive user messages, so "${FILLER_REPLY.text}" was inserted.`
}

/** Re-encodes the history from its protocol-neutral view, which omits the fields specific to another model. */
const removeForeignFields: Repair = (session) => {
  const { systemItemCount, protocol, endpoint } = session
  const history = session.items.slice(systemItemCount)
  if (!history.some((item) => protocol.decode(item).role === 'assistant')) return undefined
  session.setItems('mend', [
    ...session.items.slice(0, systemItemCount),
    ...convertHistory(history, protocol, endpoint).items,
  ])
  return `${session.model} rejected fields in the earlier replies, so the replies were rewritten without them.`
}

/** A gateway configured as OpenAI's base URL often supports only Chat Completions. */
const changeProtocol: Repair = (session) => {
  const { provider, api, fallbackApi } = session.endpoint
  if (!fallbackApi || api === fallbackApi) return undefined
  const endpoint = session.endpoints.get(provider, fallbackApi)
  const setup = {
    ...session.setup,
    api: fallbackApi,
    list: protocols[fallbackApi].messagesKey,
    marker: undefined,
    isFallback: true,
  }
  session.setBody('mend', convertBodyForProvider(session, endpoint, session.model, setup).body, setup)
  return `The base URL has no Responses API, so Chat Completions is used. Set "api: chat" in profiles.${provider} to skip this fallback.`
}

const REPAIRS: Partial<Record<ProviderErrorKind, Repair>> = {
  tools: removeTools,
  reasoning: removeReasoning,
  format: removeOutputFormat,
  roles: alternateRoles,
  leftovers: removeForeignFields,
  path: changeProtocol,
}

/** The problem is inferred from the error text and may be wrong, so a field repair is the fallback. */
function applyRepair(session: Session, failure: ProviderFailure): string | undefined {
  const repair = failure.category && REPAIRS[failure.category]
  return (
    repair?.(session, failure) ?? (repair || failure.category === 'field' ? repairField(session, failure) : undefined)
  )
}

/** Moves large input into a spill file, or else compacts the history. */
async function reduceContext({ turn, prompt, mayCompact }: ModelRequestContext): Promise<boolean> {
  const { session, signal } = turn
  const { system, tools, history } = estimateContextParts(session)
  const isMostlyInput = estimateItemTokens(session.items.slice(-1), session.protocol) > (system + tools + history) / 3
  const canMoveInput = isMostlyInput && prompt?.attachments?.some((attachment) => 'text' in attachment)
  if (!prompt || !canMoveInput) return mayCompact && compactHistory(session, signal)
  const inlineByteLimit = 0
  const message = composeMessage(session, prompt, inlineByteLimit)
  session.setItems('mend', [...session.items.slice(0, -1), ...session.encode(message)])
  prompt.attachments = undefined
  return true
}

/** Problems that depend on the model rather than the conversation, so their repair is cached for the run. */
const CACHEABLE_PROBLEMS: (ProviderErrorKind | undefined)[] = ['tools', 'format', 'roles', 'field', 'path']

/** The last repair to try, because it withholds content from the model. */
function tryRemovingContent(requestContext: ModelRequestContext, failure: ProviderFailure): boolean {
  const { session } = requestContext.turn
  const originalItems = [...session.items]
  const notice = removeRejectedContent(session, failure)
  if (!notice) return false
  requestContext.originalItems ??= originalItems
  session.emitNotice(notice)
  return true
}

/** Restores removed content after the request fails anyway: it was not the cause, and another model may accept it. */
export function restoreHistory({ turn: { session }, originalItems }: ModelRequestContext): void {
  if (!originalItems || originalItems.length !== session.items.length) return
  session.setItems('mend', originalItems)
  session.emitNotice('The request still failed, so the removed content was restored.')
}

/** Returns false if no repair applies to `failure`. */
export async function repairRequest(requestContext: ModelRequestContext, failure: ProviderFailure): Promise<boolean> {
  const { session } = requestContext.turn
  const { endpoint, model, setup } = session
  if (failure.contextWindow) cacheContextWindows(endpoint, { [model]: failure.contextWindow })
  const hasOutputTokens = (parseAvailableOutputTokens(failure.responseText ?? '') ?? 0) >= MIN_OUTPUT_TOKENS
  if (failure.category === 'overflow' && !hasOutputTokens)
    return (await reduceContext(requestContext)) || tryRemovingContent(requestContext, failure)
  const notice = hasOutputTokens ? repairField(session, failure) : applyRepair(session, failure)
  if (!notice) return tryRemovingContent(requestContext, failure)
  session.emitNotice(notice)
  const rejections = endpoint.cache.rejections
  const isNew = !rejections.some(
    (rejection) => rejection.model === model && rejection.failure.message === failure.message,
  )
  if (isNew && CACHEABLE_PROBLEMS.includes(failure.category)) rejections.push({ model, think: setup.think, failure })
  return true
}

/** Applies the repairs that earlier requests of this run needed, to avoid repeating their rejections. */
export function applyCachedRepairs(session: Session): void {
  for (const { model, think, failure } of session.endpoint.cache.rejections) {
    if (model !== session.model || think !== session.setup.think) continue
    // `applyRepair` throws if the user set the field. The request is then sent, and the provider reports the error.
    const notice = attempt(() => applyRepair(session, failure))
    if (notice) session.emitNotice(notice)
  }
}
