// Reads streams with bounded memory. Ending the iteration early closes the stream.

type ChunkStream = AsyncIterable<Buffer>

/** Yields the chunks of `stream`, and throws `createError()` once their total size exceeds `maxBytes`. */
export async function* limited(
  stream: ChunkStream,
  maxBytes: number,
  createError: () => Error,
): AsyncGenerator<Buffer> {
  let byteCount = 0
  for await (const chunk of stream) {
    byteCount += chunk.length
    if (byteCount > maxBytes) throw createError()
    yield chunk
  }
}

/** Returns the first `maxBytes` of `stream`, and whether it was truncated. */
export async function readStreamPrefix(
  stream: ChunkStream,
  maxBytes: number,
): Promise<{ bytes: Buffer; isTruncated: boolean }> {
  const chunks: Buffer[] = []
  let byteCount = 0
  for await (const chunk of stream) {
    chunks.push(chunk)
    byteCount += chunk.length
    if (byteCount > maxBytes) break
  }
  return { bytes: Buffer.concat(chunks, Math.min(byteCount, maxBytes)), isTruncated: byteCount > maxBytes }
}

/** Reads `stream` to its end. Throws `createError()` if it exceeds `maxBytes`. */
export async function readEntireStream(
  stream: ChunkStream,
  maxBytes: number,
  createError: () => Error,
): Promise<Buffer> {
  const chunks: Buffer[] = []
  for await (const chunk of limited(stream, maxBytes, createError)) chunks.push(chunk)
  return Buffer.concat(chunks)
}
