// Finds the commands that a wrapper executes: `rm` in `sudo rm`, `xargs rm`, `find -exec rm` and `sh -c rm`.
// Only deny and ask rules match them, so if a wrapper's options are unknown, every possible parse is included.
import { basename } from 'node:path'

const UNLIMITED = Number.POSITIVE_INFINITY
const createWrapperEntries = (operandCount: number, names: string): [string, number][] =>
  names.split(/\s+/).map((name) => [name, operandCount])

/** Programs that execute a command from their arguments, with the number of operands that precede that command. */
const WRAPPER_OPERAND_COUNTS = new Map([
  ...createWrapperEntries(
    0,
    'sudo doas pkexec run0 env command builtin exec eval trap nohup nice ionice setsid stdbuf time',
  ),
  ...createWrapperEntries(
    0,
    'xargs watch entr busybox toybox coreutils unbuffer caffeinate arch chronic ifne fakeroot',
  ),
  ...createWrapperEntries(
    0,
    'strace ltrace valgrind unshare nsenter setpriv prlimit numactl firejail systemd-run rlwrap',
  ),
  ...createWrapperEntries(
    0,
    'sandbox-exec xvfb-run torsocks proxychains proxychains4 eatmydata watchexec npx bunx uvx',
  ),
  ...createWrapperEntries(0, 'cross-env dotenv pnpx nodemon chpst sshpass dbus-run-session gdb perf xcrun tini'),
  ...createWrapperEntries(0, 'sh bash dash ash zsh ksh mksh fish csh tcsh'),
  ...createWrapperEntries(
    1,
    'timeout flock chroot chrt taskset setarch su sg runuser gosu su-exec script ssh faketime',
  ),
  ...createWrapperEntries(UNLIMITED, 'parallel sem rush bwrap hyperfine concurrently nix-shell tmux screen'),
])

/** Programs that execute a command after a subcommand, as in `uv run` and `docker compose exec`. */
const SUBCOMMAND_PROGRAM =
  /^(git|docker|podman|kubectl|npm|pnpm|yarn|uv|poetry|pipenv|conda|bundle|direnv|mise|bun|pdm|hatch|pixi|rye|mamba|micromamba|rustup|asdf|pyenv|rbenv|lerna)$/
const EXEC_SUBCOMMAND = /^(run|exec|foreach)$/

/** By program, the options that are followed by a command, which extends to `;` or `{} +`. */
const EXEC_OPTIONS = new Map([
  ...['find', 'bfs'].map((name) => [name, /^-(exec|execdir|ok|okdir)$/] as const),
  ['git', /^(-x|--exec)$/],
  ...['fd', 'fdfind'].map((name) => [name, /^(-[a-zA-Z]*[xX]|--exec|--exec-batch)$/] as const),
])

/** Programs that append arguments to the command that they execute. */
const ARGUMENT_APPENDING_PROGRAM = /^(xargs|parallel|sem|rush|fd|fdfind)$/

/** A command, as an index range into the word list. */
export interface Invocation {
  start: number
  end: number
  hasAppendedArguments: boolean
}

export interface UnwrappedCommand {
  /** The first element is the outer command. */
  invocations: Invocation[]
  /** Strings that may be passed to a shell as a script. */
  scripts: string[]
}

/** Homebrew prefixes the names of GNU programs with `g`. */
const getProgramName = (word: string): string =>
  basename(word).replace(/^g(?=(xargs|find|timeout|env|nice|nohup)$)/, '')

/** Whether the arguments of `program` are text or file names, and never a command. */
export const takesOnlyData = (program: string): boolean =>
  /^(echo|printf|[ef]?grep|rg|man|which|type|whereis|tldr|cat|ls)$/.test(basename(program))

const isOption = (word: string): boolean => /^[-+]/.test(word)
const mayTakeValue = (word: string): boolean => isOption(word) && word !== '--' && !word.includes('=')
const isAssignment = (word: string): boolean => /^\w+=/.test(word)
const looksLikeScript = (word: string): boolean => /[\s;&|(`]/.test(word)

/** By convention, an unknown wrapper takes its command after `--`. These programs take other arguments there. */
const mayRunCommand = (program: string): boolean =>
  !takesOnlyData(program) && !/^(git|npm|pnpm|yarn|bun|cargo)$/.test(basename(program))

/** `npm run` is followed by the name of a package script, not of a program. */
const isScriptRunner = (program: string, subcommand: string): boolean =>
  subcommand === 'run' && /^(npm|pnpm|yarn|bun)$/.test(program)

export function unwrapCommand(words: string[]): UnwrappedCommand {
  const invocations: Invocation[] = []
  const scripts: string[] = []
  /** The number of following words, excluding options and their values, that may be a command name. */
  let remainingCandidateCount = 1
  let hasAppendedArguments = false
  let expectsSubcommand = false
  let execOption: RegExp | undefined
  /** The index of the first invocation that ends at the next `;` or `{} +`. */
  let execStartIndex: number | undefined

  function addInvocation(word: string, index: number): void {
    invocations.push({ start: index, end: words.length, hasAppendedArguments })
    if (index > 0 && looksLikeScript(word)) scripts.push(hasAppendedArguments ? `${word} {}` : word)
    const previousWord = words[index - 1] ?? ''
    if (!mayTakeValue(previousWord) || execOption?.test(previousWord)) remainingCandidateCount--
    const program = getProgramName(word)
    const operandCount = WRAPPER_OPERAND_COUNTS.get(program)
    if (operandCount !== undefined) remainingCandidateCount = Math.max(remainingCandidateCount, operandCount + 1)
    hasAppendedArguments ||= ARGUMENT_APPENDING_PROGRAM.test(program)
    expectsSubcommand ||= SUBCOMMAND_PROGRAM.test(program)
    execOption = EXEC_OPTIONS.get(program) ?? execOption
  }

  function startExec(): void {
    execStartIndex ??= invocations.length
    remainingCandidateCount = Math.max(remainingCandidateCount, 1)
  }

  function endExec(index: number): void {
    for (const invocation of invocations.slice(execStartIndex)) invocation.end = index
    execStartIndex = undefined
    remainingCandidateCount = 0
  }

  function readArgument(word: string, index: number): void {
    if (isOption(word)) {
      // An option with an attached script, as in `env -S'rm x'` and `su --command='rm x'`.
      if (looksLikeScript(word)) scripts.push(word.replace(/^(--[\w-]+=|-\w)/, ''))
    } else if (!isAssignment(word)) addInvocation(word, index)
    // The script in `sh -c 'X=1 rm x'` matches the assignment pattern.
    else if (looksLikeScript(word)) scripts.push(word)
  }

  for (const [index, word] of words.entries()) {
    const endsExec = word === ';' || (word === '+' && words[index - 1] === '{}')
    if (index === 0) addInvocation(word, index)
    else if (execStartIndex !== undefined && endsExec) endExec(index)
    else if (execOption?.test(word)) startExec()
    else if (expectsSubcommand && EXEC_SUBCOMMAND.test(word) && !isScriptRunner(words[index - 1] ?? '', word))
      remainingCandidateCount = UNLIMITED
    else if (remainingCandidateCount > 0) readArgument(word, index)
    else if (word === '--' && mayRunCommand(words[invocations.at(-1)?.start ?? 0] ?? '')) remainingCandidateCount = 1
  }

  // These programs concatenate their arguments and pass the result to a shell.
  const joiningInvocation = invocations.find(({ start }) =>
    /^(eval|watch|ssh)$/.test(getProgramName(words[start] ?? '')),
  )
  if (joiningInvocation) scripts.push(words.slice(joiningInvocation.start + 1, joiningInvocation.end).join(' '))
  return { invocations, scripts }
}
