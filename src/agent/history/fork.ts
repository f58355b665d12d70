// Copies a conversation up to a point in its history.
import { existsSync } from 'node:fs'
import { Conversation, generateConversationName } from '../../conversation/conversation.ts'
import { getJournalPath } from '../../conversation/journal.ts'
import { createUsageError } from '../../lib/errors.ts'
import { Session } from '../session.ts'
import { sliceEvents } from './undo.ts'

/** Creates a conversation with the history of `session` up to `point`. */
export async function forkSession(
  session: Session,
  point?: string,
  name = generateConversationName(),
  save = session.conversation.isSaved,
): Promise<Session> {
  const [startEvent, ...events] = sliceEvents(session.conversation.readHistory(), point)
  if (existsSync(getJournalPath(name)))
    throw createUsageError(`A conversation named ${name} already exists. Choose another name.`)
  const forkedConversation = await Conversation.open(name, session.conversation.blobs, save)
  const title = startEvent?.type === 'start' ? startEvent.title : undefined
  forkedConversation.recordStart({ directory: session.config.workspace, parent: session.name, title })
  forkedConversation.importEvents(events)
  return new Session('main', forkedConversation, session)
}
