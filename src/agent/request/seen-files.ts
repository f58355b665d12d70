// Finds the files whose complete content the model receives other than through `read`, so that `write` may replace them.
import { readFileSync, statSync } from 'node:fs'
import { resolve } from 'node:path'
import { maskToolOutput } from '../../config/secrets.ts'
import { type Prompt, STDIN_NAME } from '../../conversation/attachments.ts'
import { computeFileVersion } from '../../kit/access/read-state.ts'
import { attempt } from '../../lib/errors.ts'
import { followLinks } from '../../lib/files/paths.ts'
import { decodeText } from '../../lib/text/encoding.ts'
import type { Session } from '../session.ts'

const MAX_COMMAND_WORDS = 64
/** UTF-16 with CRLF line endings has at most this many bytes for each character of the normalized text. */
const MAX_BYTES_PER_CHARACTER = 4

type FileVersions = Record<string, string>

const normalizeText = (text: string): string => maskToolOutput(text).replaceAll('\r\n', '\n')

/** Returns the versions of the files among `names` whose content occurs in `text` as complete lines. */
function findContainedFiles({ config }: Session, names: string[], text: string): FileVersions | undefined {
  let versions: FileVersions | undefined
  let lines: string | undefined
  for (const name of new Set(names)) {
    attempt(() => {
      const path = resolve(config.workspace, name)
      const stats = statSync(path, { throwIfNoEntry: false })
      if (!stats?.isFile() || stats.size === 0 || stats.size > MAX_BYTES_PER_CHARACTER * text.length) return
      const bytes = readFileSync(path)
      lines ??= `\n${normalizeText(text)}\n`
      if (!lines.includes(`\n${normalizeText(decodeText(bytes).text).replace(/\n$/, '')}\n`)) return
      versions ??= {}
      versions[followLinks(path)] = computeFileVersion(stats, () => bytes)
    })
  }
  return versions
}

const splitWords = (commandLine = ''): string[] =>
  commandLine
    .matchAll(/"([^"]*)"|'([^']*)'|[^\s"';|&<>()]+/g)
    .take(MAX_COMMAND_WORDS)
    .map(([word, doubleQuoted, singleQuoted]) => doubleQuoted ?? singleQuoted ?? word)
    .toArray()

/** Finds the files that `commandLine` names and printed in full, as `cat` does. */
export const findPrintedFiles = (
  session: Session,
  commandLine: string | undefined,
  output: string,
): FileVersions | undefined => findContainedFiles(session, splitWords(commandLine), output)

export function findAttachedFiles(
  session: Session,
  { attachments = [], shellCommand }: Prompt,
  messageText = '',
): FileVersions | undefined {
  const attachmentNames = attachments.flatMap(({ name }) => (name === STDIN_NAME ? [] : name))
  return findContainedFiles(session, shellCommand ? splitWords(shellCommand) : attachmentNames, messageText)
}
