// Resolves a slash command by name and runs it, from the REPL or the command line.
import { existsSync } from 'node:fs'
import { resolve } from 'node:path'
import { loadConfig } from '../../config/config.ts'
import { assertTrustUnchanged } from '../../config/trust.ts'
import { createUsageError, formatSuggestion } from '../../lib/errors.ts'
import { Toolbox } from '../../toolbox/toolbox.ts'
import type { App } from '../app.ts'
import { type CommandLine, looksLikeCommand } from '../command-line.ts'
import type { FlagName } from '../flags.ts'
import { readStdinText } from '../input/stdin.ts'
import { type AppCommand, type CommandInput, findCommand, validateCommandArguments } from './command.ts'
import { validateCommandOptions } from './command-options.ts'
import { isCommandWord } from './command-word.ts'
import { applyRequestFlags, resolveConversationName } from './conversation.ts'
import { hasUserToolDirectory, resolveCommands } from './precedence.ts'
import { builtInCommands, getAllCommands, warnCommandConflicts } from './registry.ts'
import { getToolFileCommands } from './tool-files.ts'

/** Resolves `/LIST:NAME`, such as `/prompts:review`, which also reaches a command whose name another one has. */
function findQualifiedCommand(app: App, commandName: string): AppCommand | undefined {
  const candidates = getToolFileCommands(app, app.session.toolbox).filter(
    ({ listName, command }) => listName && `/${listName}:${command}`.toLowerCase() === commandName.toLowerCase(),
  )
  return resolveCommands([], candidates, app.session.config).commands[0]
}

function getTextHint({ isInteractive, hasTerminal }: App): string {
  if (!isInteractive) return 'To send it as text, put -- before it.'
  return `To send it as text, ${hasTerminal ? 'recall it with Up and ' : ''}start with another word.`
}

async function suggestCommand(commandName: string, commands: AppCommand[]): Promise<string> {
  const getLastSegment = (name: string): string | undefined => name.toLowerCase().split(/[:/]/).at(-1)
  const names = commands.map(({ command }) => `/${command}`)
  const sameName = names.find((name) => getLastSegment(name) === getLastSegment(commandName))
  return sameName ? ` Did you mean ${sameName}?` : formatSuggestion(commandName, names)
}

async function resolveCommand(app: App, commandName: string): Promise<AppCommand> {
  await app.session.toolbox.discoverCommands()
  const commands = getAllCommands(app)
  const command = findCommand(commands, commandName) ?? findQualifiedCommand(app, commandName)
  warnCommandConflicts(app, commandName)
  if (command) return command
  // The command may belong to a project that was not loaded because its trusted files changed.
  const { trustViolation: changedProject } = app.session.config
  if (changedProject) assertTrustUnchanged(changedProject.root, changedProject.changedFiles)
  throw createUsageError(
    `Unknown command${existsSync(commandName) ? '' : ' or path'} ${commandName}.${await suggestCommand(commandName, commands)} Run /help to list the commands. ${getTextHint(app)}`,
  )
}

/** Validates `args`, runs `command` and prints its result. Returns the exit code. */
async function executeCommand(app: App, command: AppCommand, args: string[], input: CommandInput): Promise<number> {
  validateCommandArguments(command, args)
  const result = await command.run(args, app, input)
  if (typeof result === 'number') return result
  if (result) app.output.print(result)
  return 0
}

/** Matches a quoted argument, which may follow `NAME=`, or a word. */
const ARGUMENT_PATTERN = /((?:[^\s"'=]{1,100}=)?)(?:"([^"]*)"|'([^'\n]*)'(?!\S))|\S+/g

const splitCommandLine = (line: string): string[] =>
  [...line.matchAll(ARGUMENT_PATTERN)].map(([word, prefix, doubleQuotedText, singleQuotedText]) =>
    prefix === undefined ? word : prefix + (doubleQuotedText ?? singleQuotedText),
  )

/** Whether `line` starts with a slash command, as opposed to text or a path. */
export function isCommandLine(app: App, line: string): boolean {
  const [commandName = '', ...args] = splitCommandLine(line)
  return (
    looksLikeCommand(commandName) &&
    isCommandWord(commandName, args.length > 0, getAllCommands(app), app.session.config)
  )
}

/** Whether `line` is a command that can run concurrently with a turn. */
export function canRunDuringTurn(app: App, line: string): boolean {
  const [commandName = '', ...args] = splitCommandLine(line)
  const command = findCommand(getAllCommands(app), commandName)
  return !line.includes('\n') && (command?.reports === true || command?.canRunDuringTurn?.(args) === true)
}

/** Runs `line` as a command, or returns false if it is a prompt. Only a `sends` command accepts multiple lines. */
export async function runReplCommand(app: App, line: string): Promise<boolean> {
  const [commandName = '', ...args] = splitCommandLine(line)
  await app.session.toolbox.discoverCommands()
  if (!isCommandLine(app, line)) return false
  const command = await resolveCommand(app, commandName)
  if (line.includes('\n') && !command.sends)
    throw createUsageError(`${commandName} takes one line. ${getTextHint(app)}`)
  const argumentText = line.slice(commandName.length).trim()
  await executeCommand(app, command, args, { argumentText, globbedPaths: [] })
  return true
}

/** Throws for a flag that `command` would ignore. With --check, a script would interpret exit code 0 as yes. */
function assertSupportedFlags({ flags }: App, commandName: string, command: AppCommand): void {
  const isBuiltIn = command.source === undefined
  const unsupportedFlags: FlagName[] = command.sends ? [] : ['each']
  if (isBuiltIn) unsupportedFlags.push('file')
  if (isBuiltIn && !command.callsModel) unsupportedFlags.push('code', 'cmd', 'check', 'schema')
  const providedFlag = unsupportedFlags.find((name) => flags[name] !== undefined)
  if (providedFlag) throw createUsageError(`--${providedFlag} cannot be combined with ${commandName}. Remove the flag.`)
}

/**
 * Returns the built-in command that `word` names, unless the user has replaced it. This runs before any conversation
 * is opened, because the command determines which one to open and whether to lock it.
 */
async function findBuiltInCommand(app: App, commandName: string): Promise<AppCommand | undefined> {
  const builtInCommand = findCommand(builtInCommands, commandName)
  if (!builtInCommand || !hasUserToolDirectory()) return builtInCommand
  // A configuration error is reported when the conversation opens, which may be in another workspace.
  const config = await loadConfig(resolve(app.flags.workspace ?? '.')).catch(() => undefined)
  if (!config) return builtInCommand
  const candidates = getToolFileCommands(app, await Toolbox.createCommandIndex(config))
  const command = findCommand(resolveCommands(builtInCommands, candidates, config).commands, commandName)
  return command?.source ? undefined : command
}

/** Runs a slash command passed on the command line. Returns the exit code. */
export async function runCliCommand(app: App, { words, globbedPaths, commandOptions }: CommandLine): Promise<number> {
  const [firstArgument = '', ...remainingArguments] = words
  const [commandName = '', ...args] = [...splitCommandLine(firstArgument), ...remainingArguments]
  const { interactive: isInteractive = false } = app.flags
  const argumentText = [firstArgument.trim().slice(commandName.length), ...remainingArguments].join(' ').trim()
  app.output.commandLine = [commandName, ...args].join(' ')
  // Tool file commands can be resolved only after a session is open.
  app.output.suppressesEvents = true
  const builtInCommand = await findBuiltInCommand(app, commandName)
  const openMode =
    builtInCommand?.opens ?? builtInCommand?.getOpenMode?.(args) ?? (isInteractive ? 'current' : undefined)
  const modifiesConversation =
    typeof builtInCommand?.modifiesConversation === 'function'
      ? builtInCommand.modifiesConversation(args, app)
      : builtInCommand?.modifiesConversation === true

  if (builtInCommand) await validateCommandOptions(builtInCommand, commandOptions)
  if (builtInCommand && !app.flags.help) assertSupportedFlags(app, commandName, builtInCommand)
  // In "chat /state | … | chat /state -", read stdin to EOF before locking the conversation.
  const stdinText = builtInCommand && args[0] === '-' ? await readStdinText(app) : undefined
  await app.loadSession(
    resolveConversationName(app, openMode),
    app.isPersistent && (modifiesConversation || isInteractive),
  )
  if (!builtInCommand || modifiesConversation || isInteractive || openMode === 'request') await app.confirmTrust()

  const command = await resolveCommand(app, commandName)
  if (!builtInCommand) await validateCommandOptions(command, commandOptions)
  if (!builtInCommand) assertSupportedFlags(app, commandName, command)
  const requiresPersistence = command.modifiesOtherState || (modifiesConversation && !command.callsModel)
  if (requiresPersistence && !app.isPersistent && !isInteractive) {
    throw createUsageError(
      `/${command.command} modifies stored data, so it cannot be combined with --dry-run or --no-save.`,
    )
  }
  if (openMode) await applyRequestFlags(app, openMode === 'request' || isInteractive)
  return executeCommand(app, command, args, { argumentText, globbedPaths, stdinText })
}
