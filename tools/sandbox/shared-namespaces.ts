// The namespaces that sandbox instances share and that outlive them: a loopback-only network, and a size-limited tmpfs
// for /tmp and the cache directories. An idle process keeps both alive, and runs no commands itself.
import { execFileSync } from 'node:child_process'
import { chmodSync, mkdirSync, readFileSync, rmSync } from 'node:fs'
import { join } from 'node:path'
import { attempt, isInside, MB } from 'pipechat/kit'
import { toFsPath } from './file-names.ts'
import { HelperProcess } from './helper-process.ts'
import { type Mount, sortMounts } from './mounts.ts'
import { tryLstat } from './paths.ts'
import { resolveSystemProgram } from './programs.ts'

// The process's stdin closes when chat exits, even on SIGKILL, so the directory is always removed.
const RUN_THEN_REMOVE_SCRIPT = 'rm=$1 directory=$2; shift 2; "$@"; exec "$rm" -rf -- "$directory"'
// Root owns the host's device nodes, such as /dev/null, and could change their modes through a writable mount.
const REMOUNT_DEV_SCRIPT = '"$0" -n -o remount,bind,ro /dev && exec "$@"'

const readUsage = (bwrap: string): string | undefined =>
  attempt(() => execFileSync(bwrap, ['--help'], { env: {}, stdio: 'pipe', encoding: 'utf8', timeout: 10_000 }))

export class SharedNamespaces {
  /** Host directory that contains the sandbox's files. */
  readonly directory: string
  /** Mount point of the size-limited tmpfs, inside the shared mount namespace. */
  readonly tmpfsPath: string
  readonly ready: Promise<void>
  /** Whether bubblewrap has `--disable-userns`, which version 0.8 added. */
  readonly canDisableUserNamespaces: boolean
  private readonly bwrap: string
  private readonly holderProcess: HelperProcess
  private pid = ''
  private routingFailureCount = 0

  constructor(bwrap: string, directory: string, megabytes: number) {
    this.bwrap = bwrap
    this.directory = directory
    this.tmpfsPath = join(directory, 'space')
    mkdirSync(this.tmpfsPath)
    const usage = readUsage(bwrap)
    const hasOption = (name: string): boolean => usage?.includes(name) ?? true
    this.canDisableUserNamespaces = hasOption('--disable-userns')
    // Before version 0.7, the tmpfs has the kernel's default limit of half the memory.
    const sizeArguments = hasOption('--size') ? ['--size', String(megabytes * MB)] : []
    this.holderProcess = new HelperProcess([
      ...['/bin/sh', '-c', RUN_THEN_REMOVE_SCRIPT, 'sh', resolveSystemProgram('rm'), directory],
      ...[bwrap, '--unshare-user', '--unshare-net', '--dev-bind', '/', '/'],
      ...[...sizeArguments, '--tmpfs', this.tmpfsPath],
      ...['--', '/bin/sh', '-c', 'echo $$; read -r line'],
    ])
    this.ready = this.holderProcess.readFirstLine().then((pid) => {
      this.pid = pid
    })
    // Prevents an unhandled rejection if `ready` rejects before it is awaited.
    this.ready.catch(() => {})
  }

  /** The path through which the host accesses the tmpfs. */
  get hostTmpfsPath(): string {
    return `/proc/${this.pid}/root${this.tmpfsPath}`
  }

  get isClosed(): boolean {
    return this.holderProcess.hasExited || !tryLstat(this.tmpfsPath)
  }

  /** Whether any process has tried to reach an address other than loopback since the previous call. */
  hasNewRoutingFailures(): boolean {
    const statistics = attempt(() => readFileSync(`/proc/${this.pid}/net/snmp`, 'latin1')) ?? ''
    const [names = [], values = []] = statistics.split('\n', 2).map((line) => line.split(' '))
    const previousCount = this.routingFailureCount
    this.routingFailureCount = Number(values[names.indexOf('OutNoRoutes')] ?? 0)
    return this.routingFailureCount > previousCount
  }

  /** The command prefix that starts bubblewrap in the shared namespaces, or with `hasNetwork` on the host's network. */
  getEnterCommand(hasNetwork: boolean): string[] {
    const namespaceArgs = ['--user', '--mount', ...(hasNetwork ? [] : ['--net'])]
    const nsenterArgs = [resolveSystemProgram('nsenter'), '--target', this.pid, ...namespaceArgs]
    const remountArgs =
      process.getuid?.() === 0 ? ['/bin/sh', '-c', REMOUNT_DEV_SCRIPT, resolveSystemProgram('mount')] : []
    return [...nsenterArgs, '--preserve-credentials', '--', ...remountArgs, this.bwrap]
  }

  /** Creates the private directories, and removes symlinks from earlier commands that bubblewrap would follow. */
  prepareMountPoints(mounts: Mount[]): void {
    const tmpfsPath = this.hostTmpfsPath
    const sortedMounts = sortMounts(mounts)
    for (const [index, mount] of sortedMounts.entries()) {
      if (mount.kind === 'private') mkdirSync(join(tmpfsPath, mount.source), { recursive: true })
      const parentMount = sortedMounts.slice(0, index).findLast(({ target }) => isInside(target, mount.target))
      if (parentMount?.kind === 'private')
        clearMountPath(tmpfsPath, parentMount.source + mount.target.slice(parentMount.target.length))
    }
  }

  close(): void {
    this.holderProcess.closeStdin()
    rmSync(this.directory, { recursive: true, force: true })
  }
}

function clearMountPath(root: string, relativePath: string): void {
  let path = root
  for (const name of relativePath.split('/')) {
    path = join(path, name)
    const stats = tryLstat(path)
    if (!stats?.isDirectory()) {
      rmSync(toFsPath(path), { force: true })
      return
    }
    chmodSync(toFsPath(path), stats.mode | 0o700)
  }
}
