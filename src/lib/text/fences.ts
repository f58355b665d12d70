// Parses and creates Markdown code fences. Only the fences determine the parsed blocks, never the text around them.

interface Fence {
  indent: number
  delimiter: string
  info: string
}

export interface CodeBlock {
  /** The info string after the opening fence, such as `python`. */
  info: string
  code: string
  /** False if the text ends before the closing fence, so `code` may be incomplete or include other text. */
  isClosed: boolean
}

export interface LocatedBlock extends CodeBlock {
  /** The line range, including both fences. `endIndex` is exclusive. */
  startIndex: number
  endIndex: number
}

const MAX_INDENT = 3
const LIST_ITEM_PATTERN = /^ *(-|\*|\d+[.)]) /

function parseFence(line: string): Fence | undefined {
  const [, indent = '', delimiter, info = ''] = /^( *)(`{3,}|~{3,})(.*)/s.exec(line) ?? []
  const isInlineCode = delimiter?.startsWith('`') && info.includes('`')
  return delimiter && !isInlineCode ? { indent: indent.length, delimiter, info: info.trim() } : undefined
}

/** Returns -1 if the block is unclosed. Unlike in CommonMark, a fence with an info string opens a nested block. */
function findClosingIndex(lines: string[], startIndex: number, { indent, delimiter }: Fence): number {
  const openDelimiters = [delimiter]
  for (let index = startIndex + 1; index < lines.length; index++) {
    const fence = parseFence(lines[index] as string)
    if (!fence || fence.indent > indent || !fence.delimiter.startsWith(openDelimiters.at(-1) as string)) continue
    if (fence.info) openDelimiters.push(fence.delimiter)
    else openDelimiters.pop()
    if (openDelimiters.length === 0) return index
  }
  return -1
}

function parseBlock(lines: string[], startIndex: number, fence: Fence): LocatedBlock {
  const closingIndex = findClosingIndex(lines, startIndex, fence)
  const indentPattern = new RegExp(`^ {0,${fence.indent}}`)
  const codeLines = lines
    .slice(startIndex + 1, closingIndex < 0 ? undefined : closingIndex)
    .map((line) => line.replace(indentPattern, ''))
  const code = codeLines.join('\n')
  const block = { info: fence.info, startIndex }
  if (closingIndex >= 0) return { ...block, code: `${code}\n`, isClosed: true, endIndex: closingIndex + 1 }
  // Some models append the closing fence to the last code line.
  const trimmedCode = code.trimEnd()
  const isClosed = trimmedCode.indexOf(fence.delimiter) === Math.max(0, trimmedCode.length - fence.delimiter.length)
  const unfencedCode = isClosed ? trimmedCode.slice(0, -fence.delimiter.length) : trimmedCode
  return { ...block, code: `${unfencedCode}\n`, isClosed, endIndex: lines.length }
}

/** Returns the outermost blocks of `lines`. A fence indented by four spaces opens a block only after a list item. */
export function locateCodeBlocks(lines: string[]): LocatedBlock[] {
  const blocks: LocatedBlock[] = []
  let isInList = false
  for (let index = 0; index < lines.length; index++) {
    const line = lines[index] as string
    isInList ||= LIST_ITEM_PATTERN.test(line)
    const fence = parseFence(line)
    if (!fence || (fence.indent > MAX_INDENT && !isInList)) continue
    const block = parseBlock(lines, index, fence)
    blocks.push(block)
    index = block.endIndex - 1
  }
  return blocks
}

/** Returns the outermost fenced code blocks of Markdown `text`. */
export const codeBlocks = (text: string): CodeBlock[] =>
  locateCodeBlocks(text.split('\n')).map(({ info, code, isClosed }) => ({ info, code, isClosed }))

/** Returns at least `minLength` backticks, and more than the longest backtick run in `text`. */
export function createBacktickDelimiter(text: string, minLength: number): string {
  return '`'.repeat(text.matchAll(/`+/g).reduce((length, [run]) => Math.max(length, run.length + 1), minLength))
}
