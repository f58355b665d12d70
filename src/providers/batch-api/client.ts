// Calls a batch API. Every call is retried after a transient error, unless that could create a second batch.
import type { IncomingMessage } from 'node:http'
import { setTimeout as sleep } from 'node:timers/promises'
import { createUsageError, Failure, messageOf } from '../../lib/errors.ts'
import { isObject, type Json, tryParseJson } from '../../lib/json/json.ts'
import { readStreamPrefix } from '../../lib/stream.ts'
import { createIncompleteResponseError, describeNonJsonBody, ProviderFailure } from '../../protocols/errors.ts'
import { protocols } from '../../protocols/protocols.ts'
import type { BatchLimits, Endpoint, RequestBody } from '../../protocols/types.ts'
import { type EndpointRequest, formatUrl, requestEndpoint } from '../client.ts'
import { buildEndpointUrl } from '../endpoint.ts'
import type { StreamedBody } from '../http.ts'
import { sendHttpRequest } from '../http.ts'
import { LOCAL_PROVIDER } from '../model-selection.ts'
import { vendors } from '../vendors.ts'
import {
  anthropicDialect,
  type BatchDialect,
  type BatchResult,
  getFilePath,
  openaiDialect,
  type RemoteBatch,
} from './dialects.ts'

const DEFAULT_RETRY_COUNT = 8
const INITIAL_RETRY_DELAY_MS = 500
const MAX_RETRY_DELAY_MS = 60_000
/** Applies unless the profile sets `timeout`. A connection can die silently during a wait of hours. */
const IDLE_TIMEOUT_SECONDS = 600
const MAX_JSON_BYTES = 32 * 1024 * 1024
const PAGE_SIZE = 100

/** Encoded requests, joined by the dialect's separator. */
export type RequestData = Omit<StreamedBody, 'contentType'>

export const hasStatus = (error: unknown, ...statuses: number[]): boolean =>
  error instanceof ProviderFailure && statuses.includes(error.status ?? 0)

/** Whether the response proves that the request had no effect. 529 is Anthropic's status for overload. */
export function isRejection(error: unknown): error is ProviderFailure {
  const status = (error instanceof ProviderFailure && error.status) || 0
  return status === 529 || (status >= 400 && status < 500 && status !== 408 && status !== 409)
}

const isTransient = (error: unknown): boolean => error instanceof ProviderFailure && error.isTransient

/** `onLastChunk` runs before the server can have received the entire body. */
function wrapBody(
  contentType: string,
  [prefix, data, suffix]: [string, RequestData | undefined, string],
  onLastChunk?: () => void,
): StreamedBody {
  return {
    contentType,
    byteLength: Buffer.byteLength(prefix + suffix) + (data?.byteLength ?? 0),
    async *read() {
      yield Buffer.from(prefix)
      if (data) yield* data.read()
      onLastChunk?.()
      yield Buffer.from(suffix)
    },
  }
}

export class BatchClient {
  readonly dialect: BatchDialect
  readonly limits: BatchLimits
  private readonly endpoint: Endpoint
  private readonly signal: AbortSignal
  private readonly onRetry: (message: string) => void

  /** Throws if the vendor is known to have neither API. A server with no vendor is assumed to have its protocol's. */
  constructor(endpoint: Endpoint, signal: AbortSignal, onRetry: (message: string) => void) {
    const { provider, vendor, quirks, api } = endpoint
    if (provider === LOCAL_PROVIDER || (vendor && !quirks.batch)) {
      const vendorNames = Object.keys(vendors).filter((name) => vendors[name]?.quirks?.batch)
      throw createUsageError(
        `--batch is not supported for ${vendor ?? provider}. Remove it, or use -m with one of: ${vendorNames.join(', ')}.`,
      )
    }
    this.endpoint = { ...endpoint, timeout: endpoint.timeout ?? IDLE_TIMEOUT_SECONDS }
    this.signal = signal
    this.onRetry = onRetry
    this.dialect = api === 'anthropic' ? anthropicDialect : openaiDialect
    this.limits = { ...this.dialect.limits, ...quirks.batch }
  }

  private get requestPath(): string {
    return `/v1${protocols[this.endpoint.api].path}`
  }

  private async retry<Result>(operation: () => Promise<Result>, canRetry = isTransient): Promise<Result> {
    const maxRetries = this.endpoint.retries ?? DEFAULT_RETRY_COUNT
    for (let retryCount = 0; ; retryCount++) {
      try {
        return await operation()
      } catch (error) {
        this.signal.throwIfAborted()
        if (!canRetry(error) || retryCount >= maxRetries) throw error
        const backoffMs = (error as ProviderFailure).retryAfterMs ?? INITIAL_RETRY_DELAY_MS * 2 ** retryCount
        const delayMs = Math.min(backoffMs, MAX_RETRY_DELAY_MS)
        this.onRetry(
          `${messageOf(error)} Retry ${retryCount + 1} of ${maxRetries} in ${(delayMs / 1000).toFixed(1)} s.`,
        )
        await sleep(delayMs, undefined, { signal: this.signal })
      }
    }
  }

  /** Passes the response to `readBody`. A connection error in the body becomes a transient failure. */
  private async request<Result>(
    path: string,
    options: EndpointRequest & { query?: Record<string, string> },
    readBody: (response: IncomingMessage, url: URL) => Promise<Result>,
  ): Promise<Result> {
    const url = buildEndpointUrl(this.endpoint, path)
    for (const [name, value] of Object.entries(options.query ?? {})) url.searchParams.set(name, value)
    const response = await requestEndpoint(sendHttpRequest, this.endpoint, url, { ...options, signal: this.signal })
    try {
      return await readBody(response, url)
    } catch (error) {
      if (error instanceof Failure || response.complete) throw error
      throw createIncompleteResponseError(`The response from ${formatUrl(url)} is incomplete: ${messageOf(error)}.`)
    } finally {
      if (!response.complete) response.destroy()
    }
  }

  /** Throws unless the response is an object with the field `requiredKey`. */
  private requestJson(
    path: string,
    requiredKey: string,
    options: Parameters<typeof this.request>[1] = {},
  ): Promise<Json> {
    return this.request(path, options, async (response, url) => {
      const text = `${(await readStreamPrefix(response, MAX_JSON_BYTES)).bytes}`
      const body = tryParseJson(text)
      if (isObject(body) && body[requiredKey]) return body
      throw new ProviderFailure(
        `${formatUrl(url)} returned no "${requiredKey}" field, but ${describeNonJsonBody(text)}.`,
      )
    })
  }

  private async *listItems(path: string, query: Record<string, string>): AsyncGenerator<Json> {
    for (let cursor = {}; ;) {
      const page = await this.retry(() => this.requestJson(path, 'data', { query: { ...query, ...cursor } }))
      const items = [page.data].flat().filter(isObject)
      yield* items
      if (!page.has_more || items.length === 0) return
      cursor = { [this.dialect.cursorParameter]: String(items.at(-1)?.id) }
    }
  }

  /** Yields the account's batches, newest first. */
  async *listBatches(pageSize = PAGE_SIZE): AsyncGenerator<RemoteBatch> {
    for await (const item of this.listItems(this.dialect.path, { limit: String(pageSize) }))
      yield this.dialect.parseBatch(item)
  }

  /** Also verifies that the server has a batch API. */
  async getNewestBatch(): Promise<RemoteBatch | undefined> {
    try {
      for await (const batch of this.listBatches(1)) return batch
      return undefined
    } catch (error) {
      if (!hasStatus(error, 400, 404, 405, 501)) throw error
      const url = formatUrl(buildEndpointUrl(this.endpoint, this.dialect.path))
      throw createUsageError(
        `--batch requires a batch API, but ${url} returned HTTP ${(error as ProviderFailure).status}. Remove --batch, or check the URL from ${this.endpoint.urlSource}.`,
      )
    }
  }

  /** Returns the text that `body` adds to `RequestData`, excluding the separator. */
  encodeRequest(customId: string, { stream: _, stream_options: __, ...body }: RequestBody): string {
    return JSON.stringify(this.dialect.encodeRequest(customId, body, this.requestPath))
  }

  /** Returns the file ID. `fileName` must need no escaping. A failed upload may still leave a file of that name. */
  async uploadFile(fileName: string, data: RequestData): Promise<string> {
    const boundary = crypto.randomUUID()
    const startPart = (parameters: string): string =>
      `--${boundary}\r\nContent-Disposition: form-data; ${parameters}\r\n`
    const prefix = `${startPart('name="purpose"')}\r\nbatch\r\n${startPart(`name="file"; filename="${fileName}"`)}Content-Type: application/jsonl\r\n\r\n`
    const body = wrapBody(`multipart/form-data; boundary=${boundary}`, [prefix, data, `\n\r\n--${boundary}--\r\n`])
    let attemptCount = 0
    return this.retry(async () => {
      if (attemptCount++ > 0) await this.deleteFilesNamed(fileName)
      return String((await this.requestJson('/files', 'id', { body, once: true })).id)
    })
  }

  async deleteFilesNamed(fileName: string): Promise<void> {
    const files = await Array.fromAsync(this.listItems('/files', { purpose: 'batch' }))
    for (const { id, filename } of files) if (filename === fileName) await this.deletePath(getFilePath(String(id)))
  }

  /**
   * `input` is a file ID or the requests themselves. `onSend` is called before the server can act on the request. If
   * this throws afterwards, the batch may exist unless `isRejection` holds for the error.
   */
  async createBatch(input: string | RequestData, onSend: () => void): Promise<RemoteBatch> {
    const fields = { input_file_id: input, endpoint: this.requestPath, completion_window: '24h' }
    const parts: Parameters<typeof wrapBody>[1] =
      typeof input === 'string' ? [JSON.stringify(fields).slice(0, -1), undefined, '}'] : ['{"requests":[', input, ']}']
    const sendRequest = (): Promise<Json> => {
      // After an early error response the body may still be read, which must not count as sending it.
      let isSettled = false
      const body = wrapBody('application/json', parts, () => isSettled || onSend())
      return this.requestJson(this.dialect.path, 'id', { body, once: true }).finally(() => {
        isSettled = true
      })
    }
    return this.dialect.parseBatch(await this.retry(sendRequest, (error) => isRejection(error) && error.isTransient))
  }

  private getBatchPath(id: string): string {
    return `${this.dialect.path}/${encodeURIComponent(id)}`
  }

  async getBatch(id: string): Promise<RemoteBatch> {
    return this.dialect.parseBatch(await this.retry(() => this.requestJson(this.getBatchPath(id), 'id')))
  }

  async cancelBatch(id: string): Promise<void> {
    await this.retry(() => this.requestJson(`${this.getBatchPath(id)}/cancel`, 'id', { method: 'POST' }))
  }

  /** Succeeds if the resource is already deleted. */
  async deletePath(path: string): Promise<void> {
    const discardBody = (response: IncomingMessage): Promise<unknown> => readStreamPrefix(response, MAX_JSON_BYTES)
    await this.retry(() => this.request(path, { method: 'DELETE' }, discardBody)).catch((error) => {
      if (!hasStatus(error, 404)) throw error
    })
  }

  /** Streams the results, until `onResult` returns false. After a connection error, earlier results are repeated. */
  async readResults(batch: RemoteBatch, onResult: (result: BatchResult) => Promise<unknown> | unknown): Promise<void> {
    const readLines = async (response: IncomingMessage): Promise<void> => {
      for await (const line of splitLines(response.setEncoding('utf8'))) {
        const result = tryParseJson(line)
        if (isObject(result) && (await onResult(this.dialect.parseResult(result))) === false) return
      }
    }
    for (const path of batch.resultPaths) await this.retry(() => this.request(path, {}, readLines))
  }
}

/** Unlike `readline`, applies backpressure and splits only at LF. */
async function* splitLines(chunks: AsyncIterable<string>): AsyncGenerator<string> {
  let partialLine = ''
  for await (const chunk of chunks) {
    const [firstSegment, ...segments] = chunk.split('\n')
    const lines = [partialLine + firstSegment, ...segments]
    partialLine = lines.pop() ?? ''
    yield* lines
  }
  yield partialLine
}
