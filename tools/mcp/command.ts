// The /mcp command: server status, OAuth login and logout, and resources.
import type { Command, CommandContext } from 'pipechat'
import { oneLine, startOf } from 'pipechat/kit'
import { parseContentPart } from './convert.ts'
import type { RawServerEntry } from './entries.ts'
import type { ServerListing } from './listing.ts'
import { quoteServerName } from './names.ts'
import { describeOAuthError } from './oauth-responses.ts'
import { listResources, readResource } from './resources.ts'
import type { McpServer } from './server.ts'
import { countServerTools } from './tools.ts'

const USAGE = '[login NAME | logout NAME | resources NAME | read NAME URI]'
const MAX_ERROR_BYTES = 1500
const MAX_BATCHES = 500

/** The server is disabled if both `server` and `configError` are `undefined`. */
export interface ServerStatus {
  entry: RawServerEntry
  server?: McpServer
  configError?: string
}

export function createMcpCommand(statuses: ServerStatus[]): Command {
  function getServer(name: string): McpServer {
    const status = statuses.find(({ entry }) => entry.name === name)
    if (status?.server) return status.server
    if (status)
      throw new Error(
        `The MCP server "${name}" ${status.configError ? `cannot be used: ${status.configError}` : 'is disabled.'}`,
      )
    const serverNames = statuses.map(({ entry }) => entry.name).join(', ')
    throw new Error(
      `MCP server "${name}" not found. ${serverNames ? `Configured servers: ${serverNames}.` : 'No servers are configured.'}`,
    )
  }

  return {
    command: 'mcp',
    description: 'List the MCP servers, log in or out, or read their resources',
    usage: USAGE,
    async run([action = 'list', ...args], context) {
      const [name = '', uri = ''] = args
      const signature = `${action} ${args.length}`
      if (context.dryRun && /^log(in|out)$/.test(action))
        throw new Error(`/mcp ${action} cannot be combined with --dry-run.`)
      if (signature === 'list 0') return listServers(statuses, context)
      if (signature === 'login 1') return logInToServer(getServer(name), context)
      if (signature === 'resources 1') return listAllResources(getServer(name), context)
      if (signature === 'read 2') return readResourceText(getServer(name), uri, context)
      if (signature !== 'logout 1')
        throw new Error(`Invalid arguments "${[action, ...args].join(' ')}". Usage: /mcp ${USAGE}`)

      // Stored credentials can be deleted even if the server is no longer configured.
      const status = statuses.find(({ entry }) => entry.name === name)
      const { performOAuthLogout } = await import('./oauth-login.ts')
      await status?.server?.reset()
      const wasLoggedIn = await performOAuthLogout(name, status?.server?.account, context)
      if (!wasLoggedIn && !status) getServer(name)
      if (!wasLoggedIn) return `Not logged in to ${name}.`
      await context.updateTools()
      return `Logged out of ${name}.`
    },
  }
}

const formatCount = (quantity: number, noun: string): string => `${quantity} ${noun}${quantity === 1 ? '' : 's'}`

function describeCapabilities(server: McpServer, listing: ServerListing): string {
  const { prompts, hasResources } = listing
  const { allowedCount, totalCount } = countServerTools(server, listing)
  const parts = [
    (allowedCount < totalCount ? `${allowedCount} of ` : '') + formatCount(totalCount, 'tool'),
    prompts.length > 0 && formatCount(prompts.length, 'prompt'),
    hasResources && 'resources',
  ]
  return parts.filter(Boolean).join(', ')
}

async function getServerState({ server, configError }: ServerStatus): Promise<{ state: string; detail: string }> {
  if (!server) return { state: configError ? 'invalid' : 'disabled', detail: configError ?? '' }
  const listing = await server.getListing()
  const credentials = server.account?.getCredentials()
  if (listing.needsSignIn || (credentials && !credentials.tokens)) {
    return { state: 'needs sign-in', detail: `Run: chat /mcp login ${quoteServerName(server.config.name)}` }
  }
  if (listing.failure) return { state: 'failed', detail: listing.failure }
  return { state: credentials ? 'signed in' : 'ready', detail: describeCapabilities(server, listing) }
}

async function listServers(statuses: ServerStatus[], context: CommandContext): Promise<string> {
  const rows = await Promise.all(
    statuses.map(async (status) => ({
      name: status.entry.name,
      ...(await getServerState(status)),
      file: status.entry.file,
    })),
  )
  if (context.json) return context.mask(rows.map((row) => JSON.stringify(row)).join('\n'))
  if (rows.length === 0) return 'No MCP server is configured. Add one under mcpServers in config.yaml.'
  const getColumnWidth = (column: 'name' | 'state'): number => Math.max(...rows.map((row) => row[column].length))
  const [nameWidth, stateWidth] = [getColumnWidth('name'), getColumnWidth('state')]
  const lines = rows.map(({ name, state, detail, file }) => {
    const origin = file === 'config.yaml' ? '' : ' (.mcp.json)'
    // Subsequent lines of `detail` are the server's stderr, which the load warning already printed.
    const [summary = ''] = detail.split('\n', 1)
    return `${name.padEnd(nameWidth)}  ${state.padEnd(stateWidth)}  ${oneLine(summary)}${origin}`.trimEnd()
  })
  return context.mask(lines.join('\n'))
}

async function logInToServer(server: McpServer, context: CommandContext): Promise<string> {
  const { account, config } = server
  const { name } = config
  if (!account) {
    const reason =
      'url' in config.target ? 'its entry has an Authorization header, or "oauth: false"' : 'it is a local program'
    throw new Error(`The MCP server "${name}" does not support OAuth login: ${reason}.`)
  }
  const { performOAuthLogin } = await import('./oauth-login.ts')
  try {
    // The server sends its WWW-Authenticate challenge only when it rejects a request.
    const initialListing = await server.reloadListing(context.signal)
    if (initialListing.failure && !initialListing.needsSignIn)
      context.warn(`The MCP server "${name}" returned an error: ${initialListing.failure}`)
    await performOAuthLogin(account, context)
  } catch (error) {
    context.signal.throwIfAborted()
    throw new Error(`Could not log in to ${name}: ${startOf(context.mask(describeOAuthError(error)), MAX_ERROR_BYTES)}`)
  }
  account.clearChallenge()
  const listing = await server.reloadListing(context.signal)
  if (listing.failure) throw new Error(`Logged in to ${name}, but it is not available: ${listing.failure}`)
  await context.updateTools()
  const hint = context.inLoop ? '' : ' Run /reload in existing conversations.'
  return `Logged in to ${name}, which has ${describeCapabilities(server, listing)}.${hint}`
}

async function listAllResources(server: McpServer, context: CommandContext): Promise<string> {
  const batches: string[][] = []
  let cursor: string | undefined
  do {
    const batch = await listResources(server, context, cursor)
    batches.push(batch.lines)
    cursor = batch.cursor
  } while (cursor && batches.length < MAX_BATCHES)
  const lines = batches.flat()
  if (cursor) context.warn(`The list is truncated to the first ${lines.length} resources.`)
  if (lines.length === 0) context.warn(`The MCP server "${server.config.name}" has no resources.`)
  const toJsonLine = (line: string): string => {
    const [uri, description] = line.split('\t')
    return JSON.stringify({ uri, about: description })
  }
  return lines.map((line) => (context.json ? toJsonLine(context.mask(line)) : context.mask(line))).join('\n')
}

async function readResourceText(server: McpServer, uri: string, context: CommandContext): Promise<string> {
  const parts = await Promise.all((await readResource(server, context, uri)).map(parseContentPart))
  const texts = parts.map((part) => {
    if ('bytes' in part)
      throw new Error(`${uri} is not text (${part.mimeType}). If it is an image, a model can read it.`)
    if (part.note) context.warn(`${uri}: ${part.note}`)
    return part.text
  })
  const originalText = texts.join('\n')
  const text = context.mask(originalText)
  if (text !== originalText) context.warn(`A secret in ${uri} is masked, so the output is not an exact copy.`)
  if (!text) context.warn(`${uri} is empty.`)
  return context.json ? JSON.stringify({ uri, text }) : text
}
