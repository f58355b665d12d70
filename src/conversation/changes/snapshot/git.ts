// Reads the index and the objects of a repository. None of these commands runs a filter or a hook, or writes a file.
import { execFileSync } from 'node:child_process'
import { dirname, join } from 'node:path'
import { attempt } from '../../../lib/errors.ts'
import { isInside } from '../../../lib/files/paths.ts'
import { stamp } from '../../../lib/files/read.ts'
import { prepareGitCommand, resolveGitDirectories, SUBMODULE_MODE, splitObjectBatch } from '../../../lib/git.ts'
import { MB } from '../../../lib/size.ts'
import { isRegenerableDirectory } from '../regenerable.ts'

const GIT_TIMEOUT_MS = 60_000
const MAX_BATCH_BYTES = 32 * MB

export function runGit(args: string[], cwd: string, env: NodeJS.ProcessEnv = {}, input = ''): Buffer {
  const command = prepareGitCommand(args)
  return execFileSync('git', command.args, {
    cwd,
    env: { ...command.env, ...env },
    input,
    stdio: 'pipe',
    maxBuffer: 1024 * MB,
    timeout: GIT_TIMEOUT_MS,
  })
}

/** Returns an empty string if git fails. The files of such a repository are copied like untracked files. */
const queryGit = (args: string[], cwd: string): string => attempt(() => runGit(args, cwd).toString()) ?? ''

/** The staged files of a repository and its submodules, at one point in time. */
export class GitIndex {
  readonly objectIdByPath = new Map<string, string>()
  /** The object directories of the submodules. */
  readonly alternates: string[] = []
  /** Directories with a regenerable name that contain tracked files. */
  readonly trackedDirectories = new Set<string>()
  readonly head: string
  /** The output of `git ls-files` for the repository itself. */
  readonly listing: string
  readonly #gitDirectory: string
  readonly #stampByPath = new Map<string, string>()

  constructor(root: string) {
    this.#gitDirectory = resolveGitDirectories(root)[0]
    this.listing = this.#addRepository(root, this.#gitDirectory)
    this.head = queryGit(['rev-parse', '--verify', '-q', 'HEAD'], root)
  }

  get isCurrent(): boolean {
    return this.#stampByPath.entries().every(([path, fingerprint]) => stamp(path) === fingerprint)
  }

  #addRepository(root: string, gitDirectory: string): string {
    for (const path of ['index', 'logs/HEAD'].map((name) => join(gitDirectory, name)))
      this.#stampByPath.set(path, stamp(path))
    const listing = queryGit(['ls-files', '-z', '--stage'], root)
    const visitedDirectories = new Set([root])
    let previousDirectory = root
    for (const line of listing.split('\0').slice(0, -1)) {
      const tabIndex = line.indexOf('\t')
      const path = `${root}/${line.slice(tabIndex + 1)}`
      if (line.startsWith(SUBMODULE_MODE)) this.#addSubmodule(path)
      else this.objectIdByPath.set(path, line.slice('100644 '.length, tabIndex - ' 0'.length))
      const parentDirectory = path.slice(0, path.lastIndexOf('/'))
      if (parentDirectory === previousDirectory) continue
      previousDirectory = parentDirectory
      for (let directory = parentDirectory; !visitedDirectories.has(directory); directory = dirname(directory)) {
        visitedDirectories.add(directory)
        if (isRegenerableDirectory(directory)) this.trackedDirectories.add(directory)
      }
    }
    return listing
  }

  /** Objects that are stored in the working tree are not used, because a command can delete them with the files. */
  #addSubmodule(root: string): void {
    const [gitDirectory] = resolveGitDirectories(root)
    if (!isInside(join(this.#gitDirectory, 'modules'), gitDirectory)) return
    this.alternates.push(join(gitDirectory, 'objects'))
    this.#addRepository(root, gitDirectory)
  }
}

/** Lists the tracked files, and the untracked files that git does not ignore. */
export const listUnignoredPaths = (root: string): Set<string> =>
  new Set(
    queryGit(['ls-files', '-z', '--cached', '--others', '--exclude-standard'], root)
      .split('\0')
      .map((name) => `${root}/${name}`),
  )

/** Yields the content of each of `objects` in order, or `undefined` for a missing one. */
export function* readObjects(
  root: string,
  alternates: string[],
  objects: { id: string; size: number }[],
): Generator<Buffer | undefined, undefined> {
  const env = { GIT_ALTERNATE_OBJECT_DIRECTORIES: alternates.map((path) => JSON.stringify(path)).join(':') }
  let batchIds: string[] = []
  let batchBytes = 0
  for (const [index, { id, size }] of objects.entries()) {
    batchIds.push(id)
    batchBytes += size
    if (batchBytes < MAX_BATCH_BYTES && index < objects.length - 1) continue
    yield* splitObjectBatch(runGit(['cat-file', '--batch'], root, env, `${batchIds.join('\n')}\n`))
    batchIds = []
    batchBytes = 0
  }
}
