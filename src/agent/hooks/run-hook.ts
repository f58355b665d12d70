// Runs one hook with a timeout, validates its result and reports its failure.
import type { HookContext, HookEventName, HookEvents, HookResult } from '../../api/hook.ts'
import { maskToolOutput } from '../../config/secrets.ts'
import { JournalFailure } from '../../conversation/journal.ts'
import { isSuspendedTurnError, messageOf } from '../../lib/errors.ts'
import { isObject } from '../../lib/json/json.ts'
import { withTimeLimit } from '../../lib/time.ts'
import type { ExtensionDefinition } from '../../toolbox/toolbox.ts'
import { runCancellable } from '../cancellable.ts'
import type { Turn } from '../turn.ts'
import { createHookContext } from './hook-context.ts'

const DEFAULT_TIMEOUT_SECONDS = 60
const SLOW_HOOK_NOTICE_MS = 10_000
const TEXT_FIELDS = ['block', 'context', 'ask', 'text', 'stop']

export interface HookOutcome extends HookResult {
  name: string
  /** Set if the hook threw, timed out or returned an invalid result. */
  error?: string
}

type HookFunction = (event: unknown, context: HookContext) => unknown

/** Validates the return value of a hook, which is user code. */
function validateResult(returnValue: unknown): HookResult {
  if (returnValue === undefined || returnValue === null) return {}
  if (!isObject(returnValue))
    throw new Error(`It returned a value of type ${typeof returnValue}. Expected an object or undefined.`)
  for (const [field, value] of Object.entries(returnValue)) {
    if (value === undefined) continue
    if (field !== 'arguments' && !TEXT_FIELDS.includes(field))
      throw new Error(`It returned the unknown field "${field}". Expected ${TEXT_FIELDS.join(', ')} or arguments.`)
    if (field === 'arguments' ? !isObject(value) : typeof value !== 'string')
      throw new Error(
        `It returned an invalid "${field}". Expected ${field === 'arguments' ? 'an object' : 'a string'}.`,
      )
  }
  return returnValue
}

/** Returns the enabled hooks for the event `on`, in execution order. */
export function listHooks({ session }: Turn, on: HookEventName): ExtensionDefinition[] {
  const hooks = session.listHooks().filter((hook) => hook.on === on)
  const getRank = ({ name, option }: ExtensionDefinition): number => (option ? (name === option ? 2 : 1) : 0)
  return hooks.toSorted((a, b) => getRank(a) - getRank(b))
}

/** Rejects only if `signal` aborts, or if a tool call of the hook suspends the turn or cannot be recorded. */
export async function runHook<Name extends HookEventName>(
  turn: Turn,
  definition: ExtensionDefinition,
  event: HookEvents[Name],
  signal = turn.signal,
): Promise<HookOutcome> {
  const { session } = turn
  const { name, option, timeout: seconds = DEFAULT_TIMEOUT_SECONDS } = definition
  const label = `${definition.isObserver ? 'observer' : 'hook'} ${name}`
  // A hook that implements an option reports its own progress.
  using _noticeTimer = option
    ? undefined
    : setTimeout(() => session.emitNotice(`Waiting for the ${label}.`), SLOW_HOOK_NOTICE_MS)
  async function invokeHook(hookSignal: AbortSignal): Promise<unknown> {
    const hook = (await session.toolbox.loadHook(definition)) as { run: HookFunction }
    return hook.run(event, createHookContext(turn, definition, hookSignal))
  }
  signal.throwIfAborted()
  try {
    const returnValue = await withTimeLimit({ seconds, signal, message: `It timed out after ${seconds} s.` }, (limit) =>
      runCancellable(() => invokeHook(limit), limit).finally(() => limit.throwIfAborted()),
    )
    return { ...validateResult(returnValue), name }
  } catch (error) {
    if (signal.aborted || isSuspendedTurnError(error) || error instanceof JournalFailure) throw error
    const message = maskToolOutput(messageOf(error))
    if (!option) session.emitNotice(`The ${label} failed: ${message}`)
    return { name, error: message }
  }
}

/** Runs the hooks of an event that decides nothing. They run concurrently, and an interrupt does not cancel them. */
export async function broadcastEvent<Name extends HookEventName>(
  turn: Turn,
  on: Name,
  event: HookEvents[Name],
): Promise<void> {
  const { signal } = new AbortController()
  const [optionHooks = [], otherHooks = []] = [true, false].map((hasOption) =>
    listHooks(turn, on).filter(({ option }) => Boolean(option) === hasOption),
  )
  for (const hooks of [otherHooks, optionHooks])
    await Promise.allSettled(hooks.map((hook) => runHook(turn, hook, structuredClone(event), signal)))
}
