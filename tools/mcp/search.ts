// When servers have many tools, the request lists only two tools instead: one to search them and one to call them.
import type { Context, Tool } from 'pipechat'
import { startOf, startOrAll } from 'pipechat/kit'

/** If the tools of all servers together exceed either limit, their definitions are omitted from the request. */
const INLINE_TOOL_LIMITS = { tools: 50, bytes: 50_000 }
const RESULT_LIMITS = { maxDefinitions: 5, maxNames: 40 }
const MAX_SERVER_NAMES_BYTES = 1500
// Server tool names always contain an underscore, so they cannot collide with these names.
const SEARCH_TOOL_NAME = 'mcp-search'
const CALL_TOOL_NAME = 'mcp-call'

export interface ServerToolGroup {
  server: string
  tools: Tool[]
}

export function deferToolsIfOverLimit(groups: ServerToolGroup[]): Tool[] {
  const tools = groups.flatMap((group) => group.tools)
  const definitions = tools.map(serializeDefinition)
  if (tools.length <= INLINE_TOOL_LIMITS.tools && Buffer.byteLength(definitions.join('')) <= INLINE_TOOL_LIMITS.bytes)
    return tools
  const serverNames = groups.filter((group) => group.tools.length > 0).map(({ server }) => server)
  const deferredTools = tools.map((tool) => ({ ...tool, reachedThrough: [SEARCH_TOOL_NAME, CALL_TOOL_NAME] }))
  return [createSearchTool(tools, serverNames), createCallTool(tools), ...deferredTools]
}

const serializeDefinition = ({ name, description, parameters }: Tool): string =>
  JSON.stringify({ name, description, parameters })

/** Returns the `tools` that the permission rules, `-t` and the current mode allow the model to call. */
function filterCallableTools(tools: Tool[], context: Context): Tool[] {
  const names = new Set(context.tools().map(({ name }) => name))
  return tools.filter(({ name = '' }) => names.has(name))
}

function createSearchTool(tools: Tool[], serverNames: string[]): Tool {
  const fullNameList = serverNames.join(', ')
  const truncatedNameList = startOf(fullNameList, MAX_SERVER_NAMES_BYTES)
  const names =
    truncatedNameList === fullNameList ? fullNameList : `${truncatedNameList.replace(/, [^,]*$/, '')} and more`
  return {
    name: SEARCH_TOOL_NAME,
    description:
      `Find tools of these MCP servers: ${names}. Give a few keywords or a tool's name to get definitions, ` +
      `or no query to list all names. Then use ${CALL_TOOL_NAME}.`,
    parameters: { type: 'object', properties: { query: { type: 'string' } } },
    readOnly: true,
    pre: ({ query = '' }) => ({ summary: String(query) }),
    async run({ query = '' }, context) {
      const candidates = filterCallableTools(tools, context)
      const isEmptyQuery = !/[\p{L}\d]/u.test(String(query))
      if (isEmptyQuery) return startOrAll(candidates.map(({ name }) => name).join('\n'), context)
      const matchingTools = await searchTools(candidates, String(query))
      if (matchingTools.length === 0) return 'No tool matches. Try other words, or no query to list all names.'
      return startOrAll(formatSearchResults(matchingTools, context), context)
    },
  }
}

/** Returns matches sorted by relevance. If `query` consists only of tool names, returns exactly those tools. */
async function searchTools(tools: Tool[], query: string): Promise<Tool[]> {
  const words = query
    .toLowerCase()
    .split(/[^\w-]+/)
    .filter(Boolean)
  const exactMatches = tools.filter(({ name = '' }) => words.includes(name.toLowerCase()))
  if (exactMatches.length === words.length && exactMatches.length > 0) return exactMatches

  const { default: MiniSearch } = await import('minisearch')
  const tokenizeText = (text: string): string[] => text.split(/[^\p{L}\d]+|(?<=\p{Ll})(?=\p{Lu})/u)
  const index = new MiniSearch({ fields: ['name', 'description', 'arguments'], tokenize: tokenizeText })
  index.addAll(
    tools.map(({ name, description, parameters }, id) => {
      return { id, name, description, arguments: Object.keys(parameters?.properties ?? {}).join(' ') }
    }),
  )
  const isWord = (term: string): boolean => /^\p{L}{3,}$/u.test(term)
  const hits = index.search(query, { boost: { name: 3 }, prefix: isWord, fuzzy: (term) => isWord(term) && 0.2 })
  // The tokenizer does not split scripts without spaces, such as Chinese, so also match substrings.
  const substringMatches = tools.filter(({ description }) => description.includes(query))
  const suffixMatches = tools.filter(({ name = '' }) => name.toLowerCase().endsWith(`_${query.trim().toLowerCase()}`))
  return [
    ...new Set([...exactMatches, ...suffixMatches, ...hits.map(({ id }) => tools[id] as Tool), ...substringMatches]),
  ]
}

function formatSearchResults(matchingTools: Tool[], context: Context): string {
  const topMatches = matchingTools.slice(0, RESULT_LIMITS.maxDefinitions)
  const otherNames = matchingTools.slice(RESULT_LIMITS.maxDefinitions, RESULT_LIMITS.maxNames).map(({ name }) => name)
  const overflowNote =
    matchingTools.length > RESULT_LIMITS.maxNames ? `, and ${matchingTools.length - RESULT_LIMITS.maxNames} more` : ''
  const parts = [...topMatches.map(serializeDefinition), ...takeUnsentInstructions(topMatches, context)]
  if (otherNames.length > 0)
    parts.push(`Other matches, whose definitions you get by name: ${otherNames.join(', ')}${overflowNote}`)
  return parts.join('\n')
}

/** Returns each server's instructions once per conversation, and stores them to be repeated after a compaction. */
function takeUnsentInstructions(tools: Tool[], context: Context): string[] {
  const sentInstructions = (context.kept() ?? []) as string[]
  const unsentInstructions = [...new Set(tools.flatMap(({ instructions }) => instructions ?? []))].filter(
    (text) => !sentInstructions.includes(text),
  )
  const allInstructions = [...sentInstructions, ...unsentInstructions]
  if (unsentInstructions.length > 0) context.keep(allInstructions, allInstructions.join('\n\n'))
  return unsentInstructions
}

const createCallTool = (tools: Tool[]): Tool => ({
  name: CALL_TOOL_NAME,
  description: `Call a tool that ${SEARCH_TOOL_NAME} found.`,
  parameters: {
    type: 'object',
    properties: { name: { type: 'string' }, arguments: { type: 'object', additionalProperties: true } },
    required: ['name'],
  },
  pre({ name, arguments: args = {} }) {
    if (!tools.some((tool) => tool.name === name))
      throw new Error(`MCP tool "${name}" not found. Use ${SEARCH_TOOL_NAME} to find it.`)
    return { forward: { tool: String(name), arguments: args as Record<string, unknown> } }
  },
  run() {
    throw new Error('The call was not forwarded.')
  },
})
