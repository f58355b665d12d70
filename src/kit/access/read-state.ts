// Tracks the version and range of each file that the model has read, so that `write` never overwrites unread content.
import type { Stats } from 'node:fs'
import type { Context } from '../../api/context.ts'

const MAX_CHECKSUM_INPUT_BYTES = 256 * 1024

export interface FileReadState {
  version: string
  /** The offset of the first unread byte, or `undefined` if the whole file was read. */
  unreadFrom?: number
}

/** Uses a content checksum, so that `touch` does not change the version. A large file uses its timestamps instead. */
export function computeFileVersion({ size, mtimeMs, ctimeMs }: Stats, readContent: () => Buffer): string {
  if (size > MAX_CHECKSUM_INPUT_BYTES) return `${size}:${mtimeMs}:${ctimeMs}`
  return `${size}:${process.getBuiltinModule('node:zlib').crc32(readContent())}`
}

export function getReadState(path: string, context: Context): FileReadState | undefined {
  const [version, unreadFrom] = context.seen(path)?.split(' ') ?? []
  return version ? { version, unreadFrom: unreadFrom ? Number(unreadFrom) : undefined } : undefined
}

export function setReadState(path: string, { version, unreadFrom }: FileReadState, context: Context): void {
  context.markSeen(path, unreadFrom === undefined ? version : `${version} ${unreadFrom}`)
}

/** Extends the read range with `page`. Only a contiguous range from the start of the file is tracked. */
export function recordPageRead(
  path: string,
  version: string,
  page: { start: number; end: number; isLast: boolean },
  context: Context,
): void {
  const previousState = getReadState(path, context)
  let unreadFrom = previousState?.version === version ? previousState.unreadFrom : 0
  if (unreadFrom !== undefined && page.start <= unreadFrom) {
    unreadFrom = page.isLast ? undefined : Math.max(unreadFrom, page.end)
  }
  setReadState(path, { version, unreadFrom }, context)
}
