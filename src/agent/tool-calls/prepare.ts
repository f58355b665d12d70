// Prepares a tool call for approval: validates its arguments, and runs the `tool.before` hooks and `pre`.
import type { Proposal, Tool } from '../../api/tool.ts'
import { stringifyExact } from '../../lib/json/exact-numbers.ts'
import { isObject, type Json } from '../../lib/json/json.ts'
import type { ToolCall } from '../../protocols/types.ts'
import { parseToolArguments } from '../../toolbox/arguments.ts'
import type { ExtensionDefinition } from '../../toolbox/toolbox.ts'
import { canCallTool, isReadOnlyMode } from '../request/tool-selection.ts'
import type { Turn } from '../turn.ts'
import type { CallContext } from './context.ts'

/** A call as its hooks receive it. */
export interface HookedCall {
  call: ToolCall
  definition: ExtensionDefinition
  args: Json
  /** Returns the tool's proposal for `args`, or `undefined` if `pre` rejects them. */
  propose(args: Json): Promise<Proposal<unknown> | undefined>
}

export interface PreparedCall {
  /** The model's call, or the forwarded call that replaced it. */
  call: ToolCall
  tool: Tool<unknown, unknown>
  proposal: Proposal<unknown>
  /** The validated arguments, after any hook has changed them. */
  input: Json
  /** The value for `run`. */
  args: unknown
  /** Set if hooks apply to the call. */
  hookedCall?: HookedCall
  /** Set if a hook blocked the call. */
  denialReason?: string
  /** The start of that hook's reason, for the user. */
  blockText?: string
}

interface Preparation {
  turn: Turn
  callContext: CallContext
  /** Receives the hooks' text for the model, even if the preparation then fails. */
  notes: string[]
  /** A hook's call may use a tool that the model was not offered, and triggers no hooks. */
  isFromHook: boolean
}

/** `forwardedArguments` is the JSON text that another tool passed to this one. */
export async function prepareToolCall(
  preparation: Preparation,
  call: ToolCall,
  forwardedArguments?: string,
): Promise<PreparedCall> {
  const { turn, callContext, notes, isFromHook } = preparation
  const { session } = turn
  const { toolbox } = session
  const definition = toolbox.definition('tool', call.name)
  if (!definition || !(isFromHook || canCallTool(session, call.name))) {
    const names = session.protocol
      .getTools(session.body)
      .flatMap(({ name }) => (canCallTool(session, name) ? name : []))
    throw new Error(`Unknown tool ${call.name}. Available tools: ${names.join(', ') || 'none'}.`)
  }
  const { malformedArguments, isMasked } = session.state.roundCalls.get(call.id) ?? {}
  const unmaskedArguments = turn.unmaskedArguments.get(call.id)
  if (isMasked && !unmaskedArguments)
    throw new Error('The arguments contained a secret, which was not stored. Repeat the call.')
  const requestedArguments = await parseToolArguments(
    forwardedArguments ?? malformedArguments ?? unmaskedArguments ?? call.arguments,
    definition,
  )

  const tool = await toolbox.load('tool', call.name)
  const createProposal = async (input: Json): Promise<Proposal<unknown>> =>
    validateProposal(await tool.pre?.(input, callContext.context))
  const propose: HookedCall['propose'] = (input) => createProposal(input).catch(() => undefined)
  const hooks = isFromHook ? undefined : turn.hooks
  const verdict = await hooks?.runBeforeCall({ call, definition, args: requestedArguments, propose })
  const { args = requestedArguments, denialReason, blockText, askReason } = verdict ?? {}
  notes.push(...(verdict?.notes ?? []))
  if (denialReason)
    return {
      call,
      tool,
      input: args,
      args,
      denialReason,
      blockText,
      proposal: { summary: (await propose(args))?.summary },
    }

  const proposal = await createProposal(args)
  const { forward } = proposal
  if (forward && forwardedArguments !== undefined) throw new Error('A call can be forwarded only once.')
  if (forward) {
    const target = await prepareToolCall(
      preparation,
      { ...call, name: forward.tool },
      stringifyExact(forward.arguments),
    )
    if (!target.proposal.mustAsk) requireApproval(target.proposal, askReason)
    return target
  }
  if (definition.canBeReadOnly && !proposal.readOnly && isReadOnlyMode(session)) {
    throw new Error('The conversation is read-only, and this call may have side effects.')
  }
  if (!tool.readOnly) callContext.placeholderGuard.assertRestored(stringifyExact(args))
  proposal.summary = String(proposal.summary ?? (Object.keys(args).length > 0 ? JSON.stringify(args) : ''))
  requireApproval(proposal, askReason)
  const rule = session.permissions.findUnmatchableRule(call.name, proposal)
  if (rule) throw new Error(`The rule ${rule} has a pattern, but this call has no target to match, so it was not run.`)
  return {
    call,
    tool,
    proposal,
    input: args,
    args: proposal.args ?? args,
    hookedCall: hooks && { call, definition, args, propose },
  }
}

function requireApproval(proposal: Proposal<unknown>, reason: string | undefined): void {
  if (reason) Object.assign(proposal, { mustAsk: true, summary: `${proposal.summary} (${reason})` })
}

/** Validates the return value of `pre`, which is user code. */
function validateProposal(returnValue: unknown): Proposal<unknown> {
  const proposal = returnValue ?? {}
  if (!isObject(proposal))
    throw new Error(
      `The tool's pre returned ${Array.isArray(proposal) ? 'an array' : `a ${typeof proposal}`}. Expected an object or undefined.`,
    )
  const isStringArray = (list: unknown): boolean =>
    Array.isArray(list) && list.every((item) => typeof item === 'string')
  const invalidField = ['targets', 'aliases'].find((field) => !isStringArray(proposal[field] ?? []))
  if (invalidField)
    throw new Error(`The tool's pre returned invalid ${invalidField}, so it was not run. Expected an array of strings.`)
  return proposal
}
