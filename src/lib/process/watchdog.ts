// `chat` cannot clean up after SIGKILL, so a watchdog shell outlives it and terminates the registered process groups.
import { spawn } from 'node:child_process'
import type { Socket } from 'node:net'
import { attempt } from '../errors.ts'

// Each input line is the complete list of group ids. The shell's stdin closes when `chat` exits for any reason.
const WATCHDOG_SCRIPT = `while read -r line; do groups=$line; done
for group in $groups; do kill -s TERM -- -$group && sleep 1 && kill -s KILL -- -$group & done`
// The id of an empty process group may be reused by an unrelated process, so it must be unregistered promptly.
const PRUNE_INTERVAL_MS = 2000

const processGroupIds = new Set<number>()
let watchdog: { input: Socket; timer: NodeJS.Timeout } | undefined

/** Returns false if the process group is empty. */
export const signalProcessGroup = (leaderPid: number, signal: NodeJS.Signals | 0): boolean =>
  attempt(() => process.kill(-leaderPid, signal)) ?? false

function startWatchdog(): typeof watchdog {
  const shell = spawn('/bin/sh', ['-c', WATCHDOG_SCRIPT], {
    cwd: '/',
    stdio: ['pipe', 'ignore', 'ignore'],
    detached: true,
  })
  shell.on('error', () => {}).unref()
  const input = (shell.stdin as Socket).on('error', () => {})
  // On Bun, this stream has no `unref` method.
  input.unref?.()
  return { input, timer: setInterval(updateWatchdog, PRUNE_INTERVAL_MS).unref() }
}

function updateWatchdog(): void {
  for (const leaderPid of processGroupIds) if (!signalProcessGroup(leaderPid, 0)) processGroupIds.delete(leaderPid)
  watchdog?.input.write(`${[...processGroupIds].join(' ')}\n`)
  if (processGroupIds.size > 0) return
  watchdog?.input.end()
  clearInterval(watchdog?.timer)
  watchdog = undefined
}

export function watchProcessGroup(leaderPid: number): void {
  processGroupIds.add(leaderPid)
  watchdog ??= startWatchdog()
  updateWatchdog()
}
