// The cost of a run, including its subagents and rows.
import { createUsageError, Failure } from '../lib/errors.ts'
import { formatUsd } from '../lib/text/format-usd.ts'

/** Has the kind `paused`, so that /continue resumes a subagent that reached the limit. */
export class CostLimitError extends Failure {
  constructor(limit: number, spentUsd: number, nextUsd: number, subject = "the next request's input") {
    const details = `${formatUsd(spentUsd)} is spent or reserved, and ${subject} would cost about ${formatUsd(nextUsd)}`
    super('paused', `Stopped at the cost limit of ${formatUsd(limit)}: ${details}.`)
  }
}

export class CostTracker {
  /** Cost limit in US dollars. */
  readonly limitUsd?: number
  spentUsd = 0
  /** Estimated input cost of the requests in flight. */
  reservedUsd = 0
  /** Once set, every request is rejected until the user starts another turn. */
  limitError?: CostLimitError
  /** By conversation name: the number of tokens of its last request in the vendor's prompt cache, and the timestamp. */
  readonly cachedPrefixes = new Map<string, { tokens: number; timestamp: number }>()

  constructor(limitUsd?: number) {
    if (limitUsd !== undefined && !(limitUsd >= 0))
      throw createUsageError(`Invalid maxCost ${limitUsd}. Expected a non-negative number of US dollars.`)
    this.limitUsd = limitUsd
  }

  /** Throws unless a request whose input costs `estimatedUsd` stays within the limit. */
  assertWithinLimit(estimatedUsd: number): void {
    const { limitUsd = Number.POSITIVE_INFINITY } = this
    const committedUsd = this.spentUsd + this.reservedUsd
    if (committedUsd + estimatedUsd > limitUsd)
      this.limitError ??= new CostLimitError(limitUsd, committedUsd, estimatedUsd)
    if (this.limitError) throw this.limitError
  }
}
