// Detection of secrets that are not configured. The first tool call loads this directory.
import { setSecretDetector } from '../secrets.ts'
import { detectSecrets } from './detect.ts'
import { extractFileSecrets } from './file-values.ts'
import { findSecretSources, type SecretSources } from './find-sources.ts'
import { addKnownValue } from './known-values.ts'
import { RepositoryScanner, type ScanOptions } from './repository.ts'
import { ChangeTracker, readSmallFile } from './watched-files.ts'

export { createMaskedSpill } from './masked-spill.ts'

interface DetectionOptions extends ScanOptions {
  /** Whether the user has allowed reading the secret file at `path`. Its values are then masked only if it is tracked. */
  isReadAllowed(path: string): boolean
  /** A read-only tool does not wait for the history of nested repositories, of which there may be many. */
  isReadOnlyTool: boolean
}

const NOTICE_DELAY_MS = 5000

const sourcesByWorkspace = new Map<string, SecretSources>()
const scannersByRoot = new Map<string, RepositoryScanner>()
const changeTracker = new ChangeTracker()
/** Scans run sequentially, so that a parallel call cannot return before the scan in progress has finished. */
let queue: Promise<unknown> = Promise.resolve()

async function scanSources(workspace: string, options: DetectionOptions): Promise<void> {
  const { repositoryRoots, secretFiles } = sourcesByWorkspace.getOrInsertComputed(workspace, findSecretSources)
  const [enclosingRoot] = repositoryRoots
  for (const root of repositoryRoots) {
    const includesObjects = root === enclosingRoot || !options.isReadOnlyTool
    const scanner = scannersByRoot.getOrInsertComputed(root, () => new RepositoryScanner(root))
    for (const submoduleRoot of await scanner.scan(options, includesObjects)) repositoryRoots.add(submoduleRoot)
  }
  for (const [absolutePath, path] of secretFiles) {
    if (changeTracker.hasChanged([absolutePath]) && !options.isReadAllowed(absolutePath))
      extractFileSecrets(path, readSmallFile(absolutePath)).forEach(addKnownValue)
  }
}

/** Enables detection in `maskToolOutput`, and registers the current secrets of the project of `workspace`. */
export function updateSecretDetection(workspace: string, options: DetectionOptions): Promise<void> {
  setSecretDetector(detectSecrets)
  const scan = queue.then(() => {
    const noticeTimer = setTimeout(options.notify, NOTICE_DELAY_MS, 'Scanning the git history for secrets to mask.')
    return scanSources(workspace, options).finally(() => clearTimeout(noticeTimer))
  })
  queue = scan.catch(() => {})
  return scan
}
