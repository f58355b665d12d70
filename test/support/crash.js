// Kills and resumes a run that has side effects. Shared by the tests and the benchmark.
import assert from 'node:assert/strict'
import { existsSync, rmSync } from 'node:fs'
import { join } from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import { waitUntil } from './fixture.js'

export const STEP_COUNT = 6

export function createSeededRandom(seed) {
  let state = seed
  return () => {
    state = (state * 48271) % 2147483647
    return state / 2147483647
  }
}

/** A provider script that requests two steps per round, and never repeats a step that is in the history. */
export function createStepScript({ raw }, usesSandbox) {
  function createStepCall(stepNumber) {
    const args = { command: `echo step-${stepNumber} >> effects` }
    return usesSandbox === true && stepNumber % 2
      ? { name: 'sandbox', args: { ...args, write: true } }
      : { name: 'bash', args }
  }
  const nextStep = new Set(raw.match(/echo step-\d+/g)).size
  return nextStep < STEP_COUNT
    ? { reasoning: 'é', text: 'On it.', calls: [createStepCall(nextStep), createStepCall(nextStep + 1)] }
    : 'finished'
}

export const readEffects = (fixture) =>
  existsSync(join(fixture.cwd, 'effects')) ? fixture.read('effects').split('\n').filter(Boolean) : []

/** Kills a run `delayMs` after its first request, then resumes it. Returns whether the signal terminated the run. */
export async function killAndResume(fixture, name, delayMs) {
  rmSync(join(fixture.cwd, 'effects'), { force: true })
  fixture.requests.length = 0
  const subprocess = fixture.start(['-s', name, '-y', 'the question'])
  await waitUntil(() => fixture.requests.length > 0)
  await sleep(delayMs)
  subprocess.child.kill('SIGKILL')
  const { signal } = await subprocess.done
  const resumeResult = await fixture.run(['-s', name, '-y', '/continue'])
  assert.equal(resumeResult.stdout, 'finished\n', resumeResult.stderr)
  assert.deepEqual(
    fixture.requests.flatMap(({ fault }) => fault ?? []),
    [],
  )
  assert.match(fixture.requests.at(-1).raw, /the question/)
  assert.deepEqual(readEffects(fixture), [...new Set(readEffects(fixture))])
  return signal === 'SIGKILL'
}
