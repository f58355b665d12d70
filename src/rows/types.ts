// The types that the row engine shares with its callers.

import type { RequestOptions } from '../agent/options.ts'
import type { Shape } from '../agent/run-turn.ts'
import type { Attachment } from '../conversation/attachments.ts'
import type { Source } from '../protocols/search.ts'
import type { Usage } from '../protocols/types.ts'

export interface RowSource {
  /** Returns the model's input, or undefined if the row needs no request. An exception fails only this row. */
  loadAttachment(): Attachment | undefined | Promise<Attachment>
}

/** `json` is the output as JSON text. `model` identifies the model that answered, if the job has a fallback. */
export type RowResult = { json: string; model?: string; sources?: Source[] } | { error: unknown }

export interface KeyedRow {
  /** Hash of the job's identity and the row's content. */
  key: string
  attachment: Attachment
}

/** The rows of one request: a single row, or a pack. */
export type Unit = KeyedRow[]

export interface JobOptions {
  /** `parse` returns the output as JSON text. */
  shape?: Shape<string>
  /** Upper bound of concurrent requests. */
  concurrency?: number
  /** Maximum number of rows in one request. */
  packSize?: number
  /** Whether identical rows share one answer. Always true for packs. */
  deduplicates?: boolean
  /** The tools of a row if the user selected none. `never` also ignores options that approve tool calls. */
  defaultTools: 'read' | 'none' | 'never'
  /** The options of this run that were applied to the conversation. */
  requested: Pick<RequestOptions, 'model' | 'set'>
  /** Whether usage that is not stored with an answer is written to the usage ledger. */
  recordsUsage: boolean
  onUsage?(usage: Usage): void
}
