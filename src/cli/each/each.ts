// --each and --grep: connects stdin, stdout and the flags to a job.
import { addAbortSignal, type Readable } from 'node:stream'
import { CostLimitError } from '../../agent/cost-tracker.ts'
import type { Prompt } from '../../conversation/attachments.ts'
import { JournalFailure } from '../../conversation/journal.ts'
import { createUsageError } from '../../lib/errors.ts'
import { limitHeapGrowth } from '../../lib/runtime/runtime.ts'
import { formatUsd } from '../../lib/text/format-usd.ts'
import { RowJob } from '../../rows/job.ts'
import { type CompletedRow, runRows } from '../../rows/run-rows.ts'
import type { JobOptions, RowResult } from '../../rows/types.ts'
import { ProgressBar } from '../../terminal/progress.ts'
import type { App } from '../app.ts'
import { openStdin } from '../input/stdin.ts'
import { getExitCode } from '../report-failure.ts'
import { restoreCode } from '../shapes/code-output.ts'
import type { OutputFormat } from '../shapes/output-formats.ts'
import { createMatcher } from './grep.ts'
import { createFileFormat, createLineFormat } from './lines.ts'
import { type InputRow, printRowResult, type RowFormat, reportRowError } from './row-format.ts'

const LONG_JOB_ROW_COUNT = 1000

const getUnitName = ({ flags }: App): string => flags.by?.toLowerCase() ?? 'line'

function createJobOptions(app: App, outputFormat?: OutputFormat): JobOptions {
  const { flags } = app
  const packSize = Number(flags.pack ?? 1)
  return {
    shape: outputFormat && { ...outputFormat, parse: async (...args) => (await outputFormat.parse(...args)).json },
    concurrency: flags.jobs === undefined ? undefined : Number(flags.jobs),
    packSize,
    deduplicates: Boolean(flags.grep || flags.pack || flags.batch),
    defaultTools: flags.batch ? 'never' : getUnitName(app) === 'line' && !flags.pack ? 'read' : 'none',
    requested: app.requestOptions,
    recordsUsage: app.isPersistent,
  }
}

async function createRowFormat(app: App, job: RowJob, outputFormat?: OutputFormat): Promise<RowFormat> {
  const unitName = getUnitName(app)
  if (unitName === 'csv')
    return (await import('./csv/format.ts')).createCsvFormat(
      app,
      outputFormat?.kind === 'schema' ? outputFormat.schema : undefined,
      job.fallbacks.length > 0,
    )
  if (unitName === 'chunk')
    return (await import('./chunks.ts')).createChunkFormat(app, job, outputFormat?.kind === 'code')
  return unitName === 'file' ? createFileFormat(app) : createLineFormat(app)
}

/** Prints the first request on stdout, and the estimate for all rows on stderr. */
async function printEstimate(app: App, job: RowJob, rowFormat: RowFormat, input: Readable): Promise<number> {
  const { flags, output } = app
  const { estimateJob } = await import('../../rows/estimate.ts')
  const lines = await app.runCancellable((signal) =>
    estimateJob(job, rowFormat.readRows(addAbortSignal(signal, input)), {
      signal,
      usesBatch: flags.batch === true,
      async onFirstUnit(unit) {
        output.print(JSON.stringify((await job.createRequest(unit, signal)).body, null, flags.json ? 0 : 2))
      },
    }),
  )
  for (const line of lines) output.log.info(line)
  return 0
}

/** Restores the row's secrets, line endings and UTF-8 BOM in the output of --code. */
function finalizeResult({ attachment, result }: CompletedRow<InputRow>, outputFormat?: OutputFormat): RowResult {
  if (outputFormat?.kind !== 'code' || !attachment || 'error' in result) return result
  try {
    const format = 'text' in attachment ? attachment.decoded : undefined
    const bom = format?.hasBom && format.encoding === 'utf-8' ? '\ufeff' : ''
    return { ...result, json: JSON.stringify(bom + restoreCode(JSON.parse(result.json), [attachment])) }
  } catch (error) {
    return { error }
  }
}

async function* countRows(rows: AsyncIterable<InputRow>, progress: ProgressBar): AsyncGenerator<InputRow> {
  let rowCount = 0
  for await (const row of rows) {
    if (++rowCount === LONG_JOB_ROW_COUNT) limitHeapGrowth()
    progress.addRow()
    yield row
  }
  progress.isInputComplete = true
}

function reportEarlyStop({ output, session }: App, error: unknown, rowCount: number): void {
  const detail =
    error instanceof CostLimitError
      ? ` at a cost of ${formatUsd(session.costTracker.spentUsd)}`
      : error instanceof JournalFailure && rowCount > 0 && ', but the last results were not stored'
  if (detail) output.log.info(`Printed ${rowCount} rows${detail}. The remaining rows were not sent.`)
}

export async function runEach(app: App, prompt: Prompt, outputFormat?: OutputFormat): Promise<number> {
  const { flags, output } = app
  const input = openStdin(app)
  if (!input)
    throw createUsageError(`${flags.grep ? '--grep' : '--each'} requires rows on stdin. Pipe or redirect the input.`)
  if (flags.grep && !prompt.text)
    throw createUsageError('--grep requires a claim, as in: chat --grep is about a refund')
  const isMatch = flags.grep ? createMatcher(outputFormat) : undefined
  // Indexing the stored rows precedes the first row.
  if (app.session.conversation.position > LONG_JOB_ROW_COUNT) limitHeapGrowth()
  const job = await RowJob.open(app.session, prompt, createJobOptions(app, outputFormat))
  const createFormat = (): Promise<RowFormat> => createRowFormat(app, job, outputFormat)
  const rowFormat = await createFormat()
  if (flags['dry-run']) return printEstimate(app, job, rowFormat, input)

  const progress = new ProgressBar(output.view?.options.showsActivity ? output.screen : undefined)
  job.options.onUsage = (usage) => progress.addUsage(usage)
  const readRows = (chunks: AsyncIterable<Buffer>): AsyncIterable<InputRow> =>
    countRows(rowFormat.readRows(chunks), progress)
  let exitCode = 0
  let matchCount = 0

  function printResult(row: InputRow, result: RowResult): void {
    if ('error' in result) exitCode ||= getExitCode(result.error)
    progress.completeRow(row.input, 'error' in result)
    if (!isMatch) return rowFormat.printResult(row, result)
    if ('error' in result) return reportRowError(app, row, result.error)
    if (!isMatch(result.json)) return
    matchCount++
    if (flags.json) printRowResult(app, row, result)
    else rowFormat.printMatch(row)
  }

  try {
    await app.runCancellable(async (signal) => {
      try {
        const rows = flags.batch
          ? (await import('./batch.ts')).runBatchRows(app, job, { input, signal, progress, readRows, createFormat })
          : runRows(job, readRows(input), signal)
        for await (const row of rows) {
          printResult(row.source, finalizeResult(row, outputFormat))
          await output.waitForDrain()
        }
      } finally {
        input.destroy()
        progress.close()
        rowFormat.reportWarnings?.()
      }
    })
  } catch (error) {
    reportEarlyStop(app, error, progress.completedCount)
    throw error
  }
  if (progress.failedCount > 0) output.log.error(`${progress.failedCount} of ${progress.completedCount} rows failed.`)
  if (isMatch) return exitCode || Number(matchCount === 0)
  const emptyInputMessage = getUnitName(app) === 'csv' ? 'stdin has no record below its header' : 'stdin is empty'
  if (progress.completedCount === 0 && outputFormat?.kind === 'check')
    throw createUsageError(`${emptyInputMessage}, but --check requires input.`)
  if (progress.completedCount === 0) output.log.warn(`${emptyInputMessage}.`)
  return exitCode
}
