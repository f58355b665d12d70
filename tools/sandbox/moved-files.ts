// Preserves the files that a command moves from the project to the sandbox's tmpfs, which is discarded on exit.
import { chmodSync, copyFileSync, mkdirSync, mkdtempSync, type Stats } from 'node:fs'
import { tmpdir } from 'node:os'
import { dirname, join } from 'node:path'
import { attempt, messageOf } from 'pipechat/kit'
import { readDirectoryEntries, toFsPath } from './file-names.ts'
import { tryLstat } from './paths.ts'

/** File timestamps come from a coarse clock, which may lag behind `Date.now()`. */
const CLOCK_TOLERANCE_MS = 20

/** Yields the regular files below `root`, without following symlinks. Each `name` is relative to `root`. */
function* iterateFiles(root: string): Generator<{ name: string; stats: Stats }> {
  const directoryQueue = ['']
  for (const directory of directoryQueue) {
    for (const entry of attempt(() => readDirectoryEntries(`${root}/${directory}`)) ?? []) {
      const name = directory + entry.name
      if (entry.isDirectory()) directoryQueue.push(`${name}/`)
      const stats = entry.isFile() ? tryLstat(`${root}/${name}`) : undefined
      if (stats) yield { name, stats }
    }
  }
}

export class MovedFiles {
  private readonly inodes = new Set<number>()

  /**
   * Registers the files that were moved to `root` since `startTime`, and returns whether there are any. A move updates
   * the change time and preserves the modification time. Between file systems it also creates a new file.
   */
  register(root: string, startTime: number): boolean {
    const previousCount = this.inodes.size
    const earliestTime = startTime - CLOCK_TOLERANCE_MS
    for (const { stats } of iterateFiles(root))
      if (stats.ctimeMs >= earliestTime && stats.mtimeMs < Math.max(stats.birthtimeMs, earliestTime))
        this.inodes.add(stats.ino)
    return this.inodes.size > previousCount
  }

  /** Copies the registered files that are still in `root` to the host. Returns notices for the user. */
  save(root: string): string[] {
    const files = this.inodes.size > 0 ? [...iterateFiles(root).filter(({ stats }) => this.inodes.has(stats.ino))] : []
    if (files.length === 0) return []
    try {
      const outputDirectory = mkdtempSync(join(tmpdir(), 'chat-moved-'))
      for (const { name, stats } of files) {
        const sourcePath = toFsPath(`${root}/${name}`)
        mkdirSync(toFsPath(dirname(join(outputDirectory, name))), { recursive: true })
        if (~stats.mode & 0o400) chmodSync(sourcePath, stats.mode | 0o400)
        copyFileSync(sourcePath, toFsPath(join(outputDirectory, name)))
      }
      return [`The files that a command moved to the sandbox's temporary directories are now in ${outputDirectory}`]
    } catch (error) {
      return [`The files moved to the sandbox's temporary directories could not be saved: ${messageOf(error)}`]
    }
  }
}
