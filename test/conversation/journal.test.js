import assert from 'node:assert/strict'
import { cpSync, existsSync, readFileSync, rmSync, utimesSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import test from 'node:test'
import { createSeededRandom, createStepScript, killAndResume, readEffects } from '../support/crash.js'
import { createDiskFaultEnv } from '../support/disk-faults.js'
import {
  createDeferred,
  createFixture,
  createToolCallReply,
  isRunning,
  PROTOCOLS,
  parseJsonLines,
  projectRoot,
  SKIP_ON_BINARY,
  waitUntil,
} from '../support/fixture.js'
import { KEYS } from '../support/terminal.js'

for (const api of PROTOCOLS) {
  test(`${api}: a journal truncated at any offset resumes without lost events or repeated calls`, async (t) => {
    const fixture = await createFixture(t, createStepScript, { CHAT_API: api })
    await fixture.run(['-s', 'whole', '-y', 'the question'])
    const journalBytes = readFileSync(fixture.getJournalPath('whole'))
    const lineEndOffsets = [...journalBytes.entries()].flatMap(([index, byte]) => (byte === 10 ? [index + 1] : []))
    // The first round and the last lines cover every truncation case: after a line, before its newline, and mid-line.
    const truncationOffsets = [...lineEndOffsets.slice(2, 9), ...lineEndOffsets.slice(-3, -1)].flatMap((endOffset) => [
      endOffset,
      endOffset - 1,
      endOffset + 30,
    ])
    for (const truncationOffset of [...truncationOffsets, journalBytes.indexOf('é') + 1]) {
      rmSync(join(fixture.cwd, 'effects'), { force: true })
      writeFileSync(fixture.getJournalPath('cut'), journalBytes.subarray(0, truncationOffset))
      const retainedEvents = parseJsonLines(
        String(
          journalBytes.subarray(
            0,
            lineEndOffsets.findLast((endOffset) => endOffset <= truncationOffset + 1),
          ),
        ),
      )
      const run = await fixture.run(['-s', 'cut', '-y', '/continue'])
      assert.equal(run.stdout, 'finished\n', `cut at ${truncationOffset}: ${run.stderr}`)
      for (const { summary } of retainedEvents.filter(({ type }) => type === 'tool.start'))
        assert.ok(!readEffects(fixture).includes(/step-\d/.exec(summary)[0]))
      assert.deepEqual(fixture.readJournal('cut').slice(0, retainedEvents.length), retainedEvents)
    }
    assert.deepEqual(
      fixture.requests.flatMap(({ fault }) => fault ?? []),
      [],
    )
  })

  test(`${api}: a run resumes after SIGKILL at a random time`, async (t) => {
    const fixture = await createFixture(t, createStepScript, { CHAT_API: api })
    const nextRandom = createSeededRandom(2027)
    for (let run = 0; run < 5; run++) await killAndResume(fixture, `run${run}`, nextRandom() * 100)
  })
}

const SLOW_CALLS_REPLY = {
  calls: ['echo first', 'echo $$ > pid; sleep 60', 'touch third'].map((command) => ({
    name: 'bash',
    args: { command },
  })),
}

async function killDuringCall(t, fixture, signal) {
  const subprocess = fixture.start(['-s', 'a', '-y', 'go'])
  const pid = await waitUntil(() => existsSync(join(fixture.cwd, 'pid')) && Number(fixture.read('pid')))
  t.after(() => isRunning(pid) && process.kill(-pid, 'SIGKILL'))
  subprocess.child.kill(signal)
  await subprocess.done
  return pid
}

for (const signal of ['SIGINT', 'SIGTERM', 'SIGHUP', 'SIGKILL']) {
  test(`${signal} during a tool call: completed calls retain their results, and no call is rerun`, async (t) => {
    const fixture = await createFixture(t, [SLOW_CALLS_REPLY, 'ok'])
    const pid = await killDuringCall(t, fixture, signal)
    if (signal !== 'SIGKILL') await waitUntil(() => !isRunning(pid))
    assert.equal((await fixture.run(['-s', 'a', '-y', '/continue'])).code, 0)
    const [firstResult, secondResult, thirdResult] = fixture.getToolResults()
    assert.match(firstResult, /first/)
    assert.match(secondResult, /interrupted|cancel/i)
    assert.match(thirdResult, /interrupted.*not run/)
    assert.equal(existsSync(join(fixture.cwd, 'third')), false)
  })
}

test('on a terminal, the user is prompted for the outcome of an interrupted tool call', async (t) => {
  const fixture = await createFixture(t, [SLOW_CALLS_REPLY, 'ok'])
  await killDuringCall(t, fixture, 'SIGKILL')
  const terminal = await fixture.terminal(['-s', 'a', 'and now?'])
  await terminal.waitFor(/sleep 60[\s\S]*It did not happen/)
  terminal.type(KEYS.down + KEYS.enter)
  assert.equal(await terminal.done, 0)
  assert.match(fixture.getToolResults()[1], /user says that it took effect/)
})

test("a second writer exits with 2, reports the lock owner's pid and saves its input", async (t) => {
  const { after, release } = createDeferred()
  const fixture = await createFixture(t, [{ text: 'ok', after }])
  const lockOwner = fixture.start(['-s', 'a', 'one'])
  await waitUntil(() => fixture.requests.length === 1)
  const secondResult = await fixture.run(['-s', 'a', 'two'], { input: 'precious' })
  assert.equal(secondResult.code, 2)
  assert.match(secondResult.stderr, new RegExp(`process ${lockOwner.child.pid}\\b`))
  assert.equal(readFileSync(/saved in (.*)/.exec(secondResult.stderr)[1], 'utf8'), 'precious')
  assert.equal((await fixture.run(['-s', 'a', '/state'])).code, 0)
  release()
  assert.equal((await lockOwner.done).code, 0)
})

test('twenty concurrent runs leave every journal valid', async (t) => {
  const fixture = await createFixture(t)
  const runConcurrently = (args) =>
    Promise.all(Array.from({ length: 20 }, (_, index) => fixture.run([...args, `question ${index}`])))
  assert.ok((await runConcurrently([])).every(({ code }) => code === 0))
  assert.equal(fixture.listSessions().filter((name) => fixture.readJournal(name).at(-1).outcome === 'done').length, 20)
  const sharedResults = await runConcurrently(['-s', 'shared'])
  const successCount = sharedResults.filter(({ code }) => code === 0).length
  assert.ok(
    successCount > 0 && sharedResults.every(({ code, stderr }) => code === 0 || (code === 2 && /in use/.test(stderr))),
  )
  assert.equal(fixture.readJournal('shared').filter(({ role }) => role === 'user').length, successCount)
})

test('a corrupt or newer journal is an error with a line number, and the file is not modified', async (t) => {
  const fixture = await createFixture(t)
  await fixture.run(['-s', 'a', 'hi'])
  const validJournal = readFileSync(fixture.getJournalPath(), 'utf8')
  const cases = [
    [validJournal.replace('"role":"user"', '"role":"user'), /line 3 .*not valid JSON/],
    [validJournal.replace('"turn.end"', '"turn.over"'), /line 5 .*not a valid event/],
    [validJournal.replace('"version":1', '"version":2'), /line 1 .*version 2/],
    [validJournal.slice(validJournal.indexOf('\n') + 1), /line 1 /],
  ]
  for (const [text, message] of cases) {
    writeFileSync(fixture.getJournalPath(), text)
    const run = await fixture.run(['-s', 'a', 'more'])
    assert.deepEqual([run.code, readFileSync(fixture.getJournalPath(), 'utf8')], [2, text])
    assert.match(run.stderr, message)
  }
  writeFileSync(fixture.getJournalPath(), `\ufeff${validJournal.replaceAll('\n', '\r\n\r\n').trimEnd()}`)
  await fixture.run(['-s', 'a', 'more'])
  assert.equal(JSON.parse((await fixture.run(['-s', 'a', '/state'])).stdout).messages.length, 5)
})

test('a full disk stops the run before an unrecorded side effect', async (t) => {
  const fixture = await createFixture(t, ({ raw }) =>
    createToolCallReply('bash', { command: `echo ${raw.length} >> effects # ${'x'.repeat(400)}` }),
  )
  const run = await fixture.shell('trap "" XFSZ; ulimit -f 12; chat -y go')
  assert.equal(run.code, 2)
  assert.match(run.stderr, /Cannot write .*jsonl/)
  const text = readFileSync(fixture.getJournalPath(), 'utf8')
  const startEvents = parseJsonLines(text.slice(0, text.lastIndexOf('\n'))).filter(({ type }) => type === 'tool.start')
  assert.equal(readEffects(fixture).length, startEvents.length)
  fixture.provider.script = ['ok']
  assert.equal((await fixture.run(['/continue', '-y'])).code, 0)
})

test('a version 1 journal loads completely', async (t) => {
  const fixture = await createFixture(t)
  const fixtureDirectory = join(projectRoot, 'test/fixtures/journal-v1')
  cpSync(join(fixtureDirectory, 'state'), fixture.state, { recursive: true })
  const expected = JSON.parse(readFileSync(join(fixtureDirectory, 'body.json'), 'utf8'))
  assert.deepEqual(JSON.parse((await fixture.run(['-s', 'sample', '/state'])).stdout), expected)
  assert.equal((await fixture.run(['-s', 'sample', 'more'])).code, 0)
  assert.deepEqual(fixture.requests[0].body.messages.slice(1, -1), expected.messages.slice(1))
})

test('/clear and /undo do not cause an interrupted tool call to rerun', async (t) => {
  const fixture = await createFixture(t, [SLOW_CALLS_REPLY, 'ok'])
  await killDuringCall(t, fixture, 'SIGKILL')
  for (const args of [['/clear'], ['-c', 'hi'], ['/undo'], ['/undo'], ['/continue', '-y']]) await fixture.run(args)
  assert.match(fixture.getToolResults()[1], /unknown/)
  assert.equal(fixture.readJournal().filter(({ type }) => type === 'tool.start').length, 2)
})

test('a message that was not saved because of a full disk gets no /continue hint', SKIP_ON_BINARY, async (t) => {
  const fixture = await createFixture(t)
  await fixture.run(['earlier'])
  const run = await fixture.run(['q'], {
    input: 'X',
    env: createDiskFaultEnv({ nth: 1, under: join(fixture.state, 'sessions') }),
  })
  assert.deepEqual(
    [run.code, /not saved. Run the command again/.test(run.stderr), /continue/.test(run.stderr)],
    [2, true, false],
  )
})

test('the lock of a writer in another container is valid while its heartbeat continues', async (t) => {
  const fixture = await createFixture(t)
  const lockFile = fixture.write(join(fixture.state, 'locks/shared@1@5@elsewhere'), '')
  const heartbeat = setInterval(() => utimesSync(lockFile, new Date(), new Date()), 100)
  const run = await fixture.run(['-s', 'shared', 'hi']).finally(() => clearInterval(heartbeat))
  assert.deepEqual([run.code, /another container/.test(run.stderr)], [2, true])
  utimesSync(lockFile, 0, 0)
  assert.equal((await fixture.run(['-s', 'shared', 'hi'])).code, 0)
})

test('a writer that has lost its lock stops writing', async (t) => {
  const { after, release } = createDeferred()
  const fixture = await createFixture(t, [{ text: 'late', after }, 'ok'])
  const subprocess = fixture.start(['-s', 'shared', 'one'])
  await waitUntil(() => fixture.requests.length === 1)
  await fixture.shell('rm ~/.local/state/chat/locks/* && chat -s shared two')
  release()
  assert.match((await subprocess.done).stderr, /Another process has written/)
  assert.doesNotMatch(fixture.read(fixture.getJournalPath('shared')), /late/)
})

test('a state that exceeds the heap limit is rejected', SKIP_ON_BINARY, async (t) => {
  const fixture = await createFixture(t, ['ok'], { NODE_OPTIONS: '--max-old-space-size=200' })
  const state = JSON.stringify({ model: 'm', messages: [{ role: 'user', content: 'x'.repeat(58e6) }] })
  for (const run of [
    await fixture.run(['/state', '-'], { input: state }),
    await fixture.run(['/state', fixture.write('s', state)]),
  ]) {
    assert.deepEqual([run.code, /heap sets a limit of \d+ MB/.test(run.stderr)], [2, true])
  }
})
