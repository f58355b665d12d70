// Exposes MCP servers: tools as SERVER_TOOL, resources through two additional tools, and prompts as commands.
import type { Command, Extension, Host, Tool } from 'pipechat'
import { messageOf } from 'pipechat/kit'
import { createMcpCommand, type ServerStatus } from './command.ts'
import { resolveServerConfig, type ServerConfig } from './config.ts'
import { findServerEntries, type RawServerEntry } from './entries.ts'
import { createMcpPromptCommands } from './prompts.ts'
import { deferToolsIfOverLimit } from './search.ts'
import { type McpServer, openMcpServer } from './server.ts'
import { createServerTools } from './tools.ts'

/** By workspace, then by serialized config. Conversations in one workspace reuse its running servers. */
const serversByWorkspace = new Map<string, Map<string, McpServer>>()

const getOpenServers = (host: Host): Map<string, McpServer> =>
  serversByWorkspace.getOrInsertComputed(host.workspace, () => new Map())

export default async function loadMcpExtensions(host: Host): Promise<Extension[]> {
  // A server started before `/reload` may hold a port or lock that its replacement needs.
  if (host.refresh) await closeAllServers(host)
  const entries = await findServerEntries(host)
  const serverNames = entries.map(({ name }) => name)
  const loadedServers = await Promise.all(entries.map((entry) => loadServer(entry, serverNames, host)))
  const groups = loadedServers.map(({ status, tools = [] }) => ({ server: status.entry.name, tools }))
  const prompts = loadedServers.flatMap(({ commands = [] }) => commands)
  return [...deferToolsIfOverLimit(groups), ...prompts, createMcpCommand(loadedServers.map(({ status }) => status))]
}

async function closeAllServers(host: Host): Promise<void> {
  const serversByConfig = getOpenServers(host)
  const servers = [...serversByConfig.values()]
  serversByConfig.clear()
  await Promise.all(servers.map((server) => server.close()))
}

function getOrOpenServer(config: ServerConfig, host: Host): McpServer {
  const serversByConfig = getOpenServers(host)
  const configKey = JSON.stringify(config)
  const server = serversByConfig.get(configKey) ?? openMcpServer(config, host)
  if (!serversByConfig.has(configKey)) host.onExit(server.close)
  serversByConfig.set(configKey, server)
  if (server.account) host.dependOn(server.account.file)
  return server
}

interface LoadedServer {
  status: ServerStatus
  tools?: Tool[]
  commands?: Command[]
}

async function loadServer(entry: RawServerEntry, serverNames: string[], host: Host): Promise<LoadedServer> {
  const { name, file } = entry
  try {
    const config = await resolveServerConfig(entry, host)
    if (!config) return { status: { entry } }
    const server = getOrOpenServer(config, host)
    const listing = await server.getListing(host.refresh)
    host.recheckAfter((listing.expires - Date.now()) / 1000)
    for (const problem of listing.problems) host.warn(`The MCP server "${name}" ${problem}`)
    if (listing.failure) {
      const hint = listing.needsSignIn ? '' : ' (run /reload to retry)'
      host.warn(`The MCP server "${name}" is not available${hint}: ${listing.failure}`)
      return { status: { entry, server } }
    }
    const tools = createServerTools(server, listing, serverNames, host)
    return { status: { entry, server }, tools, commands: createMcpPromptCommands(server, listing, serverNames) }
  } catch (error) {
    host.warn(`Skipped the MCP server "${name}" in ${file}: ${messageOf(error)}`)
    return { status: { entry, configError: messageOf(error) } }
  }
}
