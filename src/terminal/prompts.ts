// The built-in interactive prompts.
import { once } from 'node:events'
import type { Key } from 'node:readline'
import * as clack from '@clack/prompts'
import type { Approval, Question } from '../agent/options.ts'
import type { TerminalIO } from '../api/context.ts'
import { Failure } from '../lib/errors.ts'
import { formatNotification } from './attention.ts'
import { withErasedOutput } from './erase-output.ts'
import { DISABLE_BRACKETED_PASTE, ENABLE_BRACKETED_PASTE, type Keyboard, PASTE_END, PASTE_START } from './keyboard.ts'
import {
  applyStyle,
  dimText,
  escapeControlCharacters,
  getDiffColor,
  isDumbTerminal,
  SGR_CODES,
  splitIntoRows,
  toPrintableLine,
  truncateToWidth,
} from './text.ts'
import { formatAgentLabel } from './tool-line.ts'

const BELL_DELAY_MS = 4000
const OPTION_PREFIX_COLUMNS = 6
const ARROW_KEY_STEPS: Record<string, number> = { up: -1, left: -1, down: 1, right: 1 }

type PromptIO = TerminalIO & { signal?: AbortSignal }
export type Menu<Value extends string> = { value: Value; label?: string; hint?: string }[]

type PromptStreams = Pick<PromptIO, 'input' | 'output' | 'signal'>

async function runClackPrompt<Value>(
  io: PromptIO,
  showPrompt: (streams: PromptStreams) => Promise<Value | typeof clack.CANCEL_SYMBOL>,
): Promise<Value> {
  const answer = await io.prompt((signal) => showPrompt({ input: io.input, output: io.output, signal }), io.signal)
  if (clack.isCancel(answer)) throw new Failure('interrupted', 'Cancelled.')
  return answer
}

/** Fallback for a dumb terminal, which does not support cursor movement. */
async function readLineAnswer({ input, output, signal }: PromptIO, message: string): Promise<string> {
  output.write(`${message} `)
  return String(await once(input, 'data', { signal })).trim()
}

export async function askText(io: PromptIO, message: string, initialValue?: string): Promise<string> {
  if (isDumbTerminal) return (await readLineAnswer(io, message)) || (initialValue ?? '')
  return (await runClackPrompt(io, (streams) => clack.text({ ...streams, message, initialValue }))) ?? ''
}

/** Reads one key press. Returns `true` for Enter or y, and `false` for any other key. */
export async function confirmByKey(io: PromptIO, message: string): Promise<boolean> {
  if (isDumbTerminal) return /^(y|$)/i.test(await readLineAnswer(io, `${message} (Y/n)`))
  io.output.write(`${message} ${dimText('Enter: yes · Esc: no')} `)
  io.input.setRawMode(true)
  const [, key] = (await once(io.input, 'keypress', { signal: io.signal })) as [string, Key]
  io.output.write('\n')
  return !key.ctrl && ['return', 'enter', 'y'].includes(key.name ?? '')
}

export const askSecret = async (io: PromptIO, message: string): Promise<string> =>
  (await runClackPrompt(io, (streams) => clack.password({ ...streams, message }))) ?? ''

/**
 * Selects the option whose value starts with the typed prefix, so that "n" and Enter never confirms a selected Yes.
 * `onUnmatchedInput` receives other input and any paste; without it, unmatched input selects No. Returns a function
 * that removes the listener.
 */
function attachTypeahead(
  { input }: PromptIO,
  options: Menu<string>,
  onUnmatchedInput?: (inputText: string) => void,
): () => void {
  let inputText = ''
  let selectedIndex = 0
  let isPasting = false

  function onKeypress(text: string | undefined, key: Key): void {
    const step = isPasting ? undefined : ARROW_KEY_STEPS[key.name ?? '']
    const isText = isPasting || (text !== undefined && !/[\0-\x1f\x7f]/.test(text))
    if (key.sequence === PASTE_START) isPasting = true
    else if (key.sequence === PASTE_END) onUnmatchedInput?.(inputText)
    else if (isText) {
      // Clack's listener runs next, and must not treat this key as one of its shortcuts.
      key.name = undefined
      inputText += key.sequence
      if (!isPasting) selectByPrefix()
    } else if (step) selectedIndex = (selectedIndex + step + options.length) % options.length
    if (key.name === 'backspace' || (step && key.sequence)) inputText = ''
  }

  function selectByPrefix(): void {
    const findOptionIndex = (prefix: string): number => options.findIndex(({ value }) => value.startsWith(prefix))
    const matchIndex = findOptionIndex(inputText.toLowerCase())
    if (matchIndex < 0) onUnmatchedInput?.(inputText)
    const targetIndex = matchIndex < 0 && !onUnmatchedInput ? findOptionIndex('no') : matchIndex
    while (targetIndex >= 0 && selectedIndex !== targetIndex) input.emit('keypress', undefined, { name: 'down' })
  }

  input.on('keypress', onKeypress)
  return () => input.off('keypress', onKeypress)
}

export async function selectOption<Value extends string>(
  io: PromptIO,
  message: string,
  options: Menu<Value>,
  onUnmatchedInput?: (inputText: string) => void,
): Promise<Value> {
  if (!isDumbTerminal) {
    return runClackPrompt(io, (streams) => {
      const detachTypeahead = attachTypeahead(io, options, onUnmatchedInput)
      return clack.select({ ...streams, message, options: options as clack.Option<Value>[] }).finally(detachTypeahead)
    })
  }
  const inputText = await readLineAnswer(io, `${message} (${options.map(({ value }) => value).join(', ')})`)
  return (
    options.find(({ value }) => value.startsWith(inputText.toLowerCase()))?.value ?? selectOption(io, message, options)
  )
}

/** `choices` is a fixed menu that the typed text filters, or a function that returns the menu for that text. */
export async function searchOptions(
  io: PromptIO,
  message: string,
  choices: Menu<string> | ((query: string) => Menu<string>),
): Promise<string> {
  const hasStaticChoices = Array.isArray(choices)
  const optionsByQuery = new Map<string, Menu<string>>()
  const labelColumns = (io.output.columns || 80) - OPTION_PREFIX_COLUMNS
  const getOptions = (query: string): Menu<string> =>
    optionsByQuery.getOrInsertComputed(query, () =>
      (hasStaticChoices ? choices : choices(query)).map(({ value, label = value, hint }) => ({
        value,
        label: truncateToWidth(toPrintableLine(label), labelColumns),
        hint: hint && toPrintableLine(hint),
      })),
    )
  if (isDumbTerminal) return selectOption(io, message, getOptions(''))
  const selectedValue = await runClackPrompt(io, (streams) =>
    clack.autocomplete<string>({
      ...streams,
      message,
      options() {
        return getOptions(hasStaticChoices ? '' : this.userInput)
      },
      filter: hasStaticChoices ? undefined : () => true,
      maxItems: 10,
    }),
  )
  return selectedValue ?? searchOptions(io, message, choices)
}

/** Prints the complete proposal. Returns a warning if it exceeds the screen height, or else an empty string. */
function printApprovalRequest(
  { output }: TerminalIO,
  { tool, agent, proposal: { summary = '', preview } }: Question,
): string {
  const renderWithGutter = (text: string, getColor: (line: string) => string): string[] =>
    escapeControlCharacters(text)
      .replace(/\n$/, '')
      .split('\n')
      .flatMap((line) =>
        splitIntoRows(line, (output.columns || 80) - 3).map(
          (row) => `${dimText('│')}  ${applyStyle(getColor(line), row)}`,
        ),
      )
  const isDiff = /^@@ /m.test(preview ?? '')
  const rows = [
    `${applyStyle(SGR_CODES.yellow, '●')}  ${formatAgentLabel(agent)}${applyStyle(SGR_CODES.bold, toPrintableLine(tool))}`,
    ...renderWithGutter(String(summary), () => ''),
    ...(preview
      ? renderWithGutter(preview.replaceAll('\r\n', '\n'), (line) => (isDiff ? getDiffColor(line) : ''))
      : []),
  ]
  output.write(`${rows.join('\n')}\n`)
  return rows.length > (output.rows || 24) - 11 ? ` It has ${rows.length - 1} lines: scroll up to see them all.` : ''
}

/**
 * A menu that accidental input cannot answer. Unmatched input is forwarded to the line editor, and the result is
 * `undefined` so that the caller prompts again.
 */
export async function selectWithInputGuard<Value extends string>(
  keyboard: Keyboard,
  io: PromptIO,
  message: string,
  options: Menu<Value>,
): Promise<Value | undefined> {
  if (isDumbTerminal) return selectOption(io, message, options)
  const abortController = new AbortController()
  let inputText = ''
  function onUnmatchedInput(text: string): void {
    inputText = text
    abortController.abort()
  }

  const bellTimer = setTimeout(() => io.output.write(formatNotification('needs approval')), BELL_DELAY_MS)
  io.output.write(ENABLE_BRACKETED_PASTE)
  try {
    const signal = AbortSignal.any([abortController.signal, ...(io.signal ? [io.signal] : [])])
    return await selectOption({ ...io, signal }, message, options, onUnmatchedInput)
  } catch (error) {
    if (!abortController.signal.aborted) throw error
    keyboard.forwardInput(inputText)
    return undefined
  } finally {
    clearTimeout(bellTimer)
    io.output.write(DISABLE_BRACKETED_PASTE)
  }
}

/** Calls `printHeader` again when a prompt resumes after Ctrl-Z, because shell output now follows the first header. */
export function withRedrawOnResume(io: PromptIO, printHeader: () => unknown): PromptIO {
  const prompt: PromptIO['prompt'] = (showPrompt, signal) => {
    let attemptCount = 0
    return io.prompt((promptSignal) => {
      if (attemptCount++ > 0) printHeader()
      return showPrompt(promptSignal)
    }, signal)
  }
  return { ...io, prompt }
}

async function promptForToolCall<Result>(
  keyboard: Keyboard,
  approvalRequest: Question,
  signal: AbortSignal,
  showPrompt: (io: PromptIO, warning: string) => Promise<Result | undefined>,
): Promise<Result> {
  for (;;) {
    const answer = await keyboard.use(async (terminalIO) => {
      signal.throwIfAborted()
      // The answered prompt is erased, because the tool result line repeats the relevant details.
      return withErasedOutput(terminalIO, (io) => {
        const printHeader = (): string => printApprovalRequest(io, approvalRequest)
        return showPrompt(withRedrawOnResume({ ...io, signal }, printHeader), printHeader())
      })
    }, signal)
    if (answer !== undefined) return answer
  }
}

function getApprovalChoices({
  tool,
  proposal: { targets = [], runsProgram, wider, mustAsk },
  offersAuto,
}: Question): Menu<'yes' | 'always' | 'no' | 'wider' | 'project' | 'auto'> {
  const scopeLabel = runsProgram ? 'this exact command' : toPrintableLine(targets.join(', ') || `every call of ${tool}`)
  const choices: ReturnType<typeof getApprovalChoices> = [{ value: 'yes', label: 'Yes' }]
  if (!mustAsk)
    choices.push({ value: 'always', label: `Always: ${truncateToWidth(scopeLabel, 40)}, in this conversation` })
  choices.push({ value: 'no', label: 'No, and say why' })
  if (wider) {
    const hint = toPrintableLine(wider.rules.join(' '))
    choices.push({ value: 'wider', label: `Wider: ${toPrintableLine(wider.label)}, in this conversation`, hint })
    choices.push({ value: 'project', label: 'Project: the same, saved for this project', hint })
  }
  if (offersAuto) choices.push({ value: 'auto', label: 'Auto: stop asking about edits and sandboxed commands' })
  return choices
}

export function promptForApproval(
  keyboard: Keyboard,
  approvalRequest: Question,
  signal: AbortSignal,
): Promise<Approval> {
  return promptForToolCall<Approval>(keyboard, approvalRequest, signal, async (io, warning) => {
    const decision = await selectWithInputGuard(
      keyboard,
      io,
      `Allow this?${warning}`,
      getApprovalChoices(approvalRequest),
    )
    if (decision === 'project') return { decision: 'wider', save: true }
    if (decision !== 'no') return decision && { decision }
    return { decision, reason: await askText(io, 'What should the model do instead? (optional)') }
  })
}

export function promptForCallOutcome(
  keyboard: Keyboard,
  approvalRequest: Question,
  signal: AbortSignal,
): Promise<'happened' | 'not' | 'unknown'> {
  return promptForToolCall(keyboard, approvalRequest, signal, (io) =>
    selectWithInputGuard(keyboard, io, 'chat stopped while this call ran. Did it take effect?', [
      { value: 'unknown', label: 'Unknown', hint: 'the model is told to check' },
      { value: 'happened', label: 'It happened' },
      { value: 'not', label: 'It did not happen' },
    ] as const satisfies Menu<string>),
  )
}
