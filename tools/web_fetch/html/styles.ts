// Computes the CSS properties that determine which text a reader sees, and where lines break.
import { type Element as CssNode, compile } from 'stylis'
import { type Element, getAttribute, hasAttribute } from './dom.ts'

const PROPERTIES = [
  'display',
  'visibility',
  'white-space',
  'font-size',
  'text-decoration',
  'text-decoration-line',
  'vertical-align',
  'position',
  'content',
] as const
type Property = (typeof PROPERTIES)[number]
export type Style = Partial<Record<Property, string>>

const HIDDEN_TAGS = new Set('script style noscript template datalist rp noembed noframes desc metadata'.split(' '))
export const BLOCK_DISPLAY = /^(block|flex|grid|list-item|table|table-row|-webkit-box)$/
const SUBJECT_CLASS = /\.[\w-]+$/
const SIMPLE_SELECTOR = /^([a-z][a-z\d]*)?[.#][\w-]+(:before|:after)?$/
/** Matches a string or `attr()`, and skips other functions and the alternative text after a slash. */
const CONTENT_TOKEN = /"((?:[^"\\]|\\.)*)"|'((?:[^'\\]|\\.)*)'|attr\(([\w-]+)\)|[\w-]+\([^)]*\)|\/.*/g
const MAX_CODE_POINT = 0x10ffff
/** Matches the classes and ids of a selector, including escapes such as `.md\:block`. */
const SELECTOR_NAME = /[.#](?:[\w-]|\\.)+/g

const getChildRules = ({ children }: CssNode): CssNode[] => (Array.isArray(children) ? children : [])

function parseDeclarations(nodes: CssNode[]): Style {
  const style: Style = {}
  for (const { type, props, children } of nodes) {
    const property = String(props).trim().toLowerCase() as Property
    if (type !== 'decl' || !PROPERTIES.includes(property)) continue
    const value = String(children)
      .replace(/!important/i, '')
      .trim()
    style[property] = property === 'content' ? value : value.toLowerCase()
  }
  return style
}

/** Decodes the escapes of a CSS string, and drops private-use characters, which are the glyphs of icon fonts. */
const decodeCssString = (text: string): string =>
  text
    .replace(/\\(?:([\da-f]{1,6}) ?|(.))/gi, (_, hex?: string, character = '') =>
      hex ? String.fromCodePoint(Math.min(Number.parseInt(hex, 16), MAX_CODE_POINT)) : character,
    )
    .replace(/\p{Co}/gu, '')

function getSelectorNames(element: Element): string[] {
  const classNames = (getAttribute(element, 'class') ?? '').split(/\s+/).map((name) => `.${name}`)
  return [...classNames, `#${getAttribute(element, 'id') ?? ''}`]
}

/** Content that a click or the page's own script reveals: tab panels, and segments that React streams. */
const isRevealable = (element: Element): boolean =>
  getAttribute(element, 'role') === 'tabpanel' ||
  getAttribute(element, 'hidden') === 'until-found' ||
  /^S:\w+$/.test(getAttribute(element, 'id') ?? '') ||
  element.tagName === 'body' ||
  element.tagName === 'html'

const isHiddenByDefault = (element: Element): boolean =>
  HIDDEN_TAGS.has(element.tagName) ||
  hasAttribute(element, 'hidden') ||
  (element.tagName === 'dialog' && !hasAttribute(element, 'open'))

/**
 * The rules of a page's `<style>` elements. There is no cascade: only an unconditional rule for one class or id
 * applies, and it hides nothing if any other rule could show the element again.
 */
export class StyleSheet {
  private readonly stylesBySelector = new Map<string, Style>()
  /** Classes and ids that occur in a rule that shows an element. */
  private readonly shownNames = new Set<string>()
  /** Classes that some rule makes a block or hides. Joining their text to adjacent text could form a wrong word or number. */
  private readonly blockNames = new Set<string>()
  private hasGeneratedText = false

  add(css: string, isConditional: boolean): void {
    this.addRules(compile(css), isConditional)
  }

  private addRules(nodes: CssNode[], isConditional: boolean): void {
    for (const node of nodes) {
      if (node.type.startsWith('@')) this.addRules(getChildRules(node), isConditional || node.type !== '@layer')
      if (node.type !== 'rule') continue
      const style = parseDeclarations(getChildRules(node))
      this.hasGeneratedText ||= style.content !== undefined
      const showsElement = (style.display ?? 'none') !== 'none' || style.visibility === 'visible'
      for (const rawSelector of node.props) {
        const selector = rawSelector.replace('::', ':')
        const isApplied = !isConditional && SIMPLE_SELECTOR.test(selector)
        if (showsElement && !/:(before|after)$/.test(selector))
          for (const [name] of selector.matchAll(SELECTOR_NAME)) this.shownNames.add(name.replaceAll('\\', ''))
        if (BLOCK_DISPLAY.test(style.display ?? '') || (style.display === 'none' && !isApplied))
          this.blockNames.add(selector.match(SUBJECT_CLASS)?.[0] ?? '')
        if (isApplied) this.stylesBySelector.set(selector, { ...this.stylesBySelector.get(selector), ...style })
      }
    }
  }

  private mergeRules({ tagName }: Element, selectors: string[]): Style {
    const style: Style = {}
    for (const selector of selectors)
      Object.assign(style, this.stylesBySelector.get(selector), this.stylesBySelector.get(tagName + selector))
    return style
  }

  /** Returns the text of the strings and `attr()` values in the `content` of a pseudo-element of `element`. */
  getGeneratedText(element: Element, pseudoElement: ':before' | ':after'): string {
    if (!this.hasGeneratedText) return ''
    const selectors = getSelectorNames(element).map((name) => name + pseudoElement)
    const { content = '', display, visibility } = this.mergeRules(element, selectors)
    if (display === 'none' || visibility === 'hidden') return ''
    return Array.from(content.matchAll(CONTENT_TOKEN), ([, doubleQuoted, singleQuoted, attributeName]) =>
      attributeName ? getAttribute(element, attributeName) : decodeCssString(doubleQuoted ?? singleQuoted ?? ''),
    ).join('')
  }

  private getRuleStyle(element: Element): Style {
    if (this.stylesBySelector.size + this.blockNames.size === 0) return {}
    const names = getSelectorNames(element)
    const style = this.mergeRules(element, names)
    if (names.some((name) => this.shownNames.has(name))) {
      if (style.display === 'none') style.display = undefined
      style.visibility = undefined
    }
    // A table cell is separated from its neighbours by a space.
    if (!hasAttribute(element, 'hidden') && names.some((name) => this.blockNames.has(name)))
      style.display ??= 'table-cell'
    return style
  }

  getStyle(element: Element): Style {
    const inlineCss = getAttribute(element, 'style')
    const style = { ...this.getRuleStyle(element), ...(inlineCss && parseDeclarations(compile(inlineCss))) }
    if (isRevealable(element)) return { ...style, display: 'block', visibility: undefined }
    return isHiddenByDefault(element) ? { display: 'none', ...(hasAttribute(element, 'hidden') && style) } : style
  }
}
