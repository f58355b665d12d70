// The state that lives for one turn.

import type { AgentTask } from '../api/context.ts'
import { Failure } from '../lib/errors.ts'
import type { Json } from '../lib/json/json.ts'
import type { TurnHooks } from './hooks/turn-hooks.ts'
import { LoopDetector } from './loop-detector.ts'
import { RoundBudget } from './round-budget.ts'
import type { Session } from './session.ts'

export interface SubagentResult {
  text: string
  /** Name of the subagent's conversation. */
  session: string
}

export interface TurnOptions {
  signal: AbortSignal
  /** Whether the answer must pass validation before it is displayed. */
  isStructured: boolean
  /** The JSON Schema of the answer, for the provider's structured output. */
  schema?: Json
  /** The turn whose tool call started this subagent turn. */
  parent?: Turn
  /** Injected because a subagent reenters the agent loop, which imports the tool call modules. */
  runSubagent(parent: Turn, callId: string, task: AgentTask): Promise<SubagentResult>
}

/** One run of the agent loop, from a user message to the answer or a failure. */
export class Turn {
  readonly session: Session
  readonly signal: AbortSignal
  /** Whether text is streamed to the user, in which case a retry must not emit it again. */
  readonly isLive: boolean
  readonly schema?: Json
  /** Whether the answer must satisfy an output format. */
  readonly isStructured: boolean
  /** Shared with the turn's subagents. */
  readonly roundBudget: RoundBudget
  readonly loopDetector = new LoopDetector()
  /** The instruction files of each directory checked during this turn. */
  readonly instructionFiles = new Map<string, string[]>()
  /** Original arguments, by call id, of the latest reply's calls whose stored arguments have a secret masked. */
  unmaskedArguments: Map<string, string>
  /** Set only if the session has hooks. */
  hooks?: TurnHooks
  readonly #options: TurnOptions
  #isPauseRequested = false
  #stopFailure?: Failure

  constructor(session: Session, options: TurnOptions) {
    this.session = session
    this.signal = options.signal
    this.schema = options.schema
    this.isStructured = options.isStructured
    this.isLive = session.options.live === true && session.kind !== 'subagent' && !options.isStructured
    this.roundBudget = options.parent?.roundBudget ?? new RoundBudget(session.options.maxRounds)
    // A paused turn may have left open calls, which this turn executes.
    this.unmaskedArguments = session.latestTurn?.unmaskedArguments ?? new Map()
    this.#options = options
    // Discard a pause request that another process made before this turn started.
    session.conversation.consumePauseRequest()
  }

  requestPause(): void {
    this.#isPauseRequested = true
  }

  /** Ends this turn and the turn that started it with `failure`, before their next call or request. */
  requestStop(failure: Failure): void {
    this.#stopFailure ??= failure
    this.#options.parent?.requestStop(failure)
  }

  /** Throws if this turn, or the turn that started it, has been asked to pause or stop. */
  throwIfPaused(): void {
    if (this.#stopFailure) throw this.#stopFailure
    this.#isPauseRequested ||= this.session.conversation.consumePauseRequest()
    if (this.#isPauseRequested) throw new Failure('paused', 'Paused. Run /continue to resume.')
    this.#options.parent?.throwIfPaused()
  }

  runSubagent(callId: string, task: AgentTask): Promise<SubagentResult> {
    return this.#options.runSubagent(this, callId, task)
  }
}
