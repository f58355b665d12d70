// Extracts the last answer and its code blocks. Code may be redirected to a file, so inexact code is rejected.
import type { TranscriptEntry } from 'pipechat'
import {
  type CodeBlock,
  codeBlocks,
  countLineBreaks,
  encodeText,
  explainInvalid,
  extractCode,
  matchLineEndings,
  messageOf,
  PLACEHOLDER,
} from 'pipechat/kit'

const MAX_LISTED_BLOCKS = 20

export interface LastAnswer {
  /** One segment per response. There are several if the answer was truncated and continued. */
  segments: string[]
  isTruncated: boolean
  /** The user message that started the turn. */
  prompt?: TranscriptEntry
}

export function getLastAnswer(transcript: TranscriptEntry[]): LastAnswer {
  const entries = transcript.filter(({ mark }) => mark !== 'summary' && mark !== 'goOn')
  const answerEntries = entries.slice(entries.findLastIndex(({ role }) => role !== 'assistant') + 1)
  const lastEntry = answerEntries.at(-1)
  if (entries.length === 0) throw new Error('The conversation has no answer yet.')
  // Falling back to an earlier answer would misattribute it to the last prompt.
  if (!lastEntry?.text?.trim() || lastEntry.calls?.length) {
    throw new Error('The last prompt has no answer yet. Run /continue to request one, or /undo to remove the prompt.')
  }
  return {
    segments: answerEntries.map(({ text = '' }) => text),
    isTruncated: lastEntry.mark === 'cutOff',
    prompt: entries.findLast(({ role, mark, text }) => role === 'user' && !mark && text),
  }
}

/** The reply to --code or --cmd must meet the same contract as it did then. */
function extractRequestedCode({ segments, prompt }: LastAnswer, commandName: string): string {
  try {
    return extractCode(segments.join(''), prompt?.shape)
  } catch (error) {
    throw new Error(`${messageOf(error)}\nRun /${commandName} for the full text, or /retry for another answer.`)
  }
}

function formatBlockSummary({ info, code }: CodeBlock, index: number): string {
  const lineCount = countLineBreaks(code)
  return `  ${index + 1}. ${info.slice(0, 40) || 'text'}, ${lineCount} ${lineCount === 1 ? 'line' : 'lines'}`
}

/** When a response is truncated inside a code block, some models continue in a new block and may repeat lines. */
function hasReopenedFence({ segments }: LastAnswer): boolean {
  return segments.some((segment, index) => {
    const precedingFences =
      segments
        .slice(0, index)
        .join('')
        .match(/^ *(```|~~~)/gm) ?? []
    return precedingFences.length % 2 === 1 && /^ *(`{3,}|~{3,})\w/.test(/^ *(```|~~~).*/m.exec(segment)?.[0] ?? '')
  })
}

function selectCodeBlock(answer: LastAnswer, blockNumber: number | undefined, commandName: string): string {
  const text = answer.segments.join('')
  const blocks = codeBlocks(text).filter(({ code }) => code.trim())
  if (blocks.length === 0 && answer.prompt?.shape === 'schema') return text
  if (blocks.length === 0) throw new Error(`The last answer has no code block. Run /${commandName} for the full text.`)
  const block = blockNumber || blocks.length === 1 ? blocks[(blockNumber ?? 1) - 1] : undefined
  if (!block) {
    const countLabel = blocks.length === 1 ? '1 block' : `${blocks.length} blocks`
    const blockList = blocks.slice(0, MAX_LISTED_BLOCKS).map(formatBlockSummary).join('\n')
    throw new Error(`The last answer has ${countLabel} of code. Select one with /${commandName} code N:\n${blockList}`)
  }
  // An unpaired fence anywhere means that every block may end at the wrong fence.
  if (!codeBlocks(text).at(-1)?.isClosed)
    throw new Error(`The last answer has a code block with no closing fence. Run /${commandName} for the full text.`)
  return block.code
}

/** `blockNumber` is 1-based. `commandName` is used in error messages. */
export function selectCode(answer: LastAnswer, blockNumber: number | undefined, commandName: string): string {
  if (answer.isTruncated) {
    throw new Error(
      'The answer was truncated at the output limit, so its code may be incomplete. Run /continue to resume it.',
    )
  }
  if (hasReopenedFence(answer)) {
    throw new Error(
      `The code was truncated and continued in a new block. Run /${commandName} and join both parts manually.`,
    )
  }
  const hasContract = ['code', 'cmd'].includes(answer.prompt?.shape ?? '') && blockNumber === undefined
  const code = hasContract
    ? extractRequestedCode(answer, commandName)
    : selectCodeBlock(answer, blockNumber, commandName)
  const [placeholder] = code.match(PLACEHOLDER) ?? []
  if (placeholder) {
    throw new Error(
      `The code contains the placeholder ${placeholder} instead of a secret. Run /${commandName} for the masked answer.`,
    )
  }
  const source = answer.prompt?.source
  if (source?.isExact === false && code.includes('\uFFFD')) {
    const { cause, cure: hint } = explainInvalid('The input', source.encoding)
    throw new Error(`${cause}, and the code contains U+FFFD instead of its invalid bytes. ${hint}`)
  }
  return code
}

/** Returns the bytes that --code printed for `code`, or `code` itself if the prompt had no input to rewrite. */
export function encodeLikeInput(code: string, { prompt }: LastAnswer): string | Buffer {
  const source = prompt?.shape === 'code' ? prompt.source : undefined
  return source ? encodeText(matchLineEndings(source.text, code), source) : code
}
