import assert from 'node:assert/strict'
import test from 'node:test'
import { addBatchApi } from '../support/batch-api.js'
import { createFixture, createToolCallReply, parseJsonLines } from '../support/fixture.js'
import { startProvider } from '../support/provider.js'

const createErrorReply = (status, message, headers) => ({ status, body: { error: { message } }, headers })
const OUTAGE = createErrorReply(503, 'Overloaded')

/** The profile `main` uses Chat Completions and falls back to `spare`, which uses Anthropic's protocol. */
async function createFallbackFixture(t, mainScript, spareScript = ['spare answer']) {
  const fixture = await createFixture(t, mainScript, { CHAT_BASE_URL: '', CHAT_MODEL: '' })
  const spare = await startProvider(spareScript)
  t.after(() => spare.close())
  const configureProfiles = (mainSettings, spareSettings) =>
    fixture.configure('config.yaml', {
      model: 'main',
      profiles: {
        main: {
          baseURL: fixture.provider.url,
          apiKey: fixture.env.CHAT_API_KEY,
          model: 'a',
          retries: 0,
          fallback: 'spare',
          ...mainSettings,
        },
        spare: { baseURL: spare.url, model: 'b', api: 'anthropic', retries: 0, ...spareSettings },
      },
    })
  configureProfiles()
  return { fixture, spare, configureProfiles }
}

test('after an outage in mid-turn, the fallback continues the conversation without repeating a call', async (t) => {
  const { fixture, spare } = await createFallbackFixture(t, [createToolCallReply('glob', { pattern: '*' }), OUTAGE])
  const { code, stdout, stderr } = await fixture.run(['-s', 'x', 'go'])
  assert.deepEqual([code, stdout], [0, 'spare answer\n'])
  assert.match(stderr, /HTTP 503.*Falling back from main\/a to spare\/b\. Run \/model main\/a to return/)
  assert.equal(spare.requests[0].body.messages.at(-1).content[0].type, 'tool_result')
  assert.equal(JSON.parse((await fixture.run(['-s', 'x', '--json', '/state'])).stdout).model, 'b')
})

for (const [cause, reply, expectedCode] of [
  ['a rate limit', createErrorReply(429, 'Rate limit reached'), 0],
  ['an exhausted quota', createErrorReply(429, 'insufficient_quota'), 0],
  ['a broken stream', { text: 'half an answer', cut: 2 }, 0],
  ['a refusal', { text: 'No.', finish: 'refusal' }, 4],
  ['a content filter', createErrorReply(403, 'Request blocked'), 3],
  ['a bad request', createErrorReply(400, 'Invalid value'), 3],
  ['a rejected API key', createErrorReply(401, 'Incorrect API key'), 3],
]) {
  test(`${cause} ${expectedCode === 0 ? 'uses' : 'does not use'} the fallback`, async (t) => {
    const { fixture, spare } = await createFallbackFixture(t, [reply])
    const { code, stderr } = await fixture.run(['go'])
    assert.deepEqual([code, spare.requests.length], [expectedCode, expectedCode === 0 ? 1 : 0], stderr)
  })
}

test('an unreachable server uses the fallback, which gets the schema in its own protocol', async (t) => {
  const { fixture, spare } = await createFallbackFixture(t, [], ['{"age":3}'])
  fixture.provider.close()
  const { stdout, stderr } = await fixture.run(['--schema', 'age int', 'go'])
  assert.equal(stdout, '{"age":3}\n', stderr)
  assert.deepEqual(spare.requests[0].body.output_config.format.schema.required, ['age'])
  assert.doesNotMatch(stderr, /response_format/)
})

test('the fallback does not continue text that was already printed', async (t) => {
  const { fixture, spare } = await createFallbackFixture(t, [{ text: 'half an answer', pieces: 2, cut: 3 }])
  const { code } = await fixture.run(['--stream', 'go'])
  assert.deepEqual([code, spare.requests.length], [3, 0])
})

test('a cycle of fallbacks tries each model once, and an invalid fallback is rejected before any request', async (t) => {
  const { fixture, spare, configureProfiles } = await createFallbackFixture(t, [OUTAGE], [OUTAGE])
  configureProfiles({}, { fallback: 'main' })
  assert.deepEqual([(await fixture.run(['go'])).code, fixture.requests.length, spare.requests.length], [3, 1, 1])
  configureProfiles({}, { model: undefined })
  const { code, stderr } = await fixture.run(['go'])
  assert.deepEqual([code, fixture.requests.length], [2, 1])
  assert.match(stderr, /Invalid profiles\.main\.fallback "spare": .*no default model/)
})

test('rows name the model that answered, and are resent once that model is no longer the fallback', async (t) => {
  const { fixture, spare, configureProfiles } = await createFallbackFixture(t, ['main answer', OUTAGE, 'main answer'])
  const runJob = async () =>
    parseJsonLines((await fixture.run(['-s', 'job', '--each', '-j', '1', 'go'], { input: '1\n2\n3\n' })).stdout)
  const expectedRows = [
    { input: '1', output: 'main answer', model: 'main/a' },
    { input: '2', output: 'spare answer', model: 'spare/b' },
    { input: '3', output: 'spare answer', model: 'spare/b' },
  ]
  assert.deepEqual(await runJob(), expectedRows)
  assert.deepEqual(await runJob(), expectedRows)
  assert.deepEqual([fixture.requests.length, spare.requests.length], [2, 2])
  const { days } = JSON.parse((await fixture.run(['--json', '/usage', '1'])).stdout)
  assert.deepEqual(
    days.map(({ model }) => model),
    ['a', 'b'],
  )

  configureProfiles({ fallback: undefined })
  assert.deepEqual(
    await runJob(),
    expectedRows.map(({ input }) => ({ input, output: 'main answer' })),
  )
  assert.equal(fixture.requests.length, 4)
})

test('--batch replaces the stored answer of a former fallback', async (t) => {
  const { fixture, configureProfiles } = await createFallbackFixture(t, [OUTAGE, 'main answer'])
  addBatchApi(fixture.provider)
  const runJob = (...flags) =>
    fixture.run(['-s', 'job', '-t', 'none', '--each', '--raw', ...flags, 'go'], { input: '1' })
  assert.equal((await runJob()).stdout, 'spare answer\n')
  configureProfiles({ fallback: undefined })
  const { stdout, stderr } = await runJob('--batch')
  assert.equal(stdout, 'main answer\n', stderr)
})

test('a CSV has a column for the model that answered', async (t) => {
  const { fixture } = await createFallbackFixture(t, [OUTAGE])
  const { stdout, stderr } = await fixture.run(['--each', '--by', 'csv', 'go'], { input: 'id,text\n1,a\n' })
  assert.equal(stdout, 'id,text,answer,answered_by,error\n1,a,spare answer,spare/b,\n', stderr)
})
