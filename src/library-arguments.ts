// The schemas of the library's arguments. The compiler requires one line here for each key of an options type.
import type { OpenOptions } from './agent/open.ts'
import type { Shape } from './agent/run-turn.ts'
import type { Prompt } from './conversation/attachments.ts'
import { createUsageError } from './lib/errors.ts'
import type { Schema } from './lib/schema/schema.ts'
import { createObjectSchema, validateArgument } from './lib/schema/validate.ts'

type InternalOption =
  'resetsTools' | 'keepsSearch' | 'isModelFromFile' | 'isTurnReadOnly' | 'blobStore' | 'costTracker' | 'omitsRows'

const STRING: Schema = { type: 'string' }
const BOOLEAN: Schema = { type: 'boolean' }
const FUNCTION: Schema = { type: 'function' }
const SIGNAL: Schema = { type: 'AbortSignal' }
const STRING_LIST: Schema = { type: 'array', items: STRING, 'x-expected': 'an array of strings' }
const OBJECT: Schema = { type: 'object', 'x-expected': 'an object' }

const OPEN_OPTIONS = createObjectSchema<Omit<OpenOptions, InternalOption>>({
  session: STRING,
  save: BOOLEAN,
  model: STRING,
  agent: STRING,
  system: STRING,
  appendSystem: STRING,
  think: STRING,
  set: STRING_LIST,
  tools: STRING_LIST,
  readOnly: BOOLEAN,
  search: BOOLEAN,
  filter: BOOLEAN,
  workspace: STRING,
  yes: BOOLEAN,
  auto: BOOLEAN,
  allow: STRING_LIST,
  until: STRING,
  maxRounds: { type: 'integer', minimum: 1 },
  maxCost: { type: 'number', minimum: 0 },
  user: {
    ...OBJECT,
    properties: { approve: FUNCTION, recall: FUNCTION, checkCall: FUNCTION, confirm: FUNCTION },
    required: ['approve'],
  },
  live: BOOLEAN,
  onEvent: FUNCTION,
  cwd: STRING,
  create: BOOLEAN,
  mcpServers: OBJECT,
})

const ATTACHMENT = createObjectSchema(
  {
    name: STRING,
    bytes: { type: 'integer', minimum: 0, 'x-expected': 'the size in bytes' },
    text: STRING,
    media: OBJECT,
    path: STRING,
    decoded: OBJECT,
  },
  ['name', 'bytes'],
)

const PROMPT = createObjectSchema<Pick<Prompt, 'text' | 'attachments' | 'whole'>>({
  text: STRING,
  attachments: { type: 'array', items: ATTACHMENT, 'x-expected': 'an array' },
  whole: BOOLEAN,
})

const SHAPE = createObjectSchema<Pick<Shape, 'instruction' | 'frame' | 'schema' | 'label' | 'parse'>>(
  { instruction: STRING, frame: FUNCTION, schema: OBJECT, label: OBJECT, parse: FUNCTION },
  ['parse'],
)

const TURN_OPTIONS = createObjectSchema({ signal: SIGNAL, shape: SHAPE })

/** The parameters of each function, in order. */
const PARAMETERS = {
  open: { options: OPEN_OPTIONS },
  send: {
    message: { ...PROMPT, type: ['string', 'object'], 'x-expected': 'a string or an object' },
    options: TURN_OPTIONS,
  },
  each: {
    message: { ...PROMPT, type: ['string', 'object'], 'x-expected': 'a string or an object' },
    rows: {},
    options: createObjectSchema({
      signal: SIGNAL,
      shape: SHAPE,
      jobs: { type: 'integer', minimum: 1, maximum: 256 },
      pack: { type: 'integer', minimum: 1, maximum: 1000 },
      batch: BOOLEAN,
    }),
  },
  continue: { options: TURN_OPTIONS },
  retry: { options: TURN_OPTIONS },
  undo: { options: createObjectSchema({ yes: BOOLEAN, skip: BOOLEAN }) },
  compact: { options: createObjectSchema({ focus: STRING, signal: SIGNAL }) },
  configure: { settings: createObjectSchema({ mode: STRING, model: STRING, think: STRING }) },
  createAttachment: { name: STRING },
  runCommand: {
    line: STRING,
    options: createObjectSchema({ attachments: { type: 'array', items: ATTACHMENT }, signal: SIGNAL }),
  },
  events: { listener: FUNCTION },
  fork: { point: { type: ['string', 'integer'] }, name: STRING, save: BOOLEAN },
} satisfies Record<string, Record<string, Schema>>

/** Throws a usage error for an argument that `functionName` would ignore or misinterpret. */
export function validateCall(functionName: keyof typeof PARAMETERS, ...args: unknown[]): void {
  for (const [index, [name, schema]] of Object.entries<Schema>(PARAMETERS[functionName]).entries())
    if (args[index] !== undefined) validateArgument(functionName, name, args[index], schema)
  if (functionName === 'send' || functionName === 'each')
    validateAttachmentContents(functionName, args[0] as Prompt | undefined)
}

function validateAttachmentContents(functionName: string, prompt?: Prompt): void {
  for (const [index, attachment] of prompt?.attachments?.entries() ?? []) {
    const label = `${functionName}(): message.attachments[${index}]`
    const contents = Object.entries(attachment).filter(([key]) => ['text', 'media', 'path'].includes(key))
    const content = contents[0]?.[1]
    if (contents.length !== 1 || content === undefined || content === null)
      throw createUsageError(`${label} must have exactly one of text, media and path.`)
    if (attachment.bytes === 0 && content !== '')
      throw createUsageError(`${label}.bytes is 0, but the attachment is not empty. Pass its size in bytes.`)
  }
}
