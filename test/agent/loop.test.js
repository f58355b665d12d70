import assert from 'node:assert/strict'
import test from 'node:test'
import { createFixture, createToolCallReply } from '../support/fixture.js'

test('an empty response after tool results is retried once', async (t) => {
  const fixture = await createFixture(t, [
    createToolCallReply('glob', { pattern: '*' }),
    '',
    'the answer',
    createToolCallReply('glob', { pattern: '*' }),
    '',
  ])
  assert.equal((await fixture.run(['go'])).stdout, 'the answer\n')
  assert.equal((await fixture.run(['go'])).code, 4)
  assert.equal(fixture.requests.length, 6)
})

test('a repeated failing call gets a warning and then aborts the turn; polling only gets a warning', async (t) => {
  const fixture = await createFixture(t, [createToolCallReply('read', { path: 'missing' })])
  const run = await fixture.run(['go'])
  assert.deepEqual([run.code, fixture.requests.length], [4, 5])
  assert.deepEqual(
    fixture.getToolResults().map((text) => /has failed \d times/.test(text)),
    [false, false, true, true],
  )

  const countToolRounds = ({ body }) => body.messages.filter(({ role }) => role === 'tool').length
  fixture.provider.script = (request) =>
    countToolRounds(request) < 8 ? createToolCallReply('bash', { command: 'echo waiting' }) : 'done'
  assert.equal((await fixture.run(['-y', 'go'])).stdout, 'done\n')
  assert.match(fixture.getToolResults()[2], /same result 3 times/)

  const createAlternatingReply = (roundIndex) =>
    createToolCallReply('bash', { command: roundIndex % 2 ? 'false' : `echo fix ${roundIndex}` })
  fixture.provider.script = (request) =>
    countToolRounds(request) < 14 ? createAlternatingReply(countToolRounds(request)) : 'done'
  assert.equal((await fixture.run(['-y', 'go'])).stdout, 'done\n')
})

test('a turn, its subagents and its output retries share one round budget', async (t) => {
  const fixture = await createFixture(t, (_, index) => createToolCallReply('subagent', { prompt: `task ${index}` }))
  assert.deepEqual([(await fixture.run(['--max-rounds', '6', 'go'])).code, fixture.requests.length], [4, 6])
  fixture.provider.script = ['not JSON']
  assert.deepEqual(
    [(await fixture.run(['--max-rounds', '2', '--schema', 'a', 'go'])).code, fixture.requests.length],
    [4, 8],
  )
})
