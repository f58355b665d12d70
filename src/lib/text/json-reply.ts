// The reply contract of --schema and --check: one JSON value, optionally in a fenced block, and no other text.
import { tryParseJson } from '../json/json.ts'

const ENCLOSING_FENCE_PATTERN = /^(`{3,9}|~{3,9})[\w-]*[ \t]*\r?\n(.*)\1$/s

/** Returns the JSON text of `reply`, or `undefined` if `reply` violates the contract. */
export function extractJson(reply: string): string | undefined {
  const trimmedReply = reply.trim()
  const jsonText = ENCLOSING_FENCE_PATTERN.exec(trimmedReply)?.[2] ?? trimmedReply
  return tryParseJson(jsonText) === undefined ? undefined : jsonText
}
