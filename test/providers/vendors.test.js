// Tests each vendor's protocol deviations against a mock that reproduces that vendor's responses and errors.

import assert from 'node:assert/strict'
import { execFileSync } from 'node:child_process'
import { once } from 'node:events'
import { readFileSync } from 'node:fs'
import { createServer } from 'node:https'
import test from 'node:test'
import {
  createFixture,
  createHttpErrorReply,
  createToolCallReply,
  parseJsonLines,
  SKIP_ON_BINARY,
} from '../support/fixture.js'
import { PNG } from '../support/samples.js'
import { createBadRequestReply, createVendorFixture, runAndGetUsage } from '../support/vendor.js'

const PDF = '%PDF-1.4\n\xff\n'
const createChunk = (delta, finish_reason, extraFields) => ({
  choices: [{ index: 0, delta, finish_reason }],
  ...extraFields,
})
const createFinishReply = (reason, extraFields) => ({
  events: [createChunk({ content: 'part' }, reason, extraFields), '[DONE]'],
})

test('a finish reason with a suffix is parsed, and an unknown reason is an error', async (t) => {
  const createResponsesReply = (extraFields) => ({
    events: [
      {
        type: 'response.completed',
        response: { output: [{ type: 'message', role: 'assistant', content: [{ text: 'part' }] }], ...extraFields },
      },
    ],
  })
  const createMessagesReply = (stop_reason) => ({
    status: 200,
    body: { content: [{ type: 'text', text: 'part' }], stop_reason },
  })
  const cases = [
    ['gemini', createFinishReply('content_filter: RECITATION'), 4, /refused.*RECITATION/],
    ['gemini', createFinishReply('function_call_filter: MALFORMED_FUNCTION_CALL'), 4, /Unknown stop reason.*MALFORMED/],
    ['gemini', createFinishReply('MAX_TOKENS'), 4, /truncated by the model.s output limit/],
    ['gemini', createFinishReply('STOP'), 0, /^$/],
    ['anthropic', createMessagesReply('new_reason'), 4, /Unknown stop reason "new_reason"/],
    ['openai', createResponsesReply({ status: 'cancelled' }), 4, /Unknown stop reason "cancelled"/],
    [
      'openai',
      createResponsesReply({ status: 'incomplete', incomplete_details: { reason: 'other' } }),
      4,
      /Unknown stop reason/,
    ],
  ]
  for (const [vendor, reply, code, message] of cases) {
    const run = await (await createVendorFixture(t, vendor, [reply])).run(['hi'])
    assert.equal(run.code, code, run.stderr)
    assert.match(run.stderr, message)
  }
})

test("a PDF uses the vendor's content part type, and is preserved when the vendor changes", async (t) => {
  for (const [vendor, type] of [
    ['gemini', 'image_url'],
    ['mistral', 'document_url'],
    ['openrouter', 'file'],
  ]) {
    const fixture = await createVendorFixture(t, vendor)
    fixture.write('a.pdf', PDF, 'latin1')
    await fixture.run(['-f', 'a.pdf', 'read'])
    assert.equal(fixture.requests[0].body.messages[1].content[0].type, type)
    await fixture.run(['-c', '-m', 'anthropic', 'again'])
    assert.equal(fixture.requests[1].body.messages[0].content[0].type, 'document')
  }
})

test("Gemini's retry delay is read from the response body", async (t) => {
  const createRateLimitReply = (retryDelay) => ({
    status: 429,
    body: [{ error: { message: 'You exceeded your current quota', details: [{ retryDelay }] } }],
  })
  const fixture = await createVendorFixture(t, 'gemini', [
    createRateLimitReply('0.2s'),
    'ok',
    createRateLimitReply('3600s'),
  ])
  assert.match((await fixture.run(['hi'])).stderr, /Retry 1 of 3 in 0.2 s/)
  assert.match((await fixture.run(['hi'])).stderr, /retry delay of 60 minutes/)
})

test('an API key or quota error with status 400 aborts --each, and a moderation error does not', async (t) => {
  const rows = 'a\nbad\nc\nd\n'
  for (const [vendor, message] of [
    ['gemini', 'API key not valid. Please pass a valid API key.'],
    ['anthropic', 'Your credit balance is too low to access the Anthropic API.'],
  ]) {
    const fixture = await createVendorFixture(t, vendor, [createBadRequestReply(message)])
    assert.deepEqual(
      [(await fixture.run(['--each', '-j1', 'x'], { input: rows })).code, fixture.requests.length],
      [3, 1],
    )
  }
  const moderationError = createHttpErrorReply(403, {
    message: 'This model requires moderation. Your input was flagged for "violence"',
  })
  const fixture = await createVendorFixture(t, 'openrouter', ({ raw }) =>
    raw.includes('\\nbad\\n') ? moderationError : 'ok',
  )
  const run = await fixture.run(['--each', 'x'], { input: rows })
  assert.deepEqual(
    parseJsonLines(run.stdout).map(({ output }) => output),
    ['ok', undefined, 'ok', 'ok'],
  )
  assert.doesNotMatch(run.stdout, /Check the API key/)
})

test('usage includes reasoning tokens derived from the total, cache writes and reported costs', async (t) => {
  const tokenCounts = {
    prompt_tokens: 9,
    completion_tokens: 1,
    total_tokens: 300,
    prompt_tokens_details: { cache_write_tokens: 4 },
  }
  const geminiUsage = await runAndGetUsage(
    await createVendorFixture(t, 'gemini', [createFinishReply('stop', { usage: tokenCounts })]),
  )
  assert.deepEqual([geminiUsage.output, geminiUsage.cacheWrite], [291, 4])
  const output = [{ type: 'message', role: 'assistant', content: [{ text: 'ok' }] }]
  const usage = { input_tokens: 9, output_tokens: 1, cost_in_usd_ticks: 5e9 }
  const xaiFixture = await createVendorFixture(t, 'xai', [
    { status: 200, body: { status: 'completed', output, usage } },
  ])
  assert.equal((await runAndGetUsage(xaiFixture)).cost, 0.5)
  assert.equal(xaiFixture.requests[0].api, 'responses')
})

test('commentary is excluded from a streamed answer', async (t) => {
  const createMessageEvents = (phase, text) => {
    const item = { type: 'message', role: 'assistant', phase, content: [{ type: 'output_text', text }] }
    return [
      { type: 'response.output_item.added', item },
      { type: 'response.output_text.delta', delta: text },
      { type: 'response.output_item.done', item },
    ]
  }
  const events = [
    ...createMessageEvents('commentary', 'Let me see.'),
    ...createMessageEvents('final_answer', '42'),
    { type: 'response.completed', response: {} },
  ]
  const fixture = await createVendorFixture(t, 'openai', [{ events }])
  for (const flags of [[], ['--stream']]) assert.equal((await fixture.run([...flags, 'hi'])).stdout, '42\n')
})

test('the catalog adapts a request to its model, including after a model change', async (t) => {
  const fixture = await createVendorFixture(t, 'azure/gpt-6.1-terra')
  const getLastBody = () => fixture.requests.at(-1).body
  await fixture.run(['--think', 'high', '--set', 'top_p=0.5', 'hi'])
  assert.deepEqual([getLastBody().include.length, getLastBody().reasoning.effort], [1, 'high'])
  const run = await fixture.run(['-c', '-m', 'gpt-4.1', 'hi'])
  assert.deepEqual([getLastBody().include, getLastBody().reasoning, getLastBody().top_p], [undefined, undefined, 0.5])
  assert.match(run.stderr, /does not support thinking/)
  assert.doesNotMatch(fixture.requests[1].raw, /prompt_cache_breakpoint/)
  assert.match(getLastBody().instructions, /assistant in a terminal/)

  const thinkingOffRun = await fixture.run(['-m', 'anthropic', '--think', 'off', 'hi'])
  assert.deepEqual(
    [getLastBody().thinking.type, getLastBody().output_config.effort, getLastBody().max_tokens],
    ['adaptive', 'low', 128_000],
  )
  assert.match(thinkingOffRun.stderr, /does not support the thinking level off\. Using low/)
  await fixture.run(['-c', '-m', 'claude-haiku-4-5', 'hi'])
  assert.deepEqual(
    [getLastBody().thinking, getLastBody().output_config, getLastBody().max_tokens],
    [{ type: 'enabled', budget_tokens: 4096 }, undefined, 64_000],
  )
})

test("Groq's tool_use_failed error and a 503 that mentions a grammar are retried", async (t) => {
  const toolUseError = createHttpErrorReply(400, {
    code: 'tool_use_failed',
    message: 'Failed to call a function.',
    failed_generation: '<function=x>',
  })
  const fixture = await createVendorFixture(t, 'groq', [
    toolUseError,
    createHttpErrorReply(503, { message: 'grammar workers are busy' }),
    'ok',
  ])
  assert.equal((await fixture.run(['hi'])).stdout, 'ok\n')
})

test('Zen models are routed to their protocols, and Bedrock and gateways receive their credentials', async (t) => {
  const fixture = await createVendorFixture(t, 'opencode')
  for (const model of ['grok-9', 'muse-spark-1.3', 'qwen3.6-plus', 'qwen3.8-max'])
    await fixture.run(['-m', model, 'hi'])
  assert.deepEqual(
    fixture.requests.map(({ api }) => api),
    ['responses', 'responses', 'anthropic', 'chat'],
  )

  const unconfiguredFixture = await createFixture(t, ['ok'], { CHAT_BASE_URL: '', CHAT_MODEL: '' })
  const { origin } = new URL(unconfiguredFixture.provider.url)
  await unconfiguredFixture.run(['hi'], { env: { ANTHROPIC_AUTH_TOKEN: 'token-123456', ANTHROPIC_BASE_URL: origin } })
  await unconfiguredFixture.run(['hi'], {
    env: { AWS_BEARER_TOKEN_BEDROCK: 'bedrock-123456', AWS_ENDPOINT_URL_BEDROCK_RUNTIME: origin },
  })
  assert.deepEqual(
    unconfiguredFixture.requests.map(({ url, headers }) => [url, headers.authorization, headers['x-api-key']]),
    [
      ['/v1/messages', 'Bearer token-123456', undefined],
      ['/anthropic/v1/messages', undefined, 'bedrock-123456'],
    ],
  )
  const doctorRun = await unconfiguredFixture.run(['-m', 'bedrock', '/doctor'], { env: { AWS_REGION: 'eu-west-1' } })
  assert.match(doctorRun.stdout, /https:\/\/bedrock-runtime\.eu-west-1\.amazonaws\.com\/anthropic\/v1/)
})

test('Zen has a base path per protocol, and its Gemini models are rejected before a request', async (t) => {
  const fixture = await createVendorFixture(t, 'opencode')
  const baseURL = fixture.provider.url.replace('/v1', '/inference/openai/v1')
  fixture.configure('config.yaml', { profiles: { opencode: { baseURL, apiKey: 'key-0123456789' } } })
  for (const model of ['claude-haiku-5-5', 'gpt-6-luna', 'glm-5.3']) await fixture.run(['-m', model, 'hi'])
  const { code, stderr } = await fixture.run(['-m', 'gemini-4-neon', 'hi'])
  assert.deepEqual([code, /only through Google's generateContent protocol/.test(stderr)], [2, true])
  fixture.provider.script = [{ status: 200, body: { data: [{ id: 'glm-5.3' }] } }]
  await fixture.run(['/doctor'])
  assert.deepEqual(
    fixture.requests.slice(0, 4).map(({ url }) => url.split('?')[0]),
    [
      '/inference/anthropic/v1/messages',
      '/inference/openai/v1/responses',
      '/inference/openai/v1/chat/completions',
      '/inference/v1/models',
    ],
  )
})

test('the catalog omits models that are shut down or use an unsupported protocol', () => {
  const listModels = (vendor) =>
    Object.keys(JSON.parse(readFileSync(new URL(`../../catalogue/${vendor}.json`, import.meta.url))))
  assert.deepEqual(
    listModels('openai').filter((name) => name.startsWith('gpt-4')),
    [],
  )
  assert.deepEqual(
    listModels('opencode').filter((name) => name.startsWith('gemini-')),
    [],
  )
})

test("the manual's Vertex recipe renews its token on a 401, and its flex recipe costs half", async (t) => {
  const manual = readFileSync(new URL('../../docs/providers.md', import.meta.url), 'utf8')
  const extractRecipe = (name) => new RegExp(`\`\`\`yaml\\n(profiles:\\n  ${name}:[^\`]*)`).exec(manual)[1]
  const fixture = await createFixture(t, ({ headers }, index) =>
    index === 0
      ? createToolCallReply('glob', { pattern: '*' })
      : headers.authorization === 'Bearer token-number-2'
        ? 'ok'
        : createHttpErrorReply(401, { message: 'expired' }),
  )
  fixture.write(
    'bin/gcloud',
    `#!/bin/sh\necho >> ${fixture.home}/count; echo token-number-$(wc -l < ${fixture.home}/count | tr -d ' ')`,
    { mode: 0o755 },
  )
  fixture.configure(
    'config.yaml',
    extractRecipe('vertex').replace('https://aiplatform.googleapis.com', new URL(fixture.provider.url).origin),
  )
  const run = await fixture.run(['-m', 'vertex', 'hi'], {
    env: { PATH: `${fixture.cwd}/bin:${fixture.env.PATH}`, GOOGLE_CLOUD_PROJECT: 'mine' },
  })
  assert.deepEqual([run.stdout, fixture.requests.length], ['ok\n', 3])
  assert.match(fixture.requests[2].url, /projects\/mine\/locations\/global\/endpoints\/openapi\/chat\/completions$/)

  fixture.provider.script = [{ text: 'ok', usage: { input: 100_000, output: 0 } }]
  fixture.configure('config.yaml', extractRecipe('flex'))
  Object.assign(fixture.env, { OPENAI_API_KEY: 'key-123456', OPENAI_BASE_URL: fixture.provider.url })
  assert.deepEqual(
    [(await runAndGetUsage(fixture, '-m', 'openai')).cost, (await runAndGetUsage(fixture, '-m', 'flex')).cost],
    [0.1, 0.05],
  )
  assert.equal(fixture.requests.at(-1).body.service_tier, 'flex')
})

test('Ollama and llama.cpp report their context window, and a truncated prompt exits with 4', async (t) => {
  let reportedTokens = 2051
  let isLoaded = false
  const createOllamaReply = ({ url }) => {
    if (url === '/props') return { status: 200, body: { default_generation_settings: { n_ctx: 1234 } } }
    if (url === '/api/ps')
      return { status: 200, body: { models: isLoaded ? [{ name: 'm:latest', context_length: 4096 }] : [] } }
    isLoaded = true
    return { text: 'ok', usage: { input: reportedTokens } }
  }
  const fixture = await createVendorFixture(t, 'ollama/m', createOllamaReply)
  const runWithInput = (input) => fixture.run(['-t', 'none', '--system', '', 'sum up'], { input })
  const truncatedRun = await runWithInput('汉'.repeat(4000))
  assert.deepEqual(
    [
      truncatedRun.code,
      truncatedRun.stdout,
      /prompt to 2051 tokens \(context window: 4096\)/.test(truncatedRun.stderr),
    ],
    [4, '', true],
  )
  assert.match((await runWithInput('汉'.repeat(8000))).stderr, /too large for m/)
  reportedTokens = 512
  assert.equal((await runWithInput('word '.repeat(400))).code, 0)
  const events = parseJsonLines((await fixture.run(['--json', '-m', 'llamacpp/m', 'hi'])).stdout)
  assert.equal(events.find(({ type }) => type === 'turn.end').window, 1234)
})

test('a private CA is loaded from SSL_CERT_FILE, and the certificate error suggests that variable', async (t) => {
  const fixture = await createFixture(t)
  const subject = ['-subj', '/CN=localhost', '-addext', 'subjectAltName=IP:127.0.0.1']
  const files = ['-keyout', 'key.pem', '-out', 'cert.pem']
  execFileSync('openssl', ['req', '-x509', '-newkey', 'rsa:2048', '-nodes', ...subject, ...files], {
    cwd: fixture.cwd,
    stdio: 'ignore',
  })
  const reply = JSON.stringify({ choices: [{ message: { content: 'ok' }, finish_reason: 'stop' }] })
  const server = createServer({ key: fixture.read('key.pem'), cert: fixture.read('cert.pem') }, (_, response) =>
    response.end(reply),
  )
  await once(server.listen(0, '127.0.0.1'), 'listening')
  t.after(() => server.close().closeAllConnections())
  fixture.env.CHAT_BASE_URL = `https://127.0.0.1:${server.address().port}/v1`
  assert.match((await fixture.run(['hi'])).stderr, /self.signed.*SSL_CERT_FILE/)
  assert.equal((await fixture.run(['hi'], { env: { SSL_CERT_FILE: 'cert.pem' } })).stdout, 'ok\n')
  assert.match(
    (await fixture.run(['hi'], { env: { SSL_CERT_FILE: 'none.pem' } })).stderr,
    /none\.pem, which does not exist/,
  )
})

test('a loopback server bypasses the proxy in every address notation', async (t) => {
  const [fixture, proxy] = [await createFixture(t), await createFixture(t)]
  for (const host of ['0.0.0.0', '[::ffff:127.0.0.1]']) {
    const env = {
      HTTP_PROXY: new URL(proxy.provider.url).origin,
      CHAT_BASE_URL: fixture.provider.url.replace('127.0.0.1', host),
    }
    await fixture.run(['hi'], { env })
  }
  assert.deepEqual([fixture.requests.length > 0, proxy.requests.length], [true, 0])
})

test('an image is never sent to a model that the catalog lists as text-only', async (t) => {
  const fixture = await createVendorFixture(t, 'groq')
  fixture.write('a.png', PNG)
  const run = await fixture.run(['-f', 'a.png', 'what is this'])
  assert.deepEqual([run.code, fixture.requests.length, /supports only text/.test(run.stderr)], [3, 0, true])
})

test('on macOS, command output uses a socket instead of a FIFO, and preserves its order', SKIP_ON_BINARY, async (t) => {
  const command =
    'test -p /dev/stdout && echo FIFO; echo one; echo two >&2; head -c 20000 /dev/zero | tr "\\0" x; echo; echo end; sleep 30 &'
  const fixture = await createFixture(t, [createToolCallReply('bash', { command }), 'ok'])
  const preload = fixture.write('darwin.cjs', 'Object.defineProperty(process, "platform", { value: "darwin" })')
  await fixture.run(['-y', 'go'], { env: { NODE_OPTIONS: `--require ${preload}` } })
  assert.match(fixture.getToolResults()[0], /^one\ntwo\nx{20000}\nend/)
})
