import assert from 'node:assert/strict'
import { existsSync, statSync } from 'node:fs'
import { join } from 'node:path'
import test from 'node:test'
import { createFixture, createToolCallReply } from '../support/fixture.js'
import { getUserMessages } from '../support/messages.js'

test('/undo reverts a turn and its files, except files modified afterward', async (t) => {
  const createEditCall = (path, oldText, newText) => ({ name: 'edit', args: { path, old: oldText, new: newText } })
  const calls = [
    createEditCall('a', 'one', 'two'),
    createEditCall('a', 'two', 'three'),
    createEditCall('b', 'one', 'two'),
    { name: 'write', args: { path: 'c', content: 'new' } },
    { name: 'bash', args: { command: 'touch d' } },
  ]
  const fixture = await createFixture(t, ['ok', { calls }, 'ok'])
  fixture.write('a', 'one sk-test-0123456789\r\n', { mode: 0o750 })
  fixture.write('b', 'one')
  await fixture.run(['-y', 'first'])
  await fixture.run(['-c', '-y', 'second'])
  fixture.write('b', 'mine')
  const { stdout } = await fixture.run(['/undo'])
  assert.match(stdout, /Skipped b: it has changed since[\s\S]*Cannot revert: bash touch d\n$/)
  assert.deepEqual(
    [fixture.read('a'), fixture.read('b'), existsSync(join(fixture.cwd, 'c'))],
    ['one sk-test-0123456789\r\n', 'mine', false],
  )
  assert.equal(statSync(join(fixture.cwd, 'a')).mode & 0o777, 0o750)
  await fixture.run(['-c', 'third'])
  assert.deepEqual(getUserMessages(fixture), ['first', 'third'])
})

test('/undo retains the current provider, tools and state edits', async (t) => {
  const fixture = await createFixture(t)
  fixture.configure('config.yaml', {
    profiles: { cloud: { api: 'anthropic', baseURL: fixture.provider.url, model: 'm' } },
  })
  for (const prompt of ['password', 'two', 'three']) await fixture.run(['-s', 'a', '-m', 'cloud', prompt])
  const state = JSON.parse((await fixture.run(['/state'])).stdout)
  await fixture.run(['/state', '-'], { input: JSON.stringify({ ...state, messages: state.messages.slice(2) }) })
  for (const args of [['/model', 'custom'], ['/tools', 'none'], ['/undo'], ['-c', 'next']]) await fixture.run(args)
  assert.deepEqual(
    [fixture.requests.at(-1).api, fixture.getToolNames(-1), getUserMessages(fixture)],
    ['chat', [], ['two', 'next']],
  )
})

test('/undo does not partially restore a file that a command also modified', async (t) => {
  const calls = [
    createToolCallReply('write', { path: 'a', content: 'one\n' }),
    createToolCallReply('bash', { command: 'echo two >> a' }),
    createToolCallReply('edit', { path: 'a', old: 'one', new: 'uno' }),
  ]
  const fixture = await createFixture(t, [...calls, 'ok'])
  await fixture.run(['-y', 'go'])
  assert.equal((await fixture.run(['--no-save', '/undo'])).code, 2)
  assert.match((await fixture.run(['/undo'])).stdout, /Skipped a:/)
  assert.equal(fixture.read('a'), 'uno\ntwo\n')
})

test('/undo selects the turn by position, regardless of the message text', async (t) => {
  const fixture = await createFixture(t)
  for (const args of [['first'], ['-c', 'Continue.'], ['/continue'], ['--system', 'new', '/think', 'low'], ['/undo']]) {
    await fixture.run(args)
  }
  const { messages } = JSON.parse((await fixture.run(['/state'])).stdout)
  assert.deepEqual(
    messages.map(({ content }) => content),
    ['new', 'first', 'ok'],
  )
})
