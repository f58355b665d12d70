// Collects matching lines and their context lines, and formats them grouped by file.
import type { Place, Search } from 'pipechat/kit'
import { splitSegmentLines, type TextBlock } from './blocks.ts'

const MAX_LINE_LENGTH = 300
const MAX_CONTEXT_LINES = 50
/** With at most `maxMatches` matches, context defaults to `lineCount` lines, which often saves a `read` call. */
const AUTO_CONTEXT = { maxMatches: 3, lineCount: 3 }

interface LineMatch {
  block: TextBlock
  lines: string[]
  /** Index of the matching line in `lines`. */
  lineIndex: number
  column: number
}

/** The output lines of one file, keyed by line number. */
interface FileMatches {
  matchingLines: Map<number, string>
  contextLines: Map<number, string>
}

export interface MatchCollector {
  /** Returns `false` if `match` would exceed the result limit. */
  add(match: LineMatch): boolean
  format(): { text: string; notes: string[] }
}

/** `requestedContext` is the call's `context` argument, or `undefined` if it was omitted. */
export function createMatchCollector(search: Search, requestedContext: number | undefined): MatchCollector {
  const matchesByFile = new Map<Place, FileMatches>()
  let matchCount = 0
  const getContextSize = (): number =>
    Math.min(
      requestedContext ?? (matchCount <= AUTO_CONTEXT.maxMatches ? AUTO_CONTEXT.lineCount : 0),
      MAX_CONTEXT_LINES,
    )

  function addMatch(match: LineMatch): boolean {
    const { block, lines, lineIndex, column } = match
    const lineNumber = block.startLine + lineIndex
    const existingMatches = matchesByFile.get(block.file)
    // A line that spans several blocks may match in each of them.
    if (existingMatches?.matchingLines.has(lineNumber)) return true
    const text = createExcerpt(lines[lineIndex] ?? '', column)
    const heading = existingMatches ? '' : `\n${search.show(block.file.name)}\n\n`
    if (!search.add(`${heading}${lineNumber}:${text}`)) return false
    matchCount++
    const fileMatches: FileMatches = existingMatches ?? { matchingLines: new Map(), contextLines: new Map() }
    matchesByFile.set(block.file, fileMatches)
    fileMatches.matchingLines.set(lineNumber, text)
    collectContextLines(match, getContextSize(), fileMatches.contextLines)
    return true
  }

  function renderMatches(contextSize: number): string {
    const sections = [...matchesByFile].map(([{ name }, fileMatches]) => {
      const rows = formatRows(fileMatches, contextSize)
      return rows.length === 1 ? `${search.show(name)}:${rows[0]}` : `\n${search.show(name)}\n${rows.join('\n')}\n`
    })
    return sections
      .join('\n')
      .replaceAll('\n\n\n', '\n\n')
      .replace(/^\n|\n$/g, '')
  }

  /** Reduces the number of context lines until the output fits in `search.maxBytes`. */
  function formatMatches(): { text: string; notes: string[] } {
    let contextSize = getContextSize()
    while (contextSize > 0 && Buffer.byteLength(renderMatches(contextSize)) > search.maxBytes) contextSize--
    const isContextReduced = matchCount > 0 && contextSize < (requestedContext ?? 0)
    return {
      text: renderMatches(contextSize),
      notes: isContextReduced ? [`[There was room only for context=${contextSize}.]`] : [],
    }
  }

  return { add: addMatch, format: formatMatches }
}

function collectContextLines(
  { block, lines, lineIndex }: LineMatch,
  contextSize: number,
  contextLines: FileMatches['contextLines'],
): void {
  const [firstLineNumber, lastLineNumber] = [
    block.startLine + lineIndex - contextSize,
    block.startLine + lineIndex + contextSize,
  ]
  function collectLines(sourceLines: string[], startLine: number): void {
    for (let lineNumber = firstLineNumber; lineNumber <= lastLineNumber; lineNumber++) {
      const line = sourceLines[lineNumber - startLine]
      if (line !== undefined && !contextLines.has(lineNumber)) contextLines.set(lineNumber, createExcerpt(line, 0))
    }
  }
  const { previousSegment, nextSegment } = block
  if (previousSegment && lineIndex < contextSize)
    collectLines(splitSegmentLines(previousSegment), previousSegment.startLine)
  collectLines(lines, block.startLine)
  if (nextSegment && lineIndex + contextSize >= lines.length)
    collectLines(splitSegmentLines(nextSegment), nextSegment.startLine)
}

/** As in grep, `:` marks a matching line, `-` a context line and `--` a gap. */
function formatRows({ matchingLines, contextLines }: FileMatches, contextSize: number): string[] {
  const rows: string[] = []
  let lastLineNumber = 0
  for (const matchLineNumber of matchingLines.keys()) {
    for (
      let lineNumber = Math.max(lastLineNumber + 1, matchLineNumber - contextSize);
      lineNumber <= matchLineNumber + contextSize;
      lineNumber++
    ) {
      const text = matchingLines.get(lineNumber) ?? contextLines.get(lineNumber)
      if (text === undefined) continue
      if (contextSize > 0 && lastLineNumber > 0 && lineNumber > lastLineNumber + 1) rows.push('--')
      rows.push(`${lineNumber}${matchingLines.has(lineNumber) ? ':' : '-'}${text}`)
      lastLineNumber = lineNumber
    }
  }
  return rows
}

function createExcerpt(line: string, column: number): string {
  const startOffset = line.length <= MAX_LINE_LENGTH ? 0 : Math.max(0, column - MAX_LINE_LENGTH / 3)
  const start = alignToCodePoint(line, startOffset)
  const end = alignToCodePoint(line, startOffset + MAX_LINE_LENGTH)
  return `${start > 0 ? '…' : ''}${line.slice(start, end).replaceAll('\0', '␀')}${end < line.length ? '…' : ''}`
}

/** Decrements `offset` if it is inside a surrogate pair. */
const alignToCodePoint = (text: string, offset: number): number =>
  (text.codePointAt(offset - 1) ?? 0) > 0xffff ? offset - 1 : offset
