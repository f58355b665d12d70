// Runs a job on a stream of rows, and yields the results in input order.
import { setMaxListeners } from 'node:events'
import { assertCostLimitEnforceable } from '../agent/inference/cost-limit.ts'
import { composeMessage } from '../agent/request/message.ts'
import { type Attachment, STDIN_NAME } from '../conversation/attachments.ts'
import { hasBatchState } from '../conversation/session-index.ts'
import { RowDispatcher } from './dispatcher.ts'
import { FailureStreak, isFatalResult } from './failure-streak.ts'
import type { RowJob } from './job.ts'
import { DEFAULT_CONCURRENCY, RowSender } from './sender.ts'
import type { KeyedRow, RowResult, RowSource } from './types.ts'
import { tryLoadRow } from './units.ts'

/** Limits on rows read but not yet yielded. They bound memory use and let other rows proceed past a slow row. */
const READ_AHEAD_LIMITS = { rows: 512, rowsPerRequest: 16, packsPerRequest: 2, bytes: 16 * 1024 * 1024 }

export interface CompletedRow<Source> {
  source: Source
  /** Undefined if the row needed no request or could not be loaded. */
  attachment?: Attachment
  result: RowResult
}

type PendingRow<Source> = Omit<CompletedRow<Source>, 'result'> & { result: RowResult | Promise<RowResult> }

/** Returns the result of a row that is answered elsewhere, such as in a batch. */
type ResultSource = (key: string) => Promise<RowResult>

/** Reads and dispatches rows in the background, up to READ_AHEAD_LIMITS. */
class RowReader<Source extends RowSource> {
  failure?: { error: unknown }
  readonly #job: RowJob
  readonly #dispatcher: RowDispatcher
  readonly #resultSource?: ResultSource
  readonly #maxRowCount: number
  readonly #rows: PendingRow<Source>[] = []
  #byteCount = 0
  #isDone = false
  #change = Promise.withResolvers<void>()

  constructor(
    job: RowJob,
    dispatcher: RowDispatcher,
    maxConcurrency: number,
    signal: AbortSignal,
    resultSource?: ResultSource,
  ) {
    const { rows, rowsPerRequest, packsPerRequest } = READ_AHEAD_LIMITS
    this.#job = job
    this.#dispatcher = dispatcher
    this.#resultSource = resultSource
    this.#maxRowCount = Math.max(rows, maxConcurrency * Math.max(rowsPerRequest, packsPerRequest * job.packSize))
    signal.addEventListener('abort', () => this.#finish())
  }

  async read(sources: AsyncIterable<Source> | Iterable<Source>): Promise<void> {
    try {
      for await (const source of sources) {
        if (this.#isDone || this.#job.stopError) break
        const row = await this.#dispatchRow(source)
        this.#rows.push(row)
        this.#byteCount += row.attachment?.bytes ?? 0
        this.#notifyChange()
        if (!this.#isFull()) continue
        this.#dispatcher.setInputPaused(true)
        while (this.#isFull() && !this.#isDone) await this.#change.promise
        this.#dispatcher.setInputPaused(false)
      }
    } catch (error) {
      this.failure = { error }
    }
    this.#finish()
  }

  /** Returns the oldest row once it has a result, or undefined if no row will follow. */
  async takeRow(): Promise<CompletedRow<Source> | undefined> {
    while (this.#rows.length === 0 && !this.#isDone && !this.#job.stopError) await this.#change.promise
    const [row] = this.#rows
    if (!row) return undefined
    const result = await row.result
    this.#rows.shift()
    this.#byteCount -= row.attachment?.bytes ?? 0
    this.#notifyChange()
    return { ...row, result: row.attachment ? this.#job.addModel(result) : result }
  }

  #isFull(): boolean {
    const exceedsBytes = this.#byteCount > READ_AHEAD_LIMITS.bytes
    const minRowCount = this.#job.options.concurrency ?? DEFAULT_CONCURRENCY
    return this.#rows.length >= (exceedsBytes ? minRowCount : this.#maxRowCount)
  }

  #notifyChange(): void {
    this.#change.resolve()
    this.#change = Promise.withResolvers()
  }

  #finish(): void {
    this.#isDone = true
    this.#dispatcher.flush()
    this.#notifyChange()
  }

  async #dispatchRow(source: Source): Promise<PendingRow<Source>> {
    try {
      const attachment = await source.loadAttachment()
      return {
        source,
        attachment,
        result: attachment ? this.#getResult(source, this.#job.addKey(attachment)) : { json: '""' },
      }
    } catch (error) {
      return { source, result: { error } }
    }
  }

  #getResult(source: Source, row: KeyedRow): RowResult | Promise<RowResult> {
    const job = this.#job
    if (this.#resultSource) return job.findResult(row) ?? this.#resultSource(row.key)
    const result = this.#dispatcher.dispatch(row)
    if (!(result instanceof Promise) || !job.mayHaveEffects || row.attachment.name === STDIN_NAME) return result
    // A row may modify its own file, so its answer is also stored for the content that a rerun will read.
    return result.then(async (settledResult) => {
      const key = (await tryLoadRow(job, source))?.key
      if (key && key !== row.key) job.storeResults([key], [settledResult])
      return settledResult
    })
  }
}

/** Throws an error that stops the job, after the results that precede it. A row's own error is yielded. */
export async function* runRows<Source extends RowSource>(
  job: RowJob,
  sources: AsyncIterable<Source> | Iterable<Source>,
  cancelSignal: AbortSignal,
  resultSource?: ResultSource,
): AsyncGenerator<CompletedRow<Source>> {
  // Fail early on errors common to all rows: an unknown price with a cost limit, or oversized attachments.
  assertCostLimitEnforceable(job.template)
  composeMessage(job.template, { ...job.prompt, whole: true })
  const { name, isSaved } = job.session.conversation
  if (!resultSource && isSaved && hasBatchState(name))
    (await import('./batch/records.ts')).assertNoOpenBatch(name, job.id)
  job.start()
  job.store.refresh()
  const controller = new AbortController()
  const signal = AbortSignal.any([cancelSignal, controller.signal])
  setMaxListeners(0, signal)
  using sender = new RowSender(job)
  const dispatcher = new RowDispatcher(job, sender, signal)
  const reader = new RowReader<Source>(job, dispatcher, sender.maxConcurrency, signal, resultSource)
  const streak = new FailureStreak()
  /** Rows whose error may concern the job. They are yielded only before a later row, to keep the output aligned. */
  const deferredRows: CompletedRow<Source>[] = []
  try {
    signal.throwIfAborted()
    void reader.read(sources)
    for (let row = await reader.takeRow(); row; row = await reader.takeRow()) {
      const { result } = row
      if ('error' in result) signal.throwIfAborted()
      const isUnsent = 'error' in result && job.stopError !== undefined && result.error === job.stopError
      const streakError = row.attachment && !isUnsent && !resultSource ? streak.add(result) : undefined
      if (streakError) throw streakError
      deferredRows.push(row)
      if (!isUnsent && !isFatalResult(result)) yield* deferredRows.splice(0)
    }
    signal.throwIfAborted()
    if (job.stopError) throw job.stopError
    const lastResult = deferredRows.at(-1)?.result
    if (lastResult && 'error' in lastResult && !streak.hasAnswer) throw lastResult.error
    yield* deferredRows
    if (reader.failure) throw reader.failure.error
  } finally {
    controller.abort()
    await dispatcher.waitUntilIdle()
  }
}
