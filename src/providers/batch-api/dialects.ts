// The wire formats of OpenAI's and Anthropic's batch APIs, without I/O.
import { isObject, type Json } from '../../lib/json/json.ts'
import { createReportedError, ProviderFailure } from '../../protocols/errors.ts'
import type { BatchLimits, RequestBody } from '../../protocols/types.ts'

/** The vendor-neutral view of a batch. */
export interface RemoteBatch {
  id: string
  /** In milliseconds, by the vendor's clock. */
  createdAt: number
  hasEnded: boolean
  isCancelled: boolean
  requestCount: number
  finishedCount: number
  inputFileId?: string
  /** Paths of the JSON Lines results, relative to the base URL. */
  resultPaths: string[]
  /** Paths to DELETE once the results are stored, other than the input file. */
  storagePaths: string[]
  /** Why the entire batch was rejected. */
  failure?: ProviderFailure
}

/** `body` is a non-streaming response. */
export type BatchResult = { customId: string } & ({ body: Json } | { failure: ProviderFailure })

export interface BatchDialect {
  path: string
  /** The query parameter that selects the next page of a list. */
  cursorParameter: string
  /** Whether the requests are uploaded as a file. Otherwise they are the body of the create request. */
  usesInputFile: boolean
  /** Separates the encoded requests. */
  separator: string
  limits: BatchLimits
  encodeRequest(customId: string, body: RequestBody, requestPath: string): Json
  parseBatch(batch: Json): RemoteBatch
  parseResult(line: Json): BatchResult
}

/** Whether `batch` was rejected because the account has too much input queued. */
export const exceedsQueueLimit = ({ failure }: RemoteBatch): boolean =>
  /(token|request)_limit_exceeded/.test(failure?.responseText ?? '')

export const getFilePath = (fileId: string): string => `/files/${encodeURIComponent(fileId)}`

const toObject = (value: unknown): Json => (isObject(value) ? value : {})
const sumCounts = (counts: unknown, keys: string[]): number =>
  keys.reduce((sum, key) => sum + (Number(toObject(counts)[key]) || 0), 0)

export const openaiDialect: BatchDialect = {
  path: '/batches',
  cursorParameter: 'after',
  usesInputFile: true,
  separator: '\n',
  limits: { maxRequests: 50_000, maxBytes: 200_000_000 },
  encodeRequest: (customId, body, requestPath) => ({ custom_id: customId, method: 'POST', url: requestPath, body }),
  parseBatch(batch) {
    const filePaths = [batch.output_file_id, batch.error_file_id].flatMap((id) => (id ? getFilePath(String(id)) : []))
    const [error = { message: 'The batch failed.' }] = [toObject(batch.errors).data ?? []].flat()
    return {
      id: String(batch.id),
      createdAt: Number(batch.created_at) * 1000,
      hasEnded: ['completed', 'failed', 'expired', 'cancelled'].includes(String(batch.status)),
      isCancelled: String(batch.status).startsWith('cancel'),
      requestCount: sumCounts(batch.request_counts, ['total']),
      finishedCount: sumCounts(batch.request_counts, ['completed', 'failed']),
      inputFileId: String(batch.input_file_id),
      resultPaths: filePaths.map((path) => `${path}/content`),
      storagePaths: filePaths,
      failure: batch.status === 'failed' ? createReportedError({ error }) : undefined,
    }
  },
  parseResult({ custom_id, response, error }) {
    const customId = String(custom_id)
    const { status_code: status, body } = toObject(response)
    if (status === 200 && isObject(body)) return { customId, body }
    // A request that expired or was cancelled has no response.
    if (!status) return { customId, failure: Object.assign(createReportedError({ error }), { isTransient: true }) }
    return { customId, failure: createReportedError(body ?? { error }, Number(status)) }
  },
}

const ANTHROPIC_RESULT_TYPES = ['succeeded', 'errored', 'canceled', 'expired']

export const anthropicDialect: BatchDialect = {
  path: '/messages/batches',
  cursorParameter: 'after_id',
  usesInputFile: false,
  separator: ',',
  limits: { maxRequests: 100_000, maxBytes: 256_000_000 },
  encodeRequest: (customId, params) => ({ custom_id: customId, params }),
  parseBatch(batch) {
    const path = `/messages/batches/${encodeURIComponent(String(batch.id))}`
    return {
      id: String(batch.id),
      createdAt: Date.parse(String(batch.created_at)),
      hasEnded: batch.processing_status === 'ended',
      isCancelled: Boolean(batch.cancel_initiated_at),
      requestCount: sumCounts(batch.request_counts, ['processing', ...ANTHROPIC_RESULT_TYPES]),
      finishedCount: sumCounts(batch.request_counts, ANTHROPIC_RESULT_TYPES),
      // `results_url` is not followed: behind a gateway it names the vendor's host, which must not get the API key.
      resultPaths: batch.results_url && !batch.archived_at ? [`${path}/results`] : [],
      storagePaths: [path],
    }
  },
  parseResult({ custom_id, result }) {
    const customId = String(custom_id)
    const { type, message, error } = toObject(result)
    if (type === 'succeeded' && isObject(message)) return { customId, body: message }
    if (type === 'errored') return { customId, failure: createReportedError(error) }
    return { customId, failure: new ProviderFailure(`The batch request ended as "${type}".`, { isTransient: true }) }
  },
}
