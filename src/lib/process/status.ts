// Reads process status from /proc on Linux, and from `ps` on other systems.
import { readFileSync } from 'node:fs'

export type ProcessStatus = Record<
  'state' | 'parent' | 'group' | 'session' | 'foregroundGroup' | 'startTime',
  string
> & {
  /** The device number of the controlling terminal, if any. */
  terminal?: string
}

/** Returns `undefined` unless the system is Linux. */
export function readProcessStatus(pid: number | 'self'): ProcessStatus | undefined {
  if (process.platform !== 'linux') return undefined
  try {
    const stat = readFileSync(`/proc/${pid}/stat`, 'utf8')
    // The `comm` field that precedes the other fields may contain spaces and parentheses.
    const fields = stat.slice(stat.lastIndexOf(')') + 2).split(' ')
    const [state = '', parent = '', group = '', session = '', device, foregroundGroup = ''] = fields
    const terminal = device === '0' ? undefined : device
    const startTime = fields[19] ?? ''
    return { state, parent, group, session, terminal, foregroundGroup, startTime }
  } catch {
    return undefined
  }
}

/** Returns the values of `columns`, or an empty array if the process does not exist or `ps` fails. */
function readPsColumns(pid: number, columns: string[]): string[] {
  const args = [...columns.flatMap((column) => ['-o', `${column}=`]), '-p', String(pid)]
  const { stdout } = process.getBuiltinModule('node:child_process').spawnSync('/bin/ps', args, { encoding: 'utf8' })
  return stdout?.match(/\S+/g) ?? []
}

/** Returns the start time in epoch milliseconds, accurate to a second, or `undefined` if `ps` does not report it. */
export function queryProcessStartTime(pid: number): number | undefined {
  // The format of `etime` is [[DAYS-]HOURS:]MINUTES:SECONDS.
  const [elapsedTime] = readPsColumns(pid, ['etime'])
  if (!elapsedTime) return undefined
  const [seconds = 0, minutes = 0, hours = 0, days = 0] = elapsedTime.split(/[-:]/).map(Number).reverse()
  return Date.now() - (((days * 24 + hours) * 60 + minutes) * 60 + seconds) * 1000
}

/** Whether this process has a controlling terminal and is outside its foreground process group. */
export function isBackgroundJob(): boolean {
  const status = readProcessStatus('self')
  const [group, foregroundGroup] = status
    ? [status.group, status.foregroundGroup]
    : readPsColumns(process.pid, ['pgid', 'tpgid'])
  return Number(foregroundGroup) > 0 && group !== foregroundGroup
}
