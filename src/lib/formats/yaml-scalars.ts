// Decides the type of unquoted YAML scalars. YAML alone would turn the version 1.10 into 1.1, and the id 010 into 10.
import { createUsageError } from '../errors.ts'
import { isRounded } from '../json/exact-numbers.ts'
import { isObject } from '../json/json.ts'
import { findDeclaredKey, getPropertySchema, getSchemaTypes, type Schema } from '../schema/schema.ts'

const DECIMAL_LITERAL = /^-?((0|[1-9]\d*)(\.\d*)?|\.\d+)(e[-+]?\d+)?$/i
/** Fields that take a number, for which `0.70` and `0.7` mean the same. */
const NUMERIC_FIELD =
  /temp(?!l)|timeout|delay|(?<![a-z])rate|interval|seconds|factor(?!y)|cost|penalt|bias|seed|tokens|budget|scale|thresh|ratio(?!n)|weight|price|mirostat|multiplier|guidance|dry_|xtc_|tfs|num_|(^|[._])(top|min|max|typical)/i
/** Overrides NUMERIC_FIELD, as in `minVersion`. */
const IDENTIFIER_FIELD = /(version|release|name|tag|id)s?$/i
/** JSON Schema keywords whose values have the type of the instance. */
const INSTANCE_KEYWORDS = ['enum', 'const', 'default', 'examples']

/** The spellings that YAML 1.1 and Claude Code accept, for a key that is declared as a boolean. */
const BOOLEAN_WORDS: Record<string, boolean> = {
  true: true,
  yes: true,
  on: true,
  1: true,
  false: false,
  no: false,
  off: false,
  0: false,
}

/** A scalar that YAML parses as a number, a boolean or null, with its source text. */
export class UnquotedScalar {
  readonly value: unknown
  readonly source: string

  constructor(value: unknown, source: string) {
    this.value = value
    this.source = source
  }
}

interface Location {
  schema: Schema
  mode: Schema['x-scalars']
  keyPath: string
  isListItem?: boolean
}

const isExactNumber = (value: number, source: string): boolean =>
  Math.abs(value) <= Number.MAX_SAFE_INTEGER
    ? !isRounded(source)
    : /e/i.test(source) && DECIMAL_LITERAL.test(source) && Number.isFinite(value)

function resolveNumber(value: number, source: string, { mode, keyPath }: Location): number | string {
  const isExact = isExactNumber(value, source)
  const isDecimal = isExact && DECIMAL_LITERAL.test(source)
  if (mode === undefined || (mode === 'setting' && !isDecimal)) return isDecimal ? value : source
  if (!isExact) throw createUsageError(`${keyPath} would be rounded to ${value}. Use at most 15 digits, or quote it`)
  const fieldPath = keyPath.replace(/^.*?\bbody\./, '')
  const isNumericField = NUMERIC_FIELD.test(fieldPath) && !IDENTIFIER_FIELD.test(fieldPath)
  if (mode === 'schema' || String(value) === source || isNumericField) return value
  throw createUsageError(`${keyPath} is ${source}, which would be sent as ${value}. Write ${value} or "${source}"`)
}

function resolveScalar({ value, source }: UnquotedScalar, location: Location): unknown {
  const { schema, mode, isListItem } = location
  const types = getSchemaTypes(schema)
  const isText = types.includes('string') || mode === 'text'
  if (value === null) return source === '~' && isText && (isListItem || schema.format === 'path') ? source : null
  if (typeof value === 'number' && (types.includes('number') || types.includes('integer'))) return value
  if (types.includes('string')) return source
  if (mode === 'text') return String(value) === source ? value : source
  if (typeof value === 'number') return resolveNumber(value, source, location)
  // A document with a `%YAML 1.1` directive also has dates.
  return typeof value === 'boolean' ? value : source
}

/**
 * Replaces each `UnquotedScalar` in `value`. A declared type decides first. Otherwise `x-scalars` does:
 *
 * - `text`: the source text, unless the parsed value prints identically.
 * - `json`, for a request body: a number, but one that would print differently is rejected outside a numeric field.
 * - `setting`, for a tool file's setting: like `json`, but the source text unless the number is decimal and exact.
 * - `schema`, for a JSON Schema: a number, or the source text where the schema describes a string.
 * - By default: a number if it is decimal and exact, else the source text.
 */
export function resolveScalars(value: unknown, schema: Schema): unknown {
  function visitValue(node: unknown, parentLocation: Location): unknown {
    const location = { ...parentLocation, mode: parentLocation.schema['x-scalars'] ?? parentLocation.mode }
    const { schema, mode, keyPath } = location
    const word = node instanceof UnquotedScalar ? node.source : node
    if (
      schema.type === 'boolean' &&
      mode !== 'text' &&
      typeof word === 'string' &&
      Object.hasOwn(BOOLEAN_WORDS, word.toLowerCase())
    )
      return BOOLEAN_WORDS[word.toLowerCase()]
    if (node instanceof UnquotedScalar) return resolveScalar(node, location)
    if (Array.isArray(node)) {
      const itemSchema = schema.items ?? (schema.type === 'string' ? schema : {})
      return node.map((item) => visitValue(item, { schema: itemSchema, mode, keyPath, isListItem: true }))
    }
    if (!isObject(node)) return node
    const declaredKeys = Object.keys(schema.properties ?? {})
    const entries = Object.entries(node).map(([key, child]) => {
      const isStringInstance = mode === 'schema' && node.type === 'string' && INSTANCE_KEYWORDS.includes(key)
      const childSchema: Schema = isStringInstance
        ? { type: 'string' }
        : (getPropertySchema(schema, findDeclaredKey(declaredKeys, key) ?? key) ?? {
            'x-scalars': schema['x-undeclaredScalars'],
          })
      return [key, visitValue(child, { schema: childSchema, mode, keyPath: keyPath ? `${keyPath}.${key}` : key })]
    })
    return Object.fromEntries(entries)
  }
  return visitValue(value, { schema, mode: undefined, keyPath: '' })
}
