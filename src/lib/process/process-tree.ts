// Finds and terminates the descendants of a process. Every process that chat spawns is a session leader.
import { spawnSync } from 'node:child_process'
import { readdirSync } from 'node:fs'
import { setTimeout as sleep } from 'node:timers/promises'
import { readProcessStatus } from './status.ts'
import { signalProcessGroup } from './watchdog.ts'

const SIGKILL_DELAY_MS = 1000

export interface Process {
  pid: number
  parent: number
  group: number
  session: number
}

type ProcessRow = Partial<Record<'pid' | 'state' | 'parent' | 'group' | 'session', string>>

function readRowsFromProc(): ProcessRow[] {
  const pids = readdirSync('/proc').filter((name) => /^\d/.test(name))
  return pids.map((pid) => ({ pid, ...readProcessStatus(Number(pid)) }))
}

/** `ps` on macOS does not report session ids, so the process group id is used instead. */
function readRowsFromPs(): ProcessRow[] {
  const columns = ['pid=', 'state=', 'ppid=', 'pgid='].flatMap((column) => ['-o', column])
  const { stdout } = spawnSync('/bin/ps', ['-A', ...columns], { encoding: 'utf8' })
  return stdout.split('\n').map((line) => {
    const [pid, state, parent, group] = line.trim().split(/\s+/)
    return { pid, state, parent, group, session: group }
  })
}

export function livingProcesses(): Process[] {
  const rows = process.platform === 'linux' ? readRowsFromProc() : readRowsFromPs()
  return rows.flatMap(({ pid, state, parent, group, session }) => {
    const hasExited = !state || state.startsWith('Z')
    return hasExited ? [] : { pid: Number(pid), parent: Number(parent), group: Number(group), session: Number(session) }
  })
}

/** Returns the roots of `processes`: those whose parent is not in the list. */
export function topmost(processes: Process[]): Process[] {
  const pids = new Set(processes.map(({ pid }) => pid))
  return processes.filter(({ parent }) => !pids.has(parent))
}

/** Returns the process groups in `sessions`. Adds to `sessions` every session that one of their processes started. */
function findProcessGroups(sessions: Set<number>): Set<number> {
  const allProcesses = livingProcesses()
  const groups = new Set<number>()
  for (const session of sessions) {
    for (const member of allProcesses.filter((candidate) => candidate.session === session)) {
      groups.add(member.group)
      for (const child of allProcesses) if (child.parent === member.pid) sessions.add(child.session)
    }
  }
  return groups
}

/** Sends SIGTERM to every process in the sessions, then SIGKILL to those still running after one second. */
export async function terminateSessions(leaderPids: Iterable<number>): Promise<void> {
  const sessions = new Set(leaderPids)
  const signalGroups = (groups: Set<number>, signal: NodeJS.Signals) => {
    for (const group of groups) signalProcessGroup(group, signal)
  }
  let groups = findProcessGroups(sessions)
  signalGroups(groups, 'SIGTERM')
  for (const deadline = Date.now() + SIGKILL_DELAY_MS; groups.size > 0 && Date.now() < deadline;) {
    await sleep(20)
    groups = findProcessGroups(sessions)
  }
  signalGroups(groups, 'SIGKILL')
}
