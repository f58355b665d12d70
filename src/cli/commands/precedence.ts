// Decides which command gets a name that several define.
import { existsSync } from 'node:fs'
import { join } from 'node:path'
import type { Config } from '../../config/config.ts'
import { paths } from '../../lib/files/app-paths.ts'
import { isInside } from '../../lib/files/paths.ts'
import { isBundled } from '../../toolbox/toolbox.ts'
import { type AppCommand, findCommand } from './command.ts'

/** In ascending order of precedence. */
const ORIGINS = ['package', 'bundled', 'user', 'project'] as const
type Origin = (typeof ORIGINS)[number]

export interface ToolFileCommand extends AppCommand {
  source: string
  /** The tool file that exports the command. Unlike `source`, the file cannot choose this value. */
  moduleFile: string
  /** The name of the `CommandList` that generated the command. */
  listName?: string
}

export interface CommandConflict {
  shadowed: ToolFileCommand
  /** Describes what has the name, such as "a built-in command". */
  winner: string
}

export interface ResolvedCommands {
  commands: AppCommand[]
  conflicts: CommandConflict[]
}

const userToolDirectory = join(paths.config, 'tools')

export const hasUserToolDirectory = (): boolean => existsSync(userToolDirectory)

function findOrigin(path: string, { project }: Config): Origin | undefined {
  if (isInside(paths.packages, path)) return 'package'
  if (project && isInside(project, path)) return 'project'
  if (isInside(paths.config, path)) return 'user'
  return isInside(paths.packageRoot, path) ? 'bundled' : undefined
}

function getOriginRank({ source, moduleFile }: ToolFileCommand, config: Config): number {
  return ORIGINS.indexOf(findOrigin(source, config) ?? findOrigin(moduleFile, config) ?? 'package')
}

const canReplaceBuiltIn = ({ yields, moduleFile }: ToolFileCommand): boolean =>
  !yields && isInside(userToolDirectory, moduleFile)

/**
 * Only a tool file in the user's config directory can take the name of a built-in command. Any other name goes to the
 * highest of ORIGINS, and within one origin to the first definition. A command that `yields` ranks below every command
 * that does not.
 */
export function resolveCommands(
  builtIns: AppCommand[],
  candidates: ToolFileCommand[],
  config: Config,
): ResolvedCommands {
  const compareYields = (a: AppCommand, b: AppCommand): number => Number(Boolean(a.yields)) - Number(Boolean(b.yields))
  const compareOrigins = (a: ToolFileCommand, b: ToolFileCommand): number =>
    getOriginRank(b, config) - getOriginRank(a, config)

  const owners = new Map<string, ToolFileCommand>()
  const conflicts: CommandConflict[] = []

  /** Returns whether `candidate` gets `name`. */
  function claimName(candidate: ToolFileCommand, name: string): boolean {
    const word = `/${name}`
    const owner = owners.get(name.toLowerCase())
    const reject = (winner: string): false => {
      if (name === candidate.command && !isBundled(candidate)) conflicts.push({ shadowed: candidate, winner })
      return false
    }
    if (!canReplaceBuiltIn(candidate) && findCommand(builtIns, word)) return reject('a built-in command')
    if (owner && isBundled(owner)) return reject('a bundled command')
    if (owner) {
      // Overriding a command from a lower origin is deliberate, and is not reported.
      const isOverride = compareYields(owner, candidate) === 0 && compareOrigins(owner, candidate) < 0
      return isOverride ? false : reject(`defined in ${owner.source}`)
    }
    owners.set(name.toLowerCase(), candidate)
    return true
  }

  for (const candidate of candidates.toSorted((a, b) => compareYields(a, b) || compareOrigins(a, b))) {
    if (claimName(candidate, candidate.command) && candidate.alias) claimName(candidate, candidate.alias)
  }

  const ownsName = (command: AppCommand, name: string): boolean =>
    (owners.get(name.toLowerCase()) ?? findCommand(builtIns, `/${name}`)) === command
  const commands = [...builtIns, ...candidates]
    .filter((command) => ownsName(command, command.command))
    .map((command) => (command.alias && !ownsName(command, command.alias) ? { ...command, alias: undefined } : command))
  return { commands, conflicts }
}
