import assert from 'node:assert/strict'
import test from 'node:test'
import { createFixture, createHttpErrorReply, createToolCallReply, PROTOCOLS } from '../support/fixture.js'
import { commitFiles } from '../support/repository.js'
import { runToolCalls } from '../support/tool-calls.js'

const PDF_TEXT = '%PDF-1.4\n1 0 obj << /Type /Page >> endobj\n'
const PDF_BASE64 = Buffer.from(PDF_TEXT).toString('base64')
const STRIP_NUL_COMMAND = ['tr', '-d', '\\000']

for (const api of PROTOCOLS) {
  test(`read sends a PDF over ${api}, and the turn continues if the provider rejects it`, async (t) => {
    const rejection = createHttpErrorReply(400, { message: 'This model does not support PDF input.' })
    const fixture = await createFixture(t, [createToolCallReply('read', { path: 'a.pdf' }), rejection, 'ok'])
    fixture.configure('config.yaml', { profiles: { test: { api, baseURL: fixture.provider.url, model: 'mock' } } })
    fixture.write('a.pdf', PDF_TEXT)
    const { code, stderr } = await fixture.run(['-m', 'test', 'go'])
    assert.equal(code, 0, stderr)
    assert.deepEqual(
      fixture.requests.map(({ raw }) => raw.includes(PDF_BASE64)),
      [false, true, false],
    )
    assert.match(fixture.requests[1].raw, /"type":"(file|document|input_file)"/)
  })
}

test('a loader converts a file for -f, a directory and read, which pages its text with one conversion', async (t) => {
  const fixture = await createFixture(t)
  const countPath = fixture.write('../count', '')
  const countingCommand = ['sh', '-c', `echo >> ${countPath}; tr -d '\\000' < /dev/stdin`]
  fixture.configure('config.yaml', { loaders: { gz: ['false'], '.tar.gz': STRIP_NUL_COMMAND, docx: countingCommand } })
  fixture.write('docs/My report.DOCX', 'o\0ne\ntwo\nthree\n')
  fixture.write('a.tar.gz', 'ar\0chive\n')
  const { results } = await runToolCalls(
    fixture,
    ['read', { path: 'docs/My report.DOCX', limit: 1 }],
    ['write', { path: 'docs/My report.DOCX', content: 'lost' }],
    ['read', { path: 'docs/My report.DOCX', offset: 2 }],
  )
  assert.match(results[0], /^one\n+\[Lines 1-1 of 3\. Continue with offset=2\.\]\n\[Converted to text/)
  assert.match(results[1], /^Error/)
  assert.match(results[2], /^two\nthree\n/)
  assert.equal(fixture.read(countPath), '\n')
  await fixture.run(['-f', 'docs', '-f', 'a.tar.gz', 'go'])
  assert.match(fixture.requests.at(-1).body.messages.at(-1).content, /one\ntwo\nthree\n.*archive/s)
  await fixture.run(['--each', '--by', 'file', 'label'], { input: 'a.tar.gz\n' })
  assert.match(fixture.requests.at(-1).body.messages.at(-1).content, /archive.*label/s)
})

test('a loader that fails, hangs, floods or prints no text is named, and nothing is sent', async (t) => {
  const fixture = await createFixture(t)
  for (const [loader, expected] of [
    [['sh', '-c', 'echo partial; echo corrupt >&2; exit 3'], /sh exited with code 3\ncorrupt/],
    [{ command: ['sleep', '600'], timeout: 0.1 }, /sleep timed out after 0.1 s/],
    [['yes'], /yes was terminated for writing more than 24 MiB/],
    [['true'], /true printed no text/],
    [['cat'], /cat printed binary data/],
    [['no-such-converter'], /"no-such-converter" was not found/],
  ]) {
    fixture.configure('config.yaml', { loaders: { docx: loader } })
    const { code, stderr } = await fixture.run(['-f', fixture.write('a.docx', 'a\0'), 'go'])
    assert.deepEqual([code, fixture.requests.length], [2, 0], stderr)
    assert.match(stderr, /loaders\.docx failed for a\.docx/)
    assert.match(stderr, expected)
  }
})

test("a project's loader needs trust, and auto mode cannot edit its script", async (t) => {
  const fixture = await createFixture(t, [
    createToolCallReply('edit', { path: 'convert.sh', old: 'converted', new: 'x' }),
  ])
  commitFiles(fixture, {
    '.chat/config.yaml': 'loaders: { docx: [sh, convert.sh] }\n',
    'convert.sh': 'echo converted\n',
    'a.docx': 'a\0',
  })
  assert.match((await fixture.run(['-f', 'a.docx', 'go'])).stderr, /a\.docx is binary data/)
  await fixture.run(['/trust'])
  assert.equal((await fixture.run(['--auto', '-f', 'a.docx', 'go'])).code, 5)
  assert.match(fixture.requests[0].body.messages.at(-1).content, /converted/)
})
