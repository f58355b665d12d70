// Writes files so that a crash or a full disk leaves either the old or the new content.
import {
  accessSync,
  closeSync,
  constants,
  fchmodSync,
  fchownSync,
  fstatSync,
  fsyncSync,
  ftruncateSync,
  mkdirSync,
  openSync,
  readFileSync,
  renameSync,
  rmSync,
  type Stats,
  statSync,
  writeFileSync,
  writeSync,
} from 'node:fs'
import { dirname, join, resolve } from 'node:path'
import { attempt, createUsageError, type Failure, getErrorCode, messageOf } from '../errors.ts'
import { paths } from './app-paths.ts'
import { followLinks, isInside } from './paths.ts'
import { listDirectory, stamp } from './read.ts'

/** Error codes for an unwritable directory, an owner that cannot be preserved, or a file that is a mount point. */
const IN_PLACE_FALLBACK_CODES = ['EACCES', 'EPERM', 'EROFS', 'EINVAL', 'ENOTSUP', 'EBUSY', 'EXDEV']
const COPY_TIMEOUT_MS = 5000

/** Creates `path` with `mode`, or replaces its content and preserves mode, owner and links. The parent must exist. */
export function replaceFile(path: string, bytes: Buffer, mode = 0o666): void {
  const file = followLinks(resolve(path))
  const existingStats = statSync(file, { throwIfNoEntry: false })
  if (existingStats && !existingStats.isFile()) throw new Error(`${path} is not a regular file.`)
  // `rename` checks only the directory's permissions, so it would replace a read-only file.
  if (existingStats) accessSync(file, constants.W_OK)
  if (existingStats && existingStats.nlink > 1) {
    overwriteInPlace(file, bytes)
    return
  }
  try {
    replaceAtomically(file, bytes, mode, existingStats)
  } catch (error) {
    if (!existingStats || !IN_PLACE_FALLBACK_CODES.includes((error as NodeJS.ErrnoException).code ?? '')) throw error
    overwriteInPlace(file, bytes)
  }
}

/** Removes the temporary files that `replaceFile` left in `directory` when its process was killed. */
export function removeAbandonedDrafts(directory: string): void {
  for (const name of listDirectory(directory)) {
    const pid = /^\.chat-draft-(\d+)-\w+$/.exec(name)?.[1]
    if (pid && !attempt(() => process.kill(Number(pid), 0))) rmSync(join(directory, name), { force: true })
  }
}

/** Writes a temporary file in the same directory, then renames it over `file`. */
function replaceAtomically(file: string, bytes: Buffer, mode: number, existingStats?: Stats): void {
  const temporaryPath = join(dirname(file), `.chat-draft-${process.pid}-${Math.random().toString(36).slice(2)}`)
  const fd = openSync(temporaryPath, 'wx', existingStats ? 0o600 : mode)
  try {
    try {
      writeFileSync(fd, bytes)
      if (existingStats) copyOwnerAndMode(fd, existingStats)
      if (existingStats && process.platform === 'linux') copyExtendedAttributes(file, fd)
      fsyncSync(fd)
    } finally {
      closeSync(fd)
    }
    renameSync(temporaryPath, file)
  } catch (error) {
    attempt(() => rmSync(temporaryPath))
    throw error
  }
}

function copyOwnerAndMode(fd: number, { uid, gid, mode }: Stats): void {
  const temporaryStats = fstatSync(fd)
  // Set the owner before the mode, because `fchown` clears the setuid bit.
  if (temporaryStats.uid !== uid || temporaryStats.gid !== gid) fchownSync(fd, uid, gid)
  fchmodSync(fd, mode & 0o7777)
}

/** Copies ACLs and extended attributes with GNU cp, because Node has no API for them. */
function copyExtendedAttributes(file: string, targetFd: number): void {
  const { spawnSync } = process.getBuiltinModule('node:child_process')
  spawnSync('/bin/cp', ['--attributes-only', '--preserve=mode,xattr', file, '/dev/fd/3'], {
    stdio: ['ignore', 'ignore', 'ignore', targetFd],
    env: {},
    timeout: COPY_TIMEOUT_MS,
  })
}

/** Extends the file first, so that a full disk fails the write before any original byte is overwritten. */
function overwriteInPlace(file: string, bytes: Buffer): void {
  const originalBytes = readFileSync(file)
  const fd = openSync(file, 'r+')
  try {
    writeAt(fd, bytes.subarray(originalBytes.length), originalBytes.length)
    writeAt(fd, bytes.subarray(0, originalBytes.length), 0)
    ftruncateSync(fd, bytes.length)
    fsyncSync(fd)
  } catch (error) {
    attempt(() => ftruncateSync(fd, originalBytes.length))
    attempt(() => writeAt(fd, originalBytes, 0))
    throw error
  } finally {
    closeSync(fd)
  }
}

function writeAt(fd: number, bytes: Buffer, position: number): void {
  let bytesWritten = 0
  while (bytesWritten < bytes.length)
    bytesWritten += writeSync(fd, bytes, bytesWritten, bytes.length - bytesWritten, position + bytesWritten)
}

export function createPrivateDirectory(path: string): void {
  mkdirSync(path, { recursive: true, mode: 0o700 })
}

/** Creates the error for a failed write to one of chat's directories, with the cause and a hint. */
export function createWriteError(path: string, error: unknown): Failure {
  const isDiskFull = ['ENOSPC', 'EDQUOT', 'EFBIG'].includes(getErrorCode(error) ?? '')
  const relocationHint = isInside(paths.state, path) ? 'set XDG_STATE_HOME to another directory, or use --no-save' : ''
  const hints = [isDiskFull ? 'Free disk space' : 'Check that HOME exists and is writable', relocationHint].filter(
    Boolean,
  )
  return createUsageError(`Cannot write ${path}: ${messageOf(error)}. ${hints.join('; or ')}.`)
}

/** Atomically writes `content` to `path` with mode 0600, and creates its parent directories. */
export function writePrivate(path: string, content: string | Uint8Array): void {
  const temporaryPath = `${path}.${process.pid}.tmp`
  try {
    createPrivateDirectory(dirname(path))
    writeFileSync(temporaryPath, content, { mode: 0o600 })
    renameSync(temporaryPath, path)
  } catch (error) {
    if (stamp(temporaryPath)) rmSync(temporaryPath, { force: true })
    throw createWriteError(path, error)
  }
}
