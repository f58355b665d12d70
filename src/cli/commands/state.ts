// /state: prints, edits or replaces the request body.
import { findFirstStaleIndex, replaceBody } from '../../agent/request/edit-state.ts'
import { maskSecrets } from '../../config/secrets.ts'
import { createUsageError, messageOf } from '../../lib/errors.ts'
import { userPath } from '../../lib/files/app-paths.ts'
import { LARGE_FILE_MB, readOptionalFile } from '../../lib/files/read.ts'
import { parseJson } from '../../lib/json/json.ts'
import type { RequestBody } from '../../protocols/types.ts'
import type { App } from '../app.ts'
import { editAndValidate, writeDraftFile } from '../input/external-editor.ts'
import { type AppCommand, hasArgumentsOrPicker } from './command.ts'
import { formatState } from './format-state.ts'
import { sendCurrentRequest } from './history.ts'

function replaceState(app: App, text: string): void {
  if (!text.trim()) throw createUsageError('The new state is empty. Expected a JSON request body.')
  replaceBody(app.session, parseJson(text, 'The state'))
}

const createInvalidStateError = (error: unknown): Error =>
  createUsageError(`${messageOf(error)} The state is unchanged. Load a corrected version with "/state FILE".`)

function saveState(app: App, text: string): void {
  const previousBody = app.session.body
  try {
    replaceState(app, text)
  } catch (error) {
    throw createInvalidStateError(error)
  }
  const hasStaleReply = findFirstStaleIndex(app.session, previousBody) !== undefined
  app.output.log.info(
    `The state is saved. /continue sends it${hasStaleReply ? ' unchanged, and /retry sends it without the previous answer' : ''}.`,
  )
}

/** Prompts the user to send the edited request immediately. Returns the exit code. */
async function promptToResend(app: App, previousBody: RequestBody): Promise<number> {
  const { session } = app
  const staleIndex = findFirstStaleIndex(session, previousBody)
  const staleCount = staleIndex === undefined ? 0 : session.items.length - staleIndex
  if (!staleCount && !['user', 'tool'].includes(session.lastRole)) {
    app.output.log.info('The state is saved.')
    return 0
  }
  const staleDescription = staleCount > 1 ? `the ${staleCount} subsequent messages` : 'the previous answer'
  const message = `The state is saved. Send it now${staleCount ? `, without ${staleDescription}` : ''}?`
  if (!(await app.showPrompt(({ confirmByKey }, io) => confirmByKey(io, message)))) {
    app.output.log.info('The request was not sent. /continue sends it unchanged.')
    return 0
  }
  if (staleIndex !== undefined) session.setItems('retry', session.items.slice(0, staleIndex))
  return sendCurrentRequest(app)
}

async function editState(app: App): Promise<number> {
  const { body: previousBody, setup } = app.session
  const { text: originalText, lastMessageLine } = formatState(previousBody, setup.list)
  let validationError: unknown
  async function promptToEditAgain(error: unknown): Promise<number | undefined> {
    validationError = error
    const shouldEditAgain = await app.showPrompt(({ confirmByKey }, io) =>
      confirmByKey(io, `${io.visible(maskSecrets(messageOf(error)))}\nEdit it again?`),
    )
    return shouldEditAgain ? Number(/\(line (\d+)\)/.exec(messageOf(error))?.[1] ?? lastMessageLine) : undefined
  }
  function applyEdit(text: string): boolean {
    if (text !== originalText) replaceState(app, text)
    return text !== originalText
  }
  const isChanged = await editAndValidate(app, 'state.json', originalText, applyEdit, {
    line: lastMessageLine,
    onValidationError: promptToEditAgain,
  }).catch((error) => {
    throw validationError
      ? createUsageError(`${messageOf(error)}\nThe state is unchanged. Load a corrected version with "/state FILE".`)
      : error
  })
  if (isChanged) return promptToResend(app, previousBody)
  app.output.log.info('The state is unchanged.')
  return 0
}

export const stateCommand: AppCommand = {
  command: 'state',
  alias: 's',
  description: 'Edit, print or replace the request body',
  args: { file: { description: 'A JSON file with the new request body, or - for stdin' } },
  usage: '[-|FILE]',
  opens: 'request',
  modifiesConversation: hasArgumentsOrPicker,
  async run([source], app, { stdinText }) {
    const { body, setup } = app.session
    if (source === '-') {
      if (stdinText === undefined)
        throw createUsageError('"/state -" requires a request body on stdin. In the REPL, use /state or /state FILE.')
      try {
        saveState(app, stdinText)
      } catch (error) {
        if (!stdinText.trim() || !app.isPersistent) throw error
        throw createUsageError(
          `${messageOf(error)}\nYour edit is saved in ${writeDraftFile(app, 'state.json', maskSecrets(stdinText))}`,
        )
      }
    } else if (source) {
      const text = readOptionalFile(userPath(source), LARGE_FILE_MB)
      if (text === undefined) throw createUsageError(`File not found: ${source}`)
      saveState(app, text)
    } else if (app.canShowInteractiveUi) return editState(app)
    else return app.flags.json ? JSON.stringify(body) : formatState(body, setup.list).text
    return 0
  },
}
