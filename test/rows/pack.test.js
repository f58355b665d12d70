// Tests --pack, and the estimate of --dry-run.
import '../support/commonjs-globals.js'
import assert from 'node:assert/strict'
import test from 'node:test'
import * as fc from 'fast-check'
import { createPackShape, createRowIds } from '../../src/rows/pack.ts'
import { createBilledScript, createBilling } from '../support/billing.js'
import { createFixture, parseJsonLines, waitUntil } from '../support/fixture.js'
import { createRowScript, getRequestRows } from '../support/rows.js'

const createRows = (count) => Array.from({ length: count }, (_, index) => `row ${index}`)
const getPackSizes = ({ requests }) => requests.map((request) => getRequestRows(request).length)
const shout = createRowScript((text) => text.toUpperCase())

test('packs have up to N distinct rows and no tools, and every row gets its own answer', async (t) => {
  const fixture = await createFixture(t, shout)
  const rows = [...createRows(4), 'row 1', '{"id":"x"}', 'a "quoted" </stdin>', 'row 1']
  const { stdout, code } = await fixture.run(['--each', '--raw', '--pack', '4', '-j1', 'shout'], {
    input: rows.join('\n'),
  })
  assert.deepEqual([code, stdout], [0, `${rows.join('\n').toUpperCase()}\n`])
  assert.deepEqual([getPackSizes(fixture), fixture.getToolNames()], [[4, 2], []])
})

test('a missing, repeated or invalid answer is retried alone, and valid ones are kept exactly', async (t) => {
  const fixture = await createFixture(t, (request) => {
    const [first, , repeated, invalid, last] = getRequestRows(request)
    if (!first.id) return `{"n":${first.text}}`
    const entries = [
      [last, 5],
      [repeated, 3],
      [repeated, 3],
      [invalid, '"x"'],
      [{ id: 'other' }, 2],
      [first, '12345678901234567890'],
    ]
    return `\`\`\`json\n{"answers":[${entries.map(([{ id }, n]) => `{"id":"${id}","answer":{"n":${n}}}`)}]}\n\`\`\``
  })
  const args = ['-s', 'job', '--each', '--raw', '--pack', '5', '--schema', 'n number', 'go']
  for (let runIndex = 0; runIndex < 2; runIndex++) {
    const { stdout } = await fixture.run(args, { input: '1\n2\n3\n4\n5\n' })
    assert.equal(stdout, '{"n":12345678901234567890}\n{"n":2}\n{"n":3}\n{"n":4}\n{"n":5}\n')
    assert.deepEqual(getPackSizes(fixture), [5, 1, 1, 1])
  }
})

test('no reply can assign an answer to another row', async () => {
  const keyArbitrary = fc.stringMatching(/^0000000[0-9a-f]{2}$/)
  const keysArbitrary = fc.uniqueArray(keyArbitrary, { minLength: 2, maxLength: 30 })
  const property = fc.asyncProperty(keysArbitrary, fc.array(fc.nat(35)), async (keys, indexes) => {
    const ids = createRowIds(keys)
    const answers = indexes.map((index) => ({ id: ids[index] ?? String(index), answer: keys[index] ?? 'other' }))
    const results = await createPackShape(keys).parse(JSON.stringify({ answers }))
    const isAnsweredOnce = (index) => indexes.filter((candidate) => candidate === index).length === 1
    assert.deepEqual(
      results.map(({ json }) => json),
      keys.map((key, index) => (isAnsweredOnce(index) ? `"${key}"` : undefined)),
    )
  })
  await fc.assert(property, { seed: 1, numRuns: 100 })
})

test('a pack fits the context window, and a truncated one is split', async (t) => {
  const fixture = await createFixture(t, (request) =>
    getRequestRows(request).length > 3 ? { text: '{"answers":[', finish: 'length' } : shout(request),
  )
  fixture.configure('config.yaml', {
    profiles: { small: { baseURL: fixture.provider.url, model: 'm', contextWindow: 3000 } },
  })
  const rows = createRows(12).map((row) => row.padEnd(500, '.'))
  const { stdout } = await fixture.run(['-m', 'small', '--each', '--raw', '--pack', '50', 'go'], {
    input: rows.join('\n'),
  })
  assert.equal(stdout, `${rows.join('\n').toUpperCase()}\n`)
  assert.deepEqual(getPackSizes(fixture).sort(), [3, 3, 3, 3, 6, 6])
})

test('an incomplete pack is sent while stdin stays open', async (t) => {
  const fixture = await createFixture(t, shout)
  const subprocess = fixture.start(['--each', '--raw', '--pack', '20', 'go'], { input: null })
  subprocess.child.stdin.write('a\nb\n')
  await waitUntil(() => subprocess.stdout === 'A\nB\n')
  assert.deepEqual(getPackSizes(fixture), [2])
})

test('--dry-run prints the first request, and estimates the bill with and without --pack', async (t) => {
  const price = { input: 2, cached: 0.1, cacheWrite: 2.5, output: 10 }
  const billing = createBilling('anthropic', price)
  const fixture = await createFixture(
    t,
    createBilledScript(billing, () => ({ text: '{"label":"a"}' })),
  )
  fixture.configure('config.yaml', {
    profiles: { p: { api: 'anthropic', baseURL: fixture.provider.url, model: 'm', price } },
  })
  fixture.write('guide.md', 'A rule of the guide. '.repeat(2000))
  const args = ['-m', 'p', '-s', 'job', '--each', '-f', 'guide.md', '--schema', 'label', 'triage']
  const input = createRows(40).join('\n')
  const { stdout, stderr } = await fixture.run(['--dry-run', ...args], { input })
  assert.equal(fixture.requests.length, 0)
  const [, estimate] = /^40 rows: 40 requests, about [\d,]+ input tokens and \$([\d.]+)\.\n/.exec(stderr) ?? []
  assert.match(stderr, /With --pack 20: 2 requests, .* which saves \$/)
  assert.equal(parseJsonLines((await fixture.run(args, { input })).stdout).length, 40)
  assert.deepEqual(JSON.parse(stdout), fixture.requests[0].body)
  assert.ok(Math.abs(estimate / billing.bill().paid - 1) < 0.15, `${estimate} for ${billing.bill().paid}`)
  assert.match(
    (await fixture.run(['--dry-run', ...args], { input: `${input}\nnew` })).stderr,
    /^41 rows \(40 stored\): 1 request,/,
  )
})
