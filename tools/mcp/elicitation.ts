// Handles MCP elicitation requests by prompting the user.
import type { ElicitRequestParams, ElicitResult } from '@modelcontextprotocol/client'
import type { Context, Host, TerminalIO } from 'pipechat'
import { type Answer, askQuestion, oneLine, schemaErrors, startOf } from 'pipechat/kit'
import { createFormField, type FormField, type PropertySchema } from './form-fields.ts'

const MAX_FIELDS = 100
const MAX_NOTICE_BYTES = 300

type AskFunction = (question: FormField['question']) => Promise<Answer | undefined>

export async function handleElicitation(
  serverName: string,
  request: ElicitRequestParams,
  context: Host & Partial<Pick<Context, 'signal' | 'terminal'>>,
  requestSignal: AbortSignal,
): Promise<ElicitResult> {
  const terminal = context.env('TERM') === 'dumb' ? undefined : context.terminal
  const message = context.mask(request.message)
  const fields = request.mode === 'url' ? [] : createFormFields(request.requestedSchema)
  if (!terminal || fields.length > MAX_FIELDS) {
    const reason = terminal
      ? `it has ${fields.length} fields and the limit is ${MAX_FIELDS}`
      : 'no terminal is available'
    const messageExcerpt = startOf(oneLine(message), MAX_NOTICE_BYTES)
    context.warn(`Declined an input request from the MCP server "${serverName}", because ${reason}: ${messageExcerpt}`)
    return { action: 'decline' }
  }

  const signal = AbortSignal.any([requestSignal, context.signal ?? requestSignal])
  return terminal.use(async (io: TerminalIO) => {
    const promptUser: AskFunction = async (question) => (signal.aborted ? undefined : askQuestion(question, io, signal))
    const heading = `The MCP server "${serverName}" asks: ${message}`
    const isConfirmed = await (request.mode === 'url'
      ? confirmUrlVisit(request.url, heading, io, promptUser)
      : confirmForm(fields, heading, promptUser))
    if (!isConfirmed) return { action: isConfirmed === undefined ? 'cancel' : 'decline' }
    if (request.mode === 'url') return { action: 'accept' }
    const content = await promptForFields(fields, serverName, promptUser)
    return content ? { action: 'accept', content } : { action: 'cancel' }
  })
}

const createFormFields = ({
  properties,
  required: requiredNames = [],
}: {
  properties: object
  required?: string[]
}): FormField[] =>
  Object.entries(properties).map(([name, property]) =>
    createFormField(name, property as PropertySchema, requiredNames.includes(name)),
  )

/** A form with no `fields` is a consent request. It defaults to no, so that an accidental Enter cannot accept it. */
const confirmForm = (fields: FormField[], heading: string, promptUser: AskFunction): ReturnType<AskFunction> =>
  promptUser({
    type: 'confirm',
    message: `${heading}\n${fields.length > 0 ? 'Answer it?' : 'Agree?'}`,
    default: fields.length > 0,
  })

/** Prints `url` outside the prompt, which would wrap it across lines. */
function confirmUrlVisit(
  url: string,
  heading: string,
  { output, visible }: TerminalIO,
  promptUser: AskFunction,
): ReturnType<AskFunction> {
  output.write(`${visible(heading)}\n${visible(URL.parse(url)?.href ?? url)}\n`)
  return promptUser({
    type: 'confirm',
    message: 'If you trust that URL, open it in a browser. Have you done so?',
    default: false,
  })
}

/** Resolves to `undefined` if the user cancels. */
async function promptForFields(
  fields: FormField[],
  serverName: string,
  promptUser: AskFunction,
): Promise<Record<string, Answer> | undefined> {
  const entries: [string, Answer][] = []
  for (const field of fields) {
    const fieldResult = await promptUntilValid(field, `${serverName}: ${field.question.message}`, promptUser)
    if (!fieldResult) return undefined
    if (fieldResult.value !== undefined) entries.push([field.name, fieldResult.value])
  }
  return Object.fromEntries(entries)
}

async function promptUntilValid(
  field: FormField,
  message: string,
  promptUser: AskFunction,
): Promise<{ value?: Answer } | undefined> {
  let question = { ...field.question, message }
  for (;;) {
    const answer = await promptUser(question)
    if (answer === undefined) return undefined
    const value = field.parseAnswer(answer)
    const validationError = value !== undefined && (await schemaErrors(field.schema, value))
    if (!validationError) return { value }
    question = { ...question, message: `${message}\n${validationError}`, default: answer }
  }
}
