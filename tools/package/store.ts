// Package storage. A package is staged in a hidden directory and installed by renaming it.

import * as fs from 'node:fs'
import { join } from 'node:path'
import { attempt, MB, readSmallFile } from 'pipechat/kit'

const FORMAT_VERSION = 1
const ORIGIN_FILE_NAME = '.source.json'
const MAX_FILES = 20_000
const MAX_PACKAGE_MIB = 200

export interface PackageOrigin {
  /** An absolute path, or `git:URL@REF`. */
  source: string
  commit?: string
}

export function readOrigin(directory: string): PackageOrigin {
  const file = join(directory, ORIGIN_FILE_NAME)
  const record = attempt(() => JSON.parse(readSmallFile(file, 1).text))
  const { version, source, commit }: Partial<PackageOrigin> & { version?: unknown } = record ?? {}
  if (version === FORMAT_VERSION && typeof source === 'string') return { source, commit }
  if (Number(version) > FORMAT_VERSION)
    throw new Error(`${file} has unsupported version ${version}, expected ${FORMAT_VERSION}. Update chat`)
  throw new Error(`${file} is missing or corrupt. Specify the source with /package update NAME SOURCE`)
}

export function writeOrigin(directory: string, origin: PackageOrigin): void {
  fs.writeFileSync(
    join(directory, ORIGIN_FILE_NAME),
    `${JSON.stringify({ version: FORMAT_VERSION, ...origin }, null, 2)}\n`,
    { flag: 'wx' },
  )
}

/** Lists `directory` recursively in pre-order, without following symlinks. */
export function listPackageFiles(directory: string): { path: string; stats: fs.Stats }[] {
  const files: { path: string; stats: fs.Stats }[] = []
  let totalBytes = 0
  function visitDirectory(parentPath: string): void {
    for (const name of fs.readdirSync(join(directory, parentPath))) {
      const path = join(parentPath, name)
      if (name === '.git' || path === ORIGIN_FILE_NAME) continue
      const stats = fs.lstatSync(join(directory, path))
      totalBytes += stats.size
      if (files.push({ path, stats }) > MAX_FILES || totalBytes > MAX_PACKAGE_MIB * MB) {
        throw new Error(`${directory} exceeds the package limit of ${MAX_FILES} files and ${MAX_PACKAGE_MIB} MiB`)
      }
      if (stats.isDirectory()) visitDirectory(path)
    }
  }
  visitDirectory('')
  return files
}

export function copyPackage(sourceDirectory: string, targetDirectory: string): void {
  for (const { path, stats } of listPackageFiles(sourceDirectory)) {
    const [sourcePath, targetPath] = [join(sourceDirectory, path), join(targetDirectory, path)]
    if (stats.isDirectory()) fs.mkdirSync(targetPath)
    else if (stats.isSymbolicLink()) fs.symlinkSync(fs.readlinkSync(sourcePath), targetPath)
    else if (stats.isFile()) fs.copyFileSync(sourcePath, targetPath, fs.constants.COPYFILE_EXCL)
    else throw new Error(`${sourcePath} is not a regular file, a directory or a symlink`)
  }
}

/** Runs `operation` with a hidden temporary directory in `packagesDirectory`, and removes it afterwards. */
export async function withStagingDirectory<Result>(
  packagesDirectory: string,
  operation: (directory: string) => Promise<Result>,
): Promise<Result> {
  fs.mkdirSync(packagesDirectory, { recursive: true, mode: 0o700 })
  using directory = fs.mkdtempDisposableSync(join(packagesDirectory, '.new-'))
  return await operation(directory.path)
}

export function replaceDirectory(stagingDirectory: string, directory: string): void {
  const backupDirectory = `${stagingDirectory}.old`
  if (fs.existsSync(directory)) fs.renameSync(directory, backupDirectory)
  try {
    fs.renameSync(stagingDirectory, directory)
  } catch (error) {
    if (fs.existsSync(backupDirectory)) fs.renameSync(backupDirectory, directory)
    throw error
  }
  fs.rmSync(backupDirectory, { recursive: true, force: true })
}
