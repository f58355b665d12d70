import type { Tool } from 'pipechat'
import { locateAlike, proposeSearch, type Scope, startSearch } from 'pipechat/kit'

const MAX_FILES = 1000

export default {
  description: 'List files by name, such as `*.md`, at any depth. Skips ignored files.',
  parameters: {
    type: 'object',
    properties: { pattern: { type: 'string' }, path: { type: 'string', description: 'Default: the whole workspace' } },
    required: ['pattern'],
  },
  readOnly: true,

  pre({ pattern, path = '.' }, context) {
    if (!pattern) throw new Error('`pattern` is empty. Use * to match all files.')
    const { access, scope } = proposeSearch('glob', pattern, locateAlike(path, context), context, pattern)
    const displayPattern = pattern.includes('/') ? scope.glob : pattern
    return { ...access, summary: `${displayPattern} in ${scope.root.name}`, args: scope }
  },

  async run(scope, context) {
    const search = startSearch(scope, context, MAX_FILES)
    if (!search.isFolder) throw new Error(`${scope.root.name} is a file. Expected a directory in \`path\`.`)
    for await (const batch of search.walk()) {
      for (const entry of batch) {
        const resolvedPath = search.admit(entry)
        if (!resolvedPath) continue
        const name = entry.kind === 'folder' ? `${resolvedPath.name}/` : resolvedPath.name
        if (!search.add(search.show(name))) return search.report()
      }
    }
    return search.report()
  },
} satisfies Tool<{ pattern: string; path?: string }, Scope>
