// Reads the file changes of tool calls from the journal.

import { decodePath } from '../../lib/files/file-names.ts'
import type { ChatEvent, FileState, NextFile } from '../events.ts'

export interface RecordedChange {
  before: FileState
  /** `undefined` if the tool call was interrupted. */
  after?: FileState
  /** Hash and size of the content that was about to be written. */
  next?: NextFile
  /** The change was detected during a shell command, so the user may have made it. */
  isFromCommand?: boolean
  /** Reason why the change cannot be reverted. */
  obstacle?: string
  within?: string
  linked?: boolean
  movedFrom?: string
}

/** Returns the changes of each path in chronological order. */
export function groupChangesByPath(events: ChatEvent[]): Map<string, RecordedChange[]> {
  /** `start` and `end` are the indexes of the events between which the change was made. */
  const changesByPath = new Map<string, (RecordedChange & { start: number; end: number })[]>()
  const startIndexBySnapshot = new Map<string, number>()
  for (const [index, event] of events.entries()) {
    if (event.type === 'file.start') {
      const { path, next, within } = event
      changesByPath.getOrInsert(path, []).push({ before: event, next, within, start: index, end: index })
    }
    if (event.type === 'file.end') Object.assign(changesByPath.get(event.path)?.at(-1) ?? {}, { after: event })
    if (event.type === 'files.start') startIndexBySnapshot.set(event.snapshot, index)
    if (event.type !== 'files.end') continue
    const start = startIndexBySnapshot.get(event.snapshot) ?? index
    for (const change of event.changes) {
      const path = change.rawPath ? decodePath(Buffer.from(change.rawPath, 'base64')) : change.path
      const changes = changesByPath.getOrInsert(path, [])
      // Subagents run concurrently, so the command's change includes those that were recorded while it ran.
      const overlapIndex = changes.findIndex(({ end }) => end > start && end < index)
      const overlapping = overlapIndex < 0 ? [] : changes.slice(overlapIndex)
      const [first] = overlapping
      const isAlreadyRecorded =
        first?.before.hash === change.before.hash && overlapping.at(-1)?.after?.hash === change.after.hash
      if (isAlreadyRecorded && first.before.mode === change.before.mode && change.before.hash !== change.after.hash)
        continue
      const origin = first && first.start < start ? first : { before: change.before, start }
      changes.length -= overlapping.length
      changes.push({ ...change, before: origin.before, start: origin.start, end: index, isFromCommand: true })
    }
  }
  // The history of a nested repository is reverted only if the turn created or deleted its `.git` directory.
  for (const [path, changes] of changesByPath) {
    const gitDirectory = /^.*\/\.git(?=\/)/s.exec(path)?.[0]
    if (!gitDirectory || !changes.every(({ isFromCommand }) => isFromCommand)) continue
    const isReplaced = changesByPath.get(gitDirectory)?.some(({ before, after }) => before.hash !== after?.hash)
    if (!isReplaced) changesByPath.delete(path)
  }
  return changesByPath
}

/**
 * Lists the tool calls with unrecorded side effects, including those of subagents. With `includesPartial`, also lists
 * commands whose file changes were recorded by a repository snapshot.
 */
export function listIrreversibleCalls(events: ChatEvent[], includesPartial = false): string[] {
  const commands: (string | undefined)[] = []
  const runningCalls = new Map<string, { index: number; description: string }>()
  for (const event of events) {
    if (event.type === 'child') commands.push(...(event.commands ?? []))
    if (event.type === 'tool.start' && event.effects) {
      const description = `${event.name} ${event.summary ?? ''}`.trim()
      runningCalls.set(event.id, { index: commands.push(description) - 1, description })
    }
    const call = 'id' in event ? runningCalls.get(event.id ?? '') : undefined
    if (!call) continue
    if (event.type === 'file.start') commands[call.index] = undefined
    if (event.type === 'files.end') {
      const caveat =
        event.unknown ??
        (event.movedHead ? 'HEAD moved, and is not reset' : event.staged && 'its staged changes remain staged')
      if (caveat) commands[call.index] = `${call.description} (${caveat})`
      else if (!includesPartial) commands[call.index] = undefined
    }
    if (event.type === 'tool.end') runningCalls.delete(event.id)
  }
  return commands.filter((command) => command !== undefined)
}
