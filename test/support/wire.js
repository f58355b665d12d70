// Encodes a scripted reply in each protocol, as stream events and as a non-streaming JSON body.

const splitIntoDeltas = (text = '', size = 7) => text.match(new RegExp(`.{1,${size}}`, 'gsu')) ?? []

export function encodeReply(api, reply, index = 0) {
  const calls = (reply.calls ?? []).map(({ name, args = {}, id }, callIndex) => ({
    id: id ?? `call_${index}_${callIndex}`,
    name,
    json: typeof args === 'string' ? args : JSON.stringify(args),
  }))
  const usage = { input: 10, output: 5, cached: 0, ...reply.usage }
  return { chat: encodeChatReply, anthropic: encodeAnthropicReply, responses: encodeResponsesReply }[api]({
    ...reply,
    calls,
    usage,
    index,
  })
}

function encodeChatReply({ text, reasoning, calls, finish, usage, pieces }) {
  const reason = { length: 'length', refusal: 'content_filter' }[finish] ?? (calls.length ? 'tool_calls' : 'stop')
  const createDeltaEvent = (value, finish_reason = null) => ({ choices: [{ index: 0, delta: value, finish_reason }] })
  const tokenCounts = {
    prompt_tokens: usage.input,
    completion_tokens: usage.output,
    prompt_tokens_details: { cached_tokens: usage.cached, cache_write_tokens: usage.cacheWrite },
  }
  const events = [
    createDeltaEvent({ role: 'assistant', content: '' }),
    ...splitIntoDeltas(reasoning, pieces).map((chunk) => createDeltaEvent({ reasoning_content: chunk })),
    ...splitIntoDeltas(text, pieces).map((chunk) => createDeltaEvent({ content: chunk })),
    ...calls.flatMap(({ id, name, json }, index) => [
      createDeltaEvent({ tool_calls: [{ index, id, type: 'function', function: { name, arguments: '' } }] }),
      ...splitIntoDeltas(json, pieces).map((chunk) =>
        createDeltaEvent({ tool_calls: [{ index, function: { arguments: chunk } }] }),
      ),
    ]),
    createDeltaEvent({}, reason),
    { choices: [], usage: tokenCounts },
    '[DONE]',
  ]
  const tool_calls = calls.map(({ id, name, json }) => ({ id, type: 'function', function: { name, arguments: json } }))
  const message = { role: 'assistant', content: text ?? null, reasoning_content: reasoning, tool_calls }
  return { events, whole: { choices: [{ index: 0, message, finish_reason: reason }], usage: tokenCounts } }
}

function encodeAnthropicReply({ text, reasoning, signature = 'signed', calls, finish, usage, pieces }) {
  const stop_reason = { length: 'max_tokens', refusal: 'refusal' }[finish] ?? (calls.length ? 'tool_use' : 'end_turn')
  const blocks = []
  if (reasoning !== undefined) {
    const deltas = splitIntoDeltas(reasoning, pieces).map((thinking) => ({ type: 'thinking_delta', thinking }))
    deltas.push({ type: 'signature_delta', signature })
    blocks.push([{ type: 'thinking', thinking: '' }, deltas, () => ({ thinking: reasoning, signature })])
  }
  if (text !== undefined) {
    const deltas = splitIntoDeltas(text, pieces).map((chunk) => ({ type: 'text_delta', text: chunk }))
    blocks.push([{ type: 'text', text: '' }, deltas, () => ({ text })])
  }
  for (const { id, name, json } of calls) {
    const deltas = ['', ...splitIntoDeltas(json, pieces)].map((partial_json) => ({
      type: 'input_json_delta',
      partial_json,
    }))
    blocks.push([{ type: 'tool_use', id, name, input: {} }, deltas, () => ({ input: JSON.parse(json || '{}') })])
  }
  const tokenCounts = {
    input_tokens: usage.input - usage.cached - (usage.cacheWrite ?? 0),
    cache_read_input_tokens: usage.cached,
    cache_creation_input_tokens: usage.cacheWrite,
    output_tokens: 1,
  }
  const message = { type: 'message', role: 'assistant', content: [], usage: tokenCounts }
  const events = [
    { type: 'message_start', message },
    { type: 'ping' },
    ...blocks.flatMap(([content_block, deltas], index) => [
      { type: 'content_block_start', index, content_block },
      ...deltas.map((delta) => ({ type: 'content_block_delta', index, delta })),
      { type: 'content_block_stop', index },
    ]),
    { type: 'message_delta', delta: { stop_reason }, usage: { input_tokens: null, output_tokens: usage.output } },
    { type: 'message_stop' },
  ]
  const toJSON = () => ({
    ...message,
    content: blocks.map(([initialBlock, , getFinalFields]) => ({ ...initialBlock, ...getFinalFields() })),
    stop_reason,
    usage: { ...tokenCounts, output_tokens: usage.output },
  })
  return { events, whole: { toJSON } }
}

function encodeResponsesReply({ text, reasoning, calls, finish, usage, pieces, index }) {
  const outputs = []
  if (reasoning !== undefined) {
    const summary = [{ type: 'summary_text', text: reasoning }]
    const item = { type: 'reasoning', id: `rs_${index}`, summary, encrypted_content: 'sealed' }
    outputs.push([item, 'reasoning_summary_text', reasoning])
  }
  if (text !== undefined) {
    const content = [{ type: 'output_text', text, annotations: [] }]
    const item = { type: 'message', id: `msg_${index}`, role: 'assistant', status: 'completed', content }
    outputs.push([item, 'output_text', text])
  }
  for (const { id, name, json } of calls) {
    const item = { type: 'function_call', id: `fc_${id}`, call_id: id, name, arguments: json, status: 'completed' }
    outputs.push([item, 'function_call_arguments', json])
  }
  const reason = { length: 'max_output_tokens', refusal: 'content_filter' }[finish]
  const responseBody = {
    id: `resp_${index}`,
    status: reason ? 'incomplete' : 'completed',
    incomplete_details: reason ? { reason } : null,
    output: outputs.map(([item]) => item),
    usage: {
      input_tokens: usage.input,
      output_tokens: usage.output,
      total_tokens: usage.input + usage.output,
      input_tokens_details: { cached_tokens: usage.cached, cache_write_tokens: usage.cacheWrite },
    },
  }
  const events = [
    { type: 'response.created', response: { status: 'in_progress', output: [] } },
    ...outputs.flatMap(([item, kind, streamedText], output_index) => [
      {
        type: 'response.output_item.added',
        output_index,
        item: {
          type: item.type,
          id: item.id,
          role: item.role,
          content: item.content && [],
          call_id: item.call_id,
          name: item.name,
          arguments: item.name && '',
        },
      },
      ...splitIntoDeltas(streamedText, pieces).map((delta) => ({
        type: `response.${kind}.delta`,
        output_index,
        delta,
      })),
      { type: 'response.output_item.done', output_index, item },
    ]),
    { type: `response.${responseBody.status}`, response: responseBody },
  ]
  return { events, whole: responseBody }
}
