// A local server's context window depends on its startup options, so it is queried once per run.
import { isObject, type Json } from '../lib/json/json.ts'
import type { Endpoint, Quirks } from '../protocols/types.ts'
import { fetchEndpointJson } from './client.ts'
import { cacheContextWindows } from './models.ts'

const PROBE_TIMEOUT_MS = 2000

type ServerKind = NonNullable<Quirks['contextWindowSource']>

const PROBES: Record<ServerKind, { path: string; extractContextWindow(response: Json, model: string): unknown }> = {
  // Ollama lists only the currently loaded models.
  ollama: {
    path: '/api/ps',
    extractContextWindow({ models }, model) {
      const names = [model.toLowerCase(), `${model.toLowerCase()}:latest`]
      const loadedModels = Array.isArray(models) ? models.filter(isObject) : []
      return loadedModels.find((entry) => names.includes(String(entry.name ?? entry.model).toLowerCase()))
        ?.context_length
    },
  },
  'llama.cpp': {
    path: '/props',
    extractContextWindow: ({ default_generation_settings: settings }) => isObject(settings) && settings.n_ctx,
  },
}

async function fetchContextWindow(endpoint: Endpoint, model: string, source: ServerKind): Promise<number | undefined> {
  const url = new URL(endpoint.baseURL)
  url.pathname = url.pathname.replace(/(\/v1(\/.*)?|\/)?$/, PROBES[source].path)
  // Errors are ignored: a server without this route may still serve completions, and that request reports an outage.
  const response = await fetchEndpointJson(endpoint, url, { signal: AbortSignal.timeout(PROBE_TIMEOUT_MS) }).catch(
    () => ({}),
  )
  const contextWindow = PROBES[source].extractContextWindow(response as Json, model)
  if (typeof contextWindow !== 'number' || contextWindow <= 0) return undefined
  cacheContextWindows(endpoint, { [model]: contextWindow })
  return contextWindow
}

/** Returns the context window if the server reports it. `afterReply` probes again, once the model is loaded. */
export async function probeContextWindow(
  endpoint: Endpoint,
  model: string,
  { source = endpoint.quirks.contextWindowSource, afterReply = false } = {},
): Promise<number | undefined> {
  if (!source) return undefined
  const probeResults = endpoint.cache.contextWindowProbes
  const initialProbeKey = `before ${model}`
  const key = afterReply && !(await probeResults.get(initialProbeKey)) ? `after ${model}` : initialProbeKey
  return probeResults.getOrInsertComputed(key, () => fetchContextWindow(endpoint, model, source))
}
