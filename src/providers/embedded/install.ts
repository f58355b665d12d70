// Installs the inference library on first use, which keeps the default installation small.

import { existsSync, mkdtempDisposableSync, renameSync } from 'node:fs'
import { createRequire } from 'node:module'
import { delimiter, join } from 'node:path'
import { createUsageError, Failure, messageOf } from '../../lib/errors.ts'
import { paths } from '../../lib/files/app-paths.ts'
import { createPrivateDirectory, writePrivate } from '../../lib/files/write.ts'
import type { ProgressOptions } from './progress.ts'

export const LLAMA_LIBRARY_VERSION = '3.22.3'
const BINARY_PACKAGES: Record<string, string> = {
  'linux-x64': 'linux-x64',
  'linux-arm64': 'linux-arm64',
  'darwin-x64': 'mac-x64',
  'darwin-arm64': 'mac-arm64-metal',
}

const platform = `${process.platform}-${process.arch}`
const binaryPackage = BINARY_PACKAGES[platform] ?? ''

async function installLibrary(directory: string, { signal, onNotice, onProgress }: ProgressOptions): Promise<void> {
  onNotice?.(`Installing node-llama-cpp ${LLAMA_LIBRARY_VERSION} (83 MB) into ${paths.cache}, once.`)
  onProgress?.('Installing')
  createPrivateDirectory(paths.cache)
  using temporaryDirectory = mkdtempDisposableSync(`${directory}.`)
  const installDirectory = temporaryDirectory.path
  try {
    const { execa } = await import('execa')
    const packages = [
      `node-llama-cpp@${LLAMA_LIBRARY_VERSION}`,
      `@node-llama-cpp/${binaryPackage}@${LLAMA_LIBRARY_VERSION}`,
    ]
    const flags = [
      '--global=false',
      '--prefix',
      installDirectory,
      '--ignore-scripts',
      '--omit=optional',
      '--no-audit',
      '--no-fund',
    ]
    await execa('npm', ['install', ...flags, ...packages], {
      cwd: installDirectory,
      cancelSignal: signal,
      stdin: 'ignore',
    })
    if (!existsSync(directory)) renameSync(installDirectory, directory)
  } catch (error) {
    throw new Failure('provider', `Could not install node-llama-cpp. Check npm and the network. ${messageOf(error)}`)
  }
}

const libraryDirectory = join(paths.cache, `node-llama-cpp-${LLAMA_LIBRARY_VERSION}`)

const isOnPath = (program: string): boolean =>
  (process.env.PATH ?? '').split(delimiter).some((directory) => existsSync(join(directory, program)))

/** Throws if the library cannot be installed or run. Call it before downloading gigabytes of weights. */
export function assertLibraryInstallable(): void {
  if (!binaryPackage)
    throw createUsageError(`The embedded model does not support ${platform}. Use a server such as Ollama.`)
  if (existsSync(libraryDirectory) || isOnPath('npm')) return
  throw createUsageError(
    `The embedded model requires npm to install its inference library. Install npm, copy ${libraryDirectory} from a ` +
      'machine with the same OS and architecture, or use a server such as Ollama.',
  )
}

export interface LibraryInstallation {
  /** Imports a module by its path in the library's `dist` directory. */
  importModule(path: string): Promise<unknown>
  /** Contains the native addon and the llama.cpp libraries. */
  binaryDirectory: string
}

export async function ensureLibraryInstalled(options: ProgressOptions): Promise<LibraryInstallation> {
  if (!existsSync(libraryDirectory)) await installLibrary(libraryDirectory, options)
  // The library consists of ES modules, and dynamic `import()` is unavailable in this bundle.
  const importerPath = join(libraryDirectory, 'import.cjs')
  if (!existsSync(importerPath))
    writePrivate(importerPath, "module.exports = (path) => import('./node_modules/node-llama-cpp/dist/' + path)\n")
  return {
    importModule: createRequire(__filename)(importerPath),
    binaryDirectory: join(libraryDirectory, 'node_modules/@node-llama-cpp', binaryPackage, 'bins', binaryPackage),
  }
}
