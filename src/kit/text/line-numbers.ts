// Formats text with line numbers.
import type { Mask } from './redaction.ts'

/** Masks `text` and preserves its line numbers, by padding the placeholder of a multiline secret with empty lines. */
export function maskKeepingLines(text: string, mask: Mask): string {
  const maskedText = mask(text)
  if (maskedText === text) return text
  const lines = text.split('\n')
  const maskedLines = maskedText.split('\n')
  if (lines.length === maskedLines.length) return maskedText
  let nextIndex = 0
  const paddedLines = maskedLines.map((maskedLine) => {
    const startIndex = nextIndex++
    while (nextIndex < lines.length && mask(lines.slice(startIndex, nextIndex).join('\n')) !== maskedLine) nextIndex++
    return maskedLine + '\n'.repeat(nextIndex - startIndex - 1)
  })
  return paddedLines.join('\n')
}

/** Prefixes each line with its number and a tab. Mask `text` first: the prefixes would split a multiline secret. */
export function numberLines(text: string, firstLineNumber: number): string {
  let lineNumber = firstLineNumber
  return text.replace(/[^\n]*\n|[^\n]+/g, (line) => `${lineNumber++}\t${line}`)
}
