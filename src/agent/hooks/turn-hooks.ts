// The hooks of one turn. This directory is loaded only if a hook is enabled.
import type { HookEventName, HookEvents } from '../../api/hook.ts'
import { maskSecrets } from '../../config/secrets.ts'
import { type Attachment, type Prompt, STDIN_NAME } from '../../conversation/attachments.ts'
import type { ChatEvent } from '../../conversation/events.ts'
import { createUsageError } from '../../lib/errors.ts'
import type { Json } from '../../lib/json/json.ts'
import { onExit } from '../../lib/process/exit.ts'
import { isBackgroundJob } from '../../lib/process/status.ts'
import { raceWithTimeout } from '../../lib/time.ts'
import type { ToolCallResult } from '../../toolbox/result.ts'
import type { ExtensionDefinition } from '../../toolbox/toolbox.ts'
import { IncompleteAnswerError } from '../incomplete-answer.ts'
import { addFollowUp } from '../request/message.ts'
import type { CallContext } from '../tool-calls/context.ts'
import type { HookedCall } from '../tool-calls/prepare.ts'
import type { Turn } from '../turn.ts'
import { type AmendedResult, type CallVerdict, runAfterCall, runBeforeCall } from './call-hooks.ts'
import { describeDecision, formatHookContext } from './hook-text.ts'
import { broadcastEvent, listHooks, runHook } from './run-hook.ts'
import { SessionHooks } from './session-hooks.ts'
import { recordHookChanges } from './turn-changes.ts'

const BACKGROUND_NOTIFICATION_TIMEOUT_MS = 5000

/** Maximum number of times that one hook may continue one turn. */
const MAX_CONTINUATIONS = 8

export class TurnHooks {
  readonly #turn: Turn
  readonly #continuationCounts = new Map<string, number>()

  constructor(turn: Turn) {
    this.#turn = turn
    if (turn.session.kind === 'main') turn.session.hooks ??= new SessionHooks(turn)
  }

  has(on: HookEventName): boolean {
    return listHooks(this.#turn, on).length > 0
  }

  /** Returns the text to add to the message. Throws a usage error if a hook blocks it. */
  async checkPrompt({ text, attachments = [], sourceRows }: Prompt): Promise<string[]> {
    const turn = this.#turn
    const { session } = turn
    if (session.kind === 'subagent') return []
    await session.hooks?.runPendingStart(turn)
    const [firstInput, ...otherInputs] = sourceRows ?? [attachments.find(({ name }) => name === STDIN_NAME)]
    const additions = await this.#runPromptHooks(text, firstInput)
    // Hooks check each row of a pack separately. After a usage error, its rows are sent in smaller packs.
    for (const input of otherInputs)
      if (String(await this.#runPromptHooks(text, input)) !== String(additions))
        throw createUsageError('The prompt hooks added different context to the rows of one pack.')
    return [...(session.hooks?.takeContext() ?? []), ...additions]
  }

  async #runPromptHooks(text: string, attachment?: Attachment): Promise<string[]> {
    const turn = this.#turn
    const input = attachment && 'text' in attachment ? maskSecrets(attachment.text) : undefined
    const additions: string[] = []
    for (const hook of listHooks(turn, 'prompt')) {
      const outcome = await runHook(turn, hook, { text: maskSecrets(text), input })
      const reason = outcome.block ?? outcome.stop
      if (reason !== undefined)
        throw createUsageError(await describeDecision(turn, hook.name, 'blocked the prompt', reason))
      additions.push(...(await formatHookContext(turn, outcome)))
    }
    return additions
  }

  /** Appends the text of the start hooks in a turn that was resumed or compacted, and so has no new message. */
  async appendSessionContext(): Promise<void> {
    const { session } = this.#turn
    await session.hooks?.runPendingStart(this.#turn)
    const text = session.hooks?.takeContext().join('\n\n')
    if (text) addFollowUp(session, { text })
  }

  runBeforeCall(hookedCall: HookedCall): Promise<CallVerdict> {
    return runBeforeCall(this.#turn, hookedCall)
  }

  runAfterCall(hookedCall: HookedCall, result: ToolCallResult, callContext: CallContext): Promise<AmendedResult> {
    return runAfterCall(this.#turn, hookedCall, result, callContext)
  }

  /** Starts the notification hooks. In the foreground, only the exit of the process waits for them. */
  async notify(type: HookEvents['notification']['type'], message: string): Promise<void> {
    if (!this.has('notification')) return
    const completion = broadcastEvent(this.#turn, 'notification', { type, message: maskSecrets(message) })
    onExit(() => completion)
    // The prompt that follows suspends a background job, which would then never start its hooks.
    if (isBackgroundJob()) await raceWithTimeout(BACKGROUND_NOTIFICATION_TIMEOUT_MS, completion)
  }

  /** Returns the message that continues the turn, or an empty string if `text` is final. */
  async checkAnswer(text: string): Promise<string> {
    const turn = this.#turn
    // The reply to a row may cover a pack of rows, or come from a batch.
    if (turn.session.kind === 'row') return ''
    const hooks = listHooks(turn, 'answer')
    const otherHooks = hooks.filter(({ option }) => !option)
    const followUp =
      otherHooks.length > 0 && (await recordHookChanges(turn, () => this.#runAnswerHooks(otherHooks, text)))
    return followUp || this.#runAnswerHooks(hooks.slice(otherHooks.length), text)
  }

  async #runAnswerHooks(hooks: ExtensionDefinition[], text: string): Promise<string> {
    const turn = this.#turn
    const followUps: string[] = []
    for (const hook of hooks) {
      const { name, option } = hook
      const continuationCount = this.#continuationCounts.get(name) ?? 0
      const outcome = await runHook(turn, hook, { text, continuationCount })
      // The turn must not succeed without the check that the option requested.
      const optionFailure = option && (outcome.error ?? outcome.stop)
      if (optionFailure) throw new IncompleteAnswerError(`--${option}: ${optionFailure}`, text)
      if (outcome.stop !== undefined)
        throw new IncompleteAnswerError(await describeDecision(turn, name, 'stopped the turn', outcome.stop), text)
      const [followUp] = await formatHookContext(turn, outcome)
      if (!followUp) continue
      if (continuationCount === MAX_CONTINUATIONS) {
        const action = `still rejects the answer after ${MAX_CONTINUATIONS} continuations`
        const reason = outcome.block ?? outcome.context ?? ''
        throw new IncompleteAnswerError(await describeDecision(turn, name, action, reason), text)
      }
      this.#continuationCounts.set(name, continuationCount + 1)
      if (!option) turn.session.emitNotice(`The hook ${name} continued the turn.`)
      followUps.push(followUp)
    }
    return followUps.join('\n\n')
  }

  endTurn(events: ChatEvent[]): Promise<void> {
    return broadcastEvent(this.#turn, 'turn.end', { events: events as Json[] })
  }
}
