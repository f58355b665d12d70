// Offers to cancel the batches of a conversation before /delete or /prune deletes it.
import { createUsageError } from '../../lib/errors.ts'
import { acquireLock } from '../../lib/files/lock.ts'
import { discardBatches } from '../../rows/batch/discard.ts'
import { formatBatchCount } from '../../rows/batch/records.ts'
import type { App } from '../app.ts'

/** Returns false if the user keeps the batches, in which case the conversation must be kept too. */
export async function deleteBatches(app: App, name: string): Promise<boolean> {
  async function confirmCancel(runningCount: number): Promise<boolean> {
    const summary = `${name} has ${formatBatchCount(runningCount, 'running')}`
    const pronoun = runningCount === 1 ? 'it' : 'them'
    if (app.skipsConfirmation) return true
    if (!app.hasTerminal) throw createUsageError(`${summary}, so it was not deleted. Add --yes to cancel ${pronoun}.`)
    return app.confirm(`${summary}. Cancel ${pronoun} and delete ${name}?`)
  }

  await app.loadTools()
  // The lock keeps the batches of a job that is still waiting for them. This process may hold it already.
  const isOpen = app.session.name === name && app.session.conversation.isSaved
  const releaseLock = isOpen ? undefined : await acquireLock(name, `The conversation ${name}`)
  const { endpoints } = app.session
  const warn = (message: string): void => app.output.log.warn(message)
  try {
    return await app.runCancellable((signal) => discardBatches(name, { endpoints, signal, warn, confirmCancel }))
  } finally {
    releaseLock?.()
  }
}
