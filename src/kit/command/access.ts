// Builds the `Access` of a shell command line for the permission rules.
import { basename } from 'node:path'
import type { AndOr, Command, Pipeline, SyntaxNode, Word } from 'unbash'
import type { Access } from '../../api/tool.ts'
import { formatWordList } from '../../lib/access/word-list.ts'
import { type Invocation, takesOnlyData, unwrapCommand } from './wrappers.ts'

/** Node types with no effect beyond running their commands. Any other type sets `exact` on the command line. */
const SIMPLE_NODE_TYPES = new Set([
  ...['Statement', 'AndOr', 'Pipeline', 'Negation', 'Time', 'Subshell', 'BraceGroup', 'CompoundList', 'Redirected'],
  ...['If', 'Elif', 'While', 'FileDescriptor', 'Word', 'Literal', 'SingleQuoted', 'DoubleQuoted', 'AnsiCQuoted'],
  ...['Glob', 'BraceExpansion', 'SimpleExpansion'],
])

/** Builtins that evaluate a string as code, or change the meaning of later commands. */
const SHELL_MUTATING_BUILTINS = new Set([
  ...['eval', 'source', '.', 'exec', 'trap', 'alias', 'hash', 'enable', 'shopt', 'builtin', 'compgen', 'getopts'],
  ...['export', 'declare', 'typeset', 'local', 'readonly', 'unset', 'let', 'read', 'mapfile', 'readarray'],
])
/** Builtin options that take a variable name, whose array subscript can contain a command substitution. */
const VARIABLE_NAME_OPTIONS = new Map([
  ['printf', /^-v/],
  ['test', /^-v$/],
  ['[', /^-v$/],
  ['wait', /^-\w*p/],
])

/** A shell without a script argument executes its stdin, such as a pipe or here-document in the same command line. */
const SHELL_ON_STDIN =
  /^((ba|da|a|z|k)?sh|source|\.)( -\w{0,9}s\w{0,9}( .*)?|( -[\w-]*)*( \w*pipefail| \/dev\/stdin| <\(.*)?)$/s
/** Maximum nesting depth to which scripts passed to a shell are parsed. */
const MAX_SCRIPT_DEPTH = 4
/** Total length limit for the aliases of one command, since each of its words may start an alias. */
const MAX_TOTAL_ALIAS_LENGTH = 4_000_000
const MIN_ALIAS_LENGTH = 100
/** Maximum number of words after a program name that are searched for its subcommand. */
const MAX_GLOBAL_OPTION_WORDS = 32
/** Maximum number of consecutive commands in an alias, for a rule such as `curl * | sh`. */
const MAX_SEQUENCE_LENGTH = 4

export async function getCommandAccess(commandLine: string): Promise<Access> {
  const { parse, forEachChild } = await import('unbash')
  const targets: string[] = []
  const aliases = new Set([commandLine])
  const visitedScripts = new Set<string>()
  let requiresExactRule = false

  /** `depth` is the nesting level of scripts passed to a shell as strings. Nested scripts add only aliases. */
  function visitNode(node: SyntaxNode, source: string, depth: number): void {
    if (depth === 0 && !isSimpleNode(node)) requiresExactRule = true
    if (node.type === 'Script' && node.errors?.length) addSuffixAliases(aliases, source)
    if (node.type === 'Pipeline' || node.type === 'AndOr') addSequenceAliases(aliases, node, source)
    if (node.type === 'Command' && node.name) {
      aliases.add(source.slice(node.pos, node.end))
      const rawCommand = [node.name, ...node.args].map(({ text }) => text).join(' ')
      if (depth === 0) targets.push(rawCommand)
      aliases.add(rawCommand)
      const words = getUnquotedWords(node)
      const { invocations, scripts } = unwrapCommand(words)
      addAliases(aliases, words, invocations)
      if (!invocations.some(({ start }) => takesOnlyData(words[start] ?? ''))) aliases.add(formatWordList(words))
      for (const script of scripts) visitScript(script, depth + 1)
    }
    forEachChild(node, (child) => visitNode(child, source, depth))
  }

  function visitScript(script: string, depth: number): void {
    if (visitedScripts.has(script)) return
    visitedScripts.add(script)
    if (depth <= MAX_SCRIPT_DEPTH) visitNode(parse(script), script, depth)
    else addSuffixAliases(aliases, script)
  }

  try {
    visitNode(parse(commandLine), commandLine, 0)
  } catch {
    // The nesting is too deep to parse.
    requiresExactRule = true
    addSuffixAliases(aliases, commandLine)
  }
  if (aliases.values().some((alias) => SHELL_ON_STDIN.test(alias))) addSuffixAliases(aliases, commandLine)
  requiresExactRule ||= targets.length === 0
  return { targets: requiresExactRule ? [commandLine] : targets, aliases: [...aliases], exact: requiresExactRule }
}

/** Adds each run of consecutive commands in a pipeline or list, with normalized spaces around the operators. */
function addSequenceAliases(aliases: Set<string>, { commands, operators }: Pipeline | AndOr, source: string): void {
  const texts = commands.map(({ pos, end }) => source.slice(pos, end))
  for (const [start, firstText] of texts.entries()) {
    let alias = firstText
    for (let index = start + 1; index < Math.min(texts.length, start + MAX_SEQUENCE_LENGTH); index++) {
      alias += ` ${operators[index - 1]} ${texts[index]}`
      aliases.add(alias)
    }
  }
}

/** Returns the indexes of the words that may be the subcommand after options, as `push` is in `git -C dir push`. */
function findSubcommandIndexes(words: string[], { start, end }: Invocation): number[] {
  const isOptionAt = (index: number): boolean => /^[-+]/.test(words[index] ?? '')
  if (!isOptionAt(start + 1) || takesOnlyData(words[start] ?? '')) return []
  const indexes: number[] = []
  for (let index = start + 2; index < Math.min(end, start + MAX_GLOBAL_OPTION_WORDS); index++) {
    if (isOptionAt(index)) continue
    indexes.push(index)
    if (!isOptionAt(index - 1) || words[index - 1]?.includes('=')) break
  }
  return indexes
}

/** Adds aliases for each invocation: with the program path as written, with its basename, and without global options. */
function addAliases(aliases: Set<string>, words: string[], invocations: Invocation[]): void {
  const text = words.join(' ')
  const offsets = [0]
  for (const word of words) offsets.push((offsets.at(-1) ?? 0) + word.length + 1)
  const maxLength = Math.max(MIN_ALIAS_LENGTH, MAX_TOTAL_ALIAS_LENGTH / invocations.length)
  for (const invocation of invocations) {
    const { start, end, hasAppendedArguments } = invocation
    const name = words[start] ?? ''
    const allArguments = text.slice((offsets[start] ?? 0) + name.length, (offsets[end] ?? 0) - 1)
    const args = start === 0 ? allArguments : allArguments.slice(0, maxLength)
    for (const program of [name, basename(name)]) {
      aliases.add(program + args)
      if (hasAppendedArguments) aliases.add(`${program}${args} {}`)
    }
    for (const index of findSubcommandIndexes(words, invocation))
      aliases.add(`${basename(name)} ${text.slice(offsets[index], (offsets[end] ?? 0) - 1).slice(0, maxLength)}`)
  }
}

/** Fallback for `text` that cannot be parsed: treats every word as the start of a command. */
function addSuffixAliases(aliases: Set<string>, text: string): void {
  const unquotedText = text.replaceAll('\\n', '\n').replace(/['"\\]/g, '')
  for (const segment of unquotedText.split(/[\n;&|()`<>]/)) {
    const words = segment.split(/\s+/).filter(Boolean)
    const invocations = words.map((_, start) => ({ start, end: words.length, hasAppendedArguments: true }))
    addAliases(aliases, words, invocations)
  }
}

const getUnquotedWords = ({ name, args }: Command): string[] => [
  name?.value ?? '',
  ...args.map((arg) => (arg.type === 'Word' ? arg.value : arg.text)),
]

/** Whether a word is free of expansions, so that its value does not depend on variables or files. */
const isLiteralWord = ({ parts = [] }: Word): boolean =>
  parts
    .flatMap((segment): readonly SyntaxNode[] => (segment.type === 'DoubleQuoted' ? segment.parts : [segment]))
    .every(({ type }) => type === 'Literal' || type === 'SingleQuoted' || type === 'AnsiCQuoted')

function isSimpleNode(node: SyntaxNode): boolean {
  switch (node.type) {
    case 'Script':
      return !node.errors?.length
    case 'Command':
      return isSimpleCommand(node)
    case 'ParameterExpansion':
      return !node.prefix && !node.index && !node.operation
    case 'Redirect': {
      const target = node.target?.text ?? ''
      const duplicatesDescriptor = (node.operator === '>&' || node.operator === '<&') && /^(\d|-)$/.test(target)
      return duplicatesDescriptor || /^\/dev\/(null|stdout|stderr)$/.test(node.target?.value ?? '')
    }
    default:
      return SIMPLE_NODE_TYPES.has(node.type)
  }
}

function isSimpleCommand(command: Command): boolean {
  if (!command.name || !isLiteralWord(command.name)) return false
  // `command NAME` runs a builtin too, while `command -v NAME` only looks it up.
  const words = getUnquotedWords(command)
  const [name = '', ...args] = words.slice(words.findIndex((word) => !/^(command|-p|--)$/.test(word)))
  const optionPattern = VARIABLE_NAME_OPTIONS.get(name)
  if (!optionPattern) return !SHELL_MUTATING_BUILTINS.has(name)
  // An expansion could produce the option. `printf` accepts it only as the first argument.
  const candidates = name === 'printf' ? command.args.slice(0, words.length - args.length) : command.args
  return candidates.every((arg) => arg.type === 'Word' && isLiteralWord(arg) && !optionPattern.test(arg.value))
}
