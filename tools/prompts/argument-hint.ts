// Reads from an `argument-hint` such as `<file> [focus] [TITLE=<text>]` which arguments the author made optional.

/** A bracketed group, or a word that may contain `<…>` or a quoted string. */
const HINT_TOKEN = /\[(?:[^[\]]|\[[^[\]]*\])*\]|(?:<[^<>]*>|"[^"]*"|[^\s[])+/g
const NAMED_ARGUMENT = /(?<![\w-])([A-Z][A-Z\d_]*)=/g
/** `<file>` or `FILE`. Any other word is an example or a description. */
const REQUIRED_ARGUMENT = /^(<.*>|[A-Z][A-Z\d_-]*)(…|\.\.\.)?$/

export interface ArgumentHint {
  /** For each positional argument, whether it is required. */
  positionals: boolean[]
  /** For each `NAME=VALUE` argument, whether it is required. */
  named: Map<string, boolean>
}

export function parseArgumentHint(hint: string): ArgumentHint {
  const result: ArgumentHint = { positionals: [], named: new Map() }
  const tokens = hint.match(HINT_TOKEN) ?? []
  // With alternatives or a remark, as in `<file> | --all`, no single argument is required.
  const canRequire = !tokens.some((token) => /^(\||or)$|optional/i.test(token))
  for (const token of tokens) {
    const names = [...token.matchAll(NAMED_ARGUMENT)].map(([, name = '']) => name)
    for (const name of names) result.named.set(name, canRequire && !token.startsWith('['))
    if (names.length === 0 && !/^\[?-|^\|$/.test(token))
      result.positionals.push(canRequire && REQUIRED_ARGUMENT.test(token))
  }
  return result
}
