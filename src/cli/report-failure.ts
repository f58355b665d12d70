// Reports a failed turn or command with a recovery hint, and maps errors to exit codes.

import { CostLimitError } from '../agent/cost-tracker.ts'
import { maskSecrets } from '../config/secrets.ts'
import { JournalFailure } from '../conversation/journal.ts'
import { Failure, type FailureKind, isProgrammingError, messageOf } from '../lib/errors.ts'
import { formatStackTrace } from '../lib/trace.ts'
import { ProviderFailure } from '../protocols/errors.ts'
import type { App } from './app.ts'

function getCostLimitHint(app: App): string {
  if (app.flags.each && app.isPersistent && app.getSessionName(false))
    return 'Rerun the same command to process the remaining rows.'
  if (app.flags.each) return 'With -s NAME, a later run resumes with the remaining rows.'
  if (!app.isPersistent) return 'Run it again with a higher --max-cost.'
  return `The conversation is saved. Resume it with "chat -s '${app.session.name}' --max-cost DOLLARS /continue".`
}

function getRecoveryHint(app: App, failure: Failure): string {
  const { kind } = failure
  if (failure instanceof JournalFailure) {
    if (app.flags.each) return '\nThen rerun the same command to process the remaining rows.'
    if (!app.hasOpenTurn) return '\nYour input was not saved. Run the command again.'
    return app.isInteractive
      ? '\nThen resume with /continue.'
      : `\nThen resume with "chat -s '${app.session.name}' /continue".`
  }
  if (kind === 'approval') {
    const resumeHint = app.isPersistent ? 'Run "chat /continue" on a terminal, or with' : 'Run again with'
    return `\n${resumeHint} --allow RULE or --yes.`
  }
  if (failure instanceof CostLimitError) return `\n${getCostLimitHint(app)}`
  if (kind !== 'provider' || !app.hasUnansweredMessage) return ''
  if (failure instanceof ProviderFailure && failure.isPermanent) {
    return failure.hasHint ? '' : '\nThe same request would be rejected again. Your message is saved; /undo reverts it.'
  }
  return app.isInteractive
    ? '\n/continue retries the request.'
    : '\nYour message is saved: "chat /continue" retries the request.'
}

function formatInternalError(error: unknown, isDebugging: boolean): string {
  const hint = isDebugging
    ? 'Please report it.'
    : 'Run it again with CHAT_DEBUG=1 for a stack trace, and please report it.'
  return `Internal error: ${messageOf(error)}. This is a bug in chat. ${hint}`
}

export function reportFailure(app: App, error: unknown): void {
  const { output } = app
  const message = isProgrammingError(error) ? formatInternalError(error, output.isDebugging) : messageOf(error)
  output.view?.clearLiveState()
  if (app.flags.json) output.printJson({ type: 'error', message: maskSecrets(message), exit: getExitCode(error) })
  if (error instanceof Failure && error.kind === 'interrupted') output.log.info(message)
  // `output.log` loads a module, which fails if no file descriptor is free.
  else output.writeLogMessage('error', message + (error instanceof Failure ? getRecoveryHint(app, error) : ''))
  if (output.isDebugging) output.log.debug(formatStackTrace(error))
}

const EXIT_CODES_BY_KIND: Record<FailureKind, number> = {
  usage: 2,
  provider: 3,
  incomplete: 4,
  paused: 4,
  approval: 5,
  interrupted: 130,
}

/** EX_SOFTWARE in sysexits.h. */
const INTERNAL_ERROR_EXIT_CODE = 70

export function getExitCode(error: unknown): number {
  if (error instanceof Failure) return EXIT_CODES_BY_KIND[error.kind]
  return isProgrammingError(error) ? INTERNAL_ERROR_EXIT_CODE : EXIT_CODES_BY_KIND.usage
}

export const EXIT_CODE_DESCRIPTIONS: [code: string, meaning: string][] = [
  ['0', 'A complete answer'],
  ['1', '--check answered no, or --grep matched no row'],
  ['2', 'Invalid usage, configuration or input'],
  ['3', 'The provider or the network failed'],
  ['4', 'The answer is incomplete or invalid'],
  ['5', 'A tool call requires approval and no terminal is available'],
  ['70', 'Internal error; CHAT_DEBUG=1 prints the stack trace'],
  ['129, 130, 143', 'Terminated by SIGHUP, SIGINT or SIGTERM'],
  ['141', 'Stdout was closed'],
]
