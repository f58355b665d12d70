// The reply contract of --check: a JSON object with a reason and a verdict, or the verdict alone.
import { Failure } from '../../lib/errors.ts'
import { isObject, type Json, tryParseJson } from '../../lib/json/json.ts'
import { extractJson } from '../../lib/text/json-reply.ts'

const VERDICTS = ['YES', 'NO', 'UNSURE']
const MAX_QUOTED_LENGTH = 300

/** `reason` comes first, so that the model generates the verdict after the evidence and cannot revise it. */
export const VERDICT_SCHEMA: Json = {
  type: 'object',
  properties: { reason: { type: 'string' }, verdict: { type: 'string', enum: VERDICTS } },
  required: ['reason', 'verdict'],
  additionalProperties: false,
}

const BARE_VERDICT_PATTERN = /^[*_`"]{0,3}(\w+)[*_`".!]{0,4}$/
const JSON_STRING_PATTERN = /"[^"\\]*(?:\\.[^"\\]*)*"/g
/** A verdict inside `reason`: in uppercase, labelled, or as a sentence of its own. */
const EMBEDDED_VERDICT_PATTERNS = [
  /\b(YES|NO|UNSURE)\b/g,
  /\b(?:answer|verdict)(?: is)?\W{1,5}(yes|no|unsure)\b/gi,
  /(?:^|[.,:;!?\n—]) {0,2}(yes|no|unsure) {0,2}(?=$|[.,;!\n])/gi,
]

interface VerdictFields {
  verdict: string
  reason: string
}

function parseVerdictFields(reply: string): VerdictFields | undefined {
  const bareVerdict = BARE_VERDICT_PATTERN.exec(reply)?.[1]
  if (bareVerdict) return { verdict: bareVerdict.toUpperCase(), reason: '' }
  const jsonText = extractJson(reply) ?? ''
  const value = tryParseJson(jsonText)
  if (!isObject(value)) return undefined
  const { verdict, reason = '', ...otherFields } = value
  if (typeof verdict !== 'string' || typeof reason !== 'string' || Object.keys(otherFields).length > 0) return undefined
  // JSON.parse discards all but the last value of a duplicate key.
  const hasDuplicateKey = jsonText.match(JSON_STRING_PATTERN)?.length !== 2 * Object.keys(value).length
  return hasDuplicateKey ? undefined : { verdict: verdict.toUpperCase(), reason: reason.trim() }
}

const hasSecondVerdict = ({ verdict, reason }: VerdictFields): boolean =>
  EMBEDDED_VERDICT_PATTERNS.some((pattern) =>
    reason.matchAll(pattern).some(([, word]) => word?.toUpperCase() !== verdict),
  )

/** Throws an `Error` to request a correction. UNSURE throws a `Failure`, because a retry would force a guess. */
export function parseVerdict(reply: string): { isYes: boolean; reason: string } {
  const fields = parseVerdictFields(reply.trim())
  const quotedReply = reply.trim().slice(0, MAX_QUOTED_LENGTH)
  if (!fields || !VERDICTS.includes(fields.verdict))
    throw new Error(`Expected only a JSON object with "reason" and "verdict", but received: ${quotedReply}`)
  const { verdict, reason } = fields
  if (verdict === 'UNSURE') throw new Failure('incomplete', `The model's verdict is UNSURE. ${reason}`.trim())
  if (hasSecondVerdict(fields))
    throw new Error(`The "reason" must not contain a second verdict, but received: ${quotedReply}`)
  return { isYes: verdict === 'YES', reason }
}
