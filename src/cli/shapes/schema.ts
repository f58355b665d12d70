// Loads the --schema value: a file, inline JSON Schema, or a shorthand such as "name, age int, tags string[]".
import { existsSync } from 'node:fs'
import { createUsageError, messageOf } from '../../lib/errors.ts'
import { readOptionalFile } from '../../lib/files/read.ts'
import { isObject, type Json, parseJson } from '../../lib/json/json.ts'
import { normalizeSchema } from '../../lib/json/portable-schema.ts'
import { findUnresolvedReference, schemaErrors } from '../../lib/json/schema.ts'
import { isShorthandGroup, parseSchemaShorthand } from './shorthand.ts'

const LARGE_BOUND_PATTERN = /("(?:(?:exclusiveM|m)(?:in|ax)imum|default)"\s*:\s*)(-?\d{16,})(?=\s*[,}])/g

const TYPE_NAME_SCHEMA = { enum: ['object', 'array', 'string', 'number', 'integer', 'boolean', 'null'] }
const SELF_REFERENCE = { $ref: '#' }
const mapKeysToSchema = (keys: string[], schema: Json): Json => Object.fromEntries(keys.map((key) => [key, schema]))
/** Detects common schema errors, because the validator silently accepts an invalid schema. */
const META_SCHEMA: Json = {
  type: ['object', 'boolean'],
  properties: {
    type: { anyOf: [TYPE_NAME_SCHEMA, { type: 'array', items: TYPE_NAME_SCHEMA }] },
    required: { type: 'array', items: { type: 'string' } },
    enum: { type: 'array' },
    pattern: { type: 'string', format: 'regex' },
    items: { anyOf: [SELF_REFERENCE, { type: 'array', items: SELF_REFERENCE }] },
    ...mapKeysToSchema(['additionalProperties', 'not', 'if', 'then', 'else', 'contains'], SELF_REFERENCE),
    ...mapKeysToSchema(['properties', '$defs', 'definitions'], {
      type: 'object',
      additionalProperties: SELF_REFERENCE,
    }),
    ...mapKeysToSchema(['anyOf', 'oneOf', 'allOf', 'prefixItems'], { type: 'array', items: SELF_REFERENCE }),
    ...mapKeysToSchema(['minimum', 'maximum', 'minLength', 'maxLength', 'minItems', 'maxItems'], { type: 'number' }),
  },
}

async function findSchemaError(schema: Json): Promise<string | undefined> {
  const constraintKeywords = [
    '$schema',
    'type',
    'properties',
    'items',
    'enum',
    'const',
    'anyOf',
    'oneOf',
    'allOf',
    '$ref',
    'required',
  ]
  if (!constraintKeywords.some((key) => key in schema))
    return 'it has no "type" or "properties", so it matches any value.'
  const errors = await schemaErrors(META_SCHEMA, normalizeSchema(schema))
  if (errors) return errors
  const reference = await findUnresolvedReference(schema)
  return reference === undefined ? undefined : `the $ref "${reference}" cannot be resolved.`
}

export async function loadSchema(schemaArgument: string): Promise<Json> {
  const isFile = /[./]/.test(schemaArgument) && existsSync(schemaArgument)
  if (!isFile && /^[^\s,{]*(\/|\.json$)/i.test(schemaArgument))
    throw createUsageError(`--schema: file not found: ${schemaArgument}`)
  const text = isFile ? (readOptionalFile(schemaArgument) ?? '') : schemaArgument
  const sourceName = isFile ? schemaArgument : '--schema'
  if ((!/^\s*[{[]/.test(text) || isShorthandGroup(text)) && !/\.json$/i.test(sourceName))
    return parseSchemaShorthand(text)
  // Round bounds such as 2^63 - 1 that exceed double precision. The rounding error is irrelevant at that magnitude.
  const schema = parseJson(
    text.replace(LARGE_BOUND_PATTERN, (_, key, digits) => key + Number(digits).toExponential(14)),
    sourceName,
  )
  const validationError = isObject(schema) ? await findSchemaError(schema).catch(messageOf) : 'it must be an object.'
  if (validationError) throw createUsageError(`${sourceName} is not a valid JSON Schema: ${validationError}`)
  return schema as Json
}
