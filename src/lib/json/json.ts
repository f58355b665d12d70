// JSON values: comparing, patching and parsing.

import { createUsageError } from '../errors.ts'
import { countLineBreaks, oneLine } from '../text/text.ts'
import { findRoundedNumber } from './exact-numbers.ts'
import { findSyntaxErrorOffset } from './syntax.ts'

export type Json = Record<string, unknown>

export const isObject = (value: unknown): value is Json =>
  typeof value === 'object' && value !== null && !Array.isArray(value)

/** Whether `a` and `b` serialize to the same JSON, including key order. */
export const isSameJson = (a: unknown, b: unknown): boolean => a === b || JSON.stringify(a) === JSON.stringify(b)

/** JSON allows these characters in strings, but Node's `readline` and Python's `splitlines` split lines at them. */
export const escapeLineSeparators = (json: string): string =>
  json.replaceAll('\u0085', '\\u0085').replaceAll('\u2028', '\\u2028').replaceAll('\u2029', '\\u2029')

/** Serializes `value` as one record of JSON Lines, with its line feed. */
export const formatJsonLine = (value: unknown): string => `${escapeLineSeparators(JSON.stringify(value))}\n`

/** Applies a JSON merge patch: objects are merged, `null` deletes a key, and an object left empty is deleted too. */
export function applyMergePatch(target: Json, changes: Json): Json {
  const result = { ...target }
  for (const [key, change] of Object.entries(changes)) {
    const previousValue = result[key]
    const value = isObject(change) ? applyMergePatch(isObject(previousValue) ? previousValue : {}, change) : change
    const isEmptied = isObject(change) && Object.keys(change).length > 0 && Object.keys(value as Json).length === 0
    if (value === null || isEmptied) delete result[key]
    else if (value !== undefined) result[key] = value
  }
  return result
}

/** Wraps `value` so that `applyMergePatch` does not treat its nulls as deletions. */
export const createVerbatimValue = (value: Json): Json => ({ toJSON: () => value })

/** Returns a deep copy of `value` with `transformString` applied to each string and the name of its field. */
export function mapStrings(
  value: unknown,
  transformString: (text: string, field?: string) => string,
  transformKey: (name: string) => string = String,
): unknown {
  const visitValue = (item: unknown, field?: string): unknown => {
    if (typeof item === 'string') return transformString(item, field)
    if (Array.isArray(item)) return item.map((child) => visitValue(child))
    if (!isObject(item)) return item
    return Object.fromEntries(
      Object.entries(item).map(([name, child]) => [transformKey(name), visitValue(child, name)]),
    )
  }
  return visitValue(value)
}

/** Returns the parsed value, or `undefined` if `text` is not valid JSON. */
export function tryParseJson(text: string): unknown {
  try {
    return JSON.parse(text)
  } catch {
    return undefined
  }
}

/** Parses user input. A syntax error reports `sourceLabel` and the line number. */
export function parseJson(text: string, sourceLabel: string): unknown {
  let value: unknown
  try {
    value = JSON.parse(text)
  } catch {
    const errorOffset = findSyntaxErrorOffset(text)
    const excerpt = oneLine(text.slice(errorOffset, errorOffset + 10).split('\n')[0] ?? '')
    const lineNumber = countLineBreaks(text.slice(0, errorOffset)) + 1
    throw createUsageError(
      `${sourceLabel} is not valid JSON (line ${lineNumber}): ${excerpt ? `syntax error at or just before ${excerpt}` : 'unexpected end of input'}.`,
    )
  }
  const roundedNumber = findRoundedNumber(text)
  if (roundedNumber)
    throw createUsageError(
      `${sourceLabel} contains ${roundedNumber.slice(0, 40)}, which would be rounded. Use at most 15 digits.`,
    )
  return value
}

export const mapValues = <From, To>(
  record: Record<string, From>,
  transformValue: (value: From) => To,
): Record<string, To> =>
  Object.fromEntries(Object.entries(record).map(([name, value]) => [name, transformValue(value)]))
