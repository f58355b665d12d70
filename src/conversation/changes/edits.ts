// Records the file changes of tools such as `edit` and `write`, which name a file before they change it.
import { dirname } from 'node:path'
import { attempt } from '../../lib/errors.ts'
import { sha256 } from '../../lib/hash.ts'
import type { Conversation } from '../conversation.ts'
import { trimCopies } from './copies.ts'
import { readFileState, storeContent, storeContentIfSmall } from './file-state.ts'
import { publishChanges } from './other-agents.ts'
import { listAncestors, tryLstat } from './raw-paths.ts'

export interface FileEdit {
  hashBefore: string | null
  /** `undefined` if the file did not exist, or is too large to buffer. */
  bytesBefore?: Buffer
  /** Records the state of the file after the write. */
  recordEnd(): void
}

interface EditOrigin {
  conversation: Conversation
  /** The ID of the tool call. */
  id: string
  /** The name of the conversation whose /undo covers the edit. For a subagent, that is its root. */
  owner: string
  turnStartTime?: number
}

/** Records the state of `path` before `content` is written to it. */
export function recordFileStart(
  { conversation, id, owner, turnStartTime = 0 }: EditOrigin,
  path: string,
  content?: Buffer,
): FileEdit {
  const { blobs, state } = conversation
  const contentBefore = readFileState(path)
  const before = storeContent(contentBefore, blobs, state.latestCopyHashes.get(path))
  const next = content && { hash: sha256(content), bytes: content.length }
  const within = tryLstat(dirname(path)) ? undefined : listAncestors(path).findLast(tryLstat)
  conversation.record({ type: 'file.start', id, path, ...before, next, within })
  // Another conversation's command may end between the write and `recordEnd`.
  if (next) publishChanges(owner, [{ path, before, after: { hash: next.hash } }])
  return {
    hashBefore: before.hash,
    bytesBefore: contentBefore.bytes,
    recordEnd() {
      const after = storeContentIfSmall(readFileState(path), blobs, state.latestCopyHashes.get(path))
      conversation.record({ type: 'file.end', id, path, hash: after.hash, blob: after.blob })
      publishChanges(owner, [{ path, before, after }])
      attempt(() => trimCopies(blobs, turnStartTime))
    },
  }
}
