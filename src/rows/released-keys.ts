// Computes the keys of rows stored by 0.1.0 and 0.2.0. Those hash the serialized prompt, format instruction and request
// body, so every serialization that either release used for the same job is a candidate.
import { normalize } from 'node:path'
import type { Shape } from '../agent/run-turn.ts'
import type { Session } from '../agent/session.ts'
import { type Attachment, type Prompt, STDIN_NAME } from '../conversation/attachments.ts'
import { attempt } from '../lib/errors.ts'
import { sha256 } from '../lib/hash.ts'
import { describeRequest, getContent, hashText, hashValue } from './identity.ts'
import type { ReleasedRequest } from './store.ts'

const CODE_INSTRUCTION =
  'Reply with only the complete code, in one fenced block. If the code contains fences, use a longer fence around it.'
const CHECK_INSTRUCTIONS = [
  'Decide whether that is true. Write YES, NO or UNSURE alone on the first line, then the reason in one sentence.',
  'Is this claim true? Answer YES, NO or UNSURE, then give the reason in one sentence.',
]

function listInstructions(shape?: Shape): (string | undefined)[] {
  const { code, check, schema } = shape?.label ?? {}
  if (check) return CHECK_INSTRUCTIONS
  if (schema) return [`Reply with only JSON that meets this JSON Schema: ${schema}`]
  return [code ? CODE_INSTRUCTION : shape?.instruction]
}

function serializeAttachment(attachment: Attachment, name: string, hasEncoding: boolean): unknown {
  if (!('text' in attachment)) return { ...attachment, name }
  const { bytes, text, decoded } = attachment
  const format = decoded && { isExact: decoded.isExact, encoding: decoded.encoding, hasBom: decoded.hasBom }
  return { name, bytes, text, decoded: hasEncoding ? format : undefined }
}

const NAME_VARIANTS = [(name: string) => name, normalize, (name: string) => `./${normalize(name)}`]

function listJobHashes(text: string, { attachments = [] }: Prompt, shape: Shape | undefined, body: string): string[] {
  const prompts = NAME_VARIANTS.flatMap((toName) =>
    [true, false].map((hasEncoding) => ({
      text,
      attachments: attachments.map((attachment) =>
        serializeAttachment(attachment, toName(attachment.name), hasEncoding),
      ),
      whole: true,
    })),
  )
  return prompts.flatMap((prompt) =>
    listInstructions(shape).map((instruction) =>
      sha256(`${JSON.stringify([prompt, instruction]).slice(0, -1)},${body}]`),
    ),
  )
}

export interface ReleasedKeys {
  /** The keys under which this job's answer for `row` may be stored. */
  listKeys(row: Attachment): string[]
  /** Also includes jobs with another model or settings, or with the prompt in the conversation's title. */
  listRelatedKeys(row: Attachment): string[]
  /** Number of stored rows whose model or settings differ from this job's. */
  invalidatedCount: number
}

export function createReleasedKeys(
  { setup, body, endpoint }: Session,
  prompt: Prompt,
  shape: Shape | undefined,
  requests: ReleasedRequest[],
  title = prompt.text,
): ReleasedKeys {
  const currentHash = hashValue(describeRequest(setup, body, endpoint))
  const isCurrent = (request: ReleasedRequest): boolean =>
    attempt(() => hashValue(describeRequest(request.setup, JSON.parse(request.body), endpoint))) === currentHash
  function createLister(texts: string[], storedRequests: ReleasedRequest[]): (row: Attachment) => string[] {
    const jobHashes = new Set(
      texts.flatMap((text) => storedRequests.flatMap((request) => listJobHashes(text, prompt, shape, request.body))),
    )
    return (row) => {
      const content = row.name === STDIN_NAME ? getContent(row) : `${row.name}\0${getContent(row)}`
      return [...jobHashes].map((jobHash) => hashText(jobHash + content))
    }
  }
  return {
    listKeys: createLister([prompt.text], requests.filter(isCurrent)),
    listRelatedKeys: createLister([prompt.text, title], requests),
    invalidatedCount: requests.reduce((count, request) => count + (isCurrent(request) ? 0 : request.rowCount), 0),
  }
}
