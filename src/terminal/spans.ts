// Styled text spans and word wrapping.
import { applyStyle, getDisplayWidth, isSingleWidth, splitGraphemes } from './text.ts'

export interface StyledSpan {
  text: string
  style: string
}

// Scripts without word spacing may wrap at any character.
const UNSPACED_SCRIPT_PATTERN = /[\u3000-\u9fff]/
const URL_PATTERN = /^\(?https?:\/\/[!-~]+/

export const measureSpans = (spans: StyledSpan[]): number =>
  spans.reduce((sum, { text }) => sum + getDisplayWidth(text), 0)

export const renderSpans = (spans: StyledSpan[]): string =>
  spans.map(({ text, style }) => applyStyle(style, text)).join('')

/** Slices `spans` by the offsets `start` and `end` in their concatenated text. */
function sliceSpans(spans: StyledSpan[], start: number, end: number): StyledSpan[] {
  const slicedSpans: StyledSpan[] = []
  let offset = 0
  for (const { text, style } of spans) {
    const segment = text.slice(Math.max(0, start - offset), Math.max(0, end - offset))
    if (segment) slicedSpans.push({ text: segment, style })
    offset += text.length
  }
  return slicedSpans
}

/** Returns the length in code units of the longest prefix that fits in `columns`, at least one grapheme. */
function getFittingLength(text: string, columns: number): number {
  const prefix = text.slice(0, columns + 1)
  if (isSingleWidth(prefix)) return Math.min(columns, prefix.length)
  let length = 0
  let usedColumns = 0
  // An emoji ZWJ sequence uses many code units for two columns.
  for (const grapheme of splitGraphemes(text.slice(0, columns * 8 + 32))) {
    usedColumns += getDisplayWidth(grapheme)
    if (usedColumns > columns && length > 0) break
    length += grapheme.length
  }
  return length
}

/** With `preservesUrls`, a URL wider than `columns` overflows its row, so that it can be clicked and copied. */
export function wrapSpans(spans: StyledSpan[], columns: number, preservesUrls = false): StyledSpan[][] {
  const text = spans.map((span) => span.text).join('')
  const rows: StyledSpan[][] = []
  let offset = 0
  do {
    const remainingText = text.slice(offset)
    let length = getFittingLength(remainingText, columns)
    const spaceIndex = remainingText.lastIndexOf(' ', length)
    if (
      length < remainingText.length &&
      spaceIndex > 0 &&
      !UNSPACED_SCRIPT_PATTERN.test(remainingText.slice(spaceIndex, length + 1))
    )
      length = spaceIndex
    if (preservesUrls && length < remainingText.length)
      length = Math.max(length, URL_PATTERN.exec(remainingText)?.[0].length ?? 0)
    rows.push(sliceSpans(spans, offset, offset + length))
    offset += length
    while (text[offset] === ' ') offset++
  } while (offset < text.length)
  return rows
}
