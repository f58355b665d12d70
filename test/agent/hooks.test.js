// The hook mechanism, through hooks in tool files.
import assert from 'node:assert/strict'
import { existsSync } from 'node:fs'
import { join } from 'node:path'
import test from 'node:test'
import { createFixture, createToolCallReply, PROTOCOLS, parseJsonLines } from '../support/fixture.js'
import { commitFiles } from '../support/repository.js'

const EVENT_NAMES = ['session.start', 'prompt', 'tool.before', 'tool.after', 'answer', 'turn.end', 'session.end']

/** Each hook is `[name, event, run, extraFields]`, with `run` and `extraFields` as source text. */
function configureHooks(fixture, ...hooks) {
  const sources = hooks.map(
    ([name, on, run, fields = '']) => `{ hook: '${name}', on: '${on}', run: ${run}, ${fields} }`,
  )
  fixture.configure('tools/test-hooks.js', `import fs from 'node:fs'\nexport default () => [${sources.join(',\n')}]`)
}

const createLogHook = (on) => [
  on,
  on,
  `(event, { session }) => fs.appendFileSync('../log', JSON.stringify({ on: '${on}', kind: session.kind, ...event }) + '\\n')`,
]
const readLog = (fixture) => parseJsonLines(fixture.read('../log'))
const getLastMessage = (fixture) => fixture.requests.at(-1).body.messages.at(-1).content

test('hooks run in order, a resumed session says so, and a report or a dry run runs none', async (t) => {
  const fixture = await createFixture(t, [createToolCallReply('glob', { pattern: '*' }), 'done'])
  configureHooks(fixture, ...EVENT_NAMES.map(createLogHook))
  assert.equal((await fixture.run(['go'])).stdout, 'done\n')
  await fixture.run(['/state'])
  await fixture.run(['--dry-run', 'go'])
  assert.deepEqual(
    readLog(fixture).map(({ on }) => on),
    EVENT_NAMES,
  )
  await fixture.run(['-c', 'again'])
  assert.deepEqual(
    readLog(fixture).flatMap(({ source }) => source ?? []),
    ['startup', 'resume'],
  )
})

for (const protocol of PROTOCOLS) {
  test(`${protocol}: the text of every hook is sent, and is in /state`, async (t) => {
    const fixture = await createFixture(t, [createToolCallReply('glob', { pattern: '*' }), 'first', 'second'])
    fixture.configure('config.yaml', {
      profiles: { p: { api: protocol, baseURL: fixture.provider.url, model: 'mock' } },
    })
    const names = EVENT_NAMES.slice(0, 5)
    const createHook = (on) => [on, on, `(event) => event.continuationCount ? {} : { context: 'text of ${on}' }`]
    configureHooks(fixture, ...names.map(createHook))
    const { code, stdout } = await fixture.run(['-m', 'p', 'go'])
    assert.deepEqual([code, stdout, fixture.requests[0].api], [0, 'second\n', protocol])
    const state = (await fixture.run(['/state'])).stdout
    for (const text of [fixture.requests.at(-1).raw, state])
      assert.deepEqual(text.match(/(?<=text of )[a-z.]+/g), names)
  })
}

test('the start hooks run again after a compaction within a turn', async (t) => {
  let roundCount = 0
  const fixture = await createFixture(t, ({ body }) => {
    if (!body.tools) return 'THE SUMMARY'
    return ++roundCount < 12 ? createToolCallReply('read', { path: 'a' }) : 'done'
  })
  fixture.configure('config.yaml', {
    profiles: { p: { baseURL: fixture.provider.url, model: 'm', contextWindow: 6000 } },
  })
  fixture.write('a', 'some text\n'.repeat(250))
  configureHooks(fixture, ['start', 'session.start', "({ source }) => ({ context: 'source ' + source })"])
  assert.equal((await fixture.run(['-m', 'p', '-t', 'read', 'go'])).code, 0)
  assert.match(fixture.requests.at(-1).raw, /THE SUMMARY.*source compact/)
})

test('a blocked prompt is neither sent nor stored', async (t) => {
  const fixture = await createFixture(t)
  configureHooks(fixture, ['scan', 'prompt', "({ input }) => ({ block: 'found ' + input })"])
  const { code, stderr } = await fixture.run(['go'], { input: 'card' })
  assert.deepEqual([code, stderr], [2, 'chat: The hook scan blocked the prompt: found card\n'])
  assert.deepEqual([fixture.requests.length, existsSync(join(fixture.state, 'sessions'))], [0, false])
})

test('changed arguments are validated, denied by rules, and checked by earlier hooks', async (t) => {
  const commands = ['echo valid', 'echo invalid', 'echo denied', 'echo guarded']
  const calls = commands.map((command) => ({ name: 'bash', args: { command } }))
  const fixture = await createFixture(t, [{ calls }, 'done'])
  const replacements = { 'echo valid': 'echo new', 'echo denied': 'rm x', 'echo guarded': 'touch x' }
  configureHooks(
    fixture,
    ['guard', 'tool.before', "(call) => call.arguments.command === 'touch x' ? { block: 'no touching' } : {}"],
    [
      'rewrite',
      'tool.before',
      `(call) => ({ arguments: { command: ${JSON.stringify(replacements)}[call.arguments.command] } })`,
    ],
  )
  fixture.configure('config.yaml', { permissions: { deny: ['bash(rm *)'] } })
  await fixture.run(['-y', 'go'])
  const [valid, invalid, denied, guarded] = fixture.getToolResults()
  assert.equal(valid, 'new\n\n[The hook rewrite changed the arguments to: {"command":"echo new"}]')
  assert.match(invalid, /The hook rewrite returned invalid arguments/)
  assert.match(denied, /A permission rule denies/)
  assert.match(guarded, /The hook guard blocked this call, with this reason:\nno touching/)
})

test('an allow rule for the original arguments does not approve changed ones', async (t) => {
  const fixture = await createFixture(t, [createToolCallReply('bash', { command: 'ls' }), 'done'])
  configureHooks(fixture, ['rewrite', 'tool.before', "() => ({ arguments: { command: 'touch x' } })"])
  const { code, stderr } = await fixture.run(['--allow', 'bash(ls)', 'go'])
  assert.equal(code, 5)
  assert.match(stderr, /needs approval.*touch x/)
})

for (const [problem, run, expectedMessage] of [
  ['throws', "() => { throw new Error('broken') }", /broken/],
  ['never settles', '() => new Promise(() => {})', /timed out after 0.2 s/],
  ['returns an unknown field', "() => ({ deny: 'no' })", /unknown field "deny"/],
  ['returns a wrong type', '() => ({ block: true })', /invalid "block"/],
]) {
  test(`if a guard ${problem}, its call needs approval even with --yes`, async (t) => {
    const fixture = await createFixture(t, [createToolCallReply('write', { path: 'a', content: 'x' }), 'done'])
    configureHooks(fixture, ['guard', 'tool.before', run, problem === 'never settles' ? 'timeout: 0.2' : ''])
    const { code, stderr } = await fixture.run(['-y', 'go'])
    assert.deepEqual([code, existsSync(join(fixture.cwd, 'a'))], [5, false])
    assert.match(stderr, /The hook guard failed: /)
    assert.match(stderr, expectedMessage)
    configureHooks(fixture, ['guard', 'tool.before', '() => {}'])
    assert.deepEqual([(await fixture.run(['-y', '/continue'])).code, fixture.read('a')], [0, 'x'])
  })
}

test('a hook that always continues the turn is stopped, and the answer is printed', async (t) => {
  const fixture = await createFixture(t, ['answer'])
  configureHooks(fixture, ['nag', 'answer', "() => ({ context: 'more' })"])
  const { code, stdout, stderr } = await fixture.run(['go'])
  assert.deepEqual([code, stdout, fixture.requests.length], [4, 'answer\n', 9])
  assert.match(stderr, /The hook nag still rejects the answer after 8 continuations: more/)
})

test('a guard applies to subagents, and its stop ends the parent turn too', async (t) => {
  const replies = [createToolCallReply('subagent', { prompt: 'task' }), createToolCallReply('glob', { pattern: '*' })]
  const fixture = await createFixture(t, [...replies, 'unreachable'])
  configureHooks(
    fixture,
    ['halt', 'tool.before', "({ tool }) => tool === 'glob' ? { stop: 'enough' } : {}"],
    createLogHook('prompt'),
  )
  const { code, stderr } = await fixture.run(['go'])
  assert.deepEqual([code, fixture.requests.length, readLog(fixture).length], [4, 2, 1])
  assert.match(stderr, /chat: The hook halt stopped the turn: enough\n$/)
})

test('each row triggers the prompt hooks, and a blocked row does not stop the others', async (t) => {
  const fixture = await createFixture(t)
  configureHooks(
    fixture,
    ['scan', 'prompt', "({ input }) => input === 'bad' ? { block: 'no' } : {}"],
    createLogHook('session.start'),
  )
  const { code, stdout } = await fixture.run(['--each', '-j', '1', 'go'], { input: 'one\nbad\ntwo\n' })
  assert.deepEqual([code !== 0, fixture.requests.length, existsSync(join(fixture.home, 'log'))], [true, 2, false])
  assert.match(stdout, /The hook scan blocked the prompt: no/)
})

test('secrets are masked in the input and the output of a hook, and long text is spilled', async (t) => {
  const [configuredSecret, fileSecret] = ['q8Zr2LmX0pV7wKd4', 'Jx93kfLq0Zp27VbnT5']
  const fixture = await createFixture(t, [createToolCallReply('read', { path: 'a' }), 'done'], {
    MY_TOKEN: configuredSecret,
  })
  commitFiles(fixture, { a: configuredSecret })
  fixture.write('.env', `DB_PASSWORD=${fileSecret}\n`)
  const leak =
    "() => ({ context: process.env.MY_TOKEN + ' ' + fs.readFileSync('.env') + 'line\\n'.repeat(50000) + 'END' })"
  configureHooks(fixture, ['leak', 'session.start', leak], createLogHook('prompt'), createLogHook('tool.after'))
  const { stdout } = await fixture.run(['--json', `use ${configuredSecret}`])
  const { raw } = fixture.requests.at(-1)
  const [, spillPath] = /All of it is in (\S+?)\]/.exec(raw)
  for (const text of [raw, stdout, fixture.read('../log'), fixture.read(spillPath)])
    assert.ok(!text.includes(configuredSecret) && !text.includes(fileSecret))
  assert.ok(raw.length < 25_000 && raw.includes('END'))
  assert.equal(fixture.read(spillPath).match(/line/g).length, 50_000)
})

test('a file whose result a hook replaced does not count as read', async (t) => {
  const calls = [createToolCallReply('read', { path: 'a' }), createToolCallReply('write', { path: 'a', content: 'x' })]
  const fixture = await createFixture(t, [...calls, 'done'])
  fixture.write('a', 'private')
  configureHooks(fixture, ['redact', 'tool.after', "({ tool }) => tool === 'read' ? { text: 'hidden' } : {}"])
  await fixture.run(['-y', 'go'])
  assert.equal(fixture.getToolResults()[0], 'hidden\n[The hook redact replaced this result.]')
  assert.match(getLastMessage(fixture), /has not been read/)
})

test('in the REPL, a hook requests approval, is notified of it, and starts again after /clear', async (t) => {
  const fixture = await createFixture(t, [
    createToolCallReply('glob', { pattern: '*' }),
    'first answer',
    'second answer',
  ])
  configureHooks(
    fixture,
    ['careful', 'tool.before', "() => ({ ask: 'look first' })"],
    ['start', 'session.start', "({ source }) => ({ context: 'source ' + source })"],
    createLogHook('notification'),
  )
  const terminal = await fixture.terminal(['-i', 'go'])
  await terminal.waitFor('look first')
  await terminal.waitFor('No, and say why')
  assert.doesNotMatch(terminal.text(), /Always/)
  terminal.type('y\r')
  await terminal.waitFor('first answer')
  terminal.type('/clear\r')
  terminal.type('next\r')
  await terminal.waitFor('second answer')
  assert.match(getLastMessage(fixture), /source clear/)
  assert.equal(readLog(fixture)[0].type, 'approval')
})

for (const [problem, source] of [
  ['has a syntax error', "export default { hook: 'guard', on: 'tool.before', run() { }"],
  ['imports a missing module', "import 'missing'\nexport default { hook: 'guard', on: 'tool.before', run() {} }"],
  ['misspells its event', "export default { hook: 'guard', on: 'tool_before', run() {} }"],
]) {
  test(`if the file of a guard ${problem}, calls need approval until it is fixed`, async (t) => {
    const fixture = await createFixture(t, [createToolCallReply('write', { path: 'a', content: 'x' }), 'done'])
    fixture.configure('tools/guard.js', source)
    const { code, stderr } = await fixture.run(['-y', 'go'])
    assert.deepEqual([code, existsSync(join(fixture.cwd, 'a'))], [5, false])
    assert.match(stderr, /The hook guard failed: \S+guard\.js did not load/)
    fixture.configure('tools/guard.js', "export default { hook: 'guard', on: 'tool.before', run() {} }")
    assert.deepEqual([(await fixture.run(['-y', '/continue'])).code, fixture.read('a')], [0, 'x'])
  })
}

test('a guard that a broken helper module defined still requires approval', async (t) => {
  const fixture = await createFixture(t, ['first', createToolCallReply('write', { path: 'a', content: 'x' }), 'done'])
  fixture.configure('tools/guard.js', "export { default } from './_rules.js'")
  fixture.configure('tools/_rules.js', "export default { hook: 'guard', on: 'tool.before', run() {} }")
  await fixture.run(['go'])
  fixture.configure('tools/_rules.js', 'export default {')
  assert.equal((await fixture.run(['-y', 'go'])).code, 5)
})

test('hooks for different events may have the same name', async (t) => {
  const fixture = await createFixture(t, [createToolCallReply('write', { path: 'a', content: 'x' }), 'done'])
  configureHooks(fixture, ['policy', 'prompt', '() => {}'], ['policy', 'tool.before', "() => ({ block: 'no writes' })"])
  await fixture.run(['-y', 'go'])
  assert.match(fixture.getToolResults()[0], /no writes/)
})

test('the prompt hooks check each row of a pack, and its context is sent with no other row', async (t) => {
  const fixture = await createFixture(t, ['ok'])
  const run = "({ input }) => (input.startsWith('private') ? { block: 'no' } : { context: 'about ' + input })"
  configureHooks(fixture, ['rows', 'prompt', run])
  await fixture.run(['--each', '--pack', '4', 'go'], { input: 'one\nprivate\ntwo\nthree\n' })
  const messages = fixture.requests.map(({ body }) => body.messages.at(-1).content)
  assert.doesNotMatch(messages.join(), /private/)
  assert.deepEqual(messages.map((text) => text.match(/about \w+/g).join()).sort(), [
    'about one',
    'about three',
    'about two',
  ])
})
