// Inspects the processes of one sandbox from the host. `initPid` is the host PID of the sandbox's PID 1.
import { readdirSync, readFileSync } from 'node:fs'
import { setTimeout as sleep } from 'node:timers/promises'
import { attempt, livingProcesses, type Process } from 'pipechat/kit'

const KILL_TIMEOUT_MS = 1000
const SIGCONT_TIMER_PATTERN = /^signal: 18\//m

const readProcFile = (path: string): string => attempt(() => readFileSync(path, 'latin1')) ?? ''
const listNumericEntries = (directory: string): string[] => readdirSync(directory).filter((name) => /^\d/.test(name))

/** Returns the directory of each process except PID 1 in the sandbox's /proc. */
function listProcessDirectories(initPid: number): string[] {
  const procPath = `/proc/${initPid}/root/proc`
  return listNumericEntries(procPath).flatMap((pid) => (pid === '1' ? [] : `${procPath}/${pid}`))
}

export const countProcesses = (initPid: number): number => attempt(() => listProcessDirectories(initPid).length) ?? 0

/**
 * Returns a value that is constant while all threads are stopped, or `undefined` if one runs or has a SIGCONT timer.
 */
export function getStoppedThreadsFingerprint(initPid: number): string | undefined {
  const processDirectories = attempt(() => listProcessDirectories(initPid))
  if (
    !processDirectories ||
    processDirectories.some((directory) => SIGCONT_TIMER_PATTERN.test(readProcFile(`${directory}/timers`)))
  )
    return undefined
  const readThreadStatuses = (directory: string): string[] =>
    (attempt(() => listNumericEntries(`${directory}/task`)) ?? ['']).map((threadId) =>
      readProcFile(`${directory}/task/${threadId}/status`),
    )
  const threadStatuses = processDirectories.flatMap(readThreadStatuses)
  if (!threadStatuses.every((status) => /^State:\t[TtZD]/m.test(status))) return undefined
  return threadStatuses.flatMap((status) => status.match(/^(Pid|\w+_ctxt_switches):.*/gm)).join()
}

export function listDescendants(initPid: number): Process[] {
  const childrenByParent = Map.groupBy(livingProcesses(), ({ parent }) => parent)
  const descendants = childrenByParent.get(initPid) ?? []
  for (const { pid } of descendants) descendants.push(...(childrenByParent.get(pid) ?? []))
  return descendants
}

/** Converts the host `pid` to the PID in the sandbox's namespace. */
export const getNamespacePid = (pid: number): number =>
  Number(/^NSpid:.*\t(\d+)$/m.exec(readProcFile(`/proc/${pid}/status`))?.[1])

/** Sends SIGTERM, then SIGKILL to the processes that remain after `KILL_TIMEOUT_MS`. */
export async function terminateProcesses(listProcesses: () => Process[]): Promise<void> {
  const sendSignal = (signal: NodeJS.Signals): void => {
    for (const { pid } of listProcesses()) attempt(() => process.kill(pid, signal))
  }
  sendSignal('SIGTERM')
  for (const deadline = Date.now() + KILL_TIMEOUT_MS; listProcesses().length > 0 && Date.now() < deadline;)
    await sleep(20)
  sendSignal('SIGKILL')
}
