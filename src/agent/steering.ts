// Queues the messages that the user sends during a turn, for its next request.
import type { Prompt } from '../conversation/attachments.ts'

export const SKIPPED_BY_STEERING_MESSAGE = 'The user sent a new message before this call began, so it was not run.'

export interface SteeringMessage {
  text: string
  /** Attaches the mentioned files. Deferred because it is slow, while pending calls must be blocked immediately. */
  prepare(): Promise<Prompt>
}

export class SteeringQueue {
  readonly messages: SteeringMessage[] = []
  private abortController?: AbortController

  get hasMessages(): boolean {
    return this.messages.length > 0
  }

  /** Aborts when a message is queued, which cancels an open approval prompt. */
  get signal(): AbortSignal {
    this.abortController ??= new AbortController()
    return this.hasMessages ? AbortSignal.abort() : this.abortController.signal
  }

  add(message: SteeringMessage): void {
    this.messages.push(message)
    this.abortController?.abort()
    this.abortController = undefined
  }

  /** Dequeues the first message. If `prepare` throws, the message stays in the queue. */
  async dequeue(): Promise<Prompt> {
    const prompt = await (this.messages[0] as SteeringMessage).prepare()
    this.messages.shift()
    return prompt
  }

  /** Empties the queue and returns the texts of the unsent messages. */
  drain(): string[] {
    return this.messages.splice(0).map(({ text }) => text)
  }
}
