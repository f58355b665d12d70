// Normalizes the token counts and costs reported by the two OpenAI protocols and by compatible servers.
import type { Item, Usage, UsageReport } from './types.ts'

interface InputDetails {
  cached_tokens?: number
  cache_write_tokens?: number
  cache_write_tokens_details?: { ttl_12h_tokens?: number } | null
}

export interface ReportedUsage {
  prompt_tokens?: number
  input_tokens?: number
  completion_tokens?: number
  output_tokens?: number
  total_tokens?: number
  prompt_tokens_details?: InputDetails | null
  input_tokens_details?: InputDetails | null
  prompt_cache_hit_tokens?: number
  cost?: unknown
  is_byok?: boolean
  cost_details?: { upstream_inference_cost?: number }
  cost_in_usd_ticks?: number
  server_tool_use_details?: { web_search_requests?: number } | null
}

/** The fields of a response that determine its cost. */
export interface BilledResponse {
  model?: string | null
  service_tier?: string | null
  usage?: ReportedUsage | null
  tool_usage?: { web_search?: { num_requests?: number } } | null
  output?: Item[]
}

const TICKS_PER_DOLLAR = 1e10

function getReportedCost({ cost, is_byok, cost_details, cost_in_usd_ticks: ticks }: ReportedUsage): number | undefined {
  // With `is_byok`, OpenRouter's `cost` is only its fee and excludes the upstream cost.
  if (typeof cost === 'number') return cost + (is_byok ? (cost_details?.upstream_inference_cost ?? 0) : 0)
  return typeof ticks === 'number' ? ticks / TICKS_PER_DOLLAR : undefined
}

const getInputDetails = (usage?: ReportedUsage | null): InputDetails | null | undefined =>
  usage?.prompt_tokens_details ?? usage?.input_tokens_details

/** Without a reported count, each call with the action `search` is billed. Opening a page is free. */
function countSearches({ usage, tool_usage, output }: BilledResponse): number | undefined {
  const isBilled = ({ type, action }: Item): boolean =>
    type === 'web_search_call' && ((action as Item | undefined)?.type ?? 'search') === 'search'
  const reportedCount = tool_usage?.web_search?.num_requests ?? usage?.server_tool_use_details?.web_search_requests
  return reportedCount ?? (output?.filter(isBilled).length || undefined)
}

export function createUsageReport(response: BilledResponse = {}): UsageReport {
  const { model, service_tier, usage } = response
  const writeDetails = getInputDetails(usage)?.cache_write_tokens_details
  const billing = {
    model: model || undefined,
    // `auto` only echoes the request, and does not name the tier that served it.
    service_tier: service_tier && service_tier !== 'auto' ? service_tier : undefined,
    cacheWritesByTtl: writeDetails ? { '12h': writeDetails.ttl_12h_tokens } : undefined,
    searchCount: countSearches(response),
  }
  return { usage: normalizeUsage(usage), billing }
}

function normalizeUsage(reportedUsage?: ReportedUsage | null): Usage {
  if (!reportedUsage) return {}
  const input = reportedUsage.prompt_tokens ?? reportedUsage.input_tokens
  const reportedOutputTokens = reportedUsage.completion_tokens ?? reportedUsage.output_tokens
  const details = getInputDetails(reportedUsage)
  // Gemini and xAI include reasoning tokens only in `total_tokens`.
  const derivedOutputTokens = (reportedUsage.total_tokens ?? 0) - (input ?? Number.POSITIVE_INFINITY)
  return {
    input,
    output: derivedOutputTokens > (reportedOutputTokens ?? 0) ? derivedOutputTokens : reportedOutputTokens,
    cached: details?.cached_tokens ?? reportedUsage.prompt_cache_hit_tokens,
    cacheWrite: details?.cache_write_tokens,
    cost: getReportedCost(reportedUsage),
  }
}
