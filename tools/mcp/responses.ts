// Normalizes nonconforming JSON-RPC responses. The SDK would discard them, and their requests would time out.
import { isDeepStrictEqual } from 'node:util'
import { attempt, isObject, stringifyExact } from 'pipechat/kit'

const INTERNAL_ERROR = -32603
/** Matches the start of a top-level message. Nested objects in multiline JSON are indented, so they do not match. */
const MESSAGE_PREFIX = /^(data: ?)?(?=\{)/
const RESPONSE_PREFIX = /^\{\s*"jsonrpc"\s*:\s*"2\.0"\s*,\s*"id"\s*:\s*(\d+)\s*,\s*"(result|error)"/

export const MALFORMED_RESPONSE_MESSAGE = 'its reply cannot be read'

type JsonRpcMessage = Record<string, unknown>

const createMalformedResponseError = (text: string): JsonRpcMessage => ({
  error: { code: INTERNAL_ERROR, message: `${MALFORMED_RESPONSE_MESSAGE}: ${text.trim()}` },
})

function normalizeResponseBody({ result, error }: JsonRpcMessage): JsonRpcMessage {
  if (error) {
    const { code, message, data } = isObject(error) ? error : ({ message: error } as JsonRpcMessage)
    const text = typeof message === 'string' ? message : stringifyExact(error)
    return { error: { code: Number.isInteger(code) ? code : INTERNAL_ERROR, message: text, ...(data ? { data } : {}) } }
  }
  const rawResult = result ?? {}
  if (!isObject(rawResult)) return createMalformedResponseError(stringifyExact(rawResult))
  const { _meta, ...resultWithoutMeta } = rawResult
  return { result: isObject(_meta) ? rawResult : resultWithoutMeta }
}

/** Reduces a response to valid JSON-RPC members. Any other `message` is returned unchanged. */
export function normalizeResponse(message: unknown): unknown {
  const isResponse = isObject(message) && 'jsonrpc' in message && ('result' in message || 'error' in message)
  if (!isResponse || message.id === null || message.id === undefined) return message
  return { jsonrpc: '2.0', id: message.id, ...normalizeResponseBody(message) }
}

/** Applies `normalizeResponse` to one line of an HTTP response body. */
export function normalizeResponseLine(line: string): string {
  const prefix = MESSAGE_PREFIX.exec(line)?.[0]
  if (prefix === undefined) return line
  const message: unknown = attempt(() => JSON.parse(line.slice(prefix.length)))
  const normalizedMessage = normalizeResponse(message)
  return isDeepStrictEqual(normalizedMessage, message)
    ? line
    : prefix + JSON.stringify(normalizedMessage) + line.slice(line.trimEnd().length)
}

/** Parses a stdout `line`. A response with invalid JSON, such as Python's NaN, becomes an error response. */
export function parseStdoutMessage(line: string): unknown {
  const message: unknown = attempt(() => JSON.parse(line))
  if (message !== undefined) return normalizeResponse(message)
  const [, id] = RESPONSE_PREFIX.exec(line) ?? []
  return id && { jsonrpc: '2.0', id: Number(id), ...createMalformedResponseError(line) }
}
