import assert from 'node:assert/strict'
import { existsSync, readdirSync, readFileSync, writeFileSync } from 'node:fs'
import { createServer } from 'node:http'
import { join } from 'node:path'
import test from 'node:test'
import * as fc from 'fast-check'
import { createMcpToolName } from '../../../tools/mcp/names.ts'
import { createFixture, createToolCallReply, isRunning, SKIP_ON_BINARY, waitUntil } from '../../support/fixture.js'
import { assertToolResults, createLowMemoryFixture, MB, startEndlessServer } from '../../support/limits.js'
import {
  createMcpFixture,
  createTextContent,
  createToolCallsReply,
  getMcpFixturePath,
  getReferenceServerPath,
  nodePath,
} from '../../support/mcp.js'
import { KEYS, toControlKey } from '../../support/terminal.js'
import { formatToolList, runToolCalls, startRawServer } from '../../support/tool-calls.js'

const PNG_BASE64 = 'iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=='

const LONG_NUMBER = '1234567890123456789'
const LOW_MEMORY_ENV = { NODE_OPTIONS: '--max-old-space-size=200' }
const createArray = (length, createItem) => Array.from({ length }, (_, index) => createItem(index))

for (const [label, mode, path] of [
  ['stdio', 'stdio'],
  ['Streamable HTTP', 'streamableHttp', '/mcp'],
  ['HTTP+SSE', 'sse', '/sse'],
]) {
  test(`server-everything over ${label}: text, structured data, links and an image`, async (t) => {
    const fixture = await createMcpFixture(
      t,
      createToolCallsReply(
        ['all_get-sum', { a: 2, b: 3 }],
        ['all_get-structured-content', { location: 'Chicago' }],
        ['all_get-resource-links', { count: 1 }],
        ['all_get-tiny-image'],
      ),
    )
    const args = ['--require', getMcpFixturePath('loopback.cjs'), getReferenceServerPath('server-everything'), mode]
    fixture.servers({ all: path ? { url: (await fixture.listen(args)) + path } : { command: nodePath, args } })
    for (const _ of ['cold', 'warm']) {
      const { code, stdout, stderr } = await fixture.go()
      assert.deepEqual([code, stdout], [0, 'done\n'], stderr)
      const [sum, weather, links] = fixture.getToolResults()
      assert.equal(sum, 'The sum of 2 and 3 is 5.')
      assert.deepEqual(Object.keys(JSON.parse(weather)), ['temperature', 'conditions', 'humidity'])
      assert.match(links, /\[link to demo:\/\/resource/)
      assert.match(fixture.requests.at(-1).raw, /data:image\/png;base64,iVBOR/)
    }
  })
}

test('server-filesystem works in the workspace, and a file is not sent twice', async (t) => {
  const fixture = await createMcpFixture(
    t,
    createToolCallsReply(['files_read_text_file', { path: 'a.txt' }], ['files_read_text_file', { path: '..' }]),
  )
  fixture.write('a.txt', 'héllo')
  fixture.servers({
    files: {
      command: nodePath,
      args: [getReferenceServerPath('server-filesystem'), '.'],
      tools: ['read_text_file', 'cat'],
    },
  })
  const { stderr } = await fixture.go()
  assert.deepEqual(fixture.getServerToolNames('files'), ['files_read_text_file'])
  assert.match(stderr, /"files" has no tool matching cat\. Available tools: .*write_file/)
  assert.equal(fixture.getToolResults()[0], 'héllo')
  assert.match(fixture.getToolResults()[1], /^Error: .*Access denied/)
})

for (const [transport, supportedVersions, expectedVersion] of [
  ['stdio', 'modern', 'modern'],
  ['stdio', 'both', 'legacy'],
  ['http', 'modern', 'modern'],
  ['http', 'both', 'modern'],
]) {
  async function configureServer(fixture) {
    const args = fixture.library(transport, supportedVersions)
    fixture.servers({ s: transport === 'stdio' ? { command: nodePath, args } : { url: await fixture.listen(args) } })
  }

  test(`${transport}, ${supportedVersions}: the protocol version is detected, and a run starts the server at most once`, async (t) => {
    const fixture = await createMcpFixture(t, createToolCallReply('s_era'))
    await configureServer(fixture)
    for (const runCount of [1, 2]) {
      const { stderr } = await fixture.go()
      assert.deepEqual(fixture.getToolResults(), [expectedVersion], stderr)
      assert.equal(fixture.starts('library').length, transport === 'stdio' ? runCount : 1)
    }
  })

  test(`${transport}, ${supportedVersions}: progress is displayed, and Ctrl-C cancels the call without stopping the server`, async (t) => {
    const fixture = await createMcpFixture(t, createToolCallReply('s_wait'))
    await configureServer(fixture)
    const terminal = await fixture.terminal(['--yes', '-i', 'go'])
    await terminal.waitFor('1/4 digging')
    terminal.type(toControlKey('c'))
    await waitUntil(() => fixture.notes('library').some(({ cancelled }) => cancelled))
    assert.deepEqual(fixture.starts('library').map(isRunning), [true])
  })
}

test('a call fails if the HTTP server exits during it', async (t) => {
  const fixture = await createMcpFixture(t, createToolCallReply('s_wait'))
  fixture.servers({ s: { url: await fixture.listen(fixture.library('http', 'modern')) } })
  const runPromise = fixture.go()
  await waitUntil(() => fixture.notes('library').some(({ waiting }) => waiting))
  process.kill(fixture.starts('library')[0], 'SIGKILL')
  assert.equal((await runPromise).code, 0)
  assert.match(fixture.getToolResults()[0], /^Error: MCP server "s": .*\nThe outcome is unknown/)
})

test('an expired HTTP session is reopened, and terminated on exit', async (t) => {
  const fixture = await createMcpFixture(t, createToolCallReply('s_echo'))
  const requestLog = []
  let sessionCount = 0
  const server = createServer(async (request, response) => {
    const { id, method = request.method } = JSON.parse(Buffer.concat(await request.toArray()).toString() || '{}')
    const session = request.headers['mcp-session-id']
    requestLog.push(`${method} ${session}`)
    const result = {
      initialize: {
        protocolVersion: '2025-06-18',
        capabilities: { tools: {} },
        serverInfo: { name: 's', version: '1' },
      },
      'tools/list': { tools: [{ name: 'echo', inputSchema: { type: 'object' } }] },
      'tools/call': session === '2' && { content: [createTextContent('second session')] },
    }[method]
    if (!result) return response.writeHead(method.startsWith('notifications/') ? 202 : 404).end()
    if (method === 'initialize') sessionCount++
    response.writeHead(200, { 'content-type': 'application/json', 'mcp-session-id': sessionCount })
    response.end(JSON.stringify({ jsonrpc: '2.0', id, result }))
  }).listen(0, '127.0.0.1')
  t.after(() => server.close().closeAllConnections())
  await waitUntil(() => server.listening)
  fixture.servers({ s: { url: `http://127.0.0.1:${server.address().port}` } })
  await fixture.go()
  assert.deepEqual(fixture.getToolResults(), ['second session'])
  assert.equal(requestLog.at(-1), 'DELETE 2')
})

test('listings are cached: a prompt starts no server, and a call starts only its server', async (t) => {
  const fixture = await createMcpFixture(t)
  const failingEntry = { command: 'sh', args: ['-c', 'echo >> tries; exit 1'] }
  fixture.servers({ a: fixture.plain('a'), b: fixture.plain('b'), dead: failingEntry })
  const getStartCounts = () => [fixture.starts('a').length, fixture.starts('b').length, fixture.read('tries').length]
  await fixture.go()
  await fixture.go()
  assert.deepEqual([...fixture.getServerToolNames('a'), ...fixture.getServerToolNames('b')], ['a_echo', 'b_echo'])
  assert.deepEqual(getStartCounts(), [1, 1, 1])
  fixture.reply = createToolCallReply('a_echo')
  await fixture.go()
  assert.deepEqual(fixture.getToolResults(), ['called echo'])
  assert.deepEqual(getStartCounts(), [2, 1, 1])

  fixture.reply = undefined
  fixture.servers({ a: fixture.plain('a'), b: fixture.plain('b', { pages: [['new']] }), dead: failingEntry })
  await fixture.go()
  assert.deepEqual([fixture.getServerToolNames('b'), getStartCounts()], [['b_new'], [2, 2, 1]])
  await fixture.run(['/reload'])
  assert.deepEqual(getStartCounts(), [3, 3, 2])
})

test('an expired or corrupt listing is refetched, and a startup timeout reuses the cached tools', async (t) => {
  const fixture = await createMcpFixture(t)
  const { command, args } = fixture.plain('s')
  const wrapper = 'if [ -e slow ]; then exec sleep 60; fi; exec "$0" "$@"'
  const entry = { command: 'sh', args: ['-c', wrapper, command, ...args] }
  const expireListing = (listing) => JSON.stringify({ ...JSON.parse(listing), expires: 0 })
  async function runWithModifiedCache(modifyListing, startupTimeout) {
    const [file] = fixture.cacheFiles('mcp')
    writeFileSync(file, modifyListing(readFileSync(file, 'utf8')))
    fixture.servers({ s: { ...entry, startupTimeout } })
    await fixture.go()
    return [fixture.getServerToolNames('s'), fixture.starts('s').length]
  }
  fixture.servers({ s: entry })
  await fixture.go()
  const { expires } = JSON.parse(readFileSync(fixture.cacheFiles('mcp')[0], 'utf8'))
  assert.equal(Math.round((expires - Date.now()) / 3_600_000), 24)
  assert.deepEqual(await runWithModifiedCache(expireListing, 30), [['s_echo'], 2])
  assert.deepEqual(await runWithModifiedCache(() => '{', 31), [['s_echo'], 3])
  fixture.write('slow', '')
  assert.deepEqual(await runWithModifiedCache(expireListing, 0.3), [['s_echo'], 3])
})

test('an interrupt during server startup is not cached as a failure', async (t) => {
  const fixture = await createMcpFixture(t)
  const { command, args } = fixture.plain('s')
  const wrapper = 'if [ ! -e seen ]; then touch seen; exec sleep 60; fi; exec "$0" "$@"'
  fixture.servers({ s: { command: 'sh', args: ['-c', wrapper, command, ...args] } })
  const chatProcess = fixture.start(['--yes', 'go'])
  await waitUntil(() => existsSync(join(fixture.cwd, 'seen')))
  chatProcess.child.kill('SIGTERM')
  assert.equal((await chatProcess.done).code, 143)
  await fixture.go()
  assert.deepEqual(fixture.getServerToolNames('s'), ['s_echo'])
})

test('the client library is not loaded with no configured server or a warm cache', SKIP_ON_BINARY, async (t) => {
  const fixture = await createMcpFixture(t)
  const spy = fixture.write(
    'spy.cjs',
    "process.on('exit', () => require('node:fs').writeFileSync('loaded', Object.keys(require.cache).join()))",
  )
  async function isClientLoaded() {
    await fixture.run(['--yes', 'go'], { env: { NODE_OPTIONS: `--require ${spy}` } })
    return fixture.read('loaded').includes('modelcontextprotocol')
  }
  assert.equal(await isClientLoaded(), false)
  fixture.servers({ s: fixture.plain('s') })
  assert.deepEqual([await isClientLoaded(), await isClientLoaded()], [true, false])
})

test('each failing server is reported with its cause, and the others remain available', async (t) => {
  const fixture = await createMcpFixture(t, createToolCallReply('good_echo'))
  const url = await fixture.listen(fixture.library('http', 'both'))
  const failureCases = {
    dies: [
      { command: 'sh', args: ['-c', 'echo no database >&2; exit 3'] },
      /exited with code 3\s+Server stderr:\s+no database/,
    ],
    missing: [{ command: 'no-such-program -y' }, /"no-such-program -y" was not found \(arguments belong in "args"\)/],
    hangs: [
      { ...fixture.plain('hangs', { silent: true }), startupTimeout: 0.5 },
      /timed out after 0.5 s with no response/,
    ],
    folder: [{ command: 'sh', cwd: 'nowhere' }, /the working directory \S+nowhere does not exist/],
    denied: [{ url, headers: { Authorization: 'Bearer wrong-0123456789' } }, /HTTP 401.*\s+Set a valid token/],
    address: [{ url: 'localhost:3000' }, /"url" must be an http/],
    unset: [{ command: 'sh', env: { A: '${NOT_SET}' } }, /NOT_SET/],
    empty: [null, /the entry must be a map/],
    neither: [{ args: [] }, /the entry needs either "command" or "url"/],
    words: [{ command: 'sh', args: '-c x' }, /"args" must be a list/],
    kind: [{ type: 'ws', url }, /"type" must be stdio, http or sse/],
  }
  const entries = Object.entries(failureCases)
  fixture.servers({
    ...Object.fromEntries(entries.map(([name, [entry]]) => [name, entry])),
    good: fixture.plain('good'),
  })
  for (const _ of ['cold', 'warm']) {
    const { code, stdout, stderr } = await fixture.go()
    assert.deepEqual([code, stdout, fixture.getToolResults()], [0, 'done\n', ['called echo']])
    for (const [name, [, expectedError]] of entries)
      assert.match(stderr, new RegExp(`"${name}".*${expectedError.source}`))
  }
  assert.deepEqual(fixture.starts('hangs').filter(isRunning), [])
})

test('stderr is logged and included in errors, and an exited server is restarted', async (t) => {
  const fixture = await createMcpFixture(
    t,
    createToolCallsReply(
      ['s_echo', { stderr: 'just chatter' }],
      ['s_echo', { stderr: 'out of cheese', exit: 7 }],
      ['s_echo'],
    ),
  )
  fixture.servers({ s: fixture.plain('s', { noisy: true }) })
  const { stderr } = await fixture.go('--quiet')
  const [firstResult, secondResult, thirdResult] = fixture.getToolResults()
  assert.deepEqual([firstResult, thirdResult], ['called echo', 'called echo'])
  assert.match(
    secondResult,
    /^Error: MCP server "s": it exited with code 7\nServer stderr:\n.*out of cheese\nThe outcome is unknown/s,
  )
  assert.doesNotMatch(stderr, /just chatter/)
  assert.equal(
    fixture
      .readJournal()
      .find(({ type }) => type === 'tool.end')
      .log.trim(),
    'just chatter',
  )
  assert.match((await fixture.run(['/logs'])).stdout, /^[^"]*just chatter$/m)
})

test('a call is cancelled on timeout, and an oversized response is rejected', async (t) => {
  const fixture = await createMcpFixture(
    t,
    createToolCallsReply(['slow_echo', { hang: true }], ['big_echo', { bytes: 33 * 2 ** 20 }]),
  )
  fixture.servers({ slow: { ...fixture.plain('slow'), timeout: 0.3 }, big: fixture.plain('big') })
  await fixture.go()
  assert.match(fixture.getToolResults()[0], /^Error: MCP server "slow": .*timed out.*\nThe outcome is unknown/)
  assert.ok(fixture.notes('slow').some(({ method }) => method === 'notifications/cancelled'))
  assert.match(fixture.getToolResults()[1], /^Error: MCP server "big": .*exceeded maximum size/)
})

test('a server receives only its configured environment, with every variable syntax expanded', async (t) => {
  const fixture = await createMcpFixture(t, createToolCallReply('s_echo', { env: true }), {
    ONE: '1',
    INPUT_MY_ID: '7',
    OTHER: 'private',
  })
  fixture.configure('.env', 'TWO=2\n')
  const { command, args } = fixture.plain('s')
  const environment = {
    A: '${ONE}-${TWO}',
    B: '${NONE:-default}',
    C: '${env:ONE}{env:TWO}',
    D: '${input:my-id}',
    E: '${workspaceFolder} ${userHome}',
    F: 8080,
  }
  fixture.servers({
    s: { type: 'local', command: [command, ...args], environment, tools: ['*'], timeout: 60_000, autoApprove: [] },
    off: { ...fixture.plain('off'), disabled: true },
    alsoOff: { ...fixture.plain('off'), enabled: false },
  })
  await fixture.go()
  const { HOME, PATH, TERM, __CF_USER_TEXT_ENCODING, ...otherVariables } = JSON.parse(fixture.getToolResults()[0])
  assert.deepEqual(otherVariables, {
    A: '1-2',
    B: 'default',
    C: '12',
    D: '7',
    E: `${fixture.cwd} ${fixture.home}`,
    F: '8080',
  })
  assert.deepEqual([HOME, fixture.starts('off')], [fixture.home, []])
})

test('headers are sent for every entry format, and no secret reaches a file, the model or stderr', async (t) => {
  const secret = 'hush-0123456789'
  const fixture = await createMcpFixture(
    t,
    createToolCallsReply(['a_era'], ['b_era'], ['c_era'], ['s_echo', { env: true }]),
    { MY_TOKEN: secret },
  )
  const url = await fixture.listen(fixture.library('http', 'both'))
  const headers = { Authorization: 'Bearer ${MY_TOKEN}' }
  const env = { API_KEY: '${MY_TOKEN}' }
  fixture.servers({
    a: { type: 'streamable-http', url, headers },
    b: { serverUrl: url, headers },
    c: { httpUrl: url, headers },
    s: { ...fixture.plain('s'), env },
    dead: { command: 'sh', args: ['-c', 'echo "bad key $API_KEY" >&2'], env },
  })
  const { stderr } = await fixture.go()
  assert.deepEqual(fixture.getToolResults().slice(0, 3), ['modern', 'modern', 'modern'])
  const authorizationHeaders = fixture
    .notes('library')
    .flatMap(({ headers }) => (headers ? [headers.authorization] : []))
  assert.deepEqual([...new Set(authorizationHeaders)], [`Bearer ${secret}`])
  assert.match(stderr, /bad key \S/)
  const files = [...fixture.cacheFiles(), fixture.getJournalPath()].map((file) => readFileSync(file, 'utf8'))
  for (const content of [stderr, fixture.requests.at(-1).raw, ...files]) assert.ok(!content.includes(secret), content)
})

test('the server map may use the VS Code or opencode key, with a BOM and CRLF', async (t) => {
  const fixture = await createMcpFixture(t)
  const foreignConfig = {
    inputs: [],
    servers: { a: { type: 'stdio', ...fixture.plain('a') } },
    mcp: { b: fixture.plain('b') },
  }
  fixture.configure('config.yaml', `\uFEFF${JSON.stringify(foreignConfig, null, 2).replaceAll('\n', '\r\n')}`)
  await fixture.go()
  assert.deepEqual([fixture.getServerToolNames('a'), fixture.getServerToolNames('b')], [['a_echo'], ['b_echo']])
})

test("a server's read-only hint does not skip approval", async (t) => {
  const fixture = await createMcpFixture(t, createToolCallReply('s_echo'))
  fixture.servers({ s: fixture.plain('s') })
  assert.equal((await fixture.run(['-t', 's_echo', 'go'])).code, 5)
  assert.ok(!fixture.notes('s').some(({ method }) => method === 'tools/call'))
  await fixture.run(['--allow', 's_echo', 'go'])
  assert.deepEqual(fixture.getToolResults(), ['called echo'])
})

test('dotted and long names become valid, distinct and stable; calls use the original', async (t) => {
  const originalNames = ['a.b', 'a_b', 'x'.repeat(80), `${'x'.repeat(79)}y`]
  const fixture = await createMcpFixture(t)
  fixture.servers({ s: fixture.plain('s', { pages: [originalNames] }) })
  await fixture.go()
  const names = fixture.getServerToolNames('s')
  assert.ok(names.includes('s_a_b'))
  fixture.servers({ s: fixture.plain('s', { pages: [originalNames.toReversed()] }) })
  fixture.reply = createToolCallsReply(...names.map((name) => [name]))
  await fixture.go()
  assert.deepEqual(fixture.getToolResults().sort(), originalNames.map((name) => `called ${name}`).sort())
})

test('tool names are unique across servers', async () => {
  const nameArbitrary = fc.string({
    unit: fc.constantFrom('a', '_', '.', '1', 'é', 'x'.repeat(30)),
    minLength: 1,
    maxLength: 4,
  })
  const nameListArbitrary = fc.uniqueArray(nameArbitrary, { maxLength: 8 })
  const property = fc.property(nameListArbitrary, nameListArbitrary, (servers, tools) => {
    const names = servers.flatMap((server) => tools.map((tool) => createMcpToolName(server, tool, servers)))
    assert.equal(new Set(names).size, names.length)
    for (const name of names) assert.match(name, /^[A-Za-z_][\w-]{0,63}$/)
  })
  await fc.assert(property, { seed: 5, numRuns: 500 })
})

test('all pages of tools are read and deduplicated, even if the cursor never advances', async (t) => {
  const fixture = await createMcpFixture(t)
  const pages = [
    ['a', 'b'],
    ['b', 'c'],
  ]
  fixture.servers({ p: fixture.plain('p', { pages }), q: fixture.plain('q', { pages, stuck: true }) })
  await fixture.go()
  assert.deepEqual(
    [...fixture.getServerToolNames('p'), ...fixture.getServerToolNames('q')],
    ['p_a', 'p_b', 'p_c', 'q_a', 'q_b', 'q_c'],
  )
})

test('a schema that a provider or JavaScript would reject is normalized', async (t) => {
  const fixture = await createMcpFixture(t, createToolCallReply('s_echo', { id: 3, word: 'a' }))
  const createSchemaBranch = (type) => ({ properties: { id: { type } }, required: ['id'] })
  const schema = {
    type: 'object',
    properties: { tags: { type: 'array' }, word: { pattern: '(?P<python>a)' }, pattern: { pattern: '^a/' } },
    oneOf: [createSchemaBranch('string'), createSchemaBranch('number')],
  }
  fixture.servers({ s: fixture.plain('s', { schema }) })
  await fixture.go()
  assert.deepEqual(fixture.requests[0].body.tools.find((tool) => tool.function.name === 's_echo').function.parameters, {
    type: 'object',
    properties: {
      id: { anyOf: [{ type: 'string' }, { type: 'number' }] },
      tags: { type: 'array', items: {} },
      word: {},
      pattern: { pattern: '^a/' },
    },
  })
  assert.deepEqual(fixture.getToolResults(), ['called echo'])
})

test('all parts of a result are preserved, and duplicate JSON is sent once', async (t) => {
  const data = { items: [1, 2] }
  const cases = [
    [{ content: [createTextContent('4 items')], structuredContent: data }, '4 items\n{"items":[1,2]}'],
    [{ content: [], structuredContent: data }, '{"items":[1,2]}'],
    [{ content: [createTextContent('{ "items": [1, 2] }')], structuredContent: data }, '{ "items": [1, 2] }'],
    [{ content: [createTextContent('1'), createTextContent('2')], structuredContent: { result: [1, 2] } }, '1\n2'],
    [{ content: [createTextContent('no such row')], isError: true }, 'Error: no such row'],
    [{ content: [{ type: 'resource', resource: { uri: 'a://b', text: 'body' } }] }, '[a://b]\nbody'],
    [
      { content: [{ type: 'resource', resource: { uri: 'a://b', mimeType: 'text/csv', blob: 'MSwy' } }] },
      '[a://b]\n1,2',
    ],
    [
      { content: [{ type: 'audio', mimeType: 'audio/wav', data: 'AAAA' }] },
      '[audio: 3 bytes of audio/wav, which cannot be shown]',
    ],
  ]
  const imageResult = { content: [{ type: 'image', mimeType: 'image/png', data: PNG_BASE64 }], structuredContent: data }
  const fixture = await createMcpFixture(
    t,
    createToolCallsReply(...[imageResult, ...cases.map(([result]) => result)].map((result) => ['s_echo', { result }])),
  )
  fixture.servers({ s: fixture.plain('s') })
  await fixture.go()
  const [firstResult, ...otherResults] = fixture.getToolResults()
  assert.deepEqual(
    otherResults,
    cases.map(([, expected]) => expected),
  )
  assert.match(firstResult, /\{"items":\[1,2\]\}/)
  assert.ok(fixture.requests.at(-1).raw.includes(`data:image/png;base64,${PNG_BASE64}`))
})

for (const signal of [undefined, 'SIGINT', 'SIGTERM', 'SIGKILL']) {
  test(`servers and their child processes exit with chat: ${signal ?? 'a normal exit'}`, async (t) => {
    const fixture = await createMcpFixture(t, createToolCallReply('s_echo', { hang: Boolean(signal) }))
    const { command, args } = fixture.plain('s', { stubborn: true })
    const wrapper = 'trap "" TERM; sleep 600 & echo $! > child; "$0" "$@"'
    fixture.servers({ s: { command: 'sh', args: ['-c', wrapper, command, ...args] } })
    const chatProcess = fixture.start(['--yes', 'go'])
    await waitUntil(() => fixture.notes('s').some(({ method }) => method === 'tools/call'))
    if (signal) chatProcess.child.kill(signal)
    const { code } = await chatProcess.done
    assert.equal(code, { SIGINT: 130, SIGTERM: 143, SIGKILL: null, undefined: 0 }[signal])
    await waitUntil(() => ![...fixture.starts('s'), Number(fixture.read('child'))].some(isRunning))
  })
}

test('/reload in the REPL restarts a running server', async (t) => {
  const fixture = await createMcpFixture(t, createToolCallReply('s_echo'))
  fixture.servers({ s: fixture.plain('s') })
  const terminal = await fixture.terminal(['--yes', '-i', 'go'])
  await terminal.waitFor('done')
  terminal.type(`/reload${KEYS.enter}`)
  await waitUntil(() => fixture.starts('s').length === 2)
  assert.equal(isRunning(fixture.starts('s')[0]), false)
})

test('a new conversation in the REPL reuses a running server', async (t) => {
  const fixture = await createMcpFixture(t, createToolCallReply('s_echo'))
  fixture.servers({ s: fixture.plain('s') })
  const terminal = await fixture.terminal(['--yes', '-i', 'go'])
  await terminal.waitFor('done')
  terminal.type(`/new${KEYS.enter}go${KEYS.enter}`)
  await terminal.waitFor(/done.*done/s)
  assert.deepEqual([fixture.getToolResults(), fixture.starts('s').length], [['called echo'], 1])
})

for (const transport of ['stdio', 'json', 'events']) {
  test(`long numbers from an MCP server are not rounded: ${transport}`, async (t) => {
    const fixture = await createFixture(t)
    const data = `{"id":${LONG_NUMBER},"all":[-${LONG_NUMBER},1.5,12345678901234567.89,1e999],"text":"\\" ${LONG_NUMBER}"}`
    const formatTextContent = (text) => `"content":[{"type":"text","text":${JSON.stringify(text)}}]`
    const schema = `{"type":"object","properties":{"id":{"type":"integer","minimum":0,"enum":[${LONG_NUMBER}]}}}`
    const results = {
      'tools/list': formatToolList(['only', 'twice', 'near', 'latin'], schema),
      only: `{"content":[],"structuredContent":${data}}`,
      twice: `{${formatTextContent(data)},"structuredContent":${data}}`,
      near: `{${formatTextContent('{"id":1234567890123456788}')},"structuredContent":{"id":${LONG_NUMBER}}}`,
      latin: `{${formatTextContent('M\xfcller')}}`,
    }
    fixture.configure('config.yaml', { mcpServers: { s: await startRawServer(fixture, results, transport) } })
    assert.deepEqual((await runToolCalls(fixture, ['s_only'], ['s_twice'], ['s_near'], ['s_latin'])).results, [
      data,
      data,
      `{"id":1234567890123456788}\n{"id":${LONG_NUMBER}}`,
      'M[bytes that are not valid UTF-8]ller',
    ])
    const { parameters } = fixture.requests[0].body.tools.find((tool) => tool.function.name === 's_only').function
    assert.deepEqual(parameters.properties.id, { type: 'integer', minimum: 0, description: `(enum: [${LONG_NUMBER}])` })
  })
}

test('a tool list that exceeds its limits is rejected', async (t) => {
  const fixture = await createFixture(t, ['ok'], LOW_MEMORY_ENV)
  const startServerWithTools = (count) =>
    startRawServer(fixture, { 'tools/list': formatToolList(createArray(count, String)) })
  fixture.configure('config.yaml', {
    mcpServers: { many: await startServerWithTools(5001), huge: await startServerWithTools(500_000) },
  })
  const { stderr } = await runToolCalls(fixture)
  assert.match(stderr, /"many" is not available .*5001 tools, and the limit is 5000/)
  assert.match(stderr, /"huge" is not available .*exceeds the limit of 8 MiB/)
})

test('a corrupt cached tool list is refetched', async (t) => {
  const fixture = await createFixture(t)
  const results = { 'tools/list': formatToolList(['t']), t: '{"content":[{"type":"text","text":"ok"}]}' }
  fixture.configure('config.yaml', { mcpServers: { s: await startRawServer(fixture, results) } })
  await runToolCalls(fixture)
  const cacheDirectory = join(fixture.home, '.cache/chat/mcp')
  const file = join(cacheDirectory, readdirSync(cacheDirectory)[0])
  const validListing = JSON.parse(fixture.read(file))
  const invalidOverrides = [{ tools: 3 }, { tools: [null] }, { tools: [{ name: 't' }] }, { failure: {} }]
  for (const corruptContent of [
    Buffer.alloc(4096),
    ...invalidOverrides.map((override) => JSON.stringify({ ...validListing, ...override })),
  ]) {
    writeFileSync(file, corruptContent)
    assert.deepEqual((await runToolCalls(fixture, ['s_t'])).results, ['ok'])
    assert.deepEqual(JSON.parse(fixture.read(file)).tools, validListing.tools)
  }
})

test('an MCP server may send 64 pages and 31 MiB, and unbounded responses are rejected', async (t) => {
  const fixture = await createLowMemoryFixture(t)
  const file = fixture.write(
    'server.cjs',
    `const results = {
      initialize: () => ({ protocolVersion: '2025-06-18', capabilities: { tools: {} }, serverInfo: { name: 's', version: '1' } }),
      'tools/list': ({ cursor = '1' }) => ({
        tools: [{ name: cursor, inputSchema: { type: 'object' } }],
        nextCursor: cursor === process.argv[2] ? undefined : String(Number(cursor) + 1),
      }),
      'tools/call': () => ({ content: [{ type: 'text', text: 'x'.repeat(${31 * MB}) }] }),
    }
    require('node:readline').createInterface({ input: process.stdin }).on('line', (line) => {
      const { id, method, params = {} } = JSON.parse(line)
      if (results[method]) console.log(JSON.stringify({ jsonrpc: '2.0', id, result: results[method](params) }))
    })`,
  )
  const createPaginatedEntry = (lastCursor) => ({
    command: process.execPath,
    args: [file, lastCursor],
    startupTimeout: 45,
  })
  const remoteEntry = { url: await startEndlessServer(t), startupTimeout: 45 }
  fixture.configure('config.yaml', {
    mcpServers: { fits: createPaginatedEntry('64'), endless: createPaginatedEntry('never'), remote: remoteEntry },
  })
  const stderr = await assertToolResults(fixture, [['fits_64', {}, /\[The middle of 32505856 characters is left out/]])
  assert.match(stderr, /"endless" is not available .*\(64\); server pagination did not terminate/)
  assert.match(stderr, /"remote" is not available .*exceeds the limit of 33554432 bytes/)
})
