// Finds MCP server entries in settings, under any of the keys that other MCP clients use.
import { existsSync } from 'node:fs'
import { join } from 'node:path'
import { readSmallFile } from '../../lib/files/read.ts'
import { loadYaml } from '../../lib/formats/yaml.ts'
import { stripJsonComments } from '../../lib/json/comments.ts'
import { isObject, type Json } from '../../lib/json/json.ts'
import { requireLosslessText } from '../../lib/text/encoding.ts'

const MAX_MEGABYTES = 1
/** In ascending precedence, for servers with the same name. */
const SERVER_BLOCK_KEYS = ['amp.mcpServers', 'context_servers', 'mcp_servers', 'mcp.servers', 'servers', 'mcpServers']
const METADATA_KEY = /^([/_$#]|comments?$|description$|version$|inputs$)/i

export interface ServerList {
  entries: Json
  /** User-facing warnings about invalid or unsupported settings. */
  problems: string[]
  /** Whether an allow list or deny list in the settings disables the server `name`. */
  isSwitchedOff(name: string): boolean
}

const hasTarget = (value: unknown): value is Json =>
  isObject(value) && ['command', 'url', 'serverUrl', 'httpUrl'].some((field) => field in value)

/** Returns the entries of `block`, which is a map or a list of named entries. Otherwise returns `undefined`. */
export function parseServerBlock(block: unknown): Json | undefined {
  if (isObject(block)) {
    const isMetadata = ([name, entry]: [string, unknown]): boolean =>
      METADATA_KEY.test(name) && typeof entry === 'string'
    return Object.fromEntries(Object.entries(block).filter((pair) => !isMetadata(pair)))
  }
  const hasName = (entry: unknown): boolean => hasTarget(entry) && typeof entry.name === 'string'
  if (Array.isArray(block) && block.every(hasName)) return Object.fromEntries(block.map((entry) => [entry.name, entry]))
}

/** `mcp` contains the entries in opencode, a `servers` block in VS Code, and lists of server names in Gemini CLI. */
function parseMcpSetting(mcp: unknown): { blocks: unknown[]; allowedNames?: unknown[]; excludedNames: unknown[] } {
  const fields = Object.entries(isObject(mcp) ? mcp : {})
  const getList = (name: string) =>
    fields.find(([key, value]) => key === name && Array.isArray(value))?.[1] as unknown[] | undefined
  const isBlock = ([name, value]: [string, unknown]): boolean => name === 'servers' && !hasTarget(value)
  const isList = ([name]: [string, unknown]): boolean =>
    /^(allowed|excluded|inputs)$/.test(name) && getList(name) !== undefined
  const directEntries = Object.fromEntries(fields.filter((field) => !isBlock(field) && !isList(field)))
  return {
    blocks: [directEntries, fields.find(isBlock)?.[1]],
    allowedNames: getList('allowed'),
    excludedNames: getList('excluded') ?? [],
  }
}

function createDisabledPredicate(settings: Json): ServerList['isSwitchedOff'] {
  const { allowedNames, excludedNames } = parseMcpSetting(settings.mcp)
  const disabledNames = [excludedNames, settings.disabledMcpjsonServers, settings.disabledMcpServers].flat()
  return (name) => disabledNames.includes(name) || allowedNames?.includes(name) === false
}

export function serversOf(settings: Json): Json {
  const blocks = [...parseMcpSetting(settings.mcp).blocks, ...SERVER_BLOCK_KEYS.map((name) => settings[name])]
  return Object.assign({}, ...blocks.map(parseServerBlock))
}

const isSupportedKey = (key: string): boolean =>
  key === 'mcp' || SERVER_BLOCK_KEYS.includes(key) || /^disabledMcp(json)?Servers$/.test(key)

function validateServerBlocks(settings: Json): string[] {
  // A top-level `servers` key may be another tool's setting.
  const invalidKeys = SERVER_BLOCK_KEYS.filter(
    (name) => name !== 'servers' && settings[name] && !parseServerBlock(settings[name]),
  )
  return invalidKeys.map((name) => `"${name}" must map names to entries`)
}

/** For config.yaml, whose other keys belong to other tools. */
export function serversInSettings(settings: Json): ServerList {
  return {
    entries: serversOf(settings),
    problems: validateServerBlocks(settings),
    isSwitchedOff: createDisabledPredicate(settings),
  }
}

async function readMapping(file: string, preprocessText: (text: string) => string = String): Promise<Json> {
  const parseYaml = await loadYaml()
  const text = preprocessText(requireLosslessText(readSmallFile(file, MAX_MEGABYTES)))
  const settings = parseYaml(text, { 'x-scalars': 'text' })
  if (!isObject(settings)) throw new Error('it must be a map of "name: value" entries')
  return settings
}

/** Strips comments, and Markdown code fences that were copied from a README. */
const normalizeJsonText = (text: string): string =>
  stripJsonComments(text.replace(/\r\n?/g, '\n').replace(/^```\w*$/gm, ''))

/** Reads a file that contains only servers, such as `.mcp.json`. Comments and top-level entries are allowed. */
export async function serversInFile(file: string): Promise<ServerList> {
  if (!existsSync(file)) return serversInSettings({})
  // The YAML parser accepts JSON with trailing commas, and rejects duplicate keys.
  const settings = await readMapping(file, normalizeJsonText)
  if (hasTarget(settings) && !Object.values(settings).some(hasTarget)) {
    throw new Error('its entry needs a name, as in {"mcpServers": {"NAME": {"command": "…"}}}')
  }
  const otherSettings = Object.entries(settings).filter(([key]) => !isSupportedKey(key) && !METADATA_KEY.test(key))
  const topLevelServers = Object.fromEntries(otherSettings.filter(([, value]) => hasTarget(value)))
  const unknownKeys = otherSettings.filter(([, value]) => !hasTarget(value)).map(([key]) => key)
  const warnings = validateServerBlocks(settings)
  if (settings.servers && !parseServerBlock(settings.servers)) warnings.push('"servers" must map names to entries')
  if (unknownKeys.length > 0) warnings.push(`these settings have no effect here: ${unknownKeys.join(', ')}`)
  return {
    entries: { ...topLevelServers, ...serversOf(settings) },
    problems: warnings,
    isSwitchedOff: createDisabledPredicate(settings),
  }
}

/** Returns `mcpServers` from the config.yaml in `directory`. */
export async function serversIn(directory: string): Promise<Json> {
  const file = join(directory, 'config.yaml')
  const servers = existsSync(file) ? ((await readMapping(file)).mcpServers ?? {}) : {}
  if (!isObject(servers)) throw new Error('"mcpServers" must map names to entries')
  return servers
}
