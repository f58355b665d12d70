// Long-running stress tests with assertions: repeated crashes, and many rounds with injected faults. Both have hooks.
import assert from 'node:assert/strict'
import { readdirSync, readFileSync } from 'node:fs'
import { createSeededRandom, createStepScript, killAndResume, readEffects } from '../test/support/crash.js'
import { createFixture, createHttpErrorReply, createToolCallReply, PROTOCOLS } from '../test/support/fixture.js'
import { commitFiles } from '../test/support/repository.js'
import {
  assertHooksApplied,
  DENIED_CALLS,
  installHooks,
  readHookLog,
  resetHookLogs,
  waitUntilNoProcessRemains,
} from './endurance-hooks.js'

const SAMPLE_COUNT = 10

async function withFixture(script, callback) {
  const cleanupCallbacks = []
  const fixture = await createFixture({ after: (cleanup) => cleanupCallbacks.push(cleanup) }, script)
  await callback(fixture).finally(cleanupCallbacks[0])
}

/** Puts a denied call between the steps of a round, alternately for each guard. */
function createGuardedStepReply(request) {
  const reply = createStepScript(request, true)
  const deniedCall = DENIED_CALLS[(request.raw.match(/On it\./g)?.length ?? 0) % DENIED_CALLS.length]
  return reply.calls ? { ...reply, calls: reply.calls.toSpliced(1, 0, deniedCall) } : reply
}

/** Returns the time from the first request to the exit of an uninterrupted run, after a warm-up. */
async function measureTurnDuration(fixture) {
  await fixture.run(['-y', 'the question'])
  let startTime
  fixture.provider.script = (request) => {
    startTime ??= performance.now()
    return createGuardedStepReply(request)
  }
  await fixture.run(['-y', 'the question'])
  return performance.now() - startTime
}

export const runCrashes = (targetKillCount) =>
  withFixture(createGuardedStepReply, async (fixture) => {
    const random = createSeededRandom(2027)
    commitFiles(fixture, {})
    installHooks(fixture)
    const durationMs = await measureTurnDuration(fixture)
    let runCount = 0
    // A run that exits before the signal is verified, but not counted as killed.
    for (let killCount = 0; killCount < targetKillCount; runCount++) {
      fixture.env.CHAT_API = PROTOCOLS[runCount % PROTOCOLS.length]
      resetHookLogs(fixture)
      if (await killAndResume(fixture, `run${runCount}`, random() * durationMs)) killCount++
      await waitUntilNoProcessRemains(fixture)
      assertHooksApplied(fixture, readEffects(fixture))
      // Every tenth run also verifies /undo.
      if (runCount % 10 > 0) continue
      const { stdout } = await fixture.run(['-s', `run${runCount}`, '-y', '/undo'])
      assert.deepEqual(readEffects(fixture), [], stdout)
    }
    console.log(
      `  ${targetKillCount} of ${runCount} runs were killed, within ${Math.round(durationMs)} ms of the first request.`,
    )
    console.log(
      '  Every resume was valid, lost no message, repeated no effect, obeyed both guards and left no process.',
    )
  })

export const runSoak = (roundCount) =>
  withFixture([], async (fixture) => {
    const random = createSeededRandom(7)
    const createReplies = (round) => [
      createToolCallReply('read', { path: 'a' }),
      createToolCallReply('bash', { command: `echo step-${round} >> effects` }),
      createToolCallReply('sandbox', { command: `echo step-${round} >> effects`, write: true }),
      createToolCallReply('write', { path: 'b', content: 'x' }),
      createToolCallReply('grep', { pattern: 'text' }),
      { calls: DENIED_CALLS },
      createToolCallReply('absent'),
      createToolCallReply('read', '{"pa'),
    ]
    const failureReplies = [createHttpErrorReply(503, {}, { 'retry-after': '0' }), { text: 'broken off', cut: 2 }]
    commitFiles(fixture, { a: 'some text\n'.repeat(200) })
    installHooks(fixture, { profiles: { p: { baseURL: fixture.provider.url, model: 'm', contextWindow: 32_000 } } })
    const counts = { rounds: 0, compactions: 0, faults: 0 }
    const [samples, requestedSteps] = [[], []]
    fixture.provider.script = ({ raw }) => {
      fixture.requests.splice(0, fixture.requests.length - 1)
      if (raw.includes('<transcript>')) return `summary ${++counts.compactions}`
      if (random() < 0.01) return failureReplies[counts.faults++ % failureReplies.length]
      if (++counts.rounds % Math.floor(roundCount / SAMPLE_COUNT) === 0) {
        samples.push(readResourceUsage(chatProcess.child.pid))
        console.log(`  ${JSON.stringify({ ...counts, ...samples.at(-1) })}`)
      }
      if (counts.rounds >= roundCount) return 'done'
      const replies = createReplies(counts.rounds)
      const reply = replies[counts.rounds % replies.length]
      requestedSteps.push(...(JSON.stringify(reply).match(/step-\d+/) ?? []))
      return reply
    }
    const chatProcess = fixture.start(['-m', 'p', '-yq', '--max-rounds', String(roundCount + 1), 'go'])
    const { stdout, stderr } = await chatProcess.done
    assert.equal(stdout, 'done\n', stderr)
    assertHooksApplied(fixture, requestedSteps)
    assert.deepEqual([readEffects(fixture), readHookLog(fixture, 'after')], [requestedSteps, requestedSteps])
    assertNoGrowth(samples)
    await waitUntilNoProcessRemains(fixture)
    console.log(
      `  All ${requestedSteps.length} commands ran once, between their hooks. No denied call ran, and nothing leaked.`,
    )
  })

function readResourceUsage(pid) {
  return {
    mb: Math.round(/VmRSS:\s+(\d+)/.exec(readFileSync(`/proc/${pid}/status`, 'utf8'))[1] / 1024),
    descriptors: readdirSync(`/proc/${pid}/fd`).length,
    children: readFileSync(`/proc/${pid}/task/${pid}/children`, 'utf8').split(' ').length - 1,
  }
}

/** A sample may include a process that is exiting, so the least of the later samples is compared. */
function assertNoGrowth(samples) {
  for (const key of ['descriptors', 'children']) {
    const values = samples.map((sample) => sample[key])
    assert.ok(Math.min(...values.slice(-3)) <= Math.max(...values.slice(0, 3)), `The number of ${key} grew: ${values}`)
  }
}
