// Converts terminal output to the text that would remain on screen: removes escape sequences, and retains only the last
// frame of an overwritten line. It decodes as Latin-1, so that all other bytes are preserved.

export const OVERWRITTEN_NOTE = '[Of a line that was overwritten, only the last text is shown.]'

/** The amount of text that is buffered because a later control sequence may overwrite it. */
const BUFFER_BYTES = 16_384
/** A longer escape sequence is treated as text. */
const MAX_SEQUENCE_BYTES = 2100

const CONTROL_CHARACTERS = ['\x1b', '\r', '\b']
const CONTROL_SEQUENCE = new RegExp(
  [
    /\r\n|\r|\x08/,
    /\x1b\[[0-?]{0,64}[ -/]{0,4}[@-~]/,
    // OSC and other string sequences, such as window titles and hyperlinks.
    /\x1b[\]P^_X][^\x07\x1b\n]{0,2048}(?:\x07|\x1b\\)/,
    /\x1b[ -/]{0,4}[0-~]/,
  ]
    .map(({ source }) => source)
    .join('|'),
  'g',
)
/** Matches an incomplete control sequence at the end of a chunk. */
const INCOMPLETE_SEQUENCE = /(?:\r|\x1b(?:\[[0-?]{0,64}[ -/]{0,4}|[\]P^_X][^\x07\x1b\n]{0,2048}\x1b?|[ -/]{0,4}))$/
const CURSOR_TO_LINE_START = /^\x1b\[([01]?G|\d{2,}D)$/
const CURSOR_UP = /^\x1b\[\d*[AF]$/
const LAST_CHARACTER = /([\xc0-\xff][\x80-\xbf]{1,3}|.)$/s

export interface TerminalOutputFilter {
  add(chunk: Buffer): void
  /** Returns the bytes that were received but not yet emitted. */
  getBufferedBytes(): Buffer
  hasOverwritten(): boolean
  end(): void
}

export function createTerminalOutputFilter(onText: (bytes: Buffer) => void): TerminalOutputFilter {
  /** Buffered complete lines. The cursor is in `currentLine`. */
  let completedLines = ''
  let currentLine = ''
  /** Whether the start of the current line was already emitted, so that it cannot be overwritten. */
  let isLinePartlyFlushed = false
  let incompleteSequence = ''
  /** The pending cursor movement. Text is removed only when new text overwrites it. */
  const pendingMove = { isAtLineStart: false, rowsUp: 0, columnsBack: 0 }
  let hasOverwritten = false

  const hasPendingMove = (): boolean =>
    pendingMove.isAtLineStart || pendingMove.rowsUp > 0 || pendingMove.columnsBack > 0

  function applyPendingMove(): void {
    const previousLength = completedLines.length + currentLine.length
    if (pendingMove.isAtLineStart || pendingMove.rowsUp > 0) {
      currentLine = isLinePartlyFlushed ? '\n' : ''
      isLinePartlyFlushed = false
    }
    for (; pendingMove.rowsUp > 0 && completedLines; pendingMove.rowsUp--)
      completedLines = completedLines.slice(0, completedLines.slice(0, -1).lastIndexOf('\n') + 1)
    for (; pendingMove.columnsBack > 0 && currentLine; pendingMove.columnsBack--) {
      currentLine = currentLine.slice(0, -(LAST_CHARACTER.exec(currentLine.slice(-4))?.[0].length ?? 1))
    }
    hasOverwritten ||= completedLines.length + currentLine.length < previousLength
    pendingMove.isAtLineStart = false
    pendingMove.rowsUp = pendingMove.columnsBack = 0
  }

  function endLine(lineEnding: string): void {
    pendingMove.columnsBack = 0
    pendingMove.isAtLineStart = pendingMove.rowsUp > 0
    if (pendingMove.rowsUp > 0) pendingMove.rowsUp--
    else appendText(lineEnding)
  }

  function appendText(text: string): void {
    const lineStart = text.lastIndexOf('\n') + 1
    if (lineStart > 0) {
      completedLines += currentLine + text.slice(0, lineStart)
      currentLine = ''
      isLinePartlyFlushed = false
    }
    currentLine += text.slice(lineStart)
  }

  function writeText(text: string): void {
    let offset = 0
    for (; hasPendingMove() && text[offset] === '\n'; offset++) endLine('\n')
    if (offset === text.length) return
    if (hasPendingMove()) applyPendingMove()
    appendText(text.slice(offset))
  }

  function applyControlSequence(sequence: string): void {
    if (sequence === '\r\n') endLine(sequence)
    else if (sequence === '\b') pendingMove.columnsBack++
    else if (sequence === '\r' || CURSOR_TO_LINE_START.test(sequence)) pendingMove.isAtLineStart = true
    else if (CURSOR_UP.test(sequence)) pendingMove.rowsUp += Number(sequence.slice(2, -1)) || 1
  }

  function parseText(text: string): void {
    let position = 0
    // Fast path: most output has no control characters, and `includes` detects that several times faster.
    const hasControlCharacters = CONTROL_CHARACTERS.some((character) => text.includes(character))
    for (const { 0: sequence, index } of hasControlCharacters ? text.matchAll(CONTROL_SEQUENCE) : []) {
      writeText(text.slice(position, index))
      applyControlSequence(sequence)
      position = index + sequence.length
    }
    writeText(text.slice(position))
  }

  function emitText(text: string): void {
    if (text) onText(Buffer.from(text, 'latin1'))
  }

  /** Emits the complete lines of a large `chunk` undecoded, if it has no control characters. Returns the rest. */
  function emitRawLines(chunk: Buffer): Buffer {
    if (chunk.length < BUFFER_BYTES || incompleteSequence || hasPendingMove()) return chunk
    const lastLineEnd = chunk.lastIndexOf('\n') + 1
    if (lastLineEnd === 0 || CONTROL_CHARACTERS.some((character) => chunk.includes(character))) return chunk
    emitText(completedLines + currentLine)
    onText(chunk.subarray(0, lastLineEnd))
    completedLines = currentLine = ''
    isLinePartlyFlushed = false
    return chunk.subarray(lastLineEnd)
  }

  function addChunk(chunk: Buffer): void {
    const remainingBytes = emitRawLines(chunk)
    const text = incompleteSequence + remainingBytes.toString('latin1')
    incompleteSequence = INCOMPLETE_SEQUENCE.exec(text.slice(-MAX_SEQUENCE_BYTES))?.[0] ?? ''
    parseText(text.slice(0, text.length - incompleteSequence.length))
    if (currentLine.length > BUFFER_BYTES) {
      emitText(completedLines + currentLine)
      completedLines = currentLine = ''
      isLinePartlyFlushed = true
    } else if (completedLines.length > 2 * BUFFER_BYTES) {
      const splitIndex = completedLines.indexOf('\n', completedLines.length - BUFFER_BYTES) + 1
      emitText(completedLines.slice(0, splitIndex))
      completedLines = completedLines.slice(splitIndex)
    }
  }

  function flushBuffer(): void {
    parseText(incompleteSequence)
    emitText(completedLines + currentLine)
    completedLines = currentLine = incompleteSequence = ''
  }

  return {
    add: addChunk,
    end: flushBuffer,
    getBufferedBytes: () => Buffer.from(completedLines + currentLine, 'latin1'),
    hasOverwritten: () => hasOverwritten,
  }
}
