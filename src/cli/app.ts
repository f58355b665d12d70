// The state of one CLI invocation: flags, output, terminal and session.
import { closeSync, openSync } from 'node:fs'
import { type OpenOptions, openSession, reloadFiles } from '../agent/open.ts'
import type { Options, Question, RequestOptions, User } from '../agent/options.ts'
import type { Session } from '../agent/session.ts'
import type { TerminalIO } from '../api/context.ts'
import type { Host } from '../api/host.ts'
import { splitToolList } from '../config/agents.ts'
import { loadConfig } from '../config/config.ts'
import { describeTrustViolation } from '../config/trust.ts'
import type { Attachment } from '../conversation/attachments.ts'
import { BlobStore } from '../conversation/blob-store.ts'
import { getCurrentConversationName, setCurrentConversation } from '../conversation/session-index.ts'
import { createUsageError, Failure, messageOf } from '../lib/errors.ts'
import type { Keyboard } from '../terminal/keyboard.ts'
import { createHost } from '../toolbox/host.ts'
import type { Flags } from './flags.ts'
import { Output } from './output.ts'

export type TerminalPrompts = typeof import('../terminal/prompts.ts')
const loadPrompts = (): Promise<TerminalPrompts> => import('../terminal/prompts.ts')

function canOpenTerminal(): boolean {
  try {
    closeSync(openSync('/dev/tty', 'r+'))
    return true
  } catch {
    return false
  }
}

export class App {
  readonly flags: Flags
  readonly output: Output
  readonly hasTerminal = canOpenTerminal()
  readonly blobStore: BlobStore
  /** Whether the REPL is running. */
  isInteractive = false
  /** Aborts the operation that `runCancellable` is running. Undefined when idle. */
  abortController?: AbortController
  /** The exit code set by a signal or a stdout error. No operation starts once it is set. */
  forcedExitCode?: number
  cachedKeyboard?: Keyboard
  /** Whether each conversation opens in auto mode. Set by --auto and cleared by /auto off. */
  startsInAutoMode?: boolean
  /** Puts `text` into the REPL's editor. Undefined outside the REPL. */
  restoreInput?: (text: string) => void
  /** Attachments for the next message that a command sends. Set only by the library. */
  readonly pendingAttachments: Attachment[] = []
  protected currentSession?: Session
  private initialHost?: Host

  constructor(flags: Flags) {
    this.flags = flags
    this.startsInAutoMode = flags.auto
    this.output = new Output(flags)
    this.blobStore = new BlobStore(this.isPersistent)
  }

  get isPersistent(): boolean {
    return !this.flags['no-save'] && !this.flags['dry-run']
  }

  /** Whether a command may delete or overwrite without confirmation. In the REPL, --yes applies to tool calls only. */
  get skipsConfirmation(): boolean {
    return this.flags.yes === true && !this.isInteractive
  }

  /** Whether `confirm` can prompt. */
  get canConfirm(): boolean {
    return this.hasTerminal
  }

  get session(): Session {
    if (!this.currentSession) throw new Error('No conversation is open.')
    return this.currentSession
  }

  /** Whether a failed request left a message that /continue can send. */
  get hasUnansweredMessage(): boolean {
    const session = this.currentSession
    if (!session?.state.setup || this.flags.each || !(this.isPersistent || this.isInteractive)) return false
    return ['user', 'tool'].includes(session.lastRole)
  }

  /** Whether the conversation has a stored user message whose turn has not been delivered. */
  get hasOpenTurn(): boolean {
    const state = this.currentSession?.state
    return state?.userMessage !== undefined && state.lastStatus !== 'delivered' && !this.flags.each
  }

  /** Whether a command may open a picker, an editor or a pager instead of printing. */
  get canShowInteractiveUi(): boolean {
    if (this.currentSession?.isBusy) return false
    return this.hasTerminal && (this.isInteractive || this.output.stdoutIsTerminal) && !this.flags.json
  }

  /** The request options that the flags specify. */
  get requestOptions(): RequestOptions {
    const { model, agent, system, think, set, tools, workspace } = this.flags
    const toolNames = tools === undefined ? undefined : splitToolList(tools)
    const { 'append-system': appendSystem, 'read-only': readOnly } = this.flags
    const search = this.flags['no-search'] ? false : this.flags.search
    const auto = this.startsInAutoMode
    return { model, agent, system, appendSystem, think, set, workspace, tools: toolNames, readOnly, search, auto }
  }

  /** The permissions and limits that the flags specify. */
  get runOptions(): Options {
    const { yes, allow, until, 'max-rounds': maxRounds, 'max-cost': maxCost } = this.flags
    return {
      yes,
      auto: this.startsInAutoMode,
      allow,
      until,
      maxRounds: maxRounds ? Number(maxRounds) : undefined,
      maxCost: maxCost ? Number(maxCost) : undefined,
    }
  }

  private get workspaceDirectory(): string {
    return this.flags.workspace ?? '.'
  }

  async getKeyboard(): Promise<Keyboard> {
    if (!this.hasTerminal) throw createUsageError('This operation requires a terminal, but /dev/tty cannot be opened.')
    const { Keyboard } = await import('../terminal/keyboard.ts')
    this.cachedKeyboard ??= new Keyboard()
    this.cachedKeyboard.screen = this.output.screen
    return this.cachedKeyboard
  }

  /** Runs `renderPrompt` with exclusive keyboard access. For user-initiated prompts, such as a picker. */
  async showPrompt<Answer>(
    renderPrompt: (prompts: TerminalPrompts, io: TerminalIO) => Promise<Answer>,
  ): Promise<Answer> {
    const prompts = await loadPrompts()
    return (await this.getKeyboard()).runExclusive((io) => renderPrompt(prompts, io))
  }

  get user(): User | undefined {
    if (!this.hasTerminal || this.flags.each) return undefined
    // An open prompt consumes Ctrl-C and Esc, so no SIGINT arrives and the operation must be aborted here.
    const abortOnInterrupt = (error: unknown): never => {
      if (error instanceof Failure && error.kind === 'interrupted') this.abortController?.abort()
      throw error
    }
    const waitForKeyboard = async <Result>(
      question: Question | undefined,
      showPrompt: (keyboard: Keyboard) => Promise<Result>,
    ): Promise<Result> =>
      (await import('./wait-for-user.ts')).waitForUser(this.output, question, async () =>
        showPrompt(await this.getKeyboard()),
      )
    return {
      approve: (question, signal) =>
        waitForKeyboard(question, async (keyboard) =>
          (await loadPrompts()).promptForApproval(keyboard, question, signal),
        ).catch(abortOnInterrupt),
      recall: (question, signal) =>
        waitForKeyboard(undefined, async (keyboard) =>
          (await loadPrompts()).promptForCallOutcome(keyboard, question, signal),
        ).catch(abortOnInterrupt),
      terminal: {
        use: (callback) =>
          waitForKeyboard(undefined, (keyboard) => keyboard.use(callback, this.abortController?.signal)),
      },
    }
  }

  /** Returns the name from -s or CHAT_SESSION, or the current conversation's name if `fallsBackToCurrent` is set. */
  getSessionName(fallsBackToCurrent: boolean): string | undefined {
    return (
      this.flags.session ??
      (process.env.CHAT_SESSION ||
        (fallsBackToCurrent ? getCurrentConversationName(this.workspaceDirectory) : undefined))
    )
  }

  /** Replaces the open session with `sessionName`, or a new one if undefined. Does not apply `requestOptions`. */
  async loadSession(sessionName: string | undefined, shouldSave = this.isPersistent): Promise<Session> {
    const options: OpenOptions = {
      ...this.runOptions,
      session: sessionName,
      save: shouldSave,
      workspace: this.flags.workspace,
      costTracker: this.currentSession?.costTracker,
      user: this.user,
      live: this.output.mode === 'live',
      blobStore: this.blobStore,
      omitsRows: this.flags.each,
      onEvent: this.output.onEvent,
    }
    return this.setSession(await openSession(options))
  }

  /** Loads the config and tool files through a temporary session, before the conversation to open is known. */
  async loadTools(): Promise<void> {
    if (!this.currentSession) await this.output.withTemporarySession(() => this.loadSession(undefined, false))
  }

  /** Returns the host of the open session or, before one is open, a host for the config of the workspace. */
  async getHost(): Promise<Host> {
    if (this.currentSession) return this.currentSession.toolbox.host
    this.initialHost ??= createHost(await loadConfig(this.workspaceDirectory), {
      warn: (message) => this.output.log.warn(message),
    })
    return this.initialHost
  }

  setSession(session: Session): Session {
    this.currentSession?.conversation.close()
    this.currentSession = session
    session.conversation.listeners.add(this.output.onEvent)
    if (!this.flags.each || this.flags.auto) session.conversation.onSaved = () => this.markSessionCurrent()
    return session
  }

  /** Shows a yes/no prompt that defaults to no. */
  async confirm(message: string): Promise<boolean> {
    const options = [
      { value: 'no', label: 'No' },
      { value: 'yes', label: 'Yes' },
    ]
    return (await this.showPrompt(({ selectOption }, io) => selectOption(io, io.visible(message), options))) === 'yes'
  }

  /** Prompts to trust a project again after its files changed. If the user declines, the first request is rejected. */
  async confirmTrust(): Promise<void> {
    const { trustViolation: changedProject } = this.session.config
    if (!changedProject || !this.hasTerminal) return
    if (
      !(await this.confirm(
        `${describeTrustViolation(changedProject.root, changedProject.changedFiles)} Trust the current version?`,
      ))
    )
      return
    await (await import('../config/hook-trust.ts')).trustProject(this.session.config.workspace)
    await reloadFiles(this.session)
  }

  /** Flushes the journal outside the REPL, so that settings changed before the first message outlive the process. */
  persistSettings(): void {
    if (!this.isInteractive) this.session.conversation.flush()
  }

  markSessionCurrent(): void {
    try {
      if (this.isPersistent) setCurrentConversation(this.session.name, this.workspaceDirectory)
    } catch (error) {
      this.output.log.warn(`${messageOf(error)} "-c" will not find this conversation; use -s ${this.session.name}.`)
    }
  }

  /** Runs `operation` with a signal that Ctrl-C aborts. Nested calls share the outer signal. */
  async runCancellable<Result>(operation: (signal: AbortSignal) => Promise<Result>): Promise<Result> {
    if (this.forcedExitCode !== undefined) throw new Failure('interrupted', 'Interrupted.')
    if (this.abortController) return operation(this.abortController.signal)
    const controller = new AbortController()
    this.abortController = controller
    try {
      return await operation(controller.signal)
    } catch (error) {
      throw controller.signal.aborted ? new Failure('interrupted', 'Interrupted.') : error
    } finally {
      this.abortController = undefined
      this.output.view?.clearLiveState()
    }
  }

  close(): void {
    this.output.view?.clearLiveState()
    this.output.attention?.releaseTitle()
    this.output.screen?.close()
    this.cachedKeyboard?.release()
    this.currentSession?.conversation.close()
  }
}
