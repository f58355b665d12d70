// Erases a prompt from the screen after it is answered.
import type { TerminalIO } from '../api/context.ts'
import { isDumbTerminal } from './text.ts'

/** Matches a line feed or a vertical cursor movement sequence. */
const VERTICAL_MOVE_PATTERN = /\n|\x1b\[(\d*)([ABEF])/g

function countRowsMoved(text: string): number {
  let rowCount = 0
  for (const [, count, direction = 'B'] of text.matchAll(VERTICAL_MOVE_PATTERN))
    rowCount += Number(count || 1) * ('AF'.includes(direction) ? -1 : 1)
  return rowCount
}

/**
 * Runs `callback`, which must wrap its own lines, and then erases its output. The output is not erased if it scrolled
 * off the screen, or after a resize or Ctrl-Z.
 */
export async function withErasedOutput<Result>(
  io: TerminalIO,
  callback: (io: TerminalIO) => Promise<Result>,
): Promise<Result> {
  if (isDumbTerminal) return callback(io)
  const { output } = io
  const { write } = output
  let rowCount = 0
  const invalidateRowCount = (): void => {
    rowCount = Number.NaN
  }
  output.write = ((text: string, ...otherArgs: []) => {
    rowCount += countRowsMoved(String(text))
    return write.call(output, text, ...otherArgs)
  }) as typeof write
  process.on('SIGCONT', invalidateRowCount).on('SIGWINCH', invalidateRowCount)
  try {
    const result = await callback(io)
    if (rowCount > 0 && rowCount < output.rows) output.write(`\r\x1b[${rowCount}A\x1b[C\x1b[J\r\x1b[K`)
    return result
  } finally {
    output.write = write
    process.off('SIGCONT', invalidateRowCount).off('SIGWINCH', invalidateRowCount)
  }
}
