import assert from 'node:assert/strict'
import { existsSync, readFileSync, statSync } from 'node:fs'
import { join } from 'node:path'
import test from 'node:test'
import { createFixture } from '../support/fixture.js'

const UNSET_CHAT_VARIABLES = { CHAT_BASE_URL: undefined, CHAT_MODEL: undefined, CHAT_API_KEY: undefined }

test('the precedence order is flag, environment, .env, config', async (t) => {
  const fixture = await createFixture(t, ['ok'], UNSET_CHAT_VARIABLES)
  const getRequestedModel = async (args, env) => {
    await fixture.run([...args, 'hi'], { env })
    return fixture.requests.at(-1).body.model
  }
  fixture.configure(
    'config.yaml',
    `\ufeffmodel: work\r\n\r\nProfiles:\r\n  work:\r\n    base_url: ${fixture.provider.url}/\r\n    model: from-config\r\n`,
  )
  assert.equal(await getRequestedModel([]), 'from-config')
  assert.equal(await getRequestedModel([]), 'from-config')
  fixture.configure('.env', '\ufeffexport CHAT_MODEL="from-dotenv" # note\r\n')
  assert.equal(await getRequestedModel([]), 'from-dotenv')
  assert.equal(await getRequestedModel([], { CHAT_MODEL: 'from-env' }), 'from-env')
  assert.equal(await getRequestedModel(['-m', 'work/org/from-flag'], { CHAT_MODEL: 'from-env' }), 'org/from-flag')
})

test('a profile supplies the API key, headers, body fields and prices', async (t) => {
  const fixture = await createFixture(
    t,
    [{ text: 'ok', usage: { input: 1000, cached: 400, output: 100 } }],
    UNSET_CHAT_VARIABLES,
  )
  const workProfile = {
    baseURL: fixture.provider.url,
    model: 'm',
    apiKeyCommand: 'echo key-from-command; echo more',
    headers: { 'X-Team': '${TEAM}' },
    body: { seed: 7 },
    price: { input: 10, cached: 1, output: 50 },
  }
  fixture.configure('config.yaml', { profiles: { work: workProfile } })
  await fixture.run(['hi'], { env: { TEAM: 'blue' } })
  const [{ headers, body }] = fixture.requests
  assert.deepEqual([headers.authorization, headers['x-team'], body.seed], ['Bearer key-from-command', 'blue', 7])
  assert.equal(JSON.parse((await fixture.run(['/usage', '--json'])).stdout).total.cost, 0.0114)
})

test('one exported API key selects the vendor, and each vendor uses its own protocol', async (t) => {
  const fixture = await createFixture(t, ['ok'], UNSET_CHAT_VARIABLES)
  const getDryRunBody = async (args, env) =>
    JSON.parse((await fixture.run(['--dry-run', ...args, 'hi'], { env })).stdout)
  assert.equal((await getDryRunBody([], { OPENAI_API_KEY: 'k' })).store, false)
  assert.deepEqual((await getDryRunBody([], { ANTHROPIC_API_KEY: 'k' })).cache_control, { type: 'ephemeral' })
  assert.equal((await getDryRunBody([], { MISTRAL_API_KEY: 'k' })).stream_options, undefined)
  assert.deepEqual((await getDryRunBody(['-m', 'opencode/gpt-9'])).include, ['reasoning.encrypted_content'])
  assert.equal((await getDryRunBody(['-m', 'newer'], { GROQ_API_KEY: 'k' })).model, 'newer')
  for (const vendor of [
    'gemini',
    'DeepSeek',
    'xai',
    'openrouter',
    'opencode',
    'ollama',
    'llama.cpp',
    'vllm',
    'lm-studio',
  ]) {
    assert.equal((await getDryRunBody(['-m', `${vendor}/any/new:model`])).model, 'any/new:model')
  }
  assert.deepEqual((await getDryRunBody(['-m', 'openrouter/x', '--think', 'low'])).reasoning, { effort: 'low' })
  assert.deepEqual((await getDryRunBody(['-m', 'openai/x', '--think', 'high'])).reasoning, {
    effort: 'high',
    summary: 'auto',
  })
  assert.deepEqual((await getDryRunBody(['-m', 'anthropic/x', '--think', 'max'])).output_config, { effort: 'max' })
  assert.deepEqual((await getDryRunBody(['-m', 'anthropic/x', '--think', '2000'])).thinking, {
    type: 'enabled',
    budget_tokens: 2000,
  })
})

test('both Azure URL forms and OLLAMA_HOST work', async (t) => {
  const fixture = await createFixture(t, ['ok'], { ...UNSET_CHAT_VARIABLES, AZURE_OPENAI_API_KEY: 'azure-key' })
  const { origin, host } = new URL(fixture.provider.url)
  await fixture.run(['-m', 'azure/mine', 'hi'], { env: { AZURE_OPENAI_ENDPOINT: origin } })
  await fixture.run(['-m', 'azure/mine', 'hi'], {
    env: { AZURE_OPENAI_ENDPOINT: `${origin}/openai/deployments/mine/chat/completions?api-version=V1` },
  })
  await fixture.run(['-m', 'ollama/mine', 'hi'], { env: { OLLAMA_HOST: host } })
  assert.deepEqual(
    fixture.requests.map(({ url, headers }) => [url, headers['api-key'], headers.authorization]),
    [
      ['/openai/v1/responses', 'azure-key', undefined],
      ['/openai/deployments/mine/chat/completions?api-version=V1', 'azure-key', undefined],
      ['/v1/chat/completions', undefined, undefined],
    ],
  )
})

test('an API key is sent only to the endpoint that it was configured for', async (t) => {
  const fixture = await createFixture(t, ['ok'], { CHAT_API_KEY: undefined, OPENAI_API_KEY: 'sk-for-openai-only' })
  fixture.configure('.env', 'CHAT_BASE_URL=http://127.0.0.1:1/v1\nCHAT_API_KEY=sk-for-another-url')
  fixture.configure('config.yaml', { profiles: { openai: { baseURL: fixture.provider.url } } })
  await fixture.run(['hi'])
  await fixture.run(['-m', 'openai/x', 'hi'])
  assert.deepEqual(
    fixture.requests.map(({ headers }) => headers.authorization),
    [undefined, undefined],
  )
})

test('invalid configuration produces an error that identifies the cause', async (t) => {
  const fixture = await createFixture(t, ['ok'], UNSET_CHAT_VARIABLES)
  const createProfileConfig = (fields) => ({
    profiles: { p: { baseURL: fixture.provider.url, model: 'm', ...fields } },
  })
  const cases = [
    ['', [], /No model is configured.*\/init/],
    ['', ['-m', 'opnai/x'], /Unknown provider "opnai". Did you mean openai/],
    ['', ['-m', 'openai/x'], /OPENAI_API_KEY is not set/],
    ['', ['-m', 'ollama'], /Provider "ollama" has no default model/],
    ['', ['-m', 'nothing.gguf'], /Cannot read the model/],
    ['', ['-m', fixture.write('fake.gguf', '<html>')], /is not a GGUF file/],
    ['', ['-m', 'hf://a/../../b.gguf'], /hf:\/\/OWNER\/REPO/],
    ['a: [1\nb: sk-secret', [], /config.yaml is not valid YAML: .*line \d/],
    ['permisions: { deny: [bash] }', [], /Did you mean permissions/],
    ['permissions: { deny: bash }', [], /permissions.deny must be a list/],
    ['permissions:\ndeny: [bash]', [], /deny must be nested under permissions/],
    ['model: m\nbaseURL: http://localhost', [], /baseURL must be nested under profiles/],
    [createProfileConfig({ apiKey: '$KEY' }), [], /with braces/],
    ['version: 2', [], /format version 2/],
    [createProfileConfig({ contextWindow: '128k' }), [], /contextWindow must be a non-negative number/],
    [createProfileConfig({ api: 'grpc' }), [], /"grpc". Expected one of: chat/],
    [createProfileConfig({ baseURL: 'localhost:8080' }), [], /must be a URL/],
    [createProfileConfig({ apiKey: '${MISSING}' }), [], /MISSING is not set/],
    [createProfileConfig({ apiKey: 'two\nlines' }), [], /line break/],
    [createProfileConfig({ apiKeyCommand: 'echo locked >&2; exit 1' }), [], /failed. locked/],
  ]
  for (const [config, args, message] of cases) {
    fixture.configure('config.yaml', config)
    const run = await fixture.run([...args, 'hi'])
    assert.equal(run.code, 2, run.stderr)
    assert.match(run.stderr, message)
    assert.doesNotMatch(run.stderr, /sk-secret/)
  }
})

test('/doctor shows setting sources and tests the connection, with the API key masked', async (t) => {
  const fixture = await createFixture(t, [
    { status: 200, body: { data: [{ id: 'mock', context_length: 4096 }] } },
    { status: 401, body: {} },
  ])
  const { stdout } = await fixture.run(['/doctor'])
  assert.match(
    stdout,
    /from CHAT_MODEL in the environment[\s\S]*\*{4}.*CHAT_API_KEY[\s\S]*including this one\nwindow +4096/,
  )
  assert.doesNotMatch(stdout, /sk-test/)
  assert.equal((await fixture.run(['/doctor'])).code, 3)
})

test('a first run on a terminal prompts for /init, which writes private files without overwriting', async (t) => {
  const models = { status: 200, body: { data: [{ id: 'other' }, { id: 'openai/typed' }] } }
  const fixture = await createFixture(t, [models, 'the answer'], UNSET_CHAT_VARIABLES)
  const terminal = await fixture.terminal(['hi'])
  const steps = [
    ['Set one up', ''],
    ['Which provider', 'custom'],
    ['Base URL', fixture.provider.url],
    ['API key', 'sk-typed-key-123'],
    ['Which model', 'typed'],
  ]
  for (const [promptText, reply] of steps) {
    await terminal.waitFor(new RegExp(`◆.*${promptText}`))
    terminal.type(`${reply}\r`)
  }
  await terminal.waitFor('the answer')
  assert.doesNotMatch(terminal.raw, /sk-typed/)
  await fixture.run(['again'])
  assert.deepEqual(
    [fixture.requests[2].body.model, fixture.requests[0].headers.authorization],
    ['openai/typed', 'Bearer sk-typed-key-123'],
  )
  assert.equal(statSync(join(fixture.config, '.env')).mode & 0o777, 0o600)
  assert.match((await fixture.run(['/init', 'openai/other'])).stderr, /already exists and was not modified/)
  assert.doesNotMatch(readFileSync(join(fixture.config, 'config.yaml'), 'utf8'), /other/)
})

test("/model is a searchable picker for the endpoint's model list", async (t) => {
  const models = { status: 200, body: { data: ['alpha', 'beta-large', 'gamma'].map((id) => ({ id })) } }
  const fixture = await createFixture(t, ({ api }) => (api ? 'answered' : models))
  const terminal = await fixture.terminal()
  await terminal.waitFor('›')
  terminal.type('/model\r')
  await terminal.waitFor('gamma')
  terminal.type('large\r')
  await terminal.waitFor('now custom/beta-large')
  terminal.type('hi\r')
  await terminal.waitFor('answered')
  assert.equal(fixture.requests[1].body.model, 'beta-large')
})

test("a vendor's API key is sent to that vendor's exported base URL", async (t) => {
  const fixture = await createFixture(t, ['ok'], UNSET_CHAT_VARIABLES)
  await fixture.run(['hi'], { env: { OPENAI_API_KEY: 'k', OPENAI_BASE_URL: fixture.provider.url } })
  await fixture.run(['hi'], {
    env: { ANTHROPIC_API_KEY: 'k', ANTHROPIC_BASE_URL: new URL(fixture.provider.url).origin },
  })
  assert.deepEqual(
    fixture.requests.map(({ url }) => url),
    ['/v1/responses', '/v1/messages'],
  )
})

test('an empty or relative HOME never loads config from the working directory', async (t) => {
  const fixture = await createFixture(t, [{ status: 404 }])
  fixture.write('.config/chat/config.yaml', 'profiles: { custom: { apiKeyCommand: "touch $PWD0/ran; echo key" } }')
  const xdgVariables = {
    XDG_STATE_HOME: join(fixture.home, 's'),
    XDG_CACHE_HOME: join(fixture.home, 'c'),
    PWD0: fixture.cwd,
  }
  for (const HOME of ['', '.']) {
    const { stdout } = await fixture.run(['/doctor'], { env: { ...xdgVariables, HOME } })
    assert.match(stdout, /^config +(none in )?\//m)
    assert.ok(!stdout.includes(join(fixture.cwd, '.config')) && !existsSync(join(fixture.cwd, 'ran')))
  }
})

test('an unwritable home directory produces an error with a fix', async (t) => {
  const fixture = await createFixture(t)
  const env = { HOME: fixture.write('a file', '') }
  const run = await fixture.run(['hi'], { env })
  assert.deepEqual([run.code, /Cannot write .*HOME.*--no-save/.test(run.stderr)], [2, true])
  assert.equal((await fixture.run(['--no-save', 'hi'], { env })).stdout, 'ok\n')
})

test('a command substitution or variable reference in .env is never sent as the API key', async (t) => {
  const fixture = await createFixture(t, ['ok'], { CHAT_API_KEY: undefined })
  for (const value of ['$(pass show x)', '$(< ~/.key)', '"${OTHER}"', '$OTHER', '`pass show x`', 'sk-${REST} # note']) {
    fixture.configure('.env', `export CHAT_API_KEY=${value}\r\n`)
    const { code, stderr } = await fixture.run(['hi'])
    assert.deepEqual([code, /CHAT_API_KEY in .*\.env.*apiKeyCommand/.test(stderr)], [2, true], value)
  }
  for (const line of ['A=a\nCHAT_API_KEY=sk-$A', 'CHAT_API_KEY="$HOME$PATH"', 'CHAT_API_KEY: $(pass x)']) {
    fixture.configure('.env', line)
    assert.match((await fixture.run(['hi'])).stderr, /apiKeyCommand/, line)
  }
  fixture.configure('.env', 'CHAT_API_KEY=abc#defghijk')
  assert.match((await fixture.run(['hi'])).stderr, /contains an ambiguous #/)
  fixture.configure('.env', 'CHAT_API_KEY=pa$word1234 # not $HOME')
  await fixture.run(['hi'])
  fixture.configure('.env', "OPENAI_API_KEY=$(unused)\nCHAT_API_KEY=$(replaced)\nCHAT_API_KEY='pa$(s)$word12'\n")
  await fixture.run(['hi'])
  assert.deepEqual(
    fixture.requests.map(({ headers }) => headers.authorization),
    ['Bearer pa$word1234', 'Bearer pa$(s)$word12'],
  )
})

test('config.yaml accepts pasted JSON blocks', async (t) => {
  const fixture = await createFixture(t, ['ok'], { CHAT_MODEL: undefined })
  const block =
    '// From the README\r\n{\r\n  "permissions": { "deny": ["read"] }, // no reading\r\n  "comment": "http://a/{",\r\n}\r\n'
  fixture.configure('config.yaml', `model: pasted\r\n${block}maxCost:\r\n`)
  assert.equal((await fixture.run(['hi'])).stderr, '')
  assert.deepEqual([fixture.requests[0].body.model, fixture.getToolNames().includes('read')], ['pasted', false])
  fixture.configure('config.yaml', '{model: m, permissions: {deny: [read(s/**/*.txt)]}}')
  assert.match((await fixture.run(['/allow'])).stdout, /read\(s\/\*\*\/\*\.txt\)/)
  fixture.configure('config.yaml', 'model: a\n{ "model": "b" }\n')
  assert.match((await fixture.run(['hi'])).stderr, /model is defined twice/)
})
