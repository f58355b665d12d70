// Full-text search over memories, sorted by relevance.
import type { Memory, MemoryMap } from './file.ts'

/** Maximum edit distance, as a fraction of the query term's length. */
const FUZZINESS = 0.2

/** Prefix and fuzzy matching apply only to terms longer than 3 characters. */
const isLongTerm = (term: string): boolean => term.length > 3

export async function searchMemories(memories: MemoryMap, query: string): Promise<Memory[]> {
  const sortedMemories = [...memories.values()].reverse()
  if (!query) return sortedMemories
  const { default: MiniSearch } = await import('minisearch')
  const { distance } = await import('fastest-levenshtein')
  const splitWords = MiniSearch.getDefault('tokenize')
  // Chinese and Japanese have no spaces between words, so each character is a token.
  const tokenizeText = (text: string): string[] =>
    splitWords(text.replace(/[\p{sc=Han}\p{sc=Hiragana}\p{sc=Katakana}]/gu, ' $& '))
  const queryTerms = new Set(tokenizeText(query.toLowerCase()))
  const longQueryTerms = [...queryTerms].filter(isLongTerm)

  function isFuzzyMatch(term: string, queryTerm: string): boolean {
    const maxDistance = Math.round(queryTerm.length * FUZZINESS)
    return (
      term.startsWith(queryTerm) ||
      (Math.abs(term.length - queryTerm.length) <= maxDistance && distance(term, queryTerm) <= maxDistance)
    )
  }

  /** Indexes only terms that can match `query`. A full index would use many times the file's size in memory. */
  function processTerm(word: string): string | undefined {
    const term = word.toLowerCase()
    return queryTerms.has(term) || longQueryTerms.some((queryTerm) => isFuzzyMatch(term, queryTerm)) ? term : undefined
  }

  const index = new MiniSearch<Memory>({ fields: ['text'], tokenize: tokenizeText, processTerm })
  index.addAll(sortedMemories)
  const hits = index.search(query, { prefix: isLongTerm, fuzzy: (term) => isLongTerm(term) && FUZZINESS })
  return hits.flatMap(({ id }) => memories.get(id) ?? [])
}
