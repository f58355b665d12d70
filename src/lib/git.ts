// What the secret scan, the snapshots and the searches share to inspect a repository.
import { join, resolve } from 'node:path'
import { attempt } from './errors.ts'
import { readSmallFile } from './files/read.ts'

export const SUBMODULE_MODE = '160000'

/** Returns the arguments and the environment with which git executes no configured program and fetches no object. */
export function prepareGitCommand(args: string[]): { args: string[]; env: NodeJS.ProcessEnv } {
  // A process started by a git hook inherits variables that select another repository or index.
  const variables = Object.entries(process.env).filter(([name]) => !/^GIT_(?!CONFIG_)/.test(name))
  const overrides = { GIT_NO_LAZY_FETCH: '1', GIT_NO_REPLACE_OBJECTS: '1', GIT_ALLOW_PROTOCOL: '' }
  return { args: ['-c', 'core.fsmonitor=false', ...args], env: { ...Object.fromEntries(variables), ...overrides } }
}

const readPointerFile = (path: string): string => attempt(() => readSmallFile(path, 1).text) ?? ''

/** Returns the git directory of the working tree `root` and the common directory, which differ in a linked worktree. */
export function resolveGitDirectories(root: string): [gitDirectory: string, commonDirectory: string] {
  const [, linkedPath = '.git'] = /^gitdir: (.+)/.exec(readPointerFile(join(root, '.git'))) ?? []
  const gitDirectory = resolve(root, linkedPath)
  return [gitDirectory, resolve(gitDirectory, readPointerFile(join(gitDirectory, 'commondir')).trim())]
}

/** Yields each object in the `output` of `git cat-file --batch`, or `undefined` for a missing one. */
export function* splitObjectBatch(output: Buffer): Generator<Buffer | undefined, undefined> {
  for (let offset = 0; offset < output.length;) {
    const contentStart = output.indexOf('\n', offset) + 1
    const length = output.toString('latin1', offset, contentStart).split(' ')[2]
    offset = length === undefined ? contentStart : contentStart + Number(length) + 1
    yield length === undefined ? undefined : output.subarray(contentStart, offset - 1)
  }
}
