// Selects the tools that are offered to the model.

import type { AgentDefinition } from '../../api/host.ts'
import type { RequestSettings } from '../../conversation/events.ts'
import { createUsageError, formatSuggestion } from '../../lib/errors.ts'
import { hasSearchTool, SEARCH_NAME, SEARCH_NAMES } from '../../protocols/search.ts'
import type { Endpoint } from '../../protocols/types.ts'
import type { ExtensionDefinition } from '../../toolbox/toolbox.ts'
import { matchesToolName } from '../permissions/tool-names.ts'
import type { Session } from '../session.ts'

const matchesAnyPattern = (
  session: Session,
  patterns: string[],
  { name }: Pick<ExtensionDefinition, 'name'>,
): boolean => patterns.some((pattern) => matchesToolName(session, pattern, name))

/** With search enabled, a tool list may name it even if no tool file provides it. */
const namesSearch = (entry: string, setup?: RequestSettings): boolean =>
  setup?.hasSearch === true && SEARCH_NAMES.includes(entry.toLowerCase())

/** Warns about the tool names and fields in an agent file that are not applied. */
export function warnUnsupportedFields(
  session: Session,
  { name, tools = [], disallowedTools = [], ignored = [] }: AgentDefinition,
  setup?: RequestSettings,
): void {
  const allTools = session.toolbox.list('tool')
  const entriesWithPattern = [...tools, ...disallowedTools].filter((entry) => entry.includes('('))
  const unknownNames = [...tools, ...disallowedTools].filter(
    (entry) =>
      !entriesWithPattern.includes(entry) &&
      !namesSearch(entry, setup) &&
      !allTools.some((tool) => matchesAnyPattern(session, [entry], tool)),
  )
  const warnings = [
    unknownNames.length > 0 && `Unknown tool ${unknownNames.join(', ')}.`,
    entriesWithPattern.length > 0 &&
      `Tool lists do not support patterns, so these tools are excluded entirely: ${entriesWithPattern.join(', ')}.`,
    ignored.length > 0 && `Unsupported fields are ignored: ${ignored.join(', ')}.`,
  ].filter(Boolean)
  if (warnings.length > 0) session.emitNotice(`The agent ${name}: ${warnings.join(' ')}`)
}

/** A withheld tool counts as callable, so that calling it produces an approval error that explains how to allow it. */
export function canCallTool(session: Session, name: string): boolean {
  const { withheld, unlisted } = session.setup
  const listedNames = session.protocol.getTools(session.body).map((tool) => tool.name)
  const gatewayNames = unlisted?.includes(name) ? (session.toolbox.definition('tool', name)?.reachedThrough ?? []) : []
  const isEnabled =
    [name, ...gatewayNames].some((candidate) => listedNames.includes(candidate)) || withheld?.includes(name) === true
  return isEnabled && (!session.parent || canDelegateTool(session.parent, name))
}

/** A subagent whose vendor has no search uses the tool that its parent's vendor search replaces. */
const canDelegateTool = (parent: Session, name: string): boolean =>
  canCallTool(parent, name) || (name === SEARCH_NAME && hasSearchTool(parent.body))

/** Returns the tools listed in the request and those reachable through them. */
export function getCallableTools(session: Session): ExtensionDefinition[] {
  const names = [...session.protocol.getTools(session.body).map(({ name }) => name), ...(session.setup.unlisted ?? [])]
  return names.flatMap((name) => session.toolbox.definition('tool', name) ?? [])
}

export function isReadOnlyMode({ setup, parent }: Session): boolean {
  return Boolean(setup.readOnly || setup.isTurnReadOnly) || (parent !== undefined && isReadOnlyMode(parent))
}

/** Whether `names` contains the exact name of a tool with side effects. */
export const includesWritingTool = (session: Session, names: string[] = []): boolean =>
  names.some((name) => session.toolbox.definition('tool', name.toLowerCase())?.readOnly === false)

export async function checkToolNames(session: Session, patterns: string[], setup = session.state.setup): Promise<void> {
  const tools = session.toolbox.list('tool')
  const unknownName = patterns.find(
    (pattern) => !namesSearch(pattern, setup) && !tools.some((tool) => matchesAnyPattern(session, [pattern], tool)),
  )
  if (unknownName === undefined) return
  if (session.toolbox.definition('check', unknownName))
    throw createUsageError(`The tool ${unknownName} cannot run here. To see why, run: chat /doctor`)
  const names = tools.map(({ name }) => name)
  throw createUsageError(
    `Unknown tool ${unknownName}.${await formatSuggestion(unknownName, names)} Available tools: ${names.join(', ')}.`,
  )
}

/** Returns the profile's tool list for a filter or a regular request, if it defines one. */
export const getDefaultTools = (
  { tools, filterTools }: Endpoint,
  { isFilter }: RequestSettings,
): string[] | undefined => (isFilter && filterTools) || tools

/** `defaultTools` applies if the user selected no tools. `disallowedTools` comes from the agent file. */
export function selectTools(
  session: Session,
  setup: Pick<RequestSettings, 'tools' | 'readOnly' | 'isTurnReadOnly'>,
  defaultTools?: string[],
  disallowedTools: string[] = [],
): Record<'enabledTools' | 'withheld' | 'unlisted', ExtensionDefinition[]> {
  const { parent } = session
  const { user } = session.options
  const requestedPatterns = setup.tools ?? defaultTools ?? ['*']
  const mustNotWrite = setup.readOnly || setup.isTurnReadOnly
  const allTools = session.toolbox.list('tool')
  const getGatewayNames = (tools: ExtensionDefinition[]): Set<string> =>
    new Set(tools.flatMap((tool) => tool.reachedThrough ?? []))
  const gatewayNames = getGatewayNames(allTools)

  const excludedNames = disallowedTools.map((entry) => entry.replace(/\(.*/s, ''))

  function isEligible(tool: ExtensionDefinition): boolean {
    if (
      matchesAnyPattern(session, excludedNames, tool) ||
      (tool.standsInFor && matchesAnyPattern(session, excludedNames, { name: tool.standsInFor }))
    )
      return false
    if (!matchesAnyPattern(session, requestedPatterns, tool) || session.permissions.isAlwaysDenied(tool.name))
      return false
    if (mustNotWrite && !tool.readOnly && !tool.canBeReadOnly) return false
    if (tool.interactive && !user?.terminal) return false
    return !parent || canCallTool(parent, tool.name)
  }

  // Without a user, a call that needs approval ends the turn, so such a tool is offered only if explicitly selected.
  const offersAll = Boolean(user || setup.tools || parent?.setup.tools)
  const isUsable = (tool: ExtensionDefinition): boolean =>
    offersAll || tool.readOnly || tool.canBeReadOnly || session.permissions.canRunUnattended(tool.name)
  const eligibleTools = allTools.filter((tool) => !gatewayNames.has(tool.name) && isEligible(tool))
  const usableTools = new Set(eligibleTools.filter(isUsable))

  const exactNames = requestedPatterns.filter((pattern) => !pattern.includes('*'))
  const unlisted = [...usableTools].filter(
    (tool) => tool.reachedThrough && !matchesAnyPattern(session, exactNames, tool),
  )
  for (const tool of unlisted) usableTools.delete(tool)
  const requiredGatewayNames = getGatewayNames(unlisted)
  const enabledTools = allTools.filter(
    (tool) =>
      usableTools.has(tool) || (requiredGatewayNames.has(tool.name) && !session.permissions.isAlwaysDenied(tool.name)),
  )
  return { enabledTools, unlisted, withheld: eligibleTools.filter((tool) => !isUsable(tool)) }
}

/** Appends shared instructions and substitution hints, which depend on the other enabled tools, to each description. */
export function describeTools(enabledTools: ExtensionDefinition[]): ExtensionDefinition[] {
  const addedInstructions = new Set<string | undefined>()
  return enabledTools.map((tool) => {
    const { instructions, standsInFor } = tool
    const hint = enabledTools.some(({ name }) => name === standsInFor) ? ` Try this before ${standsInFor}.` : ''
    const sharedInstructions = instructions && !addedInstructions.has(instructions) ? `\n\n${instructions}` : ''
    addedInstructions.add(instructions)
    return { ...tool, description: tool.description + hint + sharedInstructions }
  })
}
