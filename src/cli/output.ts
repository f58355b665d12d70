// Routes output: the answer to stdout, diagnostics to stderr, and both through one `Screen` on a terminal.

import { fstatSync, type Stats, writeFileSync } from 'node:fs'
import { isatty } from 'node:tty'
import type { ConsolaInstance } from 'consola/core'
import { maskSecrets } from '../config/secrets.ts'
import type { ChatEvent } from '../conversation/events.ts'
import { attempt } from '../lib/errors.ts'
import { escapeLineSeparators } from '../lib/json/json.ts'
import { formatSources, type Source } from '../protocols/search.ts'
import type { AttentionSignals } from '../terminal/attention.ts'
import type { Screen } from '../terminal/screen.ts'
import { applyStyle, colorizeDiffLine, escapeControlCharacters, SGR_CODES, stripStyles } from '../terminal/text.ts'
import { formatToolResult } from '../terminal/tool-line.ts'
import type { EventView } from '../terminal/view.ts'
import type { Flags } from './flags.ts'
import { writeDirectly, writeStderr } from './stdio.ts'

const TOOL_LINE_COLUMNS = 200
/** consola log levels: errors only, info and above, and debug and above. */
const LOG_LEVELS = { quiet: 0, default: 3, debug: 4 }

/**
 * What a turn writes to stdout. `events`: JSON Lines. `live`: streamed text. `final`: only the result, after the
 * turn completes.
 */
export type OutputMode = 'events' | 'live' | 'final'

function getOutputMode(flags: Flags, stdoutIsTerminal: boolean): OutputMode {
  if (flags.each || flags['dry-run']) return 'final'
  if (flags.json) return 'events'
  return stdoutIsTerminal || flags.stream ? 'live' : 'final'
}

const isPipe = (stats: Stats): boolean => stats.isFIFO() || stats.isSocket()

const ensureTrailingNewline = (text: string): string => (text.endsWith('\n') ? text : `${text}\n`)

/** Whether stderr shares stdout's file, as in vim's `:%!chat --code`, where diagnostics would corrupt the answer. */
function isStderrMergedWithAnswer({ code, cmd, schema, json }: Flags): boolean {
  if (json || !(code || cmd || schema !== undefined) || isatty(1)) return false
  const [stdout, stderr] = [fstatSync(1), fstatSync(2)]
  return stdout.ino === stderr.ino && stdout.dev === stderr.dev
}

export class Output {
  readonly stdoutIsTerminal = isatty(1)
  readonly stderrIsTerminal = isatty(2)
  readonly isDebugging = !['', '0', 'false'].includes(process.env.CHAT_DEBUG ?? '')
  readonly mode: OutputMode
  /** With --json, a slash command prints its own result, so events are suppressed until it starts a turn. */
  suppressesEvents = false
  /** The slash command passed on the command line, with its arguments. */
  commandLine = ''
  screen?: Screen
  view?: EventView
  attention?: AttentionSignals
  /** Called once, on the first failed write to stdout. */
  onWriteError = (_error: Error): void => {}
  private hasFailed = false
  private isWatchingStdout = false
  /** A file is written synchronously, because Node's stream ignores a partial write, such as on a full disk. */
  private readonly stdoutIsFile = !this.stdoutIsTerminal && !isPipe(fstatSync(1))
  private isStderrMerged: boolean
  private readonly pendingWrites = new Set<Promise<void>>()
  private consola?: ConsolaInstance
  private isMidLine = false
  private isStructuredTurn = false
  private lastEventType?: ChatEvent['type']
  private isOpeningTemporarySession = false
  private readonly temporarySessionNotices = new Set<string>()
  private readonly flags: Flags

  constructor(flags: Flags) {
    this.flags = flags
    this.mode = getOutputMode(flags, this.stdoutIsTerminal)
    this.isStderrMerged = isStderrMergedWithAnswer(flags)
  }

  /** Updates `isStderrMerged` for a slash command that specifies an output format in `flags`. */
  setOutputFormatFlags(flags: Flags): void {
    this.isStderrMerged = isStderrMergedWithAnswer(flags)
  }

  /** Whether this turn's text is streamed. A structured answer must be validated before it is printed. */
  get isLive(): boolean {
    return this.mode === 'live' && !this.isStructuredTurn
  }

  async start(): Promise<void> {
    const { flags } = this
    if (this.stdoutIsTerminal || flags.acp) this.watchStdoutErrors()
    // A status line would interleave with output that the downstream process writes to the same terminal.
    const sharesTerminal = !this.stdoutIsTerminal && (flags.stream || flags.json) && !flags.each
    const showsActivity = this.stderrIsTerminal && !flags.quiet && !flags.json && !sharesTerminal
    if (this.stdoutIsTerminal || showsActivity)
      await this.createScreen(this.stdoutIsTerminal ? process.stdout : process.stderr, showsActivity)
  }

  beginTurn(isStructured: boolean): void {
    this.suppressesEvents = false
    this.isStructuredTurn = isStructured
    if (!this.view) return
    this.view.options.showsAnswer = this.stdoutIsTerminal && this.isLive
    this.view.options.showsStreamHint = this.mode === 'final' && !isStructured
  }

  async createScreen(stream: NodeJS.WriteStream, showsActivity: boolean): Promise<Screen> {
    const [{ Screen }, { EventView }, { AttentionSignals }] = await Promise.all([
      import('../terminal/screen.ts'),
      import('../terminal/view.ts'),
      import('../terminal/attention.ts'),
    ])
    this.screen = new Screen(stream)
    this.view = new EventView(this.screen, {
      showsAnswer: this.stdoutIsTerminal && this.isLive,
      showsActivity,
      isRaw: this.flags.raw === true,
    })
    if (!this.flags.quiet && !this.flags.json && !this.flags.each) this.attention = new AttentionSignals(this.screen)
    return this.screen
  }

  /** Prints `text` to stdout with a trailing newline. Control characters are escaped only on a terminal. */
  print(rawText: string): void {
    const text = this.flags.json ? escapeLineSeparators(rawText) : rawText
    if (this.stdoutIsTerminal && this.screen)
      this.screen.print(escapeControlCharacters(ensureTrailingNewline(text).replaceAll('\r\n', '\n')))
    else this.write(ensureTrailingNewline(text))
  }

  /** Prints `patch` to stdout, with diff highlighting on a terminal. */
  printDiff(patch: string): void {
    if (!this.stdoutIsTerminal || !this.screen) return this.write(patch)
    this.screen.print(escapeControlCharacters(patch.replaceAll('\r\n', '\n')).replace(/^.+/gm, colorizeDiffLine))
  }

  /** Writes `data` unmodified to a non-TTY stdout. */
  write(data: string | Buffer): void {
    this.screen?.flush()
    if (this.hasFailed) return
    try {
      if (this.stdoutIsFile) writeFileSync(1, data)
      else this.writeToPipe(data)
    } catch (error) {
      this.handleWriteError(error as Error)
    }
  }

  private writeToPipe(data: string | Buffer): void {
    const remainder = writeDirectly(1, data)
    if (remainder === undefined) return
    this.watchStdoutErrors()
    const { promise, resolve } = Promise.withResolvers<void>()
    process.stdout.write(remainder, (error) => {
      if (error) this.handleWriteError(error)
      resolve()
    })
    this.pendingWrites.add(promise)
    void promise.then(() => this.pendingWrites.delete(promise))
  }

  private watchStdoutErrors(): void {
    if (!this.isWatchingStdout) process.stdout.on('error', (error) => this.handleWriteError(error))
    this.isWatchingStdout = true
  }

  private handleWriteError(error: Error): void {
    if (this.hasFailed) return
    this.hasFailed = true
    this.onWriteError(error)
  }

  printJson(value: unknown): void {
    this.printJsonText(JSON.stringify(value))
  }

  /** Prints one record of JSON Lines. */
  printJsonText(json: string): void {
    this.print(escapeLineSeparators(json))
  }

  get log(): ConsolaInstance {
    const { createConsola } = require('consola/core') as typeof import('consola/core')
    const reporter = {
      log: ({ type, args }: { type: string; args: unknown[] }) => this.writeLogMessage(type, args.join(' ')),
    }
    const level = this.isDebugging ? LOG_LEVELS.debug : this.flags.quiet ? LOG_LEVELS.quiet : LOG_LEVELS.default
    this.consola ??= createConsola({ level, reporters: [reporter], throttle: 0 })
    return this.consola
  }

  /** With CHAT_DEBUG, logs the milliseconds from process start to `step`. */
  logTiming(step: string): void {
    if (this.isDebugging) this.log.debug(`${performance.now().toFixed(1)} ms ${step}`)
  }

  writeLogMessage(type: string, message: string): void {
    const text = escapeControlCharacters(maskSecrets(message))
    const line = type === 'info' ? text : `chat: ${text}`
    if (this.isStderrMerged && type !== 'error')
      return void attempt(() => writeFileSync('/dev/tty', `${line}\r\n`, { flag: 'r+' }))
    if (!this.stderrIsTerminal) return void writeStderr(`${line}\n`)
    const styledLine = `${applyStyle({ error: SGR_CODES.red, warn: SGR_CODES.yellow }[type] ?? SGR_CODES.dim, line)}\n`
    if (this.screen && !this.screen.isClosed) this.screen.print(styledLine)
    else writeStderr(styledLine)
  }

  /** Runs `openSession` for a temporary session. Its events are suppressed, and its notices are not repeated later. */
  async withTemporarySession(openSession: () => Promise<unknown>): Promise<void> {
    this.isOpeningTemporarySession = true
    await openSession().finally(() => {
      this.isOpeningTemporarySession = false
    })
  }

  private printNotice(message: string): void {
    // Suppress a hint such as "…: chat /trust" if the user is already running that command.
    const [, suggestedCommand] = /: chat (\/.+)$/.exec(message) ?? []
    if (suggestedCommand && `${this.commandLine} `.startsWith(`${suggestedCommand.replaceAll('"', '')} `)) return
    if (!this.temporarySessionNotices.delete(message)) this.log.warn(message)
    if (this.isOpeningTemporarySession) this.temporarySessionNotices.add(message)
  }

  readonly onEvent = (event: ChatEvent): void => {
    if (event.type === 'notice' || event.type === 'retry')
      this.printNotice(event.agent ? `[${event.agent}] ${event.message}` : event.message)
    // A job copies the start of its rows' calls for /undo, but not their end.
    if (this.isOpeningTemporarySession || (this.flags.each && event.type === 'tool.start')) return
    if (this.isDebugging) this.logEventTiming(event)
    if (this.mode === 'events' && !this.suppressesEvents) return this.printJson(event)
    this.view?.render(event)
    this.attention?.handleEvent(event)
    if (event.type === 'tool.end' && !this.view?.options.showsActivity && !this.flags.quiet && !this.isStderrMerged) {
      writeStderr(stripStyles(formatToolResult(event, TOOL_LINE_COLUMNS)))
    }
    if (this.isLive && !this.stdoutIsTerminal && !event.agent) this.streamEvent(event)
    if (event.type === 'answer' && event.sources && !event.agent) this.printSources(event.sources)
  }

  /** Keeps `sources` out of a structured answer. In the `final` mode, they are printed with the text. */
  private printSources(sources: Source[]): void {
    if (this.isLive) this.print(`\n${formatSources(sources)}`)
    else if (this.isStructuredTurn) this.log.info(formatSources(sources))
  }

  /** Logs only the first of consecutive `delta` or `progress` events. */
  private logEventTiming(event: ChatEvent): void {
    const isRepeat = event.type === this.lastEventType && (event.type === 'delta' || event.type === 'progress')
    this.lastEventType = event.type
    const detail = ('name' in event && event.name) || ('role' in event && event.role) || ''
    if (!isRepeat) this.logTiming(`${event.type} ${detail}`.trimEnd())
  }

  private streamEvent(event: ChatEvent): void {
    if (event.type === 'delta' && event.kind === 'text') {
      this.write(event.text)
      this.isMidLine = !event.text.endsWith('\n')
    } else if (this.isMidLine && ['append', 'tool.start', 'turn.end'].includes(event.type)) {
      this.write('\n')
      this.isMidLine = false
    }
  }

  /** Resolves when all writes to stdout have completed. Bun may complete them out of order. */
  async waitForDrain(): Promise<void> {
    await Promise.all(this.pendingWrites)
  }
}
