// Serves the Agent Client Protocol on stdin and stdout, and routes each session's messages to its process.
import { realpathSync, statSync } from 'node:fs'
import { isAbsolute } from 'node:path'
import * as acp from '@agentclientprotocol/sdk'
import { listConversations } from '../index.ts'
import { INVALID_PARAMS, ProtocolError, RESOURCE_NOT_FOUND, toErrorResponse } from './channel.ts'
import type { AcpOptions } from './index.ts'
import type { OpenRequest, OpenResponse } from './session/session.ts'
import { SessionProcess } from './session-process.ts'
import { openStdioStream } from './stdio.ts'

const PAGE_SIZE = 100
const AGENT_CAPABILITIES: acp.AgentCapabilities = {
  loadSession: true,
  promptCapabilities: { image: true, embeddedContext: true },
  mcpCapabilities: { http: true, sse: true },
  sessionCapabilities: { list: {}, resume: {}, close: {} },
}

type SessionParams = Pick<OpenRequest, 'cwd' | 'mcpServers' | 'sessionId' | 'replaysHistory' | 'settings'>

function assertAbsolutePath(cwd: string): void {
  if (!isAbsolute(cwd)) throw new ProtocolError(INVALID_PARAMS, `Invalid cwd "${cwd}". Expected an absolute path.`)
}

const isDirectory = (path: string): boolean => statSync(path, { throwIfNoEntry: false })?.isDirectory() === true

function listSessions({ cwd, cursor }: acp.ListSessionsRequest): acp.ListSessionsResponse {
  if (cwd) assertAbsolutePath(cwd)
  if (cursor && !/^\d+$/.test(cursor))
    throw new ProtocolError(INVALID_PARAMS, `Invalid cursor "${cursor}". Expected the nextCursor of a previous page.`)
  const requestedDirectory = cwd && isDirectory(cwd) ? realpathSync.native(cwd) : cwd
  const sessions = listConversations().flatMap(({ name, directory, title, updated }) =>
    directory && (!cwd || directory === requestedDirectory)
      ? { sessionId: name, cwd: cwd || directory, title, updatedAt: updated }
      : [],
  )
  const startIndex = Number(cursor ?? 0)
  const endIndex = startIndex + PAGE_SIZE
  return {
    sessions: sessions.slice(startIndex, endIndex),
    nextCursor: endIndex < sessions.length ? String(endIndex) : undefined,
  }
}

/** Adapts `handler` to the SDK, which replaces the message of any other error with "Internal error". */
const toRequestHandler =
  <Params, Result>(handler: (params: Params, signal: AbortSignal) => Result | Promise<Result>) =>
  async ({ params, signal }: { params: Params; signal: AbortSignal }): Promise<Result> => {
    try {
      return await handler(params, signal)
    } catch (error) {
      const { code, message } = toErrorResponse(error)
      const { sessionId } = params as { sessionId?: string }
      throw new acp.RequestError(code, message, code === RESOURCE_NOT_FOUND ? { sessionId } : undefined)
    }
  }

class Server {
  readonly #options: AcpOptions
  readonly #connection: acp.AgentConnection
  /** Every process that is running, including those that are still opening their session. */
  readonly #processes = new Set<SessionProcess>()
  readonly #sessions = new Map<string, { params: SessionParams; process: SessionProcess }>()
  /** Sessions created on this connection. They can be loaded even before a first message has stored them. */
  readonly #createdIds = new Set<string>()
  #idleProcess?: SessionProcess
  #client: OpenRequest['client'] = {}

  constructor(options: AcpOptions, idleProcess: SessionProcess) {
    this.#options = options
    this.#idleProcess = idleProcess
    this.#processes.add(idleProcess)
    const reopenSession = async (params: SessionParams): Promise<acp.LoadSessionResponse> => ({
      configOptions: (await this.#openSession(params)).configOptions,
    })
    this.#connection = acp
      .agent({ name: 'chat' })
      .onRequest('initialize', ({ params }) => this.#initialize(params))
      .onRequest('session/list', toRequestHandler(listSessions))
      .onRequest(
        'session/new',
        toRequestHandler(({ cwd, mcpServers }: acp.NewSessionRequest) => this.#openSession({ cwd, mcpServers })),
      )
      .onRequest(
        'session/load',
        toRequestHandler((params: acp.LoadSessionRequest) => reopenSession({ ...params, replaysHistory: true })),
      )
      .onRequest('session/resume', toRequestHandler(reopenSession))
      .onRequest(
        'session/close',
        toRequestHandler(({ sessionId }: acp.CloseSessionRequest) => this.#closeSession(sessionId)),
      )
      .onRequest('session/prompt', toRequestHandler(this.#forwardRequest<acp.PromptResponse>('prompt')))
      .onRequest(
        'session/set_config_option',
        toRequestHandler(this.#forwardRequest<acp.SetSessionConfigOptionResponse>('configure')),
      )
      .onNotification('session/cancel', ({ params }) =>
        this.#sessions.get(params.sessionId)?.process.channel.notify('cancel'),
      )
      .connect(openStdioStream())
  }

  async waitUntilClosed(): Promise<void> {
    const { signal } = this.#options
    if (signal.aborted) this.#connection.close()
    signal.addEventListener('abort', () => this.#connection.close())
    await this.#connection.closed
    await Promise.all([...this.#processes].map((sessionProcess) => sessionProcess.stop()))
  }

  #initialize({ clientCapabilities, clientInfo }: acp.InitializeRequest): acp.InitializeResponse {
    this.#client = { capabilities: clientCapabilities, name: clientInfo?.name }
    return {
      protocolVersion: acp.PROTOCOL_VERSION,
      agentCapabilities: AGENT_CAPABILITIES,
      agentInfo: { name: 'chat', version: this.#options.version },
      authMethods: [],
    }
  }

  #acquireProcess(): SessionProcess {
    this.#connection.signal.throwIfAborted()
    const sessionProcess = this.#idleProcess ?? new SessionProcess(this.#options.commandLine)
    this.#idleProcess = undefined
    this.#processes.add(sessionProcess)
    void sessionProcess.exited.then(() => this.#processes.delete(sessionProcess))
    const { client } = this.#connection
    sessionProcess.onMessage = (method, params, isRequest) =>
      isRequest ? client.request(method, params) : client.notify(method, params)
    return sessionProcess
  }

  async #openSession(params: SessionParams): Promise<OpenResponse> {
    const { cwd, sessionId } = params
    assertAbsolutePath(cwd)
    if (!isDirectory(cwd)) throw new ProtocolError(INVALID_PARAMS, `Invalid cwd "${cwd}". Expected a directory.`)
    if (sessionId !== undefined) await this.#closeSession(sessionId)
    const sessionProcess = this.#acquireProcess()
    try {
      const mayCreate = sessionId === undefined || this.#createdIds.has(sessionId)
      const openRequest: OpenRequest = { ...params, mayCreate, client: this.#client }
      const response = await sessionProcess.channel.request<OpenResponse>('open', openRequest)
      if (mayCreate && this.#options.chatOptions.save !== false) this.#createdIds.add(response.sessionId)
      // A concurrent request may have opened the same session.
      void this.#closeSession(response.sessionId)
      this.#sessions.set(response.sessionId, { params, process: sessionProcess })
      return response
    } catch (error) {
      await sessionProcess.stop()
      throw error
    }
  }

  async #closeSession(sessionId: string): Promise<acp.CloseSessionResponse> {
    const session = this.#sessions.get(sessionId)
    this.#sessions.delete(sessionId)
    await session?.process.stop()
    return {}
  }

  /** Restarts the session's process if it has exited, as after a tool calls `process.exit`. */
  async #getProcess(sessionId: string): Promise<SessionProcess> {
    const session = this.#sessions.get(sessionId)
    if (!session)
      throw new ProtocolError(
        RESOURCE_NOT_FOUND,
        `Session "${sessionId}" is not open. Create, load or resume it first.`,
      )
    if (!session.process.hasExited) return session.process
    await this.#openSession({ ...session.params, sessionId, replaysHistory: false, settings: session.process.settings })
    return this.#getProcess(sessionId)
  }

  #forwardRequest<Result>(method: string): (params: { sessionId: string }, signal: AbortSignal) => Promise<Result> {
    return async (params, signal) => {
      const { channel } = await this.#getProcess(params.sessionId)
      // The client can also cancel a prompt with `$/cancel_request`.
      if (method === 'prompt') signal.addEventListener('abort', () => channel.notify('cancel'))
      return channel.request<Result>(method, params)
    }
  }
}

export const serveClient = (options: AcpOptions, idleProcess: SessionProcess): Promise<void> =>
  new Server(options, idleProcess).waitUntilClosed()
