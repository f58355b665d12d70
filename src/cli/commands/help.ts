// /help, and the tables that it shares with --help and the man page.
import { createUsageError, formatSuggestion } from '../../lib/errors.ts'
import { stripStyles } from '../../terminal/text.ts'
import type { App } from '../app.ts'
import { type AppCommand, findCommand, formatCommandUsage } from './command.ts'

export type HelpRows = [term: string, meaning: string][]

export const KEY_BINDINGS: HelpRows = [
  ['Enter', 'Send the message; during a turn, steer the turn'],
  ['Ctrl-Q', 'Queue the message until the turn finishes'],
  ['Ctrl-J, Shift-Enter', 'Insert a newline'],
  ['Ctrl-X Ctrl-E', 'Edit the message in an external editor'],
  ['Tab', 'Complete commands, models, conversations and @paths'],
  ['Shift-Tab', 'Cycle the mode: ask, auto, read-only'],
  ['Ctrl-V', 'Attach the image in the clipboard; dropping a file also works'],
  ['Up, Ctrl-R', 'Browse or search the input history'],
  ['Esc, Ctrl-C', 'Cancel the turn; Ctrl-C or Ctrl-D at an empty prompt exits'],
  ['Ctrl-O', "Show the last round's full tool output"],
  ['Ctrl-T', 'Collapse or expand reasoning'],
  ['@path', 'Attach a file or directory'],
  ['!command', 'Run a shell command and add its output to the conversation'],
]

const formatCommandNames = ({ command, alias }: AppCommand): string =>
  alias ? `/${command}, /${alias}` : `/${command}`

export const getCommandRows = (commands: AppCommand[]): HelpRows =>
  commands.map((command) => [
    `${formatCommandNames(command)} ${formatCommandUsage(command)}`.trimEnd(),
    command.description,
  ])

export function formatHelpSection(title: string, rows: HelpRows): string {
  const columnWidth = Math.min(34, Math.max(...rows.map(([term]) => term.length)))
  return `${title}\n\n${rows.map(([term, description]) => `  ${term.padEnd(columnWidth)}  ${description}`).join('\n')}\n`
}

async function renderCommandHelp(command: AppCommand): Promise<string> {
  const { defineCommand, renderUsage } = await import('citty')
  const args = Object.entries(command.args ?? {}).map(([name, { description, required = false }]) => [
    name,
    { type: 'positional', description, required },
  ])
  const meta = { name: formatCommandNames(command), description: command.description }
  const page = stripStyles(await renderUsage(defineCommand({ meta, args: Object.fromEntries(args) })))
  // citty's USAGE line includes [OPTIONS], but slash commands have no options.
  return page
    .replace(/^USAGE .*/m, () => `USAGE /${command.command} ${formatCommandUsage(command)}`)
    .replace(/ +$/gm, '')
    .trimEnd()
}

export const createHelpCommand = (
  getCommands: (app: App) => AppCommand[],
  warnConflicts: (app: App) => void,
): AppCommand => ({
  command: 'help',
  reports: true,
  description: 'List commands and key bindings, or show help for one command',
  args: { command: { description: 'A command, with or without its slash' } },
  completes: 'commands',
  async run([name], app) {
    const commands = getCommands(app)
    warnConflicts(app)
    if (!name && app.flags.json) return JSON.stringify(Object.fromEntries(getCommandRows(commands)))
    if (!name)
      return `${formatHelpSection('COMMANDS', getCommandRows(commands))}\n${formatHelpSection('KEYS', KEY_BINDINGS)}`
    const commandName = name.replace(/^\/?/, '/')
    const command = findCommand(commands, commandName)
    if (command) return renderCommandHelp(command)
    const commandNames = commands.map(({ command }) => `/${command}`)
    throw createUsageError(
      `Unknown command ${commandName}.${await formatSuggestion(commandName, commandNames)} Run /help to list the commands.`,
    )
  },
})
