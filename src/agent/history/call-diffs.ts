// Rebuilds the diffs of past calls from the file copies that /undo keeps.
import type { FileDiff } from '../../api/tool.ts'
import { maskToolOutput } from '../../config/secrets.ts'
import type { BlobStore } from '../../conversation/blob-store.ts'
import { loadCopy } from '../../conversation/changes/copies.ts'
import type { FileState, StoredEvent } from '../../conversation/events.ts'
import { isSecretPath } from '../../lib/access/secret-files.ts'
import { attempt } from '../../lib/errors.ts'
import { MB } from '../../lib/size.ts'
import { decodeText } from '../../lib/text/encoding.ts'
import type { Session } from '../session.ts'
import { scanForSecrets } from '../tool-calls/secret-scan.ts'
import { Turn } from '../turn.ts'

const MAX_FILE_BYTES = MB
const MAX_TOTAL_CHARACTERS = 20_000_000

interface RecordedEdit {
  path: string
  before: FileState
  after?: FileState
}

/** Returns the first edit of each successful call, with the index of the call's `tool.end` event. */
function listEdits(events: StoredEvent[]): [number, RecordedEdit][] {
  const edits: [number, RecordedEdit][] = []
  const openEdits = new Map<string, RecordedEdit>()
  for (const [index, event] of events.entries()) {
    if (event.type === 'file.start') openEdits.getOrInsert(event.id, { path: event.path, before: event })
    if (event.type !== 'file.end' && event.type !== 'tool.end') continue
    const edit = openEdits.get(event.id)
    if (event.type === 'tool.end') {
      if (edit && !event.failed) edits.push([index, edit])
      openEdits.delete(event.id)
    } else if (edit?.path === event.path) edit.after = event
  }
  return edits
}

/** Returns the masked text, or `undefined` if the copy is missing, binary or larger than `MAX_FILE_BYTES`. */
function readCopyText(state: FileState, blobs: BlobStore): string | undefined {
  const copy = loadCopy(state, blobs, MAX_FILE_BYTES)
  if (!copy) return undefined
  const { text } = decodeText(Buffer.concat([...copy]))
  return text.includes('\0') ? undefined : maskToolOutput(text)
}

function readDiff({ path, before, after }: RecordedEdit, blobs: BlobStore): FileDiff | undefined {
  const newText = after && readCopyText(after, blobs)
  if (newText === undefined) return undefined
  const oldText = readCopyText(before, blobs)
  return oldText === undefined && before.hash !== null ? undefined : { path, oldText, newText }
}

/** Returns the diffs by the index of their `tool.end` event. Above `MAX_TOTAL_CHARACTERS`, the oldest are omitted. */
export async function readCallDiffs(session: Session, signal: AbortSignal): Promise<Map<number, FileDiff>> {
  const { conversation } = session
  // The earlier values in a secret file are no longer known, so they cannot be masked.
  const edits = listEdits(conversation.readHistory()).filter(([, { path }]) => !isSecretPath(path))
  const diffs = new Map<number, FileDiff>()
  if (edits.length === 0) return diffs
  const runSubagent = (): Promise<never> => Promise.reject(new Error('A secret scan cannot start a subagent.'))
  await scanForSecrets(new Turn(session, { signal, isStructured: false, runSubagent }))
  let characterCount = 0
  for (const [index, edit] of edits.reverse()) {
    const diff = attempt(() => readDiff(edit, conversation.blobs))
    if (!diff) continue
    characterCount += (diff.oldText?.length ?? 0) + diff.newText.length
    if (characterCount > MAX_TOTAL_CHARACTERS) break
    diffs.set(index, diff)
  }
  return diffs
}
