// Streaming Markdown renderer. A complete line is printed once, and its output depends only on the preceding text,
// never on chunk boundaries. The incomplete last line is rendered separately as a preview.
import { Highlighter } from './highlight.ts'
import { parseInline } from './inline.ts'
import { renderSpans, type StyledSpan, wrapSpans } from './spans.ts'
import { isDelimiterRow, TableRenderer } from './table.ts'
import { dimText, escapeControlCharacters, getDisplayWidth, SGR_CODES, splitIntoRows, stripStyles } from './text.ts'

// A longer line is printed in segments, which bounds the preview size and keeps the running time linear.
const MIN_SEGMENT_LENGTH = 600
const MAX_SEGMENT_LENGTH = 2400
// Display math is rendered verbatim, like a code block.
const FENCE_PATTERN =
  /^((?: {0,3}> ?)*[ \t]*(?:(?:[-*+]|\d{1,9}[.)]) +)?)(`{3,}(?=[^`]*$)|~{3,}|(?:\$\$|\\\[)(?=\s*$))\s*([\w+#.-]*)/

export type RenderMode = 'markdown' | 'raw' | 'reasoning'

/** Row prefixes and style of one paragraph line. `lastRow` contains the spans that are not printed yet. */
interface LineLayout {
  prefix: string
  indent: string
  style: string
  lastRow: StyledSpan[]
}

function parseLinePrefix(line: string, columns: number): { lineLayout: LineLayout; text: string } {
  const [blockMarkup = '', quoteMarkers = '', leadingSpaces = '', headingMarker, listMarker, checkbox] =
    /^((?: {0,3}> ?)*)( *)(?:(#{1,6}) +|([-*+]|\d{1,9}[.)]) +(?:\[([ xX])\] )?)?/.exec(line) ?? []
  const quoteBars = dimText('│ '.repeat(Math.min(quoteMarkers.split('>').length - 1, Math.floor(columns / 8))))
  const margin = quoteBars + leadingSpaces.slice(0, Math.floor(columns / 3))
  const bullet = checkbox
    ? checkbox === ' '
      ? '☐'
      : '✓'
    : listMarker && /\d/.test(listMarker)
      ? listMarker
      : listMarker && '•'
  const style = !headingMarker
    ? ''
    : headingMarker.length > 2
      ? SGR_CODES.bold
      : `${SGR_CODES.bold};${SGR_CODES.magenta}`
  const prefix = bullet ? `${margin}${dimText(bullet)} ` : margin
  const indent = margin + ' '.repeat(bullet ? bullet.length + 1 : 0)
  return {
    lineLayout: { prefix, indent, style, lastRow: [] },
    text: headingMarker ? line.slice(blockMarkup.length).replace(/ #+$/, '') : line.slice(blockMarkup.length),
  }
}

/** Returns the index at which to split a long `line`: preferably a space outside markup, or `undefined` if none yet. */
function findSplitIndex(line: string): number | undefined {
  for (
    let spaceIndex = line.indexOf(' ', MIN_SEGMENT_LENGTH);
    spaceIndex >= 0 && spaceIndex < MAX_SEGMENT_LENGTH;
    spaceIndex = line.indexOf(' ', spaceIndex + 1)
  ) {
    const leadingText = line.slice(0, spaceIndex)
    const countMatches = (pattern: RegExp): number => leadingText.match(pattern)?.length ?? 0
    const isBalanced = [/`+/g, /\*\*/g, /~~/g, /[^*\s]\*(?!\*)|(?<!\*)\*[^*\s]/g, /\b_|_\b/g].every(
      (delimiterPattern) => countMatches(delimiterPattern) % 2 === 0,
    )
    if (isBalanced && countMatches(/[[(]/g) <= countMatches(/[\])]/g) && !leadingText.endsWith(' ')) return spaceIndex
    if (spaceIndex > 2 * MIN_SEGMENT_LENGTH) return spaceIndex
  }
  if (line.length <= MAX_SEGMENT_LENGTH) return undefined
  return /[\ud800-\udbff]/.test(line[MAX_SEGMENT_LENGTH - 1] ?? '') ? MAX_SEGMENT_LENGTH - 1 : MAX_SEGMENT_LENGTH
}

export class MarkdownRenderer {
  private readonly mode: RenderMode
  private readonly getColumns: () => number
  private pendingLine = ''
  private outputRows: string[] = []
  private lineLayout?: LineLayout
  private codeBlock?: { fence: string; margin: RegExp; highlighter: Highlighter }
  private table?: TableRenderer
  /** A line that becomes a table header if a delimiter row follows. */
  private pendingHeader?: string
  private isInList = false
  private isIndentedCode = false
  private hasText = false
  private needsBlankLine = false

  constructor(mode: RenderMode, columns: () => number) {
    this.mode = mode
    this.getColumns = columns
  }

  /** Appends `text`, and returns the rendered lines that are now complete. */
  push(text: string): string {
    const chunks = text.split('\n')
    for (const [index, chunk] of chunks.entries()) {
      this.pendingLine += chunk
      this.flushSegments()
      if (index < chunks.length - 1) this.endLine()
    }
    return this.drainOutput()
  }

  end(): string {
    if (this.pendingLine || this.lineLayout) this.endLine()
    this.endTable()
    return this.drainOutput()
  }

  renderPreview(): string[] {
    const columns = this.getColumns()
    const line = escapeControlCharacters(
      this.pendingLine.slice(-2 * MAX_SEGMENT_LENGTH).replace(/[\r\ud800-\udbff]$/, ''),
    )
    let rows: string[]
    if (this.codeBlock || this.mode === 'raw') {
      rows = line
        ? [this.codeBlock?.highlighter.highlightLine(line.replace(this.codeBlock.margin, ''), false) ?? line]
        : []
    } else if (this.table) rows = this.table.render(columns, line)
    else {
      const lines = [this.pendingHeader, line]
        .filter((text) => text !== undefined)
        .filter((text) => text.trim() || this.lineLayout)
      rows = lines.flatMap((text) => this.layoutSegment(text, this.lineLayout && { ...this.lineLayout }, true).rows)
    }
    return [
      ...(rows.length > 0 && this.needsBlankLine ? [''] : []),
      ...rows.flatMap((row) => splitIntoRows(row, columns)),
    ]
  }

  private drainOutput(): string {
    return this.outputRows
      .splice(0)
      .map((row) => `${row}\n`)
      .join('')
  }

  private appendRows(rows: string[]): void {
    if (rows.length === 0) return
    if (this.needsBlankLine) this.outputRows.push('')
    this.outputRows.push(...rows)
    this.needsBlankLine = false
    this.hasText = true
  }

  /** Unless `isLastSegment`, the last row is buffered so that the next segment can extend it. */
  private layoutSegment(
    segment: string,
    currentLayout: LineLayout | undefined,
    isLastSegment: boolean,
  ): { rows: string[]; lineLayout: LineLayout } {
    const columns = this.getColumns()
    const expandedText = segment.replaceAll('\t', '    ')
    const { lineLayout, text } = currentLayout
      ? { lineLayout: currentLayout, text: expandedText }
      : parseLinePrefix(expandedText, columns)
    const content = isLastSegment ? text.trimEnd() : text
    const spans = parseInline(content, this.mode === 'reasoning' ? SGR_CODES.dim : lineLayout.style)
    const wrappedRows = wrapSpans(
      [...lineLayout.lastRow, ...spans],
      Math.max(2, columns - getDisplayWidth(stripStyles(lineLayout.indent))),
      true,
    )
    lineLayout.lastRow = isLastSegment ? [] : (wrappedRows.pop() ?? [])
    const rows = wrappedRows.map(
      (row, index) => (index === 0 ? lineLayout.prefix : lineLayout.indent) + renderSpans(row),
    )
    if (rows.length > 0) lineLayout.prefix = lineLayout.indent
    return { rows, lineLayout }
  }

  private flushSegments(): void {
    if (this.codeBlock || this.mode === 'raw') return
    while (this.pendingLine.length > MIN_SEGMENT_LENGTH) {
      const isTableRow = this.table && !this.lineLayout && this.pendingLine.slice(0, MIN_SEGMENT_LENGTH).includes('|')
      const splitIndex =
        isTableRow && this.pendingLine.length <= 10 * MAX_SEGMENT_LENGTH ? undefined : findSplitIndex(this.pendingLine)
      if (splitIndex === undefined) return
      this.endTable()
      const { rows, lineLayout } = this.layoutSegment(
        escapeControlCharacters(this.pendingLine.slice(0, splitIndex)),
        this.lineLayout,
        false,
      )
      this.appendRows(rows)
      this.lineLayout = lineLayout
      this.pendingLine = this.pendingLine.slice(splitIndex)
    }
  }

  private endLine(): void {
    const line = escapeControlCharacters(this.pendingLine.replace(/\r$/, ''))
    const { lineLayout, codeBlock, pendingHeader } = this
    this.pendingLine = ''
    this.lineLayout = undefined
    if (this.mode === 'raw') this.appendRows([line])
    else if (lineLayout) this.appendRows(this.layoutSegment(line, lineLayout, true).rows)
    else if (codeBlock) {
      // Code is printed with its original indentation and line breaks and without a border, so it can be copied as is.
      const text = line.replace(codeBlock.margin, '')
      const isClosingFence = /^ {0,3}(`+|~+|\$\$|\\\])\s*$/.exec(text)?.[1]?.startsWith(codeBlock.fence)
      this.appendRows([isClosingFence ? dimText(codeBlock.fence) : codeBlock.highlighter.highlightLine(text, true)])
      if (isClosingFence) this.codeBlock = undefined
    } else if (pendingHeader !== undefined && isDelimiterRow(line, pendingHeader)) {
      this.table = new TableRenderer(pendingHeader, line)
      this.pendingHeader = undefined
    } else if (this.table?.acceptsLine(line)) this.appendRows(this.table.addRow(line, this.getColumns()))
    else this.beginBlock(line)
  }

  private beginBlock(line: string): void {
    this.endTable()
    const [, margin = '', fence, language = ''] = (this.mode === 'markdown' && FENCE_PATTERN.exec(line)) || []
    const isIndented = /^( {4}|\t)/.test(line)
    if (line.trim()) this.isInList = /^\s*([-*+]|\d+[.)]) /.test(line) || (this.isInList && /^\s/.test(line))
    if (line.trim()) this.isIndentedCode = isIndented && !this.isInList && (this.needsBlankLine || this.isIndentedCode)
    if (fence) {
      if (/[^>\s]/.test(margin)) this.appendRows(this.layoutSegment(margin, undefined, true).rows)
      const indentPattern = new RegExp(`^[${margin.includes('>') ? '>' : ''} \\t]{0,${margin.length}}`)
      this.codeBlock = {
        fence: fence.replace('[', ']'),
        margin: indentPattern,
        highlighter: new Highlighter(language.toLowerCase()),
      }
      this.appendRows([dimText(line.slice(margin.length))])
    } else if (!line.trim()) this.needsBlankLine = this.hasText
    else if (/^ {0,3}([-*_])( *\1){2,} *$/.test(line))
      this.appendRows([dimText('─'.repeat(Math.min(this.getColumns(), 40)))])
    else if (this.isIndentedCode) this.appendRows([line])
    else if (line.includes('|') && this.mode === 'markdown') this.pendingHeader = line
    else this.appendRows(this.layoutSegment(line, undefined, true).rows)
  }

  private endTable(): void {
    if (this.pendingHeader !== undefined) this.appendRows(this.layoutSegment(this.pendingHeader, undefined, true).rows)
    if (this.table) this.appendRows(this.table.flush(this.getColumns()))
    this.pendingHeader = undefined
    this.table = undefined
  }
}
