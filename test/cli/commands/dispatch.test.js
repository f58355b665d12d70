import assert from 'node:assert/strict'
import test from 'node:test'
import { createFixture, createHttpErrorReply, parseJsonLines, SKIP_ON_BINARY } from '../../support/fixture.js'

const COMMANDS = `export default () => [
  { command: 'roles', description: 'List roles', run: async (_, { conversation }) =>
      (await conversation()).messages.map(({ role, text }) => role + ':' + text).join() },
  { command: 'ask', alias: 'q', description: 'Ask twice', args: { topic: { description: 'What about', required: true } },
    async run([topic], { send }) { await send('first: ' + (await send(topic))) } },
  { command: 'fresh', description: 'Ask anew', opens: 'named', run: async (_, { send }) => void (await send('new')) },
  { command: 'oops', description: 'Fail', run: () => null.field },
]`

test('a tool file command reads the current conversation and starts turns in it', async (t) => {
  const fixture = await createFixture(t, ['one', 'two', 'three', 'four'])
  fixture.configure('tools/mine.js', COMMANDS)
  assert.deepEqual(await fixture.run(['/roles']), { code: 0, signal: null, stdout: '', stderr: '' })
  await fixture.run(['hello'])
  assert.equal((await fixture.run(['/roles'])).stdout, 'user:hello,assistant:one\n')

  assert.equal((await fixture.run(['/q', 'tides'], { input: 'a table' })).stdout, 'two\nthree\n')
  const sentMessages = fixture.requests.at(-1).body.messages.map(({ content }) => content)
  assert.match(sentMessages[3], /a table[\s\S]*tides/)
  assert.deepEqual([sentMessages[1], sentMessages[5], fixture.listSessions().length], ['hello', 'first: two', 1])

  const events = parseJsonLines((await fixture.run(['--json', '/fresh'])).stdout)
  assert.deepEqual([events.find(({ type }) => type === 'answer').text, fixture.listSessions().length], ['four', 2])
})

test('a tool file command runs in the REPL, and propagates the exit code of a failed turn', async (t) => {
  const fixture = await createFixture(t, ['one', 'two', createHttpErrorReply(400, { message: 'no' })])
  fixture.configure('tools/mine.js', COMMANDS)
  const terminal = await fixture.terminal()
  await terminal.waitFor('/help for')
  terminal.type('/ask tides\r')
  await terminal.waitFor('two')
  terminal.type('/roles\r')
  await terminal.waitFor('user:first: one,assistant:two')
  assert.equal((await fixture.run(['/fresh'])).code, 3)
})

test('arguments are validated and documented for built-in and tool file commands', async (t) => {
  const fixture = await createFixture(t)
  fixture.configure('tools/mine.js', COMMANDS)
  const invalidCases = [
    [['/ask'], /requires TOPIC: What about/],
    [['/ask', 'a', 'b'], /Unexpected argument "b". Usage: \/ask TOPIC/],
    [['/model', 'a', 'b'], /Usage: \/model \[MODEL\]/],
    [['/roles', 'a'], /takes no arguments/],
    [['/help', 'stat'], /Did you mean \/state/],
  ]
  for (const [args, message] of invalidCases) {
    const { code, stderr } = await fixture.run(args)
    assert.deepEqual([code, message.test(stderr)], [2, true], stderr)
  }
  assert.match((await fixture.run(['/help', 'ask'])).stdout, /Ask twice[\s\S]*\/ask TOPIC[\s\S]*TOPIC +What about/)
  const helpText = (await fixture.run(['/help', 'state'])).stdout
  assert.match(helpText, /USAGE \/state \[-\|FILE\]/)
  assert.equal((await fixture.run(['/state', '--help'])).stdout, helpText)
  assert.equal(fixture.requests.length, 0)
})

test(
  'an internal error exits with 70, and CHAT_DEBUG prints its source location and timings',
  SKIP_ON_BINARY,
  async (t) => {
    const fixture = await createFixture(t)
    fixture.configure('tools/mine.js', COMMANDS)
    const preload = fixture.write(
      'defect.cjs',
      'process.getBuiltinModule("node:fs").fstatSync = ((real) => (fd, ...rest) => fd === 0 ? undefined : real(fd, ...rest))(require("fs").fstatSync)',
    )
    const env = { NODE_OPTIONS: `--require ${preload}` }
    const defaultResult = await fixture.run(['hi'], { env })
    assert.deepEqual([defaultResult.code, /bug in chat.*CHAT_DEBUG=1/.test(defaultResult.stderr)], [70, true])
    assert.doesNotMatch(defaultResult.stderr, /\n +at /)
    const debugResult = await fixture.run(['hi'], { env: { ...env, CHAT_DEBUG: '1' } })
    assert.match(debugResult.stderr, /at openStdin \(.*src\/cli\/input\/stdin\.ts:\d+:\d+\)/)

    const userErrorResult = await fixture.run(['/oops'], { env: { CHAT_DEBUG: '1' } })
    assert.deepEqual([userErrorResult.code, /mine\.js:7:/.test(userErrorResult.stderr)], [2, true])
    const timingResult = await fixture.run(['hi'], { env: { CHAT_DEBUG: '1' } })
    assert.equal(timingResult.stdout, 'ok\n')
    assert.match(timingResult.stderr, /\d ms request\n[\s\S]*\d ms delta\n[\s\S]*\d ms exit\n/)
  },
)

test('a command that sends messages applies the prompt flags, and other commands reject them', async (t) => {
  const fixture = await createFixture(t, ({ raw }) => (raw.includes('YES, NO') ? 'NO' : 'ok'))
  fixture.write('notes.txt', 'my notes')
  fixture.configure(
    'tools/mine.js',
    `export default () => [
      { command: 'Say', description: 'x', opens: 'named', run: (_, { send }) => { send('a'); send('b'); return 'sent' } },
      { command: 'idle', description: 'x', run: () => 'idle' },
      { command: 'undo', description: 'x', yields: true, run: () => 'mine' },
    ]`,
  )
  const sendResult = await fixture.run(['-f', 'notes.txt', '/say'], { input: Buffer.from([97, 255]) })
  assert.deepEqual([sendResult.stdout, fixture.requests.length], ['ok\nok\nsent\n', 2])
  assert.match(fixture.requests[0].raw, /my notes/)
  assert.match(sendResult.stderr, /U\+FFFD/)
  assert.match(
    (await fixture.run(['/help'])).stderr,
    /\/undo is a built-in command, so the command in .*mine.js is ignored/,
  )
  assert.equal((await fixture.run(['--check', '/say'])).code, 1)
  const events = parseJsonLines((await fixture.run(['--json', '/say'])).stdout)
  assert.deepEqual(
    [events.some(({ type }) => type === 'session'), events.at(-1)],
    [true, { type: 'value', value: 'sent' }],
  )
  for (const args of [
    ['--check', '/idle'],
    ['--each', '/say'],
    ['--check', '/usage'],
    ['-f', 'notes.txt', '/continue'],
  ]) {
    assert.equal((await fixture.run(args)).code, 2, args.join(' '))
  }
})
