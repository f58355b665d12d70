// The input stream of the controlling terminal.

import { constants, openSync } from 'node:fs'
import { ReadStream } from 'node:tty'
import { readAvailableBytes } from '../process/fifo-reader.ts'
import { isExecutable } from './runtime.ts'

const POLL_INTERVAL_MS = { typing: 8, idle: 32 }
const IDLE_THRESHOLD_MS = 2000

export function openTtyInput(): ReadStream {
  if (!isExecutable) return new ReadStream(openSync('/dev/tty', 'r'))
  // Bun's blocking read runs in a thread that cannot be cancelled, and would consume an external editor's first key.
  const fd = openSync('/dev/tty', constants.O_RDONLY | constants.O_NONBLOCK)
  const input = new ReadStream(fd)
  let lastKeyTime = Date.now()

  function pollInput(): void {
    const chunk = input.isPaused() ? undefined : readAvailableBytes(fd)
    if (chunk) {
      lastKeyTime = Date.now()
      input.push(chunk.length > 0 ? chunk : null)
    } else
      setTimeout(
        pollInput,
        Date.now() - lastKeyTime < IDLE_THRESHOLD_MS ? POLL_INTERVAL_MS.typing : POLL_INTERVAL_MS.idle,
      )
  }

  input._read = () => void setImmediate(pollInput)
  return input
}
