// Reads stdin as a stream, as an attachment, or as text for /state.
import { createReadStream, fstatSync } from 'node:fs'
import type { Readable } from 'node:stream'
import { type Attachment, readAttachment, STDIN_NAME } from '../../conversation/attachments.ts'
import { createUsageError } from '../../lib/errors.ts'
import { LARGE_FILE_MB } from '../../lib/files/read.ts'
import { describeExceededMemoryLimit } from '../../lib/size.ts'
import { decodeText, requireLosslessText } from '../../lib/text/encoding.ts'
import type { App } from '../app.ts'

const STDIN_WARNING_DELAY_MS = 2000

/** Returns undefined with --no-stdin, or if stdin is a terminal or /dev/null. Reads have no timeout. */
export function openStdin(app: App): Readable | undefined {
  const stats = fstatSync(0)
  if (app.flags['no-stdin'] || stats.isCharacterDevice()) return undefined
  if (stats.isDirectory()) throw createUsageError('stdin is a directory. Attach it with -f instead.')
  // In the Bun executable, process.stdin does not advance the file offset, so the next process would reread the file.
  if (stats.isFile()) return createReadStream('', { fd: 0, autoClose: false })
  const warningTimer = setTimeout(
    () => app.output.log.warn('Waiting for input on stdin. -n skips it.'),
    STDIN_WARNING_DELAY_MS,
  ).unref()
  const cancelWarning = (): void => clearTimeout(warningTimer)
  return process.stdin.once('readable', cancelWarning).once('end', cancelWarning)
}

export async function readStdin(app: App): Promise<Attachment | undefined> {
  const stdin = openStdin(app)
  return stdin && readAttachment(STDIN_NAME, stdin, app.blobStore)
}

export async function readStdinText(app: App): Promise<string | undefined> {
  const stdin = openStdin(app)
  const chunks: Buffer[] = []
  let totalBytes = 0
  for await (const chunk of stdin ?? []) {
    totalBytes += chunk.length
    const limitMessage = describeExceededMemoryLimit(totalBytes, LARGE_FILE_MB)
    if (limitMessage) throw createUsageError(`stdin is too large for /state, ${limitMessage}`)
    chunks.push(chunk)
  }
  return stdin && requireLosslessText(decodeText(Buffer.concat(chunks)), 'stdin')
}
