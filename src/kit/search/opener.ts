// Opens files for a search. Most are small, so the system calls per file dominate the search time.
import { closeSync, readSync, statfsSync } from 'node:fs'
import { attempt } from '../../lib/errors.ts'
import { readAt } from '../../lib/files/read.ts'
import { OpenFile, openForReading } from '../files/open-file.ts'
import type { Mask } from '../text/redaction.ts'

/**
 * Linux file systems on which a short read means EOF. On others, such as /proc or a network mount, only a further read
 * can detect EOF.
 */
const LOCAL_FILE_SYSTEM_TYPES = Object.values({
  ext4: 0xef53,
  xfs: 0x58465342,
  btrfs: 0x9123683e,
  f2fs: 0xf2f52010,
  zfs: 0x2fc12fc1,
  tmpfs: 0x01021994,
  overlay: 0x794c7630,
})

const isOnLocalDisk = (directory: string): boolean =>
  process.platform === 'linux' && LOCAL_FILE_SYSTEM_TYPES.includes(attempt(() => statfsSync(directory).type) ?? 0)

/** Returns a predicate for whether a file is on a local file system. It caches the result for the last directory. */
export function createLocalDiskPredicate(): (path: string) => boolean {
  let directory = ''
  let isLocal = false
  return (path) => {
    const nameStart = path.lastIndexOf('/') + 1
    if (nameStart !== directory.length || !path.startsWith(directory)) {
      directory = path.slice(0, nameStart)
      isLocal = isOnLocalDisk(directory)
    }
    return isLocal
  }
}

/** Returns a function that opens a file and reads its first bytes into `buffer`. */
export function createFileOpener(mask: Mask): (file: { real: string }, buffer: Buffer) => OpenFile {
  const isLocal = createLocalDiskPredicate()
  return ({ real }, buffer) => {
    const fd = openForReading(real)
    try {
      const sample = isLocal(real)
        ? buffer.subarray(0, readSync(fd, buffer, 0, buffer.length, 0))
        : readAt(fd, buffer, 0)
      return new OpenFile(fd, sample, mask)
    } catch (error) {
      closeSync(fd)
      throw error
    }
  }
}
