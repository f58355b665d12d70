// The results of worker threads equal those of the main thread.
import assert from 'node:assert/strict'
import { lstatSync, mkdtempDisposableSync, symlinkSync, writeFileSync } from 'node:fs'
import { availableParallelism, tmpdir } from 'node:os'
import { join } from 'node:path'
import test from 'node:test'
import { toFsPath } from '../../src/lib/files/file-names.ts'
import { startPrefetch } from '../../src/lib/files/prefetch.ts'
import { StatBatch } from '../../src/lib/files/stat-batch.ts'
import { waitUntil } from '../support/fixture.js'

const skip = availableParallelism() === 1 && 'needs two cores'

/** Resolves when a worker has reached the end of its queue. */
async function waitForWorker() {
  const { results } = startPrefetch(['marker'], () => () => [1], undefined, 1)
  await waitUntil(() => results[0] === 1)
}

test('a path has no result if its task throws or declines', { skip }, async () => {
  const createTask = (factor) => (path) => (path === 'declined' ? undefined : [JSON.parse(path) * factor])
  const { results, takeResult } = startPrefetch(['1', 'throws', 'declined', '4\0', '5'], createTask, 10, 1)
  await waitUntil(() => results[0] === 10 && results[4] === 50)
  assert.deepEqual([1, 2, 3].map(takeResult), [false, false, false])
  await waitUntil(() => takeResult(0) && takeResult(4))
})

test('StatBatch returns the result of lstat, also for missing paths and names that are not UTF-8', {
  skip,
}, async () => {
  using directory = mkdtempDisposableSync(join(tmpdir(), 'chat-stats-'))
  const distinctPaths = ['file', '\udcff', '\ufffd', 'link', 'missing', '.'].map((name) => `${directory.path}/${name}`)
  for (const [index, path] of distinctPaths.slice(0, 3).entries()) writeFileSync(toFsPath(path), 'x'.repeat(index))
  symlinkSync('file', distinctPaths[3])
  const paths = Array(400).fill(distinctPaths).flat()
  const batch = new StatBatch()
  assert.deepEqual([batch.add(paths.slice(0, 700)), batch.add(paths.slice(700))], [0, 700])
  await waitForWorker()
  const listFields = (stats) =>
    stats && ['dev', 'ino', 'mode', 'nlink', 'size', 'ctimeMs', 'mtimeMs'].map((key) => stats[key])
  assert.deepEqual(
    paths.map((_, index) => listFields(batch.get(index))),
    paths.map((path) => listFields(lstatSync(toFsPath(path), { throwIfNoEntry: false }))),
  )
})
