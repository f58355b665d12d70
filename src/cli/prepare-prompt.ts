// Prepares a prompt for sending: opens the conversation and reads the attachments.
import { isatty } from 'node:tty'
import { configureRequest } from '../agent/request/configure.ts'
import { maskSecrets } from '../config/secrets.ts'
import { type Attachment, isEmptyAttachment, STDIN_NAME } from '../conversation/attachments.ts'
import { readConversationSummary } from '../conversation/session-index.ts'
import { createUsageError, messageOf } from '../lib/errors.ts'
import { formatLocalTime } from '../lib/time.ts'
import { preconnect } from '../providers/http.ts'
import { hasDefaultModel } from '../providers/model-selection.ts'
import type { App } from './app.ts'
import { assertValidEncoding, getEncodingErrors } from './input/encoding-errors.ts'

/** Returns the conversation name selected by -c, -s or CHAT_SESSION, or undefined for a new conversation. */
export function getRequestedConversationName(app: App): string | undefined {
  const name = app.getSessionName(app.flags.continue === true)
  if (name || !app.flags.continue) return name
  throw createUsageError(
    'This directory has no conversation to continue. Run "chat /sessions" to list all conversations.',
  )
}

function formatConversationLabel(name: string): string {
  const { title, updated: updateTime } = readConversationSummary(name)
  return `"${title ?? name}", last updated ${formatLocalTime(new Date(updateTime))}`
}

/** Opens the conversation `name`, or a new one if undefined, and applies `requestOptions` to its request. */
export async function openConversation(
  app: App,
  name: string | undefined,
  requestOptions = app.requestOptions,
): Promise<void> {
  const { flags } = app
  // --each results are saved only in a named conversation, or in auto mode, whose changes need /undo.
  const shouldSave = !flags.each || flags.auto === true || app.getSessionName(false) !== undefined
  const session = await app.loadSession(name, app.isPersistent && shouldSave)
  await app.confirmTrust()
  const isFirstRun = !session.state.setup && !requestOptions.model && !flags.agent && !hasDefaultModel(session.config)
  const canSetUp = isFirstRun && app.hasTerminal && isatty(0) && app.output.stdoutIsTerminal
  const model = canSetUp ? await (await import('./commands/init.ts')).promptForFirstRunSetup(app) : requestOptions.model
  // --cmd generates a command without executing it, so its turn is read-only.
  await configureRequest(session, { isTurnReadOnly: flags.cmd === true, ...requestOptions, model })
  app.output.logTiming('conversation open')
  // Print the title, because another process, such as a git hook, may have changed the current conversation.
  if (name && flags.continue && session.state.userMessage && app.output.stderrIsTerminal)
    app.output.log.info(`Continuing ${formatConversationLabel(name)}`)
  if (app.startsInAutoMode && !session.permissions.hasSandbox) {
    app.output.log.warn(session.permissions.describeAuto())
  } else if (app.startsInAutoMode && app.output.stderrIsTerminal) {
    const { workspace, projectRoot } = session.config
    const scopeNote = projectRoot === workspace ? '' : `\nIt covers the whole repository, ${projectRoot}.`
    app.output.log.info(session.permissions.describeAuto() + scopeNote)
  }
  if (flags['dry-run']) return
  await session.endpoint.key()
  // Connection errors are ignored here, because the request reports them.
  preconnect(new URL(session.endpoint.baseURL)).catch(() => {})
}

/** Saves `stdinAttachment` to a file if `openSession` throws, because a pipe cannot be read twice. */
export async function saveStdinOnFailure(
  app: App,
  stdinAttachment: Attachment | undefined,
  openSession: () => Promise<void>,
): Promise<void> {
  try {
    await openSession()
  } catch (error) {
    if (!stdinAttachment || 'media' in stdinAttachment || isEmptyAttachment(stdinAttachment) || !app.isPersistent)
      throw error
    const { writeDraftFile } = await import('./input/external-editor.ts')
    const path =
      'path' in stdinAttachment
        ? stdinAttachment.path
        : writeDraftFile(app, 'stdin.txt', maskSecrets(stdinAttachment.text))
    app.blobStore.retainFile(path)
    throw createUsageError(`${messageOf(error)}\nYour piped input is saved in ${path}`)
  }
}

/** Enables the profile's `filterTools` if `isFilter`. They persist in later turns until a flag approves tool calls. */
export async function applyFilterTools({ session, flags }: App, isFilter: boolean): Promise<void> {
  if (session.endpoint.filterTools && (isFilter || flags.yes || flags.auto || flags.allow))
    await configureRequest(session, { filter: isFilter })
}

export async function readAttachedFiles(app: App, globbedPaths: string[] = []): Promise<Attachment[]> {
  const { file } = app.flags
  if (!file) return []
  const { readFileAttachments, getUrlScheme } = await import('./input/attach.ts')
  // URLs are fetched by tool files, which are loaded only when a session is open.
  if (file.some(getUrlScheme)) await app.loadTools()
  return readFileAttachments(app, file, globbedPaths)
}

/** Warns or throws for empty or invalidly encoded `attachments`. Returns the attachments to send. */
export function validateAttachments(
  app: App,
  attachments: Attachment[],
  text: string,
  flags = app.flags,
): Attachment[] {
  const { output } = app
  const hasContent = !attachments.every(isEmptyAttachment)
  const isMissingInput = (attachment: Attachment): boolean =>
    isEmptyAttachment(attachment) && !(hasContent && 'isAllowedEmpty' in attachment)
  // Empty input usually means that the command that produced it failed.
  for (const { name } of attachments.filter(isMissingInput)) {
    const hint = name === STDIN_NAME ? 'If the prompt needs no input, add -n.' : 'Omit the file if it is not needed.'
    if (flags.check) throw createUsageError(`${name} is empty, but --check requires non-empty input. ${hint}`)
    if (text) output.log.warn(`${name} is empty.${name === STDIN_NAME ? ' Add -n to skip reading it.' : ''}`)
  }
  if (flags.code) assertValidEncoding(attachments)
  for (const encodingError of getEncodingErrors(attachments))
    output.log.warn(`${encodingError} The model receives U+FFFD for the invalid bytes.`)
  return attachments.filter((attachment) => !isMissingInput(attachment))
}

/** With --json, prints the `session` event, which names the conversation of the subsequent events. */
export function printSessionEvent({ flags, output, isPersistent, session }: App): void {
  if (flags.json) output.printJson({ type: 'session', name: isPersistent ? session.name : null })
}
