// Accumulates the requests of one batch in a spool file.
import type { RequestBody } from '../../protocols/types.ts'
import type { BatchClient } from '../../providers/batch-api/client.ts'
import { SpoolFile } from './spool.ts'

/** Allows for the text around the requests in an upload. */
const ENVELOPE_BYTES = 512

export const formatCustomId = (token: string, requestIndex: number): string => `${token}-${requestIndex}`

export class PendingBatch implements Disposable {
  readonly token = crypto.randomUUID().replaceAll('-', '')
  readonly data = new SpoolFile()
  readonly keysByRequest: string[][] = []
  readonly #client: BatchClient

  constructor(client: BatchClient) {
    this.#client = client
  }

  get isEmpty(): boolean {
    return this.keysByRequest.length === 0
  }

  /** Returns false if the request exceeds `maxBytes` or a limit of the vendor. An empty batch accepts any request. */
  tryAdd(keys: string[], body: RequestBody, maxBytes: number): boolean {
    const { dialect, limits } = this.#client
    const requestCount = this.keysByRequest.length
    const request = this.#client.encodeRequest(formatCustomId(this.token, requestCount), body)
    const bytes = Buffer.from(this.isEmpty ? request : dialect.separator + request)
    const exceedsBytes = this.data.byteLength + bytes.length > Math.min(maxBytes, limits.maxBytes - ENVELOPE_BYTES)
    if (!this.isEmpty && (exceedsBytes || requestCount >= limits.maxRequests)) return false
    this.data.append(bytes)
    this.keysByRequest.push(keys)
    return true
  }

  [Symbol.dispose](): void {
    this.data[Symbol.dispose]()
  }
}
