// Derives tool names, aliases and hashes from server names.
import { createHash } from 'node:crypto'

const MAX_NAME_LENGTH = 64
const HASH_LENGTH = 8

export const hashJson = (value: unknown): string => createHash('sha256').update(JSON.stringify(value)).digest('hex')

const sanitizeName = (text: string): string => text.replace(/[^\w-]/g, '_')
// Gemini rejects a tool name that starts with a digit or a hyphen.
const getToolPrefix = (serverName: string): string => `${sanitizeName(serverName).replace(/^(?=[\d-])/, '_')}_`

/**
 * Returns `SERVER_TOOL` in a form that every provider accepts. A sanitized, truncated or ambiguous name gets a hash
 * suffix. The result does not depend on the servers' other tools, so permission rules remain stable.
 */
export function createMcpToolName(serverName: string, toolName: string, serverNames: string[]): string {
  const prefix = getToolPrefix(serverName)
  const name = prefix + sanitizeName(toolName)
  const otherPrefixes = serverNames.filter((otherName) => otherName !== serverName).map(getToolPrefix)
  const isAmbiguous = otherPrefixes.some(
    (otherPrefix) => otherPrefix.length >= prefix.length && name.startsWith(otherPrefix),
  )
  if (sanitizeName(toolName) === toolName && name.length <= MAX_NAME_LENGTH && !isAmbiguous) return name
  return `${name.slice(0, MAX_NAME_LENGTH - HASH_LENGTH - 1)}_${hashJson([serverName, toolName]).slice(0, HASH_LENGTH)}`
}

/** Returns Claude Code's name for the tool, and its name for all tools of the server. */
export const getClaudeCodeAliases = (serverName: string, toolName: string): string[] => [
  `mcp__${sanitizeName(serverName)}__${sanitizeName(toolName)}`,
  `mcp__${sanitizeName(serverName)}`,
]

/** Quotes `name` if necessary for use as a command argument in the REPL or a shell. */
export const quoteServerName = (name: string): string => (/^[\w./@:-]+$/.test(name) ? name : JSON.stringify(name))
