// The REPL's line editor. It supports multiline input, and accepts input while a response streams above it.
import type { Key } from 'node:readline'
import { PROMPT_PREFIX } from '../echo.ts'
import { type Keyboard, type KeyHandler, PASTE_END, PASTE_START } from '../keyboard.ts'
import type { LiveRegion, Screen } from '../screen.ts'
import {
  applyStyle,
  dimText,
  escapeControlCharacters,
  getDisplayWidth,
  isDumbTerminal,
  SGR_CODES,
  splitIntoRows,
  stripStyles,
  toPrintableLine,
  truncateToWidth,
} from '../text.ts'
import { Completer, type FindCompletion } from './completer.ts'
import { InputBuffer } from './input-buffer.ts'
import { KeyDecoder, type KeyPress } from './key-decoder.ts'

const MAX_INPUT_ROWS = 10
const MAX_RENDERED_CHARACTERS = 4000

export interface EditorHandlers {
  /** With `isQueued`, `text` is sent after the current turn. `historyEntry` is the entry that it was edited from. */
  submit(text: string, isQueued?: boolean, historyEntry?: string): void
  complete: FindCompletion
  editExternally(text: string): Promise<string>
  /** Returns the tokens that replace `text` if it consists of dropped files. `precedingText` is the input before it. */
  convertDrop(text: string, precedingText: string): string | undefined
  /** Returns the tokens that Backspace deletes whole. */
  getTokens(): string[]
  /** Receives each key name, such as `ctrl+o`, before the editor does. Returns `true` if it handled the key. */
  handleShortcut(name: string, isEmpty: boolean): boolean
  /** Returns one line for each submitted message that has not been processed yet. */
  getPendingLines(): string[]
  /** Returns the text that precedes the prompt symbol, or an empty string. */
  getPromptLabel(): string
}

/** Index of the displayed history entry, with the input text and cursor from before history navigation. */
interface HistoryPosition {
  index: number
  text: string
  cursor: number
}

interface HistorySearch {
  query: string
  index: number
  initialPosition: HistoryPosition
}

export class LineEditor implements KeyHandler {
  /** Whether a turn is running. An empty prompt is hidden during a turn. */
  isBusy = false
  /** All pasted text. An @mention in it was not typed by the user. */
  readonly pastes: string[] = []
  private readonly inputBuffer = new InputBuffer()
  private readonly keyDecoder = new KeyDecoder()
  private readonly completer: Completer
  private readonly keyboard: Keyboard
  private readonly screen: Screen
  private readonly handlers: EditorHandlers
  /** Submitted inputs, newest first. */
  private history: string[]
  private historyPosition?: HistoryPosition
  private pasteBuffer?: string
  private search?: HistorySearch
  private isAfterCtrlX = false
  private isPromptPending = false
  private transientHint = ''
  /** The text of the keys that arrived in the current read from the terminal. */
  private burstText = ''

  constructor(keyboard: Keyboard, screen: Screen, history: string[], handlers: EditorHandlers) {
    this.keyboard = keyboard
    this.screen = screen
    this.history = history
    this.handlers = handlers
    this.completer = new Completer(this.inputBuffer, screen, handlers.complete)
    screen.setSection('input', () => this.render())
    keyboard.setKeyHandler(this)
  }

  hasPendingInput(): boolean {
    return this.inputBuffer.text !== '' || this.pasteBuffer !== undefined
  }

  setPromptPending(isPending: boolean): void {
    this.isPromptPending = isPending
    this.screen.redraw()
  }

  /** Displays `text` below the input until the next key press. */
  showHint(text: string): void {
    this.transientHint = text
    this.screen.redraw()
  }

  paste(text: string): void {
    this.pastes.push(text)
    this.insert(this.handlers.convertDrop(text, this.inputBuffer.textBeforeCursor) ?? text)
  }

  insert(text: string): void {
    this.completer.close()
    this.inputBuffer.insert(text)
    this.screen.redraw()
  }

  /** Inserts `lines` before the current input text. */
  restoreLines(lines: string[]): void {
    this.completer.close()
    if (lines.length > 0) this.inputBuffer.replace([...lines, this.inputBuffer.text].filter(Boolean).join('\n'))
    this.screen.redraw()
  }

  onKey(text: string | undefined, key: Key): void {
    this.screen.redraw()
    if (key.sequence === PASTE_START) this.pasteBuffer = ''
    else if (key.sequence === PASTE_END) {
      this.paste(this.pasteBuffer ?? '')
      this.pasteBuffer = undefined
    } else if (this.pasteBuffer !== undefined) this.pasteBuffer += key.sequence ?? ''
    else {
      const keyPress = this.keyDecoder.decode(text, key)
      if (!keyPress) return
      this.onPress(keyPress)
      const isTyping = (keyPress.text !== undefined && keyPress.name !== 'tab') || keyPress.name === 'backspace'
      this.completer.scheduleSuggestion(isTyping && !this.search)
    }
  }

  private onPress(keyPress: KeyPress): void {
    const { name, text } = keyPress
    const { isAfterCtrlX, inputBuffer } = this
    this.isAfterCtrlX = name === 'ctrl+x'
    this.transientHint = ''
    if (this.completer.handleKey(name)) return
    if (this.search && this.handleSearchKey(this.search, keyPress)) return
    if (this.handlers.handleShortcut(name, inputBuffer.text === '')) return

    if (isAfterCtrlX && name === 'ctrl+e') void this.editExternally()
    // A dumb terminal does its own line editing, and terminates the line with a line feed.
    else if (name === 'return' || name === 'ctrl+q' || (isDumbTerminal && name === 'enter'))
      this.submit(name === 'ctrl+q')
    else if (name === 'enter' || name === 'alt+return') inputBuffer.insert('\n')
    else if (name === 'ctrl+c') inputBuffer.replace('')
    else if (name === 'ctrl+z') this.keyboard.suspendProcess()
    else if (name === 'ctrl+r') this.search = { query: '', index: -1, initialPosition: this.getHistoryPosition() }
    else if (name === 'ctrl+l') this.screen.print('\x1b[H\x1b[2J')
    else if (name === 'tab' && !isDumbTerminal) void this.completer.complete()
    else if (name === 'up' || name === 'ctrl+p') this.moveOrRecall(true)
    else if (name === 'down' || name === 'ctrl+n') this.moveOrRecall(false)
    else if (text) this.insertTypedText(text)
    else if (name === 'backspace') this.deleteBackward()
    else inputBuffer.handleKey(name)
  }

  /** Some terminals send a dropped path without bracketed paste. Unlike typed keys, it arrives in one read. */
  private insertTypedText(text: string): void {
    if (!this.burstText) queueMicrotask(() => this.convertBurst())
    this.burstText += text
    this.inputBuffer.insert(text)
  }

  private convertBurst(): void {
    const { burstText, inputBuffer } = this
    const { textBeforeCursor } = inputBuffer
    this.burstText = ''
    if (burstText.length < 2 || !textBeforeCursor.endsWith(burstText)) return
    const tokens = this.handlers.convertDrop(burstText, textBeforeCursor.slice(0, -burstText.length))
    if (tokens) inputBuffer.replaceBeforeCursor(burstText.length, tokens)
  }

  private deleteBackward(): void {
    const token = this.handlers.getTokens().find((candidate) => this.inputBuffer.textBeforeCursor.endsWith(candidate))
    if (token) this.inputBuffer.replaceBeforeCursor(token.length, '')
    else this.inputBuffer.handleKey('backspace')
  }

  private submit(isQueued: boolean): void {
    const text = this.inputBuffer.takeText()
    const historyEntry = this.historyPosition && this.history[this.historyPosition.index]
    this.historyPosition = undefined
    if (text.trim()) this.history = [text, ...this.history.filter((entry) => entry !== text)]
    this.handlers.submit(text, isQueued, historyEntry)
  }

  private getHistoryPosition(): HistoryPosition {
    return this.historyPosition ?? { index: -1, text: this.inputBuffer.text, cursor: this.inputBuffer.cursor }
  }

  private moveOrRecall(isUp: boolean): void {
    const { inputBuffer } = this
    if (inputBuffer.moveVertically(isUp)) return
    const position = this.getHistoryPosition()
    const index = position.index + (isUp ? 1 : -1)
    const entry = this.history[index]
    if (entry !== undefined) inputBuffer.replace(entry)
    else if (index === -1) inputBuffer.replace(position.text, position.cursor)
    else return
    this.historyPosition = index === -1 ? undefined : { ...position, index }
  }

  /** Returns `false` if the key exits the search and must also be handled by its default binding. */
  private handleSearchKey(search: HistorySearch, { name, text }: KeyPress): boolean {
    const isTextInput = text !== undefined && name !== 'tab'
    if (!isTextInput && name !== 'backspace' && name !== 'ctrl+r') {
      this.search = undefined
      if (name === 'ctrl+g') {
        this.historyPosition = undefined
        this.inputBuffer.replace(search.initialPosition.text, search.initialPosition.cursor)
      }
      return name === 'escape'
    }
    if (name !== 'ctrl+r') search.query = isTextInput ? search.query + text : [...search.query].slice(0, -1).join('')
    const startIndex = name === 'ctrl+r' ? search.index + 1 : 0
    const query = search.query.toLowerCase()
    const matchIndex = this.history.findIndex(
      (entry, index) => index >= startIndex && entry.toLowerCase().includes(query),
    )
    if (matchIndex >= 0) search.index = matchIndex
    if (matchIndex < 0 && startIndex > 0) return true
    this.historyPosition = matchIndex < 0 ? undefined : { ...search.initialPosition, index: matchIndex }
    this.inputBuffer.replace(this.history[matchIndex] ?? search.initialPosition.text)
    return true
  }

  private async editExternally(): Promise<void> {
    this.inputBuffer.replace((await this.handlers.editExternally(this.inputBuffer.text)).replace(/\r\n?/g, '\n'))
    this.screen.redraw()
  }

  private renderHints(columns: number, isTruncated: boolean): string[] {
    const hints = [
      toPrintableLine(this.transientHint),
      isTruncated && `${this.inputBuffer.text.split('\n').length} lines`,
      this.isPromptPending && 'A prompt is pending. Submit or clear this line first.',
      this.isBusy && !this.isPromptPending && 'Enter steers this turn · Ctrl-Q waits until it ends',
    ].filter(Boolean)
    return hints.length > 0 ? splitIntoRows(hints.join(' · '), columns) : []
  }

  private render(): LiveRegion {
    const columns = this.screen.columns - 1
    const { text, cursor } = this.inputBuffer
    const rows = this.handlers.getPendingLines().map((line) => dimText(truncateToWidth(toPrintableLine(line), columns)))
    if (this.isBusy && !text && !this.search && !this.transientHint) return { rows }
    const label = this.handlers.getPromptLabel()
    const prompt = this.search
      ? dimText(`search "${toPrintableLine(this.search.query)}": `)
      : applyStyle(SGR_CODES.yellow, label && `${label} `) + applyStyle(SGR_CODES.cyan, PROMPT_PREFIX)
    const layoutRows = (segment: string): string[] =>
      escapeControlCharacters(segment)
        .split('\n')
        .flatMap((line, index) => splitIntoRows((index === 0 ? prompt : '  ') + line, columns))
    // Only the text within `MAX_RENDERED_CHARACTERS` of the cursor is rendered.
    const startOffset = Math.max(0, cursor - MAX_RENDERED_CHARACTERS)
    const rowsBeforeCursor = layoutRows(text.slice(startOffset, cursor))
    const inputRows = layoutRows(text.slice(startOffset, cursor + MAX_RENDERED_CHARACTERS))
    const height = Math.max(1, Math.min(MAX_INPUT_ROWS, this.screen.rows - 4))
    const firstRowIndex = Math.max(0, rowsBeforeCursor.length - height)
    const cursorPosition = {
      row: rows.length + rowsBeforeCursor.length - 1 - firstRowIndex,
      column: getDisplayWidth(stripStyles(rowsBeforeCursor.at(-1) ?? '')),
    }
    rows.push(
      ...inputRows.slice(firstRowIndex, firstRowIndex + height),
      ...(this.completer.renderRows(columns) ?? this.renderHints(columns, inputRows.length > height)).map(dimText),
    )
    return { rows, cursor: cursorPosition }
  }
}
