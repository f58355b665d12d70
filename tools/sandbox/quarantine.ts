// Renames the protected and rule-restricted paths that a command creates. Only existing paths can be mounted read-only.
import { chmodSync, existsSync, renameSync } from 'node:fs'
import { basename, dirname, join, relative } from 'node:path'
import type { Context } from 'pipechat'
import { attempt } from 'pipechat/kit'
import { toFsPath } from './file-names.ts'
import { getFileIdentity, removeNestedPaths, resolveRealPath, tryLstat } from './paths.ts'
import { isCodePath, isWriteRestricted, type ScanResult } from './scan.ts'

const QUARANTINE_NAME = 'from-sandbox'

/** Returns the first symlink component of `path` below `root`, or else `path`. Renaming it affects only the project. */
function findFirstSymlink(path: string, root: string): string {
  let currentPath = root
  for (const name of relative(root, path).split('/')) {
    currentPath = join(currentPath, name)
    if (tryLstat(currentPath)?.isSymbolicLink()) break
  }
  return currentPath
}

/** Returns an unused path for the contents of `path`, preferably one that no write rule restricts. */
function selectQuarantinePath(path: string, context: Context): string {
  const suffixedPath = `${path}.${QUARANTINE_NAME}`
  const candidates = [
    suffixedPath,
    join(dirname(path), `${QUARANTINE_NAME}.${basename(path)}.${QUARANTINE_NAME}`),
    join(context.projectRoot, QUARANTINE_NAME),
  ]
  const basePath = candidates.find((candidate) => !isWriteRestricted(candidate, false, context)) ?? suffixedPath
  let unusedPath = basePath
  for (let suffixNumber = 2; tryLstat(unusedPath); suffixNumber++) unusedPath = `${basePath}-${suffixNumber}`
  return unusedPath
}

/** Returns the new path, or `undefined` on failure. */
function quarantinePath(path: string, context: Context): string | undefined {
  const quarantinedPath = selectQuarantinePath(path, context)
  const mode = tryLstat(dirname(path))?.mode ?? 0
  return attempt(() => {
    // The command may have made the parent directory read-only.
    if (~mode & 0o300) chmodSync(toFsPath(dirname(path)), mode | 0o700)
    renameSync(toFsPath(path), toFsPath(quarantinedPath))
    return quarantinedPath
  })
}

type QuarantineNewPaths = (resultsAfter: ScanResult[], rescan: () => Promise<ScanResult[]>) => Promise<string[]>

/** Call before a command with write access. The returned function quarantines new paths and returns a note for each. */
export function watchProtectedPaths(
  resultsBefore: ScanResult[],
  paths: string[],
  context: Context,
): QuarantineNewPaths {
  const { projectRoot, workspace } = context
  const getCodeKey = ({ kind, path }: ScanResult): string => `${kind} ${getFileIdentity(path)}`
  const knownCodeKeys = new Set(resultsBefore.filter(isCodePath).map(getCodeKey))
  // A command cannot replace a pinned read-only mount, so a new inode at such a path is a save by the user.
  const mountedPaths = new Set(
    resultsBefore.flatMap(({ kind, path }) => (kind === 'protected' && !tryLstat(path)?.isSymbolicLink() ? path : [])),
  )
  const getLockedPaths = (scanResults: ScanResult[]): string[] =>
    removeNestedPaths(scanResults.filter(({ kind }) => kind === 'locked').map(({ path }) => path))
  // Read-only mounts protect existing paths, so only newly created paths and retargeted symlinks need detection.
  const getPathFingerprint = (path: string): string => `${resolveRealPath(path)} ${existsSync(path)}`
  const lockedFingerprints = new Map(getLockedPaths(resultsBefore).map((path) => [path, getPathFingerprint(path)]))
  const watchedPaths = removeNestedPaths(paths).map((path) => ({ path, fingerprint: getPathFingerprint(path) }))

  function collectNewCodePaths(scanResults: ScanResult[]): string[] {
    const newResults = scanResults.filter(
      (result) => isCodePath(result) && !mountedPaths.has(result.path) && !knownCodeKeys.has(getCodeKey(result)),
    )
    for (const result of newResults) knownCodeKeys.add(getCodeKey(result))
    return newResults.map(({ kind, path }) => (kind === 'bare' ? join(path, 'HEAD') : path))
  }

  function quarantineAll(newPaths: string[], reason: string): string[] {
    return newPaths
      .toSorted((a, b) => b.length - a.length)
      .flatMap((path) => {
        if (!tryLstat(path)) return []
        const quarantinedPath = quarantinePath(path, context)
        const outcome = quarantinedPath
          ? `was renamed to ${relative(workspace, quarantinedPath)}`
          : 'must be checked. It could not be renamed'
        return `The new ${relative(workspace, path)} ${outcome}, because ${reason}.`
      })
  }

  return async (resultsAfter, rescan) => {
    const newLockedPaths = getLockedPaths(resultsAfter).filter(
      (path) => lockedFingerprints.get(path) !== getPathFingerprint(path),
    )
    const notes = quarantineAll(newLockedPaths, 'a permission rule restricts writing to that path')
    const changedPaths = watchedPaths.filter(({ path, fingerprint }) => getPathFingerprint(path) !== fingerprint)
    let pendingPaths = [
      ...changedPaths.map(({ path }) => findFirstSymlink(path, projectRoot)),
      ...collectNewCodePaths(notes.length > 0 ? await rescan() : resultsAfter),
    ]
    // A renamed `.git` directory is still a bare repository, which the next scan detects.
    for (; pendingPaths.length > 0; pendingPaths = collectNewCodePaths(await rescan()))
      notes.push(...quarantineAll(pendingPaths, 'programs outside the sandbox would execute its contents'))
    return notes
  }
}
