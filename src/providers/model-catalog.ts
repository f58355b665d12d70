// Model metadata for each vendor, read from catalogue/VENDOR.json, which scripts/catalogue.js generates.
import { join } from 'node:path'
import type { Api, Price } from '../config/settings.ts'
import { paths } from '../lib/files/app-paths.ts'
import { readOptionalFile } from '../lib/files/read.ts'
import type { Endpoint } from '../protocols/types.ts'

export interface ModelInfo {
  window?: number
  /** Maximum output tokens per response. */
  output?: number
  price?: Price
  images?: boolean
  /** Supported thinking levels, space-separated in ascending order. Empty for a non-reasoning model. */
  thinking?: string
  /** Thinking is configured with a token budget instead of a level. */
  needsBudget?: boolean
  /** The model supports OpenAI's `prompt_cache_breakpoint`. */
  takesBreakpoints?: boolean
  /** Overrides the price multipliers of these `service_tier` values. */
  serviceTiers?: Record<string, number>
  /** The model's protocol, for a gateway that serves each model over a single protocol. */
  api?: Api
}

const catalogCache = new Map<string, Map<string, ModelInfo>>()

export function loadModelCatalog(vendor: string): Map<string, ModelInfo> {
  return catalogCache.getOrInsertComputed(vendor, () => {
    const json = readOptionalFile(join(paths.packageRoot, `catalogue/${vendor}.json`)) ?? '{}'
    return new Map(Object.entries(JSON.parse(json)))
  })
}

/** Returns `{}` if `model` is not in the catalog. Names are matched exactly. */
export const getModelInfo = ({ vendor }: Pick<Endpoint, 'vendor'>, model: unknown): ModelInfo =>
  (vendor && loadModelCatalog(vendor).get(String(model))) || {}

export function supportsOpenAIBreakpoints(endpoint: Endpoint, model: string): boolean {
  const { window: contextWindow, takesBreakpoints } = getModelInfo(endpoint, model)
  const isListed = contextWindow !== undefined
  return Boolean(isListed ? takesBreakpoints : endpoint.quirks.unlistedBreakpointModels?.test(model))
}
