// Runs slash commands for the library, on an `App` that has no terminal and captures its output.
import type { Session } from '../agent/session.ts'
import { maskSecrets } from '../config/secrets.ts'
import type { Attachment } from '../conversation/attachments.ts'
import type { BlobStore } from '../conversation/blob-store.ts'
import type { ChatEvent } from '../conversation/events.ts'
import { createUsageError, Failure } from '../lib/errors.ts'
import { App } from './app.ts'
import { type AppCommand, findCommand, formatCommandUsage } from './commands/command.ts'
import { canRunDuringTurn, runReplCommand } from './commands/dispatch.ts'
import { getAllCommands } from './commands/registry.ts'
import { Output } from './output.ts'

/** Built-in commands that need a terminal, or that select or delete a conversation, which the caller controls. */
const EXCLUDED_COMMANDS = [
  ...['help', 'init', 'completion', 'json-schema', 'replay', 'pause', 'exit'],
  ...['new', 'sessions', 'resume', 'fork', 'delete', 'prune'],
]

export interface CommandSummary {
  /** Without the slash. */
  name: string
  description: string
  /** The argument synopsis. Empty if the command takes no arguments. */
  usage: string
}

export interface CommandResult {
  /** The command's output and status messages. */
  output: string
  /** The last answer, if the command ran a turn. */
  answer?: string
}

class CapturedOutput extends Output {
  override readonly stdoutIsTerminal = false
  override readonly isDebugging = false
  text = ''

  override write(data: string | Buffer): void {
    this.text += String(data)
  }

  override writeLogMessage(_type: string, message: string): void {
    this.write(`${maskSecrets(message)}\n`)
  }
}

class EmbeddedApp extends App {
  override readonly hasTerminal = false
  // With `stream`, an answer is not printed: the caller receives it through events.
  override readonly output = new CapturedOutput({ stream: true })
  override readonly blobStore: BlobStore
  override isInteractive = true

  constructor(session: Session) {
    super({ yes: session.options.yes, 'no-save': !session.conversation.isSaved })
    this.currentSession = session
    this.blobStore = session.conversation.blobs
  }

  override get canConfirm(): boolean {
    return this.session.options.user?.confirm !== undefined
  }

  override get skipsConfirmation(): boolean {
    return this.flags.yes === true && !this.canConfirm
  }

  override confirm(message: string): Promise<boolean> {
    return this.runCancellable(async (signal) => (await this.session.options.user?.confirm?.(message, signal)) === true)
  }
}

const isExcluded = ({ command, source }: AppCommand): boolean => !source && EXCLUDED_COMMANDS.includes(command)

export async function listCommands(session: Session): Promise<CommandSummary[]> {
  await session.toolbox.discoverCommands()
  return getAllCommands(new EmbeddedApp(session))
    .filter((command) => !isExcluded(command))
    .map((command) => ({ name: command.command, description: command.description, usage: formatCommandUsage(command) }))
}

/** Returns `undefined` if `line` is a prompt. `attachments` are added to the first message that the command sends. */
export async function runCommandLine(
  session: Session,
  line: string,
  attachments: Attachment[],
  signal: AbortSignal,
): Promise<CommandResult | undefined> {
  const app = new EmbeddedApp(session)
  app.pendingAttachments.push(...attachments)
  await session.toolbox.discoverCommands()
  const command = findCommand(getAllCommands(app), line.split(/\s/, 1)[0] ?? '')
  if (command && isExcluded(command))
    throw createUsageError(`/${command.command} is not available here. Run "chat /${command.command}" in a shell.`)
  if (command && !canRunDuringTurn(app, line)) session.assertIdle()
  if (signal.aborted) throw new Failure('interrupted', 'Interrupted.')

  let answer: string | undefined
  const recordAnswer = (event: ChatEvent): void => {
    if (event.type === 'answer' && !event.agent) answer = event.text
  }
  const abortCommand = (): void => app.abortController?.abort()
  session.conversation.listeners.add(recordAnswer)
  signal.addEventListener('abort', abortCommand)
  try {
    if (!(await app.runCancellable(() => runReplCommand(app, line)))) return undefined
    const unusedNames = app.pendingAttachments.map(({ name }) => name).join(', ')
    if (unusedNames) app.output.log.warn(`The command sent no message, so these were not attached: ${unusedNames}`)
    return { output: app.output.text.trimEnd(), answer }
  } catch (error) {
    // A command may print a report before it fails, as a partial /undo does.
    if (error instanceof Failure) error.message = app.output.text + error.message
    throw error
  } finally {
    session.conversation.listeners.delete(recordAnswer)
    signal.removeEventListener('abort', abortCommand)
  }
}
