// Selects and configures the conversation for a slash command that runs outside the REPL.
import { configureRequest } from '../../agent/request/configure.ts'
import type { Command } from '../../api/command.ts'
import { assertConversationExists } from '../../conversation/session-index.ts'
import { createUsageError } from '../../lib/errors.ts'
import type { App } from '../app.ts'
import { getRequestedConversationName } from '../prepare-prompt.ts'

/** Returns the name of the conversation that `openMode` selects, or undefined for a new conversation. */
export function resolveConversationName(app: App, openMode: Command['opens']): string | undefined {
  if (!openMode) return undefined
  if (openMode === 'named') return getRequestedConversationName(app)
  const name = app.getSessionName(true)
  if (openMode !== 'history') return name
  if (!name)
    throw createUsageError(
      'This directory has no current conversation. Run "chat /sessions" to list all conversations.',
    )
  return assertConversationExists(name)
}

/** Applies flags such as -m. With `needsRequest`, builds a new conversation's request even if no flag is set. */
export async function applyRequestFlags(app: App, needsRequest: boolean): Promise<void> {
  const { workspace: _, auto, ...requestOptions } = app.requestOptions
  const { setup } = app.session.state
  const hasRequestOptions = Object.values(requestOptions).some((value) => value !== undefined)
  if (hasRequestOptions || (auto && setup?.readOnly) || (needsRequest && !setup))
    await configureRequest(app.session, { ...requestOptions, auto })
}
