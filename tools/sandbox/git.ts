// Inspects a git repository for the sandbox: its git directories and tracked files.
import { execFile } from 'node:child_process'
import { dirname, join, resolve } from 'node:path'
import { attempt, isInside, MB, readSmallFile, stamp } from 'pipechat/kit'
import { readDirectoryEntries } from './file-names.ts'
import { resolveLinkTarget, tryLstat } from './paths.ts'
import { resolveSystemProgram } from './programs.ts'
import type { ScanResult } from './scan.ts'

const GIT_TIMEOUT_MS = 30_000

export interface Repository {
  /** Root of the working tree. */
  root: string
  /** The git directory, and the common directory that worktrees share. Both may be outside the workspace. */
  gitDirectory: string
  commonDirectory: string
}

function resolvePointerFile(file: string, prefix: string): string | undefined {
  const text = tryLstat(file)?.isFile() ? attempt(() => readSmallFile(file, 1).text) : undefined
  return text?.startsWith(prefix)
    ? resolveLinkTarget(resolve(dirname(file), text.slice(prefix.length).trim()))
    : undefined
}

export function resolveRepository({ path, kind }: ScanResult): Repository | undefined {
  const gitDirectory = resolvePointerFile(path, 'gitdir:') ?? resolveLinkTarget(path)
  if (!gitDirectory) return undefined
  const commonDirectory = resolvePointerFile(join(gitDirectory, 'commondir'), '') ?? gitDirectory
  const requiredPaths = [join(gitDirectory, 'HEAD'), join(commonDirectory, 'HEAD'), join(commonDirectory, 'objects')]
  return requiredPaths.every(tryLstat)
    ? { root: kind === 'bare' ? path : dirname(path), gitDirectory, commonDirectory }
    : undefined
}

/**
 * Whether the git directory references `root` as its working tree. A `.git` from an archive may point to any
 * repository.
 */
export function hasBackReference({ root, gitDirectory, commonDirectory }: Repository): boolean {
  if (!isInside(commonDirectory, gitDirectory)) return false
  if (resolvePointerFile(join(gitDirectory, 'gitdir'), '') === join(root, '.git')) return true
  const config = attempt(() => readSmallFile(join(gitDirectory, 'config'), 8).text) ?? ''
  const submoduleRoot = /^[ \t]*worktree *= *(.*)/m.exec(config)?.[1]
  return submoduleRoot !== undefined && resolveLinkTarget(resolve(gitDirectory, submoduleRoot.trim())) === root
}

/** Returns the git directories with a config file: `directory`, and those of its submodules and worktrees. */
export function findConfigDirectories(directory: string): string[] {
  const nestedNames = tryLstat(join(directory, 'HEAD')) ? ['modules', 'worktrees'] : undefined
  const names = nestedNames ?? (attempt(() => readDirectoryEntries(directory)) ?? []).map(({ name }) => name)
  const subdirectories = names.map((name) => join(directory, name)).filter((path) => tryLstat(path)?.isDirectory())
  return [...(nestedNames ? [directory] : []), ...subdirectories.flatMap(findConfigDirectories)]
}

/** Returns a value that changes whenever the set of tracked files may have changed. */
export const getTrackedFilesFingerprint = ({ gitDirectory }: Repository): string =>
  ['index', 'HEAD', 'logs/HEAD'].map((name) => stamp(join(gitDirectory, name))).join()

/** Runs the system's git on the host, and returns its stdout. */
export function runGit(args: string[], cwd: string, env: NodeJS.ProcessEnv): Promise<string> {
  const execOptions = { cwd, env, maxBuffer: 256 * MB, timeout: GIT_TIMEOUT_MS }
  return new Promise((resolve, reject) => {
    execFile(resolveSystemProgram('git'), args, execOptions, (error, stdout) =>
      error ? reject(error) : resolve(stdout),
    )
  })
}

function listFiles({ root, gitDirectory }: Repository, options: string[]): Promise<string> {
  // Prevents fsmonitor and lazy fetches from executing a program named in the repository's config.
  const configOverrides = ['-c', 'core.fsmonitor=false', '-c', 'protocol.allow=never']
  const args = [...configOverrides, '--git-dir', gitDirectory, '--work-tree', root, 'ls-files', '-z', ...options]
  return runGit(args, root, { GIT_NO_LAZY_FETCH: '1' })
}

/** Returns the paths in the index or in HEAD, or `undefined` if git fails. */
export async function listTrackedFiles(repository: Repository): Promise<string[] | undefined> {
  const output = await listFiles(repository, ['--with-tree=HEAD'])
    // HEAD does not resolve in a repository without commits.
    .catch(() => listFiles(repository, []))
    .catch(() => undefined)
  return output?.split('\0').flatMap((name) => (name ? `${repository.root}/${name}` : []))
}
