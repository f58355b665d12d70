// Tests that each streamed tool call runs exactly once and with all of its arguments, however a server labels it.
import '../support/commonjs-globals.js'
import assert from 'node:assert/strict'
import { Readable } from 'node:stream'
import test from 'node:test'
import * as fc from 'fast-check'
import { protocols } from '../../src/protocols/protocols.ts'
import { readReply } from '../../src/providers/client.ts'
import { chunkSizesArbitrary, splitIntoChunks } from '../support/arbitraries.js'
import { createFixture, PROTOCOLS } from '../support/fixture.js'
import { encodeReply } from '../support/wire.js'

fc.configureGlobal({ seed: 2027, numRuns: 200 })

const FINISH_CHUNK = { choices: [{ delta: {}, finish_reason: 'tool_calls' }] }
const createDelta = (labels, name, json) => ({ ...labels, function: { name, arguments: json } })
/** Each element of `chunks` is one delta, or an array of the deltas of one chunk. */
const createChatEvents = (chunks) => [
  ...chunks.map((deltas) => ({ choices: [{ delta: { tool_calls: [deltas].flat() } }] })),
  FINISH_CHUNK,
  '[DONE]',
]
const encodeEvents = (events) =>
  Buffer.from(events.map((event) => `data: ${event === '[DONE]' ? event : JSON.stringify(event)}\n\n`).join(''))

async function readCalls(api, chunks) {
  const reader = protocols[api].createReader(() => {}, {}, {})
  async function* yieldChunks() {
    for (const chunk of chunks) yield await new Promise((resolve) => setImmediate(resolve, chunk))
  }
  await readReply(Readable.from(yieldChunks()), reader, () => {})
  const { items, malformed } = reader.finish()
  const calls = items.flatMap((item) => protocols[api].decode(item).calls ?? [])
  return calls.filter(({ id }) => !malformed[id]).map(({ name, arguments: json }) => [name, JSON.parse(json)])
}

const textArbitrary = fc.string({ unit: fc.constantFrom('{', '}', '{}', '"', '\\', ':', 'a', 'é', '😀', '\n') })
const callsArbitrary = fc
  .array(fc.tuple(fc.constantFrom('one', 'two'), textArbitrary), { minLength: 1, maxLength: 3 })
  .map((calls) => calls.map(([name, text], index) => ({ name, args: { index, nested: { text, empty: {} } } })))
const toExpectedCalls = (calls) => calls.map(({ name, args }) => [name, args])

for (const api of PROTOCOLS) {
  test(`${api}: a stream split at any point gives the same calls, and a truncated one gives no partial call`, async () => {
    const splits = fc.record({ pieces: fc.integer({ min: 1, max: 30 }), offset: fc.nat(), sizes: chunkSizesArbitrary })
    const property = fc.asyncProperty(callsArbitrary, splits, async (calls, { pieces, offset, sizes }) => {
      const bytes = encodeEvents(encodeReply(api, { calls, pieces }).events)
      const head = bytes.subarray(0, offset % bytes.length)
      const chunks = [head, ...splitIntoChunks(bytes.subarray(head.length), sizes)]
      assert.deepEqual(await readCalls(api, chunks), toExpectedCalls(calls))
      const truncatedCalls = await readCalls(api, [head]).catch(() => undefined)
      if (truncatedCalls) assert.deepEqual(truncatedCalls, toExpectedCalls(calls))
    })
    await fc.assert(property, { numRuns: 60 })
  })
}

/** Each function returns the labels of a call's delta. */
const LABELINGS = {
  standard: (call, delta) => ({ index: call, id: delta === 0 ? `c${call}` : undefined }),
  'a constant index': (call, delta) => ({ index: 0, id: delta === 0 ? `c${call}` : '' }),
  'a constant ID': (call) => ({ index: call, id: 'c' }),
  'only IDs': (call) => ({ id: `c${call}` }),
  'a changing ID': (call, delta) => ({ index: call, id: `c${call}_${delta}` }),
  'a changing index': (call, delta) => ({ index: 1000 * call + delta, id: `c${call}` }),
  'no labels': () => ({}),
}

for (const [labeling, getLabels] of Object.entries(LABELINGS)) {
  test(`chat: with ${labeling}, any split of the arguments gives the same calls`, async () => {
    const options = fc.record({ repeatsName: fc.boolean(), hasEmptyHeader: fc.boolean() })
    await fc.assert(
      fc.asyncProperty(callsArbitrary, chunkSizesArbitrary, options, async (calls, sizes, options) => {
        const deltas = calls.flatMap(({ name, args }, callIndex) =>
          [...(options.hasEmptyHeader ? [''] : []), ...splitIntoChunks(JSON.stringify(args), sizes)].map(
            (json, index) =>
              createDelta(getLabels(callIndex, index), index === 0 || options.repeatsName ? name : undefined, json),
          ),
        )
        assert.deepEqual(await readCalls('chat', [encodeEvents(createChatEvents(deltas))]), toExpectedCalls(calls))
      }),
    )
  })
}

/** Streams `events` to the built command, and returns the text of each call of the tool `note`, and the run. */
async function runAndGetNotes(t, api, events) {
  const fixture = await createFixture(t, [{ events }, 'ok'], { CHAT_API: api })
  fixture.write('notes', '')
  fixture.configure(
    'tools/note.js',
    `import { appendFileSync } from 'node:fs'
    export default {
      description: 'x',
      parameters: { type: 'object', properties: { text: { type: 'string' } } },
      run: ({ text }) => appendFileSync('notes', text + ' '),
    }`,
  )
  const { code, stderr } = await fixture.run(['-y', 'hi'])
  assert.equal(code, 0, stderr)
  return { notes: fixture.read('notes').trim(), stderr }
}

const [A, B] = ['{"text":"a"}', '{"text":"b"}']
const createNote = (labels, json) => createDelta(labels, 'note', json)
const createFragment = (labels, json) => createDelta(labels, undefined, json)

test('chat: calls with inconsistent labels run once each', async (t) => {
  for (const [chunks, expectedNotes] of [
    [[createNote({ index: 0, id: 'x' }, '{"text":'), createFragment({ index: 0, id: 'y' }, '"a"}')], 'a'],
    [[createNote({ index: 0, id: 'x' }, A), createNote({ index: 1, id: 'x' }, '{"text": "a"}')], 'a'],
    [[createNote({ index: 0, id: 'x' }, ''), createNote({ index: 1, id: 'x' }, A)], 'a'],
    [[createNote({ index: 0, id: 'x' }, '{}'), createFragment({ index: 0 }, A), createNote({ index: 0 }, A)], 'a'],
    [[createNote({ index: 0, id: 'x' }, A), createNote({ index: 1, id: 'y' }, A)], 'a a'],
    [
      [
        [createNote({ id: 'x' }, ''), createNote({ id: 'y' }, '')],
        [createFragment({}, A), createFragment({}, B)],
      ],
      'a b',
    ],
    [
      [
        createNote({ id: 'x' }, ''),
        createNote({ id: 'y' }, ''),
        createFragment({ index: 1 }, B),
        createFragment({ index: 0 }, A),
      ],
      'a b',
    ],
    [[createNote({ id: 'x' }, ''), createNote({ id: 'y' }, ''), createFragment({}, A), createFragment({}, B)], 'a b'],
  ])
    assert.equal(
      (await runAndGetNotes(t, 'chat', createChatEvents(chunks))).notes,
      expectedNotes,
      JSON.stringify(chunks),
    )
})

test('chat: no call runs if its arguments are ambiguous or may be missing', async (t) => {
  const headers = [createNote({ id: 'x' }, ''), createNote({ id: 'y' }, '')]
  const fragments = ['{"text":', '{"text":', '"a"}', '"b"}'].map((json) => createFragment({}, json))
  for (const [events, expectedNotice] of [
    [createChatEvents([headers, ...fragments]), /no index or ID/],
    [createChatEvents([headers, createFragment({}, A)]), /no index or ID/],
    [createChatEvents([headers[0]]).filter((event) => event !== FINISH_CHUNK), /incomplete tool call/],
  ]) {
    const { notes, stderr } = await runAndGetNotes(t, 'chat', events)
    assert.equal(notes, '')
    assert.match(stderr, expectedNotice)
  }
})

const createNoteEvents = (api, ...notes) =>
  encodeReply(api, { calls: notes.map(([id, args]) => ({ id, name: 'note', args })) }).events

for (const api of PROTOCOLS) {
  test(`${api}: a call that is sent twice runs once, and distinct calls may share an ID`, async (t) => {
    const events = createNoteEvents(api, ['x', A], ['x', A], ['x', B])
    assert.equal((await runAndGetNotes(t, api, events)).notes, 'a b')
  })
}

test('anthropic: a reused index and a missing message_stop are tolerated, and a restarted message is not', async (t) => {
  const events = createNoteEvents('anthropic', ['x', A], ['y', B])
  const reindexedEvents = events.slice(0, -1).map((event) => ({ ...event, index: 0 }))
  assert.equal((await runAndGetNotes(t, 'anthropic', reindexedEvents)).notes, 'a b')
  const restartedEvents = [...createNoteEvents('anthropic', ['z', A]).slice(0, -2), ...events]
  assert.equal((await runAndGetNotes(t, 'anthropic', restartedEvents)).notes, '')
})

test('responses: arguments come from the deltas or the final event, and an incomplete item does not run', async (t) => {
  const events = createNoteEvents('responses', ['x', A], ['y', B])
  const isItemDone = ({ type }) => type === 'response.output_item.done'
  const patchItems = (fields) =>
    events.map((event) => (isItemDone(event) ? { ...event, item: { ...event.item, ...fields } } : event))
  for (const [variant, expectedNotes] of [
    [[{}, ...patchItems({ arguments: '' })], 'a b'],
    [events.filter((event) => !isItemDone(event)), 'a b'],
    [events.flatMap((event) => (isItemDone(event) ? [event, event] : event)), 'a b'],
    [patchItems({ status: 'incomplete' }), ''],
  ])
    assert.equal((await runAndGetNotes(t, 'responses', variant)).notes, expectedNotes)
})
