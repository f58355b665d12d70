// Executes a round's tool calls in order, and resolves calls that a crash or an interruption left open.

import { fitConcurrencyToFileLimit } from '../../lib/process/descriptors.ts'
import { describeExceededMemoryLimit } from '../../lib/size.ts'
import type { ToolCall, ToolResultPart } from '../../protocols/types.ts'
import { createErrorResult, type ToolCallResult } from '../../toolbox/result.ts'
import type { LoopDetector } from '../loop-detector.ts'
import { getOpenCalls, type Session } from '../session.ts'
import { SKIPPED_BY_STEERING_MESSAGE } from '../steering.ts'
import type { Turn } from '../turn.ts'
import { executeToolCall, formatSubagentHint, recordResult, UNKNOWN_OUTCOME_MESSAGE } from './execute.ts'
import { recordInterruptedChanges } from './workspace-snapshots.ts'

const MAX_PARALLEL_CALLS = 16
/** A subagent's journal and connection, or a command's pipes. */
const DESCRIPTORS_PER_CALL = 4

/** Limit on the total size of a round's results. It bounds memory, and few providers accept a larger request. */
const MAX_ROUND_MB = 32

const INTERRUPTED_MESSAGE = 'The turn was interrupted before this call, so it was not run.'

const RESULTS_TOO_LARGE_MESSAGE =
  'The results of this round are too large, so this call was not run. Request less output per round.'

/** Groups consecutive read-only calls into batches that run in parallel. */
function groupIntoBatches(session: Session, calls: ToolCall[]): ToolCall[][] {
  const isReadOnly = (call?: ToolCall): boolean =>
    session.toolbox.definition('tool', call?.name ?? '')?.readOnly === true
  const maxBatchSize = fitConcurrencyToFileLimit(Math.min(calls.length, MAX_PARALLEL_CALLS), DESCRIPTORS_PER_CALL)
  const batches: ToolCall[][] = []
  for (const call of calls) {
    const lastBatch = batches.at(-1)
    if (lastBatch && lastBatch.length < maxBatchSize && isReadOnly(lastBatch[0]) && isReadOnly(call))
      lastBatch.push(call)
    else batches.push([call])
  }
  return batches
}

export const getUnansweredCalls = (session: Session): ToolCall[] =>
  getOpenCalls(session).filter(({ id }) => !session.state.roundCalls.get(id)?.result)

/** Appends the round's results to the history. A call without a result fails with `reason`. */
export function closeRound(session: Session, reason = INTERRUPTED_MESSAGE, loopDetector?: LoopDetector): void {
  for (const call of getUnansweredCalls(session))
    recordResult(session, call, createErrorResult(reason), { loopDetector })
  const results = getOpenCalls(session).map(({ id }) => session.state.roundCalls.get(id)?.result as ToolResultPart)
  if (results.length === 0) return
  session.conversation.record({ type: 'append', role: 'tool', items: session.encode({ role: 'tool', results }) })
}

function getResultSize(session: Session, { id }: ToolCall): number {
  const { text = '', images = [] } = session.state.roundCalls.get(id)?.result ?? {}
  return images.reduce((size, { data }) => size + data.length, text.length)
}

export async function executeToolCalls(turn: Turn): Promise<void> {
  const { session, signal } = turn
  let size = 0
  for (const batch of groupIntoBatches(session, getUnansweredCalls(session))) {
    turn.throwIfPaused()
    if (session.steering.hasMessages) break
    const settlements = await Promise.allSettled(batch.map((call) => executeToolCall(turn, call)))
    if (signal.aborted) break
    for (const result of settlements) if (result.status === 'rejected') throw result.reason
    for (const call of batch) size += getResultSize(session, call)
    if (describeExceededMemoryLimit(size, MAX_ROUND_MB)) break
  }
  closeRound(
    session,
    signal.aborted
      ? INTERRUPTED_MESSAGE
      : session.steering.hasMessages
        ? SKIPPED_BY_STEERING_MESSAGE
        : RESULTS_TOO_LARGE_MESSAGE,
    turn.loopDetector,
  )
  signal.throwIfAborted()
}

const RECOVERY_OUTCOMES: Record<'happened' | 'not' | 'unknown', ToolCallResult> = {
  happened: { text: 'The call was interrupted and its output is lost, but the user says that it took effect.' },
  not: createErrorResult('The call was interrupted, and the user says that it did not take effect.'),
  unknown: createErrorResult(UNKNOWN_OUTCOME_MESSAGE),
}

export async function recoverInterruptedCalls(session: Session, signal: AbortSignal): Promise<void> {
  await recordInterruptedChanges(session)
  const interruptedCalls = getUnansweredCalls(session).filter(({ id }) => session.state.roundCalls.get(id)?.startEvent)
  for (const call of interruptedCalls) {
    const { summary, effects } = session.state.roundCalls.get(call.id)?.startEvent ?? {}
    const approvalRequest = { id: call.id, tool: call.name, proposal: { summary }, agent: session.label }
    const answer = effects ? await session.options.user?.recall?.(approvalRequest, signal) : undefined
    const outcome = RECOVERY_OUTCOMES[answer ?? 'unknown']
    recordResult(session, call, { ...outcome, text: outcome.text + formatSubagentHint(session, call) })
  }
  // Skip the remaining calls, which assumed that the interrupted call would succeed.
  if (interruptedCalls.length > 0) closeRound(session)
}
