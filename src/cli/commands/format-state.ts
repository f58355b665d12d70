// Formats the request body for editing: equivalent JSON, with one tool per line and the messages last.
import { countLineBreaks } from '../../lib/text/text.ts'
import type { RequestBody } from '../../protocols/types.ts'

const stringifyIndented = (value: unknown, indent: string): string =>
  JSON.stringify(value, null, 2).replaceAll('\n', `\n${indent}`)

const formatJsonArray = (entries: string[]): string =>
  entries.length > 0 ? `[\n${entries.map((entry) => `    ${entry}`).join(',\n')}\n  ]` : '[]'

/** `messagesKey` is the property of `body` that contains the messages. */
export function formatState(body: RequestBody, messagesKey: string): { text: string; lastMessageLine: number } {
  const { [messagesKey]: items, tools, ...settings } = JSON.parse(JSON.stringify(body)) as RequestBody
  const messages = (items as unknown[]).map((item) => stringifyIndented(item, '    '))
  const fields = Object.entries(settings).map(([name, value]) => [name, stringifyIndented(value, '  ')])
  if (tools !== undefined) {
    fields.push([
      'tools',
      Array.isArray(tools) ? formatJsonArray(tools.map((tool) => JSON.stringify(tool))) : JSON.stringify(tools),
    ])
  }
  fields.push([messagesKey, formatJsonArray(messages)])
  const text = `{\n${fields.map(([name, value]) => `  ${JSON.stringify(name)}: ${value}`).join(',\n')}\n}\n`

  const lastMessage = messages.at(-1) ?? ''
  const startLine = countLineBreaks(text) - 2 - countLineBreaks(lastMessage)
  const textLineIndex = lastMessage.split('\n').findLastIndex((line) => /^ *"(content|text)": "/.test(line))
  return { text, lastMessageLine: startLine + Math.max(0, textLineIndex) }
}
