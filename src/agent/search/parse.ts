// Reads searches and citations from the parts of a reply: Anthropic's content blocks, the items of OpenAI Responses,
// and the annotations of Chat Completions. All their text comes from the web, so it is untrusted.
import { isObject, type Json } from '../../lib/json/json.ts'
import { oneLine } from '../../lib/text/text.ts'
import { firstCharacters } from '../../lib/text/truncate.ts'
import { formatSources, SEARCH_NAME, type Search, type Source } from '../../protocols/search.ts'
import type { Item } from '../../protocols/types.ts'

const MAX_TEXT_CHARACTERS = 200
const CONTROL_CHARACTERS = /[\p{Cc}\p{Bidi_Control}]/gu

export const toObjects = (value: unknown): Json[] => (Array.isArray(value) ? value.filter(isObject) : [])
const toObject = (value: unknown): Json => (isObject(value) ? value : {})

const sanitizeText = (value: unknown): string =>
  typeof value === 'string' ? firstCharacters(oneLine(value.replace(CONTROL_CHARACTERS, ' ')), MAX_TEXT_CHARACTERS) : ''

/** Keeps the pages with an HTTP(S) URL, once each. */
function toSources(pages: Json[]): Source[] {
  const sourcesByUrl = new Map<string, Source>()
  for (const page of pages) {
    const url = URL.parse(String(page.url))
    if (!url || !/^https?:$/.test(url.protocol)) continue
    // The list encloses the URL in angle brackets, so a title must not be able to imitate one.
    const title = sanitizeText(page.title).replaceAll('<', '‹').replaceAll('>', '›') || url.hostname
    sourcesByUrl.getOrInsert(url.href, { title, url: url.href })
  }
  return [...sourcesByUrl.values()]
}

/** Returns each item, followed by its content blocks. */
export const listParts = (items: Item[]): Json[] => items.flatMap((item) => [item, ...toObjects(item.content)])

export function parseSources(items: Item[]): Source[] {
  const citations = listParts(items).flatMap((part) => [...toObjects(part.citations), ...toObjects(part.annotations)])
  return toSources(citations.map((citation) => toObject(citation.url_citation ?? citation)))
}

function formatResult(pages: Json[]): string {
  const sources = toSources(pages)
  return sources.length > 0 ? formatSources(sources) : 'The vendor listed no pages.'
}

/** Returns the search that `part` starts, if any. */
export function parseSearchStart(part: Json): Pick<Search, 'id' | 'query'> | undefined {
  const id = String(part.id)
  if (part.type === 'server_tool_use' && part.name === SEARCH_NAME)
    return { id, query: sanitizeText(toObject(part.input).query) }
  if (part.type !== 'web_search_call') return undefined
  // Besides searching, the action may open a page or find a pattern in it.
  const { queries, query, pattern, url } = toObject(part.action)
  const terms = Array.isArray(queries) && queries.length > 0 ? queries : [query, pattern, url]
  return { id, query: sanitizeText(terms.filter(Boolean).join('; ')) }
}

/** Returns the search that `part` completes, if any. */
export function parseSearchEnd(part: Json): Omit<Search, 'query'> | undefined {
  const createFailure = (id: unknown, cause: unknown): Omit<Search, 'query'> => ({
    id: String(id),
    result: `The search failed (${sanitizeText(cause)}).`,
    failed: true,
  })
  if (part.type === 'web_search_tool_result') {
    return Array.isArray(part.content)
      ? { id: String(part.tool_use_id), result: formatResult(toObjects(part.content)) }
      : createFailure(part.tool_use_id, toObject(part.content).error_code)
  }
  if (part.type !== 'web_search_call') return undefined
  if (part.status && part.status !== 'completed') return createFailure(part.id, `status ${part.status}`)
  const pages = [...toObjects(part.results), ...toObjects(toObject(part.action).sources)]
  return { id: String(part.id), result: formatResult(pages) }
}

/** Removes what precedes the last search, such as "Let me look that up". */
export function sliceAfterLastSearch(items: Item[]): Item[] {
  const itemIndex = items.findLastIndex((item) => listParts([item]).some(parseSearchEnd))
  const item = items[itemIndex]
  if (!item) return items
  const blocks = toObjects(item.content)
  return [{ ...item, content: blocks.slice(blocks.findLastIndex(parseSearchEnd) + 1) }, ...items.slice(itemIndex + 1)]
}
