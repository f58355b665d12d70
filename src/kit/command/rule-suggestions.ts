// Allow rules that an approval prompt suggests for a command line. Only the commands listed here get a suggestion.
import type { Access, Proposal } from '../../api/tool.ts'
import { findRoutineCommand, ROUTINE_COMMANDS, ROUTINE_SUFFIX } from '../../lib/access/routine-commands.ts'

const expandSubcommands = (program: string, subcommands: string): string[] =>
  subcommands.split(', ').map((subcommand) => `${program} ${subcommand}`)

/**
 * Allowed with any arguments, because they are read-only and print no file content. Excluded: `git diff` and `git log`
 * (`--output` writes to any path), `find` and `rg` (they execute programs), and `wc` and `du` (`--files0-from` prints
 * a file).
 */
const QUERY_COMMANDS = [
  ...'ls pwd stat df which whoami id uname nproc realpath readlink sleep'.split(' '),
  ...expandSubcommands('git', 'rev-parse, ls-files, ls-tree, describe, merge-base, show-ref, check-ignore'),
]

/** Project build and test commands. Options could select another project, so only arguments after `--` are allowed. */
const PROJECT_CHECK_COMMANDS = [
  ...['npm', 'pnpm', 'yarn'].flatMap((program) =>
    expandSubcommands(program, 'test, run test, run build, run lint, run typecheck'),
  ),
  'npm run check',
  ...expandSubcommands('cargo', 'build, check, test'),
]

/** Allowed with any arguments, but only for a call that is confined and has the `network` capability. */
const INSTALL_COMMANDS = [
  ...expandSubcommands('npm', 'install, i, ci'),
  ...['pnpm', 'yarn', 'bun'].flatMap((program) => expandSubcommands(program, 'install, add')),
  ...['pip', 'pip3', '.venv/bin/pip', 'python -m pip', 'python3 -m pip', 'uv pip'].map(
    (program) => `${program} install`,
  ),
  ...expandSubcommands('uv', 'add, sync, lock'),
  ...expandSubcommands('cargo', 'add, fetch'),
  ...expandSubcommands('go', 'get, mod download, mod tidy'),
]

/** Allowed verbatim when combined with a listed command. Other arguments could refer to a secret file. */
const AUXILIARY_COMMAND = /^(cd|head|tail|grep|cut|tr|wc|true)( [^*$]*)?$/

interface Suggestion {
  patterns: string[]
  /** The command, as the approval prompt names it. */
  label: string
  /** The arguments that `patterns` allow. Commands with the same scope share it in the prompt. */
  scope: string
  isAuxiliary?: boolean
}

function suggestForCommand(target: string, capability?: string): Suggestion | undefined {
  const routineCommand = findRoutineCommand(target) ?? ''
  const routineLabel = ROUTINE_COMMANDS.get(routineCommand)?.label
  if (routineLabel) return { patterns: [routineCommand + ROUTINE_SUFFIX], label: routineLabel, scope: '' }
  const openCommands = capability === 'network' ? [...QUERY_COMMANDS, ...INSTALL_COMMANDS] : QUERY_COMMANDS
  const openCommand = openCommands.find((prefix) => `${target} `.startsWith(`${prefix} `))
  if (openCommand) {
    const scope = INSTALL_COMMANDS.includes(openCommand)
      ? 'with any arguments and install scripts'
      : 'with any arguments'
    return { patterns: [`${openCommand}:*`], label: openCommand, scope }
  }
  const checkCommand = PROJECT_CHECK_COMMANDS.find((prefix) => target === prefix || target.startsWith(`${prefix} -- `))
  if (checkCommand)
    return {
      patterns: [checkCommand, `${checkCommand} -- *`],
      label: checkCommand,
      scope: 'with any arguments after --',
    }
  return AUXILIARY_COMMAND.test(target)
    ? { patterns: [target], label: target, scope: '', isAuxiliary: true }
    : undefined
}

function formatLabel(suggestions: Suggestion[]): string {
  const groups = Map.groupBy(suggestions, ({ scope, label }) => scope || label).values()
  const formatGroup = (group: Suggestion[]): string =>
    `${[...new Set(group.map(({ label }) => label))].join(', ')} ${group[0]?.scope}`.trimEnd()
  return groups.map(formatGroup).toArray().join('; ')
}

export function suggestAllowRules(toolName: string, { targets = [], exact, capability }: Access): Proposal['wider'] {
  if (exact) return undefined
  const suggestions = targets.map((target) => suggestForCommand(target, capability))
  if (!suggestions.every((suggestion) => suggestion !== undefined)) return undefined
  if (suggestions.every(({ isAuxiliary }) => isAuxiliary)) return undefined
  const orderedSuggestions = suggestions.toSorted((a, b) => Number(a.isAuxiliary ?? 0) - Number(b.isAuxiliary ?? 0))
  const patterns = new Set(orderedSuggestions.flatMap((suggestion) => suggestion.patterns))
  return {
    label: formatLabel(orderedSuggestions) + (capability ? `, with ${capability} access` : ''),
    rules: [...patterns].map((pattern) => `${toolName}(${capability ? `${capability}:` : ''}${pattern})`),
  }
}
