// Encodes content as its difference from a base, by compressing it with zstd and the base as the dictionary.
import { MB } from '../../lib/size.ts'

/** zstd indexes at most 16 MB of a dictionary, so each segment of the content is encoded separately. */
const SEGMENT_BYTES = 8 * MB
/** A segment's dictionary is the same range of the base, extended by this much on both sides. */
const MARGIN_BYTES = 2 * MB
const LENGTH_BYTES = 4
const MIN_WINDOW_LOG = 16
const DICTIONARY_MAGIC = '37a430ec'

/** Most runs store no delta, so the module is loaded on first use. */
const loadZlib = (): typeof import('node:zlib') => process.getBuiltinModule('node:zlib')

const getSegment = (bytes: Buffer, offset: number): Buffer => bytes.subarray(offset, offset + SEGMENT_BYTES)

/** zstd would parse a range that starts with `DICTIONARY_MAGIC` as a trained dictionary. */
function getDictionary(base: Buffer, offset: number): Buffer {
  const range = base.subarray(Math.max(0, offset - MARGIN_BYTES), offset + SEGMENT_BYTES + MARGIN_BYTES)
  return range.toString('hex', 0, 4) === DICTIONARY_MAGIC ? range.subarray(1) : range
}

function compressSegment(segment: Buffer, dictionary: Buffer): Buffer {
  const { constants, zstdCompressSync } = loadZlib()
  const windowLog = Math.max(MIN_WINDOW_LOG, Math.ceil(Math.log2(segment.length + dictionary.length)))
  const params = {
    [constants.ZSTD_c_compressionLevel]: 1,
    [constants.ZSTD_c_windowLog]: windowLog,
    // The default hash table retains only the end of a large dictionary.
    [constants.ZSTD_c_hashLog]: windowLog - 4,
  }
  return zstdCompressSync(segment, { dictionary, params })
}

/**
 * Returns a length and a zstd frame for each segment of `content`, or `undefined` if they exceed `maxBytes`. The frame
 * of a segment that equals that of `base` is empty.
 */
export function encodeDelta(base: Buffer, content: Buffer, maxBytes: number): Buffer | undefined {
  const parts: Buffer[] = []
  let byteCount = 0
  for (let offset = 0; offset < content.length; offset += SEGMENT_BYTES) {
    const segment = getSegment(content, offset)
    const isUnchanged = segment.equals(getSegment(base, offset))
    const frame = isUnchanged ? Buffer.alloc(0) : compressSegment(segment, getDictionary(base, offset))
    byteCount += LENGTH_BYTES + frame.length
    if (byteCount > maxBytes) return undefined
    const length = Buffer.alloc(LENGTH_BYTES)
    length.writeUInt32BE(frame.length)
    parts.push(length, frame)
  }
  return Buffer.concat(parts)
}

/** The inverse of `encodeDelta`. A damaged `delta` throws or yields other content, so the caller checks the hash. */
export function applyDelta(base: Buffer, delta: Buffer): Buffer {
  const segments: Buffer[] = []
  for (let position = 0; position < delta.length;) {
    const offset = segments.length * SEGMENT_BYTES
    const frameStart = position + LENGTH_BYTES
    position = frameStart + delta.readUInt32BE(position)
    const options = { dictionary: getDictionary(base, offset), maxOutputLength: SEGMENT_BYTES }
    segments.push(
      position === frameStart
        ? getSegment(base, offset)
        : loadZlib().zstdDecompressSync(delta.subarray(frameStart, position), options),
    )
  }
  return Buffer.concat(segments)
}
