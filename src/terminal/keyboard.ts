// The controlling terminal. Prompts use it even if stdin and stdout are redirected.
import { closeSync, openSync } from 'node:fs'
import { basename } from 'node:path'
import { emitKeypressEvents, type Interface, type Key } from 'node:readline'
import { setTimeout as sleep } from 'node:timers/promises'
import { WriteStream } from 'node:tty'
import type { Terminal, TerminalIO } from '../api/context.ts'
import { createUsageError } from '../lib/errors.ts'
import { openTtyInput } from '../lib/runtime/tty-input.ts'
import type { Screen } from './screen.ts'
import { escapeControlCharacters, isDumbTerminal } from './text.ts'

export const PASTE_START = '\x1b[200~'
export const PASTE_END = '\x1b[201~'
export const ENABLE_BRACKETED_PASTE = '\x1b[?2004h'
export const DISABLE_BRACKETED_PASTE = '\x1b[?2004l'
const SHOW_CURSOR = '\x1b[?25h'
const ESCAPE_TIMEOUT_MS = 50
// A prompt opens only after this interval without key presses, so that unrelated input cannot answer it.
const KEYBOARD_IDLE_MS = 500

/** Receives key presses while no prompt is open. Implemented by the line editor. */
export interface KeyHandler {
  onKey(text: string | undefined, key: Key): void
  paste(text: string): void
  hasPendingInput(): boolean
  setPromptPending(isPending: boolean): void
}

/**
 * Returns the arguments that open `file` at `lineNumber`. An unknown editor gets only `file`, as it may misparse
 * others.
 */
function getEditorArguments(editor: string, file: string, lineNumber?: number): string[] {
  const programNames = lineNumber ? editor.split(/\s+/).map((word) => basename(word.replace(/["']/g, ''))) : []
  const matchesEditor = (editorPattern: RegExp): boolean => programNames.some((name) => editorPattern.test(name))
  if (matchesEditor(/^([gmn]?vim?(\.\w+)?|nano|pico|emacs(client)?|micro|kak|joe|mg|mcedit|gedit)$/))
    return [`+${lineNumber}`, file]
  if (matchesEditor(/^(code|code-insiders|codium|cursor)$/)) return ['--goto', `${file}:${lineNumber}`]
  return matchesEditor(/^(hx|helix|subl|zed)$/) ? [`${file}:${lineNumber}`] : [file]
}

export class Keyboard implements Terminal {
  readonly input = openTtyInput()
  readonly output = new WriteStream(openSync('/dev/tty', 'w'))
  keyHandler?: KeyHandler
  screen?: Screen
  private queue: Promise<unknown> = Promise.resolve()
  private isInExclusiveUse = false
  private lastKeyTime = 0

  constructor() {
    emitKeypressEvents(this.input, { escapeCodeTimeout: ESCAPE_TIMEOUT_MS } as unknown as Interface)
    // Stream errors are ignored, because a disconnected terminal also sends SIGHUP, which terminates the process.
    for (const stream of [this.input, this.output]) stream.on('error', () => {})
    this.input.on('keypress', (text: string | undefined, key: Key) => {
      if (this.isInExclusiveUse) return
      this.lastKeyTime = Date.now()
      if (this.keyHandler) this.keyHandler.onKey(text, key)
      else if (key.ctrl && key.name === 'c') process.kill(process.pid, 'SIGINT')
    })
    // Node refreshes the terminal size only for stdout and stderr.
    process.on('SIGWINCH', () => (this.output as WriteStream & { _refreshSize(): void })._refreshSize())
  }

  setKeyHandler(keyHandler: KeyHandler): void {
    this.keyHandler = keyHandler
    this.acquire()
  }

  private acquire(): void {
    if (!this.keyHandler || isDumbTerminal) this.input.setRawMode(false)
    else {
      this.input.setRawMode(true)
      this.output.write(ENABLE_BRACKETED_PASTE)
    }
    if (this.keyHandler) this.input.resume()
    else this.input.pause()
    this.screen?.resume()
  }

  /** Restores the terminal's original mode. */
  release(): void {
    this.screen?.suspend()
    this.input.setRawMode(false)
    if (!isDumbTerminal) this.output.write(DISABLE_BRACKETED_PASTE + SHOW_CURSOR)
  }

  suspendProcess(): void {
    this.release()
    process.kill(0, 'SIGTSTP')
    this.acquire()
  }

  private async waitUntilIdle(signal?: AbortSignal): Promise<void> {
    if (!this.keyHandler) {
      // Reads and discards any type-ahead input.
      this.input.setRawMode(true).resume()
      await sleep(ESCAPE_TIMEOUT_MS)
    }
    while (
      !signal?.aborted &&
      (this.keyHandler?.hasPendingInput() || Date.now() - this.lastKeyTime < KEYBOARD_IDLE_MS)
    ) {
      this.keyHandler?.setPromptPending(true)
      await sleep(ESCAPE_TIMEOUT_MS)
    }
    this.keyHandler?.setPromptPending(false)
  }

  /** Forwards `inputText` to the line editor when a prompt received it by accident. */
  forwardInput(inputText: string): void {
    this.lastKeyTime = Date.now()
    this.keyHandler?.paste(inputText)
  }

  /** Waits until the keyboard is idle, then calls `runExclusive`. For prompts that the user did not initiate. */
  use<Result>(callback: (io: TerminalIO) => Promise<Result>, signal?: AbortSignal): Promise<Result> {
    return this.runExclusive(callback, () => this.waitUntilIdle(signal))
  }

  runExclusive<Result>(
    callback: (io: TerminalIO) => Promise<Result>,
    beforeAcquire?: () => Promise<void>,
  ): Promise<Result> {
    const result = this.queue.then(async () => {
      await beforeAcquire?.()
      this.release()
      this.isInExclusiveUse = true
      try {
        this.input.resume()
        return await callback({
          input: this.input,
          output: this.output,
          visible: escapeControlCharacters,
          prompt: this.prompt,
        })
      } finally {
        this.isInExclusiveUse = false
        if (!isDumbTerminal) this.output.write(SHOW_CURSOR)
        this.acquire()
      }
    })
    this.queue = result.catch(() => {})
    return result
  }

  // Readline stops reading on Ctrl-D and Ctrl-Z, which would make the clack prompt hang.
  private readonly prompt: TerminalIO['prompt'] = async (showPrompt, signal) => {
    const abortController = new AbortController()
    const onKey = (_: unknown, key: Key): void => {
      if (!key.ctrl || (key.name !== 'd' && key.name !== 'z')) return
      abortController.abort(key.name)
      // Readline's listener runs next, and must not handle the key too.
      key.name = undefined
    }
    this.input.on('keypress', onKey)
    const combinedSignal = AbortSignal.any([abortController.signal, ...(signal ? [signal] : [])])
    const answer = await showPrompt(combinedSignal).finally(() => this.input.off('keypress', onKey))
    if (abortController.signal.reason !== 'z') return answer
    process.kill(0, 'SIGTSTP')
    return this.prompt(showPrompt, signal)
  }

  /**
   * Runs `shell` on the terminal and returns its exit code. The call blocks, so this process consumes no key presses.
   */
  async runProgram(shell: string, args: string[], input?: string): Promise<number> {
    const { execaSync } = await import('execa')
    const tty = openSync('/dev/tty', 'r+')
    this.release()
    try {
      const stdio = [input === undefined ? tty : 'pipe', tty, tty] as ['pipe', 1, 2]
      const env = { LESS: process.env.LESS ?? 'FRX' }
      const { exitCode, signal, code } = execaSync(shell, args, { stdio, input, env, reject: false })
      if (exitCode === undefined && !signal && code !== 'EPIPE') throw createUsageError(`Cannot run ${shell}: ${code}.`)
      return exitCode ?? 130
    } finally {
      closeSync(tty)
      this.acquire()
    }
  }

  /** `lineNumber` is the initial cursor line, if the editor is known to support one. */
  async editFile(file: string, lineNumber?: number): Promise<void> {
    const editor = process.env.VISUAL || process.env.EDITOR || 'vi'
    const exitCode = await this.runProgram('sh', [
      '-c',
      `${editor} "$@"`,
      'sh',
      ...getEditorArguments(editor, file, lineNumber),
    ])
    if (exitCode !== 0)
      throw createUsageError(`The editor (${editor}) exited with code ${exitCode}. Check $VISUAL and $EDITOR.`)
  }
}
