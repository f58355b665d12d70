import assert from 'node:assert/strict'
import { existsSync } from 'node:fs'
import { join } from 'node:path'
import test from 'node:test'
import {
  createDeferred,
  createFixture,
  createHttpErrorReply,
  createToolCallReply,
  parseJsonLines,
  waitUntil,
} from '../../support/fixture.js'
import { PNG } from '../../support/samples.js'
import { createVendorFixture } from '../../support/vendor.js'

const getRowText = ({ body }) => /<stdin>\n(.*)\n/.exec(body.messages[1].content)[1]
const createNumberStrings = (count) => Array.from({ length: count }, (_, index) => String(index))

const DEFAULT_API_KEY = 'sk-test-0123456789'
const encodeUtf16 = (text) => Buffer.from(`\ufeff${text}`, 'utf16le')
const encodeLatin1 = (text) => Buffer.from(text, 'latin1')

const getCodeAndStdout = ({ code, stdout }) => [code, stdout]

test('rows run concurrently and print in input order, and a failed row does not stop the others', async (t) => {
  const { after, release } = createDeferred()
  const fixture = await createFixture(t, (request, index) => {
    if (index === 3) release()
    const row = getRowText(request)
    return row === 'bad'
      ? createHttpErrorReply(400, { message: 'nope' })
      : { text: row.toUpperCase(), after: row === 'a' && after }
  })
  const run = await fixture.run(['--each', '-j', '2', 'shout'], { input: '\ufeffa\r\n\r\n  \nbad\rc\né' })
  assert.equal(run.code, 3)
  assert.deepEqual(
    parseJsonLines(run.stdout).map(({ input, output, error }) => [input, output ?? /nope/.test(error)]),
    [
      ['a', 'A'],
      ['bad', true],
      ['c', 'C'],
      ['é', 'É'],
    ],
  )
  assert.ok(fixture.provider.sockets.length <= 2)
  assert.equal(existsSync(`${fixture.state}/sessions`), false)
})

test('each row is printed as soon as it completes, in the requested output format', async (t) => {
  const fixture = await createFixture(t, (request) => `{"n": ${getRowText(request)}}`)
  const subprocess = fixture.start(['--each', '--schema', 'n int', 'go'], { input: null })
  subprocess.child.stdin.write('1\n')
  await waitUntil(() => subprocess.stdout === '{"input":"1","output":{"n":1}}\n')
  subprocess.child.kill('SIGINT')
  assert.equal((await subprocess.done).code, 130)
  assert.equal((await fixture.run(['--each', '--raw', 'go'], { input: '1\n2\n' })).stdout, '{"n": 1}\n{"n": 2}\n')
})

test('an invalid API key aborts the run immediately', async (t) => {
  const fixture = await createFixture(t, [createHttpErrorReply(401, { message: 'bad key' })])
  const subprocess = fixture.start(['--each', 'go'], { input: null })
  subprocess.child.stdin.write(createNumberStrings(500).join('\n'))
  const run = await subprocess.done
  assert.deepEqual([run.code, run.stdout], [3, ''])
  assert.ok(fixture.requests.length <= 4)
})

test('a rate limit delays all workers', async (t) => {
  const requestTimes = []
  const fixture = await createFixture(t, (_, index) => {
    requestTimes.push(Date.now())
    return index === 0
      ? createHttpErrorReply(429, {}, { 'retry-after': '1' })
      : { text: 'ok', delay: index < 4 ? 400 : 0 }
  })
  assert.equal((await fixture.run(['--each', 'go'], { input: createNumberStrings(12).join('\n') })).code, 0)
  assert.ok(requestTimes.slice(4).every((time) => time - requestTimes[0] >= 990))
})

test('with -s, a rerun after a crash sends only the unanswered rows', async (t) => {
  const fixture = await createFixture(t, (request) =>
    getRowText(request) === '5' ? { hang: true, cut: 0 } : `row ${getRowText(request)}`,
  )
  const [args, input] = [['--each', '-s', 'job', 'go'], createNumberStrings(10).join('\n')]
  const subprocess = fixture.start(args, { input })
  await waitUntil(
    () =>
      fixture.requests.length === 10 && fixture.readJournal('job').filter(({ type }) => type === 'row').length === 9,
  )
  subprocess.child.kill('SIGKILL')
  await subprocess.done
  fixture.provider.script = (request) => `row ${getRowText(request)}`
  assert.deepEqual(
    parseJsonLines((await fixture.run(args, { input })).stdout).map(({ output }) => output),
    createNumberStrings(10).map((n) => `row ${n}`),
  )
  assert.deepEqual([fixture.requests.length, fixture.listSessions()], [11, ['job']])
  await fixture.run(['--each', '-s', 'job', 'another prompt'], { input: '1' })
  assert.equal(fixture.requests.length, 12)
})

test('a terminal shows a progress bar', async (t) => {
  const fixture = await createFixture(t, [{ text: 'ok', delay: 150 }])
  const terminal = await fixture.terminal('seq 8 | chat --each -j 1 go > out')
  await terminal.waitFor(/█+░+ \d\/8 · [\d.]+\/s · 0 failed · \d+ tokens · .* left/)
  assert.equal(await terminal.done, 0)
  assert.equal(parseJsonLines(fixture.read('out')).length, 8)
})

test('after a journal write error, completed rows are printed and no new rows are sent', async (t) => {
  const fixture = await createFixture(t, ['x'.repeat(1000)])
  const { code, stdout, stderr } = await fixture.shell('ulimit -f 30; seq 500 | chat -s job --each --raw go')
  assert.deepEqual([code, stdout], [2, `${'x'.repeat(1000)}\n`.repeat(fixture.requests.length)], stderr)
  assert.ok(fixture.requests.length > 5 && fixture.requests.length < 50)
  assert.match(stderr, /The remaining rows were not sent/)
})

test('--each echoes its input exactly, and invalid bytes fail only their own row', async (t) => {
  const fixture = await createFixture(t)
  const run = await fixture.run(['--each', '-s', 'job', 'go'], {
    input: encodeLatin1(`a ${DEFAULT_API_KEY}\r\nM\xfcller\r\nb`),
  })
  const [firstResult, secondResult, thirdResult] = parseJsonLines(run.stdout)
  assert.deepEqual(
    [run.code, firstResult, thirdResult.output],
    [2, { input: `a ${DEFAULT_API_KEY}`, output: 'ok' }, 'ok'],
  )
  assert.match(secondResult.error, /not valid UTF-8.*iconv/)
  assert.ok(![fixture.read(fixture.getJournalPath('job')), fixture.requests[0].raw].join().includes(DEFAULT_API_KEY))
  const utf16Result = await fixture.run(['--each', 'go'], { input: encodeUtf16('Größe\r\n東京\r\n') })
  assert.deepEqual(
    parseJsonLines(utf16Result.stdout).map(({ input }) => input),
    ['Größe', '東京'],
  )
})

test('a row with an interrupted tool call reports an unknown outcome and is not rerun', async (t) => {
  const fixture = await createFixture(t, ({ body }) =>
    body.messages.length > 2
      ? { text: 'x', cut: 1, hang: true }
      : createToolCallReply('bash', { command: 'echo ran >> log' }),
  )
  const args = ['--each', '-y', '-s', 'job', 'go']
  const subprocess = fixture.start(args, { input: 'row\n' })
  await waitUntil(() => fixture.requests.length === 2)
  subprocess.child.kill('SIGKILL')
  await subprocess.done
  const run = await fixture.run(args, { input: 'row\n' })
  assert.deepEqual([run.code, fixture.read('log')], [4, 'ran\n'])
  assert.match(parseJsonLines(run.stdout)[0].error, /started "bash echo ran >> log", with an unknown outcome/)
})

test('--each --raw prints an empty line for a failed row, and warns of misaligned lines', async (t) => {
  const fixture = await createFixture(t, ({ raw }) => (raw.includes('bad') ? ' ' : 'ok'))
  assert.deepEqual(getCodeAndStdout(await fixture.run(['--each', '--raw', 'go'], { input: 'a\nbad\nc\n' })), [
    4,
    'ok\n\nok\n',
  ])
  assert.match((await fixture.run(['--each', '--raw', 'go'], { input: 'a\r\n\r\nc\r\n' })).stderr, /1 blank lines/)
})

test('--raw drops trailing blank lines, and a NUL byte fails only its line', async (t) => {
  const fixture = await createFixture(t, ['ok\n\n'])
  const { code, stdout, stderr } = await fixture.run(['--each', '--raw', 'go'], { input: 'a\nb\0c\nd\n' })
  assert.deepEqual([code, stdout], [2, 'ok\n\nok\n'])
  assert.match(stderr, /Line 2 contains a NUL byte/)
  assert.match((await fixture.run(['--each', 'go'], { input: 'a\0b\0' })).stderr, /binary data.*--by file/)
})

test('line rows get only tools that read files, and other rows none, unless the user asks', async (t) => {
  const fixture = await createFixture(t)
  const getTools = async (...flags) => {
    await fixture.run(['--each', ...flags, 'go'], { input: 'a\n' })
    return fixture.getToolNames(-1).sort()
  }
  assert.deepEqual(await getTools(), ['grep', 'read'])
  assert.deepEqual(await getTools('--by', 'chunk'), [])
  assert.deepEqual(await getTools('--pack', '2', '-t', 'glob'), ['glob'])
  assert.ok((await getTools('--by', 'chunk', '-y')).includes('bash'))
})

test('a rejected image, a 403 or a 404 fails only its row, until consecutive rows fail', async (t) => {
  const errors = { 403: 'Forbidden', 404: 'No such model', 400: 'Could not process image' }
  const fixture = await createFixture(t, ({ raw }) => {
    const status = raw.includes('image_url') ? 400 : Number(/status (\d+)/.exec(raw)?.[1])
    return status ? createHttpErrorReply(status, { message: errors[status] }) : 'ok'
  })
  fixture.write('damaged.png', PNG)
  for (const name of ['403', '404']) fixture.write(name, `status ${name}`)
  fixture.write('good', 'text')
  const runFiles = (names) =>
    fixture.run(['-s', 'job', '--each', '--by', 'file', '-j1', 'go'], { input: names.join('\n') })
  const names = ['403', 'damaged.png', 'good', '404', 'good', ...Array(9).fill('damaged.png'), '404']
  for (let runIndex = 0; runIndex < 2; runIndex++) {
    const { code, stdout } = await runFiles(names)
    assert.deepEqual(
      [code, parseJsonLines(stdout).map(({ input, output }) => [input, output])],
      [3, names.map((name) => [name, name === 'good' ? 'ok' : undefined])],
    )
  }
  const { code, stdout, stderr } = await runFiles(Array(20).fill('404'))
  assert.deepEqual([code, stdout], [3, ''])
  assert.match(stderr, /No such model/)
})

test('rate limit errors fail no row while others succeed', async (t) => {
  const fixture = await createFixture(t, (_, index) =>
    index % 12 < 11 ? createHttpErrorReply(429, {}, { 'retry-after-ms': '1' }) : 'ok',
  )
  const { code, stdout, stderr } = await fixture.run(['--each', '--raw', 'go'], { input: '1\n2\n3\n' })
  assert.deepEqual([code, stdout], [0, 'ok\n'.repeat(3)])
  assert.match(stderr, /^[^\n]*429[^\n]*Slowing down[^\n]*\n$/)
})

test('without -j, concurrency ramps up to 64 at a hosted vendor', async (t) => {
  const { after, release } = createDeferred()
  const fixture = await createVendorFixture(t, 'openai', (_, index) => ({ text: 'ok', after: index >= 30 && after }))
  const subprocess = fixture.start(['--each', 'go'], { input: createNumberStrings(120).join('\n') })
  await waitUntil(() => fixture.requests.length >= 30 + 64)
  release()
  assert.equal((await subprocess.done).code, 0)
  assert.ok(fixture.provider.sockets.length <= 65)
})

test('a long job, which changes V8 flags, writes no bytecode cache', async (t) => {
  const fixture = await createFixture(t, () => 'yes')
  const cacheHome = join(fixture.home, 'long-job-cache')
  const { code } = await fixture.run(['--grep', 'go'], {
    input: 'a\n'.repeat(1000),
    env: { XDG_CACHE_HOME: cacheHome },
  })
  assert.deepEqual([code, existsSync(join(cacheHome, 'chat/code'))], [0, false])
})
