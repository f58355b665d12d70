// Lists a directory. The output is equivalent to that of `glob`, so the permission rules for `glob` also apply.
import type { Access, Context } from 'pipechat'
import { type Place, proposeSearch, type Scope, startSearch } from 'pipechat/kit'

const MAX_ENTRIES = 1000

export function proposeDirectoryListing(resolvedPath: Place, context: Context): { access: Access; scope: Scope } {
  const { access, scope } = proposeSearch('read', '', resolvedPath, context)
  const { targets, aliases } = access
  const globVerdict = context.verdict('glob', { targets, aliases, readOnly: true })
  if (globVerdict === 'deny') throw new Error(`A permission rule restricts listing ${resolvedPath.name}.`)
  return {
    access: { ...access, ...(globVerdict === 'ask' && { ask: true, exact: true }) },
    scope: { ...scope, tool: 'glob' },
  }
}

/** `range.offset` (1-based) and `range.limit` count directory entries instead of lines. */
export async function listDirectory(
  scope: Scope,
  range: { offset: number; limit: number },
  context: Context,
): Promise<string> {
  const search = startSearch(scope, context, Math.min(range.limit, MAX_ENTRIES))
  const names: string[] = []
  for await (const batch of search.walk('*')) {
    for (const entry of batch) {
      const resolvedPath = search.admit(entry)
      if (resolvedPath) names.push(search.show(entry.kind === 'folder' ? `${resolvedPath.name}/` : resolvedPath.name))
    }
  }
  const startIndex = Math.max(range.offset - 1, 0)
  if (startIndex > 0 && startIndex >= names.length) {
    throw new Error(`offset=${range.offset} is past the end of the directory (${names.length} entries).`)
  }
  const listedCount = names.slice(startIndex).findIndex((name) => !search.add(name))
  return search.report([], {
    ifNone: '[The directory has nothing to list.]',
    ifMore: `It has ${names.length} names. Continue with offset=${startIndex + listedCount + 1}.`,
  })
}
