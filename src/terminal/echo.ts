import { applyStyle, dimText, escapeControlCharacters, SGR_CODES } from './text.ts'

export const PROMPT_PREFIX = '› '
const MAX_ECHO_LINES = 10

/** Formats a user message for the scrollback. Beyond `maxLines`, only the first and last lines are displayed. */
export function formatUserMessage(text: string, maxLines = MAX_ECHO_LINES): string {
  const lines = escapeControlCharacters(text).split('\n')
  const hiddenLineCount = lines.length - maxLines
  if (hiddenLineCount > 1) lines.splice(maxLines / 2, hiddenLineCount, dimText(`… ${hiddenLineCount} more lines …`))
  return `${applyStyle(SGR_CODES.cyan, PROMPT_PREFIX)}${lines.join('\n  ')}\n`
}
