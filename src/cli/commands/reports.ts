// /logs and /replay. Both are read-only, and print the same content to a pipe as to a terminal.

import { startsTurn } from '../../agent/history/undo.ts'
import type { StoredEvent } from '../../conversation/events.ts'
import { decodeMessages } from '../../protocols/conversion.ts'
import { protocols } from '../../protocols/protocols.ts'
import type { Message, Protocol } from '../../protocols/types.ts'
import { formatUserMessage } from '../../terminal/echo.ts'
import { formatCount, formatTurnSummary } from '../../terminal/format-usage.ts'
import { dimText, escapeControlCharacters, stripStyles } from '../../terminal/text.ts'
import { formatToolResult } from '../../terminal/tool-line.ts'
import type { App } from '../app.ts'
import type { AppCommand } from './command.ts'

const MAX_DISPLAYED_PROMPT_LENGTH = 2000

/** Yields each journal event, with the protocol-independent message for an `append` event. */
function* iterateHistory(app: App): Generator<{ event: StoredEvent; message?: Message }> {
  let protocol: Protocol = protocols.chat
  for (const event of app.session.conversation.readHistory()) {
    if (event.type === 'set') protocol = protocols[event.profile.api]
    yield { event, message: event.type === 'append' ? decodeMessages(event.items, protocol).at(-1) : undefined }
  }
}

export const logsCommand: AppCommand = {
  command: 'logs',
  reports: true,
  alias: 'l',
  description: 'Show reasoning and full tool output',
  opens: 'history',
  async run(_, app) {
    const sections: string[] = []
    const addSection = (title: string, text?: string): void =>
      void (text && sections.push(`── ${title}\n${text.trimEnd()}\n`))
    for (const { event, message } of iterateHistory(app)) {
      if (startsTurn(event) || ('steers' in event && event.steers))
        addSection('you', message?.text?.slice(-MAX_DISPLAYED_PROMPT_LENGTH))
      addSection('reasoning', message?.reasoning)
      for (const call of message?.calls ?? []) addSection(`call ${call.name}`, call.arguments)
      if (message?.role === 'assistant') addSection('assistant', message.text)
      if (event.type === 'tool.end') addSection(`result of ${event.name}`, event.text)
      if (event.type === 'tool.end') addSection(`log of ${event.name}`, event.log)
      if (event.type === 'child' && !event.usage) addSection('subagent', `chat -s ${event.session} /logs`)
      if (event.type === 'turn.end') addSection(event.outcome, event.message)
    }
    const text = sections.join('\n') || 'The conversation is empty.'
    if (!app.canShowInteractiveUi) return app.output.print(text)
    const pager = process.env.PAGER || '$(command -v less || echo cat)'
    await (await app.getKeyboard()).runProgram(
      'sh',
      ['-c', pager],
      escapeControlCharacters(text.replaceAll('\r\n', '\n')),
    )
  },
}

export const replayCommand: AppCommand = {
  command: 'replay',
  reports: true,
  description: 'Render the conversation again',
  opens: 'history',
  run(_, app) {
    const { output } = app
    const screen = output.stdoutIsTerminal ? output.screen : undefined
    const printText = (text: string): void => (screen ? screen.print(text) : output.print(stripStyles(text)))
    let turnNumber = 0
    for (const { event, message } of iterateHistory(app)) {
      if (app.flags.json) output.printJson(event)
      else if (message?.role === 'user' && event.type === 'append' && event.role === 'user') {
        const { text = '', media = [] } = message
        const truncationNotice =
          text.length > MAX_DISPLAYED_PROMPT_LENGTH ? `[${formatCount(text.length)} characters, ending:]\n` : ''
        if (startsTurn(event)) printText(`${turnNumber > 0 ? '\n' : ''}${dimText(`Turn ${++turnNumber}`)}\n`)
        printText(
          formatUserMessage(
            media.map(({ mimeType }) => `[${mimeType}] `).join('') +
              truncationNotice +
              text.slice(-MAX_DISPLAYED_PROMPT_LENGTH),
            Number.POSITIVE_INFINITY,
          ),
        )
      } else if (message?.role === 'assistant' && screen) {
        if (message.reasoning) output.view?.render({ type: 'delta', kind: 'reasoning', text: message.reasoning })
        if (message.text) output.view?.render({ type: 'delta', kind: 'text', text: message.text })
        output.view?.endBlock()
      } else if (message?.role === 'assistant' && message.text) output.print(message.text)
      else if (event.type === 'tool.end') printText(formatToolResult(event, screen?.columns ?? 200))
      else if (event.type === 'set' && event.reason !== 'start') printText(`${dimText(`(${event.reason})`)}\n`)
      else if (event.type === 'turn.end')
        printText(`${dimText(escapeControlCharacters(event.message ?? formatTurnSummary(event)))}\n`)
    }
  },
}
