// Lenient parser for Markdown with YAML front matter.

import { Failure, messageOf } from '../errors.ts'
import { isObject, type Json } from '../json/json.ts'
import { findDeclaredKey, getSchemaTypes, type Schema } from '../schema/schema.ts'
import { loadYaml, type YamlParser } from './yaml.ts'

/** Whether `value` starts a YAML list or mapping where only a string is valid, as in `argument-hint: [path]`. */
function isBracketedText(key: string, value: string, { properties = {} }: Schema): boolean {
  const types = getSchemaTypes(properties[findDeclaredKey(Object.keys(properties), key) ?? ''] ?? {})
  const collectionType = ({ '[': 'array', '{': 'object' } as const)[value.trim().charAt(0)]
  return collectionType !== undefined && types.includes('string') && !types.includes(collectionType)
}

/** Quotes each value that the YAML parser would reject, retype, or truncate as a comment at a word such as #general. */
function quoteValues(yaml: string, parseYaml: YamlParser, schema: Schema): string {
  return yaml.replace(/^([\w-]+):(?=\s)(.*(?:\n+[ \t].*)*)/gm, (entry, key: string, value: string) => {
    // The trailing line breaks preserve the line numbers of later errors.
    const quoteText = (text: string): string =>
      `${key}: ${JSON.stringify(text.trim().replace(/\s*\n\s*/g, ' '))}${value.replace(/[^\n]/g, '')}`
    if (/^description$/i.test(key) && /^\s*[^\s"'|>].* #\S/s.test(value)) return quoteText(value)
    if (isBracketedText(key, value, schema)) return quoteText(value.replace(/(?<=[\]}]) +# .*$/, ''))
    try {
      return isObject(parseYaml(entry)) ? entry : quoteText(value)
    } catch {
      return quoteText(value)
    }
  })
}

/** Strips HTML comments that generators put above the front matter, which would otherwise be parsed as body text. */
function stripLeadingComments(text: string): string {
  let remainingText = text.trimStart()
  while (remainingText.startsWith('<!--') && remainingText.includes('-->'))
    remainingText = remainingText.slice(remainingText.indexOf('-->') + 3).trimStart()
  return /^---[ \t]*\n[\w-]+:.*\n---\s/s.test(remainingText) ? remainingText : text.trimStart()
}

/** `schema` determines which values are strings. */
export async function splitFrontMatter(source: string, schema: Schema): Promise<{ fields: Json; body: string }> {
  const text = stripLeadingComments(source.replace(/\r\n?/g, '\n'))
  if (text.includes('\0')) throw new Error('it is not UTF-8 text')
  if (!/^---[ \t]*\n/.test(text)) return { fields: {}, body: text }
  const match = /^---[ \t]*\n(.*?)^---[ \t]*$\n?/ms.exec(text)
  if (!match) throw new Error('its front matter has no closing --- line')
  const parseYaml = await loadYaml()
  const yaml = match[1] ?? ''
  let fields: unknown
  try {
    fields = parseYaml(quoteValues(yaml, parseYaml, schema), schema)
  } catch (error) {
    if (error instanceof Failure) throw error
    throw new Error(`its front matter is not valid YAML: ${messageOf(error)}`)
  }
  if (!isObject(fields)) throw new Error('its front matter must be a YAML map of "name: value" lines')
  return { fields, body: text.slice(match[0].length) }
}

/** Parses front matter that has no schema. Keys are converted to lower case. */
export async function parseFrontMatter(source: string): Promise<{ fields: Json; body: string }> {
  const { fields, body } = await splitFrontMatter(source, {})
  return { fields: Object.fromEntries(Object.entries(fields).map(([key, value]) => [key.toLowerCase(), value])), body }
}
