// Accumulates protected paths. It follows symlinks and the references in scripts, and records every file that it
// consulted, so that the result can be cached.
import { lstatSync, readdirSync, readlinkSync } from 'node:fs'
import { basename, dirname, join, resolve } from 'node:path'
import { attempt } from '../../errors.ts'
import { followLinks, isInside } from '../../files/paths.ts'
import { readSmallFile, stamp } from '../../files/read.ts'
import { findCommandFiles, findScriptFiles } from './references.ts'

const MAX_SYMLINK_DEPTH = 40
const MAX_SCRIPT_MB = 0.25

const tryFollowLinks = (path: string): string => attempt(() => followLinks(path)) ?? path

/** Returns each symlink that resolving `path` traverses. Retargeting any of them would change the file. */
function listTraversedLinks(path: string, linkDepth = 0): string[] {
  if (linkDepth > MAX_SYMLINK_DEPTH) return []
  const names = path.split('/')
  for (let nameCount = 2; nameCount <= names.length; nameCount++) {
    const prefix = names.slice(0, nameCount).join('/')
    if (!attempt(() => lstatSync(prefix, { throwIfNoEntry: false }))?.isSymbolicLink()) continue
    const target = resolve(dirname(prefix), attempt(() => readlinkSync(prefix)) ?? '', ...names.slice(nameCount))
    return [prefix, ...listTraversedLinks(target, linkDepth + 1)]
  }
  return []
}

export class PathCollector {
  /** Real paths and symlinks. A directory is protected with all of its contents. */
  readonly paths = new Set<string>()
  /** Real paths of directories that programs are looked up in. Only their direct entries can be executed. */
  readonly programDirectories = new Set<string>()
  readonly projectRoot: string
  readonly #fingerprints = new Map<string, string>()
  readonly #visitedKeys = new Set<string>()

  constructor(projectRoot: string) {
    this.projectRoot = projectRoot
  }

  /** Whether no consulted file or directory has changed. */
  get isCurrent(): boolean {
    return this.#fingerprints.entries().every(([path, fingerprint]) => stamp(path) === fingerprint)
  }

  /** Returns true on the first call with these `keyParts`. */
  markVisited(...keyParts: string[]): boolean {
    const previousSize = this.#visitedKeys.size
    return this.#visitedKeys.add(keyParts.join('\0')).size > previousSize
  }

  /** Makes the result depend on `path`, and returns whether it exists. */
  watchPath(path: string): boolean {
    return this.#fingerprints.getOrInsertComputed(path, stamp) !== ''
  }

  /** Returns an empty string unless `path` is a text file within the size limit. */
  readText(path: string, maxMegabytes = 8): string {
    return (this.watchPath(path) && attempt(() => readSmallFile(path, maxMegabytes).text)) || ''
  }

  /** Protects `path` and the symlinks that lead to it, and returns its real path. */
  addPath(path: string): string {
    const realPath = this.#resolveAndAddLinks(path)
    this.paths.add(realPath)
    return realPath
  }

  /** Protects `path`, and the targets of the symlinks up to `maxDepth` levels below it. */
  addTree(path: string, maxDepth: number): void {
    this.#addLinkTargets(this.addPath(path), maxDepth)
  }

  /** Protects a directory that programs are looked up in, and the project files that its entries link to. */
  addProgramDirectory(directory: string): string[] {
    const realDirectory = this.#resolveAndAddLinks(directory)
    this.programDirectories.add(realDirectory)
    return this.#readEntries(realDirectory).map((entry) => {
      const path = join(realDirectory, entry.name)
      if (entry.isSymbolicLink() && isInside(this.projectRoot, tryFollowLinks(path))) this.addPath(path)
      return path
    })
  }

  /** Protects the files below the project root that the entries of `directory` link to, if their names match. */
  addLinksIntoProject(directory: string, namePattern: RegExp): void {
    for (const entry of this.#readEntries(directory)) {
      const path = join(directory, entry.name)
      const isCandidate = entry.isSymbolicLink() && namePattern.test(entry.name)
      if (isCandidate && isInside(this.projectRoot, dirname(tryFollowLinks(path)))) this.addPath(path)
    }
  }

  /** Protects a script, and the project files that it runs or imports when started in `workingDirectory`. */
  addScript(path: string, workingDirectory: string): void {
    const pendingPaths = [path]
    for (const pendingPath of pendingPaths) {
      if (!this.markVisited('script', pendingPath, workingDirectory)) continue
      const realPath = this.addPath(pendingPath)
      const text = this.readText(realPath, MAX_SCRIPT_MB)
      for (const file of findScriptFiles(realPath, text, workingDirectory))
        if (isInside(this.projectRoot, tryFollowLinks(file))) pendingPaths.push(file)
    }
  }

  /** Protects the project files that a command line names. See `findCommandFiles` for `includesData`. */
  addCommand(command: string, workingDirectory: string, includesData = false): void {
    for (const file of findCommandFiles(command, [workingDirectory], includesData))
      if (isInside(this.projectRoot, tryFollowLinks(file))) this.addScript(file, workingDirectory)
  }

  #resolveAndAddLinks(path: string): string {
    const realPath = tryFollowLinks(path)
    if (realPath === path) return path
    this.watchPath(path)
    for (const link of listTraversedLinks(path)) this.paths.add(link)
    return realPath
  }

  #readEntries(directory: string) {
    return (this.watchPath(directory) && attempt(() => readdirSync(directory, { withFileTypes: true }))) || []
  }

  #addLinkTargets(directory: string, maxDepth: number): void {
    if (maxDepth === 0 || !this.markVisited('tree', directory, String(maxDepth))) return
    // In `node_modules`, only packages are symlinks, as `NAME` or `@SCOPE/NAME`.
    const isPackageDirectory = basename(directory) === 'node_modules'
    for (const entry of this.#readEntries(directory)) {
      const path = join(directory, entry.name)
      if (entry.isSymbolicLink()) this.addTree(path, isPackageDirectory ? 0 : maxDepth - 1)
      else if (isPackageDirectory) this.#addLinkTargets(path, entry.name.startsWith('@') ? 1 : 0)
      else if (entry.isDirectory() && entry.name !== '.git') this.#addLinkTargets(path, maxDepth - 1)
    }
  }
}
