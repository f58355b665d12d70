// Parses CSV records and retains their original bytes. Unlike a CSV library, it confines a stray quote to its own line.
import { MB } from '../../../lib/size.ts'

export const MAX_RECORD_BYTES = 4 * MB
const LINE_ENDING_PATTERN = /\r\n?|\n/g

export interface CsvRecord {
  cells: string[]
  /** The original bytes of the record, excluding `lineEnding`. */
  bytes: Buffer
  lineEnding: string
  lineNumber: number
  /** Whether a cell has a quote that RFC 4180 does not allow. The quote is part of the cell's text. */
  hasStrayQuote: boolean
  /** If true, `cells` is the line split at every delimiter, which may not be what its author intended. */
  hasUnclosedQuote: boolean
}

/** The cells of one record, with one character per byte. `endOffset` is the offset of the line ending. */
interface ScannedRecord {
  cells: string[]
  endOffset: number
  hasStrayQuote: boolean
  hasUnclosedQuote?: boolean
}

export const isBlankRecord = ({ cells }: CsvRecord): boolean => cells.every((cell) => !cell.trim())

const decodeCell = (cell: string): string => (/[\x80-\xff]/.test(cell) ? Buffer.from(cell, 'latin1').toString() : cell)

/** Returns the offset of the quote that closes the cell opened before `startOffset`, or -1. */
function findClosingQuote(text: string, startOffset: number): number {
  let offset = text.indexOf('"', startOffset)
  while (offset >= 0 && text[offset + 1] === '"') offset = text.indexOf('"', offset + 2)
  return offset
}

export class CsvParser {
  /** The number of the next record's first line. */
  lineNumber = 1
  /** The size of the records that the latest call of `parseRecords` has yielded. */
  consumedBytes = 0
  private readonly delimiter: string
  private readonly cellEndPattern: RegExp
  /** The width of the first record with several non-blank cells, which is the header. */
  private columnCount?: number
  /** The input as Latin-1, in which offsets equal byte offsets. */
  private text = ''

  constructor(delimiter: string) {
    this.delimiter = Buffer.from(delimiter).toString('latin1')
    this.cellEndPattern = new RegExp(`${RegExp.escape(this.delimiter)}|[\r\n]`, 'g')
  }

  /** Yields the records at the start of `bytes` that more input cannot change. */
  *parseRecords(bytes: Buffer, isEndOfInput: boolean): Generator<CsvRecord> {
    this.text = bytes.toString('latin1')
    this.consumedBytes = 0
    while (this.consumedBytes < bytes.length) {
      const startOffset = this.consumedBytes
      const scannedRecord = this.scanRecord(startOffset, isEndOfInput)
      if (!scannedRecord) return
      const { endOffset, hasStrayQuote, hasUnclosedQuote = false } = scannedRecord
      const lineEnding = this.text.startsWith('\r\n', endOffset) ? '\r\n' : (this.text[endOffset] ?? '')
      // A final CR may be the start of a CRLF.
      if (!isEndOfInput && !lineEnding.endsWith('\n') && endOffset + 1 >= bytes.length) return
      const { lineNumber } = this
      const cells = scannedRecord.cells.map(decodeCell)
      if (cells.slice(1).some(Boolean)) this.columnCount ??= cells.length
      this.lineNumber += 1 + (this.text.slice(startOffset, endOffset).match(LINE_ENDING_PATTERN)?.length ?? 0)
      this.consumedBytes = endOffset + lineEnding.length
      const recordBytes = bytes.subarray(startOffset, endOffset)
      yield { cells, bytes: recordBytes, lineEnding, lineNumber, hasStrayQuote, hasUnclosedQuote }
    }
  }

  private findNext(pattern: RegExp, startOffset: number): number {
    pattern.lastIndex = startOffset
    return pattern.exec(this.text)?.index ?? this.text.length
  }

  /** Returns undefined if a quoted cell may be closed by more input. */
  private scanRecord(startOffset: number, isEndOfInput: boolean): ScannedRecord | undefined {
    const { text, delimiter } = this
    const cells: string[] = []
    let hasStrayQuote = false
    for (let offset = startOffset; ; offset += delimiter.length) {
      const cellOffset = offset
      offset = this.findNext(this.cellEndPattern, cellOffset)
      let cell = text.slice(cellOffset, offset)
      const contentOffset = cellOffset + (/^ *"/.exec(cell)?.[0].length ?? 0)
      if (contentOffset > cellOffset) {
        const quoteOffset = findClosingQuote(text, contentOffset)
        if (quoteOffset < 0 && !isEndOfInput && text.length - startOffset <= MAX_RECORD_BYTES) return undefined
        if (quoteOffset < 0 || quoteOffset - startOffset > MAX_RECORD_BYTES) return this.splitLine(startOffset)
        offset = this.findNext(this.cellEndPattern, quoteOffset)
        if (offset === text.length && !isEndOfInput) return undefined
        cell = text.slice(contentOffset, quoteOffset)
        if (/^ *$/.test(text.slice(quoteOffset + 1, offset))) cell = cell.replaceAll('""', '"')
        // Text follows the closing quote, so across lines or tabs that quote belongs to another cell.
        else if (/[\r\n]/.test(cell) || (delimiter === '\t' && cell.includes('\t'))) return this.splitLine(startOffset)
        else {
          cell = text.slice(cellOffset, offset)
          hasStrayQuote = true
        }
      } else hasStrayQuote ||= cell.includes('"')
      cells.push(cell)
      if (text.startsWith(delimiter, offset)) continue
      const record = { cells, endOffset: offset, hasStrayQuote }
      return this.isUnquotedTsv(record, startOffset) ? this.splitLine(startOffset) : record
    }
  }

  /**
   * Databases write TSV without quoting, so two unrelated quotes can enclose tabs. Spreadsheets do quote TSV cells. The
   * quotes are text if they enclose a tab, and each line is a row of the table without them.
   */
  private isUnquotedTsv({ cells, endOffset }: ScannedRecord, startOffset: number): boolean {
    const { columnCount } = this
    // A tab that follows a line break is indentation.
    const hasDelimiter = (cell: string): boolean => /(^|[^\r\n\t])\t/.test(cell)
    if (this.delimiter !== '\t' || !columnCount || !cells.some(hasDelimiter)) return false
    const lines = this.text.slice(startOffset, endOffset).split(LINE_ENDING_PATTERN).filter(Boolean)
    const cellCounts = lines.map((line) => line.split('\t').length)
    return cellCounts.every((count) => count > 1 && count <= columnCount)
  }

  /** Reads one line with its quotes as text. That is valid only in TSV. */
  private splitLine(startOffset: number): ScannedRecord {
    const endOffset = this.findNext(LINE_ENDING_PATTERN, startOffset)
    const cells = this.text.slice(startOffset, endOffset).split(this.delimiter)
    return { cells, endOffset, hasStrayQuote: true, hasUnclosedQuote: this.delimiter !== '\t' }
  }
}
