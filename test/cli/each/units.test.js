// Tests --each with --by file and chunk.

import '../../support/commonjs-globals.js'
import assert from 'node:assert/strict'
import { symlinkSync } from 'node:fs'
import { join } from 'node:path'
import test from 'node:test'
import * as fc from 'fast-check'
import { splitIntoChunks } from '../../../src/cli/each/chunks.ts'
import { createFixture, parseJsonLines } from '../../support/fixture.js'

const getLastMessage = ({ body }) => body.messages.at(-1).content
const getStdinText = (request) => /<stdin>\n(.*)<\/stdin>/s.exec(getLastMessage(request))[1]

async function* streamInChunks(bytes, size) {
  for (let offset = 0; offset < bytes.length; offset += size) yield bytes.subarray(offset, offset + size)
}

test('--by file attaches each file, and a missing or secret file fails only its own row', async (t) => {
  const fixture = await createFixture(t, getLastMessage)
  fixture.write('a\nb.md', 'first')
  fixture.write('c.md', 'second')
  fixture.write('.env', 'TOP=secret')
  symlinkSync('.env', join(fixture.cwd, 'link.md'))
  const names = ['a\nb.md', 'missing.md', '.env', 'link.md', '.', 'c.md']
  const runEachFile = (input) => fixture.run(['-s', 'job', '--each', '--by', 'file', 'sum up'], { input })
  const { stdout, code } = await runEachFile(names.map((name) => `${name}\0`).join(''))
  const rows = parseJsonLines(stdout)
  assert.deepEqual([code, rows.map(({ input }) => input)], [2, names])
  assert.equal(rows[5].output, '<file name="c.md">\nsecond\n</file>\n\nsum up')
  assert.match(
    rows.map(({ error }) => error).join('|'),
    /^\|File not found: missing.md\|.*secret.*\|.*secret.*\|.*a directory.*\|$/,
  )
  assert.match((await runEachFile(`${fixture.write('.git/config', 'url')}\n`)).stdout, /may contain a secret/)
  await runEachFile('c.md\r\n')
  assert.equal(fixture.requests.length, 2)
  fixture.write('c.md', 'changed')
  assert.match((await runEachFile('c.md\r\n')).stdout, /changed/)
})

test('--by chunk splits at paragraphs to fit the context window, and the large-input notice suggests it', async (t) => {
  const fixture = await createFixture(t)
  fixture.configure('config.yaml', {
    profiles: { small: { baseURL: fixture.provider.url, model: 'm', contextWindow: 4000 } },
  })
  const input = Array.from({ length: 300 }, (_, index) => `Paragraph ${index}.\nIts second line, é.\n\n`)
    .join('')
    .repeat(3)
  const flags = ['-m', 'small', '-t', 'none']
  const { stdout } = await fixture.run([...flags, '--each', '--by', 'chunk', '-j', '1', 'list'], { input })
  const chunks = fixture.requests.map(getStdinText)
  assert.equal(chunks.join(''), input)
  assert.deepEqual(
    parseJsonLines(stdout).map((row) => row.input),
    chunks,
  )
  assert.ok(chunks.length > 3 && chunks.every((chunk) => chunk.endsWith('\n\n') && chunk.length < 8000))
  assert.match((await fixture.run([...flags, 'list'], { input })).stderr, /--each --by chunk/)
})

test('a secret is never split across chunks', async (t) => {
  const fixture = await createFixture(t)
  const input = `${'x'.repeat(11_990)}${fixture.env.CHAT_API_KEY}${'y'.repeat(100)}`
  await fixture.run(['--each', '--by', 'chunk', '-j', '1', 'list'], { input })
  assert.match(getStdinText(fixture.requests[1]), /^\[redacted CHAT_API_KEY\]y/)
})

test('chunks cover every byte exactly once, regardless of the read size', async () => {
  const texts = fc.string({
    unit: fc.constantFrom('a', 'a', '😀', '。', ' ', '\n', '\r\n'),
    maxLength: 300,
    size: 'max',
  })
  const property = fc.property(
    texts,
    fc.integer({ min: 5, max: 60 }),
    fc.integer({ min: 1, max: 99 }),
    async (text, limit, size) => {
      const collectChunks = async (size) => {
        const chunks = []
        for await (const chunk of splitIntoChunks(streamInChunks(Buffer.from(text), size), limit))
          chunks.push(`${chunk}`)
        return chunks
      }
      const chunks = await collectChunks(size)
      assert.equal(chunks.join(''), text)
      assert.ok(chunks.every((chunk) => chunk && Buffer.byteLength(chunk) <= limit && !chunk.endsWith('\r')))
      assert.deepEqual(await collectChunks(10_000), chunks)
    },
  )
  await fc.assert(property, { seed: 1, numRuns: 200 })
})

test('the schema shorthand supports arrays of objects', async (t) => {
  const fixture = await createFixture(t, [
    '[{"name":"a"}]',
    '[{"name":"a","age":1}]',
    '{"team":"x","people":[{"name":"a"}]}',
  ])
  assert.equal((await fixture.run(['--schema', '[name, age int]', 'who'])).stdout, '[{"name":"a","age":1}]\n')
  for (const shorthand of ['team, people [name]', 'team, people {name}[]', 'team: its [short] name, people[] {name}']) {
    assert.equal((await fixture.run(['--schema', shorthand, 'who'])).code, 0)
    const { people } = fixture.requests.at(-1).body.response_format.json_schema.schema.properties
    assert.deepEqual([people.type, people.items.required], ['array', ['name']])
  }
  const { stdout } = await fixture.run([
    '--dry-run',
    '--schema',
    'score number: in [0..1), tags [string], label',
    'who',
  ])
  const { properties } = JSON.parse(stdout).response_format.json_schema.schema
  assert.deepEqual([Object.keys(properties), properties.tags.items], [['score', 'tags', 'label'], { type: 'string' }])
  assert.match((await fixture.run(['--schema', 'people [name', 'who'])).stderr, /invalid field/)
})
