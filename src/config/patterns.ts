// Wildcard matching for permission rules and tool lists, in O(pattern length × text length) time.

const MAX_PATTERN_VARIANTS = 256

/** `*` matches any text, including slashes, because targets may be commands and hosts as well as paths. */
export function matchesWildcard(pattern: string, text: string): boolean {
  const [prefix = '', ...segments] = pattern.split('*')
  const suffix = segments.pop()
  if (suffix === undefined) return pattern === text
  if (!text.startsWith(prefix)) return false
  let position = prefix.length
  for (const segment of segments) {
    const matchIndex = text.indexOf(segment, position)
    if (matchIndex < 0) return false
    position = matchIndex + segment.length
  }
  return text.length - position >= suffix.length && text.endsWith(suffix)
}

/** Matches `character` against one glob token: `?`, a character class such as `[a-z]`, or a literal. */
function matchesCharacter(token: string, character: string): boolean {
  if (token.length < 3) return token === '?' || token === character
  const isNegated = /^\[[!^]/.test(token)
  const ranges = [...token.slice(isNegated ? 2 : 1, -1).matchAll(/(.)(?:-(.))?/gsu)]
  return (
    isNegated !==
    ranges.some(([, rangeStart = '', rangeEnd = rangeStart]) => rangeStart <= character && character <= rangeEnd)
  )
}

/** Like `matchesWildcard`, but also supports `?` and character classes. */
export function matchesGlob(pattern: string, text: string): boolean {
  if (!/[?[]/.test(pattern)) return matchesWildcard(pattern, text)
  const tokens = pattern.match(/\[[^\]]+\]|./gsu) ?? []
  const characters = [...text]
  let token = 0
  let lastStar: { token: number; position: number } | undefined
  for (let position = 0; position < characters.length;) {
    if (tokens[token] === '*') lastStar = { token: ++token, position }
    else if (matchesCharacter(tokens[token] ?? '', characters[position] ?? '')) {
      token++
      position++
    } else if (lastStar) {
      token = lastStar.token
      position = ++lastStar.position
    } else return false
  }
  return tokens.slice(token).every((remainingToken) => remainingToken === '*')
}

/** Applies `expandOnce` to `pattern` and its results until it returns `undefined` for each. */
function expandPattern(pattern: string, expandOnce: (pattern: string) => string[] | undefined): string[] {
  const pendingPatterns = [pattern]
  const expandedPatterns: string[] = []
  for (
    let currentPattern = pendingPatterns.pop();
    currentPattern !== undefined;
    currentPattern = pendingPatterns.pop()
  ) {
    const variants = expandOnce(currentPattern)
    if (variants) pendingPatterns.push(...variants)
    else expandedPatterns.push(currentPattern)
    if (expandedPatterns.length > MAX_PATTERN_VARIANTS)
      throw new Error(`it expands to more than ${MAX_PATTERN_VARIANTS} patterns`)
  }
  return expandedPatterns
}

/** Expands "npm test:*", other agents' syntax for any arguments, and globstars, which may match zero directories. */
export function expandWildcardVariants(pattern: string): string[] {
  const stem = pattern.slice(0, -2)
  const variants = pattern.endsWith(':*') ? [pattern, stem, `${stem} *`] : [pattern]
  const expandGlobstar = (text: string): string[] | undefined =>
    text.includes('**/') ? [text.replace('**/', ''), text.replace('**/', '*/')] : undefined
  return variants.flatMap((variant) => expandPattern(variant, expandGlobstar))
}

/** Expands `a.{js,ts}` to `a.js` and `a.ts`. */
export const expandBraces = (pattern: string): string[] =>
  expandPattern(pattern, (text) => {
    const [group, options] = /\{([^{}]*,[^{}]*)\}/.exec(text) ?? []
    return options?.split(',').map((option) => text.replace(group ?? '', () => option.trim()))
  })
