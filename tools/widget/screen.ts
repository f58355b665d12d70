// Renders lines in place at the end of the scrollback. A view taller than the screen gets a scrollable viewport.
import { styleText } from 'node:util'
import type { TerminalIO } from 'pipechat'
import { createSpan, type Line, type Span } from './layout.ts'
import { runWithStepBudget } from './limits.ts'
import { clamp } from './values.ts'
import { iterateGraphemes, measureText } from './width.ts'

type TextStyleFormat = Parameters<typeof styleText>[0]

// `muted` maps to dim rather than gray, which some themes render in the background color.
const STYLE_ALIASES: Record<string, string> = { muted: 'dim', accent: 'cyan' }
const MONOCHROME_STYLES = new Set(['bold', 'dim', 'inverse'])
const HIDE_CURSOR = '\x1b[?25l'
const SHOW_CURSOR = '\x1b[?25h'
const ENABLE_BRACKETED_PASTE = '\x1b[?2004h'
const DISABLE_BRACKETED_PASTE = '\x1b[?2004l'

export class WidgetScreen {
  private lines: Line[] = []
  private scrollOffset = 0
  /** The rows currently on the screen. The cursor is on the row below them. */
  private renderedRows: Span[][] = []
  private lastFrame = ''
  private readonly io: TerminalIO
  private readonly colour: boolean

  constructor(io: TerminalIO, hasColor: boolean) {
    this.io = io
    this.colour = hasColor
  }

  acquire(): void {
    this.io.input.setRawMode(true)
    this.io.output.write(HIDE_CURSOR + ENABLE_BRACKETED_PASTE)
  }

  /** The rendered rows remain in the scrollback, and a later frame starts below them. */
  release(): void {
    this.io.input.setRawMode(false)
    this.io.output.write(DISABLE_BRACKETED_PASTE + SHOW_CURSOR)
    this.renderedRows = []
    this.lastFrame = ''
  }

  get width(): number {
    return this.io.output.columns || 80
  }

  /** Viewport height in rows. One row is reserved for the cursor, and one for the scroll hint if the view overflows. */
  private get height(): number {
    const rows = this.io.output.rows || 24
    return this.lines.length < rows ? this.lines.length : Math.max(1, rows - 2)
  }

  /** With `shouldScrollToFocus`, scrolls to the focused line or, if there is none, to the changed lines. */
  showLines(lines: Line[], shouldScrollToFocus: boolean): void {
    const previousLines = this.lines
    this.lines = lines
    const focusIndex = lines.findIndex((line) => line.focus)
    const hasFocusMoved = focusIndex !== previousLines.findIndex((line) => line.focus)
    if (focusIndex >= 0 && (shouldScrollToFocus || hasFocusMoved)) {
      this.scrollIntoView(focusIndex, focusIndex)
    } else if (shouldScrollToFocus && this.height < lines.length) {
      const hasChanged = (line: Line, rowIndex: number) =>
        JSON.stringify(line) !== JSON.stringify(previousLines[rowIndex])
      this.scrollIntoView(lines.findIndex(hasChanged), lines.findLastIndex(hasChanged))
    }
    this.renderFrame()
  }

  scroll(pageCount: number): void {
    this.scrollOffset += pageCount * this.height
    this.renderFrame()
  }

  private scrollIntoView(firstIndex: number, lastIndex: number): void {
    if (firstIndex >= 0 && lastIndex - firstIndex < this.height)
      this.scrollOffset = Math.min(firstIndex, Math.max(this.scrollOffset, lastIndex + 1 - this.height))
  }

  private renderFrame(): void {
    const { height, lines, width } = this
    this.scrollOffset = clamp(this.scrollOffset, 0, lines.length - height)
    const rows = lines.slice(this.scrollOffset, this.scrollOffset + height).map(trimTrailingSpans)
    if (height < lines.length) {
      const scrollHint = `lines ${this.scrollOffset + 1}-${this.scrollOffset + height} of ${lines.length}, PgUp/PgDn to scroll`
      rows.push([runWithStepBudget(() => createSpan(scrollHint, width, 'dim'))])
    }
    // Erase last, because erasing from the top of the screen makes tmux copy each frame to the scrollback.
    const frame = `${rows.map((spans) => `\x1b[2K${spans.map((part) => this.renderSpan(part)).join('')}\r\n`).join('')}\x1b[J`
    if (frame === this.lastFrame) return
    const rowsUp = this.renderedRows.reduce((total, spans) => total + countRewrappedRows(spans, width), 0)
    this.io.output.write(`\r${rowsUp > 0 ? `\x1b[${rowsUp}A` : ''}${frame}`)
    this.renderedRows = rows
    this.lastFrame = frame
  }

  private renderSpan({ text, style }: Span): string {
    const format = style && (STYLE_ALIASES[style] ?? style)
    if (!text || !format || !(this.colour || MONOCHROME_STYLES.has(format))) return text
    return styleText(format as TextStyleFormat, text, { validateStream: false })
  }
}

/** Trailing spaces would wrap when the terminal width decreases. */
function trimTrailingSpans({ spans }: Line): Span[] {
  const isVisible = ({ text, style }: Span) => style === 'inverse' || /[^ ]/.test(text)
  return spans.slice(0, spans.findLastIndex(isVisible) + 1)
}

/** Counts the rows of `spans` after the terminal rewraps them to `columns`. A wide character is never split. */
function countRewrappedRows(spans: Span[], columns: number): number {
  if (spans.reduce((total, { width }) => total + width, 0) <= columns) return 1
  const widths = runWithStepBudget(() =>
    Array.from(iterateGraphemes(spans.map(({ text }) => text).join('')), measureText),
  )
  let [rowCount, usedColumns] = [1, 0]
  for (const width of widths) {
    if (usedColumns + width > columns) [rowCount, usedColumns] = [rowCount + 1, 0]
    usedColumns += width
  }
  return rowCount
}
