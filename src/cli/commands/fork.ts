// /fork, which branches the conversation, and its picker of turns.

import { forkSession } from '../../agent/history/fork.ts'
import { listTurnStarts } from '../../agent/history/undo.ts'
import { createUsageError } from '../../lib/errors.ts'
import { protocols } from '../../protocols/protocols.ts'
import type { App } from '../app.ts'
import type { AppCommand } from './command.ts'

const END_OF_HISTORY = 'end'
const MAX_LABEL_LENGTH = 500
/** These match the text that chat adds before and after the user's own. */
const ATTACHMENTS_PATTERN = /^<(file |stdin>).*\n<\/(file|stdin)>(\n\n|$)/s
const ADDED_CONTEXT_PATTERN = /\n\n(<hook name="|\(Today is [\d-]{10}\.\)).*/s

/** Returns the fork point that precedes each turn, mapped to the turn's prompt without its attachments. */
function listPromptsByPoint({ session }: App): Map<string, string> {
  const events = session.conversation.readHistory()
  const turnStarts = new Set(listTurnStarts(events))
  const promptsByPoint = new Map<string, string>()
  let protocol = protocols.chat
  for (const [position, event] of events.entries()) {
    if (event.type === 'set') protocol = protocols[event.profile.api]
    if (event.type !== 'append' || !turnStarts.has(position)) continue
    const { text = '' } = protocol.decode(event.items.at(-1) ?? {})
    promptsByPoint.set(`@${position}`, text.replace(ATTACHMENTS_PATTERN, '').replace(ADDED_CONTEXT_PATTERN, ''))
  }
  return promptsByPoint
}

async function pickForkPoint(app: App): Promise<{ point?: string; promptText?: string }> {
  const promptsByPoint = listPromptsByPoint(app)
  if (promptsByPoint.size === 0) return {}
  const turnChoices = [...promptsByPoint].map(([value, text]) => ({
    value,
    label: `Before: ${text.slice(0, MAX_LABEL_LENGTH) || 'an attachment'}`,
  }))
  const choices = [{ value: END_OF_HISTORY, label: 'At the end' }, ...turnChoices.reverse()]
  const point = await app.showPrompt(({ searchOptions }, io) => searchOptions(io, 'Fork at which turn?', choices))
  return point === END_OF_HISTORY ? {} : { point, promptText: promptsByPoint.get(point) }
}

export const forkCommand: AppCommand = {
  command: 'fork',
  description: 'Rewind to a turn in a new conversation',
  args: {
    point: { description: 'Turn N, -N turns back, or journal line @N; omit it to select from a list' },
    name: { description: 'A name for the new conversation' },
  },
  opens: 'history',
  modifiesOtherState: true,
  async run(args, app) {
    const { point, promptText } =
      args.length === 0 && app.canShowInteractiveUi
        ? await pickForkPoint(app)
        : { point: /^(-|@)?\d+$/.test(args[0] ?? '') ? args.shift() : undefined, promptText: undefined }
    if (args.length > 1)
      throw createUsageError(
        `Invalid fork point "${args[0]}". Usage: /fork [POINT] [NAME], where POINT is a turn N, -N or a journal line @N.`,
      )
    app.setSession(await forkSession(app.session, point, args[0], app.isPersistent))
    app.markSessionCurrent()
    app.output.log.info(`The fork is now the current conversation.${point ? ' Files are not reverted.' : ''}`)
    app.output.print(app.session.name)
    if (promptText) app.restoreInput?.(promptText)
  },
}
