// A single pipe for a command's stdout and stderr, which preserves their order. Node's stdio pipes are sockets, on
// which `> /dev/stderr` fails on Linux, so Linux uses a FIFO. macOS reports a FIFO as readable only after the write
// returns, so a write of over 8 KB would deadlock; macOS uses the socket.
import { execFileSync } from 'node:child_process'
import { closeSync, constants, existsSync, mkdtempSync, openSync, rmSync } from 'node:fs'
import type { Socket } from 'node:net'
import { tmpdir } from 'node:os'
import { dirname, join } from 'node:path'
import type { Readable } from 'node:stream'
import { finished } from 'node:stream/promises'
import { setTimeout as sleep } from 'node:timers/promises'
import type { Host } from '../../api/host.ts'
import { FifoReader, readAvailableBytes } from '../../lib/process/fifo-reader.ts'

/** Time to wait for output from child processes that outlive the shell. */
const OUTPUT_GRACE_PERIOD_MS = 100
const READER_START_DELAY_MS = 5

type DataListener = (chunk: Buffer) => void

export interface OutputPipe {
  /** The FIFO path, for a command that chat does not spawn directly. */
  path?: string
  /** The argv prefix for the command. Spawn it with `stdio`. */
  wrapper: string[]
  stdio: ('ignore' | 'pipe' | number)[]
  /** Connects the stdout of the spawned process. */
  attach?(stdout: Readable | null): void
  /**
   * Flushes the remaining output after the shell exits. If a background process still has the pipe open, returns the
   * stream, which the caller must keep reading: closing it would kill that process with SIGPIPE at its next write.
   */
  finish(): Promise<Readable | undefined>
}

/** Reusable FIFOs with no writers, by parent directory. Creating a FIFO spawns `mkfifo`. */
const idleFifos = new Map<string, string>()

/** The paths of all FIFOs on disk, whether active or idle. */
const createdFifos = new Set<string>()

/** One callback for each FIFO that a background job has open, which flushes its buffered output. */
const backgroundFlushCallbacks = new Set<() => void>()

function removeFifo(path: string): void {
  createdFifos.delete(path)
  rmSync(dirname(path), { recursive: true, force: true })
}

function acquireFifo(directory: string, host: Host): string {
  const idleFifo = idleFifos.get(directory)
  idleFifos.delete(directory)
  if (idleFifo && existsSync(idleFifo)) return idleFifo
  const path = join(mkdtempSync(join(directory, 'chat-')), 'output')
  if (createdFifos.size === 0) host.onExit(() => createdFifos.forEach(removeFifo))
  createdFifos.add(path)
  execFileSync('mkfifo', [path], { cwd: '/', env: { PATH: `/usr/bin:/bin:${process.env.PATH}` } })
  return path
}

function openSocket(onData: DataListener): OutputPipe {
  let socket: Socket | undefined
  return {
    wrapper: ['/bin/sh', '-c', 'exec "$@" 2>&1', 'sh'],
    stdio: ['ignore', 'pipe', 'ignore'],
    attach(stdout) {
      socket = (stdout as Socket).on('data', onData).on('error', () => {})
    },
    async finish() {
      if (!socket) return undefined
      await Promise.race([finished(socket, { writable: false }).catch(() => {}), sleep(OUTPUT_GRACE_PERIOD_MS)])
      return socket.destroyed || socket.readableEnded ? undefined : socket.off('data', onData).pause().unref()
    },
  }
}

export const openOutputPipe = (onData: DataListener, host: Host, directory = tmpdir()): OutputPipe =>
  process.platform === 'linux' ? openFifo(onData, host, directory) : openSocket(onData)

function openFifo(onData: DataListener, host: Host, directory: string): OutputPipe {
  const path = acquireFifo(directory, host)
  const readEnd = openSync(path, constants.O_RDONLY | constants.O_NONBLOCK)
  const writeEnd = openSync(path, 'w')
  let reader: FifoReader | undefined
  const startReader = () => (reader ??= new FifoReader(readEnd).on('data', onData))
  // The reader starts after a delay: the output of a fast command stays in the pipe buffer and needs no stream.
  const timer = setTimeout(startReader, READER_START_DELAY_MS)

  /** Passes the available bytes to `onChunk`, and returns whether the FIFO is at EOF. */
  function drainFifo(onChunk = onData): boolean {
    for (let readCount = 0; readCount < 32 && !reader?.destroyed; readCount++) {
      const chunk = readAvailableBytes(readEnd)
      if (!chunk?.length) return chunk !== undefined
      onChunk(chunk)
    }
    return reader?.destroyed === true
  }

  function detachReader(): Readable {
    removeFifo(path)
    const backgroundOutput = startReader().off('data', onData).pause()
    function flushOutput(): void {
      if (backgroundOutput.readableFlowing && backgroundOutput.readableLength === 0)
        drainFifo((chunk) => backgroundOutput.emit('data', chunk))
    }
    backgroundFlushCallbacks.add(flushOutput)
    backgroundOutput.once('close', () => backgroundFlushCallbacks.delete(flushOutput)).unref()
    return backgroundOutput
  }

  async function finishOutput(): Promise<Readable | undefined> {
    closeSync(writeEnd)
    const isAtEof = drainFifo() || (await sleep(OUTPUT_GRACE_PERIOD_MS).then(() => drainFifo()))
    clearTimeout(timer)
    // Polling has latency, and the next tool call may read a job's log for output that this command triggered.
    for (const flushOutput of backgroundFlushCallbacks) flushOutput()
    if (!isAtEof) return detachReader()
    if (reader) reader.destroy()
    else closeSync(readEnd)
    idleFifos.set(directory, path)
    return undefined
  }

  return { path, wrapper: [], stdio: ['ignore', writeEnd, writeEnd], finish: finishOutput }
}
