import type { Tool } from 'pipechat'
import { attempt, isFolder, locateAlike, proposeSearch, type Scope, startSearch } from 'pipechat/kit'
import { createMatchCollector } from './matches.ts'
import { createGrepScanner } from './scan.ts'

const MAX_MATCHES = 200

interface GrepArguments {
  pattern: string
  path?: string
  glob?: string
  context?: number
}

export default {
  description: 'Find where a name or a text occurs in files. Takes a JavaScript regex; start with (?i) to ignore case.',
  parameters: {
    type: 'object',
    properties: {
      pattern: { type: 'string' },
      path: { type: 'string', description: 'Default: the whole workspace' },
      glob: { type: 'string' },
      context: { type: 'integer', description: 'Lines' },
    },
    required: ['pattern'],
  },
  readOnly: true,
  readsFiles: true,

  pre({ pattern, path = '.', glob, context: contextLines }, context) {
    if (contextLines && contextLines < 0)
      throw new Error(`Invalid \`context\` ${contextLines}. Expected a line count of 0 or more.`)
    const resolvedPath = locateAlike(path, context)
    // If `path` is a file, it is searched regardless of `glob`.
    const globFilter = attempt(() => isFolder(resolvedPath.real)) ? glob?.trim() : undefined
    const { access, scope } = proposeSearch('grep', pattern, resolvedPath, context, globFilter)
    const summary = `${pattern} in ${scope.root.name}${scope.glob ? ` (${scope.glob})` : ''}`
    return { ...access, summary, args: { scope, regex: compilePattern(pattern), contextLines } }
  },

  async run({ scope, regex, contextLines }, context) {
    const search = startSearch(scope, context, MAX_MATCHES)
    const matchCollector = createMatchCollector(search, contextLines)
    const scanner = createGrepScanner(regex, search, matchCollector, context.signal)
    for await (const files of search.files(scanner.prefilter)) if (!(await scanner.scanFiles(files))) break
    const { text, notes } = matchCollector.format()
    if (scope.glob && search.fileCount === 0) {
      notes.push(
        `[No file was searched: the glob was ${scope.glob}, in ${scope.root.name}. Try one like *.{js,ts}, or none.]`,
      )
    }
    return search.report([...notes, ...scanner.getNotes()], { text })
  },
} satisfies Tool<GrepArguments, { scope: Scope; regex: RegExp; contextLines?: number }>

function compilePattern(pattern: string): RegExp {
  if (/\[:[a-z]+:\][^[]*\]/.test(pattern)) {
    throw new Error('POSIX classes such as [[:digit:]] are not supported. Use \\d, \\s, \\w or a range.')
  }
  const flags = pattern.startsWith('(?i)') ? 'i' : ''
  // A leading `.*` does not change which lines match, and takes quadratic time.
  const source = pattern.replace(/^(\(\?i\))?(\.\*\??)?/, '')
  // The `u` flag rejects common patterns such as `\-` or an unpaired `{`, so retry without it.
  return attempt(() => new RegExp(source, `${flags}u`)) ?? new RegExp(source, flags)
}
