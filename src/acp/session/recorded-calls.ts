// Matches the results in a transcript to the journal, which has the details that a request does not contain.
import type { Chat, ChatEvent, FileDiff, TranscriptEntry } from '../../index.ts'

type CallResult = NonNullable<TranscriptEntry['results']>[number]

interface RecordedCall {
  event: Extract<ChatEvent, { type: 'tool.end' }>
  readOnly: boolean
  diff?: FileDiff
}

async function listRecordedCalls(chat: Chat): Promise<RecordedCall[]> {
  const diffs = await chat.getDiffs()
  const readOnlyIds = new Set<string>()
  return chat.replay().flatMap((event, index) => {
    if (event.type === 'tool.start' && !event.effects) readOnlyIds.add(event.id)
    return event.type === 'tool.end' ? { event, readOnly: readOnlyIds.delete(event.id), diff: diffs.get(index) } : []
  })
}

/** An id can repeat, and an undone call stays in the journal. An ambiguous match has no diff. */
export async function matchRecordedCalls(
  chat: Chat,
  transcript: TranscriptEntry[],
): Promise<Map<CallResult, RecordedCall>> {
  const callsById = Map.groupBy(await listRecordedCalls(chat), ({ event }) => event.id)
  const allResults = transcript.flatMap(({ results = [] }) => results)
  const matches = new Map<CallResult, RecordedCall>()
  for (const [id, results] of Map.groupBy(allResults, (result) => result.id)) {
    const calls = callsById.get(id) ?? []
    for (const [index, result] of results.entries()) {
      const candidates = calls.length === results.length ? calls.slice(index, index + 1) : calls
      const matchingCalls = candidates.filter(({ event }) => result.text.includes(event.text))
      const call = matchingCalls.at(-1)
      if (call) matches.set(result, matchingCalls.length === 1 ? call : { ...call, diff: undefined })
    }
  }
  return matches
}
