// Undo, retry, clear and fork points. The journal is append-only, so each of these records a new event.

import { existsSync } from 'node:fs'
import { join } from 'node:path'
import { maskSecrets } from '../../config/secrets.ts'
import { groupChangesByPath, listIrreversibleCalls, type RecordedChange } from '../../conversation/changes/changes.ts'
import { listAncestors } from '../../conversation/changes/raw-paths.ts'
import { listRevertiblePaths, type RevertResult, revertFiles } from '../../conversation/changes/revert.ts'
import type { RequestSettings, SetReason, StoredEvent } from '../../conversation/events.ts'
import { applyEvent, type ConversationState, getItems, reduceEvents } from '../../conversation/reducer.ts'
import { createUsageError } from '../../lib/errors.ts'
import { paths } from '../../lib/files/app-paths.ts'
import { formatLocalTime } from '../../lib/time.ts'
import { TOOL_IMAGES_MESSAGE } from '../../protocols/chat.ts'
import { convertHistory } from '../../protocols/conversion.ts'
import { protocols } from '../../protocols/protocols.ts'
import type { Item } from '../../protocols/types.ts'
import type { Session } from '../session.ts'
import { closeRound, recoverInterruptedCalls } from '../tool-calls/batch.ts'

/** A turn, a /clear or a job that changed files: its events, and the state before and after its first event. */
interface Step {
  events: StoredEvent[]
  stateBefore: ConversationState
  stateAtStart: ConversationState
  isClear: boolean
}

export const startsTurn = (event: StoredEvent): boolean =>
  event.type === 'append' && event.role === 'user' && !event.followUp

/** A shell escape is a turn of its own only once the model has replied to it. */
const isShellEscape = (events: StoredEvent[]): boolean =>
  events.some((event) => 'shell' in event && event.shell) &&
  !events.some((event) => event.type === 'append' && event.role === 'assistant')

type StepEvents = { position: number; events: StoredEvent[] }

/** Removes and returns what /undo reverts: the last turn or /clear, with the shell escapes that follow it. */
function popUndoableStep(steps: StepEvents[]): StepEvents | undefined {
  const poppedSteps = steps.splice(steps.findLastIndex(({ events }) => !isShellEscape(events)))
  return poppedSteps[0] && { position: poppedSteps[0].position, events: poppedSteps.flatMap(({ events }) => events) }
}

/** The files that the most recent undo skipped, and the events of its turn. */
interface PartialUndo {
  events: StoredEvent[]
  remaining: string[]
}

/** Returns the steps that have not been undone. A partial undo can be repeated until the next turn starts. */
function listSteps(allEvents: StoredEvent[]): { steps: StepEvents[]; partialUndo?: PartialUndo } {
  const steps: StepEvents[] = []
  let undoneEvents: StoredEvent[] | undefined
  let remaining: string[] = []
  /** The last run of --each. It becomes a step with its first file change. */
  let jobStep: StepEvents | undefined
  for (const [position, event] of allEvents.entries()) {
    const reason = event.type === 'set' ? event.reason : undefined
    const previousEvent = allEvents[position - 1]
    if (event.type === 'job') jobStep = { position, events: [] }
    else if (event.type === 'append' || reason === 'undo' || reason === 'clear') jobStep = undefined
    else if (jobStep && (event.type === 'file.start' || event.type === 'files.start')) {
      steps.push(jobStep)
      ;[jobStep, undoneEvents, remaining] = [undefined, undefined, []]
    }
    if (event.type === 'files.undo') remaining = remaining.length > 0 ? event.remaining : []
    else if (reason === 'undo') {
      undoneEvents = popUndoableStep(steps)?.events
      // The list precedes the `set` event, so that a crash between the two leaves the turn in place.
      remaining = previousEvent?.type === 'files.undo' ? previousEvent.remaining : []
    } else if (startsTurn(event) || reason === 'clear') {
      steps.push({ position, events: [event] })
      if (!isShellEscape([event])) [undoneEvents, remaining] = [undefined, []]
    } else (jobStep ?? steps.at(-1))?.events.push(event)
  }
  return { steps, partialUndo: undoneEvents && remaining.length > 0 ? { events: undoneEvents, remaining } : undefined }
}

/** Returns the step that /undo reverts or, with `isForRetry`, the step of the last user message. */
function findLastStep(session: Session, isForRetry = false): Step | undefined {
  const allEvents = session.conversation.readHistory()
  const { steps } = listSteps(allEvents)
  const { position = 0, events } =
    (isForRetry ? steps.findLast((step) => step.events[0]?.type !== 'job') : popUndoableStep(steps)) ?? {}
  if (!events) return undefined
  return {
    events,
    stateBefore: reduceEvents(allEvents.slice(0, position)),
    stateAtStart: reduceEvents(allEvents.slice(0, position + 1)),
    isClear: events[0]?.type === 'set',
  }
}

const getUserTexts = (state: ConversationState): (string | undefined)[] =>
  getItems(state).map((item) => {
    const { role, text = '' } = protocols[state.setup?.api ?? 'chat'].decode(item)
    return role === 'user' ? text : undefined
  })

/** Maps the user message at `index` to its index in a rewritten list, or -1. Both lists come from `getUserTexts`. */
function remapMessageIndex(
  index: number,
  previousTexts: (string | undefined)[],
  currentTexts: (string | undefined)[],
  reason: SetReason,
): number {
  const text = previousTexts[index]
  if (reason === 'compact') {
    // If part of the turn was summarized, truncating at its user message would leave that summary in the history.
    const newIndex = currentTexts.length - (previousTexts.length - index)
    return newIndex >= 0 && currentTexts[newIndex] === text ? newIndex : -1
  }
  const findIndexes = (texts: (string | undefined)[], isMatch: (text?: string) => boolean): number[] =>
    texts.flatMap((candidate, candidateIndex) => (isMatch(candidate) ? [candidateIndex] : []))
  const findByRankFromEnd = (isMatch: (text?: string) => boolean): number | undefined => {
    const indexes = findIndexes(currentTexts, isMatch)
    const laterCount = findIndexes(previousTexts, isMatch).filter((candidateIndex) => candidateIndex > index).length
    return indexes[Math.max(0, indexes.length - 1 - laterCount)]
  }
  return (
    findByRankFromEnd((candidate) => candidate === text) ??
    findByRankFromEnd((candidate) => candidate !== undefined) ??
    -1
  )
}

/** Returns the current index of the step's user message, or -1 if a compaction or /clear removed it. */
function findPromptIndex({ events, stateAtStart, isClear }: Step): number {
  if (isClear || !stateAtStart.setup) return -1
  const state = structuredClone(stateAtStart)
  let index = getItems(state).length - 1
  for (const event of events.slice(1)) {
    const reason = event.type === 'set' && (event.keep ?? 0) <= index ? event.reason : undefined
    const previousTexts = reason ? getUserTexts(state) : []
    applyEvent(state, event)
    if (reason) index = remapMessageIndex(index, previousTexts, getUserTexts(state), reason)
    if (index < 0) break
  }
  return index
}

/** Converts `items` from earlier request settings to the current provider, omitting the system prompt. */
function convertItems(session: Session, items: Item[], { api, provider }: RequestSettings = session.setup): Item[] {
  const sourceProtocol = protocols[api]
  const history = items.filter((item) => sourceProtocol.decode(item).role !== 'system')
  const isSameEndpoint = api === session.setup.api && provider === session.setup.provider
  return isSameEndpoint ? history : convertHistory(history, sourceProtocol, session.endpoint).items
}

/** Returns the history of `earlierState` with the current system prompt. */
const restoreItems = (session: Session, earlierState: ConversationState): Item[] => [
  ...session.items.slice(0, session.systemItemCount),
  ...convertItems(session, getItems(earlierState), earlierState.setup),
]

/** Returns the step's follow-up messages: the user's if `isSteering`, otherwise those that chat generated. */
function getFollowUps(session: Session, { events, stateAtStart }: Step, isSteering: boolean): Item[] {
  let { setup } = stateAtStart
  return events.flatMap((event) => {
    if (event.type === 'set') setup = event.profile
    const isMatch = 'followUp' in event && event.followUp && Boolean(event.steers) === isSteering
    return isMatch ? convertItems(session, event.items.slice(-1), setup) : []
  })
}

/** Whether the step removed rejected content from earlier messages, with no edit by the user in that step. */
function removedEarlierContent({ events }: Step): boolean {
  const reasons = events.flatMap((event) => (event.type === 'set' ? event.reason : []))
  return reasons.includes('remove') && !reasons.includes('edit')
}

const HISTORY_RESTORED_MESSAGE = 'The history was restored to its state before compaction.'

export interface Undone {
  wasClear: boolean
  files: RevertResult[]
  /** Calls whose effects cannot be reverted. */
  commands: string[]
  /** Calls for which only the changes inside the repository were reverted. */
  partly: string[]
  /** Directory with a backup of each command-modified file, taken before it was reverted. */
  keptIn?: string
  /** Paths that could not be reverted. The next undo retries them. */
  remaining: string[]
  /** Whether this call repeated or ended a partial undo, and so reverted no further turn. */
  wasRepeated: boolean
}

/** Returns the events of the last turn or, with `includesAll`, of every turn. Undone turns are excluded. */
export function getTurnEvents(session: Session, includesAll = false): StoredEvent[] {
  const { steps } = listSteps(session.conversation.readHistory())
  return includesAll ? steps.flatMap(({ events }) => events) : (popUndoableStep(steps)?.events ?? [])
}

/** Returns the index in `allEvents` of each prompt that has not been undone. */
export const listTurnStarts = (allEvents: StoredEvent[]): number[] =>
  listSteps(allEvents).steps.flatMap(({ position, events: [first] }) =>
    first && startsTurn(first) && !isShellEscape([first]) ? position : [],
  )

/** Returns the changes that the most recent undo skipped, if it can be repeated. */
function getRemainingChanges(session: Session): Map<string, RecordedChange[]> | undefined {
  const { partialUndo } = listSteps(session.conversation.readHistory())
  if (!partialUndo) return undefined
  const remainingPaths = new Set(partialUndo.remaining)
  // A skipped directory represents the paths in it.
  const isRemaining = (path: string): boolean =>
    [path, ...listAncestors(path)].some((candidate) => remainingPaths.has(maskSecrets(candidate.toWellFormed())))
  return new Map([...groupChangesByPath(partialUndo.events)].filter(([path]) => isRemaining(path)))
}

/** Lists the files that `undo` would revert because they changed during a command, possibly by the user's edit. */
export function getCommandChangedFiles(session: Session): string[] {
  const changesByPath = getRemainingChanges(session) ?? groupChangesByPath(getTurnEvents(session))
  return listRevertiblePaths(changesByPath, session.conversation.blobs).filter((path) =>
    changesByPath.get(path)?.some(({ isFromCommand }) => isFromCommand),
  )
}

function revertChanges(
  session: Session,
  changesByPath: Map<string, RecordedChange[]>,
  revertsCommands: boolean,
): Pick<Undone, 'files' | 'remaining' | 'keptIn'> {
  const { blobs, position } = session.conversation
  const backupDirectory = join(
    paths.undo,
    session.name,
    `overwritten-${formatLocalTime(new Date()).slice(0, 10)}-${position}`,
  )
  const result = revertFiles(changesByPath, {
    blobs,
    owner: session.name,
    projectDirectory: session.config.project,
    repository: session.undoSupport.repository,
    backupDirectory,
    revertsCommands,
  })
  return { ...result, keptIn: existsSync(backupDirectory) ? backupDirectory : undefined }
}

/**
 * Reverts the last step. The model, the settings and the user's edits to earlier turns are preserved. After a partial
 * undo, retries its remaining files instead or, with `skipsRemaining`, leaves them as they are.
 */
export function undoLastStep(session: Session, revertsCommands: boolean, skipsRemaining = false): Undone {
  const { conversation } = session
  const remainingChanges = getRemainingChanges(session)
  if (remainingChanges) {
    const result = revertChanges(session, skipsRemaining ? new Map() : remainingChanges, revertsCommands)
    conversation.record({ type: 'files.undo', remaining: result.remaining })
    return { ...result, wasClear: false, wasRepeated: true, commands: [], partly: [] }
  }
  if (skipsRemaining) throw createUsageError('There is nothing to skip: the last /undo left no files.')
  const step = findLastStep(session)
  if (!step) throw createUsageError('There is nothing to undo.')
  const jobEvent = step.events.find(({ type }) => type === 'job')
  const promptIndex = jobEvent ? session.items.length : findPromptIndex(step)
  const isRestored = promptIndex < 0 || removedEarlierContent(step)
  const items = isRestored ? restoreItems(session, step.stateBefore) : session.items.slice(0, promptIndex)
  const result = revertChanges(session, groupChangesByPath(step.events), revertsCommands)
  const commands = listIrreversibleCalls(step.events)
  const partlyRevertedCalls = listIrreversibleCalls(step.events, true).filter(
    // A confined command changes nothing outside the repository.
    (command) =>
      !commands.includes(command) && !session.toolbox.definition('tool', command.split(' ', 1)[0] ?? '')?.confined,
  )
  // Rows whose effects may persist stay stored, so that a rerun does not repeat them.
  if (jobEvent && commands.length + partlyRevertedCalls.length === 0)
    conversation.record({ type: 'job.undo', startedAt: jobEvent.at })
  else if (jobEvent) session.emitNotice("The job's rows stay stored. To run them again, use another -s name.")
  if (result.remaining.length > 0) conversation.record({ type: 'files.undo', remaining: result.remaining })
  session.setItems('undo', items, step.stateBefore.toolState)
  if (promptIndex < 0 && !step.isClear) session.emitNotice(HISTORY_RESTORED_MESSAGE)
  return { ...result, wasClear: step.isClear, wasRepeated: false, commands, partly: partlyRevertedCalls }
}

/**
 * Removes the replies to the last user message, so that it can be sent again. Steering messages are preserved, because
 * they may forbid an action that the model would repeat. Files are not reverted.
 */
export function removeLastReply(session: Session): void {
  const { items, protocol } = session
  const step = findLastStep(session, true)
  if (!step || step.isClear) {
    const promptIndex = items.findLastIndex((item) => protocol.decode(item).role === 'user')
    if (promptIndex < 0) throw createUsageError('Cannot retry: the conversation has no user message.')
    session.setItems('retry', items.slice(0, promptIndex + 1))
    return
  }
  const promptIndex = findPromptIndex(step)
  if (promptIndex < 0) {
    session.setItems(
      'retry',
      [...restoreItems(session, step.stateAtStart), ...getFollowUps(session, step, true)],
      step.stateBefore.toolState,
    )
    session.emitNotice(HISTORY_RESTORED_MESSAGE)
    return
  }
  // Read the steering messages from the current body, because /state may have edited them.
  const generatedTexts = new Set([
    TOOL_IMAGES_MESSAGE,
    ...getFollowUps(session, step, false).map((item) => protocol.decode(item).text),
  ])
  const isSteeringMessage = (item: Item): boolean =>
    protocol.decode(item).role === 'user' && !generatedTexts.has(protocol.decode(item).text)
  session.setItems(
    'retry',
    [...items.slice(0, promptIndex + 1), ...items.slice(promptIndex + 1).filter(isSteeringMessage)],
    step.stateBefore.toolState,
  )
}

/** Clears the history. Open calls get a result first, so that /undo cannot restore a call that would run again. */
export async function clearHistory(session: Session, signal: AbortSignal): Promise<void> {
  await recoverInterruptedCalls(session, signal)
  closeRound(session)
  session.setItems('clear', session.items.slice(0, session.systemItemCount), {})
}

/** Returns the events up to `point`: `N` is the end of turn N, `-N` is N turns back, and `@N` is journal line N. */
export function sliceEvents(events: StoredEvent[], point?: string): StoredEvent[] {
  if (point === undefined) return events
  const turnStartIndexes = events.flatMap((event, position) => (startsTurn(event) ? [position] : []))
  if (point.startsWith('@')) {
    const eventCount = Number(point.slice(1))
    if (eventCount >= 2 && eventCount <= events.length) return events.slice(0, eventCount)
    throw createUsageError(`Invalid point ${point}. Expected @2 to @${events.length} in this conversation.`)
  }
  const turnCount = Number(point) < 0 ? turnStartIndexes.length + Number(point) : Number(point)
  if (!(turnCount >= 0 && turnCount <= turnStartIndexes.length))
    throw createUsageError(`Turn ${point} not found: this conversation has ${turnStartIndexes.length}.`)
  const precedingEvents = events.slice(0, turnStartIndexes[turnCount])
  // Exclude the events that follow the turn, such as a compaction or an undo.
  const lastIndex = precedingEvents.findLastIndex((event) => event.type !== 'set' && event.type !== 'usage')
  return turnCount === 0 ? precedingEvents : precedingEvents.slice(0, lastIndex + 1)
}
