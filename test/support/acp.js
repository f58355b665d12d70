// A scripted editor that talks to `chat --acp` in raw JSON-RPC, and checks every message against the SDK's schema.
import assert from 'node:assert/strict'
import { readFileSync } from 'node:fs'
import { join } from 'node:path'
import { createInterface } from 'node:readline'
import { Validator } from '@cfworker/json-schema'
import { projectRoot, waitUntil } from './fixture.js'

const schemaPath = join(projectRoot, 'node_modules/@agentclientprotocol/sdk/schema/v1/schema.json')
const { $defs } = JSON.parse(readFileSync(schemaPath, 'utf8'))
const validators = new Map()

/** `suffix` selects the method's parameters or its response. */
function assertMatchesSchema(method, suffix, value) {
  const name = Object.keys($defs).find((key) => $defs[key]['x-method'] === method && suffix.test(key))
  const validator = validators.getOrInsertComputed(name, () => new Validator({ $ref: `#/$defs/${name}`, $defs }))
  assert.ok(validator.validate(value).valid, `Invalid ${name}: ${JSON.stringify(value).slice(0, 500)}`)
}

export const selectOption = (optionId) => ({ outcome: { outcome: 'selected', optionId } })

/** `handlers` maps a client method to a function of its parameters. Tests may change `editor.handlers`. */
export async function startEditor(fixture, { args = [], capabilities = {}, name = 'test', handlers = {} } = {}) {
  const server = fixture.start(['--acp', ...args], { input: null })
  const pendingRequests = new Map()
  const messages = []
  let nextId = 0
  const send = (message) => server.child.stdin.write(`${JSON.stringify({ jsonrpc: '2.0', ...message })}\n`)

  createInterface({ input: server.child.stdout }).on('line', async (line) => {
    const message = JSON.parse(line)
    const { id, method, params } = message
    messages.push(message)
    if (!method) return pendingRequests.get(id)?.(message)
    assertMatchesSchema(method, /(Request|Notification)$/, params)
    if (id === undefined) return
    try {
      send({ id, result: await editor.handlers[method](params) })
    } catch (error) {
      send({ id, error: { code: -32603, message: error.message } })
    }
  })

  const editor = {
    server,
    messages,
    handlers,
    notify: (method, params) => send({ method, params }),
    /** Rejects with the error's `code` and `message`. */
    async request(method, params) {
      const { promise, resolve } = Promise.withResolvers()
      pendingRequests.set(nextId, resolve)
      send({ id: nextId++, method, params })
      const { result, error } = await promise
      if (error) throw Object.assign(new Error(error.message), error)
      assertMatchesSchema(method, /Response$/, result)
      return result
    },
    getUpdates: (type) =>
      messages.flatMap(({ params }) => (params?.update?.sessionUpdate === type ? params.update : [])),
    getRequests: (method) => messages.flatMap((message) => (message.method === method ? message.params : [])),
    getText: (type = 'agent_message_chunk') =>
      editor
        .getUpdates(type)
        .map(({ content }) => content.text)
        .join(''),
    waitForUpdate: (type) => waitUntil(() => editor.getUpdates(type).at(-1)),
    /** Sends `method`, which opens a session, and returns a handle for that session. */
    async openSession(params = {}, method = 'session/new') {
      const response = await editor.request(method, { cwd: fixture.cwd, mcpServers: [], ...params })
      const sessionId = response.sessionId ?? params.sessionId
      const toBlock = (block) => (typeof block === 'string' ? { type: 'text', text: block } : block)
      return {
        sessionId,
        configOptions: response.configOptions,
        prompt: async (...blocks) =>
          (await editor.request('session/prompt', { sessionId, prompt: blocks.map(toBlock) })).stopReason,
        configure: (configId, value) => editor.request('session/set_config_option', { sessionId, configId, value }),
        cancel: () => editor.notify('session/cancel', { sessionId }),
        close: () => editor.request('session/close', { sessionId }),
      }
    },
  }
  editor.agent = await editor.request('initialize', {
    protocolVersion: 2,
    clientCapabilities: capabilities,
    clientInfo: { name, version: '1' },
  })
  return editor
}
