// Hugging Face Hub client: file metadata, range requests and resumable downloads.
import { createHash } from 'node:crypto'
import { createReadStream, createWriteStream, existsSync, renameSync, rmSync, statSync } from 'node:fs'
import type { IncomingMessage } from 'node:http'
import { basename, dirname } from 'node:path'
import { pipeline } from 'node:stream/promises'
import { Failure, messageOf } from '../../lib/errors.ts'
import { readOptionalFile } from '../../lib/files/read.ts'
import { createPrivateDirectory, writePrivate } from '../../lib/files/write.ts'
import { readStreamPrefix as startOfStream } from '../../lib/stream.ts'
import { sendHttpRequest } from '../http.ts'
import type { ProgressOptions } from './progress.ts'
import { createProgressReporter } from './progress.ts'

const MAX_REDIRECTS = 5
const IDLE_TIMEOUT_MS = 60_000
const UNAVAILABLE_STATUS_CODES = [401, 403, 404]

export interface HubFile {
  url: URL
  bytes: number
  /** SHA-256 for a large file, or the Git blob SHA-1 for a small one. */
  checksum?: string
  /** Changes whenever the file content changes. */
  version: string
}

/** The file does not exist on the Hub, or access is denied. */
export class HubFileUnavailableError extends Failure {
  readonly status: number

  constructor(url: URL, status: number) {
    super('provider', `${url.href} returned HTTP ${status}. Check the model name; a gated model requires HF_TOKEN.`)
    this.status = status
  }
}

export function buildHubUrl(repository: string, file: string): URL {
  const hubBaseUrl = (process.env.HF_ENDPOINT || 'https://huggingface.co').replace(/\/$/, '')
  return new URL(`${hubBaseUrl}/${repository}/resolve/main/${file}`)
}

interface HubResponse {
  response: IncomingMessage
  /** The checksum from the Hub's ETag. The storage backend's ETags use other formats. */
  checksum?: string
}

async function fetchFollowingRedirects(
  initialUrl: URL,
  method: string,
  signal: AbortSignal,
  range?: string,
): Promise<HubResponse> {
  const token = process.env.HF_TOKEN
  let hubEtag: string | undefined
  for (let url = initialUrl, redirectCount = 0; ; redirectCount++) {
    const isHub = url.origin === initialUrl.origin
    const headers = { range, authorization: token && isHub ? `Bearer ${token}` : undefined }
    const response = await sendHttpRequest(url.href, { method, headers, signal, idleTimeoutMs: IDLE_TIMEOUT_MS }).catch(
      (error) => {
        throw new Failure('provider', `Could not reach ${url.origin}: ${messageOf(error)}. Check the network.`)
      },
    )
    const { location, etag, 'x-linked-etag': linkedEtag } = response.headers
    const status = response.statusCode ?? 0
    if (isHub) hubEtag ??= (linkedEtag as string | undefined) ?? (location ? undefined : etag)
    if (status < 300) return { response, checksum: /\b([0-9a-f]{64}|[0-9a-f]{40})\b/.exec(hubEtag ?? '')?.[1] }
    response.resume()
    if (UNAVAILABLE_STATUS_CODES.includes(status)) throw new HubFileUnavailableError(initialUrl, status)
    if (!location || redirectCount === MAX_REDIRECTS) {
      throw new Failure('provider', `${initialUrl.href} returned HTTP ${status}. Try again later.`)
    }
    url = new URL(location, url)
  }
}

export async function fetchFileMetadata(url: URL, signal: AbortSignal): Promise<HubFile> {
  const { response, checksum } = await fetchFollowingRedirects(url, 'HEAD', signal)
  response.resume()
  const bytes = Number(response.headers['content-length'])
  if (Number.isNaN(bytes))
    throw new Failure('provider', `${url.href} returned no Content-Length header. Check HF_ENDPOINT.`)
  return { url, bytes, checksum, version: `${checksum ?? response.headers.etag} ${bytes}` }
}

export async function fetchFilePrefix({ url }: HubFile, length: number, signal: AbortSignal): Promise<Buffer> {
  const { response } = await fetchFollowingRedirects(url, 'GET', signal, `bytes=0-${length - 1}`)
  // A server that ignores the Range header sends the entire file.
  return (await startOfStream(response, length)).bytes
}

/** Returns the SHA-256 of the file at `path` or, with `asGitBlob`, its Git object ID. */
export async function computeFileChecksum(path: string, options: ProgressOptions, asGitBlob = false): Promise<string> {
  const { size } = statSync(path)
  const hash = asGitBlob ? createHash('sha1').update(`blob ${size}\0`) : createHash('sha256')
  const reportProgress = createProgressReporter('Checking', size, 'MB', options)
  const file = createReadStream(path, { highWaterMark: 2 ** 20, signal: options.signal })
  for await (const chunk of file) {
    hash.update(chunk)
    reportProgress(file.bytesRead)
  }
  return hash.digest('hex')
}

/** Resumes the download at `partialPath` if `file.version` is unchanged, and otherwise restarts it. */
async function resumeDownload(file: HubFile, partialPath: string, options: ProgressOptions): Promise<void> {
  const versionFile = `${partialPath}.version`
  const isSameVersion = readOptionalFile(versionFile) === file.version
  const existingBytes = isSameVersion ? (statSync(partialPath, { throwIfNoEntry: false })?.size ?? 0) : 0
  if (existingBytes > 0 && existingBytes >= file.bytes) return
  if (!isSameVersion) rmSync(partialPath, { force: true })
  writePrivate(versionFile, file.version)

  const { response } = await fetchFollowingRedirects(
    file.url,
    'GET',
    options.signal,
    existingBytes ? `bytes=${existingBytes}-` : undefined,
  )
  const reportProgress = createProgressReporter('Downloading', file.bytes, 'MB', options)
  let receivedBytes = response.statusCode === 206 ? existingBytes : 0
  const target = createWriteStream(partialPath, { flags: receivedBytes ? 'a' : 'w', highWaterMark: 2 ** 20 })
  response.on('data', (chunk: Buffer) => {
    receivedBytes += chunk.length
    reportProgress(receivedBytes)
  })
  await pipeline(response, target).catch((error) => {
    throw new Failure('provider', `Could not download ${file.url.href}: ${messageOf(error)}. The next run resumes.`)
  })
}

async function verifyDownload({ bytes, checksum }: HubFile, path: string, options: ProgressOptions): Promise<boolean> {
  if (statSync(path).size !== bytes) return false
  return !checksum || checksum === (await computeFileChecksum(path, options, checksum.length === 40))
}

/** Creates `path` only after the download is verified. A corrupt download is retried once. */
export async function downloadHubFile(file: HubFile, path: string, options: ProgressOptions): Promise<void> {
  if (existsSync(path) && (await verifyDownload(file, path, options))) return
  const partialPath = `${path}.partial`
  createPrivateDirectory(dirname(path))
  for (const isLastAttempt of [false, true]) {
    await resumeDownload(file, partialPath, options)
    if (await verifyDownload(file, partialPath, options)) break
    rmSync(partialPath)
    if (isLastAttempt)
      throw new Failure(
        'provider',
        `${file.url.href} failed size or checksum verification twice. Check any proxy or mirror.`,
      )
    options.onNotice?.(`${basename(path)} does not match the Hub's checksum. Downloading it again.`)
  }
  renameSync(partialPath, path)
  rmSync(`${partialPath}.version`)
}
