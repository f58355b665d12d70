// The trust store: trusted projects, with the file hashes of each `.chat` directory and its hooks at the time
// it was trusted.
import { existsSync, readFileSync, realpathSync, statSync } from 'node:fs'
import { join, relative } from 'node:path'
import { attempt, createUsageError } from '../lib/errors.ts'
import { paths } from '../lib/files/app-paths.ts'
import { isInside } from '../lib/files/paths.ts'
import { listDirectory, readOptionalFile, stamp } from '../lib/files/read.ts'
import { writePrivate } from '../lib/files/write.ts'
import { sha256 } from '../lib/hash.ts'
import { isObject, tryParseJson } from '../lib/json/json.ts'
import { CLAUDE_SETTINGS_FILES, readSettingsJson } from './claude-settings.ts'

const FORMAT_VERSION = 2
const MAX_FILES = 20_000
const MAX_DISPLAYED_NAMES = 5
/** Instructions and widgets can neither run code without approval nor select an endpoint. */
const EXCLUDED_ENTRIES = ['skills', 'widgets', '.git', '.DS_Store']
/** Other agents define MCP servers in the project root. A change to this file disables only this file. */
const SERVERS_FILE = '../.mcp.json'
const trustFile = join(paths.state, 'trust.json')

/** Keyed by path relative to `.chat`. `stamp` is a stat fingerprint, which avoids rehashing unmodified files. */
type FileHashes = Record<string, { stamp: string; hash: string }>

const toEntryName = (root: string, path: string): string => relative(join(root, '.chat'), path)

/** Whether `name` is a file outside `.chat` that defines a hook or is run by one. */
const isHookEntry = (name: string): boolean => name.startsWith('../') && name !== SERVERS_FILE

/** A missing script has an empty hash. Of a JSON file that changes often, only the field that defines commands is hashed. */
function hashHookFile(path: string): string {
  const stats = attempt(() => statSync(path))
  if (!stats?.isFile()) return stats ? sha256(realpathSync(path)) : ''
  const isManifest = path.endsWith('/package.json')
  if (!isManifest && !CLAUDE_SETTINGS_FILES.some((name) => path.endsWith(`/${name}`))) return sha256(readFileSync(path))
  return attempt(() => sha256(JSON.stringify(readSettingsJson(path)[isManifest ? 'scripts' : 'hooks'] ?? null))) ?? ''
}

/** Follows symlinks, because their targets are what would be executed. */
function hashProjectFiles(
  root: string,
  cachedHashes: FileHashes = {},
  hookNames = Object.keys(cachedHashes),
): FileHashes {
  const files: FileHashes = {}
  const visitedDirectories = new Set<string>()
  let entryCount = 0
  function visitEntry(name: string): void {
    const path = join(root, '.chat', name)
    const stats = statSync(path, { throwIfNoEntry: false })
    if (++entryCount > MAX_FILES)
      throw createUsageError(`${root}/.chat contains more than ${MAX_FILES} files, the limit for a trusted project.`)
    if (stats?.isFile()) {
      const fingerprint = stamp(path)
      files[name] =
        cachedHashes[name]?.stamp === fingerprint
          ? cachedHashes[name]
          : { stamp: fingerprint, hash: sha256(readFileSync(path)) }
    } else if (stats?.isDirectory() && !visitedDirectories.has(realpathSync(path))) {
      visitedDirectories.add(realpathSync(path))
      for (const child of listDirectory(path))
        if (name || !EXCLUDED_ENTRIES.includes(child)) visitEntry(join(name, child))
    }
  }
  visitEntry('')
  visitEntry(SERVERS_FILE)
  for (const name of hookNames.filter(isHookEntry)) {
    const path = join(root, '.chat', name)
    const fingerprint = stamp(path)
    files[name] =
      cachedHashes[name]?.stamp === fingerprint ? cachedHashes[name] : { stamp: fingerprint, hash: hashHookFile(path) }
  }
  return files
}

/** Version 1 stored only paths. Such a project maps to `null`, and its files are hashed and trusted on next use. */
function readTrustStore(): Record<string, FileHashes | null> {
  const storedData = tryParseJson(readOptionalFile(trustFile, 64) ?? `{"version":${FORMAT_VERSION},"projects":{}}`)
  const { version, projects } = isObject(storedData) ? storedData : ({} as Record<string, unknown>)
  if (version === 1 && Array.isArray(projects)) return Object.fromEntries(projects.map((root) => [root, null]))
  if (version === FORMAT_VERSION && isObject(projects)) return projects as Record<string, FileHashes | null>
  throw createUsageError(
    `${trustFile} is corrupt or has a newer format version. Update chat, or delete it and run /trust again.`,
  )
}

export const listTrustedRoots = (): string[] => Object.keys(readTrustStore())

function writeTrustEntry(root: string, files: FileHashes | undefined): void {
  const projects = { ...readTrustStore(), [root]: files }
  writePrivate(trustFile, `${JSON.stringify({ version: FORMAT_VERSION, projects }, null, 2)}\n`)
}

/** Lists the existing project paths that are loaded only if the project is trusted. */
export const listPathsRequiringTrust = (root: string): string[] =>
  ['', SERVERS_FILE].map((name) => join(root, '.chat', name)).filter((path) => existsSync(path))

/** `hookFiles` are the absolute paths of the files that define the project's hooks or are run by them. */
export function setTrust(root: string, isTrusted: boolean, hookFiles: string[] = []): void {
  const hookNames = hookFiles.map((path) => toEntryName(root, path))
  writeTrustEntry(root, isTrusted ? hashProjectFiles(root, {}, hookNames) : undefined)
}

/** Whether `file` had hooks when `root` was trusted. `listChangesSinceTrust` reports whether they have changed. */
export const hasTrustedHooks = (root: string, file: string): boolean =>
  readTrustStore()[root]?.[toEntryName(root, file)] !== undefined

/** Lists the files added, modified or deleted since `root` was trusted. Returns `undefined` if it is not trusted. */
export function listChangesSinceTrust(root: string): string[] | undefined {
  const trustedFiles = readTrustStore()[root]
  if (trustedFiles === undefined) return undefined
  const currentFiles = hashProjectFiles(root, trustedFiles ?? {})
  const baselineFiles = trustedFiles ?? currentFiles
  if (!trustedFiles) delete currentFiles[SERVERS_FILE]
  const changedFiles = Object.keys({ ...baselineFiles, ...currentFiles }).filter(
    (name) => baselineFiles[name]?.hash !== currentFiles[name]?.hash,
  )
  const hasNewFingerprints =
    !trustedFiles || Object.keys(currentFiles).some((name) => currentFiles[name] !== trustedFiles[name])
  try {
    if (changedFiles.length === 0 && hasNewFingerprints) writeTrustEntry(root, currentFiles)
  } catch {
    // If the state directory is not writable, the only effect is that the next run rehashes the files.
  }
  return changedFiles.filter((name) => name !== SERVERS_FILE)
}

/** Returns the path of the project's `.mcp.json` if its hash matches the trusted hash. */
export function findTrustedServersFile(root: string): string | undefined {
  const path = join(root, '.chat', SERVERS_FILE)
  const hash = existsSync(path) ? readTrustStore()[root]?.[SERVERS_FILE]?.hash : undefined
  return hash && hash === attempt(() => sha256(readFileSync(path))) ? path : undefined
}

export function describeTrustViolation(root: string, changedFiles: string[]): string {
  const overflowSuffix =
    changedFiles.length > MAX_DISPLAYED_NAMES ? ` and ${changedFiles.length - MAX_DISPLAYED_NAMES} more` : ''
  const directory = changedFiles.some(isHookEntry) ? root : join(root, '.chat')
  const names = changedFiles.slice(0, MAX_DISPLAYED_NAMES).map((name) => relative(directory, join(root, '.chat', name)))
  return `${directory} has changed since you trusted it: ${names.join(', ')}${overflowSuffix}.`
}

export function assertTrustUnchanged(root: string, changedFiles: string[] = []): void {
  if (changedFiles.length === 0) return
  throw createUsageError(
    `${describeTrustViolation(root, changedFiles)} Review the change, then run "chat /trust", or "chat /trust off".`,
  )
}

/** Trusts an approved change to `path` if `previousHash` is the trusted hash. `null` means the file did not exist. */
export function recordTrustedChange(root: string, path: string, previousHash: string | null): void {
  const trustedFiles = isInside(join(root, '.chat'), path) && readTrustStore()[root]
  const name = toEntryName(root, path)
  if (!trustedFiles || (trustedFiles[name]?.hash ?? null) !== previousHash) return
  // A changed hook may name other scripts, which only /trust hashes.
  if (name === 'config.yaml' && /\bhooks["' ]*:/i.test(attempt(() => readFileSync(path, 'utf8')) ?? '')) return
  const { [name]: _, ...otherFiles } = trustedFiles
  const currentEntry = hashProjectFiles(root, trustedFiles)[name]
  writeTrustEntry(root, currentEntry ? { ...otherFiles, [name]: currentEntry } : otherFiles)
}
