// Derives a prefilter that excludes most files. It cannot backtrack, so unlike the pattern it needs no timeout.

const MAX_LITERAL_LENGTH = 100
const MAX_ALTERNATIVES = 50
const MAX_GROUP_DEPTH = 5

/** Matches a group opening, a character class, a complete escape sequence, a `{n,m}` quantifier or one character. */
const TOKEN = /\((?:\?:)?|\[(?:\\.|[^\\\]])*\]|\\[cpPux\d][\w{},=]*|\\.|\{[\d,]*|./gs
/** Matches a literal character, a dot or an escaped punctuation character. */
const SINGLE_CHARACTER = /^(?:[\w .,:;=<>'"#@%&!~-]|\\[!-/:-@[-`{-~])$/
const QUANTIFIER = /^[*+?{]/

/** A single token, or the tokens of a group. */
type PatternTerm = string | string[]

/** Splits `tokens` at each top-level `|` and returns the terms of each alternative. */
function splitAlternatives(tokens: string[]): PatternTerm[][] {
  const alternatives: PatternTerm[][] = [[]]
  let depth = 0
  let groupStart = 0
  for (const [index, token] of tokens.entries()) {
    if (token.startsWith('(') && depth++ === 0) groupStart = index + 1
    if (token === ')') depth--
    if (depth > 0) continue
    if (token === '|') alternatives.push([])
    else alternatives.at(-1)?.push(token === ')' ? tokens.slice(groupStart, index) : token)
  }
  return alternatives
}

const getMinLength = (literals: string[]): number => Math.min(...literals.map(({ length }) => length))

/** Returns the longest unquantified literal in `terms`, or the literals of an unquantified group if they are longer. */
function selectLongestLiterals(terms: PatternTerm[], depth: number): string[] {
  let longestLiterals = ['']
  let literalTokens: string[] = []
  for (const [index, term] of terms.entries()) {
    const nextTerm = terms[index + 1]
    const isUnquantified = typeof nextTerm !== 'string' || !QUANTIFIER.test(nextTerm)
    literalTokens =
      isUnquantified && typeof term === 'string' && SINGLE_CHARACTER.test(term)
        ? [...literalTokens.slice(1 - MAX_LITERAL_LENGTH), term]
        : []
    // A group that starts with `?` may be a lookaround, which consumes no text.
    const isRequiredGroup = isUnquantified && Array.isArray(term) && term[0] !== '?' && depth < MAX_GROUP_DEPTH
    const literals = isRequiredGroup ? extractRequiredLiterals(term, depth + 1) : [literalTokens.join('')]
    if (getMinLength(literals) > getMinLength(longestLiterals)) longestLiterals = literals
  }
  return longestLiterals
}

const extractRequiredLiterals = (tokens: string[], depth: number): string[] =>
  splitAlternatives(tokens).flatMap((terms) => selectLongestLiterals(terms, depth))

/** Returns a regex of literals, one of which occurs in every match, or `undefined` if an alternative has none. */
export function createPrefilter({ source, flags }: RegExp): RegExp | undefined {
  // The group name in a `\k<name>` backreference would be parsed as a literal.
  if (source.includes('\\k')) return undefined
  const literals = extractRequiredLiterals(source.match(TOKEN) ?? [], 0)
  return literals.length <= MAX_ALTERNATIVES && literals.every(Boolean)
    ? new RegExp(literals.join('|'), flags)
    : undefined
}
