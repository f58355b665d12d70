// Runs a command line in a tool's shell, and formats its output, exit status and background jobs as a tool result.
import type { Readable } from 'node:stream'
import type { Context } from '../../api/context.ts'
import type { StartedProcess } from '../../lib/process/process.ts'
import { oneLine } from '../../lib/text/text.ts'
import { firstCharacters } from '../../lib/text/truncate.ts'
import { collectOutput } from '../process/collect-output.ts'
import { createOutputSpill } from '../process/output-spill.ts'
import { type OutputPipe, openOutputPipe } from './pipe.ts'
import type { CommandLine } from './propose.ts'

const MAX_LISTED_JOBS = 10
const MAX_DISPLAYED_COMMAND_LENGTH = 60

/** Environment variables that disable editors, pagers and password prompts for a non-interactive command. */
export const UNATTENDED = {
  EDITOR: 'false',
  VISUAL: 'false',
  GIT_EDITOR: 'false',
  GIT_SEQUENCE_EDITOR: 'false',
  GIT_MERGE_AUTOEDIT: 'no',
  GIT_TERMINAL_PROMPT: '0',
  PAGER: 'cat',
  GIT_PAGER: 'cat',
  MANPAGER: 'cat',
  TERM: 'dumb',
  NO_COLOR: '1',
}

export type StartedCommand = Pick<StartedProcess, 'wait' | 'jobs' | 'noticeOnExit'>

export interface Shell {
  /** The directory in which the output FIFO is created. Defaults to the temporary directory. */
  pipeFolder?: string
  /** A hint for the model about background jobs in this shell. */
  jobAdvice?: string
  start(pipe: OutputPipe): Promise<StartedCommand>
}

type CommandExit = Awaited<ReturnType<StartedCommand['wait']>>

function describeCommandFailure(
  { status, killedBy, timedOut }: CommandExit,
  timeoutSeconds: number,
): string | undefined {
  if (timedOut) return `Timed out after ${timeoutSeconds} s and was stopped. Give a longer timeout if it needs one.`
  if (killedBy) return `Killed by ${killedBy}.`
  return status === 0 ? undefined : `Exit status ${status}.`
}

/** Writes further `output` of background jobs to a spill file, and returns a note with its path. */
function startBackgroundLog(output: Readable, context: Context): string {
  const log = createOutputSpill(Buffer.alloc(0), context)
  output.on('data', log.add).on('close', log.close).resume()
  const path = log.open()
  return path ? `Further output goes to ${path}` : 'Further output cannot be saved.'
}

function reportBackgroundJobs(
  command: string,
  startedCommand: StartedCommand,
  { hint, logNote }: { hint?: string; logNote?: string },
  context: Context,
): string | undefined {
  const jobPids = startedCommand.jobs()
  if (jobPids.length === 0) return logNote ? `[A process is still running in the background. ${logNote}]` : undefined
  const pidList = `pid ${jobPids.slice(0, MAX_LISTED_JOBS).join(', ')}${jobPids.length > MAX_LISTED_JOBS ? ' and more' : ''}`
  const singleLineCommand = oneLine(context.mask(command))
  const displayedCommand =
    singleLineCommand.length > MAX_DISPLAYED_COMMAND_LENGTH
      ? `${firstCharacters(singleLineCommand, MAX_DISPLAYED_COMMAND_LENGTH)}…`
      : singleLineCommand
  startedCommand.noticeOnExit(`Terminated a background job (${pidList}) of: ${displayedCommand}`)
  return `[${[`Running in the background until chat ends: ${pidList}.`, hint, logNote].filter(Boolean).join(' ')}]`
}

export async function runCommand(
  { command, timeout }: CommandLine,
  shell: Shell,
  context: Context,
): Promise<{ text: string; failed: boolean }> {
  const { signal } = context
  signal.throwIfAborted()
  const output = collectOutput(context, { isDrawn: true })
  const pipe = openOutputPipe(output.add, context, shell.pipeFolder)
  let startedCommand: StartedCommand
  let failureMessage: string | undefined
  let backgroundOutput: Readable | undefined
  try {
    startedCommand = await shell.start(pipe)
    failureMessage = describeCommandFailure(await startedCommand.wait({ seconds: timeout, signal }), timeout)
  } finally {
    backgroundOutput = await pipe.finish()
    output.close()
    if (signal.aborted) backgroundOutput?.resume()
  }
  signal.throwIfAborted()
  const commandOutput = output.text()
  const text = failureMessage
    ? `${failureMessage}\n${commandOutput}`.trimEnd()
    : commandOutput || 'Exit status 0, no output.'
  const jobDetails = {
    hint: shell.jobAdvice,
    logNote: backgroundOutput && startBackgroundLog(backgroundOutput, context),
  }
  const jobsNote = reportBackgroundJobs(command, startedCommand, jobDetails, context)
  return { text: jobsNote ? `${text.trimEnd()}\n${jobsNote}` : text, failed: failureMessage !== undefined }
}
