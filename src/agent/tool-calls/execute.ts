// Executes one tool call: preparation, approval, `run` and the hooks that follow it. Every call gets exactly one result.

import type { Proposal } from '../../api/tool.ts'
import { maskSecrets } from '../../config/secrets.ts'
import type { ToolEndEvent } from '../../conversation/events.ts'
import { isSuspendedTurnError, messageOf } from '../../lib/errors.ts'
import { getUnexpectedErrorTrace } from '../../lib/trace.ts'
import type { ToolCall } from '../../protocols/types.ts'
import {
  createErrorResult,
  maskToolResult,
  normalizeToolOutput,
  type ToolCallResult,
  truncateToolResult,
} from '../../toolbox/result.ts'
import { runCancellable } from '../cancellable.ts'
import type { LoopDetector } from '../loop-detector.ts'
import { authorizeCall, formatShortDiff, postponeCall } from '../permissions/approval.ts'
import type { Verdict } from '../permissions/policy.ts'
import { getDirectoryInstructions } from '../request/directory-instructions.ts'
import { findPrintedFiles } from '../request/seen-files.ts'
import { getPageBytes } from '../request/token-estimate.ts'
import type { Session } from '../session.ts'
import { SKIPPED_BY_STEERING_MESSAGE } from '../steering.ts'
import type { Turn } from '../turn.ts'
import { createContext } from './context.ts'
import { type PreparedCall, prepareToolCall } from './prepare.ts'
import { checkCallWithUser } from './proposed-call.ts'
import { scanForSecrets } from './secret-scan.ts'
import { snapshotWorkspace } from './workspace-snapshots.ts'

export const UNKNOWN_OUTCOME_MESSAGE =
  'The call was interrupted while it ran, and its outcome is unknown. Check before you repeat it.'

/** Marks a call that a hook makes through `callTool`. */
interface HookOrigin {
  isApproved: boolean
}

interface ResultOptions extends Pick<ToolEndEvent, 'summary' | 'ms' | 'diff' | 'log' | 'seen'> {
  /** Omitted for a call that an earlier turn left open. */
  loopDetector?: LoopDetector
  /** Appended to the result after truncation. */
  suffix?: string
  /** The command that produced the result, which may have printed a file. */
  commandLine?: string
}

export function recordResult(
  session: Session,
  call: ToolCall,
  outcome: ToolCallResult,
  { loopDetector, suffix = '', commandLine, ...details }: ResultOptions = {},
): void {
  const { id, name } = call
  const hadEffects = session.state.roundCalls.get(id)?.startEvent?.effects
  const truncatedOutcome = truncateToolResult(
    maskToolResult(outcome),
    session.conversation.blobs,
    getPageBytes(session),
  )
  const annotatedOutcome = loopDetector?.trackOutcome(call, truncatedOutcome, hadEffects) ?? truncatedOutcome
  session.conversation.record({
    type: 'tool.end',
    id,
    name,
    ...annotatedOutcome,
    text: annotatedOutcome.text + suffix,
    ...details,
    isCommand: commandLine === undefined ? undefined : true,
    seen: details.seen ?? findPrintedFiles(session, commandLine, truncatedOutcome.text),
  })
}

export async function executeToolCall(turn: Turn, requestedCall: ToolCall, origin?: HookOrigin): Promise<void> {
  const { session, signal } = turn
  const loopDetector = origin ? undefined : turn.loopDetector
  const { createMaskedSpill } = await import('../../config/detection/index.ts')
  const callContext = createContext(turn, requestedCall, createMaskedSpill)
  const { context, close } = callContext
  await scanForSecrets(turn, requestedCall.name)
  /** Returns the error message for the model, and logs the stack trace for /logs. */
  const reportError = (error: unknown): string => {
    const trace = getUnexpectedErrorTrace(error)
    if (trace) context.log(trace)
    return messageOf(error)
  }

  const notes: string[] = []
  const formatNotes = (): string => notes.map((note) => `\n${note}`).join('')
  const preparedCall = await runCancellable(
    () => prepareToolCall({ turn, callContext, notes, isFromHook: origin !== undefined }, requestedCall),
    signal,
  ).catch(reportError)
  signal.throwIfAborted()
  if (typeof preparedCall === 'string') {
    const details = { loopDetector, suffix: formatNotes(), log: close().log }
    return recordResult(session, requestedCall, createErrorResult(preparedCall), details)
  }
  const { call, tool, proposal, args, hookedCall } = preparedCall
  const { denialReason, wasPrompted, recordChanges, hasLostApproval } = preparedCall.denialReason
    ? (preparedCall as Authorization)
    : await authorizeAndSnapshot(turn, preparedCall, proposal, origin)
  // `pre` may now propose another call, such as a read-only one.
  if (hasLostApproval) return executeToolCall(turn, requestedCall, origin)
  // Mask before truncating, because a partial secret would not be recognized.
  const summary = maskSecrets(proposal.summary ?? '').slice(0, 500)
  if (denialReason)
    return recordResult(
      session,
      call,
      { ...createErrorResult(denialReason), display: preparedCall.blockText },
      {
        loopDetector,
        summary,
        suffix: formatNotes(),
      },
    )

  const isReadOnly = proposal.readOnly ?? tool.readOnly
  const effects = isReadOnly ? undefined : true
  session.conversation.record({ type: 'tool.start', id: call.id, name: call.name, summary, effects })
  const startTime = Date.now()
  let outcome: ToolCallResult
  try {
    signal.throwIfAborted()
    outcome = normalizeToolOutput(await runCancellable(() => tool.run(args, context), signal))
  } catch (error) {
    // A subagent paused or needs approval. The call has no side effects, so it stays open and can run again.
    if (isSuspendedTurnError(error) && !effects) throw postponeCall(session, call, error)
    outcome = createErrorResult(
      signal.aborted ? UNKNOWN_OUTCOME_MESSAGE + formatSubagentHint(session, call) : reportError(error),
    )
  }
  const durationMs = Date.now() - startTime
  let closingDetails: ReturnType<typeof close>
  try {
    // The call, or the user during its approval, may have added commits or changed a secret file.
    await scanForSecrets(turn, requestedCall.name)
    const amended = hookedCall && (await turn.hooks?.runAfterCall(hookedCall, outcome, callContext))
    outcome = amended?.result ?? outcome
    notes.push(...(amended?.notes ?? []))
  } finally {
    // The changes of the hooks are recorded with those of the call.
    closingDetails = close()
    await recordChanges?.()
  }
  const diff = effects && !wasPrompted && !outcome.failed ? formatShortDiff(proposal) : undefined
  const instructions = outcome.failed || origin ? '' : getDirectoryInstructions(turn, proposal)
  recordResult(session, call, outcome, {
    loopDetector,
    suffix: formatNotes() + instructions,
    summary,
    ms: durationMs,
    diff,
    ...closingDetails,
    commandLine: !origin && (proposal.runsProgram || tool.standsInFor) ? proposal.summary : undefined,
  })
}

interface Authorization {
  denialReason?: string
  wasPrompted?: boolean
  hasLostApproval?: boolean
  recordChanges?: () => Promise<void>
}

/** Authorizes the call and, for a command, takes the snapshot that /undo needs. */
async function authorizeAndSnapshot(
  turn: Turn,
  preparedCall: PreparedCall,
  proposal: Proposal<unknown>,
  origin?: HookOrigin,
): Promise<Authorization> {
  const { call } = preparedCall
  const { session, signal, hooks } = turn
  const getVerdict = (access: Proposal<unknown>): Verdict => session.permissions.getVerdict(call.name, access)
  const earlyRejection = await checkCallWithUser(turn, preparedCall)
  if (earlyRejection) return { denialReason: earlyRejection }
  const exceedsConfinement = proposal.ask || proposal.mustAsk || proposal.capability
  const isApproved = origin?.isApproved && !exceedsConfinement && getVerdict(proposal) !== 'deny'
  if (!isApproved && hooks && getVerdict(proposal) === 'ask')
    await hooks.notify('approval', `chat needs approval: ${call.name} ${proposal.summary?.slice(0, 200)}`)
  const { denialReason, wasPrompted } = isApproved
    ? { denialReason: undefined, wasPrompted: true }
    : await authorizeCall(session, call, proposal, signal)
  signal.throwIfAborted()
  if (denialReason || (session.steering.hasMessages && !origin))
    return { denialReason: denialReason ?? SKIPPED_BY_STEERING_MESSAGE }
  const lateRejection = wasPrompted && (await checkCallWithUser(turn, preparedCall))
  if (lateRejection) return { denialReason: lateRejection }
  if (!proposal.runsProgram) {
    const { confined, standsInFor } = session.toolbox.definition('tool', call.name) ?? {}
    // The hook that follows an edit may change other files too.
    const needsSnapshot = confined && !standsInFor && hooks?.has('tool.after')
    return {
      wasPrompted,
      recordChanges: needsSnapshot ? (await snapshotWorkspace(turn, call)).recordChanges : undefined,
    }
  }
  const { unsavedReason, recordChanges, cancel } = await snapshotWorkspace(turn, call)
  // Auto mode allows a command only if it can be undone. With `ask`, only a rule or --yes allows it.
  const irreversibleProposal = { ...proposal, ask: true }
  if (!unsavedReason || wasPrompted || getVerdict(irreversibleProposal) === 'allow')
    return { wasPrompted, recordChanges }
  cancel?.()
  // A read-only call is still allowed, but it resumes the background jobs of earlier commands.
  return getVerdict(proposal) === 'allow'
    ? authorizeAndSnapshot(turn, preparedCall, irreversibleProposal, origin)
    : { hasLostApproval: true }
}

export function formatSubagentHint(session: Session, { id }: ToolCall): string {
  const child = session.state.roundCalls.get(id)?.childSession
  return child ? ` Its child conversation can be continued with session "${child}".` : ''
}
