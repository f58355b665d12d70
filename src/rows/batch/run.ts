// Answers a job's rows through a batch API, in rounds: submit the unanswered rows, wait, and collect the results.
import { setImmediate as yieldToEventLoop } from 'node:timers/promises'
import { assertCostLimitEnforceable } from '../../agent/inference/cost-limit.ts'
import type { Session } from '../../agent/session.ts'
import { type ChatEvent, getEventUsage } from '../../conversation/events.ts'
import { createUsageError, type Failure } from '../../lib/errors.ts'
import { ProviderFailure } from '../../protocols/errors.ts'
import { BatchClient } from '../../providers/batch-api/client.ts'
import { BATCH_CACHE_TTL } from '../estimate.ts'
import { FailureStreak } from '../failure-streak.ts'
import type { RowJob } from '../job.ts'
import { type CompletedRow, runRows } from '../run-rows.ts'
import { canShareCache, RowSender } from '../sender.ts'
import type { RowResult, RowSource, Unit } from '../types.ts'
import { iteratePendingUnits } from '../units.ts'
import { BatchBudget, measureRequest, type RequestTotals } from './budget.ts'
import { PendingBatch } from './pending-batch.ts'
import { BatchQueue } from './queue.ts'
import { RetryPolicy } from './retry-policy.ts'

/** From this many requests, one direct request is a negligible price for finding an invalid setting at once. */
const MIN_REQUESTS_FOR_PROBE = 100
/** The smallest pack. It has the same prefix as any other, and the fewest rows at the full price. */
const PROBE_ROW_COUNT = 2
const REQUESTS_PER_YIELD = 64

export interface BatchRunOptions {
  signal: AbortSignal
  /** Reads the input from its start. Called several times. */
  readRows(): AsyncIterable<RowSource>
  onStatus(status: string): void
}

export class BatchRun {
  readonly #job: RowJob
  readonly #options: BatchRunOptions
  readonly #client: BatchClient
  readonly #budget: BatchBudget
  readonly #retryPolicy: RetryPolicy
  readonly #queue: BatchQueue
  readonly #probeStreak = new FailureStreak()
  readonly #controller = new AbortController()
  #change = Promise.withResolvers<void>()
  #hasCheckedApi = false
  #hasProbed = false
  #isDone = false

  /** Throws if the job cannot use a batch API. Sends nothing. */
  constructor(job: RowJob, options: BatchRunOptions) {
    const { onStatus } = options
    const signal = AbortSignal.any([options.signal, this.#controller.signal])
    const client = new BatchClient(job.template.endpoint, signal, (message) => job.session.emitNotice(message))
    if (job.hasTools) throw createUsageError('A row in a batch cannot call tools. Add -t none, or remove --batch.')
    const hook = job.template.listHooks().find(({ on }) => on === 'prompt')
    if (hook)
      throw createUsageError(
        `The ${hook.on} hook ${hook.name} cannot run on a row in a batch. Disable it, or remove --batch.`,
      )
    assertCostLimitEnforceable(job.template)
    job.setCacheTtl(BATCH_CACHE_TTL)
    const [budget, retryPolicy] = [new BatchBudget(job), new RetryPolicy(job)]
    this.#job = job
    this.#options = { ...options, signal }
    this.#client = client
    this.#budget = budget
    this.#retryPolicy = retryPolicy
    const onResults = (): void => this.#notifyChange()
    this.#queue = new BatchQueue({ job, client, budget, retryPolicy, signal, onStatus, onResults })
  }

  get hasOpenBatches(): boolean {
    return !this.#queue.isEmpty
  }

  /** Runs the batches, and yields the results of `sources` in input order. Open batches outlast an early return. */
  async *runRows<Source extends RowSource>(sources: AsyncIterable<Source>): AsyncGenerator<CompletedRow<Source>> {
    const runPromise = this.#runRounds()
    try {
      yield* runRows(this.#job, sources, this.#options.signal, (key) => this.#waitForResult(key))
      await runPromise
      if (this.#job.stopError) throw this.#job.stopError
    } finally {
      this.#controller.abort()
      await runPromise
    }
  }

  /** Never rejects. An error is stored in `job.stopError`. */
  async #runRounds(): Promise<void> {
    try {
      this.#job.start()
      await this.#queue.poll()
      while ((await this.#submitRound()) || !this.#queue.isEmpty) await this.#queue.waitUntilEmpty()
    } catch (error) {
      this.#job.stopError ??= error as Failure
    }
    this.#isDone = true
    this.#notifyChange()
  }

  /** Resolves once the row `key` is stored or has failed. */
  async #waitForResult(key: string): Promise<RowResult> {
    for (const job = this.#job; ; await this.#change.promise) {
      const answer = job.getAnswer(job.store.find(key))
      if (answer) return answer
      if (job.failures.has(key)) return { error: job.failures.get(key) }
      if (this.#isDone) return { error: job.stopError ?? createUsageError('The file changed while its batch ran.') }
    }
  }

  #notifyChange(): void {
    try {
      this.#job.store.refresh()
    } finally {
      this.#change.resolve()
      this.#change = Promise.withResolvers()
    }
  }

  /** Yields the units that are neither answered nor in an open batch. */
  async *#iterateUnits(isDirect = false): AsyncGenerator<Unit> {
    const { unpackedKeys, directKeys } = this.#retryPolicy
    const openKeys = this.#queue.readOpenKeys()
    const isSkipped = (key: string): boolean => openKeys.has(key) || directKeys.has(key) !== isDirect
    let unitCount = 0
    for await (const unit of iteratePendingUnits(
      this.#job,
      this.#options.readRows(),
      (key) => unpackedKeys.has(key),
      isSkipped,
    )) {
      if (++unitCount % REQUESTS_PER_YIELD === 0) await yieldToEventLoop()
      this.#options.signal.throwIfAborted()
      yield unit
    }
  }

  /** A row whose request cannot be built, for example because of its size, fails. A pack is split for the next round. */
  async #createRequest(unit: Unit): Promise<Session | undefined> {
    try {
      return await this.#job.createRequest(unit, this.#options.signal)
    } catch (error) {
      for (const { key } of unit) {
        if (unit.length > 1) this.#retryPolicy.unpackedKeys.add(key)
        else this.#retryPolicy.failRow(key, error)
      }
      return undefined
    }
  }

  /** Returns false if no row was waiting to be sent. */
  async #submitRound(): Promise<boolean> {
    const budget = this.#budget
    await this.#correctInvalidAnswers()
    const totals: RequestTotals = { requestCount: 0, rowCount: 0, inputTokens: 0 }
    let firstUnit: Unit | undefined
    for await (const unit of this.#iterateUnits()) {
      firstUnit ??= unit
      totals.requestCount++
      totals.rowCount += unit.length
      if (!budget.hasLimit && totals.requestCount >= MIN_REQUESTS_FOR_PROBE) break
      const request = budget.hasLimit && (await this.#createRequest(unit))
      if (request) totals.inputTokens += measureRequest(unit, request).inputTokens
    }
    if (!firstUnit) return false
    // The cost of open batches is unknown until they are collected.
    if (budget.hasLimit && !this.#queue.isEmpty) return true
    budget.assertWithinLimit(budget.estimateCost(totals, true), totals.requestCount)

    const { requestCount } = totals
    const benefitsFromProbe = budget.hasLimit || requestCount >= MIN_REQUESTS_FOR_PROBE || canShareCache(this.#job)
    const needsProbe = this.#retryPolicy.hasRejection || (!this.#hasProbed && requestCount > 1 && benefitsFromProbe)
    if (!this.#hasCheckedApi) await this.#client.getNewestBatch()
    this.#hasCheckedApi = true
    this.#retryPolicy.hasRejection = false
    // A cost estimate needs the output tokens of a full pack.
    if (needsProbe) await this.#sendProbe(budget.hasLimit ? firstUnit : firstUnit.slice(0, PROBE_ROW_COUNT))
    else await this.#submitBatches()
    return true
  }

  async #sendDirectly(sender: RowSender, unit: Unit): Promise<RowResult[]> {
    const results = await sender.send(unit, this.#options.signal)
    this.#options.signal.throwIfAborted()
    if (this.#job.stopError) throw this.#job.stopError
    return results
  }

  /** Sends one unit directly, which writes the prompt cache, finds the repairs and measures the tokens of a request. */
  async #sendProbe(unit: Unit): Promise<void> {
    const request = await this.#createRequest(unit)
    if (!request) return
    const { listeners } = this.#job.session.conversation
    const addSample = (event: ChatEvent): void => {
      const usage = getEventUsage(event)
      if (usage) this.#budget.addSample(usage, unit.length, measureRequest(unit, request).inputTokens)
    }
    using sender = new RowSender(this.#job)
    listeners.add(addSample)
    const results = await this.#sendDirectly(sender, unit).finally(() => listeners.delete(addSample))
    for (const [index, result] of results.entries()) {
      const jobError = this.#probeStreak.add(result)
      if (jobError) throw jobError
      if ('error' in result) this.#retryPolicy.failRow(unit[index]?.key ?? '', result.error)
      // A provider error may concern every row, so the next unit is also sent directly.
      this.#hasProbed ||= !('error' in result && result.error instanceof ProviderFailure)
    }
    this.#notifyChange()
  }

  async #correctInvalidAnswers(): Promise<void> {
    const { directKeys } = this.#retryPolicy
    if (directKeys.size === 0) return
    this.#options.onStatus(`Correcting invalid answers directly, at the full price: ${directKeys.size}`)
    using sender = new RowSender(this.#job)
    const correctRow = async (unit: Unit): Promise<void> => {
      const [result] = await this.#sendDirectly(sender, unit)
      if (result && 'error' in result) this.#retryPolicy.failRow(unit[0]?.key ?? '', result.error)
      this.#notifyChange()
    }
    const units = this.#iterateUnits(true)
    const runWorker = async (): Promise<void> => {
      for await (const unit of units) await correctRow(unit)
    }
    await Promise.all(Array.from({ length: sender.maxConcurrency }, runWorker))
    directKeys.clear()
  }

  /** Submits units until the input ends, the vendor's queue is full, or a batch could exceed the cost limit. */
  async #submitBatches(): Promise<void> {
    const [queue, budget] = [this.#queue, this.#budget]
    let batch = new PendingBatch(this.#client)
    let committedUsd = 0
    try {
      for await (const unit of this.#iterateUnits()) {
        const request = await this.#createRequest(unit)
        if (!request) continue
        const { api, provider } = request.setup
        if (api !== this.#job.template.setup.api)
          throw createUsageError(
            `The server requires the ${api} protocol. For --batch, set profiles.${provider}.api to ${api}.`,
          )
        // Cache hits in a batch are not guaranteed, so the limit must also hold without any.
        const costUsd = budget.hasLimit ? budget.estimateCost(measureRequest(unit, request), false) : 0
        if (committedUsd === 0) budget.assertWithinLimit(costUsd, 1)
        committedUsd += costUsd
        if (!budget.isWithinLimit(committedUsd)) break
        const keys = unit.map(({ key }) => key)
        const availableBytes = queue.maxQueuedBytes - queue.queuedBytes
        if (batch.tryAdd(keys, request.body, Math.min(queue.maxBatchBytes, availableBytes))) continue
        await queue.submit(batch)
        batch[Symbol.dispose]()
        batch = new PendingBatch(this.#client)
        await queue.poll()
        if (queue.isFull || availableBytes <= Math.min(queue.maxBatchBytes, this.#client.limits.maxBytes)) return
        batch.tryAdd(keys, request.body, 0)
      }
      if (!batch.isEmpty) await queue.submit(batch)
    } finally {
      batch[Symbol.dispose]()
    }
  }
}
