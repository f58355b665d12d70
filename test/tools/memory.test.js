import assert from 'node:assert/strict'
import { lstatSync, readdirSync, readFileSync, statSync, symlinkSync, truncateSync, utimesSync } from 'node:fs'
import { join } from 'node:path'
import test from 'node:test'
import { createFixture, createToolCallReply, parseJsonLines, waitUntil } from '../support/fixture.js'
import { MB } from '../support/limits.js'
import { runToolCalls } from '../support/tool-calls.js'

const createStoreArgs = (text) => ({ action: 'store', text })
const createRetrieveArgs = (text) => ({ action: 'retrieve', text })
const formatMemoryLine = (id, text, extraFields) => JSON.stringify({ version: 1, id, text, ...extraFields })
const extractIds = (result) => parseJsonLines(result).map(({ id }) => id)

/** The mock model makes the calls listed as JSON in the prompt, so that concurrent runs can share one script. */
async function createMemoryFixture(t, content) {
  const fixture = await createFixture(t, ({ body: { messages } }) => {
    if (messages.at(-1).role === 'tool') return 'ok'
    return { calls: JSON.parse(messages.at(-1).content).map((args) => ({ name: 'memory', args })) }
  })
  const file = join(fixture.state, 'memory.jsonl')
  if (content) fixture.write(file, content)
  const startCalls = (...calls) => fixture.start(['--allow', 'memory', JSON.stringify(calls)])
  async function runCalls(...calls) {
    const { code, stderr } = await startCalls(...calls).done
    assert.equal(code, 0, stderr)
    return fixture.getToolResults()
  }
  const listTemporaryFiles = () => readdirSync(fixture.state).filter((name) => name.includes('.draft-'))
  return {
    box: fixture,
    file,
    start: startCalls,
    use: runCalls,
    drafts: listTemporaryFiles,
    stored: () => parseJsonLines(fixture.read(file)),
  }
}

const LOW_MEMORY_ENV = { NODE_OPTIONS: '--max-old-space-size=200' }
const createArray = (length, createItem) => Array.from({ length }, (_, index) => createItem(index))
const formatNote = (id, text) => `${JSON.stringify({ id: `${id}`, text })}\n`

test('store, retrieve, modify and forget work across conversations', async (t) => {
  const { box: fixture, file, use: runCalls, stored: readStoredMemories } = await createMemoryFixture(t)
  assert.deepEqual(await runCalls(createRetrieveArgs('tea')), ['Nothing is stored.'])
  const results = await runCalls(createStoreArgs('Ada drinks tea'), createStoreArgs(' Ada drinks tea\n'))
  const [{ id, version }] = readStoredMemories()
  assert.deepEqual(results, [`Stored as ${id}.`, `Already stored as ${id}.`])
  assert.equal(version, 1)
  assert.equal(statSync(file).mode & 0o777, 0o600)

  assert.match((await runCalls(createRetrieveArgs('ada')))[0], /Ada drinks tea/)
  assert.doesNotMatch(fixture.requests.at(-2).raw, /drinks/, 'notes are sent only after a retrieve call')
  await runCalls({ action: 'modify', id, text: 'Ada drinks\ncoffee' })
  assert.deepEqual(
    readStoredMemories().map((memory) => [memory.id, memory.text]),
    [[id, 'Ada drinks\ncoffee']],
  )
  await runCalls({ action: 'forget', id })
  assert.equal(fixture.read(file), '')
})

test('retrieve ranks results, tolerates typos, tokenizes Japanese and limits the result count', async (t) => {
  const notes = Array.from({ length: 12 }, (_, index) => formatMemoryLine(`n${index}`, `note ${index}`))
  const searchableNotes = [
    formatMemoryLine('a', 'The staging database is Postgres'),
    formatMemoryLine('b', 'Staging is slow'),
    formatMemoryLine('c', '猫の名前はタマです'),
  ]
  const { use: runCalls } = await createMemoryFixture(t, [...searchableNotes, ...notes].join('\n'))
  const queries = ['staging database', 'postgress', '名前', 'zebra', undefined]
  const [rankedResult, typoResult, japaneseResult, noMatchResult, newestResult] = await runCalls(
    ...queries.map(createRetrieveArgs),
  )
  assert.deepEqual([rankedResult, typoResult, japaneseResult].map(extractIds), [['a', 'b'], ['a'], ['c']])
  assert.match(noMatchResult, /^No memory matches/)
  assert.match(newestResult, /^\{"id":"n11".*(\n.*){9}\n\[5 more/)
})

test('retrieving needs no approval, and rules match the action', async (t) => {
  const { box: fixture, stored: readStoredMemories } = await createMemoryFixture(t, formatMemoryLine('a', 'tea'))
  const getExitCode = async (flags, args) => (await fixture.run([...flags, JSON.stringify([args])])).code
  assert.equal(await getExitCode(['-t', 'memory'], createRetrieveArgs('tea')), 0)
  assert.equal(await getExitCode(['-t', 'memory'], createStoreArgs('milk')), 5)
  assert.equal(await getExitCode(['--allow', 'memory(store)'], createStoreArgs('sugar')), 0)
  assert.equal(await getExitCode(['--allow', 'memory(store)'], { action: 'forget', id: 'a' }), 5)
  assert.deepEqual(
    readStoredMemories().map(({ text }) => text),
    ['tea', 'sugar'],
  )
})

test('the approval prompt for forget shows the text of the note', async (t) => {
  const { box: fixture } = await createMemoryFixture(t, formatMemoryLine('a', 'Ada drinks tea'))
  fixture.provider.script = [createToolCallReply('memory', { action: 'forget', id: 'a' }), 'ok']
  await (await fixture.terminal(['go'])).waitFor('forget Ada drinks tea')
})

test('invalid calls are reported, and a secret is never stored', async (t) => {
  const { box: fixture, use: runCalls, stored: readStoredMemories } = await createMemoryFixture(t)
  const invalidCalls = [
    createStoreArgs(' '),
    createStoreArgs('x'.repeat(2001)),
    { action: 'forget' },
    { action: 'modify', id: 'z', text: 'x' },
  ]
  const results = await runCalls(...invalidCalls, createStoreArgs(`key ${fixture.env.CHAT_API_KEY}`))
  assert.deepEqual(results.slice(0, 4), [
    'Error: store requires "text".',
    'Error: "text" has 2001 characters. Expected at most 2000.',
    'Error: forget requires "id".',
    'Error: Memory id "z" not found. Use retrieve to find the id.',
  ])
  // The prompt is masked, so the mock model has repeated a placeholder. Next it writes the secret itself.
  assert.match(results[4], /^Error: The call was not run: \[redacted CHAT_API_KEY\]/)
  const storeCall = createToolCallReply('memory', createStoreArgs(`key ${fixture.env.CHAT_API_KEY}`))
  fixture.provider.script = ({ body }) => (body.messages.at(-1).role === 'tool' ? 'ok' : storeCall)
  await runCalls()
  assert.equal(readStoredMemories().length, 1)
  assert.doesNotMatch(readStoredMemories()[0].text, /sk-test/)
})

test('a manually edited file is accepted, and its extra fields and symlink are preserved', async (t) => {
  const { box: fixture, file, use: runCalls, stored: readStoredMemories } = await createMemoryFixture(t)
  await runCalls(createRetrieveArgs())
  symlinkSync(
    fixture.write(
      'kept.jsonl',
      `\ufeff${formatMemoryLine('a', 'café', { tag: 1 })}\r\n\r\n \r\n{"id":"b","text":"two","version":"1"}`,
    ),
    file,
  )
  await runCalls(createStoreArgs('three'))
  assert.deepEqual(readStoredMemories().slice(0, 2), [
    { version: 1, id: 'a', text: 'café', tag: 1 },
    { id: 'b', text: 'two', version: '1' },
  ])
  assert.equal(readStoredMemories()[2].text, 'three')
  assert.ok(lstatSync(file).isSymbolicLink())
})

test('a corrupt line is reported with its line number and never overwritten', async (t) => {
  const { box: fixture, file, use: runCalls, drafts: listTemporaryFiles } = await createMemoryFixture(t)
  for (const corruptLine of [
    '{"id":"b",',
    'null',
    '{"id":"b"}',
    formatMemoryLine('a', 'twin'),
    formatMemoryLine('b', 'é'),
    '{"version":2}',
  ]) {
    const bytes = Buffer.from(`${formatMemoryLine('a', 'one')}\n\n${corruptLine}\n`, 'latin1')
    fixture.write(file, bytes)
    for (const result of await runCalls(createStoreArgs('new'), createRetrieveArgs()))
      assert.ok(result.startsWith(`Error: ${file}, line 3: `))
    assert.deepEqual(readFileSync(file), bytes)
    assert.deepEqual(listTemporaryFiles(), [])
  }
})

test('twenty concurrent runs lose no update, even with a stale temporary file', async (t) => {
  const indexes = Array.from({ length: 20 }, (_, index) => index)
  const {
    box: fixture,
    file,
    start: startCalls,
    stored: readStoredMemories,
    drafts: listTemporaryFiles,
  } = await createMemoryFixture(t, indexes.map((n) => formatMemoryLine(`${n}`, `old ${n}`)).join('\n'))
  utimesSync(fixture.write(`${file}.draft-dead`, formatMemoryLine('0', 'old 0')), 1, 1)
  await Promise.all(indexes.map((n) => startCalls(createStoreArgs(`new ${n}`), { action: 'forget', id: `${n}` }).done))
  assert.deepEqual(
    readStoredMemories()
      .map(({ text }) => text)
      .sort(),
    indexes.map((n) => `new ${n}`).sort(),
  )
  assert.deepEqual(listTemporaryFiles(), [])
})

for (const signal of ['SIGKILL', 'SIGSTOP']) {
  test(`a writer that receives ${signal} causes no blocking or data loss`, async (t) => {
    const fillerLines = Array.from({ length: 50_000 }, (_, index) => formatMemoryLine(`${index}`, 'filler'))
    const {
      start: startCalls,
      use: runCalls,
      stored: readStoredMemories,
      drafts: listTemporaryFiles,
    } = await createMemoryFixture(t, fillerLines.join('\n'))
    const firstProcess = startCalls(createStoreArgs('first'))
    await waitUntil(() => listTemporaryFiles().length > 0)
    firstProcess.child.kill(signal)
    await runCalls(createStoreArgs('second'))
    firstProcess.child.kill('SIGCONT')
    await firstProcess.done
    const texts = readStoredMemories().map(({ text }) => text)
    assert.equal(texts.lastIndexOf('filler'), fillerLines.length - 1)
    assert.ok(texts.includes('second'))
    if (signal === 'SIGSTOP') assert.ok(texts.includes('first'))
    assert.deepEqual(listTemporaryFiles(), [])
  })
}

test('the memory file is searched up to its size limit and rejected beyond it', async (t) => {
  const fixture = await createFixture(t, ['ok'], LOW_MEMORY_ENV)
  const generateWords = (id) => createArray(16, (index) => (id * 16 + index + 1e9).toString(36)).join(' ')
  const file = fixture.write(
    join(fixture.state, 'memory.jsonl'),
    createArray(100_000, (id) => formatNote(id, `a ${generateWords(id)}`)).join(''),
  )
  const storeCall = ['memory', { action: 'store', text: 'more' }]
  const { results } = await runToolCalls(
    fixture,
    ['memory', { action: 'retrieve', text: `a ${generateWords(7).slice(0, 6)}` }],
    storeCall,
  )
  assert.match(results[0], /^\{"id":"7"/m)
  assert.match(results[1], /^Error: The memory file would exceed the limit of 16 MB and 100000 notes/)
  truncateSync(file, 3000 * MB)
  assert.match((await runToolCalls(fixture, storeCall)).results[0], /^Error: .* exceeds the limit of 16 MB/)
})
