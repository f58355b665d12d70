// A temporary file that is written once and read any number of times.
import { closeSync, openSync, read, rmSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { promisify } from 'node:util'
import { paths } from '../../lib/files/app-paths.ts'
import { createPrivateDirectory, createWriteError } from '../../lib/files/write.ts'

const CHUNK_BYTES = 64 * 1024
const readAsync = promisify(read)

/** Unlinked at once, so that a killed process leaves no file. Not in /tmp, which may be backed by memory. */
export class SpoolFile implements Disposable {
  byteLength = 0
  private fileDescriptor?: number

  append(data: string | Buffer): void {
    try {
      if (this.fileDescriptor === undefined) {
        const path = join(paths.state, `spool-${crypto.randomUUID()}`)
        createPrivateDirectory(paths.state)
        this.fileDescriptor = openSync(path, 'wx+', 0o600)
        rmSync(path)
      }
      writeFileSync(this.fileDescriptor, data)
      this.byteLength += Buffer.byteLength(data)
    } catch (error) {
      throw createWriteError(paths.state, error)
    }
  }

  async *read(): AsyncGenerator<Buffer> {
    for (let offset = 0; offset < this.byteLength;) {
      if (this.fileDescriptor === undefined) throw new Error('The spool file is closed.')
      const buffer = Buffer.allocUnsafe(CHUNK_BYTES)
      const { bytesRead } = await readAsync(this.fileDescriptor, buffer, 0, CHUNK_BYTES, offset)
      offset += bytesRead
      yield buffer.subarray(0, bytesRead)
    }
  }

  [Symbol.dispose](): void {
    if (this.fileDescriptor !== undefined) closeSync(this.fileDescriptor)
    this.fileDescriptor = undefined
  }
}
