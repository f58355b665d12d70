// Preserves a file's line endings across an edit. Models write LF regardless of the original line endings.

const BARE_LF = /(?<!\r)\n/g

export const normalizeLineEndings = (text: string): string => text.replaceAll('\r\n', '\n')

/** Converts `content` to the line endings of `originalText`. */
export function withEndingsOf(originalText: string, content: string): string {
  if (originalText.includes('\r') && !originalText.includes('\n')) return content.replace(/\r?\n/g, '\r')
  if (!originalText.includes('\r\n')) return content
  if (originalText.search(BARE_LF) === -1) return content.replace(BARE_LF, '\r\n')
  // If the original is mixed and `content` contains CRLF, the model has already copied the line endings.
  return content.includes('\r\n') ? content : restoreMixedLineEndings(originalText, content)
}

/** Whether `code` equals `originalText`, ignoring line endings and the final newline that a fenced block adds. */
export function isSameText(originalText: string, code: string): boolean {
  const terminatedText = originalText.endsWith('\n') ? originalText : `${originalText}\n`
  return normalizeLineEndings(terminatedText) === normalizeLineEndings(code)
}

/** Like `withEndingsOf`, but ignores the line endings that the model wrote. Unchanged text is returned exactly. */
export function matchLineEndings(originalText: string, code: string): string {
  return isSameText(originalText, code) ? originalText : withEndingsOf(originalText, normalizeLineEndings(code))
}

/** An unchanged line keeps its line ending, and a new line inherits that of the previous line. */
function restoreMixedLineEndings(originalText: string, content: string): string {
  const endingsByLine = new Map<string, string[]>()
  // Reversed, so that `pop` returns the first occurrence.
  for (const line of originalText.split('\n').slice(0, -1).reverse()) {
    const isCrlf = line.endsWith('\r')
    const text = isCrlf ? line.slice(0, -1) : line
    endingsByLine.getOrInsert(text, []).push(isCrlf ? '\r\n' : '\n')
  }
  const lines = content.split('\n')
  const lastLine = lines.pop()
  let lineEnding = originalText.match(/\r?\n/)?.[0]
  const terminatedLines = lines.map((line) => {
    lineEnding = endingsByLine.get(line)?.pop() ?? lineEnding
    return line + lineEnding
  })
  return terminatedLines.join('') + lastLine
}
