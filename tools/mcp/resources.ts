// Lists and reads the resources of a server.
import type { Client, RequestOptions } from '@modelcontextprotocol/client'
import { attempt, oneLine, startOrAll } from 'pipechat/kit'
import { METHOD_NOT_FOUND } from './capabilities.ts'
import { toArray, toToolOutput } from './convert.ts'
import type { CallerContext, McpServer } from './server.ts'
import type { UnprefixedTool } from './tools.ts'

/** A batch accumulates pages until it reaches either limit. */
const BATCH_LIMITS = { resources: 200, pages: 64 }

interface ResourceMetadata {
  name?: string
  description?: string
  mimeType?: string
}

export interface ResourceBatch {
  /** One line per resource or template: the URI, a tab and the metadata. */
  lines: string[]
  /** Pagination cursor of the next batch. */
  cursor?: string
}

function formatResourceLine(uri: string, { name, description, mimeType }: ResourceMetadata, kind?: string): string {
  const details = [kind, name, mimeType, description].filter((detail) => detail && typeof detail === 'string')
  return `${uri.replace(/\p{Cc}/gu, encodeURIComponent)}\t${oneLine(details.join(' | '))}`
}

/** A server may implement only `resources/list` or only `resources/templates/list`. */
function ignoreMethodNotFound(error: { code?: unknown }): undefined {
  if (error.code !== METHOD_NOT_FOUND) throw error
}

async function fetchResourceBatch(
  client: Client,
  options: RequestOptions,
  startCursor?: string,
): Promise<ResourceBatch> {
  const templates = startCursor
    ? undefined
    : await client.listResourceTemplates(undefined, options).catch(ignoreMethodNotFound)
  const lines = new Set(
    templates?.resourceTemplates.map((item) => formatResourceLine(item.uriTemplate, item, 'template')),
  )
  let cursor = startCursor
  for (let pageCount = 1; ; pageCount++) {
    const request = { method: 'resources/list', params: { cursor } } as const
    const page = await client.request(request, options).catch(ignoreMethodNotFound)
    for (const resource of page?.resources ?? []) lines.add(formatResourceLine(resource.uri, resource))
    cursor = page?.nextCursor === cursor ? undefined : page?.nextCursor
    if (!cursor || lines.size >= BATCH_LIMITS.resources || pageCount === BATCH_LIMITS.pages)
      return { lines: [...lines], cursor }
  }
}

export const listResources = (server: McpServer, context: CallerContext, cursor?: string): Promise<ResourceBatch> =>
  server.read(context, (client, options) => fetchResourceBatch(client, options, cursor))

export async function readResource(server: McpServer, context: CallerContext, uri: string): Promise<unknown[]> {
  const { contents } = await server.read(context, (client, options) =>
    client.readResource({ uri }, { ...options, cacheMode: 'bypass' }),
  )
  return toArray(contents)
}

/** `reservedNames` are the server's tool names. On a conflict, the resource tool gets an `mcp_` prefix. */
export function createResourceTools(server: McpServer, reservedNames: string[]): UnprefixedTool[] {
  const getUniqueName = (name: string): string => (reservedNames.includes(name) ? getUniqueName(`mcp_${name}`) : name)
  const listTool: UnprefixedTool = {
    name: getUniqueName('list_resources'),
    description: `List the resources and URI templates of the MCP server "${server.config.name}".`,
    parameters: { type: 'object', properties: { cursor: { type: 'string' } } },
    async run({ cursor: startCursor }, context) {
      const { lines, cursor } = await listResources(server, context, (startCursor as string | undefined) || undefined)
      const text = startOrAll(lines.join('\n') || 'There are no resources.', context)
      return cursor ? `${text}\n[There are more. Call again with the cursor ${JSON.stringify(cursor)}.]` : text
    },
  }
  const readTool: UnprefixedTool = {
    name: getUniqueName('read_resource'),
    description: `Read a resource of the MCP server "${server.config.name}". Fill in the {variables} of a template first.`,
    parameters: { type: 'object', properties: { uri: { type: 'string', minLength: 1 } }, required: ['uri'] },
    pre: ({ uri }) => ({ summary: String(uri), ...getUriAccess(String(uri)) }),
    async run({ uri }, context) {
      const content = await readResource(server, context, String(uri))
      return content.length > 0 ? toToolOutput({ content }, context) : 'The resource is empty.'
    },
  }
  return [listTool, readTool]
}

/** A server may decode `uri` and resolve `..`, so deny and ask rules match those forms, and `..` disables wildcards. */
function getUriAccess(uri: string): { targets: string[]; aliases: string[]; exact: boolean } {
  const decodeUri = (text: string): string => attempt(() => decodeURIComponent(text)) ?? text
  const decodedUri = decodeUri(uri)
  const resolvedUri = decodeUri(URL.parse(decodedUri)?.href ?? decodedUri)
  return { targets: [uri], aliases: [decodedUri, resolvedUri], exact: decodedUri.includes('..') }
}
