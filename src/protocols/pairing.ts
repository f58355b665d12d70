// Every tool call requires exactly one result, directly after the assistant message that contains the call.
import type { Item, Message, Protocol, ToolCall, ToolResultPart } from './types.ts'

const REMOVED_RESULT_MESSAGE = 'The user removed this result. The call was not run again.'

/** Adds missing results and removes orphaned ones. Trailing calls in `pendingCallIds` may remain unanswered. */
export function repairCallPairing(
  protocol: Protocol,
  items: Item[],
  pendingCallIds: string[],
): { items: Item[]; repairs: string[] } {
  const encodeMessage = (message: Message): Item[] => protocol.encode(message, {})
  const repairedItems: Item[] = []
  const repairs: string[] = []
  let unansweredCalls = new Map<string, ToolCall>()
  let isInReply = false

  function addMissingResults(): void {
    if (unansweredCalls.size === 0) return
    const results: ToolResultPart[] = [...unansweredCalls.keys()].map((id) => ({
      id,
      text: REMOVED_RESULT_MESSAGE,
      failed: true,
    }))
    repairs.push(
      ...[...unansweredCalls.values()].map(
        ({ id, name }) => `added a placeholder result for tool call ${id} (${name})`,
      ),
    )
    repairedItems.push(...encodeMessage({ role: 'tool', results }))
    unansweredCalls = new Map()
  }

  for (const item of items) {
    const { role, calls = [], results = [], text, media } = protocol.decode(item)
    // Only the Responses protocol splits one assistant message across several items.
    const continuesReply = role === 'assistant' && isInReply && item.type !== undefined
    if (role !== 'tool' && !continuesReply) addMissingResults()
    isInReply = role === 'assistant'
    for (const call of calls) unansweredCalls.set(call.id, call)
    const pairedResults = results.filter(({ id }) => unansweredCalls.delete(id))
    const orphanedResults = results.filter((result) => !pairedResults.includes(result))
    repairs.push(...orphanedResults.map(({ id }) => `removed tool result ${id}, which has no matching call`))
    const hasUserContent = Boolean(text || media?.length)
    if (role === 'tool' && hasUserContent) addMissingResults()
    if (orphanedResults.length === 0) repairedItems.push(item)
    else repairedItems.push(...encodeMessage({ role: 'tool', results: pairedResults, text, media }))
  }
  if (!isInReply || !unansweredCalls.keys().every((id) => pendingCallIds.includes(id))) addMissingResults()
  return { items: repairedItems, repairs }
}
