// Files stored outside the journals: media, and spill files for text too long to send.
import {
  closeSync,
  existsSync,
  mkdtempSync,
  openSync,
  readFileSync,
  realpathSync,
  rmSync,
  writeFileSync,
} from 'node:fs'
import { tmpdir } from 'node:os'
import { basename, dirname, join } from 'node:path'
import { getMaxSecretLength, getPartialSecretLength, maskBytes } from '../config/secrets.ts'
import { attempt } from '../lib/errors.ts'
import { paths } from '../lib/files/app-paths.ts'
import { createPrivateDirectory, writePrivate } from '../lib/files/write.ts'
import { createRandomId, sha256 } from '../lib/hash.ts'
import { onExit } from '../lib/process/exit.ts'

export const BLOB_NAME_PATTERN = /\b(?:[0-9a-f]{64}|[0-9a-f]{32}\.txt)\b/g

export class BlobStore {
  private readonly isPersistent: boolean
  private readonly copySource?: BlobStore
  private readonly expiringPaths = new Set<string>()
  private resolvedDirectory?: string

  /** Unless `isPersistent`, blobs are stored in a temporary directory that is deleted on process exit. */
  constructor(isPersistent: boolean, copySource?: BlobStore) {
    this.copySource = copySource
    this.isPersistent = isPersistent
  }

  private get directory(): string {
    if (this.resolvedDirectory) return this.resolvedDirectory
    const directory = this.isPersistent ? paths.blobs : mkdtempSync(join(tmpdir(), 'chat-'))
    if (this.isPersistent) createPrivateDirectory(directory)
    else onExit(() => rmSync(directory, { recursive: true, force: true }))
    this.resolvedDirectory = realpathSync(directory)
    return this.resolvedDirectory
  }

  /** The directory of the file copies for /undo. It is shared with `copySource`, if that is set. */
  get copyDirectory(): string {
    if (this.copySource) return this.copySource.copyDirectory
    return this.isPersistent ? paths.copies : join(this.directory, 'copies')
  }

  put(bytes: Buffer): string {
    const hash = sha256(bytes)
    if (!existsSync(join(this.directory, hash))) writePrivate(join(this.directory, hash), bytes)
    return hash
  }

  get(hash: string): Buffer {
    const localPath = join(this.resolvedDirectory ?? paths.blobs, hash)
    const path = [localPath, join(paths.blobs, hash)].find(existsSync)
    if (!path) throw new Error(`blob ${localPath} not found; restore it, or truncate the journal before that line`)
    return readFileSync(path)
  }

  /**
   * Deletes `path` on exit unless `retainFile` is called, because /delete finds only files that a journal references.
   */
  deleteOnExit(path: string): void {
    this.expiringPaths.add(path)
    onExit(() => (this.expiringPaths.has(path) ? rmSync(path, { force: true }) : undefined))
  }

  retainFile(path: string): void {
    this.expiringPaths.delete(path)
  }

  isSpill(path: string): boolean {
    if (!/^[0-9a-f]{32}\.txt$/.test(basename(path))) return false
    return (
      dirname(path) === this.resolvedDirectory ||
      (existsSync(paths.blobs) && dirname(path) === realpathSync(paths.blobs))
    )
  }

  /** Returns the paths of the existing spill files that `text` references. */
  findSpillFiles(text: string): string[] {
    const fileNames = new Set(text.match(/\b[0-9a-f]{32}\.txt\b/g))
    const directories = fileNames.size > 0 ? [this.resolvedDirectory, attempt(() => realpathSync(paths.blobs))] : []
    const candidatePaths = directories.flatMap((directory) =>
      directory ? [...fileNames].map((name) => join(directory, name)) : [],
    )
    return [...new Set(candidatePaths)].filter((path) => existsSync(path))
  }

  writeSpillFile(text: string): string {
    const spill = this.spill()
    spill.write(text)
    spill.close()
    return spill.path
  }

  spill(): { path: string; write(chunk: Buffer | string): void; close(): void } {
    const path = join(this.directory, `${createRandomId()}.txt`)
    let fileDescriptor: number | undefined = openSync(path, 'wx', 0o600)
    // A secret may span two chunks, so a suffix that could start one is buffered until the next write.
    let pendingBytes: Buffer = Buffer.alloc(0)
    return {
      path,
      write(chunk) {
        if (fileDescriptor === undefined) return
        const bytes = typeof chunk === 'string' ? Buffer.from(chunk) : chunk
        const maskedBytes = maskBytes(pendingBytes.length > 0 ? Buffer.concat([pendingBytes, bytes]) : bytes)
        const safeLength =
          maskedBytes.length -
          getPartialSecretLength(maskedBytes.toString('latin1', Math.max(0, maskedBytes.length - getMaxSecretLength())))
        writeFileSync(fileDescriptor, maskedBytes.subarray(0, safeLength))
        pendingBytes = Buffer.from(maskedBytes.subarray(safeLength))
      },
      close() {
        if (fileDescriptor === undefined) return
        writeFileSync(fileDescriptor, pendingBytes)
        closeSync(fileDescriptor)
        fileDescriptor = undefined
      },
    }
  }
}
