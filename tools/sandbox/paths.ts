// Path queries that never throw.
import { existsSync, lstatSync, readlinkSync, realpathSync, type Stats } from 'node:fs'
import { basename, dirname, join, resolve } from 'node:path'
import { attempt, followLinks, isInside } from 'pipechat/kit'
import { toFsPath } from './file-names.ts'

const MAX_SYMLINK_DEPTH = 40

export const tryLstat = (path: string): Stats | undefined =>
  attempt(() => lstatSync(toFsPath(path), { throwIfNoEntry: false }))

/**
 * Changes when the file is replaced, even if its inode number is reused. Returns an empty string for a missing file.
 */
export function getFileIdentity(path: string): string {
  const stats = tryLstat(path)
  if (!stats) return ''
  return `${stats.dev}:${stats.ino}:${stats.birthtimeMs || (stats.isDirectory() ? 0 : stats.ctimeMs)}`
}

/** Checks existence first to avoid exceptions, because many missing paths are resolved before every command. */
export function resolveRealPath(path: string): string {
  if (existsSync(path) || tryLstat(path)) return attempt(() => followLinks(path)) ?? path
  return join(resolveRealPath(dirname(path)), basename(path))
}

/** Returns the real path of `linkPath`, or `undefined` if its target does not exist. */
export const resolveLinkTarget = (linkPath: string): string | undefined =>
  attempt(() => realpathSync.native(toFsPath(linkPath)))

/** A symlink cannot be a mount point, so this returns its target, or nothing if that does not exist. */
export const resolveMountPoint = (path: string): string | [] =>
  tryLstat(path)?.isSymbolicLink() ? (resolveLinkTarget(path) ?? []) : path

/** Whether resolving the absolute `path` follows a symlink that is located in `directory`. */
export function followsSymlinkIn(directory: string, path: string, depth = 0): boolean {
  return [path, ...iterateAncestors(path, '/')].some((prefix) => {
    if (!tryLstat(prefix)?.isSymbolicLink()) return false
    const parent = resolveRealPath(dirname(prefix))
    if (depth > MAX_SYMLINK_DEPTH || isInside(directory, parent)) return true
    return followsSymlinkIn(directory, resolve(parent, attempt(() => readlinkSync(prefix)) ?? '/'), depth + 1)
  })
}

export const isInsideAny = (directories: string[], path: string): boolean =>
  directories.some((directory) => isInside(directory, path))

export function* iterateAncestors(path: string, boundaryDirectory: string): Generator<string> {
  for (let directory = dirname(path); directory.length > boundaryDirectory.length; directory = dirname(directory))
    yield directory
}

/** Returns the unique `paths` that are not inside another of them. */
export function removeNestedPaths(paths: string[]): string[] {
  const uniquePaths = new Set(paths)
  return [...uniquePaths].filter((path) => !iterateAncestors(path, '/').some((directory) => uniquePaths.has(directory)))
}
