// The project is the repository, and restrictions from every file in it add up.
import assert from 'node:assert/strict'
import { join } from 'node:path'
import test from 'node:test'
import { createEditCall, createReadCall, createWriteCall, scriptToolRounds } from '../support/file-calls.js'
import { createFixture } from '../support/fixture.js'
import { commitFiles } from '../support/repository.js'

async function createRepositoryFixture(t, files = {}) {
  const fixture = await createFixture(t)
  commitFiles(fixture, { 'src/a': 'inner', 'tests/b': 'outer', ...files })
  const cwd = join(fixture.cwd, 'src')
  /** Runs `calls` from the subdirectory. */
  function runCalls(flags, ...calls) {
    scriptToolRounds(fixture, [calls])
    return fixture.run([...flags, 'go'], { cwd })
  }
  return { fixture, cwd, runCalls }
}

test('from a subdirectory, file tools reach the whole repository and nothing else', async (t) => {
  const { fixture, cwd, runCalls } = await createRepositoryFixture(t, { 'tests/AGENTS.md': 'Use tabs.' })
  const calls = [createReadCall('../tests/b'), createEditCall('../tests/b', 'outer', 'new'), createWriteCall('c', '')]
  const { code, stderr } = await runCalls(['--auto'], ...calls, { name: 'grep', args: { pattern: 'new', path: '..' } })
  assert.equal(code, 0, stderr)
  assert.deepEqual([fixture.read('tests/b'), fixture.read('src/c')], ['new', ''])
  assert.match(fixture.getToolResults()[0], /Use tabs/)
  assert.ok(fixture.requests[0].body.messages[0].content.includes(`rest of the repository, ${fixture.cwd}.`))
  for (const path of ['../../outside', '../.git/hooks/pre-commit'])
    assert.equal((await runCalls(['--auto'], createWriteCall(path, ''))).code, 5, path)
  assert.equal((await runCalls(['--allow', 'write(*)'], createWriteCall('../d', ''))).code, 5)
  const repl = await fixture.terminal([], { cwd, cols: 200 })
  await repl.waitFor(`Tools reach the whole repository, ${fixture.cwd}`)
})

test('-C limits tools to that directory, also in a resumed conversation', async (t) => {
  const { runCalls } = await createRepositoryFixture(t)
  const outerRead = createReadCall('../tests/b')
  assert.equal((await runCalls(['-s', 'exact', '-C', '.'], outerRead)).code, 5)
  assert.equal((await runCalls(['-s', 'exact'], outerRead)).code, 5)
  assert.equal((await runCalls(['-s', 'wide'], outerRead)).code, 0)
  assert.equal((await runCalls(['-s', 'wide'], outerRead)).code, 0)
  assert.equal((await runCalls(['-s', 'wide', '-C', '.'], outerRead)).code, 5)
})

test('deny and ask rules apply from an outer .chat, from Claude Code settings and before /trust', async (t) => {
  const deniedPaths = ['root/a', 'src/nested/a', 'bin/a', 'src/deep/claude.txt', 'local/a', 'user/a']
  const claudeRules = ['Read(/bin/**)', 'Read(claude.txt)', 'Edit(generated/**)', 'NotebookEdit', 'mcp__x__read']
  const { fixture, cwd, runCalls } = await createRepositoryFixture(t, {
    ...Object.fromEntries(deniedPaths.map((path) => [path, 'HIDDEN'])),
    '.chat/config.yaml': 'model: 7\npermissions: { deny: ["read(root/*)"], allow: [write] }',
    'src/.chat/config.yaml': 'permissions: { deny: ["read(nested/*)"] }',
    '.claude/settings.json': `\uFEFF${JSON.stringify({ permissions: { deny: claudeRules, allow: ['Write'] } })}\r\n`,
    '.claude/settings.local.json': '{"permissions": {"deny": ["Read(./local/**)"], "ask": ["Read(tests/*)"]}}',
  })
  fixture.configure('config.yaml', { permissions: { deny: ['read(user/*)'] } })
  const calls = [...deniedPaths.map((path) => createReadCall(`../${path}`)), createWriteCall('../generated/new', '')]
  for (const isTrusted of [false, true]) {
    if (isTrusted) await fixture.run(['/trust'], { cwd })
    const { stderr } = await runCalls(['--yes'], ...calls)
    assert.doesNotMatch(stderr, /Unknown tool|not applied/)
    assert.deepEqual(
      fixture.getToolResults().map((result) => /rule denies/.test(result)),
      calls.map(() => true),
    )
  }
  assert.equal((await runCalls([], createReadCall('../tests/b'))).code, 5)
  assert.equal((await runCalls(['-t', 'write'], createWriteCall('new', ''))).code, 5)
})

test('an invalid settings file or rule produces a warning, and the other rules apply', async (t) => {
  const { fixture, runCalls } = await createRepositoryFixture(t, {
    '.claude/settings.json': '{"permissions": {"deny": ["Read(", 7.5, "Read(./tests/**)"]}}',
    '.claude/settings.local.json': '{"permissions": ',
  })
  const { code, stderr } = await runCalls([], createReadCall('../tests/b'))
  assert.equal(code, 0)
  assert.match(stderr, /settings\.json is not applied\. Invalid rule "Read\(".*local\.json is not valid JSON/s)
  assert.match(fixture.getToolResults()[0], /rule denies/)
})

test('a read rule that matches a tracked .env.example does not hide the history from the sandbox', async (t) => {
  const { fixture, runCalls } = await createRepositoryFixture(t, {
    '.env.example': 'KEY=',
    '.claude/settings.json': '{"permissions": {"deny": ["Read(./.env.*)"]}}',
  })
  await runCalls([], { name: 'sandbox', args: { command: 'git log --format=%s' } })
  if (!fixture.getToolNames().includes('sandbox')) return t.skip('no sandbox is available')
  assert.equal(fixture.getToolResults()[0], 'Start\n')
})
