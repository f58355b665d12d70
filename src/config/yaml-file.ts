import { join } from 'node:path'
import { createUsageError, Failure, messageOf } from '../lib/errors.ts'
import { getBuildFingerprint } from '../lib/files/app-paths.ts'
import { readCache, writeCache } from '../lib/files/cache.ts'
import { readOptionalFile, stamp } from '../lib/files/read.ts'
import { loadYaml } from '../lib/formats/yaml.ts'
import { isObject, type Json, mapStrings } from '../lib/json/json.ts'
import { countLineBreaks } from '../lib/text/text.ts'

const MAX_FILE_MB = 1
const MAX_JSON_BLOCKS = 100
/** Matches an opening brace or a JSON comment in the first column of a line. */
const JSON_START_PATTERN = /^(\{|\/\/|\/\*)/m

export interface ParsedFile {
  path: string
  text: string
  fields: Json
}

export interface ValidatedFile {
  fields: Json
  /** Other files whose change requires a new validation. */
  dependencies: string[]
}

interface CacheEntry {
  version: string
  dependencies?: string[]
  places: Json
}

/**
 * Reads a config file and passes it to `validateFile`. The result is cached, because loading the parser takes longer
 * than the rest of a run. The cache stores each string's offsets in the file, because the string may be a secret.
 */
export async function readYamlFile(
  path: string,
  validateFile?: (file: ParsedFile) => Promise<ValidatedFile>,
): Promise<Json | undefined> {
  const fileVersion = stamp(path) + getBuildFingerprint() + (validateFile ? '' : ':unvalidated')
  const getVersion = (dependencies: string[] = []): string => fileVersion + dependencies.map(stamp).join()
  let decodingError: string | undefined
  const text = readOptionalFile(path, MAX_FILE_MB, (errorMessage) => {
    decodingError = errorMessage
  })
  if (text === undefined) return undefined
  const cacheEntry = readCache<CacheEntry>(join('config', path))
  if (cacheEntry && cacheEntry.version === getVersion(cacheEntry.dependencies)) {
    return mapStrings(cacheEntry.places, (range) => text.slice(...(JSON.parse(range) as [number, number]))) as Json
  }

  const rawFields = await parseMapping(text, path)
  // Invalid bytes are harmless in a comment, so only the parsed values are checked.
  if (decodingError && JSON.stringify(rawFields).includes('\ufffd')) throw createUsageError(decodingError)
  const { fields = rawFields, dependencies } = (await validateFile?.({ path, text, fields: rawFields })) ?? {}
  let isCacheable = true
  const stringRanges = mapStrings(fields, (value) => {
    const start = text.indexOf(value)
    isCacheable &&= start >= 0
    return JSON.stringify([start, start + value.length])
  })
  if (isCacheable)
    writeCache(join('config', path), { version: getVersion(dependencies), dependencies, places: stringRanges })
  return fields
}

async function parseMapping(text: string, path: string): Promise<Json> {
  const parseYaml = await loadYaml()
  const { stripJsonComments } = await import('../lib/json/comments.ts')
  const { loadSchema } = await import('../lib/schema/load.ts')
  const mergedFields: Json = {}
  for (const part of splitJsonBlocks(text.replace(/\r\n?/g, '\n'), stripJsonComments)) {
    let fields: unknown
    try {
      fields = parseYaml(part, loadSchema('config'))
    } catch (error) {
      if (error instanceof Failure) throw createUsageError(`${path}: ${error.message}.`)
      throw createUsageError(`${path} is not valid YAML: ${messageOf(error)}.${getSyntaxHint(part)}`)
    }
    if (!isObject(fields)) throw createUsageError(`${path} must contain a YAML mapping ("name: value" lines).`)
    for (const [key, value] of Object.entries(fields))
      mergedFields[key] = mergeSections(mergedFields[key], value, `${path}: ${key}`)
  }
  return mergedFields
}

/** Detects artifacts of copying from a web page: code fences and no-break spaces. */
function getSyntaxHint(text: string): string {
  if (/^```/m.test(text)) return ' Remove the lines that start with ```.'
  return text.includes('\u00a0') ? ' It contains no-break spaces. Replace them with ASCII spaces.' : ''
}

/** Merges two mappings, such as two pasted `mcpServers` blocks. Throws on a duplicate key. */
function mergeSections(existingValue: unknown, newValue: unknown, keyPath: string): unknown {
  if (existingValue === undefined || existingValue === null) return newValue
  const duplicateKey =
    isObject(existingValue) && isObject(newValue)
      ? Object.keys(newValue).find((key) => Object.hasOwn(existingValue, key))
      : ''
  if (duplicateKey !== undefined)
    throw createUsageError(`${keyPath}${duplicateKey && `.${duplicateKey}`} is defined twice. Merge the two entries.`)
  return { ...(existingValue as Json), ...(newValue as Json) }
}

/**
 * Splits `text` into its YAML and any pasted JSON blocks, which may contain comments. In each part, blank lines replace
 * the other parts, so that parse errors report the original line numbers.
 */
function splitJsonBlocks(text: string, stripComments: (json: string) => string): string[] {
  const parts: string[] = []
  const toBlankLines = (part: string): string => '\n'.repeat(countLineBreaks(part))
  let yaml = ''
  let remainingText = text
  for (
    let start = remainingText.search(JSON_START_PATTERN);
    start >= 0;
    start = remainingText.search(JSON_START_PATTERN)
  ) {
    const json = stripComments(remainingText.slice(start))
    const end = findObjectEnd(json)
    if (end === undefined || parts.length === MAX_JSON_BLOCKS) break
    yaml += remainingText.slice(0, start)
    parts.push(toBlankLines(yaml) + json.slice(0, end))
    yaml += toBlankLines(json.slice(0, end))
    remainingText = remainingText.slice(start + end).replace(/^[ \t]*(,|\/\/.*)/, '')
  }
  return [yaml + remainingText, ...parts]
}

function findObjectEnd(json: string): number | undefined {
  let depth = 0
  for (const { 0: token, index } of json.matchAll(/"(?:[^"\\\n]|\\.)*"|[{}]/g)) {
    if (token === '{') depth++
    if (token === '}' && --depth === 0) return index + 1
  }
  return undefined
}
