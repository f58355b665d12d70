// Applies per-message `SendOptions`, such as a saved prompt's model, and restores the previous settings afterwards.

import type { RequestOptions } from '../../agent/options.ts'
import { configureRequest } from '../../agent/request/configure.ts'
import { parseThinkingLevel, selectModel } from '../../agent/request/model.ts'
import { checkToolNames } from '../../agent/request/tool-selection.ts'
import type { Session } from '../../agent/session.ts'
import type { SendOptions } from '../../api/command.ts'
import { createObjectSchema, validateArgument } from '../../lib/schema/validate.ts'
import { hasOutputFormatFlag } from '../answer.ts'
import type { App } from '../app.ts'
import { type Flags, validateFlags } from '../flags.ts'

const FILE = createObjectSchema({ name: { type: 'string' }, bytes: { type: 'Buffer' } }, ['name', 'bytes'])
const SEND_OPTIONS = createObjectSchema<SendOptions>({
  model: { type: 'string' },
  tools: { type: 'array', items: { type: 'string' } },
  think: { type: 'string' },
  code: { type: 'boolean' },
  cmd: { type: 'boolean' },
  check: { type: 'boolean' },
  schema: { type: 'string' },
  files: { type: 'array', items: FILE },
  inputMarker: { type: 'string' },
})

export const validateSendOptions = (options: SendOptions): void =>
  validateArgument('send', 'options', options, SEND_OPTIONS)

/** Returns `flags` with the message's output format. An output format in `flags` takes precedence. */
export function mergeOutputFormatFlags({ code, cmd, check, schema }: SendOptions, flags: Flags): Flags {
  if (hasOutputFormatFlag(flags)) return flags
  const formatFlags = { code: code || undefined, cmd: cmd || undefined, check: check || undefined, schema }
  validateFlags({ ...formatFlags, each: flags.each })
  return { ...flags, ...formatFlags }
}

/** Flags take precedence over `SendOptions`, except in the REPL, where they only set the initial values. */
export function getMessageRequestOptions({ model, tools, think, cmd }: SendOptions, app: App): RequestOptions {
  const flags = app.isInteractive ? {} : app.flags
  return {
    ...(model && !flags.model && { model, isModelFromFile: true }),
    ...(tools && flags.tools === undefined && { tools }),
    ...(think && !flags.think && { think }),
    ...(cmd && !hasOutputFormatFlag(flags) && { isTurnReadOnly: true }),
  }
}

/** Runs before stdin is read, while an invalid option can still be attributed to the command's file. */
export async function validateRequestOptions(session: Session, { tools, think, model }: RequestOptions): Promise<void> {
  if (tools) await checkToolNames(session, tools)
  if (think) parseThinkingLevel(think, { api: 'anthropic' })
  if (model?.includes('/')) await selectModel(session, model)
}

export async function withRequestOptions<Result>(
  session: Session,
  requestOptions: RequestOptions,
  callback: () => Promise<Result>,
): Promise<Result> {
  if (Object.keys(requestOptions).length === 0) return callback()
  const { provider, tools, think = 'default', readOnly } = session.setup
  const previousOptions: RequestOptions = {
    ...(requestOptions.model && { model: `${provider}/${session.model}` }),
    ...(requestOptions.tools && { tools, resetsTools: !tools }),
    ...((requestOptions.think || requestOptions.model) && { think }),
    isTurnReadOnly: false,
  }
  // A command's tool list must not disable the user's read-only mode.
  await configureRequest(session, { ...requestOptions, readOnly })
  return callback().finally(() => configureRequest(session, { ...previousOptions, readOnly: session.setup.readOnly }))
}
