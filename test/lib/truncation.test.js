import assert from 'node:assert/strict'
import { readFileSync } from 'node:fs'
import { join } from 'node:path'
import test from 'node:test'
import * as fc from 'fast-check'
import { truncateMiddle } from '../../src/lib/text/truncate.ts'
import {
  createGlobCall,
  createGrepCall,
  createKeyFixture,
  createReadCall,
  runToolRounds,
} from '../support/file-calls.js'
import { createFixture } from '../support/fixture.js'
import {
  createBashCase,
  formatToolList,
  runToolCalls,
  servePage,
  startRawServer,
  writeScriptTool,
} from '../support/tool-calls.js'

const encodeUtf16Le = (text) => Buffer.from(`\uFEFF${text}`, 'utf16le')

const LONG_API_KEY = 'sk-QZXJQZXJQZXJQZXJQZXJQZXJQZXJQZXJQZXJQZXJQZXJQZXJQZXJQZXJQZXJ'
const createArray = (length, createItem) => Array.from({ length }, (_, index) => createItem(index))
const createSkillSource = (body) => `---\ndescription: A skill\n---\n${body}`
const createNoteLine = (id, text) => `${JSON.stringify({ id: `${id}`, text })}\n`

test('pages and results fit a small context window, and are truncated at character boundaries', async (t) => {
  const fixture = await createKeyFixture(t)
  fixture.configure('config.yaml', { profiles: { small: { baseURL: fixture.provider.url, contextWindow: 16_000 } } })
  fixture.write('emoji', '😀'.repeat(50_000))
  fixture.write('wide', encodeUtf16Le('漢😀'.repeat(50_000)))
  fixture.write('lines', `x${'😀'.repeat(400)}\n`.repeat(200))
  for (let index = 0; index < 200; index++) fixture.write(`many/${'n'.repeat(200)}${index}`, '')
  for (const toolCall of [
    createReadCall('emoji'),
    createReadCall('emoji', { offset: -6 }),
    createReadCall('wide'),
    createGrepCall('x', 'lines'),
    createGlobCall('many/*'),
  ]) {
    const [result] = await runToolRounds(fixture, [[toolCall]], ['-m', 'small/mock'])
    assert.ok(Buffer.byteLength(result) < 24_000, `${toolCall.name}: ${Buffer.byteLength(result)}`)
    assert.match(result, /Continue with|Stopped after/)
    assert.ok(result.isWellFormed() && !result.includes('\uFFFD'))
  }
})

for (const contextWindow of [16_000, 128_000]) {
  test(`context window ${contextWindow}: compaction retains unread results and the current user message`, async (t) => {
    const readReply = { calls: ['a', 'b'].map((path) => ({ name: 'read', args: { path } })) }
    const highUsage = { input: contextWindow * 0.75 }
    const fixture = await createFixture(t, [
      'filler '.repeat(contextWindow / 5),
      { ...readReply, usage: highUsage },
      'summary',
      'done',
    ])
    fixture.configure('config.yaml', { profiles: { custom: { contextWindow } } })
    for (const name of ['a', 'b']) fixture.write(name, `start of ${name}\n${`${'x'.repeat(47)}\n`.repeat(1000)}`)
    await fixture.run(['earlier'])
    const run = await fixture.run(['-c', 'compare a and b'])
    const { raw, body } = fixture.requests.at(-1)
    assert.match(run.stderr, /Compacted/)
    assert.ok(body.messages.some(({ content }) => content === 'compare a and b'))
    assert.deepEqual(
      fixture.getToolResults().map((text) => text.slice(0, 10)),
      ['start of a', 'start of b'],
    )
    assert.ok(raw.length < contextWindow * 4)
  })
}

test('long output is truncated at character boundaries', async (t) => {
  const fixture = await createFixture(t)
  const files = [50_000, 10_000].flatMap((count) =>
    createArray(4, (byteOffset) =>
      fixture.write(`${count}-${byteOffset}`, 'a'.repeat(byteOffset) + '😀'.repeat(count) + 'a'.repeat(byteOffset)),
    ),
  )
  const { results } = await runToolCalls(fixture, ...files.map((file) => createBashCase(`cat ${file}`)))
  for (const result of results) assert.match(result, /^a*(😀){2000,}\n\[The middle of .*\]\n(😀){4000,}a*$/u)
})

test('truncation retains a prefix and a suffix of any text within maxBytes', async () => {
  const assertTruncation = (text, maxBytes) => {
    const truncatedText = truncateMiddle(text, maxBytes)
    const [prefix, suffix = text] = truncatedText.split('\n[…]\n')
    assert.ok(Buffer.byteLength(truncatedText) <= maxBytes && truncatedText.isWellFormed())
    assert.ok(text.startsWith(prefix) && text.endsWith(suffix))
  }
  await fc.assert(
    fc.property(fc.string({ unit: 'binary', size: 'medium' }), fc.integer({ min: 7, max: 99 }), assertTruncation),
    {
      seed: 1,
    },
  )
})

test('truncation never exposes a partial secret', async (t) => {
  const fixture = await createFixture(t, ['ok'], { CHAT_API_KEY: LONG_API_KEY })
  const createKeyOutputCommand = (count) => `yes "$CHAT_API_KEY" | head -n ${count} | tr -d '\\n'`
  writeScriptTool(fixture, 'noisy', `${createKeyOutputCommand(1000)} >&2; exit 1`)
  writeScriptTool(fixture, 'endless', createKeyOutputCommand(100_000))
  const { results } = await runToolCalls(
    fixture,
    createBashCase(createKeyOutputCommand(1400)),
    createBashCase(createKeyOutputCommand(5000)),
    ['noisy'],
    ['endless'],
  )
  for (const result of results) assert.match(result, /\[redacted CHAT_API_KEY\]/)
  assert.doesNotMatch(readFileSync(fixture.getJournalPath(), 'utf8'), /QZXJ|sk-Q|ZXJ\[/)
})

test('each long result fits a small context window', async (t) => {
  const fixture = await createFixture(t, ['ok'], { CHAT_BASE_URL: undefined, CHAT_MODEL: undefined })
  const longText = '猫'.repeat(9000)
  fixture.write('long', longText)
  writeScriptTool(fixture, 'long', 'cat long')
  fixture.configure('skills/long/SKILL.md', createSkillSource(longText))
  fixture.write(
    join(fixture.state, 'memory.jsonl'),
    createArray(10, (id) => createNoteLine(id, '猫'.repeat(2000))).join(''),
  )
  const text = `{"content":[{"type":"text","text":"${'x'.repeat(30_000)}"}]}`
  const mcpServer = await startRawServer(fixture, { 'tools/list': formatToolList(['t']), t: text })
  const profiles = { p: { baseURL: fixture.provider.url, model: 'm', contextWindow: 16_000 } }
  fixture.configure('config.yaml', { model: 'p', profiles, mcpServers: { s: mcpServer } })
  const page = await servePage(t, { 'content-type': 'text/plain' }, longText)
  const otherCalls = [['long'], ['skill', { name: 'long' }], ['memory', { action: 'retrieve' }], ['s_t']]
  for (const toolCall of [createBashCase('cat long'), page, ...otherCalls]) {
    const [result] = (await runToolCalls(fixture, toolCall)).results
    assert.ok(Buffer.byteLength(result) <= 16_000, toolCall[0])
    const [, path] = result.match(/ in (\/\S+)\]/)
    assert.ok(readFileSync(path).length >= 27_000, toolCall[0])
  }
})

test('a long result is still returned if its spill file cannot be written', async (t) => {
  const fixture = await createFixture(t)
  fixture.write(join(fixture.state, 'blobs'), 'not a folder')
  fixture.configure('skills/long/SKILL.md', createSkillSource('line\n'.repeat(10_000)))
  const { results } = await runToolCalls(fixture, createBashCase('seq 100000'), ['skill', { name: 'long' }])
  assert.match(results[0], /^1\n2\n.*could not be saved.*\n100000\n$/s)
  assert.match(results[1], /^Skill folder.*could not be saved/s)
})
