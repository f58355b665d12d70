// Validates the options after a command name, which may be chat's flags or the arguments of a saved prompt.
import { attempt, createUsageError, findClosestMatch } from '../../lib/errors.ts'
import { readOptionalFile } from '../../lib/files/read.ts'
import { type CommandLine, createUnknownFlagError } from '../command-line.ts'
import { FLAG_ENTRIES } from '../flags.ts'
import type { AppCommand } from './command.ts'

const containsOption = (text: string | undefined, option: string): boolean =>
  new RegExp(`(?<![\\w-])${RegExp.escape(option)}(?![\\w-])`).test(text ?? '')

/** A misspelt `--check` must not become text, because the run would exit with 0 for any answer. */
async function isMisspelledFlag(option: string, { source }: AppCommand): Promise<boolean> {
  const flagNames = FLAG_ENTRIES.map(([name]) => name)
  if (!option.startsWith('--') || !(await findClosestMatch(option.slice(2), flagNames))) return false
  return !containsOption(
    attempt(() => source && readOptionalFile(source)),
    option,
  )
}

/** An unknown option is an argument if the command's usage lists it, or if the command only sends a message. */
export async function validateCommandOptions(
  command: AppCommand,
  options: CommandLine['commandOptions'],
): Promise<void> {
  for (const { name, isKnown } of options) {
    const isListed = containsOption(command.usage, name)
    if (isKnown && isListed && command.sends) {
      throw createUsageError(
        `${name} is both a flag of chat and an option of /${command.command}. Put it before /${command.command} for chat, or after -- for the command.`,
      )
    }
    if (!isKnown && !isListed && (!command.sends || (await isMisspelledFlag(name, command))))
      throw await createUnknownFlagError(name)
  }
}
