// Normalizes the schema dialects of generators such as pydantic and zod to the standard that the validator supports.
import { attempt } from '../errors.ts'
import { isObject, type Json } from './json.ts'

/** Keywords whose values are data, not subschemas. */
const DATA_KEYWORDS = ['const', 'default', 'enum', 'example', 'examples']
/** Keywords whose values are maps keyed by name, not by keyword. */
const NAME_MAP_KEYWORDS = ['properties', 'patternProperties', '$defs', 'definitions', 'dependentSchemas']

const ESCAPE = String.raw`\\(?:[pPu]\{[^}]*\}|[pP][A-Z]|u\w{4}|x\w\w|k<\w+>|.)`
const TOKENS = new RegExp(
  String.raw`${ESCAPE}|\[\^?\]?(?:\\.|[^\]\\])*\]|\(\?P?<\w+>|\(\?P=\w+\)|\{\d+(?:,\d*)?\}|.`,
  'gsu',
)
const CLASS_TOKENS = new RegExp(`${ESCAPE}|[a-zA-Z]-[a-zA-Z]|.`, 'gsu')
const ANCHORS: Record<string, string> = { '\\A': '^', '\\z': '$', '\\Z': '$' }

const concatBothCases = (text: string): string => text.toLowerCase() + text.toUpperCase()

/** Other regex engines allow escaping any punctuation, `\pL` for `\p{L}`, and `\p{Han}` for `\p{Script=Han}`. */
function normalizeEscape(escapeSequence: string): string {
  if (/^\\[^a-zA-Z\d]/u.test(escapeSequence)) return `\\u{${escapeSequence.codePointAt(1)?.toString(16)}}`
  const [, letter, name] = /^\\([pP])\{?(\w+)\}?$/.exec(escapeSequence) ?? []
  if (!name) return escapeSequence
  return attempt(() => new RegExp(`\\p{${name}}`, 'u')) ? `\\${letter}{${name}}` : `\\${letter}{Script=${name}}`
}

function normalizeCharacterClass(rawClass: string, ignoresCase: boolean): string {
  const [, negation = '', content = ''] = /^\[(\^?)(.*)\]$/s.exec(rawClass) ?? []
  const tokens = content.match(CLASS_TOKENS) ?? []
  const isShorthand = (token = ''): boolean => /^\\[dswp]/i.test(token)
  const members = tokens.map((token, index) => {
    if (token === ']' || (token === '-' && (isShorthand(tokens[index - 1]) || isShorthand(tokens[index + 1])))) {
      return `\\${token}`
    }
    return ignoresCase && /^\p{L}/u.test(token) ? concatBothCases(token) : normalizeEscape(token)
  })
  return `[${negation}${members.join('')}]`
}

/** Converts a Python, Rust or non-Unicode JavaScript regular expression to one that is valid with the `u` flag. */
export function normalizePattern(pattern: string): string {
  if (!/\\[AzZ]/.test(pattern) && attempt(() => new RegExp(pattern, 'u'))) return pattern
  const [inlineFlagGroup = '', flags = ''] = /^\(\?([imsu]+)\)/.exec(pattern) ?? []
  const ignoresCase = flags.includes('i')
  return pattern.slice(inlineFlagGroup.length).replace(TOKENS, (token) => {
    if (token.length > 1 && token.startsWith('[')) return normalizeCharacterClass(token, ignoresCase)
    if (token.startsWith('(?P=')) return `\\k<${token.slice(4, -1)}>`
    if (token.startsWith('(?P<')) return `(?${token.slice(3)}`
    if ('{}]'.includes(token)) return `\\${token}`
    if (flags.includes('m') && '^$'.includes(token)) return token === '^' ? '(?<=^|\\n)' : '(?=$|\\n)'
    if (token === '.' && flags.includes('s')) return '[^]'
    return ignoresCase && /^\p{L}$/u.test(token)
      ? `[${concatBothCases(token)}]`
      : (ANCHORS[token] ?? normalizeEscape(token))
  })
}

function normalizeKeywords(schema: Json): Json {
  const { pattern, patternProperties, nullable, type } = schema
  // The validator rejects unknown and mixed dialects, so the caller selects one for the whole schema.
  delete schema.$schema
  // Draft 4 spells `$id` as `id`.
  if (typeof schema.id === 'string') schema.$id ??= schema.id
  if (typeof pattern === 'string') {
    schema.pattern = normalizePattern(pattern)
    // zod's anchored `pattern` is exact, whereas the accompanying `format` is only an approximation.
    if (/^\^.*\$$/s.test(pattern)) delete schema.format
  }
  if (isObject(patternProperties)) {
    const entries = Object.entries(patternProperties).map(([key, subschema]) => [normalizePattern(key), subschema])
    schema.patternProperties = Object.fromEntries(entries)
  }
  // `nullable` and boolean exclusive bounds are OpenAPI syntax.
  if (nullable === true && type) schema.type = [type, 'null'].flat()
  for (const [exclusiveKeyword, boundKeyword] of [
    ['exclusiveMinimum', 'minimum'],
    ['exclusiveMaximum', 'maximum'],
  ] as const) {
    if (typeof schema[exclusiveKeyword] === 'boolean')
      schema[exclusiveKeyword] = schema[exclusiveKeyword] ? schema[boundKeyword] : undefined
  }
  return schema
}

/** Returns an equivalent copy of `schema` in standard JSON Schema. */
export function normalizeSchema(schema: unknown, isNameMap = false): unknown {
  if (Array.isArray(schema)) return schema.map((item) => normalizeSchema(item))
  if (!isObject(schema)) return schema
  const entries = Object.entries(schema).map(([key, value]) => {
    const isData = !isNameMap && DATA_KEYWORDS.includes(key)
    return [key, isData ? value : normalizeSchema(value, !isNameMap && NAME_MAP_KEYWORDS.includes(key))]
  })
  const copy = Object.fromEntries(entries)
  return isNameMap ? copy : normalizeKeywords(copy)
}
