// Extracts the command from a code block, which is either a shell script or a transcript with prompts and output.
import type { CodeBlock } from './fences.ts'
import { normalizeLineEndings } from './line-endings.ts'

const SCRIPT_LANGUAGE_PATTERN = /^(|[a-z]*sh|shell|shellscript|nu|nushell|powershell|cmd|command|text|txt|plaintext)$/
const TRANSCRIPT_LANGUAGE_PATTERN = /^(console|terminal|(sh|bash|shell)[-_]?session)$/
/** Matches `$ `, `% `, `❯ `, `bash-5.2$ `, `user@host:~$ ` and `[user@host dir]# `, also after `(venv) `. */
const PROMPT_PATTERN = /^(?:\([\w.-]+\) )?(?:[\w~/.-]*\$|[%❯]|[\w.-]+@[\w.-]+(?::\S*)?[$#%]|\[[\w.-]+@[^\]]*\][$#]) +/
/** In a transcript, a leading symbol such as `>` may be an unknown prompt, which the shell would read as syntax. */
const BARE_COMMAND_PATTERN = /^[\w./][^\n]*$/
const BLANK_OR_COMMENT_PATTERN = /^\s*(#|$)/
const QUOTED_TEXT_PATTERN = /\\.|'[^']*'|"(?:[^"\\]|\\.)*"/g
/** Syntax outside quotes after which the shell may read another line. */
const CONTINUATION_PATTERN = /['"`\\({]|<<|[|&]$|\b(?:do|then|case|for|while|until|if)\b/

const mayContinue = (command: string): boolean =>
  CONTINUATION_PATTERN.test(command.trimEnd().replace(QUOTED_TEXT_PATTERN, 'x'))

/** Throws unless every line is unambiguously a command or output. */
export function extractShellCommand({ info, code }: CodeBlock): string {
  const [language = ''] = info.toLowerCase().split(/\s/, 1)
  const isTranscript = TRANSCRIPT_LANGUAGE_PATTERN.test(language)
  if (!isTranscript && !SCRIPT_LANGUAGE_PATTERN.test(language))
    throw new Error(`Expected a shell command, but received a block of ${language.slice(0, 40)}.`)
  const script = normalizeLineEndings(code).trim()
  const lines = script.split('\n')
  if (lines.every((line) => BLANK_OR_COMMENT_PATTERN.test(line)))
    throw new Error('Expected a shell command, but the block contains only comments.')
  const hasPrompt = (line: string): boolean => PROMPT_PATTERN.test(line)
  const commands = lines.filter(hasPrompt).map((line) => line.replace(PROMPT_PATTERN, ''))
  if (commands.length === 0 && (!isTranscript || BARE_COMMAND_PATTERN.test(script))) return script
  const outputLines = lines.slice(commands.length)
  // A prompt after an output line may itself be output, and an output line may continue the last command.
  const isOutputUnambiguous =
    isTranscript && commands.length > 0 && !outputLines.some(hasPrompt) && !commands.some(mayContinue)
  if (outputLines.length === 0 || isOutputUnambiguous) return commands.join('\n')
  throw new Error('Expected only the command in the block, without a shell prompt or output.')
}
