// Opens an approved file, and records which ranges the model reads.
import { closeSync, readlinkSync } from 'node:fs'
import type { Context } from '../../api/context.ts'
import { attempt } from '../../lib/errors.ts'
import { notFound } from '../../lib/files/confusable-paths.ts'
import { assertRealPathUnchanged, type Place } from '../../lib/files/paths.ts'
import { readAt, statFile } from '../../lib/files/read.ts'
import { SAMPLE_BYTES } from '../../lib/text/media.ts'
import { OpenFile, openForReading } from '../files/open-file.ts'
import { computeFileVersion, recordPageRead } from './read-state.ts'

interface FileReadHandle {
  file: OpenFile
  size: number
  /** Records that the model receives the range from `start` to `end`. `write` rejects overwriting unread content. */
  markSeen(page: { start: number; end: number; isLast: boolean }): void
}

/** Throws a model-facing error if the path is missing, is not a regular file, or resolves to another target now. */
export async function withFile<Result>(
  resolvedPath: Place,
  context: Context,
  callback: (handle: FileReadHandle) => Result | Promise<Result>,
): Promise<Result> {
  assertRealPathUnchanged(resolvedPath)
  const stats = statFile(resolvedPath)
  if (!stats) throw notFound(resolvedPath, context.workspace)
  using cleanup = new DisposableStack()
  const fd = cleanup.adopt(openForReading(resolvedPath.real), closeSync)
  // A running command may have replaced a path component with a symlink between the check and `open`.
  const openedPath = attempt(() => readlinkSync(`/proc/self/fd/${fd}`)) ?? resolvedPath.real
  if (!openedPath.toLowerCase().startsWith(resolvedPath.real.toLowerCase())) {
    throw new Error(`${resolvedPath.name} changed after it was approved. Try again.`)
  }
  const file = new OpenFile(fd, readAt(fd, Buffer.allocUnsafe(SAMPLE_BYTES), 0), context.mask)
  // Computed before the text is read, so that a concurrent modification marks the file as stale.
  const version = computeFileVersion(stats, () => file.read(Buffer.allocUnsafe(stats.size), 0))
  const markSeen: FileReadHandle['markSeen'] = (page) =>
    recordPageRead(resolvedPath.real, version, { ...page, start: page.start - file.textStart }, context)
  return await callback({ file, size: stats.size, markSeen })
}
