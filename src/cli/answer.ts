// Runs one turn and prints its answer.

import { IncompleteAnswerError } from '../agent/incomplete-answer.ts'
import { type Answer, appendPrompt, runTurn } from '../agent/run-turn.ts'
import type { Prompt } from '../conversation/attachments.ts'
import { appendSources } from '../protocols/search.ts'
import type { App } from './app.ts'
import type { Flags } from './flags.ts'
import type { OutputFormat, StructuredAnswer } from './shapes/output-formats.ts'

export const hasOutputFormatFlag = ({ code, cmd, check, schema }: Flags): boolean =>
  Boolean(code || cmd || check) || schema !== undefined

export async function loadOutputFormat(flags: Flags): Promise<OutputFormat | undefined> {
  return hasOutputFormatFlag(flags) ? (await import('./shapes/output-formats.ts')).createOutputFormat(flags) : undefined
}

/** Prints the request body for --dry-run. Returns the exit code. */
export async function printRequest(app: App, prompt: Prompt | undefined, outputFormat?: OutputFormat): Promise<number> {
  if (prompt) await appendPrompt(app.session, prompt, new AbortController().signal, outputFormat)
  app.output.print(JSON.stringify(app.session.body, null, app.flags.json ? 0 : 2))
  return 0
}

/** Runs a turn, or resumes the conversation if `prompt` is undefined. A structured answer is returned, not printed. */
export async function answerPrompt(
  app: App,
  prompt?: Prompt,
  outputFormat?: OutputFormat,
): Promise<Answer<StructuredAnswer>> {
  const { session, output } = app
  const printsText = output.mode === 'final' && !outputFormat
  output.beginTurn(outputFormat !== undefined)
  try {
    const result = await app.runCancellable((signal) => runTurn(session, prompt, signal, outputFormat))
    if (printsText) output.print(appendSources(result.text, result.sources))
    return result
  } catch (error) {
    if (error instanceof IncompleteAnswerError && printsText)
      output.print(appendSources(error.text, session.state.sources))
    throw error
  }
}

/** Like `answerPrompt`, but also prints a structured answer. Returns the exit code. */
export async function answerAndDeliver(app: App, prompt?: Prompt, outputFormat?: OutputFormat): Promise<number> {
  return deliverStructuredAnswer(app, await answerPrompt(app, prompt, outputFormat), prompt, outputFormat)
}

/** Prints the structured value of `turnAnswer` as `outputFormat` requires. Returns the exit code. */
export async function deliverStructuredAnswer(
  app: App,
  turnAnswer: Answer<StructuredAnswer>,
  prompt?: Prompt,
  outputFormat?: OutputFormat,
): Promise<number> {
  if (!outputFormat || !turnAnswer.value) return 0
  const { printStructuredAnswer } = await import('./shapes/deliver.ts')
  const requestExplanation = (text: string): Promise<unknown> => answerPrompt(app, { text })
  return printStructuredAnswer(app, outputFormat, turnAnswer.value, prompt?.attachments ?? [], requestExplanation)
}
