// A request that the provider rejects is repaired, or the turn fails with a hint. The conversation remains usable.

import assert from 'node:assert/strict'
import test from 'node:test'
import { createFixture, createHttpErrorReply, createToolCallReply, PROTOCOLS } from '../support/fixture.js'
import { PNG } from '../support/samples.js'
import { createBadRequestReply, createVendorFixture } from '../support/vendor.js'

const createRejectingScript =
  (pattern, error, defaultReply = 'ok') =>
  ({ raw }) =>
    pattern.test(raw) ? error : defaultReply
const countRepairs = (fixture) =>
  fixture.readJournal().filter(({ reason }) => reason === 'mend' || reason === 'remove').length
const PNG_BASE64_PATTERN = /iVBOR/
const IMAGE_TOO_LARGE_ERROR = createBadRequestReply(
  'messages.0.content.0.image.source.base64.data: At least one of the image dimensions exceed max allowed size: 8000 pixels',
)

for (const api of PROTOCOLS) {
  test(`${api}: a rejected image or PDF fails its turn with a hint, and the next turn succeeds`, async (t) => {
    for (const [file, content, pattern, error] of [
      ['a.png', PNG, PNG_BASE64_PATTERN, IMAGE_TOO_LARGE_ERROR],
      ['a.pdf', '%PDF-1.4\n', /application\/pdf/, createBadRequestReply('Invalid content part type: file')],
    ]) {
      const fixture = await createFixture(t, createRejectingScript(pattern, error), { CHAT_API: api })
      fixture.write(file, content)
      const firstRun = await fixture.run(['-f', file, 'what is this'])
      assert.deepEqual([firstRun.code, firstRun.stdout, fixture.requests.length], [3, '', 1])
      assert.match(firstRun.stderr, /rejected the (image|PDF) in your message.*-m MODEL/)
      assert.doesNotMatch(firstRun.stderr, /retries the request/)
      assert.equal((await fixture.run(['/continue'])).code, 3)
      const nextRun = await fixture.run(['-c', 'something else'])
      assert.deepEqual([nextRun.stdout, countRepairs(fixture), /were removed/.test(nextRun.stderr)], ['ok\n', 1, true])
      assert.match(fixture.requests.at(-1).raw, /say that you have not seen it/)
    }
  })

  test(`${api}: a rejected image in a tool result is replaced with a note, and the turn continues`, async (t) => {
    const script = ({ raw }, index) =>
      index === 0
        ? createToolCallReply('read', { path: 'a.png' })
        : PNG_BASE64_PATTERN.test(raw)
          ? IMAGE_TOO_LARGE_ERROR
          : 'ok'
    const fixture = await createFixture(t, script, { CHAT_API: api })
    fixture.write('a.png', PNG)
    const run = await fixture.run(['look at a.png'])
    assert.deepEqual(
      [run.stdout, /removed from the request/.test(run.stderr), fixture.requests.at(-1).fault],
      ['ok\n', true, undefined],
    )
  })
}

test('an earlier image is retained if the new one is rejected, and removed if the image count is the cause', async (t) => {
  const fixture = await createFixture(t, ['ok', IMAGE_TOO_LARGE_ERROR], { CHAT_API: 'anthropic' })
  fixture.write('a.png', PNG)
  await fixture.run(['-f', 'a.png', 'one'])
  assert.deepEqual([(await fixture.run(['-c', '-f', 'a.png', 'two'])).code, countRepairs(fixture)], [3, 0])
  const tooManyImagesError = createBadRequestReply(
    'At least one of the image dimensions exceed max allowed size for many-image requests: 2000 pixels',
  )
  fixture.provider.script = createRejectingScript(/iVBOR.*iVBOR/, tooManyImagesError)
  assert.equal((await fixture.run(['/continue'])).stdout, 'ok\n')
  assert.match(JSON.stringify(fixture.requests.at(-1).body.messages.at(-1)), PNG_BASE64_PATTERN)
})

test('default request fields are removed when rejected, once for all rows', async (t) => {
  const cases = [
    [
      'chat',
      /stream_options/,
      createHttpErrorReply(422, {
        message: { detail: [{ type: 'extra_forbidden', loc: ['body', 'stream_options'] }] },
      }),
    ],
    [
      'responses',
      /"include"/,
      createBadRequestReply('Encrypted content is not supported with this model.', { param: 'include' }),
    ],
    ['responses', /"store"/, createBadRequestReply('Unknown name "store": Cannot find field.')],
    ['anthropic', /cache_control/, createBadRequestReply('system.0.cache_control: Extra inputs are not permitted')],
    [
      'anthropic',
      /32000/,
      createBadRequestReply('max_tokens: 32000 > 8192, which is the maximum allowed number of output tokens'),
    ],
    ['chat', /"tools"/, createBadRequestReply('m does not support tools')],
  ]
  for (const [api, pattern, error] of cases) {
    const fixture = await createFixture(t, createRejectingScript(pattern, error), { CHAT_API: api })
    const run = await fixture.run(['--each', '-j1', '--raw', 'x'], { input: 'a\nb\nc\n' })
    assert.deepEqual(
      [run.stdout, fixture.requests.length, run.stderr.split('\n').length],
      ['ok\nok\nok\n', 4, 2],
      run.stderr,
    )
    await fixture.run(['hi'])
    assert.deepEqual([(await fixture.run(['-c', 'more'])).stderr, countRepairs(fixture)], ['', 1])
  }
})

test('a rejected user-defined field is retained, and the error explains how to remove it', async (t) => {
  const fixture = await createVendorFixture(
    t,
    'anthropic',
    createRejectingScript(/temperature/, createBadRequestReply('`temperature` is deprecated for this model.')),
  )
  const run = await fixture.run(['--think', 'high', '--set', 'temperature=0', 'hi'])
  assert.deepEqual([run.code, fixture.requests.length, countRepairs(fixture)], [3, 1, 0])
  const [, fixCommand] = /You set the field temperature\. Remove it with: (.*)/.exec(run.stderr)
  assert.equal((await fixture.shell(fixCommand)).stdout, 'ok\n')

  const profileFixture = await createVendorFixture(t, 'gemini', [createBadRequestReply('Unknown name "store"')], {
    body: { store: false },
  })
  assert.match((await profileFixture.run(['hi'])).stderr, /profiles\.gemini\.body/)
})

test('a rejected thinking level falls back to the default', async (t) => {
  const cases = [
    ['chat', /reasoning_effort/, "Unsupported value: 'reasoning_effort' does not support 'none' with this model."],
    ['responses', /"effort"/, "Unsupported parameter: 'reasoning.effort' is not supported with this model."],
    ['anthropic', /"thinking"/, '"thinking.type.disabled" is not supported for this model.'],
  ]
  for (const [api, pattern, message] of cases) {
    const fixture = await createFixture(t, createRejectingScript(pattern, createBadRequestReply(message)), {
      CHAT_API: api,
    })
    const run = await fixture.run(['--think', 'off', 'hi'])
    assert.deepEqual([run.stdout, /rejected the thinking level off/.test(run.stderr)], ['ok\n', true], run.stderr)
    assert.equal((await fixture.run(['/think'])).stdout, 'default\n')
  }
})

test('a filler reply is inserted between consecutive user messages if the server requires alternating roles', async (t) => {
  const alternationError = createBadRequestReply('Conversation roles must alternate user/assistant/user/assistant/...')
  const fixture = await createFixture(t, ({ body }, index) => {
    if (index === 0) return createHttpErrorReply(401, { message: 'no' })
    return /user,user/.test(body.messages.map(({ role }) => role).join()) ? alternationError : 'ok'
  })
  await fixture.run(['one'])
  assert.equal((await fixture.run(['-c', 'two'])).stdout, 'ok\n')
  await fixture.run(['/undo'])
  assert.doesNotMatch((await fixture.run(['/state'])).stdout, /"two"/)
})

test('unsupported fields from another model are removed, and missing required fields are added', async (t) => {
  const unsupportedFieldError = createBadRequestReply("'messages.2' : property 'reasoning_content' is unsupported")
  const fixture = await createFixture(
    t,
    createRejectingScript(/reasoning_content/, unsupportedFieldError, { text: 'ok', reasoning: 'hm' }),
  )
  await fixture.run(['one'])
  assert.equal((await fixture.run(['-c', '-m', 'other', 'two'])).stdout, 'ok\n')

  const missingSignatureError = createBadRequestReply(
    'Function call is missing a thought_signature in functionCall parts.',
  )
  const geminiFixture = await createVendorFixture(t, 'gemini', ({ raw }, index) =>
    index === 0
      ? createToolCallReply('glob', { pattern: '*' })
      : /thought_signature/.test(raw)
        ? 'ok'
        : missingSignatureError,
  )
  assert.equal((await geminiFixture.run(['list'])).stdout, 'ok\n')
})

test('a gateway without the Responses API falls back to Chat Completions for the whole conversation', async (t) => {
  const script = ({ api }) => (api === 'responses' ? { status: 404, body: { detail: 'Not Found' } } : 'ok')
  const fixture = await createVendorFixture(t, 'openai', script)
  const run = await fixture.run(['hi'])
  assert.deepEqual([run.stdout, /no Responses API/.test(run.stderr)], ['ok\n', true])
  await fixture.run(['-c', 'more'])
  assert.deepEqual(
    fixture.requests.map(({ api }) => api),
    ['responses', 'chat', 'chat'],
  )
  assert.deepEqual(
    fixture.requests[2].body.messages.map(({ role }) => role),
    ['system', 'user', 'assistant', 'user'],
  )
})

test("a gateway's context overflow error triggers compaction", async (t) => {
  const longText = 'words '.repeat(500)
  const fixture = await createFixture(t, [
    longText,
    longText,
    createBadRequestReply('Input is too long for requested model.'),
    'summary',
    'ok',
  ])
  await fixture.run(['one'])
  await fixture.run(['-c', 'two'])
  assert.equal((await fixture.run(['-c', 'three'])).stdout, 'ok\n')
})

test('/continue is suggested only for recoverable HTTP errors', async (t) => {
  for (const [status, isContinueSuggested] of [
    [400, false],
    [404, false],
    [401, true],
    [402, true],
  ]) {
    const fixture = await createFixture(t, [createHttpErrorReply(status, { message: 'no' })])
    assert.equal(/\/continue/.test((await fixture.run(['hi'])).stderr), isContinueSuggested, String(status))
  }
})

test("the current message's image is retained across a provider change, a follow-up and /undo", async (t) => {
  const fixture = await createVendorFixture(t, 'anthropic', [
    createToolCallReply('glob', { pattern: '*' }),
    { text: 'A', finish: 'length' },
    'ok',
  ])
  fixture.write('a.png', PNG)
  await fixture.run(['--max-rounds', '1', 'list'])
  await fixture.run(['-c', '-f', 'a.png', 'what is this'])
  const textOnlyRun = await fixture.run(['-m', 'groq', '/continue'])
  assert.deepEqual(
    [textOnlyRun.code, /rejected the image/.test(textOnlyRun.stderr), fixture.requests.length],
    [3, true, 2],
  )
  assert.equal((await fixture.run(['-c', 'something else'])).stdout, 'ok\n')
  await fixture.run(['/undo'])
  await fixture.run(['-m', 'anthropic', '/retry'])
  assert.match(fixture.requests.at(-1).raw, PNG_BASE64_PATTERN)
})

test('an error that only mentions or quotes a keyword removes no content', async (t) => {
  const validationDetail = {
    type: 'extra_forbidden',
    loc: ['body', 'messages', 2, 'reasoning_content'],
    input: 'An image of a rate limiter.',
  }
  const errors = [
    [createHttpErrorReply(404, { message: 'model "llama3.2-vision" not found' }), ''],
    [createHttpErrorReply(500, { message: 'Internal error while processing image. Please retry.' }), 'ok\n'],
    [{ status: 422, body: { message: { detail: [validationDetail] } } }, 'ok\n'],
  ]
  for (const [error, stdout] of errors) {
    const fixture = await createFixture(t, [{ text: 'seen', reasoning: 'hm' }, error, 'ok'])
    fixture.write('a.png', PNG)
    await fixture.run(['-f', 'a.png', 'one'])
    assert.equal((await fixture.run(['-c', 'two'])).stdout, stdout)
    assert.match((await fixture.run(['/state'])).stdout, PNG_BASE64_PATTERN)
  }
})

test('a rejected message does not block the next one, and is restored if it did not cause the error', async (t) => {
  const fixture = await createFixture(
    t,
    createRejectingScript(/forbidden words/, createBadRequestReply('Filtered by the content management policy.')),
  )
  assert.equal((await fixture.run(['forbidden words'])).code, 3)
  assert.match((await fixture.run(['-c', 'more forbidden words'])).stderr, /removed content was restored/)
  assert.match((await fixture.run(['/state'])).stdout, /"forbidden words"/)
  const nextRun = await fixture.run(['-c', 'harmless'])
  assert.deepEqual([nextRun.stdout, /unanswered message was removed/.test(nextRun.stderr)], ['ok\n', true])
})

test('a summary request is also repaired, and max_tokens is reduced when only the input fits', async (t) => {
  const fixture = await createFixture(t, ['words '.repeat(500)])
  await fixture.run(['one'])
  await fixture.run(['-c', 'two'])
  fixture.provider.script = createRejectingScript(
    /stream_options/,
    createBadRequestReply('Unknown parameter: stream_options'),
  )
  assert.match((await fixture.run(['/compact'])).stderr, /Compacted/)

  const contextLimitError = createBadRequestReply(
    'input length and `max_tokens` exceed context limit: 150000 + 64000 > 200000',
  )
  const claudeFixture = await createVendorFixture(
    t,
    'anthropic/claude-haiku-4-5',
    createRejectingScript(/64000/, contextLimitError),
  )
  assert.deepEqual(
    [(await claudeFixture.run(['hi'])).stdout, claudeFixture.requests[1].body.max_tokens],
    ['ok\n', 50_000],
  )
})

test('a user-defined cache_control is not removed when rejected', async (t) => {
  const fixture = await createVendorFixture(t, 'anthropic', [
    createBadRequestReply("cache_control.ttl: Input should be '5m' or '1h'"),
  ])
  assert.match((await fixture.run(['--set', 'cache_control.ttl="2h"', 'hi'])).stderr, /You set the field cache_control/)
})
