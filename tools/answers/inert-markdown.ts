// Decides whether a message can be embedded in an exported document as Markdown, without affecting that document.
import type { MarkdownParser } from '@lezer/markdown'

/** The document's own headings use levels 1 to 3. */
const MIN_HEADING_LEVEL = 4
const MAX_HEADING_LEVEL = 6
/** Parsing some inline syntax takes quadratic time, so a message with a longer paragraph is fenced instead. */
const MAX_PARAGRAPH_CHARACTERS = 50_000
const SENTINEL_HEADING = '\n\n# Next'
const DOCUMENT_HEADING = /^\W*(user|assistant|chat|compaction|(call|result) of\b.*)\W*$/i
/** Nodes whose content is displayed literally. */
const LITERAL_NODES = /^(FencedCode|CodeBlock|InlineCode|Escape)$/
/** An image loads a URL when it is displayed, and a reference definition applies to the other messages too. */
const ACTIVE_NODES = /^(Image|LinkReference|SetextHeading\d)$/
const SAFE_URL = /^<?(https?:|mailto:|[^:&\\]*$|[\w./-]+:\d[\d:-]*>?$)/i

/** Returns the `#` marks of each heading as a range of offsets, or `undefined` if `text` has active content. */
function findHeadingMarks(text: string, parser: MarkdownParser): [number, number][] | undefined {
  const tree = parser.parse(text + SENTINEL_HEADING)
  // An unclosed fence or HTML block includes the heading that follows it.
  let isInert = tree.topNode.lastChild?.name === 'ATXHeading1'
  const headingMarks: [number, number][] = []
  let markupText = ''
  let markupOffset = 0
  tree.iterate({
    to: text.length,
    enter({ name, from, to }) {
      const source = text.slice(from, to)
      if (ACTIVE_NODES.test(name) || (name === 'URL' && !SAFE_URL.test(source))) isInert = false
      if (name.startsWith('ATXHeading')) {
        if (DOCUMENT_HEADING.test(source)) isInert = false
        headingMarks.push([from, from + Number(name.at(-1))])
      }
      if (!LITERAL_NODES.test(name)) return true
      markupText += `${text.slice(markupOffset, from)} `
      markupOffset = to
      return false
    },
  })
  // Renderers disagree on what a tag is, so anything outside code that starts like one counts.
  const hasTag = /<(?!https?:[^\s<>]*>)[a-z/!?]/i.test(markupText + text.slice(markupOffset))
  return isInert && !hasTag ? headingMarks : undefined
}

/** Returns `rawText` with its headings below the document's, or `undefined` if it must be fenced. */
export async function toInertMarkdown(rawText: string): Promise<string | undefined> {
  // CommonMark ends a line at a carriage return, but the parser does not.
  const text = rawText.replace(/\r\n?/g, '\n')
  if (!/[<[#`~=-]/.test(text)) return text
  if (text.split('\n\n').some((paragraph) => paragraph.length > MAX_PARAGRAPH_CHARACTERS)) return undefined
  const { parser, Table } = await import('@lezer/markdown')
  const headingMarks = findHeadingMarks(text, parser)
  // A renderer with tables splits a code span at `|`, which exposes its content.
  if (!headingMarks || (text.includes('|') && !findHeadingMarks(text, parser.configure(Table)))) return undefined
  const topLevel = headingMarks.reduce((level, [from, to]) => Math.min(level, to - from), MIN_HEADING_LEVEL)
  const parts = headingMarks.map(([from, to], index) => {
    const level = Math.min(to - from + MIN_HEADING_LEVEL - topLevel, MAX_HEADING_LEVEL)
    return text.slice(headingMarks[index - 1]?.[1] ?? 0, from) + '#'.repeat(level)
  })
  return parts.join('') + text.slice(headingMarks.at(-1)?.[1] ?? 0)
}
