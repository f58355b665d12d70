// The public API of hooks.
import type { Host } from './host.ts'

export interface HookCall {
  id: string
  tool: string
  /** The tool's `standsInFor` and `otherNames`. */
  aliases: string[]
  arguments: Record<string, unknown>
  /** Whether `rule`, such as `bash(git push*)`, would match this call as a deny rule. */
  matchesRule(rule: string): Promise<boolean>
}

/** The argument of a hook, by event name. Prompts, results and answers are masked as they are for the model. */
export interface HookEvents {
  /** Precedes the first request of a run, and the first after the history is cleared or compacted. */
  'session.start': { source: 'startup' | 'resume' | 'clear' | 'compact' }
  'session.end': Record<string, never>
  /** `input` is the piped text, or the row of `--each`. */
  prompt: { text: string; input?: string }
  'tool.before': HookCall
  /** `originals` has the previous text of each file that the tool edited, by path, or `null` for a new file. */
  'tool.after': HookCall & { text: string; failed: boolean; originals: Record<string, string | null> }
  notification: { type: 'approval' | 'idle'; message: string }
  /** The model has answered. `continuationCount` is the number of times that this hook has continued the turn. */
  answer: { text: string; continuationCount: number }
  /** The turn has ended, with any outcome. `events` are its stored events. */
  'turn.end': { events: Record<string, unknown>[] }
}

export type HookEventName = keyof HookEvents

export interface HookResult {
  /** The reason for rejecting a prompt or a call. On `tool.after` and `answer`, it is treated as `context`. */
  block?: string
  /** Text for the model. On `answer`, it continues the turn. */
  context?: string
  /** On `tool.before`, replaces the call's arguments. */
  arguments?: Record<string, unknown>
  /** On `tool.before`, the reason why the call needs approval, regardless of allow rules and `--yes`. */
  ask?: string
  /** On `tool.after`, replaces the text of the result. */
  text?: string
  /** The reason for ending the turn as incomplete. */
  stop?: string
}

export interface HookContext extends Host {
  /** Aborts when the hook times out or the turn is cancelled. */
  signal: AbortSignal
  /** `journal` is the path of the conversation's journal, if it is saved. */
  session: { name: string; kind: 'main' | 'subagent' | 'row'; journal?: string }
  mode: { isAuto: boolean; isReadOnly: boolean; approvesAll: boolean }
  /** The value of the option that the hook declares. */
  option?: string
  /** Returns the absolute paths of the files that differ from the start of the turn, among those that /undo tracks. */
  listChangedFiles(): string[]
  /** Returns the name of the installed tool that `standsInFor` the tool `name`, if any. */
  findSubstitute(name: string): string | undefined
  /**
   * Runs and records a tool call that the model does not see, and that triggers no hooks. With `isApproved`, it prompts
   * only if its proposal sets `ask`, `mustAsk` or `capability`. Deny rules apply. Throws if the call does not run.
   */
  callTool(
    name: string,
    args: Record<string, unknown>,
    options?: { isApproved?: boolean },
  ): Promise<{ text: string; failed: boolean }>
}

// biome-ignore lint/suspicious/noConfusingVoidType: a hook's return value is optional
type HookOutput = HookResult | void

export type Hook<Name extends HookEventName = HookEventName> = Name extends HookEventName
  ? {
      /** The hook's name in messages. */
      hook: string
      on: Name
      /** In seconds. Defaults to 60. */
      timeout?: number
      /**
       * The hook runs only in the user's conversation, only if this option is set, and after the hooks without one.
       * The hook that is named after the option implements it, and runs last.
       */
      option?: 'until'
      /** The file that defines the hook, if not this module. */
      source?: string
      run(event: HookEvents[Name], context: HookContext): HookOutput | Promise<HookOutput>
    }
  : never
