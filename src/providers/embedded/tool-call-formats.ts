// Tool call formats for model families that node-llama-cpp does not support. Their chat templates list the tools, but
// render neither calls nor results.
import { isObject, type Json } from '../../lib/json/json.ts'
import type { ToolDefinition } from '../../protocols/types.ts'

export interface ToolCallFormat {
  /** A substring unique to this model family's chat template. */
  templateSignature: string
  /** The token that starts a call. After it is generated, a grammar constrains the rest of the call. */
  startToken: string
  /** The text before and after the JSON of a call. `prefix` includes `startToken`. */
  prefix: string
  suffix: string
  /** The call is wrapped in a JSON array. */
  isList?: boolean
  formatResult(text: string): string
  /** Appended to the system prompt if tools are enabled, for a template that explains calls only in its default one. */
  instruction?: string
  /** Returns the template variables for the tool definitions and the thinking flag. */
  getTemplateVariables(tools: ToolDefinition[], isThinkingEnabled: boolean): Json
}

/** Serializes `value` with a space after each comma and colon, matching the Python output in the training data. */
export function stringifyWithSpaces(value: unknown, formatScalar: (value: unknown) => string = JSON.stringify): string {
  const stringifyItem = (item: unknown): string => stringifyWithSpaces(item, formatScalar)
  if (Array.isArray(value)) return `[${value.map(stringifyItem).join(', ')}]`
  if (!isObject(value)) return formatScalar(value)
  const entries = Object.entries(value).map(([key, item]) => `${formatScalar(key)}: ${stringifyItem(item)}`)
  return `{${entries.join(', ')}}`
}

function formatPythonScalar(value: unknown): string {
  const json = JSON.stringify(value)
  if (typeof value === 'string') return /['"]/.test(value) ? json : `'${json.slice(1, -1)}'`
  return { true: 'True', false: 'False', null: 'None' }[json] ?? json
}

export const TOOL_CALL_FORMATS: ToolCallFormat[] = [
  // SmolLM3
  {
    templateSignature: 'xml_tools',
    prefix: '<tool_call>\n',
    suffix: '\n</tool_call>',
    startToken: '<tool_call>',
    formatResult: (text) => `<tool_response>\n${text}\n</tool_response>`,
    getTemplateVariables: (tools, isThinkingEnabled) => ({
      xml_tools: tools.map((tool) => stringifyWithSpaces(tool, formatPythonScalar)),
      enable_thinking: isThinkingEnabled,
    }),
  },
  // Granite 3.3
  {
    templateSignature: 'available_tools<|end_of_role|>',
    prefix: '<|tool_call|>',
    suffix: '',
    isList: true,
    startToken: '<|tool_call|>',
    formatResult: (text) => text,
    instruction: 'To use a tool, reply with nothing but <|tool_call|> and a JSON list of calls.',
    getTemplateVariables: (tools) => ({ tools: tools.map((tool) => ({ type: 'function', function: tool })) }),
  },
]
