// Finds the `@path` references of an instruction file.
import { locateCodeBlocks } from '../lib/text/fences.ts'

export interface ImportReference {
  lineIndex: number
  path: string
  /** The line contains nothing else, so the imported text can replace it. */
  isWholeLine: boolean
}

const CODE_SPAN_PATTERN = /``.{1,1000}?``|`[^`]*`/g
/** The `@` starts a word, unlike in an email address. A backslash escapes a space. */
const REFERENCE_PATTERN = /(?<=^|[\s(["'*_（：，])@((?:\\ |[^\s`"'<>()[\]*,;，。；）]){1,1024})/g
const SUFFIX_PATTERN = /(?:#.*|[.:!?_]{1,4})$/

/** Ignores code blocks and code spans. */
export function findImportReferences(lines: string[]): ImportReference[] {
  const proseLines = [...lines]
  for (const { startIndex, endIndex } of locateCodeBlocks(lines)) proseLines.fill('', startIndex, endIndex)
  return proseLines.flatMap((line, lineIndex) => {
    const content = line.trim().replace(/^[-*] /, '')
    return [...line.replace(CODE_SPAN_PATTERN, '`').matchAll(REFERENCE_PATTERN)].map(([, rawPath = '']) => ({
      lineIndex,
      path: rawPath.replace(SUFFIX_PATTERN, '').replaceAll('\\ ', ' '),
      isWholeLine: content === `@${rawPath}`,
    }))
  })
}
