// Lists the models and thinking levels that a menu can offer, without a network request.
import { getModelInfo, loadModelCatalog } from '../../providers/model-catalog.ts'
import { getProviderVendor } from '../../providers/model-selection.ts'
import { listCachedModels } from '../../providers/models.ts'
import { vendors } from '../../providers/vendors.ts'
import type { Session } from '../session.ts'
import { THINKING_LEVELS } from './model.ts'

/** Returns PROVIDER/MODEL for the current provider, each profile and each vendor with an API key. */
export function listModelChoices({ config, setup, model: currentModel }: Session): string[] {
  const { profiles = {} } = config.settings
  const vendorsWithKey = Object.keys(vendors).filter((name) => config.env.peek(vendors[name]?.keyVariable ?? ''))
  const listProviderModels = (provider: string): string[] => {
    const vendor = getProviderVendor(provider, config)
    const cachedModels = listCachedModels(provider)
    const catalogModels = vendor ? [...loadModelCatalog(vendor).keys()] : []
    const profileModel = profiles[provider]?.model
    const literalModels = profileModel && !profileModel.includes('${') ? [profileModel] : []
    return [...literalModels, ...catalogModels, ...cachedModels].map((model) => `${provider}/${model}`)
  }
  const providers = new Set([setup.provider, ...Object.keys(profiles), ...vendorsWithKey])
  return [...new Set([`${setup.provider}/${currentModel}`, ...[...providers].flatMap(listProviderModels)])]
}

export function listThinkingChoices({ endpoint, model, setup }: Session): string[] {
  const supportedLevels = getModelInfo(endpoint, model).thinking?.split(' ') ?? THINKING_LEVELS
  return [...new Set(['default', ...supportedLevels, setup.think ?? ''])].filter(Boolean)
}
