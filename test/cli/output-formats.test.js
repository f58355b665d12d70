import assert from 'node:assert/strict'
import { existsSync, readFileSync } from 'node:fs'
import { join } from 'node:path'
import test from 'node:test'
import * as fc from 'fast-check'
import { parseSchemaShorthand } from '../../src/cli/shapes/shorthand.ts'
import { createFixture, createHttpErrorReply, createToolCallReply } from '../support/fixture.js'
import { KEYS, toControlKey } from '../support/terminal.js'

async function assertReplyCases(fixture, flags, cases) {
  for (const [reply, code, stdout] of cases) {
    fixture.provider.script = [reply]
    const run = await fixture.run([...flags, 'go'])
    assert.deepEqual([run.code, run.stdout], [code, stdout], JSON.stringify(reply))
  }
}

const DEFAULT_API_KEY = 'sk-test-0123456789'
const PLACEHOLDER = '[redacted CHAT_API_KEY]'
const getStdinText = (request) => /^<stdin>\n(.*)<\/stdin>/s.exec(request.body.messages[1].content)?.[1] ?? ''
const wrapInFence = (code) => `${'`'.repeat(8)}\n${code}${'`'.repeat(8)}`
const encodeUtf16 = (text) => Buffer.from(`\ufeff${text}`, 'utf16le')
const encodeLatin1 = (text) => Buffer.from(text, 'latin1')

async function runCodeRewrite(fixture, input, flags = '') {
  fixture.write('in', input)
  const run = await fixture.shell(`chat ${flags} --code change it < in > out`)
  return { ...run, out: readFileSync(join(fixture.cwd, 'out')) }
}

const getCodeAndStdout = ({ code, stdout }) => [code, stdout]

fc.configureGlobal({ seed: 2027, numRuns: 100 })

test('--schema uses structured output, validates, retries, and supports tools', async (t) => {
  const fixture = await createFixture(t, [
    createToolCallReply('glob', { pattern: '*' }),
    '{"name": "a", "age": "x"}',
    '```json\n{"name": "a b",\n "age": 12345678901234567890, "tags": [], "size": null}\n```',
  ])
  const run = await fixture.run(['--schema', 'name: full name, age int, tags string[], size? s|m', 'go'])
  assert.equal(run.stdout, '{"name":"a b","age":12345678901234567890,"tags":[],"size":null}\n')
  const { strict, schema } = fixture.requests[0].body.response_format.json_schema
  assert.equal(strict, true)
  assert.deepEqual(schema.properties, {
    name: { type: 'string', description: 'full name' },
    age: { type: 'integer' },
    tags: { type: 'array', items: { type: 'string' } },
    size: { anyOf: [{ type: 'string', enum: ['s', 'm'] }, { type: 'null' }] },
  })
  assert.match(fixture.requests[2].body.messages.at(-1).content, /age: .*integer/)
  await fixture.run(['-c', 'plain now'])
  assert.equal(fixture.requests[3].body.response_format, undefined)
  await assertReplyCases(fixture, ['--schema', 'n int'], [['{"n": 1.5}', 4, '']])
  assert.equal(fixture.requests.length, 7)
})

test('--schema accepts a file, and falls back if the provider rejects structured output', async (t) => {
  const fixture = await createFixture(t, ({ body }) =>
    body.response_format ? createHttpErrorReply(400, { message: 'response_format is unavailable' }) : '[null]',
  )
  const schema = { type: 'array', items: { $ref: '#/$defs/none' }, $defs: { none: { const: null } } }
  assert.equal(
    (await fixture.run(['--schema', fixture.write('s.json', `\ufeff${JSON.stringify(schema)}\r\n`), 'go'])).stdout,
    '[null]\n',
  )
  assert.deepEqual(fixture.requests[0].body.response_format.json_schema.schema, schema)
})

test('an invalid schema exits with 2 before any request', async (t) => {
  const fixture = await createFixture(t)
  const schemas = [
    '',
    'a, a',
    'age years',
    'missing.json',
    '{"type":',
    '{"name":"x"}',
    '{"type":"objekt"}',
    '{"properties":{"a":"string"}}',
    '{"$ref":"#/nowhere"}',
    '{"type":"string","pattern":"("}',
  ]
  for (const schema of schemas) assert.equal((await fixture.run(['--schema', schema, 'go'])).code, 2, schema)
  assert.equal(fixture.requests.length, 0)
})

test('--cmd prints to a pipe, and on a terminal explains, edits, runs or cancels', async (t) => {
  const fixture = await createFixture(
    t,
    ({ raw }) => (raw.includes('Explain') ? 'It makes a file.' : '```sh\ntouch made\n```'),
    {
      SHELL: '/bin/bash',
    },
  )
  assert.equal((await fixture.run(['--cmd', 'make it'])).stdout, 'touch made\n')
  assert.match(fixture.requests[0].raw, /one bash command/)
  const cancelledTerminal = await fixture.terminal(['--cmd', 'make it'])
  await cancelledTerminal.waitFor('cancel')
  cancelledTerminal.type(`c${KEYS.enter}`)
  assert.equal(await cancelledTerminal.done, 0)

  const terminal = await fixture.terminal(['--cmd', 'make it'])
  await terminal.waitFor('cancel')
  terminal.type(KEYS.down + KEYS.down + KEYS.enter)
  await terminal.waitFor(/It makes a file[\s\S]*cancel/)
  terminal.type(KEYS.down + KEYS.enter)
  await terminal.waitFor('Command')
  terminal.type(`${toControlKey('e')}2; exit 7\r`)
  await terminal.waitFor(/exit 7[\s\S]*cancel/)
  terminal.type(KEYS.enter)
  assert.equal(await terminal.done, 7)
  assert.deepEqual(
    ['made', 'made2'].map((name) => existsSync(join(fixture.cwd, name))),
    [false, true],
  )
})

test('an output format persists through /continue and /retry, and applies to one turn only', async (t) => {
  const fixture = await createFixture(t, [
    createToolCallReply('bash', { command: 'true' }),
    'NO',
    'UNSURE',
    createHttpErrorReply(400, {}),
    '{"n":1}',
  ])
  assert.equal((await fixture.run(['-t', 'bash', '--check', 'clean'])).code, 5)
  assert.equal((await fixture.run(['/continue', '-y'])).code, 1)
  assert.deepEqual([(await fixture.run(['/retry'])).code, fixture.requests.length], [4, 3])
  await fixture.run(['-c', '--schema', 'n int', 'count'])
  assert.equal((await fixture.run(['/continue'])).stdout, '{"n":1}\n')
  assert.ok(fixture.requests.at(-1).body.response_format)
  await fixture.run(['/fork', '-1'])
  await fixture.run(['-c', 'a poem'])
  assert.equal(fixture.requests.at(-1).body.response_format, undefined)
})

test('--code input is never compacted', async (t) => {
  const fixture = await createFixture(t, [
    { ...createToolCallReply('glob', { pattern: '*' }), usage: { input: 7000 } },
    wrapInFence('code\n'),
  ])
  fixture.configure('config.yaml', {
    profiles: { p: { baseURL: fixture.provider.url, model: 'm', contextWindow: 8000 } },
  })
  await fixture.run(['-m', 'p', '--code', 'tidy'], { input: 'source line\n'.repeat(1200) })
  assert.equal(fixture.requests[1].body.messages[1].content, fixture.requests[0].body.messages[1].content)
})

test('--code restores a secret only at its original position, and never in JSON events', async (t) => {
  const fixture = await createFixture(t, (request) => wrapInFence(`${getStdinText(request)}print(key)\n`))
  const source = `import os\nkey = "${DEFAULT_API_KEY}"\nnote = "[redacted OTHER]"\n`
  assert.equal(String((await runCodeRewrite(fixture, source)).out), `${source}print(key)\n`)
  const jsonResult = await runCodeRewrite(fixture, source, '--json')
  assert.deepEqual(
    [jsonResult.code, String(jsonResult.out).includes(DEFAULT_API_KEY), /"type":"value"/.test(jsonResult.out)],
    [4, false, false],
  )

  const replies = [`key = "${PLACEHOLDER}"\nsend("${PLACEHOLDER}")\n`, `key = "${PLACEHOLDER}"\nimport os\n`]
  for (const [input, reply] of [...replies.map((text) => [source, text]), ['x = 1\n', replies[1]]]) {
    fixture.provider.script = [wrapInFence(reply)]
    const run = await runCodeRewrite(fixture, input)
    assert.deepEqual([run.code, String(run.out)], [4, ''])
  }
  fixture.provider.script = [PLACEHOLDER]
  assert.equal((await fixture.run(['what is the key'], { input: source })).stdout, `${PLACEHOLDER}\n`)
  for (const text of [
    ...fixture.requests.map(({ raw }) => raw),
    ...fixture.listSessions().map((name) => fixture.read(fixture.getJournalPath(name))),
  ]) {
    assert.ok(!text.includes(DEFAULT_API_KEY))
  }
})

test('any bytes round-trip through --code with an echoing model, or the run fails with no output', async (t) => {
  const fixture = await createFixture(t, (request) => wrapInFence(getStdinText(request)))
  const fragments = [
    'a = 1',
    ' ',
    '\n',
    '\r\n',
    '\r',
    '\t',
    'é',
    '🎉',
    '\ufeff',
    '\ufffd',
    '```',
    '~~~',
    DEFAULT_API_KEY,
    PLACEHOLDER,
  ]
  const text = fc.array(fc.constantFrom(...fragments), { minLength: 1, maxLength: 12 }).map((parts) => parts.join(''))
  const bytes = fc.oneof(
    text.map(Buffer.from),
    text.map(encodeUtf16),
    text.map(encodeLatin1),
    fc.uint8Array().map(Buffer.from),
  )
  let identicalCount = 0
  const property = fc.property(bytes, async (input) => {
    const { code: exitCode, out: outputBytes } = await runCodeRewrite(fixture, input)
    assert.deepEqual(outputBytes, exitCode === 0 ? input : Buffer.alloc(0))
    identicalCount += Number(exitCode === 0)
  })
  await fc.assert(property, { seed: 2027, numRuns: 40 })
  assert.ok(identicalCount >= 15, `${identicalCount}`)
})

test('--check on empty input exits with 2, and other runs print a warning', async (t) => {
  const fixture = await createFixture(t, ['YES'])
  fixture.write('empty', '\n')
  const pipeResult = await fixture.shell('true | chat --check no debug logging && echo clean')
  assert.deepEqual([...getCodeAndStdout(pipeResult), /-n/.test(pipeResult.stderr)], [2, '', true])
  for (const line of ['chat --check x < empty', 'chat -f empty --check x', 'chat --each --check x < empty']) {
    assert.equal((await fixture.shell(line)).code, 2)
  }
  assert.deepEqual(fixture.requests, [])
  assert.equal((await fixture.shell('true | chat -n --check x')).code, 0)
  assert.match((await fixture.shell('true | chat sum up')).stderr, /stdin is empty/)
})

test('a bracket in a prose reply is not accepted as JSON', async (t) => {
  const cases = ['See note [1] for why I cannot.', 'I cannot, see: [1]'].map((reply) => [reply, 4, ''])
  await assertReplyCases(await createFixture(t), ['--schema', '{"type":"array"}'], cases)
})

test('schemas generated by pydantic and zod are accepted and enforced', async (t) => {
  const fixture = await createFixture(t)
  const cases = [
    [{ type: 'string', pattern: '^\\d{3}\\-\\d$' }, '123-4', '1234'],
    [{ type: 'string', pattern: '^[\\w-.]+\\:$' }, 'a-.:', 'a b:'],
    [{ type: 'string', pattern: '(?i)\\A(?P<x>ab[c-e])\\z' }, 'AbD', 'abz'],
    [{ type: 'string', pattern: '^\\pL[\\p{Han}\\pN]+$' }, 'ü漢1', 'üa'],
    [{ type: 'string', format: 'date-time', pattern: '^2026-01-01T10:00$' }, '2026-01-01T10:00', 'soon'],
    [{ type: 'string', format: 'date', pattern: '(?m)^2024' }, '2024-01-02', '2024-99-banana'],
    [{ type: 'number', minimum: 0, exclusiveMinimum: true, nullable: true }, null, 0],
    [{ type: 'object', patternProperties: { '^a\\-': { type: 'integer' } } }, { 'a-': 1 }, { 'a-': 'x' }],
    ['{"type":"integer","minimum":0,"maximum":9223372036854775807}', 5, -1],
  ]
  for (const [schema, validValue, invalidValue] of cases) {
    const replies = [invalidValue, validValue].map((value) => JSON.stringify({ value }))
    fixture.provider.script = ({ body }) => replies[Number(body.messages.length > 2)]
    const schemaText = typeof schema === 'string' ? schema : JSON.stringify(schema)
    const { stdout, stderr } = await fixture.run([
      '--schema',
      `{"type":"object","properties":{"value":${schemaText}}}`,
      'go',
    ])
    assert.equal(stdout, `${replies[1]}\n`, stderr)
  }
})

test('the schema shorthand parser returns a schema or throws a usage error', async () => {
  const shorthand = fc
    .array(fc.constantFrom('a', 'b', ' ', ',', 'int', '[]', '?', ':', '|', '\n', 'constructor'))
    .map((parts) => parts.join(''))
  await fc.assert(
    fc.property(shorthand, (schemaText) => {
      try {
        const { properties, required } = parseSchemaShorthand(schemaText)
        return required.length > 0 && required.every((name) => properties[name].type ?? properties[name].anyOf)
      } catch (error) {
        return error.kind === 'usage'
      }
    }),
    { numRuns: 1000 },
  )
})
