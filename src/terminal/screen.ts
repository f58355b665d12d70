// Appends output to the scrollback and renders a live region below it. Only the live region is redrawn.
import type { WriteStream } from 'node:tty'
import { isBackgroundJob } from '../lib/process/status.ts'
import { getDisplayWidth, isDumbTerminal, stripStyles } from './text.ts'

export interface LiveRegion {
  /** Each row must fit within the screen width. */
  rows: string[]
  cursor?: { row: number; column: number }
}

const DISABLE_AUTOWRAP = '\x1b[?7l'
const ENABLE_AUTOWRAP = '\x1b[?7h'
const SECTION_NAMES = ['text', 'status', 'input'] as const

export class Screen {
  isClosed = false
  isInBackground = isBackgroundJob()
  private readonly stream: WriteStream
  private readonly sections: Partial<Record<(typeof SECTION_NAMES)[number], () => LiveRegion>> = {}
  private pendingOutput = ''
  /** Widths of the live rows above the cursor, followed by the cursor column. */
  private renderedWidths?: number[]
  private lastFrame = ''
  private scheduledFlush?: NodeJS.Immediate
  private isSuspended = false

  constructor(stream: WriteStream) {
    this.stream = stream
    stream.on('resize', () => this.redraw())
  }

  get columns(): number {
    return this.stream.columns || 80
  }

  get rows(): number {
    return this.stream.rows || 24
  }

  /** Appends `text`, which must consist of complete lines, to the scrollback. */
  print(text: string): void {
    this.pendingOutput += text
    this.redraw()
  }

  /** Writes a sequence that neither prints nor moves the cursor, even while the screen is suspended. */
  writeControlSequence(sequence: string): void {
    this.stream.write(sequence)
  }

  setSection(section: (typeof SECTION_NAMES)[number], render: (() => LiveRegion) | undefined): void {
    this.sections[section] = render
    this.redraw()
  }

  redraw(): void {
    this.scheduledFlush ??= setImmediate(() => this.flush())
  }

  /** Clears the live region and buffers all output until `resume`, while a prompt or program uses the terminal. */
  suspend(): void {
    this.flush({ rows: [] })
    this.isSuspended = true
  }

  /** Call after Ctrl-Z: the rows above the cursor are now shell output, and must not be erased. */
  resetFrameState(): void {
    this.renderedWidths = undefined
    this.lastFrame = ''
    this.isInBackground = isBackgroundJob()
  }

  resume(): void {
    this.isSuspended = false
    this.redraw()
  }

  close(): void {
    this.isClosed = true
    this.isSuspended = false
    this.suspend()
  }

  private composeSections(): LiveRegion {
    const rows: string[] = []
    let cursor: LiveRegion['cursor']
    for (const region of isDumbTerminal || this.isInBackground
      ? []
      : SECTION_NAMES.map((section) => this.sections[section]?.())) {
      if (region?.cursor) cursor = { ...region.cursor, row: rows.length + region.cursor.row }
      rows.push(...(region?.rows ?? []))
    }
    // Rows that scroll off the screen cannot be erased, so the region is limited to the screen height.
    const hiddenRowCount = Math.max(0, rows.length - (this.rows - 1))
    return {
      rows: rows.slice(hiddenRowCount),
      cursor: cursor && { ...cursor, row: Math.max(0, cursor.row - hiddenRowCount) },
    }
  }

  /** A terminal rewraps rows when its width decreases, so the row count is computed for the current width. */
  private getEraseSequence(): string {
    if (!this.renderedWidths) return ''
    const rowsAboveCursor = this.renderedWidths
      .slice(0, -1)
      .reduce((sum, rowWidth) => sum + Math.max(1, Math.ceil(rowWidth / this.columns)), 0)
    const rowsUp = rowsAboveCursor + Math.floor((this.renderedWidths.at(-1) ?? 0) / this.columns)
    // Erasing down from the top left corner makes some terminals copy the screen into the scrollback.
    return `\r${rowsUp > 0 ? `\x1b[${rowsUp}A` : ''}\x1b[C\x1b[J\r\x1b[K`
  }

  flush(region?: LiveRegion): void {
    clearImmediate(this.scheduledFlush)
    this.scheduledFlush = undefined
    if (this.isSuspended) return
    const { rows, cursor } = region ?? this.composeSections()
    const widths = rows.map((row) => getDisplayWidth(stripStyles(row)))
    const { row, column } = cursor ?? { row: rows.length - 1, column: Math.min(widths.at(-1) ?? 0, this.columns - 1) }
    const rowsUp = rows.length - 1 - row
    const cursorMoves = `\r${rowsUp > 0 ? `\x1b[${rowsUp}A` : ''}${column > 0 ? `\x1b[${column}C` : ''}`
    // Autowrap is disabled: if the terminal renders an emoji wider than measured, wrapping would change the row count.
    const styleReset = rows.some((text) => text.includes('\x1b')) ? '\x1b[0m' : ''
    const frame = rows.length > 0 ? DISABLE_AUTOWRAP + rows.join('\n') + styleReset + ENABLE_AUTOWRAP + cursorMoves : ''
    if (!this.pendingOutput && frame === this.lastFrame) return
    this.stream.write(this.getEraseSequence() + this.pendingOutput + frame)
    this.pendingOutput = ''
    this.lastFrame = frame
    this.renderedWidths = rows.length > 0 ? [...widths.slice(0, row), column] : undefined
  }
}
