// The input text and its editing key bindings. Node's readline supports only one line and only ASCII words.
import { getDisplayWidth, splitGraphemes } from '../text.ts'

const MAX_GRAPHEME_LENGTH = 64
/** Maximum scan distance for a word boundary. Bounds the cost of a key press in a long input. */
const MAX_WORD_LENGTH = 2000
const MAX_UNDO_STEPS = 200

/**
 * Matches a cluster that is typed one code point at a time, such as a Thai syllable or an Arabic letter with a vowel.
 * Emoji and the listed scripts are excluded, because their users perceive a cluster as one character.
 */
const DECOMPOSABLE_CLUSTER_PATTERN =
  /^[[\p{L}\p{M}]--[\p{Extended_Pictographic}\p{sc=Latn}\p{sc=Grek}\p{sc=Cyrl}\p{sc=Hang}\p{sc=Hani}\p{sc=Hira}\p{scx=Kana}]]/v

const getLastGrapheme = (text: string, cursor: number): string =>
  splitGraphemes(text.slice(Math.max(0, cursor - MAX_GRAPHEME_LENGTH), cursor)).at(-1) ?? ''

let segmenter: Intl.Segmenter | undefined

/** Returns the offsets of each word. `Intl.Segmenter` also finds words in scripts without spaces. */
function findWordRanges(text: string): [start: number, end: number][] {
  segmenter ??= new Intl.Segmenter(undefined, { granularity: 'word' })
  // The segmenter treats "a.b" and "a_b" as one word, whereas a shell's line editor treats them as two.
  const segments = [...segmenter.segment(text.replace(/[._:]/g, ' '))].filter(({ isWordLike }) => isWordLike)
  return segments.map(({ index, segment }) => [index, index + segment.length])
}

/** Each motion computes a target offset from `text` and `cursor`. */
const MOTIONS = {
  left: (text: string, cursor: number): number => cursor - getLastGrapheme(text, cursor).length,
  backspace(text: string, cursor: number): number {
    const grapheme = getLastGrapheme(text, cursor)
    return cursor - (DECOMPOSABLE_CLUSTER_PATTERN.test(grapheme) ? ([...grapheme].at(-1) ?? '') : grapheme).length
  },
  right: (text: string, cursor: number): number =>
    cursor + (splitGraphemes(text.slice(cursor, cursor + MAX_GRAPHEME_LENGTH))[0]?.length ?? 0),
  lineStart: (text: string, cursor: number): number => (cursor === 0 ? 0 : text.lastIndexOf('\n', cursor - 1) + 1),
  lineEnd: (text: string, cursor: number): number =>
    text.includes('\n', cursor) ? text.indexOf('\n', cursor) : text.length,
  wordStart(text: string, cursor: number): number {
    const startOffset = Math.max(0, cursor - MAX_WORD_LENGTH)
    return startOffset + (findWordRanges(text.slice(startOffset, cursor)).at(-1)?.[0] ?? 0)
  },
  wordEnd(text: string, cursor: number): number {
    const remainingText = text.slice(cursor, cursor + MAX_WORD_LENGTH)
    return cursor + (findWordRanges(remainingText)[0]?.[1] ?? remainingText.length)
  },
  afterSpace(text: string, cursor: number): number {
    let offset = text.slice(0, cursor).trimEnd().length
    while (offset > 0 && /\S/.test(text[offset - 1] ?? '')) offset--
    return offset
  },
}
type Motion = keyof typeof MOTIONS

const MOVE_KEYS: Record<string, Motion> = {
  left: 'left',
  'ctrl+b': 'left',
  right: 'right',
  'ctrl+f': 'right',
  home: 'lineStart',
  'ctrl+a': 'lineStart',
  end: 'lineEnd',
  'ctrl+e': 'lineEnd',
  'alt+b': 'wordStart',
  'alt+left': 'wordStart',
  'ctrl+left': 'wordStart',
  'alt+f': 'wordEnd',
  'alt+right': 'wordEnd',
  'ctrl+right': 'wordEnd',
}
const DELETE_KEYS: Record<string, Motion> = { backspace: 'backspace', delete: 'right', 'ctrl+d': 'right' }
/** These keys save the deleted text in the kill buffer, which Ctrl-Y inserts. */
const KILL_KEYS: Record<string, Motion> = {
  'ctrl+u': 'lineStart',
  'ctrl+k': 'lineEnd',
  'ctrl+w': 'afterSpace',
  'alt+backspace': 'wordStart',
  'ctrl+backspace': 'wordStart',
  'alt+d': 'wordEnd',
  'alt+delete': 'wordEnd',
  'ctrl+delete': 'wordEnd',
}

export class InputBuffer {
  text = ''
  cursor = 0
  private killBuffer = ''
  private wasKilling = false
  private readonly undoStack: { text: string; cursor: number }[] = []

  insert(insertedText: string): void {
    this.splice(this.cursor, this.cursor, insertedText.replace(/\r\n?/g, '\n'))
  }

  replace(text: string, cursor = text.length): void {
    this.splice(0, this.text.length, text)
    this.cursor = cursor
  }

  get textBeforeCursor(): string {
    return this.text.slice(0, this.cursor)
  }

  /** Replaces the `length` code units before the cursor. */
  replaceBeforeCursor(length: number, insertedText: string): void {
    this.splice(this.cursor - length, this.cursor, insertedText)
  }

  /** Returns the text, and clears the buffer and the undo stack. */
  takeText(): string {
    const { text } = this
    this.replace('')
    this.undoStack.length = 0
    return text
  }

  private splice(startOffset: number, endOffset: number, insertedText = ''): void {
    const { text, cursor } = this
    if (this.undoStack.push({ text, cursor }) > MAX_UNDO_STEPS) this.undoStack.shift()
    this.text = text.slice(0, startOffset) + insertedText + text.slice(endOffset)
    this.cursor = startOffset + insertedText.length
    this.wasKilling = false
  }

  /** Applies the editing command bound to `key`. Ignores unbound keys. */
  handleKey(key: string): void {
    const { text, cursor, wasKilling } = this
    const motion = MOVE_KEYS[key] ?? DELETE_KEYS[key] ?? KILL_KEYS[key]
    this.wasKilling = false
    if (key === 'ctrl+y') this.insert(this.killBuffer)
    if (key === 'ctrl+_') Object.assign(this, this.undoStack.pop())
    if (!motion) return
    let targetOffset = MOTIONS[motion](text, cursor)
    if (key in MOVE_KEYS) {
      this.cursor = targetOffset
      return
    }
    // If the cursor is already at the line boundary, the newline is deleted.
    if (targetOffset === cursor)
      targetOffset = MOTIONS[motion === 'lineStart' ? 'left' : motion === 'lineEnd' ? 'right' : motion](text, cursor)
    const [startOffset, endOffset] = [Math.min(cursor, targetOffset), Math.max(cursor, targetOffset)]
    this.splice(startOffset, endOffset)
    if (!(key in KILL_KEYS)) return
    const previousKill = wasKilling ? this.killBuffer : ''
    this.killBuffer =
      targetOffset < cursor
        ? text.slice(startOffset, endOffset) + previousKill
        : previousKill + text.slice(startOffset, endOffset)
    this.wasKilling = true
  }

  /** Moves the cursor to the same column of the previous or next line. Returns `false` if that line does not exist. */
  moveVertically(isUp: boolean): boolean {
    const { text, cursor } = this
    const [lineStart, lineEnd] = [MOTIONS.lineStart(text, cursor), MOTIONS.lineEnd(text, cursor)]
    if (isUp ? lineStart === 0 : lineEnd === text.length) return false
    const startOffset = isUp ? MOTIONS.lineStart(text, lineStart - 1) : lineEnd + 1
    let remainingColumns = getDisplayWidth(text.slice(lineStart, cursor))
    this.cursor = startOffset
    for (const grapheme of splitGraphemes(text.slice(startOffset, MOTIONS.lineEnd(text, startOffset)))) {
      remainingColumns -= getDisplayWidth(grapheme)
      if (remainingColumns < 0) break
      this.cursor += grapheme.length
    }
    return true
  }
}
