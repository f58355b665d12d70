// Validates a value against a JSON Schema.
import type { OutputUnit, Validator } from '@cfworker/json-schema'
import { attempt } from '../errors.ts'
import { runWithTimeoutSync } from '../scheduling.ts'
import { isObject, type Json } from './json.ts'
import { normalizeSchema } from './portable-schema.ts'

const MAX_ERRORS = 8
const PATTERN_TIMEOUT_SECONDS = 1
export const PATTERN_TIMEOUT_MESSAGE = `A pattern in the schema timed out after ${PATTERN_TIMEOUT_SECONDS} s on this value. Remove its nested quantifiers.`

interface CompiledSchema {
  root: Json
  validator: Validator
  hasPatterns: boolean
}

const compiledSchemas = new WeakMap<Json, CompiledSchema>()

async function compileSchema(schema: Json): Promise<CompiledSchema> {
  const { Validator } = await import('@cfworker/json-schema')
  return compiledSchemas.getOrInsertComputed(schema, () => {
    const root = normalizeSchema(schema) as Json
    const validator = new Validator(root, {
      // Draft 4 differs from draft 7 only in keywords that `normalizeSchema` rewrites.
      defaultDraft: /draft-0?[467]/.test(String(schema.$schema)) ? '7' : '2020-12',
      shortCircuit: false,
      // Errors have an `absoluteKeywordLocation` only if the schema has a base URI.
      retrievalURI: 'schema:/root',
    })
    return { root, validator, hasPatterns: /"(pattern(Properties)?|format)":\s*["{]/.test(JSON.stringify(schema)) }
  })
}

/** Adds the expected values, which the validator omits from `enum` and `const` errors. */
function formatError({ keyword, error, absoluteKeywordLocation }: OutputUnit, validator: Validator): string {
  if (!absoluteKeywordLocation || (keyword !== 'enum' && keyword !== 'const')) return error
  const subschema = validator.resolve(absoluteKeywordLocation.slice(0, -`/${keyword}`.length))
  if (!isObject(subschema)) return error
  return `Instance does not match ${keyword === 'enum' ? 'any of ' : ''}${JSON.stringify(subschema[keyword])}.`
}

/** Returns the validation errors of `value`, or `undefined` if it is valid. Throws if `schema` is invalid. */
export async function schemaErrors(schema: Json, value: unknown): Promise<string | undefined> {
  const { validator, hasPatterns: hasPatternsCache } = await compileSchema(schema)
  const validateValue = (): ReturnType<typeof validator.validate> => validator.validate(value)
  // Only a `vm` timeout can interrupt a backtracking regular expression.
  const { valid, errors } = hasPatternsCache
    ? runWithTimeoutSync(validateValue, PATTERN_TIMEOUT_SECONDS, PATTERN_TIMEOUT_MESSAGE)
    : validateValue()
  if (valid) return undefined
  // Each enclosing schema repeats the error, so only leaf errors are reported.
  const leafErrors = errors.filter(
    ({ keyword }) => !['properties', 'items', 'prefixItems', '$ref', 'allOf', 'false'].includes(keyword),
  )
  return (leafErrors.length > 0 ? leafErrors : errors)
    .slice(0, MAX_ERRORS)
    .map((error) => {
      const message = formatError(error, validator)
      return error.instanceLocation === '#' ? message : `${error.instanceLocation.slice(2)}: ${message}`
    })
    .join(' ')
}

function* walkObjects(value: unknown): Generator<Json> {
  if (typeof value !== 'object' || value === null) return
  if (isObject(value)) yield value
  for (const child of Object.values(value)) yield* walkObjects(child)
}

/** Returns the first `$ref` whose target is not in `schema`. */
export async function findUnresolvedReference(schema: Json): Promise<string | undefined> {
  const { root, validator } = await compileSchema(schema)
  for (const node of walkObjects(root)) {
    const { $ref } = node
    // `resolve` throws for an object that is data rather than a subschema, such as the value of `const`.
    if (typeof $ref === 'string' && attempt(() => validator.resolve($ref, node) === undefined)) return $ref
  }
}
