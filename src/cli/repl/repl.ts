// The REPL: reads input lines, and dispatches them as prompts, slash commands or shell escapes.
import { setTimeout as sleep } from 'node:timers/promises'
import type { Prompt } from '../../conversation/attachments.ts'
import { messageOf } from '../../lib/errors.ts'
import { formatUserMessage } from '../../terminal/echo.ts'
import { type EditorHandlers, LineEditor } from '../../terminal/editor/line-editor.ts'
import { isDumbTerminal } from '../../terminal/text.ts'
import { answerPrompt } from '../answer.ts'
import type { App } from '../app.ts'
import { canRunDuringTurn, isCommandLine, runReplCommand } from '../commands/dispatch.ts'
import { getAllCommands } from '../commands/registry.ts'
import { readFileAttachments } from '../input/attach.ts'
import { getEncodingErrors } from '../input/encoding-errors.ts'
import { editText } from '../input/external-editor.ts'
import { reportFailure } from '../report-failure.ts'
import { printBanner } from './banner.ts'
import { completeLine } from './candidates.ts'
import { appendInputHistory, loadInputHistory } from './input-history.ts'
import { findPastedMentions, resolveMentionedPaths } from './mentions.ts'
import { cycleMode, getModeLabel } from './mode.ts'
import { PastedMedia } from './pasted-media.ts'

const PIPE_FLUSH_DELAY_MS = 100
const IDLE_NOTIFICATION_MS = 60_000

/** The pasted text and files that an input line may contain. */
interface PastedInput {
  texts: string[]
  media: PastedMedia
}

async function createPromptWithMentions(app: App, text: string, { texts, media }: PastedInput): Promise<Prompt> {
  const { log } = app.output
  const attachments = [
    ...(await media.readAttachments(text, app.blobStore, (message) => log.warn(message))),
    ...(await readFileAttachments(app, await resolveMentionedPaths(app, text, texts))),
  ]
  if (attachments.length > 0) log.info(`Attached ${attachments.map(({ name }) => name).join(', ')}`)
  for (const encodingError of getEncodingErrors(attachments)) log.warn(encodingError)
  return { text, attachments }
}

const isShellEscape = (text: string): boolean => text.startsWith('!') && !text.includes('\n')

/** Like `runReplCommand`. If the command sends a message, the files that were pasted into `text` are attached to it. */
async function runCommandWithMedia(app: App, text: string, media: PastedMedia): Promise<boolean> {
  await app.session.toolbox.discoverCommands()
  if (!isCommandLine(app, text)) return false
  const attachments = await media.readAttachments(text, app.blobStore, (message) => app.output.log.warn(message))
  app.pendingAttachments.push(...attachments)
  return runReplCommand(app, text).finally(() => {
    const otherAttachments = app.pendingAttachments.filter((attachment) => !attachments.includes(attachment))
    app.pendingAttachments.splice(0, Infinity, ...otherAttachments)
  })
}

async function handleInput(app: App, text: string, pastedInput: PastedInput): Promise<void> {
  if (isShellEscape(text)) {
    const { runShellEscape } = await import('./shell-escape.ts')
    return app.runCancellable((signal) => runShellEscape(app, text.slice(1).trim(), signal))
  }
  if (text.startsWith('/') && (await runCommandWithMedia(app, text, pastedInput.media))) return
  await answerPrompt(app, await createPromptWithMentions(app, text, pastedInput))
}

export async function runRepl(app: App, initialPrompt?: Prompt): Promise<number> {
  const { output } = app
  const keyboard = await app.getKeyboard()
  const screen = output.screen ?? (await output.createScreen(keyboard.output, false))
  const history = loadInputHistory()
  const inputQueue: string[] = []
  const media = new PastedMedia()
  let notifyInput = (): void => {}
  let shortcutQueue = Promise.resolve()
  keyboard.screen = screen
  app.isInteractive = true

  function echoInput(text: string): void {
    if (!isDumbTerminal) screen.print(formatUserMessage(text))
  }

  /** A message steers the running turn. A command runs immediately if it supports that, and is queued otherwise. */
  function handleInputDuringTurn(text: string): void {
    if (text === '/pause') app.session.latestTurn?.requestPause()
    else if (canRunDuringTurn(app, text)) {
      echoInput(text)
      runReplCommand(app, text).catch((error) => output.log.error(messageOf(error)))
    } else if (isShellEscape(text) || isCommandLine(app, text)) inputQueue.push(text)
    else {
      const preparePrompt = (): Promise<Prompt> => {
        echoInput(text)
        return createPromptWithMentions(app, text, pastedInput)
      }
      app.session.steering.add({ text, prepare: preparePrompt })
    }
  }

  /** Runs `action` after earlier shortcuts and before the next input line, and shows the hint that it returns. */
  function enqueueShortcut(action: () => Promise<string>): void {
    shortcutQueue = shortcutQueue.then(action).then(
      (hint) => editor.showHint(hint),
      (error) => output.log.error(messageOf(error)),
    )
  }

  async function pasteClipboardImage(): Promise<string> {
    const bytes = await (await import('./clipboard-image.ts')).readClipboardImage()
    if (!bytes) return 'The clipboard contains no image.'
    editor.insert(`${media.addFile(bytes)} `)
    return ''
  }

  const handlers: EditorHandlers = {
    getTokens: () => media.tokens,
    convertDrop(text, precedingText) {
      // A command and a mention need the path itself.
      if (precedingText.startsWith('!') || isCommandLine(app, precedingText) || /@["']?$/.test(precedingText.slice(-2)))
        return undefined
      try {
        return media.convertDrop(text)
      } catch (error) {
        return void output.log.warn(messageOf(error))
      }
    },
    getPromptLabel: () => getModeLabel(app),
    submit(line, shouldQueue, recalledLine = '') {
      const text = line.trim()
      // Mentions that were pasted remain marked as pasted when their line is recalled from the history.
      editor.pastes.push(history.get(recalledLine.trim())?.join('\n') ?? '')
      const mentions = findPastedMentions(editor.pastes)
      history.set(text, mentions)
      // Ctrl-D is submitted as /exit, which must not become the newest history entry.
      if (text && text !== '/exit' && app.isPersistent) appendInputHistory(text, mentions)
      if (text && app.session.isBusy && !shouldQueue) handleInputDuringTurn(text)
      else if (text) inputQueue.push(text)
      notifyInput()
    },
    getPendingLines: () => [
      ...app.session.steering.messages.map(({ text }) => `steering: ${text}`),
      ...inputQueue.map((text) => `queued: ${text}`),
    ],
    async complete(textBeforeCursor) {
      await app.session.toolbox.discoverCommands()
      return completeLine(app, getAllCommands(app), textBeforeCursor)
    },
    editExternally: (text) =>
      editText(app, 'message.md', text).catch((error) => {
        reportFailure(app, error)
        return text
      }),
    handleShortcut(name, isEmpty) {
      const { view } = output
      if ((name === 'escape' || name === 'ctrl+c') && app.abortController) {
        app.abortController.abort()
        // Pending input assumed that the turn would complete, so it is restored to the editor.
        editor.restoreLines([...app.session.steering.drain(), ...inputQueue.splice(0)])
      } else if ((name === 'ctrl+c' || name === 'ctrl+d') && isEmpty) handlers.submit('/exit')
      else if (name === 'shift+tab') enqueueShortcut(() => cycleMode(app))
      else if (name === 'ctrl+v') enqueueShortcut(pasteClipboardImage)
      else if (name === 'ctrl+o') view?.showLastOutput()
      else if (name === 'ctrl+t' && view) {
        view.isReasoningCollapsed = !view.isReasoningCollapsed
        output.log.info(`Reasoning is ${view.isReasoningCollapsed ? 'collapsed' : 'expanded'}.`)
      } else return false
      return true
    },
  }
  const editor = new LineEditor(keyboard, screen, [...history.keys()], handlers)
  const pastedInput = { texts: editor.pastes, media }
  app.restoreInput = (text) => {
    // Only the input history tells which mentions the user typed.
    editor.pastes.push(history.get(text)?.join('\n') ?? text)
    editor.restoreLines([text])
  }
  output.attention?.acquireTitle()
  keyboard.input.on('end', () => handlers.submit('/exit'))

  async function runWhileBusy(operation: () => Promise<unknown>): Promise<void> {
    editor.isBusy = true
    await shortcutQueue
    await operation().catch((error) => reportFailure(app, error))
    // Steering messages that the turn did not consume start the next turn.
    const unsentMessages = app.session.steering.drain()
    if (unsentMessages.length > 0) inputQueue.unshift(unsentMessages.join('\n'))
    // In "chat | tee log", give the downstream process time to print the answer before the prompt is rendered.
    if (!output.stdoutIsTerminal) await sleep(PIPE_FLUSH_DELAY_MS)
    editor.isBusy = false
    if (app.isInteractive) screen.print('\n')
  }

  function notifyIdleHooks(): void {
    if (!editor.hasPendingInput()) app.session.latestTurn?.hooks?.notify('idle', 'chat is waiting for your input')
  }

  printBanner(app, screen, !initialPrompt)
  if (initialPrompt) await runWhileBusy(() => answerPrompt(app, initialPrompt))
  while (app.isInteractive) {
    const text = inputQueue.shift()
    if (text === undefined) {
      if (isDumbTerminal) screen.print('> ')
      if (!editor.hasPendingInput()) editor.pastes.length = 0
      using _idleTimer = setTimeout(notifyIdleHooks, IDLE_NOTIFICATION_MS)
      await new Promise<void>((resolve) => {
        notifyInput = resolve
      })
    } else if (text === '/exit') break
    else {
      echoInput(text)
      await runWhileBusy(() => handleInput(app, text, pastedInput))
    }
  }
  return 0
}
