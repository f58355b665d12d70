// Runs the slash commands that tool files define, and builds their `CommandContext`.

import { buildTranscript } from '../../agent/history/transcript.ts'
import type { RequestOptions } from '../../agent/options.ts'
import { rewriteRequest } from '../../agent/request/configure.ts'
import type { Session } from '../../agent/session.ts'
import type { Command, CommandContext, ConversationView, SendOptions } from '../../api/command.ts'
import { type Attachment, type Prompt, readAttachment } from '../../conversation/attachments.ts'
import { createUsageError, Failure, messageOf } from '../../lib/errors.ts'
import { decodeText } from '../../lib/text/encoding.ts'
import { decodeMessages } from '../../protocols/conversion.ts'
import type { Toolbox, ToolboxEntry } from '../../toolbox/toolbox.ts'
import {
  answerPrompt,
  deliverStructuredAnswer,
  hasOutputFormatFlag,
  loadOutputFormat,
  printRequest,
} from '../answer.ts'
import type { App } from '../app.ts'
import type { Flags } from '../flags.ts'
import { readStdin } from '../input/stdin.ts'
import {
  applyFilterTools,
  openConversation,
  printSessionEvent,
  readAttachedFiles,
  saveStdinOnFailure,
  validateAttachments,
} from '../prepare-prompt.ts'
import type { OutputFormat } from '../shapes/output-formats.ts'
import type { CommandInput } from './command.ts'
import { applyRequestFlags, resolveConversationName } from './conversation.ts'
import type { ToolFileCommand } from './precedence.ts'
import {
  getMessageRequestOptions,
  mergeOutputFormatFlags,
  validateRequestOptions,
  validateSendOptions,
  withRequestOptions,
} from './send-options.ts'

function createConversationView(session: Session): ConversationView {
  const messages = session.state.setup
    ? decodeMessages(session.items.slice(session.systemItemCount), session.protocol)
    : []
  const history = session.conversation.readHistory()
  const transcript = buildTranscript(session, history)
  const events = history as unknown as ConversationView['events']
  return structuredClone({ name: session.name, messages, transcript, request: session.body, events })
}

/** One execution of a tool file command. Outside the REPL, the conversation is opened lazily and locked on send. */
class CommandInvocation {
  exitCode = 0
  hasSent = false
  /** Serializes the command's context calls, even if the command does not await them. */
  private callQueue: Promise<unknown> = Promise.resolve()
  private readonly pendingCalls = new Set<Promise<unknown>>()
  private isOpen: boolean
  private stdinAttachment?: Promise<Attachment | undefined>
  /** The request options of the message that is being sent. */
  private requestOptions: RequestOptions = {}
  private readonly app: App
  private readonly openMode: Command['opens']

  private readonly globbedPaths: string[]
  private readonly source: string

  constructor(app: App, { opens: openMode = 'current', command, source }: Command, globbedPaths: string[]) {
    this.globbedPaths = globbedPaths
    this.source = source ?? `/${command}`
    this.app = app
    this.openMode = openMode
    this.isOpen = app.isInteractive || app.flags.interactive === true
  }

  enqueue<Result>(operation: () => Promise<Result>): Promise<Result> {
    const result = this.callQueue.then(operation)
    this.pendingCalls.add(result)
    this.callQueue = result.catch(() => {}).then(() => this.pendingCalls.delete(result))
    return result
  }

  /** Awaits the calls that are still pending. The command is responsible for errors of calls that already settled. */
  async waitForPendingCalls(): Promise<void> {
    await Promise.all(this.pendingCalls)
  }

  /** In "chat … | chat /command", stdin must reach EOF before the second process opens the conversation. */
  private readStdinOnce(): Promise<Attachment | undefined> {
    this.stdinAttachment ??= this.app.isInteractive ? Promise.resolve(undefined) : readStdin(this.app)
    return this.stdinAttachment
  }

  async getConversationView(): Promise<ConversationView> {
    const { app } = this
    if (!this.isOpen) {
      await this.readStdinOnce()
      await app.loadSession(resolveConversationName(app, this.openMode), false)
      await applyRequestFlags(app, this.openMode === 'request')
      this.isOpen = true
    }
    return createConversationView(app.session)
  }

  /** Opens the conversation for writing. Returns the first message's attachments from -f and stdin. */
  private async prepareFirstMessage(text: string, flags: Flags): Promise<Attachment[]> {
    const { app } = this
    const files = await readAttachedFiles(app, this.globbedPaths)
    const stdinAttachment = flags.each ? undefined : await this.readStdinOnce()
    app.output.suppressesEvents = false
    await saveStdinOnFailure(app, stdinAttachment, async () => {
      // With -i, the conversation is already open for writing.
      if (flags.interactive) return
      const name = this.isOpen ? app.session.name : resolveConversationName(app, this.openMode)
      // A new conversation requires a model, which may be specified only in the message's options.
      await openConversation(app, name, name ? app.requestOptions : { ...app.requestOptions, ...this.requestOptions })
      if (!name) this.requestOptions = {}
    })
    this.isOpen = true
    if (!flags['dry-run'] && !flags.each) printSessionEvent(app)
    const attachments = validateAttachments(app, stdinAttachment ? [...files, stdinAttachment] : files, text, flags)
    await applyFilterTools(app, flags.each || attachments.length > 0 || hasOutputFormatFlag(flags))
    return attachments
  }

  async sendMessage(text: string, options: SendOptions = {}): Promise<string> {
    const { app } = this
    if (typeof text !== 'string' || !text.trim())
      throw createUsageError('The message passed to send() must be a non-empty string.')
    validateSendOptions(options)
    const flags = mergeOutputFormatFlags(options, app.flags)
    app.output.setOutputFormatFlags(flags)
    const throwWithSource = (error: unknown): never => {
      throw createUsageError(`${this.source}: ${messageOf(error)}`)
    }
    const outputFormat = await (hasOutputFormatFlag(app.flags)
      ? loadOutputFormat(flags)
      : loadOutputFormat(flags).catch(throwWithSource))
    this.requestOptions = getMessageRequestOptions(options, app)
    await validateRequestOptions(app.session, this.requestOptions).catch(throwWithSource)
    const messageAttachments = await Promise.all(
      (options.files ?? []).map(({ name, bytes }) => readAttachment(name, [bytes], app.blobStore)),
    )
    const cliAttachments = this.hasSent || app.isInteractive ? [] : await this.prepareFirstMessage(text, flags)
    const attachments = [
      ...validateAttachments(app, messageAttachments, text, flags),
      ...cliAttachments,
      ...app.pendingAttachments.splice(0),
    ]
    if (this.hasSent && flags.each) throw createUsageError('With --each, a command can send only one message.')
    this.hasSent = true
    const { inputMarker = '' } = options
    const prompt = {
      // A frame quotes the text, as the claim of --check, and the input must stay outside that quotation.
      text: inputMarker && outputFormat?.frame ? text.replaceAll(inputMarker, '') : text,
      attachments,
      inputMarker,
      whole: flags.each || flags.code || flags.check,
    }
    return withRequestOptions(app.session, this.requestOptions, () => this.dispatchPrompt(prompt, outputFormat))
  }

  private async dispatchPrompt(prompt: Prompt, outputFormat?: OutputFormat): Promise<string> {
    const { app } = this
    if (app.flags.each || app.flags['dry-run']) {
      const runPrompt = app.flags.each ? (await import('../each/each.ts')).runEach : printRequest
      this.exitCode = await runPrompt(app, prompt, outputFormat)
      return ''
    }
    const turnAnswer = await answerPrompt(app, prompt, outputFormat)
    this.exitCode = await deliverStructuredAnswer(app, turnAnswer, prompt, outputFormat)
    return turnAnswer.value?.text ?? turnAnswer.text
  }
}

/** Reloads the tools in the REPL. Otherwise a no-op, because the next process discovers them at startup. */
async function updateTools({ session, isInteractive, flags }: App): Promise<void> {
  if (!isInteractive && !flags.interactive) return
  if (session.isBusy) throw createUsageError('updateTools() cannot be called during a turn.')
  await session.refreshToolbox()
  await rewriteRequest(session)
}

/** Loads and runs the command `name`, and prints its result. Returns the exit code. */
async function runToolFileCommand(
  app: App,
  entry: ToolboxEntry,
  args: string[],
  { argumentText, globbedPaths }: CommandInput,
  signal: AbortSignal,
): Promise<number> {
  const { flags, output } = app
  const { name } = entry.definition
  const command = await app.session.toolbox.loadCommand(entry)
  const invocation = new CommandInvocation(app, command, globbedPaths)
  const context: CommandContext = {
    ...app.session.toolbox.host,
    signal,
    terminal: app.user?.terminal,
    argumentText,
    inLoop: app.isInteractive,
    yes: flags.yes === true,
    json: flags.json === true,
    dryRun: flags['dry-run'] === true,
    conversation: () => invocation.enqueue(() => invocation.getConversationView()),
    send: (text, options) => invocation.enqueue(() => invocation.sendMessage(text, options)),
    updateTools: () => invocation.enqueue(() => updateTools(app)),
  }
  const result = await command.run(args, context)
  await invocation.waitForPendingCalls()
  const isBytes = result instanceof Uint8Array
  const text = isBytes ? decodeText(Buffer.from(result)).text : result
  if (text && typeof text !== 'string')
    throw createUsageError(`/${name} returned a value of type ${typeof text}. Expected a string or undefined.`)
  if (text && flags.json && invocation.hasSent) output.printJson({ type: 'value', value: text })
  else if (isBytes && !output.stdoutIsTerminal) output.write(Buffer.from(result))
  else if (text) output.print(text)
  if (!invocation.hasSent && !app.isInteractive && (flags.file || hasOutputFormatFlag(flags))) {
    throw createUsageError(`/${name} sent no message to the model, so -f and the output format flags had no effect.`)
  }
  return invocation.exitCode
}

/** An exception from a user's tool file is reported as a usage error, not an internal error. */
function throwAsUsageError(error: unknown): never {
  throw error instanceof Failure ? error : new Failure('usage', messageOf(error), { cause: error })
}

export const getToolFileCommands = (app: App, toolbox: Toolbox): ToolFileCommand[] =>
  toolbox.commands.map((entry) => ({
    ...entry.definition.declared,
    source: entry.definition.source,
    moduleFile: entry.module.file,
    listName: entry.module.commandListName,
    command: entry.definition.name,
    description: entry.definition.description,
    run: (args, _app, input) =>
      app.runCancellable((signal) => runToolFileCommand(app, entry, args, input, signal).catch(throwAsUsageError)),
  }))
