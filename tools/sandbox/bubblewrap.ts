// The Linux backend: selects a bubblewrap instance whose mounts match the policy, and manages its background jobs.
import { mkdirSync } from 'node:fs'
import { join } from 'node:path'
import type { Context } from 'pipechat'
import { type CommandLine, messageOf, runCommand, type Shell } from 'pipechat/kit'
import { probeSandbox } from './availability.ts'
import type { BackendOptions, CommandResult, CreateBackend, SandboxBackend, SandboxPolicy } from './backend.ts'
import { SandboxInstance } from './instance.ts'
import { buildMounts, getTemporaryDirectory } from './layout.ts'
import { getMountFingerprint, type Mount } from './mounts.ts'
import { MovedFiles } from './moved-files.ts'
import { SharedNamespaces } from './shared-namespaces.ts'
import { SpillMount } from './spill-mount.ts'

const PIPE_MOUNT_PATH = '/.sandbox/pipes'
const PROCESS_CHECK_INTERVAL_MS = 50

const RESTART_NOTICE =
  'The sandbox restarted because a protected file changed. Earlier background jobs were terminated.'
const MOVED_FILES_NOTE =
  "The sandbox's temporary and cache directories are not the host's. Project files that are still there when chat exits are saved to a new directory, which chat reports to the user."

type SandboxMode = 'read' | 'write' | 'network'

const JOB_HINTS: Partial<Record<SandboxMode, string>> = {
  read: 'It is paused between sandbox commands, and kill reaches it from a call with write: false.',
  write: 'It is paused between sandbox commands, and kill reaches it from a call with write: true.',
}

function getMode({ hasNetwork, isWritable }: SandboxPolicy): SandboxMode {
  if (hasNetwork) return 'network'
  return isWritable ? 'write' : 'read'
}

class BubblewrapBackend implements SandboxBackend {
  readonly hasNamespaces = true
  private readonly bwrap: string
  private readonly maxProcesses: number
  private readonly namespaces: SharedNamespaces
  private readonly spillMount: SpillMount
  private readonly pipeDirectory: string
  private readonly movedFiles = new MovedFiles()
  private readonly instances = new Map<SandboxMode, { instance: SandboxInstance; fingerprint: string }>()

  constructor(bwrap: string, { settings, directory, spillDirectory }: BackendOptions) {
    this.bwrap = bwrap
    this.maxProcesses = settings.maxProcesses
    this.namespaces = new SharedNamespaces(bwrap, directory, settings.tempMegabytes)
    this.spillMount = new SpillMount(join(directory, 'kept'), spillDirectory)
    this.pipeDirectory = join(directory, 'pipes')
    mkdirSync(this.pipeDirectory)
  }

  get isClosed(): boolean {
    return this.namespaces.isClosed
  }

  get hasWritingJobs(): boolean {
    return this.instances.get('write')?.instance.hasJobs === true
  }

  preserveMovedFiles(startTime: number): string[] {
    return this.movedFiles.register(this.namespaces.hostTmpfsPath, startTime) ? [MOVED_FILES_NOTE] : []
  }

  async terminateJobs(): Promise<boolean> {
    const entries = [...this.instances].filter(([, { instance }]) => instance.hasJobs)
    for (const [mode] of entries) await this.closeInstance(mode)
    return entries.length > 0
  }

  close(): string[] {
    const notices = [...this.instances.values()].flatMap(({ instance }) => instance.kill())
    this.instances.clear()
    notices.push(...this.movedFiles.save(this.namespaces.hostTmpfsPath))
    this.namespaces.close()
    return notices
  }

  private buildMounts(policy: SandboxPolicy): Mount[] {
    const pipeMount: Mount = { kind: 'read', target: PIPE_MOUNT_PATH, source: this.pipeDirectory }
    return buildMounts(policy, getMode(policy), [...this.spillMount.mounts, pipeMount])
  }

  private async closeInstance(mode: SandboxMode): Promise<void> {
    const instance = this.instances.get(mode)?.instance
    this.instances.delete(mode)
    instance?.kill()
    await instance?.waitUntilExited()
  }

  /** Closes each instance that is about to run and whose mounts no longer match `policy`. */
  private async closeStaleInstances(policy: SandboxPolicy, notes: string[]): Promise<void> {
    for (const [mode, { instance, fingerprint }] of this.instances) {
      if (mode !== getMode(policy) && !instance.hasJobs) continue
      const mounts = this.buildMounts({ ...policy, isWritable: mode === 'write' })
      if (!instance.hasExited && fingerprint === getMountFingerprint(mounts)) continue
      if (instance.hasJobs) notes.push(RESTART_NOTICE)
      await this.closeInstance(mode)
    }
  }

  private async startInstance(policy: SandboxPolicy, context: Context): Promise<SandboxInstance> {
    const mounts = this.buildMounts(policy)
    const fingerprint = getMountFingerprint(mounts)
    const TMPDIR = getTemporaryDirectory(policy)
    const options = {
      mounts,
      env: { ...policy.env, TMPDIR },
      cwd: policy.workingDirectory ?? TMPDIR,
      hasNetwork: policy.hasNetwork,
    }
    const instance = await SandboxInstance.start(this.namespaces, options, this.maxProcesses).catch(async (error) => {
      // If an empty sandbox also fails to start, the cached probe result disables the tool in later runs.
      await probeSandbox({ backend: 'bubblewrap', program: this.bwrap }, context)
      throw new Error(`The sandbox did not start, so the command was not run: ${messageOf(error)}.`)
    })
    this.instances.set(getMode(policy), { instance, fingerprint })
    return instance
  }

  /** Enforces `maxProcesses` by polling, because RLIMIT_NPROC does not apply to root. */
  private enforceProcessLimit(notes: string[]): void {
    for (const { instance } of this.instances.values()) {
      if (instance.processCount <= this.maxProcesses) continue
      instance.kill()
      notes.push(`The sandbox limit of ${this.maxProcesses} processes was exceeded, so all were terminated.`)
    }
  }

  /**
   * Background jobs run only during a command. Between commands, a job could swap a symlink while chat accesses the
   * project, or read a secret that the user saved after the last scan.
   */
  private async pauseJobs(notes: string[]): Promise<void> {
    if (this.instances.values().some(({ instance }) => instance.hasJobs)) this.enforceProcessLimit(notes)
    for (const [mode, { instance }] of this.instances) {
      const isPaused = await instance.pause()
      if (!isPaused) notes.push('A background job could not be paused, so all jobs were terminated.')
      if (!isPaused || instance.hasExited) await this.closeInstance(mode)
    }
  }

  async run(commandLine: CommandLine, policy: SandboxPolicy, context: Context): Promise<CommandResult> {
    const notes: string[] = []
    const mode = getMode(policy)
    const inputPath = this.spillMount.update(context)
    // Earlier jobs stay paused during a command with network access, so that they cannot use it.
    if (!policy.hasNetwork) await this.closeStaleInstances(policy, notes)
    const instance = this.instances.get(mode)?.instance ?? (await this.startInstance(policy, context))

    const startCommand: Shell['start'] = async ({ path = '' }) => {
      if (!policy.hasNetwork) for (const entry of this.instances.values()) await entry.instance.resume()
      context.signal.throwIfAborted()
      const outputPath = PIPE_MOUNT_PATH + path.slice(this.pipeDirectory.length)
      const command = instance.run(commandLine.command, inputPath, outputPath)
      if (!policy.hasNetwork) return command
      const waitThenClose: typeof command.wait = async (options) => {
        const exit = await command.wait(options)
        if (instance.hasJobs)
          notes.push('Network access ends with the command, so its background jobs were terminated.')
        await this.closeInstance(mode)
        return exit
      }
      return { ...command, wait: waitThenClose }
    }
    const processLimitTimer = setInterval(() => this.enforceProcessLimit(notes), PROCESS_CHECK_INTERVAL_MS)
    const shell = { pipeFolder: this.pipeDirectory, start: startCommand, jobAdvice: JOB_HINTS[mode] }
    const output = await runCommand(commandLine, shell, context).finally(async () => {
      clearInterval(processLimitTimer)
      await this.closeInstance('network')
      await this.pauseJobs(notes)
    })
    return { ...output, notes, wasNetworkBlocked: this.namespaces.hasNewRoutingFailures() }
  }
}

export const createBubblewrapBackend =
  (bwrap: string): CreateBackend =>
  (options) =>
    new BubblewrapBackend(bwrap, options)
