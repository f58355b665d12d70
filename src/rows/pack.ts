// The format of a request with several rows, and of its reply.

import type { Shape } from '../agent/run-turn.ts'
import { maskSecrets } from '../config/secrets.ts'
import { STDIN_NAME, type TextAttachment } from '../conversation/attachments.ts'
import { attempt, Failure } from '../lib/errors.ts'
import { parseExact, stringifyExact } from '../lib/json/exact-numbers.ts'
import { isObject, type Json, tryParseJson } from '../lib/json/json.ts'
import { extractJson } from '../lib/text/json-reply.ts'
import { getContent } from './identity.ts'
import type { RowResult, Unit } from './types.ts'

const ID_ALPHABET = 'bcdfghjklmnpqrstvwxz'
const ID_LENGTH = 3
const ANSWER_POINTER = '#/properties/answers/items/properties/answer'

/**
 * Derives a distinct ID from each key. With consecutive numbers, a model that skips a row could renumber the others, or
 * confuse an ID with a column of the row.
 */
export function createRowIds(keys: string[]): string[] {
  const usedNumbers = new Set<number>()
  const base = ID_ALPHABET.length
  return keys.map((key) => {
    let number = Number.parseInt(key.slice(0, 8), 16) % base ** ID_LENGTH
    while (usedNumbers.has(number)) number = (number + 1) % base ** ID_LENGTH
    usedNumbers.add(number)
    return [...number.toString(base).padStart(ID_LENGTH, '0')]
      .map((digit) => ID_ALPHABET[Number.parseInt(digit, base)])
      .join('')
  })
}

/** Encodes each row as one JSON line, so that no row's text can pose as another row. */
export function createPackAttachment(unit: Unit): TextAttachment {
  const ids = createRowIds(unit.map(({ key }) => key))
  const lines = unit.map(({ attachment }, index) => {
    // Mask first, because JSON escapes may hide a secret.
    const text = maskSecrets(getContent(attachment))
    const isJsonRecord = text.startsWith('{') && !/[\r\n]/.test(text) && isObject(tryParseJson(text))
    const fileField = attachment.name === STDIN_NAME ? '' : `"file":${JSON.stringify(attachment.name)},`
    return `{"id":"${ids[index]}",${fileField}"row":${isJsonRecord ? text : JSON.stringify(text)}}`
  })
  const text = lines.join('\n')
  return { name: STDIN_NAME, text, bytes: Buffer.byteLength(text) }
}

const createClosedObject = (properties: Json): Json => ({
  type: 'object',
  properties,
  required: Object.keys(properties),
  additionalProperties: false,
})

/** The schema lists no IDs. It is the same for every pack, because vendors cache it as part of the prompt. */
function createPackSchema(rowSchema: Json = { type: 'string' }): Json {
  const relocateReference = (key: string, value: unknown): unknown =>
    key === '$ref' && typeof value === 'string'
      ? value.replace(/^#(?=$|\/(?!\$defs\/|definitions\/))/, ANSWER_POINTER)
      : value
  const { $schema, $id: _, $defs, definitions, ...answer } = JSON.parse(JSON.stringify(rowSchema), relocateReference)
  const answers = { type: 'array', items: createClosedObject({ id: { type: 'string' }, answer }) }
  return JSON.parse(JSON.stringify({ $schema, ...createClosedObject({ answers }), $defs, definitions }))
}

function parseEntries(reply: string): Json[] {
  const value = attempt(() => parseExact(extractJson(reply) ?? ''))
  const entries = isObject(value) ? value.answers : value
  return Array.isArray(entries) ? entries.filter(isObject) : []
}

async function parseAnswer(answer: unknown, shape?: Shape<string>): Promise<string> {
  if (shape?.schema) return shape.parse(stringifyExact(answer))
  const json = stringifyExact(answer ?? '')
  const text: string = json.startsWith('"') ? JSON.parse(json) : json
  if (!text.trim()) throw new Failure('incomplete', 'The answer for this row is empty.')
  return shape ? shape.parse(text) : JSON.stringify(text)
}

/** Returns the format of a reply to the rows `keys`. Its `parse` never throws, and returns one result per key. */
export function createPackShape(keys: string[], shape?: Shape<string>): Shape<RowResult[]> {
  const ids = createRowIds(keys)
  const answerRule = shape
    ? `ANSWER is your reply for that row${shape.schema ? '' : ', as a string'}, and this applies to it: ${shape.instruction}`
    : 'ANSWER is your reply for that row, as a string.'
  return {
    frame: shape?.frame,
    instruction:
      'Each line of stdin is a separate input, with an "id" and a "row". Respond to each row as if it were the only input. ' +
      `Reply with only this JSON, with an entry for each of the ${ids.length} ids, in order: {"answers":[{"id":"ID","answer":ANSWER}]}\n${answerRule}`,
    schema: createPackSchema(shape?.schema),
    parse(reply) {
      const entriesById = Map.groupBy(parseEntries(reply), ({ id }) => id)
      const parseRow = async (id: string): Promise<RowResult> => {
        const entries = entriesById.get(id) ?? []
        const answer = entries[0]?.answer
        if (entries.length === 1 && answer !== undefined) return { json: await parseAnswer(answer, shape) }
        throw new Failure(
          'incomplete',
          `The reply has ${entries.length > 1 ? 'several answers' : 'no answer'} for this row.`,
        )
      }
      return Promise.all(ids.map((id) => parseRow(id).catch((error) => ({ error }))))
    },
  }
}
