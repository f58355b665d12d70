// Validates the fields of a config entry. Each error names the field and the expected type.
import { isObject, mapValues } from '../../lib/json/json.ts'

// YAML parses `8080` as a number and `true` as a boolean, even where a string is intended.
const isScalar = (value: unknown): boolean => ['string', 'number', 'boolean'].includes(typeof value)

/** Describes an invalid value by its type only, because a config field may contain a secret. */
function describeType(value: unknown): string {
  if (value === undefined || value === null || value === '') return 'an empty value'
  if (typeof value !== 'object') return `a ${typeof value}`
  const collectionType = Array.isArray(value) ? 'a list' : 'a map'
  return Object.values(value).every(isScalar) ? collectionType : `${collectionType} with a nested or null value`
}

function scalarToString(name: string, value: unknown): string {
  if (Number.isInteger(value) && !Number.isSafeInteger(value)) {
    throw new Error(`"${name}" contains an integer that would lose precision; put it in quotes`)
  }
  return String(value)
}

export function parseStringField(name: string, value: unknown): string {
  if (!isScalar(value) || value === '') {
    throw new Error(`"${name}" must be a non-empty string, but is ${describeType(value)}`)
  }
  return scalarToString(name, value)
}

export function listField(name: string, value: unknown): string[] {
  const list = value ?? []
  if (!Array.isArray(list) || !list.every(isScalar)) {
    throw new Error(`"${name}" must be a list of strings, as in [a, b], but is ${describeType(value)}`)
  }
  return list.map((item) => scalarToString(name, item))
}

export function parseStringMapField(name: string, value: unknown): Record<string, string> {
  const map = value ?? {}
  if (!isObject(map) || !Object.values(map).every(isScalar)) {
    throw new Error(`"${name}" must map names to strings, but is ${describeType(value)}`)
  }
  return mapValues(map, (text) => scalarToString(name, text))
}

export function flagField(name: string, value: unknown): boolean {
  // In a section that is read as text, YAML's other spellings of a boolean are strings.
  if (typeof value === 'string' && /^(True|TRUE|False|FALSE)$/.test(value)) return value.startsWith('T')
  if (typeof (value ?? false) !== 'boolean') {
    throw new Error(`"${name}" must be true or false, but is ${describeType(value)}`)
  }
  return value === true
}

export function secondsField(name: string, value: unknown): number | undefined {
  if (value === undefined || value === null) return undefined
  const seconds = Number(String(value))
  if (seconds > 0 && seconds <= 86_400) return seconds
  const receivedValue = Number.isNaN(seconds) ? 'not a number' : seconds
  throw new Error(`"${name}" must be a number of seconds, above 0 and at most 86400, but is ${receivedValue}`)
}
