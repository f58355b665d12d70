// Restores files and directories to their state before a turn.
import { mkdirSync, unlinkSync } from 'node:fs'
import { join, relative } from 'node:path'
import { recordTrustedChange } from '../../config/trust.ts'
import { attempt, createUsageError, Failure, getErrorCode, messageOf } from '../../lib/errors.ts'
import { toFsPath } from '../../lib/files/file-names.ts'
import { removeAbandonedDrafts } from '../../lib/files/write.ts'
import type { BlobStore } from '../blob-store.ts'
import type { RecordedChange } from './changes.ts'
import { findRevertConflict, getFirstChange, matchesOriginalState } from './conflicts.ts'
import { loadCopy } from './copies.ts'
import { DIRECTORY_HASH, FIFO_HASH, type FileContent, readFileState, SYMLINK_MODE } from './file-state.ts'
import { protectChangedRepositories } from './nested-repositories.ts'
import { publishChanges } from './other-agents.ts'
import { getParentPath, hasSymlinkAncestor, listAncestors, PermissionGrants, tryLstat } from './raw-paths.ts'
import { backUpFile, removeDirectory, removeEmptyAncestors, restoreFile } from './restore.ts'

const DECLINED_OUTCOME = 'it changed while a command ran'
/** A directory that the turn created stays if it has other content. That content is reported, or was not recorded. */
const NOT_EMPTY_OUTCOME = 'it is not empty'
const DISK_FULL_CODES = ['ENOSPC', 'EDQUOT', 'EFBIG', 'EIO']

export interface RevertResult {
  path: string
  /** `restored`, `removed`, or the reason why the file was skipped. */
  outcome: string
}

interface RevertOptions {
  blobs: BlobStore
  /** The name of the conversation. */
  owner: string
  /** The `.chat` directory of the trusted project. */
  projectDirectory?: string
  repository?: string
  revertsCommands: boolean
  /** Directory that receives a backup of each file changed during a command, before the file is overwritten. */
  backupDirectory: string
}

type ChangesByPath = Map<string, RecordedChange[]>

const isReverted = (outcome: string): boolean => outcome === 'restored' || outcome === 'removed'

/** Makes the directories of the changed paths accessible, as long as the result is not disposed. */
function grantAccess(changesByPath: ChangesByPath, ownerBits: number): PermissionGrants {
  const grants = new PermissionGrants()
  const commandPaths = [...changesByPath].flatMap(([path, changes]) =>
    changes.some(({ isFromCommand }) => isFromCommand) ? path : [],
  )
  const parents = new Set(commandPaths.map(getParentPath))
  for (const path of new Set(commandPaths.flatMap((commandPath) => [...listAncestors(commandPath), commandPath]))) {
    const stats = tryLstat(path)
    if (stats?.isDirectory())
      grants.grant(path, parents.has(path) || changesByPath.has(path) ? ownerBits : 0o100, stats)
  }
  return grants
}

function readCurrentContent(path: string, grants: PermissionGrants): FileContent {
  const content = readFileState(path)
  return {
    ...content,
    mode: (content.hash === DIRECTORY_HASH ? grants.getOriginalMode(path) : undefined) ?? content.mode,
  }
}

/** Lists the directories that were only created or deleted along with other changed paths. Reports omit them. */
function findImpliedDirectories(changesByPath: ChangesByPath): Set<string> {
  const parents = new Set(changesByPath.keys().map(getParentPath))
  const isImplied = (path: string): boolean => {
    const changes = changesByPath.get(path) ?? []
    return [changes[0]?.before.hash, changes.at(-1)?.after?.hash].includes(null)
  }
  return new Set(parents.values().filter(isImplied))
}

export function listRevertiblePaths(changesByPath: ChangesByPath, blobs: BlobStore): string[] {
  using grants = grantAccess(changesByPath, 0o500)
  const paths = [...protectChangedRepositories(changesByPath, blobs)].flatMap(([path, changes]) => {
    const currentContent = readCurrentContent(path, grants)
    return matchesOriginalState(changes, currentContent) || findRevertConflict(changes, currentContent, blobs)
      ? []
      : path
  })
  const parents = new Set(paths.map(getParentPath))
  return paths.filter((path) => !parents.has(path))
}

/** Returns the path that the directory `path` had before the turn, if commands renamed it. */
function findOriginalPath(path: string, changesByPath: ChangesByPath): string | undefined {
  const visitedPaths = new Set([path])
  for (const visitedPath of visitedPaths) {
    const movedFrom = changesByPath.get(visitedPath)?.findLast((change) => change.movedFrom)?.movedFrom
    if (movedFrom) visitedPaths.add(movedFrom)
  }
  return visitedPaths.values().find((candidate) => changesByPath.get(candidate)?.[0]?.before.hash === DIRECTORY_HASH)
}

function revertPath(
  path: string,
  changesByPath: ChangesByPath,
  options: RevertOptions,
  grants: PermissionGrants,
): string {
  const changes = changesByPath.get(path) ?? []
  const { blobs, repository = '/', backupDirectory } = options
  const { before, within } = getFirstChange(changes)
  const isFromCommand = changes.some((change) => change.isFromCommand)
  const successOutcome = before.hash === null ? 'removed' : 'restored'
  const currentContent = readCurrentContent(path, grants)
  if (matchesOriginalState(changes, currentContent)) {
    if (within && before.hash === null && !hasSymlinkAncestor(path)) removeEmptyAncestors(path, within)
    return successOutcome
  }
  if (hasSymlinkAncestor(path)) return 'a parent directory was replaced by a symlink'
  const conflict = findRevertConflict(changes, currentContent, blobs)
  if (conflict) return conflict
  if (isFromCommand && !options.revertsCommands) return DECLINED_OUTCOME
  const isDirectory = currentContent.hash === DIRECTORY_HASH
  const content = [null, DIRECTORY_HASH, FIFO_HASH].includes(before.hash) ? [] : loadCopy(before, blobs)
  if (!content) return 'its saved copy is no longer available'
  if (isDirectory && before.hash !== DIRECTORY_HASH && !removeDirectory(path, findOriginalPath(path, changesByPath)))
    return before.hash === null ? NOT_EMPTY_OUTCOME : 'it was replaced by a directory'

  if (isFromCommand)
    backUpFile(path, join(backupDirectory, relative(repository, path).replace(/^(\.\.\/)+/, '')), currentContent)
  if (before.hash === null || before.hash === DIRECTORY_HASH) {
    if (currentContent.hash !== null && !isDirectory) unlinkSync(toFsPath(path))
    if (before.hash === DIRECTORY_HASH) {
      mkdirSync(toFsPath(path), { recursive: true, mode: 0o700 })
      grants.setFinalMode(path, before.mode ?? 0o755)
    } else if (within) removeEmptyAncestors(path, within)
  } else {
    const isInPlace =
      currentContent.bytes !== undefined &&
      currentContent.mode !== SYMLINK_MODE &&
      changes.every((change) => !change.isFromCommand || change.linked) &&
      path.isWellFormed()
    // An edit does not change the mode, so a later `chmod` is the user's.
    const mode = isFromCommand || !isInPlace ? before.mode : currentContent.mode
    if (isInPlace && isFromCommand) grants.grant(path, 0o600)
    restoreFile(path, { ...before, mode }, content, isInPlace)
    grants.release(path)
  }
  return successOutcome
}

/** Removes paths from the leaves upward, then creates directories from the root downward, then restores files. */
function sortForRevert(changesByPath: ChangesByPath): [string, RecordedChange[]][] {
  const getRank = ([path, changes]: [string, RecordedChange[]]): [phase: number, depth: number] => {
    const { hash } = getFirstChange(changes).before
    return hash === null ? [0, -path.length] : [hash === DIRECTORY_HASH ? 1 : 2, path.length]
  }
  return [...changesByPath].sort((a, b) => {
    const [[phaseA, depthA], [phaseB, depthB]] = [getRank(a), getRank(b)]
    return phaseA - phaseB || depthA - depthB
  })
}

/**
 * `remaining` lists the paths that could not be reverted. Throws if the disk is full, so that the turn is not marked
 * as undone.
 */
export function revertFiles(
  recordedChanges: ChangesByPath,
  options: RevertOptions,
): { files: RevertResult[]; remaining: string[] } {
  using grants = grantAccess(recordedChanges, 0o700)
  const changesByPath = protectChangedRepositories(recordedChanges, options.blobs)
  const outcomes = new Map(changesByPath.keys().map((path) => [path, '']))
  const editedPaths = changesByPath
    .keys()
    .filter((path) => changesByPath.get(path)?.some(({ isFromCommand }) => !isFromCommand))
  for (const directory of new Set(editedPaths.map(getParentPath))) attempt(() => removeAbandonedDrafts(directory))
  for (const [path, changes] of sortForRevert(changesByPath)) {
    try {
      const outcome = revertPath(path, changesByPath, options, grants)
      if (options.projectDirectory && isReverted(outcome))
        recordTrustedChange(getParentPath(options.projectDirectory), path, changes.at(-1)?.after?.hash ?? null)
      outcomes.set(path, outcome)
    } catch (error) {
      if (DISK_FULL_CODES.includes(getErrorCode(error) ?? '') || error instanceof Failure) {
        throw createUsageError(
          `Cannot restore ${path}: ${messageOf(error)}. The file is unchanged. Fix the error, then run /undo again.`,
        )
      }
      outcomes.set(path, messageOf(error))
    }
  }
  publishChanges(
    options.owner,
    [...changesByPath].flatMap(([path, changes]) =>
      isReverted(outcomes.get(path) ?? '')
        ? { path, before: { hash: changes.at(-1)?.after?.hash ?? null }, after: getFirstChange(changes).before }
        : [],
    ),
  )
  const impliedDirectories = findImpliedDirectories(changesByPath)
  const results = [...outcomes].map(([path, outcome]) => ({ path, outcome }))
  const isFailure = ({ outcome }: RevertResult): boolean =>
    !isReverted(outcome) && outcome !== DECLINED_OUTCOME && outcome !== NOT_EMPTY_OUTCOME
  // A directory that is not empty is retried with the files in it.
  const remaining = results.some(isFailure)
    ? results.filter((result) => isFailure(result) || result.outcome === NOT_EMPTY_OUTCOME)
    : []
  return {
    files: results.filter((result) => isFailure(result) || !impliedDirectories.has(result.path)),
    remaining: remaining.map(({ path }) => path),
  }
}
