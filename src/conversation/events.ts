// The event types of a conversation.

import type { Api } from '../config/settings.ts'
import type { FailureKind } from '../lib/errors.ts'
import type { Json } from '../lib/json/json.ts'
import type { TextFormat } from '../lib/text/encoding.ts'
import type { Search, Source } from '../protocols/search.ts'
import type { DeltaKind, Item, RequestBody, StopReason, ToolResultPart, Usage } from '../protocols/types.ts'

export const JOURNAL_VERSION = 1

/** The provider of a conversation and the options that determine its request body. Contains no URL or API key. */
export interface RequestSettings {
  provider: string
  api: Api
  /** `api` is a fallback, because the base URL does not support the provider's default protocol. */
  isFallback?: boolean
  /** Name of the body field that contains the messages: `messages` or `input`. */
  list: string
  workspace: string
  /** The repository root, if tools reach it from a `workspace` below it. */
  projectRoot?: string
  agent?: string
  system?: string
  appendSystem?: string
  think?: string
  tools?: string[]
  readOnly?: boolean
  /** The `search` option. If absent, the profile or the parent conversation decides. */
  search?: boolean
  /** Web search was enabled when the tools were last selected. */
  hasSearch?: boolean
  /** A permission rule turned the vendor's search off, so the tools are selected again in each run. */
  isSearchRestricted?: boolean
  /** The body's `container` belongs to a paused reply of the current turn. */
  hasTurnContainer?: boolean
  /** Read-only until the next user message. Set by `--cmd`. */
  isTurnReadOnly?: boolean
  /** The prompt had input or an output format. Stored only if the provider's profile has `filterTools`. */
  isFilter?: boolean
  /** Tools that were excluded only because no approval prompt was available. */
  withheld?: string[]
  /** Tools that the model may call although the request lists substitutes for them. */
  unlisted?: string[]
  /** The model rejected tool definitions, so the tools are enabled again when the model changes. */
  toolsRefused?: boolean
  /** The body's output format applies to the current turn only. */
  hasTurnFormat?: boolean
  /** The user-defined output format, which is restored after a turn with `hasTurnFormat`. */
  ownFormat?: Json
  /** The fields that mark a content block as a cache breakpoint, if the model requires them. */
  marker?: Json
  /** Maximum output tokens per response, as reported by the provider. */
  outputLimit?: number
  /** Random ID that the provider uses as the prompt cache key of this conversation. */
  cacheId?: string
}

export type TurnOutcome = 'done' | FailureKind | 'defect'
export type ApprovalDecision = 'yes' | 'always' | 'no' | 'pending'
export type ToolState = Record<string, { data: unknown; text?: string }>
export type SetReason =
  'start' | 'edit' | 'mend' | 'remove' | 'model' | 'flags' | 'reload' | 'compact' | 'clear' | 'undo' | 'retry'

/** The events stored in the journal. docs/journal.md describes each type. */
export type StoredEvent = {
  at?: number
  /** The placeholders in an `append` event that represent configured secrets. */
  placeholders?: string[]
} & (
  | { type: 'start'; version: number; directory: string; title?: string; parent?: string; subagent?: boolean }
  // The new list is the first `keep` items of the previous list, then the items in `body`. `kept` is the tool state.
  | { type: 'set'; reason: SetReason; profile: RequestSettings; body: RequestBody; keep?: number; kept?: ToolState }
  | {
      type: 'append'
      role: 'user'
      items: Item[]
      followUp?: boolean
      steers?: boolean
      shape?: Json
      piped?: PipedInputLocation
      source?: SourceLocation
      /** The message is the output of a shell escape. */
      shell?: boolean
      /** Versions of the files that the message contains in full, by path. */
      seen?: Record<string, string>
    }
  | { type: 'append'; role: 'tool'; items: Item[] }
  | ReplyEvent
  | { type: 'approval'; id: string; name: string; decision: ApprovalDecision; targets?: string[] }
  // Permissions that the user granted for the rest of the conversation. They apply only in `workspace`.
  | { type: 'allow'; workspace: string; rules?: string[]; auto?: boolean }
  // `hosted` marks a call that the vendor runs within a reply.
  | { type: 'tool.start'; id: string; name: string; summary?: string; effects?: boolean; hosted?: boolean }
  | ToolEndEvent
  | {
      type: 'file.start'
      id: string
      path: string
      blob?: string
      mode?: number
      hash: string | null
      next?: NextFile
      within?: string
    }
  | { type: 'file.end'; id: string; path: string; hash: string | null; blob?: string }
  // Recorded before and after a command in a repository. `snapshot` identifies the snapshot created before it.
  | { type: 'files.start'; id: string; snapshot: string }
  | {
      type: 'files.end'
      id: string
      snapshot: string
      changes: CommandChange[]
      unknown?: string
      staged?: boolean
      movedHead?: boolean
    }
  // Recorded by a partial undo and by its repetitions. `remaining` is empty once no file is left to revert.
  | { type: 'files.undo'; remaining: string[] }
  | { type: 'keep'; name: string; data: unknown; text?: string }
  | { type: 'child'; id: string; session: string; usage?: Usage; commands?: string[] }
  | { type: 'usage'; reason: 'compact' | 'discarded'; usage: Usage }
  | JobEvent
  // /undo reverted the run whose `job` event has the timestamp `startedAt`.
  | { type: 'job.undo'; startedAt?: number }
  // One input row of --each. `source` identifies the row across jobs, and accompanies `effects`.
  | {
      type: 'row'
      key: string
      source?: string
      output?: string
      model?: string
      sources?: Source[]
      effects?: string
      usage?: Usage
    }
  | TurnEndEvent
)

/** Location of piped text: the path of a spill file, or a range of offsets in the message text. */
export type PipedInputLocation = { path: string } | { from: number; to: number }

/** The start of a run of --each. The `row` events that follow belong to it. */
export interface JobEvent {
  type: 'job'
  version: number
  /** Hash of `parts`, which contains a hash for each kind of choice that determines the answers. */
  id: string
  parts: Record<string, string>
  /** PROVIDER/MODEL. */
  model: string
  /** The value of -m that selected `model`, or '' for the default model. */
  modelSpec?: string
  /** The profile's `body`, to detect a later change. */
  profileFields?: Json
  chunkBytes?: number
}
/** The offsets of the input that an answer may replace in the message text, and the input's original encoding. */
export type SourceLocation = TextFormat & { isExact: boolean; from: number; to: number }

export interface ReplyEvent {
  type: 'append'
  role: 'assistant'
  items: Item[]
  usage: Usage
  stop?: StopReason
  /** Raw arguments that were not a JSON object, by tool call ID. */
  malformed?: Record<string, string>
  /** IDs of the tool calls in which the model wrote a secret. `items` contains only its placeholder. */
  masked?: string[]
  /** The web searches that the vendor completed within this reply, and the pages that the reply cites. */
  searches?: Search[]
  sources?: Source[]
}

/** The state of a file at one point in time. `hash` is `null` if the file does not exist, or `directory` or `fifo`. */
export interface FileState {
  hash: string | null
  blob?: string
  mode?: number
}

export interface CommandChange {
  path: string
  /** The bytes of the path in base64, if `path` cannot represent them. */
  rawPath?: string
  /** For a renamed directory, its previous path. */
  movedFrom?: string
  /** The file has other hard links, and was modified in place. */
  linked?: boolean
  before: FileState
  after: FileState
  /** Reason why the change cannot be reverted. */
  obstacle?: string
  /** For a file created in new directories, the nearest ancestor directory that already existed. */
  within?: string
}

/** The hash and size of the content that is about to be written. */
export interface NextFile {
  hash: string
  bytes: number
}

export interface ToolEndEvent extends ToolResultPart {
  type: 'tool.end'
  name: string
  summary?: string
  ms?: number
  display?: string
  /** The first lines of the diff's hunks, for a change that was applied without an approval prompt. */
  diff?: string
  /** `text` is the output of a command. */
  isCommand?: boolean
  log?: string
  /** Versions of the files that the call returned to the model or wrote, by path. */
  seen?: Record<string, string>
}

export interface TurnEndEvent {
  type: 'turn.end'
  outcome: TurnOutcome
  message?: string
  model: string
  ms: number
  usage: Usage
  /** `context` is the current token count of the context, and `window` is the size of the context window. */
  context?: number
  window?: number
}

/** Events that are sent to listeners but not stored in the journal. */
export type LiveEvent =
  | { type: 'request'; model: string }
  | { type: 'delta'; kind: DeltaKind; text: string }
  // `id` identifies a running tool call. `call` is the tool name of a call that the model is still streaming.
  | { type: 'progress'; id?: string; call?: string; text: string }
  | { type: 'retry'; message: string }
  | { type: 'notice'; message: string }
  | { type: 'answer'; text: string; sources?: Source[] }

const LIVE_EVENT_TYPES: Record<LiveEvent['type'], true> = {
  request: true,
  delta: true,
  progress: true,
  retry: true,
  notice: true,
  answer: true,
}

export const isStoredEvent = ({ type }: ChatEvent): boolean => !(type in LIVE_EVENT_TYPES)

/** `agent` is the name of the subagent that emitted the event. */
export type ChatEvent = (StoredEvent | LiveEvent) & { agent?: string }
export type EventOf<Type extends ChatEvent['type']> = Extract<ChatEvent, { type: Type }>

/** A field of the sum is `undefined` if it is `undefined` in either operand. */
export function addUsage(total: Usage | undefined, increment: Usage): Usage {
  if (!total) return increment
  const sumField = (key: keyof Usage): number | undefined => {
    const [a, b] = [total[key], increment[key]]
    return a === undefined || b === undefined ? undefined : a + b
  }
  return {
    input: sumField('input'),
    output: sumField('output'),
    cached: sumField('cached'),
    cacheWrite: sumField('cacheWrite'),
    cost: sumField('cost'),
  }
}

/** Returns the usage of one request of this conversation, or `undefined` for other events and subagent events. */
export function getEventUsage(event: ChatEvent): Usage | undefined {
  if (event.agent) return undefined
  return event.type === 'usage' || event.type === 'row' || (event.type === 'append' && event.role === 'assistant')
    ? event.usage
    : undefined
}
