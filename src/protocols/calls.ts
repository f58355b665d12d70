// Tool call and media helpers shared by all three protocols.
import { findRoundedNumber } from '../lib/json/exact-numbers.ts'
import { isObject, tryParseJson } from '../lib/json/json.ts'
import type { Media, ToolCall } from './types.ts'

/** Generates nine alphanumeric characters, the only ID format that every provider accepts. */
export const generateCallId = (): string =>
  Array.from({ length: 9 }, () => Math.floor(Math.random() * 36).toString(36)).join('')

/** Returns `id`, or a generated ID if `id` is missing or already in `usedIds`. Adds the result to `usedIds`. */
export function ensureUniqueCallId(id: unknown, usedIds: Set<string>): string {
  const uniqueId = typeof id === 'string' && id && !usedIds.has(id) ? id : generateCallId()
  usedIds.add(uniqueId)
  return uniqueId
}

/** Returns `json` if it is a JSON object, otherwise `{}`. Invalid input is recorded in `malformedArguments`. */
export function sanitizeArguments(json: string, id: string, malformedArguments: Record<string, string>): string {
  if (isObject(tryParseJson(json))) return json
  if (json.trim()) malformedArguments[id] = json
  return '{}'
}

/** Some servers send the arguments as an object instead of a JSON string. */
export const serializeArguments = (value: unknown): string =>
  typeof value === 'string' ? value : value ? JSON.stringify(value) : ''

function normalizeArguments(json: string): string {
  const value = tryParseJson(json.trim() || '{}')
  return value === undefined || findRoundedNumber(json) ? json : JSON.stringify(value)
}

/**
 * Removes the calls that a server sent twice: with the same ID and name, and with equal arguments or none. Distinct
 * calls may share an ID. `toCall` returns `undefined` for an item that is always retained.
 */
export function removeRepeatedCalls<Item>(items: Item[], toCall: (item: Item) => ToolCall | undefined): Item[] {
  const calls = items.map(toCall)
  const indexesByLabel = Map.groupBy(calls.keys(), (index) => {
    const call = calls[index]
    return call ? `${call.id} ${call.name}` : index
  })
  const retainedIndexes = new Set(
    indexesByLabel.values().flatMap((indexes) => {
      if (indexes.length === 1) return indexes
      const indexesByArguments = Map.groupBy(indexes, (index) => normalizeArguments(calls[index]?.arguments ?? ''))
      if (indexesByArguments.size > 1) indexesByArguments.delete('{}')
      return indexesByArguments.values().flatMap((equalIndexes) => equalIndexes.slice(0, 1))
    }),
  )
  return items.filter((_, index) => retainedIndexes.has(index))
}

export const toDataUrl = ({ mimeType, data }: Media): string => `data:${mimeType};base64,${data}`

export function parseDataUrl(url: string | undefined, name?: string): Media[] {
  const match = /^data:([^;,]+);base64,/.exec(url ?? '')
  return match && url ? [{ mimeType: match[1] as string, data: url.slice(match[0].length), name }] : []
}

export const isImage = (media: Media): boolean => media.mimeType.startsWith('image/')
