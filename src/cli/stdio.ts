// Writes to stdout and stderr. Creating either stream costs a tenth of a short run, so short output bypasses them.
import { closeSync, constants, fstatSync, openSync, writeSync } from 'node:fs'
import { attempt, getErrorCode } from '../lib/errors.ts'

/** Small enough for a socket's buffer, so that a slow reader does not block the event loop. */
const MAX_DIRECT_BYTES = 8192
const availableBytes = { 1: MAX_DIRECT_BYTES, 2: MAX_DIRECT_BYTES }
const pendingStderrWrites = new Set<Promise<void>>()

/**
 * Returns the number of bytes written. Another process may have filled a pipe, and a blocked write would delay signal
 * handlers, so a pipe is reopened in non-blocking mode. That requires /proc: without it, nothing is written.
 */
function writeWithoutBlocking(descriptor: number, bytes: Buffer): number {
  if (!fstatSync(descriptor).isFIFO()) return writeSync(descriptor, bytes)
  const pipe = attempt(() => openSync(`/proc/self/fd/${descriptor}`, constants.O_WRONLY | constants.O_NONBLOCK))
  if (pipe === undefined) return 0
  try {
    return writeSync(pipe, bytes)
  } finally {
    closeSync(pipe)
  }
}

/** Returns the part of `data` that must go to the descriptor's stream, if any. All later data then goes there too. */
export function writeDirectly(descriptor: 1 | 2, data: string | Buffer): string | Buffer | undefined {
  availableBytes[descriptor] -= Buffer.byteLength(data)
  if (availableBytes[descriptor] < 0) return data
  const bytes = Buffer.from(data)
  let writtenCount = 0
  try {
    writtenCount = writeWithoutBlocking(descriptor, bytes)
  } catch (error) {
    if (getErrorCode(error) !== 'EAGAIN') throw error
  }
  if (writtenCount === bytes.length) return undefined
  availableBytes[descriptor] = -1
  return bytes.subarray(writtenCount)
}

/** Ignores write errors, because no stream remains on which to report them. */
export function writeStderr(text: string): void {
  try {
    const remainder = writeDirectly(2, text)
    if (remainder === undefined) return
    if (process.stderr.listenerCount('error') === 0) process.stderr.on('error', () => {})
    const { promise, resolve } = Promise.withResolvers<void>()
    process.stderr.write(remainder, () => resolve())
    pendingStderrWrites.add(promise)
    void promise.then(() => pendingStderrWrites.delete(promise))
  } catch {}
}

export const waitForStderrDrain = (): Promise<unknown> => Promise.all(pendingStderrWrites)
