// Key handling and rendering for the `input` node.
import type { WidgetKey } from './keys.ts'
import { createSpan, type Span } from './layout.ts'
import { checkAllocation } from './limits.ts'
import { iterateGraphemes, measureText } from './width.ts'

/** The text of an input, split at the caret. */
export interface TextField {
  before: string
  after: string
}

const getFirstGrapheme = (text: string): string => iterateGraphemes(text).next().value ?? ''
const getLastGrapheme = (text: string): string => [...iterateGraphemes(text)].at(-1) ?? ''

/** Returns the updated field, or `undefined` if `key` is not an editing key. */
export function applyEditKey({ before, after }: TextField, key: WidgetKey): TextField | undefined {
  if (key.text) {
    checkAllocation(before.length + key.text.length + after.length)
    return { before: before + key.text, after }
  }
  switch (key.name) {
    case 'left':
      return { before: before.slice(0, -getLastGrapheme(before).length), after: getLastGrapheme(before) + after }
    case 'right':
      return { before: before + getFirstGrapheme(after), after: after.slice(getFirstGrapheme(after).length) }
    case 'home':
    case 'ctrl+a':
      return { before: '', after: before + after }
    case 'end':
    case 'ctrl+e':
      return { before: before + after, after: '' }
    case 'backspace':
      return { before: before.slice(0, -getLastGrapheme(before).length), after }
    case 'delete':
      return { before, after: after.slice(getFirstGrapheme(after).length) }
    case 'ctrl+w':
      return { before: before.slice(0, before.trimEnd().lastIndexOf(' ') + 1), after }
    case 'ctrl+u':
      return { before: '', after }
    case 'ctrl+k':
      return { before, after: '' }
  }
}

/** Scrolls horizontally to keep the caret within `width` columns. */
export function renderTextField({ before, after }: TextField, width: number, style?: string): Span[] {
  const caretGrapheme = getFirstGrapheme(after)
  const caret = createSpan(caretGrapheme || ' ', width, style === 'inverse' ? undefined : 'inverse')
  let visibleText = ''
  let availableColumns = width - caret.width
  for (const grapheme of [...iterateGraphemes(before)].reverse()) {
    availableColumns -= measureText(grapheme)
    if (availableColumns < 0) break
    visibleText = grapheme + visibleText
  }
  return [createSpan(visibleText, width, style), caret, createSpan(after.slice(caretGrapheme.length), width, style)]
}
