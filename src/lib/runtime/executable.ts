// Runs first in the single executable, and patches the user-visible differences between Bun and Node.
import '../files/app-paths.ts'
import { constants, readFileSync } from 'node:fs'
import { attempt } from '../errors.ts'

// Libraries spawn `process.execPath` to run a script. This executable would parse the script path as a prompt.
process.execPath = 'node'

interface StreamWithHandle {
  _handle?: { setBlocking?(isBlocking: boolean): void }
}

/** Only Linux reports the mode. Checking it is faster than creating a stream that the run did not use. */
function mayBeNonBlocking(descriptor: number): boolean {
  const octalFlags = attempt(() => readFileSync(`/proc/self/fdinfo/${descriptor}`, 'latin1'))?.split('flags:')[1]
  return octalFlags === undefined || (Number.parseInt(octalFlags, 8) & constants.O_NONBLOCK) !== 0
}

// Bun leaves a pipe in non-blocking mode, so the next process that writes to it could lose output.
process.on('exit', () => {
  if (!mayBeNonBlocking(1) && !mayBeNonBlocking(2)) return
  for (const stream of [process.stdout, process.stderr]) (stream as StreamWithHandle)._handle?.setBlocking?.(true)
})
