// Decides which `$0` to `$9` are parameters. The same syntax occurs in prices, SQL, awk and shell scripts.
import type { ArgumentHint } from './argument-hint.ts'
import type { PromptLine } from './lines.ts'

/** What follows the first digit of a price: `$10`, `$1.50`, `$2M`, `$3 million`, `$5/month` or `$1-$5`. */
const PRICE_SUFFIX =
  /^([.,]?\d|([kKmMB]|MM|bn)\b(?!\.\w)|\+(?!\S)| (thousand|[mbt]r?illion|USD|dollars?)\b|(\/| per | an? )(mo|month|yr|year|hr|hour|day|week|user|seat|GB)\b(?![/.]\w)|[-–]\$?\d+(\d|[.,]\d|[kKM]\b))/
const PRICE_KEYWORD = /\b(costs?|budget|price[ds]?|pa(y|id)|spen[dt]|fee|free|worth|revenue|dollars?)\b|\$\d[.,]?\d/i
/** A program in which `$1` is a field or a capture group. */
const PROGRAM_NAME = /\b(?:[gm]?awk|sed|perl)\s|\.replace(?:All)?\(/g
/** The start of a code span, up to a bind parameter of SQL. */
const SQL_PREFIX = /`[^`]*\b(WHERE [^`]*[=<>] ?|VALUES ?\([^`)]*)$/
const MAX_CONTEXT_LENGTH = 300

export interface PositionalToken {
  digit: number
  /** `plain` is `$1`, `braced` is `${1}`, and `default` is `${1:-text}`. */
  form: 'plain' | 'braced' | 'default'
  line: PromptLine
  /** The offset of the token in the line. */
  offset: number
}

export interface PositionalContext {
  hint?: ArgumentHint
  usesAllArguments: boolean
  /** Whether the prompt has `$ARGUMENTS[N]`, which counts from 0. */
  usesIndexes: boolean
}

const getPrecedingText = ({ line, offset }: PositionalToken): string =>
  line.text.slice(Math.max(0, offset - MAX_CONTEXT_LENGTH), offset)

/** Whether the token is in a single-quoted argument of awk, sed or Perl, or in a call of `replace`. */
function isInQuotedProgram(token: PositionalToken): boolean {
  const precedingText = getPrecedingText(token)
  const program = [...precedingText.matchAll(PROGRAM_NAME)].at(-1)
  if (!program) return false
  const programText = precedingText.slice(program.index)
  return program[0].startsWith('.') || programText.split("'").length % 2 === 0
}

function isPrice(token: PositionalToken): boolean {
  const { digit, line, offset } = token
  const followingText = line.text.slice(offset + 2, offset + MAX_CONTEXT_LENGTH)
  return (
    PRICE_SUFFIX.test(followingText) || (digit === 0 && PRICE_KEYWORD.test(getPrecedingText(token) + followingText))
  )
}

function isCandidate(token: PositionalToken, { hint }: PositionalContext): boolean {
  const { digit, form, line } = token
  if (form !== 'plain') return digit > 0 && (form === 'braced' || !line.block?.isScript)
  if (line.block?.isScript || isPrice(token) || isInQuotedProgram(token)) return false
  const isCode = line.block !== undefined || getPrecedingText(token).split('`').length % 2 === 0
  if (isCode && !line.block && SQL_PREFIX.test(getPrecedingText(token))) return false
  // In code, `$0` is usually the name of a script.
  return digit > 0 || !isCode || hint !== undefined
}

/** Returns the tokens that are parameters, and the digit of the first argument. */
export function selectPositionals(
  tokens: PositionalToken[],
  context: PositionalContext,
): { parameters: Set<PositionalToken>; firstDigit: number } {
  const { hint, usesAllArguments, usesIndexes } = context
  const candidates = tokens.filter((token) => isCandidate(token, context))
  const proseDigits = new Set(candidates.filter(({ line }) => !line.block).map(({ digit }) => digit))
  function isIntended({ digit, form, line: { block } }: PositionalToken): boolean {
    if (!block || proseDigits.has(digit)) return true
    if (usesAllArguments && proseDigits.size === 0) return false
    return block.isShell || form !== 'plain' || (!usesAllArguments && digit <= (hint?.positionals.length ?? 0))
  }
  const intendedTokens = candidates.filter(isIntended)
  const digits = new Set(intendedTokens.map(({ digit }) => digit))
  const firstDigit = usesIndexes || digits.has(0) ? 0 : 1

  // Parameters are consecutive, unless the hint declares them, so a lone `$5` is a price.
  let lastDigit = firstDigit - 1 + (hint?.positionals.length ?? 0)
  if (usesIndexes) lastDigit = Math.max(lastDigit, 0)
  while (digits.has(lastDigit + 1)) lastDigit++
  const parameters = intendedTokens.filter(({ digit, form }) => form !== 'plain' || digit <= lastDigit)
  return { parameters: new Set(parameters), firstDigit }
}
