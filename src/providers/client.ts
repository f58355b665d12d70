// Sends an authenticated request to a provider endpoint and reads the response.
import { createParser } from 'eventsource-parser'
import { createUsageError, Failure, getErrorCode, messageOf } from '../lib/errors.ts'
import { isObject, type Json, tryParseJson } from '../lib/json/json.ts'
import type { ResponseStream } from '../lib/runtime/fetch.ts'
import { describeExceededMemoryLimit } from '../lib/size.ts'
import { readStreamPrefix } from '../lib/stream.ts'
import { type FetchJsonOptions, fetchJson, type RequestFunction } from '../lib/web.ts'
import {
  createHttpError,
  createIncompleteResponseError,
  describeNonJsonBody,
  ProviderFailure,
} from '../protocols/errors.ts'
import { protocols } from '../protocols/protocols.ts'
import type { Endpoint, ResponseReader } from '../protocols/types.ts'
import { readCoalescedText } from './coalesce-chunks.ts'
import {
  createIdleTimeoutError,
  getProxyUrl,
  type HttpRequest,
  isUntrustedCertificateError,
  sendHttpRequest,
} from './http.ts'
import { CUSTOM_PROVIDER } from './model-selection.ts'

const MAX_REPLY_MB = 512
/** Estimated heap bytes per response character. Most of a stream is framing, which is discarded. */
const REPLY_MEMORY_FACTOR = 4
const MAX_EVENT_CHARACTERS = 64 * 1024 * 1024
/** Matches stream events that have no response content. */
const KEEP_ALIVE_PATTERN =
  /^\s*(\{\})?$|"type":\s*"(ping|keep-?alive)"|"choices":\s*\[\]|"delta":\s*\{("content":\s*(""|null))?\}/
const MAX_REDIRECTS = 3
const MAX_ERROR_BYTES = 64 * 1024
const MAX_JSON_MB = 32
// Time allowed between the final event and the end of the response. Within it, the connection remains reusable.
const LINGER_MS = 200

/** Omits the query string and credentials, which may contain secrets. */
export const formatUrl = (url: URL): string => url.origin + url.pathname

async function createConnectionError(url: URL, endpoint: Endpoint, error: unknown): Promise<Failure> {
  if (error instanceof Failure) return error
  const proxy = await getProxyUrl(url)
  const code = getErrorCode(error) ?? ''
  if (code === 'EMFILE' || code === 'ENFILE') return createUsageError(messageOf(error))
  if (/^ERR_INVALID_(CHAR|HTTP_TOKEN)/.test(code))
    return createUsageError(`Invalid header in profiles.${endpoint.provider}.headers: ${messageOf(error)}.`)
  const causes: Record<string, string> = {
    ECONNREFUSED: 'the connection was refused. Is the server running?',
    ENOTFOUND: 'the hostname could not be resolved.',
  }
  const hint = isUntrustedCertificateError(error)
    ? ' For a private certificate authority, set SSL_CERT_FILE to its certificate file.'
    : ''
  const cause = causes[code] ?? `${messageOf(error) || code}.${hint}`
  const isTransient = ['ECONNRESET', 'EPIPE', 'ETIMEDOUT', 'EAI_AGAIN'].includes(code)
  const proxyDetail = proxy && ` through the proxy ${new URL(proxy).host}`
  const message = `Cannot reach ${formatUrl(url)}${proxyDetail}: ${cause} The URL comes from ${endpoint.urlSource}.`
  return new ProviderFailure(message, { isTransient, isUnavailable: !hint })
}

function getErrorHint({ category, status }: ProviderFailure, endpoint: Endpoint): string {
  if (category === 'key') return ` Check the API key: ${endpoint.keySource}.`
  if (category === 'quota') return ' The quota or credit is exhausted, so the request was not retried.'
  if (category === 'protocol') {
    const setting = endpoint.provider === CUSTOM_PROVIDER ? 'CHAT_API=responses' : '"api: responses" in the profile'
    return ` This model requires the Responses protocol: set ${setting}.`
  }
  if (category === 'call') return ' The model generated a tool call that the provider could not parse.'
  return status === 404 && (!category || category === 'path')
    ? ` Check the model name, and the URL from ${endpoint.urlSource}.`
    : ''
}

export interface EndpointRequest extends Pick<HttpRequest, 'method' | 'body' | 'signal' | 'once'> {
  /** Identifies the request's prefix, for vendors that use it for cache routing. */
  cacheId?: string
}

function buildRequestHeaders(
  endpoint: Endpoint,
  key: string | undefined,
  { body, cacheId }: EndpointRequest,
): HttpRequest['headers'] {
  const { keyHeader, cacheIdHeader } = endpoint.quirks
  const customAuthHeader = endpoint.isBearer ? { authorization: `Bearer ${key}` } : keyHeader && { [keyHeader]: key }
  return {
    'content-type': body && 'application/json',
    ...protocols[endpoint.api].createHeaders(customAuthHeader ? undefined : key, endpoint),
    ...customAuthHeader,
    ...(cacheIdHeader && { [cacheIdHeader]: cacheId }),
    ...endpoint.headers,
  }
}

type Transport<Response> = (url: string, request: HttpRequest) => Promise<Response>

/** Sends a request with the endpoint's API key. Throws unless the response has a 2xx status. */
export async function requestEndpoint<Response extends ResponseStream>(
  send: Transport<Response>,
  endpoint: Endpoint,
  url: URL,
  endpointRequest: EndpointRequest,
): Promise<Response> {
  const key = await endpoint.key()
  return requestWithKey(send, key, endpoint, url, endpointRequest).catch(async (error) => {
    const renewedKey = error instanceof ProviderFailure && error.status === 401 ? await endpoint.key(key) : key
    if (renewedKey === key) throw error
    return requestWithKey(send, renewedKey, endpoint, url, endpointRequest)
  })
}

async function requestWithKey<Response extends ResponseStream>(
  send: Transport<Response>,
  key: string | undefined,
  endpoint: Endpoint,
  initialUrl: URL,
  endpointRequest: EndpointRequest,
): Promise<Response> {
  const { body, signal, once, method = body ? 'POST' : 'GET' } = endpointRequest
  const headers = buildRequestHeaders(endpoint, key, endpointRequest)
  const options = {
    method,
    once,
    headers,
    body,
    signal,
    idleTimeoutMs: (endpoint.timeout ?? 0) * 1000,
  }
  for (let url = initialUrl, redirectCount = 0; ; redirectCount++) {
    const response = await send(url.href, options).catch(async (error) => {
      throw await createConnectionError(url, endpoint, error)
    })
    const { statusCode: status = 0, headers: responseHeaders } = response
    if (status < 300) return response
    const text = await readStreamPrefix(response, MAX_ERROR_BYTES).then(
      ({ bytes }) => `${bytes}`,
      () => '',
    )
    if (status >= 400 || !responseHeaders.location || !URL.canParse(responseHeaders.location, url.href)) {
      const failure = createHttpError(formatUrl(url), status, responseHeaders, text)
      failure.message = failure.message.replace(/[^.?!]$/, '$&.') + getErrorHint(failure, endpoint)
      throw failure
    }
    url = new URL(responseHeaders.location, url)
    if (redirectCount === MAX_REDIRECTS)
      throw new ProviderFailure(
        `${formatUrl(initialUrl)} exceeded the limit of ${MAX_REDIRECTS} redirects. Check ${endpoint.urlSource}.`,
      )
    if (url.origin !== initialUrl.origin) {
      throw new ProviderFailure(
        `${formatUrl(initialUrl)} redirects to ${formatUrl(url)}. Cross-origin redirects are not followed, to protect the API key. ` +
          `If that URL is correct, set it in ${endpoint.urlSource}.`,
      )
    }
  }
}

/** Sends an auxiliary API request, such as listing models, and parses the JSON response. */
export async function fetchEndpointJson(endpoint: Endpoint, url: URL, options: FetchJsonOptions): Promise<object> {
  const sendRequest: RequestFunction = async (requestUrl, { signal, body } = {}) => {
    const response = await requestEndpoint(sendHttpRequest, endpoint, new URL(requestUrl), { signal, body })
    return { status: response.statusCode ?? 0, headers: response.headers, body: response }
  }
  const { data, text } = await fetchJson(sendRequest, url.href, { maxMegabytes: MAX_JSON_MB, ...options }).catch(
    (error) => {
      throw error instanceof Failure ? error : new ProviderFailure(`${formatUrl(url)}: ${messageOf(error)}`)
    },
  )
  if (typeof data === 'object' && data) return data
  throw new ProviderFailure(`${formatUrl(url)} returned ${describeNonJsonBody(text)}.`)
}

function parseResponseBody(text: string): Json {
  const body = tryParseJson(text)
  if (isObject(body)) return body
  throw text.trim()
    ? new ProviderFailure(`The server returned ${describeNonJsonBody(text)}.`)
    : createIncompleteResponseError()
}

/** Passes `response` to `reader`, and calls `onBatchEnd` after each batch of chunks. */
export async function readReply(
  response: ResponseStream,
  reader: ResponseReader,
  onBatchEnd: () => void,
  timeoutSeconds = 0,
): Promise<void> {
  // Any received byte resets the socket timeout, and a stalled server may continue to send keep-alive events.
  const onIdleTimeout = (): void => void response.destroy(createIdleTimeoutError(timeoutSeconds))
  const idleTimer = timeoutSeconds ? setTimeout(onIdleTimeout, timeoutSeconds * 1000) : undefined
  let characterCount = 0
  // Content-Type is unreliable, so the first characters determine whether the body is an event stream.
  let bufferedText = ''
  let isStream = false
  let isFinished = false
  let lingerTimer: NodeJS.Timeout | undefined

  const parser = createParser({
    maxBufferSize: MAX_EVENT_CHARACTERS,
    onEvent({ data }) {
      if (idleTimer && !KEEP_ALIVE_PATTERN.test(data)) idleTimer.refresh()
      if (data && !isFinished) isFinished = reader.readEvent(data)
    },
    onError({ type }) {
      if (type === 'max-buffer-size-exceeded') throw new ProviderFailure('A stream event exceeds the limit of 64 MB.')
    },
  })

  function feedText(text: string): void {
    characterCount += text.length
    const limitMessage = describeExceededMemoryLimit(characterCount, MAX_REPLY_MB, REPLY_MEMORY_FACTOR)
    if (limitMessage) throw new ProviderFailure(`The response is too large, ${limitMessage}`)
    if (isStream) parser.feed(text)
    else {
      isStream = bufferedText.length < 1024 && /^\s*(data:|event:|id:|retry:|:)/.test(bufferedText + text)
      bufferedText += text
      if (!isStream && text.trim()) idleTimer?.refresh()
      if (bufferedText.length > MAX_EVENT_CHARACTERS)
        throw new ProviderFailure('The non-streaming response exceeds the limit of 64 MB.')
      if (isStream) parser.feed(bufferedText.trimStart())
    }
    onBatchEnd()
    if (isFinished) lingerTimer ??= setTimeout(() => response.destroy(), LINGER_MS)
  }

  try {
    const connectionError = await readCoalescedText(response, feedText)
    if (connectionError && !isFinished) {
      const cause = getErrorCode(connectionError) === 'ECONNRESET' ? 'the connection closed' : connectionError.message
      throw createIncompleteResponseError(`The response stream ended before the final event: ${cause}.`)
    }
    // The final event may lack its terminating blank line.
    if (isStream) parser.feed('\n\n')
    else reader.readBody(parseResponseBody(bufferedText))
  } catch (error) {
    throw error instanceof Failure ? error : new ProviderFailure(`Malformed response: ${messageOf(error)}`)
  } finally {
    clearTimeout(lingerTimer)
    clearTimeout(idleTimer)
  }
}
