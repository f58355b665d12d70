// Sends units directly to the provider. Each request is a separate in-memory conversation.
import pLimit, { type LimitFunction } from 'p-limit'
import { CostLimitError } from '../agent/cost-tracker.ts'
import { IncompleteAnswerError } from '../agent/incomplete-answer.ts'
import { runTurn } from '../agent/run-turn.ts'
import type { Session } from '../agent/session.ts'
import type { ChatEvent } from '../conversation/events.ts'
import { UsageLedger } from '../conversation/ledger.ts'
import { Failure } from '../lib/errors.ts'
import { fitConcurrencyToFileLimit } from '../lib/process/descriptors.ts'
import { ProviderFailure } from '../protocols/errors.ts'
import type { Endpoint } from '../protocols/types.ts'
import { vendors } from '../providers/vendors.ts'
import { getSourceKey } from './identity.ts'
import { createEffectsError, type RowJob } from './job.ts'
import { AdaptivePacer } from './pacer.ts'
import type { RowResult, Unit } from './types.ts'

export const DEFAULT_CONCURRENCY = 4
const HOSTED_CONCURRENCY = 64
/** Added to the concurrency after each successful request, which quadruples it in each round trip. */
const CONCURRENCY_STEP = 3
/** A job lasts longer than a single request, so it outlasts longer outages. */
const ROW_RETRY_COUNT = 6
/** A connection and an open file, plus the pipes of a command. */
const DESCRIPTORS_PER_ROW = { default: 2, withEffects: 6 }
const WARNING_INTERVAL_MS = 2000
const MAX_NOTICES = 10
/** The minimum prefix length that providers cache. */
const MIN_CACHEABLE_TOKENS = 1024

export function canShareCache(job: RowJob): boolean {
  const { setup, endpoint } = job.template
  const isCacheLikely = setup.marker !== undefined || endpoint.vendor !== undefined || job.prompt.attachments?.length
  return Boolean(isCacheLikely) && job.estimateSharedTokens() >= MIN_CACHEABLE_TOKENS
}

/** Requests in flight can exceed a cost limit, and side effects can conflict, so those jobs keep the default. */
function getMaxConcurrency({ options, template, mayHaveEffects }: RowJob): number {
  const isHosted = vendors[template.endpoint.vendor ?? '']?.keyVariable !== undefined
  const mayRampUp = isHosted && !mayHaveEffects && template.costTracker.limitUsd === undefined
  return options.concurrency ?? (mayRampUp ? HOSTED_CONCURRENCY : DEFAULT_CONCURRENCY)
}

/** A 403 that names no quota is excluded, because a firewall may return it for the content of one row. */
const isAccountError = (error: unknown): error is ProviderFailure =>
  error instanceof ProviderFailure &&
  error.isFatal &&
  (error.category === 'quota' || (error.category === 'key' && error.status !== 403))

/** Whether a smaller pack may succeed: the request exceeded the context window, or the reply the output limit. */
const isSizeError = (error: unknown): boolean =>
  error instanceof IncompleteAnswerError ||
  (error instanceof ProviderFailure
    ? error.category === 'overflow'
    : error instanceof Failure && error.kind === 'usage')

export class RowSender implements Disposable {
  readonly maxConcurrency: number
  readonly #job: RowJob
  readonly #limitConcurrency: LimitFunction
  readonly #ledger?: UsageLedger
  readonly #waitsForCache: boolean
  readonly #cleanup = new DisposableStack()
  readonly #reportedNotices = new Set<string>()
  /** Resolves when the first response starts. The prompt cache is not readable by other requests until then. */
  #firstReply?: PromiseWithResolvers<void>
  #hasSucceeded = false
  #lastWarningTime = 0

  constructor(job: RowJob) {
    const { session, template, options, fallbacks } = job
    this.#job = job
    const descriptorsPerRow = job.mayHaveEffects ? DESCRIPTORS_PER_ROW.withEffects : DESCRIPTORS_PER_ROW.default
    this.maxConcurrency = fitConcurrencyToFileLimit(getMaxConcurrency(job), descriptorsPerRow)
    if (this.maxConcurrency < (options.concurrency ?? 0)) {
      session.emitNotice(
        `Running ${this.maxConcurrency} rows at a time instead of ${options.concurrency}, because of the limit on open files (ulimit -n).`,
      )
    }
    this.#limitConcurrency = pLimit(Math.min(this.maxConcurrency, options.concurrency ?? DEFAULT_CONCURRENCY))
    this.#ledger = options.recordsUsage ? new UsageLedger((message) => session.emitNotice(message)) : undefined
    this.#waitsForCache = canShareCache(job)
    for (const endpoint of new Set([template, ...fallbacks].map(({ endpoint }) => endpoint))) this.#addPacer(endpoint)
    this.#cleanup.defer(() => this.#ledger?.flush())
  }

  #addPacer(endpoint: Endpoint): void {
    const { retries, pacer } = endpoint
    if (!endpoint.fallback) endpoint.retries ??= ROW_RETRY_COUNT
    endpoint.pacer = new AdaptivePacer(endpoint.retries ?? ROW_RETRY_COUNT, ({ message }) => {
      if (!this.#reportedNotices.has('rate')) this.#job.session.emitNotice(`${message} Slowing down to the rate limit.`)
      this.#reportedNotices.add('rate')
    })
    this.#cleanup.defer(() => void Object.assign(endpoint, { retries, pacer }))
  }

  [Symbol.dispose](): void {
    this.#cleanup.dispose()
  }

  /** Stores and returns one result per row. A row that its pack leaves unanswered is sent again. Never throws. */
  async send(unit: Unit, signal: AbortSignal): Promise<RowResult[]> {
    let effects: string | undefined
    const recordEffects = (description: string): void => {
      for (const { key, attachment } of unit)
        this.#job.record({ type: 'row', key, source: getSourceKey(attachment), effects: description })
      effects = description
    }
    const results = await this.#limitConcurrency(() =>
      this.#sendOnce(unit, signal, recordEffects).catch((error) => this.#failRows(unit, error)),
    )
    if (unit.length === 1 || signal.aborted || this.#job.stopError) return results
    if (effects !== undefined) {
      const error = createEffectsError(effects, true)
      return results.map((result) => ('json' in result ? result : { error }))
    }
    if (unit.length > 2 && results.every((result) => 'error' in result && isSizeError(result.error))) {
      const halves = [unit.slice(0, unit.length >> 1), unit.slice(unit.length >> 1)]
      return (await Promise.all(halves.map((half) => this.send(half, signal)))).flat()
    }
    const retries = results.map((result, index) =>
      'json' in result ? [result] : this.send(unit.slice(index, index + 1), signal),
    )
    return (await Promise.all(retries)).flat()
  }

  #failRows(unit: Unit, error: unknown): RowResult[] {
    if (error instanceof CostLimitError || (isAccountError(error) && !this.#hasSucceeded)) this.#job.stopError ??= error
    return unit.map(() => ({ error }))
  }

  async #sendOnce(unit: Unit, signal: AbortSignal, recordEffects: (description: string) => void): Promise<RowResult[]> {
    const job = this.#job
    if (this.#firstReply) await this.#firstReply.promise
    signal.throwIfAborted()
    if (job.stopError) throw job.stopError
    const keys = unit.map(({ key }) => key)
    const rowSession = job.createSession()
    rowSession.conversation.listeners.add((event) => {
      // `tool.start` is emitted before the call runs, so the record precedes any side effect.
      if (event.type === 'tool.start' && event.effects) recordEffects(`${event.name} ${event.summary ?? ''}`.trim())
      job.recordChange(event, keys[0] ?? '')
      this.#handleEvent(event)
    })
    if (this.#waitsForCache && !this.#firstReply) this.#watchFirstReply(rowSession)
    const { text, value, usage, sources } = await runTurn(
      rowSession,
      job.createPrompt(unit),
      signal,
      job.createShape(keys),
    ).finally(() => this.#firstReply?.resolve())
    const model = rowSession.qualifiedModel === job.event.model ? undefined : rowSession.qualifiedModel
    const results = (value ?? [{ json: JSON.stringify(text) }]).map((result) => ({ ...result, model, sources }))
    job.storeResults(keys, results, usage)
    this.#hasSucceeded = true
    const limit = this.#limitConcurrency
    if (limit.concurrency < this.maxConcurrency)
      limit.concurrency = Math.min(this.maxConcurrency, limit.concurrency + CONCURRENCY_STEP)
    return results
  }

  #watchFirstReply(rowSession: Session): void {
    this.#firstReply = Promise.withResolvers()
    // With a cost limit, the other rows also need the first response's token counts to estimate their cost.
    const resolvesOnFirstDelta = rowSession.costTracker.limitUsd === undefined
    rowSession.conversation.listeners.add((event) => {
      const hasReplied = event.type === 'append' && event.role === 'assistant'
      if (hasReplied || (event.type === 'delta' && resolvesOnFirstDelta)) this.#firstReply?.resolve()
    })
  }

  #handleEvent(event: ChatEvent): void {
    if (event.type === 'retry' || event.type === 'notice') this.#warnThrottled(event.type, event.message)
    if (event.type !== 'turn.end' || Object.keys(event.usage).length === 0) return
    this.#job.options.onUsage?.(event.usage)
    const isInJournal = this.#job.session.conversation.isSaved && event.outcome === 'done' && !event.agent
    if (!isInJournal) this.#ledger?.add(event.model, event.usage)
  }

  /** Throttles warnings, because an outage or a request repair affects every row. */
  #warnThrottled(type: 'retry' | 'notice', message: string): void {
    const isThrottled = Date.now() - this.#lastWarningTime < WARNING_INTERVAL_MS
    // The first MAX_NOTICES distinct notices bypass the throttle, because each may report a different change.
    const bypassesThrottle = type === 'notice' && this.#reportedNotices.size < MAX_NOTICES
    if (this.#reportedNotices.has(message) || (isThrottled && !bypassesThrottle)) return
    if (bypassesThrottle) this.#reportedNotices.add(message)
    this.#lastWarningTime = Date.now()
    this.#job.session.emitNotice(message)
  }
}
