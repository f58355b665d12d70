// Resolves the provider and model from the command line, the environment and the config.
import { join } from 'node:path'
import type { Config } from '../config/config.ts'
import { createUsageError, formatSuggestion } from '../lib/errors.ts'
import { paths, userPath } from '../lib/files/app-paths.ts'
import { readOptionalFile } from '../lib/files/read.ts'
import { resolveVendorName, type Vendor, vendors } from './vendors.ts'

export interface ModelSelection {
  provider: string
  model: string
}

export const CUSTOM_PROVIDER = 'custom'
export const LOCAL_PROVIDER = 'local'

/** Loads the embedded provider's default model and tools from the bundled local_profile.json. */
export const loadLocalPreset = (): Vendor => ({
  ...JSON.parse(readOptionalFile(join(paths.packageRoot, 'local_profile.json')) ?? '{}'),
  baseURL: 'http://local',
})

/** Resolves a file or directory in `model` to an absolute path, which is the stored form. */
function selectEmbeddedModel(model: string): ModelSelection {
  return { provider: LOCAL_PROVIDER, model: model.startsWith('hf://') ? model : userPath(model) }
}

function resolveProviderName(rawName: string, { settings }: Config): string | undefined {
  const profiles = Object.keys(settings.profiles ?? {})
  const nonVendorName = [...profiles, CUSTOM_PROVIDER, LOCAL_PROVIDER].find(
    (name) => name.toLowerCase() === rawName.toLowerCase(),
  )
  return nonVendorName ?? resolveVendorName(rawName)
}

export const getProviderVendor = (provider: string, { settings }: Config): string | undefined =>
  resolveVendorName(settings.profiles?.[provider]?.vendor ?? provider)

export const getProviderPreset = (provider: string, config: Config): Vendor | undefined =>
  provider === LOCAL_PROVIDER ? loadLocalPreset() : vendors[getProviderVendor(provider, config) ?? '']

function selectProviderDefault(provider: string, config: Config): ModelSelection {
  const { env, settings } = config
  const fallbackModel =
    provider === CUSTOM_PROVIDER ? env.get('CHAT_MODEL') : getProviderPreset(provider, config)?.model
  const model = settings.profiles?.[provider]?.model ?? fallbackModel
  if (model && provider === LOCAL_PROVIDER) return selectEmbeddedModel(env.expand(model))
  if (model) return { provider, model: env.expand(model) }
  if (provider === CUSTOM_PROVIDER)
    throw createUsageError('CHAT_BASE_URL requires a model. Set CHAT_MODEL, or pass -m MODEL.')
  throw createUsageError(`Provider "${provider}" has no default model. Pass -m ${provider}/MODEL.`)
}

const findVendorWithApiKey = ({ env }: Config): string | undefined =>
  Object.entries(vendors).find(
    ([, { keyVariable = '', tokenVariable = '' }]) => env.peek(keyVariable) || env.peek(tokenVariable),
  )?.[0]

/** Parses PROVIDER/MODEL, a profile or vendor name, or an embedded model path. Otherwise returns `undefined`. */
function parseQualifiedModel(modelSpec: string, config: Config): ModelSelection | undefined {
  const [prefix = '', ...modelSegments] = modelSpec.split('/')
  const provider = resolveProviderName(prefix, config)
  if (!provider) return /^(hf:\/\/|[./~])|\.gguf$/i.test(modelSpec) ? selectEmbeddedModel(modelSpec) : undefined
  if (provider === LOCAL_PROVIDER && modelSegments.join('/')) return selectEmbeddedModel(modelSegments.join('/'))
  return modelSegments.join('/')
    ? { provider, model: modelSegments.join('/') }
    : selectProviderDefault(provider, config)
}

function getDefaultProvider(config: Config): string | undefined {
  if (config.env.get('CHAT_BASE_URL')) return CUSTOM_PROVIDER
  const prefixes = [config.env.get('CHAT_MODEL'), config.settings.model].map((model) => model?.split('/')[0] ?? '')
  return prefixes.map((prefix) => resolveProviderName(prefix, config)).find(Boolean) ?? findVendorWithApiKey(config)
}

export async function chooseModel(
  modelSpec: string,
  config: Config,
  currentProvider?: string,
): Promise<ModelSelection> {
  const qualifiedModel = parseQualifiedModel(modelSpec, config)
  if (qualifiedModel) return qualifiedModel
  const provider = (currentProvider !== LOCAL_PROVIDER && currentProvider) || getDefaultProvider(config)
  const preset = provider ? getProviderPreset(provider, config) : undefined
  const allowsSlashes = provider && (!preset || preset.quirks?.allowsSlashInModelName)
  if (provider && provider !== LOCAL_PROVIDER && (allowsSlashes || !modelSpec.includes('/')))
    return { provider, model: modelSpec }

  const providerNames = [...Object.keys(config.settings.profiles ?? {}), ...Object.keys(vendors), LOCAL_PROVIDER]
  const prefix = modelSpec.split('/')[0] ?? ''
  const errorMessage = modelSpec.includes('/')
    ? `Unknown provider "${prefix}".`
    : `No provider is set for "${modelSpec}".`
  throw createUsageError(
    `${errorMessage}${await formatSuggestion(prefix, providerNames)} Expected PROVIDER/MODEL, where PROVIDER is one of: ${providerNames.join(', ')}.`,
  )
}

export const hasDefaultModel = (config: Config): boolean =>
  Boolean(config.env.get('CHAT_MODEL') ?? config.settings.model ?? getDefaultProvider(config))

/** Returns whether CHAT_BASE_URL is the default endpoint, even if `modelSpec` has another provider's prefix. */
function usesCustomEndpoint(modelSpec: string | undefined, config: Config): boolean {
  const { env, settings } = config
  if (!env.get('CHAT_BASE_URL')) return false
  if (!modelSpec) return true
  const namedProvider = resolveProviderName(modelSpec.split('/')[0] ?? '', config)
  // An exported CHAT_BASE_URL takes precedence over the config, so the config's provider must not get the request.
  if (!env.get('CHAT_MODEL'))
    return Boolean(process.env.CHAT_BASE_URL && namedProvider && namedProvider !== CUSTOM_PROVIDER)
  // Gateways use model names such as openai/gpt-6-luna, so a vendor prefix does not override CHAT_BASE_URL.
  const isNonVendor =
    namedProvider &&
    (namedProvider === CUSTOM_PROVIDER || namedProvider === LOCAL_PROVIDER || settings.profiles?.[namedProvider])
  const getSourceIndex = (name: string): number => env.sources.findIndex(({ values }) => values[name])
  return !isNonVendor && getSourceIndex('CHAT_BASE_URL') <= getSourceIndex('CHAT_MODEL')
}

/** Precedence: CHAT_MODEL, the config's `model`, the only profile, then the first vendor with an API key. */
export async function selectDefaultModel(config: Config): Promise<ModelSelection> {
  const { env, settings } = config
  const modelFromEnv = env.get('CHAT_MODEL')
  const modelSpec = modelFromEnv ?? (settings.model && env.expand(settings.model))
  if (usesCustomEndpoint(modelSpec, config))
    return modelFromEnv
      ? { provider: CUSTOM_PROVIDER, model: modelFromEnv }
      : selectProviderDefault(CUSTOM_PROVIDER, config)
  if (modelSpec) return chooseModel(modelSpec, config)
  const profiles = Object.keys(settings.profiles ?? {})
  const provider = (profiles.length === 1 && profiles[0]) || findVendorWithApiKey(config)
  if (provider) return selectProviderDefault(provider, config)
  throw createUsageError(
    'No model is configured. Run "chat /init", use "-m local", export an API key such as OPENAI_API_KEY, ' +
      `or set CHAT_BASE_URL and CHAT_MODEL (also in ${join(paths.config, '.env')}).`,
  )
}
