// A broken or restricted environment gives the right result, or an error that names the cause.
import assert from 'node:assert/strict'
import test from 'node:test'
import { createFixture, createToolCallReply, isBinary, parseJsonLines } from '../support/fixture.js'

const skip = isBinary && "the executable's runtime reports a deleted working directory before chat starts"

test('a deleted working directory is named, and -C still works', { skip }, async (t) => {
  const fixture = await createFixture(t)
  const runInDeletedDirectory = (args) => fixture.shell(`mkdir gone && cd gone && rmdir ../gone && chat ${args}`)
  for (const args of ['hi', '-f a.txt hi', '/sessions']) {
    const { code, stderr } = await runInDeletedDirectory(args)
    assert.equal(code, 2)
    assert.match(stderr, /^chat: The working directory no longer exists\. .*\n$/)
  }
  assert.equal((await runInDeletedDirectory(`-C ${fixture.cwd} hi`)).stdout, 'ok\n')
})

test('rows and tool calls stay within the limit on open files', async (t) => {
  const fixture = await createFixture(t)
  const { code, stdout, stderr } = await fixture.shell('ulimit -n 64; seq 70 | chat --each -j 70 go')
  assert.equal(code, 0, stderr)
  assert.equal(parseJsonLines(stdout).filter(({ output }) => output === 'ok').length, 70)
  assert.match(stderr, /instead of 70.*ulimit -n/)

  const calls = Array.from({ length: 16 }, (_, index) => ({ name: 'subagent', args: { prompt: `inner ${index}` } }))
  fixture.provider.script = ({ body }) => (body.messages.at(-1).content === 'outer' ? { calls } : 'ok')
  const callRun = await fixture.shell('ulimit -n 48; chat outer')
  assert.deepEqual([callRun.code, /EMFILE|open files/.test(callRun.stderr)], [0, false], callRun.stderr)
})

test('running out of file descriptors is reported without a stack trace', async (t) => {
  const fixture = await createFixture(t, [createToolCallReply('leak', {}), 'ok'])
  fixture.configure(
    'tools/leak.js',
    `import { openSync } from 'node:fs'
    export default { description: 'Leak', readOnly: true, run() { for (;;) openSync('/dev/null', 'r') } }`,
  )
  const { code, stderr } = await fixture.shell('ulimit -n 128; chat go')
  assert.ok([0, 2].includes(code), stderr)
  assert.match(stderr, /Too many open files.*ulimit -n/)
  assert.doesNotMatch(stderr, /^ +at /m)
})

test('a missing temporary directory is named', async (t) => {
  const fixture = await createFixture(t, [createToolCallReply('bash', { command: 'true' }), 'ok'])
  await fixture.run(['-y', 'go'], { env: { TMPDIR: `${fixture.home}/missing` } })
  assert.match(fixture.getToolResults()[0], /Cannot create a temporary directory.*TMPDIR/)
})
