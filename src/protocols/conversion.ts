// Converts a history to another provider's protocol through the protocol-neutral `Message` type.
import { generateCallId } from './calls.ts'
import { protocols } from './protocols.ts'
import type { Endpoint, Item, Message, Protocol } from './types.ts'

/** Inserted where a server requires an assistant message that the model did not generate. */
export const FILLER_REPLY: Message = { role: 'assistant', text: 'Understood.' }

/** Decodes `items`, merging consecutive assistant items and consecutive tool items into one message each. */
export function decodeMessages(items: Item[], protocol: Protocol): Message[] {
  const messages: Message[] = []
  for (const message of items.map(protocol.decode)) {
    const lastMessage = messages.at(-1)
    const shouldMerge = lastMessage?.role === message.role && (message.role === 'assistant' || message.role === 'tool')
    if (!lastMessage || !shouldMerge) messages.push(message)
    else {
      lastMessage.text = [lastMessage.text, message.text].filter(Boolean).join('\n\n')
      lastMessage.reasoning = [lastMessage.reasoning, message.reasoning].filter(Boolean).join('\n\n')
      lastMessage.calls = [...(lastMessage.calls ?? []), ...(message.calls ?? [])]
      lastMessage.results = [...(lastMessage.results ?? []), ...(message.results ?? [])]
    }
  }
  return messages
}

export function convertHistory(
  items: Item[],
  sourceProtocol: Protocol,
  targetEndpoint: Endpoint,
): { items: Item[]; dropped: string[] } {
  const messages = decodeMessages(items, sourceProtocol)
  const newIdsByOldId = new Map<string, string>()
  const convertedItems = messages.flatMap((message, index) => {
    // Calls get new IDs in a format that every provider accepts. Unanswered calls keep their IDs, because the journal
    // records their progress by ID.
    const isUnanswered = index === messages.length - 1
    for (const { id } of message.calls ?? []) newIdsByOldId.set(id, isUnanswered ? id : generateCallId())
    const calls = message.calls?.map((call) => ({ ...call, id: newIdsByOldId.get(call.id) ?? call.id }))
    const results = message.results?.map((result) => ({ ...result, id: newIdsByOldId.get(result.id) ?? result.id }))
    const parts: Message[] = message.role === 'tool' ? [{ role: 'tool', results }] : []
    const role = message.role === 'tool' ? 'user' : message.role
    const { text, media } = message
    const followsResults = message.role === 'tool' || messages[index - 1]?.role === 'tool'
    if (targetEndpoint.quirks.needsReplyAfterResults && role === 'user' && followsResults && (text || media?.length)) {
      parts.push(FILLER_REPLY)
    }
    if (text || media?.length || calls?.length) parts.push({ role, text, media, calls })
    return parts.flatMap((part) => protocols[targetEndpoint.api].encode(part, targetEndpoint.quirks))
  })
  const hadReasoning =
    messages.some(({ reasoning }) => reasoning) ||
    sourceProtocol.stripReasoning(items).some((item, index) => item !== items[index])
  return { items: convertedItems, dropped: hadReasoning ? ['earlier reasoning'] : [] }
}
