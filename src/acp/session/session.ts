// One session of the protocol, which is one conversation.
import { setTimeout as sleep } from 'node:timers/promises'
import type * as acp from '@agentclientprotocol/sdk'
import {
  type Chat,
  type ChatEvent,
  type ChatSettings,
  Failure,
  type OpenOptions,
  open,
  type Prompt,
} from '../../index.ts'
import type { Channel } from '../channel.ts'
import { createUser } from './approvals.ts'
import { getUnsavedReadWarning } from './buffers.ts'
import { Client, type ClientDescription, escapeMarkdown, toCodeBlock } from './client.ts'
import { ConfigOptions } from './config-options.ts'
import { readPrompt } from './prompt.ts'
import { ToolCallReporter } from './tool-calls.ts'
import { UpdateSender } from './updates.ts'

/** Zed drops the updates that arrive before it has handled the response to `session/new`. */
const ANNOUNCE_DELAY_MS = 100
/** A command in a tool file may ignore its abort signal. */
const CLOSE_TIMEOUT_MS = 4000

const STOP_REASONS: Partial<Record<NonNullable<Failure['reason']>, acp.StopReason>> = {
  length: 'max_tokens',
  rounds: 'max_turn_requests',
  refusal: 'refusal',
}

export interface OpenRequest {
  cwd: string
  mcpServers?: acp.McpServer[]
  sessionId?: string
  replaysHistory?: boolean
  /** The settings of the session's previous process. They take precedence over the flags. */
  settings?: ChatSettings
  mayCreate: boolean
  client: ClientDescription
}

export type OpenResponse = Pick<acp.NewSessionResponse, 'sessionId' | 'configOptions'>

const toRecord = (pairs: { name: string; value: string }[]): Record<string, string> =>
  Object.fromEntries(pairs.map(({ name, value }) => [name, value]))

/** Returns the server's entry in the format of `mcpServers` in config.yaml. */
const toServerEntry = (server: acp.McpServer): Record<string, unknown> =>
  'url' in server
    ? { type: server.type, url: server.url, headers: toRecord(server.headers) }
    : { command: server.command, args: server.args, env: toRecord(server.env) }

const formatCommandOutput = (output: string): string =>
  output.includes('\n') ? toCodeBlock(output, /^(diff|---) /.test(output) ? 'diff' : '') : escapeMarkdown(output)

export class EditorSession {
  readonly #chat: Chat
  readonly #client: Client
  readonly #reporter: ToolCallReporter
  readonly #updates: UpdateSender
  readonly #configOptions: ConfigOptions
  /** Prompts and changes of the model run in order. */
  #queue: Promise<unknown> = Promise.resolve()
  /** Changes of the mode that bypassed the queue. They need the lock until they are recorded. */
  #modeChanges?: Promise<unknown>
  /** The buffer comparisons of the running prompt's reads. They do not delay the calls. */
  #bufferChecks?: Promise<unknown>
  /** Aborts the running prompt and the queued ones. */
  #abortController = new AbortController()
  #announceTimer?: NodeJS.Timeout
  #isPrompting = false
  #closing?: Promise<void>
  #hasTitle = false
  #callCount = 0
  #settingsJson = ''
  #commandsJson = ''

  private constructor(chat: Chat, client: Client, reporter: ToolCallReporter, updates: UpdateSender) {
    this.#chat = chat
    this.#client = client
    this.#reporter = reporter
    this.#updates = updates
    this.#configOptions = new ConfigOptions(chat)
    chat.events((event) => this.#handleEvent(event))
  }

  static async open(channel: Channel, request: OpenRequest, chatOptions: OpenOptions): Promise<EditorSession> {
    const { cwd, sessionId, mcpServers = [] } = request
    // Relative paths in commands and in users' tools resolve as they do in a shell.
    process.chdir(cwd)
    process.env.PWD = cwd
    const client = new Client(channel, request.client, cwd)
    const reporter = new ToolCallReporter(client)
    const updates = new UpdateSender(client, reporter)
    const chat = await open({
      ...chatOptions,
      cwd,
      session: sessionId,
      create: request.mayCreate,
      mcpServers: Object.fromEntries(mcpServers.map((server) => [server.name, toServerEntry(server)])),
      live: true,
      user: createUser(client, reporter),
      onEvent: (event) => updates.sendEvent(event),
    })
    client.sessionId = chat.name
    const changedSettings = Object.entries(request.settings ?? {}).filter(
      ([key, value]) => chat.settings[key as keyof ChatSettings] !== value,
    )
    await chat.configure(Object.fromEntries(changedSettings))
    if (request.replaysHistory) await updates.replayHistory(chat)
    client.flushText()
    chat.unlock()
    return new EditorSession(chat, client, reporter, updates)
  }

  createOpenResponse(): OpenResponse {
    this.#trackSettings()
    this.#announceTimer = setTimeout(() => {
      this.#announce()
      void this.#sendCommands()
    }, ANNOUNCE_DELAY_MS)
    return { sessionId: this.#chat.name, configOptions: this.#configOptions.list() }
  }

  prompt(blocks: acp.ContentBlock[]): Promise<acp.PromptResponse> {
    const { signal } = this.#abortController
    return this.#enqueue(async () => {
      this.#isPrompting = true
      this.#announce()
      this.#updates.startPrompt()
      try {
        await this.#sendCommands()
        return { stopReason: await this.#runPrompt(blocks, signal) }
      } finally {
        await this.#bufferChecks
        this.#isPrompting = false
        this.#updates.endPrompt()
      }
    })
  }

  async configure(request: acp.SetSessionConfigOptionRequest): Promise<acp.SetSessionConfigOptionResponse> {
    if (this.#isPrompting && request.configId === 'mode') {
      // A new mode applies to the running turn's next call.
      const modeChange = this.#configOptions.set(request)
      this.#modeChanges = Promise.allSettled([this.#modeChanges, modeChange])
      await modeChange
      this.#sendChangedSettings()
    } else await this.#enqueue(() => this.#configOptions.set(request))
    return { configOptions: this.#configOptions.list() }
  }

  cancel(): void {
    this.#abortController.abort()
    this.#abortController = new AbortController()
  }

  /** Cancels the running turn, and resolves once it is recorded. */
  close(): Promise<void> {
    clearTimeout(this.#announceTimer)
    this.#abortController.abort()
    this.#closing ??= Promise.race([this.#queue, sleep(CLOSE_TIMEOUT_MS)]).then(() => this.#chat.close())
    return this.#closing
  }

  /** The conversation is locked only during `operation`, so that a shell can continue it while the editor is open. */
  #enqueue<Result>(operation: () => Promise<Result>): Promise<Result> {
    const result = this.#queue.then(async () => {
      try {
        if (await this.#chat.lock()) {
          this.#updates.sendState(this.#chat.replay())
          this.#updates.sendNotice('This conversation was continued elsewhere. Load it again to see those messages.')
        }
        return await operation()
      } finally {
        await this.#modeChanges
        this.#chat.unlock()
        this.#sendChangedSettings()
      }
    })
    this.#queue = result.catch(() => {})
    return result
  }

  async #runPrompt(blocks: acp.ContentBlock[], signal: AbortSignal): Promise<acp.StopReason> {
    const previousCallCount = this.#callCount
    let isMessage = false
    try {
      const { startsWithSlash, ...prompt } = await readPrompt(this.#chat, blocks)
      isMessage = !startsWithSlash || !(await this.#runCommand(prompt, signal))
      if (isMessage) await this.#chat.send(prompt, { signal })
      return signal.aborted ? 'cancelled' : 'end_turn'
    } catch (error) {
      if (signal.aborted) return 'cancelled'
      const stopReason = error instanceof Failure && error.reason && STOP_REASONS[error.reason]
      if (!stopReason) throw error
      this.#updates.sendNotice(error.message)
      // The protocol excludes a refused prompt from later requests. A turn with calls is kept, with its changes.
      if (stopReason === 'refusal' && isMessage && this.#callCount === previousCallCount) this.#chat.undo()
      return stopReason
    }
  }

  /** Returns false if the prompt is not a command. */
  async #runCommand({ text, attachments }: Prompt, signal: AbortSignal): Promise<boolean> {
    const result = await this.#chat.runCommand(text.trim(), { attachments, signal })
    if (!result) return false
    // A command with an output format prints a part of the answer, which has been streamed.
    if (result.output && !result.answer?.includes(result.output))
      this.#client.sendParagraph(formatCommandOutput(result.output))
    await this.#sendCommands()
    return true
  }

  #handleEvent(event: ChatEvent): void {
    // `tool.start` follows authorization, so the editor is never asked for a denied file.
    const readPath = event.type === 'tool.start' && this.#reporter.getReadPath(event)
    if (readPath) this.#bufferChecks = Promise.allSettled([this.#bufferChecks, this.#warnIfUnsaved(readPath)])
    if (event.agent) return
    if (event.type === 'tool.end') this.#callCount++
    // An approval can enable auto mode.
    if (event.type === 'allow') this.#sendChangedSettings()
    if (event.type !== 'append' || event.role !== 'user') return
    this.#setCurrent()
    if (!this.#hasTitle) this.#sendTitle(this.#chat.replay())
  }

  async #warnIfUnsaved(path: string): Promise<void> {
    const warning = await getUnsavedReadWarning(this.#client, path, this.#abortController.signal)
    if (warning) this.#updates.sendNotice(warning)
  }

  #setCurrent(): void {
    try {
      this.#chat.setCurrent()
    } catch (error) {
      this.#updates.sendNotice(
        `${(error as Error).message} In a shell, use "chat -s ${this.#chat.name}" instead of -c.`,
      )
    }
  }

  /** Sends what the response to the opening request cannot contain. Has no effect after the first call. */
  #announce(): void {
    if (!this.#announceTimer) return
    clearTimeout(this.#announceTimer)
    this.#announceTimer = undefined
    const events = this.#chat.replay()
    this.#sendTitle(events)
    this.#updates.sendState(events)
  }

  #sendTitle([startEvent]: ChatEvent[]): void {
    if (startEvent?.type !== 'start' || !startEvent.title) return
    this.#hasTitle = true
    this.#client.sendUpdate({ sessionUpdate: 'session_info_update', title: startEvent.title })
  }

  async #sendCommands(): Promise<void> {
    const availableCommands = (await this.#chat.listCommands()).map(({ name, description, usage }) => ({
      name,
      description,
      input: usage ? { hint: usage } : undefined,
    }))
    if (JSON.stringify(availableCommands) === this.#commandsJson) return
    this.#commandsJson = JSON.stringify(availableCommands)
    this.#client.sendUpdate({ sessionUpdate: 'available_commands_update', availableCommands })
  }

  /** Returns whether the settings have changed since the last call. */
  #trackSettings(): boolean {
    const { settings } = this.#chat
    if (JSON.stringify(settings) === this.#settingsJson) return false
    this.#settingsJson = JSON.stringify(settings)
    this.#client.sendSettings(settings)
    return true
  }

  #sendChangedSettings(): void {
    if (!this.#trackSettings()) return
    this.#client.sendUpdate({ sessionUpdate: 'config_option_update', configOptions: this.#configOptions.list() })
  }
}
