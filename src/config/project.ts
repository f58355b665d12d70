// Locates the repository root, the project root and the directory that trust applies to.
import { existsSync, statSync } from 'node:fs'
import { dirname, join, resolve } from 'node:path'
import { attempt } from '../lib/errors.ts'
import { paths } from '../lib/files/app-paths.ts'
import { followLinks, isInside } from '../lib/files/paths.ts'
import { readSmallFile } from '../lib/files/read.ts'

/** Lists the directories from the repository root down to `workspace`. Outside a repository, returns `[workspace]`. */
export function listProjectDirectories(workspace: string): string[] {
  const directories: string[] = []
  for (let directory = workspace; !directories.includes(directory); directory = dirname(directory)) {
    directories.unshift(directory)
    if (existsSync(`${directory}/.git`)) return directories
  }
  return [workspace]
}

/** Returns the absolute paths that the `.gitmodules` file of `repository` lists. */
export function listSubmodules(repository: string): string[] {
  const text = attempt(() => readSmallFile(join(repository, '.gitmodules'), 1).text) ?? ''
  const entries = [...text.matchAll(/^[ \t]*path[ \t]*=(.*)/gm)]
  return entries.map(([, rawPath = '']) => resolve(repository, rawPath.trim().replace(/^"(.*)"$/, '$1')))
}

/** Like `listProjectDirectories`, but in a submodule it starts at the root of the outermost superproject. */
export function listSuperprojectDirectories(workspace: string): string[] {
  const directories = listProjectDirectories(workspace)
  const [root = workspace] = directories
  const superproject = existsSync(join(root, '.git')) && root !== '/' ? findRepositoryRoot(dirname(root)) : undefined
  const isSubmodule = superproject !== undefined && listSubmodules(superproject).includes(root)
  return isSubmodule ? [...listSuperprojectDirectories(dirname(root)), ...directories] : directories
}

/** Returns the directory whose `.chat` is loaded if it is trusted: the nearest one in the repository. */
export function findTrustRoot(workspace: string): string {
  const directories = listProjectDirectories(workspace)
  return directories.findLast((directory) => existsSync(join(directory, '.chat'))) ?? directories[0] ?? workspace
}

/** True for the home directory and its ancestors, including `/`. No approval should cover such a directory entirely. */
export const containsHomeDirectory = (directory: string): boolean => isInside(directory, followLinks(paths.home))

/** Returns the root of the Git repository that contains `workspace`, ignoring a dotfiles repository in or above `~`. */
export function findRepositoryRoot(workspace: string): string | undefined {
  const [root = workspace] = listProjectDirectories(workspace)
  return existsSync(join(root, '.git')) && !containsHomeDirectory(root) ? root : undefined
}

/** Directories that may be under version control, as with etckeeper or Homebrew, but are not a project. */
const SYSTEM_DIRECTORY = /^(\/private)?\/(etc|tmp|var(\/tmp)?|usr(\/local)?|opt(\/homebrew)?|srv|mnt|home|Users)$/

/** Returns the repository root, unless it is too broad or belongs to another user than `workspace` does. */
export function findProjectRoot(workspace: string): string {
  const root = findRepositoryRoot(workspace) ?? workspace
  if (root === workspace || SYSTEM_DIRECTORY.test(root)) return workspace
  const owners = [statSync(workspace).uid, process.getuid?.()]
  return owners.includes(statSync(join(root, '.git')).uid) ? root : workspace
}
