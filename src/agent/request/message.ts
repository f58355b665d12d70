// Builds the user message with its attachments. Text is never truncated without a notice.
import { statSync } from 'node:fs'
import { maskSecrets } from '../../config/secrets.ts'
import { getCurrentDate } from '../../config/system-prompt.ts'
import { type Attachment, findSourceAttachment, type Prompt, STDIN_NAME } from '../../conversation/attachments.ts'
import type { PipedInputLocation, SourceLocation } from '../../conversation/events.ts'
import { createUsageError } from '../../lib/errors.ts'
import { readPart } from '../../lib/files/read.ts'
import { formatByteSize } from '../../lib/size.ts'
import { decodeChunk, decodeText } from '../../lib/text/encoding.ts'
import { joinHeadAndTail } from '../../lib/text/truncate.ts'
import { FILLER_REPLY } from '../../protocols/conversion.ts'
import type { Item, Message } from '../../protocols/types.ts'
import type { Session } from '../session.ts'
import { findAttachedFiles } from './seen-files.ts'
import { BYTES_PER_TOKEN } from './token-estimate.ts'

const DEFAULT_INLINE_BYTES = 4 * 1024 * 1024
const MAX_EXCERPT_BYTES = 4000
const MAX_LISTED_NAMES = 5
const SEGMENT_SEPARATOR = '\n\n'
const CHUNKING_HINT = 'pipe it in with --each --by chunk'

type TextAttachment = Extract<Attachment, { text: string }>
type SpilledAttachment = Extract<Attachment, { path: string }>

/** An attachment's text in the message. If `path` is set, `text` is an excerpt of that spill file. */
interface AttachmentBlock {
  name: string
  text: string
  path?: string
}

/** Returns the first and last `length` bytes of a spill file, whose secrets are already masked. */
function readExcerpt(path: string, length: number): string {
  const { size } = statSync(path)
  const head = readPart(path, 0, Math.min(size, 2 * length + 4))
  const { text, encoding } = decodeText(head)
  // An even offset is aligned to a code unit in UTF-16.
  const tail = decodeChunk(readPart(path, Math.max(0, size - 2 * length - 4) & ~1, 2 * length + 6), encoding).text
  return size <= 2 * length ? text : joinHeadAndTail(text, '[…]', tail, 2 * length)
}

const formatOpeningTag = (name: string): string =>
  name === STDIN_NAME ? `<${STDIN_NAME}>\n` : `<file name=${JSON.stringify(name)}>\n`

function wrapInTag(name: string, content: string): string {
  const closingTag = `</${name === STDIN_NAME ? STDIN_NAME : 'file'}>`
  return `${formatOpeningTag(name)}${content}${content.endsWith('\n') ? '' : '\n'}${closingTag}`
}

/** Merges oversized attachments into one, so that their excerpts do not fill the context window. */
function mergeAttachments(texts: TextAttachment[]): TextAttachment[] {
  if (texts.length < 2) return texts
  const names = texts.slice(0, MAX_LISTED_NAMES).map(({ name }) => name)
  const remainderSuffix = texts.length > names.length ? ` and ${texts.length - names.length} more` : ''
  const text = texts.map((attachment) => wrapInTag(attachment.name, attachment.text)).join('\n\n')
  return [{ name: names.join(', ') + remainderSuffix, text, bytes: Buffer.byteLength(text) }]
}

/** Stores the attachment in a spill file and returns the excerpt that the model receives. */
function spillAttachment(
  session: Session,
  attachment: TextAttachment | SpilledAttachment,
  prompt: Prompt,
): AttachmentBlock {
  const { blobs } = session.conversation
  const subject = `${attachment.name} (${formatByteSize(attachment.bytes)})`
  if (prompt.whole || !canReadFiles(session)) {
    const reason = prompt.whole ? 'this answer must cover all of it' : 'the model has no tool that can read it'
    throw createUsageError(
      `${subject} is too large for ${session.model}, and ${reason}. Send less, choose a model with a larger context window, or ${CHUNKING_HINT}.`,
    )
  }
  const path = 'text' in attachment ? blobs.writeSpillFile(attachment.text) : attachment.path
  blobs.retainFile(path)
  session.emitNotice(
    `${subject} is too large to send in full. The model gets its start and end, and can search and read the rest in ${path} (to have it read every line, ${CHUNKING_HINT})`,
  )
  const length = Math.floor(
    Math.min(MAX_EXCERPT_BYTES, attachment.bytes / 8, (session.contextWindow ?? Number.POSITIVE_INFINITY) / 4),
  )
  const note = `[Only the start and the end of ${attachment.bytes} bytes are shown. Search and read all of it in ${path} before you answer.]`
  return { name: attachment.name, text: `${note}\n${readExcerpt(path, length)}`, path }
}

const canReadFiles = ({ protocol, body, toolbox }: Session): boolean =>
  protocol.getTools(body).some(({ name }) => toolbox.definition('tool', name)?.readsFiles)

/** Returns the maximum inline input in bytes: 50% of the context window, or 90% if the input cannot be spilled. */
export function getInlineByteLimit(session: Session, prompt: Prompt): number {
  if (!session.contextWindow) return DEFAULT_INLINE_BYTES
  const windowFraction = prompt.whole || !canReadFiles(session) ? 0.9 : 0.5
  return session.contextWindow * windowFraction * BYTES_PER_TOKEN
}

/** The system prompt keeps its original date to stay cached, so the first message of a later day states the new one. */
export function createDateNote({ protocol, body, items, setup }: Session): string | undefined {
  const system = protocol.getSystemPrompt(body)
  const datePattern = setup.system === undefined ? /\b20\d\d-\d\d-\d\d\b/ : /Today is 20\d\d-/
  if (!datePattern.test(system) || system.includes(getCurrentDate())) return undefined
  const note = `(Today is ${getCurrentDate()}.)`
  return items.some((item) => protocol.decode(item).text?.includes(note)) ? undefined : note
}

/** Encodes `message`, preceded by a filler reply if the server rejects a user message directly after tool results. */
export function encodeUserMessage(session: Session, message: Message): Item[] {
  const needsReply = session.endpoint.quirks.needsReplyAfterResults && session.lastRole === 'tool'
  return [...(needsReply ? session.encode(FILLER_REPLY) : []), ...session.encode(message)]
}

/** Appends a message to the running turn. `steers` marks a message that the user wrote. */
export function addFollowUp(session: Session, prompt: Prompt, steers?: true): void {
  const message = composeMessage(session, prompt)
  const items = encodeUserMessage(session, message)
  const seen = findAttachedFiles(session, prompt, message.text)
  session.conversation.record({ type: 'append', role: 'user', items, followUp: true, steers, seen })
}

/** Returns the range of a block's text in the stored, masked message. `precedingSegments` come before it. */
function getBlockRange(
  { name, text, path }: AttachmentBlock,
  precedingSegments: string[],
  isTagged: boolean,
): PipedInputLocation {
  if (path) return { path }
  const prefix = [...precedingSegments, isTagged ? formatOpeningTag(name) : ''].join(SEGMENT_SEPARATOR)
  const from = maskSecrets(prefix).length
  return { from, to: from + maskSecrets(text).length }
}

/** Returns the text before and after the attachments. */
function splitAtInputMarker({ text, inputMarker }: Prompt, hasAttachments: boolean): [string, string] {
  const offset = inputMarker ? text.lastIndexOf(inputMarker) : -1
  if (!inputMarker || offset < 0) return ['', text]
  const [leadingText, trailingText] = [text.slice(0, offset), text.slice(offset + inputMarker.length)]
  return hasAttachments ? [leadingText.trimEnd(), trailingText.trimStart()] : ['', leadingText + trailingText]
}

export function composeMessage(
  session: Session,
  prompt: Prompt,
  limit = getInlineByteLimit(session, prompt),
): Message & { piped?: PipedInputLocation; source?: SourceLocation } {
  const attachments = (prompt.attachments ?? []).filter(
    (attachment) => attachment.bytes > 0 || 'isAllowedEmpty' in attachment,
  )
  const texts = attachments.filter((attachment) => 'text' in attachment)
  // Inline the attachments in ascending size until the limit is reached.
  let availableBytes = limit
  const oversizedAttachments = new Set<TextAttachment>()
  for (const attachment of texts.toSorted((a, b) => a.bytes - b.bytes)) {
    availableBytes -= attachment.bytes
    if (availableBytes < 0) oversizedAttachments.add(attachment)
  }
  const attachmentsToSpill = [
    ...mergeAttachments([...oversizedAttachments].filter(({ name }) => name !== STDIN_NAME)),
    ...[...oversizedAttachments].filter(({ name }) => name === STDIN_NAME),
    ...attachments.filter((attachment) => 'path' in attachment),
  ]
  const blocks: AttachmentBlock[] = [
    ...texts.filter((text) => !oversizedAttachments.has(text)),
    ...attachmentsToSpill.map((attachment) => spillAttachment(session, attachment, prompt)),
  ]
  const segments = blocks.map(({ name, text }) => (name === STDIN_NAME && !prompt.text ? text : wrapInTag(name, text)))
  const [leadingText, trailingText] = splitAtInputMarker(prompt, segments.length > 0)
  const leadingSegments = leadingText ? [leadingText] : []
  const media = attachments.flatMap((attachment) => ('media' in attachment ? [attachment.media] : []))
  const text = [leadingText, ...segments, trailingText].filter(Boolean).join(SEGMENT_SEPARATOR)

  // Other rows and runs may share the file prefix. A request allows four cache breakpoints, so later turns get none.
  const stdinIndex = blocks.findIndex(({ name }) => name === STDIN_NAME)
  const files = [...leadingSegments, ...segments.slice(0, stdinIndex < 0 ? undefined : stdinIndex)]
  const sharedSegments = prompt.row && prompt.row.name !== STDIN_NAME ? files.slice(0, -1) : files
  const hasFiles = attachments.some((attachment) => attachment.name !== STDIN_NAME && attachment !== prompt.row)
  const isShared = hasFiles && (prompt.row ? 'text' in prompt.row : session.items.length === session.systemItemCount)
  const sharedLength = isShared
    ? sharedSegments.reduce((length, segment) => length + segment.length + SEGMENT_SEPARATOR.length, 0)
    : undefined
  const locateBlock = (index: number): PipedInputLocation | undefined =>
    blocks[index] &&
    getBlockRange(
      blocks[index],
      [...leadingSegments, ...segments.slice(0, index)],
      segments[index] !== blocks[index].text,
    )
  const piped = locateBlock(stdinIndex)
  const sourceAttachment = findSourceAttachment(attachments)
  const sourceIndex = sourceAttachment ? blocks.indexOf(sourceAttachment) : -1
  const sourceRange = sourceIndex === stdinIndex ? piped : locateBlock(sourceIndex)
  const isSourceInline = sourceAttachment?.decoded && sourceRange && 'from' in sourceRange
  const source = isSourceInline ? ({ ...sourceAttachment.decoded, ...sourceRange } as SourceLocation) : undefined
  return { role: 'user', text, media, sharedLength, piped, source }
}
