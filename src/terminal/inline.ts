// Parses inline Markdown into styled spans. Where CommonMark would consume characters of a glob, a path or a formula,
// the text is preserved verbatim.
import type { Element, MarkdownParser } from '@lezer/markdown'
import type { StyledSpan } from './spans.ts'
import { isSingleWidth, SGR_CODES, toPrintableLine } from './text.ts'

const MARKUP_PATTERN = /[*_`[\\~<&]/
// Paragraph segments are shorter than this limit. A longer table cell could nest deeply enough to overflow the stack.
const MAX_INLINE_CHARACTERS = 5000
const EMPHASIS_STYLES = new Map([
  ['StrongEmphasis', SGR_CODES.bold],
  ['Emphasis', SGR_CODES.italic],
  ['Strikethrough', SGR_CODES.strike],
])
// CommonMark requires a space outside an emphasis delimiter that adjoins punctuation. CJK and Thai text has none.
const UNSPACED_SCRIPT_PATTERN =
  /[\p{sc=Han}\p{sc=Hiragana}\p{sc=Katakana}\p{sc=Hangul}\p{sc=Thai}\u3001-\u303f\u30fc\uff01-\uff65]/u
const BEFORE_OPENING_MARK_PATTERN = new RegExp(
  `${UNSPACED_SCRIPT_PATTERN.source}(?=[*~]{1,3}(?![*~])[\\p{P}\\p{S}])`,
  'gu',
)
const AFTER_CLOSING_MARK_PATTERN = new RegExp(
  `(?<=[\\p{P}\\p{S}](?<![*~])[*~]{1,3})${UNSPACED_SCRIPT_PATTERN.source}`,
  'gu',
)

/**
 * Replaces CJK and Thai characters next to such delimiters with dots of equal length. Only the parser reads the result.
 */
function maskFlankingCharacters(line: string): string {
  if (isSingleWidth(line)) return line
  const toDots = (character: string): string => '.'.repeat(character.length)
  return line.replace(BEFORE_OPENING_MARK_PATTERN, toDots).replace(AFTER_CLOSING_MARK_PATTERN, toDots)
}

/** The library's `Element` type omits `children`, which includes the node's delimiter marks. */
interface InlineNode extends Element {
  children: InlineNode[]
}

let parsers: Record<'plain' | 'linking', MarkdownParser> | undefined

/** Autolink detection is slow, so it is enabled only if `text` contains `://`. */
function getInlineParser(text: string): MarkdownParser {
  if (!parsers) {
    const { parser, Strikethrough, Autolink } = require('@lezer/markdown') as typeof import('@lezer/markdown')
    const baseParser = parser.configure([Strikethrough, { remove: ['HardBreak'] }])
    parsers = { plain: baseParser, linking: baseParser.configure(Autolink) }
  }
  return text.includes('://') ? parsers.linking : parsers.plain
}

const combineStyles = (style: string, code: string): string => (style ? `${style};${code}` : code)

function decodeEntity(entity: string): string {
  const { decodeHTMLStrict } = require('entities/decode') as typeof import('entities/decode')
  return toPrintableLine(decodeHTMLStrict(entity)) || ' '
}

/** Detects delimiters that are not emphasis, as in `a*b*c`, `*.ts or *.js`, `x^* and y^*` and `__init__`. */
function isLiteralText(rawText: string, previousCharacter = '', nextCharacter = ''): boolean {
  const touchesWord =
    /[A-Za-z0-9/^]/.test(previousCharacter) && /[A-Za-z0-9/.$]/.test(nextCharacter) && !rawText.startsWith('**')
  return touchesWord || /^\*+[./$]|[/^]\*+$|^__\w+__$/.test(rawText)
}

export function parseInline(line: string, baseStyle = ''): StyledSpan[] {
  if (line.length > MAX_INLINE_CHARACTERS || !MARKUP_PATTERN.test(line)) return [{ text: line, style: baseStyle }]
  const parser = getInlineParser(line)
  const getNodeName = ({ type }: InlineNode): string => parser.nodeSet.types[type]?.name ?? ''
  // A backslash before a letter indicates LaTeX or a Windows path, so no backslash in the line is treated as an escape.
  const hasEscapes = !/\\[A-Za-z]/.test(line)

  /** Converts the text from `start` to `end`, including the `nodes` within that range. */
  function convertRangeToSpans(nodes: InlineNode[], start: number, end: number, style: string): StyledSpan[] {
    const spans: StyledSpan[] = []
    let offset = start
    for (const node of nodes) {
      if (node.from < start || node.to > end) continue
      spans.push({ text: line.slice(offset, node.from), style }, ...convertNodeToSpans(node, style))
      offset = node.to
    }
    spans.push({ text: line.slice(offset, end), style })
    return spans
  }

  function convertNodeToSpans(node: InlineNode, style: string): StyledSpan[] {
    const { from, to, children } = node
    const name = getNodeName(node)
    const rawText = line.slice(from, to)
    const [openingMark, closingMark] = children.filter((child) => getNodeName(child).endsWith('Mark'))
    const [start, end] = [openingMark?.to ?? from, closingMark?.from ?? to]
    const emphasisStyle = EMPHASIS_STYLES.get(name)
    if (emphasisStyle && !isLiteralText(rawText, line[from - 1], line[to]))
      return convertRangeToSpans(children, start, end, combineStyles(style, emphasisStyle))
    if (name === 'InlineCode')
      return [{ text: line.slice(start, end).replace(/^ (.+) $/, '$1'), style: combineStyles(style, SGR_CODES.cyan) }]
    if (name === 'Escape' && hasEscapes && /[*_`#|~$.!<>-]/.test(rawText)) return [{ text: rawText.slice(1), style }]
    if (name === 'Entity') return [{ text: decodeEntity(rawText), style }]
    if (name === 'URL' || name === 'Autolink')
      return [{ text: line.slice(start, end), style: combineStyles(style, SGR_CODES.underline) }]
    if (name !== 'Link' && name !== 'Image') return [{ text: rawText, style }]

    const urlNode = children.find((child) => getNodeName(child) === 'URL' && child.from > end)
    if (!urlNode) {
      const contentNodes = children.filter((child) => getNodeName(child) !== 'LinkMark')
      return convertRangeToSpans(contentNodes, from, to, style)
    }
    // The URL is always displayed, so that a label cannot spoof the link target.
    const url = line.slice(urlNode.from, urlNode.to).replace(/^<(.*)>$/, '$1')
    const labelSpans = convertRangeToSpans(children, start, end, combineStyles(style, SGR_CODES.underline))
    return url === line.slice(start, end) ? labelSpans : [...labelSpans, { text: ` (${url})`, style: SGR_CODES.dim }]
  }

  return convertRangeToSpans(
    parser.parseInline(maskFlankingCharacters(line), 0) as InlineNode[],
    0,
    line.length,
    baseStyle,
  )
}
