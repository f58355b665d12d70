// Creates the `HookContext` passed to a hook.
import type { HookContext } from '../../api/hook.ts'
import { getJournalPath } from '../../conversation/journal.ts'
import type { ExtensionDefinition } from '../../toolbox/toolbox.ts'
import { isReadOnlyMode } from '../request/tool-selection.ts'
import { executeToolCall } from '../tool-calls/execute.ts'
import type { Turn } from '../turn.ts'
import { createHookCallId, listChangedFiles } from './turn-changes.ts'

export function createHookContext(turn: Turn, { option }: ExtensionDefinition, signal: AbortSignal): HookContext {
  const { session } = turn
  const { name, kind, conversation, toolbox, options } = session
  return {
    ...toolbox.host,
    // The toolbox's host reports each message once, and to the conversation that opened it.
    warn: (message) => session.emitNotice(message),
    signal,
    session: { name, kind, journal: conversation.isSaved ? getJournalPath(name) : undefined },
    mode: {
      isAuto: session.permissions.isAuto,
      isReadOnly: isReadOnlyMode(session),
      approvesAll: options.yes === true,
    },
    option: option && options[option],
    listChangedFiles: () => listChangedFiles(session),
    findSubstitute: (toolName) => toolbox.list('tool').find(({ standsInFor }) => standsInFor === toolName)?.name,
    async callTool(toolName, args, { isApproved = false } = {}) {
      const id = createHookCallId()
      await executeToolCall(turn, { id, name: toolName, arguments: JSON.stringify(args) }, { isApproved })
      const { startEvent, result } = session.state.roundCalls.get(id) ?? {}
      const text = result?.text.replace(/^Error: /, '') ?? ''
      if (!startEvent) throw new Error(text)
      return { text, failed: result?.failed === true }
    },
  }
}
