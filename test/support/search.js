// Replies with a vendor's own web search, and a fixture with a profile for each such vendor.
import { createFixture } from './fixture.js'

export const SEARCH_VENDORS = ['anthropic', 'openai', 'openrouter']
export const PAGES = [
  { title: 'Tide tables', url: 'https://tides.example/today' },
  { title: 'Harbour news', url: 'https://harbour.example/news' },
]
export const SOURCE_LIST = `Sources:\n1. Tide tables <${PAGES[0].url}>\n2. Harbour news <${PAGES[1].url}>`

/** The provider `custom` has no search. Tokens are free, so that a cost consists of search fees. */
export async function createSearchFixture(t, script, { profiles = {}, ...settings } = {}) {
  const fixture = await createFixture(t, script)
  const defaults = { baseURL: fixture.provider.url, apiKey: 'sk-test-0123456789', price: { input: 0, output: 0 } }
  const entries = SEARCH_VENDORS.map((vendor) => [vendor, { ...defaults, retries: 0, ...profiles[vendor] }])
  fixture.setSettings = (newSettings) =>
    fixture.configure('config.yaml', { profiles: Object.fromEntries(entries), ...newSettings })
  fixture.setSettings(settings)
  return fixture
}

export const createSearchUse = (id, query) => ({ type: 'server_tool_use', id, name: 'web_search', input: { query } })
export const createSearchResult = (id, content = PAGES) => ({
  type: 'web_search_tool_result',
  tool_use_id: id,
  content,
})
export const createTextBlock = (text, citations) => ({ type: 'text', text, citations })

function encodeBlock({ input, text, citations = [], ...block }, index) {
  const deltas = [
    ...citations.map((citation) => ({ type: 'citations_delta', citation })),
    ...(input ? [{ type: 'input_json_delta', partial_json: JSON.stringify(input) }] : []),
    ...(text ? [{ type: 'text_delta', text }] : []),
  ]
  return [
    { type: 'content_block_start', index, content_block: block },
    ...deltas.map((delta) => ({ type: 'content_block_delta', index, delta })),
    { type: 'content_block_stop', index },
  ]
}

export function createAnthropicReply(blocks, delta = { stop_reason: 'end_turn' }, inputTokens = 10) {
  const server_tool_use = { web_search_requests: blocks.filter(({ content }) => Array.isArray(content)).length }
  return {
    events: [
      { type: 'message_start', message: { usage: { input_tokens: inputTokens } } },
      ...blocks.flatMap(encodeBlock),
      { type: 'message_delta', delta, usage: { output_tokens: 5, server_tool_use } },
      { type: 'message_stop' },
    ],
  }
}

/** One search for "tides", and then `text`, which cites `pages`. */
export function createSearchReply(vendor, text = 'At noon.', pages = PAGES) {
  if (vendor === 'anthropic')
    return createAnthropicReply([
      createSearchUse('s1', 'tides'),
      createSearchResult('s1'),
      createTextBlock(text, pages),
    ])
  if (vendor === 'openrouter') {
    const usage = {
      prompt_tokens: 10,
      completion_tokens: 5,
      cost: 0.01,
      server_tool_use_details: { web_search_requests: 1 },
    }
    const deltas = pages.map((page) => ({ annotations: [{ type: 'url_citation', url_citation: page }] }))
    const chunks = [...deltas, { content: text }].map((delta) => ({ choices: [{ delta }] }))
    return { events: [...chunks, { choices: [{ delta: {}, finish_reason: 'stop' }], usage }, '[DONE]'] }
  }
  const call = { type: 'web_search_call', id: 'ws_1', status: 'completed', action: { type: 'search', query: 'tides' } }
  const annotations = pages.map((page) => ({ type: 'url_citation', ...page }))
  const message = { type: 'message', role: 'assistant', content: [{ type: 'output_text', text, annotations }] }
  return {
    events: [
      { type: 'response.output_item.done', item: call },
      { type: 'response.output_text.delta', delta: text },
      { type: 'response.output_item.done', item: message },
      { type: 'response.completed', response: { usage: { input_tokens: 10, output_tokens: 5 } } },
    ],
  }
}
