import assert from 'node:assert/strict'
import { once } from 'node:events'
import { readdirSync } from 'node:fs'
import { createServer } from 'node:http'
import { join } from 'node:path'
import { createToolCallReply, projectRoot, waitUntil } from './fixture.js'

/** Creates a script that calls the tool after each user message, and answers after the tool result. */
export const createCallScript =
  (name, args) =>
  ({ body }) =>
    body.messages.at(-1).role === 'user' ? createToolCallReply(name, args) : 'ok'

export const createBashCase = (command, timeout) => ['bash', { command, timeout }]

export const writeScriptTool = (fixture, name, body, header = '') =>
  fixture.configure(`tools/${name}.sh`, `#!/bin/sh\n# ---\n# description: x\n${header}# ---\n${body}\n`, {
    mode: 0o755,
  })

/** Runs `calls` as one batch of tool calls. */
export async function runToolCalls(fixture, ...calls) {
  const reply = { calls: calls.map(([name, args = {}]) => ({ name, args })) }
  const firstRequestIndex = fixture.requests.length
  fixture.provider.script = (_, index) => (index === firstRequestIndex && calls.length > 0 ? reply : 'done')
  const { code, stderr } = await fixture.run(['--yes', 'go'])
  assert.equal(code, 0, stderr)
  return { results: fixture.getToolResults(), stderr }
}

export async function servePage(t, headers, body) {
  const server = createServer((_, response) => response.writeHead(200, headers).end(body))
  await once(server.listen(0, '127.0.0.1'), 'listening')
  t.after(() => server.close().closeAllConnections())
  return ['web_fetch', { url: `http://127.0.0.1:${server.address().port}/` }]
}

/** Returns the config entry of an MCP server that responds with `results`, keyed by method or tool name. */
export async function startRawServer(fixture, results, transport = 'stdio') {
  const file = fixture.write(`results-${readdirSync(fixture.cwd).length}.json`, JSON.stringify(results))
  const args = [join(projectRoot, 'test/fixtures/mcp/raw-server.js'), file, transport]
  if (transport === 'stdio') return { command: process.execPath, args, startupTimeout: 45 }
  const server = fixture.start(args, { command: [process.execPath] })
  const [, port] = await waitUntil(() => server.stdout.match(/port (\d+)/))
  return { url: `http://127.0.0.1:${port}/mcp`, startupTimeout: 20 }
}

export const formatToolList = (names, schema = '{"type":"object"}') =>
  `{"tools":[${names.map((name) => `{"name":"${name}","inputSchema":${schema}}`)}]}`
