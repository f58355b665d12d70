// Asks git what ignore files alone cannot tell: which of the paths that they match are tracked.
import { execFile } from 'node:child_process'
import { existsSync, lstatSync, realpathSync } from 'node:fs'
import { dirname, join, relative } from 'node:path'
import { attempt } from '../errors.ts'
import { ensureTrailingSlash, isInside } from '../files/paths.ts'
import { prepareGitCommand } from '../git.ts'
import { compileGlob } from './globs.ts'
import type { WalkEntry } from './walk.ts'

const GIT_TIMEOUT_MS = 10_000

/** Returns the NUL-separated output. Without git or a valid repository it is empty, and only ignore files apply. */
export async function listGitPaths(args: string[], cwd: string, signal?: AbortSignal, input = ''): Promise<string[]> {
  const command = prepareGitCommand(args)
  const options = { cwd, env: command.env, signal, timeout: GIT_TIMEOUT_MS, maxBuffer: Number.POSITIVE_INFINITY }
  const output = await new Promise<string>((resolve) => {
    const child = execFile('git', command.args, options, (_, stdout) => resolve(stdout))
    child.stdin?.on('error', () => {}).end(input)
  })
  signal?.throwIfAborted()
  return output.split('\0').slice(0, -1)
}

/** Git rejects paths inside a submodule, so it must run in the nearest repository of each path. */
export function groupByRepository(paths: Iterable<string>): Map<string | undefined, string[]> {
  const repositoryByDirectory = new Map<string, string | undefined>()
  const findRepository = (directory: string): string | undefined =>
    repositoryByDirectory.getOrInsertComputed(directory, () => {
      if (existsSync(join(directory, '.git'))) return directory
      return directory === '/' ? undefined : findRepository(dirname(directory))
    })
  return Map.groupBy(paths, (path) => findRepository(dirname(path)))
}

/** Whether `path` is a regular file with no symlink between `root` and it. Git's index may be out of date. */
const isRegularFile = (root: string, path: string): boolean =>
  attempt(() => lstatSync(path).isFile() && realpathSync(path) === join(realpathSync(root), relative(root, path))) ===
  true

/** Returns the tracked files that match `glob` and are at or below `ignoredPaths`, which a walk of `root` excluded. */
export async function findTrackedFiles(
  root: string,
  ignoredPaths: Set<string>,
  { glob, signal }: { glob?: string; signal?: AbortSignal },
): Promise<WalkEntry[]> {
  const compiledGlob = glob === undefined ? undefined : await compileGlob(glob)
  const wasExcluded = (path: string): boolean =>
    path.length > root.length && (ignoredPaths.has(path) || wasExcluded(dirname(path)))
  const ignoredParents = new Set(ignoredPaths.values().map((path) => ensureTrailingSlash(dirname(path))))

  /** Returns the paths of the excluded `names`. Most directories have none, and are tested only once. */
  function selectExcludedPaths(directory: string, names: string[]): string[] {
    let [prefix, mayBeExcluded] = ['\0', false]
    return names.flatMap((name) => {
      if (!name.startsWith(prefix) || name.includes('/', prefix.length)) {
        prefix = name.slice(0, name.lastIndexOf('/') + 1)
        const parent = directory + prefix
        mayBeExcluded = ignoredParents.has(parent) || wasExcluded(parent.slice(0, -1))
      }
      return mayBeExcluded && wasExcluded(directory + name) ? directory + name : []
    })
  }

  const trackedFiles: WalkEntry[] = []
  for (const repository of groupByRepository(ignoredPaths).keys()) {
    if (!repository) continue
    const directory = isInside(repository, root) ? root : repository
    // With `--ignored`, git would test every tracked file against every rule.
    const names = await listGitPaths(['ls-files', '-z', '--cached'], directory, signal)
    // The index lists a file with a merge conflict once per stage.
    const entries = [...new Set(selectExcludedPaths(ensureTrailingSlash(directory), names))].map(
      (real): WalkEntry => ({ relative: relative(root, real), real, kind: 'file' }),
    )
    const files = ((await compiledGlob?.filter(entries)) ?? entries).filter(({ real }) => isRegularFile(root, real))
    if (files.length === 0) continue
    // A tracked file that only a `.ignore` file matches stays excluded.
    const input = files.map(({ real }) => `${real}\0`).join('')
    const gitIgnoredPaths = new Set(
      await listGitPaths(['check-ignore', '--no-index', '--stdin', '-z'], directory, signal, input),
    )
    for (const file of files) if (gitIgnoredPaths.has(file.real)) trackedFiles.push(file)
  }
  return trackedFiles
}
