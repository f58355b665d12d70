// Validates a config file against schemas/config.json. Loaded only when the file is not cached.
import { join } from 'node:path'
import { createUsageError, formatSuggestion, messageOf } from '../lib/errors.ts'
import { isObject, type Json } from '../lib/json/json.ts'
import { loadSchema } from '../lib/schema/load.ts'
import { findDeclaredKey, type Schema } from '../lib/schema/schema.ts'
import { applySchema, type UnknownKey } from '../lib/schema/validate.ts'
import { CONFIG_FORMAT_VERSION } from './settings.ts'
import { findSettingReader } from './tool-settings.ts'
import { listTrustedRoots } from './trust.ts'
import type { ParsedFile, ValidatedFile } from './yaml-file.ts'

/** Returns the path of the section that declares `key`, such as `profiles.NAME`. */
function findDeclaringSection(schema: Schema, key: string): string | undefined {
  for (const [name, section] of Object.entries(schema.properties ?? {})) {
    const entrySchema = section.additionalProperties || undefined
    if (findDeclaredKey(Object.keys((entrySchema ?? section).properties ?? {}), key))
      return entrySchema ? `${name}.NAME` : name
  }
}

/** Whether the top-level entry `key` defines a YAML anchor that an alias uses. */
function definesUsedAnchor(text: string, key: string): boolean {
  const entry = text.split(/[\r\n](?=[^\s#-])/).find((block) => block.startsWith(`${key}:`)) ?? ''
  return entry.matchAll(/\s&([\w.-]+)/g).some(([, name]) => text.includes(`*${name}`))
}

async function describeUnknownKey({ key, keyPath, value, validKeys }: UnknownKey, schema: Schema): Promise<string> {
  if (/^[\s\u200b]|[\s\u200b]$/.test(key))
    return `the key ${key.trim()} has a leading or trailing no-break or zero-width space. Use ASCII spaces.`
  const isTopLevel = key === keyPath
  const section = isTopLevel && findDeclaringSection(schema, key)
  if (section) return `${key} must be nested under ${section}. Check its indentation.`
  const suggestion = await formatSuggestion(key, validKeys)
  if (suggestion) return `unknown setting ${keyPath}.${suggestion}`
  if (!isTopLevel) return `unknown setting ${keyPath}. Expected one of: ${validKeys.join(', ')}.`
  const looksLikeServer = isObject(value) && ('command' in value || /mcp|\bsse\b/i.test(String(value.url)))
  return looksLikeServer
    ? `${key} looks like an MCP server. Put it under mcpServers.`
    : `unknown setting ${key}, which no tool file reads. Remove it, or check its spelling and indentation.`
}

/** A top-level key outside the schema is valid only if a tool file in `layers` or in a trusted project reads it. */
export async function validateSettings({ path, text, fields }: ParsedFile, layers: string[]): Promise<ValidatedFile> {
  if (Number(fields.version) > CONFIG_FORMAT_VERSION)
    throw createUsageError(`${path} has format version ${fields.version}. Update chat to use it.`)
  const schema = loadSchema('config')
  const unknownKeys: UnknownKey[] = []
  let settings: Json = {}
  let valueError: unknown
  try {
    settings = applySchema(fields, schema, '', {
      normalizesKeys: true,
      onUnknownKey: (unknownKey) => unknownKeys.push(unknownKey),
    }) as Json
  } catch (error) {
    // A misspelt key is reported first, because it may be the cause, as with a missing required key.
    valueError = error
  }

  const dependencies: string[] = []
  for (const unknownKey of unknownKeys) {
    const { key, keyPath } = unknownKey
    if (key === keyPath) {
      if (definesUsedAnchor(text, key)) continue
      const projectLayers = listTrustedRoots().map((root) => join(root, '.chat'))
      const isReserved = findDeclaringSection(schema, key) !== undefined
      const readerFile = findSettingReader(key, [...layers, ...projectLayers], isReserved)
      if (readerFile && dependencies.push(readerFile)) continue
    }
    throw createUsageError(`${path}: ${await describeUnknownKey(unknownKey, schema)}`)
  }
  if (valueError) throw createUsageError(`${path}: ${messageOf(valueError)}.`)
  return { fields: settings, dependencies }
}
