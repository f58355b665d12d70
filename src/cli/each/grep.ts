// --grep: decides from a row's answer whether the row matches.
import { createUsageError } from '../../lib/errors.ts'
import { isObject } from '../../lib/json/json.ts'
import type { OutputFormat } from '../shapes/output-formats.ts'

/** With --schema, the schema's only boolean decides. Throws if it has none or several. */
export function createMatcher(outputFormat?: OutputFormat): (json: string) => boolean {
  const schema = outputFormat?.kind === 'schema' ? outputFormat.schema : undefined
  if (!schema || schema.type === 'boolean') return (json) => json === 'true'
  const booleanNames = Object.entries(schema.properties ?? {}).flatMap(([name, property]) =>
    isObject(property) && [property.type].flat().includes('boolean') ? name : [],
  )
  const [name = ''] = booleanNames
  if (booleanNames.length === 1) return (json) => JSON.parse(json)?.[name] === true
  throw createUsageError(
    `With --grep, --schema must have exactly one boolean field, but it has ${booleanNames.length}. Example: --schema 'reason, matches bool'`,
  )
}
