// The library API. Each method delegates to the `Session` function that the CLI also uses.

import { addAbortListener } from 'node:events'
import { buildTranscript } from './agent/history/transcript.ts'
import { clearHistory, removeLastReply, type Undone, undoLastStep } from './agent/history/undo.ts'
import { compactHistory } from './agent/inference/compaction.ts'
import { getMode, listModes, type Mode, setMode } from './agent/mode.ts'
import { type OpenOptions, openSession, reloadFiles } from './agent/open.ts'
import { listModelChoices, listThinkingChoices } from './agent/request/choices.ts'
import { configureRequest, refreshTools, rewriteRequest } from './agent/request/configure.ts'
import { replaceBody } from './agent/request/edit-state.ts'
import { type Answer, runTurn, type Shape } from './agent/run-turn.ts'
import type { Session } from './agent/session.ts'
import type { TranscriptEntry } from './api/command.ts'
import type { FileDiff } from './api/tool.ts'
import type { CommandResult, CommandSummary } from './cli/embedded-commands.ts'
import { type Attachment, type Prompt, readAttachment } from './conversation/attachments.ts'
import type { ChatEventListener } from './conversation/conversation.ts'
import type { StoredEvent } from './conversation/events.ts'
import { setCurrentConversation } from './conversation/session-index.ts'
import {
  bindMethodsToNormalConsole,
  bindNormalConsole,
  iterateWithConsole,
  runWithStderrConsole,
} from './lib/console-scope.ts'
import { createUsageError } from './lib/errors.ts'
import { validateCall } from './library-arguments.ts'
import type { RequestBody } from './protocols/types.ts'
import type { EachOptions, RowInput, RowOutcome } from './rows/library.ts'

export interface TurnOptions<Value = unknown> {
  signal?: AbortSignal
  shape?: Shape<Value>
}

export interface ChatSettings {
  mode: Mode
  /** PROVIDER/MODEL. `configure` accepts anything that `-m` does. */
  model: string
  /** The reasoning effort, or `default`. */
  think: string
}

/** Runs an operation that may run tools. Their abort listeners get the same console as the rest of their code. */
async function runOperation<Result>(
  operation: (signal: AbortSignal) => Promise<Result>,
  callerSignal?: AbortSignal,
): Promise<Result> {
  const controller = new AbortController()
  const abortOperation = (): void => runWithStderrConsole(() => controller.abort(callerSignal?.reason))
  if (callerSignal?.aborted) abortOperation()
  using _subscription = callerSignal && addAbortListener(callerSignal, abortOperation)
  return await runWithStderrConsole(() => operation(controller.signal))
}

async function openConfiguredSession({ user, onEvent, ...options }: OpenOptions): Promise<Session> {
  const session = await openSession({
    ...options,
    user: user && bindMethodsToNormalConsole(user),
    onEvent: onEvent && bindNormalConsole(onEvent),
  })
  try {
    // A stored request lacks this caller's servers, and the tools that were withheld for lack of a user.
    const hasMissingTools = session.state.setup && (session.config.addedServers || (user && session.setup.withheld))
    await configureRequest(session, options)
    if (hasMissingTools) await refreshTools(session)
    return session
  } catch (error) {
    session.conversation.close()
    throw error
  }
}

export class Chat {
  readonly #session: Session

  private constructor(session: Session) {
    this.#session = session
  }

  static async open(options: OpenOptions = {}): Promise<Chat> {
    validateCall('open', options)
    return new Chat(await runOperation(() => openConfiguredSession(options)))
  }

  get name(): string {
    return this.#session.name
  }

  /** The request body, exactly as it will be sent. Assign to it to replace it. */
  get state(): RequestBody {
    return structuredClone(this.#session.body)
  }

  set state(body: RequestBody) {
    this.#session.assertIdle()
    replaceBody(this.#session, body)
  }

  get settings(): ChatSettings {
    const { setup, model } = this.#session
    return { mode: getMode(this.#session), model: `${setup.provider}/${model}`, think: setup.think ?? 'default' }
  }

  /** Returns the values that a menu can offer for each setting. It sends no request. */
  listChoices(): { [Key in keyof ChatSettings]: ChatSettings[Key][] } {
    const session = this.#session
    return { mode: listModes(session), model: listModelChoices(session), think: listThinkingChoices(session) }
  }

  /** Only the mode can change during a turn. It applies to the next call. */
  async configure(settings: Partial<ChatSettings>): Promise<void> {
    validateCall('configure', settings)
    const session = this.#session
    const { mode, model, think } = settings
    if (model !== undefined || think !== undefined)
      await session.runExclusive(() => configureRequest(session, { model, think }))
    if (mode !== undefined) await setMode(session, mode)
  }

  /** Subscribes `listener` and returns an unsubscribe function. Events share objects with the state: do not mutate them. */
  events(listener: ChatEventListener): () => void {
    validateCall('events', listener)
    const { listeners } = this.#session.conversation
    const boundListener = bindNormalConsole(listener)
    listeners.add(boundListener)
    return () => listeners.delete(boundListener)
  }

  /** Throws a `Failure` if the turn ends without an answer. Its `kind` gives the reason. */
  async send<Value>(message: string | Prompt, options: TurnOptions<Value> = {}): Promise<Answer<Value>> {
    validateCall('send', message, options)
    const prompt = typeof message === 'string' ? { text: message } : message
    if (!prompt?.text?.trim() && !prompt?.attachments?.length) throw createUsageError('The message is empty.')
    return this.#runTurn(prompt, options)
  }

  /** Decodes `content` as `-f` decodes a file: text in any supported encoding, an image or a PDF. */
  async createAttachment(name: string, content: Uint8Array): Promise<Attachment> {
    validateCall('createAttachment', name)
    if (!(content instanceof Uint8Array))
      throw createUsageError(`createAttachment(): content has the type ${typeof content}. Expected a Buffer.`)
    return readAttachment(name, [Buffer.from(content)], this.#session.conversation.blobs)
  }

  /** Returns the slash commands that `runCommand` accepts, including saved prompts. */
  listCommands(): Promise<CommandSummary[]> {
    return runOperation(async () => (await import('./cli/embedded-commands.ts')).listCommands(this.#session))
  }

  /** Runs `line` as the REPL would. Resolves to `undefined` if `line` is a prompt instead of a command. */
  async runCommand(
    line: string,
    options: { attachments?: Attachment[]; signal?: AbortSignal } = {},
  ): Promise<CommandResult | undefined> {
    validateCall('runCommand', line, options)
    const { runCommandLine } = await import('./cli/embedded-commands.ts')
    return runOperation(
      (signal) => runCommandLine(this.#session, line, options.attachments ?? [], signal),
      options.signal,
    )
  }

  /** Applies `message` to each of `rows`, as --each does. Yields an output or an error for each row, in input order. */
  async *each<Input extends RowInput, Value = string>(
    message: string | Prompt,
    rows: Iterable<Input> | AsyncIterable<Input>,
    options: EachOptions<Value> = {},
  ): AsyncGenerator<RowOutcome<Input, Value>> {
    validateCall('each', message, rows, options)
    const { runLibraryRows } = await import('./rows/library.ts')
    const prompt = typeof message === 'string' ? { text: message } : message
    const shape = options.shape && bindMethodsToNormalConsole(options.shape)
    yield* iterateWithConsole(runLibraryRows(this.#session, rows, prompt, { ...options, shape }), runWithStderrConsole)
  }

  /** Resumes after a pause, a failure, a crash or an edit. */
  async continue<Value>(options: TurnOptions<Value> = {}): Promise<Answer<Value>> {
    validateCall('continue', options)
    return this.#runTurn(undefined, options)
  }

  /** Sends the last user message again. Files are not reverted. */
  async retry<Value>(options?: TurnOptions<Value>): Promise<Answer<Value>> {
    validateCall('retry', options)
    this.#session.assertIdle()
    removeLastReply(this.#session)
    return this.continue(options)
  }

  /**
   * Reverts the last turn and its edits, or the last `clear`. Files that changed while a command ran are restored only
   * with `yes`, because another process may have changed them. After a partial undo, the next call retries the skipped
   * files, unless `skip` is set.
   */
  undo(options: { yes?: boolean; skip?: boolean } = {}): Undone {
    validateCall('undo', options)
    const { yes = this.#session.options.yes === true, skip = false } = options
    this.#session.assertIdle()
    return undoLastStep(this.#session, yes, skip)
  }

  /** Replaces older history with a summary. Resolves to false if the history is too short to compact. */
  async compact(options: { focus?: string; signal?: AbortSignal } = {}): Promise<boolean> {
    validateCall('compact', options)
    const { focus, signal } = options
    return runOperation(
      (operationSignal) => this.#session.runExclusive(() => compactHistory(this.#session, operationSignal, focus)),
      signal,
    )
  }

  /** Clears the history. `undo` restores it. */
  clear(): Promise<void> {
    return runOperation((signal) => this.#session.runExclusive(() => clearHistory(this.#session, signal)))
  }

  /** Stops the running turn before its next request or call. */
  pause(): void {
    this.#session.latestTurn?.requestPause()
  }

  replay(): StoredEvent[] {
    return this.#session.conversation.readHistory()
  }

  /** Returns the history for display, in a protocol-independent format. */
  getTranscript(): TranscriptEntry[] {
    return structuredClone(buildTranscript(this.#session, this.replay()))
  }

  /** Returns the diffs of past edits, each by the index of its `tool.end` event in `replay()`. */
  async getDiffs(): Promise<Map<number, FileDiff>> {
    const { readCallDiffs } = await import('./agent/history/call-diffs.ts')
    return runOperation((signal) => this.#session.runExclusive(() => readCallDiffs(this.#session, signal)))
  }

  /** Makes this the conversation that `chat -c` continues in its workspace. */
  setCurrent(): void {
    const { name, conversation, config } = this.#session
    if (conversation.isSaved) setCurrentConversation(name, config.workspace)
  }

  /** Lets other processes continue the conversation. Call `lock` before any further change. */
  unlock(): void {
    this.#session.assertIdle()
    this.#session.conversation.unlock()
  }

  /** Reverses `unlock`. Resolves to whether another process has changed the conversation, which is then up to date. */
  async lock(): Promise<boolean> {
    const isChanged = await this.#session.conversation.lock()
    if (isChanged) await refreshTools(this.#session)
    return isChanged
  }

  /** Creates a conversation with this history up to `point`: turn `N`, `-N` turns back, or journal line `@N`. */
  async fork(point?: string | number, name?: string, save?: boolean): Promise<Chat> {
    validateCall('fork', point, name, save)
    const { forkSession } = await import('./agent/history/fork.ts')
    return new Chat(await forkSession(this.#session, point?.toString(), name, save))
  }

  /** Reloads the config and the tool files, and regenerates the system prompt and the tools. */
  async reload(): Promise<void> {
    await runOperation(() => reloadFiles(this.#session))
    await rewriteRequest(this.#session)
  }

  /** Releases the lock, so that another process can write to the conversation. */
  close(): void {
    runWithStderrConsole(() => this.#session.conversation.close())
  }

  #runTurn<Value>(prompt: Prompt | undefined, { signal, shape }: TurnOptions<Value>): Promise<Answer<Value>> {
    const boundShape = shape && bindMethodsToNormalConsole(shape)
    return runOperation((turnSignal) => runTurn(this.#session, prompt, turnSignal, boundShape), signal)
  }
}
