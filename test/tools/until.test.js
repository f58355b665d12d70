import assert from 'node:assert/strict'
import { existsSync } from 'node:fs'
import { join } from 'node:path'
import test from 'node:test'
import { createFixture, createToolCallReply, parseJsonLines } from '../support/fixture.js'
import { commitFiles } from '../support/repository.js'
import { createSandboxWriteCall, skip } from '../support/sandbox-fixture.js'

const CHECK = 'grep -q good a.txt || { echo "expected good"; exit 1; }'
const FIX_REPLY = createToolCallReply('edit', { path: 'a.txt', old: 'bad', new: 'good' })

async function createProject(t, script) {
  const fixture = await createFixture(t, script)
  commitFiles(fixture, { 'a.txt': 'bad\n' })
  return fixture
}

test('a failure is handed back, and the last line names the changed files', async (t) => {
  const fixture = await createProject(t, ['too early', FIX_REPLY, 'fixed'])
  const { code, stdout, stderr } = await fixture.run(['--allow', 'edit(*)', '--until', CHECK, 'go'])
  assert.deepEqual([code, stdout], [0, 'fixed\n'])
  assert.match(fixture.requests[1].body.messages.at(-1).content, /failed\.\nExit status 1\.\nexpected good\n/)
  assert.match(stderr, /chat: Changed files: a\.txt\n$/)
  assert.equal((await fixture.run(['-y', '/undo'])).code, 0)
  assert.equal(fixture.read('a.txt'), 'bad\n')
})

test('after five retries or at the round limit, the exit code is 4', async (t) => {
  const fixture = await createProject(t, ['cannot'])
  const { code, stdout, stderr } = await fixture.run(['--until', CHECK, 'go'])
  assert.deepEqual([code, stdout, fixture.requests.length], [4, 'cannot\n', 6])
  assert.match(stderr, /Changed files: none\nchat: --until: .* still fails after 5 retries\.\n$/)
  assert.equal((await fixture.run(['--max-rounds', '2', '--until', CHECK, 'go'])).code, 4)
  assert.equal(fixture.requests.length, 8)
  fixture.provider.script = (_, index) => (index === 8 ? FIX_REPLY : 'fixed')
  assert.equal((await fixture.run(['-y', '--until', CHECK, '/continue'])).code, 0)
})

test('the command runs after the other hooks, which cannot change or block it', async (t) => {
  const fixture = await createProject(t, [FIX_REPLY, 'done'])
  const createGroups = (command, matcher) => [{ matcher, hooks: [{ type: 'command', command }] }]
  fixture.configure('config.yaml', {
    hooks: { Stop: createGroups('echo bad > a.txt'), PreToolUse: createGroups('exit 2', 'Bash') },
  })
  const { code, stderr } = await fixture.run(['-y', '--until', CHECK, 'go'])
  assert.equal(code, 4)
  assert.match(stderr, /still fails/)
})

test('in auto mode, the command runs in the sandbox', { skip }, async (t) => {
  const fixture = await createProject(t, ['done'])
  const command = 'touch ~/outside; touch inside'
  const { code, stdout } = await fixture.run(['--auto', '--json', '--until', command, 'go'])
  const events = parseJsonLines(stdout)
  assert.deepEqual([code, events.find(({ type }) => type === 'tool.end').name], [0, 'sandbox'])
  assert.deepEqual([existsSync(join(fixture.home, 'outside')), existsSync(join(fixture.cwd, 'inside'))], [false, true])
  assert.equal(events.findLast(({ type }) => type === 'notice').message, 'Changed files: inside')
})

test('a background job cannot change a file during the check', { skip }, async (t) => {
  const job = '(until [ -e /tmp/checked ]; do sleep 0.05; done; echo bad > a.txt) > /dev/null 2>&1 &'
  const fixture = await createProject(t, [FIX_REPLY, createSandboxWriteCall(job), 'done'])
  const { code, stderr } = await fixture.run(['--auto', '--until', `${CHECK}; touch /tmp/checked; sleep 0.5`, 'go'])
  assert.deepEqual([code, fixture.read('a.txt')], [0, 'good\n'])
  assert.match(stderr, /background jobs were terminated before the check/)
})

test('in auto mode without a sandbox, the command needs approval', async (t) => {
  const fixture = await createProject(t, ['done'])
  fixture.configure('tools/sandbox.js', 'export default () => []')
  const { code } = await fixture.run(['--auto', '--until', 'touch ran', 'go'])
  assert.deepEqual([code, existsSync(join(fixture.cwd, 'ran'))], [5, false])
})

test('a denied command fails at once, and invalid uses are rejected before any request', async (t) => {
  const fixture = await createProject(t, ['done'])
  fixture.configure('config.yaml', { permissions: { deny: ['bash(true)'] } })
  const { code, stderr } = await fixture.run(['--until', 'true', 'go'])
  assert.equal(code, 4)
  assert.match(stderr, /--until: A permission rule denies/)
  assert.equal((await fixture.run(['--until', ' ', 'go'])).code, 2)
  assert.equal((await fixture.run(['--until', 'ls', '--each', 'go'], { input: 'a\n' })).code, 2)
  fixture.configure('tools/until.js', 'export default () => []')
  assert.match((await fixture.run(['--until', 'ls', 'go'])).stderr, /No hook implements --until/)
  assert.equal(fixture.requests.length, 1)
})
