// Lists an endpoint's models and their context windows. The list is fetched only on user request, and cached.
import { readCache, writeCache } from '../lib/files/cache.ts'
import { isObject, type Json } from '../lib/json/json.ts'
import { ProviderFailure } from '../protocols/errors.ts'
import type { Endpoint } from '../protocols/types.ts'
import { fetchEndpointJson, formatUrl } from './client.ts'
import { buildEndpointUrl, findUnsupportedApi } from './endpoint.ts'
import { getModelInfo } from './model-catalog.ts'
import { LOCAL_PROVIDER, loadLocalPreset } from './model-selection.ts'

const CONTEXT_WINDOW_FIELDS = [
  'max_input_tokens',
  'context_length',
  'max_model_len',
  'context_window',
  'max_context_length',
]
const LIST_TIMEOUT_MS = 15_000
// Entries expire because a local server may be restarted with a different context window.
const CACHE_TTL_MS = 24 * 60 * 60 * 1000

interface ModelCacheEntry {
  place: string
  at: number
  windows: Record<string, number | null>
}

const getCacheKey = (provider: string): string => `models/${encodeURIComponent(provider)}`
const formatEndpointUrl = (endpoint: Endpoint): string => formatUrl(new URL(endpoint.baseURL))

function getCachedContextWindows(endpoint: Endpoint): ModelCacheEntry['windows'] {
  let contextWindows = endpoint.cache.contextWindows
  if (!contextWindows) {
    const cacheEntry = readCache<ModelCacheEntry>(getCacheKey(endpoint.provider))
    const isValid =
      cacheEntry && cacheEntry.place === formatEndpointUrl(endpoint) && Date.now() - cacheEntry.at < CACHE_TTL_MS
    contextWindows = isValid ? cacheEntry.windows : {}
    endpoint.cache.contextWindows = contextWindows
  }
  return contextWindows
}

export function cacheContextWindows(endpoint: Endpoint, newContextWindows: ModelCacheEntry['windows']): void {
  const contextWindows = Object.assign(getCachedContextWindows(endpoint), newContextWindows)
  writeCache(getCacheKey(endpoint.provider), {
    place: formatEndpointUrl(endpoint),
    at: Date.now(),
    windows: contextWindows,
  })
}

export const getContextWindow = (endpoint: Endpoint, model: string): number | undefined =>
  endpoint.contextWindow || getCachedContextWindows(endpoint)[model] || getModelInfo(endpoint, model).window

export function describeContextWindowSource(endpoint: Endpoint, model: string): string {
  if (endpoint.contextWindow) return 'the profile'
  return getCachedContextWindows(endpoint)[model] ? 'the server' : 'the catalog'
}

export const listCachedModels = (provider: string): string[] =>
  Object.keys(readCache<ModelCacheEntry>(getCacheKey(provider))?.windows ?? {})

export async function listModels(endpoint: Endpoint): Promise<string[]> {
  if (endpoint.provider === LOCAL_PROVIDER) return [String(loadLocalPreset().model)]
  const url = buildEndpointUrl(endpoint, '/models')
  url.pathname = url.pathname.replace(/\/deployments\/[^/]+/, '')
  const query = endpoint.api === 'anthropic' ? { limit: 1000 } : undefined
  const body = await fetchEndpointJson(endpoint, url, { query, signal: AbortSignal.timeout(LIST_TIMEOUT_MS) })
  const list = isObject(body) ? (body.data ?? []) : body
  if (!Array.isArray(list))
    throw new ProviderFailure(`Invalid response from ${formatUrl(url)}. Expected an array of models in "data".`)
  const supportedModels = list.filter(isObject).filter(({ id }) => !findUnsupportedApi(endpoint, String(id)))
  const contextWindows = supportedModels.map((model: Json) => {
    const serverContextWindow = isObject(model.meta) ? model.meta.n_ctx : undefined
    const contextWindow = [serverContextWindow, ...CONTEXT_WINDOW_FIELDS.map((field) => model[field])].find(
      (value) => typeof value === 'number',
    )
    return [String(model.id), contextWindow ?? getCachedContextWindows(endpoint)[String(model.id)] ?? null] as const
  })
  cacheContextWindows(endpoint, Object.fromEntries(contextWindows))
  return contextWindows.map(([id]) => id)
}
