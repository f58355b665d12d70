// Spawns and terminates a process. As a session leader it has no controlling terminal, can be terminated with all its
// descendants, and does not outlive `chat`.
import { type ChildProcess, type SpawnOptions, spawn } from 'node:child_process'
import { once } from 'node:events'
import type { Host } from '../../api/host.ts'
import { startTimer } from '../time.ts'
import { setExitNotice, terminateSessionOnExit } from './background.ts'
import { livingProcesses, terminateSessions, topmost } from './process-tree.ts'
import { signalProcessGroup, watchProcessGroup } from './watchdog.ts'

export interface ProcessOptions extends Pick<SpawnOptions, 'cwd' | 'env' | 'stdio'> {
  /** Lets the rest of the process group continue after the process exits, until `chat` exits. */
  keepBackground?: boolean
  /** If set, `chat` also terminates descendants that left the process group when it exits, and waits for them. */
  host?: Host
}

export interface ProcessExit {
  status: number | null
  killedBy: NodeJS.Signals | null
}

export interface StartedProcess {
  child: ChildProcess
  pid: number
  exited: Promise<ProcessExit>
  /** Sends SIGTERM to the process tree, and SIGKILL one second later. A no-op after the process has exited. */
  stop(): Promise<void>
  /** Waits for the process to exit. Terminates it after `seconds`, or when `signal` aborts. */
  wait(limits: { seconds?: number; signal?: AbortSignal }): Promise<ProcessExit & { timedOut: boolean }>
  /** After the process has exited, returns the pids of the background jobs that remain in its session. */
  jobs(): number[]
  /** Sets the warning to display if `chat` terminates a background job on exit. Requires the `host` option. */
  noticeOnExit(notice: string): void
}

/** Rejects with the spawn error if `command` cannot be executed. */
export async function startProcess(
  command: string,
  args: string[],
  { keepBackground, host, ...options }: ProcessOptions,
): Promise<StartedProcess> {
  const child = spawn(command, args, { ...options, detached: true })
  if (child.pid === undefined) throw (await once(child, 'error'))[0]
  const { pid } = child
  watchProcessGroup(pid)
  if (host) terminateSessionOnExit(pid, host)

  let isRunning = true
  let termination: Promise<void> | undefined
  const exitPromise = new Promise<ProcessExit>((resolve) => {
    child.once('exit', (status, killedBy) => {
      isRunning = false
      if (!keepBackground) signalProcessGroup(pid, 'SIGKILL')
      resolve({ status, killedBy })
    })
  })

  async function stopProcess(): Promise<void> {
    if (isRunning) termination ??= terminateSessions([pid])
    await termination
  }

  const waitForExit: StartedProcess['wait'] = async ({ seconds, signal }) => {
    let timedOut = false
    function handleTimeout(): void {
      timedOut = true
      void stopProcess()
    }
    const timer = seconds === undefined ? undefined : startTimer(seconds * 1000, handleTimeout)
    signal?.addEventListener('abort', stopProcess)
    if (signal?.aborted) void stopProcess()
    const exit = await exitPromise
    timer?.cancel()
    signal?.removeEventListener('abort', stopProcess)
    await termination
    return { ...exit, timedOut }
  }

  function listBackgroundJobs(): number[] {
    // Listing processes takes milliseconds, and most commands leave no background jobs.
    if (!signalProcessGroup(pid, 0)) return []
    return topmost(livingProcesses().filter(({ session }) => session === pid)).map((job) => job.pid)
  }

  return {
    child,
    pid,
    exited: exitPromise,
    stop: stopProcess,
    wait: waitForExit,
    jobs: listBackgroundJobs,
    noticeOnExit: (notice) => setExitNotice(pid, notice),
  }
}
