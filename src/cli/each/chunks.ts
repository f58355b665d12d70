// --by chunk: splits stdin into chunks that fit the context window. Concatenating the chunks reproduces the input.
import { discoverContextWindow } from '../../agent/request/token-estimate.ts'
import { findSecretsInText, getMaxSecretLength } from '../../config/secrets.ts'
import { createUsageError } from '../../lib/errors.ts'
import {
  decodeChunk,
  describeInvalidEncoding,
  findCharacterStart,
  getConversionHint,
  type TextFormat,
} from '../../lib/text/encoding.ts'
import { countLineBreaks } from '../../lib/text/text.ts'
import type { RowJob } from '../../rows/job.ts'
import type { App } from '../app.ts'
import { createNulError, rejectBinaryStream } from './binary.ts'
import {
  createInputPrinter,
  createStdinAttachment,
  printRowResult,
  type RowFormat,
  reportRowError,
} from './row-format.ts'
import { transcodeToUtf8 } from './utf8.ts'

const DEFAULT_CHUNK_BYTES = 12_000
const MIN_CHUNK_BYTES = 200

/** In priority order: paragraph, line, sentence, word. Matched against Latin-1, where 。 is three characters. */
const BOUNDARY_PATTERNS = [/\n[ \t\r]*\n/g, /\r\n?|\n/g, /[.!?] |\xe3\x80\x82/g, /[ \t]/g]

/** Returns the end offset of the first chunk of `bytes`, at the best boundary within `maxBytes`. */
export function findSplitOffset(bytes: Buffer, maxBytes: number): number {
  // Never split a CRLF sequence.
  const endOffset = bytes[maxBytes - 1] === 0x0d && bytes[maxBytes] === 0x0a ? maxBytes - 1 : maxBytes
  const text = bytes.toString('latin1', 0, endOffset)
  const findLastMatchEnd = (pattern: RegExp, startOffset: number): number | undefined => {
    const match = [...text.slice(startOffset).matchAll(pattern)].at(-1)
    return match && startOffset + match.index + match[0].length
  }
  // A line boundary is accepted at any offset. Other boundaries must be in the second half of the text.
  const boundaryFinders = BOUNDARY_PATTERNS.map(
    (pattern, rank) => () => findLastMatchEnd(pattern, rank === 1 ? 0 : endOffset >> 1),
  )
  const splitOffset = boundaryFinders.reduce<number | undefined>(
    (offset, findBoundary) => offset ?? findBoundary(),
    undefined,
  )
  return avoidSplittingSecret(bytes, splitOffset ?? findCharacterStart(bytes, endOffset, 'utf-8'))
}

/** Moves `splitOffset` out of any secret that spans it, because a partial secret would not be masked. */
function avoidSplittingSecret(bytes: Buffer, splitOffset: number): number {
  const contextOffset = Math.max(0, splitOffset - getMaxSecretLength())
  const contextBytes = bytes.subarray(contextOffset, splitOffset + getMaxSecretLength())
  for (const secret of findSecretsInText(contextBytes.toString())) {
    const startOffset = contextOffset + contextBytes.lastIndexOf(secret, splitOffset - contextOffset - 1)
    const endOffset = startOffset + Buffer.byteLength(secret)
    if (startOffset >= contextOffset && endOffset > splitOffset) return startOffset || endOffset
  }
  return splitOffset
}

export async function* splitIntoChunks(input: AsyncIterable<Buffer>, maxBytes: number): AsyncGenerator<Buffer> {
  let buffer = Buffer.alloc(0)
  // Buffer the bytes after the split offset too, so that chunk boundaries are independent of the pipe's read sizes.
  function* drainBuffer(retainedBytes: number): Generator<Buffer> {
    while (buffer.length > retainedBytes) {
      const splitOffset = buffer.length > maxBytes ? findSplitOffset(buffer, maxBytes) : buffer.length
      yield buffer.subarray(0, splitOffset)
      buffer = buffer.subarray(splitOffset)
    }
  }
  for await (const chunk of input) {
    buffer = Buffer.concat([buffer, chunk])
    yield* drainBuffer(maxBytes + getMaxSecretLength())
  }
  yield* drainBuffer(0)
}

async function computeChunkSize(job: RowJob): Promise<number> {
  // 0.2.0 sized chunks by the conversation's own request, and its rows resume only with the same boundaries.
  const session = job.store.releasedRequests.length > 0 ? job.session : job.template
  await discoverContextWindow(session, {
    text: '',
    attachments: [createStdinAttachment(' '.repeat(DEFAULT_CHUNK_BYTES))],
  })
  const chunkBytes = job.getInputByteLimit(session) ?? DEFAULT_CHUNK_BYTES
  if (chunkBytes >= MIN_CHUNK_BYTES) return chunkBytes
  throw createUsageError(
    `The prompt, attachments and tools leave fewer than ${MIN_CHUNK_BYTES} bytes per chunk in the context window of ${session.model}. Try -t none.`,
  )
}

/** Gives `code` the leading blank lines and trailing whitespace of `chunk`, which a fenced block does not preserve. */
function restoreBoundaries(chunk: string, code: string): string {
  if (!chunk.trim()) return chunk
  const getContentStart = (text: string): number => text.lastIndexOf('\n', text.length - text.trimStart().length) + 1
  const content = code.slice(getContentStart(code)).trimEnd()
  return chunk.slice(0, getContentStart(chunk)) + content + chunk.slice(chunk.trimEnd().length)
}

export async function createChunkFormat(app: App, job: RowJob, isRewrite: boolean): Promise<RowFormat> {
  // The size is stored, because other boundaries would invalidate every stored chunk.
  job.event.chunkBytes ??= await computeChunkSize(job)
  const maxBytes = job.event.chunkBytes
  const format: TextFormat = { encoding: 'utf-8', hasBom: false }
  const printInput = createInputPrinter(app, format)
  let invalidChunkCount = 0
  return {
    async *readRows(input) {
      let lineNumber = 1
      const chunks = rejectBinaryStream(transcodeToUtf8(input, (inputFormat) => Object.assign(format, inputFormat)))
      for await (const chunk of splitIntoChunks(chunks, maxBytes)) {
        const { text, isExact } = decodeChunk(chunk, 'utf-8')
        const label = `Lines ${lineNumber} to ${lineNumber + countLineBreaks(text.slice(0, -1))}`
        lineNumber += countLineBreaks(text)
        if (!isExact) invalidChunkCount++
        function loadAttachment(): ReturnType<typeof createStdinAttachment> | undefined {
          if (text.includes('\0')) throw createNulError('This chunk')
          if (!isExact && (isRewrite || app.flags.grep))
            throw createUsageError(`${describeInvalidEncoding('This chunk', 'utf-8')}. ${getConversionHint('utf-8')}`)
          return text.trim() ? createStdinAttachment(text) : undefined
        }
        yield { input: text, label, loadAttachment }
      }
    },
    printResult(row, result) {
      if (!isRewrite || !app.flags.raw) return void printRowResult(app, row, result)
      if ('error' in result) reportRowError(app, row, result.error)
      else printInput(restoreBoundaries(row.input, JSON.parse(result.json)))
    },
    printMatch: ({ input }) => printInput(input),
    reportWarnings() {
      if (invalidChunkCount === 0 || isRewrite || app.flags.grep) return
      app.output.log.warn(
        `${describeInvalidEncoding('stdin', 'utf-8')}, so the model received U+FFFD in ${invalidChunkCount} chunks. ${getConversionHint('utf-8')}`,
      )
    },
  }
}
