// Lists and deletes stored conversations, and tracks the current one.
import {
  closeSync,
  existsSync,
  fstatSync,
  openSync,
  readFileSync,
  readSync,
  realpathSync,
  rmSync,
  writeSync,
} from 'node:fs'
import { join } from 'node:path'
import { attempt, Failure } from '../lib/errors.ts'
import { paths } from '../lib/files/app-paths.ts'
import { acquireLock } from '../lib/files/lock.ts'
import { listDirectory } from '../lib/files/read.ts'
import { writePrivate } from '../lib/files/write.ts'
import { isObject, tryParseJson } from '../lib/json/json.ts'
import { readProcessStatus } from '../lib/process/status.ts'
import { BLOB_NAME_PATTERN } from './blob-store.ts'
import type { ConversationOrigin } from './conversation.ts'
import { getJournalPath, getUncheckedJournalPath, isValidConversationName } from './journal.ts'

export interface ConversationSummary extends Partial<ConversationOrigin> {
  name: string
  updated: string
  bytes: number
}

export const listConversationNames = (): string[] =>
  listDirectory(paths.sessions)
    .filter((file) => file.endsWith('.jsonl'))
    .map((file) => file.slice(0, -'.jsonl'.length))

export function assertConversationExists(name: string): string {
  if (existsSync(getJournalPath(name))) return name
  const message = `Conversation "${name}" not found. Run "chat /sessions" to list conversations.`
  throw new Failure('usage', message, { reason: 'missing' })
}

/** Whether the conversation has batches at a vendor that are not yet collected and removed. */
export const hasBatchState = (name: string): boolean => existsSync(join(paths.batches, name))

const headerBuffer = Buffer.alloc(8192)

export function readConversationSummary(name: string): ConversationSummary {
  const fileDescriptor = openSync(getUncheckedJournalPath(name), 'r')
  const { mtime, size } = fstatSync(fileDescriptor)
  const startEvent = tryParseJson(
    headerBuffer.toString('utf8', 0, readSync(fileDescriptor, headerBuffer)).split('\n', 1)[0] ?? '',
  )
  closeSync(fileDescriptor)
  const { title, directory, parent, subagent } = (isObject(startEvent) ? startEvent : {}) as Partial<ConversationOrigin>
  return { name, title, directory, parent, subagent, updated: mtime.toISOString(), bytes: size }
}

/** Lists conversations newest first, excluding subagents. */
export function listConversations(): ConversationSummary[] {
  return listConversationNames()
    .map(readConversationSummary)
    .filter(({ subagent }) => !subagent)
    .sort((a, b) => b.updated.localeCompare(a.updated))
}

const findChildSessions = (journalText: string): string[] =>
  [...journalText.matchAll(/^\{"type":"child",.*?"session":"([^"]+)"/gm)].map((match) => match[1] as string)

/** Deletes the conversations `names`, and their subagent sessions and blobs that no other conversation references. */
export async function deleteConversations(names: string[], onBeforeDelete: (name: string) => void): Promise<void> {
  const { listChain } = await import('./changes/copy-format.ts')
  /** Includes the bases of the copies that are deltas, which the journal need not name. */
  const listReferencedBlobs = (journalText: string): string[] =>
    [...new Set(journalText.match(BLOB_NAME_PATTERN))].flatMap((blobName) => [
      blobName,
      ...listChain(paths.copies, blobName).flatMap(({ baseName }) => baseName ?? []),
    ])
  const blobDirectories = [paths.blobs, paths.copies]
  const blobNames = new Set<string>()
  const childSessions = new Set<string>()
  try {
    for (const name of names) {
      const releaseLock = await acquireLock(assertConversationExists(name), `The conversation ${name}`)
      const journalText = readFileSync(getUncheckedJournalPath(name), 'utf8')
      onBeforeDelete(name)
      for (const directory of [paths.conversationCache, paths.undo, paths.batches])
        rmSync(join(directory, name), { recursive: true, force: true })
      rmSync(getUncheckedJournalPath(name))
      releaseLock()
      for (const blobName of listReferencedBlobs(journalText))
        if (blobDirectories.some((directory) => existsSync(join(directory, blobName)))) blobNames.add(blobName)
      for (const childSession of findChildSessions(journalText)) childSessions.add(childSession)
    }
  } finally {
    for (const otherName of listConversationNames()) {
      if (blobNames.size + childSessions.size === 0) break
      const journalText = readFileSync(getUncheckedJournalPath(otherName), 'utf8')
      for (const blobName of listReferencedBlobs(journalText)) blobNames.delete(blobName)
      for (const childSession of findChildSessions(journalText)) childSessions.delete(childSession)
    }
    for (const blobName of blobNames)
      for (const directory of blobDirectories) rmSync(join(directory, blobName), { force: true })
  }
  const orphanedSessions = [...childSessions].filter((childSession) => existsSync(getJournalPath(childSession)))
  if (orphanedSessions.length > 0) await deleteConversations(orphanedSessions, onBeforeDelete)
}

interface TerminalIdentity {
  device: string
  /** Session ID, which distinguishes this terminal from an earlier one with the same device. */
  session: string
}

function getTerminalIdentity(): TerminalIdentity | undefined {
  const status = readProcessStatus('self')
  if (status) return status.terminal ? { device: status.terminal, session: status.session } : undefined
  const descriptor = [2, 0, 1].find(process.getBuiltinModule('node:tty').isatty)
  if (descriptor === undefined) return undefined
  return { device: String(fstatSync(descriptor).rdev), session: process.env.TERM_SESSION_ID ?? '' }
}

function getPointerFiles(directory: string): { file: string; owner: string }[] {
  const terminal = getTerminalIdentity()
  const directoryPointer = {
    file: join(paths.state, 'current/directory', realpathSync.native(directory), '%current'),
    owner: '',
  }
  if (!terminal) return [directoryPointer]
  return [{ file: join(paths.state, 'current/terminal', terminal.device), owner: terminal.session }, directoryPointer]
}

function tryReadFile(file: string): string | undefined {
  try {
    return readFileSync(file, 'utf8')
  } catch {
    return undefined
  }
}

/** Writes only if `file` has the size of `content`. It checks the open file, because another process may replace it. */
function overwriteSameSizeFile(file: string, content: string): boolean {
  const fileDescriptor = openSync(file, 'r+')
  try {
    const { size } = fstatSync(fileDescriptor)
    return size === Buffer.byteLength(content) && writeSync(fileDescriptor, content) === size
  } finally {
    closeSync(fileDescriptor)
  }
}

/** If a write fails, the pointer files are deleted, because they would still reference an earlier conversation. */
export function setCurrentConversation(name: string, directory: string): void {
  const pointerFiles = getPointerFiles(directory)
  try {
    for (const { file, owner } of pointerFiles) {
      const content = `${name}\n${owner}`
      if (tryReadFile(file) === content) continue
      // Renaming over a file makes ext4 flush it, which takes a millisecond. One short write cannot be torn by a crash.
      if (!attempt(() => overwriteSameSizeFile(file, content))) writePrivate(file, content)
    }
  } catch (error) {
    for (const { file } of pointerFiles) if (existsSync(file)) rmSync(file)
    throw error
  }
}

export function getCurrentConversationName(directory: string): string | undefined {
  for (const { file, owner } of getPointerFiles(directory)) {
    const content = tryReadFile(file)
    if (content === undefined) continue
    const [name = '', storedOwner] = content.split('\n')
    const isCorrupt = storedOwner === undefined || !isValidConversationName(name) || content.includes('\0')
    if (isCorrupt) return listConversations().find((entry) => entry.directory === realpathSync.native(directory))?.name
    if (storedOwner === owner) return existsSync(getJournalPath(name)) ? name : undefined
  }
  return undefined
}
