// The executable's transport for model replies. Bun's `fetch` is native, whereas its `node:http` is slow to load.
import type { IncomingHttpHeaders } from 'node:http'
import { getErrorCode } from '../errors.ts'

/** The members of `IncomingMessage` that the provider client uses. */
export interface ResponseStream extends AsyncIterable<Buffer> {
  statusCode?: number
  headers: IncomingHttpHeaders
  /** Closes the connection. A pending read fails with `error`. */
  destroy(error?: Error): void
}

export interface FetchRequest {
  method?: string
  headers: Record<string, string>
  body: Buffer
  signal?: AbortSignal
  caCertificates?: string[]
  idleTimeoutMs?: number
  createTimeoutError(): Error
}

/** The origins that may have an idle connection in Bun's pool. */
const pooledOrigins = new Set<string>()

/** Throws with the code that `node:http` uses for an invalid header. */
function createHeaders(fields: Record<string, string>): Headers {
  try {
    // `Headers` accepts control characters.
    for (const [name, value] of Object.entries(fields))
      if (/[^\t\x20-\x7e\x80-\xff]/.test(value)) throw new Error(`Invalid character in header content ["${name}"]`)
    return new Headers(fields)
  } catch (error) {
    throw Object.assign(error as Error, { code: 'ERR_INVALID_CHAR' })
  }
}

/** Bun's message advises an option of `fetch`, and may quote the URL, whose query string may contain a secret. */
function sanitizeError(error: unknown): unknown {
  if (!(error instanceof Error)) return error
  const [summary] = error.message.split(/ fetching "|\. For more information/, 1)
  return summary === error.message ? error : Object.assign(new Error(summary), { code: getErrorCode(error) })
}

/** Connects without a proxy, and resolves when the response headers arrive. Does not follow redirects. */
export async function sendFetchRequest(url: URL, request: FetchRequest): Promise<ResponseStream> {
  const headers = createHeaders(request.headers)
  const { method, body, caCertificates, idleTimeoutMs } = request
  const controller = new AbortController()
  const destroy = (error?: Error): void => controller.abort(error)
  const idleTimer = idleTimeoutMs ? setTimeout(() => destroy(request.createTimeoutError()), idleTimeoutMs) : undefined
  const signal = request.signal ? AbortSignal.any([request.signal, controller.signal]) : controller.signal
  const bunOptions = { proxy: false, timeout: false, decompress: false, tls: caCertificates && { ca: caCertificates } }
  const send = (keepalive: boolean): Promise<Response> =>
    fetch(url, { method, headers, body, signal, keepalive, redirect: 'manual', ...bunOptions } as RequestInit)

  let response: Response
  try {
    const mayReuseConnection = pooledOrigins.has(url.origin)
    response = await send(true).catch((error) => {
      // A server may close an idle connection at the moment it is reused.
      if (mayReuseConnection && ['ECONNRESET', 'EPIPE'].includes(getErrorCode(error) ?? '')) return send(false)
      throw error
    })
  } catch (error) {
    clearTimeout(idleTimer)
    throw sanitizeError(error)
  }
  idleTimer?.refresh()
  pooledOrigins.add(url.origin)

  async function* readChunks(): AsyncGenerator<Buffer> {
    try {
      for await (const chunk of response.body ?? []) {
        idleTimer?.refresh()
        yield Buffer.from(chunk.buffer, chunk.byteOffset, chunk.byteLength)
      }
    } catch (error) {
      throw sanitizeError(error)
    } finally {
      clearTimeout(idleTimer)
    }
  }
  return {
    statusCode: response.status,
    headers: Object.fromEntries(response.headers),
    destroy,
    [Symbol.asyncIterator]: readChunks,
  }
}
