// Exposes the conversation's spill files in the sandbox. The spill directory is shared with other conversations,
// and a mount per file would require a restart, so a directory of hard links is mounted at its path.
import { copyFileSync, linkSync, mkdirSync, rmSync, symlinkSync } from 'node:fs'
import { basename, dirname, join } from 'node:path'
import type { Context } from 'pipechat'
import type { Mount } from './mounts.ts'

export const INPUT_PATH = '/input'
const SPILL_MOUNT_PATH = '/.sandbox/kept'

/** Returns the directory of chat's spill files. Hard links to them must be on the same file system. */
export function getSpillDirectory(context: Context): string {
  const spill = context.spill()
  spill.close()
  rmSync(spill.path)
  return dirname(spill.path)
}

export class SpillMount {
  /** Host directories at whose paths `linkDirectory` is mounted. */
  private readonly hostDirectories: Set<string>
  private readonly linkDirectory: string
  private readonly linkedPaths = new Set<string>()
  private inputPath?: string

  constructor(linkDirectory: string, spillDirectory: string) {
    this.linkDirectory = linkDirectory
    this.hostDirectories = new Set([spillDirectory])
    mkdirSync(linkDirectory)
  }

  get mounts(): Mount[] {
    const directoryMounts = [SPILL_MOUNT_PATH, ...this.hostDirectories].map(
      (target): Mount => ({ kind: 'read', target, source: this.linkDirectory }),
    )
    return [...directoryMounts, { kind: 'link', target: INPUT_PATH, source: `${SPILL_MOUNT_PATH}/input` }]
  }

  /** Links exactly the spill files of the current conversation. Returns the sandbox path for a command's stdin. */
  update(context: Context): string {
    const inputPath = context.pipedInput()
    const requiredPaths = new Set([...context.spills(), ...(inputPath ? [inputPath] : [])])
    for (const path of this.linkedPaths) if (!requiredPaths.has(path)) this.removeLink(path)
    for (const path of requiredPaths) if (!this.linkedPaths.has(path)) this.addLink(path)
    if (inputPath !== this.inputPath) {
      rmSync(join(this.linkDirectory, 'input'), { force: true })
      if (inputPath) symlinkSync(basename(inputPath), join(this.linkDirectory, 'input'))
      this.inputPath = inputPath
    }
    return inputPath ? INPUT_PATH : '/dev/null'
  }

  private addLink(path: string): void {
    const linkPath = join(this.linkDirectory, basename(path))
    try {
      linkSync(path, linkPath)
    } catch {
      copyFileSync(path, linkPath)
    }
    this.linkedPaths.add(path)
    this.hostDirectories.add(dirname(path))
  }

  private removeLink(path: string): void {
    rmSync(join(this.linkDirectory, basename(path)), { force: true })
    this.linkedPaths.delete(path)
  }
}
