// The banner that the REPL prints at startup.
import { decodeMessages } from '../../protocols/conversion.ts'
import { formatUserMessage } from '../../terminal/echo.ts'
import type { Screen } from '../../terminal/screen.ts'
import { dimText, toPrintableLine } from '../../terminal/text.ts'
import type { App } from '../app.ts'
import { describeMode } from './mode.ts'

const MAX_PROMPT_PREVIEW_LENGTH = 300
const MAX_ANSWER_PREVIEW_LENGTH = 1500

/** Prints a preview of the last prompt and answer of a resumed conversation. */
export function printLastTurn({ session, output }: App): void {
  const { screen } = output
  if (!screen || !session.state.setup) return
  const messages = decodeMessages(session.items, session.protocol)
  const promptText = messages.findLast(({ role }) => role === 'user')?.text
  if (!promptText) return
  const { role, text = '' } = messages.at(-1) ?? {}
  screen.print(
    formatUserMessage(
      promptText.length > MAX_PROMPT_PREVIEW_LENGTH ? `…${promptText.slice(-MAX_PROMPT_PREVIEW_LENGTH)}` : promptText,
    ),
  )
  const answerText = role === 'assistant' ? text : ''
  if (answerText)
    output.view?.render({ type: 'delta', kind: 'text', text: answerText.slice(0, MAX_ANSWER_PREVIEW_LENGTH) })
  output.view?.endBlock()
  if (answerText.length > MAX_ANSWER_PREVIEW_LENGTH) screen.print(`${dimText('… /replay shows the full answer')}\n`)
  screen.print('\n')
}

export function printBanner(app: App, screen: Screen, isResuming: boolean): void {
  if (app.flags.quiet) return
  screen.print(
    `${dimText(`${toPrintableLine(app.session.model)} · ${describeMode(app)} · /help for commands and keys`)}\n`,
  )
  const { workspace, projectRoot } = app.session.config
  if (projectRoot !== workspace)
    screen.print(
      `${dimText(`Tools reach the whole repository, ${toPrintableLine(projectRoot)} · -C . limits them to this directory`)}\n`,
    )
  if (isResuming) printLastTurn(app)
}
