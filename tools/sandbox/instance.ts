// One bubblewrap process, in which a shell loop starts each command. Starting bubblewrap takes ten times as long as
// starting a command, so an instance is reused while its mounts remain valid.
import { closeSync, openSync, readFileSync, writeFileSync } from 'node:fs'
import { release } from 'node:os'
import { join } from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import { attempt, type Process, type Shell, startTimer, topmost } from 'pipechat/kit'
import { encodePath } from './file-names.ts'
import { HelperProcess } from './helper-process.ts'
import { buildMountArguments, type Mount } from './mounts.ts'
import {
  countProcesses,
  getNamespacePid,
  getStoppedThreadsFingerprint,
  listDescendants,
  terminateProcesses,
} from './processes.ts'
import { resolveSystemProgram } from './programs.ts'
import { buildSeccompProgram, hasSeccompProgram } from './seccomp.ts'
import type { SharedNamespaces } from './shared-namespaces.ts'

/** Timeout for processes to stop or exit. */
const STOP_TIMEOUT_MS = 2000
const THREADS_PER_PROCESS = 8

// The script first closes the file descriptors that chat inherited, which would allow a sandbox escape. After each
// command it prints the exit status, followed by "jobs" if any other process is still running.
const COMMAND_LOOP_SCRIPT = `[ -z "$1" ] || ulimit -u "$1"
for file in /proc/self/fd/*; do fd=\${file##*/}; [ "$fd" -le 2 ] || exec {fd}>&-; done
exec 2>/dev/null
set -m
echo ready
read_field() { IFS= read -rd '' "$1"; }
while read_field request; do
  if [ "$request" = run ]; then
    read_field input; read_field output; read_field command
    # The working directory may have been replaced since the last command.
    cd -- "$PWD"
    "$BASH" -c -- "$command" bash <"$input" >"$output" 2>&1 &
    wait $!
    status=$?
    kill -0 -- -1 && status="$status jobs"
    echo "$status"
  else
    kill -s "$request" -- -1
    echo sent
  fi
done`

const ISOLATION_ARGUMENTS = [
  ...['--unshare-all', '--share-net', '--unshare-user', '--cap-drop', 'ALL'],
  ...['--die-with-parent', '--new-session', '--as-pid-1'],
]

export interface InstanceOptions {
  mounts: Mount[]
  env: Record<string, string>
  cwd: string
  hasNetwork?: boolean
}

type StartedCommand = Awaited<ReturnType<Shell['start']>>

/** Returns an empty string before Linux 5.14, where the limit also counts the user's threads outside the sandbox. */
function getThreadLimit(maxProcesses: number): string {
  const [major = 0, minor = 0] = release().split('.').map(Number)
  return major > 5 || (major === 5 && minor >= 14) ? String(maxProcesses * THREADS_PER_PROCESS) : ''
}

export class SandboxInstance {
  /** Whether background processes of earlier commands are still running. */
  hasJobs = false
  private readonly shell: HelperProcess
  private readonly initPid: number
  private isKilled = false
  private exitNotices: { groups: Set<number>; text: string }[] = []

  static async start(
    namespaces: SharedNamespaces,
    { mounts, env, cwd, hasNetwork = false }: InstanceOptions,
    maxProcesses: number,
  ): Promise<SandboxInstance> {
    const { arch } = process
    if (!hasSeccompProgram(arch)) throw new Error(`unsupported architecture ${arch}, expected x64 or arm64`)
    await namespaces.ready
    namespaces.prepareMountPoints(mounts)
    const { canDisableUserNamespaces } = namespaces
    const envArguments = Object.entries(env).flatMap((variable) => ['--setenv', ...variable])
    const options = [
      ...ISOLATION_ARGUMENTS,
      ...(canDisableUserNamespaces ? ['--disable-userns'] : []),
      ...buildMountArguments(mounts, namespaces.tmpfsPath),
      ...envArguments,
      '--chdir',
      cwd,
    ]
    const createFileDescriptor = (name: string, content: Buffer | string): number => {
      writeFileSync(join(namespaces.directory, name), content)
      return openSync(join(namespaces.directory, name), 'r+')
    }
    const fileDescriptors = [
      createFileDescriptor('options', Buffer.concat(options.map((option) => encodePath(`${option}\0`)))),
      createFileDescriptor('seccomp', buildSeccompProgram(arch, hasNetwork, !canDisableUserNamespaces)),
      createFileDescriptor('info', ''),
    ]
    // The script is sent on stdin, so that it does not appear in the `ps` output that the model reads.
    const shellCommand = [
      resolveSystemProgram('bash'),
      '--norc',
      '-c',
      'read -rd "" loop; eval "$loop"',
      'sandbox',
      getThreadLimit(maxProcesses),
    ]
    const shell = new HelperProcess(
      [
        ...namespaces.getEnterCommand(hasNetwork),
        '--args',
        '3',
        '--seccomp',
        '4',
        '--info-fd',
        '5',
        '--',
        ...shellCommand,
      ],
      fileDescriptors,
    )
    for (const fileDescriptor of fileDescriptors) closeSync(fileDescriptor)
    shell.send(COMMAND_LOOP_SCRIPT)
    await shell.readFirstLine()
    return new SandboxInstance(shell, JSON.parse(readFileSync(join(namespaces.directory, 'info'), 'utf8'))['child-pid'])
  }

  private constructor(shell: HelperProcess, initPid: number) {
    this.shell = shell
    this.initPid = initPid
  }

  get hasExited(): boolean {
    return this.isKilled || this.shell.hasExited
  }

  get processCount(): number {
    return this.hasExited ? 0 : countProcesses(this.initPid)
  }

  private listProcesses(): Process[] {
    return this.hasExited ? [] : listDescendants(this.initPid)
  }

  /** `inputPath` and `outputPath` are paths inside the sandbox. */
  run(command: string, inputPath: string, outputPath: string): StartedCommand {
    const existingGroups = new Set(this.hasJobs ? this.listProcesses().map(({ group }) => group) : [])
    const listCommandProcesses = (): Process[] => this.listProcesses().filter(({ group }) => !existingGroups.has(group))
    this.shell.send('run', inputPath, outputPath, command)

    const waitForExit: StartedCommand['wait'] = async ({ seconds = 0, signal }) => {
      let timedOut = false
      let terminationPromise: Promise<void> | undefined
      let killTimer: NodeJS.Timeout | undefined
      const stopCommand = (): void => {
        terminationPromise ??= terminateProcesses(listCommandProcesses)
        // Kills the instance if the command does not exit, so that it cannot block later commands.
        killTimer ??= setTimeout(() => this.kill(), STOP_TIMEOUT_MS)
      }
      const timer = startTimer(seconds * 1000, () => {
        timedOut = true
        stopCommand()
      })
      signal?.addEventListener('abort', stopCommand)
      const [status, jobsFlag] = (await this.shell.readLine())?.split(' ') ?? []
      timer.cancel()
      clearTimeout(killTimer)
      signal?.removeEventListener('abort', stopCommand)
      await terminationPromise
      this.hasJobs = jobsFlag !== undefined
      return status
        ? { status: Number(status), killedBy: null, timedOut }
        : { status: null, killedBy: 'SIGKILL', timedOut }
    }

    return {
      wait: waitForExit,
      jobs: () =>
        this.hasJobs ? topmost(listCommandProcesses()).flatMap(({ pid }) => getNamespacePid(pid) || []) : [],
      noticeOnExit: (text) =>
        void this.exitNotices.push({ groups: new Set(listCommandProcesses().map(({ group }) => group)), text }),
    }
  }

  private async sendSignalToAll(signal: 'STOP' | 'CONT'): Promise<void> {
    this.shell.send(signal)
    await this.shell.readLine()
  }

  async resume(): Promise<void> {
    if (this.hasJobs) await this.sendSignalToAll('CONT')
  }

  /** Sends SIGSTOP to every job. Returns `false` if a job is still running after `STOP_TIMEOUT_MS`. */
  async pause(): Promise<boolean> {
    let previousFingerprint: string | undefined
    for (const deadline = Date.now() + STOP_TIMEOUT_MS; this.hasJobs && !this.hasExited;) {
      await this.sendSignalToAll('STOP')
      const fingerprint = getStoppedThreadsFingerprint(this.initPid)
      if (fingerprint === '') this.hasJobs = false
      else if (fingerprint !== undefined && fingerprint === previousFingerprint) break
      else if (Date.now() > deadline) return false
      else if (fingerprint === undefined) await sleep(2)
      previousFingerprint = fingerprint
    }
    return true
  }

  /** Kills the instance and all its processes. Returns the exit notices of the jobs that were still running. */
  kill(): string[] {
    const runningProcesses = this.exitNotices.length > 0 ? this.listProcesses() : []
    const notices = this.exitNotices.filter(({ groups }) => runningProcesses.some(({ group }) => groups.has(group)))
    // When PID 1 exits, the kernel kills every other process in its PID namespace.
    if (!this.hasExited) attempt(() => process.kill(this.initPid, 'SIGKILL'))
    this.isKilled = true
    this.hasJobs = false
    this.exitNotices = []
    return notices.map(({ text }) => text)
  }

  /** Resolves when all processes of the instance have exited. Must not be called while a command is running. */
  async waitUntilExited(): Promise<void> {
    while ((await this.shell.readLine()) !== undefined);
  }
}
