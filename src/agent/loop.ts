// The agent loop, shared by pipes, the REPL, subagents, --each and the library.

import type { Prompt } from '../conversation/attachments.ts'
import { Failure, messageOf } from '../lib/errors.ts'
import { requestCompletion } from './inference/completion.ts'
import { warnIfExpensive } from './inference/cost-limit.ts'
import { addFollowUp } from './request/message.ts'
import { estimateContextTokens } from './request/token-estimate.ts'
import { getOpenCalls } from './session.ts'
import type { Turn } from './turn.ts'

const COMPACTION_THRESHOLD_RATIO = 0.8

async function compactIfFull({ session, signal }: Turn): Promise<void> {
  const { contextWindow } = session
  if (contextWindow && estimateContextTokens(session) > contextWindow * COMPACTION_THRESHOLD_RATIO)
    await (await import('./inference/compaction.ts')).compactHistory(session, signal, '', contextWindow / 10)
}

/** Appends queued steering messages. A subagent stops instead, so that its parent receives them. */
async function appendSteeringMessages(turn: Turn): Promise<void> {
  const { session, signal } = turn
  const { steering, parent } = session
  if (steering.hasMessages && parent) throw new Failure('incomplete', 'It was stopped for a new message from the user.')
  while (steering.hasMessages) {
    const prompt = await steering.dequeue()
    // A hook that blocks this message does not end the turn.
    const hookContext = await (turn.hooks?.checkPrompt(prompt) ?? Promise.resolve([])).catch((error) => {
      signal.throwIfAborted()
      session.emitNotice(messageOf(error))
    })
    if (hookContext) addFollowUp(session, { ...prompt, text: [prompt.text, ...hookContext].join('\n\n') }, true)
  }
}

/** Executes open calls and requests completions until the model answers. `prompt` is the message just appended. */
export async function runAgentLoop(turn: Turn, prompt?: Prompt): Promise<string> {
  const { session, signal } = turn
  for (let round = 0; ; round++) {
    if (getOpenCalls(session).length > 0) await (await import('./tool-calls/batch.ts')).executeToolCalls(turn)
    signal.throwIfAborted()
    turn.throwIfPaused()
    await appendSteeringMessages(turn)
    turn.loopDetector.endRound()
    turn.roundBudget.consume()
    // With `prompt.whole`, compacting after the first round could replace the input with a summary.
    const mayCompact = round === 0 || !prompt?.whole
    async function requestAnswer(): Promise<string | undefined> {
      if (mayCompact) await compactIfFull(turn)
      await turn.hooks?.appendSessionContext()
      if (round === 0) warnIfExpensive(session)
      return requestCompletion({ turn, mayCompact, prompt: round === 0 ? prompt : undefined })
    }
    const answer = session.endpoint.fallback
      ? await (await import('./inference/fallback.ts')).withFallback(turn, requestAnswer)
      : await requestAnswer()
    if (answer !== undefined) return answer
  }
}
