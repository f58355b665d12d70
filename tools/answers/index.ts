// The /last, /copy and /export commands, which extract answers from a conversation.
import type { Command, CommandContext } from 'pipechat'
import { PLACEHOLDER } from 'pipechat/kit'
import { copyToClipboard } from './clipboard.ts'
import { encodeLikeInput, getLastAnswer, type LastAnswer, selectCode } from './last-answer.ts'
import { toMarkdown } from './markdown.ts'

const SELECTOR_ARGUMENTS = {
  usage: '[code [N]]',
  args: {
    code: { description: 'The literal "code", to select only a code block' },
    n: { description: 'Number of the code block, starting at 1' },
  },
}

async function selectAnswerText(
  commandName: string,
  [selector, blockNumber]: string[],
  context: CommandContext,
): Promise<{ text: string; answer: LastAnswer }> {
  const isValid = (!selector || selector.toLowerCase() === 'code') && (!blockNumber || /^[1-9]\d*$/.test(blockNumber))
  if (!isValid) {
    const receivedArguments = [selector, blockNumber].join(' ').trim()
    throw new Error(
      `Invalid arguments "${receivedArguments}". Expected /${commandName}, /${commandName} code or /${commandName} code N, with N from 1.`,
    )
  }
  const answer = getLastAnswer((await context.conversation()).transcript)
  if (selector) return { text: selectCode(answer, blockNumber ? Number(blockNumber) : undefined, commandName), answer }
  if (answer.isTruncated) context.warn('The answer was truncated at the output limit. Run /continue to resume it.')
  const text = answer.segments.join('')
  const [placeholder] = text.match(PLACEHOLDER) ?? []
  if (placeholder) context.warn(`The answer contains the placeholder ${placeholder} instead of a secret.`)
  return { text, answer }
}

const lastCommand: Command = {
  command: 'last',
  description: 'Print the last answer, or its code',
  ...SELECTOR_ARGUMENTS,
  opens: 'history',
  async run(args, context) {
    const { text, answer } = await selectAnswerText('last', args, context)
    if (context.json) return JSON.stringify({ type: 'value', value: text })
    return args.length > 0 ? encodeLikeInput(text, answer) : text
  },
}

const copyCommand: Command = {
  command: 'copy',
  description: 'Copy the last answer, or its code, to the clipboard',
  ...SELECTOR_ARGUMENTS,
  opens: 'history',
  run: async (args, context) => copyToClipboard((await selectAnswerText('copy', args, context)).text, context),
}

const exportCommand: Command = {
  command: 'export',
  description: 'Print the conversation as Markdown',
  reports: true,
  opens: 'history',
  async run(_, context) {
    if (context.json) throw new Error('/export does not support --json. For JSON, use /state or --json /replay.')
    const conversation = await context.conversation()
    if (conversation.transcript.length === 0) throw new Error('Cannot export: the conversation has no messages.')
    return toMarkdown(conversation)
  },
}

export default (): Command[] => [lastCommand, copyCommand, exportCommand]
