// Reads a non-blocking FIFO, and closes it at EOF. It polls because Bun's `Socket` accepts a FIFO descriptor but never
// reads from it.
import { closeSync, readSync } from 'node:fs'
import { Readable } from 'node:stream'
import { attempt } from '../errors.ts'

/** Duration after the last chunk during which the FIFO is polled without delay. */
const BUSY_POLL_MS = 1
const MAX_POLL_INTERVAL_MS = 50
const readBuffer = Buffer.allocUnsafe(65_536)

/** Returns the available bytes: an empty buffer at EOF, or `undefined` if the read would block. */
export function readAvailableBytes(fd: number): Buffer | undefined {
  const bytesRead = attempt(() => readSync(fd, readBuffer))
  return bytesRead === undefined ? undefined : Buffer.from(readBuffer.subarray(0, bytesRead))
}

/** The poll interval grows with the idle time of the FIFO. */
export class FifoReader extends Readable {
  private readonly fd: number
  /** Initialized in the past, so that busy polling starts only after the first chunk. */
  private lastDataTime = performance.now() - BUSY_POLL_MS
  private hasRef = true

  constructor(fd: number) {
    super()
    this.fd = fd
  }

  override _read(): void {
    const idleMs = performance.now() - this.lastDataTime
    const pollFifo = (): void => this.poll()
    const pollHandle =
      idleMs < BUSY_POLL_MS ? setImmediate(pollFifo) : setTimeout(pollFifo, Math.min(idleMs / 4, MAX_POLL_INTERVAL_MS))
    if (!this.hasRef) pollHandle.unref()
  }

  private poll(): void {
    if (this.destroyed) return
    const chunk = readAvailableBytes(this.fd)
    if (chunk) {
      this.lastDataTime = performance.now()
      this.push(chunk.length > 0 ? chunk : null)
    } else this._read()
  }

  override _destroy(error: Error | null, callback: (error: Error | null) => void): void {
    closeSync(this.fd)
    callback(error)
  }

  unref(): void {
    this.hasRef = false
  }
}
