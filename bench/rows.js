// node bench/rows.js [MEASUREMENT[=COUNT]…]: measures jobs against mock providers. docs/performance.md describes the
// method. COUNT replaces the default in MEASUREMENTS. TEST_COMMAND=dist/chat selects the executable.
import assert from 'node:assert/strict'
import { existsSync, readFileSync, rmSync } from 'node:fs'
import { join } from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import { addBatchApi } from '../test/support/batch-api.js'
import { createBilling } from '../test/support/billing.js'
import { createSeededRandom } from '../test/support/crash.js'
import { createFixture, createHttpErrorReply, parseJsonLines, projectRoot } from '../test/support/fixture.js'
import { createRowScript, createTokenBucket, getRequestRows } from '../test/support/rows.js'

const MODELS = { anthropic: 'claude-sonnet-5-6', openai: 'gpt-6.1-terra' }
const LATENCY_MS = 20
const SCHEMA_FLAGS = ['--each', '--schema', 'label']
const PACK_FLAGS = ['--pack', '20']
/** The flags of each way to run a job. */
const MODES = {
  lines: SCHEMA_FLAGS,
  csv: [...SCHEMA_FLAGS, '--by', 'csv'],
  grep: ['--grep'],
  pack: [...SCHEMA_FLAGS, ...PACK_FLAGS],
  batch: [...SCHEMA_FLAGS, '--batch'],
  'pack-batch': [...SCHEMA_FLAGS, ...PACK_FLAGS, '--batch'],
}

const createTickets = (count) =>
  Array.from({ length: count }, (_, index) => `Ticket ${index}: the parcel is late and nobody answers`)
const getTicketNumber = (text) => Number(/Ticket (\d+)/.exec(text)[1])

/** Each answer depends on its row, so that a misplaced answer changes the output. */
const answerTickets = createRowScript((text, { raw }) =>
  raw.includes('UNSURE')
    ? { reason: 'Stated.', verdict: getTicketNumber(text) % 3 ? 'YES' : 'NO' }
    : { label: `late ${getTicketNumber(text)}` },
)

/** Runs `measure` with a fixture whose mock serves `vendor`. The mock retains no request. */
async function withFixture(vendor, script, measure) {
  using cleanup = new DisposableStack()
  const fixture = await createFixture({ after: (callback) => cleanup.defer(callback) }, (request) => {
    fixture.requests.length = 0
    return script(request)
  })
  const prefix = vendor.toUpperCase()
  const { CHAT_BASE_URL: url, CHAT_API_KEY: key, ...env } = fixture.env
  fixture.env = { ...env, CHAT_MODEL: vendor, [`${prefix}_BASE_URL`]: url, [`${prefix}_API_KEY`]: key }
  fixture.batchApi = addBatchApi(fixture.provider)
  return await measure(fixture)
}

async function runJob(fixture, args, rows) {
  const run = await fixture.run([...args, 'Label it'], { input: rows.join('\n') })
  assert.equal(run.code, 0, run.stderr)
  return run
}

async function measureBill(rowCount) {
  const guide = Array.from({ length: 2000 }, (_, index) => `Rule ${index} holds in every single case.`.padEnd(39))
  for (const [vendor, model] of Object.entries(MODELS)) {
    const { price } = JSON.parse(readFileSync(join(projectRoot, `catalogue/${vendor}.json`), 'utf8'))[model]
    for (const [mode] of listModes().filter(([name]) => name !== 'csv' && name !== 'grep')) {
      const billing = createBilling(vendor, price)
      let paidUsd = 0
      // As in bills.js, an answer counts as 20 tokens. A pack's reply adds 8 for each ID.
      async function script(request) {
        const { length } = getRequestRows(request)
        const previousUsd = billing.bill().paid
        const { usage, begin: commitCacheWrites } = billing.count(
          request.body,
          length > 1 ? 28 * length : 20,
          request.headers,
        )
        // A one-hour cache write costs twice the input price, and a batched request costs half.
        const ttlSurcharge = request.raw.includes('"ttl":"1h"') ? (2 * price.input - price.cacheWrite) / 1e6 : 0
        paidUsd += (billing.bill().paid - previousUsd + usage.cacheWrite * ttlSurcharge) * (request.batchId ? 0.5 : 1)
        await sleep(5)
        commitCacheWrites()
        return { ...answerTickets(request), usage }
      }
      await withFixture(vendor, script, async (fixture) => {
        fixture.write('guide.md', guide.join('\n'))
        const args = ['-s', 'job', ...MODES[mode], '-f', 'guide.md']
        const { stderr } = await runJob(fixture, ['--dry-run', ...args], createTickets(rowCount))
        await runJob(fixture, args, createTickets(rowCount))
        const { requests } = billing.bill()
        console.log(
          `${model}, ${mode}: $${paidUsd.toFixed(3)} in ${requests} requests; estimated ${/\$[\d.]+\d/.exec(stderr)}`,
        )
      })
    }
  }
}

/** Runs a job against a bucket that holds one second's allowance. Times the span from the first request to the exit. */
function runLimitedJob({ rate, rows, args, getCost = () => 1 }) {
  const meanCost = rows.reduce((sum, row) => sum + getCost(row), 0) / rows.length
  const capacity = Math.max(rate * meanCost, ...new Set(rows.map(getCost)))
  const takeTokens = createTokenBucket(rate * meanCost, capacity)
  let [startTime, rejectionCount] = [undefined, 0]
  function script(request) {
    startTime ??= performance.now()
    const delayMs = takeTokens(getCost(getRequestRows(request)[0].text))
    if (!delayMs) return { ...answerTickets(request), delay: LATENCY_MS }
    rejectionCount++
    return createHttpErrorReply(429, { message: 'Rate limit reached' }, { 'retry-after': Math.ceil(delayMs / 1000) })
  }
  return withFixture('openai', script, async (fixture) => {
    await runJob(fixture, args, rows)
    return { elapsedMs: performance.now() - startTime, rejectionCount, burstRowCount: capacity / meanCost }
  })
}

async function measureRate(durationSeconds) {
  const costFunctions = { requests: () => 1, tokens: (row) => 100 + 400 * (getTicketNumber(row) % 3) }
  for (const rate of process.env.ROW_RATES?.split(',').map(Number) ?? [1, 10, 100, 1000]) {
    for (const [bucket, getCost] of Object.entries(costFunctions)) {
      for (const concurrency of [1, 16, undefined, 256]) {
        const maxRate = ((concurrency ?? 64) * 1000) / LATENCY_MS
        // Here -j is the bottleneck, not the limit.
        if (maxRate < rate) continue
        const rows = createTickets(rate * (durationSeconds + 1))
        const args = [...SCHEMA_FLAGS, ...(concurrency ? ['-j', String(concurrency)] : [])]
        const { elapsedMs, rejectionCount, burstRowCount } = await runLimitedJob({ rate, rows, args, getCost })
        const minimumMs = ((rows.length - burstRowCount) * 1000) / rate + LATENCY_MS
        const result = `${(elapsedMs / minimumMs).toFixed(2)} x the minimum, no failed row, ${rejectionCount} rejections`
        console.log(`${rows.length} rows at ${rate}/s, ${bucket}, -j ${concurrency ?? 'default'}: ${result}`)
      }
    }
  }
}

async function measurePacking(rowCount) {
  const rows = createTickets(rowCount)
  const { elapsedMs: singleMs } = await runLimitedJob({ rate: 10, rows, args: MODES.lines })
  const { elapsedMs: packedMs } = await runLimitedJob({ rate: 10, rows, args: MODES.pack })
  const times = `${(singleMs / 1000).toFixed(1)} s singly, ${(packedMs / 1000).toFixed(1)} s packed`
  console.log(`${rowCount} rows at 10 requests/s: ${times}, ${(singleMs / packedMs).toFixed(1)} x as fast`)
}

/** Counts the stored answers, ignoring a torn last line. */
function countStoredRows(fixture) {
  const path = fixture.getJournalPath('job')
  return existsSync(path) ? (readFileSync(path, 'utf8').match(/^\{"type":"row".*"at":\d+\}$/gm)?.length ?? 0) : 0
}

/** Kills a job at a seeded delay after a seeded call of the batch API. */
async function measureBatchKills(vendor, mode, killCount) {
  const random = createSeededRandom(26)
  const rows = createTickets(mode === 'batch' ? 30 : 200)
  const args = ['-s', 'job', ...MODES[mode]]
  await withFixture(vendor, answerTickets, async (fixture) => {
    const { stdout: expectedOutput } = await runJob(fixture, args, rows)
    const { calls, batches, files } = fixture.batchApi
    const [callCount, requestCount] = [calls.length, batches[0].entries.length]
    for (let index = 0; index < killCount; index++) {
      rmSync(fixture.state, { recursive: true })
      for (const list of [batches, files]) list.length = 0
      let [remainingCount, delayMs] = [Math.ceil(random() * callCount), random() * 15]
      const subprocess = fixture.start([...args, 'Label it'], { input: rows.join('\n') })
      fixture.batchApi.intercept = (_call, handle) => {
        if (--remainingCount === 0) setTimeout(() => subprocess.child.kill('SIGKILL'), delayMs)
        return handle()
      }
      const { stdout: partialOutput } = await subprocess.done
      const { stdout } = await runJob(fixture, args, rows)
      assert.ok(expectedOutput.startsWith(partialOutput), `${mode}, kill ${index}: ${partialOutput}`)
      const remainingItems = (vendor === 'openai' ? files : batches).filter(({ isDeleted }) => !isDeleted)
      const batchSizes = batches.map(({ entries }) => entries.length)
      assert.deepEqual([stdout, batchSizes, remainingItems], [expectedOutput, [requestCount], []])
    }
    console.log(`${mode}, ${vendor}: ${killCount} kills; output complete, one batch, nothing left at the vendor`)
  })
}

async function measureKills(killCount) {
  for (const [mode, flags] of listModes()) {
    if (flags.includes('--batch')) {
      for (const vendor of Object.keys(MODELS)) await measureBatchKills(vendor, mode, killCount)
      continue
    }
    const random = createSeededRandom(26)
    const tickets = createTickets(mode === 'pack' ? 200 : 30)
    const rows = mode === 'csv' ? ['text', ...tickets] : tickets
    const args = ['-s', 'job', '-j', '4', ...flags]
    let onRequest = () => {}
    const script = (request) => {
      onRequest(request)
      return { ...answerTickets(request), delay: 5 }
    }
    await withFixture('openai', script, async (fixture) => {
      let requestCount = 0
      onRequest = () => requestCount++
      const { stdout: expectedOutput } = await runJob(fixture, args, rows)
      const storedCounts = new Set()
      for (let index = 0; index < killCount; index++) {
        rmSync(fixture.state, { recursive: true })
        // A moment is a request number and a delay, so it does not depend on the start-up time.
        let [remainingCount, delayMs] = [Math.ceil(random() * requestCount), random() * 15]
        const subprocess = fixture.start([...args, 'Label it'], { input: rows.join('\n') })
        onRequest = () => --remainingCount === 0 && setTimeout(() => subprocess.child.kill('SIGKILL'), delayMs)
        const { stdout: partialOutput } = await subprocess.done
        const storedCount = countStoredRows(fixture)
        // The killed process may have left requests in the mock's sockets, so the rerun has its own API key.
        let resentCount = 0
        onRequest = (request) => {
          if (request.headers.authorization.includes('rerun')) resentCount += getRequestRows(request).length
        }
        const env = { OPENAI_API_KEY: 'sk-rerun-0123456789' }
        const rerun = await fixture.run([...args, 'Label it'], { input: rows.join('\n'), env })
        assert.ok(expectedOutput.startsWith(partialOutput), `${mode}, kill ${index}: ${partialOutput}`)
        assert.deepEqual([rerun.code, rerun.stdout, resentCount], [0, expectedOutput, tickets.length - storedCount])
        storedCounts.add(storedCount)
      }
      console.log(
        `${mode}: ${killCount} kills in ${storedCounts.size} journal states; output complete, no row paid twice`,
      )
    })
  }
}

/** Reads the peak resident size from /proc, so it requires Linux. */
async function measureMemory(rowCount) {
  for (const [mode, flags] of listModes()) {
    await withFixture('openai', answerTickets, async (fixture) => {
      const input = [...(mode === 'csv' ? ['text'] : []), ...createTickets(rowCount)].join('\n')
      const results = []
      for (const phase of ['first run', 'rerun']) {
        const subprocess = fixture.start(['-s', 'job', ...flags, 'Label it'], { input })
        let peakKilobytes = 0
        while (subprocess.child.exitCode === null && subprocess.child.signalCode === null) {
          const status = readFileSync(`/proc/${subprocess.child.pid}/status`, 'utf8')
          peakKilobytes = Number(/VmHWM:\s*(\d+)/.exec(status)?.[1] ?? peakKilobytes)
          await sleep(20)
        }
        const { code, stdout, stderr } = await subprocess.done
        assert.equal(code, 0, stderr)
        if (flags.includes('--each') && mode !== 'csv') assert.equal(parseJsonLines(stdout).length, rowCount)
        results.push(`${phase} ${Math.round(peakKilobytes / 1024)} MB`)
      }
      console.log(`${mode}, ${rowCount} rows: ${results.join(', ')}`)
    })
  }
}

/** COUNT is the number of rows, except for `rate` (seconds per case) and `kills` (kills per mode). */
const MEASUREMENTS = {
  bill: [measureBill, 1000],
  rate: [measureRate, 20],
  pack: [measurePacking, 1000],
  kills: [measureKills, 200],
  memory: [measureMemory, 100_000],
}

// ROW_MODES=pack,grep limits `bill`, `kills` and `memory` to those modes, and ROW_RATES=100 limits `rate`.
const selectedModes = process.env.ROW_MODES?.split(',')
const listModes = () => Object.entries(MODES).filter(([mode]) => selectedModes?.includes(mode) ?? true)

for (const argument of process.argv.length > 2 ? process.argv.slice(2) : Object.keys(MEASUREMENTS)) {
  const [name, count] = argument.split('=')
  assert.ok(name in MEASUREMENTS, `Unknown measurement "${name}". Expected ${Object.keys(MEASUREMENTS).join(', ')}.`)
  const [measure, defaultCount] = MEASUREMENTS[name]
  await measure(Number(count ?? defaultCount))
}
