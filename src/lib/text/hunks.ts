// Formats the hunks of a unified diff in bounded time and memory.
import { MB } from '../size.ts'
import { countLineBreaks } from './text.ts'

const CONTEXT_LINES = 3
const DIFF_TIMEOUT_MS = 500
const MAX_DIFF_INPUT_LENGTH = 2 * MB
const COMPARE_BLOCK_LENGTH = 4096

/** Returns the length of a common prefix or suffix, up to `limit`. `isRangeEqual` compares a range of both texts. */
function getCommonLength(limit: number, isRangeEqual: (startOffset: number, endOffset: number) => boolean): number {
  let length = 0
  for (const step of [COMPARE_BLOCK_LENGTH, 1])
    while (length + step <= limit && isRangeEqual(length, length + step)) length += step
  return length
}

const findLineStart = (text: string, offset: number): number =>
  offset > 0 ? text.lastIndexOf('\n', offset - 1) + 1 : 0
const findNextLine = (text: string, offset: number): number => text.indexOf('\n', offset) + 1 || text.length

/** Returns the changed lines of each text and their context lines. `skipped` counts the lines before the context. */
function findChangedRegion(
  oldText: string,
  newText: string,
): Record<'lead' | 'removed' | 'added' | 'trail', string> & { skipped: number } {
  const minLength = Math.min(oldText.length, newText.length)
  const changeStart = findLineStart(
    oldText,
    getCommonLength(
      minLength,
      (startOffset, endOffset) => oldText.slice(startOffset, endOffset) === newText.slice(startOffset, endOffset),
    ),
  )
  const sliceFromEnd = (text: string, startOffset: number, endOffset: number): string =>
    text.slice(text.length - endOffset, text.length - startOffset)
  const commonSuffixLength = getCommonLength(
    minLength - changeStart,
    (startOffset, endOffset) =>
      sliceFromEnd(oldText, startOffset, endOffset) === sliceFromEnd(newText, startOffset, endOffset),
  )
  const startsLine = (text: string): boolean =>
    findLineStart(text, text.length - commonSuffixLength) === text.length - commonSuffixLength
  const changeEnd =
    startsLine(oldText) && startsLine(newText)
      ? oldText.length - commonSuffixLength
      : findNextLine(oldText, oldText.length - commonSuffixLength)
  let [startOffset, endOffset] = [changeStart, changeEnd]
  for (let line = 0; line < CONTEXT_LINES; line++)
    [startOffset, endOffset] = [findLineStart(oldText, startOffset - 1), findNextLine(oldText, endOffset)]
  return {
    skipped: countLineBreaks(oldText.slice(0, startOffset)),
    lead: oldText.slice(startOffset, changeStart),
    removed: oldText.slice(changeStart, changeEnd),
    added: newText.slice(changeStart, newText.length - (oldText.length - changeEnd)),
    trail: oldText.slice(changeEnd, endOffset),
  }
}

function prefixLines(prefix: string, lines: string): string {
  if (!lines) return ''
  const terminator = lines.endsWith('\n') ? '\n' : '\n\\ No newline at end of file\n'
  return prefix + lines.replace(/\n$/, '').replaceAll('\n', `\n${prefix}`) + terminator
}

export function formatHunks(diff: typeof import('diff'), oldText: string, newText: string): string {
  if (oldText === newText) return ''
  const {
    skipped: skippedLineCount,
    lead: leadingContext,
    removed: removedText,
    added: addedText,
    trail: trailingContext,
  } = findChangedRegion(oldText, newText)
  const [oldRegion = '', newRegion = ''] = [removedText, addedText].map(
    (changedText) => leadingContext + changedText + trailingContext,
  )
  const options = { context: CONTEXT_LINES, timeout: DIFF_TIMEOUT_MS }
  const patch =
    oldRegion.length + newRegion.length < MAX_DIFF_INPUT_LENGTH &&
    diff.structuredPatch('', '', oldRegion, newRegion, '', '', options)
  const formatRange = (start: number, lineCount: number): string =>
    `${skippedLineCount + start - Number(lineCount === 0)},${lineCount}`
  if (patch) {
    const hunks = patch.hunks.map(
      ({ oldStart, oldLines, newStart, newLines, lines }) =>
        `@@ -${formatRange(oldStart, oldLines)} +${formatRange(newStart, newLines)} @@\n${lines.join('\n')}\n`,
    )
    return hunks.join('')
  }
  // Fallback: a valid but non-minimal diff, with one hunk from the first changed line to the last.
  const countLines = (text: string): number => countLineBreaks(text) + Number(text !== '' && !text.endsWith('\n'))
  const body =
    prefixLines(' ', leadingContext) +
    prefixLines('-', removedText) +
    prefixLines('+', addedText) +
    prefixLines(' ', trailingContext)
  return `@@ -${formatRange(1, countLines(oldRegion))} +${formatRange(1, countLines(newRegion))} @@\n${body}`
}
