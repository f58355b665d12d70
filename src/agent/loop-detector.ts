// Detects a model that repeats the same tool call without progress.
import { Failure } from '../lib/errors.ts'
import type { ToolCall } from '../protocols/types.ts'
import type { ToolCallResult } from '../toolbox/result.ts'

const REPEAT_WARNING_THRESHOLD = 3
const REPEAT_ABORT_THRESHOLD = 5
const MAX_TRACKED_CALLS = 50

interface Streak {
  count: number
  /** The repeated result text. `undefined` for failures, which count as repeats regardless of their text. */
  text?: string
  round: number
}

/** Counts the rounds in which a call repeats its result. A successful call with side effects resets the other counts. */
export class LoopDetector {
  private readonly streaks = new Map<string, Streak>()
  private round = 0
  private failingTool?: string

  /** Returns `outcome`, with a warning appended if the call has repeated too often. */
  trackOutcome({ name, arguments: json }: ToolCall, outcome: ToolCallResult, hadEffects = false): ToolCallResult {
    const key = `${name} ${json}`
    const text = outcome.failed ? undefined : outcome.text
    const previousStreak = this.streaks.get(key)
    const isRepeat = previousStreak !== undefined && previousStreak.text === text
    const count = isRepeat ? previousStreak.count + Number(previousStreak.round < this.round) : 1
    if (hadEffects && !outcome.failed) this.streaks.clear()
    this.streaks.delete(key)
    this.streaks.set(key, { count, text, round: this.round })
    if (this.streaks.size > MAX_TRACKED_CALLS) this.streaks.delete(this.streaks.keys().next().value as string)

    if (outcome.failed && count >= REPEAT_ABORT_THRESHOLD) this.failingTool = name
    if (count < REPEAT_WARNING_THRESHOLD || (!outcome.failed && count > REPEAT_WARNING_THRESHOLD)) return outcome
    const warning = outcome.failed
      ? `This same call has failed ${count} times. Try a different approach, or report what blocks you.`
      : `This same call has given the same result ${count} times.`
    return { ...outcome, text: `${outcome.text}\n[${warning}]` }
  }

  /** Throws if a call has failed `REPEAT_ABORT_THRESHOLD` times. */
  endRound(): void {
    this.round++
    if (!this.failingTool) return
    throw new Failure(
      'incomplete',
      `The model made the same failing call of ${this.failingTool} ${REPEAT_ABORT_THRESHOLD} times. Tell it what to do, or use another model.`,
    )
  }
}
