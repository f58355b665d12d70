// Finds the delimiter and the header of a table. Where the input allows two readings, it is rejected.
import { createUsageError, type Failure } from '../../../lib/errors.ts'
import { CsvParser, type CsvRecord } from './parse.ts'

const DELIMITERS = [',', ';', '\t', '|']
const MAX_SAMPLE_ROWS = 100
/** Includes blank records, of which a spreadsheet may export a million. */
const MAX_SAMPLE_RECORDS = 10_000
/** A slow pipe needs this many rows for any layout but the simplest. It is also the limit on title lines. */
const MIN_SAMPLE_ROWS = 6

export interface CsvLayout {
  delimiter: string
  /** The number of records before the header: blank lines, a title, or Excel's `sep=;`. */
  headerIndex: number
}

/** The start of the input, as one delimiter splits it. */
interface Candidate extends CsvLayout {
  header?: CsvRecord
  columnCount: number
  rows: CsvRecord[]
  /** Whether the header or a line above it has a misplaced quote. */
  hasStrayQuote: boolean
  /** Whether the title lines could as well be the start of a single column. */
  hasUncertainTitle: boolean
}

/** Parses the value of --delimiter. */
export function parseDelimiter(rawValue: string): string {
  if (/^(tab|\\t)$/i.test(rawValue)) return '\t'
  if (/^[^"\r\n\p{L}\p{N}]$/u.test(rawValue)) return rawValue
  throw createUsageError(
    `Invalid --delimiter value ${JSON.stringify(rawValue)}. Expected "tab", or one character other than a letter, digit, quote or line break.`,
  )
}

/** Blank-line test for use before the delimiter is known. */
const hasContent = ({ cells }: CsvRecord): boolean => cells.some((cell) => /[^\s,;|]/.test(cell))
const isSplit = ({ cells }: CsvRecord): boolean => cells.length > 1
export const hasSurplusCells = ({ cells }: CsvRecord, columnCount: number): boolean =>
  cells.slice(columnCount).some((cell) => cell.trim())

const getRowFraction = ({ rows }: Candidate, predicate: (row: CsvRecord) => boolean): number =>
  rows.filter(predicate).length / Math.max(1, rows.length)

function createCandidate(delimiter: string, records: CsvRecord[], headerIndex: number): Candidate {
  const header = records[headerIndex]
  const rows = records.slice(headerIndex + 1).filter(hasContent)
  const hasStrayQuote = records.slice(0, headerIndex + 1).some((record) => record.hasStrayQuote)
  const columnCount = header?.cells.length ?? 0
  return { delimiter, headerIndex, header, columnCount, rows, hasStrayQuote, hasUncertainTitle: false }
}

function readSampleRecords(bytes: Buffer, delimiter: string, isEndOfInput: boolean): CsvRecord[] {
  let rowCount = 0
  const records: CsvRecord[] = []
  for (const record of new CsvParser(delimiter).parseRecords(bytes, isEndOfInput)) {
    if (records.push(record) > MAX_SAMPLE_RECORDS) {
      if (rowCount > 0) break
      throw createUsageError(`stdin starts with more than ${MAX_SAMPLE_RECORDS} blank lines, but a header is expected.`)
    }
    if (hasContent(record) && ++rowCount > MAX_SAMPLE_ROWS + MIN_SAMPLE_ROWS) break
  }
  return records
}

/** Skips title records, which have text only in the first cell and precede a table with several columns. */
function findHeader(delimiter: string, records: CsvRecord[], startIndex: number, isDeclared: boolean): Candidate {
  const findRecord = (predicate: (record: CsvRecord) => boolean): number =>
    records.findIndex((record, index) => index >= startIndex && hasContent(record) && predicate(record))
  const firstIndex = findRecord(() => true)
  const untitledTable = createCandidate(delimiter, records, firstIndex < 0 ? records.length : firstIndex)
  const headerIndex = findRecord((record) => hasSurplusCells(record, 1))
  const preamble = records.slice(firstIndex, headerIndex)
  if (headerIndex <= firstIndex || preamble.filter(hasContent).length >= MIN_SAMPLE_ROWS) return untitledTable
  const table = createCandidate(delimiter, records, headerIndex)
  if (getRowFraction(table, isSplit) <= 0.5) return untitledTable
  // A spreadsheet pads a title with delimiters, and a report puts a blank line below it.
  if (isDeclared || preamble.some((record) => isSplit(record) || !hasContent(record))) return table
  // In a single column, the supposed header is a number such as "1,5", or prose with a space after the delimiter.
  const hasColumnNames = table.header?.cells.every((cell) => /^(?! ).*\p{L}/su.test(cell) || !cell)
  const isRectangular = table.rows.every(({ cells }) => cells.length === table.columnCount)
  return hasColumnNames && isRectangular ? { ...table, hasUncertainTitle: true } : untitledTable
}

/** Whether the input rules out `other` in favor of `candidate`. */
function isPreferred(candidate: Candidate, other: Candidate): boolean {
  if (candidate.hasUncertainTitle !== other.hasUncertainTitle) {
    const plainTable = other.hasUncertainTitle ? candidate : other
    if (getRowFraction(plainTable, isSplit) > 0.5) return plainTable === candidate
  }
  if (candidate.hasStrayQuote !== other.hasStrayQuote) {
    const wellQuotedTable = other.hasStrayQuote ? candidate : other
    if (wellQuotedTable.rows.length === 0 || wellQuotedTable.rows.some(isSplit)) return wellQuotedTable === candidate
  }
  if (!other.rows.some(isSplit)) return candidate.rows.some(isSplit)
  const [fit, otherFit] = [candidate, other].map((table) => ({
    exact: getRowFraction(table, (row) => row.cells.length === table.columnCount && !row.hasStrayQuote),
    invalid: getRowFraction(table, (row) => hasSurplusCells(row, table.columnCount) || row.hasStrayQuote),
  }))
  if (!fit || !otherFit || fit.exact <= otherFit.exact || fit.invalid > otherFit.invalid) return false
  // Short rows are weak evidence, because a record may omit its trailing empty cells.
  return fit.invalid < otherFit.invalid || candidate.columnCount >= other.columnCount
}

const formatDelimiterFlag = ({ delimiter }: CsvLayout): string =>
  `--delimiter ${delimiter === '\t' ? 'tab' : `'${delimiter}'`}`

function selectCandidate(candidates: Candidate[]): Candidate | Failure {
  const tables = candidates.filter(({ columnCount }) => columnCount > 1)
  const isBest = (table: Candidate): boolean => tables.every((other) => other === table || isPreferred(table, other))
  const table = tables.length > 0 ? tables.find(isBest) : candidates[0]
  if (!table) {
    const options = tables.map((option) => `${formatDelimiterFlag(option)} (${option.columnCount} columns)`)
    return createUsageError(`The delimiter of stdin is ambiguous, so no request was sent. Add ${options.join(' or ')}.`)
  }
  const { columnCount, header, rows } = table
  const wideRows = rows.filter((row) => hasSurplusCells(row, columnCount))
  const [wideRow] = wideRows
  if (!wideRow || (columnCount > 1 && wideRows.length <= rows.length / 2)) return table
  const hint =
    columnCount > 1
      ? 'Remove any lines above the header, or set the delimiter with --delimiter.'
      : "For a single column, add --delimiter tab. If the first line is a title, add --delimiter ','."
  return createUsageError(
    `Line ${wideRow.lineNumber} has ${wideRow.cells.length} cells, but the header in line ${header?.lineNumber} has ${columnCount}, so no request was sent. ${hint}`,
  )
}

/** Returns undefined if more input is needed. Throws if the input does not determine the layout. */
export function detectLayout(bytes: Buffer, isEndOfInput: boolean, userDelimiter?: string): CsvLayout | undefined {
  if (/^\s*```/.test(bytes.toString('utf8', 0, 16)))
    throw createUsageError('Invalid CSV header: stdin starts with a Markdown fence. Remove the fence lines.')
  const excelDelimiter = /^"?sep=(.)"?[\r\n]/iu.exec(bytes.toString('utf8', 0, 16))?.[1]
  const declaredDelimiter = userDelimiter ?? excelDelimiter
  const candidates = (declaredDelimiter ? [declaredDelimiter] : DELIMITERS).map((delimiter) => {
    const records = readSampleRecords(bytes, delimiter, isEndOfInput)
    return findHeader(delimiter, records, excelDelimiter ? 1 : 0, declaredDelimiter !== undefined)
  })
  const result = declaredDelimiter ? (candidates[0] as Candidate) : selectCandidate(candidates)
  if (result instanceof Error) {
    if (isEndOfInput || candidates.some(({ rows }) => rows.length >= MAX_SAMPLE_ROWS)) throw result
    return undefined
  }
  const { delimiter, headerIndex, header, columnCount, rows } = result
  const isOnlyTable = candidates.every((other) => other === result || other.columnCount < 2)
  const isSimple =
    isOnlyTable && header && hasSurplusCells(header, 1) && rows.some(({ cells }) => cells.length === columnCount)
  return isEndOfInput || isSimple || rows.length >= MIN_SAMPLE_ROWS ? { delimiter, headerIndex } : undefined
}
