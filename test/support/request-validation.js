// The request validation that real providers perform.

const getContentBlocks = (message) => (Array.isArray(message.content) ? message.content : [])

// Flattens each protocol's items to a sequence of ['call', id], ['result', id] and ['other'].
const SEQUENCE_EXTRACTORS = {
  chat: (body) =>
    body.messages.flatMap((message) =>
      message.role === 'tool'
        ? [['result', message.tool_call_id]]
        : [['other'], ...(message.tool_calls ?? []).map(({ id }) => ['call', id])],
    ),
  anthropic: (body) =>
    body.messages.flatMap((message) => {
      const blocks = getContentBlocks(message)
      if (message.role === 'assistant') {
        return [['other'], ...blocks.filter(({ type }) => type === 'tool_use').map(({ id }) => ['call', id])]
      }
      if (blocks.length === 0) return [['other']]
      return blocks.map((block) => (block.type === 'tool_result' ? ['result', block.tool_use_id] : ['other']))
    }),
  responses: (body) =>
    body.input.flatMap((item) => {
      if (item.type === 'function_call') return [['call', item.call_id]]
      if (item.type === 'function_call_output') return [['result', item.call_id]]
      return item.role === 'user' ? [['other']] : []
    }),
}

export function validateRequest(api, body) {
  const pendingCallIds = new Set()
  for (const [kind, id] of [...SEQUENCE_EXTRACTORS[api](body), ['other']]) {
    if (kind === 'call' && pendingCallIds.has(id)) return `duplicate call id ${id}`
    if (kind === 'call') pendingCallIds.add(id)
    if (kind === 'result' && !pendingCallIds.delete(id)) return `result ${id} has no call`
    if (kind === 'other' && pendingCallIds.size > 0) return `calls without results: ${[...pendingCallIds]}`
  }
  for (const tool of body.tools ?? []) {
    const name = tool.function?.name ?? tool.name
    if (!/^[\w-]{1,64}$/.test(name)) return `invalid tool name ${name}`
  }
  if (api === 'chat' && body.messages.some((item) => item.role === 'assistant' && !item.content && !item.tool_calls)) {
    return 'assistant message with neither content nor calls'
  }
  if (api === 'anthropic') {
    if (body.messages.some((message) => message.content.length === 0)) return 'empty message'
    const isBlankTextBlock = (block) => block.type === 'text' && !block.text.trim()
    if (body.messages.some((message) => getContentBlocks(message).some(isBlankTextBlock))) return 'blank text block'
  }
}
