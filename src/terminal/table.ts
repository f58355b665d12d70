// Renders a Markdown table. The first rows determine the column widths, so that a long table can stream.
import { parseInline } from './inline.ts'
import { measureSpans, renderSpans, type StyledSpan, wrapSpans } from './spans.ts'
import { dimText, SGR_CODES } from './text.ts'

const MEASURED_ROW_COUNT = 40
const COLUMN_GAP = 3
const MIN_COLUMN_WIDTH = 6

function splitCells(line: string): string[] {
  const rowContent = line.trim().replace(/^\||(?<!\\)\|$/g, '')
  const escapedContent = rowContent.replace(/`[^`]*`/g, (code) => code.replace(/\\?\|/g, '\\|'))
  return escapedContent.split(/(?<!\\)\|/).map((cell) => cell.trim().replaceAll('\\|', '|').replaceAll('\t', ' '))
}

export function isDelimiterRow(line: string, header: string): boolean {
  const cells = splitCells(line)
  return (
    line.includes('|') && cells.length === splitCells(header).length && cells.every((cell) => /^:?-+:?$/.test(cell))
  )
}

export class TableRenderer {
  private readonly alignments: string[]
  private readonly headerCells: StyledSpan[][]
  private readonly hasLeadingPipe: boolean
  private bufferedRows: StyledSpan[][][]
  private widths?: number[]

  constructor(header: string, delimiterRow: string) {
    this.alignments = splitCells(delimiterRow)
    this.hasLeadingPipe = header.trimStart().startsWith('|')
    this.headerCells = this.parseRow(header, SGR_CODES.bold)
    this.bufferedRows = [this.headerCells]
  }

  acceptsLine(line: string): boolean {
    return this.hasLeadingPipe ? line.trimStart().startsWith('|') : line.includes('|')
  }

  /** Cells beyond the header's column count are merged into the last cell, so that no text is lost. */
  private parseRow(line: string, style = ''): StyledSpan[][] {
    const cells = splitCells(line)
    const lastIndex = this.alignments.length - 1
    return this.alignments.map((_, index) =>
      parseInline(
        (index === lastIndex ? cells.slice(lastIndex).join(' | ') : (cells[index] ?? '')).replace(/<br ?\/?>/g, ' '),
        style,
      ),
    )
  }

  /** Appends `line`, and returns the rendered rows that are now complete. */
  addRow(line: string, columns: number): string[] {
    this.bufferedRows.push(this.parseRow(line))
    return this.widths || this.bufferedRows.length > MEASURED_ROW_COUNT ? this.flush(columns) : []
  }

  flush(columns: number): string[] {
    const rows = this.render(columns)
    this.widths ??= this.measureColumns(this.bufferedRows, columns)
    this.bufferedRows = []
    return rows
  }

  /** Renders the buffered rows, followed by `partialLine`, which is still streaming. */
  render(columns: number, partialLine?: string): string[] {
    const bufferedRows = partialLine ? [...this.bufferedRows, this.parseRow(partialLine)] : this.bufferedRows
    const widths = this.shrinkColumns(this.widths ?? this.measureColumns(bufferedRows, columns), columns)
    if (widths.reduce((sum, columnWidth) => sum + columnWidth + COLUMN_GAP, -COLUMN_GAP) > columns) {
      return bufferedRows
        .filter((cells) => cells !== this.headerCells)
        .flatMap((cells) => this.renderRecord(cells, columns))
    }
    const rows = bufferedRows.map((cells) => this.renderRow(cells, widths))
    if (!this.widths) rows[0]?.push(dimText(widths.map((columnWidth) => '─'.repeat(columnWidth)).join('─┼─')))
    return rows.flat()
  }

  private measureColumns(rows: StyledSpan[][][], columns: number): number[] {
    const contentWidths = this.alignments.map((_, index) =>
      Math.max(1, ...rows.map((cells) => measureSpans(cells[index] ?? []))),
    )
    // Later rows may be wider than the measured rows.
    const extraWidth = rows.length > MEASURED_ROW_COUNT ? 4 : 0
    return this.shrinkColumns(
      contentWidths.map((columnWidth) => Math.min(columnWidth + extraWidth, columns)),
      columns,
    )
  }

  private shrinkColumns(requestedWidths: number[], columns: number): number[] {
    const widths = [...requestedWidths]
    let excessWidth = widths.reduce((sum, columnWidth) => sum + columnWidth + COLUMN_GAP, -COLUMN_GAP) - columns
    for (; excessWidth > 0 && Math.max(...widths) > MIN_COLUMN_WIDTH; excessWidth--) {
      const widestIndex = widths.indexOf(Math.max(...widths))
      widths[widestIndex] = (widths[widestIndex] ?? 0) - 1
    }
    return widths
  }

  /** Renders a row as `header: value` lines, for a table wider than `columns`. */
  private renderRecord(cells: StyledSpan[][], columns: number): string[] {
    const lines = cells.flatMap((cell, index) =>
      wrapSpans([...(this.headerCells[index] ?? []), { text: ': ', style: '' }, ...cell], columns),
    )
    return [...lines.map(renderSpans), dimText('───')]
  }

  private renderRow(cells: StyledSpan[][], widths: number[]): string[] {
    const wrappedCells = widths.map((columnWidth, index) => wrapSpans(cells[index] ?? [], columnWidth))
    return Array.from({ length: Math.max(...wrappedCells.map((rows) => rows.length)) }, (_, rowIndex) =>
      widths
        .map((columnWidth, index) => {
          const spans = wrappedCells[index]?.[rowIndex] ?? []
          const padding = Math.max(0, columnWidth - measureSpans(spans))
          const alignment = this.alignments[index] ?? ''
          const leftPadding = !alignment.endsWith(':')
            ? 0
            : alignment.startsWith(':')
              ? Math.floor(padding / 2)
              : padding
          return ' '.repeat(leftPadding) + renderSpans(spans) + ' '.repeat(padding - leftPadding)
        })
        .join(dimText(' │ '))
        .trimEnd(),
    )
  }
}
