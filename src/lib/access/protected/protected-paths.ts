// The policy for protected paths: files that take effect outside the sandbox because chat or git loads or runs them.
// The file tools ask before they write one, and the sandbox mounts them read-only.
import { statSync } from 'node:fs'
import { basename, delimiter, dirname, extname, join, normalize } from 'node:path'
import type { Host } from '../../../api/host.ts'
import { attempt } from '../../errors.ts'
import { isInside, listAncestors, type Place } from '../../files/paths.ts'
import { readSmallFile, stamp } from '../../files/read.ts'
import { addChatSources, addClaudeHookScripts, addJsonCommands, addLayerSources } from './chat-sources.ts'
import { PathCollector } from './collector.ts'
import { addHookCommands, addRepositorySources, addUserGitSources } from './git-sources.ts'
import { collapsePaths, type DirectoryListing, findSharedFiles, type GetKnownNames } from './hard-links.ts'

const MAX_HARD_LINK_PATHS = 256
const MAX_CACHED_COLLECTIONS = 32

const CORE_NAMES = ['.git', '.chat']
/** The settings of other agents, some of which chat loads, and of the programs that manage git hooks. */
const SETTINGS_NAMES = [
  ...['.mcp.json', '.claude', '.agents', '.husky', '.githooks', '.pre-commit-config.yaml', '.lefthook'],
  ...['lefthook', '.lefthook', 'lefthook-local'].flatMap((stem) => [`${stem}.yml`, `${stem}.yaml`]),
]
const PROTECTED_NAMES = new Set([...CORE_NAMES, ...SETTINGS_NAMES])

const PROTECTED_NAME_PATTERN = new RegExp(`(?:^|/)(?:${[...PROTECTED_NAMES].map(RegExp.escape).join('|')})$`, 'iu')

const DEPENDENCY_DIRECTORY = /\/(node_modules|(site|dist)-packages|vendor)\//

export interface ProtectedPaths {
  /** Absolute paths below the project root. A path may be missing, or a symlink whose target is also listed. */
  paths: string[]
  /** Set if the project root itself is protected, so that no list of paths can confine writes to it. */
  unconfinedReason?: string
  /** Whether the base name of `path`, such as `.git`, is protected in every directory. */
  hasProtectedName(path: string): boolean
  /** Returns a short list of files and directories that covers every file with a hard link outside the project. */
  findHardLinks(signal?: AbortSignal, getKnownNames?: GetKnownNames): Promise<string[]>
}

/** Published packages often contain stray settings files, which nothing loads. */
function hasProtectedName(path: string): boolean {
  if (!PROTECTED_NAME_PATTERN.test(path)) return false
  return CORE_NAMES.includes(basename(path).toLowerCase()) || !DEPENDENCY_DIRECTORY.test(path)
}

/** Adds the entries of `directory` that have a protected name, and what they refer to. */
function addDirectorySources(collector: PathCollector, directory: string, workspace: string): void {
  for (const name of PROTECTED_NAMES) {
    const path = join(directory, name)
    // Another agent may keep worktrees in its directory.
    if (!collector.watchPath(path) || (!CORE_NAMES.includes(name) && isInside(path, collector.projectRoot))) continue
    collector.addPath(path)
    if (name === '.git') addRepositorySources(collector, path, directory)
    else if (name === '.chat') addLayerSources(collector, path, workspace)
    else if (name === '.mcp.json') addJsonCommands(collector, path, directory)
    else if (/\.ya?ml$/.test(name)) addHookCommands(collector, path, directory)
    else if (isInside(collector.projectRoot, path)) collector.addTree(path, 2)
    if (name === '.claude') addClaudeHookScripts(collector, directory)
    if (name === '.husky') for (const hook of collector.addProgramDirectory(path)) collector.addScript(hook, directory)
  }
}

/** By the list of inspected directories, since one sandboxed command uses several lists. */
const cachedCollections = new Map<string, { settings: unknown; collector: PathCollector }>()

function collectPaths(host: Host, directories: string[]): PathCollector {
  const { workspace, projectRoot, settings } = host
  const allDirectories = [...new Set([...listAncestors(workspace), workspace, ...directories])]
  const key = [projectRoot, workspace, ...allDirectories].join('\0')
  const cachedCollection = cachedCollections.get(key)
  if (cachedCollection?.settings === settings && cachedCollection.collector.isCurrent) return cachedCollection.collector
  const collector = new PathCollector(projectRoot)
  addChatSources(collector, host)
  addUserGitSources(collector, projectRoot)
  if (process.env.GIT_DIR) addRepositorySources(collector, process.env.GIT_DIR, workspace)
  for (const directory of allDirectories) addDirectorySources(collector, directory, workspace)
  for (const directory of collector.programDirectories)
    if (!isInside(directory, workspace)) collector.paths.add(directory)
  if (cachedCollections.size >= MAX_CACHED_COLLECTIONS) cachedCollections.clear()
  cachedCollections.set(key, { settings, collector })
  return collector
}

function getUnconfinedReason(
  { paths, programDirectories, projectRoot }: PathCollector,
  workspace: string,
): string | undefined {
  const protectedAncestor = [...listAncestors(projectRoot), projectRoot].find((directory) => paths.has(directory))
  if (protectedAncestor)
    return `The project is inside ${protectedAncestor}, which contains files that chat or git executes.`
  if (process.env.PATH?.split(delimiter).some((entry) => normalize(entry) === '.'))
    return 'PATH has an empty or "." entry, so a program written here may later run outside the sandbox. Remove that entry.'
  const programDirectory = [...programDirectories].find(
    (path) => isInside(projectRoot, path) && isInside(path, workspace),
  )
  return (
    programDirectory &&
    `${programDirectory} is on PATH or contains git hooks, so a program written there may later run outside the sandbox.`
  )
}

const createExclusionTest =
  ({ paths }: PathCollector) =>
  (path: string): boolean =>
    paths.has(path) || hasProtectedName(path)

/** The directory listings of `findHardLinks`, by project root. */
const listingCaches = new Map<string, Map<string, DirectoryListing>>()

/** `directories` are further directories that contain an entry with a protected name, such as nested repositories. */
export function getProtectedPaths(host: Host, directories: string[] = []): ProtectedPaths {
  const { projectRoot, workspace } = host
  const collector = collectPaths(host, directories)
  return {
    paths: [...collector.paths].filter((path) => path !== projectRoot && isInside(projectRoot, path)),
    unconfinedReason: getUnconfinedReason(collector, workspace),
    hasProtectedName,
    async findHardLinks(signal, getKnownNames) {
      const cachedListings = listingCaches.getOrInsertComputed(projectRoot, () => new Map())
      const isExcluded = createExclusionTest(collector)
      const files = await findSharedFiles(projectRoot, { isExcluded, signal, cachedListings, getKnownNames })
      return collapsePaths(files, projectRoot, MAX_HARD_LINK_PATHS)
    },
  }
}

/** Git treats a directory of any name as a repository, and loads its config, if it has a valid `HEAD`. */
const hasGitHead = (directory: string): boolean =>
  stamp(join(directory, 'HEAD')) !== '' &&
  /^(ref:|[0-9a-f]{40})/.test(attempt(() => readSmallFile(join(directory, 'HEAD'), 1).text) ?? '')

/** File names on macOS are case-insensitive by default. */
const foldCase = (path: string): string => (process.platform === 'darwin' ? path.toLowerCase() : path)

/** Applies the same policy to one file, which need not exist or be in the project. */
export async function isProtectedFile({ real, typed }: Place, host: Host, signal?: AbortSignal): Promise<boolean> {
  const { projectRoot } = host
  const hasProtectedComponent = (path: string): boolean =>
    [...listAncestors(path), path].some((prefix) => !isInside(prefix, projectRoot) && hasProtectedName(prefix))
  if (hasProtectedComponent(real) || hasProtectedComponent(typed) || foldCase(basename(real)) === foldCase('HEAD'))
    return true
  const directories = listAncestors(real).filter((directory) => isInside(projectRoot, directory))
  if (directories.some(hasGitHead)) return true
  const collector = collectPaths(host, directories)
  if (collector.paths.values().some((path) => isInside(foldCase(path), foldCase(real)))) return true
  const stats = attempt(() => statSync(real, { throwIfNoEntry: false }))
  const mayBeProgram = extname(real) === '' || ((stats?.mode ?? 0) & 0o111) !== 0
  if (mayBeProgram && collector.programDirectories.has(dirname(real))) return true
  if (!stats?.isFile() || stats.nlink === 1 || !isInside(projectRoot, real)) return false
  return (await findSharedFiles(projectRoot, { isExcluded: createExclusionTest(collector), signal })).includes(real)
}
