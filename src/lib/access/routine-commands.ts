// The meaning of a rule such as `bash(git commit:routine)`. A wildcard cannot express it: `git commit -m *` would also
// match `--amend`, and `git status *` would match `-vv`, which prints a diff.
import { isSecretPath } from './secret-files.ts'

export const ROUTINE_SUFFIX = ':routine'

interface RoutineCommand {
  /** Options that print no file content, discard nothing and bypass no check. */
  options: RegExp
  /** Options whose value is the next word. */
  valueOptions?: RegExp
  /** Describes the permitted calls in the approval prompt. */
  label: string
}

export const ROUTINE_COMMANDS = new Map<string, RoutineCommand>([
  [
    'git status',
    {
      options:
        /^(-[sbz]+|-[sb]*u(no|normal|all)?|--(short|long|branch|show-stash|porcelain|untracked-files|ignored|ignore-submodules|(no-)?(renames|ahead-behind))(=\w+)?)$/,
      label: 'git status without a diff',
    },
  ],
  [
    'git add',
    {
      options: /^(-[AuNnv]+|--(all|update|intent-to-add|dry-run|verbose))$/,
      label: 'git add without --force or --patch',
    },
  ],
  [
    'git commit',
    {
      options: /^(-[aqs]+|-[aqs]*m.+|--message=.*|--(all|quiet|signoff|allow-empty))$/s,
      valueOptions: /^(-[aqs]*m|--message)$/,
      label: 'git commit -m, which runs hooks, without --amend or --no-verify',
    },
  ],
])

/** Literal text, a quoted string without expansions, a separator, or any other character. */
const TOKEN_PATTERN = /([\p{L}\p{N}_@%+=:,./*-]+)|'([^']*)'|"([^"$`\\]*)"|( )|./gsu

/** Returns the unquoted words of `command`, or `undefined` if an expansion could produce an option. */
function splitLiteralWords(command: string): string[] | undefined {
  const words: string[] = []
  let word = ''
  for (const [, literal, singleQuoted, doubleQuoted, separator] of `${command} `.matchAll(TOKEN_PATTERN)) {
    const text = literal ?? singleQuoted ?? doubleQuoted
    if (!separator && (text === undefined || (literal?.includes('*') && /^[-*]/.test(word || literal))))
      return undefined
    if (separator) words.push(word)
    word = separator ? '' : word + text
  }
  return words
}

/** Returns the key in `ROUTINE_COMMANDS` of the simple command `command`, if all of its arguments are permitted. */
export function findRoutineCommand(command: string): string | undefined {
  const [program, subcommand, ...args] = splitLiteralWords(command) ?? []
  const name = `${program} ${subcommand}`
  const { options, valueOptions } = ROUTINE_COMMANDS.get(name) ?? {}
  if (!options || !command.startsWith(name)) return undefined
  for (let index = 0; index < args.length; index++) {
    const arg = args[index] ?? ''
    if (valueOptions?.test(arg)) index++
    else if (arg.startsWith('-') ? arg !== '--' && !options.test(arg) : isSecretPath(arg)) return undefined
  }
  return name
}
