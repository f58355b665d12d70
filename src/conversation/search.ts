// Searches the messages of stored conversations.
import { readFileSync } from 'node:fs'
import { attempt } from '../lib/errors.ts'
import { isInside } from '../lib/files/paths.ts'
import { isObject, tryParseJson } from '../lib/json/json.ts'
import { oneLine } from '../lib/text/text.ts'
import { getUncheckedJournalPath } from './journal.ts'
import { type ConversationSummary, listConversations } from './session-index.ts'

const LEADING_CONTEXT_LENGTH = 25
const TRAILING_CONTEXT_LENGTH = 75
/** Fields of a provider's items that contain no message text. */
const METADATA_KEY_PATTERN = /^(role|type|status|(\w+_)?(id|signature)|encrypted_content|\$blob|prefix|media_type)$/

export interface SearchResult extends ConversationSummary {
  /** The text around the first match in a message. Undefined if only the name matches. */
  excerpt?: string
}

/** Another process may have deleted the journal since it was listed. */
const readJournalText = (name: string): string =>
  attempt(() => readFileSync(getUncheckedJournalPath(name), 'utf8')) ?? ''

const createPattern = (term: string): RegExp => new RegExp(RegExp.escape(term.normalize()), 'iu')

/** Returns the text of the messages and then that of the tool results, so that an excerpt prefers a message. */
function extractSearchableText(journalText: string): string {
  const [messageTexts, resultTexts]: [string[], string[]] = [[], []]
  function collectStrings(value: unknown, texts: string[]): void {
    if (typeof value === 'string') texts.push(value)
    else if (value && typeof value === 'object')
      for (const [key, child] of Object.entries(value))
        if (!METADATA_KEY_PATTERN.test(key)) collectStrings(child, texts)
  }
  for (const line of journalText.split('\n')) {
    const event = line.includes('"append"') ? tryParseJson(line) : undefined
    if (isObject(event)) collectStrings(event.items, event.role === 'tool' ? resultTexts : messageTexts)
  }
  return [...messageTexts, ...resultTexts].join('\n').normalize()
}

function extractExcerpt(text: string, { index, 0: matchedText }: RegExpExecArray): string {
  const startOffset = Math.max(0, index - LEADING_CONTEXT_LENGTH)
  const endOffset = index + matchedText.length + TRAILING_CONTEXT_LENGTH
  // Remove the half of a surrogate pair that slicing may leave at either end.
  const excerpt = oneLine(text.slice(startOffset, endOffset).replace(/\p{Cs}/gu, ''))
  return `${startOffset > 0 ? '…' : ''}${excerpt}${endOffset < text.length ? '…' : ''}`
}

/**
 * Returns a function that finds the conversations in whose name or messages every term occurs. Those of
 * `projectDirectory` come first, then the newest. `cachesText` speeds up repeated searches.
 */
export function createSearch(projectDirectory: string, cachesText = false): (terms: string[]) => SearchResult[] {
  const isInProject = ({ directory = '' }: ConversationSummary): number => Number(isInside(projectDirectory, directory))
  const conversations = listConversations().sort((a, b) => isInProject(b) - isInProject(a))
  const textByName = new Map<string, string>()
  return (terms) => {
    if (terms.length === 0) return conversations
    const patterns = terms.map(createPattern)
    // A run of ASCII letters and digits is unchanged by JSON encoding, so a journal without it need not be parsed.
    const prefilters = terms.map((term) => createPattern(/[a-z\d]+/i.exec(term.normalize())?.[0] ?? ''))
    function readText(name: string): string {
      if (cachesText) return textByName.getOrInsertComputed(name, () => extractSearchableText(readJournalText(name)))
      const journalText = readJournalText(name)
      const mayMatch = prefilters.every((prefilter) => prefilter.test(name) || prefilter.test(journalText))
      return mayMatch ? extractSearchableText(journalText) : ''
    }
    return conversations.flatMap((conversation) => {
      const { name } = conversation
      const text = readText(name)
      const matches = patterns.map((pattern) => pattern.exec(text))
      if (!patterns.every((pattern, index) => matches[index] || pattern.test(name))) return []
      const firstMatch = matches.find(Boolean)
      return { ...conversation, excerpt: firstMatch ? extractExcerpt(text, firstMatch) : undefined }
    })
  }
}
