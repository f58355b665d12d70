// Reads the files that may contain secrets, and detects when they change.
import { lstatSync, readFileSync } from 'node:fs'
import { attempt } from '../../lib/errors.ts'
import { stamp } from '../../lib/files/read.ts'
import { decodeText } from '../../lib/text/encoding.ts'
import { MAX_FILE_BYTES } from './git-objects.ts'

/** Returns an empty string unless `path` is a readable regular file of at most `MAX_FILE_BYTES`. */
export function readSmallFile(path: string): string {
  const stats = attempt(() => lstatSync(path, { throwIfNoEntry: false }))
  return (stats?.isFile() && stats.size <= MAX_FILE_BYTES && attempt(() => decodeText(readFileSync(path)).text)) || ''
}

export class ChangeTracker {
  private readonly fingerprints = new Map<string, string>()

  /** Whether any of `paths` has changed since the last call with the same `paths`. True on the first call. */
  hasChanged(paths: string[]): boolean {
    const key = paths.join('\0')
    const previousFingerprint = this.fingerprints.get(key)
    const fingerprint = paths.map(stamp).join()
    this.fingerprints.set(key, fingerprint)
    return fingerprint !== previousFingerprint
  }

  reset(): void {
    this.fingerprints.clear()
  }
}
