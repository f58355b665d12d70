// Runs the hooks for the start and the end of a session. A session starts with its first turn, so a command that only
// inspects a conversation runs no hook.
import type { HookEvents } from '../../api/hook.ts'
import { onExit } from '../../lib/process/exit.ts'
import type { Session } from '../session.ts'
import type { Turn } from '../turn.ts'
import { formatHookContext } from './hook-text.ts'
import { broadcastEvent, listHooks, runHook } from './run-hook.ts'

const hasHistory = (session: Session): boolean => session.items.length > session.systemItemCount

export class SessionHooks {
  /** Set while a `session.start` event is due. */
  #pendingSource?: HookEvents['session.start']['source']
  /** The text of the start hooks that the model has not received. */
  #pendingContext: string[] = []

  constructor(turn: Turn) {
    const { session } = turn
    this.#pendingSource = hasHistory(session) ? 'resume' : 'startup'
    session.conversation.listeners.add((event) => {
      if (event.type !== 'set' || event.agent) return
      if (event.reason === 'compact') this.#pendingSource = 'compact'
      else if (['clear', 'undo'].includes(event.reason) && !hasHistory(session)) this.#pendingSource = 'clear'
    })
    let completion: Promise<void> | undefined
    function endSession(): Promise<void> {
      completion ??= broadcastEvent(turn, 'session.end', {})
      return completion
    }
    session.conversation.onClosed = endSession
    onExit(endSession)
  }

  async runPendingStart(turn: Turn): Promise<void> {
    const source = this.#pendingSource
    if (!source) return
    const context: string[] = []
    for (const hook of listHooks(turn, 'session.start'))
      context.push(...(await formatHookContext(turn, await runHook(turn, hook, { source }))))
    this.#pendingContext = context
    this.#pendingSource = undefined
  }

  takeContext(): string[] {
    return this.#pendingContext.splice(0)
  }
}
