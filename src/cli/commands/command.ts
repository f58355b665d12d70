// Types and functions shared by built-in commands and tool file commands.

import type { Command, CommandOutput } from '../../api/command.ts'
import { createUsageError } from '../../lib/errors.ts'
import type { App } from '../app.ts'

/** Text to print, or an exit code. */
type AppCommandResult = Exclude<CommandOutput, Uint8Array> | number

/** The input of one command invocation, other than its parsed arguments. */
export interface CommandInput {
  /** The unparsed text after the command name. */
  argumentText: string
  /** The values of -f that came from shell glob expansion. */
  globbedPaths: string[]
  /** The contents of stdin. Set for a built-in command whose first argument in the shell is `-`. */
  stdinText?: string
}

/** A command that receives the `App` as its context and may return an exit code. */
export interface AppCommand extends Omit<Command, 'run'> {
  /** Whether the command modifies its conversation, which requires the conversation's lock. */
  modifiesConversation?: boolean | ((args: string[], app: App) => boolean)
  /** Whether the command sends a request to the model. Such a command is valid with --no-save. */
  callsModel?: boolean
  /** Whether the command modifies stored data other than the open conversation. */
  modifiesOtherState?: boolean
  /** Like `reports`, for a command that is safe during a turn only with certain `args`. */
  canRunDuringTurn?(args: string[]): boolean
  /** Replaces `opens` for a command whose conversation depends on `args`. */
  getOpenMode?(args: string[]): Command['opens']
  run(args: string[], app: App, input: CommandInput): AppCommandResult | Promise<AppCommandResult>
}

export const hasArguments = (args: string[]): boolean => args.length > 0
export const hasNoArguments = (args: string[]): boolean => args.length === 0
export const hasArgumentsOrPicker = (args: string[], app: App): boolean => args.length > 0 || app.canShowInteractiveUi

export function findCommand<Named extends Pick<Command, 'command' | 'alias'>>(
  commands: Named[],
  commandName: string,
): Named | undefined {
  return commands.find(({ command, alias = command }) =>
    [command, alias].some((name) => `/${name}`.toLowerCase() === commandName.toLowerCase()),
  )
}

/** Returns the argument synopsis, such as `SHELL` or `[POINT] [NAME]`, or '' if the command takes no arguments. */
export function formatCommandUsage({ usage, args = {} }: AppCommand): string {
  const placeholders = Object.entries(args).map(([name, { required, repeats }]) => {
    const placeholder = name.toUpperCase() + (repeats ? '…' : '')
    return required ? placeholder : `[${placeholder}]`
  })
  return usage ?? placeholders.join(' ')
}

export function validateCommandArguments(command: AppCommand, providedArguments: string[]): void {
  const name = `/${command.command}`
  const usage = formatCommandUsage(command)
  if (providedArguments.length > 0 && !usage)
    throw createUsageError(`${name} takes no arguments, but received "${providedArguments.join(' ')}".`)
  if (!command.args) return
  const declaredArguments = Object.entries(command.args)
  const hint = `Usage: ${name} ${usage}. See "/help ${command.command}".`
  const missingArgument = declaredArguments.slice(providedArguments.length).find(([, { required }]) => required)
  if (missingArgument)
    throw createUsageError(
      `${name} requires ${missingArgument[0].toUpperCase()}: ${missingArgument[1].description}. ${hint}`,
    )
  const extraArgument = providedArguments[declaredArguments.length]
  if (extraArgument !== undefined && !declaredArguments.at(-1)?.[1].repeats)
    throw createUsageError(`Unexpected argument "${extraArgument}". ${hint}`)
}
