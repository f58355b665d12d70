import assert from 'node:assert/strict'
import { readFileSync, writeFileSync } from 'node:fs'
import test from 'node:test'
import { createBilledScript, createBilling } from '../support/billing.js'
import { createFixture, createToolCallReply, parseJsonLines } from '../support/fixture.js'
import { createVendorFixture, runAndGetUsage } from '../support/vendor.js'

const PRICE = { input: 2, output: 10, cached: 0.1, cacheWrite: 2.5 }
const GUIDE_TEXT = 'A rule of the guide. '.repeat(4000)
const createInputRows = (rowCount) => Array.from({ length: rowCount }, (_, index) => `row ${index}\n`).join('')
/** Adds usage that costs $0.20 at the Sonnet price. */
const withHighUsage = (reply) => ({ ...reply, usage: { input: 10, output: 20_000 } })

for (const [model, billingRules] of [
  ['anthropic', 'anthropic'],
  ['openai', 'openai'],
  ['openrouter/anthropic/claude-sonnet-5.6', 'anthropic'],
  ['openrouter/openai/gpt-6.1-terra', 'openai'],
  ['azure/gpt-6.1-terra', 'openai'],
  ['azure/production', 'openai'],
]) {
  async function assertCacheEfficiency(t, callback, reply) {
    const billing = createBilling(billingRules, PRICE)
    const fixture = await createVendorFixture(t, model, createBilledScript(billing, reply))
    fixture.write('guide.md', GUIDE_TEXT)
    await callback(fixture)
    const { paid: actualCost, least: minimumCost, uncached: uncachedCost } = billing.bill()
    assert.ok(actualCost <= 1.05 * minimumCost && actualCost < uncachedCost / 1.5, JSON.stringify(billing.bill()))
    return fixture
  }

  test(`${model}: rows, separate runs and the rounds of a turn share the prompt cache`, async (t) => {
    await assertCacheEfficiency(t, (fixture) =>
      fixture.run(['--each', '-j8', '-f', 'guide.md', 'sort'], { input: createInputRows(30) }),
    )
    await assertCacheEfficiency(t, async (fixture) => {
      await fixture.run(['learn this'], { input: GUIDE_TEXT })
      await fixture.run(['-c', '--each', 'sort'], { input: createInputRows(10) })
    })
    await assertCacheEfficiency(t, async (fixture) => {
      fixture.write('AGENTS.md', GUIDE_TEXT.slice(0, 30_000))
      for (const prompt of ['a', 'b', 'c', 'd']) await fixture.run([prompt])
    })
    let roundCount = 0
    const createReadReply = () =>
      roundCount++ < 6
        ? createToolCallReply('read', { path: 'guide.md', offset: 1, limit: roundCount })
        : { text: 'ok' }
    const fixture = await assertCacheEfficiency(
      t,
      async (fixture) => {
        for (const flags of [[], ['-c'], ['-c'], ['-c'], ['-c']]) await fixture.run([...flags, '-f', 'guide.md', 'go'])
      },
      createReadReply,
    )
    const state = JSON.parse((await fixture.run(['/state'])).stdout)
    await fixture.run(['/continue'])
    assert.deepEqual(
      state.system ?? (state.input ?? state.messages)[0],
      fixture.requests.at(-1).body.system ??
        (fixture.requests.at(-1).body.input ?? fixture.requests.at(-1).body.messages)[0],
    )
    fixture.provider.script = ['a summary']
    await fixture.run(['/compact'])
    assert.doesNotMatch(fixture.requests.at(-1).raw, /cache_control|prompt_cache_breakpoint/)
  })
}

test("cache breakpoints use the user's cache_control setting", async (t) => {
  const fixture = await createVendorFixture(t, 'anthropic')
  await fixture.run(['--set', 'cache_control.ttl="1h"', 'hi'])
  assert.equal(fixture.requests[0].body.system[0].cache_control.ttl, '1h')
  await fixture.run(['-c', '--set', 'cache_control=', 'hi'])
  assert.doesNotMatch(fixture.requests[1].raw, /cache_control/)
})

test("the cache ID is sent in each vendor's field or header, and depends only on the system prompt", async (t) => {
  const cacheKeyFields = {
    openai: 'prompt_cache_key',
    xai: 'x-grok-conv-id',
    'azure/gpt-6-luna': 'prompt_cache_key',
    'openrouter/openai/gpt-6-luna': 'x-session-id',
    mistral: 'x-affinity',
    opencode: 'x-opencode-session',
  }
  for (const [vendor, fieldName] of Object.entries(cacheKeyFields)) {
    const fixture = await createVendorFixture(t, vendor)
    for (const flags of [[], ['-c'], [], ['--system', 'Other.']]) await fixture.run([...flags, 'hi'])
    const ids = fixture.requests.map(({ body, headers }) => body[fieldName] ?? headers[fieldName])
    assert.match(ids[0], /^\w{18}$/)
    assert.deepEqual(
      ids.map((id) => id === ids[0]),
      [true, true, true, false],
      vendor,
    )
  }
})

test("a router model's cache ID is per conversation, and a user's cache key is preserved", async (t) => {
  const fixture = await createVendorFixture(t, 'openrouter/openrouter/auto')
  for (const flags of [[], ['-c'], []]) await fixture.run([...flags, 'hi'])
  const ids = fixture.requests.map(({ headers }) => headers['x-session-id'])
  assert.deepEqual([ids[1] === ids[0], ids[2] === ids[0]], [true, false])

  const profileFixture = await createVendorFixture(t, 'openai', ['ok'], { body: { prompt_cache_key: 'team' } })
  for (const flags of [[], ['--set', 'prompt_cache_key="mine"']]) await profileFixture.run([...flags, 'hi'])
  assert.deepEqual(
    profileFixture.requests.map(({ body }) => body.prompt_cache_key),
    ['team', 'mine'],
  )
})

test('only models that charge for cache writes get an OpenAI breakpoint', async (t) => {
  const fixture = await createVendorFixture(t, 'openai')
  for (const [model, hasBreakpoint] of [
    ['openai/gpt-7', true],
    ['opencode/gpt-6-luna', true],
    ['azure/team-gpt-56', true],
    ['azure/team-gpt-4o', false],
    ['azure/gpt-5.5', false],
    ['openrouter/openai/gpt-oss-120b', false],
  ]) {
    const { stdout } = await fixture.run(['--dry-run', '-m', model, 'hi'])
    assert.equal(stdout.includes('prompt_cache_breakpoint'), hasBreakpoint, model)
  }
})

test('tiered prices and context windows come from the model catalog unless the profile overrides them', async (t) => {
  const createUsageScript = (input) => [{ text: 'ok', usage: { input, output: 1000 } }]
  const fixture = await createVendorFixture(t, 'anthropic/claude-haiku-5-5', createUsageScript(100_000))
  assert.equal((await runAndGetUsage(fixture)).cost, 0.0105)
  assert.equal(fixture.readJournal().at(-1).window, 1_000_000)
  fixture.provider.script = createUsageScript(200_000)
  assert.equal((await runAndGetUsage(fixture)).cost, 0.1025)
  assert.equal((await runAndGetUsage(fixture, '-m', 'claude-haiku-9')).cost, undefined)
  const overrideFixture = await createVendorFixture(t, 'anthropic', createUsageScript(1000), {
    price: { input: 1000, output: 0 },
    contextWindow: 9000,
  })
  assert.deepEqual(
    [(await runAndGetUsage(overrideFixture)).cost, overrideFixture.readJournal().at(-1).window],
    [1, 9000],
  )
})

test('a first request that costs more than $1 prints a warning', async (t) => {
  const fixture = await createVendorFixture(t, 'anthropic')
  const { stderr } = await fixture.run(['sum up'], { input: 'a line of the log\n'.repeat(100_000) })
  assert.match(stderr, /about 45\d{4} tokens, which cost about \$1\.1\d/)
  assert.equal((await fixture.run(['hi'])).stderr, '')
})

test('the cost limit stops a turn and its subagent with exit code 4, and /continue resumes both', async (t) => {
  const createGlobReply = (pattern) => withHighUsage(createToolCallReply('glob', { pattern }))
  const fixture = await createVendorFixture(t, 'anthropic', [
    withHighUsage(createToolCallReply('subagent', { prompt: 'look' })),
    createGlobReply('a'),
    createGlobReply('b'),
    'found',
    'done',
  ])
  const stoppedRun = await fixture.run(['-s', 'job', '--max-cost', '0.5', 'go'])
  assert.deepEqual([stoppedRun.code, stoppedRun.stdout, fixture.requests.length], [4, '', 3])
  assert.match(stoppedRun.stderr, /cost limit of \$0\.500: \$0\.600 is spent.*\n.*--max-cost DOLLARS \/continue/)
  const resumedRun = await fixture.run(['-s', 'job', '--max-cost', '1', '/continue'])
  assert.deepEqual([resumedRun.stdout, fixture.requests.length, fixture.listSessions().length], ['done\n', 5, 2])
})

test('the cost limit includes the input of the next request, and requires a known price', async (t) => {
  const fixture = await createVendorFixture(t, 'anthropic')
  fixture.configure('config.yaml', { ...fixture.settings, maxCost: 0.01 })
  assert.equal((await fixture.run(['sum up'], { input: GUIDE_TEXT })).code, 4)
  const unknownPriceRun = await fixture.run(['-m', 'claude-9', 'hi'])
  assert.deepEqual(
    [unknownPriceRun.code, /price of anthropic\/claude-9 is unknown/.test(unknownPriceRun.stderr)],
    [2, true],
  )
  assert.equal((await fixture.run(['-m', 'claude-9', '--each', 'hi'], { input: 'a\n' })).code, 2)
  assert.deepEqual([(await fixture.run(['--max-cost', '1,5', 'hi'])).code, fixture.requests.length], [2, 0])
})

test('the cost limit stops --each after the in-flight rows, and a named job resumes', async (t) => {
  const fixture = await createVendorFixture(t, 'anthropic', [withHighUsage({ text: 'ok' })])
  const runEach = (costLimit) =>
    fixture.run(['-s', 'job', '--each', '-j2', '--max-cost', costLimit, 'x'], { input: createInputRows(20) })
  const stoppedRun = await runEach('1')
  const outputRows = parseJsonLines(stoppedRun.stdout)
  assert.deepEqual(
    [stoppedRun.code, outputRows.length, outputRows.every(({ output }) => output)],
    [4, fixture.requests.length, true],
  )
  assert.ok(outputRows.length >= 5 && outputRows.length <= 6, stoppedRun.stderr)
  assert.deepEqual([parseJsonLines((await runEach('10')).stdout).length, fixture.requests.length], [20, 20])
})

test('--each displays its cost on a terminal', async (t) => {
  const fixture = await createVendorFixture(t, 'anthropic', [withHighUsage({ text: 'ok' })])
  const terminal = await fixture.terminal('seq 3 | chat --each x > out')
  await terminal.done
  assert.match(terminal.text(), /3\/3 .* \$0\.600/)
})

test('/usage DAYS totals conversations, subagents and rows once each, by day and model', async (t) => {
  const fixture = await createVendorFixture(t, 'anthropic', [
    withHighUsage(createToolCallReply('subagent', { prompt: 'look' })),
    withHighUsage({ text: 'ok' }),
  ])
  await fixture.run(['-s', 'one', 'go'])
  await fixture.run(['-s', 'one', '/fork', 'copy'])
  await fixture.run(['--each', 'x'], { input: createInputRows(2) })
  await fixture.run(['-s', 'named', '--each', 'x'], { input: createInputRows(2) })
  await fixture.run(['--no-save', '--each', 'x'], { input: createInputRows(2) })
  await fixture.run(['-s', 'old', '-m', 'claude-9', 'hi'])
  const backdateTimestamp = (_, timestamp) => `"at":${timestamp - 3 * 86_400_000}`
  writeFileSync(
    fixture.getJournalPath('old'),
    readFileSync(fixture.getJournalPath('old'), 'utf8').replace(/"at":(\d+)/g, backdateTimestamp),
  )

  const getUsageTotals = async (days) => JSON.parse((await fixture.run(['--json', '/usage', days])).stdout)
  assert.deepEqual(
    [(await getUsageTotals('2')).total.output, (await getUsageTotals('2')).total.isComplete],
    [7 * 20_000, true],
  )
  assert.deepEqual((await getUsageTotals('7')).days.map(({ model }) => model).slice(0, 2), [
    'claude-9',
    'claude-sonnet-5-6',
  ])
  assert.match((await fixture.run(['/usage', '7'])).stdout, /claude-9 .* unknown\n[\s\S]*total .* over \$1\.40\n$/)
  assert.equal((await (await createFixture(t)).run(['/usage', '0'])).code, 2)
})

test('the cost limit counts PDF pages and interrupted requests, and usage totals persist after /delete', async (t) => {
  const fixture = await createVendorFixture(t, 'anthropic', [{ text: 'ok', cut: 1 }])
  fixture.write('a.pdf', `%PDF-1.4\n${'<< /Type /Page >>\n'.repeat(100)}`)
  assert.deepEqual(
    [(await fixture.run(['--max-cost', '0.5', '-f', 'a.pdf', 'sum'])).code, fixture.requests.length],
    [4, 0],
  )
  const interruptedRun = await fixture.run(['--max-cost', '0.12', 'sum'], { input: GUIDE_TEXT })
  assert.deepEqual([interruptedRun.code, fixture.requests.length], [4, 2])

  fixture.provider.script = [withHighUsage({ text: 'ok' })]
  await fixture.run(['-s', 'gone', 'hi'])
  await fixture.run(['/delete', 'gone'])
  assert.match((await fixture.run(['/usage', '1'])).stdout, /total .*\$0\.200\n$/)
})
