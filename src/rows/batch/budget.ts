// Enforces the cost limit before submission, because a running batch cannot be stopped at an amount.
import { CostLimitError } from '../../agent/cost-tracker.ts'
import { estimateBilledTokens } from '../../agent/request/token-estimate.ts'
import type { Session } from '../../agent/session.ts'
import type { BillingDetails, Usage } from '../../protocols/types.ts'
import { calculateCost, calculateSearchFees } from '../../providers/prices.ts'
import { BATCH_PRICE_FACTOR } from '../estimate.ts'
import type { RowJob } from '../job.ts'
import { canShareCache } from '../sender.ts'
import type { Unit } from '../types.ts'

export function calculateBatchCost({ template }: RowJob, usage: Usage, billing?: BillingDetails): number | undefined {
  const cost = calculateCost(template.endpoint, template.body, usage, { ...billing, service_tier: 'standard' })
  const searchFees = calculateSearchFees(template.endpoint, billing)
  return cost && (cost - searchFees) * BATCH_PRICE_FACTOR + searchFees
}

/** Totals of one or more requests. `inputTokens` is an estimate. */
export interface RequestTotals {
  requestCount: number
  rowCount: number
  inputTokens: number
}

export const measureRequest = (unit: Unit, request: Session): RequestTotals => ({
  requestCount: 1,
  rowCount: unit.length,
  inputTokens: estimateBilledTokens(request),
})

export class BatchBudget {
  readonly #job: RowJob
  readonly #sharedTokens: number
  /** The reported input tokens per estimated token. */
  #inputRatio = 1
  #outputTokens = 0
  #answeredRowCount = 0

  constructor(job: RowJob) {
    this.#job = job
    this.#sharedTokens = canShareCache(job) ? job.estimateSharedTokens() : 0
  }

  get hasLimit(): boolean {
    return this.#job.template.costTracker.limitUsd !== undefined
  }

  /** Calibrates the estimates with the usage of a request for `rowCount` rows. */
  addSample({ input, output = 0 }: Usage, rowCount: number, estimatedTokens?: number): void {
    if (input && estimatedTokens) this.#inputRatio = Math.max(1, input / estimatedTokens)
    this.#outputTokens += output
    this.#answeredRowCount += rowCount
  }

  /** Returns US dollars. Without `hitsCache`, every request pays for the shared prefix. */
  estimateCost({ requestCount, rowCount, inputTokens }: RequestTotals, hitsCache: boolean): number {
    if (requestCount === 0) return 0
    const input = (this.#inputRatio * inputTokens) / requestCount
    const output = (rowCount / requestCount) * (this.#outputTokens / Math.max(1, this.#answeredRowCount))
    const sharedTokens = Math.min(input, this.#inputRatio * this.#sharedTokens)
    const cacheUsage = hitsCache
      ? { cached: sharedTokens }
      : this.#job.template.setup.marker && { cacheWrite: sharedTokens }
    return requestCount * (calculateBatchCost(this.#job, { input, output, ...cacheUsage }) ?? 0)
  }

  isWithinLimit(costUsd: number): boolean {
    const { spentUsd, limitUsd = Number.POSITIVE_INFINITY } = this.#job.template.costTracker
    return spentUsd + costUsd <= limitUsd
  }

  assertWithinLimit(costUsd: number, requestCount: number): void {
    if (this.isWithinLimit(costUsd)) return
    const { spentUsd, limitUsd = 0 } = this.#job.template.costTracker
    const subject = requestCount === 1 ? 'the next batch request' : `the ${requestCount} unsent requests`
    throw new CostLimitError(limitUsd, spentUsd, costUsd, subject)
  }
}
