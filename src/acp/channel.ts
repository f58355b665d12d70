// Requests and notifications between the server and a session process, over Node's IPC channel.
import { Failure } from '../index.ts'

/** JSON-RPC error codes. */
export const INVALID_PARAMS = -32602
export const INTERNAL_ERROR = -32603
export const RESOURCE_NOT_FOUND = -32002

/** Like the SDK's `RequestError`. A session process does not load the SDK, which would double its start-up time. */
export class ProtocolError extends Error {
  readonly code: number

  constructor(code: number, message: string) {
    super(message)
    this.code = code
  }
}

export function toErrorResponse(error: unknown): { code: number; message: string } {
  const message = error instanceof Error ? error.message : String(error)
  if (error instanceof ProtocolError) return { code: error.code, message }
  if (!(error instanceof Failure) || error.kind !== 'usage') return { code: INTERNAL_ERROR, message }
  return { code: error.reason === 'missing' ? RESOURCE_NOT_FOUND : INVALID_PARAMS, message }
}

type ChannelMessage =
  | { id?: number; method: string; params: unknown }
  | { id: number; result?: unknown; error?: { code: number; message: string } }

/** A `ChildProcess`, or `process` in the child. */
interface Peer {
  send?(message: object, callback: (error: Error | null) => void): unknown
  on(event: 'message', listener: (message: ChannelMessage) => void): unknown
}

export type MessageHandler = (method: string, params: unknown, isRequest: boolean) => unknown

export class Channel {
  readonly #peer: Peer
  readonly #pendingRequests = new Map<number, PromiseWithResolvers<unknown>>()
  #nextId = 0
  #closeReason?: Error

  constructor(peer: Peer, handleMessage: MessageHandler) {
    this.#peer = peer
    peer.on('message', async (message) => {
      const { id } = message
      if (!('method' in message)) return this.#settleRequest(message)
      try {
        const result = await handleMessage(message.method, message.params, id !== undefined)
        if (id !== undefined) this.#send({ id, result })
      } catch (error) {
        if (id !== undefined) this.#send({ id, error: toErrorResponse(error) })
      }
    })
  }

  notify(method: string, params?: unknown): void {
    this.#send({ method, params })
  }

  request<Result>(method: string, params?: unknown): Promise<Result> {
    if (this.#closeReason) return Promise.reject(this.#closeReason)
    const id = this.#nextId++
    const pendingRequest = Promise.withResolvers<unknown>()
    this.#pendingRequests.set(id, pendingRequest)
    this.#send({ id, method, params })
    return pendingRequest.promise as Promise<Result>
  }

  /** Rejects pending and later requests with `reason`. */
  close(reason: Error): void {
    this.#closeReason = reason
    for (const { reject } of this.#pendingRequests.values()) reject(reason)
    this.#pendingRequests.clear()
  }

  #settleRequest({ id, result, error }: Exclude<ChannelMessage, { method: string }>): void {
    const pendingRequest = this.#pendingRequests.get(id)
    this.#pendingRequests.delete(id)
    if (error) pendingRequest?.reject(new ProtocolError(error.code, error.message))
    else pendingRequest?.resolve(result)
  }

  #send(message: ChannelMessage): void {
    // A write fails only if the peer has exited, which `close` reports.
    if (!this.#closeReason) this.#peer.send?.(message, () => {})
  }
}
