// MCP responses that violate the protocol or declare the wrong MIME type.

import assert from 'node:assert/strict'
import test from 'node:test'
import { listen } from '../../fixtures/mcp/oauth-server.js'
import {
  createMcpFixture,
  createTextContent,
  createToolCallsReply,
  getMcpFixturePath,
  nodePath,
} from '../../support/mcp.js'
import { PNG } from '../../support/samples.js'

const TEXT_RESULT_JSON = '{"content":[{"type":"text","text":"hi"}]}'
const UNKNOWN_OUTCOME_PATTERN = /cannot be read: .*\nThe outcome is unknown/
const createBlobResult = (bytes, mimeType) => ({
  content: [{ type: 'resource', resource: { uri: 'a://b', mimeType, blob: bytes.toString('base64') } }],
})

function assertResults(fixture, cases) {
  const results = fixture.getToolResults()
  for (const [index, [, expected]] of cases.entries()) {
    if (typeof expected === 'string') assert.equal(results[index], expected)
    else assert.match(results[index], expected)
  }
}

async function createRawServerEntry(fixture, results, transport) {
  const tools = Object.keys(results).map((name) => ({ name }))
  const file = fixture.write('results.json', JSON.stringify({ 'tools/list': JSON.stringify({ tools }), ...results }))
  const args = [getMcpFixturePath('raw-server.js'), file, transport]
  return transport === 'stdio' ? { command: nodePath, args } : { url: await fixture.listen(args) }
}

for (const transport of ['stdio', 'json', 'events']) {
  test(`${transport}: a nonconforming JSON-RPC response is parsed instead of timing out`, async (t) => {
    const cases = [
      [`${TEXT_RESULT_JSON},"error":null`, 'hi'],
      [`${TEXT_RESULT_JSON},"took":3`, 'hi'],
      [`${TEXT_RESULT_JSON.slice(0, -1)},"_meta":null}`, 'hi'],
      ['null', '(no output)'],
      ['null,"error":"boom"', 'Error: MCP server "s": boom'],
      ['null,"error":{"code":"E1","message":"boom"}', 'Error: MCP server "s": boom'],
      ['[1,2]', UNKNOWN_OUTCOME_PATTERN],
      ...(transport === 'stdio' ? [['{"mean":NaN}', UNKNOWN_OUTCOME_PATTERN]] : []),
    ]
    const fixture = await createMcpFixture(t, createToolCallsReply(...cases.map((_, index) => [`s_t${index}`])))
    const results = Object.fromEntries(cases.map(([result], index) => [`t${index}`, result]))
    fixture.servers({
      s: { ...(await createRawServerEntry(fixture, results, transport)), startupTimeout: 45, timeout: 10 },
    })
    await fixture.go()
    assertResults(fixture, cases)
  })
}

test('stdout may start with a BOM, and other unparsed output is reported on a timeout', async (t) => {
  const fixture = await createMcpFixture(t, createToolCallsReply(['marked_echo']))
  const createEntryWithPrefix = (stdoutPrefix) => {
    const { command, args } = fixture.plain('s')
    return { command: 'sh', args: ['-c', `printf '${stdoutPrefix}'; exec "$0" "$@"`, command, ...args] }
  }
  fixture.servers({
    marked: { ...createEntryWithPrefix('\\357\\273\\277'), startupTimeout: 45 },
    chatty: { ...createEntryWithPrefix('Loading...'), startupTimeout: 3 },
  })
  const { stderr } = await fixture.go()
  assert.deepEqual(fixture.getToolResults(), ['called echo'])
  assert.match(stderr, /timed out after 3 s with no response\nExpected JSON-RPC on stdout, but received: Loading\.\.\./)
})

test('a malformed part of a result is preserved and does not affect other parts', async (t) => {
  const cases = [
    [
      {
        content: [{ ...createTextContent('hi'), annotations: null }],
        isError: null,
        structuredContent: null,
        meta: null,
      },
      'hi',
    ],
    [{ content: [createTextContent('hi'), { type: 'json', data: 'abcd' }] }, 'hi\n{"type":"json","data":"abcd"}'],
    [{ content: null, structuredContent: { a: 1 } }, '{"a":1}'],
    [{ content: 'hi', resultType: 'complete' }, 'hi'],
    [{ toolResult: [1, 2] }, '{"toolResult":[1,2]}'],
    [createBlobResult(Buffer.from('a: 1'), 'application/yaml'), '[a://b]\na: 1'],
    [createBlobResult(Buffer.from('no label')), '[a://b]\nno label'],
    [createBlobResult(Buffer.from('\ufeffMüller', 'utf16le'), 'text/plain'), '[a://b]\nMüller'],
    [createBlobResult(Buffer.from('M\xfcller', 'latin1'), 'text/plain'), /not valid UTF-8/],
    [
      createBlobResult(Buffer.alloc(3), 'image/png'),
      '[a://b: 3 bytes of application/octet-stream, which cannot be shown]',
    ],
  ]
  const fixture = await createMcpFixture(t, createToolCallsReply(...cases.map(([result]) => ['s_echo', { result }])))
  fixture.servers({ s: fixture.plain('s') })
  await fixture.go()
  assertResults(fixture, cases)
  assert.doesNotMatch(fixture.requests.at(-1).raw, /image_url/)
})

test('the MIME type of an image is detected from its bytes', async (t) => {
  const data = PNG.toString('base64')
  const content = [
    { type: 'image', mimeType: 'image/jpeg', data },
    { type: 'image', mimeType: 'image/jpg', data: `data:image/jpg;base64,${data}` },
    ...createBlobResult(PNG).content,
  ]
  const fixture = await createMcpFixture(t, createToolCallsReply(['s_echo', { result: { content } }]))
  fixture.servers({ s: fixture.plain('s') })
  await fixture.go()
  const imageUrls = fixture.requests
    .at(-1)
    .body.messages.at(-1)
    .content.flatMap((part) => part.image_url?.url ?? [])
  assert.deepEqual(imageUrls, Array(3).fill(`data:image/png;base64,${data}`))
})

test('a call that fails with HTTP 400 or 404 is not retried without a session', async (t) => {
  const fixture = await createMcpFixture(t, createToolCallsReply(['s_400'], ['s_404']))
  const calledNames = []
  const url = await listen(t, (_, body) => {
    const { id, method, params } = JSON.parse(body || '{}')
    const result = {
      initialize: {
        protocolVersion: '2025-06-18',
        capabilities: { tools: {} },
        serverInfo: { name: 's', version: '1' },
      },
      'tools/list': { tools: [{ name: '400' }, { name: '404' }] },
    }[method]
    if (result) return [200, { jsonrpc: '2.0', id, result }]
    if (method === 'tools/call') calledNames.push(params.name)
    return [Number(params?.name ?? (id === undefined ? 202 : 405)), {}]
  })
  fixture.servers({ s: { url } })
  await fixture.go()
  assert.deepEqual(calledNames, ['400', '404'])
})
