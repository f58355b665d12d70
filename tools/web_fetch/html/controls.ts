// Text of elements whose visible content is in their attributes: form controls and gauges.
import { oneLine } from 'pipechat/kit'
import { type Element, findElements, getAttribute, getTextContent, hasAttribute } from './dom.ts'

function formatInput(element: Element): string {
  const type = getAttribute(element, 'type')?.toLowerCase()
  if (type === 'hidden' || type === 'password') return ''
  if (type === 'checkbox' || type === 'radio') return hasAttribute(element, 'checked') ? '[x]' : '[ ]'
  const [value, placeholder] = [getAttribute(element, 'value'), getAttribute(element, 'placeholder')]
  const text = type === 'image' ? getAttribute(element, 'alt') : value || (placeholder && `placeholder: ${placeholder}`)
  return text ? `[${oneLine(text)}]` : ''
}

function formatSelect(element: Element): string {
  const labels = findElements(element, ['option', 'optgroup']).map((option) => {
    if (option.tagName === 'optgroup') return `${getAttribute(option, 'label') ?? ''}:`
    const label = getAttribute(option, 'label') || getTextContent(option)
    return hasAttribute(option, 'selected') ? `${label} (selected)` : label
  })
  return `[${labels.map(oneLine).join('; ')}]`
}

function formatGauge(element: Element): string {
  const value = getAttribute(element, 'value')
  return value ? `[${value} of ${getAttribute(element, 'max') ?? 1}]` : ''
}

export const CONTROL_FORMATTERS = new Map<string, (element: Element) => string>([
  ['input', formatInput],
  ['select', formatSelect],
  ['progress', formatGauge],
  ['meter', formatGauge],
])
