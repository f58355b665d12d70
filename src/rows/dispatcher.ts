// Obtains the result of each row: from the journal, from an identical row, or from a request.
import type { RowJob } from './job.ts'
import type { RowSender } from './sender.ts'
import type { KeyedRow, RowResult, Unit } from './types.ts'
import { PackBuilder } from './units.ts'

/** Time for which an incomplete pack waits for more input. */
const PACK_DELAY_MS = 1000
/** Bounds the answers retained for identical rows, since the input may be endless. The oldest are evicted first. */
const MAX_CACHE_SIZE = 16 * 1024 * 1024
const CACHE_ENTRY_OVERHEAD = 100

export class RowDispatcher {
  readonly #job: RowJob
  readonly #sender: RowSender
  readonly #signal: AbortSignal
  readonly #packBuilder: PackBuilder
  readonly #resolvers = new Map<KeyedRow, (result: RowResult) => void>()
  readonly #activeRequests = new Set<Promise<void>>()
  /** With `job.deduplicates`, the pending results and the JSON text of recent answers, by key. */
  readonly #pendingResults = new Map<string, Promise<RowResult>>()
  readonly #answerCache = new Map<string, string>()
  #cacheSize = 0
  #packTimer?: NodeJS.Timeout
  #isInputPaused = false

  constructor(job: RowJob, sender: RowSender, signal: AbortSignal) {
    this.#job = job
    this.#sender = sender
    this.#signal = signal
    this.#packBuilder = new PackBuilder(job)
  }

  dispatch(row: KeyedRow): RowResult | Promise<RowResult> {
    const json = this.#answerCache.get(row.key)
    const knownResult = json === undefined ? (this.#pendingResults.get(row.key) ?? this.#job.findResult(row)) : { json }
    if (knownResult) return knownResult
    const { promise, resolve } = Promise.withResolvers<RowResult>()
    this.#resolvers.set(row, resolve)
    if (this.#job.deduplicates) this.#pendingResults.set(row.key, promise)
    this.#sendUnits(this.#packBuilder.add(row))
    return promise
  }

  /** While the input is paused, an incomplete pack waits for the requests in flight, whose results resume the input. */
  setInputPaused(isPaused: boolean): void {
    this.#isInputPaused = isPaused
    this.#stopPackTimer()
    this.#sendUnits(isPaused && this.#activeRequests.size === 0 ? this.#packBuilder.flush() : [])
  }

  /** Sends the incomplete pack. */
  flush(): void {
    this.#sendUnits(this.#packBuilder.flush())
  }

  async waitUntilIdle(): Promise<void> {
    await Promise.all(this.#activeRequests)
  }

  #stopPackTimer(): void {
    clearTimeout(this.#packTimer)
    this.#packTimer = undefined
  }

  #sendUnits(units: Unit[]): void {
    for (const unit of units) {
      const request = this.#sender.send(unit, this.#signal).then((results) => {
        this.#activeRequests.delete(request)
        for (const [index, row] of unit.entries()) this.#settleRow(row, results[index] as RowResult)
        // The delay lets the delivered results resume the input first.
        if (this.#isInputPaused) setImmediate(() => this.#isInputPaused && this.setInputPaused(true))
      })
      this.#activeRequests.add(request)
    }
    if (units.length > 0) this.#stopPackTimer()
    if (!this.#packBuilder.isEmpty && !this.#isInputPaused)
      this.#packTimer ??= setTimeout(() => this.flush(), PACK_DELAY_MS)
  }

  #settleRow(row: KeyedRow, result: RowResult): void {
    this.#resolvers.get(row)?.(result)
    this.#resolvers.delete(row)
    if (!this.#pendingResults.delete(row.key) || 'error' in result) return
    this.#answerCache.set(row.key, result.json)
    this.#cacheSize += result.json.length + CACHE_ENTRY_OVERHEAD
    if (this.#cacheSize <= MAX_CACHE_SIZE) return
    for (const [key, json] of this.#answerCache) {
      this.#answerCache.delete(key)
      this.#cacheSize -= json.length + CACHE_ENTRY_OVERHEAD
      if (this.#cacheSize < MAX_CACHE_SIZE * 0.9) return
    }
  }
}
