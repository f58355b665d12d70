// Measures and truncates text in terminal columns.
import { graphemes as segmentGraphemes } from 'pipechat/kit'
import { checkAllocation, consumeSteps } from './limits.ts'

// In the bundle, a library's default export is available only through `require`.
const stringWidth = (require('string-width') as typeof import('string-width')).default
const isAscii = (text: string): boolean => /^[ -~]*$/.test(text)

/** Yields the grapheme clusters of `text`. Segmentation counts toward the component's step limit. */
export function iterateGraphemes(text: string): Generator<string> {
  const stepsPerCodeUnit = isAscii(text) ? 1 / 4 : 2
  return segmentGraphemes(text, (grapheme) => consumeSteps(grapheme.length * stepsPerCodeUnit))
}

/** Returns the longest prefix of `text` that fits in `columns`, and its width. */
export function truncateText(text: string, columns: number): { text: string; width: number } {
  consumeSteps(text.length / 16)
  if (isAscii(text)) return { text: text.slice(0, columns), width: Math.min(text.length, columns) }
  const prefix = { text: '', width: 0 }
  for (const grapheme of iterateGraphemes(text)) {
    const width = prefix.width + stringWidth(grapheme)
    if (width > columns) break
    prefix.text += grapheme
    prefix.width = width
  }
  return prefix
}

export const measureText = (text: string): number => truncateText(text, Number.POSITIVE_INFINITY).width

/** Repeats `pattern` to exactly `columns` columns. */
export function repeatToWidth(pattern: string, columns: number): string {
  if (columns <= 0) return ''
  const patternWidth = measureText(pattern)
  const repeatCount = patternWidth && Math.floor(columns / patternWidth)
  checkAllocation(Math.max(columns, repeatCount * pattern.length))
  const remainder = truncateText(pattern, columns - repeatCount * patternWidth)
  return (
    pattern.repeat(repeatCount) + remainder.text + ' '.repeat(columns - repeatCount * patternWidth - remainder.width)
  )
}
