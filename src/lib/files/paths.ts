// Path resolution and workspace-relative names.
import { readlinkSync, realpathSync } from 'node:fs'
import { basename, dirname, join, resolve } from 'node:path'
import type { Context } from '../../api/context.ts'
import { attempt } from '../errors.ts'
import { expandHome } from './home.ts'

export interface Place {
  /** The absolute path, with symlinks resolved. */
  real: string
  /** The absolute path, with symlinks unresolved. */
  typed: string
  /** The real path, relative to the workspace if it is inside the workspace. */
  name: string
  /** Set if the requested path was only a confusable match: `name`, quoted and with non-ASCII characters escaped. */
  spelledOut?: string
}

const MAX_SYMLINK_DEPTH = 40

export const isInside = (directory: string, path: string): boolean =>
  path.startsWith(directory) &&
  (path.length === directory.length || path[directory.length] === '/' || directory === '/')

/** Lists the directories that contain the absolute `path`, starting with `/`. */
export function listAncestors(path: string): string[] {
  const ancestors: string[] = []
  for (let child = path; child !== dirname(child); child = dirname(child)) ancestors.push(dirname(child))
  return ancestors.reverse()
}

export const ensureTrailingSlash = (directory: string): string =>
  directory.endsWith('/') ? directory : `${directory}/`

export const stripDirectoryPrefix = (directory: string, path: string): string =>
  path.slice(ensureTrailingSlash(directory).length)

export const toWorkspaceRelativePath = (path: string, workspace: string): string =>
  isInside(workspace, path) ? stripDirectoryPrefix(workspace, path) || '.' : path

/**
 * Like `realpath`, but also resolves a nonexistent file and a dangling symlink. The fallback also covers Bun, whose
 * `realpath` fails if another process replaces the file concurrently.
 */
export function followLinks(path: string, linkDepth = 0): string {
  const realPath = attempt(() => realpathSync.native(path))
  if (realPath) return realPath
  if (linkDepth > MAX_SYMLINK_DEPTH) throw new Error(`${path} is a loop of symbolic links.`)
  const directory = followLinks(dirname(path), linkDepth)
  const file = join(directory, basename(path))
  const linkTarget = attempt(() => readlinkSync(file))
  return linkTarget ? followLinks(resolve(directory, linkTarget), linkDepth + 1) : file
}

export function locate(path: string, { workspace }: Pick<Context, 'workspace'>): Place {
  if (path.includes('\0') || path.length > 4096) {
    throw new Error(`Invalid path of ${path.length} characters. Expected at most 4096 characters and no NUL.`)
  }
  const absolutePath = resolve(workspace, expandHome(path))
  const realPath = followLinks(absolutePath)
  return { real: realPath, typed: absolutePath, name: toWorkspaceRelativePath(realPath, workspace) }
}

/** Throws if a path component has become a symlink since approval, which applies to one real path only. */
export function assertRealPathUnchanged({ real, name }: Place): void {
  if (followLinks(real) !== real) throw new Error(`${name} changed after it was approved. Try again.`)
}
