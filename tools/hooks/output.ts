// Converts the exit status and the output of a hook's command to a `HookResult`.
import type { HookCall, HookContext, HookEventName, HookResult } from 'pipechat'
import { attempt, firstCharacters, isObject, oneLine, parseExact } from 'pipechat/kit'
import type { CommandResult } from './command.ts'
import { fromClaudeInput, fromClaudeResponse } from './tool-fields.ts'

type Fields = Record<string, unknown>

const BLOCKING_STATUS = 2
const MAX_EXCERPT_LENGTH = 300
const MAX_MESSAGE_LENGTH = 10_000
const BLOCKABLE_EVENTS: HookEventName[] = ['prompt', 'tool.before', 'tool.after', 'answer']
const PLAIN_CONTEXT_EVENTS: HookEventName[] = ['session.start', 'prompt']
/** Also detects a decision that follows other output, which must not pass as plain text. */
const JSON_OUTPUT_PATTERN = /^\{|"(hookSpecificOutput|decision)"\s{0,20}:/

const DECISIONS = new Map([
  ['allow', 'allow'],
  ['approve', 'allow'],
  ['ask', 'ask'],
  ['defer', 'ask'],
  ['deny', 'block'],
  ['block', 'block'],
])

/** The names of the hooks whose ignored `allow` has been reported. */
const reportedHooks = new Set<string>()

export interface Invocation {
  name: string
  on: HookEventName
  call?: HookCall
  context: HookContext
}

const toText = (value: unknown): string | undefined =>
  value === undefined || value === null ? undefined : typeof value === 'string' ? value : JSON.stringify(value)

function parseDecisions(fields: Fields): Set<string> {
  const values = [fields.decision, fields.permissionDecision].flatMap((value) => toText(value) || [])
  return new Set(
    values.map((value) => {
      const decision = DECISIONS.get(value.toLowerCase())
      if (decision) return decision
      throw new Error(`It printed the invalid decision "${value}". Expected allow, ask, deny or block.`)
    }),
  )
}

function interpretJson(output: Fields, { name, on, call, context }: Invocation): HookResult {
  const fields = { ...output, ...(isObject(output.hookSpecificOutput) && output.hookSpecificOutput) }
  const { updatedInput, updatedToolOutput = fields.updatedMCPToolOutput } = fields
  const showMessage = (message: string | undefined): void =>
    void (message && context.warn(`${name}: ${firstCharacters(context.mask(message), MAX_MESSAGE_LENGTH)}`))
  showMessage(toText(fields.systemMessage))
  if (fields.continue === false && (on === 'answer' || !BLOCKABLE_EVENTS.includes(on))) {
    showMessage(toText(fields.stopReason))
    return {}
  }
  const decisions = parseDecisions(fields)
  const reason = toText(fields.permissionDecisionReason) || toText(fields.reason)
  const result: HookResult = { context: toText(fields.additionalContext) }
  if (fields.continue === false) result.stop = toText(fields.stopReason) ?? ''
  if (decisions.has('block') && BLOCKABLE_EVENTS.includes(on)) result.block = reason || 'It gave no reason.'
  if (on === 'tool.after' && updatedToolOutput !== undefined) result.text = fromClaudeResponse(updatedToolOutput)
  if (on !== 'tool.before' || !call) return result
  if (decisions.has('ask')) result.ask = reason ?? ''
  if (isObject(updatedInput)) result.arguments = fromClaudeInput(call, updatedInput, context)
  else if (toText(updatedInput) !== undefined)
    throw new Error('It printed an invalid updatedInput. Expected an object.')
  if (decisions.has('allow') && !context.mode.approvesAll && !reportedHooks.has(name)) {
    reportedHooks.add(name)
    showMessage('"allow" is not supported, so the permission rules decide.')
  }
  return result
}

/** Throws if the command failed or printed invalid JSON, unless it also blocked the event. */
export function interpretOutput(
  { stdout, stderr, failure, status }: CommandResult,
  invocation: Invocation,
): HookResult {
  const { on, context } = invocation
  const text = stdout.trim()
  const parsedJson = text.startsWith('{') ? attempt(() => parseExact(text)) : undefined
  const output = isObject(parsedJson) ? parsedJson : undefined
  if (status === BLOCKING_STATUS && BLOCKABLE_EVENTS.includes(on)) {
    const result = output && attempt(() => interpretJson(output, invocation))
    return { ...result, block: result?.block ?? (stderr || (!output && text) || `It ${failure}.`) }
  }
  const result = output && interpretJson(output, invocation)
  if (result && (!failure || (result.block ?? result.stop) !== undefined)) return result
  if (failure) throw new Error(`It ${failure}.\n${stderr}`.trim())
  if (JSON_OUTPUT_PATTERN.test(text)) {
    const excerpt = oneLine(firstCharacters(context.mask(text), MAX_EXCERPT_LENGTH))
    throw new Error(`It printed invalid JSON. Expected exactly one object, but received: ${excerpt}`)
  }
  return PLAIN_CONTEXT_EVENTS.includes(on) ? { context: text } : {}
}
