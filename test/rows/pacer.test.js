// Simulates rate limits on a mocked clock.
import assert from 'node:assert/strict'
import { setMaxListeners } from 'node:events'
import test from 'node:test'
import { ProviderFailure } from '../../src/protocols/errors.ts'
import { AdaptivePacer } from '../../src/rows/pacer.ts'
import { createTokenBucket } from '../support/rows.js'

const REJECTION_LATENCY_MS = 4
const RETRY_AFTER_STYLES = {
  none: () => undefined,
  seconds: (delayMs) => Math.ceil(delayMs / 1000) * 1000,
  milliseconds: Math.ceil,
}

const sleep = (delayMs) => new Promise((resolve) => setTimeout(resolve, delayMs))
const createRejection = (retryAfterMs) =>
  new ProviderFailure('Too many requests.', { category: 'rate', isTransient: true, retryAfterMs })

/** Advances the mocked clock until `promise` settles. Returns the elapsed milliseconds. */
async function runClock(t, promise, stepMs) {
  const startTime = Date.now()
  let isSettled = false
  const result = promise.finally(() => {
    isSettled = true
  })
  while (!isSettled) {
    t.mock.timers.tick(stepMs)
    await new Promise(setImmediate)
  }
  await result
  return Date.now() - startTime
}

async function simulate(
  t,
  { rate, burstSeconds, concurrency, style, costs = [1], latencyMs = 20, reordersRejections },
) {
  const meanCost = costs.reduce((sum, cost) => sum + cost) / costs.length
  const capacity = Math.max(rate * burstSeconds * meanCost, ...costs)
  const rowCount = Math.round(Math.max(30, rate * (burstSeconds + 12)))
  const takeTokens = createTokenBucket(rate * meanCost, capacity, () => Date.now())
  const pacer = new AdaptivePacer(6, () => {})
  const { signal } = new AbortController()
  setMaxListeners(0, signal)
  let [nextIndex, rejectionCount, inFlightCount] = [0, 0, 0]
  async function sendRequest(cost) {
    const delayMs = takeTokens(cost)
    // Of concurrent requests, the last one is then rejected first.
    const extraLatencyMs = reordersRejections && delayMs ? 4 * (concurrency - inFlightCount) : 0
    inFlightCount++
    await sleep(delayMs ? REJECTION_LATENCY_MS + extraLatencyMs : latencyMs)
    inFlightCount--
    if (!delayMs) return
    rejectionCount++
    throw createRejection(RETRY_AFTER_STYLES[style](delayMs))
  }
  async function runWorker() {
    while (nextIndex < rowCount) {
      const cost = costs[nextIndex++ % costs.length]
      await pacer.send(() => sendRequest(cost), signal)
    }
  }
  const elapsedMs = await runClock(t, Promise.all(Array.from({ length: concurrency }, runWorker)), rate < 5 ? 4 : 1)
  const minimumMs = Math.max(
    ((rowCount - capacity / meanCost) * 1000) / rate + latencyMs,
    (rowCount * latencyMs) / concurrency,
  )
  return { ratio: elapsedMs / minimumMs, rejectionsPerRow: rejectionCount / rowCount }
}

test('a job takes at most 1.15 times the minimum under request and token limits', async (t) => {
  t.mock.timers.enable({ apis: ['Date', 'setTimeout'], now: 1e6 })
  const scenarios = [
    { rate: 1, burstSeconds: 1, concurrency: 16 },
    { rate: 1, burstSeconds: 1, concurrency: 16, reordersRejections: true },
    { rate: 10, burstSeconds: 1, concurrency: 1 },
    { rate: 10, burstSeconds: 2, concurrency: 64, costs: [100, 900, 300] },
    { rate: 100, burstSeconds: 0.1, concurrency: 8 },
  ]
  for (const scenario of scenarios) {
    for (const style of Object.keys(RETRY_AFTER_STYLES)) {
      const { ratio } = await simulate(t, { ...scenario, style })
      assert.ok(ratio <= 1.15, `${JSON.stringify(scenario)}, Retry-After in ${style}: ${ratio}`)
    }
  }
})

test('a request that is always rejected fails only after the others have succeeded', async (t) => {
  t.mock.timers.enable({ apis: ['Date', 'setTimeout'], now: 1e6 })
  const pacer = new AdaptivePacer(6, () => {})
  const { signal } = new AbortController()
  const outcomes = []
  const sendRow = (isRejected) =>
    pacer
      .send(() => sleep(50).then(() => isRejected && Promise.reject(createRejection(5000))), signal)
      .then(
        () => outcomes.push('answered'),
        (error) => outcomes.push(error.isTransient),
      )
  await runClock(t, Promise.all([sendRow(true), sleep(100).then(() => Promise.all([sendRow(), sendRow()]))]), 50)
  assert.deepEqual(outcomes, ['answered', 'answered', false])
})

test('no row fails if the provider counts rejected requests, or restarts its delay at each early retry', async (t) => {
  t.mock.timers.enable({ apis: ['Date', 'setTimeout'], now: 1e6 })
  const rowCount = 60
  for (const rate of [1, 3]) {
    for (const restartsDelay of [false, true]) {
      const pacer = new AdaptivePacer(6, () => {})
      const { signal } = new AbortController()
      setMaxListeners(0, signal)
      const requestTimes = []
      let [startedCount, blockEndTime] = [0, 0]
      async function sendRequest() {
        const now = Date.now()
        const isRejected = now - (requestTimes.at(-rate) ?? 0) < 1000 || now < blockEndTime
        requestTimes.push(now)
        if (isRejected && restartsDelay) blockEndTime = now + 1000
        await sleep(20)
        if (isRejected) throw createRejection(1000)
      }
      async function runWorker() {
        while (startedCount++ < rowCount) await pacer.send(sendRequest, signal)
      }
      const elapsedMs = await runClock(t, Promise.all(Array.from({ length: 16 }, runWorker)), 20)
      const summary = JSON.stringify({ rate, restartsDelay, elapsedMs, requestCount: requestTimes.length })
      t.diagnostic(summary)
      assert.ok(elapsedMs < (2.5 * rowCount * 1000) / rate, summary)
    }
  }
})
