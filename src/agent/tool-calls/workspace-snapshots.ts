// Records the file changes that a command makes in a git repository, so that /undo can revert them.
import { existsSync, rmdirSync, rmSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { dirname, join } from 'node:path'
import { getBudgetBytes, trimCopies } from '../../conversation/changes/copies.ts'
import type { SnapshotDiff, SnapshotStore } from '../../conversation/changes/snapshot/store.ts'
import type { Conversation } from '../../conversation/conversation.ts'
import { attempt, createUsageError, type Failure, messageOf } from '../../lib/errors.ts'
import { paths } from '../../lib/files/app-paths.ts'
import { getLockOwner, withLock } from '../../lib/files/lock.ts'
import { isInside } from '../../lib/files/paths.ts'
import { listDirectory } from '../../lib/files/read.ts'
import { createRandomId } from '../../lib/hash.ts'
import { onExit } from '../../lib/process/exit.ts'
import { formatByteSize } from '../../lib/size.ts'
import type { ToolCall } from '../../protocols/types.ts'
import type { Session } from '../session.ts'
import type { Turn } from '../turn.ts'

const SNAPSHOT_DIRECTORY_PREFIX = 'chat-snapshots-'
/** Maximum time that a sandboxed command waits for another one in the same repository. */
const COMMAND_LOCK_TIMEOUT_MS = 10_000

/** The snapshots of one conversation and its subagents. */
export interface SnapshotQueue {
  snapshots: SnapshotStore
  /** Serializes scans, because subagents run commands concurrently. */
  queue: Promise<unknown>
  /** Size of the copies that the commands of the turn that started at `startTime` have stored. */
  turnUsage: { startTime?: number; byteCount: number }
}

interface CommandSnapshot {
  /** Why /undo could not revert every change. */
  unsavedReason?: string
  recordChanges?(): Promise<void>
  /** Call instead of `recordChanges` if the command does not run. */
  cancel?(): void
}

/** The snapshot directories that this process uses. */
const openDirectories = new Set<string>()

const importSnapshots = (): Promise<typeof import('../../conversation/changes/snapshot/store.ts')> =>
  import('../../conversation/changes/snapshot/store.ts')

const createRecordingError = (error: unknown): Failure =>
  createUsageError(
    `Cannot record the changes of a command: ${messageOf(error).replace(/\.$/, '')}. Its snapshot is kept. Fix the error, then run /undo or /continue.`,
  )

function removeUnusedDirectory(directory: string): void {
  if (!openDirectories.has(directory) && !listDirectory(directory).some((name) => name.endsWith('.json')))
    rmSync(directory, { recursive: true, force: true })
}

/** Removes the packs of processes that were killed between two commands. */
function removeAbandonedDirectories(): void {
  for (const conversationName of listDirectory(paths.undo)) {
    const parentDirectory = join(paths.undo, conversationName)
    for (const name of listDirectory(parentDirectory)) {
      if (name.startsWith(SNAPSHOT_DIRECTORY_PREFIX) && !getLockOwner(conversationName))
        removeUnusedDirectory(join(parentDirectory, name))
    }
  }
}

async function createSnapshotQueue(conversation: Conversation, repository: string): Promise<SnapshotQueue> {
  const { SnapshotStore } = await importSnapshots()
  const parentDirectory = conversation.isSaved ? join(paths.undo, conversation.name) : tmpdir()
  const snapshots = new SnapshotStore(repository, join(parentDirectory, SNAPSHOT_DIRECTORY_PREFIX + createRandomId()))
  openDirectories.add(snapshots.directory)
  attempt(removeAbandonedDirectories)
  onExit(() => {
    snapshots.close()
    if (conversation.isSaved) attempt(() => rmdirSync(parentDirectory))
  })
  return { snapshots, queue: Promise.resolve(), turnUsage: { byteCount: 0 } }
}

function enqueueTask<Result>(store: SnapshotQueue, task: () => Promise<Result>): Promise<Result> {
  const result = store.queue.then(task)
  store.queue = result.catch(() => {})
  return result
}

/**
 * The changes of two simultaneous commands cannot be distinguished, so a command waits for the previous one. Resolves to
 * the function that releases the lock, also after a timeout.
 */
function lockRepository(repository: string, signal: AbortSignal): Promise<() => void> {
  const { promise, resolve } = Promise.withResolvers<() => void>()
  const holdLock = (): Promise<void> => new Promise((release) => resolve(release))
  const waitSignal = AbortSignal.any([signal, AbortSignal.timeout(COMMAND_LOCK_TIMEOUT_MS)])
  withLock(`commands in ${repository}`, holdLock, waitSignal).catch(() => resolve(() => {}))
  return promise
}

/** Takes a snapshot before the command of `call`. */
export async function snapshotWorkspace(
  { session, signal }: Turn,
  { id, name }: Pick<ToolCall, 'id' | 'name'>,
): Promise<CommandSnapshot> {
  const { undoOwner: root, conversation, undoSupport } = session
  const { repository } = undoSupport
  if (!repository || !session.recordsChanges) return {}
  root.snapshotQueue ??= createSnapshotQueue(root.conversation, repository)
  const store = await root.snapshotQueue
  const { turnStartTime } = root.state
  if (store.turnUsage.startTime !== turnStartTime) store.turnUsage = { startTime: turnStartTime, byteCount: 0 }
  // An unconfined command may itself run chat, which would wait for the lock.
  const isConfined = session.toolbox.definition('tool', name)?.confined
  using cleanup = new DisposableStack()
  if (isConfined) cleanup.defer(await lockRepository(repository, signal))
  const warn = (message: string): void => session.emitNotice(message)

  const snapshot = await enqueueTask(store, () => store.snapshots.createSnapshot(root.name, signal)).catch(messageOf)
  if (typeof snapshot === 'string') {
    signal.throwIfAborted()
    const unsavedReason = snapshot.replace(/\.$/, '')
    undoSupport.reportSnapshot(unsavedReason, warn)
    return { unsavedReason }
  }
  const { byteCount } = store.turnUsage
  const unsavedReason =
    snapshot.unsavedReason ??
    (byteCount > getBudgetBytes()
      ? `this turn has saved ${formatByteSize(byteCount)}, which exceeds CHAT_UNDO_MB`
      : undefined)
  undoSupport.reportSnapshot(unsavedReason, warn)
  conversation.record({ type: 'files.start', id, snapshot: snapshot.path })
  const lock = cleanup.move()

  function recordEnd(comparison: SnapshotDiff, { path, discard }: Exclude<typeof snapshot, string>): void {
    conversation.record({ type: 'files.end', id, snapshot: path, ...comparison })
    discard()
  }
  return {
    unsavedReason,
    cancel() {
      using _ = lock
      recordEnd({ changes: [] }, snapshot)
    },
    async recordChanges() {
      using _ = lock
      const { storedBytes, ...comparison } = await enqueueTask(store, () =>
        snapshot.compare(conversation.blobs, root.state.latestCopyHashes),
      ).catch((error) => Promise.reject(createRecordingError(error)))
      recordEnd(comparison, snapshot)
      store.turnUsage.byteCount += storedBytes
      attempt(() => trimCopies(conversation.blobs, turnStartTime ?? 0))
    },
  }
}

/** Records the changes of the commands that were running when the process crashed, or whose recording failed. */
export async function recordInterruptedChanges({ conversation, state, kind, snapshotQueue }: Session): Promise<void> {
  // The main conversation also records the commands of its subagents.
  if (kind === 'subagent') return
  for (const [snapshot, id] of [...state.pendingSnapshots]) {
    const comparison = existsSync(snapshot)
      ? await (await importSnapshots())
          .compareAfterCrash(snapshot, conversation.blobs)
          .catch((error) => Promise.reject(createRecordingError(error)))
      : { changes: [], unknown: 'its snapshot is missing' }
    conversation.record({ type: 'files.end', id, snapshot, ...comparison })
    // Only the saved conversation that took the snapshot may delete it.
    const isOwner = conversation.isSaved && isInside(join(paths.undo, conversation.name), snapshot)
    if (!isOwner || comparison.unknown) continue
    rmSync(snapshot, { force: true })
    ;(await snapshotQueue)?.snapshots.releaseSnapshot(snapshot)
    removeUnusedDirectory(dirname(snapshot))
  }
}
