// Selects the scanned files to hide: those that a read rule restricts, and secret files that git does not track.
import { basename } from 'node:path'
import type { Access, Context } from 'pipechat'
import { isInside, isObject, readAccess, userPath } from 'pipechat/kit'
import { getTrackedFilesFingerprint, listTrackedFiles, type Repository } from './git.ts'
import { iterateAncestors, removeNestedPaths, resolveMountPoint, tryLstat } from './paths.ts'
import { type DirectoryScanner, type ScanResult, toResolvedPath } from './scan.ts'

/** The common rule `read(.env.*)` also matches these files, which contain no secret and do not hide the history. */
const ENV_TEMPLATE_PATTERN = /\/\.env[^/]*[._-](example|sample|template|dist)$/i

interface HiddenPaths {
  secretPaths: string[]
  /** Paths that a read rule restricts. */
  restrictedPaths: string[]
  /** Hidden paths that renaming a parent directory would expose. */
  pinnedPaths: string[]
}

interface TrackedFiles {
  fingerprint: string
  /** `undefined` if git failed. */
  paths?: Set<string>
  /** The result of the last `findRestrictedTrackedPath`, and the restricted paths for which it is valid. */
  restriction?: { key: string; path?: string }
}

const selectPaths = (scanResults: ScanResult[], kind: ScanResult['kind']): string[] =>
  scanResults.filter((result) => result.kind === kind).map(({ path }) => path)

/** Returns a test of whether an allow rule names a file. */
function createNamedApprovalTest(context: Context): (path: string) => boolean {
  const isAllowed = (access: Access): boolean =>
    context.verdict('read', { ...access, ask: true, exact: true }) === 'allow'
  if (!isAllowed({})) return (path) => isAllowed(readAccess(toResolvedPath(path, context), context))
  // With `--yes` or a rule for the whole tool, every verdict is `allow`, so only the configured rules can be inspected.
  const { permissions } = context.settings
  const rules = isObject(permissions) ? [permissions.allow ?? []].flat().map(String) : []
  const patterns = rules.flatMap((rule) => /^read\((.+)\)$/i.exec(rule.trim())?.[1] ?? [])
  const namedPaths = new Set(patterns.map((pattern) => userPath(pattern.trim(), context.workspace)))
  return (path) => namedPaths.has(path)
}

export class SecretSelector {
  private readonly scanner: DirectoryScanner
  private readonly trackedFilesCache = new Map<string, TrackedFiles>()
  /** Secret files that were untracked before an earlier command. They stay hidden after `git add .`. */
  private readonly untrackedPaths = new Set<string>()

  constructor(scanner: DirectoryScanner) {
    this.scanner = scanner
  }

  private async getTrackedFiles(repository: Repository): Promise<TrackedFiles> {
    const fingerprint = `${repository.root} ${getTrackedFilesFingerprint(repository)}`
    const cacheEntry = this.trackedFilesCache.get(repository.gitDirectory)
    if (cacheEntry?.fingerprint === fingerprint) return cacheEntry
    const paths = await listTrackedFiles(repository)
    const trackedFiles = { fingerprint, paths: paths && new Set(paths) }
    this.trackedFilesCache.set(repository.gitDirectory, trackedFiles)
    return trackedFiles
  }

  /** Returns a file that a read rule restricts, and whose content the git objects of `repository` would expose. */
  async findRestrictedTrackedPath(repository: Repository, scanResults: ScanResult[]): Promise<string | undefined> {
    if (!this.scanner.hasRules) return undefined
    const guardedPaths = selectPaths(scanResults, 'guarded')
      .flatMap(resolveMountPoint)
      .filter((path) => isInside(repository.root, path))
    const trackedFiles = await this.getTrackedFiles(repository)
    if (!trackedFiles.paths) return guardedPaths[0]
    const key = guardedPaths.join('\0')
    if (trackedFiles.restriction?.key !== key) {
      const guardedPathSet = new Set(guardedPaths)
      const isGuarded = (path: string): boolean =>
        guardedPathSet.has(path) ||
        iterateAncestors(path, repository.root).some((directory) => guardedPathSet.has(directory)) ||
        this.scanner.isGuarded(path)
      const path = trackedFiles.paths.values().find((file) => !ENV_TEMPLATE_PATTERN.test(file) && isGuarded(file))
      trackedFiles.restriction = { key, path }
    }
    return trackedFiles.restriction.path
  }

  private async isTracked(path: string, repositories: Repository[]): Promise<boolean> {
    if (this.untrackedPaths.has(path)) return false
    for (const repository of repositories)
      if (isInside(repository.root, path) && (await this.getTrackedFiles(repository)).paths?.has(path)) return true
    this.untrackedPaths.add(path)
    return false
  }

  async selectHiddenPaths(
    scanResults: ScanResult[],
    repositories: Repository[],
    context: Context,
  ): Promise<HiddenPaths> {
    const isApproved = createNamedApprovalTest(context)
    const revealedPaths: string[] = []
    const candidatePaths: string[] = []
    for (const path of selectPaths(scanResults, 'secret')) {
      for (const realPath of [resolveMountPoint(path)].flat()) {
        const isRevealed = isApproved(path) || isApproved(realPath) || (await this.isTracked(realPath, repositories))
        ;(isRevealed ? revealedPaths : candidatePaths).push(realPath)
      }
    }
    // A secret directory with a visible file is hidden entry by entry.
    const openPaths = new Set(revealedPaths.flatMap((path) => [path, ...iterateAncestors(path, '/')]))
    const secretPaths = removeNestedPaths(candidatePaths.filter((path) => !openPaths.has(path) && tryLstat(path)))
    const restrictedPaths = selectPaths(scanResults, 'guarded').flatMap(resolveMountPoint)
    const revealedNames = new Set(revealedPaths.map((path) => basename(path)))
    const dependsOnDirectory = (path: string): boolean =>
      !this.scanner.hasSecretName(path) || revealedNames.has(basename(path))
    return {
      secretPaths,
      restrictedPaths,
      pinnedPaths: [...secretPaths, ...restrictedPaths].filter(dependsOnDirectory),
    }
  }
}
