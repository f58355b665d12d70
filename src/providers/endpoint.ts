// Merges a profile, its vendor preset and the environment into an `Endpoint`.
import { join } from 'node:path'
import type { Config } from '../config/config.ts'
import type { Env } from '../config/env.ts'
import { registerSecret } from '../config/secrets.ts'
import { type Api, apis, type ProfileSettings } from '../config/settings.ts'
import { createUsageError } from '../lib/errors.ts'
import { paths } from '../lib/files/app-paths.ts'
import type { Endpoint, EndpointCache } from '../protocols/types.ts'
import { getModelInfo } from './model-catalog.ts'
import { CUSTOM_PROVIDER, getProviderPreset, getProviderVendor, type ModelSelection } from './model-selection.ts'
import { type Vendor, vendors } from './vendors.ts'

const KEY_COMMAND_TIMEOUT_MS = 120_000

const describeVariableSource = (variable: string, env: Env): string =>
  `${variable} in ${env.findSource(variable)?.name}`

function createCustomPreset(env: Env): Vendor {
  if (!env.get('CHAT_BASE_URL')) throw createUsageError('CHAT_BASE_URL is not set. Set it, or choose a model with -m.')
  // If the source of CHAT_API_KEY also defines CHAT_BASE_URL, the API key is valid only for that URL.
  const urlInKeySource = env.findSource('CHAT_API_KEY')?.values.CHAT_BASE_URL
  const isKeyForUrl = env.get('CHAT_API_KEY') && (!urlInKeySource || urlInKeySource === env.get('CHAT_BASE_URL'))
  return {
    api: env.get('CHAT_API'),
    urlVariable: 'CHAT_BASE_URL',
    keyVariable: isKeyForUrl ? 'CHAT_API_KEY' : undefined,
  }
}

function resolvePresetUrl({ baseURL: rawBaseUrl, urlVariable, urlPath }: Vendor, env: Env): string | undefined {
  const baseURL = rawBaseUrl && env.expand(rawBaseUrl)
  const envUrl = env.get(urlVariable ?? '')?.trim()
  if (!envUrl || !urlPath) return envUrl ?? baseURL
  // OLLAMA_HOST is often a bare host, with or without a port.
  const defaultUrl = new URL(baseURL ?? 'https://host')
  const port = /:\d+/.test(envUrl) || !defaultUrl.port ? '' : `:${defaultUrl.port}`
  const url = envUrl.includes('://') ? envUrl : `${defaultUrl.protocol}//${envUrl}${port}`
  return URL.canParse(url) && new URL(url).pathname === '/' ? new URL(urlPath, url).href : url
}

function parseApi(rawValue: string, provider: string): Api {
  const api = apis.find((name) => name === rawValue.trim().toLowerCase())
  if (api) return api
  const setting = provider === CUSTOM_PROVIDER ? 'CHAT_API' : `profiles.${provider}.api`
  throw createUsageError(`Invalid ${setting} "${rawValue}". Expected one of: ${apis.join(', ')}.`)
}

async function runKeyCommand(command: string): Promise<string> {
  const { execa } = await import('execa')
  const options = { shell: true, reject: false, stdin: 'ignore', cwd: '/', timeout: KEY_COMMAND_TIMEOUT_MS } as const
  const { failed, timedOut, stdout, stderr } = await execa(command, options)
  const key = stdout.trim().split('\n')[0]?.trim()
  if (timedOut) throw createUsageError(`apiKeyCommand "${command}" timed out after ${KEY_COMMAND_TIMEOUT_MS / 1000} s.`)
  if (failed || !key)
    throw createUsageError(`apiKeyCommand "${command}" ${failed ? 'failed' : 'printed no API key'}. ${stderr}`.trim())
  return key
}

type Credentials = Pick<Endpoint, 'key' | 'keySource' | 'isBearer'>

/** Caches the result of `fetchKey` until the server rejects it, because a token may expire within an hour. */
function createRenewableKeyGetter(fetchKey: () => Promise<string | undefined>): Endpoint['key'] {
  let keyPromise: Promise<string | undefined> | undefined
  return async (rejectedKey) => {
    keyPromise ??= fetchKey()
    const initialKeyPromise = keyPromise
    // If several concurrent requests are rejected, only the first renews the API key.
    if (rejectedKey !== undefined && (await initialKeyPromise) === rejectedKey && keyPromise === initialKeyPromise)
      keyPromise = fetchKey()
    return keyPromise
  }
}

function resolveCredentials(provider: string, profile: ProfileSettings, preset: Vendor, env: Env): Credentials {
  const { apiKey, apiKeyCommand } = profile
  const validateKey = (key: string | undefined, keySource: string): string | undefined => {
    registerSecret('apiKey', key)
    if (!key || /^[\x20-\x7e]*$/.test(key.trim())) return key?.trim()
    throw createUsageError(
      `The API key from ${keySource} contains a line break or another character that is not printable ASCII. Copy it again.`,
    )
  }
  const createStaticCredentials = (value: string | undefined, keySource: string): Credentials => {
    const key = validateKey(value, keySource)
    return { key: async () => key, keySource }
  }
  if (/^\$\w+$/.test(apiKey ?? ''))
    throw createUsageError(`Invalid variable reference in profiles.${provider}.apiKey. Expected \${NAME}, with braces.`)
  if (apiKey !== undefined) return createStaticCredentials(env.expand(apiKey), `profiles.${provider}.apiKey`)
  if (apiKeyCommand) {
    const keySource = `profiles.${provider}.apiKeyCommand`
    return {
      key: createRenewableKeyGetter(async () => validateKey(await runKeyCommand(apiKeyCommand), keySource)),
      keySource,
    }
  }
  const getOrigin = (url = ''): string | undefined => (URL.canParse(url) ? new URL(url).origin : undefined)
  const isVendorOrigin =
    !profile.baseURL || getOrigin(env.expand(profile.baseURL)) === getOrigin(resolvePresetUrl(preset, env))
  const variable = isVendorOrigin ? preset.keyVariable : undefined
  if (!variable)
    return createStaticCredentials(
      undefined,
      provider === CUSTOM_PROVIDER ? 'CHAT_API_KEY (not set)' : 'apiKey (not set)',
    )
  const { tokenVariable = '' } = preset
  if (env.get(tokenVariable))
    return {
      ...createStaticCredentials(env.get(tokenVariable), describeVariableSource(tokenVariable, env)),
      isBearer: true,
    }
  if (env.get(variable)) return createStaticCredentials(env.get(variable), describeVariableSource(variable, env))
  const missingKeyError = createUsageError(
    `${variable} is not set. Export it, add it to ${join(paths.config, '.env')}, or run "chat /init".`,
  )
  return { key: () => Promise.reject(missingKeyError), keySource: `${variable} (not set)` }
}

function resolveEndpoint(provider: string, config: Config): Omit<Endpoint, 'cache'> {
  const { env, settings } = config
  const profile = settings.profiles?.[provider] ?? {}
  const isCustom = provider === CUSTOM_PROVIDER && !profile.baseURL
  const preset = isCustom ? createCustomPreset(env) : (getProviderPreset(provider, config) ?? {})
  if (profile.vendor && !getProviderPreset(provider, config)) {
    throw createUsageError(
      `Invalid profiles.${provider}.vendor "${profile.vendor}". Expected one of: ${Object.keys(vendors).join(', ')}.`,
    )
  }

  const isUrlFromEnv = !profile.baseURL && preset.urlVariable && (env.get(preset.urlVariable) || !preset.baseURL)
  const configuredUrlSource =
    profile.baseURL || !preset.baseURL ? `profiles.${provider}.baseURL` : `the ${provider} preset`
  const urlSource = isUrlFromEnv ? (preset.urlVariable as string) : configuredUrlSource
  const baseURL = profile.baseURL ? env.expand(profile.baseURL).trim() : resolvePresetUrl(preset, env)
  if (!baseURL) throw createUsageError(`${urlSource} is not set. Set it, or choose another model with -m.`)
  if (!/^https?:\/\//i.test(baseURL) || !URL.canParse(baseURL)) {
    throw createUsageError(`${urlSource} must be a URL such as http://localhost:8080/v1, not "${baseURL}".`)
  }

  const mergedSettings = { ...preset, ...profile }
  // Azure's legacy URLs contain a deployment name and support only Chat Completions.
  const defaultApi = baseURL.includes('/deployments/') ? 'chat' : (preset.api ?? 'chat')
  const mayBeGateway = !isCustom && Boolean(profile.baseURL || isUrlFromEnv)
  const headers = Object.entries(profile.headers ?? {}).map(([name, value]) => [name, env.expand(String(value))])
  return {
    provider,
    vendor: getProviderVendor(provider, config),
    api: parseApi(profile.api ?? defaultApi, provider),
    fallbackApi: mayBeGateway && !profile.api && defaultApi === 'responses' ? 'chat' : undefined,
    baseURL,
    urlSource: isUrlFromEnv ? describeVariableSource(urlSource, env) : urlSource,
    ...resolveCredentials(provider, profile, preset, env),
    headers: Object.fromEntries(headers),
    apiVersion: mergedSettings.apiVersion && env.expand(mergedSettings.apiVersion),
    presetBody: preset.body ?? {},
    body: profile.body ?? {},
    quirks: preset.quirks ?? {},
    contextWindow: mergedSettings.contextWindow,
    tools: mergedSettings.tools,
    filterTools: mergedSettings.filterTools,
    search: mergedSettings.search,
    price: mergedSettings.price,
    timeout: mergedSettings.timeout,
    retries: mergedSettings.retries,
    fallback: profile.fallback,
  }
}

/** Appends `path` to `baseURL`, preserving the query string, which Azure requires. */
export function buildEndpointUrl({ baseURL, api, apiVersion, quirks }: Endpoint, path: string): URL {
  const url = new URL(baseURL)
  const basePath = url.pathname.replace(/\/+$/, '').replace(/\/(chat\/completions|responses|messages)$/, '')
  url.pathname = (quirks.resolveBasePath?.(basePath, path) ?? basePath) + path
  if (apiVersion && api !== 'anthropic') url.searchParams.set('api-version', apiVersion)
  return url
}

/** Returns the name of the protocol that serves `model`, if it is not implemented. */
export const findUnsupportedApi = ({ quirks }: Endpoint, model: string): string | undefined =>
  Object.entries(quirks.unsupportedApiByModelPrefix ?? {}).find(([prefix]) => model.startsWith(prefix))?.[1]

const createEndpointCache = (): EndpointCache => ({
  contextWindowProbes: new Map(),
  rejections: [],
  outages: new Map(),
})

/** Resolves each endpoint of a config once, because an endpoint holds run state such as its API key and rate limit. */
export class EndpointRegistry {
  readonly #config: Config
  readonly #endpoints = new Map<string, Endpoint>()

  constructor(config: Config) {
    this.#config = config
  }

  /** Without `api`, returns the endpoint for the provider's default protocol. */
  get(provider: string, api?: Api): Endpoint {
    return this.#endpoints.getOrInsertComputed(`${provider} ${api}`, () => ({
      ...(api ? { ...this.get(provider), api } : resolveEndpoint(provider, this.#config)),
      cache: createEndpointCache(),
    }))
  }

  /** A provider may serve some of its models through a protocol other than its default. */
  getForModel({ provider, model }: ModelSelection): Endpoint {
    const defaultEndpoint = this.get(provider)
    const route = Object.entries(defaultEndpoint.quirks.apiByModelPrefix ?? {}).find(([prefix]) =>
      model.startsWith(prefix),
    )
    return this.get(provider, getModelInfo(defaultEndpoint, model).api ?? route?.[1] ?? defaultEndpoint.api)
  }
}
