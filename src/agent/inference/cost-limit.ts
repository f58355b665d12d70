// Estimates the cost of each request and enforces the cost limit.
import { createUsageError } from '../../lib/errors.ts'
import { formatUsd } from '../../lib/text/format-usd.ts'
import type { Reply, RequestBody, Usage } from '../../protocols/types.ts'
import { type CompletionOptions, completeWithRetries } from '../../providers/complete.ts'
import { LOCAL_PROVIDER } from '../../providers/model-selection.ts'
import { calculateCost } from '../../providers/prices.ts'
import { BYTES_PER_TOKEN, estimateBilledTokens } from '../request/token-estimate.ts'
import type { Session } from '../session.ts'

/** A turn's first request triggers a warning if its input costs more than this. */
const COST_WARNING_USD = 1
/** Minimum time for which vendors retain a cached prefix. */
const CACHE_TTL_MS = 5 * 60_000

const hasCostLimit = ({ costTracker, setup }: Session): boolean =>
  costTracker.limitUsd !== undefined && setup.provider !== LOCAL_PROVIDER

const hasPrice = ({ endpoint, body }: Session): boolean =>
  calculateCost(endpoint, body, { input: 0, output: 0 }) !== undefined

/** Throws if a cost limit is set but cannot be enforced because the model's price is unknown. */
export function assertCostLimitEnforceable(session: Session): void {
  if (!hasCostLimit(session) || hasPrice(session)) return
  const { provider } = session.setup
  throw createUsageError(
    `A cost limit is set, but the price of ${provider}/${session.model} is unknown. Set profiles.${provider}.price ` +
      'in config.yaml, or remove --max-cost and maxCost.',
  )
}

/** Estimates the input cost in US dollars. Only tokens that the vendor recently reported as cached count as cached. */
function estimateInputCost(session: Session, body: RequestBody, inputTokens: number): number | undefined {
  const cachedPrefix = session.costTracker.cachedPrefixes.get(session.name)
  const cached =
    cachedPrefix && body === session.body && Date.now() - cachedPrefix.timestamp < CACHE_TTL_MS
      ? Math.min(cachedPrefix.tokens, inputTokens)
      : 0
  const cacheWrite = session.setup.marker ? inputTokens - cached : 0
  return calculateCost(session.endpoint, body, { input: inputTokens, output: 0, cached, cacheWrite })
}

export function warnIfExpensive(session: Session): void {
  if (!hasPrice(session)) return
  const inputTokens = estimateBilledTokens(session)
  const cost = estimateInputCost(session, session.body, inputTokens) ?? 0
  if (cost <= COST_WARNING_USD || session.costTracker.spentUsd + cost > (session.costTracker.limitUsd ?? Infinity))
    return
  session.emitNotice(
    `This request has about ${inputTokens} tokens, which cost about ${formatUsd(cost)}. --max-cost sets a limit.`,
  )
}

/** Fallback for a server that reports no token counts. */
const estimateUsage = (inputTokens: number, { items }: Reply): Usage => ({
  input: inputTokens,
  output: Math.ceil(JSON.stringify(items).length / BYTES_PER_TOKEN),
})

/** Sends every request of a session. `estimateTokens` is called only if a cost limit is set. */
export async function completeWithinCostLimit(
  session: Session,
  body: RequestBody,
  estimateTokens: () => number,
  options: CompletionOptions,
): Promise<Reply> {
  const { costTracker, endpoint } = session
  assertCostLimitEnforceable(session)
  const inputTokens = hasCostLimit(session) ? estimateTokens() : 0
  const estimatedUsd = (inputTokens && estimateInputCost(session, body, inputTokens)) || 0
  if (hasCostLimit(session)) costTracker.assertWithinLimit(estimatedUsd)
  let discardedUsd = 0
  function onDiscarded(usage: Usage): void {
    discardedUsd = usage.cost ?? 0
    costTracker.spentUsd += discardedUsd
    session.conversation.record({ type: 'usage', reason: 'discarded', usage })
  }
  function onInterrupted(): void {
    // An interrupted response reports only part of its usage, or none.
    costTracker.spentUsd += Math.max(0, estimatedUsd - discardedUsd)
    discardedUsd = 0
    // The existing reservation covers the retry, so no further cost is added.
    if (hasCostLimit(session)) costTracker.assertWithinLimit(0)
  }
  costTracker.reservedUsd += estimatedUsd
  try {
    const reply = await completeWithRetries(endpoint, body, {
      ...options,
      onDiscarded,
      onInterrupted,
      cacheId: session.setup.cacheId,
    })
    const { cost, cached = 0, cacheWrite = 0 } = reply.usage
    costTracker.spentUsd +=
      cost ?? ((inputTokens && calculateCost(endpoint, body, estimateUsage(inputTokens, reply))) || 0)
    costTracker.cachedPrefixes.set(session.name, { tokens: cached + cacheWrite, timestamp: Date.now() })
    return reply
  } finally {
    costTracker.reservedUsd -= estimatedUsd
  }
}
