import assert from 'node:assert/strict'
import test from 'node:test'
import { createDeferred, createFixture, createToolCallReply, waitUntil } from '../support/fixture.js'
import { openRepl } from '../support/repl.js'

const SHIFT_TAB = '\x1b[Z'
const getSystemPrompt = (fixture, index = -1) => fixture.requests.at(index).body.messages[0].content
const createWriteReply = () => createToolCallReply('write', { path: 'new.txt', content: 'x\n' })

test('/read-only tells the model to plan, and each way out restores the tools and the system prompt', async (t) => {
  const fixture = await createFixture(t)
  await fixture.run(['-y', 'first'])
  for (const exitArguments of [['/read-only', 'off'], ['/auto'], ['-c', '--auto', 'go'], ['--auto', '/continue']]) {
    assert.equal((await fixture.run(['/read-only'])).code, 0)
    await fixture.run(['/auto', 'off'])
    await fixture.run(['-c', '-y', 'plan'])
    assert.ok(!fixture.getToolNames(-1).includes('edit'))
    assert.match(getSystemPrompt(fixture), /reply with a plan/)
    assert.equal((await fixture.run(exitArguments)).code, 0)
    await fixture.run(['-c', '-y', 'execute'])
    assert.deepEqual(fixture.getToolNames(-1), fixture.getToolNames(0))
    assert.equal(getSystemPrompt(fixture), getSystemPrompt(fixture, 0))
  }
  const { code, stderr } = await fixture.run(['/read-only', 'maybe'])
  assert.equal(code, 2)
  assert.match(stderr, /Invalid argument "maybe"/)
})

test('Shift-Tab cycles the modes in each key encoding, and preserves the input', async (t) => {
  const fixture = await createFixture(t, [createWriteReply(), 'done'])
  const terminal = await openRepl(fixture)
  terminal.type(`go${SHIFT_TAB}`)
  await terminal.waitFor(/^auto › go\nAuto mode/m)
  terminal.type('\x1b[9;2u')
  await terminal.waitFor(/^read-only › go\nRead-only mode/m)
  terminal.type('\x1b[27;2;9~')
  await terminal.waitFor(/^› go\nChanges require approval/m)
  await terminal.send(SHIFT_TAB)
  assert.equal(fixture.read('new.txt'), 'x\n')
})

test('/read-only during a turn stops the next change, even with -y', async (t) => {
  const { after, release } = createDeferred()
  const fixture = await createFixture(t, [{ ...createWriteReply(), after }, 'planned'])
  const terminal = await fixture.terminal(['-y', '-i', 'go'])
  await waitUntil(() => fixture.requests.length === 1)
  terminal.type('/read-only\r')
  await terminal.waitFor('ends it.')
  release()
  await terminal.waitFor('planned')
  assert.throws(() => fixture.read('new.txt'), /ENOENT/)
  assert.ok(!fixture.getToolNames(1).includes('write'))
})

test('--append-system follows the default or a custom system prompt, and is stored', async (t) => {
  const fixture = await createFixture(t)
  fixture.write('AGENTS.md', 'Project rule.\n')
  await fixture.run(['--append-system', 'Answer in French.', 'hi'])
  assert.match(getSystemPrompt(fixture), /^You are an assistant.*Project rule.*\n\nAnswer in French\.$/s)
  await fixture.run(['/reload'])
  await fixture.run(['-c', 'again'])
  assert.equal(getSystemPrompt(fixture), getSystemPrompt(fixture, 0))
  await fixture.run(['-c', '--system', 'Custom.', 'again'])
  assert.equal(getSystemPrompt(fixture), 'Custom.\n\nAnswer in French.')
  await fixture.run(['-c', '--append-system', 'Be brief.', 'again'])
  assert.equal(getSystemPrompt(fixture), 'Custom.\n\nBe brief.')
})

test('read-only mode adds its instruction to a custom system prompt', async (t) => {
  const fixture = await createFixture(t)
  await fixture.run(['--system', 'Be brief.', '--read-only', 'plan'])
  assert.match(getSystemPrompt(fixture), /^Be brief\.\n\nRead-only mode is on.* reply with a plan\.$/)
  await fixture.run(['/read-only', 'off'])
  await fixture.run(['-c', 'execute'])
  assert.equal(getSystemPrompt(fixture), 'Be brief.')
})
