// A scripted mock provider on loopback. It implements all three protocols and rejects invalid requests.
import { once } from 'node:events'
import { createServer } from 'node:http'
import { setTimeout as sleep } from 'node:timers/promises'
import { validateRequest } from './request-validation.js'
import { encodeReply } from './wire.js'

const API_BY_PATH = { completions: 'chat', responses: 'responses', messages: 'anthropic' }

/** Creates a reply with one tool call. */
export const createToolCallReply = (name, args = {}) => ({ calls: [{ name, args }] })

/**
 * `script` is an array of replies (the last one repeats) or a function of (request, index). A reply is a string or:
 *   text, reasoning, calls: [{ name, args, id? }], finish: 'length' | 'refusal', usage: { input, output, cached }
 *   events: raw stream events · status, body, headers: a non-streaming HTTP response
 *   pieces: characters per delta · pause: ms between events · delay: ms before the reply · after: a promise to await
 *   cut: truncate the stream after this many events · hang: leave the connection open afterwards
 * `provider.route(incomingMessage, response)` may serve other paths, for which it returns a promise.
 */
export async function startProvider(script) {
  const requests = []
  const sockets = []
  const provider = { requests, sockets, script }

  async function handleRequest(incomingMessage, response) {
    const raw = Buffer.concat(await incomingMessage.toArray()).toString()
    const api = API_BY_PATH[new URL(incomingMessage.url, 'http://x').pathname.split('/').at(-1)]
    const request = {
      api,
      url: incomingMessage.url,
      headers: incomingMessage.headers,
      raw,
      body: raw ? JSON.parse(raw) : undefined,
    }
    const index = requests.push(request) - 1
    const { script } = provider
    request.fault = api && validateRequest(api, request.body)
    const scriptedReply = typeof script === 'function' ? await script(request, index) : (script[index] ?? script.at(-1))
    let reply = typeof scriptedReply === 'string' ? { text: scriptedReply } : scriptedReply
    if (request.fault) reply = { status: 400, body: { error: { message: request.fault } } }
    if (reply.delay) await sleep(reply.delay)
    await reply.after
    if (reply.status) return sendHttpResponse(response, reply.status, reply.body, reply.headers)

    const { events, whole: responseBody } = reply.events ? reply : encodeReply(api, reply, index)
    if (!request.body.stream) return sendHttpResponse(response, 200, responseBody)
    response.writeHead(200, { 'content-type': 'text/event-stream' }).flushHeaders()
    for (const event of events.slice(0, reply.cut)) {
      const name = event.type ? `event: ${event.type}\n` : ''
      response.write(`${name}data: ${typeof event === 'string' ? event : JSON.stringify(event)}\n\n`)
      if (reply.pause) await sleep(reply.pause)
    }
    if (!reply.hang) response.end()
  }

  const server = createServer((incomingMessage, response) =>
    (provider.route?.(incomingMessage, response) ?? handleRequest(incomingMessage, response)).catch((error) => {
      // ECONNRESET is expected when a test kills the client.
      if (error.code !== 'ECONNRESET') throw error
    }),
  )
  server.on('connection', (socket) => sockets.push(socket))
  await once(server.listen(0, '127.0.0.1'), 'listening')
  provider.url = `http://127.0.0.1:${server.address().port}/v1`
  provider.close = () => server.close().closeAllConnections()
  return provider
}

function sendHttpResponse(response, status, body = '', headers = {}) {
  const isText = typeof body === 'string'
  response.writeHead(status, { 'content-type': isText ? 'text/html' : 'application/json', ...headers })
  response.end(isText ? body : JSON.stringify(body))
}
