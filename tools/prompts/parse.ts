// Splits a prompt into literal text and placeholders, in the syntaxes of chat, Claude Code, Codex and fabric.
import type { SavedPrompt } from 'pipechat/kit'
import { type ArgumentHint, parseArgumentHint } from './argument-hint.ts'
import { type PromptLine, splitLines } from './lines.ts'
import { type PositionalToken, selectPositionals } from './positionals.ts'

const TOKEN = new RegExp(
  [
    /\\(?<escaped>\$\{?(?:\d|[A-Za-z_]\w*))/,
    /(?<dollars>\$\$)/,
    /\$ARGUMENTS\[(?<index>\d{1,3})\]/,
    /\$(?<plain>\d|[A-Za-z_]\w*)/,
    /\$\{(?<braced>\d|[A-Z_]+)(?::-(?<fallback>[^}]{0,1000}))?\}/,
    /\{\{(?<variable>[\w-]+)\}\}/,
  ]
    .map(({ source }) => source)
    .join('|'),
  'g',
)

type PlaceholderKind =
  | { kind: 'all' | 'input' }
  | { kind: 'positional'; index: number; isNamed?: boolean }
  | { kind: 'variable'; name: string }

export type Placeholder = PlaceholderKind & {
  rawText: string
  lineNumber: number
  /** The default value, from `${1:-text}`. */
  fallback?: string
}

export interface Template {
  parts: (string | Placeholder)[]
  hint?: ArgumentHint
  /** Whether `$0` is the first argument, as in Claude Code. */
  isZeroBased: boolean
  /** The `$1` to `$9` that are not parameters. */
  literalPositionals: PositionalToken[]
}

export interface TemplateScope {
  /** The names for which `$NAME` and `{{NAME}}` have a value. */
  variableNames: ReadonlySet<string>
  /** The values of `${NAME}` that do not come from arguments. */
  constants: ReadonlyMap<string, string>
  /** Whether the file is a fabric pattern, in which code blocks also have placeholders. */
  isPattern: boolean
}

interface Token {
  match: RegExpExecArray
  groups: Partial<Record<'escaped' | 'dollars' | 'index' | 'plain' | 'braced' | 'fallback' | 'variable', string>>
  positional?: PositionalToken
}

function tokenizeLine(line: PromptLine): Token[] {
  return [...line.text.matchAll(TOKEN)].map((match) => {
    const { plain, braced, fallback } = match.groups ?? {}
    const digit = Number(plain ?? braced)
    const form = plain ? 'plain' : fallback === undefined ? 'braced' : 'default'
    const positional = digit >= 0 ? ({ digit, form, line, offset: match.index } as const) : undefined
    return { match, groups: match.groups ?? {}, positional }
  })
}

export function parseTemplate(prompt: SavedPrompt, { variableNames, constants, isPattern }: TemplateScope): Template {
  const { argumentHint, argumentNames = [] } = prompt
  const hint = argumentHint === undefined ? undefined : parseArgumentHint(argumentHint)
  const lines = splitLines(prompt).map((line) => ({ line, tokens: tokenizeLine(line) }))
  const allTokens = lines.flatMap(({ tokens }) => tokens)
  const positionalTokens = allTokens.flatMap(({ positional }) => positional ?? [])
  const { parameters, firstDigit } = selectPositionals(isPattern ? [] : positionalTokens, {
    hint,
    usesAllArguments: allTokens.some(({ groups }) => (groups.plain ?? groups.braced) === 'ARGUMENTS'),
    usesIndexes: allTokens.some(({ groups }) => groups.index),
  })
  const isVariable = (name = ''): boolean => variableNames.has(name) || hint?.named.has(name) === true
  const isCodexPrompt = allTokens.some(({ groups }) => isVariable(groups.plain))

  /** Returns a placeholder, replacement text, or `undefined` if the token is literal text. */
  function classifyToken({ match, groups, positional }: Token, line: PromptLine): PlaceholderKind | string | undefined {
    const { escaped, dollars, index, plain = '', braced = '', variable } = groups
    if (escaped) {
      const name = escaped.replace(/^\$\{?/, '')
      const isParameterName = /^(\d|ARGUMENTS)/.test(name) || argumentNames.includes(name) || isVariable(name)
      return isParameterName && !isPattern ? escaped : undefined
    }
    if (dollars) {
      const nextCharacter = line.text.charAt(match.index + dollars.length)
      const isCodeSyntax = line.block && !/[A-Z\d]/.test(nextCharacter)
      const escapesPositional = parameters.size > 0 && /\d/.test(nextCharacter)
      return escapesPositional || (isCodexPrompt && !isCodeSyntax) ? '$' : undefined
    }
    if (variable === 'input') return isPattern || !line.block ? { kind: 'input' } : undefined
    if (variable) return variableNames.has(variable) ? { kind: 'variable', name: variable } : undefined
    if (index) return { kind: 'positional', index: Number(index) }
    if (positional)
      return parameters.has(positional) ? { kind: 'positional', index: positional.digit - firstDigit } : undefined
    if (plain === 'ARGUMENTS' || braced === 'ARGUMENTS') return { kind: 'all' }
    if (!plain) return constants.get(braced)
    if (argumentNames.includes(plain)) return { kind: 'positional', index: argumentNames.indexOf(plain), isNamed: true }
    return isVariable(plain) ? { kind: 'variable', name: plain } : undefined
  }

  const parts: Template['parts'] = []
  for (const { line, tokens } of lines) {
    if (parts.length > 0) parts.push('\n')
    let offset = 0
    for (const token of tokens) {
      const part = classifyToken(token, line)
      if (part === undefined) continue
      const { 0: rawText, index } = token.match
      const source = { rawText, lineNumber: line.lineNumber, fallback: token.groups.fallback }
      parts.push(line.text.slice(offset, index), typeof part === 'string' ? part : { ...part, ...source })
      offset = index + rawText.length
    }
    parts.push(line.text.slice(offset))
  }
  const literalPositionals = positionalTokens.filter((token) => token.digit > 0 && !parameters.has(token))
  return { parts, hint, isZeroBased: firstDigit === 0, literalPositionals }
}

export const getPlaceholders = ({ parts }: Template): Placeholder[] => parts.filter((part) => typeof part !== 'string')
