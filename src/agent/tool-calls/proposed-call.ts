// Shows a prepared call to the library's `user`, which may reject it.
import { maskJson, maskSecrets } from '../../config/secrets.ts'
import { messageOf } from '../../lib/errors.ts'
import type { ProposedCall } from '../options.ts'
import type { Turn } from '../turn.ts'
import type { PreparedCall } from './prepare.ts'

/** Returns the message with which `user.checkCall` rejects the call, or `undefined`. */
export async function checkCallWithUser(
  { session, signal }: Turn,
  { call, tool, proposal, input }: PreparedCall,
): Promise<string | undefined> {
  const { user } = session.options
  if (!user?.checkCall) return undefined
  try {
    const proposedCall: ProposedCall = {
      id: call.id,
      tool: call.name,
      agent: session.label,
      arguments: JSON.parse(maskJson(JSON.stringify(input))),
      summary: maskSecrets(proposal.summary ?? ''),
      readOnly: (proposal.readOnly ?? tool.readOnly) === true,
      isCommand: Boolean(proposal.runsProgram || tool.standsInFor),
      diff: proposal.diff,
    }
    await user.checkCall(proposedCall, signal)
    return undefined
  } catch (error) {
    signal.throwIfAborted()
    return messageOf(error) || 'The call was rejected.'
  }
}
