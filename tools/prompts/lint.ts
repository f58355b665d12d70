// Names the syntax of other programs that is sent as text.
import { existsSync } from 'node:fs'
import { type SavedPrompt, userPath } from 'pipechat/kit'
import { getProse, type PromptLine, splitLines } from './lines.ts'

const MAX_LISTED_ITEMS = 8
const MAX_PATH_LENGTH = 255

export interface LintScope {
  workspace: string
  isPattern: boolean
  /** The names that have a value. If `undefined`, variables are not checked. */
  variableNames?: ReadonlySet<string>
}

interface Construct {
  /** Returns the occurrences in `line`. */
  find(line: PromptLine, scope: LintScope): string[]
  describe(occurrences: string): string
}

const findAll = (text: string, pattern: RegExp): string[] => text.match(pattern) ?? []

function isFileReference(mention: string, workspace: string): boolean {
  if (mention.length > MAX_PATH_LENGTH || mention === '@') return false
  return /^@\$|\.\w{1,5}$|\/$/.test(mention) || existsSync(userPath(mention.slice(1), workspace))
}

const CONSTRUCTS: Construct[] = [
  {
    find: ({ text }) => findAll(text, /(?<!\S)!`[^`]+`|^\s*```!/g),
    describe: () => 'the command after ! is not run. The model can run it, or you can pipe its output into chat',
  },
  {
    find: (line, { workspace }) =>
      findAll(getProse(line), /(?<!\S)@[\w$.~/][\w${}./*-]*/g)
        .map((mention) => mention.replace(/(?<!\.)\.{1,3}$/, ''))
        .filter((mention) => isFileReference(mention, workspace)),
    describe: (mentions) => `not attached: ${mentions}. The model can read files, or you can pass them with -f`,
  },
  {
    find: (line) => findAll(getProse(line), /\$@|\$\{@(:[\d:]*)?\}/g),
    describe: (slices) => `not substituted: ${slices}. Use $ARGUMENTS, or $1 for the first argument`,
  },
  {
    find: ({ text }) => findAll(text, /\$\{CLAUDE_(?!SKILL_DIR|PROJECT_DIR)\w+\}|\{\{(plugin|ext):\w+|\$\{input:\w+/g),
    describe: (names) => `not supported, and sent as text: ${names}`,
  },
  {
    find(line, { isPattern, variableNames }) {
      const names = isPattern
        ? findAll(line.text, /\{\{[\w-]+\}\}/g)
        : findAll(getProse(line), /(?<![\\$])\$[A-Z][A-Z\d_]*(?!\w)/g)
      const hasValue = (name: string): boolean => /^(ARGUMENTS|input)$/.test(name) || variableNames?.has(name) !== false
      return names.filter((name) => !hasValue(name.replace(/[${}]/g, '')))
    },
    describe: (names) => `sent as text: ${names}. To substitute a value, pass NAME=VALUE`,
  },
]

function formatList(items: (string | number)[]): string {
  const distinctItems = [...new Set(items)]
  const omittedCount = distinctItems.length - MAX_LISTED_ITEMS
  return distinctItems.slice(0, MAX_LISTED_ITEMS).join(', ') + (omittedCount > 0 ? ` and ${omittedCount} more` : '')
}

/** Returns one warning for each construct, with its line numbers. */
export function lintTemplate(prompt: SavedPrompt, scope: LintScope): string[] {
  const lines = splitLines(prompt)
  return CONSTRUCTS.flatMap(({ find, describe }) => {
    const matches = lines.map((line) => ({ line, texts: find(line, scope) })).filter(({ texts }) => texts.length > 0)
    if (matches.length === 0) return []
    const lineNumbers = formatList(matches.map(({ line }) => line.lineNumber))
    const occurrences = formatList(matches.flatMap(({ texts }) => texts))
    return `${matches.length > 1 ? 'lines' : 'line'} ${lineNumbers}: ${describe(occurrences)}`
  })
}
