// Reads a response in batches. Node's HTTP parser emits each stream event as a separate chunk, and per-chunk overhead
// dominates the processing time of a fast response.
import type { Readable } from 'node:stream'
import { StringDecoder } from 'node:string_decoder'
import type { ResponseStream } from '../lib/runtime/fetch.ts'

const MIN_BATCH_BYTES = 2048
const MAX_BATCH_BYTES = 64 * 1024

/**
 * Calls `onText` once per batch of chunks. Resolves when the response ends, with the connection error if there is one.
 * If `onText` throws, destroys `response` and rejects with that error.
 */
export function readCoalescedText(
  response: ResponseStream | Readable,
  onText: (text: string) => void,
): Promise<Error | undefined> {
  return new Promise((resolve, reject) => {
    const decoder = new StringDecoder()
    let batch = Buffer.allocUnsafe(MIN_BATCH_BYTES)
    let length = 0
    let hasFailed = false

    function flushBatch(): void {
      const text = decoder.write(batch.subarray(0, length))
      length = 0
      try {
        if (text && !hasFailed) onText(text)
      } catch (error) {
        hasFailed = true
        reject(error)
        response.destroy()
      }
    }

    function appendChunk(chunk: Buffer): void {
      if (length + chunk.length > batch.length) {
        flushBatch()
        const size = Math.max(chunk.length, Math.min(4 * batch.length, MAX_BATCH_BYTES))
        if (size > batch.length) batch = Buffer.allocUnsafe(size)
      }
      if (length === 0) setImmediate(flushBatch)
      batch.set(chunk, length)
      length += chunk.length
    }

    function finishReading(error?: Error): void {
      flushBatch()
      resolve(error)
    }

    async function iterateChunks(): Promise<void> {
      for await (const chunk of response) appendChunk(chunk)
    }

    // On a Node stream, events cost less per chunk than iteration.
    if ('on' in response)
      response.on('data', appendChunk).on('error', finishReading).on('end', finishReading).on('close', finishReading)
    else iterateChunks().then(() => finishReading(), finishReading)
  })
}
