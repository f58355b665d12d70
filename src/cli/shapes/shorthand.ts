// Parses the schema shorthand "name, age int, tags string[]". `[…]` is an array of objects, and `{…}` is an object.
import { createUsageError } from '../../lib/errors.ts'
import type { Json } from '../../lib/json/json.ts'

const MAX_NESTING_DEPTH = 20

const TYPE_ALIASES: Record<string, string> = {
  string: 'string',
  str: 'string',
  text: 'string',
  int: 'integer',
  integer: 'integer',
  number: 'number',
  float: 'number',
  bool: 'boolean',
  boolean: 'boolean',
}

const FIELD_NAME_PATTERN = String.raw`([\p{L}_][\p{L}\p{N}_-]*)(\?)?`
const SCALAR_FIELD_PATTERN = new RegExp(String.raw`^${FIELD_NAME_PATTERN}(?:\s+([^\s[?]+))?((?:\[\])*)(\?)?$`, 'u')
/** Matches a nested field, such as `people [name, age int]`, `people {name}[]` or `people[] {name}`. */
const GROUP_FIELD_PATTERN = new RegExp(
  String.raw`^${FIELD_NAME_PATTERN}((?:\[\])*)\s*([[{]\s*[\p{L}_].*[\]}])(\?)?$`,
  'su',
)

/** Distinguishes a shorthand group from JSON: an unquoted name follows the opening bracket. */
export const isShorthandGroup = (text: string): boolean => /^\s*(\[\s*\{?|\{)\s*[\p{L}_]/u.test(text)

function assertNestingDepth(depth: number): void {
  if (depth > MAX_NESTING_DEPTH)
    throw createUsageError(`--schema: nesting exceeds the maximum depth of ${MAX_NESTING_DEPTH}.`)
}

function wrapInArrays(items: Json, brackets: string): Json {
  assertNestingDepth(brackets.length / 2)
  return brackets ? { type: 'array', items: wrapInArrays(items, brackets.slice(2)) } : items
}

const applyNullable = (schema: Json, isOptional: unknown): Json =>
  isOptional ? { anyOf: [schema, { type: 'null' }] } : schema

/** Splits `text` at top-level newlines, or at commas if it has none. Multiline input allows commas in descriptions. */
function splitFields(text: string): string[] {
  function splitAtSeparator(separator: string): string[] {
    const segments = ['']
    let depth = 0
    let isInDescription = false
    for (const character of text) {
      // A description may contain unbalanced brackets, as in "[0..1)".
      isInDescription ||= character === ':' && depth === 0
      if (!isInDescription) depth += Number('[{'.includes(character)) - Number(']}'.includes(character))
      const isSegmentEnd = character === separator && depth <= 0
      if (isSegmentEnd || character === '\n') isInDescription = false
      if (isSegmentEnd) segments.push('')
      else segments[segments.length - 1] += character
    }
    return segments
  }
  const lines = splitAtSeparator('\n')
  return (lines.length > 1 ? lines : splitAtSeparator(','))
    .map((segment) => segment.trim().replace(/,$/, ''))
    .filter(Boolean)
}

function parseGroup(text: string, depth: number): Json {
  assertNestingDepth(depth)
  const [, objectFields, brackets = ''] = /^\{(.*)\}((?:\[\])*)$/s.exec(text) ?? []
  if (objectFields !== undefined) return wrapInArrays(parseFields(objectFields, depth + 1), brackets)
  if (!/^\[.*\]$/s.test(text)) throw createUsageError(`--schema: unclosed bracket in "${text}".`)
  const innerText = text.slice(1, -1).trim()
  // Parse "[text]" as an array of strings, not as an array of objects with a field named "text".
  const type = Object.hasOwn(TYPE_ALIASES, innerText) && TYPE_ALIASES[innerText]
  return { type: 'array', items: type ? { type } : parseSchemaShorthand(innerText, depth + 1) }
}

function parseField(field: string, depth: number): [string, Json] {
  const [, groupName, isOptional, brackets = '', group, isNullable] = GROUP_FIELD_PATTERN.exec(field) ?? []
  // Brackets after a colon are part of the description.
  if (groupName && group && !/^[^[{]*:/.test(field)) {
    return [groupName, applyNullable(wrapInArrays(parseGroup(group, depth), brackets), isOptional || isNullable)]
  }
  const [declaration = '', ...descriptionParts] = field.split(':')
  const description = descriptionParts.join(':').trim()
  const [, name, optionalMarker, rawType, arraySuffix = '', nullableMarker] =
    SCALAR_FIELD_PATTERN.exec(declaration.trim()) ?? []
  if (!name) {
    throw createUsageError(
      `--schema: invalid field "${field}". Expected NAME, NAME TYPE, NAME TYPE: description or NAME [FIELDS].`,
    )
  }
  // In "age: int", the text after the colon is a type, not a description.
  if (!rawType && Object.hasOwn(TYPE_ALIASES, description.toLowerCase().replace(/(\[\])*\??$/, ''))) {
    return parseField(`${declaration} ${description}`, depth)
  }
  const type = rawType?.toLowerCase() ?? 'string'
  if (!Object.hasOwn(TYPE_ALIASES, type) && !type.includes('|')) {
    throw createUsageError(
      `--schema: invalid type "${rawType}". Expected string, int, number, bool or a|b|c, with [] for an array.`,
    )
  }
  const scalarSchema: Json = type.includes('|')
    ? { type: 'string', enum: rawType?.split('|') }
    : { type: TYPE_ALIASES[type] }
  const schema = applyNullable(wrapInArrays(scalarSchema, arraySuffix), optionalMarker || nullableMarker)
  return [name, description ? { ...schema, description } : schema]
}

function parseFields(text: string, depth: number): Json {
  const fields = splitFields(text.trim()).map((field) => parseField(field, depth))
  const fieldNames = fields.map(([name]) => name)
  const duplicateName = fieldNames.find((name, index) => fieldNames.indexOf(name) !== index)
  if (duplicateName) throw createUsageError(`--schema: duplicate field "${duplicateName}".`)
  if (fields.length === 0) throw createUsageError(`--schema: expected at least one field, but received "${text}".`)
  return { type: 'object', properties: Object.fromEntries(fields), required: fieldNames, additionalProperties: false }
}

export const parseSchemaShorthand = (text: string, depth = 0): Json =>
  isShorthandGroup(text) ? parseGroup(text.trim(), depth) : parseFields(text, depth)
