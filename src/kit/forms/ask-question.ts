// Renders a form question on the terminal, and reads the answer.
import type { TerminalIO } from '../../api/context.ts'
import { type Answer, getDefaultValues, getQuestionType, type Question, validateNumberInput } from './question.ts'

type PromptIO = Omit<TerminalIO, 'prompt'> & { signal: AbortSignal }

/** Resolves to `undefined` if the user cancels or `signal` aborts. */
export async function askQuestion(
  question: Question,
  io: TerminalIO,
  signal: AbortSignal,
): Promise<Answer | undefined> {
  const answer = await io.prompt((promptSignal) => showPrompt(question, { ...io, signal: promptSignal }), signal)
  return typeof answer === 'symbol' ? undefined : answer
}

/** Resolves to clack's cancel symbol if the user cancels. */
async function showPrompt(question: Question, { visible, ...streams }: PromptIO): Promise<Answer | symbol> {
  const clack = await import('@clack/prompts')
  const toVisibleLine = (text: string) => visible(text.replace(/[\t\r\n]+/g, ' '))
  const commonOptions = { ...streams, message: printLongMessage(visible(question.message.trim()), streams.output) }
  const defaults = getDefaultValues(question)
  const options = [...new Set(question.options)].map((value) => ({ value, label: toVisibleLine(value) }))
  const [rawDefault = ''] = defaults
  const initialValue = toVisibleLine(rawDefault)
  switch (getQuestionType(question)) {
    case 'confirm':
      return clack.confirm({ ...commonOptions, initialValue: !/^(false|no)$/i.test(rawDefault) })
    case 'select':
      return clack.select({ ...commonOptions, options, initialValue: rawDefault })
    case 'multiselect':
      return showMultiselect({ ...commonOptions, options, initialValues: defaults })
    case 'number': {
      const validateInput = (text = '') =>
        question.isOptional && !text ? undefined : validateNumberInput(text, question)
      const input = await clack.text({ ...commonOptions, initialValue, validate: validateInput })
      if (typeof input === 'symbol') return input
      return input ? Number(input) : ''
    }
    case 'text': {
      const input = await clack.text({ ...commonOptions, initialValue })
      return input === initialValue ? rawDefault : input
    }
  }
}

/** clack cannot re-render rows that have scrolled off screen, so a long `message` is printed above a short prompt. */
function printLongMessage(message: string, output: TerminalIO['output']): string {
  // Each character may be two columns wide.
  const rowCount = message
    .split('\n')
    .reduce((total, line) => total + Math.ceil((line.length * 2 + 4) / output.columns), 0)
  if (rowCount <= Math.max(4, output.rows - 10)) return message
  output.write(`${message}\n`)
  return 'Your answer'
}

interface MultiselectOptions extends Omit<PromptIO, 'visible'> {
  message: string
  options: { value: string; label: string }[]
  initialValues: string[]
}

/** clack's multiselect with a `>` cursor. The default renderer marks the active option only by colour. */
async function showMultiselect({ message, ...promptOptions }: MultiselectOptions): Promise<string[] | symbol> {
  const { MultiSelectPrompt, wrapTextWithPrefix } = await import('@clack/core')
  const { limitOptions, symbol, symbolBar, MULTISELECT_INSTRUCTIONS, ...glyphs } = await import('@clack/prompts')
  const { options, output } = promptOptions
  const getSelectedOptions = (values?: string[]) => options.filter(({ value }) => values?.includes(value))
  const selectedValues = await new MultiSelectPrompt({
    ...promptOptions,
    render() {
      const linePrefix = `${symbolBar(this.state)}  `
      const title = `${glyphs.S_BAR}\n${wrapTextWithPrefix(output, message, linePrefix, `${symbol(this.state)}  `)}`
      if (this.state === 'cancel') return `${title}\n${linePrefix}`
      const labels = getSelectedOptions(this.value).map(({ label }) => label)
      if (this.state === 'submit')
        return `${title}\n${wrapTextWithPrefix(output, labels.join(', ') || 'none', linePrefix)}`
      const helpText = wrapTextWithPrefix(output, MULTISELECT_INSTRUCTIONS.join(' • '), linePrefix)
      const optionLines = limitOptions({
        options,
        output,
        cursor: this.cursor,
        columnPadding: 3,
        rowPadding: `${title}\n${helpText}`.split('\n').length + 2,
        style: ({ value, label }, isActive) => {
          const checkbox = this.value?.includes(value) ? glyphs.S_CHECKBOX_SELECTED : glyphs.S_CHECKBOX_INACTIVE
          return `${isActive ? '>' : ' '} ${checkbox} ${label}`
        },
      })
      return [title, ...optionLines.map((line) => linePrefix + line), helpText, glyphs.S_BAR_END, ''].join('\n')
    },
  }).prompt()
  return typeof selectedValues === 'symbol'
    ? selectedValues
    : getSelectedOptions(selectedValues).map(({ value }) => value)
}
