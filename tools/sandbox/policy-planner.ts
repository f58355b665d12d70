// Determines, before each command, which host paths the sandbox exposes, hides and protects.
import { dirname, join } from 'node:path'
import type { Context } from 'pipechat'
import { getProtectedPaths, isInside } from 'pipechat/kit'
import type { BackendOptions, SandboxPolicy } from './backend.ts'
import { ConfigCopies } from './config-copies.ts'
import { buildEnvironment } from './environment.ts'
import { findConfigDirectories, hasBackReference, type Repository, resolveRepository } from './git.ts'
import { GitSettingsReader } from './git-settings.ts'
import { HostScanner } from './host-scan.ts'
import { listHostSockets, SandboxIpcPaths } from './ipc-paths.ts'
import { isRegistryConfig, planPackageAccess } from './package-managers.ts'
import { isInsideAny, resolveMountPoint, resolveRealPath } from './paths.ts'
import { DirectoryScanner, isCodePath, type ScanResult } from './scan.ts'
import { SecretSelector } from './secret-selector.ts'
import { isHomeOrSystemRoot } from './settings.ts'
import { isSystemPath } from './system.ts'

const ENVIRONMENT_BIN_PATTERN = /\/(\.?venv\/bin|node_modules\/\.bin)$/

export type CommandAccess = Pick<SandboxPolicy, 'isWritable' | 'hasNetwork'>

/** The reason why a path in the project is hidden or read-only. */
export type Restriction = 'secret' | 'readRule' | 'history' | 'code' | 'writeRule' | 'hardLink'

export interface Plan {
  policy: SandboxPolicy
  /** Results of the project scan. */
  scanResults: ScanResult[]
  /** Paths in the project whose contents are executed outside the sandbox. They need not exist. */
  protectedPaths: string[]
  restrictions: Map<string, Restriction>
  /** A tracked file that a read rule restricts, which causes its repository's history to be hidden. */
  restrictedTrackedPath?: string
}

interface WriteProtection {
  paths: string[]
  hardLinks: string[]
}

/** An instance is valid until the configuration changes. */
export class PolicyPlanner {
  readonly ipcPaths = new SandboxIpcPaths()
  readonly scanner: DirectoryScanner
  private readonly options: BackendOptions
  private readonly projectRoot?: string
  /** chat's private directories, which are hidden entirely. */
  private readonly appDirectories: string[]
  private readonly hostScanner: HostScanner
  private readonly secretSelector: SecretSelector
  private readonly configCopies: ConfigCopies
  private readonly gitSettingsReader: GitSettingsReader

  constructor(options: BackendOptions, context: Context) {
    const { projectRoot, paths } = context
    this.options = options
    this.projectRoot = isHomeOrSystemRoot(projectRoot) ? undefined : projectRoot
    this.appDirectories = [paths.state, paths.cache, options.spillDirectory].map(resolveRealPath)
    this.scanner = new DirectoryScanner(context)
    this.hostScanner = new HostScanner(this.scanner, context)
    this.secretSelector = new SecretSelector(this.scanner)
    this.configCopies = new ConfigCopies(options.directory, context)
    this.gitSettingsReader = new GitSettingsReader(this.scanner, this.configCopies)
  }

  /** Cannot be cancelled and has no size limit, because it checks what a command has written. */
  async rescanProject(): Promise<ScanResult[]> {
    const { projectRoot, appDirectories } = this
    return projectRoot ? this.scanner.scan(projectRoot, appDirectories, undefined, Number.POSITIVE_INFINITY) : []
  }

  /** Exposes the git directories read-only and without credentials, unless they would reveal a restricted file. */
  private async addRepository(plan: Plan, repository: Repository, scanResults: ScanResult[]): Promise<void> {
    const { policy, restrictions } = plan
    const gitDirectories = [repository.gitDirectory, repository.commonDirectory]
    const restrictedPath = await this.secretSelector.findRestrictedTrackedPath(repository, scanResults)
    policy.readOnlyPaths.push(...gitDirectories)
    for (const path of gitDirectories) restrictions.set(path, restrictedPath ? 'history' : 'code')
    if (restrictedPath) {
      policy.hiddenPaths.push(...gitDirectories)
      plan.restrictedTrackedPath ??= restrictedPath
      return
    }
    if (hasBackReference(repository)) policy.visiblePaths.push(repository.commonDirectory)
    else if (
      !isInsideAny(
        [policy.projectRoot ?? [], policy.visiblePaths].flat().map(resolveRealPath),
        repository.commonDirectory,
      )
    )
      return
    for (const directory of findConfigDirectories(repository.commonDirectory)) {
      policy.hiddenPaths.push(...getPathsToHide(this.scanner.scanTopLevel(directory)))
      for (const name of ['config', 'config.worktree'])
        policy.replacedPaths.push(...this.configCopies.replaceIfSensitive(join(directory, name)))
    }
  }

  private async findWriteProtection(scanResults: ScanResult[], context: Context): Promise<WriteProtection> {
    const directories = new Set(scanResults.filter(isCodePath).map(({ path }) => dirname(path)))
    const { paths, findHardLinks } = getProtectedPaths(context, [...directories])
    const hardLinks = await findHardLinks(context.signal, (directory) => this.scanner.getScannedNames(directory))
    return { paths, hardLinks }
  }

  private addWriteProtection(plan: Plan, { paths: allPaths, hardLinks }: WriteProtection): void {
    const { policy, scanResults, restrictions } = plan
    const codeResults = scanResults.filter(isCodePath)
    // An approved install must be able to add programs to an environment that is on PATH.
    const paths = policy.hasNetwork ? allPaths.filter((path) => !ENVIRONMENT_BIN_PATTERN.test(path)) : allPaths
    const resolveResults = (results: ScanResult[]): string[] => results.flatMap(({ path }) => resolveMountPoint(path))
    const pathsByRestriction = {
      hardLink: hardLinks,
      code: [...resolveResults(codeResults), ...paths.map(resolveRealPath)],
      writeRule: resolveResults(scanResults.filter(({ kind }) => kind === 'locked')),
    }
    plan.protectedPaths = paths
    for (const [restriction, restrictedPaths] of Object.entries(pathsByRestriction)) {
      for (const path of restrictedPaths) {
        policy.readOnlyPaths.push(path)
        if (!restrictions.has(path)) restrictions.set(path, restriction as Restriction)
        // The scan detects hard links and `.git` entries at any path.
        if (restriction !== 'hardLink' && !/\/\.git(\/|$)/.test(path)) policy.pinnedPaths.push(path)
      }
    }
  }

  /** With `hasWritingJobs`, the plan also has the read-only paths, even if the command itself cannot write. */
  async planCommand(access: CommandAccess, hasWritingJobs: boolean, context: Context): Promise<Plan> {
    const { projectRoot, appDirectories, scanner } = this
    const { signal, workspace, paths } = context
    const { folders, variables } = this.options.settings
    const hostScan = await this.hostScanner.scan(signal)
    const scannedDirectories = [...hostScan.programDirectories, ...folders]
    const scanResults = projectRoot ? await scanner.scan(projectRoot, appDirectories, signal) : []
    const allResults = [...scanResults]
    for (const directory of scannedDirectories)
      allResults.push(...(await scanner.scanPath(resolveRealPath(directory), appDirectories, signal)))
    const repositories = allResults.flatMap((result) =>
      result.kind === 'git' || result.kind === 'bare' ? (resolveRepository(result) ?? []) : [],
    )

    const mayWrite = projectRoot && (access.isWritable || hasWritingJobs)
    // The search for hard links runs while git lists the tracked files.
    const [secrets, writeProtection] = await Promise.all([
      this.secretSelector.selectHiddenPaths(allResults, repositories, context),
      mayWrite ? this.findWriteProtection(scanResults, context) : undefined,
    ])
    const repositoryConfigs = repositories.map(({ commonDirectory }) => join(commonDirectory, 'config'))
    const gitSettings = await this.gitSettingsReader.read(context, repositoryConfigs)
    const registryConfigs = access.hasNetwork ? secrets.secretPaths.filter(isRegistryConfig) : []
    const packageAccess = planPackageAccess(access.hasNetwork, registryConfigs, scanner, this.configCopies, context)
    const registryPaths = [...registryConfigs, ...packageAccess.visiblePaths]
    const secretPaths = secrets.secretPaths.filter((path) => !registryPaths.includes(path))
    const extraPaths = [...hostScan.toolchains, ...scannedDirectories]
    const otherResults = allResults.filter(
      ({ kind, path }) => kind === 'closed' || (kind === 'channel' && !this.ipcPaths.has(path)),
    )
    // A service may listen on a socket in a directory that is not scanned.
    const sockets = listHostSockets().filter((path) => isSystemPath(path) || isInsideAny(extraPaths, path))
    const appPaths = [
      ...appDirectories,
      ...['config.yaml', '.env'].map((name) => resolveRealPath(join(paths.config, name))),
    ]
    const substitutedPaths = [...packageAccess.cacheDirectories, ...packageAccess.replacedPaths].map(({ path }) => path)
    const policy: SandboxPolicy = {
      ...access,
      projectRoot,
      workingDirectory: projectRoot && workspace,
      visiblePaths: [
        ...extraPaths.filter((path) => !substitutedPaths.includes(path)),
        ...gitSettings.visiblePaths,
        ...packageAccess.visiblePaths,
      ],
      hiddenPaths: [
        ...secretPaths,
        ...secrets.restrictedPaths,
        ...getPathsToHide([...hostScan.scanResults, ...otherResults]).filter((path) => !registryPaths.includes(path)),
        ...appPaths,
        ...sockets.map(resolveRealPath),
      ],
      readOnlyPaths: [],
      pinnedPaths: [...secrets.pinnedPaths, ...appPaths],
      replacedPaths: [...gitSettings.replacedPaths, ...packageAccess.replacedPaths],
      cacheDirectories: packageAccess.cacheDirectories,
      env: { ...gitSettings.env, ...packageAccess.env, ...buildEnvironment(variables, context) },
    }
    const restrictions = new Map<string, Restriction>()
    const isInProject = (path: string): boolean => projectRoot !== undefined && isInside(projectRoot, path)
    for (const path of secretPaths.filter(isInProject)) restrictions.set(path, 'secret')
    for (const path of secrets.restrictedPaths.filter(isInProject)) restrictions.set(path, 'readRule')
    const plan: Plan = { policy, scanResults, protectedPaths: [], restrictions }
    for (const repository of repositories) await this.addRepository(plan, repository, allResults)
    if (writeProtection) this.addWriteProtection(plan, writeProtection)
    return plan
  }
}

const getPathsToHide = (scanResults: ScanResult[]): string[] =>
  scanResults.flatMap((result) =>
    isCodePath(result) || result.kind === 'locked' ? [] : resolveMountPoint(result.path),
  )
