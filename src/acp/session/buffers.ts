// Detects unsaved changes in the editor. Files are written only on disk, where /undo and commands see them, and never
// with `fs/write_text_file`, which replaces the buffer whether or not it is saved.
import { readFile, stat } from 'node:fs/promises'
import { setTimeout as sleep } from 'node:timers/promises'
import type * as acp from '@agentclientprotocol/sdk'
import type { Client } from './client.ts'

/** An editor reloads a saved buffer shortly after the file changes, so a difference is checked again. */
const RECHECK_DELAYS_MS = [100, 300, 600]
/** The comparison makes the editor load the whole file, of which a tool may read only a part. */
const MAX_COMPARED_BYTES = 1024 * 1024

const normalizeText = (text: string): string =>
  text
    .replace(/^\ufeff/, '')
    .replace(/\r\n?/g, '\n')
    .replace(/\n$/, '')

const stripNonAscii = (text: string): string => text.replace(/[^\0-\x7f]/g, '')

/** Ignores what an editor normalizes when it loads a file: the encoding, a BOM, line endings and a final newline. */
export function matchesFile(bufferText: string, fileBytes: Buffer): boolean {
  const encoding = { fffe: 'utf-16le', feff: 'utf-16be' }[fileBytes.toString('hex', 0, 2)]
  const fileText = normalizeText(new TextDecoder(encoding).decode(fileBytes))
  const editorText = normalizeText(bufferText)
  // The encoding of a file with invalid bytes is unknown, so only its ASCII characters can be compared.
  return fileText.includes('\ufffd') ? stripNonAscii(fileText) === stripNonAscii(editorText) : fileText === editorText
}

async function isBufferSaved(client: Client, path: string, signal: AbortSignal): Promise<boolean> {
  // The client returns an error for a file that it cannot open, which then has no buffer.
  const response = await client
    .request<acp.ReadTextFileResponse>('fs/read_text_file', { path: client.toEditorPath(path) }, signal)
    .catch(() => signal.throwIfAborted())
  if (typeof response?.content !== 'string') return true
  return matchesFile(response.content, await readFile(path).catch(() => Buffer.alloc(0)))
}

async function hasUnsavedBuffer(client: Client, path: string, signal: AbortSignal): Promise<boolean> {
  if (!client.description.capabilities?.fs?.readTextFile || (await isBufferSaved(client, path, signal))) return false
  for (const delayMs of RECHECK_DELAYS_MS) {
    await sleep(delayMs, undefined, { signal })
    if (await isBufferSaved(client, path, signal)) return false
  }
  return true
}

/** Returns a warning if a read of `path` misses unsaved changes. Only small text files are compared. */
export async function getUnsavedReadWarning(
  client: Client,
  path: string,
  signal: AbortSignal,
): Promise<string | undefined> {
  if (!client.description.capabilities?.fs?.readTextFile) return undefined
  const stats = await stat(path).catch(() => undefined)
  if (!stats?.isFile() || stats.size > MAX_COMPARED_BYTES) return undefined
  const bytes = await readFile(path).catch(() => undefined)
  if (!bytes || bytes.includes(0) || !(await hasUnsavedBuffer(client, path, signal))) return undefined
  return `${path} has unsaved changes in the editor. The model reads the saved file.`
}

export async function assertBufferSaved(client: Client, path: string, signal: AbortSignal): Promise<void> {
  if (!(await hasUnsavedBuffer(client, path, signal))) return
  throw new Error(
    `${path} has unsaved changes in the editor, so it was not written. Do not change it in another way. ` +
      'Ask the user to save it, then read it again.',
  )
}
