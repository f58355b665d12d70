// /usage: prints the token counts and cost of one conversation, or daily totals across conversations.
import { estimateContextParts } from '../../agent/request/token-estimate.ts'
import { addUsage, getEventUsage } from '../../conversation/events.ts'
import { readUsageSince } from '../../conversation/ledger.ts'
import { createUsageError } from '../../lib/errors.ts'
import { formatUsd } from '../../lib/text/format-usd.ts'
import { formatLocalTime } from '../../lib/time.ts'
import type { Usage } from '../../protocols/types.ts'
import { formatDuration } from '../../terminal/format-usage.ts'
import type { App } from '../app.ts'
import type { AppCommand } from './command.ts'

const MAX_DAYS = 36_500

function formatUsage({ input, output, cached, cost }: Usage = {}): string {
  const formatTokenCount = (value?: number): string => (value === undefined ? 'unknown' : String(value))
  return `input ${formatTokenCount(input)}, cached ${formatTokenCount(cached)}, output ${formatTokenCount(output)}, cost ${cost === undefined ? 'unknown' : formatUsd(cost)}`
}

function printConversationUsage(app: App): void {
  const { session } = app
  const events = app.session.conversation.readHistory()
  const turns = events.filter((event) => event.type === 'turn.end')
  const total = events.flatMap((event) => getEventUsage(event) ?? []).reduce<Usage | undefined>(addUsage, undefined)
  const subagents: Record<string, Usage> = {}
  for (const event of events) {
    if (event.type === 'child' && event.usage)
      subagents[event.session] = addUsage(subagents[event.session], event.usage)
  }
  const lastTurn = turns.at(-1)
  const durationMs = turns.reduce((sum, turn) => sum + turn.ms, 0)
  const context = {
    ...estimateContextParts(session),
    measured: session.state.measuredUsage?.tokens,
    window: lastTurn?.window,
  }
  if (app.flags.json)
    return app.output.printJson({ lastTurn: lastTurn?.usage, total, ms: durationMs, subagents, context })
  const lines = [
    `Last turn     ${lastTurn ? `${formatUsage(lastTurn.usage)}, ${formatDuration(lastTurn.ms)}` : 'none'}`,
    `Conversation  ${formatUsage(total)}, ${formatDuration(durationMs)}`,
    ...Object.entries(subagents).map(([name, subagentUsage]) => `Subagent      ${name}: ${formatUsage(subagentUsage)}`),
    `Context       provider's count ${context.measured ?? 'unknown'}, window ${context.window ?? 'unknown'}`,
    `Estimated     system ${context.system}, tools ${context.tools}, history ${context.history}`,
  ]
  app.output.print(lines.join('\n'))
}

/** The sums exclude unknown values. `isComplete` is false if any cost is unknown. */
interface UsageTotal extends Required<Omit<Usage, 'cost'>> {
  day?: string
  model?: string
  cost?: number
  isComplete: boolean
}

const createEmptyTotal = (): UsageTotal => ({ input: 0, output: 0, cached: 0, cacheWrite: 0, isComplete: true })

function addToTotal(total: UsageTotal, usage: Usage): void {
  for (const key of ['input', 'output', 'cached', 'cacheWrite'] as const) total[key] += usage[key] ?? 0
  if (usage.cost === undefined) total.isComplete = false
  else total.cost = (total.cost ?? 0) + usage.cost
}

function formatCost({ cost, isComplete }: UsageTotal): string {
  if (cost === undefined) return 'unknown'
  return isComplete ? formatUsd(cost) : `over ${formatUsd(cost)}`
}

function formatUsageTable(totals: UsageTotal[]): string {
  const toCells = (total: UsageTotal): string[] =>
    [total.day ?? 'total', total.model ?? '', total.input, total.cached, total.output, formatCost(total)].map(String)
  const rows = [['day', 'model', 'input', 'cached', 'output', 'cost'], ...totals.map(toCells)]
  const getColumnWidth = (columnIndex: number): number =>
    rows.reduce((maxWidth, row) => Math.max(maxWidth, row[columnIndex]?.length ?? 0), 0)
  const widths = rows[0]?.map((_, columnIndex) => getColumnWidth(columnIndex)) ?? []
  const padCell = (cell: string, columnIndex: number): string =>
    columnIndex < 2 ? cell.padEnd(widths[columnIndex] ?? 0) : cell.padStart(widths[columnIndex] ?? 0)
  return rows.map((row) => row.map(padCell).join('  ')).join('\n')
}

/** Prints totals for the last `dayCount` days in the local time zone, including today. */
function printDailyUsage({ flags, output }: App, dayCount: number): void {
  const startDate = new Date()
  startDate.setHours(0, 0, 0, 0)
  startDate.setDate(startDate.getDate() - (dayCount - 1))
  const totalsByDayAndModel = new Map<string, UsageTotal>()
  const total = createEmptyTotal()
  for (const { at: timestamp, model, usage } of readUsageSince(startDate.getTime())) {
    const day = formatLocalTime(new Date(timestamp)).slice(0, 10)
    const row = totalsByDayAndModel.get(`${day} ${model}`) ?? { day, model, ...createEmptyTotal() }
    totalsByDayAndModel.set(`${day} ${model}`, row)
    addToTotal(row, usage)
    addToTotal(total, usage)
  }
  const rows = [...totalsByDayAndModel].sort(([a], [b]) => (a < b ? -1 : 1)).map(([, row]) => row)
  if (flags.json) output.printJson({ days: rows, total })
  else if (rows.length > 0) output.print(formatUsageTable([...rows, total]))
  else output.log.info(`No usage is recorded for the last ${dayCount === 1 ? 'day' : `${dayCount} days`}.`)
}

export const usageCommand: AppCommand = {
  command: 'usage',
  reports: true,
  description: 'Show token, cost and context window usage, or daily totals',
  args: { days: { description: 'Number of days to total across all conversations, by day and model' } },
  getOpenMode: ([days]) => (days === undefined ? 'history' : undefined),
  run([days], app) {
    if (days === undefined) return printConversationUsage(app)
    if (!/^[1-9]\d*$/.test(days) || Number(days) > MAX_DAYS) {
      throw createUsageError(`Invalid day count "${days}" for /usage. Expected an integer from 1 to ${MAX_DAYS}.`)
    }
    printDailyUsage(app, Number(days))
  },
}
