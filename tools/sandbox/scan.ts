// Scans a mounted directory for paths that must be hidden or read-only. Ignore files are not applied, because they
// typically list the secrets. A directory is read again only if its entries have changed.
import { basename, join } from 'node:path'
import type { Context } from 'pipechat'
import {
  attempt,
  getProtectedPaths,
  home,
  isInside,
  isObject,
  isSecret,
  type Place,
  pacer,
  readAccess,
  readRule,
} from 'pipechat/kit'
import { type DirectoryEntry, readDirectoryEntries } from './file-names.ts'
import { followsSymlinkIn, resolveRealPath, tryLstat } from './paths.ts'
import { isHomeOrSystemRoot } from './settings.ts'

const MAX_DIRECTORIES = 200_000
/** Timestamps are coarse, so a directory modified within this interval may change again without a new ctime. */
const RACY_TIMESTAMP_MS = { fine: 20, wholeSeconds: 2100 }
/** Public CA certificate bundles, which many libraries require at load time. */
const PUBLIC_CERTIFICATE_PATTERN =
  /\/certifi\/cacert\.pem$|\/(site-packages|node_modules)\/.*\/(cacert|roots)\.pem$|^\/etc\/(ssl|pki)\/(.*\/)?(certs\/|cert\.pem$|extracted\/)/

export interface ScanResult {
  path: string
  /**
   * `secret`: a path whose name suggests a secret. `guarded`: a path that a read rule restricts. `closed`: an
   * unreadable path. `channel`: a socket or FIFO, which a read-only mount does not block. `git`: an entry named `.git`.
   * `protected`: an entry with another protected name, such as `.chat`. `bare`: a directory of any name that git treats
   * as a repository. `locked`: a path that an `edit` or `write` rule restricts.
   */
  kind: 'secret' | 'guarded' | 'closed' | 'channel' | 'git' | 'protected' | 'bare' | 'locked'
}

/** Whether programs outside the sandbox execute the contents of the path. */
export const isCodePath = ({ kind }: ScanResult): boolean => kind === 'git' || kind === 'protected' || kind === 'bare'

interface DirectoryListing {
  /** Unset if the directory may have changed again without a new ctime. */
  fingerprint?: { ino: number; ctimeMs: number }
  names: string[]
  subdirectories: string[]
  scanResults: ScanResult[]
}

/** Returns the user's deny and ask rules, unparsed. */
export function getRestrictiveRules({ settings: { permissions } }: Context): string[] {
  return isObject(permissions) ? [permissions.deny ?? [], permissions.ask ?? []].flat().map(String) : []
}

export function toResolvedPath(realPath: string, { workspace }: Context): Place {
  return {
    real: realPath,
    typed: realPath,
    name: realPath.startsWith(`${workspace}/`) ? realPath.slice(workspace.length + 1) : realPath,
  }
}

/** Whether a deny or ask rule applies to changes to the file `path`, or to all contents of the directory `path`. */
export function isWriteRestricted(path: string, isDirectory: boolean, context: Context): boolean {
  const { targets, aliases } = readAccess(toResolvedPath(isDirectory ? `${path}/` : path, context), context)
  return ['edit', 'write'].some((tool) => context.verdict(tool, { targets, aliases, readOnly: true }) !== 'allow')
}

export class DirectoryScanner {
  private readonly context: Context
  /** Increases whenever a scan finds that a directory has lost an entry. */
  removalCount = 0
  readonly hasRules: boolean
  private readonly hasPartialWriteRules: boolean
  private readonly hasProtectedName: (path: string) => boolean
  private readonly listings = new Map<string, DirectoryListing>()

  constructor(context: Context) {
    this.context = context
    this.hasRules = getRestrictiveRules(context).length > 0
    // Rules that match the entire project require approval for every write, and make no path read-only.
    this.hasPartialWriteRules = this.hasRules && !isWriteRestricted(context.projectRoot, true, context)
    this.hasProtectedName = getProtectedPaths(context).hasProtectedName
  }

  isSecret(path: string): boolean {
    return isSecret(toResolvedPath(path, this.context), this.context) && !PUBLIC_CERTIFICATE_PATTERN.test(path)
  }

  /** Whether a deny or ask rule for `read` applies to `path`. */
  isGuarded(path: string, mayBeDirectory = false): boolean {
    if (!this.hasRules) return false
    // With a trailing slash, a directory matches a rule that covers all of its contents.
    const pathVariants = mayBeDirectory ? [path, `${path}/`] : [path]
    return pathVariants.some((variant) => readRule(toResolvedPath(variant, this.context), this.context) !== 'allow')
  }

  /** Whether a path from the user's settings may be exposed. A command could retarget a symlink in the project. */
  canExpose(path: string): boolean {
    const { projectRoot } = this.context
    if (this.isGuarded(path) || this.isGuarded(resolveRealPath(path))) return false
    return isHomeOrSystemRoot(projectRoot) || !followsSymlinkIn(projectRoot, path)
  }

  getReadRestriction(path: string, mayBeDirectory = false): 'guarded' | 'secret' | undefined {
    if (this.isGuarded(path, mayBeDirectory)) return 'guarded'
    return this.isSecret(path) ? 'secret' : undefined
  }

  /** Whether the base name of `path` makes it a secret in any directory. */
  hasSecretName(path: string): boolean {
    return isSecret(toResolvedPath(join(home, 'elsewhere', basename(path)), this.context), this.context)
  }

  private getHiddenKind(path: string, entry: DirectoryEntry): ScanResult['kind'] | undefined {
    const restriction = this.getReadRestriction(path, !entry.isFile())
    if (restriction) return restriction
    if (entry.isSymbolicLink()) return undefined
    if (!entry.isFile() && !entry.isDirectory()) return 'channel'
    // Root can read the files that it owns, such as host keys, without any capability.
    const isPrivate = isInside('/etc', path) && !((tryLstat(path)?.mode ?? 0) & 0o004)
    return isPrivate ? 'closed' : undefined
  }

  private shouldMountReadOnly(path: string, entry: DirectoryEntry): boolean {
    const { context } = this
    return (
      this.hasPartialWriteRules &&
      isInside(context.projectRoot, path) &&
      isWriteRestricted(path, entry.isDirectory(), context)
    )
  }

  private readListing(directory: string): DirectoryListing {
    const entries = attempt(() => readDirectoryEntries(directory))
    if (!entries) return { names: [], subdirectories: [], scanResults: [{ path: directory, kind: 'closed' }] }
    const hasEntry = (name: string): boolean => entries.some((entry) => entry.name === name)
    const listing: DirectoryListing = { names: entries.map(({ name }) => name), subdirectories: [], scanResults: [] }
    if (hasEntry('HEAD') && (hasEntry('commondir') || (hasEntry('objects') && hasEntry('refs')))) {
      listing.scanResults.push({ path: directory, kind: 'bare' })
    }
    for (const entry of entries) {
      const path = `${directory}/${entry.name}`
      const isGit = entry.name.length === '.git'.length && entry.name.toLowerCase() === '.git'
      const kind = this.getHiddenKind(path, entry)
      if (kind) listing.scanResults.push({ path, kind })
      if (this.shouldMountReadOnly(path, entry)) listing.scanResults.push({ path, kind: 'locked' })
      if (isGit) listing.scanResults.push({ path, kind: 'git' })
      else if (this.hasProtectedName(path)) listing.scanResults.push({ path, kind: 'protected' })
      // A directory with a secret name is visible if it contains tracked files.
      if ((!kind || kind === 'secret') && !isGit && entry.isDirectory()) listing.subdirectories.push(path)
    }
    return listing
  }

  private getListing(directory: string): DirectoryListing {
    const stats = tryLstat(directory)
    if (!stats) return { names: [], subdirectories: [], scanResults: [{ path: directory, kind: 'closed' }] }
    const { ino, ctimeMs } = stats
    const cachedListing = this.listings.get(directory)
    if (cachedListing?.fingerprint?.ino === ino && cachedListing.fingerprint.ctimeMs === ctimeMs) return cachedListing
    const isCacheable = Date.now() - ctimeMs > RACY_TIMESTAMP_MS[ctimeMs % 1000 === 0 ? 'wholeSeconds' : 'fine']
    const listing = { ...this.readListing(directory), fingerprint: isCacheable ? { ino, ctimeMs } : undefined }
    if (cachedListing && !new Set(listing.names).isSupersetOf(new Set(cachedListing.names))) this.removalCount++
    this.listings.set(directory, listing)
    return listing
  }

  /** Returns the entry names that the last scan of `directory` found. */
  getScannedNames(directory: string): string[] | undefined {
    return this.listings.get(directory)?.names
  }

  /** Scans the direct entries of `directory`, without recursion. */
  scanTopLevel(directory: string): ScanResult[] {
    return this.getListing(directory).scanResults
  }

  /** Like `scan`, but `path` itself may be restricted, a file, or missing. */
  async scanPath(path: string, excludedDirectories: string[], signal: AbortSignal): Promise<ScanResult[]> {
    const isDirectory = tryLstat(path)?.isDirectory()
    const kind = this.getReadRestriction(path, isDirectory)
    if (kind) return [{ path, kind }]
    return isDirectory ? this.scan(path, excludedDirectories, signal) : []
  }

  /** Scans `root` recursively, skipping `excludedDirectories`. */
  async scan(
    root: string,
    excludedDirectories: string[],
    signal?: AbortSignal,
    maxDirectories = MAX_DIRECTORIES,
  ): Promise<ScanResult[]> {
    const scheduler = pacer(signal)
    const scanResults: ScanResult[] = []
    const directoryQueue = [root]
    for (const directory of directoryQueue) {
      if (excludedDirectories.includes(directory)) continue
      const listing = this.getListing(directory)
      for (const scanResult of listing.scanResults) scanResults.push(scanResult)
      for (const subdirectory of listing.subdirectories) directoryQueue.push(subdirectory)
      if (directoryQueue.length > maxDirectories) {
        throw new Error(
          `${root} exceeds the secret scan limit of ${maxDirectories} directories. The user can select a smaller project with -C.`,
        )
      }
      if (scheduler.isDue()) await scheduler.breathe()
    }
    return scanResults
  }
}
