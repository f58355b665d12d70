// --batch: spools stdin, and runs the job's batches while the results are printed in input order.
import { addAbortSignal, type Readable } from 'node:stream'
import { createUsageError } from '../../lib/errors.ts'
import { limitHeapGrowth } from '../../lib/runtime/runtime.ts'
import { BatchRun } from '../../rows/batch/run.ts'
import { SpoolFile } from '../../rows/batch/spool.ts'
import type { RowJob } from '../../rows/job.ts'
import type { CompletedRow } from '../../rows/run-rows.ts'
import type { ProgressBar } from '../../terminal/progress.ts'
import type { App } from '../app.ts'
import type { InputRow, RowFormat } from './row-format.ts'

const LONG_JOB_BYTES = 64 * 1024

export interface BatchRowsOptions {
  input: Readable
  signal: AbortSignal
  progress: ProgressBar
  /** Reads the rows to print. */
  readRows(input: AsyncIterable<Buffer>): AsyncIterable<InputRow>
  /** Creates a format for each pass that only builds requests. */
  createFormat(): Promise<RowFormat>
}

export async function* runBatchRows(
  app: App,
  job: RowJob,
  { input, progress, readRows, createFormat, signal }: BatchRowsOptions,
): AsyncGenerator<CompletedRow<InputRow>> {
  const { log } = app.output
  if (!app.flags.continue && !app.getSessionName(false))
    throw createUsageError('--batch requires -s NAME, so that the same command can collect the results later.')
  using spool = new SpoolFile()
  const batchRun = new BatchRun(job, {
    signal,
    async *readRows() {
      yield* (await createFormat()).readRows(spool.read(), true)
    },
    onStatus(status) {
      if (!progress.isVisible && status !== progress.status) log.info(`${status}.`)
      progress.status = status
    },
  })
  for await (const chunk of addAbortSignal(signal, input)) spool.append(chunk)
  if (spool.byteLength > LONG_JOB_BYTES) limitHeapGrowth()

  try {
    yield* batchRun.runRows(readRows(spool.read()))
  } finally {
    progress.status = undefined
    if (batchRun.hasOpenBatches)
      log.warn(
        `Submitted batches keep running. Rerun the same command to collect them, or cancel them with "chat /delete '${job.session.name}'".`,
      )
  }
}
