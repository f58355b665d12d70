// Terminates background processes, such as a server started with `&`, when `chat` exits.
import type { Host } from '../../api/host.ts'
import { livingProcesses, terminateSessions } from './process-tree.ts'

const PRUNE_INTERVAL_MS = 2000

/** The ids of the process sessions that may still have a live process. */
const activeSessionIds = new Set<number>()
/** By session id, the warning to display if the session is terminated when `chat` exits. */
const exitNotices = new Map<number, string>()
let pruneTimer: NodeJS.Timeout | undefined

/** The id of an empty session may be reused by an unrelated process, which must not be terminated. */
function pruneEmptySessions(): void {
  if (activeSessionIds.size === 0) return
  const liveSessionIds = new Set(livingProcesses().map(({ session }) => session))
  for (const session of activeSessionIds) {
    if (liveSessionIds.has(session)) continue
    activeSessionIds.delete(session)
    exitNotices.delete(session)
  }
}

export const setExitNotice = (leaderPid: number, notice: string): void => void exitNotices.set(leaderPid, notice)

export function terminateSessionOnExit(leaderPid: number, host: Host): void {
  activeSessionIds.add(leaderPid)
  if (pruneTimer) return
  pruneTimer = setInterval(pruneEmptySessions, PRUNE_INTERVAL_MS).unref()
  host.onExit(async () => {
    clearInterval(pruneTimer)
    pruneTimer = undefined
    if (exitNotices.size > 0) pruneEmptySessions()
    const termination = terminateSessions(activeSessionIds)
    for (const notice of exitNotices.values()) host.warn(notice)
    exitNotices.clear()
    await termination
    activeSessionIds.clear()
  })
}
