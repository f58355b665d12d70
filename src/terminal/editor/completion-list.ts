// Formats the candidates of an ambiguous tab completion.
import { escapeControlCharacters, getDisplayWidth, toPrintableLine, truncateToWidth } from '../text.ts'

const COLUMN_GAP = 2

export interface TabCompletion {
  /** Possible completions of the text before the cursor. */
  candidates: string[]
  /** The text before the cursor that a candidate replaces. */
  prefix: string
  /** The candidates are fuzzy matches, best first. Tab inserts each in turn. */
  isRanked?: boolean
  getDescription?(candidate: string): string | undefined
}

export function getCommonPrefix(words: string[]): string {
  const [firstWord = '', ...otherWords] = words
  let prefix = ''
  for (const character of firstWord) {
    if (!otherWords.every((word) => word.startsWith(character, prefix.length))) break
    prefix += character
  }
  return prefix
}

const padToWidth = (text: string, columns: number): string =>
  text + ' '.repeat(Math.max(0, columns - getDisplayWidth(text)))

/** Formats one ranked candidate per row, scrolled so that `selectedIndex` is visible. */
export function formatRankedRows(
  candidates: string[],
  selectedIndex: number,
  columns: number,
  maxRows: number,
): string[] {
  const startIndex = Math.max(0, selectedIndex - maxRows + 1)
  return candidates.slice(startIndex, startIndex + maxRows).map((candidate, index) => {
    const marker = startIndex + index === selectedIndex ? '→ ' : '  '
    return truncateToWidth(marker + escapeControlCharacters(candidate), columns)
  })
}

/** Formats one candidate per row with its description if all fit in `maxRows`, and otherwise uses columns. */
export function formatCompletionRows(
  { candidates, getDescription }: TabCompletion,
  columns: number,
  maxRows: number,
): string[] {
  const names = candidates
    .slice(0, maxRows * columns)
    .map((name) => truncateToWidth(escapeControlCharacters(name), columns))
  const cellWidth = Math.max(...names.map(getDisplayWidth)) + COLUMN_GAP
  if (getDescription && names.length <= maxRows) {
    return names.map((name, index) =>
      truncateToWidth(
        padToWidth(name, cellWidth) + toPrintableLine(getDescription(candidates[index] ?? '') ?? ''),
        columns,
      ),
    )
  }
  const cellsPerRow = Math.max(1, Math.floor((columns + COLUMN_GAP) / cellWidth))
  const rows: string[] = []
  for (let startIndex = 0; startIndex < names.length && rows.length < maxRows; startIndex += cellsPerRow) {
    rows.push(
      names
        .slice(startIndex, startIndex + cellsPerRow)
        .map((name) => padToWidth(name, cellWidth))
        .join('')
        .trimEnd(),
    )
  }
  const omittedCount = candidates.length - rows.length * cellsPerRow
  return omittedCount > 0 ? [...rows, `… and ${omittedCount} more`] : rows
}
