// Validates settings and arguments against a `Schema`. A general validator cannot normalize keys or check functions,
// and its messages may quote a secret.
import { createUsageError, messageOf } from '../errors.ts'
import { isObject, type Json } from '../json/json.ts'
import { findDeclaredKey, getPropertySchema, getSchemaTypes, type Schema, type SchemaType } from './schema.ts'

const MAX_QUOTED_LENGTH = 20

export interface UnknownKey {
  key: string
  /** The dotted path of the key, including the key itself. */
  keyPath: string
  value: unknown
  validKeys: string[]
}

export interface SchemaOptions {
  /** Accepts spellings such as `base_url` for `baseURL`. */
  normalizesKeys: boolean
  /** Receives each key that the schema forbids. Unless it throws, the key is retained. */
  onUnknownKey(unknownKey: UnknownKey): void
}

const TYPES: Record<SchemaType, [label: string, matches: (value: unknown) => boolean]> = {
  string: ['a string', (value) => typeof value === 'string'],
  number: ['a number', (value) => typeof value === 'number' && !Number.isNaN(value)],
  integer: ['an integer', Number.isSafeInteger],
  boolean: ['true or false', (value) => typeof value === 'boolean'],
  AbortSignal: ['an AbortSignal', (value) => value instanceof AbortSignal],
  Buffer: ['a Buffer', (value) => value instanceof Uint8Array],
  array: ['a list', Array.isArray],
  object: ['a mapping', isObject],
  function: ['a function', (value) => typeof value === 'function'],
}

function describeExpectedValue(schema: Schema): string {
  const { type, minimum, exclusiveMinimum, maximum } = schema
  if (schema['x-expected']) return schema['x-expected']
  if (minimum === 0 && maximum === undefined) return `a non-negative ${type}`
  const bounds = Object.entries({ 'at least': minimum, above: exclusiveMinimum, 'at most': maximum })
  const range = bounds.flatMap(([label, bound]) => (bound === undefined ? [] : `${label} ${bound}`)).join(' and ')
  const typeLabels = getSchemaTypes(schema).map((name) => TYPES[name][0])
  return typeLabels.join(' or ') + (range && `, ${range}`)
}

/** Quotes a string only where a secret is implausible: if it is short, or if it fails a pattern. */
function describeReceivedValue(value: unknown, schema: Schema): string {
  if (value === null || value === undefined) return 'an empty value'
  if (typeof value === 'number' || typeof value === 'boolean') return String(value)
  if (typeof value === 'string' && (schema.pattern || value.length <= MAX_QUOTED_LENGTH)) return JSON.stringify(value)
  return Object.values(TYPES).find(([, matches]) => matches(value))?.[0] ?? `a ${typeof value}`
}

function matchesConstraints(value: unknown, schema: Schema): boolean {
  const { type, pattern, minimum = -Infinity, exclusiveMinimum, maximum = Infinity } = schema
  if (type && !getSchemaTypes(schema).some((name) => TYPES[name][1](value))) return false
  if (typeof value === 'string') return !pattern || new RegExp(pattern).test(value)
  if (typeof value !== 'number') return true
  return value >= minimum && value <= maximum && (exclusiveMinimum === undefined || value > exclusiveMinimum)
}

function applyToMapping(mapping: Json, schema: Schema, parentPath: string, options: SchemaOptions): Json {
  const getKeyPath = (key: string): string => (parentPath ? `${parentPath}.${key}` : key)
  const validKeys = Object.keys(schema.properties ?? {})
  const seenKeys = new Set<string>()
  const entries = Object.entries(mapping).flatMap(([rawKey, value]) => {
    const key = (options.normalizesKeys && findDeclaredKey(validKeys, rawKey)) || rawKey
    const keyPath = getKeyPath(key)
    if (seenKeys.has(key)) throw createUsageError(`duplicate key ${keyPath}. Merge the two entries`)
    seenKeys.add(key)
    const propertySchema = getPropertySchema(schema, key)
    if (!propertySchema) options.onUnknownKey({ key, keyPath, value, validKeys })
    const isUnset = validKeys.includes(key) && (value === null || value === undefined)
    return isUnset ? [] : [[key, applySchema(value, propertySchema ?? {}, keyPath, options)]]
  })
  const result: Json = Object.fromEntries(entries)
  // A method of a class instance is inherited, so only `mapping` has it.
  const missingKey = schema.required?.find((key) => (result[key] ?? mapping[key] ?? null) === null)
  if (missingKey) {
    const expectedValue = describeExpectedValue(schema.properties?.[missingKey] ?? {})
    throw createUsageError(`${getKeyPath(missingKey)} is required, and must be ${expectedValue}`)
  }
  return result
}

/**
 * Returns a copy of `value` with declared key spellings and without unset keys. Throws a usage error, whose message
 * has no final period, for an invalid value.
 */
export function applySchema(value: unknown, schema: Schema, keyPath: string, options: SchemaOptions): unknown {
  if (schema['x-validatedByTool']) return value
  if (!matchesConstraints(value, schema)) {
    throw createUsageError(
      `${keyPath} must be ${describeExpectedValue(schema)}, but is ${describeReceivedValue(value, schema)}`,
    )
  }
  const { items, properties, additionalProperties } = schema
  if (Array.isArray(value) && items)
    return value.map((item, index) => applySchema(item, items, `${keyPath}[${index}]`, options))
  const declaresKeys = properties !== undefined || additionalProperties !== undefined
  return isObject(value) && declaresKeys ? applyToMapping(value, schema, keyPath, options) : value
}

/** Returns the schema of an object that has no keys other than those of `properties`. */
export const createObjectSchema = <Shape>(
  properties: Record<keyof Shape, Schema>,
  required: (keyof Shape & string)[] = [],
): Schema => ({ type: 'object', 'x-expected': 'an object', properties, required, additionalProperties: false })

/** Validates the argument `name` of the public function `functionName`. Keys must have their exact spelling. */
export function validateArgument(functionName: string, name: string, value: unknown, schema: Schema): void {
  function rejectUnknownKey({ key, keyPath, validKeys }: UnknownKey): never {
    const declaredKey = findDeclaredKey(validKeys, key)
    const hint = declaredKey ? `Did you mean ${declaredKey}?` : `Expected one of: ${validKeys.join(', ')}`
    throw createUsageError(`unknown key ${keyPath}. ${hint}`)
  }
  try {
    applySchema(value, schema, name, { normalizesKeys: false, onUnknownKey: rejectUnknownKey })
  } catch (error) {
    throw createUsageError(`${functionName}(): ${messageOf(error).replace(/(?<!\?)$/, '.')}`)
  }
}
