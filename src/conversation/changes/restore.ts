// The file system operations of /undo. Each leaves a path in its old or its new state, so that it can be repeated.
import { execFileSync } from 'node:child_process'
import {
  chmodSync,
  copyFileSync,
  lchownSync,
  linkSync,
  mkdirSync,
  renameSync,
  rmdirSync,
  rmSync,
  symlinkSync,
  unlinkSync,
} from 'node:fs'
import { maskBytes } from '../../config/secrets.ts'
import { attempt } from '../../lib/errors.ts'
import { listNames, toFsPath } from '../../lib/files/file-names.ts'
import { replaceFile } from '../../lib/files/write.ts'
import { sha256 } from '../../lib/hash.ts'
import type { FileState } from '../events.ts'
import { type Chunks, hashChunks, readChunks, writeChunks } from './chunks.ts'
import { FIFO_HASH, type FileContent, SYMLINK_MODE } from './file-state.ts'
import { getParentPath, hasSymlinkAncestor, tryLstat } from './raw-paths.ts'
import { isRegenerableDirectory } from './regenerable.ts'

/** The name depends only on `path`, so a repeated undo replaces the file that a killed one left. */
const getTemporaryPath = (path: string): string => `${getParentPath(path)}/.chat-undo-${sha256(path).slice(0, 16)}`

/** With `isInPlace`, the file keeps its inode, so that its other hard links are restored too. */
export function restoreFile(
  path: string,
  { hash, mode = 0o644 }: FileState,
  content: Chunks,
  isInPlace: boolean,
): void {
  const temporaryPath = getTemporaryPath(path)
  const [target, temporaryFile] = [toFsPath(path), toFsPath(temporaryPath)]
  const currentStats = tryLstat(path)
  mkdirSync(toFsPath(getParentPath(path)), { recursive: true })
  rmSync(temporaryFile, { force: true })
  try {
    if (hash === FIFO_HASH) execFileSync('mkfifo', [temporaryPath], { stdio: 'ignore' })
    else if (mode === SYMLINK_MODE) symlinkSync(Buffer.concat([...content]), temporaryFile)
    else if (isInPlace) {
      const bytes = Buffer.concat([...content])
      if (sha256(bytes) !== hash) throw new Error('its saved copy is damaged')
      replaceFile(path, bytes)
      if (((tryLstat(path)?.mode ?? 0) & 0o7777) !== mode) chmodSync(target, mode)
      return
    } else if (hashChunks(readChunks(temporaryPath, writeChunks(temporaryPath, content))) !== hash)
      throw new Error('its saved copy is damaged')
    // The owner is set first, because that clears the setuid bit. Only root can set another user as the owner.
    const { uid, gid } = currentStats ?? tryLstat(getParentPath(path)) ?? { uid: -1, gid: -1 }
    attempt(() => lchownSync(temporaryFile, uid, gid))
    if (mode !== SYMLINK_MODE) chmodSync(temporaryFile, mode)
    renameSync(temporaryFile, target)
  } catch (error) {
    attempt(() => unlinkSync(temporaryFile))
    throw error
  }
}

/** Saves the content that /undo is about to discard. Secrets are masked, except in a file too large to buffer. */
export function backUpFile(path: string, backupPath: string, { bytes }: FileContent): void {
  const stats = tryLstat(path)
  if (!bytes && !stats?.isFile()) return
  const [source, destination] = [toFsPath(path), toFsPath(backupPath)]
  mkdirSync(toFsPath(getParentPath(backupPath)), { recursive: true, mode: 0o700 })
  rmSync(destination, { force: true })
  const maskedBytes = bytes && maskBytes(bytes)
  const canLink = stats?.isFile() && stats.nlink === 1 && maskedBytes === bytes
  if (maskedBytes && !canLink) writeChunks(backupPath, [maskedBytes])
  else {
    // A link needs no disk space, so /undo works on a full disk.
    try {
      linkSync(source, destination)
    } catch {
      copyFileSync(source, destination)
    }
  }
}

/**
 * Removes the directory `path`, unless it has other entries than sockets and regenerable directories. The latter are
 * moved to `originalPath` if `path` was renamed from it, and are otherwise deleted only if they were created in `path`.
 */
export function removeDirectory(path: string, originalPath?: string): boolean {
  const birthTime = tryLstat(path)?.birthtimeMs ?? 0
  for (const name of listNames(path)) {
    const entryPath = `${path}/${name}`
    const stats = tryLstat(entryPath)
    if (stats?.isSocket()) continue
    if (!stats?.isDirectory() || !isRegenerableDirectory(entryPath)) return false
    const destination = originalPath && `${originalPath}/${name}`
    if (destination) {
      if (hasSymlinkAncestor(destination) || tryLstat(destination)) return false
      mkdirSync(toFsPath(originalPath), { recursive: true })
      renameSync(toFsPath(entryPath), toFsPath(destination))
    } else if (stats.birthtimeMs < birthTime) return false
  }
  for (const name of listNames(path)) rmSync(toFsPath(`${path}/${name}`), { recursive: true })
  rmdirSync(toFsPath(path))
  return true
}

/** Removes the empty ancestors of `path` below `boundaryDirectory`. */
export function removeEmptyAncestors(path: string, boundaryDirectory: string): void {
  for (
    let directory = getParentPath(path);
    directory.length > boundaryDirectory.length;
    directory = getParentPath(directory)
  ) {
    if (directory === process.cwd()) return
    if (tryLstat(directory) && !attempt(() => removeDirectory(directory))) return
  }
}
