// The identity of a job and of a row: hashes of what the user chose. Text and fields that chat generates are excluded,
// so that an update, a new date or a later message in the conversation invalidates no stored row.
import { join, normalize } from 'node:path'
import { createInstructionLoader } from '../agent/request/directory-instructions.ts'
import { createDefaultBody } from '../agent/request/model.ts'
import type { Shape } from '../agent/run-turn.ts'
import type { Session } from '../agent/session.ts'
import { findAgent } from '../config/agents.ts'
import { readPromptText } from '../config/instructions.ts'
import { type Attachment, type Prompt, STDIN_NAME } from '../conversation/attachments.ts'
import type { RequestSettings } from '../conversation/events.ts'
import { paths } from '../lib/files/app-paths.ts'
import { loadCrypto } from '../lib/hash.ts'
import { isObject, isSameJson, mapValues } from '../lib/json/json.ts'
import { protocols } from '../protocols/protocols.ts'
import type { Endpoint, RequestBody } from '../protocols/types.ts'

/** Body fields that have their own part of the identity, or that cannot change a complete answer. */
const IGNORED_FIELD_PATTERN =
  /^(model|messages|input|system|instructions|tools|stream(_options)?|max_(\w+_)?tokens|service_tier|cache_control|prompt_cache_\w+)$/

const sortKeys = (_key: string, value: unknown): unknown =>
  isObject(value) ? Object.fromEntries(Object.entries(value).sort(([a], [b]) => (a < b ? -1 : 1))) : value

/** A slice of the full hexadecimal digest would retain all of it in memory. */
export const hashText = (text: string): string => loadCrypto().hash('sha256', text, 'buffer').toString('hex', 0, 16)
export const hashValue = (value: unknown): string => hashText(JSON.stringify(value ?? null, sortKeys))

export const getContent = (attachment: Attachment): string =>
  'text' in attachment ? attachment.text : 'media' in attachment ? attachment.media.data : attachment.path

export function getRowKey(jobId: string, row: Attachment): string {
  return hashText(`${jobId}\0${row.name === STDIN_NAME ? '' : normalize(row.name)}\0${getContent(row)}`)
}

/** Identifies a row across jobs. A file is identified by its name, because the row's side effects may modify it. */
export const getSourceKey = (row: Attachment): string =>
  hashText(row.name === STDIN_NAME ? `\0${getContent(row)}` : normalize(row.name))

/** Returns the user's choices that a stored request contains. */
export function describeRequest(setup: RequestSettings, body: RequestBody, endpoint: Endpoint) {
  const defaultBody = createDefaultBody(endpoint, String(body.model), setup)
  const isUserField = ([name, value]: [string, unknown]): boolean =>
    !IGNORED_FIELD_PATTERN.test(name) && !isSameJson(value, defaultBody[name])
  const isVendorTool = (tool: unknown): boolean => protocols[setup.api].getTools({ tools: [tool] }).length === 0
  const describeVendorTool = (tool: unknown): unknown =>
    isSameJson(tool, endpoint.quirks.search?.tool) ? 'search' : tool
  return {
    provider: setup.provider,
    model: body.model,
    settings: { think: setup.think, fields: Object.fromEntries(Object.entries(body).filter(isUserField)) },
    instructions: { system: setup.system, appendSystem: setup.appendSystem },
    tools: {
      names: setup.tools?.toSorted(),
      readOnly: setup.readOnly || undefined,
      vendorTools: Array.isArray(body.tools) ? body.tools.filter(isVendorTool).map(describeVendorTool) : [],
      search: setup.hasSearch,
    },
  }
}

/** Returns the text of the user's files that the system prompt includes, without their headings. */
async function readInstructionFiles(template: Session): Promise<(string | undefined)[]> {
  const { setup, config } = template
  if (setup.system !== undefined) return []
  const agent = setup.agent ? await findAgent(setup.agent, config) : undefined
  const sections = createInstructionLoader(template, setup.workspace).loadWorkspaceInstructions()
  return [
    agent?.system ?? readPromptText(join(paths.config, 'system_prompt.md'), () => {}),
    ...sections.map((section) => section.slice(section.indexOf('\n'))),
  ]
}

/** Returns a hash for each part of the identity. The part names appear in messages and are stored. */
export async function createIdentityParts(
  session: Session,
  template: Session,
  prompt: Prompt,
  shape: Shape | undefined,
  mayHaveEffects: boolean,
): Promise<Record<string, string>> {
  const request = describeRequest(session.setup, template.body, session.endpoint)
  const parts: Record<string, unknown> = {
    ...request,
    prompt: prompt.text,
    format: shape && (shape.label ?? [shape.instruction, shape.schema, shape.frame?.(prompt.text)]),
    attachments: (prompt.attachments ?? []).map(getContent),
    instructions: [request.instructions, await readInstructionFiles(template)],
    tools: [request.tools, mayHaveEffects],
  }
  return mapValues(parts, hashValue)
}
