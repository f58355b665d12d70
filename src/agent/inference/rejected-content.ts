// Removes content that a provider rejects from the history. The current user message is never modified.
import { isSameJson } from '../../lib/json/json.ts'
import { TOOL_IMAGES_MESSAGE } from '../../protocols/chat.ts'
import { ProviderFailure } from '../../protocols/errors.ts'
import { containsMedia, type MediaKind, replaceMedia } from '../../protocols/media.ts'
import { protocols } from '../../protocols/protocols.ts'
import type { Item } from '../../protocols/types.ts'
import type { Session } from '../session.ts'

const TOO_MANY_IMAGES_PATTERN =
  /many.image|too many|maximum (of|number)|(at most|up to|only|more than) (\d+|one) image/i

const formatRemovalNote = (contentKind: string): string =>
  `[The ${contentKind} that stood here was taken out, since you cannot take it. If the question depends on it, say that you have not seen it.]`

/** Finds the running turn's user message by its text, which survives a provider change, or else by its position. */
function findPromptIndex({ items, state: { userMessage, userMessageApi }, protocol }: Session): number {
  const views = items.map(protocol.decode)
  const text = userMessage && userMessageApi && protocols[userMessageApi].decode(userMessage).text
  const matchIndex = views.findLastIndex((view) => view.role === 'user' && view.text === text)
  return matchIndex >= 0
    ? matchIndex
    : views.findLastIndex((view) => view.role === 'user' && view.text !== TOOL_IMAGES_MESSAGE)
}

function replaceItems(session: Session, transform: (item: Item, index: number) => Item): boolean {
  const items = session.items.map(transform)
  const isChanged = items.some((item, index) => !isSameJson(item, session.items[index]))
  if (isChanged) session.setItems('remove', items)
  return isChanged
}

/** Returns a notice, or `undefined` if nothing was removed. Throws if the current user message caused `failure`. */
export function removeRejectedContent(session: Session, failure: ProviderFailure): string | undefined {
  const { items, protocol, model } = session
  const promptIndex = findPromptIndex(session)
  const lastReplyIndex = items.findLastIndex(
    (item, index) => index < promptIndex && protocol.decode(item).role === 'assistant',
  )

  // A server without PDF support may report a PDF as an unsupported image.
  const kindsByProblem: Record<string, MediaKind[]> = { image: ['image', 'PDF'], PDF: ['PDF'] }
  const kind = kindsByProblem[failure.category ?? '']?.find((candidate) =>
    items.some((item) => containsMedia(item, candidate, protocol)),
  )
  if (kind) {
    const isInPrompt = promptIndex >= 0 && containsMedia(items[promptIndex] as Item, kind, protocol)
    // If the current message has a file, files that were already answered are the cause only when there are too many.
    const isPossibleCause = (index: number): boolean =>
      !isInPrompt || index > lastReplyIndex || TOO_MANY_IMAGES_PATTERN.test(failure.message)
    const removeMedia = (item: Item, index: number): Item =>
      index !== promptIndex && isPossibleCause(index)
        ? replaceMedia(item, kind, protocol, formatRemovalNote(kind))
        : item
    if (replaceItems(session, removeMedia)) {
      return `${model} rejected the ${kind}s in earlier messages or tool results, so they were removed from the request.`
    }
    if (!isInPrompt) return undefined
    const isRow = session.kind === 'row'
    const hint = `Attach a smaller file or its text, or use a model that supports it${isRow ? '.' : ': chat -m MODEL /continue'}`
    const message = `${failure.message}\n${model} rejected the ${kind} in your message, so it was not answered. ${hint}`
    throw new ProviderFailure(message, { isPermanent: true, isFatal: !isRow, hasHint: true })
  }

  // An earlier message that was rejected would cause every later request to be rejected too.
  if (!failure.isPermanent || failure.isFatal) return undefined
  const [note] = session.encode({ role: 'user', text: formatRemovalNote('message') })
  const isUnanswered = (item: Item, index: number): boolean =>
    index > lastReplyIndex && index < promptIndex && protocol.decode(item).role === 'user'
  if (!note || !replaceItems(session, (item, index) => (isUnanswered(item, index) ? note : item))) return undefined
  return `${model} rejected the request, so an earlier unanswered message was removed.`
}
