// Parses source text into forms with source locations.
import { isRounded } from 'pipechat/kit'
import { LIMITS, type SourceLocation, WidgetError } from './limits.ts'
import { Keyword, type Value } from './values.ts'

/** Exactly one of `items`, `symbol` and `literal` is set. */
export interface Form {
  location: SourceLocation
  items?: Form[]
  symbol?: string
  literal?: Value
}

interface Token {
  text: string
  location: SourceLocation
}

// Matches whitespace, a comment, a string, an atom, a parenthesis, a quote, or the `"` of an unterminated string.
const TOKEN_PATTERN = /\s+|;.*|"(?:[^"\\]|\\[\s\S])*"|[^\s()";'][^\s()";]*|[()'"]/g
const CONSTANTS = new Map<string, Value>(Object.entries({ true: true, false: false, nil: null }))
const ESCAPES: Record<string, string> = { n: '\n', t: '\t' }

export function parseSource(source: string, file: string): Form[] {
  if (Buffer.byteLength(source) > LIMITS.sourceBytes) {
    throw new WidgetError(`${file} is larger than ${LIMITS.sourceBytes} bytes; pass data as props`)
  }
  const tokens = tokenize(source.replace(/^\uFEFF/, '').replace(/\r\n?/g, '\n'), file)

  function readForm({ text, location }: Token, nestingDepth: number): Form {
    if (nestingDepth > LIMITS.nesting)
      throw new WidgetError(`lists are nested more than ${LIMITS.nesting} deep`, location)
    if (text === ')') throw new WidgetError('unmatched )', location)
    if (text === '"') throw new WidgetError('unterminated string; expected a closing "', location)
    if (text === "'") {
      const quotedToken = tokens.next().value
      if (!quotedToken || quotedToken.text === ')') throw new WidgetError("expected a form after '", location)
      return { location, items: [{ location, symbol: 'quote' }, readForm(quotedToken, nestingDepth + 1)] }
    }
    if (text !== '(') return readAtom(text, location)
    const items: Form[] = []
    for (let token = tokens.next().value; token; token = tokens.next().value) {
      if (token.text === ')') return { location, items }
      items.push(readForm(token, nestingDepth + 1))
    }
    throw new WidgetError('unclosed (; expected a matching )', location)
  }

  return Array.from(tokens, (token) => readForm(token, 1))
}

function* tokenize(source: string, file: string): Generator<Token, undefined> {
  let line = 1
  let lineStart = 0
  for (const { 0: text, index } of source.matchAll(TOKEN_PATTERN)) {
    if (!/^[\s;]/.test(text)) yield { text, location: { file, line, column: index - lineStart + 1 } }
    if (text.includes('\n')) {
      line += text.split('\n').length - 1
      lineStart = index + text.lastIndexOf('\n') + 1
    }
  }
}

function readAtom(text: string, location: SourceLocation): Form {
  if (text.startsWith('"')) {
    return { location, literal: text.slice(1, -1).replace(/\\(.)/gs, (_, letter) => ESCAPES[letter] ?? letter) }
  }
  if (/^[-+]?\.?\d/.test(text) && Number.isFinite(Number(text))) {
    if (isRounded(text)) throw new WidgetError(`${text} would be rounded; write it as a string`, location)
    return { location, literal: Number(text) }
  }
  if (/^:./.test(text)) return { location, literal: new Keyword(text.slice(1)) }
  return CONSTANTS.has(text) ? { location, literal: CONSTANTS.get(text) } : { location, symbol: text }
}

export const getHeadSymbol = (form: Form): string | undefined => form.items?.[0]?.symbol

export const getKeywordName = (form?: Form): string | undefined =>
  form?.literal instanceof Keyword ? form.literal.name : undefined

/** Throws an error at the location of `form`. `usage` is the expected syntax. */
export function throwSyntaxError(form: Form, usage: string): never {
  throw new WidgetError(`expected ${usage}`, form.location)
}

export function parseParameterNames(form: Form): string[] {
  const items = form.items ?? throwSyntaxError(form, 'a list of names, such as (a b) or ()')
  return items.map((item) => item.symbol ?? throwSyntaxError(item, 'a name'))
}
