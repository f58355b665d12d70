// Tests --each --batch against the mock batch APIs.
import assert from 'node:assert/strict'
import { existsSync, readdirSync, readFileSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import test from 'node:test'
import { addBatchApi } from '../../support/batch-api.js'
import { createFixture, createHttpErrorReply, PROTOCOLS, parseJsonLines, waitUntil } from '../../support/fixture.js'
import { createRowScript } from '../../support/rows.js'
import { createVendorFixture } from '../../support/vendor.js'

const BATCH_FLAGS = ['-s', 'job', '--each', '--batch']
const PRICE = { input: 1000, output: 2000 }
const createInput = (rowCount) => Array.from({ length: rowCount }, (_, index) => `row${index}\n`).join('')
const getRowName = ({ raw }) => raw.match(/row\d+/g).at(-1)
const createUppercaseReply = (request) => getRowName(request).toUpperCase()
const countDirectRequests = ({ requests }) => requests.filter(({ batchId }) => !batchId).length
const getBatchSizes = ({ batches }) => batches.map(({ entries }) => entries.length)

async function createBatchFixture(t, api, script = createUppercaseReply, options = {}) {
  const fixture = await createFixture(t, script, { CHAT_BASE_URL: '', CHAT_MODEL: 'own/m' })
  const own = { baseURL: fixture.provider.url, api, apiKey: 'key-0123456789', price: PRICE }
  fixture.configure('config.yaml', { profiles: { own } })
  fixture.api = addBatchApi(fixture.provider, options)
  fixture.startJob = (rowCount = 3, ...flags) =>
    fixture.start([...BATCH_FLAGS, '--raw', ...flags, 'shout'], { input: createInput(rowCount) })
  fixture.runJob = (...args) => fixture.startJob(...args).done
  return fixture
}

function assertComplete(fixture, { code, stdout, stderr }, rowCount = 3) {
  assert.deepEqual([code, stdout], [0, createInput(rowCount).toUpperCase()], stderr)
  assertRemoved(fixture)
}

function assertRemoved({ api, state }) {
  const storedItems = [...api.files, ...api.batches.filter((batch) => batch.api === 'anthropic' && !batch.isForeign)]
  assert.deepEqual(
    storedItems.filter(({ isDeleted }) => !isDeleted),
    [],
  )
  assert.equal(existsSync(join(state, 'batches/job')), false)
}

function findRecordPath({ state }) {
  const directory = join(state, 'batches/job')
  return join(
    directory,
    readdirSync(directory).find((name) => name.endsWith('.json')),
  )
}

/** Starts the job, and sends it `signal` while the mock processes its call number `callIndex`. */
async function interruptJob(fixture, callIndex, signal = 'SIGKILL') {
  const subprocess = fixture.startJob()
  const { intercept } = fixture.api
  fixture.api.intercept = async (_call, handle) => {
    const reply = await handle()
    if (fixture.api.calls.length <= callIndex) return reply
    subprocess.child.kill(signal)
    await subprocess.done
    return reply
  }
  const result = await subprocess.done
  fixture.api.intercept = intercept
  return result
}

async function startPausedJob(fixture) {
  fixture.api.isPaused = true
  const subprocess = fixture.startJob()
  await waitUntil(() => subprocess.stderr.includes('0 of 3 requests'))
  return subprocess
}

async function leaveBatchRunning(fixture) {
  const subprocess = await startPausedJob(fixture)
  subprocess.child.kill('SIGINT')
  return subprocess.done
}

for (const api of PROTOCOLS) {
  test(`${api}: rows are batched once, printed in order, billed at half price and stored`, async (t) => {
    const fixture = await createBatchFixture(t, api)
    const input = 'row0\nrow1\n\nrow0\nrow2\n'
    const { stdout } = await fixture.run([...BATCH_FLAGS, 'shout'], { input })
    assert.deepEqual(
      parseJsonLines(stdout).map(({ output }) => output),
      ['ROW0', 'ROW1', 'ROW0', 'ROW2'],
    )
    assert.deepEqual([getBatchSizes(fixture.api), countDirectRequests(fixture)], [[3], 0])
    assert.equal(fixture.requests[0].body.tools, undefined)
    assertComplete(fixture, await fixture.runJob())
    assert.equal(fixture.requests.length, 3)
    const { total } = JSON.parse((await fixture.run(['--json', '/usage', '1'])).stdout)
    assert.deepEqual([total.input, total.cost.toFixed(6)], [30, '0.030000'])
  })
}

for (const api of ['responses', 'anthropic']) {
  test(`${api}: after a kill during any call, the same command finishes with one batch`, async (t) => {
    for (let callIndex = 0; ; callIndex++) {
      const fixture = await createBatchFixture(t, api)
      if ((await interruptJob(fixture, callIndex)).code === 0) return assert.ok(callIndex > 4)
      assertComplete(fixture, await fixture.runJob())
      assert.deepEqual([getBatchSizes(fixture.api), fixture.requests.length], [[3], 3], `call ${callIndex}`)
    }
  })

  test(`${api}: a lost create response, a 429, a 500 and a truncated download cause no second batch`, async (t) => {
    const fixture = await createBatchFixture(t, api)
    const seenCalls = new Set()
    const isFirst = (name) => !seenCalls.has(name) && seenCalls.add(name)
    fixture.api.intercept = async ({ isCreate, id, action }, handle) => {
      if (isCreate && isFirst('rate')) return createHttpErrorReply(429, { message: 'slow down' })
      if (isCreate) return { ...(await handle()), reset: true }
      if (id && !action && isFirst('poll')) return createHttpErrorReply(500, { message: 'internal' })
      const reply = await handle()
      return action && isFirst('download') ? { ...reply, cut: reply.body.length - 9 } : reply
    }
    assertComplete(fixture, await fixture.runJob())
    assert.deepEqual([getBatchSizes(fixture.api), fixture.requests.length], [[3], 3])
  })

  test(`${api}: failed, expired and missing rows are sent again, at most three times`, async (t) => {
    const serverError = createHttpErrorReply(500, { type: 'api_error', message: 'internal' })
    const repliesByRow = { row0: [{ outcome: 'expired' }], row1: [serverError, { outcome: 'omitted' }] }
    const fixture = await createBatchFixture(t, api, (request) =>
      getRowName(request) === 'row3'
        ? serverError
        : (repliesByRow[getRowName(request)]?.shift() ?? createUppercaseReply(request)),
    )
    const { code, stdout, stderr } = await fixture.runJob(4)
    assert.deepEqual([code, stdout, getBatchSizes(fixture.api)], [3, 'ROW0\nROW1\nROW2\n\n', [4, 3, 2]])
    assert.match(stderr, /"row3": .*internal/)
    assertRemoved(fixture)
  })

  test(`${api}: /delete cancels a running batch only with confirmation`, async (t) => {
    const fixture = await createBatchFixture(t, api)
    await leaveBatchRunning(fixture)
    const { code, stderr } = await fixture.run(['/delete', 'job'])
    assert.deepEqual([code, fixture.listSessions(), fixture.api.batches[0].isCancelled], [2, ['job'], undefined])
    assert.match(stderr, /job has 1 running batch.*--yes/)
    if (api === 'anthropic') await fixture.run(['--yes', '/prune', '0'])
    else {
      const terminal = await fixture.terminal(['/delete', 'job'])
      await terminal.waitFor('Cancel it and delete job?')
      terminal.type('\x1b[B\r')
      assert.equal(await terminal.done, 0)
    }
    assert.deepEqual([fixture.listSessions(), fixture.api.batches[0].isCancelled], [[], true])
    assertRemoved(fixture)
  })
}

test('a batch of the same size from another client is neither adopted nor deleted', async (t) => {
  const fixture = await createBatchFixture(t, 'anthropic')
  fixture.api.intercept = ({ isCreate }, handle) => {
    if (!isCreate || fixture.api.batches.length > 0) return handle()
    const params = { messages: [{ role: 'user', content: 'row9' }] }
    const entries = ['a-0', 'a-1', 'a-2'].map((custom_id) => ({ custom_id, params }))
    fixture.api.batches.push({ id: 'other', api: 'anthropic', createdAt: Date.now(), entries, isForeign: true })
    return createHttpErrorReply(500, { message: 'internal' })
  }
  const subprocess = fixture.startJob()
  await waitUntil(() => subprocess.stderr.includes('not yet identified'))
  subprocess.child.kill('SIGKILL')
  await subprocess.done
  // Skips the listing delay.
  const recordPath = findRecordPath(fixture)
  writeFileSync(recordPath, JSON.stringify({ ...JSON.parse(readFileSync(recordPath)), listedBy: 1 }))
  assertComplete(fixture, await fixture.runJob())
  assert.deepEqual([getBatchSizes(fixture.api), fixture.api.batches[0].isDeleted], [[3, 3], undefined])
})

test('a batch that is listed late after a server error is not created again', async (t) => {
  const fixture = await createBatchFixture(t, 'responses')
  let createBatch
  let callCount = 0
  fixture.api.intercept = async ({ isCreate }, handle) => {
    if (isCreate && !createBatch) {
      createBatch = handle
      return createHttpErrorReply(500, { message: 'internal' })
    }
    if (createBatch && ++callCount === 6) await createBatch()
    return handle()
  }
  assertComplete(fixture, await fixture.runJob())
  assert.deepEqual(getBatchSizes(fixture.api), [3])
})

test('a run stops if a lost create request is not listed in time, and its rerun collects that batch', async (t) => {
  const fixture = await createBatchFixture(t, 'anthropic')
  let createBatch
  fixture.api.intercept = ({ isCreate }, handle) => {
    if (!isCreate || createBatch) return handle()
    createBatch = handle
    return createHttpErrorReply(504, { message: 'gateway timeout' })
  }
  const { code, stderr } = await fixture.runJob()
  assert.deepEqual([code, fixture.api.batches], [3, []])
  assert.match(stderr, /not submitted again/)
  await createBatch()
  assertComplete(fixture, await fixture.runJob())
  assert.deepEqual(getBatchSizes(fixture.api), [3])
})

test('Ctrl-C leaves the batch running, and only the same job collects it', async (t) => {
  const fixture = await createBatchFixture(t, 'chat')
  const { code, stderr } = await leaveBatchRunning(fixture)
  assert.equal(code, 130)
  assert.match(stderr, /Rerun the same command/)
  assert.equal(JSON.parse(readFileSync(findRecordPath(fixture))).version, 1)

  const directRun = await fixture.run(['-s', 'job', '--each', 'shout'], { input: createInput(3) })
  assert.deepEqual([directRun.code, fixture.requests.length], [2, 0])
  assert.match(directRun.stderr, /Add --batch/)
  fixture.api.isPaused = false
  assert.match((await fixture.run([...BATCH_FLAGS, 'other'], { input: 'row7\n' })).stderr, /1 open batch of another/)
  assertComplete(fixture, await fixture.runJob(5), 5)
  assert.deepEqual(getBatchSizes(fixture.api), [3, 1, 2])
})

test('a batch that is cancelled at the vendor while chat waits is not sent again', async (t) => {
  const fixture = await createBatchFixture(t, 'anthropic')
  const subprocess = await startPausedJob(fixture)
  fixture.api.batches[0].isCancelled = true
  const { code, stderr } = await subprocess.done
  assert.deepEqual([code, getBatchSizes(fixture.api)], [3, [3]])
  assert.match(stderr, /was cancelled/)
})

test('batches shrink to fit a queue limit and a size limit', async (t) => {
  const queueFixture = await createBatchFixture(t, 'chat', undefined, { maxQueuedRequests: 3 })
  assertComplete(queueFixture, await queueFixture.runJob(8), 8)
  const sizeFixture = await createBatchFixture(t, 'anthropic', undefined, { limits: { bytes: 1500 } })
  assertComplete(sizeFixture, await sizeFixture.runJob(20, '--system', 'x'), 20)
  assert.deepEqual([queueFixture.requests.length, sizeFixture.requests.length], [8, 20])
})

test('a rejected field is repaired by a direct request, and the other rows are batched again', async (t) => {
  const fixture = await createBatchFixture(t, 'chat', (request) =>
    request.body.response_format
      ? createHttpErrorReply(400, { message: 'response_format is not supported' })
      : JSON.stringify({ name: getRowName(request) }),
  )
  const { code, stdout } = await fixture.runJob(3, '--schema', 'name')
  assert.deepEqual([code, parseJsonLines(stdout).map(({ name }) => name)], [0, ['row0', 'row1', 'row2']])
  assert.deepEqual(getBatchSizes(fixture.api), [3, 2])
})

test('an invalid answer is batched once more, and then corrected directly', async (t) => {
  const fixture = await createBatchFixture(t, 'chat', (request) =>
    getRowName(request) === 'row1' && request.batchId ? 'maybe' : 'yes',
  )
  const { stdout } = await fixture.runJob(3, '--check')
  assert.deepEqual([stdout, getBatchSizes(fixture.api), countDirectRequests(fixture)], ['true\n'.repeat(3), [3, 1], 1])
})

test('--batch combines with --pack, --grep and --by csv', async (t) => {
  const fixture = await createBatchFixture(
    t,
    'responses',
    createRowScript((row) => (/row[13]/.test(row) ? 'yes' : 'no')),
  )
  const flags = ['-s', 'job', '--grep', '--batch', '--pack', '2', '--by', 'csv', 'odd']
  const { code, stdout, stderr } = await fixture.run(flags, {
    input: `Title\n\nid;x\n${createInput(4).replaceAll('\n', ';1\n')}`,
  })
  assert.deepEqual([code, stdout, getBatchSizes(fixture.api)], [0, 'Title\n\nid;x\nrow1;1\nrow3;1\n', [2]])
  assert.equal(stderr.match(/as a title/g).length, 1)
})

test('a shared prefix is cached for an hour by a direct request before the batch', async (t) => {
  const fixture = await createVendorFixture(t, 'anthropic', createUppercaseReply)
  const api = addBatchApi(fixture.provider)
  fixture.write('guide.md', 'A rule. '.repeat(1000))
  await fixture.run([...BATCH_FLAGS, '-f', 'guide.md', 'shout'], { input: createInput(3) })
  assert.deepEqual([countDirectRequests(fixture), getBatchSizes(api)], [1, [2]])
  for (const { raw } of fixture.requests)
    assert.deepEqual(
      raw.match(/"cache_control":\{.*?\}/g),
      Array(2).fill('"cache_control":{"type":"ephemeral","ttl":"1h"}'),
    )
})

test('--max-cost is checked before any request, and again with the measured output', async (t) => {
  const fixture = await createBatchFixture(t, 'chat', (request) => ({
    text: createUppercaseReply(request),
    usage: { output: 1000 },
  }))
  const runWithLimit = (limit) => fixture.runJob(10, '--system', 'x', '--max-cost', limit)
  const { code, stderr } = await runWithLimit('0.01')
  assert.deepEqual([code, fixture.requests.length], [4, 0])
  assert.match(stderr, /cost limit of \$0\.01/)
  assert.deepEqual([(await runWithLimit('5')).code, fixture.requests.length, fixture.api.batches], [4, 1, []])
  assertComplete(fixture, await runWithLimit('12'), 10)
})

test('a missing -s, tools and a server or vendor without a batch API are rejected before any request', async (t) => {
  const fixture = await createVendorFixture(t, 'openai', (request) =>
    request.body ? 'ok' : createHttpErrorReply(404, { message: 'no route' }),
  )
  const cases = [
    [['--each', '--batch'], /--batch requires -s NAME/],
    [[...BATCH_FLAGS, '--no-save'], /--batch cannot be combined with --no-save/],
    [[...BATCH_FLAGS, '-t', 'read'], /cannot call tools/],
    [[...BATCH_FLAGS, '-m', 'deepseek'], /not supported for deepseek.*anthropic, openai, groq/],
    [[...BATCH_FLAGS, '-m', 'openai'], /requires a batch API, but .*\/v1\/batches returned HTTP 404/],
  ]
  for (const [index, [flags, message]] of cases.entries()) {
    const args = flags.map((flag) => (flag === 'job' ? `job${index}` : flag))
    const { code, stderr } = await fixture.run([...args, 'go'], { input: 'a\n' })
    assert.deepEqual([code, fixture.requests.filter(({ body }) => body)], [2, []], stderr)
    assert.match(stderr, message)
  }
})
