// Decides when failures of consecutive rows show that the job itself cannot succeed.
import { ProviderFailure } from '../protocols/errors.ts'
import type { RowResult } from './types.ts'

/** For an error that would normally affect every request, such as an unknown model, and for any other. */
const STREAK_LIMITS = { fatal: 4, other: 8 }

export const isFatalResult = (result: RowResult): boolean =>
  'error' in result && result.error instanceof ProviderFailure && result.error.isFatal

/** Results are added in input order, including stored ones, so that scattered failures never stop a resumed job. */
export class FailureStreak {
  hasAnswer = false
  #length = 0
  /** Identical rows share one request and its error, which counts once. */
  readonly #countedErrors = new WeakSet<ProviderFailure>()

  /** Returns the error that stops the job, if `result` completes a streak. */
  add(result: RowResult): ProviderFailure | undefined {
    if ('json' in result) {
      this.hasAnswer = true
      this.#length = 0
      return undefined
    }
    const { error } = result
    if (!(error instanceof ProviderFailure) || this.#countedErrors.has(error)) return undefined
    this.#countedErrors.add(error)
    // Once a row has an answer, the shared part of the request is valid, so a rejection concerns the row's content.
    if (error.isPermanent && !error.isFatal && this.hasAnswer) return undefined
    return ++this.#length >= STREAK_LIMITS[error.isFatal ? 'fatal' : 'other'] ? error : undefined
  }
}
