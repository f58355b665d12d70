// The mount types of a sandbox, and their conversion to bubblewrap arguments.
import { getFileIdentity } from './paths.ts'

export type Mount =
  | { kind: 'read' | 'write' | 'link'; target: string; source: string }
  /** A writable directory in the sandbox's tmpfs. `source` is its name. */
  | { kind: 'private'; target: string; source: string }
  /** A read-only directory that contains only the mount points of other mounts. */
  | { kind: 'empty'; target: string }
  | { kind: 'hidden'; target: string; isDirectory: boolean }

export const createReadOnlyMount = (path: string): Mount => ({ kind: 'read', target: path, source: path })
export const createWritableMount = (path: string): Mount => ({ kind: 'write', target: path, source: path })

/**
 * Fingerprint of the mount sources. Replacing a file detaches its bind mount, so a new value invalidates the sandbox.
 */
export function getMountFingerprint(mounts: Mount[]): string {
  const getSourcePath = (mount: Mount): string => ('source' in mount ? mount.source : mount.target)
  const isHostMount = ({ kind }: Mount): boolean => kind === 'read' || kind === 'write' || kind === 'hidden'
  return JSON.stringify(mounts.map((mount) => [mount, isHostMount(mount) && getFileIdentity(getSourcePath(mount))]))
}

/** Sorts parent directories first. Of two mounts with the same target, the later one takes precedence. */
export const sortMounts = (mounts: Mount[]): Mount[] => mounts.toSorted((a, b) => a.target.length - b.target.length)

function toBubblewrapArguments(mount: Mount, privateDirectory: string): string[] {
  switch (mount.kind) {
    case 'read':
      return ['--ro-bind', mount.source, mount.target]
    case 'write':
      return ['--bind', mount.source, mount.target]
    case 'link':
      return ['--symlink', mount.source, mount.target]
    case 'private':
      return ['--bind', `${privateDirectory}/${mount.source}`, mount.target]
    case 'empty':
      return ['--tmpfs', mount.target]
    case 'hidden':
      // Both forms deny reads, so that a hidden path does not appear to be empty.
      return mount.isDirectory ? ['--perms', '0111', '--tmpfs', mount.target] : ['--ro-bind', '/dev/null', mount.target]
  }
}

export function buildMountArguments(mounts: Mount[], privateDirectory: string): string[] {
  // These are remounted read-only: each tmpfs would be unlimited writable memory, and /proc can modify other processes.
  const tmpfsDirectories = mounts
    .filter((mount) => mount.kind === 'empty' || (mount.kind === 'hidden' && mount.isDirectory))
    .map(({ target }) => target)
  return [
    ...['--dev', '/dev', '--proc', '/proc'],
    ...sortMounts(mounts).flatMap((mount) => toBubblewrapArguments(mount, privateDirectory)),
    ...[...tmpfsDirectories, '/dev', '/proc', '/'].flatMap((directory) => ['--remount-ro', directory]),
  ]
}
