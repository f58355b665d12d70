// Tests how vendors' errors are classified: one input, an exhausted quota, or a rate limit with its delay.
import assert from 'node:assert/strict'
import test from 'node:test'
import { createHttpError } from '../../src/protocols/errors.ts'
import { createHttpErrorReply, createToolCallReply, parseJsonLines } from '../support/fixture.js'
import { createBadRequestReply, createVendorFixture, runAndGetUsage } from '../support/vendor.js'

const ROWS = 'a\nbad\nc\n'
const createGeminiQuotaReply = (quotaId, message = 'You exceeded your current quota. Please retry in 0.01s.') => ({
  status: 429,
  body: [{ error: { code: 429, status: 'RESOURCE_EXHAUSTED', message, details: [{ violations: [{ quotaId }] }] } }],
})

test("OpenRouter's 403 for one input fails only that row", async (t) => {
  for (const error of [
    { message: 'Provider returned error', metadata: { error_type: 'content_policy_violation' } },
    { message: 'The model declined', metadata: { error_type: 'refusal' } },
    { message: 'Request blocked: prompt injection patterns detected' },
  ]) {
    const rejection = createHttpErrorReply(403, { code: 403, ...error })
    const fixture = await createVendorFixture(t, 'openrouter', ({ raw }) => (/\\nbad\\n/.test(raw) ? rejection : 'ok'))
    const { stdout, stderr } = await fixture.run(['--each', '-j1', 'x'], { input: ROWS })
    assert.deepEqual(
      [parseJsonLines(stdout).map(({ output }) => output), fixture.requests.length],
      [['ok', undefined, 'ok'], 3],
    )
    assert.doesNotMatch(stdout + stderr, /API key/)
  }
})

test('a daily quota, a limit of 0 and a spent budget stop --each after one request', async (t) => {
  for (const [vendor, reply] of [
    ['gemini', createGeminiQuotaReply('GenerateRequestsPerDayPerProjectPerModel-FreeTier')],
    ['gemini', createGeminiQuotaReply('DailyRequests')],
    ['gemini', createGeminiQuotaReply('RequestsPerMinute', 'Quota exceeded for metric: requests, limit: 0, model: m')],
    ['openrouter', createHttpErrorReply(403, { message: 'Budget limit exceeded (monthly limit)' })],
  ]) {
    const fixture = await createVendorFixture(t, vendor, [reply])
    const { code, stderr } = await fixture.run(['--each', '-j1', 'x'], { input: ROWS })
    assert.deepEqual([code, fixture.requests.length], [3, 1], stderr)
    assert.match(stderr, /quota or credit is exhausted/)
  }
  const fixture = await createVendorFixture(t, 'gemini', [createGeminiQuotaReply('RequestsPerMinute'), 'ok'])
  assert.equal((await fixture.run(['hi'])).stdout, 'ok\n')
})

test('a rate limit in response.failed is retried after the delay in its message', async (t) => {
  const error = {
    code: 'rate_limit_exceeded',
    message: 'Rate limit reached. Please try again in 0.1s. Visit the docs.',
  }
  const fixture = await createVendorFixture(t, 'openai', [
    { events: [{ type: 'response.failed', response: { error } }] },
    'ok',
  ])
  const { stdout, stderr } = await fixture.run(['hi'])
  assert.equal(stdout, 'ok\n')
  assert.match(stderr, /Retry 1 of 3 in 0\.1 s/)
})

test('the category and delay of an HTTP error follow from its status, message and headers', () => {
  for (const [status, message, headers, expected] of [
    [429, 'Please try again in 6.5s.', {}, ['rate', 6500]],
    [429, 'Please try again in 28ms.', {}, ['rate', 28]],
    [429, 'Please try again in 1h2m3.5s. Need more?', {}, ['rate', 3_723_500]],
    [429, 'Please retry after 35 seconds.', {}, ['rate', 35_000]],
    [429, 'Try again in 2 minutes', {}, ['rate', 120_000]],
    [429, 'Try again in 2 months', {}, ['rate', undefined]],
    [429, 'Please try again in 6.5s.', { 'retry-after': '7' }, ['rate', 7000]],
    [429, 'Quota exceeded, limit: 0.5', {}, ['rate', undefined]],
    [429, 'Request too large for gpt-6 on tokens per min: Limit 30000, Requested 50000.', {}, ['overflow', undefined]],
    [402, 'in_flight_budget_exhausted', { 'retry-after': '2' }, ['rate', 2000]],
    [402, 'Insufficient credits', {}, ['quota', undefined]],
    [403, 'Permission denied', {}, ['key', undefined]],
  ]) {
    const failure = createHttpError('url', status, headers, JSON.stringify({ error: { message } }))
    assert.deepEqual([failure.category, failure.retryAfterMs], expected, message)
    assert.deepEqual([failure.isTransient, failure.isFatal], [expected[0] === 'rate', /quota|key/.test(expected[0])])
  }
})

test('a response that failed schema enforcement is billed, discarded and requested again', async (t) => {
  const invalidReply = {
    status: 200,
    body: {
      content: [{ type: 'tool_use', id: 'c', name: 'write', input: { path: 'a', content: 'x' } }],
      stop_reason: 'schema_enforcement_failed',
      usage: { input_tokens: 0, cache_read_input_tokens: 10, output_tokens: 20_000 },
    },
  }
  const fixture = await createVendorFixture(t, 'anthropic', [invalidReply, 'ok', invalidReply])
  const { output, cost } = await runAndGetUsage(fixture, '-y')
  assert.deepEqual([output, cost.toFixed(3)], [20_005, '0.200'])
  assert.deepEqual(fixture.requests[1].body, fixture.requests[0].body)

  const { code, stderr } = await fixture.run(['-y', 'hi'])
  assert.deepEqual([code, fixture.requests.length], [4, 6])
  assert.match(stderr, /did not match the schema \(schema_enforcement_failed\), so it was discarded/)
  assert.throws(() => fixture.read('a'), /ENOENT/)
})

test('thinking blocks that "cannot be modified" are removed, and the call keeps its result', async (t) => {
  const rejection = createBadRequestReply(
    'messages.1.content.0: `thinking` or `redacted_thinking` blocks in the latest assistant message cannot be modified.',
  )
  const callReply = { reasoning: 'hm', ...createToolCallReply('glob', { pattern: '*' }) }
  const fixture = await createVendorFixture(t, 'anthropic', ({ raw }, index) =>
    index === 0 ? callReply : raw.includes('"signature"') ? rejection : 'ok',
  )
  const { stdout, stderr } = await fixture.run(['hi'])
  assert.deepEqual([stdout, fixture.requests.length], ['ok\n', 3])
  assert.match(stderr, /rejected the earlier reasoning/)
  assert.match(fixture.requests[2].raw, /tool_use.*tool_result/)
})
