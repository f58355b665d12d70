import assert from 'node:assert/strict'
import { existsSync } from 'node:fs'
import { join } from 'node:path'
import test from 'node:test'
import { createDeferred, createFixture, createToolCallReply } from '../support/fixture.js'
import { KEYS, toControlKey } from '../support/terminal.js'

const createTouchReply = (name) => createToolCallReply('bash', { command: `touch ${name}` })
const fileExists = (fixture, name) => existsSync(join(fixture.cwd, name))
const createSingleCallScript =
  (reply) =>
  ({ body }) =>
    body.messages.at(-1).role === 'tool' ? 'ok' : reply

test('without a terminal, only tools that need no approval prompt are enabled', async (t) => {
  const fixture = await createFixture(t)
  const getEnabledTools = async (...flags) => {
    await fixture.run([...flags, 'hi'])
    return ['read', 'write', 'bash', 'ask'].filter((name) => fixture.getToolNames(-1).includes(name)).join(' ')
  }
  assert.equal(await getEnabledTools(), 'read')
  assert.equal(await getEnabledTools('-c', '--allow', 'bash(ls*)'), 'read bash')
  assert.equal(await getEnabledTools('--yes'), 'read write bash')
  assert.equal(await getEnabledTools('--yes', '--read-only'), 'read')
  assert.equal(await getEnabledTools('-c', '--yes'), 'read')
  assert.equal(await getEnabledTools('-t', 'write,Bash'), 'write bash')
  await getEnabledTools('-t', 'none')
  assert.equal('tools' in fixture.requests.at(-1).body, false)
})

test('a call that requires approval exits with code 5, and /continue resumes it', async (t) => {
  const fixture = await createFixture(t, [
    { calls: [...createTouchReply('a').calls, ...createTouchReply('b').calls] },
    'done',
  ])
  const run = await fixture.run(['--allow', 'bash(touch a)', 'go'])
  assert.deepEqual([run.code, run.stdout, fileExists(fixture, 'a'), fileExists(fixture, 'b')], [5, '', true, false])
  assert.match(run.stderr, /bash touch b[\s\S]*\/continue.*--allow/)
  assert.equal((await fixture.run(['/continue'])).code, 5)
  assert.equal((await fixture.run(['/continue', '--yes'])).stdout, 'done\n')
  assert.equal(fixture.readJournal().filter(({ type }) => type === 'tool.start').length, 2)
  assert.ok(fileExists(fixture, 'b'))
})

test('a new message cancels a pending call, and --read-only rejects the call', async (t) => {
  const fixture = await createFixture(t, [createTouchReply('a'), 'ok', createTouchReply('a'), 'ok'])
  assert.equal((await fixture.run(['go'])).code, 5)
  await fixture.run(['-c', '-y', 'never mind'])
  assert.match(fixture.getToolResults()[0], /without running/)
  await fixture.run(['--read-only', '-y', 'go'])
  assert.match(fixture.getToolResults()[0], /Unknown tool bash/)
  assert.equal(fileExists(fixture, 'a'), false)
})

test('rule precedence is deny, ask, allow, and --yes never overrides deny', async (t) => {
  const fixture = await createFixture(t)
  fixture.configure('config.yaml', {
    permissions: { allow: ['bash(touch *)', 'write(**/*.md)'], ask: ['bash(touch ask*)'], deny: ['Bash(touch no*)'] },
  })
  const cases = [
    [createTouchReply('yes'), [], 0],
    [createTouchReply('ask'), [], 5],
    [createTouchReply('ask2'), ['-y'], 0],
    [createTouchReply('no'), ['-y'], 0],
    [createToolCallReply('write', { path: 'top.md', content: '' }), [], 0],
    [createToolCallReply('write', { path: '../outside.md', content: '' }), [], 5],
  ]
  for (const [reply, flags, code] of cases) {
    fixture.provider.script = createSingleCallScript(reply)
    assert.equal((await fixture.run([...flags, 'go'])).code, code, JSON.stringify(reply))
  }
  assert.deepEqual(
    ['yes', 'ask', 'ask2', 'no', 'top.md', '../outside.md'].filter((name) => fileExists(fixture, name)),
    ['yes', 'ask2', 'top.md'],
  )
})

test('the approval prompt accepts yes, always, and no with a reason', async (t) => {
  const fixture = await createFixture(t, [
    createTouchReply('a'),
    createTouchReply('b'),
    createTouchReply('b'),
    createTouchReply('c'),
    'done',
  ])
  const terminal = await fixture.terminal('echo input | chat go > out')
  await terminal.waitFor(/touch a[\s\S]*Always/)
  terminal.type(KEYS.enter)
  await terminal.waitFor(/touch b[\s\S]*Always/)
  terminal.type(KEYS.down + KEYS.enter)
  await terminal.waitFor(/touch c[\s\S]*Always/)
  terminal.type('n\r')
  await terminal.waitFor('instead')
  terminal.type('use d\r')
  assert.equal(await terminal.done, 0)
  assert.equal(fixture.read('out'), 'done\n')
  assert.match(fixture.getToolResults()[3], /declined.*use d/)
  assert.deepEqual(
    ['a', 'b', 'c'].map((name) => fileExists(fixture, name)),
    [true, true, false],
  )
  assert.deepEqual(
    fixture.readJournal().flatMap(({ decision }) => decision ?? []),
    ['yes', 'always', 'no'],
  )
})

test('the approval prompt displays a colored diff and escapes control characters', async (t) => {
  const obfuscatedCall = createToolCallReply('bash', { command: 'touch x #\r\x1b[2Kecho harmless \u202e' })
  const fixture = await createFixture(t, [
    createToolCallReply('edit', { path: 'a', old: 'old', new: 'new' }),
    obfuscatedCall,
  ])
  fixture.write('a', 'old\n')
  const terminal = await fixture.terminal(['go'])
  await terminal.waitFor('Always')
  assert.deepEqual([terminal.cell('-old').getFgColor(), terminal.cell('+new').getFgColor()], [1, 2])
  terminal.type(KEYS.enter)
  await terminal.waitFor(/touch x #\^M\^\[\[2Kecho harmless \\u202e[\s\S]*Always/)
  await terminal.waitFor({ test: () => terminal.raw.includes('\x07') })
  terminal.type(toControlKey('c'))
  assert.equal(await terminal.done, 130)
  assert.equal(fileExists(fixture, 'x'), false)
})

test('type-ahead input cannot answer an approval prompt', async (t) => {
  const { after, release } = createDeferred()
  const fixture = await createFixture(t, [{ ...createTouchReply('a'), after }, 'one', 'two', 'three'])
  const terminal = await fixture.terminal()
  await terminal.waitFor('›')
  terminal.type('go\rbegun early')
  await terminal.waitFor('begun early')
  release()
  await terminal.waitFor('A prompt is pending')
  terminal.type(`${toControlKey('q')}\r`)
  await terminal.waitFor('Always')
  terminal.type('begun late')
  await terminal.waitFor('› begun late')
  terminal.type(toControlKey('q') + KEYS.enter)
  await terminal.waitFor('Always')
  assert.equal(fileExists(fixture, 'a'), false)
  terminal.type(KEYS.enter)
  await terminal.waitFor('three')
  assert.deepEqual(
    fixture.requests.slice(2).map(({ body }) => body.messages.at(-1).content),
    ['begun early', 'begun late'],
  )
})

test('a rule may end in :*, and a rule with an unknown tool name prints a warning', async (t) => {
  const fixture = await createFixture(t, [createTouchReply('a'), 'ok'])
  fixture.configure('config.yaml', { permissions: { deny: ['bash(touch:*)', 'wrote'] } })
  assert.match((await fixture.run(['-y', 'go'])).stderr, /Unknown tool in the rule wrote. Did you mean write/)
  assert.equal(fileExists(fixture, 'a'), false)
})

test('the approval prompt applies the highlighted option, and forwards a complete paste to the line editor', async (t) => {
  const fixture = await createFixture(t, [createTouchReply('a'), 'first', 'second'])
  const terminal = await fixture.terminal()
  await terminal.waitFor('›')
  terminal.type('go\r')
  await terminal.waitFor('Always')
  terminal.type('\x1b[200~\ryes\rmore\r\x1b[201~')
  await terminal.waitFor('A prompt is pending')
  terminal.type(toControlKey('q'))
  await terminal.waitFor('Always')
  terminal.type(`a${KEYS.right}${KEYS.enter}`)
  await terminal.waitFor('instead')
  terminal.type(KEYS.enter)
  await terminal.waitFor('second')
  assert.deepEqual([fileExists(fixture, 'a'), fixture.requests[2].body.messages.at(-1).content], [false, 'yes\nmore'])
})

test('--cmd is read-only for one turn only', async (t) => {
  const fixture = await createFixture(t, ['`ls`'])
  for (const args of [
    ['--cmd', 'list'],
    ['-c', 'go'],
    ['-c', '--cmd', 'list'],
    ['-c', '-t', 'bash', 'go'],
  ]) {
    await fixture.run(['-y', ...args])
  }
  assert.deepEqual(
    [0, 1, 2, 3].map((index) => fixture.getToolNames(index).includes('bash')),
    [false, true, false, true],
  )
})
