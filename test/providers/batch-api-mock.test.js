// Verifies the mock batch APIs with the vendors' official SDKs.
import assert from 'node:assert/strict'
import test from 'node:test'
import Anthropic from '@anthropic-ai/sdk'
import OpenAI, { toFile } from 'openai'
import { addBatchApi } from '../support/batch-api.js'
import { startProvider } from '../support/provider.js'

const SCRIPT = ['first', { status: 400, body: { type: 'error', error: { message: 'bad' } } }, { outcome: 'expired' }]
const CUSTOM_IDS = ['a', 'b', 'c']
const messages = [{ role: 'user', content: 'hi' }]

async function startMock(t) {
  const provider = await startProvider(SCRIPT)
  t.after(provider.close)
  return { url: provider.url, api: addBatchApi(provider, { isPaused: true }) }
}

const listIds = async (pages) => (await Array.fromAsync(pages)).map(({ id }) => id)

test('the OpenAI SDK uploads, creates, lists, cancels, downloads and deletes', async (t) => {
  const { url, api } = await startMock(t)
  const client = new OpenAI({ baseURL: url, apiKey: 'x', maxRetries: 0 })
  const endpoint = '/v1/chat/completions'
  const lines = CUSTOM_IDS.map((custom_id) =>
    JSON.stringify({ custom_id, method: 'POST', url: endpoint, body: { messages } }),
  )
  const file = await client.files.create({
    purpose: 'batch',
    file: await toFile(Buffer.from(lines.join('\n')), 'a.jsonl'),
  })
  const createBatch = () => client.batches.create({ input_file_id: file.id, endpoint, completion_window: '24h' })
  const batches = [await createBatch(), await createBatch(), await createBatch()]
  assert.deepEqual(await listIds(client.batches.list()), batches.map(({ id }) => id).reverse())
  assert.equal((await client.batches.cancel(batches[1].id)).status, 'cancelling')
  assert.equal((await client.batches.retrieve(batches[1].id)).status, 'cancelled')
  assert.equal((await client.batches.retrieve(batches[0].id)).status, 'in_progress')

  api.isPaused = false
  const batch = await client.batches.retrieve(batches[0].id)
  assert.deepEqual([batch.status, batch.request_counts], ['expired', { total: 3, completed: 1, failed: 2 }])
  const readLines = async (id) => (await (await client.files.content(id)).text()).trim().split('\n').map(JSON.parse)
  assert.equal((await readLines(batch.output_file_id))[0].response.body.choices[0].message.content, 'first')
  const [expired, rejected] = await readLines(batch.error_file_id)
  assert.deepEqual([expired.error.code, rejected.response.status_code], ['batch_expired', 400])
  assert.deepEqual(await listIds(client.files.list({ purpose: 'batch' })), [file.id])
  assert.equal((await client.files.delete(file.id)).deleted, true)
  await assert.rejects(client.files.retrieve(file.id), OpenAI.NotFoundError)
})

test('the Anthropic SDK creates, lists, cancels, downloads and deletes', async (t) => {
  const { url, api } = await startMock(t)
  const { batches: client } = new Anthropic({ baseURL: new URL(url).origin, apiKey: 'x', maxRetries: 0 }).messages
  const requests = CUSTOM_IDS.map((custom_id) => ({ custom_id, params: { model: 'm', max_tokens: 9, messages } }))
  const ids = []
  while (ids.length < 3) ids.push((await client.create({ requests })).id)
  assert.deepEqual(await listIds(client.list()), ids.toReversed())
  await assert.rejects(client.delete(ids[0]), Anthropic.BadRequestError)
  await assert.rejects(client.create({ requests: [requests[0], requests[0]] }), /duplicate custom_id/)
  assert.equal((await client.cancel(ids[1])).processing_status, 'canceling')
  assert.equal((await client.retrieve(ids[1])).request_counts.canceled, 3)

  api.isPaused = false
  const results = await Array.fromAsync(await client.results(ids[0]))
  assert.deepEqual(
    results.map(({ custom_id, result }) => `${custom_id} ${result.type}`),
    ['c expired', 'b errored', 'a succeeded'],
  )
  assert.equal(results[2].result.message.content[0].text, 'first')
  assert.equal((await client.delete(ids[0])).type, 'message_batch_deleted')
  await assert.rejects(client.retrieve(ids[0]), Anthropic.NotFoundError)
})
