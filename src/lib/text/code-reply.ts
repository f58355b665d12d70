// The reply contract of --code and --cmd: exactly one fenced block, or an explicit refusal.
import { Failure } from '../errors.ts'
import { type CodeBlock, locateCodeBlocks } from './fences.ts'
import { extractShellCommand } from './shell-block.ts'

export const REFUSAL_PREFIX = 'CANNOT:'
/** Inside a block, a model may write the refusal as a comment or as the argument of `echo`. */
const REFUSAL_PATTERN = /^[\s*`#/;<!-]{0,8}(?:echo ["']?)?CANNOT\*{0,2}:\*{0,2}(.*)/s
const CODE_SPAN_PATTERN = /^`([^`\n]+)`$/
const MAX_QUOTED_LENGTH = 300

/** Throws a `Failure`, which ends the turn without a correction. */
function assertNotRefusal(text: string): void {
  const reason = REFUSAL_PATTERN.exec(text)?.[1]?.trim().slice(0, MAX_QUOTED_LENGTH)
  if (reason !== undefined)
    throw new Failure('incomplete', `The model refused to answer.${reason && ` Reason: ${reason}`}`)
}

/** Text outside the block is rejected, because it may say that the block is partial, an example or unchanged. */
function parseSingleBlock(reply: string): CodeBlock {
  assertNotRefusal(reply)
  const lines = reply.split('\n')
  const blocks = locateCodeBlocks(lines)
  const [block] = blocks
  if (!block) {
    const quotedReply = reply.trim().slice(0, MAX_QUOTED_LENGTH)
    throw new Error(`Expected one fenced block, but received text without a fence: ${quotedReply}`)
  }
  if (blocks.length > 1) throw new Error(`Expected one fenced block, but received ${blocks.length}.`)
  if (!block.isClosed) throw new Error('The fenced block has no closing fence on a line of its own.')
  const outerText = lines
    .toSpliced(block.startIndex, block.endIndex - block.startIndex)
    .join('\n')
    .trim()
  assertNotRefusal(outerText)
  if (outerText)
    throw new Error(
      `Expected only the fenced block, but received text outside it: ${outerText.slice(0, MAX_QUOTED_LENGTH)}`,
    )
  assertNotRefusal(block.code)
  if (!block.code.trim()) throw new Error('The fenced block is empty.')
  return block
}

/** Returns what --code, or --cmd if `format` is `cmd`, prints for `reply`. Throws if `reply` violates the contract. */
export function extractCode(reply: string, format?: string): string {
  if (format !== 'cmd') return parseSingleBlock(reply).code
  const codeSpan = CODE_SPAN_PATTERN.exec(reply.trim())?.[1]
  return extractShellCommand(parseSingleBlock(codeSpan ? `\`\`\`\n${codeSpan}\n\`\`\`` : reply))
}
