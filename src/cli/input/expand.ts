// Lists the files of a directory or glob for -f, and reports every path that it omits.
import { existsSync } from 'node:fs'
import { basename, dirname, join } from 'node:path'
import { listSubmodules } from '../../config/project.ts'
import { createUsageError } from '../../lib/errors.ts'
import { userPath } from '../../lib/files/app-paths.ts'
import { isInside } from '../../lib/files/paths.ts'
import { findTrackedFiles, groupByRepository, listGitPaths } from '../../lib/search/git-listing.ts'
import { splitGlob } from '../../lib/search/globs.ts'
import { walkDirectory } from '../../lib/search/walk.ts'

const MAX_FILES = 2000

/** `reason` is an adjective, as in "Skipped 2 hidden paths". `path` is absolute. */
export type SkipListener = (reason: string, path: string) => void

interface Listing {
  rootDirectory: string
  globPattern?: string
  signal: AbortSignal
  files: Set<string>
  ignoredPaths: Set<string>
  onSkip: SkipListener
}

function getNameSkipReason(name: string, globPattern = ''): string | undefined {
  if (name === 'node_modules') return 'dependency'
  return name.startsWith('.') && !/(^|\/)\./.test(globPattern) ? 'hidden' : undefined
}

/** Applies the user's global gitignore, which `walkDirectory` does not read. */
async function removeGloballyIgnored(listing: Listing, directory: string, files: string[]): Promise<void> {
  const input = [directory, ...files].join('\0')
  const ignoredFiles = await listGitPaths(['check-ignore', '--stdin', '-z'], directory, listing.signal, input)
  // If the user explicitly specified an ignored directory, include all of its files.
  if (ignoredFiles.includes(directory)) return
  for (const file of ignoredFiles) {
    listing.files.delete(file)
    listing.ignoredPaths.add(file)
  }
}

/** Git's ignore rules do not apply to tracked files. */
async function addTrackedFiles(listing: Listing): Promise<void> {
  const { rootDirectory, globPattern, signal } = listing
  const entries = await findTrackedFiles(rootDirectory, listing.ignoredPaths, { glob: globPattern, signal })
  for (const { relative: relativePath, real: path } of entries) {
    if (relativePath.split('/').some((name) => getNameSkipReason(name, globPattern))) continue
    listing.files.add(path)
    for (let ancestor = path; ancestor.length > rootDirectory.length; ancestor = dirname(ancestor))
      if (listing.ignoredPaths.delete(ancestor) && ancestor !== path) listing.onSkip('partly ignored', ancestor)
  }
}

async function applyGitRules(listing: Listing): Promise<void> {
  const { rootDirectory, files, ignoredPaths } = listing
  // The last path selects the root's repository even if the listing is empty.
  const pathsByRepository = groupByRepository([...files, ...ignoredPaths, join(rootDirectory, '.git')])
  for (const [repository, repositoryPaths] of pathsByRepository) {
    if (!repository) continue
    const directory = isInside(repository, rootDirectory) ? rootDirectory : repository
    const repositoryFiles = repositoryPaths.filter((path) => files.has(path))
    await removeGloballyIgnored(listing, directory, repositoryFiles)
    for (const submodule of listSubmodules(repository)) {
      if (isInside(rootDirectory, submodule) && !existsSync(join(submodule, '.git')))
        listing.onSkip('uninitialized submodule', submodule)
    }
  }
  await addTrackedFiles(listing)
}

/** Returns the sorted absolute paths of the regular files that are neither hidden nor ignored by git. */
export async function expandPathPattern(
  rawPattern: string,
  onSkip: SkipListener,
  signal: AbortSignal,
): Promise<string[]> {
  const isDirectory = existsSync(userPath(rawPattern))
  if (!isDirectory && !/[*?[{]/.test(rawPattern)) throw createUsageError(`File not found: ${rawPattern}`)
  const { base: baseDirectory, rest: globPattern } = isDirectory
    ? { base: rawPattern, rest: undefined }
    : splitGlob(rawPattern, process.cwd())
  const rootDirectory = userPath(baseDirectory)
  const listing: Listing = { rootDirectory, globPattern, signal, onSkip, files: new Set(), ignoredPaths: new Set() }
  function assertFileCount(): void {
    if (listing.files.size > MAX_FILES)
      throw createUsageError(`${rawPattern} exceeds the limit of ${MAX_FILES} files. Use a narrower path or glob.`)
  }

  for await (const batch of walkDirectory(rootDirectory, {
    workspace: process.cwd(),
    signal,
    glob: globPattern,
    shouldSkip: (name) => getNameSkipReason(name, globPattern) !== undefined,
    onUnreadable: (directory) => onSkip('unreadable', directory),
    onExcluded({ real: path }, cause) {
      if (cause === 'ignored') listing.ignoredPaths.add(path)
      else onSkip(getNameSkipReason(basename(path), globPattern) ?? cause, path)
    },
  })) {
    for (const { kind, real: realPath } of batch) {
      if (kind === 'file') listing.files.add(realPath)
      else if (kind === 'link') onSkip('symlinked', realPath)
    }
    assertFileCount()
  }
  await applyGitRules(listing)
  assertFileCount()
  for (const path of listing.ignoredPaths) onSkip('ignored', path)
  return [...listing.files].sort()
}
