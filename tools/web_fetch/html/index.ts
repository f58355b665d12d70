// Converts a page to Markdown that has the text and line breaks that a reader sees.
import { defaultTreeAdapter, parse } from 'parse5'
import { runInTime } from 'pipechat/kit'
import { findElements, getAttribute, getTextContent, hasAttribute, type ParentNode } from './dom.ts'
import { MarkdownRenderer } from './render.ts'
import { StyleSheet } from './styles.ts'

const MAX_DEPTH = 500
// A long article has about 40,000 tags.
const MAX_TAGS = 120_000
const CONVERSION_TIMEOUT_SECONDS = 10

interface ConversionOptions {
  /** Whether a page with more than `MAX_TAGS` tags throws instead of being truncated. */
  requireComplete?: boolean
  isXhtml: boolean
}

function parseHtml(html: string): ParentNode {
  let depth = 0
  function onItemPush(): void {
    if (++depth > MAX_DEPTH) throw new Error(`The page nests more than ${MAX_DEPTH} elements deep.`)
  }
  return parse(html, { treeAdapter: { ...defaultTreeAdapter, onItemPush, onItemPop: () => void depth-- } })
}

function renderDocument(document: ParentNode, url: URL): string {
  const styleSheet = new StyleSheet()
  for (const element of findElements(document, ['style']))
    styleSheet.add(getTextContent(element), !/^(|all|screen)$/i.test(getAttribute(element, 'media') ?? ''))
  const base = findElements(document, ['base']).find((element) => hasAttribute(element, 'href'))
  const baseUrl = base && URL.parse(getAttribute(base, 'href') ?? '', url.href)
  return new MarkdownRenderer(styleSheet, baseUrl ?? url).render(document)
}

/** An HTML parser ignores the slash in `<script/>`, and would read the rest of the page as that element's content. */
const expandEmptyElements = (xhtml: string): string => xhtml.replace(/<(?!br\b)(\w+)(\s[^<>]*)?\/>/g, '<$1$2></$1>')

export async function convertHtmlToMarkdown(
  html: string,
  url: URL,
  { requireComplete, isXhtml }: ConversionOptions,
): Promise<string> {
  const truncatedHtml = html.split('<', MAX_TAGS + 1).join('<')
  const isTruncated = truncatedHtml.length < html.length
  if (requireComplete && isTruncated) throw new Error(`The page exceeds the limit of ${MAX_TAGS} tags.`)
  const note = isTruncated ? `[Only the first ${MAX_TAGS} tags of the page were read.]\n\n` : ''
  return runInTime(
    () => note + renderDocument(parseHtml(isXhtml ? expandEmptyElements(truncatedHtml) : truncatedHtml), url),
    CONVERSION_TIMEOUT_SECONDS,
    `HTML conversion timed out after ${CONVERSION_TIMEOUT_SECONDS} s.`,
  )
}
