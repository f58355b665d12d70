// Runs the hooks before and after a tool call.
import type { HookCall } from '../../api/hook.ts'
import { convertClaudeRule } from '../../config/claude-settings.ts'
import { Failure } from '../../lib/errors.ts'
import { stringifyExact } from '../../lib/json/exact-numbers.ts'
import { isSameJson, type Json } from '../../lib/json/json.ts'
import { firstCharacters } from '../../lib/text/truncate.ts'
import { parseToolArguments } from '../../toolbox/arguments.ts'
import { maskToolResult, normalizeToolOutput, type ToolCallResult } from '../../toolbox/result.ts'
import type { ExtensionDefinition } from '../../toolbox/toolbox.ts'
import type { CallContext } from '../tool-calls/context.ts'
import type { HookedCall } from '../tool-calls/prepare.ts'
import type { Turn } from '../turn.ts'
import { toMaskedText, watchEditedFiles } from './edited-files.ts'
import { describeDecision, formatHookContext, limitHookText } from './hook-text.ts'
import { type HookOutcome, listHooks, runHook } from './run-hook.ts'

const MAX_DISPLAYED_LINES = 5
const MAX_DISPLAYED_CHARACTERS = 500

export interface CallVerdict {
  args: Json
  /** Text for the model, which follows the result. */
  notes: string[]
  denialReason?: string
  /** The start of a blocking hook's reason. The line of a tool call is too short for it. */
  blockText?: string
  /** Why the call needs approval. */
  askReason?: string
}

function createCallEvent({ session }: Turn, { call, definition, args, propose }: HookedCall): HookCall {
  const { standsInFor = [], otherNames = [] } = definition
  return {
    id: call.id,
    tool: call.name,
    aliases: [standsInFor, otherNames].flat(),
    arguments: structuredClone(args),
    async matchesRule(rule) {
      const proposal = await propose(args)
      return convertClaudeRule(rule).some((text) => session.permissions.matchesRule(text, call.name, proposal))
    },
  }
}

/** Returns the message with which the turn ends, if `outcome` stops it. */
async function applyStop(turn: Turn, { name, stop }: HookOutcome): Promise<string | undefined> {
  if (stop === undefined) return undefined
  const message = await describeDecision(turn, name, 'stopped the turn', stop)
  turn.requestStop(new Failure('incomplete', message))
  return message
}

async function applyRestrictions(turn: Turn, outcome: HookOutcome, verdict: CallVerdict): Promise<void> {
  const { name, block, ask, error } = outcome
  verdict.denialReason = await applyStop(turn, outcome)
  if (block !== undefined) {
    const reason = await limitHookText(turn, block)
    verdict.denialReason = `The hook ${name} blocked this call, with this reason:\n${reason}`
    verdict.blockText = firstCharacters(reason.split('\n', MAX_DISPLAYED_LINES).join('\n'), MAX_DISPLAYED_CHARACTERS)
  }
  if (ask !== undefined) verdict.askReason ??= await describeDecision(turn, name, 'requires approval', ask)
  if (error !== undefined) verdict.askReason ??= `The hook ${name} failed, so no rule or flag approves this call.`
}

/** Throws if a hook's arguments are invalid. Every hook can block the final arguments, whichever hook changed them. */
export async function runBeforeCall(turn: Turn, hookedCall: HookedCall): Promise<CallVerdict> {
  const hooks = listHooks(turn, 'tool.before')
  const verdict: CallVerdict = { args: hookedCall.args, notes: [] }
  async function checkCall(hook: ExtensionDefinition): Promise<HookOutcome> {
    const outcome = await runHook(turn, hook, createCallEvent(turn, { ...hookedCall, args: verdict.args }))
    await applyRestrictions(turn, outcome, verdict)
    return outcome
  }
  let lastChangeIndex = 0
  for (const [index, hook] of hooks.entries()) {
    const { name, context, arguments: newArguments } = await checkCall(hook)
    verdict.notes.push(...(await formatHookContext(turn, { name, context })))
    if (verdict.denialReason) return verdict
    if (!newArguments || isSameJson(newArguments, verdict.args)) continue
    const json = stringifyExact(newArguments)
    verdict.args = await parseToolArguments(json, hookedCall.definition).catch((error) => {
      throw new Error(`The hook ${name} returned invalid arguments. ${error.message}`)
    })
    verdict.notes.push(`[${await describeDecision(turn, name, 'changed the arguments to', json)}]`)
    lastChangeIndex = index
  }
  for (const hook of hooks.slice(0, lastChangeIndex)) if (!verdict.denialReason) await checkCall(hook)
  return verdict
}

export interface AmendedResult {
  result: ToolCallResult
  notes: string[]
}

/** An interrupt skips the remaining hooks, and the result is still recorded. */
export async function runAfterCall(
  turn: Turn,
  hookedCall: HookedCall,
  result: ToolCallResult,
  callContext: CallContext,
): Promise<AmendedResult> {
  const amended: AmendedResult = { result, notes: [] }
  const hooks = listHooks(turn, 'tool.after')
  if (hooks.length === 0) return amended
  const describeFileChanges = watchEditedFiles(callContext)
  const originals = Object.fromEntries(
    callContext.originals.entries().map(([path, bytes]) => [path, bytes ? toMaskedText(bytes) : null]),
  )
  try {
    for (const hook of hooks) {
      const { text, failed = false } = maskToolResult(amended.result)
      const outcome = await runHook(turn, hook, { ...createCallEvent(turn, hookedCall), text, failed, originals })
      if (outcome.text !== undefined && outcome.text !== text) {
        amended.result = normalizeToolOutput({ text: outcome.text, failed })
        amended.notes.push(`[The hook ${outcome.name} replaced this result.]`)
        callContext.discardReadVersions()
      }
      amended.notes.push(...(await formatHookContext(turn, outcome)))
      await applyStop(turn, outcome)
    }
    for (const note of await describeFileChanges()) amended.notes.push(await limitHookText(turn, note))
  } catch (error) {
    if (!turn.signal.aborted) throw error
  }
  return amended
}
