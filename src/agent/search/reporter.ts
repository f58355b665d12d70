// Records the searches that a vendor runs during one request as tool calls.
import type { ReplyEvent } from '../../conversation/events.ts'
import { createRandomId } from '../../lib/hash.ts'
import type { Json } from '../../lib/json/json.ts'
import { SEARCH_NAME, type Search } from '../../protocols/search.ts'
import type { Reply } from '../../protocols/types.ts'
import type { Session } from '../session.ts'
import { listParts, parseSearchEnd, parseSearchStart, parseSources } from './parse.ts'

const UNDISCLOSED_SEARCH_RESULT = 'The vendor does not report the query.'
const MAX_UNDISCLOSED_SEARCHES = 100

export class SearchReporter {
  readonly #session: Session
  readonly #queriesById = new Map<string, string>()
  readonly #searchesById = new Map<string, Search>()

  constructor(session: Session) {
    this.#session = session
    // The result of a search that ended the previous reply is in this one.
    const previousReply = session.items.findLast(({ role }) => role === 'assistant')
    const previousParts = listParts(previousReply ? [previousReply] : [])
    const completedIds = new Set(previousParts.map((part) => parseSearchEnd(part)?.id))
    for (const start of previousParts.map(parseSearchStart))
      if (start && !completedIds.has(start.id)) this.#queriesById.set(start.id, start.query)
  }

  /** Receives each part of the reply that the vendor's tools produce. A repeated part has no effect. */
  readonly reportPart = (part: Json): void => {
    const [start, end] = [parseSearchStart(part), parseSearchEnd(part)]
    if (start) this.#recordStart(start.id, start.query)
    if (end) this.#recordEnd(end)
    if (part.url_citation && this.#searchesById.size === 0) this.#recordUndisclosedSearch()
  }

  /** Returns the fields for the `append` event of `reply`. */
  finish({ items, billing }: Reply): Pick<ReplyEvent, 'searches' | 'sources'> {
    for (const part of listParts(items)) this.reportPart(part)
    // Chat Completions reports only the number of searches.
    const searchCount = this.#session.setup.api === 'chat' ? (billing.searchCount ?? 0) : 0
    while (this.#searchesById.size < Math.min(searchCount, MAX_UNDISCLOSED_SEARCHES)) this.#recordUndisclosedSearch()
    const [searches, sources] = [[...this.#searchesById.values()], parseSources(items)]
    return { ...(searches.length > 0 && { searches }), ...(sources.length > 0 && { sources }) }
  }

  #recordStart(id: string, query: string): void {
    if (this.#queriesById.has(id)) return
    this.#queriesById.set(id, query)
    this.#session.conversation.record({ type: 'tool.start', id, name: SEARCH_NAME, summary: query, hosted: true })
  }

  #recordEnd({ id, result, failed }: Omit<Search, 'query'>): void {
    if (this.#searchesById.has(id)) return
    const query = this.#queriesById.get(id) ?? ''
    this.#searchesById.set(id, { id, query, result, failed })
    const { conversation } = this.#session
    conversation.record({ type: 'tool.end', id, name: SEARCH_NAME, summary: query, text: result, failed })
  }

  #recordUndisclosedSearch(): void {
    const id = `search_${createRandomId()}`
    this.#recordStart(id, '')
    this.#recordEnd({ id, result: UNDISCLOSED_SEARCH_RESULT })
  }
}
