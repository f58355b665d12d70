// Progress reporting and disk space checks for the embedded model's slow operations.
import { statfsSync } from 'node:fs'
import { createUsageError } from '../../lib/errors.ts'
import { createPrivateDirectory } from '../../lib/files/write.ts'

/** Cancellation and status callbacks for a slow step, such as a download, a conversion or prompt evaluation. */
export interface ProgressOptions {
  signal: AbortSignal
  onNotice?(message: string): void
  onProgress?(text: string): void
}

const BAR_COLUMNS = 12
const PROGRESS_STEP_COUNT = 500

export const formatDecimalBytes = (bytes: number): string =>
  bytes < 1e9 ? `${Math.ceil(bytes / 1e6)} MB` : `${(bytes / 1e9).toFixed(1)} GB`

/** Returns a callback that reports progress toward `total`. It calls `onProgress` only when the step changes. */
export function createProgressReporter(
  label: string,
  total: number,
  unit: 'MB' | 'tokens',
  { onProgress }: ProgressOptions,
): (completedAmount: number) => void {
  const toDisplayUnit = (amount: number): number => (unit === 'MB' ? Math.round(amount / 1e6) : amount)
  let lastStep = -1
  return (completedAmount) => {
    const fraction = Math.min(1, completedAmount / Math.max(1, total))
    const step = Math.floor(fraction * PROGRESS_STEP_COUNT)
    if (step === lastStep) return
    lastStep = step
    const bar = '█'.repeat(Math.round(fraction * BAR_COLUMNS)).padEnd(BAR_COLUMNS, '░')
    onProgress?.(`${label} ${bar} ${toDisplayUnit(completedAmount)} of ${toDisplayUnit(total)} ${unit}`)
  }
}

export function checkDiskSpace(directory: string, requiredBytes: number, modelName: string): void {
  createPrivateDirectory(directory)
  const { bavail, bsize } = statfsSync(directory)
  if (bavail * bsize >= requiredBytes) return
  throw createUsageError(
    `${modelName} requires ${formatDecimalBytes(requiredBytes)} in ${directory}, but only ${formatDecimalBytes(bavail * bsize)} is available. ` +
      'Free disk space, or set XDG_CACHE_HOME to a directory on a larger disk.',
  )
}
