import type { EventOf } from '../conversation/events.ts'
import { formatDuration } from './format-usage.ts'
import {
  applyStyle,
  colorizeDiffLine,
  dimText,
  escapeControlCharacters,
  getDisplayWidth,
  SGR_CODES,
  splitIntoRows,
  stripStyles,
  toPrintableLine,
  truncateToWidth,
} from './text.ts'

export const formatAgentLabel = (agent?: string): string => (agent ? `[${toPrintableLine(agent)}] ` : '')

const MIN_DISPLAYED_DURATION_MS = 100
const MAX_STATUS_LINE_LENGTH = 40
export const MAX_TAIL_LINES = 6
const MAX_REMAINDER_ROWS = 3
const NO_OUTPUT_RESULT = 'Exit status 0, no output.'
/** Matches stack frames, the Node.js version footer, punctuation-only lines and chat's bracketed notes. */
const NOISE_LINE_PATTERN = /^(at .*|Node\.js v[\d.]+|\[.*\]|\W*)$/

/**
 * If the first line is short, such as an exit status, the cause is extracted from the end of `result`. A command's last
 * lines are displayed anyway, so only an exception counts as its cause.
 */
function extractErrorCause(result: string, isCommand = false): string {
  const text = result.replace(/^Error: /, '')
  const [firstLine = ''] = text.slice(0, 400).split('\n', 1)
  if (firstLine.length > MAX_STATUS_LINE_LENGTH) return firstLine
  const lines = text
    .slice(Math.max(firstLine.length, text.length - 4000))
    .split('\n')
    .map((line) => line.trim())
  const causeLine =
    lines.findLast((line) => /^[\w.]*(Error|Exception)\b.*:/.test(line)) ??
    lines.findLast((line) => !isCommand && !NOISE_LINE_PATTERN.test(line))
  return causeLine ? `${firstLine.startsWith('Traceback') ? '' : firstLine} ${causeLine}` : firstLine
}

/** Formats one line of a command's output as one row. */
export function formatOutputRow(line: string, columns: number): string {
  const text = escapeControlCharacters(line.trimEnd()).replaceAll('\t', '    ')
  return `  ${dimText(`│ ${truncateToWidth(text, columns - 5)}`)}`
}

/** Formats the last non-blank lines of a command's output. The first line of a failure is in the call's own line. */
function formatOutputTail({ text, failed }: EventOf<'tool.end'>, columns: number): string {
  if (text === NO_OUTPUT_RESULT) return ''
  const lines = text
    .split(/\r?\n/)
    .slice(failed ? 1 : 0)
    .filter((line) => line.trim())
  const omittedCount = lines.length - MAX_TAIL_LINES
  const tailLines =
    omittedCount > 1 ? [`… ${omittedCount} earlier lines in /logs`, ...lines.slice(omittedCount)] : lines
  return tailLines.map((line) => `${formatOutputRow(line, columns)}\n`).join('')
}

/** Wraps the part of a command line that `displayedPart`, which may end with an ellipsis, does not include. */
function formatCommandRemainder(commandLine: string, displayedPart: string, columns: number): string {
  if (displayedPart === commandLine) return ''
  const rows = splitIntoRows(`…${commandLine.slice(displayedPart.length - 1)}`, columns - 4)
  const ellipsis = rows.length > MAX_REMAINDER_ROWS ? '…' : ''
  return `${rows
    .slice(0, MAX_REMAINDER_ROWS)
    .map((row) => `  ${dimText(row)}`)
    .join('\n')}${dimText(ellipsis)}\n`
}

/** Replaces hunk headers with line numbers: the old one for a removed line, else the new one. */
function formatNumberedDiff(diff: string, columns: number): string {
  const rows: { label: string; line: string }[] = []
  let nextNumbers: { old: number; new: number } | undefined
  for (const line of escapeControlCharacters(diff).replaceAll('\t', '    ').split('\n')) {
    const [, oldStart, newStart] = /^@@ -(\d+)(?:,\d+)? \+(\d+)/.exec(line) ?? []
    if (oldStart) {
      if (nextNumbers) rows.push({ label: '⋮', line: '' })
      nextNumbers = { old: Number(oldStart), new: Number(newStart) }
    } else if (nextNumbers && /^[-+ ]/.test(line)) {
      rows.push({ label: String(line.startsWith('-') ? nextNumbers.old : nextNumbers.new), line })
      if (!line.startsWith('+')) nextNumbers.old++
      if (!line.startsWith('-')) nextNumbers.new++
    } else rows.push({ label: '', line })
  }
  const labelWidth = rows.reduce((width, { label }) => Math.max(width, label.length), 0)
  const formatRow = ({ label, line }: (typeof rows)[number]): string => {
    const gutter = label && `${label.padStart(labelWidth)} `
    const text = truncateToWidth(line, columns - 3 - gutter.length)
    return `  ${gutter && dimText(gutter)}${line.startsWith(' ') ? dimText(text) : colorizeDiffLine(text)}\n`
  }
  return rows.map(formatRow).join('')
}

/** Formats a completed tool call: status, name, summary, duration, and then `display`, `diff` or a command's output. */
export function formatToolResult(event: EventOf<'tool.end'>, columns: number): string {
  const { agent, name, failed, text, ms, display, diff, isCommand, summary = '' } = event
  const statusIcon = failed ? applyStyle(SGR_CODES.red, '✗') : applyStyle(SGR_CODES.green, '✓')
  const header = `${applyStyle(SGR_CODES.cyan, formatAgentLabel(agent))}${statusIcon} ${applyStyle(SGR_CODES.bold, toPrintableLine(name))}`
  const durationText = ms === undefined || ms < MIN_DISPLAYED_DURATION_MS ? '' : ` · ${formatDuration(ms)}`
  const availableColumns = Math.max(10, columns - getDisplayWidth(stripStyles(header)) - durationText.length - 1)
  const summaryText = toPrintableLine(summary)
  const errorText = failed ? toPrintableLine(extractErrorCause(text, isCommand)) : ''
  const summaryColumns = errorText
    ? Math.max(Math.floor(availableColumns / 3), availableColumns - errorText.length - 2)
    : availableColumns
  const displayedSummary = truncateToWidth(summaryText, summaryColumns)
  const detail = [displayedSummary, errorText].filter(Boolean).join(': ')
  const commandText = isCommand
    ? formatCommandRemainder(summaryText, displayedSummary, columns) + formatOutputTail(event, columns)
    : ''
  const displayText = display
    ? escapeControlCharacters(String(display).trimEnd()).replace(/^/gm, '  ').concat('\n')
    : commandText
  return `${header}${dimText(`${detail && ` ${truncateToWidth(detail, availableColumns)}`}${durationText}`)}\n${displayText}${diff ? formatNumberedDiff(diff, columns) : ''}`
}
