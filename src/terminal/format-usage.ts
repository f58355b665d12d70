// Compact formatting of counts, durations and costs.
import type { TurnEndEvent } from '../conversation/events.ts'
import { formatUsd } from '../lib/text/format-usd.ts'
import type { Usage } from '../protocols/types.ts'

export function formatCount(value: number): string {
  if (value < 1000) return String(Math.round(value))
  return value < 1e6 ? `${(value / 1000).toFixed(value < 1e5 ? 1 : 0)}k` : `${(value / 1e6).toFixed(1)}M`
}

export function formatDuration(ms: number): string {
  if (ms < 1000) return `${Math.round(ms)} ms`
  return ms < 60_000 ? `${(ms / 1000).toFixed(1)} s` : `${Math.floor(ms / 60_000)} min ${Math.floor(ms / 1000) % 60} s`
}

/** An `undefined` value is omitted or displayed as unknown, never as zero. */
export function formatUsageParts({ input, output, cached, cost }: Usage): string[] {
  const formatTokens = (tokens?: number): string => (tokens === undefined ? '?' : formatCount(tokens))
  return [
    input === undefined && output === undefined
      ? 'tokens unknown'
      : `${formatTokens(input)} in, ${formatTokens(output)} out`,
    ...(cached ? [`${formatCount(cached)} cached`] : []),
    ...(cost === undefined ? [] : [formatUsd(cost)]),
  ]
}

export function formatTurnSummary({ model, usage, context, window, ms }: TurnEndEvent): string {
  const contextUsage =
    context && (window ? `context ${Math.round((100 * context) / window)}%` : `context ${formatCount(context)}`)
  return [model, ...formatUsageParts(usage), contextUsage, formatDuration(ms)].filter(Boolean).join(' · ')
}
