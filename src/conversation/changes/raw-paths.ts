// File system access for paths that may not be valid UTF-8, or that a command has made inaccessible.
import { chmodSync, lstatSync, type Stats } from 'node:fs'
import { attempt, getErrorCode } from '../../lib/errors.ts'
import { toFsPath } from '../../lib/files/file-names.ts'

export const PERMISSION_BITS = 0o7777

export const tryLstat = (path: string): Stats | undefined =>
  attempt(() => lstatSync(toFsPath(path), { throwIfNoEntry: false }))

/** Like `dirname` for a normalized absolute path. In Bun, `node:path` replaces lone surrogates. */
export const getParentPath = (path: string): string => path.slice(0, path.lastIndexOf('/')) || '/'

/** Lists the ancestors of the absolute `path`, outermost first, without `/`. */
export function listAncestors(path: string): string[] {
  const ancestors: string[] = []
  for (
    let directory = getParentPath(path);
    directory !== getParentPath(directory);
    directory = getParentPath(directory)
  )
    ancestors.push(directory)
  return ancestors.reverse()
}

/** Recorded paths have their symlinks resolved, so a symlink ancestor means that `path` now names another file. */
export const hasSymlinkAncestor = (path: string): boolean =>
  listAncestors(path).some((directory) => tryLstat(directory)?.isSymbolicLink())

/** Temporarily adds owner permissions, as after `chmod 000`. Disposal restores the modes. */
export class PermissionGrants implements Disposable {
  readonly #originalModes = new Map<string, number>()

  /** Adds `ownerBits` to the mode of `path` if the user owns it and lacks them. Root needs no permissions. */
  grant(path: string, ownerBits: number, stats = tryLstat(path)): void {
    if (!stats || (stats.mode & ownerBits) === ownerBits || stats.uid === 0 || stats.uid !== process.getuid?.()) return
    attempt(() => {
      chmodSync(toFsPath(path), (stats.mode | ownerBits) & PERMISSION_BITS)
      this.#originalModes.getOrInsert(path, stats.mode & PERMISSION_BITS)
    })
  }

  /** Returns the mode that `path` has after disposal, if it was changed. */
  getOriginalMode(path: string): number | undefined {
    return this.#originalModes.get(path)
  }

  /** Replaces the mode that `path` gets on disposal. */
  setFinalMode(path: string, mode: number): void {
    this.#originalModes.set(path, mode)
  }

  /** Call after `path` has been replaced, so that disposal does not change its mode. */
  release(path: string): void {
    this.#originalModes.delete(path)
  }

  [Symbol.dispose](): void {
    // Descendants come first, because the mode of a directory may deny access to them.
    for (const [path, mode] of [...this.#originalModes].sort(([a], [b]) => b.length - a.length)) {
      try {
        if (tryLstat(path)?.isSymbolicLink() === false) chmodSync(toFsPath(path), mode)
      } catch (error) {
        if (getErrorCode(error) !== 'EPERM') throw error
      }
    }
  }
}
