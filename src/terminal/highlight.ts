// Syntax highlighting for streamed code, one line at a time.
import type { ShjLanguageData, ShjToken } from '@speed-highlight/core/tokenize'
import { applyStyle, hasColor, SGR_CODES } from './text.ts'

// A comment or string longer than this limit is highlighted without the context of its previous lines.
const MAX_CONTEXT_CHARACTERS = 1500
const MAX_LINE_CHARACTERS = 1000

const TOKEN_STYLES: Partial<Record<ShjToken, string>> = {
  cmnt: SGR_CODES.dim,
  kwd: SGR_CODES.magenta,
  str: SGR_CODES.green,
  insert: SGR_CODES.green,
  deleted: SGR_CODES.red,
  err: SGR_CODES.red,
  num: SGR_CODES.yellow,
  bool: SGR_CODES.yellow,
  func: SGR_CODES.blue,
  section: SGR_CODES.blue,
  class: SGR_CODES.cyan,
  type: SGR_CODES.cyan,
  var: SGR_CODES.cyan,
}

/** Code fence language names for each grammar, including languages with similar syntax. */
const LANGUAGE_ALIASES: Record<string, string[]> = {
  bash: ['sh', 'shell', 'zsh', 'fish', 'console'],
  c: ['h', 'cpp', 'c++', 'objc'],
  css: ['scss', 'less'],
  diff: ['patch'],
  docker: ['dockerfile'],
  go: ['golang'],
  html: ['vue', 'svelte'],
  java: ['cs', 'c#', 'csharp', 'kotlin', 'kt', 'scala', 'dart', 'swift', 'php'],
  js: ['javascript', 'jsx', 'mjs', 'cjs'],
  json: ['jsonc', 'jsonl', 'json5'],
  make: ['makefile'],
  md: ['markdown'],
  pl: ['perl'],
  py: ['python', 'python3', 'ruby', 'rb'],
  rs: ['rust'],
  ts: ['typescript', 'tsx'],
  xml: ['svg'],
  yaml: ['yml'],
}

export class Highlighter {
  private readonly grammar?: ShjLanguageData
  private readonly languages: Record<string, ShjLanguageData> = {}
  private readonly tokenizer?: typeof import('./grammars.ts')
  /** The preceding lines of an unterminated comment or string. */
  private context = ''

  constructor(language: string) {
    if (!hasColor || !language) return
    this.tokenizer = require('./grammars.ts') as typeof import('./grammars.ts')
    this.languages = this.tokenizer.languages as typeof this.languages
    const name = Object.keys(LANGUAGE_ALIASES).find((key) => LANGUAGE_ALIASES[key]?.includes(language)) ?? language
    if (Object.hasOwn(this.languages, name)) this.grammar = this.languages[name]
  }

  /** `isComplete` is `false` for a line that is still streaming. */
  highlightLine(line: string, isComplete: boolean): string {
    const { grammar, languages, context } = this
    if (!grammar || line.length > MAX_LINE_CHARACTERS) return line
    let highlightedLine = ''
    let offset = -context.length
    let isUnterminated = false
    const onToken = (text: string, token?: ShjToken): void => {
      if (!text) return
      const tokenText = line.slice(Math.max(0, offset), Math.max(0, offset + text.length))
      highlightedLine += applyStyle((token && TOKEN_STYLES[token]) ?? '', tokenText)
      offset += text.length
      isUnterminated = token === 'cmnt' || token === 'str'
    }
    // The appended blank line becomes part of any unterminated token, which reveals that token's type.
    this.tokenizer?.tokenizeWith(`${context}${line}\n\n`, grammar, onToken, { languages })
    if (isComplete)
      this.context = isUnterminated && context.length < MAX_CONTEXT_CHARACTERS ? `${context}${line}\n` : ''
    return highlightedLine
  }
}
