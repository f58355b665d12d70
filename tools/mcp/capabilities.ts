// Fetches the tools, prompts and instructions of a connected server.
import type { Client, Prompt } from '@modelcontextprotocol/client'
import type { Host } from 'pipechat'
import { isObject, MB, mapStrings, messageOf, startOf } from 'pipechat/kit'
import type { McpConnection } from './connection.ts'
import type { ListedPrompt, ListedTool, ServerCapabilities } from './listing.ts'

const LIST_LIMITS = { tools: 5000, prompts: 500, mebibytes: 8 }
const MAX_INSTRUCTIONS_BYTES = 16_000
const LIST_PROMPTS_TIMEOUT_MS = 5000
export const METHOD_NOT_FOUND = -32601
/** Maximum `setTimeout` delay. Disables the SDK's timeouts, which would count time while chat is suspended. */
export const MAX_TIMEOUT_MS = 2 ** 31 - 1

const findNonEmptyString = (...values: unknown[]): string =>
  String(values.find((value) => value && typeof value === 'string') ?? '')
const dedupeByName = <Item extends { name: string }>(items: Item[]): Item[] => [
  ...new Map(items.map((item) => [item.name, item])).values(),
]

function withListSizeLimit<Result>(
  connection: McpConnection,
  listName: string,
  fetchList: () => Promise<Result>,
): Promise<Result> {
  const sizeError = new Error(`the list of ${listName} exceeds the limit of ${LIST_LIMITS.mebibytes} MiB`)
  return connection.withByteLimit(LIST_LIMITS.mebibytes * MB, sizeError, fetchList)
}

export async function fetchToolList(client: Client, connection: McpConnection): Promise<ListedTool[]> {
  const { tools } = await withListSizeLimit(connection, 'tools', () =>
    client.listTools(undefined, { timeout: MAX_TIMEOUT_MS }),
  )
  if (tools.length > LIST_LIMITS.tools)
    throw new Error(`it has ${tools.length} tools, and the limit is ${LIST_LIMITS.tools}`)
  return dedupeByName(tools).map(({ name, description, title, inputSchema }) => ({
    name,
    description: findNonEmptyString(description, title, name),
    inputSchema,
  }))
}

/** Fetches the capabilities other than `tools`. Errors are recorded in `problems`, so that `tools` remain usable. */
export async function fetchCapabilities(
  tools: ListedTool[],
  connection: McpConnection,
  host: Host,
): Promise<ServerCapabilities> {
  const capabilities: ServerCapabilities = { tools, prompts: [], problems: [] }
  try {
    await connection.withClient(async (client) => {
      const instructions = host.mask(client.getInstructions()?.trim() ?? '')
      capabilities.instructions = startOf(instructions, MAX_INSTRUCTIONS_BYTES) || undefined
      if (instructions && capabilities.instructions !== instructions) {
        capabilities.problems.push(`has instructions longer than ${MAX_INSTRUCTIONS_BYTES} bytes, which are truncated`)
      }
      capabilities.hasResources = Boolean(client.getServerCapabilities()?.resources)
      capabilities.prompts = await fetchPromptList(client, connection)
    })
  } catch (error) {
    const isUnsupported = (error as { code?: unknown }).code === METHOD_NOT_FOUND
    if (!isUnsupported) capabilities.problems.push(`did not list its prompts: ${messageOf(error)}`)
  }
  return capabilities
}

async function fetchPromptList(client: Client, connection: McpConnection): Promise<ListedPrompt[]> {
  const options = { signal: AbortSignal.timeout(LIST_PROMPTS_TIMEOUT_MS) }
  const { prompts } = await withListSizeLimit(connection, 'prompts', () => client.listPrompts(undefined, options))
  if (prompts.length > LIST_LIMITS.prompts)
    throw new Error(`it has ${prompts.length} prompts, and the limit is ${LIST_LIMITS.prompts}`)
  return dedupeByName(prompts).map((prompt) => ({
    name: prompt.name,
    description: findNonEmptyString(prompt.description, prompt.title, prompt.name),
    arguments: normalizePromptArguments(prompt),
  }))
}

function normalizePromptArguments(prompt: Prompt): ListedPrompt['arguments'] {
  const rawArguments = Array.isArray(prompt.arguments) ? prompt.arguments : []
  return dedupeByName(rawArguments.filter((argument) => isObject(argument) && typeof argument.name === 'string')).map(
    ({ name, description, required }) => ({
      name,
      description: findNonEmptyString(description, name),
      required: required === true,
    }),
  )
}

/** Masks every string except `name` fields, which requests must send unchanged. */
export const maskCapabilities = (capabilities: ServerCapabilities, { mask }: Host): ServerCapabilities =>
  mapStrings(capabilities, (text, field) => (field === 'name' ? text : mask(text))) as ServerCapabilities
