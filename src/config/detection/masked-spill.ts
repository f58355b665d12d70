// Masks detected secrets in a spill file. They may span chunks, so incomplete lines and keys are buffered.
import { isUtf8 } from 'node:buffer'
import type { Spill } from '../../api/context.ts'
import { attempt } from '../../lib/errors.ts'
import { maskToolOutput } from '../secrets.ts'
import { detectSecrets } from './detect.ts'
import { findUnterminatedKey, MAX_KEY_LENGTH } from './private-keys.ts'

/** A background job's last line is written after this delay, even without a line break. */
const FLUSH_DELAY_MS = 250
/** Exceeds the length of the text that identifies a secret, such as a variable name or a key's `BEGIN` marker. */
const CONTEXT_LENGTH = 1024

/** Returns the offset in the long, incomplete line `text` before which no secret or its context is split. */
function findSplitInLine(text: string): number {
  const windowStart = text.length - 3 * MAX_KEY_LENGTH
  const window = text.slice(windowStart)
  const offset = detectSecrets(window).reduceRight(
    (candidate, { start, end }) =>
      candidate > start - CONTEXT_LENGTH && candidate < end + CONTEXT_LENGTH ? start - CONTEXT_LENGTH : candidate,
    2 * MAX_KEY_LENGTH,
  )
  return offset > CONTEXT_LENGTH ? windowStart + offset : 0
}

/** Returns the number of leading `bytes` that can be masked without the bytes that follow. */
function findSafeLength(bytes: Buffer, isIdle: boolean): number {
  const tailStart = Math.max(0, bytes.length - 4 * MAX_KEY_LENGTH)
  const tail = bytes.toString('latin1', tailStart)
  const lineStart = isIdle ? tail.length : tail.lastIndexOf('\n') + 1
  if (lineStart === 0) return tailStart > 0 ? tailStart + findSplitInLine(tail) : 0
  const keyOffset = findUnterminatedKey(tail.slice(0, lineStart)) ?? Number.NEGATIVE_INFINITY
  return tailStart + (lineStart - keyOffset > MAX_KEY_LENGTH ? lineStart : tail.lastIndexOf('\n', keyOffset) + 1)
}

export function createMaskedSpill(spill: Spill): Spill {
  let pendingBytes: Buffer = Buffer.alloc(0)
  let flushTimer: NodeJS.Timeout | undefined

  function flushBytes(length: number): void {
    const bytes = pendingBytes.subarray(0, length)
    pendingBytes = Buffer.from(pendingBytes.subarray(length))
    // Latin-1 maps each byte to one character, so invalid UTF-8 is preserved.
    const encoding = isUtf8(bytes) ? 'utf8' : 'latin1'
    const text = bytes.toString(encoding)
    const maskedText = maskToolOutput(text)
    if (length > 0) spill.write(maskedText === text ? bytes : Buffer.from(maskedText, encoding))
  }

  return {
    path: spill.path,
    write(chunk) {
      clearTimeout(flushTimer)
      pendingBytes = Buffer.concat([pendingBytes, typeof chunk === 'string' ? Buffer.from(chunk) : chunk])
      flushBytes(findSafeLength(pendingBytes, false))
      const flushIdleBytes = (): void => attempt(() => flushBytes(findSafeLength(pendingBytes, true)))
      if (pendingBytes.length > 0) flushTimer = setTimeout(flushIdleBytes, FLUSH_DELAY_MS).unref()
    },
    close() {
      clearTimeout(flushTimer)
      try {
        flushBytes(pendingBytes.length)
      } finally {
        spill.close()
      }
    },
  }
}
