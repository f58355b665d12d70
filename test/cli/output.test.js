import assert from 'node:assert/strict'
import { existsSync } from 'node:fs'
import test from 'node:test'
import {
  createFixture,
  createHttpErrorReply,
  createToolCallReply,
  parseJsonLines,
  waitUntil,
} from '../support/fixture.js'

test('text from tool rounds is written to a pipe only with --stream', async (t) => {
  const script = (_, index) =>
    index % 2 ? 'done\n' : { text: 'Let me look.', ...createToolCallReply('read', { path: 'a' }) }
  const fixture = await createFixture(t, script)
  fixture.write('a', 'text')
  const defaultResult = await fixture.run(['go'])
  assert.equal(defaultResult.stdout, 'done\n')
  assert.match(defaultResult.stderr, /✓ read a/)
  assert.equal(fixture.provider.sockets.length, 1)
  const streamResult = await fixture.run(['--stream', '-q', 'go'])
  assert.deepEqual([streamResult.stdout, streamResult.stderr], ['Let me look.\ndone\n', ''])
})

test('an incomplete or invalid answer exits with 4', async (t) => {
  const fixture = await createFixture(t)
  const cases = [
    [{ text: 'half', finish: 'length' }, /truncated/, 'half\n'],
    [{ text: 'no', finish: 'refusal' }, /refused/, ''],
    [{ text: ' \n' }, /empty/, ''],
    [{ calls: [{ name: 'write', args: '{"path":"a","con' }], finish: 'length' }, /nothing was run/, ''],
    [createToolCallReply('glob', { pattern: '*' }), /after 3 rounds/, ''],
  ]
  for (const [reply, message, stdout] of cases) {
    fixture.provider.script = [reply]
    const run = await fixture.run(['--max-rounds', '3', 'hi'])
    assert.deepEqual([run.code, run.stdout], [4, stdout])
    assert.match(run.stderr, message)
  }
})

test('signals and a closed stdout produce the documented exit codes', async (t) => {
  const fixture = await createFixture(t, [{ text: 'partial', cut: 2, hang: true }])
  for (const [index, [signal, code]] of [
    ['SIGINT', 130],
    ['SIGTERM', 143],
    ['SIGHUP', 129],
  ].entries()) {
    const subprocess = fixture.start(['-s', signal, 'hi'])
    await waitUntil(() => fixture.requests.length > index)
    subprocess.child.kill(signal)
    assert.deepEqual(await subprocess.done, { code, signal: null, stdout: '', stderr: '' })
    assert.equal(fixture.readJournal(signal).at(-1).outcome, 'interrupted')
  }
  fixture.provider.script = [{ text: 'line\n'.repeat(100_000), pieces: 5000 }]
  for (const flag of ['', '--stream']) {
    const run = await fixture.shell(`chat ${flag} hi | head -1`)
    assert.deepEqual([run.code, run.stdout, run.stderr], [141, 'line\n', ''])
  }
  for (const flag of ['', '--stream'])
    assert.equal((await fixture.shell(`chat ${flag} hi | (sleep 0.3; wc -c)`)).stdout.trim(), '500000')
})

test('--dry-run prints the request body, and neither it nor --no-save writes state', async (t) => {
  const fixture = await createFixture(t)
  const flags = [
    '--system',
    'Be brief.',
    '--set',
    'temperature=0.2',
    '--set',
    'a.b[0]={"c":null}',
    '--set',
    'stream_options=',
    'hi',
  ]
  const dryRunBody = JSON.parse((await fixture.run(['--dry-run', ...flags])).stdout)
  assert.equal(fixture.requests.length, 0)
  assert.deepEqual(
    [dryRunBody.temperature, dryRunBody.a, dryRunBody.stream_options, dryRunBody.messages[0].content],
    [0.2, { b: [{ c: null }] }, undefined, 'Be brief.'],
  )
  await fixture.run(['--no-save', ...flags])
  assert.equal(fixture.requests[0].raw, JSON.stringify(dryRunBody))
  assert.equal(existsSync(fixture.state), false)
})

test('--json prints the event stream, including failures', async (t) => {
  const fixture = await createFixture(t, [
    createToolCallReply('glob', { pattern: '*' }),
    { text: 'fine', reasoning: 'hm' },
    { status: 401, body: { error: { message: 'bad' } } },
  ])
  const events = parseJsonLines((await fixture.run(['--json', 'hi'])).stdout)
  const types =
    'start set session append request append tool.start tool.end append request delta delta append answer turn.end'
  assert.equal(events.map(({ type }) => type).join(' '), types)
  assert.deepEqual(events.at(-1).usage, { input: 20, output: 10, cached: 0 })
  const failureResult = await fixture.run(['--json', 'hi'])
  assert.deepEqual(
    parseJsonLines(failureResult.stdout)
      .slice(-2)
      .map(({ outcome, exit }) => outcome ?? exit),
    ['provider', 3],
  )
  assert.equal(parseJsonLines((await fixture.run(['--json', '/continue'])).stdout).at(-2).type, 'turn.end')
})

test('every read-only command prints to a pipe', async (t) => {
  const fixture = await createFixture(t, [
    { reasoning: 'deep thought', ...createToolCallReply('read', { path: 'a' }) },
    'the answer',
  ])
  fixture.write('a', 'file body')
  await fixture.run(['the question'])
  const expected = {
    '/state': /"the answer"/,
    '/logs': /deep thought[\s\S]*file body/,
    '/replay': /Turn 1\n› the question\n✓ read a.*\nthe answer/,
    '/usage': /Conversation {2}input 20, cached 0, output 10, cost unknown[\s\S]*system \d+, tools \d+, history \d+/,
    '/sessions': /the question/,
    '/tools': /\* read/,
    '/model': /^custom\/mock\n$/,
    '/think': /^default\n$/,
    '/help': /\/undo[\s\S]*Ctrl-J/,
    '--help': /--max-rounds/,
  }
  for (const [command, pattern] of Object.entries(expected))
    assert.match((await fixture.run([command])).stdout, pattern)
  assert.equal(fixture.requests.length, 2)
})

test('the status line suggests --stream for a pipe, and --code omits diagnostics if stderr shares stdout', async (t) => {
  const fixture = await createFixture(t, [
    { text: 'slow '.repeat(40), pieces: 5, pause: 15 },
    createHttpErrorReply(500, 'busy', { 'retry-after': '0' }),
    createToolCallReply('glob', { pattern: '*' }),
    '```\ncode\n```',
  ])
  const terminal = await fixture.terminal('chat hi | cat')
  await terminal.waitFor('--stream')
  await terminal.done
  assert.equal((await fixture.shell('echo old | chat --code fix 2>&1')).stdout, 'code\n')
})

test('a failed or partial write to stdout exits with 2', { skip: !existsSync('/dev/full') }, async (t) => {
  const fixture = await createFixture(t, ['word '.repeat(2000)])
  const commands = ['q', '--stream q', '--json q', '/state', '/sessions', '--help', '--dry-run q', '--each q <<< a']
  for (const command of commands) {
    const run = await fixture.shell(`chat ${command} > /dev/full`)
    assert.deepEqual([command, run.code, /Cannot write to stdout/.test(run.stderr)], [command, 2, true])
  }
  assert.equal((await fixture.shell('trap "" XFSZ; ulimit -f 4; chat --no-save q > cut')).code, 2)
})

test('/tools --json prints one object per tool, with stable keys', async (t) => {
  const fixture = await createFixture(t)
  const tools = parseJsonLines((await fixture.run(['--json', '-t', 'read', '/tools'])).stdout)
  assert.deepEqual(Object.keys(tools.find(({ name }) => name === 'read')), [
    'name',
    'offered',
    'readOnly',
    'source',
    'description',
  ])
  assert.deepEqual(
    tools.filter(({ offered }) => offered).map(({ name }) => name),
    ['read'],
  )
})

/** Fills the pipe on stdout, like an earlier command whose reader is slow. */
const FILL_PIPE_COMMAND = 'dd if=/dev/zero of=/dev/stdout bs=4096 oflag=nonblock 2>/dev/null'
const LINUX_ONLY = { skip: process.platform !== 'linux' && 'requires GNU dd' }

/** Runs `chat hi` with stdout and stderr on a full pipe, which is read only after the file `resume` exists. */
async function startWithFullPipe(fixture) {
  const writer = `${FILL_PIPE_COMMAND}; chat -s full hi 2>&1 & echo $! > pid; wait $!; echo $? > status`
  const done = fixture.shell(`{ ${writer}; } | { until [ -e resume ]; do sleep 0.05; done; tr -d '\\0'; }`)
  await waitUntil(
    () => fixture.requests.length > 0 && fixture.read(fixture.getJournalPath('full')).includes('turn.end'),
  )
  return { done }
}

for (const [streamName, reply, pattern] of [
  ['stdout', 'ok', /^ok\n$/],
  ['stderr', createHttpErrorReply(402, { message: 'No credits' }), /No credits/],
]) {
  test(`a full pipe on ${streamName} loses no output`, LINUX_ONLY, async (t) => {
    const fixture = await createFixture(t, [reply])
    const { done } = await startWithFullPipe(fixture)
    fixture.write('resume', '')
    assert.match((await done).stdout, pattern)
  })

  test(`a full pipe on ${streamName} does not block SIGTERM`, LINUX_ONLY, async (t) => {
    const fixture = await createFixture(t, [reply])
    const { done } = await startWithFullPipe(fixture)
    try {
      process.kill(Number(fixture.read('pid')), 'SIGTERM')
      assert.equal(await waitUntil(() => existsSync(`${fixture.cwd}/status`) && fixture.read('status')), '143\n')
    } finally {
      fixture.write('resume', '')
      await done
    }
  })
}
