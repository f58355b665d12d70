// A job applies one prompt to many rows. It builds their requests, and stores and finds their results.

import { extractAnswerText } from '../agent/inference/completion.ts'
import { type Fallback, listFallbacks } from '../agent/inference/fallback.ts'
import { applyCachedRepairs } from '../agent/inference/repairs.ts'
import { BYTES_PER_TOKEN, discoverContextWindow, estimateContextTokens } from '../agent/request/token-estimate.ts'
import { getCallableTools } from '../agent/request/tool-selection.ts'
import { appendPrompt, type Shape } from '../agent/run-turn.ts'
import type { Session } from '../agent/session.ts'
import { recordInterruptedChanges } from '../agent/tool-calls/workspace-snapshots.ts'
import type { Attachment, Prompt } from '../conversation/attachments.ts'
import { BlobStore } from '../conversation/blob-store.ts'
import type { ChatEvent, EventOf, JobEvent, StoredEvent } from '../conversation/events.ts'
import { JournalFailure } from '../conversation/journal.ts'
import { Failure } from '../lib/errors.ts'
import { isObject } from '../lib/json/json.ts'
import { hasSearchTool } from '../protocols/search.ts'
import type { Reply, RequestBody, Usage } from '../protocols/types.ts'
import { LOCAL_PROVIDER } from '../providers/model-selection.ts'
import { createIdentityParts, getRowKey, getSourceKey, hashValue } from './identity.ts'
import { createPackAttachment, createPackShape } from './pack.ts'
import { createReleasedKeys, type ReleasedKeys } from './released-keys.ts'
import { RowStore } from './store.ts'
import { createRowSession, createSharedBody, createTemplate, refreshModel, refreshProfileFields } from './template.ts'
import type { JobOptions, KeyedRow, RowResult, Unit } from './types.ts'

const JOB_VERSION = 1
/**
 * At this ratio, prose uses a third of the free tokens, which allows an answer of equal length. Token-dense text,
 * such as digits and hashes, still fits.
 */
const BYTES_PER_FREE_TOKEN = 1.25
/** Model recall degrades with input length, regardless of the context window size. */
const MAX_INPUT_BYTES = 200_000
const TOKENS_PER_MEDIA_FILE = 1500

export const estimateAttachmentTokens = (attachment: Attachment): number =>
  'media' in attachment ? TOKENS_PER_MEDIA_FILE : attachment.bytes / BYTES_PER_TOKEN

export function createEffectsError(effects: string, hasUnknownOutcome: boolean): Failure {
  const cause = hasUnknownOutcome
    ? `A previous run of this row started "${effects}", with an unknown outcome. Verify its effects.`
    : `This row already ran "${effects}", before the job or the row changed.`
  return new Failure('incomplete', `${cause} To repeat it, run this row with another -s name.`)
}

const mayHaveEffects = (template: Session): boolean =>
  getCallableTools(template).some(
    ({ name, readOnly }) => !readOnly && (template.options.user || template.permissions.canRunUnattended(name)),
  )

export class RowJob {
  /** The open conversation. If it is saved, its journal stores the answers. */
  readonly session: Session
  /** The in-memory conversation from which every row starts. */
  readonly template: Session
  readonly prompt: Prompt
  readonly options: JobOptions
  readonly store: RowStore
  readonly mayHaveEffects: boolean
  /** Errors of rows that must not be sent in this run, by key. */
  readonly failures = new Map<string, unknown>()
  /** Once set, no request starts. Requests in flight are already billed, so they run to completion. */
  stopError?: Failure
  /** The event that `start` records. */
  readonly event: JobEvent
  /** The models that answer rows while the job's own is unavailable. */
  fallbacks: Fallback[] = []
  #sharedBody: RequestBody
  readonly #blobStore: BlobStore
  readonly #releasedKeys?: ReleasedKeys
  #hasStarted = false

  private constructor(
    session: Session,
    template: Session,
    prompt: Prompt,
    options: JobOptions,
    store: RowStore,
    event: JobEvent,
  ) {
    this.session = session
    this.template = template
    this.prompt = prompt
    this.options = options
    this.store = store
    this.event = event
    this.#blobStore = new BlobStore(false, session.conversation.blobs)
    this.mayHaveEffects = mayHaveEffects(template)
    this.#sharedBody = createSharedBody(template, prompt)
    if (store.releasedRequests.length > 0)
      this.#releasedKeys = createReleasedKeys(session, prompt, options.shape, store.releasedRequests, store.title)
  }

  static async open(session: Session, prompt: Prompt, options: JobOptions): Promise<RowJob> {
    const store = new RowStore(session.conversation)
    const lastJob = store.runs.at(-1)?.job
    if (session.conversation.isSaved) await recordInterruptedChanges(session)
    session.conversation.setTitle(prompt.text)
    const modelSpec = await refreshModel(session, options.requested.model, lastJob)
    await refreshProfileFields(session, options.requested.set, lastJob)
    const template = await createTemplate(session, options, store.startsWithJob)
    await discoverContextWindow(template, prompt)
    const parts = await createIdentityParts(session, template, prompt, options.shape, mayHaveEffects(template))
    const id = hashValue(parts)
    const job = new RowJob(session, template, prompt, options, store, {
      type: 'job',
      version: JOB_VERSION,
      id,
      parts,
      model: session.qualifiedModel,
      modelSpec,
      profileFields: session.endpoint.body,
      chunkBytes: lastJob?.id === id ? lastJob.chunkBytes : undefined,
    })
    job.fallbacks = await listFallbacks(template)
    job.#reportChanges()
    if (!job.canPack && (options.packSize ?? 1) > 1)
      session.emitNotice('Rows are sent one at a time, because the embedded model is inaccurate on packs.')
    return job
  }

  get id(): string {
    return this.event.id
  }
  /** The embedded model has no cost per request, and gives the rows of a pack one answer instead of one each. */
  get canPack(): boolean {
    return this.template.setup.provider !== LOCAL_PROVIDER
  }
  get packSize(): number {
    return this.canPack ? (this.options.packSize ?? 1) : 1
  }
  get deduplicates(): boolean {
    return this.options.deduplicates === true || (this.options.packSize ?? 1) > 1
  }
  get hasTools(): boolean {
    return getCallableTools(this.template).length > 0
  }

  /** Records the job, which also marks the conversation as used. Later calls have no effect. */
  start(): void {
    if (this.#hasStarted) return
    this.session.conversation.record(this.event)
    this.#hasStarted = true
  }

  hasAnswer(key: string): boolean {
    this.store.refresh()
    return this.getAnswer(this.store.find(key)) !== undefined
  }

  /** Returns the answer in `event`. One from a fallback is valid only while the profile names that fallback. */
  getAnswer(event?: EventOf<'row'>): RowResult | undefined {
    const { output: json, model, sources } = event ?? {}
    const isValidModel = !model || this.fallbacks.some((fallback) => fallback.model === model)
    return json !== undefined && isValidModel ? { json, model, sources } : undefined
  }

  /** Adds the job's model to an answer that no fallback gave, if the job has one. */
  addModel(result: RowResult): RowResult {
    return this.fallbacks.length > 0 && 'json' in result
      ? { ...result, model: result.model ?? this.event.model }
      : result
  }

  addKey(attachment: Attachment): KeyedRow {
    return { key: getRowKey(this.id, attachment), attachment }
  }

  /** Estimates the tokens of the prefix that all requests share. */
  estimateSharedTokens(source = this.template): number {
    const { attachments = [] } = this.prompt
    return attachments.reduce((sum, file) => sum + estimateAttachmentTokens(file), estimateContextTokens(source))
  }

  /** Returns the size of the text that fits in one request, or undefined if the context window is unknown. */
  getInputByteLimit(source = this.template): number | undefined {
    if (!source.contextWindow) return undefined
    const promptTokens = Buffer.byteLength(this.prompt.text) / BYTES_PER_TOKEN
    const freeTokens = source.contextWindow - this.estimateSharedTokens(source) - promptTokens
    return Math.floor(Math.min(MAX_INPUT_BYTES, freeTokens * BYTES_PER_FREE_TOKEN))
  }

  /** Returns the result of a row that must not be sent: its stored answer, or the reason as an error. */
  findResult({ key, attachment }: KeyedRow): RowResult | undefined {
    const { store } = this
    // A released row has no record of its instruction files, so it belongs to those of the first job that follows it.
    const hasFirstInstructions = (store.runs[0]?.job ?? this.event).parts.instructions === this.event.parts.instructions
    const releasedKeys = (hasFirstInstructions && this.#releasedKeys?.listKeys(attachment)) || []
    const [event] = [key, ...releasedKeys].flatMap((candidateKey) => store.find(candidateKey) ?? [])
    const answer = this.getAnswer(event)
    if (answer) return answer
    if (event?.effects) return { error: createEffectsError(event.effects, true) }
    if (this.failures.has(key)) return { error: this.failures.get(key) }
    if (!this.mayHaveEffects) return undefined
    const relatedKeys = [getSourceKey(attachment), ...(this.#releasedKeys?.listRelatedKeys(attachment) ?? [])]
    const effects = relatedKeys.map((relatedKey) => store.findEffects(relatedKey)).find(Boolean)
    return effects ? { error: createEffectsError(effects, false) } : undefined
  }

  /** Sets the TTL of the Anthropic cache breakpoints in all later requests. */
  setCacheTtl(ttl: string): void {
    const { template } = this
    if (!template.setup.marker) return
    const addTtl = (key: string, value: unknown): unknown =>
      key === 'cache_control' && isObject(value) && value.type === 'ephemeral' ? { ...value, ttl } : value
    const [body, setup] = JSON.parse(JSON.stringify([template.body, template.setup]), addTtl)
    template.setBody('mend', body, setup)
    this.#sharedBody = createSharedBody(template, this.prompt)
  }

  createSession(): Session {
    return createRowSession(this.template, this.#sharedBody, this.#blobStore)
  }

  createPrompt(unit: Unit): Prompt {
    const row = unit.length === 1 && unit[0] ? unit[0].attachment : createPackAttachment(unit)
    const sourceRows = unit.map(({ attachment }) => attachment)
    return { ...this.prompt, whole: true, row, sourceRows, attachments: [...(this.prompt.attachments ?? []), row] }
  }

  /** Returns the format of the reply to the rows `keys`. Its `parse` returns one result per key. */
  createShape(keys: string[]): Shape<RowResult[]> | undefined {
    const { shape } = this.options
    if (keys.length > 1) return createPackShape(keys, shape)
    return shape && { ...shape, parse: async (...args) => [{ json: await shape.parse(...args) }] }
  }

  /** Returns a conversation whose body is the request for `unit`. */
  async createRequest(unit: Unit, signal: AbortSignal): Promise<Session> {
    const rowSession = this.createSession()
    await appendPrompt(rowSession, this.createPrompt(unit), signal, this.createShape(unit.map(({ key }) => key)))
    applyCachedRepairs(rowSession)
    return rowSession
  }

  /** Validates and stores the reply to a request from `createRequest`. Returns the unanswered rows' errors, by key. */
  async acceptReply(keys: string[], reply: Reply): Promise<Map<string, unknown>> {
    const parseReply = async (): Promise<RowResult[]> => {
      const shape = this.createShape(keys)
      const search = hasSearchTool(this.template.body) ? await import('../agent/search/index.ts') : undefined
      const items = search && shape ? search.sliceAfterLastSearch(reply.items) : reply.items
      const text = extractAnswerText(this.template, { ...reply, items })
      const results = (await shape?.parse(text)) ?? [{ json: JSON.stringify(text) }]
      const sources = search?.parseSources(reply.items)
      return sources?.length ? results.map((result) => ({ ...result, sources })) : results
    }
    const results = await parseReply().catch((error): RowResult[] => keys.map(() => ({ error })))
    const newIndexes = [...keys.keys()].filter((index) => !this.hasAnswer(keys[index] as string))
    this.storeResults(
      newIndexes.map((index) => keys[index] as string),
      newIndexes.map((index) => results[index] as RowResult),
      newIndexes.length === keys.length ? reply.usage : undefined,
    )
    if (this.stopError instanceof JournalFailure) throw this.stopError
    return new Map(results.flatMap((result, index) => ('error' in result ? [[keys[index] ?? '', result.error]] : [])))
  }

  /** Stores the answers among `results`. The first event has the `usage` of the entire request. */
  storeResults(keys: string[], results: RowResult[], usage?: Usage): void {
    const events = results.flatMap((result, index): StoredEvent[] =>
      'json' in result
        ? [{ type: 'row', key: keys[index] ?? '', output: result.json, model: result.model, sources: result.sources }]
        : [],
    )
    if (usage) events[0] = { ...(events[0] ?? { type: 'usage', reason: 'discarded' }), usage } as StoredEvent
    try {
      for (const event of events) this.record(event)
    } catch (error) {
      // The answers are already billed, so they are still delivered.
      if (!(error instanceof JournalFailure)) throw error
    }
  }

  /** Copies a row's `event` to the open conversation if its /undo needs it. `rowKey` makes call IDs unique. */
  recordChange(event: ChatEvent, rowKey: string): void {
    const isChange =
      event.type.startsWith('file') || event.type === 'child' || (event.type === 'tool.start' && event.effects)
    if (!isChange || event.agent || !('id' in event) || !this.template.recordsChanges) return
    const change = { ...event, id: `${rowKey}:${event.id}` } as StoredEvent
    if (this.session.conversation.isSaved) this.record(change)
    else this.session.conversation.record(change)
  }

  /** Writes `event` to the journal, if there is one. A failure stops the job, because a rerun would be billed again. */
  record(event: StoredEvent): void {
    if (!this.session.conversation.isSaved) return
    try {
      this.start()
      this.session.conversation.record(event)
    } catch (error) {
      if (error instanceof JournalFailure) this.stopError ??= error
      throw error
    }
  }

  #reportChanges(): void {
    const { runs } = this.store
    const lastAnsweredJob = runs.findLast(({ answerCount }) => answerCount > 0)?.job
    const changedParts = Object.keys(this.event.parts).filter(
      (name) => lastAnsweredJob && lastAnsweredJob.parts[name] !== this.event.parts[name],
    )
    const rowCount = lastAnsweredJob
      ? runs.reduce((count, { job, answerCount }) => count + (job.id === lastAnsweredJob.id ? answerCount : 0), 0)
      : this.#releasedKeys?.invalidatedCount
    if (!rowCount || lastAnsweredJob?.id === this.id) return
    const subject = new Intl.ListFormat('en-GB').format(changedParts) || 'model or settings'
    this.session.emitNotice(
      `The ${subject} of the job "${this.session.name}" changed, which invalidates ${rowCount} stored ${rowCount === 1 ? 'row' : 'rows'}.`,
    )
  }
}
