// Scans the system directories and toolchains for paths to hide.
import type { Context } from 'pipechat'
import { userPath } from 'pipechat/kit'
import { getPackageStorePaths } from './package-managers.ts'
import { isInsideAny, resolveRealPath, tryLstat } from './paths.ts'
import { type DirectoryScanner, getRestrictiveRules, type ScanResult } from './scan.ts'
import { findToolchainPaths, getProgramDirectories, isSystemPath, shouldMountPath } from './system.ts'

/** Lifetime of a cached result. System directories and toolchains rarely change. */
const HOST_SCAN_TTL_MS = 10_000
/** A PATH directory with more subdirectories than this is assumed to contain other data, and is not mounted. */
const MAX_PROGRAM_DIRECTORIES = 1000

interface HostScan {
  toolchains: string[]
  /** Other directories on PATH. They may contain any file, so they are scanned like the project. */
  programDirectories: string[]
  scanResults: ScanResult[]
  scanTime: number
}

export class HostScanner {
  private readonly scanner: DirectoryScanner
  private readonly context: Context
  private cachedScan?: HostScan

  constructor(scanner: DirectoryScanner, context: Context) {
    this.scanner = scanner
    this.context = context
  }

  /** Returns the literal prefix of each absolute path rule, such as `/opt/data` for `read(/opt/data/*.csv)`. */
  private getRulePathPrefixes(): string[] {
    const patterns = getRestrictiveRules(this.context).flatMap((rule) => /\(\s*["']?([/~$].*)\)/s.exec(rule)?.[1] ?? [])
    const getLiteralPrefix = (pattern: string): string =>
      pattern.replace(/^\$\{?HOME\}?/, '~').replace(/[^/]*[*?[{"'].*/s, '')
    return patterns.map((pattern) => resolveRealPath(userPath(getLiteralPrefix(pattern), '/')))
  }

  private scanToolchain(path: string): ScanResult[] {
    const isDirectory = tryLstat(path)?.isDirectory()
    const kind = this.scanner.getReadRestriction(path, isDirectory)
    if (kind) return [{ path, kind }]
    return isDirectory ? this.scanner.scanTopLevel(path) : []
  }

  /** A full scan would be too slow, so this scans only /etc, the top level of each toolchain, and paths in rules. */
  async scan(signal: AbortSignal): Promise<HostScan> {
    if (this.cachedScan && Date.now() - this.cachedScan.scanTime < HOST_SCAN_TTL_MS) return this.cachedScan
    const toolchains = [
      ...findToolchainPaths([this.context.projectRoot, this.context.workspace]),
      ...getPackageStorePaths().filter(shouldMountPath),
    ]
    const toolchainRoots = toolchains.map(resolveRealPath)
    const scanResults = toolchainRoots.flatMap((path) => this.scanToolchain(path))
    const rulePaths = this.getRulePathPrefixes().filter(
      (path) => isSystemPath(path) || isInsideAny(toolchainRoots, path),
    )
    for (const path of ['/etc', ...rulePaths]) scanResults.push(...(await this.scanner.scanPath(path, [], signal)))

    const programDirectories: string[] = []
    for (const directory of getProgramDirectories().filter((path) => !isInsideAny(toolchainRoots, path))) {
      const isSmall = await this.scanner.scan(directory, [], signal, MAX_PROGRAM_DIRECTORIES).catch(() => false)
      if (isSmall) programDirectories.push(directory)
    }
    signal.throwIfAborted()
    this.cachedScan = { toolchains, programDirectories, scanResults, scanTime: Date.now() }
    return this.cachedScan
  }
}
