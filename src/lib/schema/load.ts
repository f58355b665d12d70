// Loads the JSON Schemas in schemas/, which define the keys of config.yaml and of front matter.
import { readFileSync } from 'node:fs'
import { join } from 'node:path'
import { paths } from '../files/app-paths.ts'
import type { Schema } from './schema.ts'

export const SCHEMA_NAMES = ['config', 'prompt', 'agent', 'skill', 'script'] as const
export type SchemaName = (typeof SCHEMA_NAMES)[number]

export const readSchemaText = (name: SchemaName): string =>
  readFileSync(join(paths.packageRoot, 'schemas', `${name}.json`), 'utf8')

const loadedSchemas = new Map<SchemaName, Schema>()

/** Returns the schema with each `$ref` replaced by its definition. Definitions must not be recursive. */
export function loadSchema(name: SchemaName): Schema {
  return loadedSchemas.getOrInsertComputed(name, () => {
    const { definitions, ...root } = JSON.parse(readSchemaText(name))
    const inlineReference = (_key: string, node?: { $ref?: string }): unknown =>
      node?.$ref ? definitions[node.$ref.replace('#/definitions/', '')] : node
    return JSON.parse(JSON.stringify(root, inlineReference))
  })
}
