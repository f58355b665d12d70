// Calls `lstat` for many paths, in parallel if there are thousands.
import { lstatSync, type Stats } from 'node:fs'
import { toFsPath } from './file-names.ts'
import { type CreateTask, MIN_PREFETCH_FILE_COUNT, type Prefetch, startPrefetch } from './prefetch.ts'

const PATHS_PER_PREFETCH = 500
const FIELD_COUNT = 7
const LSTAT_OPTIONS = { throwIfNoEntry: false } as const

export type FileStats = Pick<Stats, 'dev' | 'ino' | 'mode' | 'nlink' | 'size' | 'ctimeMs' | 'mtimeMs'>

const createStatTask: CreateTask<undefined> = () => {
  const fs = process.getBuiltinModule('node:fs')
  return (path) => {
    const { dev, ino, mode, nlink, size, ctimeMs, mtimeMs } = fs.lstatSync(path)
    return [dev, ino, mode, nlink, size, ctimeMs, mtimeMs]
  }
}

/** Add all paths first, then get their stats in the same order. */
export class StatBatch {
  readonly #paths: string[] = []
  readonly #prefetches: Prefetch[] = []

  get size(): number {
    return this.#paths.length
  }

  /** Returns the index of the first of `paths`. */
  add(paths: string[]): number {
    const firstIndex = this.size
    for (const path of paths) this.#paths.push(path)
    if (this.size < MIN_PREFETCH_FILE_COUNT) return firstIndex
    while (this.#prefetches.length < Math.floor(this.size / PATHS_PER_PREFETCH)) {
      const start = this.#prefetches.length * PATHS_PER_PREFETCH
      const prefetchPaths = this.#paths.slice(start, start + PATHS_PER_PREFETCH)
      this.#prefetches.push(startPrefetch(prefetchPaths, createStatTask, undefined, FIELD_COUNT))
    }
    return firstIndex
  }

  /** Returns the result of an `lstat` made since `add`, or `undefined` for a missing path. Throws other errors. */
  get(index: number): FileStats | undefined {
    const prefetch = this.#prefetches[Math.floor(index / PATHS_PER_PREFETCH)]
    if (!prefetch?.takeResult(index % PATHS_PER_PREFETCH))
      return lstatSync(toFsPath(this.#paths[index] ?? ''), LSTAT_OPTIONS)
    const { results } = prefetch
    const offset = (index % PATHS_PER_PREFETCH) * FIELD_COUNT
    return {
      dev: results[offset] as number,
      ino: results[offset + 1] as number,
      mode: results[offset + 2] as number,
      nlink: results[offset + 3] as number,
      size: results[offset + 4] as number,
      ctimeMs: results[offset + 5] as number,
      mtimeMs: results[offset + 6] as number,
    }
  }
}
