// Normalizes schema constructs that would fail every call. The server still validates the arguments.
import { attempt, isObject, stringifyExact } from 'pipechat/kit'

type Schema = Record<string, unknown>

/** Keywords whose value maps names to schemas. */
const SCHEMA_MAP_KEYWORDS = /^(properties|patternProperties|dependentSchemas|dependencies|\$defs|definitions)$/
/** Keywords whose value is literal data, even if it resembles a schema. */
const DATA_KEYWORDS = /^(const|enum|default|examples?)$/

const MAX_SCHEMA_DEPTH = 100

const isDeeperThan = (maxDepth: number, value: unknown): boolean =>
  typeof value === 'object' &&
  value !== null &&
  (maxDepth === 0 || Object.values(value).some((child) => isDeeperThan(maxDepth - 1, child)))

/** Returns an error message if `rawSchema` cannot be used as tool parameters, otherwise `undefined`. */
export function validateInputSchema(rawSchema: unknown): string | undefined {
  const schema = rawSchema ?? {}
  if (!isObject(schema)) return 'inputSchema must be an object'
  if (![schema.type ?? 'object'].flat().includes('object')) return 'inputSchema.type must be "object"'
  if (isDeeperThan(MAX_SCHEMA_DEPTH, schema)) return `inputSchema exceeds the maximum depth of ${MAX_SCHEMA_DEPTH}`
}

/** Some servers omit `type`, or the entire schema, for a tool with no arguments. */
export const normalizeRootSchema = (schema: unknown): Schema => ({ ...(schema as Schema), type: 'object' })

/** Go serializes an empty list as `null`, PHP an empty map as `[]`, and draft 3 schemas use `required: true`. */
function isMalformedKeyword(keyword: string, value: unknown): boolean {
  if (keyword === 'required') return !Array.isArray(value)
  if (SCHEMA_MAP_KEYWORDS.test(keyword)) return !isObject(value)
  return value === null && !/^(const|default|examples?)$/.test(keyword)
}

export function toToolParameters(schema: Schema): Schema {
  const retainedEntries: [string, unknown][] = []
  const notes: string[] = []
  for (const [keyword, rawValue] of Object.entries(schema)) {
    if (isMalformedKeyword(keyword, rawValue)) continue
    const value = normalizeKeywordValue(keyword, rawValue)
    // A `pattern` in another language's regex syntax would fail local validation on every call.
    if (keyword === 'pattern' && typeof value === 'string' && !attempt(() => new RegExp(value, 'u'))) continue
    // Serializing the request would round a long number, so move the keyword into `description` as text.
    if (containsLongNumber(value)) notes.push(`${keyword}: ${stringifyExact(value)}`)
    else retainedEntries.push([keyword, value])
  }
  const normalizedSchema = Object.fromEntries(retainedEntries)
  if (notes.length > 0)
    normalizedSchema.description = `${normalizedSchema.description ?? ''} (${notes.join('; ')})`.trim()
  // Some providers reject the entire request if an array schema has no `items`.
  return normalizedSchema.type === 'array' ? { items: {}, ...normalizedSchema } : normalizedSchema
}

function normalizeKeywordValue(keyword: string, value: unknown): unknown {
  if (DATA_KEYWORDS.test(keyword)) return value
  if (!SCHEMA_MAP_KEYWORDS.test(keyword) || !isObject(value)) return normalizeSubschemas(value)
  return Object.fromEntries(Object.entries(value).map(([name, schema]) => [name, normalizeSubschemas(schema)]))
}

function normalizeSubschemas(value: unknown): unknown {
  if (Array.isArray(value)) return value.map(normalizeSubschemas)
  return isObject(value) ? toToolParameters(value) : value
}

const containsLongNumber = (value: unknown): boolean => stringifyExact(value) !== JSON.stringify(value)
