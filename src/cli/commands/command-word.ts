// Decides whether a first word that starts with a slash is a command or a path.
import { existsSync } from 'node:fs'
import { resolve } from 'node:path'
import { type Config, loadConfig } from '../../config/config.ts'
import { Toolbox } from '../../toolbox/toolbox.ts'
import { type AppCommand, findCommand } from './command.ts'

type CommandNames = Pick<AppCommand, 'command' | 'alias'>

const hasDirectory = (word: string): boolean => word.includes('/', 1)

/** Ignores what may follow a path in a sentence, as in `/swapfile,` or `/app.js:12`. */
const isExistingPath = (word: string): boolean =>
  existsSync(word) || existsSync(word.replace(/(:\d+){0,2}[,.:;?!]?$/, ''))

/**
 * A defined command takes precedence over a path. An undefined `/name` is a command too, and so an error, unless it is
 * an existing path that starts a sentence. `/a/b` is a path, unless it does not exist and there are `/a:NAME` commands.
 */
export function isCommandWord(word: string, hasArguments: boolean, commands: CommandNames[], config: Config): boolean {
  if (findCommand(commands, word)) return true
  if (hasDirectory(word)) {
    const namespace = `${word.split('/')[1]?.toLowerCase()}:`
    return !isExistingPath(word) && commands.some(({ command }) => command.startsWith(namespace))
  }
  // The commands of an untrusted project are unknown.
  const hasUnloadedCommands = config.trustViolation || config.untrustedPaths?.some((path) => path.endsWith('/.chat'))
  return !hasArguments || !isExistingPath(word) || Boolean(hasUnloadedCommands)
}

/** Like `isCommandWord`, before a conversation is open. Loads the commands only if the result depends on them. */
export async function isCommandArgument(word: string, hasArguments: boolean, workspace = '.'): Promise<boolean> {
  if (hasDirectory(word) === isExistingPath(word)) return !hasDirectory(word)
  const { builtInCommands } = await import('./registry.ts')
  const config = await loadConfig(resolve(workspace))
  const toolbox = await Toolbox.createCommandIndex(config)
  const toolFileCommands = toolbox.commands.flatMap(({ definition }) => definition.declared ?? [])
  return isCommandWord(word, hasArguments, [...builtInCommands, ...toolFileCommands], config)
}
