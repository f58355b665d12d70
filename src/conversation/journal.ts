// The append-only file of one conversation.

import {
  closeSync,
  existsSync,
  fdatasyncSync,
  fstatSync,
  ftruncateSync,
  openSync,
  readSync,
  statSync,
  writeFileSync,
} from 'node:fs'
import { join } from 'node:path'
import { createUsageError, Failure, messageOf } from '../lib/errors.ts'
import { paths } from '../lib/files/app-paths.ts'
import { createPrivateDirectory, createWriteError } from '../lib/files/write.ts'
import { escapeLineSeparators, isObject, type Json, tryParseJson } from '../lib/json/json.ts'
import type { BlobStore } from './blob-store.ts'
import { JOURNAL_VERSION, type StoredEvent } from './events.ts'

const NEWLINE_BYTE = 10
const READ_CHUNK_BYTES = 64 * 1024
const LONG_LINE_LENGTH = 256 * 1024

/** For a `name` read from the sessions directory. Use `getJournalPath` for user input. */
export const getUncheckedJournalPath = (name: string): string => join(paths.sessions, `${name}.jsonl`)

export const isValidConversationName = (name: string): boolean =>
  /^[\w\xa1-\u2027\u2070-\uffff][\w\xa1-\u2027\u2070-\uffff. -]*$/.test(name) && Buffer.byteLength(name) <= 160

export function getJournalPath(name: string): string {
  if (isValidConversationName(name)) return getUncheckedJournalPath(name)
  throw createUsageError(
    `Invalid conversation name "${name}". Expected up to 160 letters, digits, dots, dashes and underscores.`,
  )
}

export interface JournalContents {
  events: StoredEvent[]
  /** Includes the events that were omitted from `events`. */
  eventCount: number
  /** Byte offset of the next write: before a torn last line, or after a complete line that lacks its newline. */
  endOffset: number
  size: number
  needsNewline: boolean
}

/** Yields the lines of `path` from `startOffset`, if it exists. `endOffset` is the byte offset after the line. */
export function* iterateLines(
  path: string,
  startOffset = 0,
): Generator<{ text: string; endOffset: number; hasNewline: boolean }> {
  if (!existsSync(path) || statSync(path).size <= startOffset) return
  using cleanup = new DisposableStack()
  const fileDescriptor = cleanup.adopt(openSync(path, 'r'), closeSync)
  const buffer = Buffer.allocUnsafe(READ_CHUNK_BYTES)
  const partialLine: Buffer[] = []
  let offset = startOffset
  for (;;) {
    const chunk = buffer.subarray(0, readSync(fileDescriptor, buffer, 0, buffer.length, offset))
    if (chunk.length === 0) break
    let lineStart = 0
    for (let index = chunk.indexOf(NEWLINE_BYTE); index >= 0; index = chunk.indexOf(NEWLINE_BYTE, lineStart)) {
      const tail = chunk.subarray(lineStart, index)
      const bytes = partialLine.length > 0 ? Buffer.concat([...partialLine.splice(0), tail]) : tail
      lineStart = index + 1
      yield { text: bytes.toString(), endOffset: offset + lineStart, hasNewline: true }
    }
    if (lineStart < chunk.length) partialLine.push(Buffer.from(chunk.subarray(lineStart)))
    offset += chunk.length
  }
  if (partialLine.length > 0)
    yield { text: Buffer.concat(partialLine).toString(), endOffset: offset, hasNewline: false }
}

/** `row` events do not affect the state and may be numerous, so `omitsRows` validates them without retaining them. */
export function readJournal(name: string, blobs: BlobStore, omitsRows = false): JournalContents {
  const path = getJournalPath(name)
  const contents: JournalContents = { events: [], eventCount: 0, endOffset: 0, size: 0, needsNewline: false }
  let hasBody = false
  let lineNumber = 0
  for (const { text, endOffset, hasNewline } of iterateLines(path)) {
    const line = text.trim()
    lineNumber++
    contents.size = endOffset
    if (!hasNewline && tryParseJson(line) === undefined) break
    contents.endOffset = endOffset
    contents.needsNewline = !hasNewline
    if (!line) continue
    try {
      const event = parseJournalLine(line, blobs)
      const isFirst = contents.eventCount++ === 0
      const isStart = event.type === 'start'
      if (isStart !== isFirst) throw new Error('expected exactly one "start" event, on the first line')
      if (event.type === 'append' && !hasBody) throw new Error('expected a "set" event before the first "append" event')
      hasBody ||= event.type === 'set'
      if (!omitsRows || event.type !== 'row') contents.events.push(event)
    } catch (error) {
      const reason = error instanceof SyntaxError ? 'it is not valid JSON' : messageOf(error)
      throw createUsageError(`Cannot read line ${lineNumber} of ${path}: ${reason}. The file was not modified.`)
    }
  }
  return contents
}

/** An event could not be written to the journal, so it was not applied. */
export class JournalFailure extends Failure {
  constructor(message: string) {
    super('usage', `${message} No unrecorded action was run.`)
  }
}

export class JournalWriter {
  private readonly path: string
  private fileDescriptor?: number
  private endOffset: number
  /** Upper bound of the file size. A larger size means that another process wrote to the file. */
  private maxSize: number
  private separator: string

  constructor(name: string, { endOffset, size, needsNewline }: JournalContents) {
    this.maxSize = size
    this.path = getJournalPath(name)
    this.endOffset = endOffset
    this.separator = needsNewline ? '\n' : ''
  }

  /** With `shouldSync`, calls `fdatasync`. Without it, `lines` survive a process crash but not a system crash. */
  append(lines: string[], shouldSync: boolean): void {
    try {
      if (this.fileDescriptor === undefined) {
        createPrivateDirectory(paths.sessions)
        this.fileDescriptor = openSync(this.path, 'a', 0o600)
        const { size } = fstatSync(this.fileDescriptor)
        if (size !== this.endOffset && size <= this.maxSize) ftruncateSync(this.fileDescriptor, this.endOffset)
      }
      if (fstatSync(this.fileDescriptor).size !== this.endOffset)
        throw createUsageError(`Another process has written to ${this.path}. Run the command again.`)
      // If a write below fails, the file may contain a prefix of `lines`.
      this.maxSize = Number.POSITIVE_INFINITY
      const segments = [this.separator, ...lines.flatMap((line) => [line, '\n'])]
      // Joining the segments would make an extra copy of a long line.
      const chunks = lines.some(({ length }) => length > LONG_LINE_LENGTH) ? segments : [segments.join('')]
      const buffers = chunks.map((text) => Buffer.from(text))
      for (const bytes of buffers) writeFileSync(this.fileDescriptor, bytes)
      if (shouldSync) fdatasyncSync(this.fileDescriptor)
      for (const bytes of buffers) this.endOffset += bytes.length
      this.maxSize = this.endOffset
      this.separator = ''
    } catch (error) {
      // The next call reopens the file and truncates the partial write.
      this.close()
      throw error instanceof Failure ? error : new JournalFailure(createWriteError(this.path, error).message)
    }
  }

  close(): void {
    if (this.fileDescriptor !== undefined) closeSync(this.fileDescriptor)
    this.fileDescriptor = undefined
  }
}

// Base64 PNG, JPEG, GIF, WebP and PDF data, raw or in a data URL. Matching the magic bytes is protocol-independent.
const MEDIA_PREFIX_SOURCE = '(data:[\\w/+.-]+;base64,)?(?=iVBORw0KGg|/9j/|R0lGOD|UklGR|JVBERi0)'
const MEDIA_IN_LINE_PATTERN = new RegExp(`"${MEDIA_PREFIX_SOURCE}`)
const MEDIA_VALUE_PATTERN = new RegExp(`^${MEDIA_PREFIX_SOURCE}`)

/** Moves the media in an event's `json` to `blobs`, and replaces it with blob references. */
export function toJournalLine(json: string, blobs: BlobStore): string {
  if (!MEDIA_IN_LINE_PATTERN.test(json)) return escapeLineSeparators(json)
  const hashes = new Set<string>()
  const event = JSON.parse(json, (_, value) => {
    const prefix = typeof value === 'string' ? MEDIA_VALUE_PATTERN.exec(value)?.[0] : undefined
    if (prefix === undefined) return value
    const bytes = Buffer.from(value.slice(prefix.length), 'base64')
    if (prefix + bytes.toString('base64') !== value) return value
    const hash = blobs.put(bytes)
    hashes.add(hash)
    return { $blob: hash, prefix }
  })
  return escapeLineSeparators(JSON.stringify({ ...event, blobs: [...hashes] }))
}

const isString = (value: unknown): boolean => typeof value === 'string'

const eventValidators: Record<StoredEvent['type'], (event: Json) => boolean> = {
  start: ({ version }) => version === JOURNAL_VERSION,
  set: ({ profile, body }) => isObject(profile) && isObject(body) && Array.isArray(body[String(profile.list)]),
  append: ({ items, role, usage }) =>
    Array.isArray(items) && items.every(isObject) && isString(role) && (role !== 'assistant' || isObject(usage)),
  allow: ({ workspace }) => typeof workspace === 'string',
  approval: ({ id, decision }) => isString(id) && isString(decision),
  'tool.start': ({ id }) => isString(id),
  'tool.end': ({ id, text }) => isString(id) && isString(text),
  'file.start': ({ path }) => isString(path),
  'file.end': ({ path }) => isString(path),
  'files.start': ({ snapshot }) => isString(snapshot),
  'files.end': ({ changes }) => Array.isArray(changes),
  'files.undo': ({ remaining }) => Array.isArray(remaining),
  keep: ({ name }) => isString(name),
  child: ({ session }) => isString(session),
  usage: ({ usage }) => isObject(usage),
  job: ({ id, parts, model }) => isString(id) && isObject(parts) && isString(model),
  'job.undo': ({ startedAt }) => typeof startedAt === 'number',
  row: ({ key }) => isString(key),
  'turn.end': ({ outcome }) => isString(outcome),
}

/** Throws an error with the reason if `line` is not a valid event. */
export function parseJournalLine(line: string, blobs: BlobStore): StoredEvent {
  const event = JSON.parse(line)
  if (event?.type === 'start' && event.version > JOURNAL_VERSION) {
    throw new Error(`unsupported format version ${event.version}, expected version ${JOURNAL_VERSION}; update chat`)
  }
  const isValid =
    Object.hasOwn(eventValidators, event?.type) && eventValidators[event.type as StoredEvent['type']](event)
  if (!isValid) throw new Error('it is not a valid event')
  if (!event.blobs) return event
  const { blobs: _, ...restoredEvent } = JSON.parse(line, (_key, value) =>
    event.blobs.includes(value?.$blob) ? value.prefix + blobs.get(value.$blob).toString('base64') : value,
  )
  return restoredEvent
}
