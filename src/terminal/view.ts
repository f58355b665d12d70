// Renders the event stream on a `Screen`.
import { addUsage, type ChatEvent, type EventOf, getEventUsage } from '../conversation/events.ts'
import { formatUsd } from '../lib/text/format-usd.ts'
import type { Usage } from '../protocols/types.ts'
import { formatCount, formatDuration, formatTurnSummary, formatUsageParts } from './format-usage.ts'
import { MarkdownRenderer, type RenderMode } from './markdown.ts'
import type { LiveRegion, Screen } from './screen.ts'
import { dimText, escapeControlCharacters, isDumbTerminal, toPrintableLine, truncateToWidth } from './text.ts'
import { formatAgentLabel, formatOutputRow, formatToolResult, MAX_TAIL_LINES } from './tool-line.ts'

const SPINNER_FRAMES = '⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏'
const FRAME_INTERVAL_MS = 100

export interface ViewOptions {
  /** Whether to render the response text on this screen. */
  showsAnswer: boolean
  /** Whether to render reasoning, tool calls, status rows and the turn summary. */
  showsActivity: boolean
  isRaw: boolean
  /** Whether to suggest --stream, because the response is written to a pipe only when it is complete. */
  showsStreamHint?: boolean
}

interface Activity {
  label: string
  detail?: string
  outputLines?: string[]
  startTime: number
}

export class EventView {
  readonly options: ViewOptions
  isReasoningCollapsed = false
  private readonly screen: Screen
  private block?: { mode: RenderMode; markdown: MarkdownRenderer; endsWithNewline?: boolean }
  /** Operations in progress: one request per agent, and each running tool call. */
  private readonly activities = new Map<string, Activity>()
  private receivedLength = 0
  /** The usage of the running turn so far, and the input tokens of its last request. */
  private runningTotals?: { usage: Usage; context?: number }
  private followsActivity = false
  private timer?: NodeJS.Timeout
  /** Tool results of the most recent round with tool calls. */
  private toolOutputs: string[] = []
  private isRoundComplete = false

  constructor(screen: Screen, options: ViewOptions) {
    this.screen = screen
    this.options = options
    // The preview is limited to half the screen height. Rows that scroll off after a resize cannot be erased.
    screen.setSection('text', () => ({
      rows: this.block?.markdown.renderPreview().slice(-Math.ceil(screen.rows / 2)) ?? [],
    }))
    screen.setSection('status', () => this.renderStatus())
  }

  render(event: ChatEvent): void {
    const requestKey = event.agent ?? ''
    const callKey = `${requestKey} ${'id' in event ? event.id : ''}`
    const usage = getEventUsage(event)
    if (usage) this.runningTotals = { usage: addUsage(this.runningTotals?.usage, usage), context: usage.input }
    switch (event.type) {
      case 'request':
        this.receivedLength = 0
        this.isRoundComplete = true
        this.startActivity(
          requestKey,
          `${formatAgentLabel(event.agent)}${toPrintableLine(event.model)}${event.agent ? '' : this.formatRunningTotals()}`,
        )
        break
      case 'delta':
        this.renderDelta(event)
        break
      case 'progress':
        this.renderProgress(event, requestKey, callKey)
        break
      case 'append':
      case 'set':
        // A mode change may occur while a response streams.
        if (event.type === 'set' && event.reason === 'flags') break
        if (!event.agent) this.endBlock()
        this.activities.delete(requestKey)
        break
      case 'tool.start':
        if (event.hosted && !event.agent) this.endBlock()
        this.startActivity(
          callKey,
          `${formatAgentLabel(event.agent)}${toPrintableLine(`${event.name} ${event.summary ?? ''}`)}`,
        )
        break
      case 'tool.end':
        this.activities.delete(callKey)
        this.toolOutputs = [...(this.isRoundComplete ? [] : this.toolOutputs), event.text]
        this.isRoundComplete = false
        this.printActivity(formatToolResult(event, this.screen.columns))
        break
      case 'turn.end':
        this.endTurn(event)
    }
    this.screen.redraw()
  }

  showLastOutput(): void {
    const text =
      this.toolOutputs.map((output) => output.replaceAll('\r\n', '\n').trimEnd()).join('\n──\n') ||
      'No tool has run yet.'
    this.screen.print(`${escapeControlCharacters(text).replace(/^/gm, dimText('│ '))}\n`)
  }

  endBlock(): void {
    const { block } = this
    this.block = undefined
    if (!block) return
    if (!isDumbTerminal) this.screen.print(block.markdown.end())
    else if (!block.endsWithNewline) this.screen.print('\n')
    if (block.mode === 'reasoning') this.screen.print('\n')
  }

  /** Flushes the current block, clears all activities and stops the spinner. */
  clearLiveState(): void {
    this.endBlock()
    this.activities.clear()
    this.runningTotals = undefined
    clearInterval(this.timer)
    this.timer = undefined
    this.screen.redraw()
  }

  private formatRunningTotals(): string {
    const { usage, context } = this.runningTotals ?? {}
    return (context ? ` · context ${formatCount(context)}` : '') + (usage?.cost ? ` · ${formatUsd(usage.cost)}` : '')
  }

  private printActivity(text: string): void {
    if (!this.options.showsActivity) return
    this.screen.print(text)
    this.followsActivity = true
  }

  private startActivity(key: string, label: string): void {
    if (!this.options.showsActivity) return
    this.activities.set(key, { label, startTime: Date.now() })
    this.timer ??= setInterval(() => this.screen.redraw(), FRAME_INTERVAL_MS).unref()
  }

  private detail(key: string, text: string): void {
    const activity = this.activities.get(key)
    if (activity) activity.detail = toPrintableLine(text.slice(0, 400))
  }

  private renderProgress(
    { id, call: name, text, agent }: EventOf<'progress'>,
    requestKey: string,
    callKey: string,
  ): void {
    if (!id && !this.activities.has(requestKey)) this.startActivity(requestKey, formatAgentLabel(agent))
    // The text before a tool call is complete, so the status row replaces it as the progress indicator.
    if (name !== undefined && !agent) this.endBlock()
    const lines = text.trimEnd().split(/[\r\n]+/)
    const lastLine = lines.at(-1) ?? ''
    const callActivity = id ? this.activities.get(callKey) : undefined
    // Several lines are displayed below the status row, and a single line within it.
    if (callActivity) callActivity.outputLines = lines.length > 1 ? lines.slice(-MAX_TAIL_LINES) : []
    if (callActivity && lines.length > 1) this.detail(callKey, '')
    else this.detail(id ? callKey : requestKey, name === undefined ? lastLine : `calling ${name}, ${lastLine}`)
  }

  private renderDelta({ kind, text, agent }: EventOf<'delta'>): void {
    const { showsAnswer, showsActivity, isRaw } = this.options
    this.receivedLength += agent ? 0 : text.length
    const phaseLabel = kind === 'text' ? 'writing' : 'thinking'
    const hint = kind === 'text' && this.options.showsStreamHint ? ' · --stream pipes it at once' : ''
    this.detail(
      agent ?? '',
      agent ? phaseLabel : `${phaseLabel}, ${formatCount(this.receivedLength)} characters${hint}`,
    )
    if (agent || !showsAnswer) return
    const mode = kind === 'reasoning' ? kind : isRaw ? 'raw' : 'markdown'
    const isVisible = kind === 'text' || (showsActivity && !this.isReasoningCollapsed)
    if (this.block?.mode !== mode || !isVisible) this.endBlock()
    if (!isVisible) return
    if (this.followsActivity) this.screen.print('\n')
    this.followsActivity = false
    this.block ??= { mode, markdown: new MarkdownRenderer(mode, () => this.screen.columns) }
    this.block.endsWithNewline = text.endsWith('\n')
    this.screen.print(
      isDumbTerminal ? escapeControlCharacters(text.replaceAll('\r\n', '\n')) : this.block.markdown.push(text),
    )
  }

  private endTurn(event: EventOf<'turn.end'>): void {
    if (event.agent) {
      this.activities.delete(event.agent)
      const parts = [event.outcome, ...formatUsageParts(event.usage), formatDuration(event.ms)]
      this.printActivity(`${dimText(formatAgentLabel(event.agent) + parts.join(' · '))}\n`)
      return
    }
    this.clearLiveState()
    if (event.outcome === 'done' || event.usage.input !== undefined)
      this.printActivity(`${dimText(toPrintableLine(formatTurnSummary(event)))}\n`)
    this.followsActivity = false
  }

  private renderStatus(): LiveRegion {
    const now = Date.now()
    const spinnerFrame = SPINNER_FRAMES[Math.floor(now / FRAME_INTERVAL_MS) % SPINNER_FRAMES.length]
    // The main request needs no status row while its text is streaming to the screen.
    const visibleActivities = [...this.activities].filter(([key]) => key !== '' || !this.block)
    const rows = visibleActivities.flatMap(([, { label, detail, outputLines = [], startTime }]) => {
      const availableColumns = this.screen.columns - 1
      const elapsedText = now - startTime >= 1000 ? `${Math.floor((now - startTime) / 1000)} s` : ''
      const parts = [
        detail
          ? truncateToWidth(label, Math.floor(availableColumns / 2))
          : truncateToWidth(label, Math.max(1, availableColumns - 10)),
        elapsedText,
        detail,
      ]
      return [
        dimText(truncateToWidth(`${spinnerFrame} ${parts.filter(Boolean).join(' · ')}`, availableColumns)),
        ...outputLines.map((line) => formatOutputRow(line, this.screen.columns)),
      ]
    })
    return { rows }
  }
}
