// HTTP helpers on top of `request`: an overall timeout, a body size limit and JSON requests.
import type { Transform } from 'node:stream'
import type { Context } from '../api/context.ts'
import type { Host, HttpResponse } from '../api/host.ts'
import { MB } from './size.ts'
import { readEntireStream } from './stream.ts'
import { withTimeLimit } from './time.ts'

const MAX_BODY_MEGABYTES = 5
const DEFAULT_TIMEOUT_SECONDS = 30

/** Runs `callback` with a signal that aborts when `context.signal` does, or after `webTimeout` seconds. */
export async function withDeadline<Result>(
  context: Pick<Context, 'settings' | 'signal'>,
  callback: (signal: AbortSignal) => Promise<Result>,
): Promise<Result> {
  const timeoutSeconds = Number(context.settings.webTimeout ?? DEFAULT_TIMEOUT_SECONDS)
  const message = `The request timed out after ${timeoutSeconds} s (webTimeout in config.yaml).`
  return withTimeLimit({ seconds: timeoutSeconds, message, signal: context.signal }, callback)
}

/** Reads and decompresses the response body. Throws if it exceeds `maxMegabytes`. */
export async function readBody({ headers, body }: HttpResponse, maxMegabytes = MAX_BODY_MEGABYTES): Promise<Buffer> {
  const { pipeline } = await import('node:stream')
  const decompressor = await createDecompressor(headers['content-encoding']?.trim().toLowerCase() ?? '')
  // `pipeline` propagates an error of either stream to the reader, and destroys both if reading stops early.
  const decodedBody = decompressor ? pipeline(body, decompressor, () => {}) : body
  return readEntireStream(
    decodedBody,
    maxMegabytes * MB,
    () => new Error(`The response body exceeds the limit of ${maxMegabytes} MB.`),
  )
}

/** A function that sends an HTTP request, such as `context.request`. */
export type RequestFunction = Host['request']

export interface FetchJsonOptions {
  method?: string
  query?: Record<string, unknown>
  headers?: Record<string, string>
  /** Serialized as JSON. */
  body?: Record<string, unknown>
  signal?: AbortSignal
  maxMegabytes?: number
}

/** `data` is the parsed response body, or its text if it is not valid JSON. Error statuses are returned, not thrown. */
export async function fetchJson(
  sendRequest: RequestFunction,
  url: string,
  { maxMegabytes, ...options }: FetchJsonOptions = {},
): Promise<{ status: number; data: unknown; text: string }> {
  const { createFetch } = await import('ofetch')
  let status = 0
  let text = ''
  async function fetch(requestUrl: unknown, { method, headers, body }: RequestInit = {}): Promise<Response> {
    const headerRecord = Object.fromEntries(new Headers(headers))
    const response = await sendRequest(String(requestUrl), {
      method,
      headers: headerRecord,
      body: body as string,
      signal: options.signal,
    })
    status = response.status
    text = new TextDecoder().decode(await readBody(response, maxMegabytes))
    return new Response(text)
  }
  const fetchParsed = createFetch({ fetch, Headers, AbortController })
  const data = await fetchParsed(url, { ...options, responseType: 'json', retry: false }).catch((error) => {
    throw error.cause ?? error
  })
  return { status, data, text }
}

async function createDecompressor(encoding: string): Promise<Transform | undefined> {
  // Some servers send the charset as the Content-Encoding.
  if (/^(identity|none|utf-?8|)$/.test(encoding)) return undefined
  const zlib = await import('node:zlib')
  if (/^(gzip|x-gzip|deflate)$/.test(encoding)) return zlib.createUnzip()
  if (encoding === 'br') return zlib.createBrotliDecompress()
  throw new Error(`Unsupported Content-Encoding "${encoding}". Expected gzip, deflate or br.`)
}
