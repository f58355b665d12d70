// Splits a prompt into lines, and identifies those in fenced code, where `$1` and `$NAME` may belong to the code.
import type { SavedPrompt } from 'pipechat/kit'

const FENCE = /^\s*(`{3,}(?=[^`]*$)|~{3,})\s*([\w+#!-]*)/
const SHELL_LANGUAGE = /^(|!|(ba|z)?sh|shell|console|te?xt|markdown|md)$/i
/** A shebang line, a shell function definition, or a statement that only a script has. */
const SCRIPT_LINE = /^\s*(#!\/|function\s+[\w-]+\s*\{|(function\s+)?[\w-]+\s*\(\)\s*\{|local\s+\w+=|case\s+"?\$\{?1)/

export interface FencedBlock {
  /** Whether it has shell commands or plain text, as opposed to a language such as SQL with its own `$1`. */
  isShell: boolean
  /** Whether it defines a shell script or function, which has its own positional parameters. */
  isScript: boolean
}

export interface PromptLine {
  text: string
  lineNumber: number
  /** The innermost block that contains the line. */
  block?: FencedBlock
}

/** A fence with a language opens a nested block, as authors intend, although CommonMark would treat it as text. */
export function splitLines({ body, bodyLine }: SavedPrompt): PromptLine[] {
  const openFences: { delimiter: string; block: FencedBlock }[] = []
  return body.split('\n').map((text, index) => {
    const [, delimiter, language = ''] = FENCE.exec(text) ?? []
    const innermostFence = openFences.at(-1)
    if (delimiter && (language || !innermostFence))
      openFences.push({ delimiter, block: { isShell: SHELL_LANGUAGE.test(language), isScript: false } })
    else if (innermostFence && delimiter?.startsWith(innermostFence.delimiter)) openFences.pop()
    const isOneLineBlock = !delimiter && text.trimStart().startsWith('```')
    const block = openFences.at(-1)?.block ?? (isOneLineBlock ? { isShell: true, isScript: false } : undefined)
    if (block && SCRIPT_LINE.test(text)) block.isScript = true
    return { text, lineNumber: bodyLine + index, block }
  })
}

/** Returns the text of `line` without code spans, or an empty string if it is in a block. */
export const getProse = ({ text, block }: PromptLine): string => (block ? '' : text.replace(/`[^`]*`/g, '``'))
