// Resolves a model name to a GGUF file: a local file, a Hub download, or a conversion from safetensors.
import { closeSync, existsSync, openSync, readSync, rmSync, statSync } from 'node:fs'
import { basename, dirname, join } from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import { createUsageError, messageOf } from '../../lib/errors.ts'
import { paths } from '../../lib/files/app-paths.ts'
import { acquireLock, getLockOwner } from '../../lib/files/lock.ts'
import { readOptionalFile } from '../../lib/files/read.ts'
import { writePrivate } from '../../lib/files/write.ts'
import { isObject, tryParseJson } from '../../lib/json/json.ts'
import { convertToGguf } from './convert/convert.ts'
import { createDirectorySource, createHubSource, getDirectoryVersion } from './convert/sources.ts'
import { buildHubUrl, computeFileChecksum, downloadHubFile, fetchFileMetadata, HubFileUnavailableError } from './hub.ts'
import type { ProgressOptions } from './progress.ts'
import { checkDiskSpace, formatDecimalBytes } from './progress.ts'

const HUB_URL_PREFIX = 'hf://'
const CONVERTED_FILE_NAME = 'converted-Q8_0.gguf'

/** GGUF files published by the llama.cpp maintainers, which avoid a larger download and the conversion. */
const PREBUILT_GGUF_FILES: Record<string, string> = {
  'HuggingFaceTB/SmolLM3-3B': 'ggml-org/SmolLM3-3B-GGUF/SmolLM3-Q4_K_M.gguf',
}

/** A sidecar file that records the checksum and, in `written`, the size and mtime of a complete cached file. */
interface DownloadManifest {
  checksum: string
  written: string
  /** The version of the source directory, if the file was converted from one. */
  source?: string
}

const getCachePath = (name: string): string => join(paths.cache, 'weights', name)

function getFileFingerprint(path: string): string {
  const { size, mtimeMs } = statSync(path)
  return `${size} ${mtimeMs}`
}

async function writeManifest(
  path: string,
  options: ProgressOptions,
  manifestFields: Partial<DownloadManifest> = {},
): Promise<void> {
  const checksum = manifestFields.checksum ?? (await computeFileChecksum(path, options))
  writePrivate(`${path}.json`, JSON.stringify({ ...manifestFields, checksum, written: getFileFingerprint(path) }))
}

/** Returns whether the file at `path` is usable. Deletes it if it is corrupt or `sourceVersion` has changed. */
async function validateCachedFile(path: string, options: ProgressOptions, sourceVersion?: string): Promise<boolean> {
  if (!existsSync(path)) return false
  const manifest = tryParseJson(readOptionalFile(`${path}.json`) ?? '') as DownloadManifest | undefined
  // Only a complete file is renamed to `path`, and downloads from earlier releases have no manifest.
  if (!isObject(manifest) && sourceVersion === undefined) return true
  if (manifest && manifest.source === sourceVersion) {
    if (manifest.written === getFileFingerprint(path)) return true
    if (manifest.checksum === (await computeFileChecksum(path, options))) {
      await writeManifest(path, options, manifest)
      return true
    }
    options.onNotice?.(`${path} is corrupt (checksum mismatch). Recreating it.`)
  }
  rmSync(path)
  return false
}

/** Both processes in `chat … | chat …` may need the same file. The second waits for the lock and reuses the file. */
async function ensureCachedFile(
  path: string,
  options: ProgressOptions,
  createFile: () => Promise<string | undefined>,
  sourceVersion?: string,
): Promise<string> {
  if (await validateCachedFile(path, options, sourceVersion)) return path
  const lockName = `weights-${basename(dirname(path)).slice(0, 100)}`
  while (getLockOwner(lockName)) {
    options.onProgress?.(`Waiting for process ${getLockOwner(lockName)}, which is downloading or converting this model`)
    await sleep(500, undefined, { signal: options.signal })
  }
  const releaseLock = await acquireLock(lockName, `The download of ${path}`)
  try {
    if (!(await validateCachedFile(path, options, sourceVersion)))
      await writeManifest(path, options, { checksum: await createFile(), source: sourceVersion })
    return path
  } finally {
    releaseLock()
  }
}

function resolveHubFile(name: string, options: ProgressOptions): Promise<string> {
  const path = getCachePath(name)
  const [owner, repository, ...pathSegments] = name.split('/')
  return ensureCachedFile(path, options, async () => {
    const file = await fetchFileMetadata(buildHubUrl(`${owner}/${repository}`, pathSegments.join('/')), options.signal)
    const existingBytes = statSync(`${path}.partial`, { throwIfNoEntry: false })?.size ?? 0
    options.onNotice?.(`Downloading ${name} (${formatDecimalBytes(file.bytes)}) into ${dirname(path)}, once.`)
    checkDiskSpace(dirname(path), file.bytes - existingBytes, name)
    await downloadHubFile(file, path, options)
    return file.checksum?.length === 64 ? file.checksum : undefined
  })
}

async function resolveHubRepository(repository: string, options: ProgressOptions): Promise<string> {
  const path = getCachePath(`${repository}/${CONVERTED_FILE_NAME}`)
  const prebuiltFile = PREBUILT_GGUF_FILES[repository]
  if (prebuiltFile && !(await validateCachedFile(path, options))) {
    try {
      return await resolveHubFile(prebuiltFile, options)
    } catch (error) {
      if (!(error instanceof HubFileUnavailableError)) throw error
      options.onNotice?.(
        `${prebuiltFile} is unavailable on the Hub (HTTP ${error.status}). Using the original weights.`,
      )
    }
  }
  return ensureCachedFile(path, options, () =>
    convertToGguf(createHubSource(repository, `${path}.work`, options), path, options),
  )
}

function resolveLocalDirectory(directory: string, options: ProgressOptions): Promise<string> {
  const path = getCachePath(`_folders${directory}/${CONVERTED_FILE_NAME}`)
  return ensureCachedFile(
    path,
    options,
    () => convertToGguf(createDirectorySource(directory), path, options),
    getDirectoryVersion(directory),
  )
}

function validateGgufFile(path: string): string {
  const magic = Buffer.alloc(4)
  try {
    const file = openSync(path, 'r')
    readSync(file, magic)
    closeSync(file)
  } catch (error) {
    throw createUsageError(`Cannot read the model ${path}: ${messageOf(error)}`)
  }
  if (magic.toString() === 'GGUF') return path
  throw createUsageError(
    `${path} is not a GGUF file. Expected a .gguf file, or a directory that contains a model's safetensors.`,
  )
}

export async function resolveModelFile(model: string, options: ProgressOptions): Promise<string> {
  if (!model.startsWith(HUB_URL_PREFIX)) {
    const isDirectory = statSync(model, { throwIfNoEntry: false })?.isDirectory()
    return isDirectory ? resolveLocalDirectory(model, options) : validateGgufFile(model)
  }
  const name = model.slice(HUB_URL_PREFIX.length).replace(/\/$/, '')
  const parts = name.split('/')
  const isWellFormed = parts.every((part) => /^\w[\w.+-]*$/.test(part))
  if (isWellFormed && parts.length === 2) return validateGgufFile(await resolveHubRepository(name, options))
  if (isWellFormed && parts.length > 2 && name.endsWith('.gguf'))
    return validateGgufFile(await resolveHubFile(name, options))
  throw createUsageError(
    `Invalid Hugging Face model "${model}". Expected hf://OWNER/REPO or hf://OWNER/REPO/FILE.gguf.`,
  )
}
