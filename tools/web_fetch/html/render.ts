// Renders an HTML tree as Markdown. Text is never escaped: snake_case is clearer to a model than snake\_case.
import { createBacktickDelimiter, oneLine } from 'pipechat/kit'
import { CONTROL_FORMATTERS } from './controls.ts'
import {
  type ChildNode,
  type Element,
  findElements,
  getAttribute,
  getChildElements,
  getTextContent,
  hasAttribute,
  isElement,
  type ParentNode,
} from './dom.ts'
import { appendCollapsedText, encloseText, type Flow, joinFlow, LINE, PARAGRAPH, SPACE } from './flow.ts'
import { TableGrid } from './grid.ts'
import { createMarkerGenerator } from './list-markers.ts'
import { formatMath } from './math.ts'
import { BLOCK_DISPLAY, type Style, type StyleSheet } from './styles.ts'

const createTagSet = (tagNames: string): Set<string> => new Set(tagNames.split(' '))
const PARAGRAPH_TAGS = createTagSet(
  'p h1 h2 h3 h4 h5 h6 pre xmp listing plaintext blockquote table ul ol menu dir dl hr figure address article aside details fieldset footer form header hgroup main nav section search dialog caption title',
)
const LINE_TAGS = createTagSet('div center li dt dd tr summary legend figcaption textarea foreignObject text')
const SPACED_TAGS = createTagSet('td th button svg iframe input select progress meter')
const PREFORMATTED_TAGS = createTagSet('pre xmp listing plaintext textarea')
/** Their children are fallback content, which a browser does not display. */
const MEDIA_TAGS = createTagSet('iframe video audio canvas')
const EMPHASIS_MARKERS = new Map(Object.entries({ b: '**', strong: '**', i: '_', em: '_' }))
/** Footnote links, ordinal suffixes and trademark symbols need no superscript notation. */
const LITERAL_SCRIPT = /^(\[.*|st|nd|rd|th|[®™]|)$/s

/** State that an element inherits from its ancestors. */
interface Scope {
  whiteSpace: string
  isInvisible: boolean
  /** In code, Markdown syntax would be read as part of the text. */
  isCode: boolean
  /** Whether the parent is a flex or grid container, which separates its children. */
  isLayoutItem: boolean
  getListMarker?: (item: Element) => string
}

/** Returns the gap that surrounds `element`, or `undefined` if it is inline. */
function getGap({ tagName }: Element, { display = '', position }: Style, scope: Scope): number | undefined {
  if (display === 'inline' && tagName !== 'li') return undefined
  if (PARAGRAPH_TAGS.has(tagName)) return scope.isCode || (scope.getListMarker && tagName !== 'p') ? LINE : PARAGRAPH
  if (LINE_TAGS.has(tagName) || BLOCK_DISPLAY.test(display)) return LINE
  const isOutOfFlow = !scope.isCode && (position === 'absolute' || position === 'fixed')
  return SPACED_TAGS.has(tagName) || display === 'table-cell' || scope.isLayoutItem || isOutOfFlow ? SPACE : undefined
}

function formatCodeBlock(element: Element, code: string): string {
  const classNames = [element, ...getChildElements(element).slice(0, 1)].map((node) => getAttribute(node, 'class'))
  const [, language = ''] = /\blanguage-([\w#+-]+)/.exec(classNames.join(' ')) ?? []
  const delimiter = createBacktickDelimiter(code, 3)
  return code.trim() && `${delimiter}${language}\n${code}\n${delimiter}`
}

/** The rows of a layout table contain blocks, which must not be collapsed into one line. */
const isDataRow = (row: Element): boolean => findElements(row, ['table', 'pre', 'h1', 'h2', 'h3']).length === 0

export class MarkdownRenderer {
  private readonly flow: Flow = []
  private readonly grid = new TableGrid()
  private readonly styleSheet: StyleSheet
  private readonly baseUrl: URL

  constructor(styleSheet: StyleSheet, baseUrl: URL) {
    this.styleSheet = styleSheet
    this.baseUrl = baseUrl
  }

  render(document: ParentNode): string {
    return this.captureChildren(document, {
      whiteSpace: 'normal',
      isInvisible: false,
      isCode: false,
      isLayoutItem: false,
    })
  }

  /** Returns the text that `callback` renders, and removes it from the flow. */
  private captureText(callback: () => void): string {
    const startIndex = this.flow.length
    callback()
    return joinFlow(this.flow.splice(startIndex))
  }

  private captureChildren(parent: ParentNode, scope: Scope): string {
    return this.captureText(() => this.renderChildren(parent, scope))
  }

  private renderChildren(parent: ParentNode, scope: Scope): void {
    // KaTeX and MathJax emit a formula twice: as MathML, and as positioned glyphs that are marked `aria-hidden`.
    const hasFormula = parent.childNodes.length <= 3 && getChildElements(parent).some((child) => this.isFormula(child))
    for (const child of parent.childNodes)
      if (!(hasFormula && isElement(child) && getAttribute(child, 'aria-hidden') === 'true'))
        this.renderNode(child, scope)
  }

  private isFormula(element: Element): boolean {
    const wrapsMath = element.childNodes[0]?.nodeName === 'math'
    return wrapsMath && this.styleSheet.getStyle(element).display !== 'none'
  }

  private renderNode(node: ChildNode, scope: Scope): void {
    if (isElement(node)) this.renderElement(node, scope)
    else if (node.nodeName === '#text') this.renderText(getTextContent(node).replaceAll('\u00ad', ''), scope)
  }

  private renderText(text: string, { isInvisible, whiteSpace }: Scope): void {
    if (isInvisible) this.flow.push(SPACE)
    else if (/^(pre|pre-wrap|break-spaces)$/.test(whiteSpace)) this.flow.push(text)
    else if (whiteSpace !== 'pre-line') appendCollapsedText(this.flow, text)
    else
      for (const [index, line] of text.split('\n').entries()) {
        if (index > 0) this.flow.push('\n')
        appendCollapsedText(this.flow, line)
      }
  }

  private renderElement(element: Element, parentScope: Scope): void {
    const { tagName } = element
    // MathJax 2 displays the source in these scripts.
    if (tagName === 'script' && getAttribute(element, 'type')?.startsWith('math/tex'))
      return void this.flow.push(`$${getTextContent(element).trim()}$`)
    if ('content' in element && hasAttribute(element, 'shadowrootmode'))
      return this.renderChildren(element.content as ParentNode, parentScope)
    const style = this.styleSheet.getStyle(element)
    const isTooltip = tagName === 'title' && element.namespaceURI.endsWith('svg')
    const hasZeroFontSize = Number.parseFloat(style['font-size'] ?? '') === 0 && getChildElements(element).length === 0
    if (style.display === 'none' || isTooltip || hasZeroFontSize) return

    const scope: Scope = {
      ...parentScope,
      whiteSpace: PREFORMATTED_TAGS.has(tagName) ? 'pre' : (style['white-space'] ?? parentScope.whiteSpace),
      isInvisible: style.visibility ? /^(hidden|collapse)$/.test(style.visibility) : parentScope.isInvisible,
      isLayoutItem: !parentScope.isCode && /flex|grid/.test(style.display ?? ''),
    }
    const isPositionedText = tagName === 'tspan' && element.attrs.some(({ name }) => /^(x|y|dy)$/.test(name))
    const gap = isPositionedText ? LINE : getGap(element, style, parentScope)
    if (gap !== undefined) this.flow.push(gap)
    const startIndex = this.flow.length
    if (scope.isInvisible) this.renderChildren(element, scope)
    else if (scope.isCode) this.renderContent(element, scope)
    else this.renderMarkup(element, scope)
    this.applyNotation(tagName, style, startIndex)
    if (gap !== undefined) this.flow.push(gap)
  }

  /** Marks the styles that change the meaning of the text from `startIndex` on. */
  private applyNotation(tagName: string, style: Style, startIndex: number): void {
    const { flow } = this
    const alignment = style['vertical-align'] ?? tagName
    if (/^(sup|super|sub)$/.test(alignment) && !LITERAL_SCRIPT.test(joinFlow(flow.slice(startIndex))))
      encloseText(flow, startIndex, alignment === 'sub' ? '_{' : '^{', '}')
    if (
      /^(del|s|strike)$/.test(tagName) ||
      (style['text-decoration-line'] ?? style['text-decoration'])?.includes('line-through')
    )
      encloseText(flow, startIndex, '~~', '~~')
    if (tagName === 'q') encloseText(flow, startIndex, '“', '”')
    if (tagName === 'rt') encloseText(flow, startIndex, '(', ')')
  }

  /** Renders what a reader sees of `element`, without Markdown syntax. */
  private renderContent(element: Element, scope: Scope): void {
    const { tagName } = element
    const formatControl = CONTROL_FORMATTERS.get(tagName)
    if (formatControl) this.flow.push(formatControl(element))
    else if (tagName === 'br') this.flow.push('\n')
    else if (tagName === 'math') this.flow.push(formatMath(element))
    else if (tagName === 'img') appendCollapsedText(this.flow, getAttribute(element, 'alt') ?? '')
    else if (tagName === 'iframe') appendCollapsedText(this.flow, getAttribute(element, 'title') || 'Embedded page')
    else if (!MEDIA_TAGS.has(tagName)) {
      this.renderGeneratedText(element, ':before', scope)
      this.renderChildren(element, scope)
      this.renderGeneratedText(element, ':after', scope)
    }
  }

  /** In code, generated text is a line number or a shell prompt, which a reader does not copy. */
  private renderGeneratedText(element: Element, pseudoElement: ':before' | ':after', scope: Scope): void {
    if (!scope.isCode) appendCollapsedText(this.flow, this.styleSheet.getGeneratedText(element, pseudoElement))
  }

  private renderMarkup(element: Element, scope: Scope): void {
    const { flow } = this
    const { tagName } = element
    const startIndex = flow.length
    const captureContent = (changes?: Partial<Scope>): string => this.captureChildren(element, { ...scope, ...changes })
    if (PREFORMATTED_TAGS.has(tagName)) flow.push(formatCodeBlock(element, captureContent({ isCode: true })))
    else if (tagName === 'code' && findElements(element, ['pre']).length === 0) this.renderInlineCode(element, scope)
    else if (tagName === 'title') flow.push(`Title: ${captureContent()}`)
    else if (tagName === 'hr') flow.push('---')
    else if (tagName === 'blockquote') flow.push(captureContent().replace(/^(?=.)|(?<=\n)/g, '> '))
    else if (tagName === 'li') this.renderListItem(element, scope)
    else if (tagName === 'tr' && isDataRow(element)) this.renderRow(element, scope)
    else if (/^(ul|ol|menu|dir)$/.test(tagName))
      this.renderChildren(element, { ...scope, getListMarker: createMarkerGenerator(element) })
    else this.renderContent(element, scope)

    const emphasisMarker = EMPHASIS_MARKERS.get(tagName)
    if (emphasisMarker) encloseText(flow, startIndex, emphasisMarker, emphasisMarker)
    else if (/^h[1-6]$/.test(tagName)) encloseText(flow, startIndex, `${'#'.repeat(Number(tagName[1]))} `, '')
    else if (/^(a|img|iframe)$/.test(tagName)) {
      const link = getAttribute(element, tagName === 'a' ? 'href' : 'src')
      const target = link ? URL.parse(link, this.baseUrl.href) : null
      if (target && /^(https?|mailto):$/.test(target.protocol)) encloseText(flow, startIndex, '[', `](${target})`)
    }
  }

  private renderInlineCode(element: Element, scope: Scope): void {
    const startIndex = this.flow.length
    this.renderChildren(element, { ...scope, isCode: true })
    const delimiter = createBacktickDelimiter(joinFlow(this.flow.slice(startIndex)), 1)
    const padding = delimiter.length > 1 ? ' ' : ''
    encloseText(this.flow, startIndex, delimiter + padding, padding + delimiter)
  }

  private renderListItem(item: Element, scope: Scope): void {
    const marker = scope.getListMarker?.(item) ?? '- '
    const text = this.captureChildren(item, scope)
    if (text) this.flow.push(marker + text.replace(/\n(?!\n)/g, `\n${' '.repeat(marker.length)}`))
  }

  private renderRow(row: Element, scope: Scope): void {
    const cells = getChildElements(row).filter((cell) => this.styleSheet.getStyle(cell).display !== 'none')
    const formatCell = (cell: Element): string =>
      this.captureText(() => this.renderElement(cell, scope))
        .split(/\n+/)
        .map(oneLine)
        .join('<br>')
        .replaceAll('|', '\\|')
    const columns = this.grid.alignRow(
      row,
      cells.map((cell) => [cell, formatCell(cell)]),
    )
    if (columns.length > 0) this.flow.push(`| ${columns.join(' | ')} |`)
    const isHeader = cells[0]?.tagName === 'th' && row.parentNode?.childNodes.find(isElement) === row
    const isFirstSection = () => (row.parentNode as Element).parentNode?.childNodes.find(isRowGroup) === row.parentNode
    if (isHeader && isFirstSection()) this.flow.push(LINE, `|${' --- |'.repeat(columns.length)}`)
  }
}

const isRowGroup = ({ nodeName }: ChildNode): boolean => nodeName === 'thead' || nodeName === 'tbody'
