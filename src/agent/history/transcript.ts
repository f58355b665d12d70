// Builds the readable transcript. The request body determines its messages, so edits and /undo apply. The journal adds
// which replies were truncated and which messages each summary replaced.

import type { TranscriptEntry } from '../../api/command.ts'
import type { SourceLocation, StoredEvent } from '../../conversation/events.ts'
import { applyEvent, type ConversationState, getItems, mergeSources, reduceEvents } from '../../conversation/reducer.ts'
import { decodeMessages, FILLER_REPLY } from '../../protocols/conversion.ts'
import { protocols } from '../../protocols/protocols.ts'
import type { Item, Message } from '../../protocols/types.ts'
import { CONTINUE_PROMPT } from '../incomplete-answer.ts'
import { stripLeadingReasoning } from '../inference/completion.ts'
import type { Session } from '../session.ts'

interface Compaction {
  replacedMessages: Message[]
  /** The replacement: the summary, an optional filler reply, and the user message of a running turn. */
  handoff: Message[]
}

type SearchNote = Pick<TranscriptEntry, 'searches' | 'sources'>

/** `notes` and `compactions` are keyed by `getMessageKey`. */
interface JournalAnnotations {
  notes: Map<string, Pick<TranscriptEntry, 'mark' | 'shape' | 'source'>>
  compactions: Map<string, Compaction>
  /** One note per reply, in order, by `getReplyKey`. Empty if the conversation has no search. */
  searchNotes: Map<string, SearchNote[]>
}

/** Excludes call ids, which change when the conversation moves to another provider. */
const getMessageKey = (message?: Message): string => `${message?.role} ${message?.text ?? ''}`

const getReplyKey = (message?: Message): string =>
  `${getMessageKey(message)} ${message?.calls?.map(({ name }) => name).join() ?? ''}`

function getMessages(state: ConversationState, items: Item[] = getItems(state)): Message[] {
  return decodeMessages(items, protocols[state.setup?.api ?? 'chat']).filter(({ role }) => role !== 'system')
}

function diffCompaction(previousMessages: Message[], compactedMessages: Message[]): Compaction {
  let retainedCount = 0
  const maxRetainedCount = Math.min(previousMessages.length, compactedMessages.length - 1)
  while (
    retainedCount < maxRetainedCount &&
    getMessageKey(previousMessages.at(-1 - retainedCount)) === getMessageKey(compactedMessages.at(-1 - retainedCount))
  )
    retainedCount++
  return {
    replacedMessages: previousMessages.slice(0, previousMessages.length - retainedCount),
    handoff: compactedMessages.slice(0, compactedMessages.length - retainedCount),
  }
}

const readSource = ({ from, to, ...format }: SourceLocation, message?: Message): TranscriptEntry['source'] => ({
  ...format,
  text: message?.text?.slice(from, to) ?? '',
})

function mergeSearchNotes(earlierNote: SearchNote | undefined, note: SearchNote): SearchNote {
  const searches = [...(earlierNote?.searches ?? []), ...(note.searches ?? [])]
  const sources = mergeSources(earlierNote?.sources ?? [], note.sources ?? [])
  return { ...(searches.length > 0 && { searches }), ...(sources.length > 0 && { sources }) }
}

/** Replies may have the same text, so they are matched from the end. */
const addSearchNotes = (entries: TranscriptEntry[], { searchNotes }: JournalAnnotations): TranscriptEntry[] =>
  entries
    .toReversed()
    .map((entry) => ({ ...entry, ...searchNotes.get(getReplyKey(entry))?.pop() }))
    .reverse()

function collectAnnotations(events: StoredEvent[]): JournalAnnotations {
  const annotations: JournalAnnotations = { notes: new Map(), compactions: new Map(), searchNotes: new Map() }
  const state = reduceEvents([])
  const hasSearches = events.some((event) => 'searches' in event || 'sources' in event)
  let pausedNote: SearchNote | undefined
  for (const event of events) {
    const previousMessages = event.type === 'set' && event.reason === 'compact' ? getMessages(state) : undefined
    applyEvent(state, event)
    if (previousMessages) {
      const compactedMessages = getMessages(state)
      annotations.compactions.set(
        getMessageKey(compactedMessages[0]),
        diffCompaction(previousMessages, compactedMessages),
      )
    }
    if (event.type !== 'append' || event.role === 'tool') continue
    const isTruncated = event.role === 'assistant' && event.stop === 'length'
    if (event.role === 'user') pausedNote = undefined
    else if (hasSearches) {
      const note = mergeSearchNotes(pausedNote, event)
      const reply = getMessages(state, pausedNote ? undefined : event.items).at(-1)
      annotations.searchNotes.getOrInsert(getReplyKey(reply), []).push(note)
      pausedNote = event.stop === 'pause' ? note : undefined
    }
    // A paused reply and its continuations form one message.
    const message = getMessages(state, isTruncated ? undefined : event.items).at(-1)
    if (event.role === 'assistant') annotations.notes.set(getMessageKey(message), isTruncated ? { mark: 'cutOff' } : {})
    else if (event.followUp && !event.steers)
      annotations.notes.set(getMessageKey(message), { mark: message?.text === CONTINUE_PROMPT ? 'goOn' : 'followUp' })
    else {
      const source = event.source && readSource(event.source, message)
      annotations.notes.set(getMessageKey(message), { shape: Object.keys(event.shape ?? {})[0], source })
    }
  }
  return annotations
}

function expandCompactions(messages: Message[], { compactions }: JournalAnnotations): TranscriptEntry[] {
  const parts: TranscriptEntry[][] = []
  const remainingCompactions = new Map(compactions)
  for (let part = messages; ;) {
    const [summary] = part
    const compaction = remainingCompactions.get(getMessageKey(summary))
    if (!summary || !compaction) return [part, ...parts].flat()
    remainingCompactions.delete(getMessageKey(summary))
    const { handoff, replacedMessages } = compaction
    const laterMessages = part.filter(
      (message, index) => index >= handoff.length || getMessageKey(message) !== getMessageKey(handoff[index]),
    )
    parts.unshift([{ ...summary, mark: 'summary' }, ...laterMessages])
    part = replacedMessages
  }
}

export function buildTranscript(session: Session, events: StoredEvent[]): TranscriptEntry[] {
  const annotations = collectAnnotations(events)
  const isFiller = (message: Message): boolean =>
    getMessageKey(message) === getMessageKey(FILLER_REPLY) && !annotations.notes.has(getMessageKey(message))
  let codeSource: TranscriptEntry['source']
  return addSearchNotes(expandCompactions(getMessages(session.state), annotations), annotations)
    .filter((entry) => !isFiller(entry))
    .map((entry) => {
      const text = entry.role === 'assistant' ? stripLeadingReasoning(session, entry.text ?? '') : entry.text
      const note = annotations.notes.get(getMessageKey(entry))
      if (note?.shape !== 'code') return { ...entry, ...note, text }
      codeSource = note.source ?? codeSource
      return { ...entry, ...note, text, source: codeSource }
    })
}
