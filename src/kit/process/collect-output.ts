// Buffers the head and tail of a command's output in memory, and writes long output to a spill file.
import { isUtf8 } from 'node:buffer'
import type { Context } from '../../api/context.ts'
import { textRoom } from '../../lib/text/text.ts'
import {
  joinHeadAndTail,
  takeLastBytes,
  trimLeadingPartialCharacter,
  trimTrailingPartialCharacter,
} from '../../lib/text/truncate.ts'
import { MAX_SECRET_BYTES, maskTruncatedHead, maskTruncatedTail } from '../text/redaction.ts'
import { invalidBytesNote, outputText } from '../text/result.ts'
import { createOutputSpill, type OutputSpill } from './output-spill.ts'
import { createTerminalOutputFilter, OVERWRITTEN_NOTE } from './terminal-output-filter.ts'

const MAX_RESULT_BYTES = 30_000
const HEAD_FRACTION = 1 / 3
/** Exceeds the displayed size, because bytes next to a truncation point may be part of a secret and are dropped. */
const RETAINED_BYTES_PER_END = MAX_RESULT_BYTES + MAX_SECRET_BYTES
const PROGRESS_INTERVAL_MS = 100
const PROGRESS_BYTES = 1000
const PROGRESS_LINES = 6

interface OutputCollector {
  add(chunk: Buffer): void
  /** Returns the output, or its head and tail if it exceeds the result limit. */
  text(): string
  /** Call after the last chunk and before `text`. */
  close(): void
}

/** With `isDrawn`, the output is treated as terminal output: escape sequences and overwritten text are removed. */
export function collectOutput(context: Context, { isDrawn = false } = {}): OutputCollector {
  const terminalFilter = isDrawn ? createTerminalOutputFilter(storeChunk) : undefined
  /** Set once the output exceeds the buffer size. */
  let headBytes: Buffer | undefined
  /** The complete output until `headBytes` is set, then only its tail. */
  let tailBytes: Buffer = Buffer.alloc(0)
  let totalBytes = 0
  let outputSpill: OutputSpill | undefined
  let progressTimer: NodeJS.Timeout | undefined

  function showProgress(): void {
    progressTimer = undefined
    const bytes = terminalFilter ? Buffer.concat([tailBytes, terminalFilter.getBufferedBytes()]) : tailBytes
    const maskedText = headBytes ? maskTruncatedTail(bytes, context.mask) : context.mask(`${bytes}`)
    const tailText = takeLastBytes(maskedText.trimEnd(), PROGRESS_BYTES)
    context.progress(
      tailText
        .split(/\r?\n/)
        .slice(-PROGRESS_LINES)
        .map((line) => line.split('\r').at(-1))
        .join('\n'),
    )
  }

  function addChunk(chunk: Buffer): void {
    progressTimer ??= setTimeout(showProgress, PROGRESS_INTERVAL_MS)
    if (terminalFilter) terminalFilter.add(chunk)
    else storeChunk(chunk)
  }

  function storeChunk(chunk: Buffer): void {
    totalBytes += chunk.length
    outputSpill?.add(chunk)
    tailBytes = headBytes && chunk.length >= RETAINED_BYTES_PER_END ? chunk : Buffer.concat([tailBytes, chunk])
    if (!headBytes && totalBytes > 2 * RETAINED_BYTES_PER_END) {
      headBytes = tailBytes.subarray(0, RETAINED_BYTES_PER_END)
      outputSpill = createOutputSpill(tailBytes, context)
    }
    if (headBytes) tailBytes = tailBytes.subarray(-RETAINED_BYTES_PER_END)
  }

  function getText(): string {
    const displayedText = formatWithinLimit()
    return terminalFilter?.hasOverwritten() ? `${displayedText.replace(/\n$/, '')}\n${OVERWRITTEN_NOTE}` : displayedText
  }

  function formatWithinLimit(): string {
    const availableBytes = textRoom(MAX_RESULT_BYTES, context.pageBytes)
    if (headBytes)
      return formatTruncatedOutput(
        trimTrailingPartialCharacter(headBytes),
        trimLeadingPartialCharacter(tailBytes),
        availableBytes,
      )
    const fullText = context.mask(outputText(tailBytes))
    if (Buffer.byteLength(fullText) <= availableBytes) return fullText
    outputSpill = createOutputSpill(tailBytes, context)
    outputSpill.close()
    return joinHeadAndTail(fullText, formatTruncationNote(), fullText, availableBytes, HEAD_FRACTION)
  }

  function formatTruncatedOutput(head: Buffer, tail: Buffer, availableBytes: number): string {
    const { mask } = context
    const displayedText = joinHeadAndTail(
      maskTruncatedHead(head, mask),
      formatTruncationNote(),
      maskTruncatedTail(tail, mask),
      availableBytes,
      HEAD_FRACTION,
    )
    return isUtf8(head) && isUtf8(tail) ? displayedText : `${displayedText}\n${invalidBytesNote()}`
  }

  const formatTruncationNote = (): string =>
    `[The middle of ${totalBytes} bytes of output is left out. ${outputSpill?.describeLocation()}]`

  function closeCollector(): void {
    clearTimeout(progressTimer)
    terminalFilter?.end()
    outputSpill?.close()
  }

  return { add: addChunk, text: getText, close: closeCollector }
}
