// Commands that list, switch and delete stored conversations.
import { configureRequest } from '../../agent/request/configure.ts'
import { UsageLedger } from '../../conversation/ledger.ts'
import { createSearch, type SearchResult } from '../../conversation/search.ts'
import {
  assertConversationExists,
  type ConversationSummary,
  deleteConversations,
  hasBatchState,
  listConversations,
} from '../../conversation/session-index.ts'
import { createUsageError } from '../../lib/errors.ts'
import { home } from '../../lib/files/home.ts'
import { getLockOwner } from '../../lib/files/lock.ts'
import { isInside } from '../../lib/files/paths.ts'
import { formatLocalTime } from '../../lib/time.ts'
import type { Menu } from '../../terminal/prompts.ts'
import { toPrintableLine, truncateToWidth } from '../../terminal/text.ts'
import type { App } from '../app.ts'
import type { AppCommand } from './command.ts'

const formatUpdateTime = ({ updated: updateTime }: ConversationSummary): string => formatLocalTime(new Date(updateTime))

function formatSessionLines(entries: ConversationSummary[], { flags }: App): string[] {
  const columnWidth = entries.reduce((maxWidth, { name }) => Math.max(maxWidth, name.length), 0)
  return entries.map((entry) =>
    flags.json
      ? JSON.stringify(entry)
      : `${entry.name.padEnd(columnWidth)}  ${formatUpdateTime(entry)}  ${entry.title ?? ''}`,
  )
}

const getProjectDirectory = ({ session: { config } }: App): string => config.repository ?? config.workspace

const formatDirectory = ({ directory = '' }: ConversationSummary): string =>
  isInside(home, directory) ? `~${directory.slice(home.length)}` : directory

/** A terminal gets each excerpt on a second line. A pipe gets one line per conversation. */
function formatSearchResults(results: SearchResult[], app: App): string[] {
  const { flags, output } = app
  const lines = formatSessionLines(results, app)
  if (flags.json) return lines
  return results.map((result, index) => {
    const line = `${lines[index]}  ${toPrintableLine(formatDirectory(result))}`
    const excerpt = result.excerpt ? `  ${toPrintableLine(result.excerpt)}` : ''
    return excerpt && output.stdoutIsTerminal && output.screen
      ? `${line}\n${truncateToWidth(excerpt, output.screen.columns)}`
      : line + excerpt
  })
}

/** Returns false if the conversation has running batches that the user does not cancel. */
async function confirmBatchRemoval(app: App, name: string): Promise<boolean> {
  return !hasBatchState(name) || (await import('./delete-batches.ts')).deleteBatches(app, name)
}

function deleteSessions(app: App, names: string[]): Promise<void> {
  const ledger = new UsageLedger((message) => app.output.log.warn(message))
  return deleteConversations(names, (name) => ledger.importJournalUsage(name))
}

export const sessionsCommand: AppCommand = {
  command: 'sessions',
  reports: true,
  description: 'List or search conversations',
  args: { words: { description: 'List only conversations that contain all of these words', repeats: true } },
  run(words, app) {
    const { output, flags } = app
    const entries = words.length > 0 ? createSearch(getProjectDirectory(app))(words) : listConversations()
    const formatEntries = words.length > 0 ? formatSearchResults : formatSessionLines

    // On a terminal, print the first entries last so that they do not scroll out of view.
    if (output.stdoutIsTerminal && !flags.json) entries.reverse()
    if (entries.length > 0) output.print(formatEntries(entries, app).join('\n'))
    else
      output.log.info(
        words.length > 0
          ? `No conversation contains all search terms: ${words.join(' ')}`
          : 'No stored conversations found.',
      )
  },
}

async function pickSession(app: App): Promise<string> {
  const projectDirectory = getProjectDirectory(app)
  const search = createSearch(projectDirectory, true)
  if (search([]).length === 0) throw createUsageError('No stored conversations found.')
  if (!app.hasTerminal)
    throw createUsageError('/resume requires NAME without a terminal. Run "chat /sessions" to list the names.')
  const listChoices = (query: string): Menu<string> =>
    search(query.split(/\s+/).filter(Boolean)).map((result) => {
      const { name, title = name, directory = '', excerpt } = result
      const directoryLabel = isInside(projectDirectory, directory) ? '' : `${formatDirectory(result)}: `
      return { value: name, label: `${formatUpdateTime(result)}  ${directoryLabel}${title}`, hint: excerpt ?? name }
    })
  return app.showPrompt(({ searchOptions }, io) => searchOptions(io, 'Resume which conversation?', listChoices))
}

export const resumeCommand: AppCommand = {
  command: 'resume',
  description: 'Switch to another conversation',
  args: { name: { description: 'The conversation name; omit it to select from a list', repeats: true } },
  usage: '[NAME]',
  completes: 'sessions',
  modifiesOtherState: true,
  async run(words, app) {
    const name = words.length > 0 ? assertConversationExists(words.join(' ')) : await pickSession(app)
    if (name !== app.session.name)
      await app.loadSession(name, app.isPersistent && (app.isInteractive || app.flags.interactive === true))
    app.markSessionCurrent()
    app.output.log.info(
      `${name} is now the current conversation. ${app.isInteractive ? '/replay shows it.' : '"chat -c" continues it.'}`,
    )
    if (app.isInteractive) (await import('../repl/banner.ts')).printLastTurn(app)
  },
}

export const deleteCommand: AppCommand = {
  command: 'delete',
  description: 'Delete a conversation and its files',
  args: { name: { description: 'Defaults to the current conversation, after confirmation', repeats: true } },
  completes: 'sessions',
  modifiesOtherState: true,
  async run(names, app) {
    const currentName = app.isInteractive ? app.session.name : app.getSessionName(true)
    const namesToDelete = names.length > 0 ? names : currentName ? [currentName] : []
    if (namesToDelete.length === 0)
      throw createUsageError('This directory has no current conversation. Specify one: /delete NAME.')
    // `names` may be empty because a shell command substitution had no output, so require confirmation.
    if (names.length === 0 && !app.skipsConfirmation) {
      if (!app.hasTerminal)
        throw createUsageError(
          `Specify a conversation name, or add --yes to delete the current conversation, ${currentName}.`,
        )
      if (!(await app.confirm(`Delete the current conversation, ${currentName}?`))) return
    }
    for (const name of namesToDelete.map(assertConversationExists)) {
      if (!(await confirmBatchRemoval(app, name))) continue
      if (app.isInteractive && name === app.session.name)
        await configureRequest(await app.loadSession(undefined), app.requestOptions)
      await deleteSessions(app, [name])
      app.output.log.info(`Deleted ${name}.`)
    }
  },
}

const DAY_MS = 86_400_000
const MAX_LISTED_SESSIONS = 30

export const pruneCommand: AppCommand = {
  command: 'prune',
  description: 'Delete conversations last used more than DAYS days ago',
  args: { days: { description: 'A number of days, such as 30', required: true } },
  modifiesOtherState: true,
  async run([days = ''], app) {
    const { output } = app
    if (!/^\d+$/.test(days))
      throw createUsageError(`Invalid day count "${days}" for /prune. Expected a non-negative integer, such as 30.`)
    const cutoffTime = Date.now() - Number(days) * DAY_MS
    const isExpired = ({ name, updated: updateTime }: ConversationSummary): boolean =>
      Date.parse(updateTime) < cutoffTime && name !== app.session.name && !getLockOwner(name)
    const expiredSessions = listConversations().filter(isExpired)
    if (expiredSessions.length === 0) return output.log.info(`No conversation was last used over ${days} days ago.`)

    const listedSessions = output.stdoutIsTerminal ? expiredSessions.slice(0, MAX_LISTED_SESSIONS) : expiredSessions
    output.print(formatSessionLines(listedSessions, app).join('\n'))
    if (listedSessions.length < expiredSessions.length)
      output.print(
        `… and ${expiredSessions.length - listedSessions.length} older conversations. Pipe /prune into less for the full list.`,
      )
    const targetDescription =
      expiredSessions.length === 1 ? 'this conversation' : `these ${expiredSessions.length} conversations`
    if (!app.skipsConfirmation) {
      if (!app.hasTerminal) throw createUsageError(`Nothing was deleted. Add --yes to delete ${targetDescription}.`)
      if (!(await app.confirm(`Delete ${targetDescription}?`))) return
    }
    // Filter again, because a conversation may have been used while the confirmation prompt was open.
    const stillExpiredNames = new Set(
      listConversations()
        .filter(isExpired)
        .map(({ name }) => name),
    )
    const names: string[] = []
    for (const { name } of expiredSessions)
      if (stillExpiredNames.has(name) && (await confirmBatchRemoval(app, name))) names.push(name)
    await deleteSessions(app, names)
    output.log.info(`Deleted ${names.length} of ${expiredSessions.length} conversations.`)
  },
}

export const newCommand: AppCommand = {
  command: 'new',
  description: 'Start a new conversation',
  async run(_, app) {
    const previousSession = app.session
    const isInteractive = app.isInteractive || app.flags.interactive
    if (!isInteractive && !app.isPersistent)
      throw createUsageError('/new cannot be combined with --dry-run or --no-save.')
    await configureRequest(await app.loadSession(undefined), app.requestOptions)
    // Outside the REPL, write the journal immediately so that -c finds the conversation.
    if (!isInteractive) app.session.conversation.flush()
    const resumeHint =
      previousSession.conversation.isSaved && previousSession.state.userMessage
        ? ` "/resume ${previousSession.name}" restores the previous one.`
        : ''
    app.output.log.info(`Started a new conversation with ${app.session.model}.${resumeHint}`)
  },
}

export const exitCommand: AppCommand = {
  command: 'exit',
  description: 'Exit the REPL',
  run(_, app) {
    app.isInteractive = false
  },
}
