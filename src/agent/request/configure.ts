// Creates a conversation's first request and applies later changes to the model, the system prompt and the tools. The
// system prompt and the tools are regenerated only when required, because prompt caches and signed reasoning depend
// on them.

import type { AgentDefinition } from '../../api/host.ts'
import { findAgent } from '../../config/agents.ts'
import { loadSystemPromptTemplate, renderSystemPrompt } from '../../config/system-prompt.ts'
import { assertTrustUnchanged } from '../../config/trust.ts'
import type { RequestSettings, SetReason } from '../../conversation/events.ts'
import { attempt } from '../../lib/errors.ts'
import { createRandomId, sha256 } from '../../lib/hash.ts'
import { applyMergePatch, isSameJson } from '../../lib/json/json.ts'
import { removeCacheBreakpoints } from '../../protocols/caching.ts'
import { protocols, setBodyTools } from '../../protocols/protocols.ts'
import { hasSearchTool } from '../../protocols/search.ts'
import type { Endpoint, RequestBody } from '../../protocols/types.ts'
import type { ExtensionDefinition } from '../../toolbox/toolbox.ts'
import type { RequestOptions } from '../options.ts'
import type { Session } from '../session.ts'
import { createInstructionLoader } from './directory-instructions.ts'
import { applySetting, validateEditedBody } from './edit-state.ts'
import {
  createThinkingFields,
  getBodyForModel,
  getCacheBreakpoint,
  resolveThinkingLevel,
  selectModel,
  selectModelFromFile,
} from './model.ts'
import {
  checkToolNames,
  describeTools,
  getDefaultTools,
  includesWritingTool,
  selectTools,
  warnUnsupportedFields,
} from './tool-selection.ts'

const READ_ONLY_INSTRUCTION =
  'Read-only mode is on: you cannot change anything. If asked for a change, investigate and reply with a plan.'
const CACHE_ID_LENGTH = 18

interface PendingRequest {
  session: Session
  requested: RequestOptions
  endpoint: Endpoint
  setup: RequestSettings
  body: RequestBody
}

/** A subagent searches only if its parent does. */
function resolveSearch(
  { state, parent }: Session,
  requested: RequestOptions,
  endpoint: Endpoint,
): Pick<RequestSettings, 'search' | 'hasSearch'> {
  const search = requested.search ?? state.setup?.search ?? (requested.keepsSearch ? state.setup?.hasSearch : undefined)
  return { search, hasSearch: (parent ? parent.setup.hasSearch : (search ?? endpoint.search)) || undefined }
}

/** Merges the `requested` options over the stored settings. */
function mergeSettings(
  session: Session,
  requested: RequestOptions,
  endpoint: Endpoint,
  model: string,
): RequestSettings {
  const previousSettings = session.state.setup
  const { workspace, projectRoot } = session.config
  // A new agent replaces the system prompt. Auto mode, or selecting a tool with side effects, ends read-only mode.
  const oldSystem = requested.agent === undefined ? previousSettings?.system : undefined
  const oldReadOnly =
    requested.auto || includesWritingTool(session, requested.tools) ? undefined : previousSettings?.readOnly
  return {
    ...previousSettings,
    provider: endpoint.provider,
    api: endpoint.api,
    list: protocols[endpoint.api].messagesKey,
    workspace,
    projectRoot: projectRoot === workspace ? undefined : projectRoot,
    agent: (requested.agent ?? previousSettings?.agent) || undefined,
    system: requested.system ?? oldSystem,
    appendSystem: (requested.appendSystem ?? previousSettings?.appendSystem) || undefined,
    isFallback: (previousSettings?.isFallback && previousSettings.provider === endpoint.provider) || undefined,
    outputLimit: previousSettings && model === session.model ? previousSettings.outputLimit : undefined,
    think: resolveThinkingLevel(session, endpoint, model, requested.think),
    tools: requested.resetsTools ? undefined : (requested.tools ?? previousSettings?.tools),
    readOnly: (requested.readOnly ?? oldReadOnly) || undefined,
    isTurnReadOnly: (requested.isTurnReadOnly ?? previousSettings?.isTurnReadOnly) || undefined,
    ...resolveSearch(session, requested, endpoint),
    isFilter: (endpoint.filterTools && (requested.filter ?? previousSettings?.isFilter)) || undefined,
  }
}

const changesReadOnly = ({ session, setup }: PendingRequest): boolean => !session.setup.readOnly !== !setup.readOnly

/** The default system prompt contains the workspace and the project root, so a change to either invalidates it. */
const needsNewSystem = ({ session, requested, setup }: PendingRequest): boolean =>
  requested.system !== undefined ||
  session.setup.appendSystem !== setup.appendSystem ||
  session.setup.workspace !== setup.workspace ||
  session.setup.projectRoot !== setup.projectRoot

const getToolNames = (body: RequestBody, { api }: RequestSettings): string[] =>
  protocols[api].getTools(body).map(({ name }) => name)

/** Whether the read-only instruction or a tool-specific section of the default system prompt changes. */
function changesSystemSections(pendingRequest: PendingRequest, agent?: AgentDefinition): boolean {
  const { session, setup, body } = pendingRequest
  if (!session.state.setup) return false
  if (changesReadOnly(pendingRequest)) return true
  if (setup.system !== undefined) return false
  const renderTemplate = (tools: string[]): string => loadSystemPromptTemplate(tools, () => {}, agent?.system)
  return renderTemplate(getToolNames(body, setup)) !== renderTemplate(getToolNames(session.body, session.setup))
}

function applySystemPrompt(pendingRequest: PendingRequest, agent?: AgentDefinition): void {
  const { session, setup, endpoint } = pendingRequest
  const warn = (message: string): void => session.emitNotice(message)
  const toolNames = getToolNames(pendingRequest.body, setup)
  const modeInstruction = setup.readOnly && toolNames.length > 0 ? READ_ONLY_INSTRUCTION : ''
  function createSections(): string[] {
    const prompt = renderSystemPrompt(setup.workspace, toolNames, warn, agent?.system)
    const describesProject = prompt && setup.projectRoot && toolNames.length > 0
    return [
      prompt,
      describesProject ? `Your tools also reach the rest of the repository, ${setup.projectRoot}.` : '',
      modeInstruction,
      ...createInstructionLoader(session, setup.workspace).loadWorkspaceInstructions(),
    ]
  }
  const sections = setup.system === undefined ? createSections() : [setup.system, modeInstruction]
  const system = [...sections, setup.appendSystem].filter(Boolean).join('\n\n')
  pendingRequest.body = protocols[endpoint.api].setSystemPrompt(pendingRequest.body, system)
}

function needsNewTools(pendingRequest: PendingRequest): boolean {
  const { session, requested, setup, endpoint } = pendingRequest
  const previousSettings = session.setup
  if (
    requested.tools ||
    requested.resetsTools ||
    requested.readOnly ||
    changesReadOnly(pendingRequest) ||
    previousSettings.isTurnReadOnly !== setup.isTurnReadOnly
  )
    return true
  if (requested.model && previousSettings.toolsRefused) return true
  if (requested.search !== undefined || previousSettings.hasSearch !== setup.hasSearch) return true
  // A rule that turned the search off may have been removed.
  if (setup.isSearchRestricted) return true
  // Each vendor has its own search, or none.
  if (setup.hasSearch && (previousSettings.provider !== setup.provider || previousSettings.api !== setup.api))
    return true
  // A flag such as --yes may now allow a tool that was withheld because approval was unavailable.
  if (previousSettings.withheld?.some((name) => session.permissions.canRunUnattended(name))) return true
  // The previous provider may no longer be configured.
  const previousDefaultTools = attempt(() => getDefaultTools(session.endpoint, previousSettings))
  return !previousSettings.tools && !isSameJson(getDefaultTools(endpoint, setup), previousDefaultTools)
}

async function applyTools(pendingRequest: PendingRequest, agent?: AgentDefinition): Promise<void> {
  const { session, requested, setup, endpoint } = pendingRequest
  if (requested.tools) await checkToolNames(session, requested.tools, setup)
  if (agent) warnUnsupportedFields(session, agent, setup)
  const defaultTools = agent?.tools ?? getDefaultTools(endpoint, setup)
  const { enabledTools, withheld, unlisted } = selectTools(session, setup, defaultTools, agent?.disallowedTools)
  const toNames = (tools: ExtensionDefinition[]): string[] | undefined =>
    tools.length > 0 ? tools.map(({ name }) => name) : undefined
  const { body } = pendingRequest
  const selection =
    setup.hasSearch || hasSearchTool(body)
      ? (await import('../search/select.ts')).selectSearch(pendingRequest, enabledTools, agent)
      : { enabledTools, vendorTools: [] }
  pendingRequest.body = setBodyTools(body, describeTools(selection.enabledTools), endpoint, selection.vendorTools)
  setup.withheld = toNames(withheld)
  setup.unlisted = toNames(unlisted)
  setup.toolsRefused = undefined
  setup.isSearchRestricted = selection.isRestricted
}

/** Vendors partition or route their cache by this ID, so conversations with the same system prompt share it. */
function applyCacheId(pendingRequest: PendingRequest, model: string): void {
  const { setup, endpoint, body } = pendingRequest
  const { cacheIdField, cacheIdHeader, routerModelPrefix } = endpoint.quirks
  if (setup.cacheId || !(cacheIdField || cacheIdHeader)) return
  const isRouter = routerModelPrefix && model.startsWith(routerModelPrefix)
  const seed = isRouter ? createRandomId() : protocols[endpoint.api].getSystemPrompt(body)
  setup.cacheId = sha256(seed).slice(0, CACHE_ID_LENGTH)
  if (cacheIdField && !(cacheIdField in endpoint.body)) pendingRequest.body = { ...body, [cacheIdField]: setup.cacheId }
}

/** Applies the thinking level and `--set`. */
function applyFields(pendingRequest: PendingRequest, model: string): void {
  const { session, requested, setup, endpoint } = pendingRequest
  const isNewLevel = requested.think !== undefined || (session.state.setup && setup.think !== session.setup.think)
  if (isNewLevel)
    pendingRequest.body = applyMergePatch(pendingRequest.body, createThinkingFields(endpoint, model, setup.think))
  if (requested.set) {
    pendingRequest.body = validateEditedBody(
      session,
      requested.set.reduce(applySetting, pendingRequest.body),
      protocols[endpoint.api],
      '--set',
    )
  }
  // OpenAI rejects `stream_options` on a non-streaming request.
  const mayHaveChanged = !session.state.setup || requested.set
  if (mayHaveChanged && !pendingRequest.body.stream)
    pendingRequest.body = applyMergePatch(pendingRequest.body, { stream_options: null })
}

/** Sets a cache breakpoint on the system prompt, so that conversations share the cached tools and system prompt. */
function applyCacheBreakpoints(pendingRequest: PendingRequest, model: string): void {
  const { setup, endpoint } = pendingRequest
  const protocol = protocols[endpoint.api]
  const cacheBreakpoint = getCacheBreakpoint(endpoint, model, pendingRequest.body)
  const isChanged = !isSameJson(cacheBreakpoint, setup.marker)
  const body = isChanged && setup.marker ? removeCacheBreakpoints(pendingRequest.body, protocol) : pendingRequest.body
  setup.marker = cacheBreakpoint
  pendingRequest.body =
    cacheBreakpoint || isChanged
      ? protocol.setSystemPrompt(body, protocol.getSystemPrompt(body), cacheBreakpoint)
      : body
}

function recordRequest({ session, setup, body }: PendingRequest, model: string, reason: SetReason): void {
  const previousSettings = session.state.setup
  if (!previousSettings) return session.setBody('start', body, setup)
  const keys = Object.keys({ ...body, ...session.body })
  const isSame = isSameJson(previousSettings, setup) && keys.every((key) => isSameJson(body[key], session.body[key]))
  const isNewModel = setup.provider !== previousSettings.provider || model !== session.model
  if (!isSame) session.setBody(isNewModel ? 'model' : reason, body, setup)
}

/** Records a `set` event if the `requested` options change the request. `agent: ''` deselects the agent. */
export async function configureRequest(
  session: Session,
  requested: RequestOptions,
  reason: SetReason = 'flags',
): Promise<void> {
  const { config, state } = session
  if (config.trustViolation) assertTrustUnchanged(config.trustViolation.root, config.trustViolation.changedFiles)

  let agent = requested.agent ? await findAgent(requested.agent, config) : undefined
  const isExplicitModel = requested.model !== undefined && !requested.isModelFromFile
  const selectedModel = await (isExplicitModel ? selectModel : selectModelFromFile)(
    session,
    requested.model ?? agent?.model,
  )
  const keepsFallback = state.setup?.isFallback && state.setup.provider === selectedModel.provider
  const endpoint = keepsFallback ? session.endpoint : session.endpoints.getForModel(selectedModel)
  const setup = mergeSettings(session, requested, endpoint, selectedModel.model)
  if (agent?.isReadOnly) setup.readOnly = true
  const pendingRequest = {
    session,
    requested,
    endpoint,
    setup,
    body: getBodyForModel(session, endpoint, selectedModel.model, setup),
  }

  const [initialBody, initialItemCount] = [session.body, session.items.length]
  const shouldRegenerateAll = !state.setup || reason === 'reload' || requested.agent !== undefined
  let shouldRegenerateSystem = shouldRegenerateAll || needsNewSystem(pendingRequest)
  const shouldRegenerateTools = shouldRegenerateAll || needsNewTools(pendingRequest)
  // Load the agent file only when needed, so that the conversation still works after the file is deleted.
  if (setup.agent && (shouldRegenerateSystem || shouldRegenerateTools)) agent ??= await findAgent(setup.agent, config)
  if (shouldRegenerateTools) await applyTools(pendingRequest, agent)
  // A running turn may have changed the history during the awaits, and the new body must not discard that change.
  if (session.body !== initialBody || session.items.length !== initialItemCount)
    return configureRequest(session, requested, reason)
  shouldRegenerateSystem ||= shouldRegenerateTools && changesSystemSections(pendingRequest, agent)
  if (shouldRegenerateSystem) applySystemPrompt(pendingRequest, agent)
  applyCacheId(pendingRequest, selectedModel.model)
  applyFields(pendingRequest, selectedModel.model)
  const isNewEndpoint = !state.setup || setup.provider !== state.setup.provider || setup.api !== state.setup.api
  const setsCacheControl = requested.set?.some((setting) => setting.startsWith('cache_control'))
  if (shouldRegenerateSystem || isNewEndpoint || selectedModel.model !== session.model || setsCacheControl)
    applyCacheBreakpoints(pendingRequest, selectedModel.model)
  recordRequest(pendingRequest, selectedModel.model, reason)
}

/** Regenerates the system prompt and the tools from their files, if the conversation has a request. */
export async function rewriteRequest(session: Session): Promise<void> {
  if (session.state.setup) await configureRequest(session, {}, 'reload')
}

/** Regenerates the tools from the current definitions and the stored selection. */
export function refreshTools(session: Session): Promise<void> {
  const { tools, readOnly } = session.setup
  return configureRequest(session, { tools, resetsTools: !tools, readOnly })
}
