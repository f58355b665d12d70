import '../support/commonjs-globals.js'
import assert from 'node:assert/strict'
import { join } from 'node:path'
import test from 'node:test'
import * as fc from 'fast-check'
import { findSyntaxErrorOffset } from '../../src/lib/json/syntax.ts'
import { createFixture, PROTOCOLS } from '../support/fixture.js'
import { runToolCalls, writeScriptTool } from '../support/tool-calls.js'

const UNSAFE_INTEGER = '1234567890123456789'

fc.configureGlobal({ seed: 2027, numRuns: 100 })

for (const api of PROTOCOLS) {
  test(`${api}: masking affects only strings, and an unsafe integer is rejected instead of rounded`, async (t) => {
    const calls = [
      { name: 'echo', args: '{"id":123456789,"note":"12345678"}' },
      { name: 'echo', args: '{"id":9007199254740993111}' },
    ]
    const fixture = await createFixture(t, [{ calls }, 'ok'], { CHAT_API: api, CHAT_API_KEY: '12345678' })
    fixture.configure(
      'tools/echo.js',
      `export default { description: 'x', readOnly: true, run: ({ id }) => 'got ' + id * 2 }`,
    )
    assert.equal((await fixture.run(['go'])).code, 0)
    const [safeIntegerResult, unsafeIntegerResult] = fixture
      .readJournal()
      .filter(({ type }) => type === 'tool.end')
      .sort((a, b) => a.id.localeCompare(b.id))
    assert.deepEqual(
      [safeIntegerResult.text, /would lose precision/.test(unsafeIntegerResult.text)],
      ['got 246913578', true],
    )
    assert.match(fixture.requests[1].raw, /id\\?":123456789,\\?"note\\?":\\?"\[redacted/)
    assert.doesNotMatch(fixture.requests[1].raw, /9007199254740993000/)
  })

  test(`${api}: a user-defined output format is restored after a --schema turn`, async (t) => {
    const fixture = await createFixture(t, ['{"name":"Ada"}'], { CHAT_API: api })
    const [field, nestedField] = {
      chat: ['response_format'],
      anthropic: ['output_config', 'format'],
      responses: ['text', 'format'],
    }[api]
    const format = { type: 'json_schema', schema: { default: null } }
    await fixture.run(['--set', `${[field, nestedField].join('.')}=${JSON.stringify(format)}`, 'one'])
    await fixture.run(['-c', '--schema', 'name', 'two'])
    await fixture.run(['-c', 'three'])
    assert.match(JSON.stringify(fixture.requests[1].body[field]), /"name"/)
    assert.deepEqual(fixture.requests[2].body[field], nestedField ? { [nestedField]: format } : format)
  })
}

test('an unsafe integer in the state, --set or a profile is rejected', async (t) => {
  const fixture = await createFixture(t)
  const state = (await fixture.run(['/state'])).stdout.replace('{', '{"seed":1234567890123456789,')
  const runs = [
    await fixture.run(['/state', '-'], { input: state }),
    await fixture.run(['--set', 'a={"b":[1234567890123456789]}', 'q']),
  ]
  fixture.configure('config.yaml', 'profiles: { custom: { body: { seed: 1234567890123456789 } } }')
  for (const run of [...runs, await fixture.run(['q'])])
    assert.deepEqual([run.code, /rounded/.test(run.stderr)], [2, true])
  assert.deepEqual(fixture.requests, [])
})

test('an unsafe integer is rejected in a script header or MCP entry, and preserved in a note', async (t) => {
  const fixture = await createFixture(t)
  writeScriptTool(
    fixture,
    'long',
    'true',
    `# parameters: { type: object, properties: { id: { const: ${UNSAFE_INTEGER} } } }\n`,
  )
  const line = `{"id":"a","text":"one","ticket":${UNSAFE_INTEGER}}\n`
  const file = fixture.write(join(fixture.state, 'memory.jsonl'), line)
  const { stderr } = await runToolCalls(fixture, ['memory', { action: 'store', text: 'two' }])
  assert.match(stderr, /long\.sh: parameters\.properties\.id\.const would be rounded/)
  assert.ok(fixture.read(file).startsWith(line))
})

test('a JSON syntax error is reported at the offset where it was inserted', async () => {
  const property = fc.property(fc.jsonValue(), fc.nat(), (value, lineSeed) => {
    const lines = JSON.stringify(value, null, 2).split('\n')
    assert.equal(findSyntaxErrorOffset(lines.join('\n')), lines.join('\n').length)
    const prefix = lines.slice(0, 1 + (lineSeed % lines.length)).join('\n')
    assert.equal(findSyntaxErrorOffset(`${prefix} :${lines.join('\n').slice(prefix.length)}`), prefix.length + 1)
  })
  await fc.assert(property, { seed: 1, numRuns: 300 })
})
