// Transcodes stdin to UTF-8 according to its byte order mark.
import { createUsageError } from '../../lib/errors.ts'
import {
  describeInvalidEncoding,
  detectEncoding,
  getBomLength,
  getConversionHint,
  type TextFormat,
} from '../../lib/text/encoding.ts'

const MAX_BOM_BYTES = 3

/** Yields `input` as UTF-8 without a BOM. Calls `onFormat` with the source format before the first chunk. */
export async function* transcodeToUtf8(
  input: AsyncIterable<Buffer>,
  onFormat?: (format: TextFormat) => void,
): AsyncGenerator<Buffer> {
  let prefixBuffer: Buffer | undefined = Buffer.alloc(0)
  let decoder: InstanceType<typeof TextDecoder> | undefined
  const transcodeChunk = (bytes?: Buffer): Buffer => {
    try {
      return Buffer.from(decoder?.decode(bytes, { stream: bytes !== undefined }) ?? '')
    } catch {
      throw createUsageError(`${describeInvalidEncoding('stdin', 'utf-16le')}. ${getConversionHint('utf-16le')}`)
    }
  }
  for await (let chunk of input) {
    if (prefixBuffer) {
      prefixBuffer = Buffer.concat([prefixBuffer, chunk])
      if (prefixBuffer.length < MAX_BOM_BYTES && (prefixBuffer[0] ?? 0) >= 0xef) continue
      const encoding = detectEncoding(prefixBuffer)
      if (encoding !== 'utf-8') decoder = new TextDecoder(encoding, { fatal: true, ignoreBOM: true })
      onFormat?.({ encoding, hasBom: getBomLength(prefixBuffer) > 0 })
      chunk = prefixBuffer.subarray(getBomLength(prefixBuffer))
      prefixBuffer = undefined
    }
    yield decoder ? transcodeChunk(chunk) : chunk
  }
  yield prefixBuffer ?? transcodeChunk()
}
