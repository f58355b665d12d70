// Tests which changes invalidate the stored rows of a job, and that side effects are not repeated.
import assert from 'node:assert/strict'
import { utimesSync } from 'node:fs'
import test from 'node:test'
import { createFixture, createToolCallReply, parseJsonLines } from '../support/fixture.js'
import { getRequestRows } from '../support/rows.js'

const INPUT = '1\n2\n3\n'

/** Returns a function that runs the job, and adds the number of requests to its result. */
const createJobRunner =
  (fixture) =>
  async (args, { input = INPUT, env } = {}) => {
    const previousCount = fixture.requests.length
    const run = await fixture.run(['-s', 'job', '--each', ...args], { input, env })
    return { ...run, requestCount: fixture.requests.length - previousCount }
  }

const createMailScript = (command) => (request) => {
  const { messages } = request.body
  const isRow = messages.at(-1).role === 'user' && /<stdin>|<file/.test(messages.at(-1).content)
  return isRow ? createToolCallReply('bash', { command: command(getRequestRows(request)[0].text) }) : 'sent'
}

test('a change of each part of the identity is applied and reported', async (t) => {
  const fixture = await createFixture(t, ['"ok"'], { CHAT_BASE_URL: '', CHAT_MODEL: '' })
  const runJob = createJobRunner(fixture)
  const baseURL = fixture.provider.url
  const configure = (settings) =>
    fixture.configure('config.yaml', {
      model: 'a',
      profiles: { a: { baseURL, ...settings }, b: { baseURL, model: 'm2' } },
    })
  async function assertInvalidated(part, args) {
    const { stderr, requestCount } = await runJob(args)
    assert.deepEqual(
      [stderr, requestCount],
      [`chat: The ${part} of the job "job" changed, which invalidates 3 stored rows.\n`, 3],
    )
    return fixture.requests.at(-1)
  }
  configure({ model: 'm1' })
  await runJob(['go'])
  configure({ model: 'm2' })
  assert.equal((await assertInvalidated('model', ['go'])).body.model, 'm2')
  configure({ model: 'm2', body: { temperature: 0.5 } })
  assert.equal((await assertInvalidated('settings', ['go'])).body.temperature, 0.5)
  configure({ model: 'm2' })
  assert.equal((await runJob(['go'])).requestCount, 0)
  await runJob(['again'])
  await assertInvalidated('provider', ['-m', 'b', 'again'])
  fixture.write('AGENTS.md', 'Answer in French.')
  assert.match((await assertInvalidated('instructions', ['again'])).raw, /in French/)
  fixture.write('guide.md', 'Rules')
  await assertInvalidated('attachments', ['-f', 'guide.md', 'again'])
  await assertInvalidated('prompt and format', ['-f', 'guide.md', '--schema', '{"type":"string"}', 'go'])
})

test('a path spelling, a later question, an output limit, -j and --pack invalidate no row', async (t) => {
  const fixture = await createFixture(t)
  const runJob = createJobRunner(fixture)
  fixture.write('g.md', 'Rules')
  const { stdout } = await runJob(['-f', 'g.md', 'go'])
  await fixture.run(['-s', 'job', 'how did it go'])
  const rerun = await runJob(['-f', './g.md', '-j', '2', '--pack', '5', '--set', 'max_tokens=99', 'go'])
  assert.deepEqual([rerun.stdout, rerun.stderr, rerun.requestCount], [stdout, '', 0])
})

test('side effects are not repeated after a question or a change of the job', async (t) => {
  const fixture = await createFixture(
    t,
    createMailScript((row) => `echo ${row} >> log`),
  )
  const runJob = createJobRunner(fixture)
  const { stdout } = await runJob(['-y', '-j1', 'send the mail'])
  await fixture.run(['-s', 'job', 'did it work'])
  assert.equal((await runJob(['-y', 'send the mail'])).stdout, stdout)
  const changedRun = await runJob(['-y', 'send the mail now'], { input: '3\n4\n' })
  assert.deepEqual([changedRun.code, fixture.read('log')], [4, '1\n2\n3\n4\n'])
  assert.match(parseJsonLines(changedRun.stdout)[0].error, /already ran "bash echo 3 >> log".*another -s name/)
})

test('a row that modifies its own file is not run again', async (t) => {
  const fixture = await createFixture(
    t,
    createMailScript(() => 'echo header >> a.txt'),
  )
  const runJob = createJobRunner(fixture)
  fixture.write('a.txt', 'text\n')
  await runJob(['-y', '--by', 'file', 'add a header'], { input: 'a.txt\n' })
  const rerun = await runJob(['-y', '--by', 'file', 'add a header'], { input: './a.txt\n' })
  assert.deepEqual([rerun.code, rerun.requestCount, fixture.read('a.txt')], [0, 0, 'text\nheader\n'])
})

test('/prune keeps an old job that was rerun without a request', async (t) => {
  const fixture = await createFixture(t)
  const runJob = createJobRunner(fixture)
  await runJob(['go'])
  utimesSync(fixture.getJournalPath('job'), 0, 0)
  assert.equal((await runJob(['go'])).requestCount, 0)
  await fixture.run(['-y', '/prune', '90'])
  assert.deepEqual(fixture.listSessions(), ['job'])
})

test('a row stored by 0.1.0 is reused, until the model changes', async (t) => {
  const fixture = await createFixture(t, ['NO'])
  const profile = {
    provider: 'custom',
    api: 'chat',
    list: 'messages',
    workspace: fixture.cwd,
    system: 'Be brief.',
    tools: [],
  }
  const messages = [{ role: 'system', content: 'Be brief.' }]
  // Recorded from: echo 1 | chat -s job --each --system 'Be brief.' -t none -f g.md --check 'is odd'
  const events = [
    { type: 'start', version: 1, directory: fixture.cwd, title: 'is odd' },
    {
      type: 'set',
      reason: 'start',
      profile,
      body: { model: 'mock', stream: true, stream_options: { include_usage: true }, messages },
    },
    { type: 'row', key: '72d9805de22a7d8a00e35bbe15afa8f7', output: 'true' },
  ]
  fixture.write(fixture.getJournalPath('job'), events.map((event) => `${JSON.stringify(event)}\n`).join(''))
  fixture.write('g.md', 'Rules\n')
  const runJob = (...flags) =>
    createJobRunner(fixture)([...flags, '-t', 'none', '-f', './g.md', '--check', '--raw', 'is odd'], { input: '1\n' })
  assert.equal((await runJob()).stdout, 'true\n')
  const { stdout, stderr } = await runJob('-m', 'other')
  assert.deepEqual([stdout, /invalidates 1 stored row\./.test(stderr)], ['false\n', true])
})
