// Registers the secrets in a repository's git configuration, and in every version of its tracked secret files.
import { existsSync } from 'node:fs'
import { join } from 'node:path'
import { messageOf } from '../../lib/errors.ts'
import { resolveGitDirectories } from '../../lib/git.ts'
import { decodeText } from '../../lib/text/encoding.ts'
import { extractCredentials, extractFileSecrets } from './file-values.ts'
import { createGitRunner, listHistory, listIndex, readBlobs, type SecretBlobs } from './git-objects.ts'
import { addKnownValue } from './known-values.ts'
import { ChangeTracker, readSmallFile } from './watched-files.ts'

/** Files in the git directories that change when a commit becomes reachable. */
const HISTORY_FILES = ['HEAD', 'logs/HEAD', 'FETCH_HEAD', 'packed-refs', 'refs/stash', 'shallow', 'reftable']

export interface ScanOptions {
  signal: AbortSignal
  notify(message: string): void
}

export class RepositoryScanner {
  private readonly root: string
  private readonly changeTracker = new ChangeTracker()
  private readonly scannedBlobIds = new Set<string>()
  private trackedPaths: string[] = []
  private submodulePaths: string[] = []

  constructor(root: string) {
    this.root = root
  }

  /** Scans what has changed since the last call, and returns the roots of the submodules. */
  async scan({ signal, notify }: ScanOptions, includesObjects: boolean): Promise<string[]> {
    if (!existsSync(join(this.root, '.git'))) return []
    const gitDirectories = resolveGitDirectories(this.root)
    const configPath = join(gitDirectories[1], 'config')
    if (this.changeTracker.hasChanged([configPath]))
      extractCredentials(readSmallFile(configPath)).forEach(addKnownValue)
    try {
      if (includesObjects) await this.scanObjects(gitDirectories, signal)
    } catch (error) {
      if (signal.aborted) this.changeTracker.reset()
      // If git cannot read the repository at all, a command cannot print its history either.
      else if (!/not a git repository|ENOENT/.test(messageOf(error)))
        notify(`Cannot scan the history of ${this.root} for secrets to mask: ${messageOf(error)}`)
    }
    for (const path of this.trackedPaths) {
      const absolutePath = join(this.root, path)
      if (this.changeTracker.hasChanged([absolutePath]))
        extractFileSecrets(path, readSmallFile(absolutePath)).forEach(addKnownValue)
    }
    return this.submodulePaths.map((path) => join(this.root, path))
  }

  private async scanObjects(gitDirectories: [string, string], signal: AbortSignal): Promise<void> {
    const historyPaths = [...new Set(gitDirectories)].flatMap((path) => HISTORY_FILES.map((name) => join(path, name)))
    const hasIndexChanged = this.changeTracker.hasChanged([join(gitDirectories[0], 'index')])
    const hasHistoryChanged = this.changeTracker.hasChanged(historyPaths)
    if (!hasIndexChanged && !hasHistoryChanged) return
    const runGit = createGitRunner(this.root, signal)
    const shallowCommits = readSmallFile(join(gitDirectories[1], 'shallow'))
    const historyScan = Promise.allSettled([hasHistoryChanged ? listHistory(this.root, runGit, shallowCommits) : {}])
    const index = hasIndexChanged ? await listIndex(runGit) : undefined
    this.trackedPaths = index?.paths ?? this.trackedPaths
    this.submodulePaths = index?.submodules ?? this.submodulePaths
    const [history] = await historyScan
    const blobs: SecretBlobs = { ...(history.status === 'fulfilled' && history.value), ...index?.blobs }
    const newIds = Object.keys(blobs).filter((id) => !this.scannedBlobIds.has(id))
    for (const [id, bytes] of await readBlobs(newIds, runGit)) {
      extractFileSecrets(blobs[id] ?? '', decodeText(bytes).text).forEach(addKnownValue)
      this.scannedBlobIds.add(id)
    }
    if (history.status === 'rejected') throw history.reason
  }
}
