// Child conversations, which any tool can start through `context.agent`.

import pLimit from 'p-limit'
import type { AgentTask } from '../api/context.ts'
import { findAgent } from '../config/agents.ts'
import type { Prompt } from '../conversation/attachments.ts'
import { listIrreversibleCalls } from '../conversation/changes/changes.ts'
import { Conversation } from '../conversation/conversation.ts'
import { addUsage, type ChatEvent, type StoredEvent } from '../conversation/events.ts'
import { isSuspendedTurnError, messageOf } from '../lib/errors.ts'
import { applyMergePatch } from '../lib/json/json.ts'
import { appendSources, type Source } from '../protocols/search.ts'
import type { Usage } from '../protocols/types.ts'
import { configureRequest } from './request/configure.ts'
import { Session } from './session.ts'
import type { SubagentResult, Turn } from './turn.ts'

type ChildTurnRunner = (child: Session, prompt?: Prompt) => Promise<{ text: string; sources?: Source[] }>

const MAX_CONCURRENT_SUBAGENTS = 4
const MAX_DEPTH = 2

// One limiter per depth: a subagent that awaits its own subagents must not occupy their concurrency slots.
const limiters = Array.from({ length: MAX_DEPTH }, () => pLimit(MAX_CONCURRENT_SUBAGENTS))

const getDepth = ({ parent }: Session): number => (parent ? getDepth(parent) + 1 : 0)

async function openChildSession(parent: Session, name: string, agent?: string): Promise<Session> {
  const { blobs, isSaved } = parent.conversation
  const conversation = parent.unsavedChildren.get(name) ?? (await Conversation.open(name, blobs, isSaved))
  if (!isSaved) parent.unsavedChildren.set(name, conversation)
  const child = new Session('subagent', conversation, parent)
  const { setup } = conversation.state
  if (setup && (!agent || agent === setup.agent)) return child
  // Forward warnings about the agent file, which are emitted before the turn's listener is attached.
  const forwardNotice = (event: ChatEvent): void => void (event.type === 'notice' && parent.emitNotice(event.message))
  conversation.listeners.add(forwardNotice)
  try {
    if (setup) throw new Error(`${name} is not a conversation of the agent ${agent}. Omit agent or session.`)
    conversation.recordStart({ directory: parent.config.workspace, parent: parent.conversation.name, subagent: true })
    await configureRequest(child, { agent })
    if (child.model === parent.model && child.endpoint === parent.endpoint) {
      // On the same model, inherit the parent's request fields, such as the output limit.
      const {
        tools: _,
        tool_choice: __,
        ...settings
      } = applyMergePatch(parent.body, parent.protocol.createFormatPatch())
      const inheritedBody = { ...settings, tools: child.body.tools, [child.setup.list]: child.items }
      child.setBody(
        'start',
        child.protocol.setSystemPrompt(inheritedBody, child.protocol.getSystemPrompt(child.body), child.setup.marker),
        {
          ...child.setup,
          cacheId: parent.setup.cacheId,
        },
      )
    }
    return child
  } catch (error) {
    conversation.close()
    throw error
  } finally {
    conversation.listeners.delete(forwardNotice)
  }
}

async function runChildTask(
  { session: parent, signal }: Turn,
  id: string,
  task: AgentTask,
  runChildTurn: ChildTurnRunner,
): Promise<SubagentResult> {
  signal.throwIfAborted()
  if (task.session && !parent.state.childSessions.has(task.session)) {
    throw new Error(
      `Invalid session ${task.session}. Expected a child of this conversation: ${[...parent.state.childSessions].join(', ') || 'none'}.`,
    )
  }
  const agent = task.agent ? (await findAgent(task.agent, parent.config)).name : undefined
  const progress = parent.state.roundCalls.get(id)
  const pendingChildName = progress?.wasPending ? progress.childSession : undefined
  const prefix =
    agent
      ?.replace(/[^\p{L}\p{N}_-]/gu, '')
      .replace(/^-+/, '')
      .slice(0, 40) || 'agent'
  const name = pendingChildName ?? (task.session || `${prefix}-${Math.random().toString(36).slice(2, 10)}`)
  const child = await openChildSession(parent, name, agent)
  child.label = `${name}: ${task.prompt.slice(0, 60)}`
  const effectEvents: ChatEvent[] = []
  let usage: Usage | undefined

  const relayEvent = (event: ChatEvent): void => {
    if (event.type === 'turn.end') usage = addUsage(usage, event.usage)
    if (!event.agent) {
      if (['tool.start', 'file.start', 'files.end', 'child'].includes(event.type)) effectEvents.push(event)
      // Record these in the parent too, so that its /undo and its "always" approvals cover the subagent.
      const isShared = event.type.startsWith('file') || (event.type === 'approval' && event.decision === 'always')
      if (isShared && 'id' in event) return parent.conversation.record({ ...event, id } as StoredEvent)
    }
    parent.conversation.emit({ agent: name, ...event })
  }
  child.conversation.listeners.add(relayEvent)
  try {
    parent.conversation.record({ type: 'child', id, session: name })
    const { text, sources } = await runChildTurn(child, pendingChildName ? undefined : { text: task.prompt })
    return { text: appendSources(text, sources), session: name }
  } catch (error) {
    if (isSuspendedTurnError(error)) throw error
    throw new Error(`${messageOf(error)} The child conversation can be continued with session "${name}".`)
  } finally {
    child.conversation.listeners.delete(relayEvent)
    child.conversation.close()
    parent.conversation.record({
      type: 'child',
      id,
      session: name,
      usage: usage ?? {},
      commands: listIrreversibleCalls(effectEvents),
    })
  }
}

export function runChildConversation(
  parent: Turn,
  id: string,
  task: AgentTask,
  runChildTurn: ChildTurnRunner,
): Promise<SubagentResult> {
  const limiter = limiters[getDepth(parent.session)]
  if (!limiter) throw new Error(`Subagents nest at most ${MAX_DEPTH} deep. Do this work yourself.`)
  if (!task.prompt?.trim()) throw new Error('The prompt is empty.')
  return limiter(() => runChildTask(parent, id, task, runChildTurn))
}
