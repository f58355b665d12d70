// Lists the files that a turn has changed, and adds the changes of its `answer` hooks to them.
import { groupChangesByPath, type RecordedChange } from '../../conversation/changes/changes.ts'
import { DIRECTORY_HASH, isSameFileState } from '../../conversation/changes/file-state.ts'
import { createRandomId } from '../../lib/hash.ts'
import { startsTurn } from '../history/undo.ts'
import type { Session } from '../session.ts'
import { createContext } from '../tool-calls/context.ts'
import { snapshotWorkspace } from '../tool-calls/workspace-snapshots.ts'
import type { Turn } from '../turn.ts'

export const createHookCallId = (): string => `hook_${createRandomId()}`

/** Reads the journal, so that a resumed turn includes the changes of an earlier process. */
function readTurnChanges({ conversation }: Session): Map<string, RecordedChange[]> {
  const events = conversation.readHistory()
  return groupChangesByPath(events.slice(Math.max(0, events.findLastIndex(startsTurn))))
}

export function listChangedFiles(session: Session): string[] {
  return [...readTurnChanges(session)].flatMap(([path, changes]) => {
    const [before, after] = [changes[0]?.before, changes.at(-1)?.after]
    if (!before || !after) return path
    const isFile = [before, after].some(({ hash }) => hash !== null && hash !== DIRECTORY_HASH)
    // `file.end` records no mode.
    return isFile && !isSameFileState(before, { mode: before.mode, ...after }) ? path : []
  })
}

/** If the turn has changed files, records what `runHooks` changes, so that a formatter does not block /undo. */
export async function recordHookChanges<Result>(turn: Turn, runHooks: () => Promise<Result>): Promise<Result> {
  const changesByPath = readTurnChanges(turn.session)
  if (changesByPath.size === 0) return runHooks()
  const call = { id: createHookCallId(), name: '', arguments: '' }
  const { recordChanges } = await snapshotWorkspace(turn, call)
  const { context, close } = createContext(turn, call, (spill) => spill)
  try {
    // Unlike the snapshot, this works outside a repository, and /undo needs no confirmation for it.
    for (const [path, changes] of changesByPath)
      if (!changes.some(({ isFromCommand }) => isFromCommand)) await context.willChange(path)
    return await runHooks()
  } finally {
    close()
    await recordChanges?.()
  }
}
