// Estimates the requests and the cost of a job, and what packing or the batch API would change.
import { BYTES_PER_TOKEN, estimateBilledTokens } from '../agent/request/token-estimate.ts'
import { STDIN_NAME } from '../conversation/attachments.ts'
import { formatUsd } from '../lib/text/format-usd.ts'
import { calculateCost } from '../providers/prices.ts'
import { estimateAttachmentTokens, type RowJob } from './job.ts'
import { canShareCache } from './sender.ts'
import type { KeyedRow, RowSource, Unit } from './types.ts'
import { PackBuilder, tryLoadRow } from './units.ts'

const SUGGESTED_PACK_SIZE = 20
export const BATCH_PRICE_FACTOR = 0.5
/** A batch usually outlasts Anthropic's default TTL of five minutes. */
export const BATCH_CACHE_TTL = '1h'
/** The input may be endless. */
const MAX_ROW_COUNT = 1_000_000
const OUTPUT_TOKENS_PER_ROW = { structured: 20, text: 100 }
/** The tokens that a packed row adds for its ID, in the request and again in the reply. */
const ID_TOKENS = 8

const formatQuantity = (count: number, noun: string): string =>
  `${Math.round(count).toLocaleString('en')} ${noun}${count === 1 ? '' : 's'}`

/** Totals of the requests for one way to send the rows. */
class RequestPlan {
  singleCount = 0
  packCount = 0
  rowTokens = 0
  outputTokens = 0
  firstUnit?: Unit
  readonly #packBuilder: PackBuilder
  readonly #getOutputTokens: (row: KeyedRow) => number

  constructor(packBuilder: PackBuilder, getOutputTokens: (row: KeyedRow) => number) {
    this.#packBuilder = packBuilder
    this.#getOutputTokens = getOutputTokens
  }

  get requestCount(): number {
    return this.singleCount + this.packCount
  }

  /** Without `row`, counts the incomplete pack. */
  add(row?: KeyedRow): void {
    for (const unit of row ? this.#packBuilder.add(row) : this.#packBuilder.flush()) {
      const idTokens = unit.length > 1 ? ID_TOKENS : 0
      this.firstUnit ??= unit
      this[unit.length > 1 ? 'packCount' : 'singleCount']++
      for (const packedRow of unit) {
        this.rowTokens += estimateAttachmentTokens(packedRow.attachment) + idTokens
        this.outputTokens += this.#getOutputTokens(packedRow) + idTokens
      }
    }
  }
}

/** Returns the total input tokens of a plan. */
async function createTokenCounter(job: RowJob, blankRow: KeyedRow, signal: AbortSignal) {
  const measureRequest = async (unit: Unit): Promise<number> => {
    const rowSession = await job.createRequest(unit, signal)
    const schema = job.createShape(unit.map(({ key }) => key))?.schema
    return estimateBilledTokens(rowSession) + JSON.stringify(schema ?? '').length / BYTES_PER_TOKEN
  }
  const [singleTokens, packTokens] = [await measureRequest([blankRow]), await measureRequest([blankRow, blankRow])]
  return (plan: RequestPlan): number => plan.singleCount * singleTokens + plan.packCount * packTokens + plan.rowTokens
}

/** The first request writes the shared prefix to the cache, and the others read it unless `missesCache` is set. */
function estimateCost(
  job: RowJob,
  plan: RequestPlan,
  inputTokens: number,
  isBatch: boolean,
  missesCache = false,
): number | undefined {
  const { endpoint, body, setup } = job.template
  const { requestCount } = plan
  if (requestCount === 0) return 0
  const usage = { input: inputTokens / requestCount, output: plan.outputTokens / requestCount }
  const sharedTokens = canShareCache(job) ? job.estimateSharedTokens() : 0
  const cacheWrite = setup.marker ? sharedTokens : 0
  const billing = isBatch && setup.marker?.cache_control ? { cacheWritesByTtl: { [BATCH_CACHE_TTL]: cacheWrite } } : {}
  const writeCost = calculateCost(endpoint, body, { ...usage, cacheWrite }, billing)
  const readCost = missesCache ? writeCost : calculateCost(endpoint, body, { ...usage, cached: sharedTokens })
  if (writeCost === undefined || readCost === undefined) return undefined
  const priceFactor = isBatch ? BATCH_PRICE_FACTOR : 1
  // With --batch, the request that writes the cache is sent directly.
  return writeCost * (sharedTokens > 0 ? 1 : priceFactor) + (requestCount - 1) * readCost * priceFactor
}

export interface EstimateOptions {
  signal: AbortSignal
  usesBatch: boolean
  /** Called once, as soon as the rows of the first request are known. */
  onFirstUnit(unit: Unit): Promise<void>
}

/** Reads all of `sources`, and returns the lines of the report. */
export async function estimateJob(
  job: RowJob,
  sources: AsyncIterable<RowSource>,
  { signal, usesBatch, onFirstUnit }: EstimateOptions,
): Promise<string[]> {
  const { shape } = job.options
  const outputTokens = shape?.label?.code ? undefined : OUTPUT_TOKENS_PER_ROW[shape ? 'structured' : 'text']
  const createPlan = (packSize: number): RequestPlan =>
    new RequestPlan(new PackBuilder(job, packSize), (row) => outputTokens ?? estimateAttachmentTokens(row.attachment))
  const packSize = job.packSize > 1 ? job.packSize : SUGGESTED_PACK_SIZE
  const [singlePlan, packedPlan] = [createPlan(1), createPlan(packSize)]
  const plan = job.packSize > 1 ? packedPlan : singlePlan
  const counts = { total: 0, stored: 0, duplicate: 0, 'blank or invalid': 0 }
  const seenKeys = new Set<string>()
  let firstRow: KeyedRow | undefined
  for await (const source of sources) {
    signal.throwIfAborted()
    counts.total++
    const row = await tryLoadRow(job, source)
    const hadFirstUnit = plan.firstUnit !== undefined
    firstRow ??= row
    if (!row) counts['blank or invalid']++
    else if (job.findResult(row)) counts.stored++
    else if (seenKeys.has(row.key) && job.deduplicates) counts.duplicate++
    else {
      singlePlan.add(row)
      if (!seenKeys.has(row.key)) packedPlan.add(row)
      seenKeys.add(row.key)
    }
    if (plan.firstUnit && !hadFirstUnit) await onFirstUnit(plan.firstUnit)
    if (counts.total === MAX_ROW_COUNT) break
  }
  const hadFirstUnit = plan.firstUnit !== undefined
  const blankRow = job.addKey({ name: STDIN_NAME, text: '', bytes: 0 })
  packedPlan.add()
  if (!hadFirstUnit) await onFirstUnit(plan.firstUnit ?? [firstRow ?? blankRow])

  const countTokens = await createTokenCounter(job, blankRow, signal)
  const getCost = (candidate: RequestPlan, isBatch: boolean, missesCache?: boolean): number | undefined =>
    estimateCost(job, candidate, countTokens(candidate), isBatch, missesCache)
  const cost = getCost(plan, usesBatch)
  const describePlan = (candidate: RequestPlan, isBatch: boolean): string => {
    const [candidateCost, worstCost] = [getCost(candidate, isBatch), getCost(candidate, isBatch, true)]
    const size = `${formatQuantity(candidate.requestCount, 'request')}, about ${formatQuantity(countTokens(candidate), 'input token')}`
    if (candidateCost === undefined || cost === undefined) return size
    const saving = cost > candidateCost ? `, which saves ${formatUsd(cost - candidateCost)}` : ''
    const risk =
      isBatch && worstCost && worstCost > candidateCost ? ` (${formatUsd(worstCost)} with no cache hits)` : ''
    return `${size} and ${formatUsd(candidateCost)}${saving}${risk}`
  }

  const { total, ...omittedCounts } = counts
  const omissions = Object.entries(omittedCounts).flatMap(([reason, count]) => (count > 0 ? `${count} ${reason}` : []))
  const rowSummary = `${total === MAX_ROW_COUNT ? 'The first ' : ''}${formatQuantity(total, 'row')}`
  const offersPack = job.canPack && job.packSize === 1 && packedPlan.requestCount < plan.requestCount
  const offersBatch = !usesBatch && plan.requestCount > 0 && Boolean(job.template.endpoint.quirks.batch)
  const outputAssumption = outputTokens ? `${outputTokens} output tokens per row` : 'outputs as long as their inputs'
  return [
    `${rowSummary}${omissions.length > 0 ? ` (${omissions.join(', ')})` : ''}: ${describePlan(plan, usesBatch)}.`,
    offersPack && `With --pack ${packSize}: ${describePlan(packedPlan, usesBatch)}.`,
    offersBatch && `With --batch: ${describePlan(plan, true)}.`,
    offersPack && offersBatch && `With both: ${describePlan(packedPlan, true)}.`,
    cost === undefined
      ? `The price of ${job.event.model} is unknown.`
      : `The cost assumes ${outputAssumption}, no tool calls${canShareCache(job) ? ', and prompt caching' : ''}.`,
  ].filter((line) => typeof line === 'string')
}
