// The life cycle of one batch. Neither vendor has an idempotent create, so a batch whose creation is unconfirmed is
// searched for, and its rows are sent again only if the vendor has not listed it within LISTING_DELAY_MS.
import { createUsageError } from '../../lib/errors.ts'
import { type BatchClient, hasStatus, isRejection, type RequestData } from '../../providers/batch-api/client.ts'
import { getFilePath, type RemoteBatch } from '../../providers/batch-api/dialects.ts'
import { formatCustomId } from './pending-batch.ts'
import type { BatchRecord, BatchRecordStore } from './records.ts'

/** How long a vendor may take to list a batch after a create request with an unknown outcome. */
const LISTING_DELAY_MS = { base: 20_000, perMegabyte: 1000 }

/** `unconfirmed` means that the batch may exist, but is not identified yet. */
export type BatchLookup = RemoteBatch | 'absent' | 'unconfirmed'

export class TrackedBatch {
  readonly record: BatchRecord
  private readonly client: BatchClient
  private readonly store: BatchRecordStore
  private readonly foreignBatchIds = new Set<string>()

  constructor(record: BatchRecord, client: BatchClient, store: BatchRecordStore) {
    this.record = record
    this.client = client
    this.store = store
  }

  private get fileName(): string {
    return `chat-${this.record.token}.jsonl`
  }

  /** Returns undefined if `customId` belongs to another batch. */
  getRequestIndex(customId: string): number | undefined {
    const index = Number(customId.slice(this.record.token.length + 1))
    return customId === formatCustomId(this.record.token, index) ? index : undefined
  }

  /** If this throws and `record.listedBy` is set, the batch may exist. */
  async submit(data: RequestData): Promise<void> {
    const { client, store, record } = this
    if (client.dialect.usesInputFile)
      store.updateRecord(record, { inputFileId: await client.uploadFile(this.fileName, data) })
    const newestBatch = await client.getNewestBatch()
    const previousBatch = newestBatch && { id: newestBatch.id, createdAt: newestBatch.createdAt }
    const bodyMegabytes = record.inputFileId ? 0 : data.byteLength / 1e6
    const delayMs = LISTING_DELAY_MS.base + Math.round(LISTING_DELAY_MS.perMegabyte * bodyMegabytes)
    try {
      const batch = await client.createBatch(record.inputFileId ?? data, () =>
        store.updateRecord(record, { previousBatch, listedBy: Date.now() + delayMs }),
      )
      store.updateRecord(record, { batchId: batch.id })
    } catch (error) {
      if (isRejection(error)) store.updateRecord(record, { listedBy: undefined })
      // The delay restarts, because the request may have lasted longer than it, as with a gateway timeout.
      else if (record.listedBy) store.updateRecord(record, { listedBy: Date.now() + delayMs })
      throw error
    }
  }

  async lookUp(): Promise<BatchLookup> {
    const { batchId, listedBy, provider } = this.record
    if (!batchId) return listedBy === undefined ? 'absent' : this.searchBatches(listedBy)
    return this.client.getBatch(batchId).catch((error) => {
      if (!hasStatus(error, 404)) throw error
      if (this.record.isCollected) return 'absent'
      throw createUsageError(
        `Batch ${batchId} was not found at ${provider}. Use the API key and URL that created it, or remove ${this.store.getPath(this.record)} to send its rows again.`,
      )
    })
  }

  private async searchBatches(listedBy: number): Promise<BatchLookup> {
    const { previousBatch, inputFileId, requestCount } = this.record
    let mayExist = Date.now() < listedBy
    for await (const batch of this.client.listBatches()) {
      if (previousBatch && batch.createdAt < previousBatch.createdAt) break
      if (batch.id === previousBatch?.id || this.foreignBatchIds.has(batch.id)) continue
      if (inputFileId ? batch.inputFileId !== inputFileId : batch.requestCount !== requestCount) continue
      // Without an input file, only the results identify a batch: another one may have the same size.
      if (!inputFileId && !batch.hasEnded) mayExist = true
      else if (inputFileId || (await this.hasMatchingResults(batch))) {
        this.store.updateRecord(this.record, { batchId: batch.id })
        return batch
      } else this.foreignBatchIds.add(batch.id)
    }
    return mayExist ? 'unconfirmed' : 'absent'
  }

  private async hasMatchingResults(batch: RemoteBatch): Promise<boolean> {
    let isMatch = false
    try {
      await this.client.readResults(batch, ({ customId }) => {
        isMatch = this.getRequestIndex(customId) !== undefined
        return false
      })
    } catch (error) {
      if (!hasStatus(error, 404)) throw error
    }
    return isMatch
  }

  /** Deletes what the vendor stores for this batch, and then the record. */
  async remove(batch?: RemoteBatch): Promise<void> {
    const { client, record } = this
    if (record.inputFileId) await client.deletePath(getFilePath(record.inputFileId))
    else if (client.dialect.usesInputFile) await client.deleteFilesNamed(this.fileName)
    for (const path of batch?.storagePaths ?? []) await client.deletePath(path)
    this.store.deleteRecord(record)
  }
}
