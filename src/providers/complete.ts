// Requests one complete model response, retrying after transient errors.
import { setTimeout as sleep } from 'node:timers/promises'
import { getPartialSecretLength, maskSecrets } from '../config/secrets.ts'
import { ProviderFailure } from '../protocols/errors.ts'
import { protocols } from '../protocols/protocols.ts'
import type {
  DeltaKind,
  Endpoint,
  OnDelta,
  OnVendorPart,
  Reply,
  RequestBody,
  ResponseReader,
  Usage,
  UsageReport,
} from '../protocols/types.ts'
import { readReply, requestEndpoint } from './client.ts'
import { buildEndpointUrl } from './endpoint.ts'
import { sendModelRequest } from './http.ts'
import { LOCAL_PROVIDER } from './model-selection.ts'
import { calculateCost } from './prices.ts'
import { RequestSerializer } from './serializer.ts'
import { assertPromptNotTruncated } from './truncation.ts'

const CALL_PROGRESS_INTERVAL_MS = 100
const DEFAULT_RETRY_COUNT = 3
const INITIAL_RETRY_DELAY_MS = 500
const MAX_RETRY_DELAY_MS = 60_000

export interface CompletionOptions {
  signal: AbortSignal
  serializer?: RequestSerializer
  /** Identifies the request's prefix, for vendors that use it for cache routing. */
  cacheId?: string
  onDelta?: OnDelta
  onVendorPart?: OnVendorPart
  /** Called while a tool call is streaming. `size` is the current length of its arguments in characters. */
  onCallProgress?(name: string, size: number): void
  onRetry?(message: string): void
  /** Called when an accepted, and therefore billed, request fails. Throwing prevents the retry. */
  onInterrupted?(): void
  /** Called with the reported usage of each attempt whose response is not returned. */
  onDiscarded?(usage: Usage): void
  /** `onNotice` announces a slow setup step, such as a download, and `onProgress` reports its progress. */
  onNotice?(message: string): void
  onProgress?(text: string): void
  /** Set if the conversation is saved. Its cache files are deleted with the conversation. */
  conversationName?: string
  /** Emitted text cannot be retracted, so a retry must not emit it again. */
  isLive?: boolean
}

function rethrowAsAccepted(error: unknown): never {
  if (error instanceof ProviderFailure && error.isTransient && error.category !== 'rate') error.wasAccepted = true
  throw error
}

async function attemptCompletion(
  endpoint: Endpoint,
  body: RequestBody,
  options: CompletionOptions,
  onDelta: OnDelta,
  onReader: (reader: ResponseReader) => void,
): Promise<Reply> {
  const protocol = protocols[endpoint.api]
  // Deltas that arrive in one batch are coalesced, which avoids most listener calls on a fast stream.
  let kind: DeltaKind = 'text'
  let batch = ''
  const flushDeltas = (isFinal = false): void => {
    const maskedText = maskSecrets(batch)
    const safeLength = maskedText.length - (isFinal ? 0 : getPartialSecretLength(maskedText))
    batch = maskedText.slice(safeLength)
    if (safeLength > 0) onDelta(kind, maskedText.slice(0, safeLength))
  }
  const bufferDelta: OnDelta = (nextKind, text) => {
    if (nextKind !== kind) flushDeltas(true)
    kind = nextKind
    batch += text
  }
  const reader = protocol.createReader(bufferDelta, endpoint.quirks, body, (part) => {
    flushDeltas()
    options.onVendorPart?.(part)
  })
  onReader(reader)
  let lastProgressTime = 0
  function onBatchEnd(): void {
    const call = options.onCallProgress && reader.getPendingCall()
    flushDeltas()
    if (!call || Date.now() - lastProgressTime < CALL_PROGRESS_INTERVAL_MS) return
    lastProgressTime = Date.now()
    options.onCallProgress?.(call.name, call.size)
  }
  if (endpoint.provider === LOCAL_PROVIDER) {
    const { generateCompletion } = await import('./embedded/generate.ts')
    await generateCompletion(body, endpoint, options, (chunk) => {
      reader.readEvent(JSON.stringify(chunk))
      onBatchEnd()
    })
  } else {
    const bytes = (options.serializer ?? new RequestSerializer()).serialize(body, protocol.messagesKey)
    const response = await requestEndpoint(sendModelRequest, endpoint, buildEndpointUrl(endpoint, protocol.path), {
      signal: options.signal,
      body: bytes,
      cacheId: options.cacheId,
    })
    await readReply(response, reader, onBatchEnd, endpoint.timeout).catch(rethrowAsAccepted)
  }
  try {
    const reply = reader.finish()
    flushDeltas(true)
    return reply
  } catch (error) {
    return rethrowAsAccepted(error)
  }
}

const createDivergenceError = (): ProviderFailure =>
  new ProviderFailure('The response was interrupted, and the retried response does not match the text already written.')

const createSchemaEnforcementError = ({ reason }: Reply): ProviderFailure =>
  new ProviderFailure(`The model's output did not match the schema (${reason}).`, {
    isTransient: true,
    wasAccepted: true,
    retryAfterMs: 0,
  })

export async function completeWithRetries(
  endpoint: Endpoint,
  body: RequestBody,
  options: CompletionOptions,
): Promise<Reply> {
  const { signal, isLive, onDelta } = options
  const maxRetries = endpoint.retries ?? DEFAULT_RETRY_COUNT
  const addCost = ({ usage, billing }: UsageReport): Usage => ({
    ...usage,
    cost: usage.cost ?? calculateCost(endpoint, body, usage, billing),
  })
  let emittedText = ''
  for (let retryCount = 0; ; retryCount++) {
    let textToSkip = emittedText
    let reader: ResponseReader | undefined
    const emitDelta: OnDelta = (kind, text) => {
      if (kind !== 'text' || !isLive) return onDelta?.(kind, text)
      const repeatedText = text.slice(0, textToSkip.length)
      if (!textToSkip.startsWith(repeatedText)) throw createDivergenceError()
      textToSkip = textToSkip.slice(repeatedText.length)
      const newText = text.slice(repeatedText.length)
      emittedText += newText
      if (newText) onDelta?.(kind, newText)
    }
    try {
      const getRateLimitDelayMs = (): number => (endpoint.rateLimitedUntil ?? 0) - Date.now()
      while (getRateLimitDelayMs() > 0) await sleep(getRateLimitDelayMs(), undefined, { signal })
      const onReader = (newReader: ResponseReader): void => {
        reader = newReader
      }
      const sendRequest = (): Promise<Reply> => attemptCompletion(endpoint, body, options, emitDelta, onReader)
      const reply = await (endpoint.pacer?.send(sendRequest, signal) ?? sendRequest())
      if (reply.stop === 'invalid' && retryCount < maxRetries) throw createSchemaEnforcementError(reply)
      if (textToSkip) throw createDivergenceError()
      await assertPromptNotTruncated(endpoint, body, reply)
      return { ...reply, usage: addCost(reply) }
    } catch (error) {
      const usageReport = reader?.getUsageReport()
      if (usageReport?.usage.input) options.onDiscarded?.(addCost(usageReport))
      signal.throwIfAborted()
      // Another model's reply cannot continue text that was already emitted.
      if (error instanceof ProviderFailure && emittedText) error.isUnavailable = false
      if (error instanceof ProviderFailure && error.wasAccepted) options.onInterrupted?.()
      if (!(error instanceof ProviderFailure && error.isTransient) || retryCount >= maxRetries) throw error
      const backoffMs =
        Math.min(INITIAL_RETRY_DELAY_MS * 2 ** retryCount, MAX_RETRY_DELAY_MS / 2) * (0.8 + 0.4 * Math.random())
      const delayMs = error.retryAfterMs ?? backoffMs
      if (delayMs > MAX_RETRY_DELAY_MS) {
        error.message += ` The provider requested a retry delay of ${Math.round(delayMs / 60_000)} minutes.`
        error.category = 'quota'
        error.isFatal = true
        throw error
      }
      options.onRetry?.(
        `${error.message} Retry ${retryCount + 1} of ${maxRetries} in ${(delayMs / 1000).toFixed(1)} s.`,
      )
      if (error.category === 'rate')
        endpoint.rateLimitedUntil = Math.max(endpoint.rateLimitedUntil ?? 0, Date.now() + delayMs)
      await sleep(delayMs, undefined, { signal })
    }
  }
}
