// Makes the system calls for a long list of files on worker threads. The workers start at the end of the list and the
// caller at its start. The caller never waits: it processes any file without a result itself, so a worker that is slow,
// fails or cannot start affects only the speed.
import type { Worker } from 'node:worker_threads'
import { attempt } from '../errors.ts'

const MAX_WORKER_COUNT = 3
const IDLE_TIMEOUT_MS = 60_000
/** Below this many files, starting a worker costs more than it saves. */
export const MIN_PREFETCH_FILE_COUNT = 2000

const STATE = { free: 0, claimed: 1, done: 2 }

/**
 * Creates the function that returns the result for a path, or `undefined`. It runs in a worker from its source text, so
 * it can use only `argument`, globals and `process.getBuiltinModule`.
 */
export type CreateTask<Argument> = (argument: Argument) => (path: string) => number[] | undefined

let pool: { workers: Worker[]; idleTimer: NodeJS.Timeout } | undefined

const WORKER_SOURCE = `
const createTaskBySource = new Map()
require('node:worker_threads').parentPort.on('message', ({ source, argument, joinedPaths, states, results }) => {
  if (!createTaskBySource.has(source)) createTaskBySource.set(source, new Function('return ' + source)())
  const runTask = createTaskBySource.get(source)(argument)
  const paths = joinedPaths.split('\\0')
  for (let index = paths.length - 1; index >= 0; index--) {
    if (Atomics.compareExchange(states, index, ${STATE.free}, ${STATE.claimed}) !== ${STATE.free}) continue
    try {
      const result = runTask(paths[index])
      if (!result) continue
      results.set(result, (index * results.length) / paths.length)
      Atomics.store(states, index, ${STATE.done})
    } catch {}
  }
})`

function startWorker(): Worker {
  const { Worker } = process.getBuiltinModule('node:worker_threads')
  // A worker would otherwise load the preloads of the process, and be piped to its stdout and stderr.
  const worker = new Worker(WORKER_SOURCE, { eval: true, execArgv: [], env: {}, stdout: true, stderr: true })
  worker.on('error', () => {}).unref()
  return worker
}

function getWorkers(): Worker[] {
  pool?.idleTimer.refresh()
  if (pool) return pool.workers
  const length = Math.min(MAX_WORKER_COUNT, process.getBuiltinModule('node:os').availableParallelism() - 1)
  const workers = Array.from({ length }, () => attempt(startWorker) ?? []).flat()
  const idleTimer = setTimeout(() => {
    pool = undefined
    for (const worker of workers) void worker.terminate()
  }, IDLE_TIMEOUT_MS).unref()
  pool = { workers, idleTimer }
  return workers
}

export interface Prefetch {
  /** The `resultLength` numbers of each path, in order. */
  results: Float64Array
  /** Whether `results` has the result for the path at `index`. Otherwise, the workers skip that path from now on. */
  takeResult(index: number): boolean
}

/** Starts the task of `createTask(argument)` for each of `paths`. Each result has `resultLength` numbers. */
export function startPrefetch<Argument>(
  paths: string[],
  createTask: CreateTask<Argument>,
  argument: Argument,
  resultLength = 0,
): Prefetch {
  const states = new Uint8Array(new SharedArrayBuffer(paths.length))
  const results = new Float64Array(new SharedArrayBuffer(paths.length * resultLength * Float64Array.BYTES_PER_ELEMENT))
  // A worker cannot open a path with escaped bytes, and must not open another file instead.
  const joinedPaths = paths.map((path) => (path.isWellFormed() && !path.includes('\0') ? path : '')).join('\0')
  const message = { source: `${createTask}`, argument, joinedPaths, states, results }
  if (paths.length > 0) for (const worker of getWorkers()) worker.postMessage(message)
  return {
    results,
    takeResult: (index) => Atomics.compareExchange(states, index, STATE.free, STATE.claimed) === STATE.done,
  }
}
