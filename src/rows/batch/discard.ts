// Cancels and removes the open batches of a conversation that is being deleted.
import { setTimeout as sleep } from 'node:timers/promises'
import { messageOf } from '../../lib/errors.ts'
import { BatchClient } from '../../providers/batch-api/client.ts'
import type { EndpointRegistry } from '../../providers/endpoint.ts'
import { BatchRecordStore } from './records.ts'
import { type BatchLookup, TrackedBatch } from './tracked-batch.ts'

/** Cancelling can take minutes, which a delete command does not wait for. */
const CANCEL_WAIT = { pollCount: 10, intervalMs: 500 }

export interface DiscardOptions {
  endpoints: EndpointRegistry
  signal: AbortSignal
  warn(message: string): void
  /** Called before anything is changed, if batches are running. Returning false keeps all of them. */
  confirmCancel(runningCount: number): Promise<boolean>
}

const isRunning = (lookup: BatchLookup): boolean =>
  lookup !== 'absent' && (lookup === 'unconfirmed' || !lookup.hasEnded)

async function discardBatch(batch: TrackedBatch, client: BatchClient, { signal }: DiscardOptions): Promise<void> {
  let lookup = await batch.lookUp()
  if (lookup === 'unconfirmed') throw new Error("Its ID is unknown, so cancel it in the vendor's console.")
  if (lookup !== 'absent' && !lookup.hasEnded) {
    if (!lookup.isCancelled) await client.cancelBatch(lookup.id)
    for (let pollCount = 0; !lookup.hasEnded && pollCount < CANCEL_WAIT.pollCount; pollCount++) {
      await sleep(CANCEL_WAIT.intervalMs, undefined, { signal })
      lookup = await client.getBatch(lookup.id)
    }
  }
  await batch.remove(lookup === 'absent' || !lookup.hasEnded ? undefined : lookup)
  if (isRunning(lookup))
    throw new Error('It is still being cancelled, so its partial results remain until they expire.')
}

/** Returns false if the user chose to keep the batches. A batch that cannot be removed causes only a warning. */
export async function discardBatches(conversationName: string, options: DiscardOptions): Promise<boolean> {
  const { endpoints, signal, warn, confirmCancel } = options
  const store = new BatchRecordStore(conversationName)
  const records = store.listRecords()
  const openBatch = (record: (typeof records)[number]): [TrackedBatch, BatchClient] => {
    const client = new BatchClient({ ...endpoints.get(record.provider, record.api), retries: 2 }, signal, warn)
    return [new TrackedBatch(record, client, store), client]
  }
  let runningCount = 0
  for (const record of records) {
    // A batch that cannot be looked up may be running.
    const lookup = await Promise.try(() => openBatch(record)[0].lookUp()).catch(() => 'unconfirmed' as const)
    signal.throwIfAborted()
    if (isRunning(lookup)) runningCount++
  }
  if (runningCount > 0 && !(await confirmCancel(runningCount))) return false
  for (const record of records) {
    try {
      await discardBatch(...openBatch(record), options)
    } catch (error) {
      signal.throwIfAborted()
      warn(
        `Batch ${record.batchId ?? `of ${record.requestCount} requests`} was not removed from ${record.provider}. ${messageOf(error)}`,
      )
      store.deleteRecord(record)
    }
  }
  return true
}
