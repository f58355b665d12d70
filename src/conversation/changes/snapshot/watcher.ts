// Lets the scan before a command skip the directories in which inotify has reported no event since the last one. The
// scan after a command is always complete, so a missed event can misattribute a change, but not hide it.
import { type FSWatcher, mkdirSync, rmSync, statfsSync, watch, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import { attempt } from '../../../lib/errors.ts'
import { createRandomId } from '../../../lib/hash.ts'

/** ext4, XFS, Btrfs, ZFS, tmpfs and overlayfs. A network or FUSE file system does not report remote changes. */
const LOCAL_FILE_SYSTEM_TYPES = [0xef53, 0x58465342, 0x9123683e, 0x2fc12fc1, 0x01021994, 0x794c7630]
/** Watches count toward a per-user limit, which editors need too. */
const MAX_WATCH_COUNT = 4096
/** The kernel drops events, without notice to Node, once 16,384 are queued. */
const MAX_EVENT_COUNT = 4096
const MARKER_TIMEOUT_MS = 1000

/** Creates a file in `directory`, and resolves to whether its event arrives. inotify reports events in order. */
function waitForMarkerEvent(directory: string): Promise<boolean> {
  const name = createRandomId()
  const cleanup = new DisposableStack()
  return new Promise<boolean>((resolve, reject) => {
    mkdirSync(directory, { recursive: true })
    const watcher = watch(directory, (_, changedName) => changedName === name && resolve(true)).on('error', reject)
    cleanup.defer(() => watcher.close())
    cleanup.adopt(setTimeout(resolve, MARKER_TIMEOUT_MS, false), clearTimeout)
    writeFileSync(join(directory, name), '')
    rmSync(join(directory, name))
  })
    .catch(() => false)
    .finally(() => cleanup.dispose())
}

export class DirectoryWatcher {
  readonly #watches = new Map<string, { watcher: FSWatcher; inode: number; hasEvents: boolean }>()
  #eventCount = 0

  /** Delivers the queued events. Call before each scan that uses `hasNoEvents`. Creates `markerDirectory`. */
  async flushEvents(markerDirectory: string): Promise<void> {
    if (this.#watches.size === 0) return
    // Bun may reorder the events of one read from the queue, and the second marker is in a later read.
    const isFlushed = (await waitForMarkerEvent(markerDirectory)) && (await waitForMarkerEvent(markerDirectory))
    if (!isFlushed || this.#eventCount > MAX_EVENT_COUNT) this.close()
    this.#eventCount = 0
    for (const [directory, { hasEvents }] of this.#watches) if (hasEvents) this.#unwatch(directory)
  }

  /** Whether `directory` has had no event since the last call. If not, it is watched, and the caller must scan it. */
  hasNoEvents(directory: string, inode: number): boolean {
    if (this.#watches.get(directory)?.inode === inode) return true
    this.#unwatch(directory)
    if (process.platform !== 'linux' || this.#watches.size >= MAX_WATCH_COUNT) return false
    attempt(() => {
      if (!directory.isWellFormed() || !LOCAL_FILE_SYSTEM_TYPES.includes(statfsSync(directory).type)) return
      const entry = { watcher: watch(directory, { persistent: false }), inode, hasEvents: false }
      const recordEvent = (): void => {
        entry.hasEvents = true
        this.#eventCount++
      }
      entry.watcher.on('change', recordEvent).on('error', recordEvent)
      this.#watches.set(directory, entry)
    })
    return false
  }

  #unwatch(directory: string): void {
    this.#watches.get(directory)?.watcher.close()
    this.#watches.delete(directory)
  }

  close(): void {
    for (const directory of this.#watches.keys()) this.#unwatch(directory)
  }
}
