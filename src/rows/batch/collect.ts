// Stores the results of a batch that has ended.
import { Failure, messageOf } from '../../lib/errors.ts'
import type { Json } from '../../lib/json/json.ts'
import { ProviderFailure } from '../../protocols/errors.ts'
import type { Reply, Usage } from '../../protocols/types.ts'
import type { BatchResult } from '../../providers/batch-api/dialects.ts'
import type { RowJob } from '../job.ts'
import { calculateBatchCost } from './budget.ts'

export interface ResultListener {
  onRequestFailure(keys: string[], error: unknown): void
  onAnswerFailure(key: string, error: unknown, wasPacked: boolean): void
  onUsage(usage: Usage, rowCount: number): void
}

function parseReply(job: RowJob, responseBody: Json): Reply | Failure {
  const { protocol, endpoint, body } = job.template
  try {
    const reader = protocol.createReader(() => {}, endpoint.quirks, body)
    reader.readBody(responseBody)
    const reply = reader.finish()
    reply.usage.cost ??= calculateBatchCost(job, reply.usage, reply.billing)
    return reply
  } catch (error) {
    return error instanceof Failure ? error : new ProviderFailure(`Malformed response: ${messageOf(error)}`)
  }
}

/** Matches results to requests by ID. A result is accepted once, even if a download or an earlier run repeated it. */
export class ResultCollector {
  readonly #job: RowJob
  readonly #listener: ResultListener
  /** The row keys of each request that has no result yet, by request index. */
  readonly #pendingKeys: (string[] | undefined)[]

  constructor(job: RowJob, keysByRequest: string[][], listener: ResultListener) {
    this.#job = job
    this.#listener = listener
    this.#pendingKeys = [...keysByRequest]
  }

  async addResult(requestIndex: number, result: BatchResult): Promise<void> {
    const keys = this.#pendingKeys[requestIndex]
    if (!keys) return
    this.#pendingKeys[requestIndex] = undefined
    const reply = 'body' in result ? parseReply(this.#job, result.body) : result.failure
    if (reply instanceof Failure) return this.#listener.onRequestFailure(keys, reply)
    const errorsByKey = await this.#job.acceptReply(keys, reply)
    this.#listener.onUsage(reply.usage, keys.length)
    // The provider's failure to enforce a schema is retried like an answer that fails local validation.
    const schemaError = reply.stop === 'invalid' ? new Error("The model's output did not match the schema.") : undefined
    for (const [key, error] of errorsByKey) this.#listener.onAnswerFailure(key, schemaError ?? error, keys.length > 1)
  }

  /** Reports `error` for every request without a result. */
  finish(error: unknown): void {
    for (const keys of this.#pendingKeys.splice(0)) if (keys) this.#listener.onRequestFailure(keys, error)
  }
}
