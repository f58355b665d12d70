// Matches a tool name pattern from a permission rule or a tool list.
import { matchesWildcard } from '../../config/patterns.ts'
import type { Session } from '../session.ts'

/**
 * Also matches a tool's `otherNames`, unless another tool has that exact name. A wildcard matches those aliases only
 * after `__`, as in `mcp__git__*`, so that `t*` does not match the tool whose alias is `Task`.
 */
export function matchesToolName({ toolbox }: Session, rawPattern: string, tool: string): boolean {
  const pattern = rawPattern.toLowerCase()
  if (matchesWildcard(pattern, tool.toLowerCase())) return true
  const { otherNames = [] } = toolbox.definition('tool', tool) ?? {}
  const matchesAlias = (name: string): boolean =>
    /^[^*]*__/.test(pattern) ? matchesWildcard(pattern, name.toLowerCase()) : pattern === name.toLowerCase()
  return (
    otherNames.some(matchesAlias) && !toolbox.definition('tool', pattern) && !toolbox.definition('tool', rawPattern)
  )
}
