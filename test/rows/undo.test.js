// Tests that the changes of rows can be undone.
import assert from 'node:assert/strict'
import test from 'node:test'
import { createFixture, createToolCallReply } from '../support/fixture.js'
import { commitFiles } from '../support/repository.js'
import { getRequestRows } from '../support/rows.js'
import { skip } from '../support/sandbox-fixture.js'

async function createRowFixture(t, createCall) {
  const fixture = await createFixture(t, (request) =>
    request.body.messages.at(-1).content.includes('<stdin>') ? createCall(getRequestRows(request)[0].text) : 'done',
  )
  const runGit = commitFiles(fixture, { a: 'a\n', b: 'b\n' })
  return { fixture, getStatus: () => runGit('status', '--short') }
}

test('/undo reverts the edits and commands of all rows under --auto', { skip }, async (t) => {
  const { fixture, getStatus } = await createRowFixture(t, (row) =>
    row === 'new'
      ? createToolCallReply('write', { path: row, content: 'x' })
      : createToolCallReply('sandbox', { command: `echo more >> ${row}`, write: true }),
  )
  const run = await fixture.run(['--auto', '--each', 'go'], { input: 'a\nnew\nb\n' })
  assert.deepEqual([run.code, getStatus()], [0, ' M a\n M b\n?? new\n'], run.stdout)
  assert.equal((await fixture.run(['/diff'])).stdout.match(/^diff --git/gm).length, 3)
  const undo = await fixture.run(['-y', '/undo'])
  assert.deepEqual([undo.code, getStatus()], [0, ''], undo.stderr)
})

test('after /undo, reverted rows run again, and the messages of the conversation remain', async (t) => {
  const { fixture, getStatus } = await createRowFixture(t, (path) =>
    createToolCallReply('write', { path, content: 'x' }),
  )
  const runJob = () => fixture.run(['-s', 'job', '--auto', '--each', 'go'], { input: 'new\n' })
  await fixture.run(['-s', 'job', 'a question'])
  await runJob()
  await runJob()
  await fixture.run(['-s', 'job', '/undo'])
  assert.deepEqual([getStatus(), fixture.requests.length], ['', 3])
  await runJob()
  assert.deepEqual([getStatus(), fixture.requests.at(-1).raw.includes('a question')], ['?? new\n', true])
})

test('after /undo, a row that ran an unconfined command is not repeated', async (t) => {
  const { fixture, getStatus } = await createRowFixture(t, (row) =>
    createToolCallReply('bash', { command: `echo more >> ${row}; echo sent >> ../log` }),
  )
  const runJob = () => fixture.run(['-s', 'job', '-y', '--each', 'go'], { input: 'a\n' })
  await runJob()
  assert.match((await fixture.run(['-s', 'job', '-y', '/undo'])).stderr, /rows stay stored/)
  await runJob()
  assert.deepEqual([getStatus(), fixture.read('../log')], ['', 'sent\n'])
})
