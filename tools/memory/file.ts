// Reads and writes the memory file. The format is JSON Lines, and each update replaces the file atomically.
import { type FileHandle, mkdir, open, readdir, readFile, rename, rm, stat } from 'node:fs/promises'
import { basename, dirname, join } from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import {
  attempt,
  decodeText,
  explainInvalid,
  followLinks,
  MB,
  messageOf,
  parseExact,
  stringifyExact,
} from 'pipechat/kit'

export const MEMORY_FORMAT_VERSION = 1
const MAX_FILE_MEGABYTES = 16
const MAX_NOTES = 100_000
const LIMIT_DESCRIPTION = `the limit of ${MAX_FILE_MEGABYTES} MB and ${MAX_NOTES} notes`
const STALE_LOCK_MS = 3000

export interface Memory {
  version?: number
  id: string
  text: string
  updated?: string
}

/** Memories keyed by `id`, oldest first. */
export type MemoryMap = Map<string, Memory>

function ignoreMissingFile(error: NodeJS.ErrnoException): undefined {
  if (error.code !== 'ENOENT') throw error
}

export async function readMemories(file: string): Promise<MemoryMap> {
  const memories: MemoryMap = new Map()
  const stats = await stat(file).catch(ignoreMissingFile)
  if (!stats) return memories
  const createSizeError = (): Error =>
    new Error(`${file} exceeds ${LIMIT_DESCRIPTION}. Move some of its lines to another file.`)
  if (!stats.isFile()) throw new Error(`${file} is not a regular file.`)
  if (stats.size > MAX_FILE_MEGABYTES * MB) throw createSizeError()

  const { text, isExact, encoding } = decodeText(await readFile(file))
  let lineNumber = 0
  for (const [line] of text.matchAll(/[^\r\n]*(?:\r\n?|\n|$)/g)) {
    lineNumber++
    if (!line.trim()) continue
    if (memories.size === MAX_NOTES) throw createSizeError()
    try {
      if (!isExact && line.includes('\uFFFD')) throw new Error(explainInvalid('it', encoding).cause)
      const memory = parseMemory(line.trim())
      if (memories.has(memory.id)) throw new Error(`duplicate id "${memory.id}"`)
      memories.set(memory.id, memory)
    } catch (error) {
      const cause = messageOf(error)
      throw new Error(`${file}, line ${lineNumber}: ${cause}. Fix or delete that line. The file was not modified.`)
    }
  }
  return memories
}

function parseMemory(line: string): Memory {
  // The parser's error is discarded because it quotes part of `line`, which may include an unmaskable partial secret.
  const memory = attempt(() => parseExact(line)) as Partial<Memory> | null | undefined
  if (memory === undefined) throw new Error('invalid JSON')
  if (Number(memory?.version ?? MEMORY_FORMAT_VERSION) !== MEMORY_FORMAT_VERSION)
    throw new Error(`unsupported version ${Number(memory?.version)}, expected ${MEMORY_FORMAT_VERSION}`)
  // Type-check with `JSON.parse`, because `parseExact` represents a long number as a string.
  const { id, text } = JSON.parse(line) ?? {}
  if (typeof id !== 'string' || typeof text !== 'string') throw new Error('"id" and "text" must be strings')
  return memory as Memory
}

/**
 * The temporary file is also the lock: a process proceeds only if no other temporary file exists. One older than
 * `STALE_LOCK_MS` is deleted; if its owner is still running, the owner's rename fails and it retries.
 * A conventional lock is not used because a process suspended while holding it would block all others.
 */
export async function updateMemories(
  path: string,
  signal: AbortSignal,
  applyUpdate: (memories: MemoryMap) => string,
): Promise<string> {
  await mkdir(dirname(path), { recursive: true, mode: 0o700 })
  const file = followLinks(path)
  for (let attemptCount = 1; ; attemptCount++) {
    const temporaryPath = `${file}.draft-${crypto.randomUUID()}`
    const handle = await open(temporaryPath, 'wx', 0o600)
    try {
      if (await isOnlyTemporaryFile(temporaryPath, file)) {
        const memories = await readMemories(file)
        const result = applyUpdate(memories)
        await writeMemories(handle, memories)
        if (await rename(temporaryPath, file).then(() => true, ignoreMissingFile)) return result
      }
    } finally {
      await handle.close()
      await rm(temporaryPath, { force: true })
    }
    await sleep(Math.random() * Math.min(20 * attemptCount, 500), undefined, { signal })
  }
}

async function isOnlyTemporaryFile(temporaryPath: string, file: string): Promise<boolean> {
  for (const name of await readdir(dirname(file))) {
    if (!name.startsWith(`${basename(file)}.draft-`) || name === basename(temporaryPath)) continue
    const otherPath = join(dirname(file), name)
    const stats = await stat(otherPath).catch(ignoreMissingFile)
    if (stats && Math.abs(Date.now() - stats.mtimeMs) < STALE_LOCK_MS) return false
    await rm(otherPath, { force: true })
  }
  return true
}

async function writeMemories(handle: FileHandle, memories: MemoryMap): Promise<void> {
  const text = [...memories.values()].map((memory) => `${stringifyExact(memory)}\n`).join('')
  if (memories.size > MAX_NOTES || Buffer.byteLength(text) > MAX_FILE_MEGABYTES * MB) {
    throw new Error(
      `The memory file would exceed ${LIMIT_DESCRIPTION} and was not modified. Use forget to delete notes first.`,
    )
  }
  await handle.writeFile(text)
  await handle.sync()
}
