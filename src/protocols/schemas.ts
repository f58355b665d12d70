// Adapts JSON Schemas to what providers accept. Arguments are still validated against the tool's original schema.
import { isObject, type Json } from '../lib/json/json.ts'
import type { Quirks } from './types.ts'

/** Anthropic and OpenAI reject a union at the schema root, so the properties of its branches are hoisted there. */
function flattenRootUnion({ anyOf, oneOf, allOf, ...root }: Json): Json {
  const branches = [anyOf, oneOf, allOf].flat().filter(isObject)
  if (branches.length === 0) return root
  // If branches define a property differently, the merged schema must accept every variant.
  const variantsByName = new Map<string, unknown[]>()
  for (const [name, variant] of branches.flatMap(({ properties }) => Object.entries(properties ?? {}))) {
    variantsByName.getOrInsert(name, []).push(variant)
  }
  const hoistedProperties = [...variantsByName].map(([name, variants]) => [
    name,
    variants.length > 1 ? { anyOf: variants } : variants[0],
  ])
  return { ...root, properties: { ...Object.fromEntries(hoistedProperties), ...(root.properties as Json) } }
}

function removeUnsupportedKeys(schema: unknown, quirks: Quirks, isNameMap = false): unknown {
  if (Array.isArray(schema)) return schema.map((item) => removeUnsupportedKeys(item, quirks))
  if (!isObject(schema)) return schema
  const retainedEntries = Object.entries(schema).filter(
    ([key]) => isNameMap || !quirks.unsupportedSchemaKeys?.includes(key),
  )
  const result = Object.fromEntries(
    retainedEntries.map(([key, value]) => [
      key,
      removeUnsupportedKeys(value, quirks, !isNameMap && key === 'properties'),
    ]),
  )
  if (quirks.needsSingleItemType && result.type === 'array') {
    const items = isObject(result.items) ? result.items : { type: 'string' }
    result.items = Array.isArray(items.type) ? { ...items, type: items.type[0] } : items
  }
  return result
}

export function normalizeParameterSchema(schema: Json, quirks: Quirks): Json {
  const flattenedSchema = flattenRootUnion(schema)
  return quirks.unsupportedSchemaKeys ? (removeUnsupportedKeys(flattenedSchema, quirks) as Json) : flattenedSchema
}

/** OpenAI enforces a schema only if every object is closed and all of its properties are required. */
export function isStrictSchema(schema: unknown): boolean {
  if (Array.isArray(schema)) return schema.every(isStrictSchema)
  if (!isObject(schema)) return true
  if (schema.type === 'object') {
    const requiredNames = Array.isArray(schema.required) ? schema.required : []
    const names = Object.keys(schema.properties ?? {})
    if (schema.additionalProperties !== false || !names.every((name) => requiredNames.includes(name))) return false
  }
  return Object.values(schema).every(isStrictSchema)
}
