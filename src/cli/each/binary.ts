// Distinguishes binary input, which stops a job before any request, from a stray NUL byte, which fails one row.
import { isUtf8 } from 'node:buffer'
import { createUsageError, type Failure } from '../../lib/errors.ts'
import { findCharacterStart } from '../../lib/text/encoding.ts'

const FILE_LIST_HINT = 'For paths from "find -print0", add --by file.'

export const createNulError = (label: string): Failure =>
  createUsageError(`${label} contains a NUL byte, but --each requires text.`)

/** Whether `sample` has a NUL byte and also invalid UTF-8, no line ending, or NUL as its last byte. */
function isBinarySample(sample: Buffer): boolean {
  if (!sample.includes(0)) return false
  const completeCharacters = sample.subarray(0, findCharacterStart(sample, sample.length - 1, 'utf-8'))
  return !isUtf8(completeCharacters) || sample.at(-1) === 0 || !(sample.includes(0x0a) || sample.includes(0x0d))
}

/** Throws if the first chunk of `chunks` is binary data. */
export async function* rejectBinaryStream(chunks: AsyncIterable<Buffer>): AsyncGenerator<Buffer> {
  let isFirst = true
  for await (const chunk of chunks) {
    if (isFirst && isBinarySample(chunk))
      throw createUsageError(`stdin is binary data, but --each requires text. ${FILE_LIST_HINT}`)
    isFirst &&= chunk.length === 0
    yield chunk
  }
}
