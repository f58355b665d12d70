// Builds the request from which every row starts. A conversation keeps its first request, but a job follows the
// current configuration.
import { configureRequest } from '../agent/request/configure.ts'
import { createDefaultBody } from '../agent/request/model.ts'
import { getCallableTools } from '../agent/request/tool-selection.ts'
import { Session } from '../agent/session.ts'
import { findAgent } from '../config/agents.ts'
import type { Prompt } from '../conversation/attachments.ts'
import { Conversation } from '../conversation/conversation.ts'
import type { JobEvent } from '../conversation/events.ts'
import { applyMergePatch, isSameJson } from '../lib/json/json.ts'
import { addCacheBreakpoint, disableAutomaticBreakpoint } from '../protocols/caching.ts'
import type { RequestBody } from '../protocols/types.ts'
import { chooseModel, type ModelSelection, selectDefaultModel } from '../providers/model-selection.ts'
import type { JobOptions } from './types.ts'

/** Creates an in-memory conversation with the settings of `source`. */
export function createRowSession(source: Session, body = source.body, blobs = source.conversation.blobs): Session {
  const conversation = new Conversation(source.name, blobs, [
    { type: 'set', reason: 'start', profile: source.setup, body },
  ])
  return new Session('row', conversation, source)
}

/** Resolves `modelSpec`, or the default model for ''. Returns undefined if it is no longer configured. */
async function resolveModelSpec({ config, setup }: Session, modelSpec: string): Promise<string | undefined> {
  const selection: ModelSelection | undefined = await (modelSpec
    ? chooseModel(modelSpec, config, setup.provider)
    : selectDefaultModel(config)
  ).catch(() => undefined)
  return selection && `${selection.provider}/${selection.model}`
}

/**
 * Selects the model again as the previous run did, because a profile or the default may now name another one. Returns
 * the value for `JobEvent.modelSpec`.
 */
export async function refreshModel(
  session: Session,
  requestedModel: string | undefined,
  previousJob: JobEvent | undefined,
): Promise<string | undefined> {
  const currentModel = session.qualifiedModel
  if (requestedModel)
    return (await resolveModelSpec(session, requestedModel)) === currentModel ? requestedModel : undefined
  const modelSpec = previousJob?.model === currentModel ? previousJob.modelSpec : undefined
  const model = await resolveModelSpec(session, modelSpec ?? '')
  if (modelSpec === undefined) return model === currentModel && !session.setup.agent ? '' : undefined
  if (model && model !== currentModel) await configureRequest(session, { model })
  return modelSpec
}

/** Applies the fields of the profile's `body` that changed since `previousJob`. `--set` and `--think` override them. */
export async function refreshProfileFields(session: Session, set?: string[], previousJob?: JobEvent): Promise<void> {
  const { endpoint, model, setup } = session
  if (!previousJob?.model.startsWith(`${setup.provider}/`)) return
  const previousFields = previousJob.profileFields ?? {}
  const changedKeys = Object.keys({ ...previousFields, ...endpoint.body }).filter(
    (key) => !isSameJson(previousFields[key], endpoint.body[key]),
  )
  if (changedKeys.length === 0) return
  const profileBody = applyMergePatch(createDefaultBody(endpoint, model, setup), endpoint.body)
  session.setBody('flags', {
    ...session.body,
    ...Object.fromEntries(changedKeys.map((key) => [key, profileBody[key]])),
  })
  await configureRequest(session, { set, think: setup.think })
}

async function hasRequestedTools({ setup, options, config }: Session, { defaultTools }: JobOptions): Promise<boolean> {
  if (setup.tools || (setup.agent && (await findAgent(setup.agent, config)).tools)) return true
  const approvesCalls = options.yes || options.auto || options.allow?.length
  return defaultTools !== 'never' && Boolean(approvesCalls || setup.readOnly || setup.isFilter)
}

/** Returns a copy of `session` with a regenerated system prompt and only the tools that rows get. */
export async function createTemplate(session: Session, options: JobOptions, startsWithJob: boolean): Promise<Session> {
  const template = createRowSession(session)
  const { set } = options.requested
  await configureRequest(template, { set }, 'reload')
  // The tools precede the messages in the cached prefix, so a job that continues a conversation keeps them.
  const continuesConversation = !startsWithJob && session.items.length > session.systemItemCount
  if (continuesConversation && options.defaultTools === 'read') return template
  if (await hasRequestedTools(session, options)) return template
  const readingTools = getCallableTools(template).filter(({ readsFiles, readOnly }) => readsFiles && readOnly)
  const tools = options.defaultTools === 'read' ? readingTools.map(({ name }) => name) : []
  await configureRequest(template, { set, tools })
  return template
}

/** Moves the cache breakpoint to the end of the prefix that all rows share. A row's own input is never reused. */
export function createSharedBody(
  { body, setup: { marker: cacheBreakpoint, list: messagesKey }, items, protocol }: Session,
  { attachments = [] }: Prompt,
): RequestBody {
  if (!cacheBreakpoint) return body
  // Attachments get a separate cache breakpoint, which also covers the history.
  const lastUserIndex =
    attachments.length > 0 ? -1 : items.findLastIndex((item) => protocol.decode(item).role === 'user')
  const markedItems = items.map((item, index) =>
    index === lastUserIndex ? addCacheBreakpoint(item, protocol, cacheBreakpoint) : item,
  )
  return { ...disableAutomaticBreakpoint(body, cacheBreakpoint), [messagesKey]: markedItems }
}
