// --by line and --by file: each row is a line of stdin, or the file at the path on that line.
import { statSync } from 'node:fs'
import { type Attachment, isEmptyAttachment, MAX_BUFFERED_MB } from '../../conversation/attachments.ts'
import { createUsageError, getErrorCode, messageOf } from '../../lib/errors.ts'
import { followLinks } from '../../lib/files/paths.ts'
import { formatByteSize, MB } from '../../lib/size.ts'
import {
  type DecodedText,
  decodeChunk,
  describeInvalidEncoding,
  getConversionHint,
  type TextFormat,
} from '../../lib/text/encoding.ts'
import type { App } from '../app.ts'
import { isSecretFile } from '../input/attach.ts'
import { getEncodingErrors } from '../input/encoding-errors.ts'
import { readFileAttachment } from '../input/read-file.ts'
import { createNulError, rejectBinaryStream } from './binary.ts'
import {
  createInputPrinter,
  createStdinAttachment,
  type InputRow,
  printRowResult,
  type RowFormat,
} from './row-format.ts'
import { transcodeToUtf8 } from './utf8.ts'

const MAX_LINE_BYTES = 4 * MB

interface InputLine extends DecodedText {
  /** Empty for a last line without one. */
  lineEnding: string
}

/**
 * Splits before decoding, so that invalid bytes affect only their own line. With `allowsNul`, the delimiter is NUL if
 * the first delimited chunk contains one.
 */
export async function* splitInputLines(chunks: AsyncIterable<Buffer>, allowsNul: boolean): AsyncGenerator<InputLine> {
  const decodeLine = (line: string, lineEnding: string): InputLine => ({
    ...decodeChunk(Buffer.from(line, 'latin1'), 'utf-8'),
    lineEnding,
  })
  let delimiter: RegExp | undefined
  let partialLine = ''
  // A CR at the end of a chunk may be the start of a CRLF.
  let carriageReturn = ''
  for await (const chunk of chunks) {
    const text = carriageReturn + chunk.toString('latin1')
    delimiter ??= allowsNul && text.includes('\0') ? /\0/g : /[\r\n]/.test(text) ? /\r\n|\r(?!$)|\n/g : undefined
    let startOffset = 0
    for (const { 0: lineEnding, index } of delimiter ? text.matchAll(delimiter) : []) {
      yield decodeLine(partialLine + text.slice(startOffset, index), lineEnding)
      partialLine = ''
      startOffset = index + lineEnding.length
    }
    carriageReturn = text.endsWith('\r') ? '\r' : ''
    partialLine += text.slice(startOffset, text.length - carriageReturn.length)
    if (partialLine.length > MAX_LINE_BYTES)
      throw createUsageError('A line of stdin exceeds the 4 MB limit. Use --by chunk.')
  }
  if (partialLine) yield decodeLine(partialLine, carriageReturn)
}

type LineRow = InputRow & { lineEnding: string }

/** `loadFile` is set if each line is a path. */
function createLineBasedFormat(app: App, loadFile?: (name: string) => Promise<Attachment>): RowFormat<LineRow> {
  const format: TextFormat = { encoding: 'utf-8', hasBom: false }
  const printInput = createInputPrinter(app, format)
  let blankLineCount = 0
  let multilineOutputCount = 0
  return {
    async *readRows(input) {
      const chunks = transcodeToUtf8(input, (inputFormat) => Object.assign(format, inputFormat))
      let lineCount = 0
      let previousLineEnding = '\n'
      for await (const line of splitInputLines(loadFile ? chunks : rejectBinaryStream(chunks), Boolean(loadFile))) {
        const { text, isExact } = line
        const lineNumber = ++lineCount
        const loadAttachment: InputRow['loadAttachment'] = () => {
          if (!isExact)
            throw createUsageError(
              `${describeInvalidEncoding(`Line ${lineNumber}`, 'utf-8')}. ${getConversionHint('utf-8')}`,
            )
          if (text.includes('\0')) throw createNulError(`Line ${lineNumber}`)
          return (loadFile ?? createStdinAttachment)(text)
        }
        previousLineEnding = line.lineEnding || previousLineEnding
        if (text.trim()) yield { input: text, lineEnding: previousLineEnding, loadAttachment }
        else blankLineCount++
      }
    },
    printResult(row, result) {
      if (/[\r\n]/.test(printRowResult(app, row, result)?.trimEnd() ?? '')) multilineOutputCount++
    },
    printMatch: ({ input, lineEnding }) => printInput(input + lineEnding),
    reportWarnings() {
      if (!app.flags.raw || app.flags.grep || blankLineCount + multilineOutputCount === 0) return
      const countSummary = `${blankLineCount} blank lines were skipped, and ${multilineOutputCount} outputs have multiple lines`
      app.output.log.warn(`Output lines are not aligned with input lines: ${countSummary}.`)
    },
  }
}

async function readRowFile(app: App, name: string): Promise<Attachment> {
  const stats = statSync(name)
  if (!stats.isFile())
    throw createUsageError(
      `${name} is ${stats.isDirectory() ? 'a directory' : 'not a regular file'}. With find, add -type f.`,
    )
  // Files in .git may contain a password in a remote URL.
  if (isSecretFile(name) || /(^|\/)\.git\//.test(followLinks(name)))
    throw createUsageError(`${name} may contain a secret, so it was skipped. Attach it explicitly with -f.`)
  if (stats.size > MAX_BUFFERED_MB * MB)
    throw createUsageError(
      `${name} (${formatByteSize(stats.size)}) exceeds the ${MAX_BUFFERED_MB} MB row limit. Pipe it in with --by chunk.`,
    )
  // A file named "stdin" is prefixed with "./" to distinguish it from piped input.
  const attachment = await readFileAttachment(app, name, name === 'stdin' ? './stdin' : name)
  if (isEmptyAttachment(attachment)) throw createUsageError(`${name} is empty.`)
  const [encodingError] = getEncodingErrors([attachment])
  if (encodingError) throw createUsageError(encodingError)
  return attachment
}

export const createLineFormat = (app: App): RowFormat<LineRow> => createLineBasedFormat(app)

export const createFileFormat = (app: App): RowFormat<LineRow> =>
  createLineBasedFormat(app, (name) =>
    readRowFile(app, name).catch((error) => {
      if (!getErrorCode(error)) throw error
      throw createUsageError(
        getErrorCode(error) === 'ENOENT'
          ? `File not found: ${name === name.trim() ? name : JSON.stringify(name)}`
          : `Cannot read ${name}: ${messageOf(error)}`,
      )
    }),
  )
