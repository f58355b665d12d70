// Renders a conversation as a Markdown document.
import type { ConversationView, TranscriptEntry } from 'pipechat'
import { createBacktickDelimiter, oneLine } from 'pipechat/kit'
import { toInertMarkdown } from './inert-markdown.ts'

type Media = NonNullable<TranscriptEntry['media']>

/** Notes that disclose modifications of the history, keyed by the `reason` of the journal's `set` event. */
const HISTORY_CHANGE_NOTES: Record<string, string> = {
  undo: 'Turns reverted by `/undo` are omitted.',
  retry: 'Answers replaced by `/retry` are omitted.',
  clear: 'Messages removed by `/clear` are omitted.',
  edit: 'The request was edited, and the messages are shown in their current form.',
  remove: 'Content that the provider rejected was removed.',
}
const OPENING_TAG = /^<(?:(stdin)|file name=("(?:[^"\\\n]|\\.)*"))>\n/

function formatCodeBlock(text: string, language = 'text'): string {
  const delimiter = createBacktickDelimiter(text, 3)
  return `${delimiter}${language}\n${text}${text.endsWith('\n') ? '' : '\n'}${delimiter}`
}

function formatInlineCode(text: string): string {
  const delimiter = createBacktickDelimiter(text, 1)
  const padding = delimiter.length > 1 ? ' ' : ''
  return delimiter + padding + oneLine(text) + padding + delimiter
}

const formatProse = async (text: string): Promise<string> =>
  (await toInertMarkdown(text)) ?? formatCodeBlock(text, 'markdown')

const formatMediaNotes = (media: Media = []): string[] =>
  media.map(
    ({ name, mimeType }) => `Attached: ${name ? `${formatInlineCode(name)} ` : ''}(${oneLine(mimeType)}), not shown.`,
  )

/** `message` starts with its text attachments, each wrapped in a `<stdin>` or `<file>` tag. */
async function formatUserMessage(message: string): Promise<string[]> {
  const blocks: string[] = []
  let remainingText = message
  for (let tagMatch = OPENING_TAG.exec(remainingText); tagMatch; tagMatch = OPENING_TAG.exec(remainingText)) {
    const [openingTag, stdin, quotedName = ''] = tagMatch
    const closingMatch = new RegExp(`\\n</${stdin ?? 'file'}>(\\n\\n|$)`).exec(remainingText)
    if (!closingMatch) break
    blocks.push(`Attached: ${formatInlineCode(stdin ?? quotedName.slice(1, -1))}`)
    blocks.push(formatCodeBlock(remainingText.slice(openingTag.length, closingMatch.index + 1)))
    remainingText = remainingText.slice(closingMatch.index + closingMatch[0].length)
  }
  return [...blocks, await formatProse(remainingText)]
}

function formatSources(sources: NonNullable<TranscriptEntry['sources']>): string {
  const lines = sources.map(({ title, url }, index) => `${index + 1}. ${formatInlineCode(title)} <${url}>`)
  return lines.length > 0 ? `Sources:\n\n${lines.join('\n')}` : ''
}

async function formatTranscriptEntry(entry: TranscriptEntry, toolNames: Map<string, string>): Promise<string[]> {
  const { role, mark, text = '', media, calls = [], results = [], searches = [], sources = [] } = entry
  if (mark === 'summary') {
    return [
      '## Compaction',
      'From here on, the model had this summary in place of the messages above.',
      formatCodeBlock(text),
    ]
  }
  for (const { id, name } of calls) toolNames.set(id, name)
  const resultBlocks = results.flatMap(({ id, text, images }) => [
    `### Result of ${formatInlineCode(toolNames.get(id) ?? id)}`,
    formatCodeBlock(text),
    ...formatMediaNotes(images),
  ])
  if (role !== 'assistant') {
    const heading = mark ? '## chat' : '## User'
    const messageBlocks =
      text || media?.length ? [heading, ...formatMediaNotes(media), ...(await formatUserMessage(text))] : []
    return [...resultBlocks, ...messageBlocks]
  }
  return [
    '## Assistant',
    ...searches.flatMap(({ query, result }) => [
      `### Call of \`web_search\``,
      query && formatCodeBlock(query),
      formatCodeBlock(result),
    ]),
    await formatProse(text),
    mark === 'cutOff' ? '*This answer was truncated at the output limit.*' : '',
    formatSources(sources),
    ...calls.flatMap((call) => [`### Call of ${formatInlineCode(call.name)}`, formatCodeBlock(call.arguments, 'json')]),
  ]
}

export async function toMarkdown({ name, transcript, events }: ConversationView): Promise<string> {
  const reasons = new Set(events.flatMap(({ type, reason }) => (type === 'set' ? [reason] : [])))
  const changeNotes = Object.entries(HISTORY_CHANGE_NOTES).flatMap(([reason, note]) =>
    reasons.has(reason) ? [note] : [],
  )
  const blocks = [`# Conversation ${formatInlineCode(name)}`, changeNotes.join(' ')]
  const toolNames = new Map<string, string>()
  for (const entry of transcript) blocks.push(...(await formatTranscriptEntry(entry, toolNames)))
  const lastEntry = transcript.findLast(({ mark }) => mark !== 'summary')
  if (lastEntry?.role !== 'assistant' || lastEntry.calls?.length) blocks.push('*The last prompt has no answer yet.*')
  return blocks.filter(Boolean).join('\n\n')
}
