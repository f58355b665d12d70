// Dispatches a parsed command line to help, a slash command, --each, the REPL or a single turn.
import { isatty } from 'node:tty'
import { createUsageError } from '../lib/errors.ts'
import { answerAndDeliver, loadOutputFormat, printRequest } from './answer.ts'
import type { App } from './app.ts'
import type { CommandLine } from './command-line.ts'
import { readStdin } from './input/stdin.ts'
import {
  applyFilterTools,
  getRequestedConversationName,
  openConversation,
  printSessionEvent,
  readAttachedFiles,
  saveStdinOnFailure,
  validateAttachments,
} from './prepare-prompt.ts'

export async function runCli(app: App, commandLine: CommandLine): Promise<number> {
  const { words, isCommand, globbedPaths } = commandLine
  const { flags } = app
  if (flags.version || (flags.help && !isCommand)) return (await import('./help.ts')).showHelp(app)
  if (flags.acp) return (await import('./acp.ts')).serveAcp(app, words)
  if (flags.interactive && !app.hasTerminal)
    throw createUsageError('-i requires a terminal, but /dev/tty cannot be opened.')
  if (isCommand) {
    const helpCommandLine = { ...commandLine, words: ['/help', ...words.slice(0, 1)], commandOptions: [] }
    const { runCliCommand } = await import('./commands/dispatch.ts')
    const exitCode = await runCliCommand(app, flags.help ? helpCommandLine : commandLine)
    return flags.interactive ? (await import('./repl/repl.ts')).runRepl(app) : exitCode
  }

  const outputFormat = await loadOutputFormat(flags)
  const files = await readAttachedFiles(app, globbedPaths)
  const text = words.join(' ').trim()
  const openRequestedConversation = (): Promise<void> => openConversation(app, getRequestedConversationName(app))
  if (flags.each) {
    validateAttachments(app, files, text)
    await openRequestedConversation()
    await applyFilterTools(app, true)
    return (await import('./each/each.ts')).runEach(app, { text, attachments: files, whole: true }, outputFormat)
  }

  // In "chat … | chat -c …", stdin must reach EOF before the second process opens the conversation.
  const usesStoredConversation = flags.continue || app.getSessionName(false)
  if (!usesStoredConversation) await openRequestedConversation()
  const stdinAttachment = await readStdin(app)
  if (usesStoredConversation) await saveStdinOnFailure(app, stdinAttachment, openRequestedConversation)
  const attachments = validateAttachments(app, stdinAttachment ? [...files, stdinAttachment] : files, text)
  const hasPrompt = text !== '' || attachments.length > 0
  const prompt = hasPrompt ? { text, attachments, whole: flags.code || flags.check } : undefined

  await applyFilterTools(app, attachments.length > 0 || outputFormat !== undefined)
  if (flags['dry-run']) return printRequest(app, prompt, outputFormat)
  const canStartRepl = app.hasTerminal && !outputFormat && !flags.json && (isatty(0) || flags['no-stdin'])
  if (flags.interactive || (!prompt && canStartRepl)) return (await import('./repl/repl.ts')).runRepl(app, prompt)
  if (!prompt)
    throw createUsageError('No prompt provided. Pass it as arguments or on stdin, or run chat on a terminal.')
  printSessionEvent(app)
  return answerAndDeliver(app, prompt, outputFormat)
}
