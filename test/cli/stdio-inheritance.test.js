// Tests the state of inherited stdio for adjacent shell commands, and the subprocesses that tools spawn.

import assert from 'node:assert/strict'
import test from 'node:test'
import { createFixture, createToolCallReply, waitUntil } from '../support/fixture.js'

test('a pipe shared with stdout and stderr remains blocking for the next command', async (t) => {
  const fixture = await createFixture(t)
  for (const chatCommand of ['chat -n hi >&2', 'chat -n hi', 'chat --no-such-flag']) {
    const line = `{ ${chatCommand}; head -c 1000000 /dev/zero; } 2>&1 | { sleep 0.5; tr -cd '\\0' | wc -c; }`
    assert.equal((await fixture.shell(line)).stdout.trim(), '1000000', chatCommand)
  }
})

test('a file on stdin is read from its current offset, and the offset advances', async (t) => {
  const fixture = await createFixture(t)
  fixture.write('lines', 'one\ntwo\nthree\n')
  for (const flags of ['', '--each --raw']) {
    const { stdout } = await fixture.shell(`{ read first; chat ${flags} hi >/dev/null; echo $first; cat; } < lines`)
    assert.equal(stdout, 'one\n')
  }
  const sentRows = fixture.requests.map(({ body }) =>
    body.messages
      .at(-1)
      .content.match(/one|two|three/g)
      .join(),
  )
  assert.deepEqual(sentRows.sort(), ['three', 'two', 'two,three'])
})

test('a tool that spawns process.execPath runs its script and sends no model request', async (t) => {
  const fixture = await createFixture(t, [createToolCallReply('starts'), 'done'])
  const script = JSON.stringify(
    fixture.write('child.cjs', "process.send ? process.send('forked') : console.log('ran')"),
  )
  fixture.configure(
    'tools/starts.js',
    `import { execFileSync, fork } from 'node:child_process'
    import { once } from 'node:events'
    const run = async () => execFileSync(process.execPath, [${script}]) + (await once(fork(${script}), 'message'))[0]
    export default { description: 'x', readOnly: true, run }`,
  )
  await fixture.run(['go'])
  assert.deepEqual([fixture.getToolResults(), fixture.requests.length], [['ran\nforked'], 2])
})

test('a single signal terminates a run that is blocked on stdout', async (t) => {
  const fixture = await createFixture(t, [{ text: 'word '.repeat(200_000), pieces: 100_000 }])
  const subprocess = fixture.start(['hi'])
  subprocess.child.stdout.pause()
  await waitUntil(() => fixture.requests.length === 1 && fixture.read(fixture.getJournalPath()).includes('"turn.end"'))
  subprocess.child.kill('SIGTERM')
  assert.equal(await waitUntil(() => subprocess.child.exitCode), 143)
})
