// Keeps a request with a vendor's search valid from one reply to the next.
import { hasSearchTool } from '../../protocols/search.ts'
import type { Reply } from '../../protocols/types.ts'
import { refreshTools } from '../request/configure.ts'
import type { Session } from '../session.ts'
import { listParts, toObjects } from './parse.ts'
import { isRestrictedByRule } from './select.ts'

/** Anthropic rejects a search without a result, unless the request resumes the reply that started it. */
function removeAbandonedSearches(session: Session): void {
  const { items, protocol, body } = session
  const completedIds = new Set(listParts(items).map((part) => part.tool_use_id))
  const resumedIndex = hasSearchTool(body)
    ? items.findLastIndex((item) => item.role === 'user' && protocol.decode(item).text)
    : items.length
  const repairedItems = items.flatMap((item, index) => {
    const blocks = toObjects(item.content)
    const retainedBlocks = blocks.filter(({ type, id }) => type !== 'server_tool_use' || completedIds.has(id))
    if (index > resumedIndex || retainedBlocks.length === blocks.length) return [item]
    return retainedBlocks.length > 0 ? [{ ...item, content: retainedBlocks }] : []
  })
  if (items.some((item, index) => item !== repairedItems[index])) session.setItems('mend', repairedItems)
}

export async function prepareSearchRequest(session: Session): Promise<void> {
  // The rule may be newer than the stored request.
  if (hasSearchTool(session.body) && isRestrictedByRule(session)) await refreshTools(session)
  removeAbandonedSearches(session)
  const { setup, body } = session
  // A container expires, so only the turn that was paused refers to it.
  if (setup.hasTurnContainer && session.lastRole === 'user')
    session.setBody('mend', { ...body, container: undefined }, { ...setup, hasTurnContainer: undefined })
}

/** Adds the container of a paused `reply` to the request that resumes it. */
export function retainContainer(session: Session, { stop, containerId }: Reply): void {
  const { setup, body } = session
  if (stop !== 'pause' || !containerId || (body.container && !setup.hasTurnContainer)) return
  session.setBody('mend', { ...body, container: containerId }, { ...setup, hasTurnContainer: true })
}
