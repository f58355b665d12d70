// The output formats of --code, --cmd, --check and --schema: each has a model instruction and a reply parser.
import { basename } from 'node:path'
import type { Shape } from '../../agent/run-turn.ts'
import { Failure, messageOf } from '../../lib/errors.ts'
import type { Json } from '../../lib/json/json.ts'
import { schemaErrors } from '../../lib/json/schema.ts'
import { extractCode, REFUSAL_PREFIX } from '../../lib/text/code-reply.ts'
import { extractJson } from '../../lib/text/json-reply.ts'
import type { Flags } from '../flags.ts'
import { loadSchema } from './schema.ts'
import { parseVerdict, VERDICT_SCHEMA } from './verdict.ts'

/** A parsed answer, as display text and as serialized JSON. */
export interface StructuredAnswer {
  text: string
  json: string
}

export interface OutputFormat extends Shape<StructuredAnswer> {
  /** The name of the flag that selects this format. */
  kind: 'code' | 'cmd' | 'check' | 'schema'
}

export const getUserShell = (): string => process.env.SHELL || '/bin/sh'

const toCodeAnswer = (text: string): StructuredAnswer => ({ text, json: JSON.stringify(text) })

const REFUSAL_INSTRUCTION = `Only if the task is impossible, reply instead with ${REFUSAL_PREFIX} and the reason.`

const CODE_FORMAT: OutputFormat = {
  kind: 'code',
  instruction: `Reply with only the complete code, even if it is unchanged, in one fenced block. If the code contains fences, use a longer fence around it. ${REFUSAL_INSTRUCTION}`,
  parse: (reply) => toCodeAnswer(extractCode(reply)),
}

const createCommandFormat = (): OutputFormat => ({
  kind: 'cmd',
  instruction: `Reply with only one ${basename(getUserShell())} command for ${process.platform === 'darwin' ? 'macOS' : 'Linux'} that does this, in one fenced block. It runs in the workspace; keep any paths exactly as given. Do not explain it. ${REFUSAL_INSTRUCTION}`,
  parse: (reply) => toCodeAnswer(extractCode(reply, 'cmd')),
})

const CHECK_FORMAT: OutputFormat = {
  kind: 'check',
  // Small models tend to agree with a statement unless it is explicitly labelled as a claim.
  frame: (claim) => claim && `Claim: "${claim}"`,
  instruction:
    'Is this claim true? Reply with only a JSON object: "reason" is the evidence in one sentence, and "verdict" is YES, NO or UNSURE. YES means that the claim is true.',
  schema: VERDICT_SCHEMA,
  parse(reply) {
    const { isYes, reason } = parseVerdict(reply)
    const verdict = isYes ? 'yes' : 'no'
    return { text: reason ? `${verdict}: ${reason}` : verdict, json: String(isYes) }
  },
}

const createSchemaFormat = (schema: Json): OutputFormat => ({
  kind: 'schema',
  instruction: `Reply with only JSON that meets this JSON Schema: ${JSON.stringify(schema)}`,
  schema,
  async parse(reply) {
    const jsonText = extractJson(reply)
    if (jsonText === undefined) throw new Error('The reply is not valid JSON, or has text outside the JSON value.')
    const errors = await schemaErrors(schema, JSON.parse(jsonText)).catch((error) => {
      throw new Failure('incomplete', `Cannot validate the answer against the schema. ${messageOf(error)}`)
    })
    if (errors) throw new Error(`The JSON does not meet the schema: ${errors}`)
    // Minify the reply text instead of reserializing it, because JSON.parse rounds large numbers.
    const json = jsonText.replace(/("[^"\\]*(?:\\.[^"\\]*)*")|\s+/g, (_, stringLiteral?: string) => stringLiteral ?? '')
    return { text: json, json }
  },
})

export async function createOutputFormat(flags: Flags): Promise<OutputFormat> {
  if (flags.schema === undefined) {
    const outputFormat = flags.code ? CODE_FORMAT : flags.cmd ? createCommandFormat() : CHECK_FORMAT
    return { ...outputFormat, label: { [outputFormat.kind]: true } }
  }
  const schema = await loadSchema(flags.schema)
  return { ...createSchemaFormat(schema), label: { schema: JSON.stringify(schema) } }
}
