// Restores secrets in text that the model edited while it saw only their placeholders.
import {
  findConfiguredSpans,
  findDetectedSpans,
  maskSecrets,
  maskToolOutput,
  replaceSpans,
  type SecretSpan,
} from './secrets.ts'

export interface UnmaskResult {
  text: string
  /** A configured secret was moved or duplicated, or a detected one is no longer masked in its new position. */
  isMoved: boolean
}

/** An occurrence in the original text of a secret, or of literal text that equals its placeholder. */
interface Occurrence {
  value: string
  line: number
}

const PLACEHOLDER_PATTERN = /\[redacted \w+\]/g

/** Yields each of `placeholders` with its line number and the text since the previous one or line break. */
function* iteratePlaceholders(
  text: string,
  placeholders: Set<string>,
): Generator<{ match: string; index: number; precedingText: string; line: number }> {
  let line = 0
  let end = 0
  for (const { 0: match, index } of text.matchAll(PLACEHOLDER_PATTERN)) {
    if (!placeholders.has(match)) continue
    const lines = text.slice(end, index).split('\n')
    line += lines.length - 1
    end = index + match.length
    yield { match, index, precedingText: (lines.at(-1) ?? '').trim(), line }
  }
}

/** Maps the content of each unique line to its line number. */
function indexUniqueLines(text: string): Map<string, number> {
  const lineNumbers = new Map<string, number>()
  for (const [lineNumber, line] of text.split('\n').entries()) {
    const content = line.trim()
    lineNumbers.set(content, lineNumbers.has(content) || !/\w/.test(content) ? -1 : lineNumber)
  }
  return new Map([...lineNumbers].filter(([, lineNumber]) => lineNumber >= 0))
}

function computeRunningExtremes(
  selectExtreme: (a: number, b: number) => number,
  lineNumbers: (number | undefined)[],
  initialValue: number,
): number[] {
  let extreme = initialValue
  return lineNumbers.map((lineNumber) => {
    extreme = selectExtreme(extreme, lineNumber ?? extreme)
    return extreme
  })
}

/** Returns a predicate that tests whether a line kept its order relative to the unique lines of the text. */
function createOrderPredicate(
  originalText: string,
  editedText: string,
): (originalLine: number, editedLine: number) => boolean {
  const originalLineNumbers = indexUniqueLines(originalText)
  const sourceLines: (number | undefined)[] = Array.from(editedText.split('\n'), () => undefined)
  for (const [content, lineNumber] of indexUniqueLines(editedText))
    sourceLines[lineNumber] = originalLineNumbers.get(content)
  const prefixMaximums = computeRunningExtremes(Math.max, sourceLines, -1)
  const suffixMinimums = computeRunningExtremes(Math.min, sourceLines.toReversed(), Number.POSITIVE_INFINITY).reverse()
  return (originalLine, editedLine) =>
    (prefixMaximums[editedLine] ?? originalLine) <= originalLine &&
    (suffixMinimums[editedLine] ?? originalLine) >= originalLine
}

/** Maps the offset of each placeholder in the masked `text` to the value that it replaced. */
function indexMaskedValues(text: string, spans: SecretSpan[]): Map<number, string> {
  const values = new Map<number, string>()
  let shift = 0
  for (const { start, end, placeholder } of spans) {
    values.set(start + shift, text.slice(start, end))
    shift += placeholder.length - (end - start)
  }
  return values
}

function restoreSpans(editedText: string, originalText: string, spans: SecretSpan[]): UnmaskResult {
  if (spans.length === 0) return { text: editedText, isMoved: false }
  const placeholders = new Set(spans.map(({ placeholder }) => placeholder))
  const maskedText = replaceSpans(originalText, spans)
  const maskedValues = indexMaskedValues(originalText, spans)
  const valuesByPlaceholder = new Map<string, Set<string>>()
  const occurrencesByContext = new Map<string, Occurrence[]>()
  for (const { match, index, precedingText, line } of iteratePlaceholders(maskedText, placeholders)) {
    const value = maskedValues.get(index) ?? match
    occurrencesByContext.getOrInsert(precedingText + match, []).push({ value, line })
    valuesByPlaceholder.getOrInsert(match, new Set()).add(value)
  }

  const preservesOrder = createOrderPredicate(maskedText, editedText)
  let isMoved = false
  const values = [...iteratePlaceholders(editedText, placeholders)].map(({ match, precedingText, line }) => {
    const occurrence = occurrencesByContext.get(precedingText + match)?.shift()
    isMoved ||= !occurrence || !preservesOrder(occurrence.line, line)
    const [firstValue, ...otherValues] = valuesByPlaceholder.get(match) ?? []
    if (!occurrence && otherValues.length > 0)
      throw new Error(`${match} represents more than one value. Do not move or copy it.`)
    return occurrence?.value ?? firstValue
  })
  let valueIndex = 0
  const restoreValue = (match: string): string => (placeholders.has(match) ? (values[valueIndex++] ?? match) : match)
  return { text: editedText.replace(PLACEHOLDER_PATTERN, restoreValue), isMoved }
}

/** Inverts `maskToolOutput` for the secrets that occur in `originalText`. Throws if a placeholder is ambiguous. */
export function unmaskSecrets(editedText: string, originalText: string): UnmaskResult {
  const partlyMaskedText = maskSecrets(originalText)
  const detected = restoreSpans(editedText, partlyMaskedText, findDetectedSpans(partlyMaskedText))
  const { text, isMoved } = restoreSpans(detected.text, originalText, findConfiguredSpans(originalText))
  // A command can move a detected secret within its file too, so that matters only if a read would then reveal it.
  return {
    text,
    isMoved: isMoved || (detected.isMoved && countPlaceholders(maskToolOutput(text)) < countPlaceholders(editedText)),
  }
}

const countPlaceholders = (text: string): number => text.match(PLACEHOLDER_PATTERN)?.length ?? 0
