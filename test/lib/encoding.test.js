import assert from 'node:assert/strict'
import { join } from 'node:path'
import test from 'node:test'
import * as fc from 'fast-check'
import { detectMediaType, isBinary } from '../../src/lib/text/media.ts'
import {
  assertNoKeyFragment,
  createEditCall,
  createGrepCall,
  createKeyFixture,
  createReadCall,
  createWriteCall,
  readBytes,
  runToolRounds,
  TEST_API_KEY,
} from '../support/file-calls.js'
import { createFixture, createToolCallReply } from '../support/fixture.js'
import { runToolCalls } from '../support/tool-calls.js'

const getLastMessage = ({ body }) => body.messages.at(-1).content
const encodeUtf16 = (text) => Buffer.from(`\ufeff${text}`, 'utf16le')
const encodeLatin1 = (text) => Buffer.from(text, 'latin1')

const KEY_PLACEHOLDER = '[redacted CHAT_API_KEY]'
const encodeUtf16Le = (text) => Buffer.from(`\uFEFF${text}`, 'utf16le')
const encodeUtf16Be = (text) => encodeUtf16Le(text).swap16()

const createSkillSource = (body) => `---\ndescription: A skill\n---\n${body}`
const createNoteLine = (id, text) => `${JSON.stringify({ id: `${id}`, text })}\n`

test('invalid UTF-8 prints a warning in a prompt, and is rejected where the text would be output again', async (t) => {
  const fixture = await createFixture(t, ['{"name":"M\ufffdller"}'])
  const input = encodeLatin1('M\xfcller\n')
  fixture.write('names.txt', input)
  for (const run of [await fixture.run(['who'], { input }), await fixture.run(['-f', 'names.txt', 'who'])]) {
    assert.deepEqual([run.code, /not valid UTF-8.*iconv/.test(run.stderr)], [0, true])
  }
  for (const args of [
    ['--code', 'x'],
    ['--schema', 'name', 'x'],
    ['/state', '-'],
  ]) {
    const run = await fixture.run(args, { input })
    assert.deepEqual([run.code, run.stdout, /not valid UTF-8/.test(run.stderr)], [2, '', true])
  }
  assert.match((await fixture.shell(`chat "$(printf 'M\\374ller')"`)).stderr, /contains U\+FFFD.*invalid UTF-8/)
})

test('UTF-16 and text with an image signature prefix are read as text', async (t) => {
  const fixture = await createFixture(t)
  fixture.write('AGENTS.md', encodeUtf16('Größe zählt.\r\n'))
  fixture.write('wide.txt', encodeUtf16('東京').swap16())
  await fixture.run(['-f', 'wide.txt', 'go'], { input: encodeUtf16('piped é') })
  assert.match(fixture.requests[0].raw, /Größe zählt\..*東京.*piped é/)
  for (const prefix of ['GIFT;', 'BMW;', 'ID3;']) {
    await fixture.run(['go'], { input: encodeLatin1(`${prefix}M\xfcnchen;1\n`) })
    assert.match(getLastMessage(fixture.requests.at(-1)), new RegExp(`^<stdin>\n${prefix}`))
  }
})

test('write preserves the BOM, the encoding and the line endings', async (t) => {
  const cases = [
    ['\uFEFFa\r\nb\r\n', 'a\nc\n', '\uFEFFa\r\nc\r\n'],
    ['\uFEFFa\r\n', '\uFEFFa\r\nb\n', '\uFEFFa\r\nb\r\n'],
    ['a\r\nb\nc\r\n', 'a\nnew\nb\nc\n', 'a\r\nnew\r\nb\nc\r\n'],
    ['a\n', 'a\r\n', 'a\r\n'],
    [encodeUtf16Le('a\r\n'), 'é😀\n', encodeUtf16Le('é😀\r\n')],
    [encodeUtf16Be('a\n'), 'é😀\n', encodeUtf16Be('é😀\n')],
  ]
  const fixture = await createKeyFixture(t)
  for (const [index, [originalContent]] of cases.entries()) fixture.write(`f${index}`, originalContent)
  await runToolRounds(fixture, [
    cases.flatMap(([, content], index) => [createReadCall(`f${index}`), createWriteCall(`f${index}`, content)]),
  ])
  for (const [index, [, , expectedContent]] of cases.entries())
    assert.deepEqual(readBytes(fixture, `f${index}`), Buffer.from(expectedContent))
})

test('read and grep report invalid bytes, and write and edit never overwrite them', async (t) => {
  const fixture = await createKeyFixture(t)
  const files = { a: encodeLatin1('M\xfcller\n'), odd: Buffer.concat([encodeUtf16Le('ab'), encodeLatin1('c')]) }
  for (const [name, bytes] of Object.entries(files)) fixture.write(name, bytes)
  fixture.write('fine', 'a real \uFFFD')
  const [validReadResult, loneSurrogateResult, ...invalidByteResults] = await runToolRounds(fixture, [
    [
      createReadCall('fine'),
      createWriteCall('new', 'a\ud83d'),
      createReadCall('a'),
      createGrepCall('ller'),
      createGrepCall('Müller'),
      createReadCall('odd'),
    ],
    [
      createWriteCall('a', 'M\uFFFDller\n'),
      createEditCall('a', 'M\uFFFDller', 'x'),
      createWriteCall('odd', 'x'),
      createEditCall('odd', 'a', 'x'),
    ],
  ])
  assert.equal(validReadResult, 'a real \uFFFD')
  assert.match(loneSurrogateResult, /^Error: .*contains a lone surrogate/)
  for (const result of invalidByteResults) assert.match(result, /is not valid UTF-(8|16).*iconv/)
  for (const [name, bytes] of Object.entries(files)) assert.deepEqual(readBytes(fixture, name), bytes)
})

test('UTF-16 is read, searched and edited like UTF-8', async (t) => {
  const fixture = await createKeyFixture(t)
  // The adjacent bytes of these two characters encode a line feed.
  const text = `${'\u0a05\u0100\u0a05 😀 filler\r\n'.repeat(50_000)}Müller\r\n`
  for (const encode of [encodeUtf16Le, encodeUtf16Be]) {
    fixture.write('a', encode(text))
    const [firstPage, lastPage, grepResult] = await runToolRounds(fixture, [
      [
        createReadCall('a', { limit: 1 }),
        createReadCall('a', { offset: 50_001 }),
        createGrepCall('^Müller$'),
        createEditCall('a', 'Müller\n', 'é\nb\n'),
      ],
    ])
    assert.match(firstPage, /^\u0a05\u0100\u0a05 😀 filler\r\n\n\[Lines 1-1 /)
    assert.equal(lastPage, 'Müller\r\n')
    assert.match(grepResult, /\n50000-.* filler\n50001:Müller$/)
    assert.ok(readBytes(fixture, 'a').equals(encode(text.replace('Müller', 'é\r\nb'))))
  }
})

test('text with an image signature prefix is not detected as binary', async (t) => {
  const fixture = await createKeyFixture(t)
  fixture.write('gifts.csv', encodeLatin1('GIFT;caf\xe9\n'))
  assert.match((await runToolRounds(fixture, [[createReadCall('gifts.csv')]]))[0], /^GIFT;caf/)
  for (const text of ['GIFT;caf\xe9\n', 'BMW;caf\xe9\n', 'GIF89a;caf\xe9\n', 'RIFF1234WEBPVP8 \xe9', '%PDF-like']) {
    assert.equal(isBinary(encodeLatin1(text)), false, text)
  }
  const signatures = ['GIF89a\x01\0\x01\0', 'RIFF\x1a\0\0\0WEBPVP8L', '\xff\xd8\xff\xe0', '%PDF-1.7']
  assert.deepEqual(signatures.map(encodeLatin1).map(detectMediaType), [
    'image/gif',
    'image/webp',
    'image/jpeg',
    'application/pdf',
  ])
  assert.ok(isBinary(encodeLatin1('\xff\xfe\0\0a\0\0\0')), 'UTF-32')
})

test('arbitrary bytes are unchanged by a read and write round trip', async (t) => {
  const tokens = [
    'a',
    ' ',
    '\n',
    '\r\n',
    '\r',
    'é',
    '😀',
    '\uFEFF',
    '\uFFFD',
    '\0',
    TEST_API_KEY,
    KEY_PLACEHOLDER,
    'k = ',
  ]
  const text = fc.string({ unit: fc.constantFrom(...tokens), maxLength: 12 })
  const encodedArbitrary = fc
    .tuple(text, fc.constantFrom(Buffer.from, encodeUtf16Le, encodeUtf16Be))
    .map(([sampleText, encode]) => encode(sampleText))
  const bytesArbitrary = fc.uint8Array({ maxLength: 4 })
  const corruptArbitrary = fc
    .tuple(encodedArbitrary, bytesArbitrary, encodedArbitrary)
    .map((parts) => Buffer.concat(parts))
  const samples = await fc.sample(
    fc.oneof(encodedArbitrary, encodedArbitrary, corruptArbitrary, bytesArbitrary.map(Buffer.from)),
    { seed: 7, numRuns: 300 },
  )
  const fixture = await createKeyFixture(t)
  for (const [index, bytes] of samples.entries()) fixture.write(`f${index}`, bytes)
  const extractContent = (page) => page.replace(/^\[The file is empty\.\]$|\n\[(Only white|f\d+ is not valid).*\]$/, '')
  const createRewriteCall = (page, index) =>
    page.startsWith('Error: ') ? [] : createWriteCall(`f${index}`, extractContent(page))
  const results = await runToolRounds(fixture, [
    samples.map((_, index) => createReadCall(`f${index}`)),
    (pages) => pages.flatMap(createRewriteCall),
  ])
  for (const [index, bytes] of samples.entries())
    assert.deepEqual(readBytes(fixture, `f${index}`), bytes, results[index])
  assert.ok(results.filter((result) => result.startsWith('Replaced')).length > 100)
  assertNoKeyFragment(fixture, TEST_API_KEY)
})

test('UTF-16 is decoded in a skill, a widget and the memory file, and reported in a script', async (t) => {
  const fixture = await createFixture(t)
  fixture.write(join(fixture.config, 'skills/wide/SKILL.md'), encodeUtf16(createSkillSource('Müller')))
  fixture.write(join(fixture.config, 'tools/wide.sh'), encodeUtf16('#!/bin/sh\n# ---\n# description: x\n# ---\n'), {
    mode: 0o755,
  })
  fixture.write(
    join(fixture.config, 'widgets/wide.lisp'),
    encodeUtf16('(defcomponent wide () (every 1 (emit "Müller")))'),
  )
  fixture.write(join(fixture.state, 'memory.jsonl'), encodeUtf16(createNoteLine('a', 'Müller')).swap16())
  const { results, stderr } = await runToolCalls(
    fixture,
    ['skill', { name: 'wide' }],
    ['memory', { action: 'retrieve' }],
  )
  for (const result of results) assert.match(result, /Müller/)
  assert.match(stderr, /wide\.sh: it is UTF-16/)

  fixture.provider.script = ({ body }) =>
    body.messages.at(-1).role === 'tool' ? 'done' : createToolCallReply('widget', { name: 'wide' })
  assert.equal(await (await fixture.terminal(['go'])).done, 0)
  assert.deepEqual(fixture.getToolResults(), ['"Müller"'])
})
