// /diff and /undo, which print and revert file changes.
import { relative } from 'node:path'
import {
  getCommandChangedFiles,
  getTurnEvents,
  type Undone,
  undoLastStep as undoTurn,
} from '../../agent/history/undo.ts'
import { recordInterruptedChanges } from '../../agent/tool-calls/workspace-snapshots.ts'
import { groupChangesByPath, listIrreversibleCalls } from '../../conversation/changes/changes.ts'
import { createUsageError } from '../../lib/errors.ts'
import { getLockOwner } from '../../lib/files/lock.ts'
import { oneLine } from '../../lib/text/text.ts'
import type { App } from '../app.ts'
import type { AppCommand } from './command.ts'

const MAX_LISTED_LINES = 40

const truncateLines = (lines: string[]): string[] =>
  lines.length > MAX_LISTED_LINES
    ? [...lines.slice(0, MAX_LISTED_LINES), `… and ${lines.length - MAX_LISTED_LINES} more`]
    : lines

/** Returns whether to revert the files that changed during shell commands, or undefined to cancel the undo. */
async function confirmRevert(app: App): Promise<boolean | undefined> {
  const fileLines = getCommandChangedFiles(app.session).map(
    (path) => `  ${relative(app.session.config.workspace, path)}`,
  )
  if (fileLines.length === 0 || app.skipsConfirmation) return true
  const message = [
    'These files changed while a command ran, possibly by your own edits:',
    ...truncateLines(fileLines),
  ].join('\n')
  if (!app.canConfirm)
    throw createUsageError(`${message}\nNothing was reverted. Add --yes to revert them; each file is backed up.`)
  if (!app.hasTerminal) return (await app.confirm(`${message}\nRevert them? Each file is backed up.`)) || undefined
  const choice = await app.showPrompt(({ selectOption }, io) => {
    io.output.write(`${io.visible(message)}\n`)
    return selectOption(io, 'Revert these files?', [
      { value: 'yes', label: 'Yes', hint: 'each file is backed up' },
      { value: 'leave', label: 'Skip them', hint: 'revert the rest of the turn' },
      { value: 'no', label: 'No', hint: 'cancel the undo' },
    ])
  })
  return choice === 'no' ? undefined : choice === 'yes'
}

function formatUndoResult(
  { wasClear, wasRepeated, files, commands, partly: partiallyRevertedCommands, keptIn: backupDirectory }: Undone,
  workspace: string,
): string {
  const toRelativePath = (path: string): string => relative(workspace, path)
  const outcomeLabels: Record<string, string> = { restored: 'Restored', removed: 'Removed' }
  const revertedLines = files
    .filter(({ outcome }) => outcomeLabels[outcome])
    .map(({ path, outcome }) => `${outcomeLabels[outcome]} ${toRelativePath(path)}.`)
  const skippedLines = files
    .filter(({ outcome }) => !outcomeLabels[outcome])
    .map(({ path, outcome }) => `Skipped ${toRelativePath(path)}: ${outcome}.`)
  const partialRevertHeading =
    'Changes by these commands outside the repository or in regenerable directories are not reverted:'
  return [
    ...(wasRepeated ? [] : [wasClear ? 'Reverted /clear.' : 'Reverted the last turn.']),
    ...truncateLines(revertedLines),
    ...truncateLines(skippedLines),
    ...(backupDirectory ? [`Overwritten files are backed up in ${backupDirectory}`] : []),
    ...commands.map((command) => `Cannot revert: ${command}`),
    ...(partiallyRevertedCommands.length > 0
      ? [
          partialRevertHeading,
          ...truncateLines([...new Set(partiallyRevertedCommands)].map((command) => `  ${oneLine(command)}`)),
        ]
      : []),
  ].join('\n')
}

export const undoCommand: AppCommand = {
  command: 'undo',
  description: 'Revert the last turn and its file changes',
  opens: 'history',
  modifiesConversation: true,
  usage: '[skip]',
  async run(args, app) {
    const { session } = app
    const skipsRemaining = args.length > 0
    if (skipsRemaining && args.join(' ') !== 'skip')
      throw createUsageError(`Invalid argument "${args.join(' ')}". Expected /undo or /undo skip.`)
    await recordInterruptedChanges(session)
    const revertsCommandChanges = !skipsRemaining && (await confirmRevert(app))
    if (revertsCommandChanges === undefined) return app.output.log.info('Nothing was reverted.')
    const result = undoTurn(session, revertsCommandChanges, skipsRemaining)
    if (skipsRemaining) return 'The remaining files were left as they are.'
    const report = formatUndoResult(result, session.config.workspace)
    if (result.remaining.length === 0) return report
    app.output.print(`${report}\n`)
    throw createUsageError(
      'The undo is incomplete. Run /undo again to retry the skipped files, or /undo skip to leave them.',
    )
  },
}

export const diffCommand: AppCommand = {
  command: 'diff',
  description: "Print the last turn's file changes, or all of them, as a patch",
  args: { all: { description: 'Pass "all" for the changes of the whole conversation' } },
  usage: '[all]',
  opens: 'history',
  reports: true,
  async run([scope], { session, output }) {
    const includesAll = scope !== undefined
    if (includesAll && scope.toLowerCase() !== 'all')
      throw createUsageError(`Invalid argument "${scope}". Expected /diff or /diff all.`)
    if (!session.isBusy && !getLockOwner(session.name)) await recordInterruptedChanges(session)
    const events = getTurnEvents(session, includesAll)
    const { createPatch } = await import('../../conversation/changes/patch.ts')
    const { text, omittedPaths, mixedPaths, inexactPaths } = createPatch(groupChangesByPath(events), {
      baseDirectory: session.undoSupport.repository ?? session.config.workspace,
      blobs: session.conversation.blobs,
      isConsolidated: includesAll,
      isForDisplay: output.stdoutIsTerminal,
    })
    if (text) output.printDiff(text)
    else if (omittedPaths.size === 0 && inexactPaths.length === 0)
      output.log.info(`The ${includesAll ? 'conversation' : 'last turn'} has no recorded file changes.`)
    for (const [reason, names] of omittedPaths)
      output.log.warn(`Omitted from the patch (${reason}): ${truncateLines(names).join(', ')}`)
    if (mixedPaths.length > 0)
      output.log.warn(
        `The patch includes edits made outside this conversation: ${truncateLines(mixedPaths).join(', ')}`,
      )
    for (const command of truncateLines([...new Set(listIrreversibleCalls(events))]))
      output.log.warn(`Changes were not fully recorded for: ${oneLine(command)}`)
    if (inexactPaths.length === 0) return
    const names = truncateLines([...new Set(inexactPaths)]).join(', ')
    const problem = `The patch does not reproduce ${names}: a secret is masked, or content is omitted. For exact content, use git diff.`
    if (!output.stdoutIsTerminal) throw createUsageError(problem)
    output.log.warn(problem)
  },
}
