// The stdio and HTTP transports for MCP messages.
import { setTimeout as sleep } from 'node:timers/promises'
import type { FetchLike, Transport } from '@modelcontextprotocol/client'
import type { Host } from 'pipechat'
import { attempt, limited, MB, type Running } from 'pipechat/kit'
import type { RemoteTarget } from './config.ts'
import { createHostFetch } from './http.ts'
import type { OAuthAccount } from './oauth-account.ts'
import { normalizeResponseLine, parseStdoutMessage } from './responses.ts'
import { createLineReader, decodeWireLine } from './wire.ts'

const MAX_MESSAGE_BYTES = 32 * MB
const STREAM_OPEN_TIMEOUT_MS = 300

export const STREAM_CLOSED_MESSAGE = 'the connection closed before the reply'

export interface TransportHooks {
  /** Called with the size of each received chunk before parsing. If it throws, the chunk is not parsed. */
  countBytes(byteCount: number): void
  /** Called for each stdout line that is not a JSON-RPC message, such as a log line. */
  onUnparsedLine(line: string): void
  /** Closes the connection unconditionally. */
  close(reason: unknown): void
  /** Closes the connection only during negotiation, for errors that no other protocol variant would avoid. */
  closeIfConnecting(reason: unknown): void
  /** Closes the connection only after negotiation. During negotiation, the next protocol variant is tried. */
  closeIfConnected(reason: unknown): void
}

/**
 * The SDK's stdio transport cannot terminate a server's child processes, and starts the server twice to detect its
 * protocol version. This transport does not own `serverProcess`, so a rejected handshake can be retried on it.
 */
export async function createStdioTransport(serverProcess: Running, hooks: TransportHooks): Promise<Transport> {
  const { parseJSONRPCMessage, serializeMessage } = await import('@modelcontextprotocol/client')
  const reader = createLineReader(MAX_MESSAGE_BYTES)

  function onData(chunk: Buffer): void {
    try {
      hooks.countBytes(chunk.length)
      for (const line of reader.add(chunk)) dispatchLine(decodeWireLine(line))
    } catch (error) {
      serverProcess.stdout.off('data', onData)
      hooks.close(error)
    }
  }

  function dispatchLine(line: string): void {
    if (!line.trim()) return
    const message = attempt(() => parseJSONRPCMessage(parseStdoutMessage(line)))
    if (message) transport.onmessage?.(message)
    else hooks.onUnparsedLine(line)
  }

  const transport: Transport = {
    start: async () => void serverProcess.stdout.on('data', onData),
    send: async (message) => void serverProcess.stdin.write(serializeMessage(message)),
    async close() {
      serverProcess.stdout.off('data', onData)
      transport.onclose?.()
    },
  }
  return transport
}

interface HttpTransportOptions {
  useSse: boolean
  account?: OAuthAccount
  hooks: TransportHooks
}

export async function createHttpTransport(
  { url, headers }: RemoteTarget,
  { useSse, account, hooks }: HttpTransportOptions,
  host: Host,
): Promise<Transport> {
  const sdk = await import('@modelcontextprotocol/client')
  const baseFetch = createHostFetch(host, (body) => normalizeResponseStream(body, hooks))
  const fetch: FetchLike = account?.authorize(baseFetch, hooks.closeIfConnecting) ?? baseFetch
  const requestInit = { headers }
  if (useSse) {
    // All responses arrive on one stream. After an error the SDK would reconnect and never receive the pending ones.
    const onerror = (error: Error) =>
      error instanceof sdk.SseError && hooks.closeIfConnected(new Error(STREAM_CLOSED_MESSAGE))
    return Object.assign(new sdk.SSEClientTransport(new URL(url), { requestInit, fetch }), { onerror })
  }

  // After the handshake, the SDK opens a GET stream for server requests. Requests sent before it opens are lost.
  let streamOpenPromise: Promise<unknown> | undefined
  let onStreamOpen = (): void => {}
  const fetchWithStreamHook: FetchLike = (requestUrl, init) =>
    fetch(requestUrl, init).finally(() => init?.method === 'GET' && onStreamOpen())

  const transport: Transport = new sdk.StreamableHTTPClientTransport(new URL(url), {
    requestInit,
    fetch: fetchWithStreamHook,
  })
  const sendMessage = transport.send.bind(transport)
  transport.send = async (message, sendOptions) => {
    if (sdk.isInitializedNotification(message)) {
      streamOpenPromise = new Promise<void>((resolve) => {
        onStreamOpen = resolve
      })
    }
    if (!sdk.isJSONRPCRequest(message)) return sendMessage(message, sendOptions)
    if (streamOpenPromise && message.method === 'tools/call') {
      await Promise.race([streamOpenPromise, sleep(STREAM_OPEN_TIMEOUT_MS, undefined, { ref: false })])
      streamOpenPromise = undefined
    }
    // Fail the request when its stream ends, instead of waiting for the timeout. Ignored after a real response.
    const error = { code: sdk.INTERNAL_ERROR, message: STREAM_CLOSED_MESSAGE }
    const onRequestStreamEnd = () => transport.onmessage?.({ jsonrpc: '2.0', id: message.id, error })
    return sendMessage(message, { onRequestStreamEnd, ...sendOptions })
  }
  return transport
}

async function* normalizeResponseStream(body: AsyncIterable<Buffer>, hooks: TransportHooks): AsyncIterable<Uint8Array> {
  const reader = createLineReader(MAX_MESSAGE_BYTES)
  const normalizeLine = (line: Buffer): string => normalizeResponseLine(decodeWireLine(line))
  const createSizeError = (): Error => new Error(`the response exceeds the limit of ${MAX_MESSAGE_BYTES} bytes`)
  for await (const chunk of limited(body, MAX_MESSAGE_BYTES, createSizeError)) {
    hooks.countBytes(chunk.length)
    const lines = reader.add(chunk)
    if (lines.length > 0) yield Buffer.from(lines.map(normalizeLine).join(''))
  }
  const lastLine = reader.flush()
  // Yielding an empty chunk would make `Response` hang.
  if (lastLine.length > 0) yield Buffer.from(normalizeLine(lastLine))
}
