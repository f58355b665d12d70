// The protocol registry, and request body updates that also depend on vendor quirks.

import type { Api } from '../config/settings.ts'
import type { Json } from '../lib/json/json.ts'
import { anthropicProtocol } from './anthropic.ts'
import { chatProtocol } from './chat.ts'
import { responsesProtocol } from './responses.ts'
import { normalizeParameterSchema } from './schemas.ts'
import type { Endpoint, Protocol, RequestBody, ToolDefinition } from './types.ts'

export const protocols: Record<Api, Protocol> = {
  chat: chatProtocol,
  anthropic: anthropicProtocol,
  responses: responsesProtocol,
}

export function setBodyTools(
  body: RequestBody,
  tools: ToolDefinition[],
  { api, quirks }: Endpoint,
  vendorTools: Json[] = [],
): RequestBody {
  const encodedTools = tools.map(({ name, description, parameters }) =>
    protocols[api].encodeTool({ name, description, parameters: normalizeParameterSchema(parameters, quirks) }),
  )
  encodedTools.push(...vendorTools)
  return { ...body, tools: encodedTools.length > 0 ? encodedTools : undefined }
}

export const createEndpointThinkingPatch = ({ api, quirks }: Endpoint, level?: string): Json =>
  ((api === 'chat' && quirks.createThinkingPatch) || protocols[api].createThinkingPatch)(level)
