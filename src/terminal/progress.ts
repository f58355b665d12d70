// The progress bar of --each.
import { fstatSync } from 'node:fs'
import { formatUsd } from '../lib/text/format-usd.ts'
import type { Usage } from '../protocols/types.ts'
import { formatCount, formatDuration } from './format-usage.ts'
import type { Screen } from './screen.ts'
import { dimText, truncateToWidth } from './text.ts'

const BAR_WIDTH = 16
const FRAME_INTERVAL_MS = 200

export class ProgressBar {
  completedCount = 0
  failedCount = 0
  isInputComplete = false
  /** What the rows are waiting for. It replaces the bar, because the row count and rate are then unknown. */
  status?: string
  private totalCount = 0
  private completedBytes = 0
  private tokenCount?: number
  private cost?: number
  /** If stdin is a regular file, its size gives a progress estimate before all rows are read. */
  private readonly inputBytes = fstatSync(0).isFile() ? fstatSync(0).size : 0
  private readonly startTime = Date.now()
  private readonly screen?: Screen
  private readonly timer?: NodeJS.Timeout

  constructor(screen?: Screen) {
    this.screen = screen
    screen?.setSection('status', () => ({ rows: [dimText(truncateToWidth(this.formatStatus(), screen.columns - 1))] }))
    this.timer = screen && setInterval(() => screen.redraw(), FRAME_INTERVAL_MS).unref()
  }

  get isVisible(): boolean {
    return this.screen !== undefined
  }

  addRow(): void {
    this.totalCount++
  }

  completeRow(line: string, hasFailed: boolean): void {
    this.completedCount++
    this.completedBytes += Buffer.byteLength(line) + 1
    if (hasFailed) this.failedCount++
  }

  addUsage({ input, output, cost }: Usage): void {
    if (cost !== undefined) this.cost = (this.cost ?? 0) + cost
    if (input !== undefined) this.tokenCount = (this.tokenCount ?? 0) + input + (output ?? 0)
  }

  close(): void {
    clearInterval(this.timer)
    this.screen?.setSection('status', undefined)
    this.screen?.print(`${dimText(this.formatStatus())}\n`)
  }

  private formatStatus(): string {
    const cost = this.cost === undefined ? '' : formatUsd(this.cost)
    if (this.status) return [this.status, formatDuration(Date.now() - this.startTime), cost].filter(Boolean).join(' · ')
    const elapsedMs = Math.max(1, Date.now() - this.startTime)
    const completedFraction = this.isInputComplete
      ? this.completedCount / Math.max(1, this.totalCount)
      : this.inputBytes && this.completedBytes / this.inputBytes
    const filledWidth = Math.min(BAR_WIDTH, Math.round(completedFraction * BAR_WIDTH))
    return [
      `${'█'.repeat(filledWidth)}${'░'.repeat(BAR_WIDTH - filledWidth)} ${this.completedCount}/${this.totalCount}${this.isInputComplete ? '' : '+'}`,
      `${((1000 * this.completedCount) / elapsedMs).toFixed(1)}/s`,
      `${this.failedCount} failed`,
      this.tokenCount === undefined ? '' : `${formatCount(this.tokenCount)} tokens`,
      cost,
      completedFraction > 0 && completedFraction < 1
        ? `${formatDuration((elapsedMs * (1 - completedFraction)) / completedFraction)} left`
        : '',
    ]
      .filter(Boolean)
      .join(' · ')
  }
}
