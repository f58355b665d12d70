import assert from 'node:assert/strict'
import { existsSync, readFileSync } from 'node:fs'
import { join } from 'node:path'
import test from 'node:test'
import { createFixture, createToolCallReply } from '../support/fixture.js'
import { commitFiles } from '../support/repository.js'
import { KEYS, toControlKey } from '../support/terminal.js'

const createWriteReply = (path) => createToolCallReply('write', { path, content: 'x\n' })
const createBashReply = (command) => createToolCallReply('bash', { command })
const fileExists = (fixture, path) => existsSync(join(fixture.cwd, path))

async function selectOption(terminal, optionPrefix, expectedText = 'Allow this?') {
  await terminal.waitFor(expectedText)
  await terminal.waitFor('● Yes')
  terminal.type(optionPrefix + KEYS.enter)
}

test('a suggested allow rule matches similar calls, and an answered prompt is reduced to one line', async (t) => {
  const fixture = await createFixture(t, [
    createBashReply('git status'),
    createBashReply('git status --short'),
    createBashReply('rm -f x'),
    'done',
  ])
  commitFiles(fixture, {})
  const terminal = await fixture.terminal(['go'])
  await selectOption(terminal, 'w', 'Wider: git status without a diff')
  await terminal.waitFor(/rm -f x.*No, and say why/s)
  assert.doesNotMatch(terminal.text(), /Wider|Project|Auto/)
  await selectOption(terminal, 'y')
  await terminal.done
  const lines = terminal
    .text()
    .replace(/ · \d+ ms/g, '')
    .split('\n')
    .filter((line) => !line.startsWith('  │ '))
  assert.deepEqual(lines.slice(0, 5), ['✓ bash git status', '✓ bash git status --short', '✓ bash rm -f x', '', 'done'])
  assert.match((await fixture.run(['/allow'])).stdout, /allow {2}bash\(git status:routine\) +this conversation/)
})

test("a project rule is stored in the user's config directory and applies only to that project", async (t) => {
  const fixture = await createFixture(t, [
    createWriteReply('a'),
    'done',
    createWriteReply('b'),
    'done',
    createWriteReply('c'),
  ])
  const terminal = await fixture.terminal(['go'])
  await selectOption(terminal, 'p', 'Wider: all edits in this workspace')
  await terminal.done
  const savedRules = JSON.parse(readFileSync(join(fixture.config, 'allowed.json'), 'utf8'))
  assert.deepEqual(savedRules, { version: 1, projects: { [fixture.cwd]: ['edit(*)', 'write(*)'] } })
  assert.equal((await fixture.run(['again'])).code, 0)
  fixture.write('../other/file', '')
  assert.equal((await fixture.run(['-C', '../other', 'again'])).code, 5)
  assert.deepEqual(
    ['a', 'b', '../other/c'].map((path) => fileExists(fixture, path)),
    [true, true, false],
  )
})

test('/allow adds a rule verbatim and rejects an invalid rule', async (t) => {
  const fixture = await createFixture(t, ['hi', createBashReply('echo "a  b"'), 'done'])
  await fixture.run(['hi'])
  assert.equal((await fixture.run(['/allow', 'bash(echo "a  b")'])).code, 0)
  assert.equal((await fixture.run(['-c', 'go'])).code, 0)
  assert.deepEqual(fixture.getToolResults(), ['a  b\n'])
  assert.match((await fixture.run(['/allow', 'npm', 'test'])).stderr, /Invalid rule "npm test"/)
  await fixture.run(['/allow', 'bash(ls:*)', 'project'])
  assert.match((await fixture.run(['/allow'])).stdout, /bash\(ls:\*\) +.*allowed\.json/)
})

test('--auto allows exactly the calls that edit(*) and write(*) allow', async (t) => {
  const fixture = await createFixture(t)
  commitFiles(fixture, {})
  fixture.configure('config.yaml', { permissions: { ask: ['write(asked)'] } })
  const getExitCode = async (reply) => {
    fixture.provider.script = ({ body }) => (body.messages.at(-1).role === 'tool' ? 'done' : reply)
    return (await fixture.run(['--auto', 'go'])).code
  }
  assert.equal(await getExitCode(createWriteReply('src/a')), 0)
  assert.ok(fileExists(fixture, 'src/a') && !fixture.getToolNames().includes('bash'))
  for (const path of ['../outside', '.env', '.git/hooks/pre-commit', '.chat/tools/x.ts', '.mcp.json', 'asked']) {
    assert.equal(await getExitCode(createWriteReply(path)), 5, path)
  }
  assert.equal(await getExitCode(createBashReply('touch b')), 5)
  for (const directory of [fixture.home, '/']) {
    const { code, stderr } = await fixture.run(['--auto', '-C', directory, 'go'])
    assert.deepEqual([code, /Auto mode would cover all of/.test(stderr)], [2, true])
  }
})

test('--auto warns about irreversible changes on a terminal, and prints no warning without one', async (t) => {
  const fixture = await createFixture(t)
  commitFiles(fixture, {})
  const terminal = await fixture.terminal(['--auto', 'go'])
  await terminal.done
  assert.match(terminal.text(), /regenerable directories/)
  assert.equal((await fixture.run(['--auto', 'go'])).stderr, '')
})

test('auto mode enabled at a prompt persists per conversation and workspace, and appears in the banner', async (t) => {
  const fixture = await createFixture(t, [createWriteReply('a'), createWriteReply('b'), 'done', createWriteReply('c')])
  commitFiles(fixture, {})
  const firstTerminal = await fixture.terminal(['go'], { cols: 160 })
  await selectOption(firstTerminal, 'au', 'Auto: stop asking')
  await firstTerminal.done
  assert.match(firstTerminal.text(), /undo reverts them, except in regenerable directories.*✓ write b.*\n {2}1 \+x/s)
  const repl = await fixture.terminal(['-c'])
  await repl.waitFor(/Continuing "go".*mock · auto mode.*› go\ndone/s)
  repl.type(toControlKey('d'))
  await repl.done
  fixture.write('../other/file', '')
  assert.equal((await fixture.run(['-s', fixture.listSessions()[0], '-C', '../other', 'more'])).code, 5)
  await (await fixture.terminal(['-y'])).waitFor('-y: approves all tool calls')
})

test('/auto off persists across /new in a REPL started with --auto', async (t) => {
  const fixture = await createFixture(t, [createWriteReply('a')])
  commitFiles(fixture, {})
  const repl = await fixture.terminal(['--auto'])
  await repl.waitFor('›')
  repl.type(`/auto off${KEYS.enter}`)
  await repl.waitFor(/Auto mode is off.*›$/s)
  repl.type(`/new${KEYS.enter}`)
  await repl.waitFor(/\/new\n.*›$/s)
  repl.type(`go${KEYS.enter}`)
  await repl.waitFor('Allow this?')
  assert.ok(!fileExists(fixture, 'a'))
})
