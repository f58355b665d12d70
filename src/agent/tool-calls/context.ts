// Creates the `Context` passed to a tool's `pre` and `run`.
import { dirname, resolve } from 'node:path'
import type { Context, Spill } from '../../api/context.ts'
import { maskToolOutput } from '../../config/secrets.ts'
import { recordTrustedChange } from '../../config/trust.ts'
import { type FileEdit, recordFileStart } from '../../conversation/changes/edits.ts'
import { followLinks } from '../../lib/files/paths.ts'
import type { ToolCall } from '../../protocols/types.ts'
import { getPageBytes } from '../request/token-estimate.ts'
import { getCallableTools, isReadOnlyMode } from '../request/tool-selection.ts'
import type { Turn } from '../turn.ts'
import { getPipedInputPath } from './piped-input.ts'
import { PlaceholderGuard } from './placeholder-guard.ts'

const MAX_LOG_CHARACTERS = 64 * 1024

export interface CallContext {
  context: Context
  placeholderGuard: PlaceholderGuard
  /** The content of each edited file before the call. */
  originals: Map<string, Buffer | undefined>
  /** Discards the versions of the files that the call only read, because the model does not get their content. */
  discardReadVersions(): void
  /** Records the final state of the changed files, and returns the fields to store with the result. */
  close(): { log?: string; seen?: Record<string, string> }
}

export function createContext(turn: Turn, { id, name }: ToolCall, maskSpill: (spill: Spill) => Spill): CallContext {
  const { session, signal } = turn
  const { conversation, config } = session
  const editsByPath = new Map<string, FileEdit>()
  const originals: CallContext['originals'] = new Map()
  let seenVersions: Record<string, string> | undefined
  let log = ''
  let isOpen = true
  const placeholderGuard = new PlaceholderGuard()
  const context: Context = {
    ...session.toolbox.host,
    signal,
    terminal: session.options.user?.terminal,
    progress(text) {
      if (isOpen) conversation.emit({ type: 'progress', id, text: String(text) })
    },
    log(text) {
      log = `${log}${String(text).replace(/\n$/, '')}\n`.slice(-MAX_LOG_CHARACTERS)
    },
    verdict: (tool, access) =>
      access.runsProgram && !access.readOnly && isReadOnlyMode(session)
        ? 'deny'
        : session.permissions.getVerdict(tool, access),
    async willChange(path, content) {
      const file = followLinks(resolve(config.workspace, path))
      if (editsByPath.has(file)) return
      const target = {
        conversation,
        id,
        owner: session.root.name,
        turnStartTime: session.undoOwner.state.turnStartTime,
      }
      const edit = recordFileStart(target, file, content)
      editsByPath.set(file, edit)
      originals.set(file, edit.bytesBefore)
    },
    pageBytes: getPageBytes(session),
    markSeen(path, version) {
      seenVersions = { ...seenVersions, [resolve(config.workspace, path)]: String(version) }
    },
    seen(path) {
      const file = resolve(config.workspace, path)
      return seenVersions?.[file] ?? session.state.fileVersions.get(file)
    },
    unmask: placeholderGuard.unmask,
    spill: () => maskSpill(conversation.blobs.spill()),
    isSpill: (path) => conversation.blobs.isSpill(path),
    spills: () => conversation.blobs.findSpillFiles(JSON.stringify(session.items)),
    pipedInput: () => getPipedInputPath(session),
    tools: () =>
      getCallableTools(session).map(({ name, description, parameters }) => ({ name, description, parameters })),
    keep: (data, text) =>
      conversation.record({ type: 'keep', name, data: structuredClone(data), text: text && String(text) }),
    kept: () => structuredClone(session.state.toolState[name]?.data),
    agent: (task) => turn.runSubagent(id, task),
  }
  return {
    context,
    placeholderGuard,
    originals,
    discardReadVersions() {
      seenVersions = Object.fromEntries(Object.entries(seenVersions ?? {}).filter(([file]) => editsByPath.has(file)))
    },
    close() {
      isOpen = false
      for (const [file, { hashBefore, recordEnd }] of editsByPath) {
        recordEnd()
        if (config.project) recordTrustedChange(dirname(config.project), file, hashBefore)
      }
      editsByPath.clear()
      return { log: maskToolOutput(log) || undefined, seen: seenVersions }
    },
  }
}
