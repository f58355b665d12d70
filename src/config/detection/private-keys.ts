// Finds the body of PEM, OpenSSH and PGP private keys. Each line is a separate finding, which preserves line numbers
// and the text between the lines: diff markers, grep prefixes, indentation and string syntax.
import type { Finding } from './patterns.ts'

const MARKER_PATTERN = /----[- ](BEGIN|END) [A-Z\d ]{0,30}PRIVATE KEY(?: BLOCK)?[- ]----/g
const BASE64_PATTERN = /(?:[A-Za-z\d+/]|\\\/){4,20000}={0,2}/g
const LINE_END_PATTERN = /^(?:\\+[rn]|["'`\r\n]|\s*$)/
const MIN_FULL_LINE_LENGTH = 32
/** The lengths of a full line of PEM, OpenSSH and MIME base64. */
const FULL_LINE_LENGTHS = [64, 70, 76]
/** The maximum distance between two lines of a key, or between a marker and the nearest line. */
const MAX_GAP = 300
export const MAX_KEY_LENGTH = 16 * 1024

/** Excludes paths and identifiers, which have few uppercase letters. */
const isFullLine = (line: string): boolean =>
  line.length >= MIN_FULL_LINE_LENGTH && line.replace(/[^A-Z]/g, '').length >= line.length / 6

/** Returns the lines of key material in `text`, which is adjacent to a marker. */
function findKeyLines(text: string, isAddedInDiff: boolean): Finding[] {
  const findings: Finding[] = []
  let fullLineEnd = Number.NEGATIVE_INFINITY
  for (const { 0: run, index } of text.matchAll(BASE64_PATTERN)) {
    const end = index + run.length
    const startsWithEscape = text[index - 1] === '\\' && /^[nrt]/.test(run)
    const startsWithDiffMarker =
      run[0] === '+' && text[index - 1] === '\n' && (isAddedInDiff || FULL_LINE_LENGTHS.includes(run.length - 1))
    if (isFullLine(run)) fullLineEnd = end
    else if (index - fullLineEnd <= MAX_GAP && LINE_END_PATTERN.test(text.slice(end, end + 8)))
      fullLineEnd = Number.NEGATIVE_INFINITY
    else continue
    findings.push({ start: startsWithEscape || startsWithDiffMarker ? index + 1 : index, end, name: 'PRIVATE_KEY' })
  }
  return findings
}

/** Returns the first `findings` that are at most `MAX_GAP` apart, starting from the marker at `markerOffset`. */
function takeAdjacent(findings: Finding[], markerOffset: number): Finding[] {
  const gapIndex = findings.findIndex(({ start, end }, index) => {
    const previous = findings[index - 1] ?? { start: markerOffset, end: markerOffset }
    return Math.max(start - previous.end, previous.start - end) > MAX_GAP
  })
  return gapIndex < 0 ? findings : findings.slice(0, gapIndex)
}

/** Also finds a key that has only one of its markers, as in the output of `head` or `tail`. */
export function findPrivateKeys(text: string): Finding[] {
  if (!text.includes('PRIVATE KEY')) return []
  const markers = [...text.matchAll(MARKER_PATTERN)]
  return markers.flatMap(({ 0: marker, 1: kind, index }, markerIndex) => {
    const isBegin = kind === 'BEGIN'
    const start = isBegin
      ? index + marker.length
      : Math.max(index - MAX_KEY_LENGTH, markers[markerIndex - 1]?.index ?? 0)
    const end = isBegin ? Math.min(start + MAX_KEY_LENGTH, markers[markerIndex + 1]?.index ?? text.length) : index
    // A certificate may follow a truncated key.
    const [body = ''] = isBegin ? text.slice(start, end).split('-----BEGIN', 1) : [text.slice(start, end)]
    const lines = findKeyLines(body, text[index - 1] === '+')
    return (isBegin ? takeAdjacent(lines, 0) : takeAdjacent(lines.reverse(), end - start)).map((line) => ({
      ...line,
      start: start + line.start,
      end: start + line.end,
    }))
  })
}

/** Returns the offset of the last `BEGIN` marker in `text` if no `END` marker follows it. */
export function findUnterminatedKey(text: string): number | undefined {
  const lastMarker = [...text.matchAll(MARKER_PATTERN)].at(-1)
  return lastMarker?.[1] === 'BEGIN' ? lastMarker.index : undefined
}
