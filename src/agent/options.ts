// Conversation options, and the interface through which approvals are requested.

import type { Terminal } from '../api/context.ts'
import type { FileDiff, Proposal } from '../api/tool.ts'

/** `always` also approves identical calls, `wider` adds the proposal's allow rules, and `auto` enables auto mode. */
export type Approval =
  { decision: 'yes' | 'always' | 'auto' } | { decision: 'wider'; save?: boolean } | { decision: 'no'; reason?: string }

export interface Question {
  /** The call's id, as in its `tool.start` and `tool.end` events. */
  id: string
  tool: string
  proposal: Proposal<unknown>
  /** Set if the call replaces a file. */
  diff?: FileDiff
  /** Whether auto mode is off and would have allowed this call. */
  offersAuto?: boolean
  /** Label of the subagent that made the call. */
  agent?: string
}

/** A call with valid arguments that has not run yet. Secrets are masked. */
export interface ProposedCall extends Pick<Question, 'id' | 'tool' | 'diff' | 'agent'> {
  arguments: Record<string, unknown>
  summary: string
  readOnly: boolean
  /** Whether the call runs a program. */
  isCommand: boolean
}

/** Answers approval prompts. Without a user, a call that needs approval ends the turn until `continue`. */
export interface User {
  approve(question: Question, signal: AbortSignal): Promise<Approval>
  /** Asks whether a call that was running when the process crashed took effect. */
  recall?(question: Question, signal: AbortSignal): Promise<'happened' | 'not' | 'unknown'>
  /** Receives every call before it is authorized, and again after an approval prompt. Throwing rejects the call. */
  checkCall?(call: ProposedCall, signal: AbortSignal): void | Promise<void>
  /** Answers a slash command's yes/no question, such as whether /undo reverts the changes of a shell command. */
  confirm?(message: string, signal: AbortSignal): Promise<boolean>
  terminal?: Terminal
}

/** Options that determine the request. On a stored conversation, each provided option is recorded as a change. */
export interface RequestOptions {
  model?: string
  agent?: string
  system?: string
  /** Added to the end of the system prompt. It replaces the text of an earlier `appendSystem`. */
  appendSystem?: string
  think?: string
  /** Settings in the `PATH=JSON` format of `--set`. */
  set?: string[]
  /** Tool names, which may contain `*`. */
  tools?: string[]
  /** @internal Restores the default tool selection. */
  resetsTools?: boolean
  /** @internal Whether `model` comes from a file, which may use another program's model aliases. */
  isModelFromFile?: boolean
  /** Enables or disables web search, which otherwise follows the profile's `search`. */
  search?: boolean
  /** @internal The current profile's `search` also applies to the new `model`. */
  keepsSearch?: boolean
  readOnly?: boolean
  /** Edits in the project and sandboxed commands need no approval. Ends a stored read-only mode. */
  auto?: boolean
  /** @internal Read-only mode for the next turn only. */
  isTurnReadOnly?: boolean
  /** Marks a request that only transforms its input. The model is offered the profile's `filterTools`, if defined. */
  filter?: boolean
  workspace?: string
}

export interface Options extends RequestOptions {
  /** Name of the conversation. It is created if it does not exist. */
  session?: string
  /** If false, no file is written and no lock is acquired. */
  save?: boolean
  yes?: boolean
  allow?: string[]
  maxRounds?: number
  /** A shell command. Each turn continues until it exits with 0. */
  until?: string
  /** Cost limit in US dollars, including subagents. Defaults to `maxCost` in the config. */
  maxCost?: number
  user?: User
  /** Set if emitted text deltas cannot be retracted, so that a retry does not repeat them. Ignored with a `shape`. */
  live?: boolean
}
