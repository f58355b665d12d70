// Validates and corrects the tool calls that a small model generates.
import { isObject, type Json, tryParseJson } from '../../lib/json/json.ts'
import { chatProtocol } from '../../protocols/chat.ts'
import type { Item, Quirks, RequestBody } from '../../protocols/types.ts'
import type { GenerationResult } from './library.ts'

export interface GeneratedCall {
  name: string
  arguments: Json
}

export const extractGeneratedCalls = ({ functionCalls = [] }: GenerationResult): GeneratedCall[] =>
  functionCalls.map(({ functionName: name, params }) => ({ name, arguments: isObject(params) ? params : {} }))

/** A call that appears verbatim in the input, such as in a log or a web page, is echoed text and not a real call. */
export function isCopiedFromInput(call: GeneratedCall, items: Item[]): boolean {
  const normalizeCall = (text: string): string => text.replace(/\s+/g, '').replaceAll("'", '"')
  const parts = [`"name":"${call.name}"`, normalizeCall(JSON.stringify(call.arguments))]
  return items
    .map(chatProtocol.decode)
    .flatMap(({ role, text = '', results = [] }) => [
      role === 'user' ? text : '',
      ...results.map((result) => result.text),
    ])
    .map(normalizeCall)
    .some((inputText) => parts.every((part) => inputText.includes(part)))
}

/**
 * Small models edit files without reading them, regardless of the prompt, and stop after an error. If the target of
 * `call` has not been read, returns a call to the prerequisite tool with the arguments that both tools share.
 */
export function convertEditToRead(call: GeneratedCall, body: RequestBody, { looksFirst = {} }: Quirks): GeneratedCall {
  const readTool = chatProtocol.getTools(body).find(({ name }) => name === looksFirst[call.name])
  const requiredKeys = readTool?.parameters.required
  if (!readTool || !Array.isArray(requiredKeys)) return call
  const hasRead = (body.messages as Item[])
    .flatMap((item) => chatProtocol.decode(item).calls ?? [])
    .filter(({ name }) => name === readTool.name)
    .map((previousCall) => tryParseJson(previousCall.arguments))
    .some(
      (previousCall) =>
        isObject(previousCall) && requiredKeys.every((key) => previousCall[key] === call.arguments[key]),
    )
  if (hasRead) return call
  return { name: readTool.name, arguments: Object.fromEntries(requiredKeys.map((key) => [key, call.arguments[key]])) }
}
