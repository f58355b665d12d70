import assert from 'node:assert/strict'
import test from 'node:test'
import { createFixture, createToolCallReply } from '../support/fixture.js'
import { assertToolResults, createLowMemoryFixture, startEndlessServer } from '../support/limits.js'
import { startProvider } from '../support/provider.js'

const API_KEY = 'search-key-0123456789'
const query = 'tea & "milk"'

/** Runs one search for each of `replies` against a loopback service. The API key is set in `.env`. */
async function runSearches(t, serviceName, replies) {
  const service = await startProvider(replies.map((reply) => ({ status: 200, ...reply })))
  t.after(service.close)
  const fixture = await createFixture(t, [...replies.map(() => createToolCallReply('web_search', { query })), 'ok'])
  fixture.configure('.env', `${serviceName}_API_KEY=${API_KEY}\n${serviceName}_BASE_URL=${service.url}/\n`)
  const { code, stderr } = await fixture.run(['go'])
  assert.equal(code, 0, stderr)
  return { box: fixture, results: fixture.getToolResults(), requests: service.requests }
}

test('the tool is enabled only while an API key is set', async (t) => {
  const fixture = await createFixture(t)
  const environments = [{}, { EXA_API_KEY: API_KEY }, { EXA_API_KEY: '' }, { JINA_API_KEY: API_KEY }]
  for (const env of environments) await fixture.run(['hi'], { env })
  assert.deepEqual(
    environments.map((_, index) => fixture.getToolNames(index).includes('web_search')),
    [false, true, false, true],
  )
})

test('an Exa search sends the expected request and formats the results', async (t) => {
  const hits = [
    { url: 'https://a.test/', title: 'Tea', publishedDate: '2024-05-06T00:00:00Z', highlights: ['one\n\nline', 'two'] },
    { url: 'https://b.test/', title: null, highlights: ['x'.repeat(5000)] },
  ]
  const { results, requests } = await runSearches(t, 'EXA', [{ body: { results: hits } }, { body: { results: [] } }])
  assert.deepEqual(results, [
    `Tea\nhttps://a.test/\n2024-05-06\none line … two\n\nhttps://b.test/\n${'x'.repeat(1000)}`,
    'Nothing was found.',
  ])
  const [{ url, headers, body }] = requests
  assert.deepEqual([url, headers['x-api-key'], headers.authorization], ['/v1/search', API_KEY, undefined])
  assert.deepEqual(body, { query, numResults: 8, type: 'auto', contents: { highlights: true } })
})

test('a Jina search sends the expected request and formats the results', async (t) => {
  const data = [{ url: 'https://a.test/', title: 'Tea', description: 'A drink' }]
  const { results, requests } = await runSearches(t, 'JINA', [{ body: { data } }])
  assert.deepEqual(results, ['Tea\nhttps://a.test/\nA drink'])
  const [{ url, headers, body }] = requests
  assert.deepEqual([url, headers.authorization, headers.accept], ['/v1/', `Bearer ${API_KEY}`, 'application/json'])
  assert.deepEqual(body, { q: query, num: 8 })
})

test('failures are reported, redirects are not followed, and the API key is masked', async (t) => {
  const {
    box: fixture,
    results,
    requests,
  } = await runSearches(t, 'EXA', [
    { status: 401, body: { error: `${API_KEY} is invalid` } },
    { body: '<p>Sign in</p>' },
    { status: 307, headers: { location: '/elsewhere' } },
  ])
  assert.match(results[0], /^Error: Exa returned HTTP 401 .* Check EXA_API_KEY\. .* is invalid/)
  assert.match(results[1], /^Error: Exa returned HTTP 200 with no results\. <p>Sign in/)
  assert.match(results[2], /^Error: Exa returned HTTP 307/)
  assert.equal(requests.length, 3)
  assert.ok(!fixture.requests.at(-1).raw.includes(API_KEY))
  assert.equal((await fixture.shell(`grep -rl ${API_KEY} ~/.cache ~/.local`)).stdout, '')
})

test('an unbounded search response is aborted', async (t) => {
  const fixture = await createLowMemoryFixture(t)
  Object.assign(fixture.env, { EXA_API_KEY: 'exa-0123456789', EXA_BASE_URL: await startEndlessServer(t) })
  await assertToolResults(fixture, [
    ['web_search', { query: 'tea' }, /^Error: The response body exceeds the limit of 5 MB/],
  ])
})
