// Assembles the tool calls of a Chat Completions stream. Servers omit, repeat or change both `index` and `id`, so
// neither identifies a call alone. The name, and whether the arguments are complete, decide the remaining cases.
import { isObject, type Json, tryParseJson } from '../lib/json/json.ts'
import { removeRepeatedCalls, serializeArguments } from './calls.ts'
import { createIncompleteResponseError } from './errors.ts'

export interface ToolCallDelta extends Json {
  index?: number | null
  id?: string | null
  function?: { name?: string | null; arguments?: unknown } | null
}

interface CallLabels {
  index?: number
  id?: string
  name: string
}

class StreamedCall implements CallLabels {
  readonly index?: number
  id?: string
  name = ''
  json = ''
  readonly extraFields: Json = {}
  /** The number of open JSON objects, or `undefined` before the first one. */
  #depth?: number
  #isInString = false
  #isEscaped = false

  constructor(index?: number) {
    this.index = index
  }

  /** Whether the arguments' outermost object has been closed. */
  get isComplete(): boolean {
    return this.#depth === 0
  }

  appendArguments(fragment: string): void {
    if (this.isComplete && fragment === this.json) return
    // Some gateways send `{}` as a placeholder before the arguments.
    if (this.isComplete && fragment.trim() && this.json === '{}') this.json = ''
    this.json += fragment
    for (const character of fragment) {
      if (this.#isEscaped) this.#isEscaped = false
      else if (character === '"') this.#isInString = !this.#isInString
      else if (this.#isInString) this.#isEscaped = character === '\\'
      else if (character === '{') this.#depth = (this.#depth ?? 0) + 1
      else if (character === '}') this.#depth = (this.#depth ?? 0) - 1
    }
  }
}

/** Returns whether a delta with `labels` and `fragment` belongs to `call`, the closest match for those labels. */
function continuesCall(call: StreamedCall, { index, id, name }: CallLabels, fragment: string): boolean {
  const hasSameId = id !== undefined && id === call.id
  const hasOtherId = id !== undefined && call.id !== undefined && !hasSameId
  if (index !== undefined && call.index !== undefined && index !== call.index)
    return hasSameId && !name && !call.isComplete
  if (!name) return !(hasOtherId && call.isComplete)
  if (!call.name) return true
  if (name !== call.name) return false
  if (call.isComplete) return hasSameId && call.json === '{}'
  // A new ID with no arguments yet starts a parallel call of the same tool.
  return !hasOtherId || fragment !== '' || (call.json !== '' && index !== undefined)
}

const createAmbiguityError = (): Error =>
  createIncompleteResponseError(
    'The provider streamed arguments with no index or ID for several tool calls, so none was run. ' +
      'Try --set parallel_tool_calls=false or --set stream=false.',
  )

export class CallAssembler {
  readonly #calls: StreamedCall[] = []
  /** Calls that were waiting together for unlabeled arguments, which are assigned in order. */
  readonly #competingCalls = new Set<StreamedCall>()

  get lastCall(): StreamedCall | undefined {
    return this.#calls.at(-1)
  }

  /** Adds the `tool_calls` of one chunk. */
  addDeltas(deltas: ToolCallDelta[]): void {
    for (const [arrayIndex, delta] of deltas.entries()) {
      const { index, id: rawId, type: _, function: fn, ...extraFields } = delta
      const id = String(rawId ?? '').trim() || undefined
      // Moonshot labels the deltas of one chunk only by their order.
      const isLabeledByOrder = deltas.length > 1 && !(id && this.#calls.some((call) => call.id === id))
      const labels = { index: index ?? (isLabeledByOrder ? arrayIndex : undefined), id, name: fn?.name ?? '' }
      const fragment = serializeArguments(fn?.arguments)
      const isUnlabeled = labels.index === undefined && !id && !labels.name

      let call = isUnlabeled && fragment ? this.#findWaitingCall() : this.#findClosestCall(labels)
      if (!call || !continuesCall(call, labels, fragment)) {
        call = new StreamedCall(labels.index)
        this.#calls.push(call)
      }
      call.id ??= id
      call.name ||= labels.name
      call.appendArguments(fragment)
      for (const [key, value] of Object.entries(extraFields)) if (value !== null) call.extraFields[key] = value
    }
  }

  #findClosestCall({ index, id }: CallLabels): StreamedCall | undefined {
    const matchesIndex = (call: StreamedCall): boolean => index !== undefined && call.index === index
    const matchesId = (call: StreamedCall): boolean => id !== undefined && call.id === id
    return (
      (id ? this.#calls.findLast((call) => matchesIndex(call) && matchesId(call)) : undefined) ??
      this.#calls.findLast(matchesIndex) ??
      this.#calls.findLast(matchesId) ??
      this.#calls.find((call, ordinal) => ordinal === index && call.index === undefined && !call.isComplete) ??
      this.lastCall
    )
  }

  #findWaitingCall(): StreamedCall | undefined {
    const waitingCalls = this.#calls.filter(({ name, isComplete }) => name && !isComplete)
    const startedCalls = waitingCalls.filter(({ json }) => json)
    if (startedCalls.length > 1) throw createAmbiguityError()
    if (startedCalls.length === 0 && waitingCalls.length > 1)
      for (const call of waitingCalls) this.#competingCalls.add(call)
    return startedCalls[0] ?? waitingCalls[0] ?? this.lastCall
  }

  finish(): StreamedCall[] {
    // The assignment in order is certain only if each of those calls received one valid object.
    if (this.#competingCalls.values().some(({ json }) => !isObject(tryParseJson(json)))) throw createAmbiguityError()
    const calls: StreamedCall[] = []
    for (const call of this.#calls) {
      // Only now is it certain that a delta with a new label did not start another call.
      const previousCall = calls.at(-1)
      const isSameCall = !call.name || (call.name === previousCall?.name && call.id && call.id === previousCall.id)
      if (previousCall && isSameCall && (!previousCall.isComplete || !call.json)) {
        previousCall.appendArguments(call.json)
        Object.assign(previousCall.extraFields, call.extraFields)
      } else if (call.name || call.json) calls.push(call)
    }
    // A call without an ID may repeat the first call at its index.
    const firstIds = new Map(calls.toReversed().map(({ index, id }) => [index, id]))
    return removeRepeatedCalls(calls, ({ id, index, name, json }) => ({
      // A trailing empty delta has a new ID if the ID changes with every delta.
      id: (json || index === undefined ? id : undefined) ?? firstIds.get(index) ?? `#${index}`,
      name,
      arguments: json,
    }))
  }
}
