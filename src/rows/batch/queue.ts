// A job's open batches: submits them, polls them, and collects their results.
import { setTimeout as sleep } from 'node:timers/promises'
import { messageOf } from '../../lib/errors.ts'
import { ProviderFailure } from '../../protocols/errors.ts'
import { type BatchClient, hasStatus, isRejection } from '../../providers/batch-api/client.ts'
import { exceedsQueueLimit, type RemoteBatch } from '../../providers/batch-api/dialects.ts'
import type { RowJob } from '../job.ts'
import type { BatchBudget } from './budget.ts'
import { ResultCollector } from './collect.ts'
import type { PendingBatch } from './pending-batch.ts'
import { type BatchRecord, BatchRecordStore, formatBatchCount, RECORD_VERSION } from './records.ts'
import type { RetryPolicy } from './retry-policy.ts'
import { TrackedBatch } from './tracked-batch.ts'

const POLL_INTERVAL_MS = { initial: 200, max: 30_000, factor: 1.5 }
/** Vendors delete results after 29 or 30 days. */
const RESULT_RETENTION_MS = 28 * 86_400_000

export interface QueueOptions {
  job: RowJob
  client: BatchClient
  budget: BatchBudget
  retryPolicy: RetryPolicy
  signal: AbortSignal
  onStatus(status: string): void
  /** Called when rows have been stored or have failed. */
  onResults(): void
}

interface OpenBatch {
  tracked: TrackedBatch
  finishedCount: number
  /** Whether this run saw the batch before it ended. */
  wasRunning: boolean
  /** The error of a create request whose outcome is unknown. */
  createError?: unknown
}

export class BatchQueue {
  /** Lowered when the server rejects a batch as too large. */
  maxBatchBytes = Number.POSITIVE_INFINITY
  /** The limit on all open batches together. Lowered when the account's queue is full. */
  maxQueuedBytes = Number.POSITIVE_INFINITY
  /** Whether the vendor rejected a batch for its size or for a full queue since the queue was last empty. */
  isFull = false
  readonly #options: QueueOptions
  readonly #store: BatchRecordStore
  readonly #openBatches = new Set<OpenBatch>()

  constructor(options: QueueOptions) {
    const { job } = options
    this.#options = options
    this.#store = new BatchRecordStore(job.session.name)
    const records = this.#store.listRecords()
    for (const record of records) if (record.jobId === job.id) this.#open(record)
    const otherCount = records.length - this.#openBatches.size
    if (otherCount === 0) return
    job.session.emitNotice(
      `${job.session.name} has ${formatBatchCount(otherCount, 'open')} of another prompt or model. Rerun that command to collect the results, or cancel with /delete.`,
    )
  }

  get isEmpty(): boolean {
    return this.#openBatches.size === 0
  }

  get queuedBytes(): number {
    return this.#sum(({ tracked }) => tracked.record.byteLength)
  }

  /** Returns the rows in open batches. Their keys stay on disk between uses, to bound memory. */
  readOpenKeys(): Set<string> {
    return new Set(this.#openBatches.values().flatMap((batch) => this.#readKeys(batch).flat()))
  }

  #readKeys({ tracked }: OpenBatch): string[][] {
    return this.#store.readKeys(tracked.record)
  }

  #sum(getValue: (batch: OpenBatch) => number): number {
    return this.#openBatches.values().reduce((sum, batch) => sum + getValue(batch), 0)
  }

  #open(record: BatchRecord): OpenBatch {
    const tracked = new TrackedBatch(record, this.#options.client, this.#store)
    const batch = { tracked, finishedCount: 0, wasRunning: false }
    this.#openBatches.add(batch)
    return batch
  }

  async #close(batch: OpenBatch, remoteBatch?: RemoteBatch): Promise<void> {
    const { job, signal, onResults } = this.#options
    this.#openBatches.delete(batch)
    onResults()
    await batch.tracked.remove(remoteBatch).catch((error) => {
      signal.throwIfAborted()
      job.session.emitNotice(`Cannot delete the files of a batch; the next run tries again. ${messageOf(error)}`)
    })
  }

  async submit({ token, data, keysByRequest }: PendingBatch): Promise<void> {
    const { job, signal, retryPolicy, onStatus } = this.#options
    const { provider, api } = job.template.setup
    const sizes = { requestCount: keysByRequest.length, byteLength: data.byteLength }
    const record: BatchRecord = { version: RECORD_VERSION, token, jobId: job.id, provider, api, ...sizes }
    this.#store.createRecord(record, keysByRequest)
    const batch = this.#open(record)
    onStatus(`Submitting ${record.requestCount} batch ${record.requestCount === 1 ? 'request' : 'requests'}`)
    try {
      await batch.tracked.submit(data)
      batch.wasRunning = true
    } catch (error) {
      signal.throwIfAborted()
      if (record.listedBy !== undefined) {
        if (!(error instanceof ProviderFailure)) throw error
        batch.createError = error
        return job.session.emitNotice(`${error.message} Checking whether the batch was created.`)
      }
      await this.#close(batch)
      if (hasStatus(error, 413) && record.requestCount === 1) retryPolicy.addRequestFailure(keysByRequest.flat(), error)
      else if (hasStatus(error, 413)) this.maxBatchBytes = record.byteLength / 2
      else if (this.isEmpty || !isRejection(error) || !error.isTransient) throw error
      this.isFull = true
    }
  }

  /** Looks up each open batch once, and collects those that have ended. */
  async poll(): Promise<void> {
    let unconfirmedCount = 0
    for (const batch of this.#openBatches) {
      const lookup = await batch.tracked.lookUp()
      if (lookup === 'unconfirmed') unconfirmedCount++
      else if (lookup === 'absent') {
        // Only these statuses say that the request failed. Otherwise the batch may still appear, so its record remains.
        if (batch.createError && !hasStatus(batch.createError, 500, 503))
          throw new ProviderFailure(
            `${batch.tracked.record.provider} neither confirmed nor lists the batch, so it was not submitted again. Rerun the same command later: it collects the batch, or submits it if it is still not listed.`,
          )
        if (batch.createError)
          this.#options.retryPolicy.addRequestFailure(this.#readKeys(batch).flat(), batch.createError)
        await this.#close(batch)
      } else if (exceedsQueueLimit(lookup)) await this.#reduceQueueLimit(batch, lookup)
      else if (lookup.hasEnded) await this.#collect(batch, lookup)
      else Object.assign(batch, { finishedCount: lookup.finishedCount, wasRunning: true })
    }
    if (this.isEmpty) return
    const finishedCount = this.#sum((batch) => batch.finishedCount)
    const requestCount = this.#sum(({ tracked }) => tracked.record.requestCount)
    const batchCount = formatBatchCount(this.#openBatches.size, 'open')
    const detail = unconfirmedCount > 0 ? `, ${unconfirmedCount} not yet identified at the vendor` : ''
    this.#options.onStatus(`${finishedCount} of ${requestCount} requests done in ${batchCount}${detail}`)
  }

  async waitUntilEmpty(): Promise<void> {
    const { initial, max, factor } = POLL_INTERVAL_MS
    for (let intervalMs = initial; !this.isEmpty; intervalMs = Math.min(max, intervalMs * factor)) {
      await sleep(intervalMs, undefined, { signal: this.#options.signal })
      await this.poll()
    }
    this.isFull = false
  }

  async #reduceQueueLimit(batch: OpenBatch, remoteBatch: RemoteBatch): Promise<void> {
    const { requestCount, byteLength } = batch.tracked.record
    await this.#close(batch, remoteBatch)
    if (requestCount === 1 && this.isEmpty && this.maxQueuedBytes <= byteLength) throw remoteBatch.failure
    this.maxQueuedBytes = Math.min(this.maxQueuedBytes, Math.max(this.queuedBytes, byteLength / 2))
    this.isFull = true
  }

  async #collect(batch: OpenBatch, remoteBatch: RemoteBatch): Promise<void> {
    const { job, client, budget, retryPolicy } = this.#options
    const { tracked } = batch
    if (tracked.record.isCollected) return this.#close(batch, remoteBatch)
    // Whoever cancels a batch at the vendor while this run waits expects the spending to stop.
    const cancellation =
      remoteBatch.isCancelled && batch.wasRunning && new ProviderFailure(`Batch ${remoteBatch.id} was cancelled.`)
    const collector = new ResultCollector(job, this.#readKeys(batch), {
      onRequestFailure(keys, error) {
        if (cancellation) for (const key of keys) retryPolicy.failRow(key, cancellation)
        else retryPolicy.addRequestFailure(keys, error)
      },
      onAnswerFailure: (...args) => retryPolicy.addAnswerFailure(...args),
      onUsage(usage, rowCount) {
        budget.addSample(usage, rowCount)
        job.template.costTracker.spentUsd += usage.cost ?? 0
        job.options.onUsage?.(usage)
      },
    })
    await client
      .readResults(remoteBatch, (result) => collector.addResult(tracked.getRequestIndex(result.customId) ?? -1, result))
      .catch((error) => {
        if (!hasStatus(error, 404) || Date.now() - remoteBatch.createdAt < RESULT_RETENTION_MS) throw error
      })
    const missingResultMessage = `Batch ${remoteBatch.id} has no result for this row.`
    collector.finish(remoteBatch.failure ?? new ProviderFailure(missingResultMessage, { isTransient: true }))
    // The answers must survive a power loss before the vendor's copy is deleted.
    job.session.conversation.flush(true)
    this.#store.updateRecord(tracked.record, { isCollected: true })
    await this.#close(batch, remoteBatch)
  }
}
