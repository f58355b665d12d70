// Writes long output to a spill file. A write error does not stop the command, and is reported in its result.

import type { Context, Spill } from '../../api/context.ts'
import { messageOf } from '../../lib/errors.ts'
import { MB } from '../../lib/size.ts'
import { MAX_SECRET_BYTES } from '../text/redaction.ts'

const MAX_MEGABYTES = 64
const MAX_BYTES = MAX_MEGABYTES * MB

export interface OutputSpill {
  add(chunk: Buffer): void
  /** Creates the file before any output arrives. Returns its path, or `undefined` on failure. */
  open(): string | undefined
  close(): void
  /** Returns a note for the model with the path of the spill file, or the write error. */
  describeLocation(): string
}

export function createOutputSpill(initialBytes: Buffer, context: Context): OutputSpill {
  let spill: Spill | undefined
  let errorMessage: string | undefined
  let totalBytes = 0
  /** The bytes within `MAX_SECRET_BYTES` of the size limit, on either side. They are masked before truncation. */
  const boundaryChunks: Buffer[] = []

  function captureError(callback: () => void): void {
    try {
      callback()
    } catch (error) {
      errorMessage ??= messageOf(error)
    }
  }

  function openSpillFile(): string | undefined {
    captureError(() => {
      spill ??= context.spill()
    })
    return spill?.path
  }

  function writeBytes(bytes: Buffer): void {
    if (errorMessage || bytes.length === 0) return
    openSpillFile()
    captureError(() => spill?.write(bytes))
  }

  function addChunk(chunk: Buffer): void {
    const toChunkOffset = (position: number): number => Math.max(0, position - totalBytes)
    const boundaryStart = toChunkOffset(MAX_BYTES - MAX_SECRET_BYTES)
    const boundaryEnd = toChunkOffset(MAX_BYTES + MAX_SECRET_BYTES)
    writeBytes(chunk.subarray(0, boundaryStart))
    if (boundaryStart < chunk.length && boundaryEnd > 0) boundaryChunks.push(chunk.subarray(boundaryStart, boundaryEnd))
    totalBytes += chunk.length
  }

  function closeSpillFile(): void {
    // Latin-1 maps each byte to one character, so bytes outside a secret are preserved.
    const boundaryText = context.mask(Buffer.concat(boundaryChunks.splice(0)).toString('latin1'))
    writeBytes(Buffer.from(totalBytes > MAX_BYTES ? boundaryText.slice(0, -MAX_SECRET_BYTES) : boundaryText, 'latin1'))
    captureError(() => spill?.close())
  }

  function describeLocation(): string {
    if (errorMessage) return `It could not be saved: ${errorMessage}`
    return `${totalBytes > MAX_BYTES ? `The first ${MAX_MEGABYTES} MB are` : 'All of it is'} in ${spill?.path}`
  }

  addChunk(initialBytes)
  return { add: addChunk, open: openSpillFile, close: closeSpillFile, describeLocation }
}
