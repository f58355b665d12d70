// Parses argv into flags and prompt words. A prompt may be unquoted, so none of its words may silently act as a flag.
// citty's parser is not used, because it accepts unknown flags and retains only the last value of a repeated flag.
import { existsSync } from 'node:fs'
import { basename, dirname, extname } from 'node:path'
import { isSecretPath } from '../lib/access/secret-files.ts'
import { createUsageError, findClosestMatch, formatSuggestion } from '../lib/errors.ts'
import { userPath } from '../lib/files/app-paths.ts'
import { FLAG_ENTRIES, type Flag, type FlagName, type Flags, validateFlags } from './flags.ts'

export interface CommandLine {
  flags: Flags
  words: string[]
  /** Whether `words[0]` is a slash command and the remaining words are its arguments. */
  isCommand: boolean
  /** The options after the command name, before any `--`. An unknown one is also in `words`. */
  commandOptions: { name: string; isKnown: boolean }[]
  /** The `-f` values that probably came from shell glob expansion, so the user may not have reviewed them. */
  globbedPaths: string[]
  /** Warnings about ambiguous arguments. */
  warnings: string[]
}

interface ParsedFlag {
  name: FlagName
  flag: Flag
  /** The flag name as it appears in argv, such as `-m`. */
  rawName: string
  value?: string
}

/** One argv element. The kind is `unknown` if it starts with a dash but contains an unknown flag. */
type ArgumentToken =
  | { kind: 'word' | 'unknown' | 'terminator'; text: string }
  | { kind: 'flags'; text: string; parsedFlags: ParsedFlag[]; files?: string[] }

const AMBIGUOUS_FLAG_HINT =
  'Move it before the prompt to use it as a flag, or put -- before the prompt to use it as text.'
// Excludes negative numbers and text with spaces, which are prompt words even if they start with a dash.
const FLAG_PATTERN = /^-(?!$|\.?\d|[^=\s]*\s)/

/** The start of a log line or a stack trace, such as `/entrypoint.sh:` or `/app.js:12`. */
const FILE_LOCATION = /\.\w{1,10}:[\d:]{0,20}$/

/** Whether `word` may be a command. A word such as `/*`, `//`, `/etc/` or `/app.js:12` is always text. */
export const looksLikeCommand = (word: string): boolean =>
  word.startsWith('/') && /^\/[\p{L}\p{N}_-](.*[^/])?$/u.test(word) && !FILE_LOCATION.test(word)

/** Decides whether the first word is a command, given whether other words follow and the value of -C. */
export type CommandPredicate = (word: string, hasArguments: boolean, workspace?: string) => Promise<boolean>

function parseLongFlag(text: string): ParsedFlag[] | undefined {
  const [, rawName = '', value] = /^([^=]*)(?:=(.*))?$/s.exec(text) ?? []
  const flagEntry = FLAG_ENTRIES.find(([name]) => rawName === `--${name}`)
  return flagEntry && [{ name: flagEntry[0], flag: flagEntry[1], rawName, value }]
}

/** Parses `-yq`, `-mlocal` or `-m=local`. Returns undefined if a letter is not a known flag. */
function parseShortFlags(text: string): ParsedFlag[] | undefined {
  const parsedFlags: ParsedFlag[] = []
  for (const [index, letter] of [...text.slice(1)].entries()) {
    const [name, flag] = FLAG_ENTRIES.find(([, { short }]) => short === letter) ?? []
    if (!name || !flag) return undefined
    const remainder = text.slice(index + 2)
    parsedFlags.push({
      name,
      flag,
      rawName: `-${letter}`,
      value: flag.value && remainder ? remainder.replace(/^=/, '') : undefined,
    })
    if (flag.value) break
  }
  return parsedFlags
}

/** The shell expands "-f src/*" to one value and several arguments. Returns the `nextArguments` that are paths. */
function findGlobbedPaths(flagValue: string, nextArguments: string[]): string[] {
  const isExistingPath = (word: string): boolean =>
    word !== flagValue && word.length < 4096 && !word.startsWith('-') && existsSync(word) && basename(word) !== '.'
  const endIndex = nextArguments.findIndex((word) => !isExistingPath(word))
  const existingPaths = nextArguments.slice(0, endIndex < 0 ? undefined : endIndex)
  // A name without a directory or extension, such as "test", counts as a path only if another path follows it.
  const lastPathIndex = existingPaths.findLastIndex((word) => extname(word) || dirname(word) !== '.')
  return existsSync(flagValue) ? existingPaths.slice(0, lastPathIndex + 1) : []
}

function tokenizeArguments(argv: string[]): ArgumentToken[] {
  const tokens: ArgumentToken[] = []
  const remainingArguments = argv.toReversed()
  for (let text = remainingArguments.pop(); text !== undefined; text = remainingArguments.pop()) {
    if (text === '--')
      return [...tokens, { kind: 'terminator', text }, ...remainingArguments.reverse().map(toWordToken)]
    const parsedFlags = FLAG_PATTERN.test(text)
      ? text.startsWith('--')
        ? parseLongFlag(text)
        : parseShortFlags(text)
      : undefined
    const lastFlag = parsedFlags?.at(-1)
    if (!parsedFlags || !lastFlag) {
      tokens.push({ kind: FLAG_PATTERN.test(text) ? 'unknown' : 'word', text })
      continue
    }
    const consumesNextArgument =
      lastFlag.flag.value &&
      lastFlag.value === undefined &&
      !/^--?[a-z][^\s]*$/i.test(remainingArguments.at(-1) ?? '-x')
    if (consumesNextArgument) lastFlag.value = remainingArguments.pop()
    const files =
      lastFlag.name === 'file' && lastFlag.value
        ? findGlobbedPaths(lastFlag.value, remainingArguments.toReversed())
        : []
    remainingArguments.length -= files.length
    tokens.push({ kind: 'flags', text, parsedFlags, files })
  }
  return tokens
}

const toWordToken = (text: string): ArgumentToken => ({ kind: 'word', text })

function validateFlagValue({ name, flag, rawName, value }: ParsedFlag): void {
  if (!flag.value && value !== undefined)
    throw createUsageError(`${rawName} takes no value. Remove the "=" and the text after it.`)
  if (flag.value && value === undefined) throw createUsageError(`${rawName} requires a value: ${rawName} ${flag.value}`)
  if (value?.trim() === '' && name !== 'system')
    throw createUsageError(
      `${rawName} received an empty value. Expected ${flag.value}. Check for an unset shell variable.`,
    )
}

const getLongFlagNames = (): string[] => FLAG_ENTRIES.map(([name]) => `--${name}`)

export async function createUnknownFlagError(text: string): Promise<Error> {
  const [rawName = ''] = text.split('=')
  const hint = await formatSuggestion(rawName, getLongFlagNames())
  return createUsageError(
    `Unknown flag ${rawName}.${hint} See chat --help. To use it as text, put -- before the prompt.`,
  )
}

/**
 * Returns a warning for a flag after an unquoted prompt, where it may be intended as text. Throws if the flag would
 * approve tool calls or attach a secret file.
 */
function checkTrailingFlag({ name, rawName, value }: ParsedFlag, files: string[] = []): string {
  const isSecret = name === 'file' && [value ?? '', ...files].some((path) => isSecretPath(userPath(path)))
  if (name === 'yes' || name === 'allow' || name === 'auto' || isSecret) {
    throw createUsageError(
      `${rawName} follows an unquoted prompt and would ${isSecret ? 'attach a secret file' : 'approve tool calls'}. ${AMBIGUOUS_FLAG_HINT}`,
    )
  }
  const flagText = value === undefined ? rawName : `${rawName} ${value}`
  return `${flagText} at the end of the prompt was parsed as a flag. To use it as text, put -- before the prompt.`
}

const findWorkspace = (tokens: ArgumentToken[]): string | undefined =>
  tokens
    .flatMap((token) => (token.kind === 'flags' ? token.parsedFlags : []))
    .findLast(({ name }) => name === 'workspace')?.value

export async function parseCommandLine(argv: string[], isCommandWord: CommandPredicate): Promise<CommandLine> {
  const tokens = tokenizeArguments(argv)
  const firstWordIndex = tokens.findIndex(({ kind }) => kind === 'word')
  const lastWordIndex = tokens.findLastIndex(({ kind }) => kind === 'word')
  const isLiteral = tokens[firstWordIndex - 1]?.kind === 'terminator'
  const [commandName = '', ...otherWords] = tokens[firstWordIndex]?.text.trim().split(/\s/) ?? []
  const hasArguments = otherWords.length > 0 || firstWordIndex < lastWordIndex
  const isCommand =
    !isLiteral &&
    looksLikeCommand(commandName) &&
    (await isCommandWord(commandName, hasArguments, findWorkspace(tokens)))
  const isUnquoted = !isCommand && firstWordIndex < lastWordIndex

  const flags: Record<string, string | string[] | boolean> = {}
  const commandLine: CommandLine = { flags, words: [], isCommand, commandOptions: [], globbedPaths: [], warnings: [] }
  for (const [index, token] of tokens.entries()) {
    const isAfterFirstWord = isUnquoted && index > firstWordIndex
    const isBetweenWords = isAfterFirstWord && index < lastWordIndex
    if (isCommand && index > firstWordIndex && (token.kind === 'flags' || token.kind === 'unknown')) {
      commandLine.commandOptions.push({ name: token.text.replace(/=.*/s, ''), isKnown: token.kind === 'flags' })
      // Whether the command accepts it is known only after the tool files load.
      if (token.kind === 'unknown') {
        commandLine.words.push(token.text)
        continue
      }
    }
    if (token.kind !== 'flags') {
      const isMisspelledFlag =
        token.kind === 'unknown' && !isBetweenWords && (await findClosestMatch(token.text, getLongFlagNames()))
      if (token.kind === 'unknown' && (!isAfterFirstWord || isMisspelledFlag))
        throw await createUnknownFlagError(token.text)
      if (token.kind !== 'terminator' || isAfterFirstWord) commandLine.words.push(token.text)
      continue
    }
    // Options of other programs, such as find's -name and -type, parse as short flags with an attached value.
    const hasAttachedWord =
      /^-[a-z]{3,}$/.test(token.text) && token.text.endsWith(token.parsedFlags.at(-1)?.value ?? '-')
    if (isBetweenWords && hasAttachedWord && !token.files?.length) {
      commandLine.words.push(token.text)
      continue
    }
    if (isBetweenWords)
      throw createUsageError(`${token.text} is ambiguous inside an unquoted prompt. ${AMBIGUOUS_FLAG_HINT}`)
    for (const parsedFlag of token.parsedFlags) {
      validateFlagValue(parsedFlag)
      if (isAfterFirstWord) commandLine.warnings.push(checkTrailingFlag(parsedFlag, token.files))
      const { name, flag, value } = parsedFlag
      flags[name] = flag.repeatable ? [...((flags[name] as string[]) ?? []), value as string] : (value ?? true)
    }
    if (token.files?.length) {
      const files = flags.file as string[]
      commandLine.globbedPaths.push(...files.slice(-1), ...token.files)
      files.push(...token.files)
    }
  }
  validateFlags(flags)
  if (commandLine.words.some((word) => word.includes('\ufffd'))) {
    commandLine.warnings.push(
      'The prompt contains U+FFFD, the replacement character for invalid UTF-8. Check your locale.',
    )
  }
  return commandLine
}
