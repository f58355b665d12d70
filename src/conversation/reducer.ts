// Reduces a conversation's events to its state. The reducer performs no I/O and is protocol-independent.

import type { Json } from '../lib/json/json.ts'
import type { Source } from '../protocols/search.ts'
import type { Item, RequestBody, StopReason, ToolResultPart } from '../protocols/types.ts'
import type { FileState, PipedInputLocation, RequestSettings, StoredEvent, ToolState } from './events.ts'

/** Progress of a tool call in the current round. */
export interface CallProgress {
  startEvent?: { summary?: string; effects?: boolean }
  result?: ToolResultPart
  childSession?: string
  wasPending?: boolean
  malformedArguments?: string
  isMasked?: boolean
}

export interface ConversationState {
  /** `undefined` until the first `set` event. */
  setup?: RequestSettings
  body: RequestBody
  roundCalls: Map<string, CallProgress>
  /** Keys, from `formatAlwaysKey`, of the calls that the user approved with "always". */
  alwaysAllowedKeys: Set<string>
  /** The allow rules that the user added and the auto mode setting, by workspace. */
  workspaceGrants: Map<string, { rules: string[]; auto?: boolean }>
  /** The most recent message with piped text. */
  pipedMessage?: { location: PipedInputLocation; item: Item; api: RequestSettings['api'] }
  /** IDs of the tool calls whose file changes are not recorded yet, by snapshot. */
  pendingSnapshots: Map<string, string>
  /** The hash of the last stored version of each file, by path. The next version is stored as a delta. */
  latestCopyHashes: Map<string, string>
  toolState: ToolState
  childSessions: Set<string>
  /** The version of each file that the model last received, by path. */
  fileVersions: Map<string, string>
  /** The `fileVersions` that /undo restores if the last step is a /clear. */
  clearedVersions?: Map<string, string>
  /** The provider's token count for the first `items` entries of the message list. */
  measuredUsage?: { tokens: number; items: number }
  /** Time of the user message that started the last turn, or of the last job's start. */
  turnStartTime?: number
  /** The user message that started the last turn. */
  userMessage?: Item
  /** The protocol of `userMessage`. */
  userMessageApi?: RequestSettings['api']
  /** The output format that the last user message requested. */
  outputFormat?: Json
  /** The pages that the replies of the last turn cite. */
  sources?: Source[]
  /** Status after the most recent event. `/continue` uses it to determine the remaining steps. */
  lastStatus?: StopReason | 'edit' | 'delivered'
}

const createEmptyState = (): ConversationState => ({
  body: {},
  roundCalls: new Map(),
  alwaysAllowedKeys: new Set(),
  workspaceGrants: new Map(),
  pendingSnapshots: new Map(),
  latestCopyHashes: new Map(),
  toolState: {},
  childSessions: new Set(),
  fileVersions: new Map(),
})

export const getItems = ({ setup, body }: ConversationState): Item[] => (setup ? (body[setup.list] as Item[]) : [])

export const formatAlwaysKey = (tool: string, target = ''): string => `${tool}(${target})`

const getCallProgress = (state: ConversationState, id: string): CallProgress => state.roundCalls.getOrInsert(id, {})

function recordFileVersions(state: ConversationState, versions: Record<string, string> = {}): void {
  for (const [path, version] of Object.entries(versions)) state.fileVersions.set(path, version)
}

function recordCopy(state: ConversationState, path: string, { hash, blob }: FileState): void {
  if (hash && blob) state.latestCopyHashes.set(path, hash)
}

export const mergeSources = (sources: Source[], newSources: Source[]): Source[] => [
  ...new Map([...sources, ...newSources].map((source) => [source.url, source])).values(),
]

/** Mutates `state`, so that a long journal is reduced in linear time. Items are never mutated. */
export function applyEvent(state: ConversationState, event: StoredEvent): ConversationState {
  switch (event.type) {
    case 'set': {
      const { profile, body, keep = 0 } = event
      state.body = { ...body, [profile.list]: [...getItems(state).slice(0, keep), ...(body[profile.list] as Item[])] }
      state.setup = profile
      state.toolState = event.kept ?? state.toolState
      if (keep < (state.measuredUsage?.items ?? 0) || event.reason === 'model') state.measuredUsage = undefined
      if (event.reason === 'edit') state.lastStatus = 'edit'
      if (event.reason === 'retry') state.lastStatus = undefined
      if (['retry', 'undo', 'clear'].includes(event.reason)) state.sources = undefined
      if (event.reason === 'clear')
        Object.assign(state, { fileVersions: new Map(), clearedVersions: state.fileVersions })
      if (event.reason === 'undo')
        Object.assign(state, { fileVersions: state.clearedVersions ?? new Map(), clearedVersions: undefined })
      if (event.reason === 'undo')
        Object.assign(state, { lastStatus: 'delivered', outputFormat: undefined, userMessage: undefined })
      break
    }
    case 'append': {
      const items = getItems(state)
      items.push(...event.items)
      state.roundCalls = new Map()
      state.lastStatus = undefined
      if (event.role === 'user') recordFileVersions(state, event.seen)
      if (event.role === 'user' && !event.followUp) {
        state.outputFormat = event.shape
        state.sources = undefined
        state.turnStartTime = event.at
        state.clearedVersions = undefined
        state.userMessage = event.items.at(-1)
        state.userMessageApi = state.setup?.api
        const { userMessage: item, setup } = state
        if (event.piped && item && setup) state.pipedMessage = { location: event.piped, item, api: setup.api }
      }
      if (event.role !== 'assistant') break
      state.lastStatus = event.stop ?? 'done'
      for (const [id, malformedArguments] of Object.entries(event.malformed ?? {}))
        state.roundCalls.set(id, { malformedArguments })
      for (const id of event.masked ?? []) getCallProgress(state, id).isMasked = true
      const { input, output = 0 } = event.usage
      if (event.sources) state.sources = mergeSources(state.sources ?? [], event.sources)
      // A vendor samples again after each search and reports the sum of the inputs, which exceeds the context size.
      if (input && !event.searches) state.measuredUsage = { tokens: input + output, items: items.length }
      break
    }
    case 'approval':
      // Clearing `startEvent` makes the call of a paused subagent run again instead of being reported as interrupted.
      if (event.decision === 'pending')
        Object.assign(getCallProgress(state, event.id), { startEvent: undefined, wasPending: true })
      if (event.decision !== 'always') break
      for (const target of event.targets?.length ? event.targets : [''])
        state.alwaysAllowedKeys.add(formatAlwaysKey(event.name, target))
      break
    case 'allow': {
      const { rules = [], auto } = state.workspaceGrants.get(event.workspace) ?? {}
      state.workspaceGrants.set(event.workspace, {
        rules: [...rules, ...(event.rules ?? [])],
        auto: event.auto ?? auto,
      })
      break
    }
    case 'tool.start':
      getCallProgress(state, event.id).startEvent = event
      break
    case 'tool.end':
      getCallProgress(state, event.id).result = event
      recordFileVersions(state, event.seen)
      break
    case 'file.start':
    case 'file.end':
      recordCopy(state, event.path, event)
      break
    case 'files.start':
      state.pendingSnapshots.set(event.snapshot, event.id)
      break
    case 'files.end':
      state.pendingSnapshots.delete(event.snapshot)
      for (const { path, before, after } of event.changes) recordCopy(state, path, after.blob ? after : before)
      break
    case 'child':
      getCallProgress(state, event.id).childSession = event.session
      state.childSessions.add(event.session)
      break
    case 'job':
      state.turnStartTime = event.at
      break
    case 'keep':
      state.toolState = { ...state.toolState, [event.name]: { data: event.data, text: event.text } }
      break
    case 'turn.end':
      if (event.outcome === 'done') state.lastStatus = 'delivered'
      break
  }
  return state
}

export const reduceEvents = (events: StoredEvent[]): ConversationState => events.reduce(applyEvent, createEmptyState())
