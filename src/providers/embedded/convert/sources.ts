// Reads a model's source files from a local directory or a Hub repository.
import { createReadStream, existsSync, rmSync, statSync } from 'node:fs'
import { join } from 'node:path'
import { buffer } from 'node:stream/consumers'
import { createUsageError } from '../../../lib/errors.ts'
import { listDirectory, readOptionalFile, stamp } from '../../../lib/files/read.ts'
import { buildHubUrl, downloadHubFile, fetchFileMetadata, fetchFilePrefix, HubFileUnavailableError } from '../hub.ts'
import type { ProgressOptions } from '../progress.ts'
import { formatDecimalBytes } from '../progress.ts'

const MAX_TEXT_MB = 64

export interface WeightsFile {
  bytes: number
  /** Changes whenever the file content changes. */
  version: string
  readPrefix(length: number): Promise<Buffer>
  /** Calls `callback` with the path of a complete local copy. A downloaded copy is deleted after it succeeds. */
  withLocalFile(callback: (path: string) => Promise<void>): Promise<void>
}

/** Both methods resolve to `undefined` if the file does not exist. */
export interface ModelSource {
  name: string
  isRemote: boolean
  readText(file: string): Promise<string | undefined>
  openWeights(file: string): Promise<WeightsFile | undefined>
}

/** Returns a fingerprint that changes when the model in `directory` is retrained or saved again. */
export const getDirectoryVersion = (directory: string): string =>
  listDirectory(directory)
    .filter((name) => /\.(safetensors|json|jinja)$/.test(name))
    .map((name) => stamp(join(directory, name)))
    .join()

export const createDirectorySource = (directory: string): ModelSource => ({
  name: directory,
  isRemote: false,
  readText: async (file) => readOptionalFile(join(directory, file), MAX_TEXT_MB),
  async openWeights(file) {
    const path = join(directory, file)
    if (!existsSync(path)) return undefined
    return {
      bytes: statSync(path).size,
      version: stamp(path),
      readPrefix: (length) => buffer(createReadStream(path, { end: length - 1 })),
      withLocalFile: (callback) => callback(path),
    }
  },
})

export function createHubSource(repository: string, downloadDirectory: string, options: ProgressOptions): ModelSource {
  const findFile = (file: string): Promise<Awaited<ReturnType<typeof fetchFileMetadata>> | undefined> =>
    fetchFileMetadata(buildHubUrl(repository, file), options.signal).catch((error) => {
      // Every model has a config.json, so a 404 for that file means that the repository name is wrong.
      if (error instanceof HubFileUnavailableError && error.status === 404 && file !== 'config.json') return undefined
      throw error
    })

  return {
    name: `hf://${repository}`,
    isRemote: true,
    async readText(name) {
      const file = await findFile(name)
      if (!file) return undefined
      if (file.bytes > MAX_TEXT_MB * 2 ** 20) {
        throw createUsageError(
          `${file.url.href} is ${formatDecimalBytes(file.bytes)}, which exceeds the ${MAX_TEXT_MB} MB limit for metadata files.`,
        )
      }
      await downloadHubFile(file, join(downloadDirectory, name), options)
      return readOptionalFile(join(downloadDirectory, name), MAX_TEXT_MB)
    },
    async openWeights(name) {
      const file = await findFile(name)
      if (!file) return undefined
      const path = join(downloadDirectory, name)
      return {
        bytes: file.bytes,
        version: file.version,
        readPrefix: (length) => fetchFilePrefix(file, length, options.signal),
        async withLocalFile(callback) {
          await downloadHubFile(file, path, options)
          await callback(path)
          rmSync(path)
        },
      }
    },
  }
}
