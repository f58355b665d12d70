// MCP instructions, resources, prompts, elicitation and tool search.

import assert from 'node:assert/strict'
import test from 'node:test'
import { setTimeout as sleep } from 'node:timers/promises'
import { listen } from '../../fixtures/mcp/oauth-server.js'
import { createToolCallReply, waitUntil } from '../../support/fixture.js'
import {
  createMcpFixture,
  createTextContent,
  createToolCallsReply,
  getMcpFixturePath,
  getReferenceServerPath,
  nodePath,
} from '../../support/mcp.js'
import { PNG } from '../../support/samples.js'
import { KEYS } from '../../support/terminal.js'

const EVERYTHING_SERVER_ENTRY = {
  command: nodePath,
  args: [getReferenceServerPath('server-everything'), 'stdio'],
  startupTimeout: 45,
}
const getLastMessageContent = (fixture) => fixture.requests.at(-1).body.messages.at(-1).content
const createArray = (count, createItem) => Array.from({ length: count }, (_, index) => createItem(index))

test("a server's instructions are sent once, and only with its tools", async (t) => {
  const fixture = await createMcpFixture(t)
  fixture.servers({ s: fixture.plain('s', { pages: [['a', 'b']], instructions: 'Always count twice.' }) })
  const countSentInstructions = async (...flags) =>
    (await fixture.go(...flags)) && fixture.requests.at(-1).raw.split('count twice').length - 1
  assert.deepEqual(
    [
      await countSentInstructions(),
      await countSentInstructions('-t', 's_b'),
      await countSentInstructions('-t', 'read'),
    ],
    [1, 1, 0],
  )
})

test('server-everything: resources, templates and prompts', async (t) => {
  const uri = 'demo://resource/dynamic/text/7'
  const fixture = await createMcpFixture(
    t,
    createToolCallsReply(
      ['all_list_resources'],
      ['all_read_resource', { uri }],
      ['all_read_resource', { uri: 'demo://no' }],
    ),
  )
  fixture.servers({ all: EVERYTHING_SERVER_ENTRY })
  await fixture.go()
  const [listResult, readResult, missingResult] = fixture.getToolResults()
  assert.match(listResult, /^demo:\/\/resource\/dynamic\/text\/\{resourceId\}\ttemplate/m)
  assert.match(listResult, /^demo:\/\/resource\/static\/document\/architecture\.md\t/m)
  assert.match(readResult, /Resource 7: /)
  assert.match(missingResult, /^Error: MCP server "all": .*not found$/)
  assert.match((await fixture.run(['/mcp', 'read', 'all', uri])).stdout, /^Resource 7: /)

  fixture.reply = undefined
  assert.equal((await fixture.run(['/all_args-prompt', 'Paris'])).stdout, 'done\n')
  assert.equal(getLastMessageContent(fixture), "What's weather in Paris?")
  await fixture.run(['/all_args-prompt', 'state=New York', 'New', 'York', 'City'])
  assert.equal(getLastMessageContent(fixture), "What's weather in New York City, New York?")
  const { code, stderr } = await fixture.run(['/all_args-prompt', 'state=Texas'])
  assert.equal(code, 2)
  assert.match(stderr, /requires CITY/)
  assert.match((await fixture.run(['/mcp'])).stdout, /^all +ready +\d+ tools, \d+ prompts, resources\n$/)
})

test('resources are paginated, and permission rules match their URIs', async (t) => {
  const createReadCase = (uri) => ['s_mcp_read_resource', { uri }]
  const fixture = await createMcpFixture(
    t,
    createToolCallsReply(
      ['s_list_resources'],
      ['s_list_resources', { cursor: '2' }],
      createReadCase('a://x/open'),
      createReadCase('a://x/open/%2E%2E/closed'),
    ),
  )
  const pages = createArray(3, (page) => ({
    resources: createArray(100, (n) => ({ uri: `a://${page}/${n}`, name: 'n', description: null })),
  }))
  const results = {
    'resources/list': pages,
    'resources/templates/list': { error: { code: -32601, message: 'Method not found' } },
    'resources/read': { contents: [{ uri: 'a://x', text: 'body' }] },
  }
  const serverEntry = fixture.plain('s', {
    pages: [['read_resource']],
    capabilities: { tools: {}, resources: {} },
    results,
  })
  fixture.configure('config.yaml', {
    mcpServers: { s: serverEntry },
    permissions: { deny: ['s_mcp_read_resource(a://x/closed*)'] },
  })
  await fixture.go()
  const [firstBatch, secondBatch, allowedResult, deniedResult] = fixture.getToolResults()
  assert.match(firstBatch, /^a:\/\/1\/99\tn\n\[There are more\. Call again with the cursor "2"\.\]$/m)
  assert.deepEqual([secondBatch.split('\n').length, allowedResult], [100, '[a://x]\nbody'])
  assert.match(deniedResult, /A permission rule denies/)
  assert.equal((await fixture.run(['/mcp', 'resources', 's'])).stdout.trim().split('\n').length, 300)
})

test('a prompt accepts stdin and --each, a user command overrides it, and a failed prompts/list preserves the tools', async (t) => {
  const fixture = await createMcpFixture(t)
  const capabilities = { tools: {}, prompts: {} }
  const audio = { type: 'audio', mimeType: 'audio/wav', data: 'AAAA' }
  const messages = [createTextContent('Review this.'), audio].map((content) => ({ role: 'user', content }))
  const prompts = [{ name: 'review', description: null, arguments: null }, { name: 'mine' }, {}]
  fixture.servers({
    s: fixture.plain('s', { capabilities, results: { 'prompts/list': { prompts }, 'prompts/get': { messages } } }),
    bad: fixture.plain('bad', {
      capabilities,
      results: { 'prompts/list': { error: { code: -32603, message: 'No disk' } } },
    }),
  })
  fixture.configure('tools/mine.js', "export default { command: 's_mine', description: 'Mine', run: () => 'my own' }")
  const { stderr } = await fixture.run(['--yes', '/s_review'], { input: 'the patch' })
  assert.match(getLastMessageContent(fixture), /the patch/)
  assert.match(getLastMessageContent(fixture), /Review this\./)
  assert.match(stderr, /\/s_review contains unsupported audio\/wav content, which is omitted/)
  assert.match(stderr, /"bad" did not list its prompts: .*No disk/)
  assert.deepEqual(fixture.getServerToolNames('bad'), ['bad_echo'])
  assert.equal((await fixture.run(['/s_mine'])).stdout, 'my own\n')
  assert.equal((await fixture.run(['--each', '/s_review'], { input: 'a\nb\n' })).stdout.match(/done/g).length, 2)
})

async function createPromptFixture(t, content) {
  const fixture = await createMcpFixture(t)
  const prompts = [{ name: 'review', arguments: [{ name: 'tone' }, { name: 'code', required: true }] }]
  const results = { 'prompts/list': { prompts }, 'prompts/get': { messages: [{ role: 'user', content }] } }
  fixture.servers({ s: fixture.plain('s', { capabilities: { tools: {}, prompts: {} }, results }) })
  fixture.asked = () =>
    fixture.notes('s').flatMap(({ method, params }) => (method === 'prompts/get' ? params.arguments : []))
  return fixture
}

test("a prompt's image is attached from the shell, with --each and in the REPL", async (t) => {
  const data = PNG.toString('base64')
  const fixture = await createPromptFixture(t, { type: 'image', mimeType: 'image/png', data })
  assert.equal((await fixture.run(['/s_review', 'x'], { input: 'the patch' })).stderr, '')
  await fixture.run(['--each', '/s_review', 'x'], { input: 'a\nb\n' })
  const terminal = await fixture.terminal()
  await terminal.waitFor('/help for commands')
  terminal.type(`/s_review x${KEYS.enter}`)
  await terminal.waitFor('done')
  assert.match(fixture.requests[0].raw, /the patch/)
  assert.deepEqual(
    fixture.requests.map(({ raw }) => raw.includes(`data:image/png;base64,${data}`)),
    [true, true, true, true],
  )
})

test('a prompt argument preserves line breaks, whitespace and quotes', async (t) => {
  const fixture = await createPromptFixture(t, createTextContent('Review.'))
  const code = '  def f():\n    tone=1\n    return "a  b"'
  await fixture.run(['/s_review', 'tone="dry"', code])
  const terminal = await fixture.terminal()
  await terminal.waitFor('/help for commands')
  terminal.type(`\x1b[200~/s_review tone="very dry"\n${code}\x1b[201~`)
  await terminal.waitFor('return')
  terminal.type(`${KEYS.enter}/s_review "a b" say "no"  twice${KEYS.enter}`)
  await terminal.waitFor(/done.*done/s)
  assert.deepEqual(fixture.asked(), [
    { tone: '"dry"', code },
    { tone: 'very dry', code },
    { code: 'a b', tone: 'say "no"  twice' },
  ])
})

test('/mcp reports excluded tools and empty or masked resources, and supports --json', async (t) => {
  const fixture = await createMcpFixture(t)
  const capabilities = { tools: {}, resources: {} }
  const createResults = (resources) => ({
    'resources/list': { resources },
    'resources/templates/list': { resourceTemplates: [] },
    'resources/read': { contents: resources },
  })
  const resources = [{ uri: 'a://b\nc', name: 'n', text: `key=${fixture.env.CHAT_API_KEY}` }]
  fixture.servers({
    s: {
      ...fixture.plain('s', { pages: [['a', 'b']], capabilities, results: createResults(resources) }),
      excludeTools: ['b'],
    },
    none: fixture.plain('none', { capabilities, results: createResults([]) }),
    dead: { command: 'sh', args: ['-c', 'echo trace >&2; exit 1'] },
  })
  const runMcpCommand = (...args) => fixture.run(['/mcp', ...args])
  assert.match(
    (await runMcpCommand()).stdout,
    /^s +ready +1 of 2 tools, resources\n.*\ndead +failed +it exited with code 1\n$/,
  )
  assert.match((await runMcpCommand('resources', 'none')).stderr, /"none" has no resources/)
  assert.match((await runMcpCommand('read', 'none', 'a://b')).stderr, /a:\/\/b is empty/)
  assert.equal((await runMcpCommand('resources', 's', '--json')).stdout, '{"uri":"a://b%0Ac","about":"n"}\n')
  const { stdout, stderr } = await runMcpCommand('read', 's', 'a://b', '--json')
  assert.deepEqual(JSON.parse(stdout), { uri: 'a://b', text: 'key=[redacted CHAT_API_KEY]' })
  assert.match(stderr, /masked, so the output is not an exact copy/)
})

async function createElicitationFixture(t, elicitParams, entry) {
  const fixture = await createMcpFixture(
    t,
    createToolCallReply('s_ask', { message: 'Who \x1b[31mare you?', ...elicitParams }),
  )
  fixture.servers({ s: { command: nodePath, args: [getMcpFixturePath('asking-server.js')], ...entry } })
  /** Each of `steps` is a pair of the expected output and the input to type. */
  fixture.answer = async (...steps) => {
    const terminal = await fixture.terminal(['--yes', 'go'], { rows: 60 })
    for (const [expectedOutput, input] of steps) {
      await terminal.waitFor(expectedOutput)
      await sleep(entry?.timeout ? entry.timeout * 1500 : 0)
      terminal.type(input)
    }
    assert.equal(await terminal.done, 0)
    assert.ok(!terminal.raw.includes('\x1b[31mare'))
    return JSON.parse(fixture.getToolResults()[0])
  }
  return fixture
}

const createFormParams = (properties, required) => ({ requestedSchema: { type: 'object', properties, required } })
const ELICITATION_HEADING = 'The MCP server "s" asks: Who'

test('a form shows the server name, validates each answer and omits empty optional fields', async (t) => {
  const colours = [
    { const: 'r', title: 'Red' },
    { const: 'g', title: 'Green' },
  ]
  const properties = {
    mail: { type: 'string', format: 'email' },
    age: { type: 'integer', minimum: 1 },
    note: { type: 'string' },
    size: { type: 'number' },
    colour: { type: 'string', oneOf: colours },
    others: { type: 'array', items: { anyOf: colours }, default: ['g'] },
    sure: { type: 'boolean', default: true },
  }
  const fixture = await createElicitationFixture(t, createFormParams(properties, ['mail', 'age', 'colour']))
  const { enter, down } = KEYS
  const answer = await fixture.answer(
    [ELICITATION_HEADING, enter],
    ['s: mail', `ada${enter}`],
    ['email', `@example.com${enter}`],
    ['s: age', `36${enter}`],
    ['s: note', enter],
    ['s: size', enter],
    ['Green', down + enter],
    ['s: others', ` ${enter}`],
    ['s: sure', enter],
  )
  const content = { mail: 'ada@example.com', age: 36, colour: 'g', others: ['r', 'g'], sure: true }
  assert.deepEqual(answer, { action: 'accept', content })
})

test('a form can be declined or cancelled, and is declined without a terminal', async (t) => {
  const fixture = await createElicitationFixture(t, createFormParams({ name: { type: 'string' } }))
  assert.deepEqual(await fixture.answer([ELICITATION_HEADING, 'n']), { action: 'decline' })
  assert.deepEqual(await fixture.answer([ELICITATION_HEADING, KEYS.enter], ['s: name', KEYS.escape]), {
    action: 'cancel',
  })
  assert.match(
    (await fixture.go()).stderr,
    /Declined an input request from the MCP server "s", because no terminal is available/,
  )
  assert.deepEqual(fixture.getToolResults(), ['{"action":"decline"}'])
})

test('an invalid elicitation schema is rejected with a one-line error', async (t) => {
  const fixture = await createElicitationFixture(t, createFormParams({ address: { type: 'object' } }))
  await fixture.go()
  assert.match(fixture.getToolResults()[0], /^Error: .*Invalid elicitation request: [^{\n]*$/)
})

test('a URL elicitation prints the URL without opening it, and suspends the request timeout', async (t) => {
  const elicitParams = { mode: 'url', url: 'https://pay.example/order/1' }
  const fixture = await createElicitationFixture(t, elicitParams, { timeout: 1 })
  assert.deepEqual(await fixture.answer([/^https:\/\/pay\.example\/order\/1$.*Have you done so/ms, 'y']), {
    action: 'accept',
  })
})

test('elicitation works with server-everything on the legacy protocol', async (t) => {
  const fixture = await createMcpFixture(t, createToolCallReply('all_trigger-elicitation-request'))
  fixture.servers({ all: EVERYTHING_SERVER_ENTRY })
  const terminal = await fixture.terminal(['--yes', 'go'])
  await terminal.waitFor('The MCP server "all" asks')
  terminal.type('n')
  await terminal.done
  assert.match(fixture.getToolResults()[0], /declined/)
})

for (const [serverCount, count] of [
  [1, 300],
  [12, 25],
]) {
  test(`${serverCount} × ${count} tools add under 4 KB, and each can be found and called`, async (t) => {
    const fixture = await createMcpFixture(t)
    await fixture.go()
    const baselineLength = fixture.requests[0].raw.length
    const createEntry = (n) => [
      `s${n}`,
      { ...fixture.plain(`s${n}`, { count, instructions: 'Be brief. '.repeat(200) }), startupTimeout: 45 },
    ]
    fixture.servers(Object.fromEntries(createArray(serverCount, createEntry)))
    const lastToolName = `s${serverCount - 1}_tool${count - 1}`
    fixture.reply = createToolCallsReply(
      ['mcp-search', { query: `s${serverCount - 1} topic${count - 1}` }],
      ['mcp-search', { query: lastToolName }],
      ['mcp-search'],
      ['mcp-call', { name: lastToolName, arguments: { size: '3' } }],
      ['mcp-call', { name: lastToolName, arguments: { size: 'big' } }],
      ['mcp-call', { name: 'bash', arguments: { command: 'true' } }],
    )
    await fixture.go()
    const [, firstRequest, secondRequest] = fixture.requests
    assert.ok(firstRequest.raw.length - baselineLength < 4000, `${firstRequest.raw.length - baselineLength} bytes`)
    assert.deepEqual(secondRequest.body.tools, firstRequest.body.tools)
    const [keywordResult, nameResult, nameListResult, callResult, invalidResult, unknownToolResult] =
      fixture.getToolResults()
    assert.equal(JSON.parse(keywordResult.split('\n')[0]).name, lastToolName)
    assert.equal((keywordResult + nameResult).split(`Instructions of the MCP server "s${serverCount - 1}"`).length, 2)
    assert.deepEqual(JSON.parse(nameResult.split('\n')[0]).parameters.properties, { size: { type: 'integer' } })
    assert.deepEqual([nameListResult.split('\n').length, callResult], [300, `called tool${count - 1}`])
    assert.match(invalidResult, /^Error: Invalid arguments/)
    assert.match(unknownToolResult, /^Error: MCP tool "bash" not found/)
  })
}

test('with tool search, permission rules and -t use the actual tool names', async (t) => {
  const createForwardedCall = (name) => ['mcp-call', { name }]
  const fixture = await createMcpFixture(
    t,
    createToolCallsReply(['mcp-search'], createForwardedCall('s_tool1'), createForwardedCall('s_tool2')),
  )
  fixture.configure('config.yaml', {
    mcpServers: { s: fixture.plain('s', { count: 300 }) },
    permissions: { deny: ['s_tool2'] },
  })
  await fixture.run(['--allow', 's_tool1', 'go'])
  assert.deepEqual(fixture.getToolResults().slice(0, 2), ['s_tool1', 'called tool1'])
  assert.match(fixture.getToolResults()[2], /^Error: /)

  fixture.reply = createToolCallsReply(createForwardedCall('s_tool3'))
  const approvalRun = await fixture.run(['-t', 's_*', 'go'])
  assert.equal(approvalRun.code, 5)
  assert.match(approvalRun.stderr, /needs approval.*s_tool3/)
  fixture.reply = createToolCallReply('s_tool7')
  await fixture.go('-t', 's_tool7')
  assert.deepEqual([fixture.getToolNames(-1), fixture.getToolResults()], [['s_tool7'], ['called tool7']])
  const toolCalls = fixture.notes('s').filter(({ method }) => method === 'tools/call')
  assert.deepEqual(
    toolCalls.map(({ params }) => params.name),
    ['tool1', 'tool7'],
  )
})

test('a call is not retried after a connection failure, and a JSON-RPC error has a known outcome', async (t) => {
  const fixture = await createMcpFixture(t, createToolCallsReply(['s_refuse'], ['s_drop'], ['s_gateway']))
  const calledNames = []
  const url = await listen(t, ({ socket }, body) => {
    const { id, method, params } = JSON.parse(body || '{}')
    const createResponse = (outcome) => [200, { jsonrpc: '2.0', id, ...outcome }]
    const serverInfo = { name: 's', version: '1' }
    if (method === 'initialize')
      return createResponse({ result: { protocolVersion: '2025-06-18', capabilities: { tools: {} }, serverInfo } })
    if (method === 'tools/list')
      return createResponse({ result: { tools: ['refuse', 'drop', 'gateway'].map((name) => ({ name })) } })
    if (method !== 'tools/call') return [method?.startsWith('notifications') ? 202 : 405, {}]
    calledNames.push(params.name)
    if (params.name === 'drop') socket.destroy()
    return params.name === 'gateway' ? [504, {}] : createResponse({ error: { code: -32602, message: 'No' } })
  })
  fixture.servers({ s: { url } })
  await fixture.go()
  assert.deepEqual(calledNames, ['refuse', 'drop', 'gateway'])
  assert.deepEqual(
    fixture.getToolResults().map((result) => result.includes('outcome is unknown')),
    [false, true, true],
  )
})

test('the outcome is unknown when an HTTP+SSE server exits during a call', async (t) => {
  const fixture = await createMcpFixture(
    t,
    createToolCallReply('all_trigger-long-running-operation', { duration: 100, steps: 1000 }),
  )
  const server = fixture.start(
    ['--require', getMcpFixturePath('loopback.cjs'), getReferenceServerPath('server-everything'), 'sse'],
    {
      command: [nodePath],
    },
  )
  const [, port] = await waitUntil(() => server.stdout.match(/port (\d+)/))
  fixture.servers({ all: { url: `http://127.0.0.1:${port}/sse`, startupTimeout: 45 } })
  const terminal = await fixture.terminal(['--yes', 'go'])
  await terminal.waitFor('/1000')
  server.child.kill('SIGKILL')
  await terminal.waitFor('done')
  assert.match(fixture.getToolResults()[0], /closed before the reply\nThe outcome is unknown/)
})
