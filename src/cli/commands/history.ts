// Commands that resume or modify the history of the open conversation.

import { clearHistory, removeLastReply } from '../../agent/history/undo.ts'
import { compactHistory } from '../../agent/inference/compaction.ts'
import { configureRequest } from '../../agent/request/configure.ts'
import { requestPause } from '../../conversation/conversation.ts'
import { createUsageError } from '../../lib/errors.ts'
import { getLockOwner } from '../../lib/files/lock.ts'
import { answerAndDeliver, hasOutputFormatFlag, loadOutputFormat, printRequest } from '../answer.ts'
import type { App } from '../app.ts'
import type { OutputFormat } from '../shapes/output-formats.ts'
import type { AppCommand } from './command.ts'

/** Returns the output format from the flags. Outside the REPL, defaults to the format stored with the open turn. */
function loadResumeOutputFormat(app: App, isTurnOpen: boolean): Promise<OutputFormat | undefined> {
  const usesStoredFormat = isTurnOpen && !app.isInteractive && !hasOutputFormatFlag(app.flags)
  return loadOutputFormat(usesStoredFormat ? (app.session.state.outputFormat ?? {}) : app.flags)
}

export async function sendCurrentRequest(app: App, outputFormat?: OutputFormat): Promise<number> {
  // Flags such as --yes can enable more tools, and the endpoint's protocol may have changed.
  const { state } = app.session
  await configureRequest(app.session, { isTurnReadOnly: state.lastStatus === 'delivered' ? false : undefined })
  return app.flags['dry-run'] ? printRequest(app, undefined) : answerAndDeliver(app, undefined, outputFormat)
}

export const continueCommand: AppCommand = {
  command: 'continue',
  alias: 'c',
  description: 'Resume after a failure, pause, crash or edit',
  opens: 'history',
  modifiesConversation: true,
  callsModel: true,
  async run(_, app) {
    const { lastStatus: turnStatus } = app.session.state
    return sendCurrentRequest(
      app,
      await loadResumeOutputFormat(app, turnStatus !== 'delivered' && turnStatus !== 'edit'),
    )
  },
}

export const retryCommand: AppCommand = {
  command: 'retry',
  description: 'Discard the last answer and resend the prompt',
  opens: 'history',
  modifiesConversation: true,
  callsModel: true,
  async run(_, app) {
    const outputFormat = await loadResumeOutputFormat(app, true)
    removeLastReply(app.session)
    return sendCurrentRequest(app, outputFormat)
  },
}

export const compactCommand: AppCommand = {
  command: 'compact',
  description: 'Replace older history with a summary',
  args: { focus: { description: 'The topic to summarize in most detail', repeats: true } },
  opens: 'history',
  modifiesConversation: true,
  async run(focusWords, app) {
    await configureRequest(app.session, {})
    const isCompacted = await app.runCancellable((signal) => compactHistory(app.session, signal, focusWords.join(' ')))
    if (!isCompacted) app.output.log.info('The history is too short to compact.')
  },
}

export const clearCommand: AppCommand = {
  command: 'clear',
  description: 'Clear the history',
  opens: 'history',
  modifiesConversation: true,
  async run(_, app) {
    await app.runCancellable((signal) => clearHistory(app.session, signal))
    app.output.log.info('Cleared the history. /undo restores it.')
  },
}

export const pauseCommand: AppCommand = {
  command: 'pause',
  description: 'Stop the running turn at the next safe point',
  opens: 'history',
  run(_, app) {
    const { name } = app.session
    const lockOwnerPid = getLockOwner(name)
    if (!lockOwnerPid) throw createUsageError(`No turn is running in ${name}.`)
    requestPause(name)
    app.output.log.info(
      `Process ${lockOwnerPid} will pause its running turn, if any, before the next request or tool call.`,
    )
  },
}
