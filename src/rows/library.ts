// Adapts a job to the library: rows are strings or attachments, and outputs are values instead of JSON text.

import type { Shape } from '../agent/run-turn.ts'
import type { Session } from '../agent/session.ts'
import { type Attachment, isEmptyAttachment, type Prompt, STDIN_NAME } from '../conversation/attachments.ts'
import { iterateWithConsole, runWithNormalConsole } from '../lib/console-scope.ts'
import { createUsageError } from '../lib/errors.ts'
import { isObject } from '../lib/json/json.ts'
import type { Source } from '../protocols/search.ts'
import { getContent } from './identity.ts'
import { RowJob } from './job.ts'
import { type CompletedRow, runRows } from './run-rows.ts'
import type { RowSource } from './types.ts'

export type RowInput = string | Attachment

export interface EachOptions<Value = string> {
  signal?: AbortSignal
  /** The result of `parse` is stored as JSON, so it must be serializable. */
  shape?: Shape<Value>
  /** Maximum number of concurrent requests. */
  jobs?: number
  /** Maximum number of rows in one request. */
  pack?: number
  /** Sends the rows through the vendor's batch API. Requires a saved conversation, and reads all rows first. */
  batch?: boolean
}

export type RowOutcome<Input, Value> =
  { input: Input; output: Value; model?: string; sources?: Source[] } | { input: Input; error: unknown }

function toAttachment(input: RowInput): Attachment {
  const attachment =
    typeof input === 'string' ? { name: STDIN_NAME, text: input, bytes: Buffer.byteLength(input) } : input
  const isValid =
    isObject(attachment) &&
    typeof attachment.name === 'string' &&
    attachment.bytes >= 0 &&
    getContent(attachment) !== undefined
  if (!isValid)
    throw createUsageError(`Invalid row ${JSON.stringify(input)?.slice(0, 80)}. Expected a string or an attachment.`)
  if (attachment.bytes === 0 || isEmptyAttachment(attachment)) throw createUsageError('The row is empty.')
  return attachment
}

async function* runBatchRows<Row extends RowSource>(
  job: RowJob,
  sources: AsyncIterable<Row>,
  signal: AbortSignal,
): AsyncGenerator<CompletedRow<Row>> {
  const { BatchRun } = await import('./batch/run.ts')
  const rows: Row[] = []
  async function* readRows(): AsyncGenerator<Row> {
    yield* rows
  }
  const batchRun = new BatchRun(job, { signal, readRows, onStatus() {} })
  for await (const row of sources) {
    signal.throwIfAborted()
    rows.push(row)
  }
  yield* batchRun.runRows(readRows())
}

export async function* runLibraryRows<Input extends RowInput, Value>(
  session: Session,
  inputs: Iterable<Input> | AsyncIterable<Input>,
  prompt: Prompt,
  { signal = new AbortController().signal, shape, jobs, pack, batch }: EachOptions<Value>,
): AsyncGenerator<RowOutcome<Input, Value>> {
  if (typeof inputs !== 'object' || !inputs || !(Symbol.iterator in inputs || Symbol.asyncIterator in inputs))
    throw createUsageError(`each(): rows has the type ${typeof inputs}. Expected an array or another iterable.`)
  if (batch && !session.conversation.isSaved)
    throw createUsageError('each(): batch requires a saved conversation. Pass a session name to open().')
  async function* createSources() {
    for await (const input of inputs) yield { input, loadAttachment: () => toAttachment(input) }
  }
  session.assertIdle()
  const { promise: endPromise, resolve: endJob } = Promise.withResolvers<void>()
  const idlePromise = session.runExclusive(() => endPromise)
  try {
    session.costTracker.limitError = undefined
    const job = await RowJob.open(
      session,
      { ...prompt, text: prompt.text ?? '' },
      {
        shape: shape && { ...shape, parse: async (text) => JSON.stringify((await shape.parse(text)) ?? null) },
        concurrency: jobs,
        packSize: pack,
        defaultTools: batch ? 'never' : pack ? 'none' : 'read',
        requested: session.options,
        recordsUsage: session.conversation.isSaved,
      },
    )
    const sources = iterateWithConsole(createSources(), runWithNormalConsole)
    for await (const { source, result } of (batch ? runBatchRows : runRows)(job, sources, signal)) {
      const { input } = source
      if ('error' in result) yield { input, error: result.error }
      else
        yield {
          input,
          output: JSON.parse(result.json),
          ...(result.model && { model: result.model }),
          ...(result.sources && { sources: result.sources }),
        }
    }
  } finally {
    endJob()
    await idlePromise
  }
}
