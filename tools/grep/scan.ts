// Finds matching lines. Operates on masked text, so a pattern cannot reveal the characters of a secret.
import { setImmediate } from 'node:timers/promises'
import { explainInvalid, MB, type Place, type Search } from 'pipechat/kit'
import { readBlocks, splitSegmentLines, type TextBlock } from './blocks.ts'
import type { MatchCollector } from './matches.ts'
import { createPrefilter } from './prefilter.ts'

export interface GrepScanner {
  /** Matches every file that has a matching line. */
  prefilter?: RegExp
  /** Collects the matches in `files`. Resolves to `false` once the result limit is reached. */
  scanFiles(files: Place[]): Promise<boolean>
  /** Returns notes on binary data or invalid bytes that may have hidden matches. */
  getNotes(): string[]
}

export function createGrepScanner(
  regex: RegExp,
  search: Search,
  matchCollector: MatchCollector,
  signal: AbortSignal,
): GrepScanner {
  // Testing the entire block first is much faster, but is valid only if the pattern cannot cross a line boundary.
  const canSpanLines = /\(\?<?!|\[\^|\\[sWDn]/.test(regex.source)
  // Bun's regex engine may hit its backtrack limit on a backreference and report no match. Only then does `|$` fail.
  const backtrackLimitProbe = /\\[1-9k]/.test(regex.source)
    ? new RegExp(`(?:${regex.source})|$`, regex.flags)
    : undefined
  const blockRegex = canSpanLines || backtrackLimitProbe ? undefined : new RegExp(regex, `${regex.flags}m`)
  // Invalid bytes cannot hide a match of an ASCII pattern, so such a pattern reports them only for matching files.
  const reportsEveryFile = !search.isFolder || /[^ -~]|\\[pPux]/.test(regex.source)
  const buffer = Buffer.allocUnsafe(MB)
  // The prefilter ignores placeholders, so a search for them cannot use it.
  const prefilter = /redact/i.test(regex.source) ? undefined : createPrefilter(regex)
  const invalidFileEncodings = new Map<string, TextBlock['encoding']>()
  let binaryFileName: string | undefined

  function recordDecodingIssues({ file, encoding, isExact, isBinary }: TextBlock): void {
    if (isBinary) binaryFileName = file.name
    else if (!isExact) invalidFileEncodings.set(file.name, encoding)
  }

  function matchBlock(block: TextBlock): boolean {
    if (reportsEveryFile) recordDecodingIssues(block)
    if (blockRegex && !blockRegex.test(block.text)) return true
    const lines = splitSegmentLines(block)
    return lines.every((line, lineIndex) => {
      const column = line.search(regex)
      if (column === -1 && backtrackLimitProbe?.test(line) === false)
        throw new Error('The pattern is too slow: it exceeded the backtrack limit. Use fewer * and + quantifiers.')
      if (column === -1) return true
      recordDecodingIssues(block)
      return matchCollector.add({ block, lines, lineIndex, column })
    })
  }

  async function scanFiles(files: Place[]): Promise<boolean> {
    for (const blocks of readBlocks(files, buffer, search, prefilter)) {
      // Yield to the event loop, so that rendering and Ctrl-C are handled.
      await setImmediate()
      signal.throwIfAborted()
      if (blocks.length > 0 && !(await search.match(() => blocks.every(matchBlock)))) return false
    }
    return true
  }

  function getNotes(): string[] {
    if (binaryFileName)
      return [`[${search.show(binaryFileName)} holds binary data. Only the plain text in it was searched.]`]
    const [firstEntry] = invalidFileEncodings
    if (!firstEntry) return []
    const [name, encoding] = firstEntry
    const { cause, cure: hint } = explainInvalid(search.show(name), encoding)
    const otherFilesNote = invalidFileEncodings.size > 1 ? ` (like ${invalidFileEncodings.size - 1} more)` : ''
    const effect = 'some bytes show as U+FFFD, and match no letter'
    return [`[${cause}${otherFilesNote}: ${effect}. ${hint}]`]
  }

  return { prefilter, scanFiles, getNotes }
}
