// The editor, as one session sees it.
import { realpathSync } from 'node:fs'
import { join, resolve } from 'node:path'
import type * as acp from '@agentclientprotocol/sdk'
import type { ChatSettings } from '../../index.ts'
import type { Channel } from '../channel.ts'

export interface ClientDescription {
  name?: string
  capabilities?: acp.ClientCapabilities
}

type ChunkType = 'user_message_chunk' | 'agent_message_chunk' | 'agent_thought_chunk'

/** Text is sent at most this often, so that a fast stream does not cost one message per delta. */
const TEXT_INTERVAL_MS = 16

/** Returns `text` as a Markdown code block that no line of `text` can close. */
export function toCodeBlock(text: string, language = ''): string {
  const longestRun = text.matchAll(/`{3,}/g).reduce((length, [run]) => Math.max(length, run.length), 2)
  const fence = '`'.repeat(longestRun + 1)
  return `${fence}${language}\n${text.replace(/\n$/, '')}\n${fence}`
}

export const escapeMarkdown = (text: string): string => text.replace(/[\\`*_[\]<>]/g, '\\$&')

export class Client {
  readonly description: ClientDescription
  /** The real path of the session's `cwd`. */
  readonly workspace: string
  sessionId = ''
  readonly #channel: Channel
  readonly #cwd: string
  /** Whether the last update was message text, from which a new paragraph must be separated. */
  #isInMessage = false
  /** The first half of a surrogate pair that ended the last chunk. */
  #pendingSurrogate = ''
  #pendingText?: { type: ChunkType; text: string }
  #textTimer?: NodeJS.Timeout

  constructor(channel: Channel, description: ClientDescription, cwd: string) {
    this.#channel = channel
    this.description = description
    this.#cwd = cwd
    this.workspace = realpathSync.native(cwd)
  }

  sendUpdate(update: acp.SessionUpdate): void {
    this.flushText()
    if (update.sessionUpdate === 'tool_call') this.#isInMessage = false
    this.#channel.notify('session/update', { sessionId: this.sessionId, update })
  }

  /** The server keeps `settings`, and restores them if it restarts this process. */
  sendSettings(settings: ChatSettings): void {
    this.#channel.notify('settings', settings)
  }

  sendText(type: ChunkType, chunk: string): void {
    const bufferedText = this.#pendingSurrogate + chunk
    this.#pendingSurrogate = /[\ud800-\udbff]/.exec(bufferedText.slice(-1))?.[0] ?? ''
    const text = bufferedText.slice(0, bufferedText.length - this.#pendingSurrogate.length)
    if (!text) return
    if (this.#pendingText?.type !== type) this.flushText()
    this.#pendingText = { type, text: (this.#pendingText?.text ?? '') + text }
    this.#isInMessage = type === 'agent_message_chunk'
    if (!this.#textTimer) this.#sendTextPeriodically()
  }

  /** Sends the buffered text. Call it before a response that the text must precede. */
  flushText(): void {
    if (!this.#pendingText) return
    const { type, text } = this.#pendingText
    this.#pendingText = undefined
    this.sendUpdate({ sessionUpdate: type, content: { type: 'text', text } })
  }

  #sendTextPeriodically(): void {
    this.#textTimer = this.#pendingText && setTimeout(() => this.#sendTextPeriodically(), TEXT_INTERVAL_MS)
    this.flushText()
  }

  /** Separates the following message text from the preceding text, if any. */
  endParagraph(): void {
    if (this.#isInMessage) this.sendText('agent_message_chunk', '\n\n')
    this.#isInMessage = false
  }

  startMessage(): void {
    this.#isInMessage = false
  }

  sendParagraph(markdown: string): void {
    this.endParagraph()
    this.sendText('agent_message_chunk', markdown)
  }

  /** Rejects when `signal` aborts, even if the client never responds. */
  async request<Result>(method: string, params: object, signal: AbortSignal): Promise<Result> {
    signal.throwIfAborted()
    this.flushText()
    const { promise: cancellation, reject } = Promise.withResolvers<never>()
    const onAbort = (): void => reject(signal.reason)
    signal.addEventListener('abort', onAbort)
    const response = this.#channel.request<Result>(method, { sessionId: this.sessionId, ...params })
    return Promise.race([response, cancellation]).finally(() => signal.removeEventListener('abort', onAbort))
  }

  /** Tools resolve symlinks, but the editor identifies a file by its path below `cwd`. */
  toEditorPath(path: string): string {
    const absolutePath = resolve(this.workspace, path)
    const isInWorkspace = absolutePath.startsWith(`${this.workspace}/`)
    return isInWorkspace ? join(this.#cwd, absolutePath.slice(this.workspace.length)) : absolutePath
  }
}
