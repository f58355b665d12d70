// Creates the tools of one server, filtered by the allow and exclude lists of its entry.
import type { Context, Host, Output, Tool } from 'pipechat'
import { endsOrAll, messageOf } from 'pipechat/kit'
import type { ServerConfig } from './config.ts'
import { toToolOutput } from './convert.ts'
import type { ListedTool, ServerListing } from './listing.ts'
import { createMcpToolName, getClaudeCodeAliases } from './names.ts'
import { createResourceTools } from './resources.ts'
import { toToolParameters } from './schema.ts'
import type { McpServer } from './server.ts'

/** A tool whose `name` has no server prefix, as used by the server and by the entry's tool lists. */
export type UnprefixedTool = Tool & { name: string }

export function createServerTools(
  server: McpServer,
  listing: ServerListing,
  serverNames: string[],
  host: Host,
): Tool[] {
  const { config } = server
  const tools = createUnprefixedTools(server, listing)
  const { allowedTools, unmatchedPatterns } = applyToolFilters(tools, config)
  if (unmatchedPatterns.length > 0) {
    const names = tools.map(({ name }) => name).join(', ')
    host.warn(
      `The MCP server "${config.name}" has no tool matching ${unmatchedPatterns.join(', ')}. Available tools: ${names}`,
    )
  }
  const instructions =
    listing.instructions && `Instructions of the MCP server "${config.name}":\n${listing.instructions}`

  // `readOnly` is never set: the server's `readOnlyHint` is untrusted and must not bypass approval.
  return allowedTools.map((tool) => ({
    ...tool,
    name: createMcpToolName(config.name, tool.name, serverNames),
    otherNames: getClaudeCodeAliases(config.name, tool.name),
    instructions,
    run: async (args, context) => withTruncatedError(tool.run(args, context), context),
  }))
}

/** Counts the tools in `listing`, which excludes the two resource tools. */
export function countServerTools(
  server: McpServer,
  listing: ServerListing,
): { allowedCount: number; totalCount: number } {
  const { allowedTools } = applyToolFilters(createUnprefixedTools(server, listing), server.config)
  const listedNames = new Set(listing.tools.map(({ name }) => name))
  return { allowedCount: allowedTools.filter(({ name }) => listedNames.has(name)).length, totalCount: listedNames.size }
}

function createUnprefixedTools(server: McpServer, { tools, hasResources }: ServerListing): UnprefixedTool[] {
  const names = tools.map(({ name }) => name)
  return [
    ...tools.map((tool) => createUnprefixedTool(server, tool)),
    ...(hasResources ? createResourceTools(server, names) : []),
  ]
}

const createUnprefixedTool = (server: McpServer, tool: ListedTool): UnprefixedTool => ({
  name: tool.name,
  description: tool.description,
  parameters: toToolParameters(tool.inputSchema),
  async run(args, context) {
    const callParams = { name: tool.name, arguments: args }
    const result = await server.call(context, (client, options) =>
      client.callTool(callParams, { ...options, toolDefinition: tool }),
    )
    return toToolOutput(result, context)
  },
})

/** Truncates the error message, which can be long because it includes the server's stderr. */
async function withTruncatedError(output: Output | Promise<Output>, context: Context): Promise<Output> {
  try {
    return await output
  } catch (error) {
    throw new Error(endsOrAll(messageOf(error), context))
  }
}

function createWildcardMatcher(pattern: string): (name: string) => boolean {
  const regex = new RegExp(`^${pattern.split(/\*+/).map(RegExp.escape).join('.*')}$`, 'is')
  return (name) => regex.test(name)
}

/** `unmatchedPatterns` are the configured patterns that match no tool. */
function applyToolFilters(
  tools: UnprefixedTool[],
  { name: serverName, allowLists, excluded: excludedPatterns }: ServerConfig,
): { allowedTools: UnprefixedTool[]; unmatchedPatterns: string[] } {
  const names = tools.map(({ name }) => name)
  // Lists written for other clients may prefix tool names with the server name.
  const findMatchingNames = (pattern: string): string[] => {
    const isMatch = createWildcardMatcher(pattern)
    const directMatches = names.filter(isMatch)
    return directMatches.length > 0
      ? directMatches
      : names.filter((name) => [`${serverName}_${name}`, `mcp__${serverName}__${name}`].some(isMatch))
  }
  const unmatchedPatterns = [...allowLists.flat(), ...excludedPatterns].filter(
    (pattern) => pattern !== '*' && findMatchingNames(pattern).length === 0,
  )
  const allowedNameSets = allowLists.map((list) => new Set(list.flatMap(findMatchingNames)))
  const excludedNames = new Set(excludedPatterns.flatMap(findMatchingNames))
  return {
    allowedTools: tools.filter(
      ({ name }) => !excludedNames.has(name) && allowedNameSets.every((list) => list.has(name)),
    ),
    unmatchedPatterns,
  }
}
