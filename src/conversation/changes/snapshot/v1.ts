// Reads a version 1 snapshot, which chat 0.2.0 leaves after a crash. It has masked copies of the files that differed
// from the git index, and a git directory with a copy of that index.
import { readFileSync } from 'node:fs'
import { dirname, join } from 'node:path'
import { isSecretPath } from '../../../lib/access/secret-files.ts'
import type { BlobStore } from '../../blob-store.ts'
import type { CommandChange, FileState } from '../../events.ts'
import {
  createFileContent,
  isSameFileState,
  readFileState,
  SYMLINK_MODE,
  storeContent,
  storeContentIfSmall,
  UNKNOWN_HASH,
} from '../file-state.ts'
import { listAncestors, tryLstat } from '../raw-paths.ts'
import { isExcludedDirectory, MODIFIED_AFTER_EXIT_REASON, MOVED_FILE_REASON, NO_COPY_REASON } from './compare.ts'
import { runGit } from './git.ts'

interface V1Snapshot {
  root: string
  began: number
  /** `blob` is the name of the copy in the snapshot directory. */
  dirty: Record<string, FileState>
  /** Paths that git ignored, and nested repositories. Directory paths end with a slash. */
  unwatched: string[]
}

export function compareWithV1Snapshot(
  snapshotPath: string,
  blobs: BlobStore,
  endTime: number,
): { changes: CommandChange[] } {
  const { root, began, dirty, unwatched } = JSON.parse(readFileSync(snapshotPath, 'utf8')) as V1Snapshot
  const directory = dirname(snapshotPath)
  const env = {
    GIT_DIR: join(directory, 'git'),
    GIT_WORK_TREE: root,
    GIT_CONFIG_GLOBAL: '/dev/null',
    GIT_CONFIG_NOSYSTEM: '1',
    GIT_LITERAL_PATHSPECS: '1',
  }

  function readPreviousState(name: string, currentMode?: number): FileState {
    const copy = Object.hasOwn(dirty, name) ? dirty[name] : undefined
    if (copy)
      return {
        hash: copy.hash,
        mode: copy.mode,
        blob: copy.blob && blobs.put(readFileSync(join(directory, copy.blob))),
      }
    const entry = `${runGit(['ls-files', '-z', '--stage', '--debug', '--', name], root, env)}`
    const [, rawMode = '', id = '', path, rawSize] = /^(\d{6}) (\w+) 0\t([^\0]+)\0[^\0]*? size: (\d+)/.exec(entry) ?? []
    if (path !== name) return { hash: null }
    const [gitMode, size] = [Number.parseInt(rawMode, 8), Number(rawSize)]
    let bytes = runGit(['cat-file', 'blob', id], root, env)
    // An index that was just read from a tree records every size as 0. Otherwise, git converted or filtered the file.
    if (size > 0 && bytes.length !== size)
      bytes = Buffer.from(bytes.toString('latin1').replace(/\r?\n/g, '\r\n'), 'latin1')
    if (size > 0 && bytes.length !== size) return { hash: UNKNOWN_HASH }
    // Git stores only the executable bit.
    const defaultMode = isSecretPath(name) ? 0o600 : 0o644
    const baseMode = (currentMode && currentMode !== SYMLINK_MODE ? currentMode : defaultMode) & 0o666
    const mode = gitMode === SYMLINK_MODE ? SYMLINK_MODE : baseMode | (gitMode & (baseMode >> 2) & 0o111)
    return storeContent(
      createFileContent(() => [bytes], bytes.length, mode),
      blobs,
    )
  }

  const unwatchedPaths = new Set(unwatched.map((name) => join(root, name).replace(/\/$/, '')))
  const isWatched = (path: string): boolean =>
    !unwatchedPaths.has(path) &&
    !listAncestors(path).some(
      (ancestor) =>
        unwatchedPaths.has(ancestor) || (ancestor.length > root.length && isExcludedDirectory(ancestor, root)),
    )
  const statusOptions = ['--porcelain', '-z', '-uall', '--no-renames', '--ignore-submodules=all']
  const dirtyNames = `${runGit(['status', ...statusOptions], root, env)}`
    .split('\0')
    .filter((line) => /^.\S .*[^/]$/s.test(line) && (line[0] !== '?' || isWatched(join(root, line.slice(3)))))
    .map((line) => line.slice(3))

  const changes = [...new Set([...Object.keys(dirty), ...dirtyNames])].sort().flatMap((name): CommandChange[] => {
    const path = join(root, name)
    const currentContent = readFileState(path)
    const before = readPreviousState(name, currentContent.bytes && currentContent.mode)
    const isUntouched = (tryLstat(path)?.ctimeMs ?? began) < began && before.hash !== null
    if (isUntouched || isSameFileState(before, currentContent)) return []
    return [{ path, before, after: storeContentIfSmall(currentContent, blobs) }]
  })
  const restorableHashes = new Set(changes.map(({ before }) => before.hash))
  const predatesCommand = (path: string): boolean => (tryLstat(path)?.birthtimeMs || began) < began
  for (const change of changes) {
    const { path, before, after } = change
    if (before.hash === UNKNOWN_HASH) change.obstacle = NO_COPY_REASON
    if ((tryLstat(path)?.ctimeMs ?? 0) > endTime) change.obstacle = MODIFIED_AFTER_EXIT_REASON
    if (before.hash !== null) continue
    if (predatesCommand(path) && !restorableHashes.has(after.hash)) change.obstacle = MOVED_FILE_REASON
    change.within = listAncestors(path).findLast((ancestor) => ancestor === root || predatesCommand(ancestor))
  }
  return { changes }
}
