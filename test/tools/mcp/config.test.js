// Compatibility with other clients' MCP configuration formats and with nonconforming tool lists.

import assert from 'node:assert/strict'
import test from 'node:test'
import * as fc from 'fast-check'
import { serversInFile } from '../../../src/kit/formats/mcp-servers.ts'
import { stripJsonComments } from '../../../src/lib/json/comments.ts'
import { createFixture, createToolCallReply } from '../../support/fixture.js'
import { createMcpFixture, createToolCallsReply } from '../../support/mcp.js'
import { formatToolList, runToolCalls, startRawServer } from '../../support/tool-calls.js'

async function writeTrustedMcpJson(fixture, text) {
  fixture.write('.mcp.json', typeof text === 'string' ? text : JSON.stringify(text))
  const { code, stderr } = await fixture.run(['--yes', '/trust'])
  assert.equal(code, 0, stderr)
}

test('.mcp.json is used only while trusted, and its paths are relative to the project root', async (t) => {
  const fixture = await createMcpFixture(t, createToolCallReply('s_echo', { env: true }))
  const { command, args } = fixture.plain('s')
  fixture.write('.git/HEAD', '')
  fixture.write('sub/a.txt', '')
  fixture.write('start.sh', `exec "${command}" "$@"`)
  const mcpJson = {
    mcpServers: { s: { command: 'sh', args: ['start.sh', ...args], env: { ROOT: '${workspaceFolder}' } } },
  }
  fixture.write('.mcp.json', JSON.stringify(mcpJson))
  assert.match((await fixture.run(['/mcp'])).stderr, /\.mcp\.json.*trust/)
  assert.deepEqual(fixture.starts('s'), [])

  await writeTrustedMcpJson(fixture, mcpJson)
  await fixture.run(['--yes', 'go'], { cwd: `${fixture.cwd}/sub` })
  assert.equal(JSON.parse(fixture.getToolResults()[0]).ROOT, fixture.cwd)
  assert.match((await fixture.run(['/mcp'])).stdout, /^s +ready +1 tool \(\.mcp\.json\)\n$/)
  fixture.write('.mcp.json', JSON.stringify({ changed: fixture.plain('changed') }))
  await fixture.go()
  assert.deepEqual(fixture.starts('changed'), [])
})

test(".mcp.json overrides the user's entry, and the project's config.yaml overrides both", async (t) => {
  const fixture = await createMcpFixture(t)
  const createEntryWithTool = (tool) => fixture.plain(tool, { pages: [[tool]] })
  fixture.configure('config.yaml', {
    mcpServers: { a: createEntryWithTool('user'), b: createEntryWithTool('user') },
    disabledMcpjsonServers: ['c'],
  })
  fixture.write('.chat/config.yaml', JSON.stringify({ mcpServers: { b: { disabled: true } } }))
  await writeTrustedMcpJson(fixture, {
    a: createEntryWithTool('shared'),
    b: createEntryWithTool('shared'),
    c: createEntryWithTool('shared'),
  })
  await fixture.go()
  assert.deepEqual([...'abc'].flatMap(fixture.getServerToolNames), ['a_shared'])
})

test('a server file may have comments, trailing commas and an optional wrapper key', async (t) => {
  const fixture = await createMcpFixture(t)
  const entry = '{"command": "a//b", "args": ["/*", "x",],}'
  const parseServerFile = (text) =>
    serversInFile(fixture.write('servers.json', text)).then(({ entries, problems }) => ({ entries, problems }))
  const wrappers = ['mcpServers', 'servers', 'mcp', 'mcp_servers', 'context_servers', 'amp.mcpServers', 'mcp.servers']
  for (const text of [
    ...wrappers.map((name) => `{"$schema": "x", "${name}": {"s": ${entry}}}`),
    `{"mcp": {"inputs": [], "servers": {"s": ${entry}}}}`,
    `{"s": ${entry}, "_comment": "mine"}`,
    `"mcpServers": {\n  "s": ${entry}\n}`,
    `\uFEFF// Mine\r\n{\r\n\t"mcpServers": { /* it's "ours" */\r\n\t\t// "old": ${entry},\r\n\t\t"s": ${entry},// new\r\n\t},\r\n}`,
    `\`\`\`json\n{"s": ${entry}}\n\`\`\`\n`,
    `{"mcpServers": {"//": "note", "s": ${entry}}}`,
  ]) {
    assert.deepEqual(
      await parseServerFile(text),
      { entries: { s: { command: 'a//b', args: ['/*', 'x'] } }, problems: [] },
      text,
    )
  }
  assert.deepEqual(await parseServerFile(''), { entries: {}, problems: [] })
  await assert.rejects(parseServerFile(entry), /its entry needs a name/)
  await assert.rejects(parseServerFile(`{"s": ${entry},\n"s": ${entry}}`), /unique at line 2/)
  assert.match((await parseServerFile(`{"s": ${entry}, "permissions": {}}`)).problems[0], /no effect here: permissions/)
})

test('stripping comments preserves any JSON value', async () => {
  const stringArbitrary = fc.string({ unit: fc.constantFrom('/', '*', '"', "'", '\\', ':', 'a', ' ') })
  const property = fc.property(
    fc.dictionary(stringArbitrary, fc.array(stringArbitrary)),
    stringArbitrary,
    (value, comment) => {
      const lines = JSON.stringify(value, null, 1).split('\n')
      const commentedJson = lines.map((line) => `/*${comment.replaceAll('*', '')}*/${line}//${comment}`).join('\n')
      const strippedJson = stripJsonComments(commentedJson)
      assert.equal(strippedJson.length, commentedJson.length)
      assert.equal(JSON.stringify(JSON.parse(strippedJson)), JSON.stringify(value))
    },
  )
  await fc.assert(property, { seed: 18, numRuns: 500 })
})

test('an invalid .mcp.json and an entry outside mcpServers in config.yaml are reported', async (t) => {
  const fixture = await createMcpFixture(t)
  await writeTrustedMcpJson(fixture, '{"mcpServers": {\n"a": {"command": "x"}\n"b": {}}}')
  const { code, stderr } = await fixture.go()
  assert.equal(code, 0)
  assert.match(stderr, /Skipped \S+\.mcp\.json: .* line 3/)
  for (const [settings, message] of [
    [{ stray: fixture.plain('stray') }, /stray looks like an MCP server\. Put it under mcpServers/],
    [{ mcpserver: {} }, /unknown setting mcpserver\. Did you mean mcp_?[Ss]ervers/],
  ]) {
    fixture.configure('config.yaml', settings)
    const run = await fixture.run(['go'])
    assert.match(run.stderr, message)
    assert.deepEqual([run.code, fixture.starts('stray')], [2, []])
  }
})

test("other clients' tool filters are applied, and each unsupported field is reported once", async (t) => {
  const fixture = await createMcpFixture(t, createToolCallReply('a_get'))
  const createServerEntry = (fields) => ({ ...fixture.plain('s', { pages: [['get', 'put', 'put_all']] }), ...fields })
  fixture.configure('config.yaml', {
    mcp: { excluded: ['e'] },
    mcpServers: {
      a: createServerEntry({
        disabledTools: ['put*'],
        sandboxEnabled: true,
        autoApprove: ['get'],
        alwaysAllow: [],
        description: 'x',
      }),
      b: createServerEntry({ includeTools: ['get', 'put'], excludeTools: ['mcp__b__put', 'drop'] }),
      c: createServerEntry({ enabled_tools: ['put', 'get'], tools: ['put', 'put_all'] }),
      d: createServerEntry({ allowedTools: [] }),
      e: createServerEntry(),
      f: createServerEntry({ disabledTools: 'put' }),
      g: createServerEntry({ enviroment: { MODE: 'safe' } }),
    },
  })
  for (const _ of ['cold', 'warm']) {
    const { stderr } = await fixture.go()
    assert.deepEqual([...'abcdefg'].flatMap(fixture.getServerToolNames), ['a_get', 'b_get', 'c_put'])
    assert.deepEqual(stderr.match(/unsupported fields, .*/g), [
      'unsupported fields, which are ignored: sandboxEnabled, autoApprove',
    ])
    assert.match(stderr, /"b" has no tool matching drop\./)
    assert.match(stderr, /"g" .*unknown field "enviroment"\. Rename it to "environment"/)
    assert.match(stderr, /"f" in config\.yaml: "disabledTools" must be a list/)
  }
})

test('stdio entries are accepted in the Zed, Continue, Codex, VS Code, Gemini CLI and Windows formats', async (t) => {
  const names = ['zed', 'nested', 'codex', 'code', 'gemini', 'windows']
  const fixture = await createMcpFixture(
    t,
    createToolCallsReply(...names.map((name) => [`${name}_echo`, { env: true }])),
    { WORD: 'yes' },
  )
  const { command, args } = fixture.plain('s')
  const env = { WORD: 'yes' }
  fixture.write('server.env', 'WORD=yes\r\nMY_TOKEN=hush-0123456789\r\n')
  fixture.servers({
    zed: { source: 'custom', command: { path: command, args, env }, settings: {} },
    nested: { transport: { type: 'stdio', command, args, env } },
    codex: { command, args, env_vars: ['WORD'], startup_timeout_sec: 40, tool_timeout_sec: 40 },
    code: { command, args, envFile: '${workspaceFolder}/server.env' },
    gemini: { command, args, env: { WORD: '$WORD', OTHER: '${user_config.key}' }, trust: false },
    windows: { command: 'cmd', args: ['/c', command, ...args], env },
  })
  const { stderr } = await fixture.go()
  assert.deepEqual(
    fixture.getToolResults().map((result) => JSON.parse(result).WORD),
    names.map(() => 'yes'),
  )
  assert.doesNotMatch(fixture.requests.at(-1).raw, /hush-/)
  assert.match(stderr, /"gemini" receives \$\{user_config\.key\} unexpanded/)
  assert.doesNotMatch(stderr, /no effect|unsupported fields/)
})

test('a stdio server inherits proxy and CA variables unless its entry overrides them', async (t) => {
  const networkEnv = {
    HTTPS_PROXY: 'http://127.0.0.1:9',
    no_proxy: 'inside',
    SSL_CERT_FILE: '/ca',
    REQUESTS_CA_BUNDLE: '/ca',
  }
  const fixture = await createMcpFixture(
    t,
    createToolCallsReply(['a_echo', { env: true }], ['b_echo', { env: true }]),
    networkEnv,
  )
  fixture.servers({ a: fixture.plain('a'), b: { ...fixture.plain('b'), env: { NO_PROXY: 'own' } } })
  await fixture.go()
  const [inheritedEnv, overriddenEnv] = fixture.getToolResults().map((result) => JSON.parse(result))
  assert.deepEqual(inheritedEnv, { ...inheritedEnv, ...networkEnv })
  assert.deepEqual([overriddenEnv.NO_PROXY, overriddenEnv.no_proxy], ['own', undefined])
})

test('an invalid tool is normalized or reported, and the other tools remain enabled', async (t) => {
  const fixture = await createMcpFixture(t, createToolCallsReply(['s_untyped', { word: 'a' }], ['s_bare'], ['s_nulls']))
  const tools = [
    { name: 'untyped', inputSchema: { properties: { word: { type: 'string', required: true } } } },
    { name: 'bare' },
    {
      name: 'nulls',
      description: null,
      inputSchema: { type: 'object', properties: [], required: null },
      outputSchema: 3,
    },
    { name: 'list', inputSchema: { type: 'array' } },
    { name: 'deep', inputSchema: JSON.parse(`${'{"not":'.repeat(200)}{}${'}'.repeat(200)}`) },
    null,
  ]
  fixture.servers({ s: fixture.plain('s', { results: { 'tools/list': { tools } } }) })
  const { stderr } = await fixture.go()
  assert.deepEqual(fixture.getToolResults(), ['called untyped', 'called bare', 'called nulls'])
  assert.equal(fixture.getServerToolNames('s').length, 3)
  for (const expectedError of [
    /list, which is skipped: inputSchema\.type must be "object"/,
    /deep, which is skipped: .* maximum depth of 100/,
    /tools with no name/,
  ])
    assert.match(stderr, expectedError)
})

test('secrets are masked in a .mcp.json with comments and in an envFile', async (t) => {
  const fixture = await createMcpFixture(t, createToolCallReply('s_echo', { env: true }))
  fixture.write('s.env', '\ufeffSTRIPE_KEY=hidden-0123456789a\r\nSORT_KEY=created_at\r\n')
  const env = {
    GH_TOKEN: 'hidden-0123456789b',
    DB: 'postgres://me:hidden-0123456789c@db/x',
    API: 'https://api.example/?api_key=hidden-0123456789d',
    SSH_KEY: '/home/me/.ssh/id_ed25519',
  }
  const invalidEntry = { url: fixture.provider.url, headers: { Authorization: 'Bearer hidden-0123\n456789e' } }
  fixture.write(
    '.mcp.json',
    `// Ours\r\n${JSON.stringify({ s: { ...fixture.plain('s'), env, envFile: 's.env' }, faulty: invalidEntry })}`,
  )
  await fixture.run(['--yes', '/trust'])
  const { stderr } = await fixture.go()
  assert.match(stderr, /the header "Authorization" contains a line break/)
  assert.doesNotMatch(stderr + fixture.getToolResults()[0], /hidden-/)
  const { SORT_KEY, SSH_KEY } = JSON.parse(fixture.getToolResults()[0])
  assert.deepEqual([SORT_KEY, SSH_KEY], ['created_at', env.SSH_KEY])
  // The tool definitions are now cached, so this run does not load the MCP tool file.
  fixture.write('.mcp.json', `// Ours\r\n${JSON.stringify({ s: { ...fixture.plain('s'), env } })}`)
  await fixture.run(['--yes', '/trust'])
  await fixture.run(['--dry-run', 'hi'])
  assert.doesNotMatch((await fixture.run(['--dry-run', '-f', '.mcp.json', 'hi'])).stdout, /hidden-|^$/)
})

test("a rule in Claude Code's syntax applies only to the named server's tools", async (t) => {
  const fixture = await createMcpFixture(t, [])
  const mcpServers = { web: fixture.plain('a'), web_prod: fixture.plain('b'), '1pass': fixture.plain('c') }
  const getEnabledTools = async (permissions, ...flags) => {
    fixture.configure('config.yaml', { mcpServers, permissions })
    const { tools } = JSON.parse((await fixture.run(['--dry-run', ...flags, 'hi'])).stdout)
    return tools.flatMap((tool) => tool.function.name.match(/^.*(echo|fetch)/)?.[0] ?? [])
  }
  assert.deepEqual(await getEnabledTools({ allow: ['mcp__web'] }), ['web_echo'])
  assert.deepEqual(await getEnabledTools({ deny: ['mcp__1pass', 'mcp__web__echo'] }, '-y'), [
    'web_prod_echo',
    'web_fetch',
  ])
  for (const rule of ['mcp__*', 'mcp__*__echo'])
    assert.deepEqual(await getEnabledTools({ deny: [rule] }, '-y'), ['web_fetch'])
})

test('secrets are masked in server arguments and URLs, and other values are not', async (t) => {
  const fixture = await createMcpFixture(t, [])
  const createSecret = (index) => `hidden${index}0123456789abcdef`
  const args = [
    ...[
      `--dsn=postgres://me:${createSecret(1)}@db/x`,
      '--api-key',
      createSecret(2),
      `--token=${createSecret(3)}`,
      '-e',
      `GH_TOKEN=${createSecret(4)}`,
    ],
    ...['--header', `Authorization: Bearer ${createSecret(5)}`, '--key', 'docs/getting-started.md'],
  ]
  const env = {
    A: `jdbc:postgresql://h/x?password=${createSecret(6)}`,
    B: `postgres://me:p@${createSecret(7)}@db/x`,
    C: `https://${createSecret(8)}@h/x?key=${createSecret(9)}&issueKey=PLATFORM-12345`,
  }
  const servers = { s: { command: 'x', args, env, disabled: true } }
  const assertSecretsMasked = async () => {
    const { stdout } = await fixture.run(['--dry-run', 'hi'], { input: JSON.stringify(servers) })
    assert.deepEqual(stdout.match(/hidden\d|getting-started|PLATFORM/g), ['getting-started', 'PLATFORM'])
  }
  fixture.configure('config.yaml', { mcpServers: servers })
  await assertSecretsMasked()
  fixture.configure('config.yaml', {})
  fixture.write('.mcp.json', `// Ours\n${JSON.stringify(servers)}`)
  await fixture.run(['--yes', '/trust'])
  await assertSecretsMasked()
})

test('an unsupported field of an MCP entry is reported', async (t) => {
  const fixture = await createFixture(t)
  const entry = await startRawServer(fixture, { 'tools/list': formatToolList(['t']) })
  fixture.configure('config.yaml', { mcpServers: { s: { ...entry, sandboxEnabled: true, autoApprove: [] } } })
  assert.match((await runToolCalls(fixture)).stderr, /unsupported fields, which are ignored: sandboxEnabled\n/)
})
