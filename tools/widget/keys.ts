// Decodes terminal key presses to key names.
import type { Key as Keypress } from 'node:readline'

export interface WidgetKey {
  /** The key name used in `bind` clauses. */
  name: string
  /** The text that the key inserts, if any. */
  text?: string
}

export const NAMED_KEYS =
  'up down left right enter escape space tab shift+tab backspace delete home end page-up page-down any'.split(' ')

const CANONICAL_KEY_NAMES: Record<string, string> = { return: 'enter', pageup: 'page-up', pagedown: 'page-down' }
const ARROW_KEY_ALIASES: Record<string, string> = { h: 'left', a: 'left', l: 'right', d: 'right', k: 'up', j: 'down' }

export const isKeyName = (name: string): boolean => NAMED_KEYS.includes(name) || /^(ctrl\+|alt\+)?.$/u.test(name)

export const matchesKey = (boundKey: string, key: WidgetKey): boolean =>
  boundKey === key.name || boundKey === ARROW_KEY_ALIASES[key.name] || boundKey === 'any'

export function decodeKeypress({ name = '', sequence = '', ctrl, shift }: Keypress): WidgetKey {
  if (/^\P{Cc}$/u.test(sequence)) return { name: sequence === ' ' ? 'space' : sequence.toLowerCase(), text: sequence }
  if (/^\x1b\P{Cc}$/u.test(sequence)) return { name: `alt+${sequence.slice(1).toLowerCase()}` }
  if (ctrl && name.length === 1) return { name: `ctrl+${name}` }
  return { name: shift && name === 'tab' ? 'shift+tab' : (CANONICAL_KEY_NAMES[name] ?? name) }
}
