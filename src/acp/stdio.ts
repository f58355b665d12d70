// The byte streams of the protocol.
import { ndJsonStream, type Stream } from '@agentclientprotocol/sdk'

const MAX_MESSAGE_MB = 64
const MAX_MESSAGE_BYTES = MAX_MESSAGE_MB * 1024 * 1024
const NEWLINE_BYTE = 10

/** Truncates an oversized line, so that it gets a parse error. The SDK would close the connection instead. */
async function* truncateLongLines(chunks: AsyncIterable<Buffer>): AsyncGenerator<Uint8Array> {
  let lineBytes = 0
  for await (const chunk of chunks) {
    const newlineIndex = chunk.indexOf(NEWLINE_BYTE)
    const wasOversized = lineBytes > MAX_MESSAGE_BYTES
    lineBytes += newlineIndex < 0 ? chunk.length : newlineIndex
    const isOversized = lineBytes > MAX_MESSAGE_BYTES
    if (isOversized && !wasOversized) console.error(`chat: Rejected a message of over ${MAX_MESSAGE_MB} MB.`)
    if (!isOversized) yield chunk
    else if (newlineIndex >= 0) yield chunk.subarray(newlineIndex)
    if (newlineIndex >= 0) lineBytes = chunk.length - chunk.lastIndexOf(NEWLINE_BYTE) - 1
  }
}

/** Some line readers split at U+0085, U+2028 and U+2029, and some JSON parsers reject the escape of a lone surrogate. */
const toPortableJson = (json: string): string =>
  json.replace(/\\\\|\\ud[89a-f]..|[\u0085\u2028\u2029]/g, (match) => {
    if (match.length === 1) return `\\u${match.charCodeAt(0).toString(16).padStart(4, '0')}`
    return match.length === 2 ? match : '\ufffd'
  })

function writeMessage(bytes: Uint8Array): Promise<void> {
  const json = toPortableJson(new TextDecoder().decode(bytes))
  return new Promise((resolve, reject) => process.stdout.write(json, (error) => (error ? reject(error) : resolve())))
}

export function openStdioStream(): Stream {
  const chunks = truncateLongLines(process.stdin)
  const input = new ReadableStream<Uint8Array>({
    async pull(controller) {
      const { done, value } = await chunks.next()
      if (done) controller.close()
      else controller.enqueue(value)
    },
  })
  return ndJsonStream(new WritableStream({ write: writeMessage }), input, { maxMessageBytes: MAX_MESSAGE_BYTES })
}
