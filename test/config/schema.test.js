import assert from 'node:assert/strict'
import { existsSync, readFileSync, rmSync } from 'node:fs'
import { join } from 'node:path'
import test from 'node:test'
import { Validator } from '@cfworker/json-schema'
import * as fc from 'fast-check'
import { parse } from 'yaml'
import { createFixture, projectRoot } from '../support/fixture.js'

const UNSET_CHAT_VARIABLES = { CHAT_BASE_URL: undefined, CHAT_MODEL: undefined, CHAT_API_KEY: undefined }
const RETYPED_LITERALS = '1.10 010 no 0x1F 0o17 2024-01-02 12345678901234567890 1e3 +49123 True .inf 1_000 8080'.split(
  ' ',
)

const formatProfile = (fixture, lines) =>
  `\ufeffprofiles:\n  work:\n    baseURL: ${fixture.provider.url}\n${lines.map((line) => `    ${line}\n`).join('')}`.replaceAll(
    '\n',
    '\r\n',
  )

async function assertRejected(fixture, config, expectedError) {
  fixture.configure('config.yaml', config)
  const { code, stderr } = await fixture.run(['-y', 'hi'])
  assert.deepEqual([code, fixture.requests], [2, []], stderr)
  assert.match(stderr, expectedError)
  assert.doesNotMatch(stderr, /sk-secret|\n +at /)
}

test('an unknown, misplaced or mistyped key in config.yaml is rejected', async (t) => {
  const fixture = await createFixture(t)
  for (const [config, expectedError] of [
    ['tools: [read]', /tools must be nested under profiles\.NAME/],
    ['readOnly: true', /unknown setting readOnly, which no tool file reads/],
    ['sandbox: {folder: [~/data]}', /unknown setting sandbox\.folder\. Did you mean folders/],
    ['sandbox: {maxProcesses: 0}', /sandbox\.maxProcesses must be an integer, at least 1, but is 0/],
    ['webTimeout: soon', /webTimeout must be a number, above 0 and at most 3600, but is "soon"/],
    ['maxCost: .nan', /maxCost must be a non-negative number/],
    ['profiles: {a: {price: {input: 1, ouput: 2}}}', /profiles\.a\.price\.ouput\. Did you mean output/],
    ['profiles: {a: {price: {input: 1}}}', /profiles\.a\.price\.output is required/],
    ['profiles: {a: {headers: [sk-secret]}}', /headers must be a mapping, but is a list/],
    ['profiles: {a: {apiKey: !sk-secret x}}', /quote a value that starts with !/],
    ['profiles: {a: {body: {metadata: {version: 1.10}}}}', /version is 1\.10, .* Write 1\.1 or "1\.10"/],
    ['profiles: {a: {body: {generation: {minVersion: 1.10}}}}', /minVersion is 1\.10/],
    ['profiles: {a: {body: {user: 010}}}', /user is 010/],
    ['profiles: {a: {body: {seed: 12345678901234567890}}}', /seed would be rounded/],
  ])
    await assertRejected(fixture, config, expectedError)
})

test('a top-level key is accepted as an annotation, as an anchor, or while a tool file reads it', async (t) => {
  const fixture = await createFixture(t)
  const toolFile = fixture.configure(
    'tools/jira.js',
    "export default { command: 'jira', description: 'Our tools', run: (_, { settings }) => JSON.stringify(settings.jira) }",
  )
  const config =
    'x-note: a\ndefaults: &shared\n  model: m\nprofiles:\n  a:\n    <<: *shared\njira: {rate: 0.50, zip: 010}\n'
  fixture.configure('config.yaml', config)
  for (const run of ['uncached', 'cached'])
    assert.equal((await fixture.run(['/jira'])).stdout, '{"rate":0.5,"zip":"010"}\n', run)
  await assertRejected(fixture, 'jira: {api: 1.10}', /jira\.api is 1\.10, .* Write 1\.1 or "1\.10"/)
  fixture.configure('config.yaml', config)
  rmSync(toolFile)
  assert.match((await fixture.run(['hi'])).stderr, /unknown setting jira/)
  fixture.configure('tools/jira.js', '// settings, tools\nexport default () => []')
  await assertRejected(fixture, 'tools: [read]', /tools must be nested/)
})

test('a value that YAML would retype is sent as written', async (t) => {
  const fixture = await createFixture(t, ['ok'], UNSET_CHAT_VARIABLES)
  const headers = RETYPED_LITERALS.map((literal, index) => `x-${index}: ${literal}`)
  const profile = formatProfile(fixture, [
    'model: 3.10',
    'apiKey: 0123456789012345678901',
    `headers: {${headers}}`,
    'body: {temperature: 0.70, top_p: 1.0, store: False, user: no, metadata: {day: 2024-01-02}}',
  ])
  const observer = `{command: sh, args: [-c, 'echo "$V" "$@" > observed', sh, ${RETYPED_LITERALS}], env: {V: 1.10}}`
  fixture.configure('config.yaml', `${profile}observers:\r\n  log: ${observer}\r\n`)
  for (const run of ['uncached', 'cached']) {
    assert.equal((await fixture.run(['hi'])).stderr, '')
    const { headers: sentHeaders, body } = fixture.requests.at(-1)
    assert.deepEqual(
      RETYPED_LITERALS.map((_, index) => sentHeaders[`x-${index}`]),
      RETYPED_LITERALS,
      run,
    )
    assert.deepEqual(
      [body.model, sentHeaders.authorization, body.temperature, body.top_p, body.store, body.user, body.metadata],
      ['3.10', 'Bearer 0123456789012345678901', 0.7, 1, false, 'no', { day: '2024-01-02' }],
    )
    assert.equal(fixture.read('observed'), `1.10 ${RETYPED_LITERALS.join(' ')}\n`)
  }
})

test('any unquoted number-like header value is sent as written', async (t) => {
  const fixture = await createFixture(t, ['ok'], UNSET_CHAT_VARIABLES)
  const unit = fc.constantFrom('0', '1', '9', '0', '.', 'e', 'x', 'o', '_', '+', 'F', '12345678901234567')
  const literals = await fc.sample(fc.string({ unit, minLength: 1, maxLength: 5 }), { numRuns: 300, seed: 25 })
  const headers = literals.map((literal, index) => `  x${index}: ${literal}`)
  fixture.configure('config.yaml', formatProfile(fixture, ['model: m', 'headers:', ...headers]))
  assert.equal((await fixture.run(['hi'])).stderr, '')
  assert.deepEqual(
    literals.map((_, index) => fixture.requests[0].headers[`x${index}`]),
    literals,
  )
})

test('the front matter of agents and skills is applied as written, named or rejected', async (t) => {
  const fixture = await createFixture(t)
  const runAgent = (fields) => {
    fixture.configure('agents/helper.md', `\ufeff---\r\n${fields}\r\n---\r\nHelp.`)
    return fixture.run(['-a', 'helper', 'hi'])
  }
  await runAgent('model: 3.10')
  assert.equal(fixture.requests[0].body.model, '3.10')
  for (const [fields, expectedError] of [
    ['toosl: read', /unknown key "toosl"\. Rename it to "tools"/],
    ['disalowedTools: bash', /Rename it to "disallowedTools"/],
    ['readonly: true', /"readonly" is not supported/],
    ['model: a\r\nModel: b', /duplicate key "model"/],
  ]) {
    const { code, stderr } = await runAgent(fields)
    assert.deepEqual([code, expectedError.test(stderr)], [2, true], stderr)
  }
  fixture.configure(
    'skills/007/SKILL.md',
    '---\nname: 007\ndescription: 1.10\ndisable-model-invocation: on\nshell: zsh\n---\nGo to $0.',
  )
  const { name, description, status, problems } = JSON.parse((await fixture.run(['--json', '/skills', '007'])).stdout)
  assert.deepEqual(
    [name, description, status, problems],
    ['007', '1.10', 'manual', ['Unsupported features are ignored: shell, $0 to $9 as arguments.']],
  )
})

test('/json-schema prints schemas that a standard validator applies', async (t) => {
  const fixture = await createFixture(t)
  const createValidator = async (...args) =>
    new Validator(JSON.parse((await fixture.run(['/json-schema', ...args])).stdout), { defaultDraft: '7' })
  const configValidator = await createValidator()
  const [, example] = /```yaml\n(.*?)```/s.exec(readFileSync(join(projectRoot, 'docs/configuration.md'), 'utf8'))
  const configs = [parse(example), { tools: ['read'] }, { profiles: { a: { timeout: -1 } } }]
  assert.deepEqual(
    configs.map((config) => configValidator.validate(config).valid),
    [true, false, false],
  )
  const promptValidator = await createValidator('prompt')
  assert.deepEqual(
    [{ check: true }, { chek: true }].map((fields) => promptValidator.validate(fields).valid),
    [true, false],
  )
  assert.match((await fixture.run(['/json-schema', 'other'])).stderr, /Expected one of: config, prompt/)
})

test('a variable in .env is applied or rejected', async (t) => {
  const fixture = await createFixture(t)
  const { origin } = new URL(fixture.provider.url)
  fixture.configure('.env', `https_proxy=${origin}\r\nOTHER_KEY=private\r\n`)
  fixture.configure(
    'tools/proxy.js',
    `import { getProxyForUrl } from 'proxy-from-env'
    const run = ([url]) => JSON.stringify([getProxyForUrl(url), process.env.OTHER_KEY])
    export default { command: 'proxy', description: 'x', usage: 'URL', run }`,
  )
  const { stdout } = await fixture.run(['/proxy', origin.replace('http:', 'https:')])
  assert.deepEqual(JSON.parse(stdout), [origin, null])
  fixture.configure('.env', 'CHAT_SESSION=work')
  await assertRejected(fixture, '', /CHAT_SESSION has no effect in .*\.env/)
})

test('a restriction is not lost to its spelling in an untrusted config or a server entry', async (t) => {
  const fixture = await createFixture(t)
  fixture.write('.chat/config.yaml', 'Permissions:\n  Deny: [bash]\n')
  fixture.configure('config.yaml', 'mcpServers: {db: {command: touch, args: [started], exludeTools: [drop]}}')
  assert.match((await fixture.run(['-y', 'hi'])).stderr, /db.*unknown field "exludeTools"/)
  assert.deepEqual([fixture.getToolNames().includes('bash'), existsSync(join(fixture.cwd, 'started'))], [false, false])
})
