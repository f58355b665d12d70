import { existsSync, rmSync } from 'node:fs'
import { join } from 'node:path'
import { findConfiguredPlaceholders, registerPlaceholder } from '../config/placeholders.ts'
import { maskJson } from '../config/secrets.ts'
import { createUsageError, Failure } from '../lib/errors.ts'
import { paths } from '../lib/files/app-paths.ts'
import { acquireLock } from '../lib/files/lock.ts'
import { writePrivate } from '../lib/files/write.ts'
import type { BlobStore } from './blob-store.ts'
import { type ChatEvent, JOURNAL_VERSION, type StoredEvent } from './events.ts'
import { getJournalPath, JournalWriter, readJournal, toJournalLine } from './journal.ts'
import { applyEvent, type ConversationState, reduceEvents } from './reducer.ts'

export type ChatEventListener = (event: ChatEvent) => void
export type ConversationOrigin = Pick<
  Extract<StoredEvent, { type: 'start' }>,
  'directory' | 'parent' | 'subagent' | 'title'
>

const getPauseFilePath = (name: string): string => join(paths.state, 'locks', `${name}.pause`)

export const requestPause = (name: string): void => writePrivate(getPauseFilePath(name), '')

/**
 * Providers reject a request body that contains a lone surrogate. `JSON.stringify` escapes only lone surrogates, so
 * each such escape is replaced with U+FFFD. The pattern matches `\\` to skip escaped backslashes.
 */
const replaceLoneSurrogates = (json: string): string =>
  json.includes('\\ud')
    ? json.replace(/\\\\|\\ud[89a-f]../g, (escapeSequence) => (escapeSequence.length > 2 ? '\ufffd' : escapeSequence))
    : json

/** Stores which placeholders in a message represent secrets, because a later process may not have those configured. */
function addPlaceholderList(json: string): string {
  const placeholders = findConfiguredPlaceholders(json)
  return placeholders.length > 0 ? `${json.slice(0, -1)},"placeholders":${JSON.stringify(placeholders)}}` : json
}

export function generateConversationName(): string {
  const timestamp = new Date().toISOString().replace(/[-:]/g, '').replace('T', '-').slice(0, 15)
  return `${timestamp}-${Math.random().toString(36).slice(2, 8)}`
}

/** Owns a conversation's state. Every change writes an event, applies it to `state` and notifies `listeners`. */
export class Conversation {
  readonly name: string
  readonly blobs: BlobStore
  readonly state: ConversationState
  readonly listeners = new Set<ChatEventListener>()
  /** Called after the first write to the journal. */
  onSaved?: () => void
  onClosed?: () => void
  private writer?: JournalWriter
  private releaseLock?: () => void
  /**
   * Events not written to a journal: all events of an unsaved conversation, otherwise those before the first message.
   */
  private pendingEvents: StoredEvent[] = []
  private eventCount: number

  constructor(name: string, blobs: BlobStore, events: StoredEvent[] = []) {
    this.name = name
    this.blobs = blobs
    this.state = reduceEvents(events)
    this.eventCount = events.length
    this.pendingEvents = [...events]
    for (const event of events) event.placeholders?.forEach(registerPlaceholder)
  }

  /** Opens or creates the conversation `name`. Unless `shouldSave`, no lock is acquired and changes stay in memory. */
  static async open(name: string, blobs: BlobStore, shouldSave: boolean, omitsRows = false): Promise<Conversation> {
    // Validates `name` before it is used in the path of a lock file.
    getJournalPath(name)
    const releaseLock = shouldSave ? await acquireLock(name, `The conversation ${name}`) : undefined
    try {
      const contents = readJournal(name, blobs, shouldSave || omitsRows)
      const conversation = new Conversation(name, blobs, contents.events)
      conversation.eventCount = contents.eventCount
      if (!shouldSave) return conversation
      conversation.writer = new JournalWriter(name, contents)
      conversation.releaseLock = releaseLock
      conversation.pendingEvents = []
      return conversation
    } catch (error) {
      releaseLock?.()
      throw error
    }
  }

  get isSaved(): boolean {
    return this.writer !== undefined
  }

  /** The current event count, which is the `N` of `/fork @N`. */
  get position(): number {
    return this.eventCount
  }

  recordStart(origin: ConversationOrigin): void {
    if (this.eventCount === 0) this.record({ type: 'start', version: JOURNAL_VERSION, ...origin })
  }

  /** Sets the title for conversation lists. Has no effect once the `start` event is written. */
  setTitle(text: string): void {
    const [startEvent] = this.pendingEvents
    if (startEvent?.type === 'start') startEvent.title ??= text.slice(0, 400).replace(/\s+/g, ' ').trim().slice(0, 80)
  }

  record(inputEvent: StoredEvent): void {
    if (this.writer && !this.releaseLock)
      throw createUsageError(`Conversation "${this.name}" is closed. Open it again.`)
    const timestampedEvent = { ...inputEvent, at: inputEvent.at ?? Date.now() }
    const rawJson = JSON.stringify(timestampedEvent)
    const maskedJson = replaceLoneSurrogates(maskJson(rawJson))
    const json = inputEvent.type === 'append' ? addPlaceholderList(maskedJson) : maskedJson
    // A `set` event is always parsed from its JSON, so that the state equals what a later process reads.
    const event: StoredEvent = json === rawJson && inputEvent.type !== 'set' ? timestampedEvent : JSON.parse(json)
    // The journal file is not created until the first message.
    const isPreamble = event.type === 'start' || (event.type === 'set' && event.reason === 'start')
    if (this.writer && !isPreamble) {
      const precedesEffect = event.type === 'file.start' || ('effects' in event && Boolean(event.effects))
      this.write([toJournalLine(json, this.blobs)], precedesEffect)
    } else this.pendingEvents.push(event)
    this.eventCount++
    applyEvent(this.state, event)
    this.notifyListeners(event)
  }

  /** Appends the events of another conversation, as for a fork. */
  importEvents(events: StoredEvent[]): void {
    this.pendingEvents = [...this.pendingEvents, ...events]
    this.applyStoredEvents(events)
    this.flush()
  }

  private applyStoredEvents(events: StoredEvent[]): void {
    for (const event of events) {
      event.placeholders?.forEach(registerPlaceholder)
      applyEvent(this.state, event)
    }
    this.eventCount += events.length
  }

  /** Writes the pending events, even if the conversation has no message yet. See `JournalWriter.append`. */
  flush(shouldSync = false): void {
    this.write([], shouldSync)
  }

  private write(lines: string[], shouldSync: boolean): void {
    if (!this.writer) return
    const pendingLines = this.pendingEvents.map((pendingEvent) =>
      toJournalLine(maskJson(JSON.stringify(pendingEvent)), this.blobs),
    )
    this.writer.append([...pendingLines, ...lines], shouldSync)
    this.pendingEvents = []
    this.onSaved?.()
    this.onSaved = undefined
  }

  /** Notifies the listeners of `event` without storing it. */
  emit(event: ChatEvent): void {
    if (this.listeners.size > 0) this.notifyListeners(JSON.parse(maskJson(JSON.stringify(event))))
  }

  private notifyListeners(event: ChatEvent): void {
    for (const listener of this.listeners) listener(event)
  }

  /** Returns all stored events. They are read from the journal, so that a long run does not retain them in memory. */
  readHistory(): StoredEvent[] {
    return [...(this.writer ? readJournal(this.name, this.blobs).events : []), ...this.pendingEvents]
  }

  /** Returns whether another process requested a pause since the last call, and clears the request. */
  consumePauseRequest(): boolean {
    if (!this.writer || !existsSync(getPauseFilePath(this.name))) return false
    rmSync(getPauseFilePath(this.name), { force: true })
    return true
  }

  /** Lets other processes write until `lock` is called. A conversation without a journal stays locked. */
  unlock(): void {
    if (this.pendingEvents.length > 0) return
    this.writer?.close()
    this.releaseLock?.()
    this.releaseLock = undefined
  }

  /** Acquires the lock again, and applies the events that other processes stored. Returns whether there were any. */
  async lock(): Promise<boolean> {
    if (!this.writer || this.releaseLock) return false
    const releaseLock = await acquireLock(this.name, `The conversation ${this.name}`)
    try {
      const contents = readJournal(this.name, this.blobs)
      if (contents.events.length < this.eventCount)
        throw new Failure('usage', `Conversation "${this.name}" was deleted. Start a new one.`, { reason: 'missing' })
      const newEvents = contents.events.slice(this.eventCount)
      this.applyStoredEvents(newEvents)
      this.writer = new JournalWriter(this.name, contents)
      this.releaseLock = releaseLock
      return newEvents.length > 0
    } catch (error) {
      releaseLock()
      throw error
    }
  }

  close(): void {
    this.writer?.close()
    this.releaseLock?.()
    this.releaseLock = undefined
    this.onClosed?.()
  }
}
