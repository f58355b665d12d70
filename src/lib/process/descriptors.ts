// Keeps concurrent tasks within the process's limit on open files (`ulimit -n`).
import { closeSync, openSync } from 'node:fs'
import { attempt } from '../errors.ts'

/** Left for the journal, lazily loaded modules and DNS lookups. */
const RESERVED_DESCRIPTORS = 12

/** Node has no `getrlimit`, so this opens descriptors until it has `maxCount` or fails. */
function countFreeDescriptors(maxCount: number): number {
  const descriptors: number[] = []
  attempt(() => {
    while (descriptors.length < maxCount) descriptors.push(openSync('/dev/null', 'r'))
  })
  for (const descriptor of descriptors) closeSync(descriptor)
  return descriptors.length
}

/** Returns how many of `taskCount` tasks can run at once, which is at least 1. */
export function fitConcurrencyToFileLimit(taskCount: number, descriptorsPerTask: number): number {
  if (taskCount <= 1) return 1
  const freeCount = countFreeDescriptors(RESERVED_DESCRIPTORS + taskCount * descriptorsPerTask)
  return Math.max(1, Math.floor((freeCount - RESERVED_DESCRIPTORS) / descriptorsPerTask))
}
