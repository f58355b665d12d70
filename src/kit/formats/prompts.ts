// Finds and validates saved prompts: prompts/NAME.md, with optional front matter.
import { readdirSync, statSync } from 'node:fs'
import { dirname, join } from 'node:path'
import type { SendOptions } from '../../api/command.ts'
import { attempt, messageOf } from '../../lib/errors.ts'
import { userPath } from '../../lib/files/app-paths.ts'
import { followLinks } from '../../lib/files/paths.ts'
import { readSmallFile } from '../../lib/files/read.ts'
import { FieldError, readFrontMatter, type ValidatedFrontMatter } from '../../lib/formats/front-matter-fields.ts'
import { isObject } from '../../lib/json/json.ts'
import { loadSchema } from '../../lib/schema/load.ts'
import { findDeclaredKey } from '../../lib/schema/schema.ts'
import { describeInvalidEncoding } from '../../lib/text/encoding.ts'
import { countLineBreaks, oneLine } from '../../lib/text/text.ts'
import { parseStringField } from './fields.ts'

const MAX_MEGABYTES = 1
/** Also matches NAME.prompt.md, which editors such as VS Code use. */
const PROMPT_FILE = /^(?!readme\.|[._])(.+?)(\.prompt)?\.md$/i
const OUTPUT_FORMATS = ['code', 'cmd', 'check', 'schema'] as const
const MAX_DEPTH = 4
/** In fabric, a prompt is a directory with this file. */
const PATTERN_FILE_NAME = 'system.md'
const JSON_SCHEMA_KEYWORD = /^(\$\w+|type|properties|items|enum|const|(any|one|all)Of)$/
const APPROVAL_KEY = /^(allow|approv|permission|yes$|auto)/

export interface PromptFile {
  /** The relative path without its extension, in lower case, with `:` after each directory. */
  name: string
  file: string
}

export interface SavedPrompt {
  /** From the front matter. Defaults to the first line of the body. */
  description: string
  argumentHint?: string
  /** The names of the positional arguments, from the `arguments` key. */
  argumentNames?: string[]
  settings: SendOptions
  body: string
  /** The line number at which the body starts. */
  bodyLine: number
  /** Warnings about ignored settings, each with its line number. */
  warnings: string[]
}

/** Lists the prompts in `directory`, which must exist, sorted by path. `onDirectory` receives each directory read. */
export function promptsIn(directory: string, onDirectory?: (path: string) => void): PromptFile[] {
  function listPrompts(path: string, namespaces: string[], ancestors: string[]): PromptFile[] {
    const realPath = followLinks(path)
    if (ancestors.includes(realPath) || namespaces.length > MAX_DEPTH) return []
    onDirectory?.(path)
    const entries = readdirSync(path).sort()
    const toPromptFile = (segments: string[], entry: string): PromptFile => ({
      name: segments.join(':').toLowerCase().normalize(),
      file: join(path, entry),
    })
    const isPattern = namespaces.length > 0 && entries.includes(PATTERN_FILE_NAME)
    return entries.flatMap((entry) => {
      if (isPattern && entry === PATTERN_FILE_NAME) return toPromptFile(namespaces, entry)
      if (/^[._]|^node_modules$/.test(entry) || (isPattern && /^user(_\w+)?\.md$/.test(entry))) return []
      const name = PROMPT_FILE.exec(entry)?.[1]
      if (name) return toPromptFile([...namespaces, name], entry)
      const entryPath = join(path, entry)
      const isDirectory = attempt(() => statSync(entryPath).isDirectory())
      return (
        (isDirectory && attempt(() => listPrompts(entryPath, [...namespaces, entry], [...ancestors, realPath]))) || []
      )
    })
  }
  return listPrompts(directory, [], [])
}

const getLineNumber = (text: string, offset: number): number => countLineBreaks(text.slice(0, offset)) + 1

/** Returns the line number and raw value of `key` in the front matter. */
function findKey(headerLines: string[], key: string): { line: number; rawValue: string } {
  const index = headerLines.findIndex((line) =>
    findDeclaredKey([key], line.split(':', 1).join().replace(/["']/g, '').trimEnd()),
  )
  return { line: Math.max(index, 0) + 1, rawValue: headerLines[index]?.replace(/^[^:]*:/, '').trim() ?? '' }
}

/** Invalid YAML values are parsed as strings, so an unbalanced quote or bracket is detected only here. */
function parseWordField(name: string, value: unknown): string {
  const word = parseStringField(name, value)
  if (/^["'[{]|\n/.test(word)) {
    throw new Error(`"${name}" has an unexpected quote, bracket or line break: ${JSON.stringify(word)}`)
  }
  return word
}

function parseToolsField(value: unknown): string[] {
  const names = [value ?? []]
    .flat()
    .flatMap((entry) => (entry === '' ? [] : parseStringField('tools', entry).split(/[\s,]+/)))
  if (!names.every((name) => /^[\w*-]*$/.test(name))) {
    throw new Error(`"tools" must be tool names, as in [read, grep], or none, not ${JSON.stringify(value)}`)
  }
  return names.join().toLowerCase() === 'none' ? [] : names.filter(Boolean)
}

/** Converts `value` to a `--schema` argument. A path is resolved against the directory of `file`. */
function parseSchemaField(value: unknown, rawValue: string, file: string): string {
  if (isObject(value)) {
    // YAML also parses the shorthand `{name, age int}` as a mapping.
    const isJsonSchema = Object.entries(value).some(([key, item]) => JSON_SCHEMA_KEYWORD.test(key) && item !== null)
    return isJsonSchema || !/^\{.*\}$/.test(rawValue) ? JSON.stringify(value) : rawValue
  }
  const text = parseStringField('schema', value)
  return /^[^\s,{[]*(\/\S*|\.json)$/i.test(text) ? userPath(text, dirname(file)) : text
}

function readSetting(key: string, value: unknown, rawValue: string, file: string): SavedPrompt['settings'] {
  // Handled before the null check, because an empty `tools` value must disable all tools, not enable them.
  if (key === 'tools') return { tools: parseToolsField(value) }
  if (value === null) return {}
  if (key === 'schema') return { schema: parseSchemaField(value, rawValue, file) }
  if (key === 'model') return /^inherit$/i.test(String(value)) ? {} : { model: parseWordField(key, value) }
  if (key === 'think' || key === 'effort') return { think: parseWordField(key, value) }
  return OUTPUT_FORMATS.some((format) => format === key) && value ? { [key]: true } : {}
}

/** Accepts Claude Code's string or list of names, and the lists and mappings of descriptions that authors also write. */
function parseArgumentNames(value: unknown): string[] {
  if (typeof value === 'string') return value.split(/[\s,]+/)
  if (isObject(value)) return Object.keys(value)
  return [value ?? []].flat().map((item) => String(isObject(item) ? (item.name ?? Object.keys(item)[0]) : item))
}

const describeIgnoredKey = (key: string): string =>
  APPROVAL_KEY.test(key)
    ? `"${key}" is ignored, since a prompt cannot approve calls. Use --allow to approve them, or "tools" to restrict the tools`
    : `the key "${key}" is not supported, and is ignored`

/** YAML parses an indented key as a continuation of the preceding description, so the key has no effect. */
function findIndentedKeyWarnings(headerLines: string[], description: unknown): string[] {
  return headerLines.flatMap((line, index) => {
    const key = /^\s+([\w-]+):/.exec(line)?.[1]?.toLowerCase() ?? ''
    const isInDescription =
      Object.hasOwn(loadSchema('prompt').properties ?? {}, key) &&
      typeof description === 'string' &&
      description.includes(line.trim())
    return isInDescription ? `line ${index + 1}: "${key}" is indented, so it is part of the description` : []
  })
}

async function readHeader(text: string): Promise<ValidatedFrontMatter> {
  const openingLine = getLineNumber(text, text.indexOf('---'))
  return readFrontMatter(text, 'prompt').catch((error) => {
    if (error instanceof FieldError)
      throw new Error(`line ${findKey(text.split('\n'), error.key).line}: ${error.message}`)
    // The YAML parser's line numbers are relative to the opening delimiter.
    const [sourceLocation = '', line = 0] = / at line (\d+), column \d+/.exec(messageOf(error)) ?? []
    throw new Error(`line ${openingLine + Number(line)}: ${messageOf(error).replace(sourceLocation, '')}`)
  })
}

/** Error messages include the line number, if any, but not the path of `file`. */
export async function readPrompt(file: string): Promise<SavedPrompt> {
  const decodedText = readSmallFile(file, MAX_MEGABYTES)
  const text = decodedText.text.replace(/\r\n?/g, '\n')
  if (!decodedText.isExact) {
    throw new Error(
      `line ${getLineNumber(text, text.indexOf('\ufffd'))}: ${describeInvalidEncoding('it', decodedText.encoding)}. Save it as UTF-8`,
    )
  }
  const { fields, body: rawBody, ignoredKeys } = await readHeader(text)
  const body = rawBody.replace(/^\s*\n/, '').trimEnd()
  const headerLines = text.slice(0, text.trimEnd().length - body.length).split('\n')
  if (!body) throw new Error(`line ${headerLines.length}: the prompt body is empty`)

  const settings: SavedPrompt['settings'] = {}
  const warnings = findIndentedKeyWarnings(headerLines, fields.description)
  for (const key of ignoredKeys) warnings.push(`line ${findKey(headerLines, key).line}: ${describeIgnoredKey(key)}`)
  for (const [key, value] of Object.entries(fields)) {
    const { line, rawValue } = findKey(headerLines, key)
    const sourceLocation = `line ${line}`
    try {
      Object.assign(settings, readSetting(key, value, rawValue, file))
    } catch (error) {
      throw new Error(`${sourceLocation}: ${messageOf(error)}`)
    }
    const outputFormats = OUTPUT_FORMATS.filter((format) => settings[format])
    if (outputFormats.length > 1)
      throw new Error(`${sourceLocation}: "${outputFormats.join('" and "')}" cannot be combined. Keep one`)
  }

  const getFieldText = (key: string): string => oneLine(String(fields[key] ?? ''))
  return {
    description: getFieldText('description') || oneLine(body.split('\n', 1).join().replace(/^#+ /, '')),
    argumentHint: getFieldText('argument-hint') || undefined,
    argumentNames: parseArgumentNames(fields.arguments),
    settings,
    body,
    bodyLine: headerLines.length,
    warnings,
  }
}
