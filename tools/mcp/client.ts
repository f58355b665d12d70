// Wraps the official MCP client so that it tolerates nonconforming lists and results.
import type { Client, ClientOptions, ElicitRequestParams, ElicitResult } from '@modelcontextprotocol/client'
import { isObject } from 'pipechat/kit'
import { normalizeRootSchema, validateInputSchema } from './schema.ts'

type ListItem = Record<string, unknown>

export interface ClientListener {
  /** Handles the server's `elicitation/create` request for user input. */
  elicit(sendRequest: ElicitRequestParams, signal: AbortSignal): Promise<ElicitResult>
  /** Called for each invalid list item that is skipped. */
  onItemSkipped(validationError: string): void
}

const LIST_FIELD_BY_METHOD: Record<string, string> = {
  'tools/list': 'tools',
  'prompts/list': 'prompts',
  'resources/list': 'resources',
  'resources/templates/list': 'resourceTemplates',
}

/** Results of these methods are not validated, so that one malformed field does not invalidate the others. */
const UNVALIDATED_METHODS = ['tools/call', 'prompts/get', 'resources/read']

/** A Standard Schema that accepts any value. */
const PASSTHROUGH_SCHEMA = {
  '~standard': { version: 1, vendor: 'pipechat', validate: (value: unknown) => ({ value }) },
}

export async function createMcpClient(mode: 'auto' | 'legacy', listener: ClientListener): Promise<Client> {
  const { Client } = await import('@modelcontextprotocol/client')
  const options: ClientOptions = {
    versionNegotiation: { mode },
    capabilities: { elicitation: { form: {}, url: {} } },
    // The default logger is `console`, which would write to stdout.
    logger: { warn: (message: unknown) => reportExcludedTool(String(message), listener) },
  }
  const client = new Client({ name: 'pipechat', version: '1' }, options)
  client.setRequestHandler('elicitation/create', ({ params }, { mcpReq }) => listener.elicit(params, mcpReq.signal))

  // The SDK rejects an entire list if one item is invalid, so list items are validated individually here.
  const sendRequest = client.request.bind(client) as (...args: unknown[]) => Promise<unknown>
  async function sendLenientRequest(message: { method: string }, ...requestArgs: unknown[]): Promise<unknown> {
    const field = LIST_FIELD_BY_METHOD[message.method]
    if (!field && !UNVALIDATED_METHODS.includes(message.method)) return sendRequest(message, ...requestArgs)
    const result = await sendRequest(message, PASSTHROUGH_SCHEMA, requestArgs.at(-1))
    return field ? validateListPage(result, field, listener) : result
  }
  return Object.assign(client, { request: sendLenientRequest })
}

function reportExcludedTool(message: string, listener: ClientListener): void {
  const [, tool, reason] = /excluding tool '(.*)' from tools\/list: (.*)/s.exec(message) ?? []
  if (tool) listener.onItemSkipped(`has an invalid tool ${tool}, which is skipped: ${reason}`)
}

function validateListPage(page: unknown, field: string, listener: ClientListener): ListItem {
  const items = isObject(page) ? (page[field] ?? []) : undefined
  if (!isObject(page) || !Array.isArray(items))
    throw new Error(`invalid list response: expected an array in "${field}"`)
  const isValidItem = (item: unknown): item is ListItem => {
    const validationError = validateListItem(item, field)
    if (validationError) listener.onItemSkipped(validationError)
    return !validationError
  }
  const validItems = items.filter(isValidItem)
  const normalizedItems =
    field === 'tools'
      ? validItems.map((tool) => ({ ...tool, inputSchema: normalizeRootSchema(tool.inputSchema) }))
      : validItems
  // Some servers send `null` or an empty string as the final `nextCursor`.
  return { ...page, [field]: normalizedItems, nextCursor: page.nextCursor || undefined }
}

function validateListItem(item: unknown, field: string): string | undefined {
  const name = isObject(item) && (field.startsWith('resource') ? (item.uri ?? item.uriTemplate) : item.name)
  if (!isObject(item) || typeof name !== 'string') return `lists ${field} with no name, which are skipped`
  const schemaError = field === 'tools' && validateInputSchema(item.inputSchema)
  if (schemaError) return `has an invalid tool ${name}, which is skipped: ${schemaError}`
}
