// The `Protocol` interface, and the protocol-neutral types that the rest of the program uses.

import type { Api, Price } from '../config/settings.ts'
import type { Json } from '../lib/json/json.ts'
import type { ProviderFailure } from './errors.ts'

/** A request body and one element of its message array, both in the provider's wire format. */
export type RequestBody = Json
export type Item = Json

export interface Media {
  mimeType: string
  /** Base64-encoded content. */
  data: string
  name?: string
}

export interface ToolCall {
  id: string
  name: string
  /** The arguments, serialized as JSON. */
  arguments: string
}

export interface ToolResultPart {
  id: string
  text: string
  images?: Media[]
  failed?: boolean
}

/** The protocol-neutral form of an item, used for display, compaction and protocol conversion. Never stored. */
export interface Message {
  role: 'system' | 'user' | 'assistant' | 'tool'
  text?: string
  /** Length of the prefix of a user message's `text` that other requests share. `media` is also shared. */
  sharedLength?: number
  reasoning?: string
  media?: Media[]
  calls?: ToolCall[]
  results?: ToolResultPart[]
}

export interface ToolDefinition {
  name: string
  description: string
  parameters: Json
}

/** An absent field means unknown, not zero. `input` includes `cached` and `cacheWrite`. `cost` is in USD. */
export interface Usage {
  input?: number
  output?: number
  cached?: number
  cacheWrite?: number
  cost?: number
}

/** What a response reports besides token counts that affects its price. Never stored. */
export interface BillingDetails {
  model?: string
  service_tier?: string
  speed?: string
  inference_geo?: string
  /** The tokens of `Usage.cacheWrite` that have an extended TTL, by TTL, such as `1h`. */
  cacheWritesByTtl?: Record<string, number | undefined>
  /** The number of web searches that the vendor ran and bills. */
  searchCount?: number
}

export interface UsageReport {
  usage: Usage
  billing: BillingDetails
}

/** `invalid` means that the provider could not enforce a schema, so the response must be discarded. */
export type StopReason = 'done' | 'length' | 'refusal' | 'pause' | 'invalid'

export interface Reply extends UsageReport {
  items: Item[]
  stop: StopReason | 'unknown'
  /** The provider's raw finish reason. */
  reason?: string
  /** Arguments that are not a JSON object, by call ID. `items` contains `{}` instead, because servers reject them. */
  malformed: Record<string, string>
  fingerprint?: string
  /** The server-side container in which a paused reply resumes. */
  containerId?: string
}

export type DeltaKind = 'text' | 'reasoning'
export type OnDelta = (kind: DeltaKind, text: string) => void
/** Receives a complete block, item or annotation of a tool that the vendor runs, while the reply is streaming. */
export type OnVendorPart = (part: Json) => void

/** Assembles one response from stream events or from a non-streaming JSON body. */
export interface ResponseReader {
  /** Returns true if `data` is the final event of the stream. */
  readEvent(data: string): boolean
  readBody(body: Json): void
  /** Returns the tool call being streamed, with the current length of its arguments as `size`. */
  getPendingCall(): { name: string; size: number } | undefined
  /** Returns the usage reported so far, which is billed even if the response fails. */
  getUsageReport(): UsageReport
  /** Throws if the response is incomplete. */
  finish(): Reply
}

export interface Protocol {
  path: string
  /** The body field that contains the message array: `messages` or `input`. */
  messagesKey: string
  createHeaders(apiKey: string | undefined, endpoint: Endpoint): Record<string, string | undefined>
  /** Creates a body with no messages. `modelInfo` adapts it to a model in the catalog. */
  createBody(model: string, modelInfo?: { output?: number; thinking?: string }): RequestBody
  getSystemPrompt(body: RequestBody): string
  /** `cacheBreakpoint` contains the fields that mark a block as the end of a cached prefix. See caching.ts. */
  setSystemPrompt(body: RequestBody, text: string, cacheBreakpoint?: Json): RequestBody
  /** Creates a text block for a user message. */
  createTextPart(text: string): Json
  getTools(body: RequestBody): ToolDefinition[]
  encodeTool(tool: ToolDefinition): Json
  /** These two methods return JSON merge patches for the body. With no argument, the patch removes the setting. */
  createThinkingPatch(level?: string): Json
  createFormatPatch(schema?: Json): Json
  encode(message: Message, quirks: Quirks, cacheBreakpoint?: Json): Item[]
  decode(item: Item): Message
  stripReasoning(items: Item[]): Item[]
  createReader(onDelta: OnDelta, quirks: Quirks, body: RequestBody, onVendorPart?: OnVendorPart): ResponseReader
}

/** The maximum size of one batch in a vendor's batch API. */
export interface BatchLimits {
  maxRequests: number
  maxBytes: number
}

/** `result` and the arguments can contain `{{path}}`, `{{fileName}}` and `{{keywords}}`, taken from the prompt. */
export interface FollowUpRule {
  /** The tools whose result the rule applies to. */
  after: string[]
  /** A regular expression that the result must match. */
  result: string
  /** A case-insensitive regular expression that the prompt must match. */
  prompt?: string
  /** The rule also applies if the model replies to a question that it lacks the information. */
  afterRefusal?: boolean
  call: { name: string; arguments: Json }
  /** The tool that the model must call after `call`. */
  nextTool?: string
}

/** A vendor's deviations from its protocol. */
export interface Quirks {
  /** The vendor's web search: its protocol, its element of `tools`, and its fee unless the reported cost includes it. */
  search?: { api: Api; tool: Json; feeUsd?: number }
  /** Set if the vendor has its protocol's batch API. Overrides that API's limits. */
  batch?: Partial<BatchLimits>
  /** The server applies an output schema as a grammar for the whole reply, so the model cannot call a tool. */
  schemaPreventsToolCalls?: boolean
  /** Fields required on every assistant message, and on every tool call that another model generated. */
  assistantFields?: Json
  callFields?: Json
  /** A user message must not directly follow a tool result. */
  needsReplyAfterResults?: boolean
  unsupportedSchemaKeys?: string[]
  /** Each array schema must declare exactly one type for `items`. */
  needsSingleItemType?: boolean
  /** Overrides the Chat Completions patch for a thinking level. */
  createThinkingPatch?(level?: string): Json
  /** The content part type for a PDF. Defaults to `file`. */
  pdfPartType?: 'image_url' | 'document_url'
  /** The body field and the header for the conversation's `cacheId`, which the vendor uses for cache routing. */
  cacheIdField?: string
  cacheIdHeader?: string
  /** The vendor resolves a model with this prefix once per `cacheId`, so conversations must not share one. */
  routerModelPrefix?: string
  /** Matches the models outside the catalog that are assumed to support `prompt_cache_breakpoint`. */
  unlistedBreakpointModels?: RegExp
  /** Overrides the price multipliers of these `service_tier` values. */
  serviceTiers?: Record<string, number>
  /** Models with these name prefixes are cached only with Anthropic cache breakpoints. */
  cacheBreakpointModelPrefixes?: string[]
  /** Selects the API that reports the server's configured context window. */
  contextWindowSource?: 'ollama' | 'llama.cpp'
  /** The header for the API key, sent without a `Bearer` prefix. */
  keyHeader?: string
  /** The protocol by model name prefix, for a gateway that serves each model over a single protocol. */
  apiByModelPrefix?: Record<string, Api>
  /** Maps a model name prefix to the name of the unimplemented protocol that serves those models. */
  unsupportedApiByModelPrefix?: Record<string, string>
  /** Returns the base path for the API route `path`, for a gateway that has one per protocol. */
  resolveBasePath?(basePath: string, path: string): string
  allowsSlashInModelName?: boolean
  /** For the embedded model: maps a tool name to the tool that must be called first on the same target. */
  looksFirst?: Record<string, string>
  /** For the embedded model: the calls to make after an unhelpful result, in order of precedence. */
  followUps?: FollowUpRule[]
  /** The server rejects an oversized prompt instead of truncating it. */
  neverCutsPrompts?: boolean
}

export interface Endpoint {
  /** A profile name, a vendor name, `custom` for CHAT_BASE_URL, or `local`. */
  provider: string
  /** The vendor preset name, which is also the model catalog key. */
  vendor?: string
  api: Api
  /** The protocol to try if the server does not implement the URL path of `api`. */
  fallbackApi?: Api
  baseURL: string
  /** With `rejectedKey`, reruns `apiKeyCommand` unless the key has already been renewed. */
  key(rejectedKey?: string): Promise<string | undefined>
  /** Sends the API key in an `Authorization` header, overriding the protocol's default header. */
  isBearer?: boolean
  /** The settings that supplied the API key and the URL, for error messages. */
  keySource: string
  urlSource: string
  headers: Record<string, string>
  apiVersion?: string
  /** Fields merged into every request body, from the preset and from the user's profile. */
  presetBody: Json
  body: Json
  quirks: Quirks
  contextWindow?: number
  /** The default tool names: `tools` for ordinary runs, and `filterTools` for filter jobs. */
  tools?: string[]
  filterTools?: string[]
  /** Whether the profile enables web search. */
  search?: boolean
  price?: Price
  timeout?: number
  retries?: number
  /** The model to use when this endpoint is unavailable, in the syntax of -m. */
  fallback?: string
  /** Timestamp in milliseconds, set after a rate limit error. Every request to this endpoint waits until then. */
  rateLimitedUntil?: number
  /** Set during a job. It handles rate limit errors instead of the retry loop. */
  pacer?: RequestPacer
  cache: EndpointCache
}

export interface RequestPacer {
  /** Calls `sendRequest` when the rate limit allows it, and again after each rate limit error. */
  send<Result>(sendRequest: () => Promise<Result>, signal: AbortSignal): Promise<Result>
}

/** What a run has discovered about an endpoint. */
export interface EndpointCache {
  /** Context window sizes by model, loaded from the disk cache on first use. */
  contextWindows?: Record<string, number | null>
  /** Pending and completed requests for a model's context window size. */
  contextWindowProbes: Map<string, Promise<number | undefined>>
  /** Rejections that a repair resolved. Later requests apply the repair before they are sent. */
  rejections: { model: string; think?: string; failure: ProviderFailure }[]
  /** The last failure of each model that made a conversation use its fallback. */
  outages: Map<string, { time: number; failure: ProviderFailure }>
}
