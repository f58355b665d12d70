// Runs a turn: appends the user message, runs the agent loop and records the outcome.

import { setMaxListeners } from 'node:events'
import type { AgentTask } from '../api/context.ts'
import { maskSecrets } from '../config/secrets.ts'
import { assertTrustUnchanged } from '../config/trust.ts'
import type { Prompt } from '../conversation/attachments.ts'
import { addUsage, type ChatEvent, getEventUsage, isStoredEvent, type TurnOutcome } from '../conversation/events.ts'
import { Failure, isProgrammingError, messageOf } from '../lib/errors.ts'
import type { Json } from '../lib/json/json.ts'
import { decodeMessages } from '../protocols/conversion.ts'
import type { Source } from '../protocols/search.ts'
import type { Usage } from '../protocols/types.ts'
import { CONTINUE_PROMPT } from './incomplete-answer.ts'
import { stripLeadingReasoning } from './inference/completion.ts'
import { assertCostLimitEnforceable } from './inference/cost-limit.ts'
import { runAgentLoop } from './loop.ts'
import { defersSchema, setOutputFormat } from './request/edit-state.ts'
import { addFollowUp, composeMessage, createDateNote, encodeUserMessage } from './request/message.ts'
import { findAttachedFiles } from './request/seen-files.ts'
import { discoverContextWindow } from './request/token-estimate.ts'
import { getOpenCalls, type Session } from './session.ts'
import { type SubagentResult, Turn } from './turn.ts'

const MAX_CORRECTIONS = 2

/** An output format that the answer must satisfy. */
export interface Shape<Value = unknown> {
  instruction: string
  /** Wraps the user's prompt in additional text. */
  frame?(promptText: string): string
  /** JSON Schema for the provider's native structured output. */
  schema?: Json
  /** Stored with the user message, so that a resumed turn can request the same format. */
  label?: Json
  /** Throws an error whose message is sent to the model as a correction. Throwing a `Failure` ends the turn instead. */
  parse(text: string): Value | Promise<Value>
}

export interface Answer<Value = unknown> {
  text: string
  /** The result of the shape's `parse`. */
  value?: Value
  usage: Usage
  /** The pages that the vendor's web search cited, if any. */
  sources?: Source[]
}

const hasUnfinishedRound = (session: Session): boolean =>
  getOpenCalls(session).length > 0 || session.state.pendingSnapshots.size > 0

/** Appends the user message. Returns the prompt with `hookContext`, the date and the format instructions added. */
export async function appendPrompt(
  session: Session,
  userPrompt: Prompt,
  signal: AbortSignal,
  shape?: Shape,
  hookContext: string[] = [],
): Promise<Prompt> {
  const { conversation } = session
  const prompt = {
    ...userPrompt,
    text: [
      shape?.frame?.(userPrompt.text) ?? userPrompt.text,
      ...hookContext,
      createDateNote(session),
      shape?.instruction,
    ]
      .filter(Boolean)
      .join('\n\n'),
  }
  const message = composeMessage(session, prompt)
  if (hasUnfinishedRound(session)) {
    const { closeRound, recoverInterruptedCalls } = await import('./tool-calls/batch.ts')
    await recoverInterruptedCalls(session, signal)
    closeRound(session, 'The user continued without running this call.')
  }

  if (session.kind === 'main') session.undoSupport.startTurn()
  conversation.setTitle(maskSecrets(userPrompt.text || message.text || 'an attachment'))
  if (maskSecrets(message.text ?? '') !== message.text)
    session.emitNotice('A secret in your message was replaced by [redacted …].')
  setOutputFormat(session, defersSchema(session) ? undefined : shape?.schema)
  conversation.record({
    type: 'append',
    role: 'user',
    items: encodeUserMessage(session, message),
    shape: shape?.label,
    piped: message.piped,
    source: message.source,
    shell: prompt.shellCommand ? true : undefined,
    seen: findAttachedFiles(session, prompt, message.text),
  })
  return prompt
}

/** Prepares the history for the next request. Returns an answer that was recorded but not delivered, if any. */
async function prepareResume(session: Session, signal: AbortSignal, shape?: Shape): Promise<string | undefined> {
  if (hasUnfinishedRound(session))
    await (await import('./tool-calls/batch.ts')).recoverInterruptedCalls(session, signal)
  setOutputFormat(session, defersSchema(session) ? undefined : shape?.schema)
  const { lastStatus } = session.state
  if (session.lastRole === 'system')
    throw new Failure('usage', 'There is nothing to continue: the conversation has no message.')
  const endsWithAnswer = session.lastRole === 'assistant' && getOpenCalls(session).length === 0
  if (!endsWithAnswer || lastStatus === 'edit' || lastStatus === 'pause') return undefined
  if (lastStatus === 'done')
    return stripLeadingReasoning(session, decodeMessages(session.items, session.protocol).at(-1)?.text ?? '')
  const truncationPrompt = shape ? 'You were cut off. Answer again, in full.' : CONTINUE_PROMPT
  addFollowUp(session, { text: lastStatus === 'length' ? truncationPrompt : 'Continue.' })
  return undefined
}

async function retryUntilValidOutput<Value>(
  turn: Turn,
  initialText: string,
  shape: Shape<Value>,
): Promise<{ text: string; value: Value }> {
  const { session } = turn
  for (let text = initialText, correctionCount = 0; ; correctionCount++) {
    try {
      return { text, value: await shape.parse(text) }
    } catch (error) {
      if (error instanceof Failure) throw error
      if (correctionCount === MAX_CORRECTIONS) {
        throw new Failure(
          'incomplete',
          `The model returned no valid answer in ${correctionCount + 1} attempts. ${messageOf(error)}`,
        )
      }
      if (defersSchema(session)) setOutputFormat(session, shape.schema)
      session.emitNotice(`Asking again. ${messageOf(error)}`)
      addFollowUp(session, { text: `${messageOf(error)}\n\n${shape.instruction}` })
    }
    text = await runAgentLoop(turn)
  }
}

interface TurnTotals {
  startTime: number
  usage?: Usage
  /** The turn's stored events. Collected only if there is a `turn.end` hook. */
  observedEvents?: ChatEvent[]
}

function createTurnTotals({ session, hooks }: Turn): TurnTotals {
  const isObserved = session.kind === 'main' && hooks?.has('turn.end')
  return { startTime: Date.now(), observedEvents: isObserved ? [] : undefined }
}

function addToTotals(totals: TurnTotals, event: ChatEvent): void {
  const eventUsage = getEventUsage(event)
  if (eventUsage) totals.usage = addUsage(totals.usage, eventUsage)
  if (isStoredEvent(event)) totals.observedEvents?.push(event)
}

async function endTurn(turn: Turn, totals: TurnTotals, outcome: TurnOutcome, message?: string): Promise<void> {
  const { session } = turn
  // A row has no later turn.
  if (session.kind !== 'row') setOutputFormat(session)
  session.conversation.record({
    type: 'turn.end',
    outcome,
    message,
    model: session.model,
    ms: Date.now() - totals.startTime,
    usage: totals.usage ?? {},
    context: session.state.measuredUsage?.tokens,
    window: session.contextWindow,
  })
  if (totals.observedEvents) await turn.hooks?.endTurn(totals.observedEvents)
}

async function getAnswerText(turn: Turn, userPrompt: Prompt | undefined, shape?: Shape): Promise<string> {
  const { session, signal } = turn
  assertCostLimitEnforceable(session)
  await discoverContextWindow(session, userPrompt)
  if (userPrompt) {
    const hookContext = await turn.hooks?.checkPrompt(userPrompt)
    return runAgentLoop(turn, await appendPrompt(session, userPrompt, signal, shape, hookContext))
  }
  const undeliveredAnswer = await prepareResume(session, signal, shape)
  if (undeliveredAnswer === undefined) return runAgentLoop(turn)
  session.conversation.emit({ type: 'delta', kind: 'text', text: undeliveredAnswer })
  return undeliveredAnswer
}

/** Validates the answer, and continues the turn for as long as a hook requests it. */
async function finalizeAnswer<Value>(
  turn: Turn,
  initialText: string,
  shape?: Shape<Value>,
): Promise<{ text: string; value?: Value }> {
  for (let text = initialText; ; text = await runAgentLoop(turn)) {
    const answer = shape ? await retryUntilValidOutput(turn, text, shape) : { text }
    const followUp = await turn.hooks?.checkAnswer(answer.text)
    if (!followUp) return answer
    addFollowUp(turn.session, { text: [followUp, shape?.instruction].filter(Boolean).join('\n\n') })
  }
}

async function loadHooks(turn: Turn): Promise<void> {
  const { kind, options } = turn.session
  const hooks = turn.session.listHooks()
  if (options.until?.trim() === '')
    throw new Failure('usage', '--until is empty. Expected a command, such as "npm test".')
  if (
    kind === 'main' &&
    options.until !== undefined &&
    !hooks.some(({ name, option }) => option === 'until' && name === option)
  )
    throw new Failure('usage', 'No hook implements --until. Rename the tool file that replaces the bundled until.ts.')
  if (hooks.length > 0) turn.hooks = new (await import('./hooks/turn-hooks.ts')).TurnHooks(turn)
}

function classifyFailure(error: unknown): TurnOutcome {
  if (error instanceof Failure) return error.kind
  return isProgrammingError(error) ? 'defect' : 'usage'
}

async function runSubagent(parent: Turn, callId: string, task: AgentTask): Promise<SubagentResult> {
  const { runChildConversation } = await import('./subagents.ts')
  return runChildConversation(parent, callId, task, (child, prompt) =>
    runTurn(child, prompt, parent.signal, undefined, parent),
  )
}

/**
 * Without `prompt`, resumes the conversation where it stopped. `parent` is the turn that started a subagent. Throws a
 * `Failure` if the turn ends without an answer.
 */
export function runTurn<Value>(
  session: Session,
  prompt: Prompt | undefined,
  signal: AbortSignal,
  shape?: Shape<Value>,
  parent?: Turn,
): Promise<Answer<Value>> {
  return session.runExclusive(() => {
    const { trustViolation } = session.config
    if (trustViolation) assertTrustUnchanged(trustViolation.root, trustViolation.changedFiles)
    // Parallel calls and subagents each add an abort listener.
    setMaxListeners(0, signal)
    if (session.kind === 'main') session.costTracker.limitError = undefined
    session.latestTurn = new Turn(session, {
      signal,
      isStructured: shape !== undefined,
      schema: shape?.schema,
      parent,
      runSubagent,
    })
    return executeTurn(session.latestTurn, prompt, shape)
  })
}

async function executeTurn<Value>(
  turn: Turn,
  userPrompt: Prompt | undefined,
  shape?: Shape<Value>,
): Promise<Answer<Value>> {
  const { session, signal } = turn
  const { conversation } = session
  await loadHooks(turn)
  const totals = createTurnTotals(turn)
  const listener = (event: ChatEvent): void => addToTotals(totals, event)
  const position = conversation.position
  conversation.listeners.add(listener)
  try {
    const answer = await finalizeAnswer(turn, await getAnswerText(turn, userPrompt, shape), shape)
    const { sources } = session.state
    conversation.emit({ type: 'answer', text: answer.text, ...(sources && { sources }) })
    await endTurn(turn, totals, 'done')
    return { ...answer, usage: totals.usage ?? {}, ...(sources && { sources }) }
  } catch (error) {
    const failure = signal.aborted ? new Failure('interrupted', 'Interrupted.') : error
    const outcome = classifyFailure(failure)
    const wasRejectedBeforeStart = outcome === 'usage' && conversation.position === position
    // If the journal cannot be written, the original `failure` already reports that.
    if (!wasRejectedBeforeStart) await endTurn(turn, totals, outcome, messageOf(failure)).catch(() => {})
    throw failure
  } finally {
    conversation.listeners.delete(listener)
  }
}
