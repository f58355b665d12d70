// Manages the lifecycle of one connection to an MCP server.
import { setTimeout as sleep } from 'node:timers/promises'
import type { Client, StreamableHTTPClientTransport, Transport } from '@modelcontextprotocol/client'
import type { Host } from 'pipechat'
import { type Running, startOf, startProgram } from 'pipechat/kit'
import { type ClientListener, createMcpClient } from './client.ts'
import type { ServerConfig, StdioTarget } from './config.ts'
import type { OAuthAccount } from './oauth-account.ts'
import { createHttpTransport, createStdioTransport, type TransportHooks } from './transports.ts'

const CLOSE_TIMEOUT_MS = 500
const MAX_UNPARSED_BYTES = 500

/** Proxy and CA variables that a server such as `npx …` must inherit to connect from a corporate network. */
const NETWORK_VARIABLES = [
  ...['HTTPS_PROXY', 'HTTP_PROXY', 'ALL_PROXY', 'NO_PROXY'].flatMap((name) => [name, name.toLowerCase()]),
  ...['SSL_CERT_FILE', 'SSL_CERT_DIR', 'REQUESTS_CA_BUNDLE', 'CURL_CA_BUNDLE', 'PIP_CERT', 'GIT_SSL_CAINFO'],
  ...['NODE_EXTRA_CA_CERTS', 'NODE_USE_SYSTEM_CA', 'NODE_USE_ENV_PROXY', 'UV_NATIVE_TLS', 'DENO_CERT'],
]

/** A variable in `program.env` takes precedence over the inherited one, compared case-insensitively. */
function addNetworkVariables(program: StdioTarget): StdioTarget {
  const configuredNames = Object.keys(program.env).map((name) => name.toUpperCase())
  const inheritedNames = NETWORK_VARIABLES.filter((name) => !configuredNames.includes(name.toUpperCase()))
  return {
    ...program,
    env: { ...Object.fromEntries(inheritedNames.map((name) => [name, process.env[name]])), ...program.env },
  }
}

/** `legacy` has the initialize handshake, `modern` is stateless, and `sse` is `legacy` over the HTTP+SSE transport. */
export const PROTOCOL_VARIANTS = ['legacy', 'modern', 'sse'] as const
export type ProtocolVariant = (typeof PROTOCOL_VARIANTS)[number]

export interface McpConnection {
  /** Runs `operation` once connected. Rejects with the close reason as soon as the connection closes. */
  withClient<Result>(operation: (client: Client) => Promise<Result>): Promise<Result>
  /** Closes the connection with `reason` if more than `maxBytes` are received while `operation` runs. */
  withByteLimit<Result>(maxBytes: number, reason: Error, operation: () => Promise<Result>): Promise<Result>
  isOpen(): boolean
  getProtocolVariant(): ProtocolVariant | undefined
  /** Whether an HTTP server has assigned a session ID. */
  hasSession(): boolean
  takeStderr(): string
  /** Returns and clears the last stdout line that was not JSON-RPC, truncated. It may explain a missing response. */
  takeUnparsedLine(): string
  close(reason?: unknown): Promise<void>
}

interface ConnectOptions {
  /** The protocol variant of the last successful connection. */
  cachedVariant?: ProtocolVariant
  account?: OAuthAccount
  listener: ClientListener
}

export function connectToServer(
  { target }: ServerConfig,
  { cachedVariant, account, listener }: ConnectOptions,
  host: Host,
): McpConnection {
  let serverProcess: Running | undefined
  let transport: Transport | undefined
  let protocolVariant: ProtocolVariant | undefined
  let closePromise: Promise<void> | undefined
  const { promise: closedRejection, reject: rejectPending } = Promise.withResolvers<never>()
  closedRejection.catch(() => {})

  let unparsedLine = ''
  let byteBudget: { remainingBytes: number; reason: Error } | undefined
  const transportHooks: TransportHooks = {
    countBytes,
    close: closeConnection,
    onUnparsedLine(line) {
      unparsedLine = startOf(host.mask(line.trim()), MAX_UNPARSED_BYTES)
    },
    closeIfConnecting(reason) {
      if (!protocolVariant) void closeConnection(reason)
    },
    closeIfConnected(reason) {
      if (protocolVariant) void closeConnection(reason)
    },
  }

  const startPromise = startServerProcess()
  const clientPromise = startPromise.then(negotiateProtocol)
  clientPromise.catch(closeConnection)

  async function startServerProcess(): Promise<void> {
    if ('url' in target) return
    serverProcess = await startProgram(addNetworkVariables(target), host.mask)
    void serverProcess.ended.then((failure) => closeConnection(new Error(`it ${failure ?? 'exited'}`)))
  }

  async function negotiateProtocol(): Promise<Client> {
    // On stdio, try `legacy` first: older servers may ignore the `modern` probe or crash on it.
    const defaultVariants: ProtocolVariant[] = 'url' in target ? ['modern', 'legacy', 'sse'] : ['legacy', 'modern']
    const preferredVariant = cachedVariant ?? ('url' in target && target.sse ? 'sse' : undefined)
    const errors: unknown[] = []
    for (const variant of new Set(preferredVariant ? [preferredVariant, ...defaultVariants] : defaultVariants)) {
      try {
        return await Promise.race([closedRejection, performHandshake(variant)])
      } catch (error) {
        errors.push(error)
        if (closePromise) break
        await transport?.close()
      }
    }
    throw errors[0]
  }

  async function performHandshake(variant: ProtocolVariant): Promise<Client> {
    transport =
      'url' in target
        ? await createHttpTransport(target, { useSse: variant === 'sse', account, hooks: transportHooks }, host)
        : await createStdioTransport(serverProcess as Running, transportHooks)
    const client = await createMcpClient(variant === 'modern' ? 'auto' : 'legacy', listener)
    if (closePromise) return closedRejection
    // The caller enforces the timeout, so the SDK's is set to 24 hours.
    await client.connect(transport, { timeout: 86_400_000 })
    protocolVariant = variant === 'sse' ? variant : client.getProtocolEra()
    return client
  }

  function takeUnparsedLine(): string {
    const line = unparsedLine
    unparsedLine = ''
    return line
  }

  function countBytes(byteCount: number): void {
    if (!byteBudget) return
    byteBudget.remainingBytes -= byteCount
    if (byteBudget.remainingBytes >= 0) return
    void closeConnection(byteBudget.reason)
    throw byteBudget.reason
  }

  async function withByteLimit<Result>(
    byteCount: number,
    reason: Error,
    operation: () => Promise<Result>,
  ): Promise<Result> {
    byteBudget = { remainingBytes: byteCount, reason }
    try {
      return await operation()
    } finally {
      byteBudget = undefined
    }
  }

  function closeConnection(reason: unknown = new Error('the connection was closed')): Promise<void> {
    rejectPending(reason)
    closePromise ??= releaseResources()
    return closePromise
  }

  async function releaseResources(): Promise<void> {
    await startPromise.catch(() => {})
    serverProcess?.stdin.end()
    const sessionTransport = transport as Partial<StreamableHTTPClientTransport> | undefined
    const gracefulShutdown = serverProcess?.ended ?? sessionTransport?.terminateSession?.().catch(() => {})
    await Promise.race([gracefulShutdown, sleep(CLOSE_TIMEOUT_MS, undefined, { ref: false })])
    await Promise.all([serverProcess?.stop(), transport?.close()])
  }

  return {
    withClient: (operation) => Promise.race([closedRejection, clientPromise.then(operation)]),
    withByteLimit,
    isOpen: () => !closePromise,
    getProtocolVariant: () => protocolVariant,
    hasSession: () => transport?.sessionId !== undefined,
    takeStderr: () => serverProcess?.takeStderr() ?? '',
    takeUnparsedLine,
    close: closeConnection,
  }
}
