// Box layout: renders boxes to lines of styled text.
import { consumeSteps, LIMITS, runNested, type SourceLocation, WidgetError } from './limits.ts'
import { truncateText } from './width.ts'

export const STYLE_NAMES = 'bold dim muted accent inverse red yellow green blue magenta cyan'.split(' ')

export interface Span {
  text: string
  width: number
  style?: string
}

export interface Line {
  spans: Span[]
  /** A focused line is scrolled into view when the view is taller than the screen. */
  focus?: boolean
}

export interface Box {
  /** Renders the lines for `width` available columns. The parent truncates any overflow. */
  render(width: number): Line[]
  basis?: number
  grow?: number
}

export const createSpan = (text: string, availableColumns: number, style?: string): Span => ({
  ...truncateText(text, availableColumns),
  style,
})
const createBlankSpan = (width: number): Span => ({ text: ' '.repeat(width), width })
const measureLine = (line: Line): number => line.spans.reduce((total, { width }) => total + width, 0)

/** Wraps `box.render` to enforce the step and depth limits, and to add `location` to its errors. */
export const withBoxLocation = (location: SourceLocation, box: Box): Box => ({
  ...box,
  render: (width) => runNested(box.render, width, location),
})

/** Throws if `lineCount` exceeds the limit. Call before allocating the lines. */
export function checkLineCount(lineCount: number): void {
  if (lineCount > LIMITS.lines) throw new WidgetError(`the view exceeds the limit of ${LIMITS.lines} lines`)
}

export function createBlankLines(lineCount: number): Line[] {
  checkLineCount(lineCount)
  consumeSteps(lineCount)
  return Array.from({ length: lineCount }, () => ({ spans: [] }))
}

/** Truncates or pads `line` to exactly `width` columns. */
export function fitLineToWidth(line: Line, width: number): Line {
  consumeSteps(1 + line.spans.length + width / 64)
  const spans: Span[] = []
  let availableColumns = width
  for (const originalSpan of line.spans) {
    const fittedSpan =
      originalSpan.width <= availableColumns
        ? originalSpan
        : createSpan(originalSpan.text, availableColumns, originalSpan.style)
    spans.push(fittedSpan)
    availableColumns -= fittedSpan.width
    if (fittedSpan !== originalSpan) break
  }
  return { ...line, spans: availableColumns > 0 ? [...spans, createBlankSpan(availableColumns)] : spans }
}

export const createColumn = (children: Box[], gap = 0): Box => ({
  render(width) {
    const lines: Line[] = []
    for (const [index, child] of children.entries()) {
      const childLines = [...createBlankLines(index > 0 ? gap : 0), ...child.render(width)]
      checkLineCount(lines.length + childLines.length)
      consumeSteps(childLines.length)
      for (const line of childLines) lines.push(line)
    }
    return lines
  },
})

export const createRow = (children: Box[], gap = 0): Box => ({
  render(width) {
    // Children with `grow` 0 are rendered first, to compute the free width.
    const cells = children.map(({ render, basis = 0, grow = 0 }) => {
      const lines = grow > 0 ? [] : render(basis || width)
      return {
        render,
        grow,
        lines,
        width: basis || lines.reduce((maximum, line) => Math.max(maximum, measureLine(line)), 0),
      }
    })
    let freeColumns = Math.max(0, width + gap - cells.reduce((total, cell) => total + cell.width + gap, 0))
    let totalGrow = cells.reduce((total, cell) => total + cell.grow, 0)
    for (const cell of cells.filter(({ grow }) => grow > 0)) {
      const extraColumns = cell.grow >= totalGrow ? freeColumns : Math.round(freeColumns * (cell.grow / totalGrow))
      freeColumns -= extraColumns
      totalGrow -= cell.grow
      cell.width += extraColumns
      cell.lines = cell.render(cell.width)
    }
    const height = cells.reduce((maximum, { lines }) => Math.max(maximum, lines.length), 1)
    const gapSpan = createBlankSpan(gap)
    return Array.from({ length: height }, (_, rowIndex) => {
      const cellLines = cells.map((cell) => fitLineToWidth(cell.lines[rowIndex] ?? { spans: [] }, cell.width))
      const spans = cellLines.flatMap((cellLine, index) =>
        index > 0 && gap > 0 ? [gapSpan, ...cellLine.spans] : cellLine.spans,
      )
      return { spans, focus: cellLines.some(({ focus }) => focus) }
    })
  },
})

export const createFlexItem = (children: Box[], basis: number, grow: number): Box => ({
  basis,
  grow,
  render(width) {
    const lines = createColumn(children).render(basis && !grow ? basis : width)
    return basis && !grow ? lines.map((line) => fitLineToWidth(line, basis)) : lines
  },
})

export const createGrid = (children: Box[], columnCount: number, gap: number): Box => ({
  render(width) {
    const basis = Math.max(4, Math.floor((width - (columnCount - 1) * gap) / columnCount))
    const cells = children.map(({ render }): Box => ({ render, basis }))
    const rows: Box[] = []
    for (let startIndex = 0; startIndex < cells.length; startIndex += columnCount)
      rows.push(createRow(cells.slice(startIndex, startIndex + columnCount), gap))
    return createColumn(rows).render(width)
  },
})
