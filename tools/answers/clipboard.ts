// Copies text to the clipboard with a system program, falling back to the terminal's OSC 52 sequence.
import { spawn } from 'node:child_process'
import { once } from 'node:events'
import type { CommandContext } from 'pipechat'
import { messageOf } from 'pipechat/kit'

const COPY_TIMEOUT_SECONDS = 5
/** Encodes to a 100,000-byte sequence. Some terminals silently drop or truncate a longer one. */
const MAX_OSC52_BYTES = 74_994

interface ClipboardProgram {
  command: string
  args?: string[]
  encoding?: BufferEncoding
  /** Environment variable that identifies the display server, which SSH can forward. */
  displayVariable?: string
}

const CLIPBOARD_PROGRAMS: ClipboardProgram[] = [
  { command: 'wl-copy', args: ['--type', 'text/plain;charset=utf-8'], displayVariable: 'WAYLAND_DISPLAY' },
  { command: 'pbcopy' },
  { command: 'xclip', args: ['-selection', 'clipboard'], displayVariable: 'DISPLAY' },
  { command: 'xsel', args: ['--clipboard', '--input'], displayVariable: 'DISPLAY' },
  { command: 'clip.exe', encoding: 'utf16le' },
  { command: 'termux-clipboard-set' },
]

const hasDisplay = ({ displayVariable }: ClipboardProgram): boolean =>
  Boolean(displayVariable && process.env[displayVariable])

function getClipboardPrograms(): ClipboardProgram[] {
  const { env } = process
  const programsWithDisplay = CLIPBOARD_PROGRAMS.filter(hasDisplay)
  // Over SSH, a program without a forwarded display would write to the remote machine's clipboard.
  if (env.SSH_CONNECTION || env.SSH_TTY) return programsWithDisplay
  return [...programsWithDisplay, ...CLIPBOARD_PROGRAMS.filter((program) => !hasDisplay(program))]
}

/** Returns `false` if `command` is not installed. */
async function runClipboardProgram(
  { command, args = [], encoding }: ClipboardProgram,
  text: string,
  signal: AbortSignal,
): Promise<boolean> {
  // On X11 and Wayland, a daemon serves the clipboard and must outlive chat, so `startProcess` cannot be used.
  const child = spawn(command, args, {
    stdio: ['pipe', 'ignore', 'ignore'],
    detached: true,
    // pbcopy reads its input in the locale's encoding.
    env: command === 'pbcopy' ? { ...process.env, LC_ALL: 'en_US.UTF-8' } : process.env,
    signal: AbortSignal.any([signal, AbortSignal.timeout(COPY_TIMEOUT_SECONDS * 1000)]),
    killSignal: 'SIGKILL',
  })
  child.stdin.on('error', () => {}).end(text, encoding ?? 'utf8')
  const [exitCode, exitSignal] = await once(child, 'exit').catch((error) => {
    if (error.code === 'ENOENT') return []
    throw error.name === 'AbortError' ? new Error(`timed out after ${COPY_TIMEOUT_SECONDS} s`) : error
  })
  if (exitCode || exitSignal)
    throw new Error(exitSignal ? `terminated by ${exitSignal}` : `exited with code ${exitCode}`)
  return exitCode === 0
}

async function sendToTerminal(text: string, { terminal }: CommandContext): Promise<string> {
  const bytes = Buffer.from(text)
  const hint = 'Install wl-clipboard, xclip or xsel, or pipe "chat /last" into another clipboard program.'
  if (!terminal || process.env.TERM === 'dumb') {
    throw new Error(`Cannot copy: no clipboard program succeeded, and no terminal is available for OSC 52. ${hint}`)
  }
  if (bytes.length > MAX_OSC52_BYTES) {
    throw new Error(`Cannot copy ${bytes.length} bytes: the OSC 52 limit is ${MAX_OSC52_BYTES} bytes. ${hint}`)
  }
  const sequence = `\x1b]52;c;${bytes.toString('base64')}\x07`
  await terminal.use(({ output }) => new Promise((resolve) => output.write(sequence, resolve)))
  const tmuxHint = process.env.TMUX ? ' tmux needs "set -g set-clipboard on".' : ''
  return `Sent the text to the terminal (OSC 52). Terminals do not confirm the copy, and some ignore it.${tmuxHint}`
}

/** Returns a status message that names the copy method. */
export async function copyToClipboard(text: string, context: CommandContext): Promise<string> {
  if (/[^\P{Cc}\t\n\r]/u.test(text))
    context.warn('The text contains control characters. Do not paste it into a terminal.')
  for (const program of getClipboardPrograms()) {
    try {
      if (await runClipboardProgram(program, text, context.signal)) return `Copied with ${program.command}.`
    } catch (error) {
      context.signal.throwIfAborted()
      // Failure is expected when the program's `displayVariable` is unset, so it is not reported.
      if (hasDisplay(program) || !program.displayVariable)
        context.warn(`${program.command} failed: ${messageOf(error)}.`)
    }
  }
  return sendToTerminal(text, context)
}
