// Selects a conversation's model, and converts the request body when the model changes.

import type { RequestSettings } from '../../conversation/events.ts'
import { attempt, createUsageError } from '../../lib/errors.ts'
import { applyMergePatch, isSameJson, type Json } from '../../lib/json/json.ts'
import { ANTHROPIC_CACHE_BREAKPOINT, OPENAI_CACHE_BREAKPOINT } from '../../protocols/caching.ts'
import { convertHistory } from '../../protocols/conversion.ts'
import { createEndpointThinkingPatch, protocols, setBodyTools } from '../../protocols/protocols.ts'
import { getSearchTools } from '../../protocols/search.ts'
import type { Endpoint, RequestBody } from '../../protocols/types.ts'
import { findUnsupportedApi } from '../../providers/endpoint.ts'
import { getModelInfo, loadModelCatalog, supportsOpenAIBreakpoints } from '../../providers/model-catalog.ts'
import {
  chooseModel,
  getProviderVendor,
  LOCAL_PROVIDER,
  type ModelSelection,
  selectDefaultModel,
} from '../../providers/model-selection.ts'
import type { Session } from '../session.ts'

export const THINKING_LEVELS = ['default', 'off', 'minimal', 'low', 'medium', 'high', 'xhigh', 'max']

/** Thinking budgets, in tokens, for models that do not accept a level. */
const THINKING_BUDGETS: Record<string, number> = { minimal: 1024, low: 4096, medium: 10_000, high: 16_000 }

/** Without `modelName`, keeps the current model. A new subagent inherits its parent's; otherwise the default applies. */
export async function selectModel(session: Session, modelName: string | undefined): Promise<ModelSelection> {
  const { config, state, parent } = session
  const sourceSession = state.setup ? session : parent
  if (modelName) return chooseModel(modelName, config, sourceSession?.setup.provider)
  return sourceSession
    ? { provider: sourceSession.setup.provider, model: sourceSession.model }
    : selectDefaultModel(config)
}

/** Model family aliases, as used in files written for Claude Code. */
const MODEL_FAMILY_PATTERN = /^(haiku|sonnet|opus|fable)(plan|\[1m\])?$/i
const CLAUDE_MODEL_PATTERN = /^claude-[\d.-]*(haiku|sonnet|opus|fable)\b/i

/** Returns the family of a Claude model's ID, such as `sonnet`, if the current provider cannot accept that ID. */
async function findForeignModelFamily(session: Session, modelName: string): Promise<string | undefined> {
  const family = CLAUDE_MODEL_PATTERN.exec(modelName)?.[1]
  const { profiles = {} } = session.config.settings
  const currentModel = family && !profiles[modelName] && (await selectModel(session, undefined).catch(() => undefined))
  if (!currentModel || profiles[currentModel.provider]?.baseURL) return undefined
  const vendor = getProviderVendor(currentModel.provider, session.config)
  const models = [...(vendor ? loadModelCatalog(vendor).keys() : [])]
  const isForeign = models.length > 0 && !models.some((name) => name.startsWith('claude-'))
  return isForeign || currentModel.provider === LOCAL_PROVIDER ? family : undefined
}

/** Like `selectModel`, for the `model` field of an agent or prompt file. A family alias selects its newest model. */
export async function selectModelFromFile(session: Session, modelName: string | undefined): Promise<ModelSelection> {
  const alias = MODEL_FAMILY_PATTERN.exec(modelName ?? '')?.[1]
  const family = (alias ?? (await findForeignModelFamily(session, modelName ?? '')))?.toLowerCase()
  const isProfile = Object.keys(session.config.settings.profiles ?? {}).some((name) => name.toLowerCase() === family)
  if (!family || isProfile) return selectModel(session, family ?? modelName)
  const currentModel = await selectModel(session, undefined)
  const vendor = getProviderVendor(currentModel.provider, session.config)
  const familyPattern = new RegExp(`^(anthropic/)?claude-${family}(-\\d{1,2}([-.]\\d{1,2})?)$`)
  const models = [...(vendor ? loadModelCatalog(vendor).keys() : [])].filter((name) => familyPattern.test(name))
  const model = models.sort(new Intl.Collator('en', { numeric: true }).compare).at(-1)
  if (!model)
    session.emitNotice(`Model ${modelName} not found for ${currentModel.provider}. Using ${currentModel.model}.`)
  return { ...currentModel, model: model ?? currentModel.model }
}

export function parseThinkingLevel(rawLevel: string, { api }: Pick<Endpoint, 'api'>): string | undefined {
  const aliases: Record<string, string> = { none: 'off', on: 'medium' }
  const level = aliases[rawLevel.toLowerCase()] ?? rawLevel.toLowerCase()
  const isBudget = api === 'anthropic' && /^\d+$/.test(level) && Number(level) >= 1024
  if (isBudget || THINKING_LEVELS.includes(level)) return level === 'default' ? undefined : level
  throw createUsageError(
    `Invalid thinking level "${rawLevel}". Expected ${THINKING_LEVELS.join(', ')} or, for Anthropic, a budget of at least 1024 tokens.`,
  )
}

/** Maps the requested level, or else the stored one, to the closest that `model` supports. `undefined` is its default. */
export function resolveThinkingLevel(
  session: Session,
  endpoint: Endpoint,
  model: string,
  rawLevel?: string,
): string | undefined {
  const storedLevel = session.state.setup?.think
  const level = rawLevel === undefined ? storedLevel : parseThinkingLevel(rawLevel, endpoint)
  const supportedLevels = getModelInfo(endpoint, model).thinking
  // Only the Anthropic protocol accepts a token budget.
  if (Number(level)) return endpoint.api === 'anthropic' ? level : undefined
  if (!level || supportedLevels === undefined || supportedLevels.split(' ').includes(level)) return level
  const getDistance = (candidate: string): number =>
    Math.abs(THINKING_LEVELS.indexOf(candidate) - THINKING_LEVELS.indexOf(level))
  // A request for any thinking level must not fall back to "off".
  const [closestLevel] = supportedLevels
    .split(' ')
    .filter((candidate) => candidate && candidate !== 'off')
    .sort((a, b) => getDistance(a) - getDistance(b))
  if (closestLevel) session.emitNotice(`${model} does not support the thinking level ${level}. Using ${closestLevel}.`)
  else if (level !== 'off') session.emitNotice(`${model} does not support thinking, so the level ${level} is omitted.`)
  return closestLevel
}

/** Returns the merge patch that sets the thinking `level`. */
export function createThinkingFields(endpoint: Endpoint, model: string, level?: string): Json {
  const { needsBudget, output } = getModelInfo(endpoint, model)
  const budget = needsBudget && endpoint.api === 'anthropic' && level ? THINKING_BUDGETS[level] : undefined
  const fields = createEndpointThinkingPatch(endpoint, budget ? String(budget) : level)
  // If the catalog has the model's output limit, `max_tokens` is already at its maximum.
  return output ? { ...fields, max_tokens: undefined } : fields
}

/** Returns the fields that make a content block a cache breakpoint, or `undefined` if the model needs none. */
export function getCacheBreakpoint(endpoint: Endpoint, model: string, body: RequestBody): Json | undefined {
  if (endpoint.api !== 'anthropic' && supportsOpenAIBreakpoints(endpoint, model)) return OPENAI_CACHE_BREAKPOINT
  if (endpoint.api === 'responses') return undefined
  // Anthropic breakpoints copy the top-level `cache_control`, which the user may change or remove.
  return body.cache_control ? { cache_control: body.cache_control } : undefined
}

/** Returns the request fields that chat generates for `model`, without any from the user's profile. */
export function createDefaultBody(
  endpoint: Endpoint,
  model: string,
  { think, cacheId, outputLimit }: RequestSettings,
): RequestBody {
  const { api, quirks, presetBody } = endpoint
  const needsBreakpoint =
    api === 'chat' && quirks.cacheBreakpointModelPrefixes?.some((prefix) => model.startsWith(prefix))
  const patches = [
    presetBody,
    needsBreakpoint ? ANTHROPIC_CACHE_BREAKPOINT : {},
    quirks.cacheIdField ? { [quirks.cacheIdField]: cacheId } : {},
    think ? createThinkingFields(endpoint, model, think) : {},
    { max_tokens: outputLimit },
  ]
  return patches.reduce(applyMergePatch, protocols[api].createBody(model, getModelInfo(endpoint, model)))
}

/** The profile's fields override the defaults, and a thinking level that the user chose overrides both. */
function createBody(endpoint: Endpoint, model: string, setup: RequestSettings): RequestBody {
  const body = applyMergePatch(createDefaultBody(endpoint, model, setup), endpoint.body)
  return setup.think ? applyMergePatch(body, createThinkingFields(endpoint, model, setup.think)) : body
}

/** Lists the fields that the user or the previous profile set and that `newBody` lacks. */
function findDroppedSettings(session: Session, newBody: RequestBody, newSetup: RequestSettings): string[] {
  const { setup, protocol, body, model } = session
  // The previous provider may no longer be configured.
  const defaultBody = attempt(() => createDefaultBody(session.endpoint, model, setup)) ?? protocol.createBody(model)
  const convertedFields = ['model', 'tools', 'system', 'instructions', protocol.messagesKey]
  const isDropped = (key: string): boolean =>
    !convertedFields.includes(key) && !isSameJson(body[key], defaultBody[key]) && !isSameJson(body[key], newBody[key])
  const droppedSettings = Object.keys(body)
    .filter(isDropped)
    .map((key) => `the field ${key}`)
  // Another provider's tools are selected again, including its search.
  const replacedCount = newSetup.hasSearch && newSetup.provider !== setup.provider ? getSearchTools(body).length : 0
  if (replacedCount > 0) droppedSettings.push('earlier search results')
  const hasHostedTools =
    protocol.getTools(body).length + replacedCount < ((body.tools as unknown[] | undefined)?.length ?? 0)
  return hasHostedTools ? [...droppedSettings, "the provider's own tools"] : droppedSettings
}

/** Builds a new body for another provider, which may reject the previous provider's fields. */
export function convertBodyForProvider(
  session: Session,
  endpoint: Endpoint,
  model: string,
  setup: RequestSettings,
): { body: RequestBody; droppedSettings: string[] } {
  const { protocol: sourceProtocol, body: previousBody } = session
  const targetProtocol = protocols[endpoint.api]
  const newBody = createBody(endpoint, model, setup)
  const { items, dropped } = convertHistory(session.items.slice(session.systemItemCount), sourceProtocol, endpoint)
  const body = targetProtocol.setSystemPrompt(
    { ...setBodyTools(newBody, sourceProtocol.getTools(previousBody), endpoint), [targetProtocol.messagesKey]: items },
    sourceProtocol.getSystemPrompt(previousBody),
  )
  return { body, droppedSettings: [...dropped, ...findDroppedSettings(session, newBody, setup)] }
}

/** Regenerates the default fields for another model of the same provider. Fields that the user set are preserved. */
function updateBodyForModel(session: Session, endpoint: Endpoint, model: string, setup: RequestSettings): RequestBody {
  const { body, protocol } = session
  const previousDefaults = createBody(endpoint, session.model, session.setup)
  const newDefaults = createBody(endpoint, model, setup)
  const isGenerated = (key: string): boolean =>
    key !== protocol.messagesKey && isSameJson(body[key], previousDefaults[key])
  const keys = Object.keys({ ...previousDefaults, ...newDefaults }).filter(
    (key) => isGenerated(key) && !isSameJson(previousDefaults[key], newDefaults[key]),
  )
  return { ...body, ...Object.fromEntries(keys.map((key) => [key, newDefaults[key]])), model }
}

function assertModelSupported(endpoint: Endpoint, model: string): void {
  const unsupportedApi = findUnsupportedApi(endpoint, model)
  if (!unsupportedApi) return
  throw createUsageError(
    `${endpoint.provider} serves ${model} only through ${unsupportedApi} protocol, which is not supported. ` +
      'Choose another model or provider with -m.',
  )
}

/** Returns the session's request body converted for `endpoint` and `model`. */
export function getBodyForModel(
  session: Session,
  endpoint: Endpoint,
  model: string,
  setup: RequestSettings,
): RequestBody {
  const previousSettings = session.state.setup
  if (endpoint.provider !== previousSettings?.provider || model !== session.model) assertModelSupported(endpoint, model)
  if (!previousSettings) return createBody(endpoint, model, setup)
  if (endpoint.provider === previousSettings.provider && endpoint.api === previousSettings.api) {
    return model === session.model ? session.body : updateBodyForModel(session, endpoint, model, setup)
  }
  const { body, droppedSettings } = convertBodyForProvider(session, endpoint, model, setup)
  const droppedSummary = droppedSettings.length > 0 ? `Dropped: ${droppedSettings.join(', ')}.` : 'Nothing was dropped.'
  if (session.items.length > session.systemItemCount) {
    session.emitNotice(`The conversation now uses ${endpoint.provider} (${endpoint.api}). ${droppedSummary}`)
  }
  return body
}
