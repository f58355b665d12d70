// Byte sizes and memory limits.
import { getHeapLimit } from './runtime/runtime.ts'

const DEFAULT_COPY_COUNT = 12
/** Input of this size fits any heap, so a typical run skips the heap size query. */
const ALWAYS_ALLOWED_MB = 4

/** Returns the final clause of an error message if `byteCount` exceeds `limitMb` or the heap's capacity. */
export function describeExceededMemoryLimit(
  byteCount: number,
  limitMb: number,
  copyCount = DEFAULT_COPY_COUNT,
): string | undefined {
  if (byteCount <= ALWAYS_ALLOWED_MB * MB) return undefined
  if (byteCount > limitMb * MB) return `and the limit is ${limitMb} MB.`
  const availableBytes = getHeapLimit() / copyCount
  if (byteCount <= availableBytes) return undefined
  return `and Node's heap sets a limit of ${Math.floor(availableBytes / MB)} MB. NODE_OPTIONS=--max-old-space-size=MB raises it.`
}

export const MB = 1024 * 1024

export function formatByteSize(byteCount: number): string {
  if (byteCount < 1024) return `${byteCount} bytes`
  return byteCount < MB ? `${Math.round(byteCount / 1024)} KB` : `${(byteCount / MB).toFixed(1)} MB`
}
