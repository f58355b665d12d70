// Validates front matter against its schema in schemas/.
import { findClosestMatch, messageOf } from '../errors.ts'
import type { Json } from '../json/json.ts'
import { loadSchema, type SchemaName } from '../schema/load.ts'
import { findDeclaredKey, getPropertySchema, type Schema } from '../schema/schema.ts'
import { applySchema } from '../schema/validate.ts'
import { splitFrontMatter } from './front-matter.ts'

/** An error in the value or the spelling of `key`. */
export class FieldError extends Error {
  readonly key: string

  constructor(key: string, message: string) {
    super(message)
    this.key = key
  }
}

export interface ValidatedFrontMatter {
  /** By declared key, or by lower-case key for one that matches a pattern. An empty value is `null`. */
  fields: Json
  body: string
  /** The keys that have no effect, in lower case. The caller must report them. */
  ignoredKeys: string[]
}

/** Other programs' files have many unknown keys, so only a probable misspelling of a setting is an error. */
async function assertNotMisspelled(key: string, { properties = {} }: Schema): Promise<void> {
  const settingKeys = Object.keys(properties).filter((name) => properties[name]?.['x-affectsRun'])
  const match = await findClosestMatch(key, settingKeys)
  if (match) throw new FieldError(key, `unknown key "${key}". Rename it to "${match}", or remove it`)
}

function validateField(key: string, value: unknown, schema: Schema): void {
  if (schema['x-rejected'] && value) throw new FieldError(key, `"${key}" is not supported. ${schema['x-rejected']}`)
  try {
    if (value !== null) applySchema(value, schema, `"${key}"`, { normalizesKeys: false, onUnknownKey() {} })
  } catch (error) {
    throw new FieldError(key, messageOf(error))
  }
}

export async function readFrontMatter(text: string, schemaName: SchemaName): Promise<ValidatedFrontMatter> {
  const schema = loadSchema(schemaName)
  const { fields: rawFields, body } = await splitFrontMatter(text, schema)
  const fields: Json = {}
  const ignoredKeys: string[] = []
  for (const [rawKey, value] of Object.entries(rawFields)) {
    const key = findDeclaredKey(Object.keys(schema.properties ?? {}), rawKey.trim()) ?? rawKey.toLowerCase()
    if (Object.hasOwn(fields, key)) throw new FieldError(key, `duplicate key "${key}". Merge the two entries`)
    const fieldSchema = getPropertySchema(schema, key)
    if (!fieldSchema) await assertNotMisspelled(key, schema)
    if (!fieldSchema || fieldSchema['x-unsupported']) ignoredKeys.push(key)
    else {
      validateField(key, value, fieldSchema)
      fields[key] = value
    }
  }
  return { fields, body, ignoredKeys }
}
