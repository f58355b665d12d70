// Converts provider error responses into a `ProviderFailure` with a message and a classification.
import type { IncomingHttpHeaders } from 'node:http'
import { Failure } from '../lib/errors.ts'
import { isObject, type Json, tryParseJson } from '../lib/json/json.ts'

/** The part of a request that the provider rejected. The agent has a repair strategy for each kind. */
export type RejectionKind =
  'overflow' | 'tools' | 'reasoning' | 'format' | 'image' | 'PDF' | 'roles' | 'leftovers' | 'field' | 'path'
export type ProviderErrorKind = RejectionKind | 'key' | 'quota' | 'rate' | 'protocol' | 'moderation' | 'call'

export class ProviderFailure extends Failure {
  isTransient = false
  category?: ProviderErrorKind
  status?: number
  retryAfterMs?: number
  /** The context window in tokens, if the error reports it. */
  contextWindow?: number
  /** The serialized error response, used to identify the rejected field. */
  responseText?: string
  /** Retrying the same request would produce the same error. */
  isPermanent = false
  /** Every other request in this run would also fail. */
  isFatal = false
  /** The cause is an outage or an exhausted limit, not the request, so another model may answer it. */
  isUnavailable = false
  /** The provider accepted the request before the failure. */
  wasAccepted = false
  /** `message` already includes a suggested fix. */
  hasHint = false

  constructor(message: string, details: Partial<ProviderFailure> = {}) {
    super('provider', message)
    Object.assign(this, details)
  }
}

// The first match takes precedence. A rate limit error may contain "too many tokens", so 'rate' precedes 'overflow'.
const ERROR_PATTERNS: [ProviderErrorKind, RegExp][] = [
  ['quota', /insufficient_quota|credit_balance_exhausted|_(spend|usage)_limit_(exceeded|reached)/],
  ['quota', /credit balance is too low|reached your specified (workspace )?API usage limits/i],
  ['quota', /quotaId\W{1,9}[\w-]{0,99}(PerDay|Daily)|(budget|key) limit exceeded|budget_exceeded/i],
  ['key', /API key (is )?not valid|API_KEY_INVALID|API key expired|(pass a valid|incorrect) API key/i],
  ['field', /extra_forbidden/],
  ['rate', /rate.?limit|slow_down|too many requests|in_flight_budget/i],
  ['moderation', /requires moderation|flagged_input|was flagged|content management policy/i],
  ['moderation', /content_policy_violation|"(error_type|code)":"(refusal|content_filter)"|Request blocked/i],
  ['call', /tool_use_failed/],
  ['protocol', /tools with reasoning_effort are not supported|only supported in v1\/responses/i],
  ['reasoning', /bound to a different conversation|invalid .?signature.? in .?thinking|invalid_encrypted_content/i],
  ['reasoning', /thinking\W{1,3}blocks?\b.{0,80}cannot be modified|invalid .?data.? in .?redacted_thinking/i],
  ['reasoning', /without its required (following|.reasoning.) item|items are not persisted/i],
  ['reasoning', /encrypted.content.* could not be (verified|decrypted)|could not decrypt/i],
  [
    'leftovers',
    /thought.?signature|must be passed back|tool.call.id was .* but must be|tool_use\.id: string should match/i,
  ],
  ['overflow', /context.(length|window|size)|(prompt|input) (is )?too long|request_too_large|too large for model/i],
  [
    'overflow',
    /reduce the length of the messages|input token count.*exceeds|maximum prompt length|exceed context limit/i,
  ],
  ['tools', /(not|n't) support (tools|tool use|function)|enable-auto-tool-choice|tools param requires --jinja/i],
  ['tools', /no endpoints found that support tool use|tool.?(use|calling).? is not supported/i],
  [
    'roles',
    /must alternate|successive (user|messages)|consecutive (user|messages)|unexpected role|expected last role/i,
  ],
  ['format', /response_format|json.schema|output_config\.format|text\.format|grammar|response mime type/i],
  [
    'PDF',
    /\bpdfs?\b|\.document\b|document has no pages|invalid_file|invalid message format|input_file|file_data|content part type\W+file|\bfile\W* (input|content|part)|variant .?file/i,
  ],
  ['image', /(?<![\w-])(images?|vision)(?![\w-])|image_url|input_image|multi-?modal|content\W* must be a string/i],
]
const CONTEXT_WINDOW_PATTERN =
  /(?:"n_ctx":|maximum (?:context|prompt) length is |tokens > |too large for model with )(\d{3,})/

/** Matches the delay in "try again in 1m6.5s", "retry after 20 seconds" and Gemini's `"retryDelay":"7s"`. */
const RETRY_DELAY_PATTERN =
  /(?:(?:try again|retry) (?:in|after) |"retryDelay":")((?:[\d.]{1,20} ?(?:milliseconds?|seconds?|minutes?|hours?|ms|[smh])(?![a-z]) ?){1,3})/gi
const MILLISECONDS_BY_UNIT: Record<string, number> = { ms: 1, mil: 1, s: 1000, m: 60_000, h: 3_600_000 }

export const INCOMPLETE_CALL_MESSAGE = 'The response ended with an incomplete tool call.'

export const createIncompleteResponseError = (
  message = 'The response stream ended before the final event.',
): ProviderFailure => new ProviderFailure(message, { isTransient: true, isUnavailable: true })

export function parseEvent<Event>(data: string): Event {
  const event = tryParseJson(data)
  if (isObject(event)) return event as Event
  throw createIncompleteResponseError(
    `Invalid stream event from the provider. Expected a JSON object, received: ${data.slice(0, 200)}`,
  )
}

function extractError(body: unknown): Json {
  const envelope = Array.isArray(body) ? body[0] : body
  if (!isObject(envelope)) return { message: envelope }
  return isObject(envelope.error)
    ? envelope.error
    : { ...envelope, message: envelope.error ?? envelope.message ?? envelope.detail }
}

function formatErrorBody(body: unknown): string {
  const { message, metadata } = extractError(body)
  const text = typeof message === 'string' ? message : (JSON.stringify(message ?? body) ?? '')
  const upstreamDetail = isObject(metadata) && typeof metadata.raw === 'string' ? ` (${metadata.raw})` : ''
  return `${text}${upstreamDetail}`.replace(/\s+/g, ' ').trim().slice(0, 600)
}

function detectErrorKind(responseText: string, status: number, hasRetryDelay: boolean): ProviderErrorKind | undefined {
  const matchedKind = ERROR_PATTERNS.find(([, pattern]) => pattern.test(responseText))?.[0]
  // The status is less specific than these kinds: a 403 may concern one input, the account's budget or the API key.
  if (matchedKind === 'quota' || (matchedKind === 'moderation' && status !== 429)) return matchedKind
  // Waiting cannot help a request that alone exceeds the limit of tokens per minute.
  if ((status === 429 || matchedKind === 'rate') && responseText.includes('Request too large for ')) return 'overflow'
  // Gemini reports "limit: 0" for a model that the account's tier excludes.
  if (status === 429) return /\blimit: 0(?!\.?\d)/.test(responseText) ? 'quota' : 'rate'
  if (status === 401 || status === 403) return 'key'
  // With a delay, OpenRouter's 402 means that too many requests are in flight.
  if (status === 402) return hasRetryDelay || /in_flight_budget/.test(responseText) ? 'rate' : 'quota'
  if (status === 413) return 'overflow'
  // Above status 500, the message text is unreliable. 500 is excluded because llama.cpp uses it for invalid requests.
  if (status > 500) return matchedKind === 'rate' ? matchedKind : undefined
  // A 404 may quote a model name that contains "vision", and a 500 may mention an image that did not cause it.
  const isMediaError = matchedKind === 'image' || matchedKind === 'PDF'
  if (isMediaError && [404, 500].includes(status) && !/support|missing data required/i.test(responseText))
    return undefined
  // An excessive output limit is not a context overflow: shortening the prompt would not fix it.
  const isOutputLimitError = /max_(completion_)?tokens\W* is too large/.test(responseText)
  if (matchedKind && !isOutputLimitError) return matchedKind
  if ([404, 405].includes(status) && !/model/i.test(responseText)) return 'path'
  return status === 400 || status === 422 ? 'field' : undefined
}

/** Serializes `body` without quoted request or response content, which could match any of `ERROR_PATTERNS`. */
function stripEchoedContent(body: unknown): string {
  const isEchoField = (key: string): boolean => ['input', 'failed_generation', 'flagged_input'].includes(key)
  const text = JSON.stringify(body, (key, value) => (isEchoField(key) ? null : value)) ?? ''
  // Some servers embed the validation report, including the input, in the message string.
  return text.replace(/(?:'input'|\\"input\\"|input_value) ?[:=] ?(?:'.*?'|\\".*?\\")(?=[,}\]])/g, '')
}

/** Returns the longest retry delay that `responseText` states, in milliseconds. */
function parseRetryDelay(responseText: string): number | undefined {
  const toMilliseconds = ([, amount, unit = '']: RegExpExecArray): number =>
    Number(amount) * (MILLISECONDS_BY_UNIT[unit.toLowerCase()] ?? 0)
  const delays = [...responseText.matchAll(RETRY_DELAY_PATTERN)].map(([, duration = '']) =>
    duration.matchAll(/([\d.]+) ?(ms|mil|[smh])/gi).reduce((sum, match) => sum + toMilliseconds(match), 0),
  )
  return delays.reduce((longest, delay) => Math.max(longest, delay), 0) || undefined
}

function classifyError(body: unknown, status: number, headerDelayMs?: number): Partial<ProviderFailure> {
  const responseText = stripEchoedContent(body)
  const category = detectErrorKind(responseText, status, headerDelayMs !== undefined)
  // Groq rejects a response with a malformed tool call, and a retry may generate a valid one.
  const isTransient = category
    ? category === 'rate' || category === 'call'
    : [408, 409].includes(status) || status >= 500
  const isAccountError = category === 'key' || category === 'quota'
  return {
    category,
    isTransient,
    responseText,
    isUnavailable: category ? category === 'rate' || category === 'quota' : status === 408 || status >= 500,
    isPermanent: !isTransient && !isAccountError,
    isFatal: isAccountError || category === 'protocol' || status === 404,
    contextWindow: Number(CONTEXT_WINDOW_PATTERN.exec(responseText)?.[1]) || undefined,
    retryAfterMs: headerDelayMs ?? parseRetryDelay(responseText),
  }
}

/** Creates the failure for an error reported in the body of an HTTP 200 response. */
export function createReportedError(body: unknown, reportedStatus?: number): ProviderFailure {
  const { code, type } = extractError(body)
  const isServerError = /overloaded|api_error|server_error|timeout|unavailable/i.test(`${type} ${code}`)
  const status = reportedStatus || Number(code) || (isServerError ? 500 : 400)
  return new ProviderFailure(`The provider reported an error: ${formatErrorBody(body)}`, classifyError(body, status))
}

function parseRetryAfter(headers: IncomingHttpHeaders): number | undefined {
  const retryAfter = headers['retry-after']
  if (Number(headers['retry-after-ms']) >= 0) return Number(headers['retry-after-ms'])
  if (!retryAfter) return undefined
  const delayMs = Number.isNaN(Number(retryAfter)) ? Date.parse(retryAfter) - Date.now() : Number(retryAfter) * 1000
  return Number.isNaN(delayMs) ? undefined : Math.max(0, delayMs)
}

export function describeNonJsonBody(text: string): string {
  if (!/^\s*</.test(text)) return formatErrorBody(text) || 'an empty body'
  const title = /<(?:title|h1)>([^<]*)/i.exec(text)?.[1]?.trim()
  return `an HTML page${title ? ` ("${title.slice(0, 100)}")` : ''} instead of JSON. Check the base URL and any proxy`
}

export function createHttpError(
  displayUrl: string,
  status: number,
  headers: IncomingHttpHeaders,
  text: string,
): ProviderFailure {
  const body = tryParseJson(text)
  const details = { ...classifyError(body ?? text, status, parseRetryAfter(headers)), status }
  if (headers['x-should-retry']) details.isTransient = headers['x-should-retry'] === 'true'
  if (details.isTransient) details.isPermanent = false
  return new ProviderFailure(
    `${displayUrl} returned HTTP ${status}: ${body ? formatErrorBody(body) : describeNonJsonBody(text)}`,
    details,
  )
}
