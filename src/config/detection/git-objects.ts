// Lists and reads the versions of a repository's secret files. Uses only plumbing commands, which run no hook, filter
// or other configured program.
import { execFile } from 'node:child_process'
import { isSecretPath } from '../../lib/access/secret-files.ts'
import { readCache, writeCache } from '../../lib/files/cache.ts'
import { prepareGitCommand, SUBMODULE_MODE, splitObjectBatch } from '../../lib/git.ts'
import { sha256 } from '../../lib/hash.ts'
import { MB } from '../../lib/size.ts'

export const MAX_FILE_BYTES = MB
const COMMITS_PER_BATCH = 2500
const MAX_GIT_PROCESSES = 8
const CACHE_VERSION = 1

/** Paths by blob id. */
export type SecretBlobs = Record<string, string>

interface HistoryCache {
  version: number
  /** The content of `.git/shallow`. Deepening a clone adds ancestors to commits that have been scanned. */
  shallowCommits: string
  /** The commits whose ancestors have been scanned. */
  tips: string[]
  blobs: SecretBlobs
}

export type RunGit = (args: string[], inputLines?: string[]) => Promise<Buffer>

export function createGitRunner(root: string, signal: AbortSignal): RunGit {
  const options = { cwd: root, signal, maxBuffer: 500 * MB, encoding: 'buffer' } as const
  return (args, inputLines = []) =>
    new Promise((resolve, reject) => {
      const command = prepareGitCommand(args)
      const child = execFile('git', command.args, { ...options, env: command.env }, (error, stdout, stderr) =>
        error ? reject(new Error(`${stderr}`.trim().split('\n')[0] || error.message)) : resolve(stdout),
      )
      child.stdin?.on('error', () => {}).end(inputLines.map((line) => `${line}\n`).join(''))
    })
}

const splitLines = (output: Buffer): string[] => `${output}`.split('\n').filter(Boolean)

export async function listIndex(
  runGit: RunGit,
): Promise<{ blobs: SecretBlobs; paths: string[]; submodules: string[] }> {
  const index = { blobs: {} as SecretBlobs, paths: [] as string[], submodules: [] as string[] }
  const output = `${await runGit(['ls-files', '--stage', '-z'])}`
  for (const [, mode, id = '', path = ''] of output.matchAll(/(\d+) (\w+) \d\t([^\0]+)\0/g)) {
    if (mode === SUBMODULE_MODE) index.submodules.push(path)
    else if (isSecretPath(path)) {
      index.blobs[id] = path
      index.paths.push(path)
    }
  }
  return index
}

/** Returns the versions of secret files that `commits` introduce. */
async function listChangedBlobs(commits: string[], runGit: RunGit): Promise<SecretBlobs> {
  const blobs: SecretBlobs = {}
  const output = await runGit(
    ['diff-tree', '--stdin', '--root', '-r', '-c', '--raw', '-z', '--no-renames', '--no-commit-id', '--no-abbrev'],
    commits,
  )
  for (const [, id = '', path = ''] of `${output}`.matchAll(/ (\w{40,64}) [A-Z]+\0([^\0]+)\0/g)) {
    if (/[^0]/.test(id) && isSecretPath(path)) blobs[id] = path
  }
  return blobs
}

/** Covers every ref and reflog entry, and therefore stashes. Scans only the commits that are not in the cache. */
export async function listHistory(root: string, runGit: RunGit, shallowCommits: string): Promise<SecretBlobs> {
  const cacheKey = `secret-blobs-${sha256(Buffer.from(root)).slice(0, 32)}`
  const cache = readCache<HistoryCache>(cacheKey)
  const { tips: scannedTips = [], blobs = {} } =
    cache?.version === CACHE_VERSION && cache.shallowCommits === shallowCommits ? cache : {}
  const tips = splitLines(await runGit(['rev-list', '--no-walk', '--ignore-missing', '--all', '--reflog']))
  const revisions = [...tips, ...scannedTips.map((tip) => `^${tip}`)]
  if (new Set(tips).isSubsetOf(new Set(scannedTips))) return blobs
  const commits = splitLines(await runGit(['rev-list', '--ignore-missing', '--stdin'], revisions))
  const batches = Array.from({ length: Math.ceil(commits.length / COMMITS_PER_BATCH) }, (_, index) =>
    commits.slice(index * COMMITS_PER_BATCH, (index + 1) * COMMITS_PER_BATCH),
  )
  const { default: pLimit } = await import('p-limit')
  const limit = pLimit(Math.min(MAX_GIT_PROCESSES, process.getBuiltinModule('node:os').availableParallelism()))
  const batchResults = limit.map(batches, (batch) => listChangedBlobs(batch, runGit)).finally(limit.clearQueue)
  for (const batchBlobs of await batchResults) Object.assign(blobs, batchBlobs)
  writeCache(cacheKey, { version: CACHE_VERSION, shallowCommits, tips, blobs })
  return blobs
}

/** Returns the content by blob id. Omits missing blobs and those above `MAX_FILE_BYTES`. */
export async function readBlobs(ids: string[], runGit: RunGit): Promise<Map<string, Buffer>> {
  const contents = new Map<string, Buffer>()
  if (ids.length === 0) return contents
  const smallIds = splitLines(await runGit(['cat-file', '--batch-check'], ids)).flatMap((header) => {
    const [id = '', type, size] = header.split(' ')
    return type === 'blob' && Number(size) <= MAX_FILE_BYTES ? id : []
  })
  const objects = splitObjectBatch(await runGit(['cat-file', '--batch'], smallIds))
  for (const id of smallIds) {
    const bytes = objects.next().value
    if (bytes) contents.set(id, bytes)
  }
  return contents
}
