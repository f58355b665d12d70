// Translates a conversation's events and history to session updates.
import type * as acp from '@agentclientprotocol/sdk'
import type { Chat, ChatEvent, Source, StoredEvent, TranscriptEntry } from '../../index.ts'
import { type Client, escapeMarkdown } from './client.ts'
import { matchRecordedCalls } from './recorded-calls.ts'
import type { ToolCallReporter } from './tool-calls.ts'

/** The `name` of a hosted call in the library's events. A transcript's searches have none. */
const HOSTED_TOOL_NAME = 'web_search'
const PLAN_STATUSES: Record<string, acp.PlanEntryStatus> = {
  pending: 'pending',
  active: 'in_progress',
  done: 'completed',
  skipped: 'completed',
}

/** Any tool's state is a plan if it has `steps`, each with a `title` and one of the statuses above. */
function toPlanEntries(toolData: unknown): acp.PlanEntry[] | undefined {
  const steps = (toolData as { steps?: unknown } | undefined)?.steps
  if (!Array.isArray(steps)) return undefined
  if (!steps.every((step) => typeof step?.title === 'string' && Object.hasOwn(PLAN_STATUSES, step.status)))
    return undefined
  return steps.map(({ title, status }) => ({
    content: status === 'skipped' ? `${title} (skipped)` : title,
    priority: 'medium',
    status: PLAN_STATUSES[status] ?? 'pending',
  }))
}

/** Returns the plan after `event`, or `undefined` if `event` does not set it. */
function getPlanEntries(event: ChatEvent): acp.PlanEntry[] | undefined {
  if (event.type === 'keep') return toPlanEntries(event.data)
  if (event.type !== 'set' || !event.kept) return undefined
  return Object.values(event.kept).flatMap(({ data }) => toPlanEntries(data) ?? [])
}

function parseArguments(json: string): Record<string, unknown> | undefined {
  try {
    return JSON.parse(json) ?? undefined
  } catch {
    return undefined
  }
}

export class UpdateSender {
  /** Whether the editor is waiting for the response to a prompt. */
  #isPrompting = false
  #isAnnounced = false
  readonly #client: Client
  readonly #reporter: ToolCallReporter
  readonly #pendingNotices: string[] = []
  #planJson = '[]'
  /** `NaN` once the cost of any request is unknown. */
  #totalCost = 0
  #context?: { used: number; size: number }

  constructor(client: Client, reporter: ToolCallReporter) {
    this.#client = client
    this.#reporter = reporter
  }

  /** Call once the editor knows the session, and whenever another process has added to `events`. */
  sendState(events: StoredEvent[]): void {
    this.#isAnnounced = true
    this.#totalCost = 0
    for (const event of events) this.#trackUsage(event)
    this.#sendPlan(events.map(getPlanEntries).findLast(Boolean))
    this.#sendUsage()
    this.#flushNotices()
  }

  startPrompt(): void {
    this.#isPrompting = true
    this.#client.startMessage()
    this.#flushNotices()
  }

  endPrompt(): void {
    this.#isPrompting = false
    this.#reporter.failOpenCalls()
    this.#client.flushText()
  }

  sendNotice(message: string): void {
    this.#pendingNotices.push(message)
    this.#flushNotices()
  }

  sendEvent(event: ChatEvent): void {
    const { agent } = event
    if (event.type === 'tool.start' && event.hosted) this.#reportSearch(event.id, event.summary, agent)
    if (event.type === 'notice' || event.type === 'retry')
      this.sendNotice(agent ? `[${agent}] ${event.message}` : event.message)
    else if (event.type === 'tool.start') this.#reporter.reportProgress(event)
    else if (event.type === 'progress' && event.id) this.#reporter.reportProgress({ id: event.id, agent }, event.text)
    else if (event.type === 'tool.end') this.#reporter.reportResult(event)
    if (agent || !this.#isAnnounced) return
    if (event.type === 'delta')
      this.#client.sendText(event.kind === 'text' ? 'agent_message_chunk' : 'agent_thought_chunk', event.text)
    if (event.type === 'append' && event.role === 'user') this.#client.endParagraph()
    if (event.type === 'answer') this.#sendSources(event.sources)
    this.#sendPlan(getPlanEntries(event))
    this.#trackUsage(event)
    if (event.type === 'turn.end') this.#sendUsage()
  }

  async replayHistory(chat: Chat): Promise<void> {
    const transcript = chat.getTranscript()
    const recordedCalls = await matchRecordedCalls(chat, transcript)
    let calls: NonNullable<TranscriptEntry['calls']> = []
    for (const entry of transcript) {
      for (const { id, query, result, failed } of entry.searches ?? []) {
        this.#reportSearch(id, query)
        this.#reporter.reportResult({ id, name: HOSTED_TOOL_NAME, text: result, failed })
      }
      this.#replayMessage(entry)
      this.#sendSources(entry.sources)
      calls = entry.calls ?? calls
      for (const result of entry.results ?? []) {
        const { id } = result
        const call = calls.find((candidate) => candidate.id === id)
        const { event, diff, readOnly } = recordedCalls.get(result) ?? {}
        const name = call?.name ?? 'tool'
        const args = call && parseArguments(call.arguments)
        this.#reporter.reportProposal({
          id,
          tool: name,
          summary: event?.summary,
          isCommand: event?.isCommand,
          arguments: args,
          readOnly,
          diff,
        })
        this.#reporter.reportResult({ ...result, name, failed: event?.failed, display: event?.display })
      }
    }
  }

  #reportSearch(id: string, query?: string, agent?: string): void {
    this.#reporter.reportProposal({
      id,
      agent,
      tool: HOSTED_TOOL_NAME,
      summary: query,
      readOnly: true,
      arguments: { query },
    })
  }

  #sendSources(sources: Source[] = []): void {
    const lines = sources.map(({ title, url }, index) => `${index + 1}. ${escapeMarkdown(title)} <${url}>`)
    if (lines.length > 0) this.#client.sendParagraph(`Sources:\n\n${lines.join('\n')}`)
  }

  #replayMessage({ role, mark, text = '', reasoning = '', media = [] }: TranscriptEntry): void {
    if (mark === 'summary') return this.#client.sendParagraph('> The messages above were replaced by a summary.\n\n')
    if (role === 'assistant') {
      this.#client.sendText('agent_thought_chunk', reasoning)
      this.#client.sendText('agent_message_chunk', text)
    }
    if (role !== 'user' || mark) return
    this.#client.sendText('user_message_chunk', text)
    for (const { mimeType, data, name = 'document' } of media) {
      const content: acp.ContentBlock = mimeType.startsWith('image/')
        ? { type: 'image', mimeType, data }
        : { type: 'text', text: `\n[${name}]` }
      this.#client.sendUpdate({ sessionUpdate: 'user_message_chunk', content })
    }
  }

  /** A client without notices gets them as quotations, which must be part of a response. */
  #flushNotices(): void {
    const supportsNotices = Boolean(this.#client.description.capabilities?.session?.notices)
    if (!(supportsNotices ? this.#isAnnounced : this.#isPrompting)) return
    for (const message of this.#pendingNotices.splice(0)) {
      if (supportsNotices) this.#client.sendUpdate({ sessionUpdate: 'notice', severity: 'warning', title: message })
      else {
        this.#client.sendParagraph(escapeMarkdown(message).replace(/^/gm, '> '))
        this.#client.endParagraph()
      }
    }
  }

  #sendPlan(entries?: acp.PlanEntry[]): void {
    if (!entries || JSON.stringify(entries) === this.#planJson) return
    this.#planJson = JSON.stringify(entries)
    this.#client.sendUpdate({ sessionUpdate: 'plan', entries })
  }

  #trackUsage(event: ChatEvent): void {
    // The usage of `turn.end` repeats that of the turn's requests.
    if (event.type !== 'turn.end') {
      if ('usage' in event && event.usage) this.#totalCost += event.usage.cost ?? Number.NaN
    } else if (event.context !== undefined && event.window) this.#context = { used: event.context, size: event.window }
  }

  #sendUsage(): void {
    const cost = Number.isNaN(this.#totalCost) ? undefined : { amount: this.#totalCost, currency: 'USD' }
    if (this.#context) this.#client.sendUpdate({ sessionUpdate: 'usage_update', ...this.#context, cost })
  }
}
