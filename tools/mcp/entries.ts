// Collects the server entries from config.yaml and from a trusted project's .mcp.json.
import { dirname } from 'node:path'
import type { Host } from 'pipechat'
import { messageOf, type ServerList, serversIn, serversInFile, serversInSettings } from 'pipechat/kit'

export interface RawServerEntry {
  name: string
  fields: unknown
  /** The file that defines the entry, used in messages. */
  file: string
  /** The directory against which relative paths are resolved. Defaults to the workspace. */
  baseDirectory?: string
}

export async function findServerEntries(host: Host): Promise<RawServerEntry[]> {
  const settingsServers = serversInSettings(host.settings)
  const entriesByName = new Map(toRawEntries(settingsServers, 'config.yaml', host).map((entry) => [entry.name, entry]))
  const mcpJsonEntries = await loadMcpJsonEntries(host)
  // Precedence, highest first: the project's config.yaml, .mcp.json, the user's config.yaml.
  const projectOverrides = mcpJsonEntries.some(({ name }) => entriesByName.has(name))
    ? await loadProjectServers(host)
    : {}
  for (const entry of mcpJsonEntries)
    if (!Object.hasOwn(projectOverrides, entry.name)) entriesByName.set(entry.name, entry)
  return [...entriesByName.values()].map((entry) => applyDisabledList(settingsServers, entry))
}

const applyDisabledList = ({ isSwitchedOff }: ServerList, entry: RawServerEntry): RawServerEntry =>
  isSwitchedOff(entry.name) ? { ...entry, fields: { disabled: true } } : entry

const loadProjectServers = async ({ paths: { project } }: Host): Promise<object> =>
  project ? serversIn(project).catch(() => ({})) : {}

async function loadMcpJsonEntries(host: Host): Promise<RawServerEntry[]> {
  const file = host.paths.projectServers
  if (!file) return []
  try {
    const serverList = await serversInFile(file)
    return toRawEntries(serverList, file, host).map((entry) =>
      applyDisabledList(serverList, { ...entry, baseDirectory: dirname(file) }),
    )
  } catch (error) {
    host.warn(`Skipped ${file}: ${messageOf(error)}`)
    return []
  }
}

function toRawEntries({ entries, problems }: ServerList, file: string, host: Host): RawServerEntry[] {
  for (const problem of problems) host.warn(`In ${file}, ${problem}`)
  return Object.entries(entries).flatMap(([name, fields]) => {
    // YAML parses a `//` or `/*` comment as part of the next key, which may be a commented-out server.
    if (!/^\/[/*]/.test(name)) return { name, fields, file }
    host.warn(`In ${file}, the MCP server "${name}" is skipped. YAML comments start with #.`)
    return []
  })
}
