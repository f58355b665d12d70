import '../support/commonjs-globals.js'
import assert from 'node:assert/strict'
import { spawnSync } from 'node:child_process'
import { createHash } from 'node:crypto'
import { readdirSync, readFileSync, symlinkSync } from 'node:fs'
import { join } from 'node:path'
import { Readable } from 'node:stream'
import test from 'node:test'
import * as fc from 'fast-check'
import { protocols } from '../../src/protocols/protocols.ts'
import { readReply } from '../../src/providers/client.ts'
import { chunkSizesArbitrary, splitIntoChunks } from '../support/arbitraries.js'
import { createFixture, createHttpErrorReply, createToolCallReply, PROTOCOLS, projectRoot } from '../support/fixture.js'
import { PDF, PNG } from '../support/samples.js'
import { encodeReply } from '../support/wire.js'

const createDeltaChunk = (fields, finish_reason) => ({ choices: [{ delta: fields, finish_reason }] })
const createGlobCall = (fields, pattern = '*') => ({
  function: { name: 'glob', arguments: JSON.stringify({ pattern }) },
  ...fields,
})
const REASONING_AND_CALL_REPLY = {
  reasoning: 'pondering',
  text: 'Looking.',
  ...createToolCallReply('read', { path: 'a.png' }),
}

/** Streams the Chat Completions `events`, and returns the resulting assistant message from the next request. */
async function runAndGetStoredMessage(t, events) {
  const fixture = await createFixture(t, [{ events }, 'ok'])
  const run = await fixture.run(['hi'])
  if (fixture.requests.length === 1) await fixture.run(['-c', 'next'])
  return { ...run, message: fixture.requests[1].body.messages[2], box: fixture }
}

fc.configureGlobal({ seed: 2027, numRuns: 100 })

test('Azure: chunks without choices or a delta are accepted', async (t) => {
  const usage = { prompt_tokens: 7, completion_tokens: 2 }
  const { stdout, box: fixture } = await runAndGetStoredMessage(t, [
    { id: '', choices: [] },
    { choices: [{}] },
    createDeltaChunk({ content: 'hi' }, 'stop'),
    { choices: [], usage },
  ])
  assert.equal(stdout, 'hi\n')
  assert.deepEqual(fixture.readJournal().find(({ type }) => type === 'turn.end').usage, { input: 7, output: 2 })
})

test('tool calls are separated correctly in every streaming variant', async (t) => {
  const streamVariants = [
    [createGlobCall({ index: 0, id: 'a' }, 'x'), createGlobCall({ index: 0, id: 'b' }, 'y')],
    [createGlobCall({}, 'x'), createGlobCall({}, 'y')],
    [createGlobCall({ index: 3, id: 'same' }, 'x'), createGlobCall({ index: 5, id: 'same', type: null }, 'y')],
    [
      { index: 0, id: 'a', function: { arguments: '{"pattern"' } },
      { index: 1, function: { name: 'glob', arguments: { pattern: 'y' } } },
      { index: 0, id: '', function: { name: 'glob', arguments: ':"x"}' } },
    ],
  ]
  for (const callDeltas of streamVariants) {
    const { message, box: fixture } = await runAndGetStoredMessage(t, [
      ...callDeltas.map((callDelta) => createDeltaChunk({ tool_calls: [callDelta] })),
      createDeltaChunk({ tool_calls: [] }, 'stop'),
    ])
    assert.deepEqual(
      message.tool_calls.map(({ function: fn }) => fn.name + fn.arguments),
      ['glob{"pattern":"x"}', 'glob{"pattern":"y"}'],
    )
    assert.equal(fixture.getToolResults().length, 2)
  }
})

test('signatures and reasoning are replayed unchanged in their original fields', async (t) => {
  const extra_content = { google: { thought_signature: 'sig' } }
  const createReasoningDetails = (text, extraFields) => ({
    reasoning_details: [{ type: 'reasoning.text', index: 0, text, ...extraFields }],
  })
  const encryptedDetail = { type: 'reasoning.encrypted', data: 'x' }
  const { message } = await runAndGetStoredMessage(t, [
    createDeltaChunk({ reasoning: 'a', ...createReasoningDetails('a') }),
    createDeltaChunk({ reasoning: 'b', ...createReasoningDetails('b', { signature: 's' }) }),
    createDeltaChunk({ reasoning_details: [encryptedDetail], novel: 1, tool_calls: [createGlobCall({ id: 'g' })] }),
    createDeltaChunk({ tool_calls: [{ extra_content }] }, 'stop'),
  ])
  assert.deepEqual(message, {
    role: 'assistant',
    content: '',
    reasoning: 'ab',
    reasoning_details: [{ type: 'reasoning.text', index: 0, text: 'ab', signature: 's' }, encryptedDetail],
    novel: 1,
    tool_calls: [createGlobCall({ id: 'g', type: 'function', extra_content })],
  })
})

test('reasoning in tags or content parts is excluded from the answer, and a refusal is an error', async (t) => {
  const taggedChunks = ['<thi', 'nk>hm</th', 'ink>\n\nyes <think>'].map((content) => createDeltaChunk({ content }))
  assert.equal((await runAndGetStoredMessage(t, [...taggedChunks, '[DONE]'])).stdout, 'yes <think>\n')
  const parts = [
    { type: 'thinking', thinking: [{ type: 'text', text: 'hm' }] },
    { type: 'text', text: 'yes' },
  ]
  const mistralRun = await runAndGetStoredMessage(t, [createDeltaChunk({ content: parts }, 'stop')])
  assert.deepEqual([mistralRun.stdout, mistralRun.message.content], ['yes\n', parts])
  assert.match(
    (await runAndGetStoredMessage(t, [createDeltaChunk({ content: null, refusal: 'Not that' }, 'stop')])).stderr,
    /refused.*Not that/,
  )
})

test('DeepSeek gets reasoning_content on every assistant message, and Gemini a signature on converted calls', async (t) => {
  const fixture = await createFixture(t, [createToolCallReply('glob', { pattern: '*' }), 'ok'])
  const createVendorProfile = (vendor) => ({ vendor, baseURL: fixture.provider.url, model: 'm' })
  fixture.configure('config.yaml', {
    profiles: { d: createVendorProfile('deepseek'), g: createVendorProfile('gemini') },
  })
  await fixture.run(['hi'])
  await fixture.run(['-c', '-m', 'd', 'two'])
  await fixture.run(['-c', 'three'])
  const getAssistantMessages = () => fixture.requests.at(-1).body.messages.filter(({ role }) => role === 'assistant')
  assert.deepEqual(
    getAssistantMessages().map((message) => message.reasoning_content),
    ['', '', ''],
  )
  await fixture.run(['-c', '-m', 'g', 'four'])
  assert.match(JSON.stringify(getAssistantMessages()[0].tool_calls), /skip_thought_signature_validator/)
  assert.doesNotMatch(fixture.requests.at(-1).raw, /reasoning_content/)
})

for (const api of PROTOCOLS) {
  test(`${api}: streaming and non-streaming responses produce the same history, with images stored once`, async (t) => {
    const fixture = await createFixture(
      t,
      (_, index) =>
        index % 2
          ? 'seen'
          : { ...REASONING_AND_CALL_REPLY, calls: [{ ...REASONING_AND_CALL_REPLY.calls[0], id: 'c' }] },
      { CHAT_API: api },
    )
    fixture.write('a.png', PNG)
    for (const flags of [
      ['-s', 'a'],
      ['-s', 'b', '--set', 'stream=false'],
    ])
      assert.equal((await fixture.run([...flags, 'look'], { input: PNG })).stdout, 'seen\n')
    const [streamedHistory, nonStreamingResult] = [1, 3].map((index) =>
      JSON.stringify(fixture.requests[index].body.input ?? fixture.requests[index].body.messages).replace(
        /(rs|msg)_\d/g,
        '',
      ),
    )
    assert.equal(nonStreamingResult, streamedHistory)
    assert.match(streamedHistory, /pondering/)
    assert.equal(streamedHistory.split(PNG.toString('base64')).length, 3)
    assert.equal(fixture.requests[2].body.stream_options, undefined)
    assert.equal(readdirSync(join(fixture.state, 'blobs')).length, 1)
    assert.ok(!readFileSync(fixture.getJournalPath('a'), 'utf8').includes(PNG.toString('base64')))
    assert.ok((await fixture.run(['-s', 'a', '/state'])).stdout.includes(PNG.toString('base64')))
  })

  test(`${api}: a call with no arguments runs with {}, and blank text is never sent`, async (t) => {
    const fixture = await createFixture(t, [{ text: '\n', calls: [{ name: 'now', args: '' }] }, {}, {}, 'ok'], {
      CHAT_API: api,
    })
    fixture.configure(
      'tools/now.js',
      'export default { description: "x", readOnly: true, run: (args) => "got " + JSON.stringify(args) }',
    )
    assert.equal((await fixture.run(['hi'])).code, 4)
    assert.equal((await fixture.run(['-c', 'again'])).code, 0)
    assert.match(fixture.requests[2].raw, /"(arguments":"\{\}"|input":\{\}).*got \{\}/)
  })
}

test('anthropic: reasoning invalidated by an edit is dropped with a notice', async (t) => {
  const computeSignature = ({ system, tools }, previousMessages) =>
    createHash('sha256')
      .update(JSON.stringify([system, tools, previousMessages]))
      .digest('hex')
  const isStale = (body) =>
    body.messages.some(
      ({ content: [block] }, index) =>
        block.signature && block.signature !== computeSignature(body, body.messages.slice(0, index)),
    )
  const staleReasoningError = createHttpErrorReply(400, {
    message: 'thinking block is bound to a different conversation',
  })
  const fixture = await createFixture(
    t,
    ({ body }) =>
      isStale(body)
        ? staleReasoningError
        : { text: 'ok', reasoning: '', signature: computeSignature(body, body.messages) },
    { CHAT_API: 'anthropic' },
  )
  await fixture.run(['one'])
  fixture.write('AGENTS.md', 'New.')
  assert.equal((await fixture.run(['-c', 'two'])).stderr, '')
  await fixture.shell('chat /state | sed s/\\"one\\"/\\"uno\\"/ | chat /state -')
  const run = await fixture.run(['-c', 'three'])
  assert.deepEqual([run.stdout, fixture.requests.length], ['ok\n', 4])
  assert.match(run.stderr, /reasoning.*removed/)
  assert.deepEqual(
    [fixture.requests[0].headers['x-api-key'], fixture.requests[0].headers['anthropic-version']],
    ['sk-test-0123456789', '2023-06-01'],
  )
})

test('responses: an incomplete call is not executed, and a response at the output limit is truncated', async (t) => {
  const incompleteCallEvents = [
    { type: 'response.output_item.added', item: { type: 'function_call', call_id: 'c', name: 'write' } },
    { type: 'response.function_call_arguments.delta', delta: '{"path":"a","content":"he' },
    { type: 'response.completed', response: { output: [] } },
  ]
  const fixture = await createFixture(t, [{ events: incompleteCallEvents }, { text: 'cut', usage: { output: 16 } }], {
    CHAT_API: 'responses',
  })
  const run = await fixture.run(['-y', '--set', 'max_output_tokens=16', 'hi'])
  assert.equal(run.code, 4)
  assert.match(run.stderr, /incomplete tool call[\s\S]*truncated by the model.s output limit/)
  assert.deepEqual(fixture.requests[1].body, fixture.requests[0].body)
})

test('a conversation converts between all protocols, and its bodies satisfy the official SDK types', async (t) => {
  const fixture = await createFixture(t, (_, index) => (index % 2 ? '{"a":"b"}' : REASONING_AND_CALL_REPLY))
  fixture.write('a.png', PNG)
  fixture.write('a.pdf', PDF)
  fixture.configure('config.yaml', {
    profiles: Object.fromEntries(PROTOCOLS.map((api) => [api, { api, baseURL: fixture.provider.url, model: 'm' }])),
  })
  for (const api of [...PROTOCOLS, 'chat', 'responses', 'anthropic', 'chat']) {
    const run = await fixture.run([
      '-s',
      'all',
      '-m',
      api,
      '--think',
      'low',
      '--schema',
      'a',
      '-f',
      'a.png',
      '-f',
      'a.pdf',
      'look',
    ])
    assert.equal(run.code, 0, run.stderr)
    if (fixture.requests.length > 2) assert.match(run.stderr, /Dropped: earlier reasoning\./)
  }
  assert.equal(fixture.getToolResults().length, 7)

  const types = {
    chat: 'OpenAI.Chat.ChatCompletionCreateParamsStreaming',
    responses: 'OpenAI.Responses.ResponseCreateParamsStreaming',
    anthropic: 'Anthropic.MessageCreateParamsStreaming',
  }
  // The scripted reasoning field is DeepSeek's, which OpenAI's types do not have.
  const toSourceLiteral = (body) =>
    JSON.stringify(body, (key, value) => (key === 'reasoning_content' ? undefined : value))
  const declarations = fixture.requests.map(
    ({ api, body }, index) => `export const body${index}: ${types[api]} = ${toSourceLiteral(body)}`,
  )
  fixture.write(
    'bodies.ts',
    ["import type OpenAI from 'openai'", "import type Anthropic from '@anthropic-ai/sdk'", ...declarations].join('\n'),
  )
  symlinkSync(join(projectRoot, 'node_modules'), join(fixture.cwd, 'node_modules'))
  const flags = ['--noEmit', '--strict', '--skipLibCheck', '--module', 'preserve', '--pretty', 'false', 'bodies.ts']
  const { stdout, status } = spawnSync(join(projectRoot, 'node_modules/.bin/tsc'), flags, {
    cwd: fixture.cwd,
    encoding: 'utf8',
  })
  assert.deepEqual([stdout, status], ['', 0])
})

test('delta-only fields are dropped, a repeated name does not split a call, and a lone surrogate is replaced', async (t) => {
  const createArgumentsChunk = (json) =>
    createDeltaChunk({ tool_calls: [{ index: 0, id: 'a', function: { name: 'glob', arguments: json } }] })
  const { message } = await runAndGetStoredMessage(t, [
    createDeltaChunk({ content: 'x\ud83d', channel: 'analysis' }),
    createArgumentsChunk('{"pattern":"{a}'),
    createArgumentsChunk('{b}"}'),
    '[DONE]',
  ])
  assert.deepEqual(message, {
    role: 'assistant',
    content: 'x\ufffd',
    tool_calls: [createGlobCall({ id: 'a', type: 'function' }, '{a}{b}')],
  })
})

test('responses: commentary is excluded from the answer, and item IDs are removed with their reasoning', async (t) => {
  const createMessageItem = (phase, text) => ({
    type: 'message',
    id: phase,
    role: 'assistant',
    phase,
    content: [{ type: 'output_text', text }],
  })
  const events = [
    {
      type: 'response.completed',
      response: { output: [createMessageItem('commentary', 'Hm.'), createMessageItem('final_answer', '42')] },
    },
  ]
  const missingReasoningError = createHttpErrorReply(400, {
    message: "Item was provided without its required 'reasoning' item",
  })
  const fixture = await createFixture(
    t,
    ({ body }) => (body.input.some(({ id }) => id) ? missingReasoningError : { events }),
    {
      CHAT_API: 'responses',
    },
  )
  assert.equal((await fixture.run(['hi'])).stdout, '42\n')
  assert.equal((await fixture.run(['-c', 'again'])).stdout, '42\n')
})
const text = fc.string({ unit: 'grapheme' })

for (const api of PROTOCOLS) {
  test(`${api}: any chunking of a stream produces the same items`, async () => {
    const readChunks = async (chunks) => {
      const deltas = { text: '', reasoning: '' }
      const reader = protocols[api].createReader(
        (kind, deltaText) => Object.assign(deltas, { [kind]: deltas[kind] + deltaText }),
        {},
        {},
      )
      async function* yieldChunksAsync() {
        for (const chunk of chunks) yield await new Promise((resolve) => setImmediate(resolve, chunk))
      }
      await readReply(Readable.from(yieldChunksAsync()), reader, () => {})
      return { ...reader.finish(), deltas }
    }
    const calls = fc.array(fc.record({ name: fc.constant('tool'), args: fc.record({ text }) }), { maxLength: 3 })
    const replies = fc.record({
      text: text.map((body) => `a${body}`),
      reasoning: text,
      calls,
      pieces: fc.integer({ min: 1, max: 9 }),
    })
    await fc.assert(
      fc.property(
        replies,
        chunkSizesArbitrary,
        fc.constantFrom('\n', '\r\n', '\r'),
        async (reply, lengths, lineEnding) => {
          const { events, whole } = encodeReply(api, reply)
          const frames = events.map(
            (event) =>
              `: ping${lineEnding}data: ${event === '[DONE]' ? event : JSON.stringify(event)}${lineEnding}${lineEnding}`,
          )
          const splitResult = await readChunks(splitIntoChunks(Buffer.from(frames.join('')), lengths))
          assert.deepEqual(splitResult, await readChunks([Buffer.from(frames.join(''))]))
          assert.deepEqual(splitResult.deltas, { text: reply.text, reasoning: reply.reasoning })
          const nonStreamingResult = await readChunks([Buffer.from(JSON.stringify(whole))])
          assert.deepEqual(
            splitResult.items.map(protocols[api].decode),
            nonStreamingResult.items.map(protocols[api].decode),
          )
        },
      ),
    )
  })
}
