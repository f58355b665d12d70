import assert from 'node:assert/strict'
import test from 'node:test'
import { createFixture, createToolCallReply, isRunning, parseJsonLines, waitUntil } from '../support/fixture.js'

const createShellEntry = (commandLine, fields) => ({ command: 'sh', args: ['-c', commandLine], ...fields })

test('an observer receives the events of a turn, and their content only with content: true', async (t) => {
  const reply = { text: 'private answer', reasoning: 'private thought', usage: { input: 12, output: 5 } }
  const fixture = await createFixture(t, [createToolCallReply('peek', { text: 'private argument' }), reply])
  fixture.configure(
    'tools/peek.js',
    `export default {
      description: 'A test',
      parameters: { type: 'object' },
      pre: ({ text }) => ({ summary: text, targets: [text] }),
      run(args, { log }) { log('private log'); throw new Error('private result') },
    }`,
  )
  fixture.configure('config.yaml', {
    observers: { plain: createShellEntry('cat > plain'), full: createShellEntry('cat > full', { content: true }) },
  })
  const { code, stdout } = await fixture.run(['--yes', '--system', 'private system', 'private question'])
  assert.deepEqual([code, stdout], [0, 'private answer\n'])

  const [metadataEvents, fullEvents] = [parseJsonLines(fixture.read('plain')), parseJsonLines(fixture.read('full'))]
  assert.deepEqual(
    metadataEvents.map(({ type }) => type),
    fullEvents.map(({ type }) => type),
  )
  assert.doesNotMatch(fixture.read('plain'), /private/)
  for (const word of ['question', 'argument', 'result', 'answer'])
    assert.ok(fixture.read('full').includes(`private ${word}`))
  const toolEndEvent = metadataEvents.find(({ type }) => type === 'tool.end')
  assert.deepEqual([toolEndEvent.name, toolEndEvent.failed], ['peek', true])
  assert.equal(metadataEvents.findLast(({ role }) => role === 'assistant').usage.output, 5)
  assert.deepEqual(
    [metadataEvents.at(-1).type, metadataEvents.at(-1).outcome],
    ['turn.end', fixture.readJournal().at(-1).outcome],
  )
})

test("an observer receives only the current turn's events, without the error text of a failed turn", async (t) => {
  const fixture = await createFixture(t, [
    'ok',
    { status: 400, body: { error: { message: 'cannot do: private question' } } },
  ])
  fixture.configure('config.yaml', { observers: [createShellEntry('cat > events')] })
  await fixture.run(['first'])
  assert.equal((await fixture.run(['-c', 'private question'])).code, 3)
  assert.equal(parseJsonLines(fixture.read('events')).filter(({ type }) => type === 'turn.end').length, 1)
  assert.doesNotMatch(fixture.read('events'), /private/)
})

test('an observer receives only its configured environment', async (t) => {
  const fixture = await createFixture(t, ['ok'], { OTHER: 'private', PLACE: 'here' })
  const dumpEnvScript = "require('node:fs').writeFileSync('env', JSON.stringify(process.env))"
  fixture.configure('config.yaml', {
    observers: { env: { command: process.execPath, args: ['-e', dumpEnvScript], env: { A: '${PLACE}' } } },
  })
  await fixture.run(['go'])
  const { HOME, PATH, TERM, __CF_USER_TEXT_ENCODING, ...otherVariables } = JSON.parse(fixture.read('env'))
  assert.deepEqual([HOME, otherVariables], [fixture.home, { A: 'here' }])
})

test('a failing, hanging or misconfigured observer is reported and does not affect the run', async (t) => {
  const fixture = await createFixture(t)
  const failureCases = {
    fails: [createShellEntry('echo noise; echo no server >&2; exit 4'), /exited with code 4\s+no server/],
    hangs: [createShellEntry('sleep 600 & echo $! > child; wait', { timeout: 0.5 }), /timed out after 0.5 s/],
    missing: [{ command: 'no-such-program' }, /"no-such-program" was not found/],
    grant: [createShellEntry('true', { content: 'no' }), /"content" must be true or false/],
    typo: [createShellEntry('true', { timout: 1 }), /unknown field "timout"/],
    unset: [createShellEntry('true', { env: { A: '${NOT_SET}' } }), /NOT_SET/],
    word: ['true', /must be a map/],
  }
  const observers = Object.fromEntries(Object.entries(failureCases).map(([name, [entry]]) => [name, entry]))
  fixture.configure('config.yaml', { observers: { ...observers, good: createShellEntry('cat > events') } })
  const { code, stdout, stderr } = await fixture.run(['go'])
  assert.deepEqual([code, stdout], [0, 'ok\n'])
  for (const [name, [, expectedError]] of Object.entries(failureCases))
    assert.match(stderr, new RegExp(`${name}.*${expectedError.source}`))
  assert.equal(parseJsonLines(fixture.read('events')).at(-1).type, 'turn.end')
  await waitUntil(() => !isRunning(Number(fixture.read('child'))))
})
