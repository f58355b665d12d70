// A lock that is released as soon as its owner exits, whereas lock libraries wait for a timeout. Each contender creates
// a lock file named with its pid and then checks for other lock files, so at most one acquires the lock.
import { readlinkSync, rmSync, statSync, utimesSync, writeFileSync } from 'node:fs'
import { hostname, uptime } from 'node:os'
import { join } from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import { createUsageError, getErrorCode } from '../errors.ts'
import { sha256 } from '../hash.ts'
import { queryProcessStartTime, readProcessStatus } from '../process/status.ts'
import { paths } from './app-paths.ts'
import { listDirectory } from './read.ts'
import { createPrivateDirectory, createWriteError } from './write.ts'

const MAX_ATTEMPTS = 5
const LOCK_TIMEOUT_MS = 60_000
// A pid is meaningless in another container or on another host, so the owner also updates its lock file's mtime.
const HEARTBEAT_INTERVAL_MS = 1000
const HEARTBEAT_TIMEOUT_MS = 4000
/** Covers the resolution of `ps` and the time to run it. */
const START_TIME_MARGIN_MS = 3000
const lockDirectory = join(paths.state, 'locks')
const acquiredLocks = new Set<string>()

/** Identifies the host and pid namespace. Processes with the same id can check each other's pids. */
function getPidNamespaceId(): string {
  const namespace = process.platform === 'linux' && readProcessStatus('self') ? readlinkSync('/proc/self/ns/pid') : ''
  return `${hostname().slice(0, 40)}${namespace}`.replace(/\W/g, '')
}

const getLockFileName = (name: string): string =>
  [name, process.pid, readProcessStatus('self')?.startTime, getPidNamespaceId()].join('@')

const getLastHeartbeatTime = (lockFile: string): number =>
  statSync(join(lockDirectory, lockFile), { throwIfNoEntry: false })?.mtimeMs ?? 0

const isInOtherPidNamespace = (lockFile: string): boolean =>
  (lockFile.split('@')[3] ?? getPidNamespaceId()) !== getPidNamespaceId()

function isOwnerAlive(lockFile: string): boolean {
  if (isInOtherPidNamespace(lockFile)) return Date.now() - getLastHeartbeatTime(lockFile) < HEARTBEAT_TIMEOUT_MS
  const [, pid, startTime] = lockFile.split('@')
  const status = readProcessStatus(Number(pid))
  // The start time distinguishes the owner from a later process that reuses its pid.
  if (status) return status.state !== 'Z' && status.startTime === startTime
  try {
    process.kill(Number(pid), 0)
  } catch (error) {
    if (getErrorCode(error) !== 'EPERM') return false
  }
  const heartbeatTime = getLastHeartbeatTime(lockFile)
  if (Date.now() - heartbeatTime < HEARTBEAT_TIMEOUT_MS) return true
  // Without /proc, a stopped owner started before its last heartbeat, and a process that reuses its pid started after.
  const processStartTime = queryProcessStartTime(Number(pid)) ?? Date.now() - uptime() * 1000
  return processStartTime < heartbeatTime + START_TIME_MARGIN_MS
}

/** Returns the lock file of another live process, if any. Removes stale lock files. */
function findConflictingLock(name: string, localLockFile = getLockFileName(name)): string | undefined {
  for (const lockFile of listDirectory(lockDirectory)) {
    if (!lockFile.startsWith(`${name}@`) || lockFile === localLockFile) continue
    if (isOwnerAlive(lockFile)) return lockFile
    rmSync(join(lockDirectory, lockFile), { force: true })
  }
  return undefined
}

const describeLockOwner = (lockFile: string): string =>
  `${lockFile.split('@')[1]}${isInOtherPidNamespace(lockFile) ? ' of another container or machine' : ''}`

/** Returns the pid of the lock's owner, formatted for a message, or `undefined` if the lock is free. */
export function getLockOwner(name: string): string | undefined {
  const lockFile = findConflictingLock(name)
  return lockFile && describeLockOwner(lockFile)
}

/** Waits until an owner in another pid namespace updates `lockFile`, or its heartbeat times out. */
async function waitForHeartbeat(lockFile: string): Promise<void> {
  const initialHeartbeatTime = getLastHeartbeatTime(lockFile)
  while (getLastHeartbeatTime(lockFile) === initialHeartbeatTime && isOwnerAlive(lockFile))
    await sleep(HEARTBEAT_INTERVAL_MS / 10)
}

function createLockFile(path: string): NodeJS.Timeout {
  try {
    createPrivateDirectory(lockDirectory)
    writeFileSync(path, '', { mode: 0o600 })
  } catch (error) {
    throw createWriteError(lockDirectory, error)
  }
  const touchLockFile = (): void => {
    try {
      utimesSync(path, new Date(), new Date())
    } catch {
      // Another process removed the lock file as stale. The journal detects a second writer independently.
    }
  }
  return setInterval(touchLockFile, HEARTBEAT_INTERVAL_MS).unref()
}

/** Returns a function that releases the lock or, on conflict, the name of the owner's lock file. */
function tryLock(name: string): (() => void) | string {
  const lockFile = getLockFileName(name)
  const heartbeatTimer = createLockFile(join(lockDirectory, lockFile))
  const releaseLock = (): void => {
    acquiredLocks.delete(name)
    clearInterval(heartbeatTimer)
    rmSync(join(lockDirectory, lockFile), { force: true })
  }
  acquiredLocks.add(name)
  const conflictingLock = findConflictingLock(name, lockFile)
  if (conflictingLock) releaseLock()
  return conflictingLock ?? releaseLock
}

/** Returns a function that releases the lock. `resourceLabel` names the locked resource in error messages. */
export async function acquireLock(name: string, resourceLabel: string): Promise<() => void> {
  if (acquiredLocks.has(name))
    throw createUsageError(`${resourceLabel} is already open in this process (${process.pid}).`)
  for (let attemptNumber = 1; ; attemptNumber++) {
    const lockResult = tryLock(name)
    if (typeof lockResult === 'function') return lockResult
    if (attemptNumber === MAX_ATTEMPTS) {
      throw createUsageError(
        `${resourceLabel} is in use by process ${describeLockOwner(lockResult)}. Wait for it to exit, or terminate it.`,
      )
    }
    if (attemptNumber === 1 && isInOtherPidNamespace(lockResult)) await waitForHeartbeat(lockResult)
    // Random backoff, because the other process may be a contender that also retries.
    await sleep(Math.random() * 30 * attemptNumber)
  }
}

/** Waits until no other process or task holds the lock `name`, and holds it while `callback` runs. */
export async function withLock<Result>(
  name: string,
  callback: () => Result | Promise<Result>,
  signal?: AbortSignal,
): Promise<Result> {
  // The `+` prefix avoids collisions with conversation names, which cannot start with it.
  const hashedName = `+${sha256(name).slice(0, 32)}`
  const deadline = Date.now() + LOCK_TIMEOUT_MS
  for (let attemptNumber = 1; Date.now() < deadline; attemptNumber++) {
    const isFree = !acquiredLocks.has(hashedName) && !findConflictingLock(hashedName)
    const releaseLock = isFree && tryLock(hashedName)
    if (typeof releaseLock === 'function') return Promise.resolve().then(callback).finally(releaseLock)
    await sleep(Math.random() * 20 * Math.min(attemptNumber, MAX_ATTEMPTS), undefined, { signal })
  }
  throw createUsageError(
    `Timed out after ${LOCK_TIMEOUT_MS / 1000} s waiting for a lock held by process ${getLockOwner(hashedName) ?? process.pid}. Terminate it, or retry later.`,
  )
}
