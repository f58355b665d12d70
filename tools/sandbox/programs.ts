// Locates the host programs that the sandbox tool executes.
import { accessSync, constants } from 'node:fs'
import { isAbsolute, join } from 'node:path'
import { attempt } from 'pipechat/kit'

const DEFAULT_PATH_DIRECTORIES = ['/usr/bin', '/bin']

export const getPathEntries = (): string[] => process.env.PATH?.split(':') ?? DEFAULT_PATH_DIRECTORIES

const isExecutable = (path: string): boolean => attempt(() => accessSync(path, constants.X_OK) ?? true) ?? false

/** Relative PATH entries are skipped, because they would resolve to programs in the workspace. */
export const getPathCandidates = (name: string): string[] =>
  getPathEntries()
    .filter(isAbsolute)
    .map((directory) => join(directory, name))

export const findOnPath = (name: string): string | undefined => getPathCandidates(name).find(isExecutable)

export function resolveSystemProgram(name: string): string {
  const program =
    DEFAULT_PATH_DIRECTORIES.map((directory) => join(directory, name)).find(isExecutable) ?? findOnPath(name)
  if (!program) throw new Error(`${name} is not installed`)
  return program
}
