// Explains why `old` did not match and quotes the closest text. Operates on masked text, so it cannot leak secrets.
import type { Context } from 'pipechat'
import { countLineBreaks, firstCharacters, MB, maskKeepingLines, numberLines, textRoom } from 'pipechat/kit'
import { describeDifferences, normalizeLines } from './differences.ts'

const MAX_INPUT_CHARACTERS = 4 * MB
const MAX_QUOTE_BYTES = 4000
const MAX_QUOTED_LINES = 20
const MAX_LINE_LENGTH = 300
/** Minimum Dice coefficient of the token sets of two similar lines. */
const MIN_SIMILARITY = 0.5

/** Matches the line number prefixes that `read`, `grep` and other agents' tools output. */
const LINE_NUMBER_PREFIX = /^ *\d+(?:[\t:|→│-]| +[|│]| |$)|^[^\s:]+:\d+:/gm
const ESCAPES: Record<string, string> = { n: '\n', r: '', t: '\t' }

/** Common errors in copying file text into `old`, each with a function that reverts it. */
const COPY_ERRORS: { cause: string; revert(oldText: string): string }[] = [
  {
    cause: 'It contains line numbers, which are not part of the file. Omit them from `old` and `new`.',
    revert: (oldText) => oldText.replace(LINE_NUMBER_PREFIX, ''),
  },
  {
    cause: 'It contains backslash escapes, such as \\n or \\", where the file has the literal characters.',
    revert: (oldText) => oldText.replace(/\\([nrt"'\\])/g, (_, letter) => ESCAPES[letter] ?? letter),
  },
]

/** Zero-based line indexes. `end` is exclusive. */
interface LineRange {
  start: number
  end: number
}

interface IndexedFile {
  text: string
  lines: string[]
  normalizedLines: string[]
}

const normalizeLineEndings = (text: string): string => text.replaceAll('\r\n', '\n')
const normalizeToSingleLine = (text: string): string => normalizeLines(text).join('')

/** Returns `undefined` if no text is similar, or if the file is too large or contains NUL characters. */
export function explainMismatch(
  originalText: string,
  edit: { old: string; new: string },
  context: Context,
): string | undefined {
  // UTF-16 without a BOM interleaves NULs with the characters of a secret, which defeats masking.
  if (originalText.length + edit.old.length > MAX_INPUT_CHARACTERS || originalText.includes('\0')) return undefined
  const text = normalizeLineEndings(maskKeepingLines(originalText, context.mask))
  const file = { text, lines: text.replace(/\n$/, '').split('\n'), normalizedLines: normalizeLines(text) }
  const oldText = normalizeLineEndings(edit.old)
  const diagnosis = diagnoseMismatch(file, oldText, normalizeLineEndings(edit.new))
  return (
    diagnosis &&
    `${diagnosis.cause}\n${formatExcerpt(file, diagnosis.range, oldText, textRoom(MAX_QUOTE_BYTES, context.pageBytes))}`
  )
}

function diagnoseMismatch(
  file: IndexedFile,
  oldText: string,
  replacement: string,
): { cause: string; range: LineRange } | undefined {
  const normalizedMatch = findNormalizedMatch(file, oldText)
  const replacementMatch = findUniqueMatch(file, replacement)
  // After an edit that only adds text or changes whitespace, `oldText` still has a normalized match.
  if (
    replacementMatch &&
    (!normalizedMatch || normalizeToSingleLine(replacement).includes(normalizeToSingleLine(oldText)))
  ) {
    return { cause: 'The file contains `new` here, so the edit may be already applied:', range: replacementMatch }
  }
  if (normalizedMatch) {
    const fileText = `${file.lines.slice(normalizedMatch.start, normalizedMatch.end).join('\n')}\n`
    const differenceNames =
      describeDifferences(fileText, oldText).join(', ') ||
      'line endings, or a masked secret that `old` partially overlaps'
    return {
      cause: `It differs from this text in: ${differenceNames}. Copy it exactly, without the numbers:`,
      range: normalizedMatch,
    }
  }
  for (const { cause, revert } of COPY_ERRORS) {
    const range = findNormalizedMatch(file, revert(oldText))
    if (range) return { cause: `${cause} The text is here:`, range }
  }
  const range = alignLines(file, oldText) ?? findSimilarLine(file, oldText)
  return range && { cause: 'This is the closest match. Copy it exactly, without the numbers:', range }
}

function findUniqueMatch({ text }: IndexedFile, searchText: string): LineRange | undefined {
  const matchOffset = searchText.trim() ? text.indexOf(searchText) : -1
  if (matchOffset === -1 || text.includes(searchText, matchOffset + 1)) return undefined
  const start = countLineBreaks(text.slice(0, matchOffset))
  return { start, end: start + countLineBreaks(searchText.trimEnd()) + 1 }
}

/** Returns the first line range that contains `oldText` after both are normalized. */
function findNormalizedMatch({ normalizedLines }: IndexedFile, oldText: string): LineRange | undefined {
  const searchText = normalizeToSingleLine(oldText)
  const matchOffset = searchText ? normalizedLines.join('').indexOf(searchText) : -1
  if (matchOffset === -1) return undefined
  function getLineIndex(offset: number): number {
    let length = 0
    return normalizedLines.findIndex((line) => {
      length += line.length
      return length > offset
    })
  }
  return { start: getLineIndex(matchOffset), end: getLineIndex(matchOffset + searchText.length - 1) + 1 }
}

/** Returns the range at which the lines of `oldText` best align with the file, scored by matching line length. */
function alignLines({ normalizedLines, lines }: IndexedFile, oldText: string): LineRange | undefined {
  const oldLines = normalizeLines(oldText.trim())
  const indexByLine = new Map(oldLines.map((line, index) => [line, index]))
  const scoreByStart = new Map<number, number>()
  let bestAlignment = { start: 0, score: 0 }
  for (const [fileLineIndex, line] of normalizedLines.entries()) {
    const index = indexByLine.get(line)
    // Ignore punctuation-only lines such as `}`, which match in too many positions.
    if (index === undefined || !/[\p{L}\p{N}]/u.test(line)) continue
    const start = fileLineIndex - index
    const score = (scoreByStart.get(start) ?? 0) + line.length
    scoreByStart.set(start, score)
    if (score > bestAlignment.score) bestAlignment = { start, score }
  }
  if (bestAlignment.score === 0) return undefined
  return { start: Math.max(bestAlignment.start, 0), end: Math.min(bestAlignment.start + oldLines.length, lines.length) }
}

const tokenizeLine = (line: string): Set<string> => new Set(line.match(/[\p{L}\p{N}]+|[^\s\p{L}\p{N}]/gu))

/** Returns the range around the file line that is most similar to the longest line of `oldText`. */
function findSimilarLine({ lines }: IndexedFile, oldText: string): LineRange | undefined {
  const oldLines = oldText.trim().split('\n')
  const longestLine = oldLines.reduce((maximum, line) => (line.length > maximum.length ? line : maximum))
  const expectedTokens = tokenizeLine(longestLine)
  const similarities = lines.map((line) => {
    const tokens = [...tokenizeLine(line)]
    return (2 * tokens.filter((token) => expectedTokens.has(token)).length) / (tokens.length + expectedTokens.size) || 0
  })
  const maximum = similarities.reduce((maxSimilarity, similarity) => Math.max(maxSimilarity, similarity))
  if (maximum < MIN_SIMILARITY) return undefined
  const start = similarities.indexOf(maximum) - oldLines.indexOf(longestLine)
  return { start: Math.max(start, 0), end: Math.min(start + oldLines.length, lines.length) }
}

/** A range longer than `MAX_QUOTED_LINES` is quoted from two lines before its first line that is not in `oldText`. */
function formatExcerpt(
  { lines }: IndexedFile,
  { start, end }: LineRange,
  oldText: string,
  availableBytes: number,
): string {
  const oldLines = new Set(oldText.split('\n'))
  const firstMismatchIndex = lines.slice(start, end).findIndex((line) => !oldLines.has(line))
  const firstLineIndex = end - start > MAX_QUOTED_LINES ? start + Math.max(firstMismatchIndex - 2, 0) : start
  const excerptLines = lines
    .slice(firstLineIndex, Math.min(end, firstLineIndex + MAX_QUOTED_LINES))
    .map((line) => truncateLine(line, oldText))
  while (excerptLines.length > 1 && Buffer.byteLength(excerptLines.join('\n')) > availableBytes) excerptLines.pop()
  const note = excerptLines.length < end - start ? `[Excerpt of lines ${start + 1}-${end}.]` : ''
  return `${numberLines(`${excerptLines.join('\n')}\n`, firstLineIndex + 1)}${note}`.replace(/\n$/, '')
}

/** Truncates `line` to `MAX_LINE_LENGTH` characters around the longest word of `oldText`. */
function truncateLine(line: string, oldText: string): string {
  if (line.length <= MAX_LINE_LENGTH) return line
  const longestWord = oldText
    .split(/\W+/)
    .reduce((longerWord, candidate) => (candidate.length > longerWord.length ? candidate : longerWord))
  const startOffset = Math.max(0, line.indexOf(longestWord) - MAX_LINE_LENGTH / 2)
  const remainingText = line.slice(startOffset).replace(/^[\udc00-\udfff]/u, '')
  const excerpt = firstCharacters(remainingText, MAX_LINE_LENGTH)
  return `${startOffset > 0 ? '…' : ''}${excerpt}${excerpt.length < remainingText.length ? '…' : ''}`
}
