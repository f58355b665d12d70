// Accessors for parse5's tree.
import type { DefaultTreeAdapterTypes } from 'parse5'

export type Element = DefaultTreeAdapterTypes.Element
export type ChildNode = DefaultTreeAdapterTypes.ChildNode
export type ParentNode = DefaultTreeAdapterTypes.ParentNode

export const isElement = (node: ChildNode): node is Element => 'tagName' in node

export const getChildElements = (node: ParentNode): Element[] => node.childNodes.filter(isElement)

export const getAttribute = (element: Element, name: string): string | undefined =>
  element.attrs.find((attribute) => attribute.name === name)?.value

export const hasAttribute = (element: Element, name: string): boolean => getAttribute(element, name) !== undefined

/** Returns `undefined` if the attribute is missing or does not start with an integer. */
export function getIntegerAttribute(element: Element, name: string): number | undefined {
  const value = Number.parseInt(getAttribute(element, name) ?? '', 10)
  return Number.isSafeInteger(value) ? value : undefined
}

export function getTextContent(node: ChildNode): string {
  if (isElement(node)) return node.childNodes.map(getTextContent).join('')
  return 'value' in node ? node.value : ''
}

/** Returns the descendants of `node` whose tag is in `tagNames`, in document order. */
export function findElements(node: ParentNode, tagNames: string[], matches: Element[] = []): Element[] {
  for (const child of getChildElements(node)) {
    if (tagNames.includes(child.tagName)) matches.push(child)
    findElements(child, tagNames, matches)
  }
  return matches
}
