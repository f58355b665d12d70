// Parses, coerces and validates the JSON arguments of a tool call. Unknown arguments are rejected.

import { findRoundedNumber } from '../lib/json/exact-numbers.ts'
import { isObject, type Json, tryParseJson } from '../lib/json/json.ts'
import { schemaErrors } from '../lib/json/schema.ts'
import type { ExtensionDefinition } from './toolbox.ts'

/** Explanatory arguments that models add because other agents' tools accept them. They are safe to discard. */
const ANNOTATION_ARGUMENT =
  /^(description|explanation|justification|reason|rationale|purpose|label|title|thought|intent)$/i

const JSON_TYPE_PREDICATES: Record<string, (value: unknown) => boolean> = {
  integer: Number.isInteger,
  number: (value) => typeof value === 'number',
  boolean: (value) => typeof value === 'boolean',
  array: Array.isArray,
  object: isObject,
}

/** Returns `schema` and, recursively, its `anyOf`, `oneOf` and `allOf` branches. */
const flattenSchemaBranches = (schema: Json): Json[] => [
  schema,
  ...[schema.anyOf, schema.oneOf, schema.allOf].flat().filter(isObject).flatMap(flattenSchemaBranches),
]

/** Parses `text` as JSON, such as "2" to 2, if `schemas` accept the parsed type and do not accept a string. */
function coerceString(text: string, schemas: Json[]): unknown {
  const types = schemas.flatMap(({ type }) => type ?? []).map(String)
  if (types.includes('string') || schemas.some((schema) => schema.$ref)) return text
  const value = tryParseJson(text)
  return types.some((type) => JSON_TYPE_PREDICATES[type]?.(value)) && !findRoundedNumber(text) ? value : text
}

function allowsAdditionalProperties(schema: Json): boolean {
  const keywords = [
    'additionalProperties',
    'unevaluatedProperties',
    'patternProperties',
    '$ref',
    'if',
    'dependentSchemas',
  ]
  return keywords.some((keyword) => schema[keyword])
}

function coerceObject(input: Json, schemas: Json[], keyPath: string, isClosed: boolean): Json {
  const propertyMaps = schemas.map(({ properties }) => properties).filter(isObject)
  const names = [...new Set(propertyMaps.flatMap(Object.keys))]
  const rejectsUnknownProperties = (isClosed || names.length > 0) && !schemas.some(allowsAdditionalProperties)
  const entries = Object.entries(input).flatMap(([name, value]) => {
    const propertySchemas = propertyMaps
      .filter((properties) => Object.hasOwn(properties, name))
      .map((properties) => properties[name])
    if (propertySchemas.length > 0 || !rejectsUnknownProperties)
      return [[name, coerceValue(value, propertySchemas, `${keyPath}${name}.`)]]
    if (value === null || value === '' || (!keyPath && typeof value === 'string' && ANNOTATION_ARGUMENT.test(name)))
      return []
    const validNames = names.map((validName) => keyPath + validName).join(', ') || 'none'
    throw new Error(`Unknown argument ${keyPath}${name}, so the tool was not run. Valid arguments: ${validNames}.`)
  })
  return Object.fromEntries(entries)
}

function coerceValue(input: unknown, candidateSchemas: unknown[], keyPath: string): unknown {
  const schemas = candidateSchemas.filter(isObject).flatMap(flattenSchemaBranches)
  if (schemas.length === 0) return input
  const value = typeof input === 'string' ? coerceString(input, schemas) : input
  if (isObject(value)) return coerceObject(value, schemas, keyPath, false)
  const itemSchemas = schemas.some(({ prefixItems }) => prefixItems) ? [] : schemas.map((schema) => schema.items)
  return Array.isArray(value) ? value.map((item) => coerceValue(item, itemSchemas, keyPath)) : value
}

/** Throws a model-facing error if the arguments are invalid. */
export async function parseToolArguments(
  json: string,
  { parameters, listsArguments = false }: ExtensionDefinition,
): Promise<Json> {
  const rawArguments = tryParseJson(json)
  if (!isObject(rawArguments)) throw new Error(`The arguments are not a valid JSON object: ${json.slice(0, 500)}`)
  if (findRoundedNumber(json)) {
    throw new Error(
      `The number ${findRoundedNumber(json)?.slice(0, 40)} would lose precision, so the tool was not run. Send it as a string.`,
    )
  }
  const coercedArguments = coerceObject(rawArguments, flattenSchemaBranches(parameters), '', listsArguments)
  const errors = await schemaErrors(parameters, coercedArguments)
  if (!errors) return coercedArguments
  // Many models send null for an omitted argument, and small models send "".
  const acceptsString = (name: string): boolean =>
    [(parameters.properties as Json)?.[name]]
      .filter(isObject)
      .flatMap(flattenSchemaBranches)
      .some(({ type }) => `${type}`.includes('string'))
  const isBlank = ([name, value]: [string, unknown]): boolean =>
    value === null || (value === '' && !acceptsString(name))
  const nonBlankArguments = Object.fromEntries(Object.entries(coercedArguments).filter((entry) => !isBlank(entry)))
  if (await schemaErrors(parameters, nonBlankArguments)) throw new Error(`Invalid arguments: ${errors}`)
  return nonBlankArguments
}
