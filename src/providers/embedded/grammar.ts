// node-llama-cpp constrains output to a subset of JSON Schema, and allows only `null` for unsupported keywords. This
// module converts a schema to that subset. The answer is still validated against the original schema.
import { isObject, type Json, mapValues } from '../../lib/json/json.ts'

// The grammar has a branch for each combination of optional properties.
const MAX_EXHAUSTIVE_PROPERTIES = 3

const ANY_VALUE_SCHEMA: Json = {
  oneOf: [
    { type: ['string', 'number', 'boolean', 'null'] },
    { type: 'array' },
    { type: 'object', additionalProperties: true },
  ],
}

/** Returns every subset of `names`. Above the limit: the empty set, the full set, singletons and their complements. */
function listCombinations(names: string[]): string[][] {
  if (names.length <= MAX_EXHAUSTIVE_PROPERTIES) {
    return Array.from({ length: 2 ** names.length }, (_, bits) => names.filter((_, index) => bits & (1 << index)))
  }
  return [[], names, ...names.flatMap((name) => [[name], names.filter((otherName) => otherName !== name)])]
}

/** The grammar treats every listed property as required, so optional properties become `oneOf` branches. */
function convertObjectSchema(schema: Json): Json {
  const properties = Object.entries(mapValues((schema.properties ?? {}) as Json, toGrammarSchema))
  if (properties.length === 0) {
    const additionalProperties = schema.additionalProperties
    const allowsAdditionalProperties = schema.properties === undefined && additionalProperties !== false
    return {
      type: 'object',
      additionalProperties: isObject(additionalProperties)
        ? toGrammarSchema(additionalProperties)
        : allowsAdditionalProperties,
    }
  }
  const requiredNames = Array.isArray(schema.required) ? schema.required : []
  const optionalNames = properties.map(([name]) => name).filter((name) => !requiredNames.includes(name))
  const branches = listCombinations(optionalNames).map((selectedNames) => ({
    type: 'object',
    properties: Object.fromEntries(
      properties.filter(([name]) => requiredNames.includes(name) || selectedNames.includes(name)),
    ),
  }))
  return { oneOf: branches }
}

function convertSchemaNode(schema: Json): Json {
  const { anyOf, oneOf, allOf, $ref, ...otherKeywords } = schema
  const type = schema.type ?? (schema.properties ? 'object' : schema.items && 'array')
  const branches = anyOf ?? oneOf
  if (typeof $ref === 'string') {
    const name = /^#\/(?:\$defs|definitions)\/([^/]+)$/.exec($ref)?.[1]
    return name ? { $ref: `#/$defs/${name}` } : ANY_VALUE_SCHEMA
  }
  if (Array.isArray(branches))
    return { oneOf: branches.map((branch) => convertSchemaNode({ ...otherKeywords, ...branch })) }
  if (Array.isArray(allOf))
    return allOf.length === 1 ? convertSchemaNode({ ...otherKeywords, ...allOf[0] }) : ANY_VALUE_SCHEMA
  if ('const' in schema) return { const: schema.const }
  if (schema.enum) return { enum: schema.enum }
  if (Array.isArray(type))
    return { oneOf: type.map((typeName) => convertSchemaNode({ ...otherKeywords, type: typeName })) }
  if (type === 'object') return convertObjectSchema(schema)
  if (type === 'array') {
    const prefixItems = Array.isArray(schema.prefixItems) ? schema.prefixItems.map(toGrammarSchema) : undefined
    return {
      type,
      items: toGrammarSchema(schema.items),
      prefixItems,
      minItems: schema.minItems,
      maxItems: schema.maxItems,
    }
  }
  const format = ['date', 'time', 'date-time'].find((supportedFormat) => supportedFormat === schema.format)
  return type ? { type, format } : ANY_VALUE_SCHEMA
}

export function toGrammarSchema(schema: unknown): Json {
  if (!isObject(schema)) return ANY_VALUE_SCHEMA
  const definitions = schema.$defs ?? schema.definitions
  const grammar = convertSchemaNode(schema)
  return definitions ? { oneOf: [grammar], $defs: mapValues(definitions as Json, toGrammarSchema) } : grammar
}
