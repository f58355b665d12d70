// Edits the request body: for /state and --set, and for the output format of a structured turn.

import { createUsageError } from '../../lib/errors.ts'
import { findRoundedNumber } from '../../lib/json/exact-numbers.ts'
import {
  applyMergePatch,
  createVerbatimValue,
  isObject,
  isSameJson,
  type Json,
  tryParseJson,
} from '../../lib/json/json.ts'
import { repairCallPairing } from '../../protocols/pairing.ts'
import type { Item, Protocol, RequestBody } from '../../protocols/types.ts'
import { getOpenCalls, type Session } from '../session.ts'

function isMessage(item: unknown, protocol: Protocol): boolean {
  try {
    return isObject(item) && Boolean(item.role ?? item.type) && Boolean(protocol.decode(item))
  } catch {
    return false
  }
}

/** Validates an edited `body` and repairs unpaired tool calls and results. `source` names the edit in errors. */
export function validateEditedBody(session: Session, body: unknown, protocol: Protocol, source: string): RequestBody {
  const { messagesKey } = protocol
  if (!isObject(body) || !Array.isArray(body[messagesKey]))
    throw createUsageError(`${source}: invalid request. Expected an object with a "${messagesKey}" array.`)
  if (body.tools != null && !(Array.isArray(body.tools) && body.tools.every(isObject)))
    throw createUsageError(`${source}: invalid "tools". Expected an array of objects.`)
  const editedItems = body[messagesKey] as Item[]
  const invalidIndex = editedItems.findIndex((item) => !isMessage(item, protocol))
  if (invalidIndex >= 0)
    throw createUsageError(
      `${source}: invalid ${messagesKey}[${invalidIndex}]. Expected a message in this protocol's format.`,
    )

  const openCallIds = session.state.setup ? getOpenCalls(session).map(({ id }) => id) : []
  const { items, repairs } = repairCallPairing(protocol, editedItems, openCallIds)
  if (repairs.length > 0) session.emitNotice(`The edit was repaired: ${repairs.join('; ')}.`)
  return { ...body, [messagesKey]: items }
}

export function replaceBody(session: Session, editedBody: unknown): void {
  const { protocol, setup, body: previousBody } = session
  const body = validateEditedBody(session, editedBody, protocol, 'The state')
  // Store an edited system prompt in the settings, so that an unrelated flag does not regenerate it later.
  const system =
    protocol.getSystemPrompt(body) === protocol.getSystemPrompt(previousBody)
      ? setup.system
      : protocol.getSystemPrompt(body)
  const withheld = isSameJson(body.tools, previousBody.tools) ? setup.withheld : undefined
  session.setBody('edit', body, { ...setup, system, withheld })
}

/**
 * Returns the index of the first reply that an edit of `previousBody` invalidates: the reply after the last edited user
 * message or tool result. A change to the settings or the system prompt invalidates the last answer. A reply that the
 * user edited is never stale.
 */
export function findFirstStaleIndex(
  { items, protocol, setup, systemItemCount }: Session,
  previousBody: RequestBody,
): number | undefined {
  const previousItems = previousBody[setup.list] as Item[]
  const getRole = (index: number): string | undefined => items[index] && protocol.decode(items[index]).role
  let unchangedCount = 0
  while (
    unchangedCount < items.length &&
    isSameJson(items.at(-1 - unchangedCount), previousItems.at(-1 - unchangedCount))
  )
    unchangedCount++
  const lastEditedIndex = items.length - unchangedCount - 1
  if (unchangedCount === 0 || getRole(items.length - 1) !== 'assistant') return undefined
  const lastUserIndex = items.findLastIndex((_, index) => getRole(index) === 'user')
  const isInLastTurn = lastEditedIndex >= Math.max(lastUserIndex, systemItemCount)
  const anchorIndex = isInLastTurn
    ? items.findIndex((_, index) => index >= lastEditedIndex && getRole(index) !== 'assistant')
    : lastUserIndex
  const staleIndex = items.findIndex((_, index) => index > anchorIndex && getRole(index) === 'assistant')
  return anchorIndex < 0 || staleIndex < 0 ? undefined : staleIndex
}

function assignPath(target: unknown, [key, ...remainingKeys]: string[], value: unknown, setting: string): unknown {
  if (key === undefined) return value
  if (Array.isArray(target)) {
    const index = Number(key) < 0 ? target.length + Number(key) : Number(key)
    if (!Number.isInteger(index) || index < 0 || index > target.length) {
      throw createUsageError(`--set ${setting}: invalid index "${key}" for an array of length ${target.length}.`)
    }
    const item = assignPath(target[index], remainingKeys, value, setting)
    return target.toSpliced(index, 1, ...(item === undefined ? [] : [item]))
  }
  if (target === undefined || target === null)
    return assignPath(key === '0' ? [] : {}, [key, ...remainingKeys], value, setting)
  if (!isObject(target)) throw createUsageError(`--set ${setting}: ${JSON.stringify(target)} has no field "${key}".`)
  return {
    ...target,
    [key]: assignPath(Object.hasOwn(target, key) ? target[key] : undefined, remainingKeys, value, setting),
  }
}

/** Applies one `PATH=JSON` setting. An empty value removes the field. */
export function applySetting(body: Json, setting: string): Json {
  const [, path = '', text = ''] = /^([^=]*)=(.*)$/s.exec(setting) ?? []
  const keys = path.split(/[.[\]]/).filter(Boolean)
  if (keys.length === 0)
    throw createUsageError(`Invalid --set "${setting}". Expected PATH=JSON, such as temperature=0.2.`)
  const value = tryParseJson(text)
  if (text && value === undefined) {
    throw createUsageError(`--set ${setting}: the value is not JSON. A string needs quotes: --set '${path}="text"'.`)
  }
  if (findRoundedNumber(text))
    throw createUsageError(`--set ${setting}: the number exceeds double precision and would be rounded.`)
  return assignPath(body, keys, value, setting) as Json
}

/** Returns the values of `body` that the merge patch `removal` would delete. */
function getRemovedValues(body: unknown, removal: Json): Json | undefined {
  if (!isObject(body)) return undefined
  const entries = Object.entries(removal).flatMap(([key, nestedPatch]) => {
    const value = isObject(nestedPatch) ? getRemovedValues(body[key], nestedPatch) : body[key]
    return value === undefined ? [] : [[key, value]]
  })
  return entries.length > 0 ? Object.fromEntries(entries) : undefined
}

/** Returns the merge patch that restores `values` after `removal` has been applied. */
function createRestorePatch(values: Json, removal: Json): Json {
  const entries = Object.entries(removal).map(([key, nestedPatch]) => {
    const value = values[key]
    if (!isObject(value)) return [key, value]
    return [key, isObject(nestedPatch) ? createRestorePatch(value, nestedPatch) : createVerbatimValue(value)]
  })
  return Object.fromEntries(entries)
}

/** Whether a schema in the request would prevent tool calls, so that it is sent only with a correction. */
export const defersSchema = ({ endpoint, protocol, body }: Session): boolean =>
  endpoint.quirks.schemaPreventsToolCalls === true && protocol.getTools(body).length > 0

/** Sets the structured output format. Without `schema`, restores the format that the user had set, if any. */
export function setOutputFormat(session: Session, schema?: Json): void {
  const { setup, protocol, body } = session
  if (!schema && !setup.hasTurnFormat) return
  const removal = protocol.createFormatPatch()
  const userFormat = setup.hasTurnFormat ? setup.ownFormat : getRemovedValues(body, removal)
  const format = schema ? protocol.createFormatPatch(schema) : createRestorePatch(userFormat ?? {}, removal)
  const formatSettings = { hasTurnFormat: schema && true, ownFormat: schema && userFormat }
  session.setBody('flags', applyMergePatch(applyMergePatch(body, removal), format), { ...setup, ...formatSettings })
}
