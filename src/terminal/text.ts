// Escapes, styles and measures text for terminal output.
import { graphemes as segmentGraphemes } from '../lib/text/graphemes.ts'
import { oneLine as collapseLineBreaks } from '../lib/text/text.ts'

const CONTROL_CHARACTER_PATTERN = /[\0-\x08\x0b-\x1f\x7f-\x9f\u200b\u2028\u2029\u202a-\u202e\u2066-\u2069]/g
// Fast path: matches text in which every code unit is one column wide.
const SINGLE_WIDTH_PATTERN =
  /^[\x20-\x7e\xa0-\xac\xae-\u02ff\u0370-\u0482\u2010-\u2027\u2190-\u21ff\u2500-\u259f\u2610\u2713\u2717\u203a\u2800-\u28ff]*$/
const SGR_PATTERN = /\x1b\[[\d;]*m/g

/** Escapes control characters, so that a model, a tool or a file cannot inject terminal control sequences. */
export function escapeControlCharacters(text: string): string {
  return text.replace(CONTROL_CHARACTER_PATTERN, (character) => {
    const code = character.charCodeAt(0)
    return code < 0x80 ? `^${String.fromCharCode(code ^ 0x40)}` : `\\u${code.toString(16).padStart(4, '0')}`
  })
}

/** Joins `text` into one line and escapes its control characters. */
export const toPrintableLine = (text: string): string => escapeControlCharacters(collapseLineBreaks(text))

export const isDumbTerminal = process.env.TERM === 'dumb'
export const hasColor = !process.env.NO_COLOR && !isDumbTerminal

/** Only the basic ANSI palette is used, since the terminal theme makes it readable on light and dark backgrounds. */
export const SGR_CODES = {
  bold: '1',
  dim: '2',
  italic: '3',
  underline: '4',
  strike: '9',
  red: '31',
  green: '32',
  yellow: '33',
  blue: '34',
  magenta: '35',
  cyan: '36',
}

export const applyStyle = (code: string, text: string): string =>
  hasColor && code && text ? `\x1b[${code}m${text}\x1b[0m` : text

export const dimText = (text: string): string => applyStyle(SGR_CODES.dim, text)

const DIFF_COLORS: Record<string, string> = { '+': SGR_CODES.green, '-': SGR_CODES.red, '@': SGR_CODES.cyan }

export const getDiffColor = (line: string): string => DIFF_COLORS[line[0] ?? ''] ?? ''

export const colorizeDiffLine = (line: string): string => applyStyle(getDiffColor(line), line)

export const stripStyles = (text: string): string => text.replace(SGR_PATTERN, '')

export const isSingleWidth = (text: string): boolean => SINGLE_WIDTH_PATTERN.test(text)

let measureWidth: ((text: string) => number) | undefined

/** Returns the width in columns of `text`, which must not contain SGR sequences. */
export function getDisplayWidth(text: string): number {
  if (SINGLE_WIDTH_PATTERN.test(text)) return text.length
  measureWidth ??= (require('string-width') as typeof import('string-width')).default
  return measureWidth(text)
}

export const splitGraphemes = (text: string): string[] =>
  SINGLE_WIDTH_PATTERN.test(text) ? text.split('') : [...segmentGraphemes(text)]

/** Hard-wraps `line`, which may contain SGR sequences, into rows of at most `columns` columns. */
export function splitIntoRows(line: string, columns: number): string[] {
  const text = line.replaceAll('\t', '    ')
  if (getDisplayWidth(stripStyles(text)) <= columns) return [text]
  const rows = ['']
  let usedColumns = 0
  for (const chunk of text.split(/(\x1b\[[\d;]*m)/)) {
    for (const grapheme of chunk.startsWith('\x1b') ? [chunk] : splitGraphemes(chunk)) {
      const graphemeWidth = grapheme.startsWith('\x1b') ? 0 : getDisplayWidth(grapheme)
      if (usedColumns + graphemeWidth > columns) {
        rows.push('')
        usedColumns = 0
      }
      rows[rows.length - 1] += grapheme
      usedColumns += graphemeWidth
    }
  }
  return rows
}

/** Truncates unstyled `text` to `columns` columns, with an ellipsis. */
export function truncateToWidth(text: string, columns: number): string {
  const prefix = text.slice(0, columns * 4)
  return prefix === text && getDisplayWidth(text) <= columns
    ? text
    : `${splitIntoRows(prefix, Math.max(1, columns - 1))[0]}…`
}
