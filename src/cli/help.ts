// Generates --help and the man page from the flag and command tables.
import { join } from 'node:path'
import { type ArgsDef, renderUsage } from 'citty'
import { paths } from '../lib/files/app-paths.ts'
import { readOptionalFile } from '../lib/files/read.ts'
import { stripStyles } from '../terminal/text.ts'
import type { App } from './app.ts'
import type { AppCommand } from './commands/command.ts'
import { formatHelpSection, getCommandRows, type HelpRows, KEY_BINDINGS } from './commands/help.ts'
import { builtInCommands, getAllCommands } from './commands/registry.ts'
import { FLAG_ENTRIES } from './flags.ts'
import { EXIT_CODE_DESCRIPTIONS } from './report-failure.ts'

const PROGRAM_SUMMARY = 'a pipe-friendly terminal agent'
const USAGE_FORMS: HelpRows = [
  ['chat', 'Start the REPL'],
  ['chat WORDS…', 'Print one answer and exit'],
  ['cmd | chat [WORDS…]', 'Attach stdin to the prompt'],
  ['chat /COMMAND [ARGS…]', 'Run a slash command on the current conversation'],
]

const EXAMPLES: HelpRows = [
  ['chat how do I undo a commit', 'Send a prompt and print the answer'],
  ['git diff | chat review this', 'Send a prompt with piped input'],
  ['chat -c and in one line', 'Continue the last conversation'],
  ['chat --auto fix the failing test', 'Auto-approve file edits and sandboxed commands'],
  ['chat --each translate < lines.txt', 'Run the prompt on each line'],
  ['chat /init', 'Configure a provider and a model'],
]
const ENVIRONMENT_VARIABLES: HelpRows = [
  ['CHAT_MODEL', 'The default model, as for -m'],
  ['OPENAI_API_KEY, …', "A provider's API key, such as ANTHROPIC_API_KEY or GEMINI_API_KEY"],
  ['CHAT_BASE_URL', 'The base URL of any other compatible server'],
  ['CHAT_API_KEY, CHAT_API', "That server's API key and protocol: chat, responses or anthropic"],
  ['CHAT_SESSION', 'A conversation to use, as for -s'],
  ['CHAT_CONFIG', 'A config file to use instead of ~/.config/chat/config.yaml'],
  ['CHAT_UNDO_MB', 'The disk budget of /undo in megabytes (default 1024)'],
  ['CHAT_NOTIFY', 'Seconds from which a turn ends with a notification (default 10), or off'],
  ['CHAT_DEBUG', '1 shows timings and stack traces'],
  ['VISUAL, EDITOR, PAGER', 'The editor for /state and the pager for /logs'],
  ['HTTPS_PROXY, NO_PROXY', 'The proxy URL, and the hosts that bypass it'],
  ['SSL_CERT_FILE', 'Additional CA certificates'],
  ['NO_COLOR', 'Disables colour output'],
]

/** Includes tool file commands and saved prompts. Falls back to the built-in commands if loading fails. */
async function loadAvailableCommands(app: App): Promise<AppCommand[]> {
  try {
    await app.loadTools()
    await app.session.toolbox.discoverCommands()
    return getAllCommands(app)
  } catch {
    return builtInCommands
  }
}

export const readVersion = (): string =>
  JSON.parse(readOptionalFile(join(paths.packageRoot, 'package.json')) ?? '{}').version

export async function showHelp(app: App): Promise<number> {
  const { flags, output } = app
  const version = readVersion()
  if (!flags.help) {
    output.print(`chat ${version}`)
    return 0
  }
  const args: ArgsDef = Object.fromEntries(
    FLAG_ENTRIES.map(([name, { short, value, description }]) => [
      name,
      { type: value ? 'string' : 'boolean', alias: short, valueHint: value, description },
    ]),
  )
  const usage = stripStyles(await renderUsage({ meta: { name: 'chat' }, args })).replace(/ +$/gm, '')
  const sections = [
    `chat ${version}, ${PROGRAM_SUMMARY}\n`,
    formatHelpSection('EXAMPLES', EXAMPLES),
    formatHelpSection('USAGE', USAGE_FORMS),
    usage.slice(usage.lastIndexOf('OPTIONS\n')),
    formatHelpSection('COMMANDS', getCommandRows(await loadAvailableCommands(app))),
    formatHelpSection('ENVIRONMENT', ENVIRONMENT_VARIABLES),
    formatHelpSection('EXIT CODES', EXIT_CODE_DESCRIPTIONS),
  ]
  output.print(sections.join('\n'))
  return 0
}

/** `commands` lists the built-in commands and the commands of the bundled tool files. */
export function renderManPage(commands: HelpRows): string {
  const escapeRoff = (text: string): string =>
    `\\&${text.replaceAll('\\', '\\e').replaceAll('-', '\\-').replaceAll('…', '...')}`
  const formatManSection = (title: string, rows: HelpRows): string[] => [
    `.SH ${title}`,
    ...rows.flatMap(([term, description]) => ['.TP', `\\fB${escapeRoff(term)}\\fR`, escapeRoff(description)]),
  ]
  const flagRows: HelpRows = FLAG_ENTRIES.map(([name, { short, value, description }]) => [
    `${short ? `-${short}, ` : ''}--${name}${value ? ` ${value}` : ''}`,
    description,
  ])
  const fileRows: HelpRows = [
    ['~/.config/chat/', 'config.yaml, .env, system_prompt.md, tools, prompts, skills, agents and widgets'],
    ['~/.local/state/chat/', 'Conversations, blobs, memory, history and packages'],
    ['~/.cache/chat/', 'Cached data that can be regenerated'],
  ]
  const sections = [
    formatManSection('EXAMPLES', EXAMPLES),
    formatManSection('SYNOPSIS', USAGE_FORMS),
    formatManSection('OPTIONS', flagRows),
    formatManSection('COMMANDS', commands),
    formatManSection('ENVIRONMENT', ENVIRONMENT_VARIABLES),
    formatManSection('KEYS', KEY_BINDINGS),
    formatManSection('EXIT STATUS', EXIT_CODE_DESCRIPTIONS),
    formatManSection('FILES', fileRows),
  ]
  return `${['.TH CHAT 1', '.SH NAME', `chat \\- ${PROGRAM_SUMMARY}`, ...sections.flat()].join('\n')}\n`
}
