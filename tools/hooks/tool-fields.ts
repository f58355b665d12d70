// Translates tool names, arguments and results between chat and Claude Code.
import type { Context, HookCall, HookContext, HookEvents } from 'pipechat'
import { attempt, isObject, locate, locateAlike } from 'pipechat/kit'

type Fields = Record<string, unknown>

interface ToolMapping {
  name: string
  /** Claude Code's name for each of chat's arguments. Other arguments are hidden from the hook, and preserved. */
  fields: Record<string, string>
}

const TOOL_MAPPINGS = new Map<string, ToolMapping>([
  ['bash', { name: 'Bash', fields: { command: 'command', timeout: 'timeout' } }],
  ['read', { name: 'Read', fields: { path: 'file_path', offset: 'offset', limit: 'limit' } }],
  ['write', { name: 'Write', fields: { path: 'file_path', content: 'content' } }],
  ['edit', { name: 'Edit', fields: { path: 'file_path', old: 'old_string', new: 'new_string', all: 'replace_all' } }],
  ['glob', { name: 'Glob', fields: { pattern: 'pattern', path: 'path' } }],
  ['grep', { name: 'Grep', fields: { pattern: 'pattern', path: 'path', glob: 'glob', context: '-C' } }],
  ['web_fetch', { name: 'WebFetch', fields: { url: 'url' } }],
  ['web_search', { name: 'WebSearch', fields: { query: 'query' } }],
  ['subagent', { name: 'Agent', fields: { prompt: 'prompt', agent: 'subagent_type' } }],
])

/** The aliases include `standsInFor`, so `sandbox` is `Bash`. */
const findMapping = ({ tool, aliases }: HookCall): ToolMapping | undefined =>
  [tool, ...aliases].map((name) => TOOL_MAPPINGS.get(name)).find(Boolean)

export const getClaudeName = (call: HookCall): string =>
  findMapping(call)?.name ?? call.aliases.find((alias) => /^mcp__.+__./.test(alias)) ?? call.tool

function toClaudeValue(field: string, value: unknown, context: HookContext): unknown {
  if (field === 'timeout' && typeof value === 'number') return value * 1000
  if (field !== 'path' || typeof value !== 'string') return value
  const { workspace } = context
  // The file tools resolve a visually identical name, so a guard must get the name that they would use.
  return (
    (attempt(() => locateAlike(value, { workspace } as Context)) ?? attempt(() => locate(value, context)))?.typed ??
    value
  )
}

export function toClaudeInput(call: HookCall, context: HookContext): Fields {
  const mapping = findMapping(call)
  if (!mapping) return call.arguments
  return Object.fromEntries(
    Object.entries(mapping.fields)
      .filter(([field]) => call.arguments[field] !== undefined)
      .map(([field, claudeField]) => [claudeField, toClaudeValue(field, call.arguments[field], context)]),
  )
}

/** Converts a hook's `updatedInput` to the arguments of `call`. */
export function fromClaudeInput(call: HookCall, input: Fields, context: HookContext): Fields {
  const mapping = findMapping(call)
  if (!mapping) return input
  const originalInput = toClaudeInput(call, context)
  const args = { ...call.arguments }
  for (const [field, claudeField] of Object.entries(mapping.fields)) {
    const value = input[claudeField]
    if (value === undefined) delete args[field]
    else if (value !== originalInput[claudeField])
      args[field] = field === 'timeout' && typeof value === 'number' ? value / 1000 : value
  }
  return args
}

export function toClaudeResponse(call: HookEvents['tool.after'], context: HookContext): unknown {
  const { text, originals } = call
  const [originalFile = null] = Object.values(originals)
  const { file_path: filePath, content, old_string, new_string, replace_all = false } = toClaudeInput(call, context)
  switch (getClaudeName(call)) {
    case 'Bash':
      return { stdout: text, stderr: '', interrupted: false, isImage: false }
    case 'Read':
      return { type: 'text', file: { filePath, content: text } }
    case 'Write':
      return { type: originalFile === null ? 'create' : 'update', filePath, content, originalFile }
    case 'Edit':
      return {
        filePath,
        oldString: old_string,
        newString: new_string,
        originalFile,
        replaceAll: replace_all,
        userModified: false,
      }
    default:
      return text
  }
}

/** Converts a hook's `updatedToolOutput` to the text of a result. */
export function fromClaudeResponse(response: unknown): string {
  if (typeof response === 'string') return response
  const { stdout, stderr, file } = isObject(response) ? response : ({} as Fields)
  if (typeof stdout === 'string') return [stdout, stderr].filter(Boolean).join('\n')
  return isObject(file) && typeof file.content === 'string' ? file.content : JSON.stringify(response)
}
