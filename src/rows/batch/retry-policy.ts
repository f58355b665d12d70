// Decides how a row that a batch left unanswered is sent again, and when it fails.
import { Failure, messageOf } from '../../lib/errors.ts'
import { ProviderFailure } from '../../protocols/errors.ts'
import type { RowJob } from '../job.ts'

/** Per row and run, for requests that failed or expired. These are not billed. */
const MAX_ATTEMPTS = 3

export class RetryPolicy {
  /** Rows that are not packed again. */
  readonly unpackedKeys = new Set<string>()
  /** Rows that are sent directly, so that an invalid answer is corrected within one conversation. */
  readonly directKeys = new Set<string>()
  /** Whether the provider rejected a request. A direct request can repair it, or show that the job cannot succeed. */
  hasRejection = false
  readonly #job: RowJob
  readonly #attemptCounts = new Map<string, number>()
  readonly #invalidKeys = new Set<string>()
  /** Rows share an error object per message, which bounds memory when every row fails. */
  readonly #errorsByMessage = new Map<string, unknown>()

  constructor(job: RowJob) {
    this.#job = job
  }

  failRow(key: string, error: unknown): void {
    this.#job.failures.set(key, this.#errorsByMessage.getOrInsert(messageOf(error), error))
  }

  /** Handles a request that returned no reply. */
  addRequestFailure(keys: string[], error: unknown): void {
    const isRejected = error instanceof ProviderFailure && !error.isTransient
    this.hasRejection ||= isRejected
    for (const key of keys) {
      const attemptCount = (this.#attemptCounts.get(key) ?? 0) + 1
      this.#attemptCounts.set(key, attemptCount)
      if (attemptCount >= MAX_ATTEMPTS) this.failRow(key, error)
      // The first rejection may concern the job. A second one more likely concerns one row of the pack.
      else if (isRejected && attemptCount > 1) this.unpackedKeys.add(key)
    }
  }

  /** Handles a reply without a valid answer for the row `key`. */
  addAnswerFailure(key: string, error: unknown, wasPacked: boolean): void {
    this.unpackedKeys.add(key)
    if (wasPacked) return
    // A `Failure`, such as a refusal or a truncated answer, is not corrected in a direct request either.
    if (error instanceof Failure) this.failRow(key, error)
    else (this.#invalidKeys.has(key) ? this.directKeys : this.#invalidKeys).add(key)
  }
}
