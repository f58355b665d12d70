// The process lifecycle: signal handling, uncaught errors and exit.

import { Failure, getErrorCode, messageOf } from '../lib/errors.ts'
import { runExitHandlers } from '../lib/process/exit.ts'
import { raceWithTimeout } from '../lib/time.ts'
import { formatStackTrace } from '../lib/trace.ts'
import { App } from './app.ts'
import { parseCommandLine } from './command-line.ts'
import { redirectConsoleToStderr } from './console.ts'
import { addImpliedFlags } from './flags.ts'
import { getExitCode, reportFailure } from './report-failure.ts'
import { runCli } from './run.ts'
import { waitForStderrDrain } from './stdio.ts'

const STOP_TIMEOUT_MS = 4000
// Errors are reported with default flags until the command line is parsed.
let app = new App({})
let isExiting = false
/** Called after a signal or a stdout error, so that `exitProcess` does not wait for output to drain. */
const { promise: drainSkipPromise, resolve: skipOutputDrain } = Promise.withResolvers<void>()

async function exitProcess(exitCode: number): Promise<void> {
  if (isExiting) return
  isExiting = true
  try {
    app.close()
    app.output.logTiming('exit')
    await Promise.all([runExitHandlers(), Promise.race([app.output.waitForDrain(), drainSkipPromise])])
    // Exit handlers may log warnings.
    await Promise.race([waitForStderrDrain(), drainSkipPromise])
  } finally {
    process.exit(app.forcedExitCode ?? exitCode)
  }
}

/** Aborts the running turn and exits once it has recorded its outcome and stopped its tools, or on a second SIGINT. */
function stopProcess(exitCode: number): void {
  const isForced = app.forcedExitCode !== undefined && exitCode === 130
  app.forcedExitCode ??= exitCode
  skipOutputDrain()
  if (isExiting && isForced) process.exit(exitCode)
  const { abortController } = app
  abortController?.abort()
  async function waitUntilStopped(): Promise<void> {
    while (abortController && app.abortController === abortController && !isForced)
      await new Promise((resolve) => setTimeout(resolve, 10))
  }
  void raceWithTimeout(STOP_TIMEOUT_MS, waitUntilStopped()).then(() => exitProcess(exitCode))
}

function handleFailure(error: unknown): number {
  const isSilent = app.forcedExitCode !== undefined && error instanceof Failure && error.kind === 'interrupted'
  if (!isSilent) reportFailure(app, error)
  return getExitCode(error)
}

function handleStdoutError(error: Error): void {
  if (getErrorCode(error) === 'EPIPE') return stopProcess(141)
  app.output.log.error(`Cannot write to stdout: ${error.message}`)
  stopProcess(2)
}

process.on('SIGINT', () => (app.isInteractive ? app.abortController?.abort() : stopProcess(130)))
process.on('SIGTERM', () => stopProcess(143))
process.on('SIGHUP', () => stopProcess(129))
process.on('SIGCONT', () => app.isInteractive || app.output.screen?.resetFrameState())
// An uncaught error from a tool file must not terminate the process or be written to stdout.
function reportUncaughtError(error: unknown): void {
  // After a terminal hangup, every write fails with EIO, including the write of this report.
  if (getErrorCode(error) === 'EIO') return
  app.output.writeLogMessage('error', `Unexpected error: ${messageOf(error)}`)
  if (app.output.isDebugging) app.output.log.debug(formatStackTrace(error))
}
process.on('uncaughtException', reportUncaughtError).on('unhandledRejection', reportUncaughtError)
process.on(
  'beforeExit',
  () => void exitProcess(handleFailure(new Error('A tool is awaiting a promise that can never settle.'))),
)
redirectConsoleToStderr()

async function main(): Promise<number> {
  const commandLine = await parseCommandLine(process.argv.slice(2), async (...args) =>
    (await import('./commands/command-word.ts')).isCommandArgument(...args),
  )
  // Print warnings before -q takes effect, because a warning may concern the -q flag itself.
  for (const warning of commandLine.warnings) app.output.writeLogMessage('warn', warning)
  app = new App(addImpliedFlags(commandLine.flags))
  app.output.onWriteError = handleStdoutError
  await app.output.start()
  app.output.logTiming('command line parsed')
  return runCli(app, commandLine)
}

main().catch(handleFailure).then(exitProcess)
