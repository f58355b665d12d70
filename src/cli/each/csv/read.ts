// Reads a UTF-8 stream as CSV records. The start of the stream is validated before the first record is yielded.
import { isUtf8 } from 'node:buffer'
import { createUsageError } from '../../../lib/errors.ts'
import { MB } from '../../../lib/size.ts'
import { describeInvalidEncoding, getConversionHint } from '../../../lib/text/encoding.ts'
import { type CsvLayout, detectLayout } from './layout.ts'
import { CsvParser, type CsvRecord, MAX_RECORD_BYTES } from './parse.ts'

const SAMPLE_BYTES = 4 * MB
/** Bounds the delay of the first row on a slow pipe. */
const SAMPLE_TIMEOUT_MS = 200

export interface CsvReadOptions {
  delimiter?: string
  onLayout?(layout: CsvLayout): void
}

interface InputChunk {
  bytes: Buffer
  isEndOfInput: boolean
}

/** Yields `chunks`, of which the first is extended with the input that is available without waiting. */
async function* mergeLeadingChunks(chunks: AsyncIterable<Buffer>): AsyncGenerator<InputChunk> {
  const iterator = chunks[Symbol.asyncIterator]()
  const sampleChunks: Buffer[] = []
  let nextPromise = iterator.next()
  await nextPromise
  const timeout = Promise.withResolvers<undefined>()
  const timer = setTimeout(() => timeout.resolve(undefined), SAMPLE_TIMEOUT_MS)
  try {
    for (let byteCount = 0; byteCount < SAMPLE_BYTES; nextPromise = iterator.next()) {
      const next = await Promise.race([timeout.promise, nextPromise])
      if (!next) break
      if (next.done) return yield { bytes: Buffer.concat(sampleChunks.splice(0)), isEndOfInput: true }
      sampleChunks.push(next.value)
      byteCount += next.value.length
    }
    // A read error is thrown below, and must not count as unhandled until then.
    nextPromise.catch(() => {})
    yield { bytes: Buffer.concat(sampleChunks.splice(0)), isEndOfInput: false }
    for (let next = await nextPromise; !next.done; next = await iterator.next())
      yield { bytes: next.value, isEndOfInput: false }
    yield { bytes: Buffer.alloc(0), isEndOfInput: true }
  } finally {
    clearTimeout(timer)
    // Not awaited: `return` is queued behind a pending read, which never settles on an idle pipe.
    iterator.return?.().catch(() => {})
  }
}

/** Rejects binary data and legacy encodings. The first non-ASCII line decides; a later invalid line fails alone. */
function assertUtf8Text(sample: Buffer): void {
  const text = sample.toString('latin1')
  if (/^[^\r\n]*\0/.test(text)) {
    throw createUsageError(
      'stdin is binary data, but --by csv requires text. Save a spreadsheet as CSV in UTF-8 first.',
    )
  }
  const match = /[\x80-\xff][^\r\n]*/.exec(text)
  if (!match || isUtf8(Buffer.from(match[0], 'latin1'))) return
  const lineNumber = text.slice(0, match.index).split(/\r\n?|\n/).length
  throw createUsageError(
    `${describeInvalidEncoding(`Line ${lineNumber} of stdin`, 'utf-8')}, so no request was sent. ${getConversionHint('utf-8')}`,
  )
}

export async function* readCsvRecords(
  chunks: AsyncIterable<Buffer>,
  { delimiter, onLayout }: CsvReadOptions = {},
): AsyncGenerator<CsvRecord> {
  let buffer: Buffer = Buffer.alloc(0)
  let parser: CsvParser | undefined
  let unparsedBytes = 0
  for await (const { bytes, isEndOfInput } of mergeLeadingChunks(chunks)) {
    buffer = Buffer.concat([buffer, bytes])
    // Reparse a large incomplete record only after it grows by 50%, to avoid quadratic time.
    if (!isEndOfInput && unparsedBytes > MB / 16 && buffer.length < unparsedBytes * 1.5) continue
    if (!parser) {
      // Until the input ends, its last line may end within a character.
      const lineEndOffset = Math.max(0, buffer.lastIndexOf('\n'), buffer.lastIndexOf('\r'))
      assertUtf8Text(isEndOfInput ? buffer : buffer.subarray(0, lineEndOffset))
      const layout = detectLayout(buffer, isEndOfInput || buffer.length > 2 * MAX_RECORD_BYTES, delimiter)
      if (layout) onLayout?.(layout)
      parser = layout && new CsvParser(layout.delimiter)
    }
    if (parser) yield* parser.parseRecords(buffer, isEndOfInput)
    buffer = buffer.subarray(parser?.consumedBytes)
    unparsedBytes = buffer.length
    if (parser && unparsedBytes > MAX_RECORD_BYTES)
      throw createUsageError(`The record at line ${parser.lineNumber} of stdin exceeds the 4 MB limit.`)
  }
}
