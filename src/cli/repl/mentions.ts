// In the REPL, "@path" attaches a file. An @word that is not an existing path is literal text.
import { existsSync } from 'node:fs'
import { relative } from 'node:path'
import { userPath } from '../../lib/files/app-paths.ts'
import { followLinks } from '../../lib/files/paths.ts'
import type { App } from '../app.ts'
import { isSecretFile } from '../input/attach.ts'

/** Whether `path` is secret, hidden or outside `projectRoot`. "curl -d @.env" in a prompt must not send that file. */
const requiresConfirmation = (path: string, projectRoot: string): boolean =>
  isSecretFile(userPath(path)) || /(^|\/)\./.test(relative(projectRoot, followLinks(userPath(path))))

/** Only ASCII whitespace terminates a path, because macOS screenshot names contain a narrow no-break space. */
const MENTION_PATTERN = /(?<![\w@.+/-])@(?:"([^"\n]+)"|'([^'\n]+)'|“([^”\n]+)”|((?:\\ |[^ \t\n])+))/g
const FILE_PATH_PATTERN = /^(\.{0,2}|~)\/|^[^@]*\w\.[a-z]\w{0,4}$/i

/** Returns the paths that the unquoted `word` may refer to, longest first. */
function getPathVariants(word: string): string[] {
  const unescapedWord = word.replaceAll('\\ ', ' ')
  const prefixes = [/[^\S ]/, /[:"”'’。、，？！；：）]/].map((terminator) => unescapedWord.split(terminator)[0] ?? '')
  return [unescapedWord, ...prefixes].flatMap((name) => [name, name.replace(/[.,;:!?)]+$/, '')])
}

/** Returns the distinct mentions in `pastes`. Terminals send pasted line endings as CR. */
export const findPastedMentions = (pastes: string[]): string[] => [
  ...new Set(pastes.flatMap((paste) => paste.replaceAll('\r', '\n').match(MENTION_PATTERN) ?? [])),
]

export async function resolveMentionedPaths(app: App, text: string, pastes: string[]): Promise<string[]> {
  const paths: string[] = []
  const pastedMentionList = findPastedMentions(pastes)
  const pastedMentionSet = new Set(pastedMentionList)
  for (const [mention, doubleQuotedPath, singleQuotedPath, curlyQuotedPath, word = ''] of text.matchAll(
    MENTION_PATTERN,
  )) {
    if (pastedMentionSet.has(mention) || pastedMentionList.some((pastedMention) => mention.startsWith(pastedMention)))
      continue
    const quotedPath = doubleQuotedPath ?? singleQuotedPath ?? curlyQuotedPath
    const pathVariants = quotedPath ? [quotedPath] : getPathVariants(word)
    const path = pathVariants.find((name) => name && existsSync(userPath(name)))
    const intendedPath = quotedPath ?? pathVariants.findLast((name) => FILE_PATH_PATTERN.test(name))
    if (!path && intendedPath) app.output.log.warn(`File not found, so not attached: ${intendedPath}`)
    if (!path) continue
    if (!requiresConfirmation(path, app.session.config.projectRoot) || (await app.confirm(`Attach ${path}?`)))
      paths.push(path)
  }
  return paths
}
