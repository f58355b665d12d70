// Seatbelt cannot mount, so a command's HOME is a read-only directory of symlinks to the paths that it may access.
import { mkdirSync, rmSync, symlinkSync } from 'node:fs'
import { dirname, join, relative } from 'node:path'
import { isInside } from 'pipechat/kit'
import type { Replacement } from '../backend.ts'
import { removeNestedPaths, tryLstat } from '../paths.ts'
import { sandboxHome } from '../system.ts'

/** Recreates `directory` with a symlink for each of the `entries` in the user's home. Later entries take precedence. */
export function populateHomeDirectory(directory: string, entries: Replacement[]): void {
  rmSync(directory, { recursive: true, force: true })
  mkdirSync(directory)
  const sourcesByPath = new Map(
    entries
      .filter(({ path, source }) => path !== sandboxHome && isInside(sandboxHome, path) && tryLstat(source))
      .map(({ path, source }) => [path, source]),
  )
  // A nested entry would be created through its parent's symlink, in a directory that is not the backend's.
  for (const path of removeNestedPaths([...sourcesByPath.keys()])) {
    const linkPath = join(directory, relative(sandboxHome, path))
    mkdirSync(dirname(linkPath), { recursive: true })
    symlinkSync(sourcesByPath.get(path) ?? path, linkPath)
  }
}
