// The `.git` directory of a nested repository is reverted as a whole or not at all, since a part of one is corrupt.

import { listNames } from '../../lib/files/file-names.ts'
import { isInside } from '../../lib/files/paths.ts'
import type { BlobStore } from '../blob-store.ts'
import type { RecordedChange } from './changes.ts'
import { findRevertConflict, getFirstChange } from './conflicts.ts'
import { DIRECTORY_HASH, readFileState } from './file-state.ts'
import { getParentPath } from './raw-paths.ts'

type ChangesByPath = Map<string, RecordedChange[]>

const CHANGED_REPOSITORY_REASON = 'its git history has changed since'

/** Whether every entry of the tree at `path` was recorded and has not changed since. */
function isAsRecorded(path: string, changesByPath: ChangesByPath, blobs: BlobStore): boolean {
  const changes = changesByPath.get(path)
  const content = readFileState(path)
  if (!changes || findRevertConflict(changes, content, blobs)) return false
  return (
    content.hash !== DIRECTORY_HASH ||
    listNames(path).every((name) => isAsRecorded(`${path}/${name}`, changesByPath, blobs))
  )
}

/** Replaces the changes in each repository that the turn created, and that has changed since, with one conflict. */
export function protectChangedRepositories(changesByPath: ChangesByPath, blobs: BlobStore): ChangesByPath {
  const result = new Map(changesByPath)
  for (const [gitDirectory, changes] of changesByPath) {
    if (!gitDirectory.endsWith('/.git') || getFirstChange(changes).before.hash !== null) continue
    if (readFileState(gitDirectory).hash !== DIRECTORY_HASH || isAsRecorded(gitDirectory, changesByPath, blobs))
      continue
    const isNewWorkingTree = changesByPath.get(getParentPath(gitDirectory))?.[0]?.before.hash === null
    const root = isNewWorkingTree ? getParentPath(gitDirectory) : gitDirectory
    for (const path of result.keys()) if (isInside(root, path)) result.delete(path)
    result.set(root, [{ ...getFirstChange(changes), obstacle: CHANGED_REPOSITORY_REASON }])
  }
  return result
}
