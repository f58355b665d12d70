import assert from 'node:assert/strict'
import { truncateSync } from 'node:fs'
import test from 'node:test'
import { createFixture, createToolCallReply, parseJsonLines } from '../support/fixture.js'
import { assertToolResults, createLowMemoryFixture, MB } from '../support/limits.js'

const createToolSource = (fields) => `export default { description: 'A test tool', readOnly: true, ${fields} }`

const createArray = (length, createItem) => Array.from({ length }, (_, index) => createItem(index))

test('every tool call gets exactly one actionable result', async (t) => {
  const calls = [
    ['absent', {}, /Unknown tool absent.*read/],
    ['strict', '{"n": 1', /not a valid JSON object: \{"n": 1/],
    ['strict', { n: 'one' }, /Invalid arguments: n: .*number/],
    ['strict', {}, /required property "n"/],
    ['strict', { n: -1 }, /^Error: too low$/],
    ['strict', { n: 2, note: null }, /^4$/],
    ['throws', '', /^Error: broken$/],
    ['huge', {}, /characters is left out. All of it is in .*\.txt/],
    ['stray', {}, /^fine �$/],
  ]
  const fixture = await createFixture(t, [{ calls: calls.map(([name, args]) => ({ name, args })) }, 'ok'])
  const parameters = JSON.stringify({
    type: 'object',
    properties: { n: { type: 'number' }, note: { type: 'string' } },
    required: ['n'],
  })
  fixture.configure(
    'tools/strict.js',
    createToolSource(
      `parameters: ${parameters}, pre({ n }) { if (n < 0) throw new Error('too low'); return { args: n * 2 } }, run: String`,
    ),
  )
  fixture.configure('tools/throws.js', createToolSource('run() { throw new Error("broken") }'))
  fixture.configure('tools/huge.js', createToolSource('run: () => "x".repeat(1e6)'))
  fixture.configure(
    'tools/stray.js',
    createToolSource('run() { Promise.reject(new Error("stray")); return "fine \\ud83d" }'),
  )
  assert.equal((await fixture.run(['go'])).stdout, 'ok\n')
  for (const [index, [, , expected]] of calls.entries()) assert.match(fixture.getToolResults()[index], expected)
  for (const { function: functionCall } of fixture.requests[1].body.messages[2].tool_calls)
    assert.equal(typeof JSON.parse(functionCall.arguments), 'object')
})

test('read-only calls run concurrently, and are never reordered across a call with side effects', async (t) => {
  const fixture = await createFixture(t, [
    { calls: ['meet', 'meet', 'change', 'meet', 'meet'].map((name) => ({ name })) },
    'ok',
  ])
  fixture.configure(
    'tools/meet.js',
    `let waiting\n${createToolSource('run: () => new Promise((done) => { if (!waiting) return void (waiting = done); waiting("met"); waiting = null; done("met") })')}`,
  )
  fixture.configure('tools/change.js', createToolSource('readOnly: false, run: () => "changed"'))
  const events = parseJsonLines((await fixture.run(['--json', '-y', 'go'])).stdout).filter(({ type }) =>
    type.startsWith('tool.'),
  )
  assert.equal(events.map(({ type }) => type.slice(5)).join(' '), 'start start end end start end start start end end')
})

test('an unknown argument is an error, label arguments are ignored, and strings are coerced', async (t) => {
  const calls = [
    [
      'bash',
      { command: 'rm -r build', workdir: 'sub' },
      /Unknown argument workdir.*Valid arguments: command, timeout\./,
    ],
    ['bash', { command: 'echo hi', description: 'Greet', cwd: null }, /^hi/],
    ['read', { path: 'build/a', offset: '2' }, /^two/],
    ['nested', { steps: '[{"title":"a","owner":"me"}]' }, /Unknown argument steps.owner/],
    ['open', { a: '1', more: 2 }, /^\{"a":1,"more":2\}$/],
    ['closed', { dryRun: true }, /Unknown argument dryRun.*Valid arguments: none/],
  ]
  const fixture = await createFixture(t, [{ calls: calls.map(([name, args]) => ({ name, args })) }, 'ok'])
  fixture.write('build/a', 'one\ntwo\n')
  const createToolSource = (parameters) =>
    `export default { description: 'x', parameters: ${JSON.stringify(parameters)}, run: (a) => JSON.stringify(a) }`
  fixture.configure(
    'tools/open.js',
    createToolSource({ properties: { a: { type: 'integer' } }, additionalProperties: true }),
  )
  fixture.configure(
    'tools/nested.js',
    createToolSource({ properties: { steps: { type: 'array', items: { properties: { title: {} } } } } }),
  )
  fixture.configure('tools/closed.js', createToolSource({ properties: {} }))
  await fixture.run(['-y', 'go'])
  for (const [index, [, , expected]] of calls.entries()) assert.match(fixture.getToolResults()[index], expected)
})

test('a tool call gets a result even if the tool returns an invalid value', async (t) => {
  const hookSources = [
    'pre: () => ({ targets: [undefined] }), run: () => "ran"',
    'pre: () => ({ aliases: "x" }), run: () => "ran"',
    'pre: () => "text", run: () => "ran"',
    'run: () => ({ text: "ran", display: 3, images: [null] })',
    'run: () => 10n',
  ]
  const fixture = await createFixture(t, [{ calls: hookSources.map((_, index) => ({ name: `t${index}` })) }, 'done'])
  for (const [index, code] of hookSources.entries())
    fixture.configure(`tools/t${index}.js`, `export default { description: 'x', ${code} }`)
  fixture.configure('config.yaml', { permissions: { deny: ['t*(nothing)'] } })
  assert.equal((await fixture.run(['-y', 'go'])).stdout, 'done\n')
  assert.deepEqual(
    fixture.getToolResults().map((text) => text.slice(0, 3)),
    ['Err', 'Err', 'Err', 'ran', 'Err'],
  )
  assert.equal((await fixture.run(['/replay'])).code, 0)
})

test('at most 16 calls run concurrently, a log retains its tail, and /undo reports a file too large to copy', async (t) => {
  const calls = [...Array.from({ length: 40 }, () => ({ name: 'count' })), ...createToolCallReply('grow').calls]
  const fixture = await createLowMemoryFixture(t, [{ calls }, 'ok'])
  fixture.configure(
    'tools/count.js',
    `let running = 0
    export default { description: 'x', readOnly: true, async run(_, { log }) {
      const seen = ++running
      log('x'.repeat(100_000))
      await new Promise((resolve) => setTimeout(resolve, 20))
      return running-- && seen
    } }`,
  )
  fixture.configure(
    'tools/grow.js',
    `export default { description: 'x', run: (_, { willChange }) => willChange('big') }`,
  )
  truncateSync(fixture.write('big', ''), 65 * MB)
  await fixture.run(['-y', 'go'])
  assert.equal(Math.max(...fixture.getToolResults().slice(0, 40)), 16)
  assert.equal(fixture.readJournal().find(({ log }) => log).log.length, 64 * 1024)
  assert.match((await fixture.run(['/undo'])).stdout, /Restored big/)
})

test('a command, a note and a plan of the maximum size are accepted', async (t) => {
  const steps = createArray(50, (index) => ({ title: `${index}`.padEnd(500, 'x'), status: 'pending' }))
  await assertToolResults(await createLowMemoryFixture(t), [
    ['bash', { command: 'echo fits #'.padEnd(128_000, 'x') }, /^fits\n$/],
    ['memory', { action: 'store', text: 'x'.repeat(2000) }, /^Stored as/],
    ['plan', { steps }, /\n\[ \] 49x{498}$/],
  ])
})

test('deeply nested arguments produce a validation error', async (t) => {
  const nestedJson = '['.repeat(100_000) + ']'.repeat(100_000)
  await assertToolResults(await createLowMemoryFixture(t), [
    ['read', `{"path":${nestedJson}}`, /^Error: Invalid arguments: path: .*Expected "string"/],
    ['plan', `{"unknown":${nestedJson}}`, /^Error: Unexpected argument "unknown"/],
  ])
})

test('each of 2,000 tool calls in one response gets a result', async (t) => {
  const fixture = await createLowMemoryFixture(t)
  fixture.provider.script = [{ calls: createArray(2000, () => ({ name: 'plan' })) }, 'ok']
  assert.equal((await fixture.run(['go'])).stdout, 'ok\n')
  assert.deepEqual(fixture.getToolResults(), Array(2000).fill('There is no plan.'))
})
