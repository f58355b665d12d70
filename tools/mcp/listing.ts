// A server's listed capabilities and their disk cache.
import { readFileSync, rmSync } from 'node:fs'
import { join } from 'node:path'
import type { Host } from 'pipechat'
import { attempt, isObject, writePrivate } from 'pipechat/kit'
import { PROTOCOL_VARIANTS, type ProtocolVariant } from './connection.ts'

const FORMAT_VERSION = 3
/** Cache lifetime by outcome. `timeout` is longer than `failure` because retrying an unresponsive server is slow. */
export const CACHE_TTL_SECONDS = { success: 86_400, failure: 60, timeout: 900 }

export interface ListedTool {
  name: string
  description: string
  inputSchema: { type: 'object' }
}

export interface ListedPrompt {
  name: string
  description: string
  arguments: { name: string; description: string; required: boolean }[]
}

export interface ServerCapabilities {
  tools: ListedTool[]
  prompts: ListedPrompt[]
  hasResources?: boolean
  instructions?: string
  /** Warnings about skipped items. Each is appended to `The MCP server "NAME" `. */
  problems: string[]
}

export interface ServerListing extends ServerCapabilities {
  expires: number
  dialect?: ProtocolVariant
  failure?: string
  needsSignIn?: boolean
  /** The `id` of the credentials used to fetch the listing. Another account may have different capabilities. */
  signIn?: string
}

export const EMPTY_CAPABILITIES: ServerCapabilities = { tools: [], prompts: [], problems: [] }

export interface ListingCache {
  /** Returns `undefined` if the cache file is missing or invalid. */
  read(): ServerListing | undefined
  write(listing: ServerListing): void
  delete(): void
}

export function createListingCache(cacheKey: string, host: Host): ListingCache {
  const file = join(host.paths.cache, 'mcp', `${cacheKey}.json`)
  return {
    read() {
      const listing: unknown = attempt(() => JSON.parse(readFileSync(file, 'utf8')))
      return isServerListing(listing) ? listing : undefined
    },
    // Write errors are ignored: the only consequence is a cache miss.
    write: (listing) => attempt(() => writePrivate(file, JSON.stringify({ ...listing, version: FORMAT_VERSION }))),
    delete: () => attempt(() => rmSync(file)),
  }
}

const isString = (value: unknown): boolean => typeof value === 'string'
const isArrayOf = (list: unknown, isItem: (item: unknown) => boolean): boolean =>
  Array.isArray(list) && list.every(isItem)
const hasNameAndDescription = (item: unknown): item is Record<string, unknown> =>
  isObject(item) && isString(item.name) && isString(item.description)

function isServerListing(value: unknown): value is ServerListing {
  if (!isObject(value) || value.version !== FORMAT_VERSION) return false
  const { expires, dialect = 'legacy', failure = '', instructions = '' } = value
  return (
    typeof expires === 'number' &&
    expires <= Date.now() + CACHE_TTL_SECONDS.success * 1000 &&
    [failure, instructions].every(isString) &&
    PROTOCOL_VARIANTS.includes(dialect as ProtocolVariant) &&
    isArrayOf(value.problems, isString) &&
    isArrayOf(value.tools, (tool) => hasNameAndDescription(tool) && isObject(tool.inputSchema)) &&
    isArrayOf(
      value.prompts,
      (prompt) => hasNameAndDescription(prompt) && isArrayOf(prompt.arguments, hasNameAndDescription),
    )
  )
}
