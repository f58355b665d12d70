// Converts a policy to the mounts of a bubblewrap instance.
import { home, isInside } from 'pipechat/kit'
import type { SandboxPolicy } from './backend.ts'
import { createReadOnlyMount, createWritableMount, type Mount, sortMounts } from './mounts.ts'
import { isInsideAny, iterateAncestors, removeNestedPaths, resolveRealPath, tryLstat } from './paths.ts'
import { getSystemMounts, sandboxHome } from './system.ts'

/** Each additional mount is slower than the previous one, and bubblewrap limits its argument count. */
const MAX_MOUNTS = 1200

/** The names of the temporary directories in the sandbox's tmpfs, by mount point. */
const TEMPORARY_DIRECTORIES = { '/tmp': 'tmp', '/var/tmp': 'var-tmp', '/dev/shm': 'shm' }

let systemMounts: Mount[] | undefined

export const getTemporaryDirectory = ({ projectRoot, visiblePaths }: SandboxPolicy): string =>
  projectRoot === '/tmp' || visiblePaths.includes('/tmp') ? '/var/tmp' : '/tmp'

/** An empty directory is mounted over the home directory, even if that is inside a system directory. */
const isExposedBy = (directories: string[], path: string): boolean =>
  directories.some(
    (directory) => isInside(directory, path) && (isInside(sandboxHome, directory) || !isInside(sandboxHome, path)),
  )

/** Mounting on a missing path would create an empty file on the host. */
const isMountable = (path: string): boolean => tryLstat(path)?.isSymbolicLink() === false

/** Returns the mounts that expose host paths outside the project, and the real path of everything that is exposed. */
function createHostMounts({ projectRoot, visiblePaths }: SandboxPolicy): { mounts: Mount[]; exposedPaths: string[] } {
  systemMounts ??= getSystemMounts()
  const basePaths = [
    ...systemMounts.filter(({ kind }) => kind === 'read').map(({ target }) => target),
    ...(projectRoot ? [projectRoot] : []),
  ]
  const extraEntries = visiblePaths
    .map((path) => ({ path, resolvedPath: resolveRealPath(path) }))
    .filter(({ resolvedPath }) => tryLstat(resolvedPath))
  const extraRoots = removeNestedPaths(extraEntries.map(({ resolvedPath }) => resolvedPath)).filter(
    (path) => !isExposedBy(basePaths, path),
  )
  const exposedPaths = [...basePaths, ...extraRoots]

  const symlinkTargets = new Map<string, string>(home === resolveRealPath(home) ? [] : [[home, resolveRealPath(home)]])
  for (const { path, resolvedPath } of extraEntries) if (path !== resolvedPath) symlinkTargets.set(path, resolvedPath)
  const symlinkMounts = removeNestedPaths([...symlinkTargets.keys()])
    .filter((path) => !isExposedBy(exposedPaths, path))
    .map((target): Mount => ({ kind: 'link', target, source: symlinkTargets.get(target) ?? '' }))
  return { mounts: [...systemMounts, ...symlinkMounts, ...extraRoots.map(createReadOnlyMount)], exposedPaths }
}

/** The ancestors of pinned paths become mount points, which cannot be renamed. */
function createProjectMounts(policy: SandboxPolicy, maskedPaths: string[]): Mount[] {
  const { projectRoot, isWritable, readOnlyPaths, pinnedPaths } = policy
  if (!projectRoot) return []
  if (!isWritable || readOnlyPaths.includes(projectRoot)) return [createReadOnlyMount(projectRoot)]
  const isVisibleInProject = (path: string): boolean => isInside(projectRoot, path) && !isInsideAny(maskedPaths, path)
  const readOnlyRoots = removeNestedPaths(readOnlyPaths.filter((path) => isVisibleInProject(path) && isMountable(path)))
  const ancestorDirectories = new Set(
    pinnedPaths.filter(isMountable).flatMap((path) => [...iterateAncestors(path, projectRoot)]),
  )
  const pinnedDirectories = [...ancestorDirectories].filter(
    (path) => isVisibleInProject(path) && !isInsideAny(readOnlyRoots, path),
  )
  return [...[projectRoot, ...pinnedDirectories].map(createWritableMount), ...readOnlyRoots.map(createReadOnlyMount)]
}

/**
 * Returns the mounts of an instance, sorted. Each `modeName` has separate temporary caches, so that an unapproved
 * command cannot write code that an approved one runs.
 */
export function buildMounts(policy: SandboxPolicy, modeName: string, backendMounts: Mount[]): Mount[] {
  const { mounts: hostMounts, exposedPaths } = createHostMounts(policy)
  const maskedPaths = removeNestedPaths(
    policy.hiddenPaths.filter((path) => isExposedBy(exposedPaths, path) && isMountable(path)),
  )
  const symlinkPaths = hostMounts.filter(({ kind }) => kind === 'link').map(({ target }) => target)
  const canMountAt = (path: string): boolean =>
    !isInsideAny(maskedPaths, path) &&
    !isInsideAny(symlinkPaths, path) &&
    (!isExposedBy(exposedPaths, path) || isMountable(path))
  const cacheMounts = policy.cacheDirectories
    .filter(({ path }) => canMountAt(path) && !(policy.projectRoot && isInside(policy.projectRoot, path)))
    .map(
      ({ path: target, source }): Mount =>
        source
          ? { kind: 'write', target, source }
          : { kind: 'private', target, source: modeName + target.replaceAll('/', '-') },
    )
  const mounts: Mount[] = [
    { kind: 'empty', target: sandboxHome },
    ...Object.entries(TEMPORARY_DIRECTORIES).map(([target, source]): Mount => ({ kind: 'private', target, source })),
    ...cacheMounts,
    ...hostMounts,
    ...createProjectMounts(policy, maskedPaths),
    ...policy.replacedPaths
      .filter(({ path }) => canMountAt(path))
      .map(({ path, source }): Mount => ({ kind: 'read', target: path, source })),
    ...maskedPaths.map(
      (target): Mount => ({ kind: 'hidden', target, isDirectory: tryLstat(target)?.isDirectory() === true }),
    ),
    ...backendMounts,
  ]
  if (mounts.length <= MAX_MOUNTS) return sortMounts(mounts)
  throw new Error(
    `The sandbox needs ${mounts.length} mounts to hide or protect paths, over the limit of ${MAX_MOUNTS}. The user can select a smaller project with -C.`,
  )
}
