// A configured MCP server: its capability listing and requests. The server is started lazily.
import { setImmediate } from 'node:timers/promises'
import type { Client, Progress, RequestOptions } from '@modelcontextprotocol/client'
import type { Context, Host } from 'pipechat'
import { startTimer, withTimeLimit } from 'pipechat/kit'
import { fetchCapabilities, fetchToolList, MAX_TIMEOUT_MS, maskCapabilities } from './capabilities.ts'
import type { ClientListener } from './client.ts'
import type { ServerConfig } from './config.ts'
import { connectToServer, type McpConnection } from './connection.ts'
import { handleElicitation } from './elicitation.ts'
import { formatServerError, getHttpStatus, mayHaveExecuted } from './errors.ts'
import { CACHE_TTL_SECONDS, createListingCache, EMPTY_CAPABILITIES, type ServerListing } from './listing.ts'
import { LoginRequiredError, type OAuthAccount, openOAuthAccount } from './oauth-account.ts'

/** `startup` delays the user's prompt. `request` covers calls and `/reload`, within the 60 s tool load timeout. */
const CONNECT_TIMEOUT_SECONDS = { startup: 8, request: 45 }
const MAX_WARNINGS = 20
const UNKNOWN_OUTCOME_MESSAGE = 'The outcome is unknown: the call may have run. Check before you repeat it.'

/** The context of a tool or of a command. */
export type CallerContext = Host & Pick<Context, 'signal' | 'terminal'> & Partial<Pick<Context, 'progress' | 'log'>>

type ClientOperation<Result> = (client: Client, options: RequestOptions) => Promise<Result>

export interface McpServer {
  config: ServerConfig
  /** `undefined` if the server does not support OAuth login. */
  account?: OAuthAccount
  /** `forceRefresh` bypasses the cache and uses the longer timeout. */
  getListing(forceRefresh?: boolean): Promise<ServerListing>
  /** Reconnects and fetches the listing, bypassing the cache. */
  reloadListing(signal: AbortSignal): Promise<ServerListing>
  /** Closes the connection and deletes the cached listing. */
  reset(): Promise<void>
  /** Sends a request that has no side effects. Error messages include the server name. */
  read<Result>(caller: CallerContext, operation: ClientOperation<Result>): Promise<Result>
  /** Like `read`, for a request that may have side effects. */
  call<Result>(caller: CallerContext, operation: ClientOperation<Result>): Promise<Result>
  close(): Promise<void>
}

interface PendingRequest {
  caller: CallerContext
  timer: { restart(): void; cancel(): void }
}

class TimeoutError extends Error {}
class ShutdownError extends Error {}

export function openMcpServer(config: ServerConfig, host: Host): McpServer {
  const cache = createListingCache(config.cacheKey, host)
  const account = openOAuthAccount(config, host)
  let cachedListing: ServerListing | undefined
  let connection: McpConnection | undefined
  const pendingRequests = new Set<PendingRequest>()
  const skippedItemWarnings = new Set<string>()
  let openFormCount = 0

  const listener: ClientListener = {
    onItemSkipped: (warning) => void (skippedItemWarnings.size < MAX_WARNINGS && skippedItemWarnings.add(warning)),
    // Request timeouts are suspended while the user fills in a form.
    async elicit(elicitRequest, signal) {
      openFormCount++
      for (const { timer } of pendingRequests) timer.cancel()
      try {
        return await handleElicitation(config.name, elicitRequest, [...pendingRequests].at(-1)?.caller ?? host, signal)
      } finally {
        if (--openFormCount === 0) for (const { timer } of pendingRequests) timer.restart()
      }
    },
  }

  /** Connects if necessary and runs `operation`. One timeout covers both steps. */
  async function withConnection<Result>(
    defaultTimeoutSeconds: number,
    operation: (client: Client, activeConnection: McpConnection) => Promise<Result>,
  ): Promise<Result> {
    if (!connection?.isOpen())
      connection = connectToServer(config, { cachedVariant: cachedListing?.dialect, account, listener }, host)
    const activeConnection = connection
    const seconds = Math.min(config.startupTimeout ?? defaultTimeoutSeconds, CONNECT_TIMEOUT_SECONDS.request)
    const timer = startTimer(seconds * 1000, () =>
      activeConnection.close(new TimeoutError(`timed out after ${seconds} s with no response`)),
    )
    return activeConnection.withClient((client) => operation(client, activeConnection)).finally(timer.cancel)
  }

  async function closeOnAbort<Result>(signal: AbortSignal, operation: () => Promise<Result>): Promise<Result> {
    const onAbort = () => void connection?.close(new ShutdownError('the request was cancelled'))
    signal.addEventListener('abort', onAbort)
    return operation().finally(() => signal.removeEventListener('abort', onAbort))
  }

  async function fetchListing(useLongTimeout: boolean): Promise<ServerListing> {
    const credentialsId = account?.getCredentials()?.id
    const createCacheFields = (seconds: number) => ({ signIn: credentialsId, expires: Date.now() + seconds * 1000 })
    const previousListing =
      cachedListing?.signIn === credentialsId && !cachedListing?.failure ? cachedListing : undefined
    skippedItemWarnings.clear()
    try {
      const tools = await withConnection(
        useLongTimeout ? CONNECT_TIMEOUT_SECONDS.request : CONNECT_TIMEOUT_SECONDS.startup,
        fetchToolList,
      )
      const capabilities = await fetchCapabilities(tools, connection as McpConnection, host)
      capabilities.problems.push(...skippedItemWarnings)
      return {
        ...maskCapabilities(capabilities, host),
        ...createCacheFields(CACHE_TTL_SECONDS.success),
        dialect: connection?.getProtocolVariant(),
      }
    } catch (error) {
      // An interrupt is not a server failure, so the returned listing expires immediately.
      if (error instanceof ShutdownError) return { ...(previousListing ?? EMPTY_CAPABILITIES), ...createCacheFields(0) }
      void connection?.close()
      const isTimeout = error instanceof TimeoutError
      // After a startup timeout, reuse the previous listing: the server may only be slow to start.
      if (isTimeout && previousListing?.tools.length && !useLongTimeout)
        return { ...previousListing, ...createCacheFields(CACHE_TTL_SECONDS.timeout) }
      const failure = formatServerError(error, host, connection?.takeStderr(), connection?.takeUnparsedLine())
      const needsSignIn = error instanceof LoginRequiredError
      return {
        ...EMPTY_CAPABILITIES,
        ...createCacheFields(isTimeout ? CACHE_TTL_SECONDS.timeout : CACHE_TTL_SECONDS.failure),
        failure,
        needsSignIn,
      }
    }
  }

  async function refreshListing(useLongTimeout: boolean): Promise<ServerListing> {
    cachedListing = await fetchListing(useLongTimeout)
    cache.write(cachedListing)
    return cachedListing
  }

  function sendRequest<Result>(caller: CallerContext, operation: ClientOperation<Result>): Promise<Result> {
    const { withClient } = connection as McpConnection
    const message = `the call timed out after ${config.timeout} s with no result or progress`
    return withTimeLimit({ seconds: config.timeout, message, signal: caller.signal }, (signal, timer) => {
      function onprogress(progress: Progress): void {
        if (openFormCount === 0) timer.restart()
        caller.progress?.(describeProgress(progress))
      }
      const pendingRequest = { caller, timer }
      pendingRequests.add(pendingRequest)
      return withClient((client) => operation(client, { signal, timeout: MAX_TIMEOUT_MS, onprogress })).finally(() =>
        pendingRequests.delete(pendingRequest),
      )
    })
  }

  async function executeRequest<Result>(
    caller: CallerContext,
    operation: ClientOperation<Result>,
    hasSideEffects: boolean,
  ): Promise<Result> {
    let usedConnection: McpConnection | undefined
    async function connectAndSend(): Promise<Result> {
      usedConnection = undefined
      await closeOnAbort(caller.signal, () => withConnection(CONNECT_TIMEOUT_SECONDS.request, async () => {}))
      usedConnection = connection
      return sendRequest(caller, operation)
    }
    async function retryWithNewSession(error: unknown): Promise<Result> {
      // An HTTP server that rejects an expired session did not execute the request, so a retry is safe.
      if (!usedConnection?.hasSession() || ![400, 404].includes(getHttpStatus(error) ?? 0)) throw error
      await usedConnection.close()
      return connectAndSend()
    }

    const [outcome] = await Promise.allSettled([connectAndSend().catch(retryWithNewSession)])
    // stderr is a separate pipe, so its data may arrive just after the response.
    await setImmediate()
    const stderr = connection?.takeStderr()
    const unparsedLine = connection?.takeUnparsedLine()
    if (stderr) caller.log?.(stderr)
    if (outcome.status === 'fulfilled') return outcome.value
    const error: unknown = outcome.reason
    const message = `MCP server "${config.name}": ${formatServerError(error, host, stderr, unparsedLine)}`
    // The model cannot log in, so also warn the user.
    if (error instanceof LoginRequiredError && caller.log) caller.warn(message)
    throw new Error(
      hasSideEffects && usedConnection && mayHaveExecuted(error) ? `${message}\n${UNKNOWN_OUTCOME_MESSAGE}` : message,
    )
  }

  async function closeServer(): Promise<void> {
    await Promise.all([connection?.close(new ShutdownError('the server was shut down')), account?.waitForRefresh()])
  }

  return {
    config,
    account,
    async getListing(forceRefresh = false) {
      cachedListing = cache.read() ?? cachedListing
      if (
        !forceRefresh &&
        cachedListing &&
        cachedListing.expires > Date.now() &&
        cachedListing.signIn === account?.getCredentials()?.id
      )
        return cachedListing
      return refreshListing(forceRefresh)
    },
    async reloadListing(signal) {
      await closeServer()
      const listing = await closeOnAbort(signal, () => refreshListing(true))
      signal.throwIfAborted()
      return listing
    },
    async reset() {
      await closeServer()
      cachedListing = undefined
      cache.delete()
    },
    read: (caller, operation) => executeRequest(caller, operation, false),
    call: (caller, operation) => executeRequest(caller, operation, true),
    close: closeServer,
  }
}

const describeProgress = ({ progress, total, message }: Progress): string =>
  `${progress}${total ? `/${total}` : ''} ${message ?? ''}`.trim()
