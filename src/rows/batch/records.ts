// The stored state of a conversation's open batches. Each step is written before the vendor can act on it.
import { readFileSync, rmSync } from 'node:fs'
import { join } from 'node:path'
import type { Api } from '../../config/settings.ts'
import { attempt, createUsageError } from '../../lib/errors.ts'
import { paths } from '../../lib/files/app-paths.ts'
import { listDirectory } from '../../lib/files/read.ts'
import { createPrivateDirectory, createWriteError, replaceFile } from '../../lib/files/write.ts'

export const RECORD_VERSION = 1

export interface BatchRecord {
  version: typeof RECORD_VERSION
  /** Random. It is part of every `custom_id` and of the input file's name, which proves that they belong to this batch. */
  token: string
  jobId: string
  provider: string
  api: Api
  requestCount: number
  byteLength: number
  inputFileId?: string
  /** The account's newest batch before this one was created. It bounds the search for this one. */
  previousBatch?: { id: string; createdAt: number }
  /** Set once the create request may have arrived: the time by which the vendor would list the batch. */
  listedBy?: number
  batchId?: string
  /** The results are in the journal, and only the vendor's copies remain to be deleted. */
  isCollected?: boolean
}

export const formatBatchCount = (count: number, adjective: string): string =>
  `${count} ${adjective} ${count === 1 ? 'batch' : 'batches'}`

/** Two files per batch: TOKEN.json has the record, and TOKEN.keys has the row keys of each request. */
export class BatchRecordStore {
  private readonly directory: string

  constructor(conversationName: string) {
    this.directory = join(paths.batches, conversationName)
  }

  getPath({ token }: Pick<BatchRecord, 'token'>, extension = 'json'): string {
    return join(this.directory, `${token}.${extension}`)
  }

  listRecords(): BatchRecord[] {
    const tokens = listDirectory(this.directory).flatMap((name) => /^(\w+)\.json$/.exec(name)?.[1] ?? [])
    return tokens.map((token) =>
      this.readFile<BatchRecord>(this.getPath({ token }), (record) => record.version === RECORD_VERSION),
    )
  }

  readKeys(record: BatchRecord): string[][] {
    return this.readFile<string[][]>(this.getPath(record, 'keys'), (keys) => keys.length === record.requestCount)
  }

  createRecord(record: BatchRecord, keys: string[][]): void {
    this.writeFile(this.getPath(record, 'keys'), keys)
    this.updateRecord(record, {})
  }

  updateRecord(record: BatchRecord, changes: Partial<BatchRecord>): void {
    this.writeFile(this.getPath(record), { ...record, ...changes })
    Object.assign(record, changes)
  }

  deleteRecord(record: BatchRecord): void {
    for (const extension of ['json', 'keys']) rmSync(this.getPath(record, extension), { force: true })
    if (!listDirectory(this.directory).some((name) => name.endsWith('.json')))
      rmSync(this.directory, { recursive: true, force: true })
  }

  private readFile<Value>(path: string, isValid: (value: Value) => boolean): Value {
    const value = attempt<Value>(() => JSON.parse(readFileSync(path, 'utf8')))
    if (value && isValid(value)) return value
    throw createUsageError(
      `Cannot read ${path}: expected batch state of version ${RECORD_VERSION}. Update chat, or remove the .json file to abandon that batch.`,
    )
  }

  private writeFile(path: string, value: unknown): void {
    try {
      createPrivateDirectory(this.directory)
      replaceFile(path, Buffer.from(JSON.stringify(value)), 0o600)
    } catch (error) {
      throw createWriteError(path, error)
    }
  }
}

/** Throws if the job `jobId` has rows in an open batch, because sending them directly would bill them twice. */
export function assertNoOpenBatch(conversationName: string, jobId: string): void {
  const isOpen = (record: BatchRecord): boolean =>
    record.jobId === jobId && record.listedBy !== undefined && !record.isCollected
  const batchCount = new BatchRecordStore(conversationName).listRecords().filter(isOpen).length
  if (batchCount === 0) return
  throw createUsageError(
    `The job "${conversationName}" has ${formatBatchCount(batchCount, 'open')}. Add --batch to collect the results, or cancel with /delete.`,
  )
}
