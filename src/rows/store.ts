// An index of the rows in a conversation's journal. It contains byte offsets, so that no stored answer stays in memory.
import type { Conversation } from '../conversation/conversation.ts'
import type { EventOf, JobEvent, RequestSettings } from '../conversation/events.ts'
import { getJournalPath, iterateLines, parseJournalLine } from '../conversation/journal.ts'
import { applyEvent, reduceEvents } from '../conversation/reducer.ts'
import { attempt } from '../lib/errors.ts'
import { readPart } from '../lib/files/read.ts'

/** The request with which a release that recorded no `job` event stored `rowCount` answers. */
export interface ReleasedRequest {
  setup: RequestSettings
  /** The serialized body. */
  body: string
  rowCount: number
}

/** One run of a job. Its rows are on the lines from `lineIndex` to the next run. */
interface JobRun {
  job: JobEvent & { at?: number }
  lineIndex: number
  answerCount: number
}

export class RowStore {
  title?: string
  /** Whether a job or a row precedes the conversation's first message. */
  startsWithJob = false
  readonly runs: JobRun[] = []
  readonly releasedRequests: ReleasedRequest[] = []
  readonly #conversation: Conversation
  readonly #path: string
  /** The line index of each row's last event, by key. */
  readonly #lineIndexes = new Map<string, number>()
  /** The line index of each row's last side effect, by source key, or by key if the event has no source key. */
  readonly #effectLineIndexes = new Map<string, number>()
  /** The byte offset of each line, followed by the offset at which the next scan starts. */
  readonly #lineOffsets = [0]
  readonly #releasedState = reduceEvents([])
  #releasedRequest?: ReleasedRequest
  #hasMessage = false

  constructor(conversation: Conversation) {
    this.#conversation = conversation
    this.#path = getJournalPath(conversation.name)
    this.refresh()
  }

  /** Indexes the events written since the last call. Until then, `find` does not return them. */
  refresh(): void {
    const offsets = this.#lineOffsets
    for (const { text, endOffset } of iterateLines(this.#path, offsets.at(-1))) {
      // Opening the conversation validated every complete line, so only a blank or torn line is invalid.
      const event = attempt(() => parseJournalLine(text, this.#conversation.blobs))
      if (!event && text.trim()) return
      this.#hasMessage ||= event?.type === 'append'
      this.startsWithJob ||= !this.#hasMessage && (event?.type === 'job' || event?.type === 'row')
      if (event?.type === 'row') this.#indexRow(event, offsets.length - 1)
      else if (event?.type === 'job') this.runs.push({ job: event, lineIndex: offsets.length - 1, answerCount: 0 })
      else if (event?.type === 'job.undo') this.#forgetRun(event.startedAt)
      else if (event?.type === 'start') this.title = event.title
      else if (event && this.runs.length === 0) {
        applyEvent(this.#releasedState, event)
        this.#releasedRequest = undefined
      }
      offsets.push(endOffset)
    }
  }

  /** Returns the last event of the row with `key`: its output, or the start of a tool call with side effects. */
  find(key: string): EventOf<'row'> | undefined {
    return this.#readRow(this.#lineIndexes.get(key))
  }

  /** Returns the description of the row's last tool call with side effects. */
  findEffects(key: string): string | undefined {
    return this.#readRow(this.#effectLineIndexes.get(key))?.effects
  }

  #readRow(index?: number): EventOf<'row'> | undefined {
    if (index === undefined) return undefined
    const [startOffset = 0, endOffset = 0] = this.#lineOffsets.slice(index, index + 2)
    const line = readPart(this.#path, startOffset, endOffset - startOffset).toString()
    return parseJournalLine(line, this.#conversation.blobs) as EventOf<'row'>
  }

  /** /undo reverted the files that this run changed, so its rows count as not run. */
  #forgetRun(startTime?: number): void {
    const runIndex = this.runs.findLastIndex(({ job }) => job.at === startTime)
    const run = this.runs[runIndex]
    if (!run) return
    const endIndex = this.runs[runIndex + 1]?.lineIndex ?? Number.POSITIVE_INFINITY
    run.answerCount = 0
    for (const indexes of [this.#lineIndexes, this.#effectLineIndexes])
      for (const [key, index] of indexes) if (index > run.lineIndex && index < endIndex) indexes.delete(key)
  }

  #indexRow({ key, source, output, effects }: EventOf<'row'>, lineIndex: number): void {
    const isNewAnswer = output !== undefined && this.find(key)?.output === undefined
    this.#lineIndexes.set(key, lineIndex)
    if (effects) this.#effectLineIndexes.set(source ?? key, lineIndex)
    const run = this.runs.at(-1)
    const { setup, body } = this.#releasedState
    if (run && isNewAnswer) run.answerCount++
    if (run || !setup) return
    if (!this.#releasedRequest) {
      this.#releasedRequest = { setup, body: JSON.stringify(body), rowCount: 0 }
      this.releasedRequests.push(this.#releasedRequest)
    }
    if (isNewAnswer) this.#releasedRequest.rowCount++
  }
}
