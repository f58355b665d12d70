// Keeps the changes of concurrent conversations apart. A snapshot cannot tell who changed a file, so each running
// command has a change log, to which other conversations append the changes that they record.
import { appendFileSync, readFileSync, rmSync } from 'node:fs'
import { join } from 'node:path'
import { attempt } from '../../lib/errors.ts'
import { paths } from '../../lib/files/app-paths.ts'
import { isInside } from '../../lib/files/paths.ts'
import { listDirectory } from '../../lib/files/read.ts'
import { writePrivate } from '../../lib/files/write.ts'
import { createRandomId } from '../../lib/hash.ts'
import { tryParseJson } from '../../lib/json/json.ts'
import type { CommandChange } from '../events.ts'
import { tryLstat } from './raw-paths.ts'

const CHANGE_LOG_DIRECTORY = join(paths.state, 'locks/commands')
/** The change log of a crashed process is kept this long, for the recovery of its snapshot. */
const CHANGE_LOG_RETENTION_MS = 7 * 24 * 3600 * 1000

/** The first line of a change log. Each other line is a `CommandChange`. */
interface ChangeLogHeader {
  pid: number
  root: string
  conversation: string
  startTime: number
}

const readChangeLog = (path: string): unknown[] =>
  (attempt(() => readFileSync(path, 'utf8')) ?? '').split('\n').flatMap((line) => tryParseJson(line) ?? [])

/** Returns the path of the new change log, or `undefined` if the state directory is not writable, as `--no-save` allows. */
export function createChangeLog(header: Omit<ChangeLogHeader, 'pid'>): string | undefined {
  const path = join(CHANGE_LOG_DIRECTORY, createRandomId())
  return attempt(() => {
    writePrivate(path, `${JSON.stringify({ ...header, pid: process.pid })}\n`)
    return path
  })
}

/**
 * Reports `changes` to the running commands of other conversations. If they were made by a command, it started at
 * `startTime`, and a command that started later is not notified, because it may have made them itself.
 */
export function publishChanges(conversation: string, changes: CommandChange[], startTime = Date.now()): void {
  for (const name of (changes.length > 0 && attempt(() => listDirectory(CHANGE_LOG_DIRECTORY))) || []) {
    const changeLogPath = join(CHANGE_LOG_DIRECTORY, name)
    const [header] = readChangeLog(changeLogPath) as ChangeLogHeader[]
    if (!header || header.conversation === conversation || header.startTime > startTime) continue
    const lines = changes.flatMap((change) => (isInside(header.root, change.path) ? `${JSON.stringify(change)}\n` : []))
    attempt(() => {
      if (attempt(() => process.kill(header.pid, 0))) appendFileSync(changeLogPath, lines.join(''))
      else if (Date.now() - (tryLstat(changeLogPath)?.mtimeMs ?? 0) > CHANGE_LOG_RETENTION_MS) rmSync(changeLogPath)
    })
  }
}

/** Reduces each change to its parts before and after the changes that other conversations made to the same path. */
export function excludePublishedChanges(changes: CommandChange[], changeLogPath?: string): CommandChange[] {
  const publishedChanges = (changeLogPath ? readChangeLog(changeLogPath).slice(1) : []) as CommandChange[]
  const publishedByPath = Map.groupBy(publishedChanges, ({ path }) => path)
  return changes.flatMap((change) => {
    const { before, after, path } = change
    // An edit that is published during the command may have been written before the snapshot.
    const published = (publishedByPath.get(path) ?? []).filter(
      (other, index) => index > 0 || other.before.hash === before.hash || other.after.hash !== before.hash,
    )
    const [first, last] = [published[0], published.at(-1)]
    if (!first || !last) return change
    return [
      ...(first.before.hash === before.hash ? [] : [{ ...change, after: first.before }]),
      ...(last.after.hash === after.hash ? [] : [{ ...change, before: last.after }]),
    ]
  })
}
