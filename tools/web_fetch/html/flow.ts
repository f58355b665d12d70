// A flow is a sequence of literal text and gaps. It implements whitespace collapsing across element boundaries.

/** A number is a gap: `SPACE`, `LINE` or `PARAGRAPH`. Adjacent gaps merge into the largest. */
export type Flow = (string | number)[]

export const SPACE = 0
export const LINE = 1
export const PARAGRAPH = 2
const NO_GAP = -1

/** Appends `text` with each run of HTML whitespace collapsed. A no-break space is not such whitespace. */
export function appendCollapsedText(flow: Flow, text: string): void {
  const collapsedText = text.replace(/[ \t\n\r\f]+/g, ' ')
  const [hasLeadingSpace, hasTrailingSpace] = [collapsedText.startsWith(' '), collapsedText.endsWith(' ')]
  const words = collapsedText.slice(hasLeadingSpace ? 1 : 0, hasTrailingSpace ? -1 : undefined)
  if (hasLeadingSpace) flow.push(SPACE)
  if (words) flow.push(words)
  if (hasTrailingSpace) flow.push(SPACE)
}

const isVisibleText = (item: Flow[number] | undefined): boolean => typeof item === 'string' && /\S/.test(item)

/** Encloses the text from `startIndex` on in `prefix` and `suffix`. Leading and trailing gaps stay outside. */
export function encloseText(flow: Flow, startIndex: number, prefix: string, suffix: string): void {
  let [firstIndex, lastIndex] = [startIndex, flow.length - 1]
  while (firstIndex <= lastIndex && !isVisibleText(flow[firstIndex])) firstIndex++
  if (firstIndex > lastIndex) return
  while (!isVisibleText(flow[lastIndex])) lastIndex--
  flow[firstIndex] = prefix + flow[firstIndex]
  flow[lastIndex] += suffix
}

/** Returns the text of `flow`, without leading and trailing line breaks. */
export function joinFlow(flow: Flow): string {
  const parts: string[] = []
  let gap = NO_GAP
  let trailingNewlineCount = 0
  for (const item of flow) {
    if (typeof item === 'number') gap = Math.max(gap, item)
    if (typeof item === 'number' || item === '') continue
    if (parts.length > 0 && gap > trailingNewlineCount) {
      parts.push('\n'.repeat(gap - trailingNewlineCount))
      trailingNewlineCount = gap
    } else if (parts.length > 0 && gap === SPACE && trailingNewlineCount === 0 && item !== '\n') parts.push(' ')
    parts.push(item)
    const newlineCount = countTrailingNewlines(item)
    trailingNewlineCount = newlineCount + (newlineCount === item.length ? trailingNewlineCount : 0)
    gap = NO_GAP
  }
  const text = parts.join('')
  return text.slice(0, text.length - trailingNewlineCount).replace(/^\n+/, '')
}

function countTrailingNewlines(text: string): number {
  let newlineCount = 0
  while (text[text.length - 1 - newlineCount] === '\n') newlineCount++
  return newlineCount
}
