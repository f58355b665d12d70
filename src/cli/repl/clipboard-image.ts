// Reads an image from the system clipboard, which a terminal cannot paste.
import { MAX_BUFFERED_MB } from '../../conversation/attachments.ts'
import { createUsageError } from '../../lib/errors.ts'
import { MB } from '../../lib/size.ts'
import { detectMediaType } from '../../lib/text/media.ts'

const TIMEOUT_SECONDS = 5
const IMAGE_FORMATS = ['image/png', 'image/jpeg']
const POWERSHELL_SCRIPT =
  '$image = Get-Clipboard -Format Image; $stream = New-Object IO.MemoryStream; ' +
  '$image.Save($stream, [Drawing.Imaging.ImageFormat]::Png); [Convert]::ToBase64String($stream.ToArray())'

interface ClipboardReader {
  command: string
  args: string[]
  /** The variable that identifies the display server, which SSH can forward. */
  displayVariable?: string
  /** Converts textual output to the image's bytes. */
  decode?(output: string): Buffer
}

const CLIPBOARD_READERS: ClipboardReader[] = [
  ...IMAGE_FORMATS.map((type) => ({
    command: 'wl-paste',
    args: ['--no-newline', '--type', type],
    displayVariable: 'WAYLAND_DISPLAY',
  })),
  ...IMAGE_FORMATS.map((type) => ({
    command: 'xclip',
    args: ['-selection', 'clipboard', '-t', type, '-o'],
    displayVariable: 'DISPLAY',
  })),
  {
    command: 'osascript',
    args: ['-e', 'the clipboard as «class PNGf»'],
    // The output has the form «data PNGf89504E47…».
    decode: (output) => Buffer.from(output.slice(output.indexOf('PNGf') + 'PNGf'.length), 'hex'),
  },
  {
    command: 'powershell.exe',
    args: ['-NoProfile', '-Command', POWERSHELL_SCRIPT],
    decode: (output) => Buffer.from(output, 'base64'),
  },
]

/** Returns `undefined` if the clipboard contains no image. */
export async function readClipboardImage(): Promise<Buffer | undefined> {
  const { execa } = await import('execa')
  const { env } = process
  const isRemote = Boolean(env.SSH_CONNECTION || env.SSH_TTY)
  let hasReader = false
  for (const { command, args, displayVariable = '', decode } of CLIPBOARD_READERS) {
    // Over SSH, a program without a forwarded display would read the remote machine's clipboard.
    if (isRemote && !env[displayVariable]) continue
    const { stdout, code, timedOut, isMaxBuffer } = await execa(command, args, {
      stdin: 'ignore',
      encoding: 'buffer',
      stripFinalNewline: false,
      reject: false,
      timeout: TIMEOUT_SECONDS * 1000,
      killSignal: 'SIGKILL',
      maxBuffer: (decode ? 2 : 1) * MAX_BUFFERED_MB * MB,
    })
    if (code === 'ENOENT') continue
    if (timedOut) throw createUsageError(`${command} did not read the clipboard within ${TIMEOUT_SECONDS} s.`)
    if (isMaxBuffer) throw createUsageError(`The clipboard image exceeds the limit of ${MAX_BUFFERED_MB} MB.`)
    hasReader = true
    const output = Buffer.from(stdout ?? [])
    const bytes = decode?.(output.toString()) ?? output
    if (detectMediaType(bytes)) return bytes
  }
  if (hasReader) return undefined
  const hint = isRemote ? 'Over SSH, copy the file and attach it with @path.' : 'Install wl-clipboard or xclip.'
  throw createUsageError(`Cannot read the clipboard. ${hint}`)
}
