// Reads one file as an attachment, through its loader if it has one.
import { createReadStream } from 'node:fs'
import { open } from 'node:fs/promises'
import { type Attachment, readAttachment } from '../../conversation/attachments.ts'
import { createUsageError, Failure, messageOf } from '../../lib/errors.ts'
import type { App } from '../app.ts'

export async function readFileAttachment(app: App, path: string, name: string): Promise<Attachment> {
  const host = await app.getHost()
  const loader = host.settings.loaders ? (await import('../../kit/files/loaders.ts')).findLoader(path, host) : undefined
  try {
    if (!loader) return await readAttachment(name, createReadStream(path), app.blobStore)
    await using file = await open(path)
    const text = await app.runCancellable((signal) => loader(file.fd, signal))
    return { name, bytes: Buffer.byteLength(text), text }
  } catch (error) {
    throw error instanceof Failure ? error : createUsageError(`Cannot read ${name}: ${messageOf(error)}`)
  }
}
