import { Failure } from '../lib/errors.ts'

const DEFAULT_MAX_ROUNDS = 250

/** Limits the number of model requests in a turn, including its corrections and subagents. */
export class RoundBudget {
  private readonly limit: number
  private usedCount = 0

  constructor(limit = DEFAULT_MAX_ROUNDS) {
    this.limit = limit
  }

  /** Counts one request. Throws if the limit is exceeded. */
  consume(): void {
    if (this.usedCount++ < this.limit) return
    throw new Failure(
      'incomplete',
      `No answer after ${this.limit} rounds. Run /continue to resume, or raise the limit with --max-rounds.`,
      { reason: 'rounds' },
    )
  }
}
