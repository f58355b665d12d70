// A mock of OpenAI's Files and Batch APIs and of Anthropic's Message Batches API, written from the official SDKs' types.
// Results are returned in reverse order, and lists in pages of two.
import { validateRequest } from './request-validation.js'
import { encodeReply } from './wire.js'

const PAGE_SIZE = 2
const API_BY_ENDPOINT = { '/v1/chat/completions': 'chat', '/v1/responses': 'responses' }
const LIMITS = { openai: { requests: 50_000, bytes: 200e6 }, anthropic: { requests: 100_000, bytes: 256e6 } }

const createErrorBody = (message, type = 'invalid_request_error') => ({ type: 'error', error: { type, message } })
const createErrorReply = (status, message) => ({ status, body: createErrorBody(message) })
const toJsonLines = (values) => values.map((value) => `${JSON.stringify(value)}\n`).join('')

function findEntryError(entries, limits, byteCount) {
  if (entries.length === 0 || entries.length > limits.requests) return `${entries.length} requests`
  if (byteCount > limits.bytes) return `${byteCount} bytes`
  const ids = entries.map((entry) => entry.custom_id)
  if (!ids.every((id) => /^[\w-]{1,64}$/.test(id))) return 'invalid custom_id'
  if (new Set(ids).size < ids.length) return 'duplicate custom_id'
}

function createPage(items, cursor, limit) {
  const startIndex = items.findIndex(({ id }) => id === cursor) + 1
  const data = items.slice(startIndex, startIndex + Math.min(PAGE_SIZE, limit ?? PAGE_SIZE))
  const has_more = startIndex + data.length < items.length
  return { object: 'list', data, has_more, first_id: data[0]?.id ?? null, last_id: data.at(-1)?.id ?? null }
}

function encodeOpenAIResult({ id, status, body, outcome }) {
  const error = outcome ? { code: `batch_${outcome}`, message: `The request was not run: the batch ${outcome}.` } : null
  return { id: `batch_req_${id}`, custom_id: id, response: error ? null : { status_code: status, body }, error }
}

function encodeAnthropicResult({ id, status, body, outcome }) {
  if (outcome) return { custom_id: id, result: { type: outcome === 'cancelled' ? 'canceled' : outcome } }
  const result = status === 200 ? { type: 'succeeded', message: body } : { type: 'errored', error: body }
  return { custom_id: id, result }
}

/**
 * Adds the batch APIs to `provider`, whose script also answers the batched requests. Such a request has `batchId`, and
 * its reply may be `{ outcome: 'expired' }`, or `{ outcome: 'omitted' }` for no result line. The returned object has:
 *   batches, files: what was created, including what is deleted · calls: `METHOD /path` of every call
 *   isPaused: batches stay in progress · limits: overrides `requests` or `bytes` · maxQueuedRequests: OpenAI's queue
 *   intercept(call, handle): returns a reply instead of `handle()`. `reset` closes the connection, and `cut` truncates.
 */
export function addBatchApi(provider, options) {
  const api = { batches: [], files: [], calls: [], intercept: (_call, handle) => handle(), ...options }
  const findLive = (items, id) => items.find((item) => item.id === id && !item.isDeleted)
  const listLive = (items) => items.filter(({ isDeleted }) => !isDeleted).reverse()

  function addFile(filename, purpose, content) {
    const file = { id: `file-${api.files.length}`, filename, purpose, content, createdAt: Date.now() }
    api.files.push(file)
    return file
  }

  async function runEntry(batch, { custom_id: id, params, body = params }) {
    if (batch.isCancelled) return { id, outcome: 'cancelled' }
    const fault = body.stream || body.stream_options ? 'streaming is not supported' : validateRequest(batch.api, body)
    if (fault) return { id, ...createErrorReply(400, fault) }
    const request = { api: batch.api, body, raw: JSON.stringify(body), batchId: batch.id }
    const index = provider.requests.push(request) - 1
    const { script } = provider
    const scriptedReply = typeof script === 'function' ? await script(request, index) : (script[index] ?? script.at(-1))
    const reply = typeof scriptedReply === 'string' ? { text: scriptedReply } : scriptedReply
    return { id, status: 200, body: reply.status ? undefined : encodeReply(batch.api, reply, index).whole, ...reply }
  }

  async function processBatch(batch) {
    const results = []
    for (const entry of batch.entries) results.push(await runEntry(batch, entry))
    batch.results = results.filter(({ outcome }) => outcome !== 'omitted').reverse()
    if (batch.api === 'anthropic') return
    const filesByField = Object.groupBy(batch.results, ({ status, outcome }) =>
      status === 200 && !outcome ? 'output_file_id' : 'error_file_id',
    )
    for (const [field, lines] of Object.entries(filesByField))
      batch[field] = addFile(`${batch.id}.jsonl`, 'batch_output', toJsonLines(lines.map(encodeOpenAIResult))).id
  }

  async function advanceBatch(batch) {
    if (batch.error || (api.isPaused && !batch.isCancelled)) return
    batch.processing ??= processBatch(batch)
    await batch.processing
  }

  function addBatch(fields) {
    const id = `${fields.api === 'anthropic' ? 'msgbatch' : 'batch'}_${api.batches.length}`
    const batch = { id, createdAt: Date.now(), ...fields }
    api.batches.push(batch)
    return batch
  }

  const encodeFile = ({ id, filename, purpose, content, createdAt }) => ({
    id,
    object: 'file',
    bytes: Buffer.byteLength(content),
    created_at: Math.floor(createdAt / 1000),
    filename,
    purpose,
    status: 'processed',
  })

  function encodeBatch(batch) {
    const { id, entries, results, createdAt, isCancelled, error } = batch
    const countResults = (predicate) => results?.filter(predicate).length ?? 0
    const succeeded = countResults(({ status, outcome }) => status === 200 && !outcome)
    const expired = countResults(({ outcome }) => outcome === 'expired')
    const canceled = countResults(({ outcome }) => outcome === 'cancelled')
    const failed = results ? entries.length - succeeded : 0
    if (batch.api === 'anthropic') {
      const processing = results ? 0 : entries.length
      return {
        id,
        type: 'message_batch',
        processing_status: results ? 'ended' : isCancelled ? 'canceling' : 'in_progress',
        request_counts: { processing, succeeded, expired, canceled, errored: failed - expired - canceled },
        created_at: new Date(createdAt).toISOString(),
        expires_at: new Date(createdAt + 86_400_000).toISOString(),
        ended_at: results ? new Date().toISOString() : null,
        cancel_initiated_at: isCancelled ? new Date().toISOString() : null,
        archived_at: null,
        results_url: results ? `${provider.url}/messages/batches/${id}/results` : null,
      }
    }
    const finalStatus = isCancelled ? 'cancelled' : expired ? 'expired' : 'completed'
    return {
      id,
      object: 'batch',
      ...batch.params,
      status: error ? 'failed' : results ? finalStatus : isCancelled ? 'cancelling' : 'in_progress',
      errors: error ? { object: 'list', data: [error] } : null,
      created_at: Math.floor(createdAt / 1000),
      output_file_id: batch.output_file_id ?? null,
      error_file_id: batch.error_file_id ?? null,
      request_counts: { total: error ? 0 : entries.length, completed: succeeded, failed },
    }
  }

  async function uploadFile({ bytes, headers }) {
    const form = await new Response(bytes, { headers }).formData()
    const file = form.get('file')
    if (form.get('purpose') !== 'batch' || !file.name.endsWith('.jsonl')) return createErrorReply(400, 'invalid file')
    return { body: encodeFile(addFile(file.name, 'batch', await file.text())) }
  }

  function createOpenAIBatch({ bytes }) {
    const params = JSON.parse(bytes)
    const file = findLive(api.files, params.input_file_id)
    if (!file || params.completion_window !== '24h' || !API_BY_ENDPOINT[params.endpoint])
      return createErrorReply(400, 'invalid input_file_id, completion_window or endpoint')
    const entries = file.content
      .replace(/\n$/, '')
      .split('\n')
      .map((line) => JSON.parse(line))
    const hasInvalidLine = entries.some(({ method, url }) => method !== 'POST' || url !== params.endpoint)
    const limits = { ...LIMITS.openai, ...api.limits }
    const message = hasInvalidLine ? 'invalid url' : findEntryError(entries, limits, Buffer.byteLength(file.content))
    const queuedBatches = api.batches.filter((batch) => !batch.results && !batch.error)
    const queuedCount = queuedBatches.reduce((sum, batch) => sum + batch.entries.length, entries.length)
    const queueError = queuedCount > api.maxQueuedRequests && {
      code: 'token_limit_exceeded',
      message: 'Enqueued token limit reached.',
    }
    const error = message ? { code: 'invalid_request', message, line: 1 } : queueError
    return { body: encodeBatch(addBatch({ api: API_BY_ENDPOINT[params.endpoint], params, entries, error })) }
  }

  function createAnthropicBatch({ bytes }) {
    const { requests: entries } = JSON.parse(bytes)
    const message = findEntryError(entries, { ...LIMITS.anthropic, ...api.limits }, bytes.length)
    if (message) return createErrorReply(message.endsWith('bytes') ? 413 : 400, message)
    return { body: encodeBatch(addBatch({ api: 'anthropic', entries })) }
  }

  async function handleCall(call) {
    const { method, query, collection, id, action } = call
    const isFile = collection === 'files'
    const isAnthropic = collection === 'messages/batches'
    if (!call.headers.authorization && !(isAnthropic && call.headers['x-api-key']))
      return createErrorReply(401, 'missing API key')
    if (!id && method === 'POST')
      return (isFile ? uploadFile : isAnthropic ? createAnthropicBatch : createOpenAIBatch)(call)
    const items = isFile ? api.files : api.batches.filter((batch) => (batch.api === 'anthropic') === isAnthropic)
    const encodeItem = isFile ? encodeFile : encodeBatch
    if (!id) {
      if (!isFile) for (const batch of items) await advanceBatch(batch)
      const matches = listLive(items).filter(({ purpose }) => !query.purpose || purpose === query.purpose)
      return { body: createPage(matches.map(encodeItem), query[isAnthropic ? 'after_id' : 'after'], query.limit) }
    }
    const item = findLive(items, id)
    if (!item) return createErrorReply(404, `${id} was not found`)
    if (action === 'content') return { body: item.content }
    if (action === 'results' && item.results) return { body: toJsonLines(item.results.map(encodeAnthropicResult)) }
    if (action === 'cancel' && method === 'POST' && !item.results) item.isCancelled = true
    else if (method === 'DELETE' && (isFile || (isAnthropic && item.results))) {
      item.isDeleted = true
      return { body: isFile ? { id, object: 'file', deleted: true } : { id, type: 'message_batch_deleted' } }
    } else if (action || method !== 'GET') return createErrorReply(400, `invalid state for ${method} ${action}`)
    else if (!isFile) await advanceBatch(item)
    return { body: encodeItem(item) }
  }

  provider.route = (incomingMessage, response) => {
    const { method, headers } = incomingMessage
    const url = new URL(incomingMessage.url, 'http://x')
    const [, collection, id, action] =
      /\/(files|(?:messages\/)?batches)(?:\/([^/]+))?(?:\/(\w+))?$/.exec(url.pathname) ?? []
    if (!collection) return undefined
    return incomingMessage.toArray().then(async (chunks) => {
      const query = Object.fromEntries(url.searchParams)
      const call = { method, headers, query, collection, id, action, bytes: Buffer.concat(chunks) }
      call.isCreate = method === 'POST' && !id && collection !== 'files'
      api.calls.push(`${method} ${url.pathname}`)
      const { status = 200, body, reset, cut } = await api.intercept(call, () => handleCall(call))
      if (reset) return response.destroy()
      const isText = typeof body === 'string'
      response.writeHead(status, { 'content-type': isText ? 'application/binary' : 'application/json' })
      if (cut) response.write(body.slice(0, cut), () => response.destroy())
      else response.end(isText ? body : JSON.stringify(body))
    })
  }
  return api
}
