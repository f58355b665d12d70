// Reports the state of a turn to a user who is in another window: the terminal's title and a notification.
import { basename } from 'node:path'
import type { ChatEvent } from '../conversation/events.ts'
import { attempt, createUsageError } from '../lib/errors.ts'
import type { Screen } from './screen.ts'
import { isDumbTerminal, toPrintableLine } from './text.ts'

const DEFAULT_LONG_TURN_SECONDS = 10
const SAVE_TITLE = '\x1b[22;2t'
/** The empty title is for terminals that have no title stack. */
const RESTORE_TITLE = '\x1b]2;\x1b\\\x1b[23;2t'

/** Returns the duration from which a turn ends with a notification, or `undefined` if notifications are off. */
function readLongTurnMs(): number | undefined {
  const value = process.env.CHAT_NOTIFY?.trim() || String(DEFAULT_LONG_TURN_SECONDS)
  if (/^off$/i.test(value)) return undefined
  if (/^\d{1,6}(\.\d+)?$/.test(value)) return Number(value) * 1000
  throw createUsageError(`Invalid CHAT_NOTIFY "${value}". Expected a number of seconds, or off.`)
}

function formatStatus(status?: string): string {
  return toPrintableLine(`chat: ${basename(attempt(process.cwd) ?? '') || '/'}${status ? ` (${status})` : ''}`)
}

/** Returns a desktop notification (OSC 9), which other terminals ignore, and the bell. */
export const formatNotification = (status: string): string =>
  isDumbTerminal || readLongTurnMs() === undefined ? '' : `\x1b]9;${formatStatus(status)}\x1b\\\x07`

export class AttentionSignals {
  private readonly screen: Screen
  private readonly longTurnMs = readLongTurnMs()
  private status?: string
  private ownsTitle = false
  private titleTimer?: NodeJS.Timeout

  constructor(screen: Screen) {
    this.screen = screen
  }

  /** Starts displaying the status in the title. Outside the REPL, this occurs only once a turn is long. */
  acquireTitle(): void {
    if (this.ownsTitle || isDumbTerminal || this.longTurnMs === undefined || this.screen.isInBackground) return
    this.ownsTitle = true
    this.screen.writeControlSequence(SAVE_TITLE)
    this.setStatus(this.status)
  }

  releaseTitle(): void {
    clearTimeout(this.titleTimer)
    if (this.ownsTitle) this.screen.writeControlSequence(RESTORE_TITLE)
    this.ownsTitle = false
  }

  handleEvent(event: ChatEvent): void {
    if (event.agent || this.longTurnMs === undefined) return
    if (event.type === 'request') {
      this.setStatus('working')
      this.titleTimer ??= setTimeout(() => this.acquireTitle(), this.longTurnMs).unref()
    }
    // A request outside a turn, such as that of /compact, is followed by no `turn.end`.
    if (event.type === 'set' && event.reason === 'compact') this.setStatus(undefined)
    if (event.type !== 'turn.end') return
    const status = event.outcome === 'done' ? 'done' : 'stopped'
    this.setStatus(status)
    if (event.ms >= this.longTurnMs && event.outcome !== 'interrupted')
      this.screen.writeControlSequence(formatNotification(status))
  }

  /** Displays `status` until `operation` settles. */
  async withStatus<Result>(status: string, operation: () => Promise<Result>): Promise<Result> {
    const previousStatus = this.status
    this.setStatus(status)
    this.acquireTitle()
    return operation().finally(() => this.setStatus(previousStatus === status ? 'working' : previousStatus))
  }

  private setStatus(status: string | undefined): void {
    this.status = status
    if (this.ownsTitle && !this.screen.isInBackground)
      this.screen.writeControlSequence(`\x1b]2;${formatStatus(status)}\x1b\\`)
  }
}
