// Requests approval for a tool call and records the decision.

import type { Proposal } from '../../api/tool.ts'
import { containsHomeDirectory } from '../../config/project.ts'
import { qualifyTarget } from '../../config/rules.ts'
import { maskSecrets } from '../../config/secrets.ts'
import { attempt, Failure, messageOf } from '../../lib/errors.ts'
import { firstCharacters } from '../../lib/text/truncate.ts'
import type { ToolCall } from '../../protocols/types.ts'
import type { Approval, Question } from '../options.ts'
import type { Session } from '../session.ts'
import { SKIPPED_BY_STEERING_MESSAGE } from '../steering.ts'
import type { Assumptions } from './policy.ts'

const MAX_DIFF_LINES = 8
const MAX_DIFF_COLUMNS = 200

const APPROVAL_UNAVAILABLE_MESSAGE =
  'This call needs approval, and no user is available. Continue with read-only calls, or report the remaining work.'

/** Evaluates `preview`, which may be a getter. If it throws, the error message becomes the preview. */
function resolvePreview(proposal: Proposal<unknown>): Proposal<unknown> {
  try {
    const { preview } = proposal
    return { ...proposal, preview: preview === undefined || preview === null ? undefined : String(preview) }
  } catch (error) {
    const { summary, targets, mustAsk } = proposal
    return { summary, targets, mustAsk, preview: `The tool could not show a preview: ${messageOf(error)}` }
  }
}

/** Offers a broader rule or auto mode only if it would have allowed this call. */
function createApprovalRequest(session: Session, { id, name: tool }: ToolCall, proposal: Proposal<unknown>): Question {
  const isWorkspaceTooBroad = containsHomeDirectory(session.config.workspace)
  const wouldAllow = (assumptions: Assumptions): boolean =>
    attempt(() => session.permissions.getVerdict(tool, proposal, assumptions)) === 'allow'
  const { wider } = proposal
  const shouldSuggestRules =
    wider && (proposal.runsProgram || !isWorkspaceTooBroad) && wouldAllow({ rules: wider.rules })
  const resolvedProposal = resolvePreview(proposal)
  return {
    id,
    tool,
    diff: resolvedProposal.diff,
    proposal: { ...resolvedProposal, wider: shouldSuggestRules ? wider : undefined },
    offersAuto: !isWorkspaceTooBroad && wouldAllow({ auto: true }),
    agent: session.label,
  }
}

const getQualifiedTargets = (proposal: Proposal<unknown>): string[] | undefined =>
  (proposal.capability && !proposal.targets?.length ? [''] : proposal.targets)?.map((target) =>
    qualifyTarget(target, proposal),
  )

function recordApproval(
  session: Session,
  { id, name }: ToolCall,
  { proposal, offersAuto }: Question,
  approval: Approval,
): void {
  const decision = approval.decision === 'wider' || approval.decision === 'auto' ? 'yes' : approval.decision
  const targets = decision === 'always' ? getQualifiedTargets(proposal) : undefined
  session.conversation.record({ type: 'approval', id, name, decision, targets })
  if (approval.decision === 'auto' && offersAuto) {
    session.permissions.setAuto(true)
    session.emitNotice(session.permissions.describeAuto())
  }
  if (approval.decision !== 'wider' || !proposal.wider) return
  try {
    session.permissions.addRules(proposal.wider.rules, approval.save)
  } catch (error) {
    session.emitNotice(`The rule could not be saved, so it applies to this conversation only: ${messageOf(error)}`)
    session.permissions.addRules(proposal.wider.rules)
  }
}

/** Returns the first lines of the preview's hunks, without file headers, for a change that ran without approval. */
export function formatShortDiff(proposal: Proposal<unknown>): string | undefined {
  const { preview = '' } = resolvePreview(proposal)
  const hunkOffset = preview.search(/^@@ /m)
  if (hunkOffset < 0) return undefined
  const lines: string[] = []
  let changedCount = 0
  for (const [line] of preview.slice(hunkOffset).matchAll(/(?<![^\n])[-+ @][^\n]*/g)) {
    if (/^[+-]/.test(line)) changedCount++
    const isFull = changedCount > MAX_DIFF_LINES || (line.startsWith('@') && lines.length > MAX_DIFF_LINES)
    if (isFull) return [...lines, '… /diff shows the rest'].join('\n')
    lines.push(firstCharacters(maskSecrets(line.replace(/\r$/, '')), MAX_DIFF_COLUMNS))
  }
  return lines.join('\n')
}

/** Records the call as pending, so that `continue` resumes it. */
export function postponeCall(session: Session, { id, name }: ToolCall, failure: Failure): Failure {
  session.conversation.record({ type: 'approval', id, name, decision: 'pending' })
  return failure
}

/** `denialReason` is set if the call must not run. */
export async function authorizeCall(
  session: Session,
  call: ToolCall,
  proposal: Proposal<unknown>,
  signal: AbortSignal,
): Promise<{ denialReason?: string; wasPrompted?: boolean }> {
  const verdict = session.permissions.getVerdict(call.name, proposal)
  if (verdict === 'allow') return {}
  if (verdict === 'deny') return { denialReason: 'A permission rule denies this call. Do not try to bypass it.' }
  const { user } = session.options
  if (!user) {
    if (session.toolbox.definition('tool', call.name)?.canBeReadOnly)
      return { denialReason: APPROVAL_UNAVAILABLE_MESSAGE }
    const message = `This call needs approval, and there is no terminal: ${call.name} ${proposal.summary}`
    throw postponeCall(session, call, new Failure('approval', message))
  }
  const approvalRequest = createApprovalRequest(session, call, proposal)
  const { steering } = session
  const approval = await user.approve(approvalRequest, AbortSignal.any([signal, steering.signal])).catch((error) => {
    if (signal.aborted || !steering.hasMessages) throw error
  })
  if (!approval) return { denialReason: SKIPPED_BY_STEERING_MESSAGE }
  recordApproval(session, call, approvalRequest, approval)
  if (approval.decision !== 'no') return { wasPrompted: true }
  return { denialReason: `The user declined this call.${approval.reason ? ` They said: ${approval.reason}` : ''}` }
}
