// Derives the output columns from the JSON Schema of an answer.
import { attempt } from '../../../lib/errors.ts'
import { isObject, type Json } from '../../../lib/json/json.ts'

function resolvePointer(root: Json, reference: string): unknown {
  if (!/^#(\/|$)/.test(reference)) return undefined
  const keys = (attempt(() => decodeURIComponent(reference)) ?? reference).split('/').slice(1)
  return keys.reduce<unknown>(
    (node, key) => (node as Json | undefined)?.[key.replaceAll('~1', '/').replaceAll('~0', '~')],
    root,
  )
}

/**
 * Returns the properties that `root` declares for the answer, directly or through subschemas. Returns undefined if an
 * answer may have content that those columns would omit.
 */
export function getSchemaColumns(root: Json = {}): string[] | undefined {
  const names = new Set<string>()
  const visitedSchemas = new Set<Json>()
  function collectNames(schema: unknown): boolean {
    if (!isObject(schema)) return typeof schema === 'boolean'
    if (visitedSchemas.has(schema)) return true
    visitedSchemas.add(schema)
    const getSubschemas = (...keywords: string[]): unknown[] => keywords.flatMap((keyword) => schema[keyword] ?? [])
    const referencedSchemas = typeof schema.$ref === 'string' ? [resolvePointer(root, schema.$ref)] : []
    if (![...referencedSchemas, ...getSubschemas('allOf')].every(collectNames)) return false
    for (const name of [...Object.keys(schema.properties ?? {}), ...getSubschemas('required')]) names.add(String(name))
    const isObjectOrNull = getSubschemas('type').every((type) => type === 'object' || type === 'null')
    const hasUnnamedContent =
      isObject(schema.additionalProperties) || ['patternProperties', 'enum', 'const'].some((key) => key in schema)
    const branches = [
      ...getSubschemas('anyOf', 'oneOf', 'then', 'else'),
      ...Object.values(schema.dependentSchemas ?? {}),
    ]
    return isObjectOrNull && !hasUnnamedContent && branches.every(collectNames)
  }
  return collectNames(root) && names.size > 0 ? [...names] : undefined
}
