// The interface of a --by unit: how stdin is split into rows, and how each row is printed with its result.
import { maskSecrets } from '../../config/secrets.ts'
import { type Attachment, STDIN_NAME } from '../../conversation/attachments.ts'
import { messageOf } from '../../lib/errors.ts'
import { encodeChunk, type TextFormat } from '../../lib/text/encoding.ts'
import type { RowResult, RowSource } from '../../rows/types.ts'
import type { App } from '../app.ts'

export type { RowResult }

export interface InputRow extends RowSource {
  /** The original input text. It is printed back to the user, so it is not masked. */
  input: string
  /** Identifies the row in error messages. */
  label?: string
}

export interface RowFormat<RowType extends InputRow = InputRow> {
  /** With `isSilent`, prints nothing, such as a header or a warning. */
  readRows(input: AsyncIterable<Buffer>, isSilent?: boolean): AsyncIterable<RowType>
  printResult(row: RowType, result: RowResult): void
  /** For --grep: prints `row` as it appears in the input. */
  printMatch(row: RowType): void
  /** Called once after all rows are printed, to log summary warnings. */
  reportWarnings?(): void
}

export const createStdinAttachment = (text: string): Attachment => ({
  name: STDIN_NAME,
  bytes: Buffer.byteLength(text),
  text,
})

export const getMaskedErrorMessage = (error: unknown): string => maskSecrets(messageOf(error))

export function reportRowError({ output }: App, { input, label }: InputRow, error: unknown): void {
  const rowLabel = label ?? JSON.stringify(maskSecrets(input)).slice(0, 80)
  const message = messageOf(error)
  output.log.error(message.startsWith(`${rowLabel} `) ? message : `${rowLabel}: ${message}`)
}

/** Returns a function that prints text in the input's encoding. It adds the input's BOM to the first text. */
export function createInputPrinter({ output }: App, format: TextFormat): (text: string) => void {
  let isFirst = true
  return (text) => {
    if (output.stdoutIsTerminal) return output.print(text.replace(/\0$/, ''))
    output.write(encodeChunk(isFirst && format.hasBom ? `\ufeff${text}` : text, format.encoding))
    isFirst = false
  }
}

/** Prints one JSON line and returns undefined. With --raw, prints only the output text and returns it. */
export function printRowResult(app: App, row: InputRow, result: RowResult): string | undefined {
  const { output, flags } = app
  if (!flags.raw) {
    const field =
      'json' in result ? `"output":${result.json}` : `"error":${JSON.stringify(getMaskedErrorMessage(result.error))}`
    const modelField = 'json' in result && result.model ? `,"model":${JSON.stringify(result.model)}` : ''
    const sourcesField = 'json' in result && result.sources ? `,"sources":${JSON.stringify(result.sources)}` : ''
    output.printJsonText(`{"input":${JSON.stringify(row.input)},${field}${modelField}${sourcesField}}`)
    return undefined
  }
  if ('error' in result) reportRowError(app, row, result.error)
  // A failed row prints an empty line, so that `paste` still aligns outputs with inputs.
  const json = 'json' in result ? result.json : ''
  const text: string = json.startsWith('"') && !flags.schema ? JSON.parse(json) : json
  // Trailing blank lines would misalign the later rows. A chunk's output spans lines anyway.
  output.print(
    flags.by?.toLowerCase() === 'chunk' || !/[\r\n]/.test(text.slice(text.trimEnd().length)) ? text : text.trimEnd(),
  )
  return text
}
