// Calculates the cost of a request.
import type { Price, Rates } from '../config/settings.ts'
import { isObject } from '../lib/json/json.ts'
import type { BillingDetails, Endpoint, RequestBody, Usage } from '../protocols/types.ts'
import { getModelInfo, type ModelInfo } from './model-catalog.ts'

/** Multipliers of the catalog price. A vendor or model can override a tier. The price of an unlisted one is unknown. */
const SERVICE_TIER_MULTIPLIERS: Record<string, number> = {
  auto: 1,
  default: 1,
  standard: 1,
  standard_only: 1,
  on_demand: 1,
  flex: 0.5,
  batch: 0.5,
  priority: 2,
  fast: 2,
}
const SPEED_MULTIPLIERS: Record<string, number> = { standard: 1, fast: 2 }
/** An unlisted `inference_geo` has no surcharge. */
const REGION_MULTIPLIERS: Record<string, number> = { us: 1.1 }
/** Price of a cache write with an extended TTL, as a multiple of the input price: Anthropic's and OpenAI's. */
const CACHE_TTL_MULTIPLIERS: Record<string, number> = { '1h': 2, '12h': 2.5 }

/**
 * Returns USD, or `undefined` if the price or token counts are unknown. The values in `billing`, which the response
 * reported, take precedence over those requested in `body`. A profile's `price` is not adjusted.
 */
export function calculateCost(
  endpoint: Endpoint,
  body: RequestBody,
  usage: Usage,
  billing: BillingDetails = {},
): number | undefined {
  if (usage.input === undefined || usage.output === undefined) return undefined
  const searchFees = calculateSearchFees(endpoint, billing)
  if (endpoint.price) return sumTokenCosts(selectRates(endpoint.price, usage.input), usage) + searchFees

  const { price, serviceTiers } = findBilledModel(endpoint, String(body.model), billing.model)
  const getSetting = (field: keyof BillingDetails): string => String(billing[field] ?? body[field] ?? 'standard')
  const tierMultipliers = { ...SERVICE_TIER_MULTIPLIERS, ...endpoint.quirks.serviceTiers, ...serviceTiers }
  const multiplier =
    Number(tierMultipliers[getSetting('service_tier')]) *
    Number(SPEED_MULTIPLIERS[getSetting('speed')]) *
    (REGION_MULTIPLIERS[getSetting('inference_geo')] ?? 1)
  if (!price || Number.isNaN(multiplier)) return undefined

  const rates = selectRates(price, usage.input)
  const cacheWritesByTtl = billing.cacheWritesByTtl ?? { [getRequestedTtl(body)]: usage.cacheWrite }
  const ttlSurcharges = Object.entries(CACHE_TTL_MULTIPLIERS).map(
    ([ttl, ttlMultiplier]) =>
      ((cacheWritesByTtl[ttl] ?? 0) * (ttlMultiplier * rates.input - (rates.cacheWrite ?? rates.input))) / 1e6,
  )
  return (
    multiplier * ttlSurcharges.reduce((sum, surcharge) => sum + surcharge, sumTokenCosts(rates, usage)) + searchFees
  )
}

/** Returns USD. No tier or discount applies to these fees. */
export const calculateSearchFees = ({ quirks }: Endpoint, billing?: BillingDetails): number =>
  (billing?.searchCount ?? 0) * (quirks.search?.feeUsd ?? 0)

function sumTokenCosts(rates: Rates, { input = 0, output = 0, cached = 0, cacheWrite = 0 }: Usage): number {
  const microdollars =
    (input - cached - cacheWrite) * rates.input +
    cached * (rates.cached ?? rates.input) +
    cacheWrite * (rates.cacheWrite ?? rates.input) +
    output * rates.output
  return microdollars / 1e6
}

/** Prefers the reported model, unless the requested one is a separately priced variant of it, such as `NAME-free`. */
function findBilledModel(endpoint: Endpoint, requestedModel: string, reportedModel = requestedModel): ModelInfo {
  const names = requestedModel.startsWith(reportedModel)
    ? [requestedModel, reportedModel]
    : [reportedModel, requestedModel]
  return names.map((name) => getModelInfo(endpoint, name)).find(({ price }) => price) ?? {}
}

function getRequestedTtl({ cache_control, prompt_cache_options, system }: RequestBody): string {
  const systemBreakpoint = Array.isArray(system) ? system.at(-1)?.cache_control : undefined
  return String([cache_control, prompt_cache_options, systemBreakpoint].find(isObject)?.ttl)
}

/** If `inputTokens` exceeds a tier's threshold, the entire request is billed at that tier's rates. */
const selectRates = (price: Price, inputTokens: number): Rates =>
  price.tiers?.findLast(({ above }) => inputTokens > above) ?? price
