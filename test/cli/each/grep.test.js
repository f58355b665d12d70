import assert from 'node:assert/strict'
import { readFileSync } from 'node:fs'
import test from 'node:test'
import { createFixture, waitUntil } from '../../support/fixture.js'
import { createRowScript } from '../../support/rows.js'

const getVerdict = (text) => (text.includes('refund') ? 'YES' : text.includes('vague') ? 'UNSURE' : 'NO')
const createGrepFixture = (t) =>
  createFixture(
    t,
    createRowScript((text) => ({ reason: 'r', verdict: getVerdict(text) })),
  )

test('--grep prints the matching lines unchanged, and sends identical lines once', async (t) => {
  const fixture = await createGrepFixture(t)
  const input = '\ufeffhello\r\n  a refund \r\n\r\nhello\r\n  a refund \r\nrefund é'
  for (const [flags, requestCount] of [
    [[], 3],
    [['--pack', '9'], 4],
  ]) {
    const { code, stdout, stderr } = await fixture.run(['--grep', ...flags, 'is about money'], { input })
    assert.deepEqual([code, stdout, stderr], [0, '\ufeff  a refund \r\n  a refund \r\nrefund é\r\n', ''])
    assert.equal(fixture.requests.length, requestCount)
  }
  const utf16Bytes = fixture.write('in', Buffer.from('\ufeffrefund é\r\n', 'utf16le'))
  await fixture.shell('chat --grep money < in > out')
  assert.deepEqual(readFileSync(`${fixture.cwd}/out`), readFileSync(utf16Bytes))
})

test('--grep exits with 1 without a match, and higher if a row failed', async (t) => {
  const fixture = await createGrepFixture(t)
  const runGrep = (input) => fixture.run(['--grep', 'money'], { input })
  assert.deepEqual([(await runGrep('hello\n')).code, (await runGrep('')).code], [1, 1])
  const { code, stdout, stderr } = await runGrep('vague\nrefund\n')
  assert.deepEqual([code, stdout], [4, 'refund\n'])
  assert.match(stderr, /"vague": .*UNSURE/)
})

test('--grep follows an open stream', async (t) => {
  const fixture = await createGrepFixture(t)
  const subprocess = fixture.start(['--grep', 'money'], { input: null })
  for (const count of [1, 2]) {
    subprocess.child.stdin.write('hello\nrefund\n')
    await waitUntil(() => subprocess.stdout === 'refund\n'.repeat(count))
  }
  assert.equal(fixture.requests.length, 2)
})

test('--grep --by file prints names with their delimiter', async (t) => {
  const fixture = await createGrepFixture(t)
  fixture.write('a\nb', 'a refund')
  fixture.write('c', 'hello')
  assert.equal((await fixture.run(['--grep', '--by', 'file', 'money'], { input: 'c\0a\nb\0' })).stdout, 'a\nb\0')
})

test("with --schema, the schema's only boolean decides", async (t) => {
  const fixture = await createFixture(
    t,
    createRowScript((text) => ({ why: 'x', ok: text === 'b' })),
  )
  const runGrep = (schema) => fixture.run(['--grep', '--schema', schema, 'is it b'], { input: 'a\nb\n' })
  assert.equal((await runGrep('why, ok bool')).stdout, 'b\n')
  assert.match((await runGrep('why')).stderr, /exactly one boolean field, but it has 0/)
})
