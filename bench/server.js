// A low-overhead mock provider on loopback: each reply is encoded once, and requests are not parsed.
import { once } from 'node:events'
import { createServer } from 'node:http'
import { connect, createServer as createRelay } from 'node:net'
import { createServer as createTlsServer } from 'node:tls'
import { encodeReply } from '../test/support/wire.js'

const API_BY_PATH_SEGMENT = { completions: 'chat', responses: 'responses', messages: 'anthropic' }
const chunkFields = { id: 'chatcmpl-mock', object: 'chat.completion.chunk', created: 1700000000, model: 'mock' }
const streamCaches = { chat: new WeakMap(), responses: new WeakMap(), anthropic: new WeakMap() }

/** Encodes one HTTP chunk per event, as real servers do. */
export function encodeStream(reply, api = 'chat', index = 0) {
  const streamCache = streamCaches[api]
  if (streamCache.has(reply)) return streamCache.get(reply)
  const frames = encodeReply(api, reply, index).events.map((event) => {
    const data = event === '[DONE]' ? event : JSON.stringify(api === 'chat' ? { ...chunkFields, ...event } : event)
    const text = `${event.type ? `event: ${event.type}\n` : ''}data: ${data}\n\n`
    return `${Buffer.byteLength(text).toString(16)}\r\n${text}\r\n`
  })
  streamCache.set(reply, Buffer.from(frames.join('')))
  return streamCache.get(reply)
}

const listenOnLoopback = async (server) =>
  (await once(server.listen(0, '127.0.0.1'), 'listening')) && server.address().port

/** Starts a TLS proxy for `port` with `roundTrip` ms of latency. Connecting takes one round trip, as in TCP. */
async function startTlsRelay(port, { key, cert, roundTrip }, servers) {
  const configureSocket = (socket) => socket.setNoDelay().on('error', () => {})
  const tlsServer = createTlsServer({ key, cert }, (socket) =>
    configureSocket(socket)
      .pipe(configureSocket(connect(port, '127.0.0.1')))
      .pipe(socket),
  )
  const tlsPort = await listenOnLoopback(tlsServer)
  const forwardWithLatency = (source, destination) =>
    source
      .on('data', (data) => setTimeout(() => destination.write(data), roundTrip / 2))
      .on('close', () => setTimeout(() => destination.destroy(), roundTrip))
  const relayServer = createRelay((clientSocket) => {
    configureSocket(clientSocket)
    setTimeout(() => {
      const upstreamSocket = configureSocket(connect(tlsPort, '127.0.0.1'))
      forwardWithLatency(clientSocket, upstreamSocket)
      forwardWithLatency(upstreamSocket, clientSocket)
    }, roundTrip)
  })
  servers.push(tlsServer, relayServer)
  return `https://127.0.0.1:${await listenOnLoopback(relayServer)}/v1`
}

/** Rewrites the calls of `reply` for a program whose tools have other names or arguments. */
export const convertCalls = (reply, convertCall) =>
  convertCall && reply.calls ? { ...reply, calls: reply.calls.map(convertCall) } : reply

/** `reply` is called with (index, body). Only the first and last request bodies are retained. */
export async function startServer({ reply, tls, convertCall }) {
  const requestStats = { count: 0, connections: 0 }
  const server = createServer((request, response) => {
    const chunks = []
    request.on('data', (chunk) => chunks.push(chunk))
    request.on('end', () => {
      const api = API_BY_PATH_SEGMENT[request.url.split('/').at(-1)]
      if (!api) return response.writeHead(404).end()
      requestStats.last = Buffer.concat(chunks)
      requestStats.first ??= requestStats.last
      const index = requestStats.count++
      const scriptedReply = convertCalls(reply(index, requestStats.last), convertCall)
      const sendResponse = () => {
        if (!requestStats.last.includes('"stream":true') && !requestStats.last.includes('"stream": true')) {
          const { whole } = encodeReply(api, scriptedReply, index)
          return response
            .writeHead(200, { 'content-type': 'application/json' })
            .end(JSON.stringify({ ...chunkFields, ...whole }))
        }
        response.writeHead(200, { 'content-type': 'text/event-stream', 'transfer-encoding': 'chunked' }).flushHeaders()
        response.socket?.write(encodeStream(scriptedReply, api, index))
        response.end()
      }
      if (scriptedReply.delay) setTimeout(sendResponse, scriptedReply.delay)
      else sendResponse()
    })
  })
  server.keepAliveTimeout = 0
  server.on('connection', () => requestStats.connections++)
  const port = await listenOnLoopback(server)
  const servers = [server]
  const url = tls ? await startTlsRelay(port, tls, servers) : `http://127.0.0.1:${port}/v1`
  const closeServers = () => {
    for (const activeServer of servers) activeServer.close()
    server.closeAllConnections()
  }
  return { url, seen: requestStats, close: closeServers }
}
