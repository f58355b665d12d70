// --by csv: each row is a CSV record, printed unchanged with the answer cells appended.
import { isUtf8 } from 'node:buffer'
import { createUsageError } from '../../../lib/errors.ts'
import { parseExact, stringifyExact } from '../../../lib/json/exact-numbers.ts'
import { isObject, type Json } from '../../../lib/json/json.ts'
import { describeInvalidEncoding, encodeChunk, getConversionHint, type TextFormat } from '../../../lib/text/encoding.ts'
import type { App } from '../../app.ts'
import { createNulError } from '../binary.ts'
import {
  createStdinAttachment,
  getMaskedErrorMessage,
  type InputRow,
  printRowResult,
  type RowFormat,
  type RowResult,
  reportRowError,
} from '../row-format.ts'
import { transcodeToUtf8 } from '../utf8.ts'
import { getSchemaColumns } from './columns.ts'
import { type CsvLayout, hasSurplusCells, parseDelimiter } from './layout.ts'
import { type CsvRecord, isBlankRecord } from './parse.ts'
import { readCsvRecords } from './read.ts'

const ANSWER_COLUMN = 'answer'
const MODEL_COLUMN = 'answered_by'
const ERROR_COLUMN = 'error'
const UNCLOSED_QUOTE_MESSAGE = 'has an unclosed quote'
/** Prefixes that make a spreadsheet evaluate a cell as a formula, including their full-width variants. */
const FORMULA_PATTERN = /^(\s*[=+\-@＝＋－＠]|[\t\r])/
const NUMBER_PATTERN = /^[+-]?(\d+([.,]\d+)*|\.\d+)(e[+-]?\d+)?%?$/i

type CsvRow = InputRow & { record: CsvRecord }

/** `parseExact` represents a large number as a tagged string, so the type is read from the serialized JSON. */
function stringifyCell(value: unknown): string {
  const json = stringifyExact(value ?? '')
  return json.startsWith('"') ? JSON.parse(json) : json
}

class CsvRowFormat implements RowFormat<CsvRow> {
  private readonly app: App
  private readonly fields?: string[]
  private readonly modelColumns: string[]
  /** False with --raw, --json or --dry-run. Rows are then printed as for the other --by units. */
  private readonly printsCsv: boolean
  private readonly delimiter?: string
  private format: TextFormat = { encoding: 'utf-8', hasBom: false }
  private layout: CsvLayout = { delimiter: ',', headerIndex: 0 }
  private header?: CsvRecord
  private escapedCellCount = 0

  constructor(app: App, schema: Json | undefined, hasFallback: boolean) {
    this.modelColumns = hasFallback ? [MODEL_COLUMN] : []
    this.app = app
    this.fields = getSchemaColumns(schema)
    const { raw, grep, json, delimiter } = app.flags
    this.printsCsv = (grep || !raw) && !json && !app.flags['dry-run']
    this.delimiter = delimiter === undefined ? undefined : parseDelimiter(delimiter)
  }

  private get addedColumns(): string[] {
    return this.app.flags.grep ? [] : [...(this.fields ?? [ANSWER_COLUMN]), ...this.modelColumns, ERROR_COLUMN]
  }

  async *readRows(input: AsyncIterable<Buffer>, isSilent = false): AsyncGenerator<CsvRow> {
    const chunks = transcodeToUtf8(input, (format) => Object.assign(this.format, format))
    const preambleRecords: CsvRecord[] = []
    let jsonKeys: string[] = []
    const onLayout = (layout: CsvLayout): unknown => Object.assign(this.layout, layout)
    for await (const record of readCsvRecords(chunks, { delimiter: this.delimiter, onLayout })) {
      if (this.header) yield this.createRow(record, jsonKeys)
      else if (preambleRecords.length < this.layout.headerIndex || isBlankRecord(record)) preambleRecords.push(record)
      else {
        this.validateHeader(record)
        this.header = record
        jsonKeys = record.cells.map((name, index) => `${JSON.stringify(name.trim() || `column ${index + 1}`)}:`)
        if (!isSilent) this.printHeader(preambleRecords, record)
      }
    }
  }

  private validateHeader(header: CsvRecord): void {
    if (!isUtf8(header.bytes))
      throw createUsageError(`${describeInvalidEncoding('The header', 'utf-8')}. ${getConversionHint('utf-8')}`)
    if (header.hasUnclosedQuote)
      throw createUsageError(
        `Invalid CSV header: line ${header.lineNumber} ${UNCLOSED_QUOTE_MESSAGE}. Correct or remove it.`,
      )
    const normalizeName = (name: string): string => name.trim().toLowerCase()
    const names = [...header.cells, ...this.addedColumns].map(normalizeName)
    const duplicateName = this.addedColumns.find(
      (name) => names.indexOf(normalizeName(name)) !== names.lastIndexOf(normalizeName(name)),
    )
    if (duplicateName && this.printsCsv) {
      const hint =
        duplicateName === ANSWER_COLUMN ? 'Name the new column with --schema NAME.' : 'Rename one of the columns.'
      throw createUsageError(
        `The output would have two columns named "${duplicateName}", so no request was sent. ${hint}`,
      )
    }
  }

  private printHeader(preambleRecords: CsvRecord[], header: CsvRecord): void {
    const { log } = this.app.output
    const title = preambleRecords.find((record) => !isBlankRecord(record) && !/^sep=/i.test(record.cells[0] ?? ''))
    if (title) log.warn(`Line ${title.lineNumber} is parsed as a title, and line ${header.lineNumber} as the header.`)
    if (!header.cells.at(-1)?.trim())
      log.warn(`Line ${header.lineNumber} is parsed as the header, although its last column has no name.`)
    if (!this.printsCsv) return
    const bom = this.format.hasBom ? '\ufeff' : ''
    const lines = preambleRecords.flatMap(({ bytes, lineEnding }) => [bytes, Buffer.from(lineEnding)])
    this.write([Buffer.from(bom), ...lines, header.bytes, this.serializeCells(this.addedColumns, header)])
  }

  private createRow(record: CsvRecord, jsonKeys: string[]): CsvRow {
    const { cells, lineNumber, bytes } = record
    const input = `{${jsonKeys.map((key, index) => key + JSON.stringify(cells[index] ?? '')).join(',')}}`
    const loadAttachment = (): ReturnType<InputRow['loadAttachment']> => {
      if (isBlankRecord(record)) return undefined
      if (!isUtf8(bytes))
        throw createUsageError(
          `${describeInvalidEncoding(`Line ${lineNumber}`, 'utf-8')}. ${getConversionHint('utf-8')}`,
        )
      if (record.hasUnclosedQuote) throw createUsageError(`Line ${lineNumber} ${UNCLOSED_QUOTE_MESSAGE}.`)
      if (bytes.includes(0)) throw createNulError(`Line ${lineNumber}`)
      if (!hasSurplusCells(record, jsonKeys.length)) return createStdinAttachment(input)
      const headerDescription = `the header in line ${this.header?.lineNumber} has ${jsonKeys.length}`
      throw createUsageError(
        `Line ${lineNumber} has ${cells.length} cells, but ${headerDescription}. Check the quoting, and that the header is not a title line.`,
      )
    }
    return { input, label: `Line ${lineNumber}`, record, loadAttachment }
  }

  private quoteCell(cell: string): string {
    // Quote every common delimiter, because a spreadsheet's default delimiter depends on its locale.
    return /[",;\t|\r\n]/.test(cell) || cell.includes(this.layout.delimiter) ? `"${cell.replaceAll('"', '""')}"` : cell
  }

  private escapeFormula(text: string): string {
    if (!FORMULA_PATTERN.test(text) || NUMBER_PATTERN.test(text)) return text
    this.escapedCellCount++
    return `'${text}`
  }

  /** Serializes `cells` with formula escaping, then `extraCells` without it, then the record's line ending. */
  private serializeCells(cells: string[], { lineEnding }: CsvRecord, extraCells: string[] = []): Buffer {
    const allCells = [...cells.map((cell) => this.escapeFormula(cell)), ...extraCells]
    const text = allCells.map((cell) => this.layout.delimiter + this.quoteCell(cell)).join('')
    return Buffer.from(text + (lineEnding || this.header?.lineEnding || '\n'))
  }

  private write(parts: Buffer[]): void {
    const { output } = this.app
    const bytes = Buffer.concat(parts)
    if (output.stdoutIsTerminal) output.print(`${bytes}`)
    // Invalid bytes occur only in a failed record. They become U+FFFD, so that the output has one encoding.
    else output.write(encodeChunk(`${bytes}`, this.format.encoding))
  }

  private getAnswerCells(result: RowResult): string[] {
    if ('error' in result) return [...this.addedColumns.slice(1).map(() => ''), getMaskedErrorMessage(result.error)]
    const value = parseExact(result.json)
    const answers = this.fields?.map((name) => (isObject(value) && Object.hasOwn(value, name) ? value[name] : '')) ?? [
      value,
    ]
    return [...answers.map(stringifyCell), ...this.modelColumns.map(() => result.model ?? ''), '']
  }

  printResult(row: CsvRow, result: RowResult): void {
    const { record } = row
    if (!this.printsCsv) return void printRowResult(this.app, row, result)
    if (record.bytes.length === 0) return this.write([Buffer.from(record.lineEnding)])
    if ('error' in result) reportRowError(this.app, row, result.error)
    const { cells, bytes } = record
    const columnCount = this.header?.cells.length ?? 0
    const padding = Array<string>(Math.max(0, columnCount - cells.length)).fill('')
    // Cells beyond `columnCount` move to the end of the record, so that they do not occupy an answer column.
    const extraCells = cells.slice(columnCount).some(Boolean) ? cells.slice(columnCount) : []
    const quotedCells = cells.slice(0, columnCount).map((cell) => this.quoteCell(cell))
    const extraCellCount = Math.max(0, cells.length - columnCount)
    const trailingDelimiters = Buffer.from(this.layout.delimiter.repeat(extraCellCount))
    const cellsEndOffset = bytes.length - trailingDelimiters.length
    const endsInDelimiters = bytes.subarray(cellsEndOffset).equals(trailingDelimiters)
    const recordBytes =
      endsInDelimiters && !record.hasUnclosedQuote
        ? bytes.subarray(0, cellsEndOffset)
        : Buffer.from(quotedCells.join(this.layout.delimiter))
    this.write([recordBytes, this.serializeCells([...padding, ...this.getAnswerCells(result)], record, extraCells)])
  }

  printMatch({ record }: CsvRow): void {
    this.write([record.bytes, this.serializeCells([], record)])
  }

  reportWarnings(): void {
    const cellCount = this.escapedCellCount
    if (cellCount === 0) return
    const subject = cellCount === 1 ? '1 cell' : `${cellCount} cells`
    this.app.output.log.warn(`Prefixed ${subject} with ' to prevent formula evaluation in spreadsheets.`)
  }
}

export const createCsvFormat = (app: App, schema: Json | undefined, hasFallback: boolean): RowFormat<CsvRow> =>
  new CsvRowFormat(app, schema, hasFallback)
