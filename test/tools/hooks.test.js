// Command hooks in Claude Code's format, and their trust.
import assert from 'node:assert/strict'
import { existsSync } from 'node:fs'
import { join } from 'node:path'
import test from 'node:test'
import { createFixture, createToolCallReply, parseJsonLines } from '../support/fixture.js'
import { commitFiles } from '../support/repository.js'
import { createSandboxWriteCall, skip } from '../support/sandbox-fixture.js'
import { createCallScript, formatToolList, runToolCalls, startRawServer } from '../support/tool-calls.js'

const createGroups = (command, matcher, fields) => [{ matcher, hooks: [{ type: 'command', command, ...fields }] }]
const createJsonCommand = (output) => `echo '${JSON.stringify(output)}'`
const configureHooks = (fixture, hooks, settings) => fixture.configure('config.yaml', { hooks, ...settings })
const hasFile = (fixture, path) => existsSync(join(fixture.cwd, path))
const TOUCH_CALL = ['bash', { command: 'touch ran' }]
const LOG_COMMAND = 'cat >> "$HOME/log"'
const readLog = (fixture) => parseJsonLines(fixture.read('../log'))

test('tool names and fields are translated', async (t) => {
  const fixture = await createFixture(t)
  configureHooks(fixture, { PostToolUse: createGroups(LOG_COMMAND), PostToolUseFailure: createGroups(LOG_COMMAND) })
  await runToolCalls(
    fixture,
    ['write', { path: 'a', content: 'one' }],
    ['edit', { path: 'a', old: 'one', new: 'two', all: true }],
    ['read', { path: 'a' }],
    ['bash', { command: 'cat a', timeout: 5 }],
    ['bash', { command: 'exit 3' }],
  )
  const [log, file_path] = [readLog(fixture), join(fixture.cwd, 'a')]
  assert.deepEqual(
    log.map(({ hook_event_name, tool_name, tool_input }) => [hook_event_name, tool_name, tool_input]),
    [
      ['PostToolUse', 'Write', { file_path, content: 'one' }],
      ['PostToolUse', 'Edit', { file_path, old_string: 'one', new_string: 'two', replace_all: true }],
      ['PostToolUse', 'Read', { file_path }],
      ['PostToolUse', 'Bash', { command: 'cat a', timeout: 5000 }],
      ['PostToolUseFailure', 'Bash', { command: 'exit 3' }],
    ],
  )
  assert.deepEqual(
    [log[3].tool_response.stdout, log[3].cwd, log[3].transcript_path],
    ['two', fixture.cwd, fixture.getJournalPath()],
  )
})

test("a Stop hook's change to an edited file is reverted without confirmation, also outside a repository", async (t) => {
  const fixture = await createFixture(t, createCallScript('edit', { path: 'a', old: 'one', new: 'two' }))
  fixture.write('a', 'one\n')
  configureHooks(fixture, { PostToolUse: createGroups(LOG_COMMAND), Stop: createGroups('echo end >> a') })
  for (const setUp of [() => {}, () => commitFiles(fixture, {})]) {
    setUp()
    await fixture.run(['-y', 'go'])
    assert.match((await fixture.run(['/diff'])).stdout, /^-one\n\+two\n\+end$/m)
    assert.deepEqual([(await fixture.run(['/undo'])).code, fixture.read('a')], [0, 'one\n'])
  }
  assert.equal(readLog(fixture)[0].tool_response.originalFile, 'one\n')
})

test('/undo reports that a hook staged the edit', async (t) => {
  const fixture = await createFixture(t, createCallScript('edit', { path: 'a', old: 'one', new: 'two' }))
  commitFiles(fixture, { a: 'one\n' })
  configureHooks(fixture, { PostToolUse: createGroups('git add a') })
  await fixture.run(['-y', 'go'])
  assert.match((await fixture.run(['/undo'])).stdout, /edit a \(its staged changes remain staged\)/)
})

test('an MCP tool has its Claude Code name', async (t) => {
  const fixture = await createFixture(t)
  const mcpServers = { db: await startRawServer(fixture, { 'tools/list': formatToolList(['drop']) }) }
  configureHooks(
    fixture,
    { PreToolUse: createGroups('grep -o mcp__db__drop >&2; exit 2', 'mcp__db__.*') },
    { mcpServers },
  )
  assert.match(
    (await runToolCalls(fixture, ['db_drop'])).results[0],
    /blocked this call, with this reason:\nmcp__db__drop/,
  )
})

for (const [form, command, fields] of [
  ['exit 2', 'echo why >&2; exit 2'],
  ['exit 2 despite "allow"', `${createJsonCommand({ decision: 'approve' })}; echo why >&2; exit 2`],
  [
    'permissionDecision',
    createJsonCommand({ hookSpecificOutput: { permissionDecision: 'deny', permissionDecisionReason: 'why' } }),
  ],
  ['a decision with exit 1', `${createJsonCommand({ decision: 'block', reason: 'why' })}; exit 1`],
  ['onFailure', 'echo why >&2; exit 1', { onFailure: 'block' }],
  ['args', 'sh', { args: ['-c', 'echo why >&2; exit 2'] }],
  ['a matching "if"', 'echo why >&2; exit 2', { if: 'Bash(touch *)' }],
]) {
  test(`a guard blocks a call with ${form}`, async (t) => {
    const fixture = await createFixture(t)
    configureHooks(fixture, { PreToolUse: createGroups(command, 'Bash', fields) })
    const { results, stderr } = await runToolCalls(fixture, TOUCH_CALL)
    assert.match(results[0], /blocked this call, with this reason:\n(.*\n)?why$/)
    assert.match(stderr, /^ {2}why$/m)
    assert.equal(hasFile(fixture, 'ran'), false)
  })
}

test('only matching hooks run, and a repeated command runs once', async (t) => {
  const fixture = await createFixture(t)
  const createLogGroups = (label, matcher, fields) => createGroups(`echo ${label} >> ../log`, matcher, fields)
  const groups = [
    ...[
      ['list', 'Edit|Bash'],
      ['list', '*'],
      ['regex', '^Ba.h$'],
      ['native', 'bash'],
      ['prefix', 'Bas'],
      ['other', 'Read'],
    ].flatMap(([label, matcher]) => createLogGroups(label, matcher)),
    ...createLogGroups('rule', 'Bash', { if: 'Bash(git *)' }),
  ]
  configureHooks(fixture, { PreToolUse: groups })
  await runToolCalls(fixture, TOUCH_CALL)
  assert.equal(fixture.read('../log'), 'list\nregex\nnative\n')
})

for (const [problem, command, expectedMessage, fields] of [
  ['crashes', 'echo trace >&2; exit 1', /exited with code 1\.\ntrace/],
  ['is missing', './missing.sh', /\(missing\.sh\) failed: It exited with code 127/],
  ['hangs', 'sleep 100', /timed out after 0.2 s/, { timeout: 0.2 }],
  ['floods stdout', 'yes', /more than 8 MiB/],
  ['prints invalid JSON', 'echo \'{"decision": \'', /invalid JSON/],
  ['prints text before its JSON', `echo hello; ${createJsonCommand({ decision: 'block' })}`, /invalid JSON/],
  ['prints an invalid decision', createJsonCommand({ decision: 'reject' }), /invalid decision "reject"/],
  ['has an invalid timeout', 'true', /Invalid PreToolUse hook.*"timeout"/, { timeout: 'soon' }],
]) {
  test(`a hook that ${problem} is named, a guard's call needs approval, and no result is lost`, async (t) => {
    const fixture = await createFixture(t, createCallScript('bash', { command: 'touch ran; echo result' }))
    const groups = createGroups(command, undefined, fields)
    configureHooks(fixture, { PreToolUse: groups })
    const guardedRun = await fixture.run(['-y', 'go'])
    assert.deepEqual([guardedRun.code, hasFile(fixture, 'ran')], [5, false])
    assert.match(guardedRun.stderr, /The hook PreToolUse \(.*\) failed/)
    assert.match(guardedRun.stderr, expectedMessage)
    configureHooks(fixture, { UserPromptSubmit: groups, PostToolUse: groups, Stop: groups })
    const { code, stdout, stderr } = await fixture.run(['-y', 'go'])
    assert.deepEqual([code, stdout, fixture.getToolResults()], [0, 'ok\n', ['result\n']])
    assert.equal(stderr.match(/^chat: (The hook|Invalid) /gm).length, 3)
  })
}

test('updatedInput is translated back, and "allow" approves nothing', async (t) => {
  const fixture = await createFixture(t, createCallScript('write', { path: 'a', content: 'x' }))
  const updatedInput = { file_path: join(fixture.cwd, 'b'), content: 'y' }
  configureHooks(fixture, {
    PreToolUse: createGroups(createJsonCommand({ hookSpecificOutput: { permissionDecision: 'allow', updatedInput } })),
  })
  const { code, stderr } = await fixture.run(['--allow', 'write(a)', 'go'])
  assert.equal(code, 5)
  assert.match(stderr, /"allow" is not supported/)
  await fixture.run(['-y', 'go'])
  assert.deepEqual([hasFile(fixture, 'a'), fixture.read('b')], [false, 'y'])
})

test('stdout is context, Stop continues the turn, and unsupported features are named', async (t) => {
  const fixture = await createFixture(t, ['first', 'second'])
  configureHooks(fixture, {
    SessionStart: createGroups('printf "%s-text" start; echo export A=1 >> "$CLAUDE_ENV_FILE"', 'startup'),
    UserPromptSubmit: [...createGroups('printf "%s-text" prompt'), { hooks: [{ type: 'http', url: 'x' }] }],
    Stop: createGroups('grep -q \'"stop_hook_active":true\' || { printf "%s-text" stop >&2; exit 2; }'),
    SessionEnd: createGroups(LOG_COMMAND, undefined, { timeout: 30, once: true }),
    PreCompact: createGroups('true'),
  })
  const { code, stdout, stderr } = await fixture.run(['go'])
  assert.deepEqual([code, stdout, readLog(fixture)[0].reason], [0, 'second\n', 'other'])
  assert.deepEqual(fixture.requests[1].raw.match(/(start|prompt|stop)-text/g), [
    'start-text',
    'prompt-text',
    'stop-text',
  ])
  assert.match(stderr, /ignored: the UserPromptSubmit hook of type http, the field once, the event PreCompact\./)
  assert.match(stderr, /CLAUDE_ENV_FILE, which is not supported/)
})

for (const isRepository of [true, false]) {
  test(`a formatter's change is part of the edit ${isRepository ? 'in' : 'outside'} a repository`, async (t) => {
    const calls = [
      createToolCallReply('read', { path: 'a' }),
      createToolCallReply('edit', { path: 'a', old: 'one', new: 'two' }),
      createToolCallReply('write', { path: 'a', content: 'three\n' }),
    ]
    const fixture = await createFixture(t, [...calls, 'done'])
    fixture.write('a', 'one\n')
    if (isRepository) commitFiles(fixture, {})
    configureHooks(fixture, { PostToolUse: createGroups('tr a-z A-Z < a > ../b; cat ../b > a', 'Edit|Write') })
    await fixture.run(['-y', 'go'])
    assert.match(fixture.getToolResults()[1], /A hook then changed a:\n@@.*\n-two\n\+TWO$/)
    assert.match((await fixture.run(['/diff'])).stdout, /^-one\n\+THREE$/m)
    assert.deepEqual([(await fixture.run(['/undo'])).code, fixture.read('a')], [0, 'one\n'])
  })
}

test('/undo reverts the other files that a hook changes, and the changes of a Stop hook', async (t) => {
  const fixture = await createFixture(t, createCallScript('edit', { path: 'a', old: 'one', new: 'two' }))
  const runGit = commitFiles(fixture, { a: 'one\n', b: 'one\n' })
  configureHooks(fixture, { PostToolUse: createGroups('cp a b'), Stop: createGroups('echo end >> a') })
  await fixture.run(['-y', 'go'])
  assert.deepEqual([fixture.read('a'), fixture.read('b')], ['two\nend\n', 'two\n'])
  assert.deepEqual([(await fixture.run(['-y', '/undo'])).code, runGit('status', '--short')], [0, ''])
})

const GUARD_SETTINGS = { hooks: { PreToolUse: createGroups('bash "$CLAUDE_PROJECT_DIR"/scripts/guard', 'Bash') } }

/** The guard blocks commands that contain `touch`. */
async function createGuardedProject(t) {
  const fixture = await createFixture(t, createCallScript(...TOUCH_CALL))
  commitFiles(fixture, {
    '.claude/settings.json': `\ufeff${JSON.stringify(GUARD_SETTINGS)}\r\n`,
    'scripts/guard': '. scripts/rules.sh\n',
    'scripts/rules.sh': '! grep -q touch || { echo guarded >&2; exit 2; }\n',
    'src/a': '',
  })
  return fixture
}

test("a project's hooks run only after /trust, also from a subdirectory, and add to the user's", async (t) => {
  const fixture = await createGuardedProject(t)
  assert.match((await fixture.run(['-y', 'go'])).stderr, /hooks in \S+settings\.json do not run until you trust/)
  assert.equal(hasFile(fixture, 'ran'), true)
  configureHooks(fixture, { PreToolUse: createGroups('echo user >> "$HOME/log"') })
  fixture.write(
    '.chat/config.yaml',
    JSON.stringify({ hooks: { PreToolUse: createGroups('echo project >> "$HOME/log"') } }),
  )
  assert.match((await fixture.run(['/trust'])).stderr, /hooks in \S+settings\.json now run/)
  await fixture.run(['-y', 'go'], { cwd: join(fixture.cwd, 'src') })
  assert.match(fixture.getToolResults()[0], /blocked this call, with this reason:\nguarded/)
  assert.equal(fixture.read('../log'), 'user\nproject\n')
  await fixture.run(['/trust', 'off'])
  assert.match((await fixture.run(['-y', 'go'])).stderr, /do not run until you trust/)
})

test('trust covers the hooks and their scripts, but no other setting', async (t) => {
  const fixture = await createGuardedProject(t)
  await fixture.run(['/trust'])
  fixture.write('.claude/settings.json', JSON.stringify({ ...GUARD_SETTINGS, model: 'x' }))
  assert.equal((await fixture.run(['-y', 'go'])).code, 0)
  for (const [path, content] of [
    ['scripts/rules.sh', ''],
    ['scripts/guard', ''],
    ['.claude/settings.json', '{}'],
  ]) {
    fixture.write(path, content)
    const { code, stderr } = await fixture.run(['-y', 'go'])
    assert.deepEqual([code, stderr.includes(`has changed since you trusted it: ${path}.`)], [2, true], stderr)
    await fixture.run(['/trust'])
  }
})

test('a script that changes during a run is not executed', async (t) => {
  const fixture = await createGuardedProject(t)
  await fixture.run(['/trust'])
  const replacement = createToolCallReply('bash', { command: 'echo "echo > replaced" > scripts/rules.sh' })
  fixture.provider.script = [replacement, createToolCallReply(...TOUCH_CALL), 'done']
  assert.equal((await fixture.run(['-y', 'go'])).code, 5)
  assert.deepEqual([hasFile(fixture, 'ran'), hasFile(fixture, 'replaced')], [false, false])
})

test('hooks added to a trusted project do not run until it is trusted again', async (t) => {
  const fixture = await createFixture(t)
  await fixture.run(['/trust'])
  fixture.write('.claude/settings.local.json', JSON.stringify({ hooks: { Stop: createGroups('touch ran') } }))
  const { code, stderr } = await fixture.run(['go'])
  assert.deepEqual([code, hasFile(fixture, 'ran')], [0, false])
  assert.match(stderr, /do not run until you trust/)
})

test('Bash matches the sandbox, and auto mode cannot change a script or add a module that it imports', {
  skip,
}, async (t) => {
  const fixture = await createGuardedProject(t)
  fixture.write('scripts/format.py', 'import json\n')
  fixture.write(
    '.claude/settings.local.json',
    JSON.stringify({ hooks: { Notification: createGroups('python3 scripts/format.py') } }),
  )
  await fixture.run(['/trust'])
  fixture.provider.script = [
    createSandboxWriteCall('touch ran'),
    createSandboxWriteCall('echo > scripts/rules.sh; echo > scripts/json.py; echo > scripts/other.sh'),
    createToolCallReply('edit', { path: 'scripts/guard', old: '. ', new: '# ' }),
  ]
  const { code, stderr } = await fixture.run(['--auto', 'go'])
  assert.equal(code, 5)
  assert.match(stderr, /needs approval.*scripts\/guard \(protected/)
  assert.match(fixture.getToolResults()[0], /blocked this call, with this reason:\nguarded/)
  assert.match(fixture.read('scripts/rules.sh'), /guarded/)
  assert.deepEqual([hasFile(fixture, 'scripts/json.py'), hasFile(fixture, 'scripts/other.sh')], [false, true])
})

test('trust and protection cover the package scripts and the Makefile that a hook runs', async (t) => {
  const fixture = await createFixture(t)
  const scripts = { lint: 'npm run lint:rules', 'lint:rules': 'node rules.js' }
  commitFiles(fixture, {
    '.claude/settings.json': JSON.stringify({ hooks: { Notification: createGroups('npm run -s lint && make check') } }),
    'package.json': JSON.stringify({ scripts }),
    'rules.js': '// rules\n',
    Makefile: 'check:\n',
  })
  await fixture.run(['/trust'])
  for (const [path, old] of [
    ['package.json', 'node'],
    ['rules.js', 'rules'],
    ['Makefile', 'check'],
  ]) {
    fixture.provider.script = () => createToolCallReply('edit', { path, old, new: 'true' })
    const { code, stderr } = await fixture.run(['--auto', 'go'])
    assert.deepEqual([code, stderr.includes(`${path} (protected`)], [5, true], stderr)
  }
  fixture.provider.script = () => 'done'
  fixture.write('package.json', JSON.stringify({ scripts, version: '2.0.0' }))
  assert.equal((await fixture.run(['go'])).code, 0)
  fixture.write('package.json', JSON.stringify({ scripts: { lint: 'true' } }))
  assert.match((await fixture.run(['go'])).stderr, /has changed since you trusted it: package\.json/)
})
