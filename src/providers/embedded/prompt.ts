// Renders a Chat Completions request in the prompt format that the model was trained on.
import { Template } from '@huggingface/jinja'
import { createUsageError } from '../../lib/errors.ts'
import { type Json, tryParseJson } from '../../lib/json/json.ts'
import { chatProtocol, TOOL_IMAGES_MESSAGE } from '../../protocols/chat.ts'
import { ProviderFailure } from '../../protocols/errors.ts'
import type { Item, ToolDefinition } from '../../protocols/types.ts'
import { isRefusal } from './follow-ups.ts'
import type {
  ChatWrapper,
  FunctionCall,
  HistoryItem,
  LlamaLibrary,
  LlamaModel,
  LlamaText,
  ResponsePart,
} from './library.ts'
import { stringifyWithSpaces, TOOL_CALL_FORMATS, type ToolCallFormat } from './tool-call-formats.ts'

/** Matches a special token, or a placeholder from `PlaceholderTable`. */
const SPECIAL_TOKEN_OR_PLACEHOLDER = /(<\|\w+\|>|\ue000\d+\ue001)/

export function toLlamaHistory(items: Item[]): HistoryItem[] {
  const history: HistoryItem[] = []
  const callsById = new Map<string, FunctionCall>()
  for (const { role, text = '', media = [], calls = [], results = [] } of items.map(chatProtocol.decode)) {
    // This category makes the agent remove a tool's files from the request and resend it.
    if (media.length > 0 && text === TOOL_IMAGES_MESSAGE)
      throw new ProviderFailure('The embedded model supports only text input.', {
        category: 'image',
        isPermanent: true,
      })
    if (media.length > 0)
      throw createUsageError('The embedded model supports only text input. Choose another model for images and PDFs.')
    if (role === 'system' || role === 'user') history.push({ type: role, text })
    for (const { id, text: result } of results) Object.assign(callsById.get(id) ?? {}, { result })
    if (role !== 'assistant') continue
    const functionCalls = calls.map(({ id, name, arguments: json }, index) => {
      const params = tryParseJson(json)
      const call: FunctionCall = { type: 'functionCall', name, params, result: '', startsNewChunk: index === 0 }
      callsById.set(id, call)
      return call
    })
    // The model would repeat a refusal that a follow-up call has since overridden.
    const parts = [calls.length > 0 && isRefusal(text) ? '' : text, ...functionCalls]
    const lastItem = history.at(-1)
    if (lastItem?.type === 'model') lastItem.response.push(...parts)
    else history.push({ type: 'model', response: parts })
  }
  return history.at(-1)?.type === 'model' ? history : [...history, { type: 'model', response: [] }]
}

const isFunctionCall = (part: ResponsePart): part is FunctionCall =>
  typeof part === 'object' && part.type === 'functionCall'

/**
 * Chat templates interpret directives such as /think in a message, and a special token would terminate the message.
 * Templates therefore receive numbered placeholders, which are replaced with the literal text after rendering.
 */
class PlaceholderTable {
  private readonly texts: string[] = []

  add(text: string): string {
    return text && `\ue000${this.texts.push(text) - 1}\ue001`
  }

  expand(renderedPrompt: string, library: LlamaLibrary): LlamaText {
    const parts = renderedPrompt.split(SPECIAL_TOKEN_OR_PLACEHOLDER).map((part, index) => {
      if (index % 2 === 0) return part
      return part.startsWith('<') ? new library.SpecialTokensText(part) : this.texts[Number(part.slice(1, -1))]
    })
    return library.LlamaText(parts)
  }
}

interface TemplateMessage {
  role: string
  content: string
}

/** Converts each call and each result to a message. Returns the parts after the last call separately. */
function toTemplateMessages(
  response: ResponsePart[],
  callFormat: ToolCallFormat,
  placeholders: PlaceholderTable,
): [TemplateMessage[], ResponsePart[]] {
  const messages: TemplateMessage[] = []
  let trailingParts: ResponsePart[] = []
  for (const part of response) {
    if (!isFunctionCall(part)) {
      trailingParts.push(part)
      continue
    }
    const callObject = { name: part.name, arguments: part.params ?? {} }
    const call =
      callFormat.prefix +
      placeholders.add(stringifyWithSpaces(callFormat.isList ? [callObject] : callObject)) +
      callFormat.suffix
    messages.push({ role: 'assistant', content: placeholders.add(extractText(trailingParts)) + call })
    messages.push({ role: 'tool', content: callFormat.formatResult(placeholders.add(part.result)) })
    trailingParts = []
  }
  return [messages, trailingParts]
}

const extractText = (parts: ResponsePart[]): string => parts.filter((part) => typeof part === 'string').join('')

export interface PromptOptions {
  library: LlamaLibrary
  model: LlamaModel
  tools: ToolDefinition[]
  isThinkingEnabled: boolean
  /** Appends the tool call `prefix` to the prompt. */
  endsWithCallPrefix?: boolean
}

function createTemplateWrapper(
  templateSource: string,
  callFormat: ToolCallFormat,
  { library, tools, isThinkingEnabled, endsWithCallPrefix }: PromptOptions,
): ChatWrapper {
  const template = new Template(templateSource)
  const wrapper = new library.ChatWrapper()
  wrapper.settings = {
    ...wrapper.settings,
    supportsSystemMessages: true,
    segments: isThinkingEnabled ? { thought: { prefix: '<think>', suffix: '</think>' } } : {},
  }

  wrapper.generateContextState = ({ chatHistory }) => {
    const placeholders = new PlaceholderTable()
    const messages: TemplateMessage[] = []
    let pendingParts: ResponsePart[] = []
    for (const item of chatHistory) {
      if (item.type !== 'model') {
        messages.push({ role: item.type, content: placeholders.add(item.text) })
        continue
      }
      const [callMessages, trailingParts] = toTemplateMessages(item.response, callFormat, placeholders)
      messages.push(...callMessages)
      if (item === chatHistory.at(-1)) pendingParts = trailingParts
      else if (extractText(trailingParts))
        messages.push({ role: 'assistant', content: placeholders.add(extractText(trailingParts)) })
    }
    const [firstMessage] = messages
    if (callFormat.instruction && tools.length > 0 && firstMessage?.role === 'system')
      firstMessage.content += `\n\n${callFormat.instruction}`
    const escapedTools = JSON.parse(JSON.stringify(tools).replaceAll('<|', '< |'))
    const prompt = template.render({
      messages,
      add_generation_prompt: true,
      ...callFormat.getTemplateVariables(escapedTools, isThinkingEnabled),
    })
    const contextText = library.LlamaText([
      placeholders.expand(prompt, library),
      wrapper.generateModelResponseText(pendingParts),
      endsWithCallPrefix ? placeholders.expand(callFormat.prefix, library) : '',
    ])
    return { contextText, stopGenerationTriggers: [library.LlamaText([new library.SpecialToken('EOS')])] }
  }
  return wrapper
}

/** Overrides `availableFunctions`, so that the prompt has the original schemas instead of the grammar schemas. */
function createLibraryWrapper({ library, model, tools }: PromptOptions): ChatWrapper {
  const wrapper = library.resolveChatWrapper(model)
  const generateContextState = wrapper.generateContextState.bind(wrapper)
  const functionEntries = tools.map(({ name, description, parameters }) => [name, { description, params: parameters }])
  const availableFunctions: Json | undefined = tools.length > 0 ? Object.fromEntries(functionEntries) : undefined
  wrapper.generateContextState = (options) => generateContextState({ ...options, availableFunctions })
  return wrapper
}

const getChatTemplate = (model: LlamaModel): string => model.fileInfo.metadata.tokenizer?.chat_template ?? ''

export const detectToolCallFormat = (model: LlamaModel): ToolCallFormat | undefined =>
  TOOL_CALL_FORMATS.find(({ templateSignature }) => getChatTemplate(model).includes(templateSignature))

export function createChatWrapper(promptOptions: PromptOptions): ChatWrapper {
  const templateSource = getChatTemplate(promptOptions.model)
  const callFormat = detectToolCallFormat(promptOptions.model)
  if (callFormat) return createTemplateWrapper(templateSource, callFormat, promptOptions)
  // The library would prompt such a model with a generic call syntax, which small models then imitate in prose.
  if (promptOptions.tools.length > 0 && !/tool|function/.test(templateSource)) {
    throw new ProviderFailure('The model was not trained to call tools.', { category: 'tools' })
  }
  return createLibraryWrapper(promptOptions)
}
