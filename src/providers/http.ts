// Requests use node:http. Node's built-in fetch takes longer to load than an entire short run, times out on slow
// models after five minutes, and ignores proxy environment variables by default. For the exception, see `sendModelRequest`.
import type { Agent, IncomingMessage, RequestOptions } from 'node:http'
import type { Duplex } from 'node:stream'
import { createUsageError, getErrorCode } from '../lib/errors.ts'
import { readOptionalFile } from '../lib/files/read.ts'
import { type ResponseStream, sendFetchRequest } from '../lib/runtime/fetch.ts'
import { isExecutable } from '../lib/runtime/runtime.ts'

/** A request body that is too large to buffer. `read` is called once per attempt. */
export interface StreamedBody {
  contentType: string
  byteLength: number
  read(): AsyncIterable<Buffer>
}

export interface HttpRequest {
  method?: string
  headers?: Record<string, string | undefined>
  body?: string | Buffer | StreamedBody
  signal?: AbortSignal
  /** The request fails after this many milliseconds without data. Defaults to no timeout. */
  idleTimeoutMs?: number
  /** Bypasses the connection pool, so that a stale connection never causes the request to be resent. */
  once?: boolean
}

/** Chosen by the first model request or `preconnect`, so that later requests reuse its connection. */
let modelTransport: 'fetch' | 'node:http' | undefined
const agentCache = new Map<string, Promise<Agent>>()
const getHttpModule = (url: URL): Pick<typeof import('node:http'), 'request' | 'Agent'> =>
  process.getBuiltinModule(url.protocol === 'https:' ? 'node:https' : 'node:http') as typeof import('node:http')
const isLoopback = ({ hostname }: URL): boolean =>
  /^((.+\.)?localhost\.?|127\.[\d.]+|0\.0\.0\.0|\[::1?\]|\[::ffff:7f\w\w:\w+\])$/.test(hostname)

export const isUntrustedCertificateError = (error: unknown): boolean =>
  /SELF_SIGNED|UNABLE_TO_(GET_ISSUER|VERIFY_LEAF)/.test(getErrorCode(error) ?? '')

/** Node's root certificates plus the user's. Loading is slow, so it is deferred until certificate validation fails. */
let caCertificates: string[] | undefined

function loadCaCertificates(file: string): string[] {
  const userCertificates = readOptionalFile(file)
  if (userCertificates === undefined) throw createUsageError(`SSL_CERT_FILE is set to ${file}, which does not exist.`)
  const extraCertificates = readOptionalFile(process.env.NODE_EXTRA_CA_CERTS ?? '') ?? []
  return [process.getBuiltinModule('node:tls').rootCertificates, extraCertificates, userCertificates].flat()
}

export async function getProxyUrl(url: URL): Promise<string> {
  const variableNames = ['https_proxy', 'http_proxy', 'all_proxy']
  if (isLoopback(url) || !variableNames.some((name) => process.env[name] || process.env[name.toUpperCase()])) return ''
  const proxy = (await import('proxy-from-env')).getProxyForUrl(url.href)
  // proxy-from-env applies the target's scheme to a bare host:port, but such a proxy uses plain HTTP.
  const hasNoScheme = !variableNames.some((name) =>
    [process.env[name], process.env[name.toUpperCase()]].includes(proxy),
  )
  if (proxy && (!/^https?:/i.test(proxy) || !URL.canParse(proxy)))
    throw createUsageError(
      'Invalid proxy in HTTPS_PROXY, HTTP_PROXY or ALL_PROXY. Expected an http:// or https:// URL.',
    )
  return hasNoScheme ? proxy.replace(/^https:/, 'http:') : proxy
}

interface Connector {
  createConnection(options: RequestOptions & { servername?: string }): Duplex
}

interface SocketInternals {
  encrypted?: boolean
  _handle?: { hasPendingRead?(): boolean }
}

/**
 * Node fails a request with ECONNRESET if its socket is already connected and has unread bytes, which could be an
 * unsolicited response. On a new TLS socket they are handshake records, so this skips the check for the first request.
 */
function allowPendingHandshake(socket: Duplex): Duplex {
  const { encrypted, _handle: handle } = socket as SocketInternals
  if (!encrypted || !handle?.hasPendingRead) return socket
  const { hasPendingRead } = handle
  handle.hasPendingRead = () => false
  // Node checks on the next tick. Bun checks only when it reuses a socket, and that check must still apply.
  setImmediate(() => {
    handle.hasPendingRead = hasPendingRead
  })
  return socket
}

async function createAgent(url: URL, proxy: string, keepAlive = true): Promise<Agent> {
  const options = { keepAlive, noDelay: true }
  if (!proxy) return new (getHttpModule(url).Agent)(options)
  const agent =
    url.protocol === 'https:'
      ? new (await import('https-proxy-agent')).HttpsProxyAgent(proxy, options)
      : new (await import('http-proxy-agent')).HttpProxyAgent(proxy, options)
  const createConnection = agent.createConnection.bind(agent)
  agent.createConnection = () => allowPendingHandshake(createConnection())
  return agent
}

async function getAgent(url: URL): Promise<Agent> {
  const proxy = await getProxyUrl(url)
  const cacheKey = url.protocol + proxy
  const agent = agentCache.get(cacheKey) ?? createAgent(url, proxy)
  agentCache.set(cacheKey, agent)
  return agent
}

/** Opens the connection that the next model request to `url` will use, so that the handshake overlaps other work. */
export async function preconnect(url: URL): Promise<void> {
  if (url.protocol !== 'https:' || (await getProxyUrl(url))) return
  // `fetch` cannot take over a connection that is still opening, so a run that waits for input does not use it.
  if (isExecutable) await new Promise(setImmediate)
  modelTransport ??= 'node:http'
  if (modelTransport === 'fetch') return
  const agent = (await getAgent(url)) as Connector
  const { isIP } = await import('node:net')
  const createConnection = agent.createConnection.bind(agent)
  const host = url.hostname.replace(/^\[|\]$/g, '')
  const port = Number(url.port || 443)
  const socket = createConnection({ host, port, servername: isIP(host) ? '' : host })
  // Errors are ignored here: the request then opens a new connection and reports the failure.
  socket.on('error', () => {})
  agent.createConnection = (options: RequestOptions) => {
    if (options.host !== host || Number(options.port) !== port) return createConnection(options)
    agent.createConnection = createConnection
    return socket.writable
      ? Object.assign(allowPendingHandshake(socket), { openedEarly: true })
      : createConnection(options)
  }
}

/** Lowercases header names, so that a later header overrides an earlier one regardless of case. */
function normalizeHeaders(fields: HttpRequest['headers'] = {}): Record<string, string> {
  const headers: Record<string, string> = { 'user-agent': 'pipechat' }
  for (const [name, value] of Object.entries(fields)) if (value !== undefined) headers[name.toLowerCase()] = value
  return headers
}

export const createIdleTimeoutError = (seconds: number): Error =>
  new Error(`no data received for ${seconds} s (the profile's timeout)`)

/** Calls `send` again with the certificates in SSL_CERT_FILE if the server's certificate is untrusted. */
function retryWithUserCertificates<Response>(send: () => Promise<Response>): Promise<Response> {
  const hadUserCertificates = caCertificates !== undefined
  return send().catch((error) => {
    const file = process.env.SSL_CERT_FILE
    if (hadUserCertificates || !file || !isUntrustedCertificateError(error)) throw error
    caCertificates ??= loadCaCertificates(file)
    return send()
  })
}

/** Resolves when the response headers arrive. Does not follow redirects or decompress the body. */
export const sendHttpRequest = (requestUrl: string, httpRequest: HttpRequest = {}): Promise<IncomingMessage> =>
  retryWithUserCertificates(() => dispatchRequest(requestUrl, httpRequest))

/** Like `sendHttpRequest`, but the executable uses Bun's `fetch` unless a proxy applies or it has preconnected. */
export async function sendModelRequest(requestUrl: string, httpRequest: HttpRequest): Promise<ResponseStream> {
  const url = new URL(requestUrl)
  const { body, idleTimeoutMs = 0 } = httpRequest
  modelTransport ??= isExecutable ? 'fetch' : 'node:http'
  if (modelTransport !== 'fetch' || !Buffer.isBuffer(body) || (await getProxyUrl(url)))
    return sendHttpRequest(requestUrl, httpRequest)
  const headers = normalizeHeaders(httpRequest.headers)
  const createTimeoutError = (): Error => createIdleTimeoutError(idleTimeoutMs / 1000)
  return retryWithUserCertificates(() =>
    sendFetchRequest(url, { ...httpRequest, headers, body, caCertificates, createTimeoutError }),
  )
}

async function dispatchRequest(requestUrl: string, httpRequest: HttpRequest): Promise<IncomingMessage> {
  const url = new URL(requestUrl)
  const { method, body, signal, idleTimeoutMs } = httpRequest
  const agent = await (httpRequest.once ? createAgent(url, await getProxyUrl(url), false) : getAgent(url))
  return new Promise((resolve, reject) => {
    const options = { method, headers: normalizeHeaders(httpRequest.headers), agent, signal, ca: caCertificates }
    const clientRequest = getHttpModule(url).request(url, options)
    let response: IncomingMessage | undefined
    clientRequest.on('response', (incomingMessage) => {
      response = incomingMessage
      resolve(incomingMessage)
    })
    clientRequest.on('error', (error) => {
      const wasIdle = clientRequest.reusedSocket || 'openedEarly' in (clientRequest.socket ?? {})
      // A server may close an idle connection at the moment it is reused.
      const isStaleConnection = wasIdle && !response && ['ECONNRESET', 'EPIPE'].includes(getErrorCode(error) ?? '')
      if (isStaleConnection) resolve(dispatchRequest(requestUrl, httpRequest))
      else reject(error)
    })
    if (idleTimeoutMs) {
      clientRequest.setTimeout(idleTimeoutMs, () =>
        (response ?? clientRequest).destroy(createIdleTimeoutError(idleTimeoutMs / 1000)),
      )
    }
    if (typeof body !== 'object' || Buffer.isBuffer(body)) return void clientRequest.end(body)
    clientRequest.setHeader('content-type', body.contentType).setHeader('content-length', body.byteLength)
    process.getBuiltinModule('node:stream/promises').pipeline(body.read(), clientRequest).catch(reject)
  })
}
