// Decodes key presses to names such as `ctrl+w`, including escape sequences that Node does not recognize.
import type { Key } from 'node:readline'

const CSI = '\x1b['
/** Matches xterm's modifyOtherKeys sequences and the CSI u sequences of kitty and tmux. */
const EXTENDED_KEY_PATTERN =
  /^\x1b\[(?:27;(?<xtermModifiers>\d+);(?<xtermCode>\d+)~|(?<csiCode>\d+)(?::\d*)*(?:;(?<csiModifiers>\d+)[\d:;]*)?u)$/
const KEY_NAMES_BY_CODE: Record<number, string> = {
  8: 'backspace',
  9: 'tab',
  13: 'return',
  27: 'escape',
  127: 'backspace',
}
const MODIFIER_BITS = { shift: 1, alt: 2, ctrl: 4 }

export interface KeyPress {
  name: string
  /** The text that the key inserts, if any. */
  text?: string
}

function decodeExtendedKey(sequence: string): KeyPress {
  const { xtermModifiers, csiModifiers, csiCode, xtermCode } = EXTENDED_KEY_PATTERN.exec(sequence)?.groups ?? {}
  const code = Number(csiCode ?? xtermCode)
  if (!(code <= 0x10ffff)) return { name: 'unknown' }
  const modifiers = Number(xtermModifiers ?? csiModifiers ?? 1) - 1
  // Enter with any modifier inserts a newline.
  if (code === 13) return { name: modifiers & 7 ? 'enter' : 'return' }
  if (code === 9 && modifiers & MODIFIER_BITS.shift) return { name: 'shift+tab' }
  const prefix = (modifiers & MODIFIER_BITS.ctrl ? 'ctrl+' : '') + (modifiers & MODIFIER_BITS.alt ? 'alt+' : '')
  const character = String.fromCodePoint(code)
  const isText = !prefix && !KEY_NAMES_BY_CODE[code] && !/[\p{Cc}\p{Co}]/u.test(character)
  return { name: prefix + (KEY_NAMES_BY_CODE[code] ?? character), text: isText ? character : undefined }
}

export class KeyDecoder {
  /** Node splits a long escape sequence, and emits the remainder as individual characters. */
  private pendingSequence = ''

  /** Returns `undefined` while an escape sequence is incomplete. */
  decode(text: string | undefined, key: Key): KeyPress | undefined {
    const sequence = this.pendingSequence + (key.sequence ?? '')
    const isUnknown = sequence.startsWith(CSI) && (this.pendingSequence !== '' || key.name === 'undefined')
    this.pendingSequence = isUnknown && /^[\d;:]+$/.test(sequence.slice(CSI.length)) ? sequence : ''
    if (this.pendingSequence) return undefined
    if (isUnknown) return decodeExtendedKey(sequence)
    if (sequence === '\x1f') return { name: 'ctrl+_' }
    if (key.name === 'tab' && key.shift) return { name: 'shift+tab' }
    const name = `${key.ctrl ? 'ctrl+' : ''}${key.meta && key.name !== 'escape' ? 'alt+' : ''}${key.name}`
    return { name, text: text && !/[\0-\x08\x0a-\x1f\x7f]/.test(text) ? text : undefined }
  }
}
