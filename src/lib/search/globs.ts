// Glob matching. An existing name that contains metacharacters also matches literally.

import { userPath } from '../files/app-paths.ts'
import { normalizeConfusables, pathExists } from '../files/confusable-paths.ts'
import { runInTime } from '../scheduling.ts'

const MATCH_TIMEOUT_SECONDS = 3
const MAX_PATTERN_LENGTH = 10_000
const MAX_SIMPLE_PATTERN_LENGTH = 100
const GLOB_METACHARACTER = /[*?[{(!\\]/

export interface CompiledGlob {
  /** The maximum directory depth of a match. */
  maxDepth: number
  /** A fast prefilter on an entry's basename, which excludes most entries and needs no timeout. */
  mayMatch(name: string): boolean
  /** Returns the matching `entries`. Throws on timeout. */
  filter<Entry extends { relative: string; kind: string }>(entries: Entry[]): Promise<Entry[]>
}

export function checkPatternLength(pattern: string): void {
  if (pattern.length > MAX_PATTERN_LENGTH) {
    throw new Error(`The pattern has ${pattern.length} characters. Expected at most ${MAX_PATTERN_LENGTH}.`)
  }
}

/** Runs `callback` with a `vm` timeout, the only way to interrupt a backtracking regular expression. */
export function matchWithTimeout<Result>(callback: () => Result): Promise<Result> {
  const timeoutMessage = `The pattern timed out after ${MATCH_TIMEOUT_SECONDS} s. Use fewer * and + quantifiers.`
  return runInTime(callback, MATCH_TIMEOUT_SECONDS, timeoutMessage)
}

/**
 * Splits off the leading literal segments of `pattern`: those without wildcards, and those that exist verbatim under
 * `directory`, such as `[...slug]`. `base` is empty or ends in a slash.
 */
export function splitGlob(pattern: string, directory: string): { base: string; rest: string } {
  checkPatternLength(pattern)
  let base = ''
  for (const segment of pattern.split('/').slice(0, -1)) {
    const isLiteral =
      !GLOB_METACHARACTER.test(segment) || (!segment.includes('*') && pathExists(userPath(base + segment, directory)))
    if (!isLiteral) break
    base += `${segment}/`
  }
  return { base, rest: pattern.slice(base.length) }
}

/** Returns the interpretations of `pattern`. Parentheses, brackets and braces may be syntax or literal characters. */
function getPatternVariants(pattern: string): string[] {
  const literalParenthesesVariant = pattern.replace(/(?<![?*+@!\\])\(([^|()]*)\)/g, '\\($1\\)')
  const starsOnlyVariant = pattern.replace(/[?[\]{}()!+@|\\"]/g, '\\$&')
  // In a negated pattern, a variant that matches fewer paths would exclude fewer.
  if (/^!|!\(/.test(pattern)) return [literalParenthesesVariant, starsOnlyVariant]
  const literalBracketsVariant = literalParenthesesVariant.replace(/(?<!\\)[[\]]/g, '\\$&')
  return [literalParenthesesVariant, literalBracketsVariant, starsOnlyVariant]
}

/** Braces with literal alternatives, such as `{js,ts}`. */
const BRACE_ALTERNATION = /\{[\w.-]*(?:,[\w.-]*)+\}/g
const LITERAL_SEGMENT = new RegExp(`(?=[\\w.{-])([\\w.-]*)(${BRACE_ALTERNATION.source})?([\\w.-]*)`, 'g')

/** Returns literals, one of which occurs in every matching basename: the longest in the pattern's last segment. */
export function getRequiredNameLiterals(pattern: string): string[] {
  if (/[!(|\\"]|\.\./.test(pattern)) return ['']
  const hasOnlyAlternations = !/[[\]{}]/.test(pattern.replace(BRACE_ALTERNATION, ''))
  const simplifiedPattern = hasOnlyAlternations
    ? pattern
    : pattern.replace(/[[{].*/s, (suffix) => suffix.replace(/.*[\]}]/s, '/*'))
  const segments = simplifiedPattern.slice(simplifiedPattern.lastIndexOf('/') + 1).matchAll(LITERAL_SEGMENT)
  const candidates = [...segments].map(([rawSegment, prefix = '', alternation = '', suffix = '']) => {
    const alternatives = alternation.slice(1, -1).split(',')
    return [...new Set([rawSegment, ...alternatives.map((alternative) => prefix + alternative + suffix)])]
  })
  const getMinLength = (literals: string[]): number => Math.min(...literals.map(({ length }) => length))
  return candidates.reduce(
    (bestLiterals, literals) => (getMinLength(literals) > getMinLength(bestLiterals) ? literals : bestLiterals),
    [''],
  )
}

/** Whether `pattern` cannot backtrack much. A timeout starts a thread, which costs more than matching such a pattern. */
const isSimplePattern = (pattern: string): boolean =>
  pattern.length <= MAX_SIMPLE_PATTERN_LENGTH &&
  /^(\*\*\/)?[\w./-]*\*?[\w./-]*\*?[\w./-]*$/.test(pattern.replace(/\{[\w.,-]*\}/, 'x'))

/** Matches complete relative paths, including dotfiles. A pattern that ends in a slash matches only directories. */
export async function compileGlob(rawPattern: string): Promise<CompiledGlob> {
  const { default: picomatch } = await import('picomatch')
  const pattern = normalizeConfusables(rawPattern).replace(/\/$/, '')
  const options = { dot: true, posix: true, flags: 's' }
  const variants = [...new Set(getPatternVariants(pattern))]
  const runMatch: typeof matchWithTimeout = isSimplePattern(pattern) ? async (callback) => callback() : matchWithTimeout
  const regexes = await runMatch(() => variants.map((variant) => picomatch.makeRe(variant, options)))
  const matchesFiles = !rawPattern.endsWith('/')
  // If the pattern matches every file, listing their directories too is redundant.
  const matchesDirectories = !matchesFiles || !/(^|\/)\*\*(\/\*)?$|^!/.test(pattern)

  function matchesEntry({ relative, kind }: { relative: string; kind: string }): boolean {
    if (!(kind === 'folder' ? matchesDirectories : matchesFiles)) return false
    const name = normalizeConfusables(relative)
    return regexes.some((regex) => regex.test(name))
  }

  // A non-ASCII name always passes the prefilter, because it may match after confusables are normalized.
  const prefilter = new RegExp([...getRequiredNameLiterals(pattern).map(RegExp.escape), '[^ -~]'].join('|'))
  return {
    mayMatch: (name) => prefilter.test(name),
    maxDepth: pattern.includes('**') ? Number.POSITIVE_INFINITY : pattern.split('/').length,
    filter: (entries) => runMatch(() => entries.filter(matchesEntry)),
  }
}
