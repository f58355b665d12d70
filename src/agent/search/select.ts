// Decides how a conversation searches: through its vendor, through a tool file, or not at all.
import type { AgentDefinition } from '../../api/host.ts'
import { matchesWildcard } from '../../config/patterns.ts'
import type { RequestSettings } from '../../conversation/events.ts'
import { createUsageError } from '../../lib/errors.ts'
import type { Json } from '../../lib/json/json.ts'
import { getSearchTools, SEARCH_NAME, SEARCH_NAMES } from '../../protocols/search.ts'
import type { Endpoint, RequestBody } from '../../protocols/types.ts'
import { vendors } from '../../providers/vendors.ts'
import type { ExtensionDefinition } from '../../toolbox/toolbox.ts'
import type { RequestOptions } from '../options.ts'
import type { Session } from '../session.ts'

interface SearchRequest {
  session: Session
  requested: RequestOptions
  endpoint: Endpoint
  setup: RequestSettings
  body: RequestBody
}

export interface ToolSelection {
  enabledTools: ExtensionDefinition[]
  /** Elements of `tools` in the vendor's format. */
  vendorTools: Json[]
  /** A rule turned the vendor's search off. */
  isRestricted?: true
}

const includesSearch = (patterns: string[]): boolean =>
  patterns.some((pattern) =>
    SEARCH_NAMES.some((name) => matchesWildcard(pattern.replace(/\(.*/s, '').toLowerCase(), name)),
  )

/** The vendor runs a query before chat sees it, so it cannot be approved or matched against a rule's pattern. */
export function isRestrictedByRule({ permissions, toolbox }: Session): boolean {
  // A tool's definition already maps its other names to it.
  const names = toolbox.definition('tool', SEARCH_NAME) ? [SEARCH_NAME] : SEARCH_NAMES
  return names.some(
    (name) => permissions.getVerdict(name, { readOnly: true }) !== 'allow' || permissions.findUnmatchableRule(name, {}),
  )
}

/** An agent's `tools` restrict the search of a profile or a parent, but not an explicit `--search`. */
function isExcludedByAgent({ search }: RequestSettings, { tools, disallowedTools = [] }: AgentDefinition): boolean {
  return includesSearch(disallowedTools) || (!search && tools !== undefined && !includesSearch(tools))
}

function reportUnavailableSearch({ session, requested, endpoint }: SearchRequest): void {
  const vendorNames = Object.keys(vendors).filter((name) => vendors[name]?.quirks?.search)
  const message =
    `The provider ${endpoint.provider} (${endpoint.api}) has no web search. Choose a model of ` +
    `${new Intl.ListFormat('en-GB', { type: 'disjunction' }).format(vendorNames)} with -m, ` +
    `or set EXA_API_KEY or JINA_API_KEY for the ${SEARCH_NAME} tool.`
  if (requested.search || (session.kind === 'main' && !session.state.setup)) throw createUsageError(message)
  session.emitNotice(`Continuing without search. ${message}`)
}

/** Adds the search to `enabledTools`, the selected tool files. */
export function selectSearch(
  request: SearchRequest,
  enabledTools: ExtensionDefinition[],
  agent?: AgentDefinition,
): ToolSelection {
  const { session, endpoint, setup, body } = request
  const withoutSearch = { enabledTools, vendorTools: [] }
  const wasDisabled = !setup.hasSearch && (session.state.setup?.hasSearch || setup.search === false)
  if (wasDisabled || (agent && isExcludedByAgent(setup, agent))) return withoutSearch

  // An existing element may have the user's parameters, such as `max_uses`.
  const vendorTools = getSearchTools(body)
  const form = endpoint.quirks.search
  if (vendorTools.length === 0 && form?.api === endpoint.api) vendorTools.push(form.tool)
  const otherTools = enabledTools.filter(({ name }) => name !== SEARCH_NAME)
  const isRestricted = isRestrictedByRule(session) || undefined
  if (vendorTools.length > 0 && !isRestricted) return { enabledTools: otherTools, vendorTools }

  const searchTool = session.toolbox.definition('tool', SEARCH_NAME)
  const mustNotWrite = setup.readOnly || setup.isTurnReadOnly
  const isToolUsable =
    searchTool &&
    !session.permissions.isAlwaysDenied(SEARCH_NAME) &&
    (!mustNotWrite || searchTool.readOnly || searchTool.canBeReadOnly)
  if (setup.hasSearch && isToolUsable)
    return { enabledTools: [...otherTools, searchTool], vendorTools: [], isRestricted }
  if (!isRestricted) reportUnavailableSearch(request)
  else if (session.kind === 'main')
    session.emitNotice(`Web search is off, because a deny or ask rule applies to ${SEARCH_NAME}.`)
  return { ...withoutSearch, isRestricted }
}
