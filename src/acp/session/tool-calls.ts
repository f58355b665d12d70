// Reports tool calls to the editor.
import type * as acp from '@agentclientprotocol/sdk'
import type { ChatEvent, ProposedCall } from '../../index.ts'
import { type Client, toCodeBlock } from './client.ts'

/** Above this size, a change is shown as a patch, because the diff repeats the whole file twice. */
const MAX_DIFF_CHARACTERS = 2_000_000

type ToolEndEvent = Extract<ChatEvent, { type: 'tool.end' }>
/** A replayed call has no proposal, so only some fields are known. */
type CallDescription = Pick<ProposedCall, 'id' | 'tool' | 'agent'> & Partial<ProposedCall>

export const toTextContent = (text: string, language?: string): acp.ToolCallContent => ({
  type: 'content',
  content: { type: 'text', text: toCodeBlock(text, language) },
})

/** Escapes control and bidirectional characters, with which a title could hide part of a command. */
export const escapeInvisibleCharacters = (text: string): string =>
  text.replace(
    /[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]/g,
    (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, '0')}`,
  )

/** A client may approve a call by its kind, so `read` and `search` are only for calls without side effects. */
function getToolKind({ diff, isCommand, readOnly, summary, arguments: args = {} }: CallDescription): acp.ToolKind {
  if (diff) return 'edit'
  if (isCommand) return 'execute'
  const isOnlyUrl = typeof args.url === 'string' && Object.keys(args).length === 1
  if (isOnlyUrl && URL.parse(String(args.url))?.href === summary) return 'fetch'
  if (!readOnly) return 'other'
  if ('pattern' in args || 'query' in args) return 'search'
  return 'path' in args ? 'read' : 'other'
}

/** Each subagent numbers its own calls. Its label in a call starts with its name in an event. */
const getCallKey = ({ id, agent }: { id: string; agent?: string }): string =>
  agent ? `${agent.split(':', 1)[0]}/${id}` : id

export class ToolCallReporter {
  readonly #client: Client
  /** The calls without a result, by `getCallKey`. */
  readonly #openCalls = new Map<string, acp.ToolCall>()
  /** By `getCallKey`. Some providers repeat an id in every reply, but the protocol needs unique ones. */
  readonly #useCounts = new Map<string, number>()

  constructor(client: Client) {
    this.#client = client
  }

  /** Announces `call`, or updates it if it is already open. */
  reportProposal(call: CallDescription): void {
    const key = getCallKey(call)
    const openCall = this.#openCalls.get(key)
    const toolCall = this.#createToolCall(call, openCall?.toolCallId ?? this.#createId(key))
    this.#openCalls.set(key, toolCall)
    if (!openCall) this.#client.sendUpdate({ sessionUpdate: 'tool_call', ...toolCall })
    else if (JSON.stringify(openCall) !== JSON.stringify(toolCall))
      this.#client.sendUpdate({ sessionUpdate: 'tool_call_update', ...toolCall })
  }

  /** Returns the call's description, and announces it first if necessary. */
  getOrReportCall(call: CallDescription): acp.ToolCall {
    if (!this.#openCalls.has(getCallKey(call))) this.reportProposal(call)
    return this.#openCalls.get(getCallKey(call)) as acp.ToolCall
  }

  /** Returns the path of an open call of the kind `read`. */
  getReadPath(call: { id: string; agent?: string }): string | undefined {
    const toolCall = this.#openCalls.get(getCallKey(call))
    return toolCall?.kind === 'read' ? toolCall.locations?.[0]?.path : undefined
  }

  reportProgress(call: { id: string; agent?: string }, text?: string): void {
    const toolCall = this.#openCalls.get(getCallKey(call))
    if (!toolCall) return
    const content = text && !toolCall.content ? [toTextContent(text)] : undefined
    const { toolCallId } = toolCall
    this.#client.sendUpdate({ sessionUpdate: 'tool_call_update', toolCallId, status: 'in_progress', content })
  }

  reportResult(result: Omit<ToolEndEvent, 'type'>): void {
    const { id, name, agent, summary, failed, display, text, images = [] } = result
    const { toolCallId, content: diffContent } = this.getOrReportCall({ id, tool: name, agent, summary })
    this.#openCalls.delete(getCallKey(result))
    const imageContent = images.map(
      ({ mimeType, data }): acp.ToolCallContent => ({ type: 'content', content: { type: 'image', mimeType, data } }),
    )
    this.#client.sendUpdate({
      sessionUpdate: 'tool_call_update',
      toolCallId,
      status: failed ? 'failed' : 'completed',
      content: diffContent && !failed ? diffContent : [toTextContent(display ?? text), ...imageContent],
    })
  }

  /** Marks the calls that a cancelled or paused turn left without a result. */
  failOpenCalls(): void {
    for (const { toolCallId } of this.#openCalls.values())
      this.#client.sendUpdate({ sessionUpdate: 'tool_call_update', toolCallId, status: 'failed' })
    this.#openCalls.clear()
  }

  #createId(key: string): string {
    const useCount = (this.#useCounts.get(key) ?? 0) + 1
    this.#useCounts.set(key, useCount)
    return useCount === 1 ? key : `${key}#${useCount}`
  }

  #createToolCall(call: CallDescription, toolCallId: string): acp.ToolCall {
    const { tool, agent, summary = '', diff, arguments: args } = call
    const kind = getToolKind(call)
    const title = escapeInvisibleCharacters(
      `${agent ? `[${agent.split(':', 1)[0]}] ` : ''}${tool} ${summary}`.trimEnd(),
    )
    const rawPath = diff?.path ?? (kind === 'read' ? args?.path : undefined)
    const path =
      typeof rawPath === 'string' && !rawPath.startsWith('~') ? this.#client.toEditorPath(rawPath) : undefined
    const toolCall: acp.ToolCall = { toolCallId, title, name: tool, kind, status: 'pending', rawInput: args }
    if (!path) return toolCall
    toolCall.locations = [{ path }]
    if (diff && (diff.oldText?.length ?? 0) + diff.newText.length <= MAX_DIFF_CHARACTERS)
      toolCall.content = [{ type: 'diff', path, oldText: diff.oldText ?? null, newText: diff.newText }]
    return toolCall
  }
}
