// Handles an error that names a request field. A generated field is removed; one that the user set causes an error.
import { applyMergePatch, isObject, isSameJson, type Json } from '../../lib/json/json.ts'
import { ANTHROPIC_CACHE_BREAKPOINT, CACHE_BREAKPOINT_FIELDS, removeCacheBreakpoints } from '../../protocols/caching.ts'
import { ProviderFailure } from '../../protocols/errors.ts'
import { createEndpointThinkingPatch } from '../../protocols/protocols.ts'
import type { Item } from '../../protocols/types.ts'
import { createDefaultBody } from '../request/model.ts'
import type { Session } from '../session.ts'

/** Distinguishes an error that rejects a field from one that only mentions it. */
const REJECTION_PATTERN =
  /support|unknown|unrecogni[sz]ed|unexpected|forbidden|not (be )?(permitted|allowed|available|valid)|invalid|deprecated|removed|must be|should be|too (large|high)|maximum|cannot|can't|only|at most|exceed/i
const THINKING_PATTERN = /think|reasoning[._ ]?(effort|summary)|\beffort\b|budget_tokens|\breasoning\W+ is not/i
/** Alternative terms by which an error message may refer to a field. */
const FIELD_ALIASES: Record<string, RegExp> = { include: /encrypted.content/i, stream_options: /include_usage/ }
const REQUIRED_FIELDS = ['model', 'messages', 'input', 'system', 'instructions', 'tools']
/** Message and tool call fields that every server accepts. */
const STANDARD_MESSAGE_FIELDS = [
  'role',
  'content',
  'tool_calls',
  'tool_call_id',
  'id',
  'type',
  'function',
  'call_id',
  'name',
  'arguments',
  'output',
  'summary',
]

/** A field name that is also an English word, such as "store", matches only when quoted or in a field path. */
function mentionsField(errorMessage: string, field: string): boolean {
  if (FIELD_ALIASES[field]?.test(errorMessage)) return true
  if (!/^\w+$/.test(field)) return false
  const isEnglishWord = !field.includes('_') && field !== 'temperature'
  return new RegExp(isEnglishWord ? `(["'\`.]|: )${field}(\\\\?["'\`:.]|$)` : `\\b${field}\\b`).test(errorMessage)
}

function repairCacheBreakpoints(session: Session, failure: ProviderFailure): string | undefined {
  const { body, protocol, setup, endpoint } = session
  const { responseText: errorMessage = '' } = failure
  if (![...CACHE_BREAKPOINT_FIELDS, 'prompt_cache_options'].some((field) => errorMessage.includes(field)))
    return undefined
  const isUserDefined =
    body.cache_control &&
    (endpoint.body.cache_control || !isSameJson(body.cache_control, ANTHROPIC_CACHE_BREAKPOINT.cache_control))
  if (isUserDefined) {
    const cacheBreakpoint = { cache_control: body.cache_control }
    if (isSameJson(cacheBreakpoint, setup.marker)) throw createUserFieldError(session, 'cache_control', failure)
    const updatedBody = protocol.setSystemPrompt(
      removeCacheBreakpoints(body, protocol),
      protocol.getSystemPrompt(body),
      cacheBreakpoint,
    )
    session.setBody('mend', updatedBody, { ...setup, marker: cacheBreakpoint })
    return 'The other cache breakpoints were updated to match your cache_control.'
  }
  // Some servers accept breakpoints on content blocks, but not the top-level one.
  const bodyWithoutTopLevel = applyMergePatch(body, { cache_control: null, prompt_cache_options: null })
  const isTopLevelOnly =
    !isSameJson(bodyWithoutTopLevel, body) && !/(system|messages|input|content)\W+\d/.test(errorMessage)
  const repairedBody = isTopLevelOnly ? bodyWithoutTopLevel : removeCacheBreakpoints(bodyWithoutTopLevel, protocol)
  if (isSameJson(repairedBody, body)) return undefined
  session.setBody('mend', repairedBody, { ...setup, marker: isTopLevelOnly ? setup.marker : undefined })
  return 'The provider rejected a cache breakpoint, so it was removed.'
}

function removeMessageFields(session: Session, errorMessage: string): string | undefined {
  const removedFields = new Set<string>()
  function removeFields(object: Json): Json {
    const rejectedKeys = Object.keys(object).filter(
      (key) => !STANDARD_MESSAGE_FIELDS.includes(key) && mentionsField(errorMessage, key),
    )
    for (const key of rejectedKeys) removedFields.add(key)
    return Object.fromEntries(Object.entries(object).filter(([key]) => !rejectedKeys.includes(key)))
  }
  const items = session.items.map((item): Item => {
    const calls = item.tool_calls
    return removeFields(Array.isArray(calls) ? { ...item, tool_calls: calls.filter(isObject).map(removeFields) } : item)
  })
  if (removedFields.size === 0) return undefined
  session.setItems('mend', items)
  return `${session.model} rejected ${[...removedFields].join(' and ')} in earlier messages, so that was removed.`
}

function removeThinkingLevel(session: Session, errorMessage: string): string | undefined {
  const { setup, endpoint, body } = session
  if (!setup.think || !(THINKING_PATTERN.test(errorMessage) || errorMessage.includes('chat_template_kwargs')))
    return undefined
  session.setBody('mend', applyMergePatch(body, createEndpointThinkingPatch(endpoint)), { ...setup, think: undefined })
  return `${session.model} rejected the thinking level ${setup.think}, so its default level is used.`
}

/** Parses "INPUT + MAX_TOKENS > WINDOW" and returns the number of tokens available for output. */
export function parseAvailableOutputTokens(errorMessage: string): number | undefined {
  const [, input, contextWindow] = /(\d+) \+ \d+ > (\d+)/.exec(errorMessage) ?? []
  return input ? Number(contextWindow) - Number(input) : undefined
}

/** The Anthropic protocol requires `max_tokens`, so it is lowered to the limit that the error states. */
function lowerOutputLimit(session: Session, errorMessage: string): string | undefined {
  const requestedLimit = Number(session.body.max_tokens)
  const reportedLimit =
    parseAvailableOutputTokens(errorMessage) ??
    (errorMessage.match(/\b\d{4,6}\b/g) ?? []).map(Number).find((limit) => limit < requestedLimit)
  if (!reportedLimit) return undefined
  session.setBody(
    'mend',
    { ...session.body, max_tokens: reportedLimit },
    { ...session.setup, outputLimit: reportedLimit },
  )
  return `${session.model} accepts at most ${reportedLimit} output tokens for this request, so max_tokens was lowered to that.`
}

function createUserFieldError(session: Session, field: string, failure: ProviderFailure): ProviderFailure {
  const { provider, body: profileBody } = session.endpoint
  const isRequired = field in session.protocol.createBody(session.model) && field === 'max_tokens'
  const hint = isRequired
    ? `Change it with: chat --set ${field}=N /continue`
    : `Remove it with: chat --set ${field}= /continue`
  const lines = [failure.message, `You set the field ${field}. ${hint}`]
  if (field in profileBody)
    lines.push(`It comes from profiles.${provider}.body in config.yaml, so remove it there too.`)
  return new ProviderFailure(lines.join('\n'), { isPermanent: true, isFatal: true, hasHint: true })
}

/** Returns a notice, or `undefined` if the error names no field of the body. Throws if the user set the field. */
export function repairField(session: Session, failure: ProviderFailure): string | undefined {
  const { responseText: errorMessage = '' } = failure
  if (!REJECTION_PATTERN.test(errorMessage)) return undefined
  const nestedNotice = repairCacheBreakpoints(session, failure) ?? removeMessageFields(session, errorMessage)
  if (nestedNotice) return nestedNotice

  const { body, endpoint, model, setup } = session
  // The conversation may predate its model's entry in the catalog.
  const defaultBodies = [
    createDefaultBody(endpoint, model, setup),
    createDefaultBody({ ...endpoint, vendor: undefined }, model, setup),
  ]
  const mentionedFields = Object.keys(body).filter(
    (field) => !REQUIRED_FIELDS.includes(field) && mentionsField(errorMessage, field),
  )
  // The output format of a structured turn also counts as generated.
  const turnFormat = setup.hasTurnFormat ? session.protocol.createFormatPatch() : {}
  const isUserDefined = (field: string): boolean =>
    field in endpoint.body ||
    !(field in turnFormat || defaultBodies.some((fields) => isSameJson(body[field], fields[field])))
  const userField = mentionedFields.find(isUserDefined)
  if (userField) throw createUserFieldError(session, userField, failure)

  const thinkingNotice = removeThinkingLevel(session, errorMessage)
  if (thinkingNotice) return thinkingNotice
  if (mentionedFields.includes('max_tokens')) return lowerOutputLimit(session, errorMessage)
  const field = mentionedFields.find((name) => name !== 'stream') ?? mentionedFields[0]
  if (!field) return undefined
  session.setBody(
    'mend',
    applyMergePatch(body, field === 'stream' ? { stream: null, stream_options: null } : { [field]: null }),
  )
  return `${model} rejected the field ${field}, so it was removed.`
}
