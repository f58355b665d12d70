// Lets worker threads read the files of a large search, and drops those that cannot match.
import type { Place } from '../../lib/files/paths.ts'
import { type CreateTask, MIN_PREFETCH_FILE_COUNT, type Prefetch, startPrefetch } from '../../lib/files/prefetch.ts'
import { READ_FLAGS } from '../../lib/files/read.ts'
import { MB } from '../../lib/size.ts'
import { SIGNATURE_FIRST_BYTES } from '../../lib/text/media.ts'
import { createLocalDiskPredicate } from './opener.ts'

/** The main thread claims this many files at a time, which leaves the rest of a batch to the workers. */
const CLAIMED_FILE_COUNT = 64

interface TaskOptions {
  prefilter: RegExp
  flags: number
  maxBytes: number
  signatureBytes: number[]
}

/** Has a result only for a file that is entirely valid UTF-8 text without a match. Any other file may need a note. */
const createExclusionTask: CreateTask<TaskOptions> = ({ prefilter, flags, maxBytes, signatureBytes }) => {
  const fs = process.getBuiltinModule('node:fs')
  const { isUtf8 } = process.getBuiltinModule('node:buffer')
  const buffer = Buffer.allocUnsafe(maxBytes)
  return (path) => {
    const fd = fs.openSync(path, flags)
    try {
      const bytes = buffer.subarray(0, fs.readSync(fd, buffer, 0, maxBytes, 0))
      if (bytes.length === maxBytes || signatureBytes.includes(bytes[0] ?? 0)) return undefined
      return bytes.includes(0) || !isUtf8(bytes) || prefilter.test(bytes.toString()) ? undefined : []
    } finally {
      fs.closeSync(fd)
    }
  }
}

interface PendingBatch {
  files: Place[]
  prefetch: Prefetch
}

function* takeCandidates({ files, prefetch }: PendingBatch): Generator<Place[]> {
  const candidates = files.values().filter((_, index) => !prefetch.takeResult(index))
  let claimedFiles: Place[] = []
  for (const file of candidates) {
    if (claimedFiles.push(file) < CLAIMED_FILE_COUNT) continue
    yield claimedFiles
    claimedFiles = []
  }
  if (claimedFiles.length > 0) yield claimedFiles
}

/** Yields the files of `batches` in order, without some of those that do not match `prefilter`. */
export async function* excludeNonMatchingFiles(
  batches: AsyncIterable<Place[]>,
  prefilter: RegExp,
): AsyncGenerator<Place[]> {
  const options = { prefilter, flags: READ_FLAGS, maxBytes: MB, signatureBytes: SIGNATURE_FIRST_BYTES }
  const isLocal = createLocalDiskPredicate()
  let fileCount = 0
  let pendingBatch: PendingBatch | undefined
  for await (const files of batches) {
    fileCount += files.length
    if (fileCount < MIN_PREFETCH_FILE_COUNT) {
      yield files
      continue
    }
    // The task takes a short read for the end of the file, so it gets only local files.
    const paths = files.map(({ real }) => (isLocal(real) ? real : ''))
    // The workers stay one batch ahead, so that they are busy while this thread lists directories.
    const previousBatch = pendingBatch
    pendingBatch = { files, prefetch: startPrefetch(paths, createExclusionTask, options) }
    if (previousBatch) yield* takeCandidates(previousBatch)
  }
  if (pendingBatch) yield* takeCandidates(pendingBatch)
}
