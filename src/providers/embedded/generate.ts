// Runs a Chat Completions request in-process, emitting the chunks that a server would stream.
import { Failure, messageOf } from '../../lib/errors.ts'
import { isObject, type Json, tryParseJson } from '../../lib/json/json.ts'
import { chatProtocol } from '../../protocols/chat.ts'
import { ProviderFailure } from '../../protocols/errors.ts'
import type { Endpoint, Item, RequestBody } from '../../protocols/types.ts'
import { convertEditToRead, extractGeneratedCalls, isCopiedFromInput } from './calls.ts'
import { findFollowUps, isRefusal } from './follow-ups.ts'
import { toGrammarSchema } from './grammar.ts'
import type { EvaluationOptions } from './kv-cache.ts'
import { getCommonPrefixLength } from './kv-cache.ts'
import type { ChatWrapper, GenerationResult, HistoryItem, LlamaEngine, LlamaModel } from './library.ts'
import { type LoadedModel, loadEmbeddedModel } from './load.ts'
import { createChatWrapper, detectToolCallFormat, type PromptOptions, toLlamaHistory } from './prompt.ts'

const MIN_OUTPUT_TOKENS = 64
const DEFAULT_TEMPERATURE = 0.2
// At a low temperature, reasoning tends to repeat indefinitely.
const THINKING_TEMPERATURE = 0.6

type SendChunk = (chunk: Json) => void
type ResponseChunk = { type?: string; text: string }

let queue: Promise<unknown> = Promise.resolve()

/** Returns the prompt tokens, and the length of the prefix that depends only on the system prompt and the tools. */
function tokenizePrompt(history: HistoryItem[], wrapper: ChatWrapper, { model }: LoadedModel): [number[], number] {
  const tokenizeHistory = (chatHistory: HistoryItem[]): number[] =>
    wrapper.generateContextState({ chatHistory }).contextText.tokenize(model.tokenizer)
  const tokens = tokenizeHistory(history)
  const systemItems = history.slice(0, history[0]?.type === 'system' ? 1 : 0)
  return [tokens, getCommonPrefixLength(tokens, tokenizeHistory([...systemItems, { type: 'user', text: '\u2603' }]))]
}

/** Forwards response chunks, stripping the blank lines that models emit before the reasoning and the answer. */
function createChunkSender(sendChunk: SendChunk): (chunk: ResponseChunk) => void {
  const leadingWhitespace: Record<string, string | undefined> = { content: '', reasoning_content: '' }
  return ({ type, text }) => {
    const field = type === 'segment' ? 'reasoning_content' : 'content'
    const bufferedText = leadingWhitespace[field]
    const newText = bufferedText === undefined ? text : (bufferedText + text).replace(/^\s*\n/, '')
    leadingWhitespace[field] = bufferedText === undefined || newText.trim() ? undefined : newText
    if (leadingWhitespace[field] === undefined) sendChunk({ choices: [{ delta: { [field]: newText } }] })
  }
}

/** The library's grammar ends with four newlines, which need no evaluation after a complete object or array. */
const isCompleteJson = (tokens: number[], model: LlamaModel): boolean =>
  /[\]}]/.test(model.detokenize(tokens.slice(-1))) && typeof tryParseJson(model.detokenize(tokens)) === 'object'

/** Ends a refusal after its first matching sentence. */
const isCompleteRefusal = (tokens: number[], model: LlamaModel): boolean =>
  /[.?!]\s*$/.test(model.detokenize(tokens.slice(-1))) && isRefusal(model.detokenize(tokens))

type GenerateResponse = (history: HistoryItem[], constraint: Json, wrapper?: ChatWrapper) => Promise<GenerationResult>

/**
 * With a `ToolCallFormat`, generation is unconstrained until `startToken`, and one grammar then constrains the entire
 * call. The library's grammar covers only the arguments, so it forbids the token `"}}` that these models use to close
 * both objects. They then extend the last string or generate a spurious argument.
 */
async function generateWithTools(
  generateResponse: GenerateResponse,
  history: HistoryItem[],
  promptOptions: PromptOptions,
  engine: LlamaEngine,
  requiredToolName?: string,
): Promise<GenerationResult> {
  const { library, model, tools } = promptOptions
  const callFormat = detectToolCallFormat(model)
  if (!callFormat) {
    const functions = tools.map(({ name, parameters }) => [name, { params: toGrammarSchema(parameters) }])
    return generateResponse(history, { functions: Object.fromEntries(functions) })
  }
  const startTrigger = library.LlamaText([new library.SpecialTokensText(callFormat.startToken)])
  // These models sometimes omit `startToken`, and may then copy the Python syntax of the tool definitions.
  const bareCallTriggers = tools
    .map(({ name }) => `{"name": "${name}", "arguments`)
    .flatMap((trigger) => [trigger, trigger.replaceAll('"', "'")])
  const customStopTriggers = [startTrigger, callFormat.startToken, ...bareCallTriggers]
  const textResponse = requiredToolName ? undefined : await generateResponse(history, { customStopTriggers })
  if (textResponse && textResponse.metadata.stopReason !== 'customStopTrigger') return textResponse

  const allowedTools = tools.filter(({ name }) => name === (requiredToolName ?? name))
  const oneOf = allowedTools.map(({ name, parameters }) => ({
    type: 'object',
    properties: { name: { const: name }, arguments: toGrammarSchema(parameters) },
  }))
  const grammar = await engine.createGrammarForJsonSchema(
    callFormat.isList ? { type: 'array', items: { oneOf }, minItems: 1, maxItems: 1 } : { oneOf },
  )
  const wrapper = createChatWrapper({ ...promptOptions, endsWithCallPrefix: true })
  const callResponse = await generateResponse(
    textResponse?.lastEvaluation.cleanHistory ?? history,
    { grammar, onResponseChunk: undefined },
    wrapper,
  )
  const [call] = [tryParseJson(callResponse.response)].flat()
  const reply = { ...callResponse, response: textResponse?.response ?? '' }
  // Invalid JSON means that the output limit truncated the call.
  if (!isObject(call)) return { ...reply, metadata: { stopReason: 'maxTokens' } }
  return { ...reply, functionCalls: [{ functionName: String(call.name), params: call.arguments }] }
}

async function runInference(
  body: RequestBody,
  endpoint: Endpoint,
  options: EvaluationOptions,
  sendChunk: SendChunk,
): Promise<void> {
  const items = body.messages as Item[]
  const history = toLlamaHistory(items)
  const { next: followUp, afterRefusal } = findFollowUps(body, endpoint.quirks.followUps)
  if (followUp?.arguments) {
    const delta = { tool_calls: [{ index: 0, function: followUp }] }
    return sendChunk({ choices: [{ delta, finish_reason: 'stop' }] })
  }
  const loadedModel = await loadEmbeddedModel(String(body.model), endpoint, options)
  const { library, engine, model, context, kvCache } = loadedModel
  const tools = chatProtocol.getTools(body)
  const schema = (body.response_format as { json_schema?: Json } | undefined)?.json_schema?.schema
  const isThinkingEnabled = (body.reasoning_effort ?? 'none') !== 'none'
  const promptOptions = { library, model, tools, isThinkingEnabled }
  const chatWrapper = createChatWrapper(promptOptions)

  // By default, the library would silently drop old messages to fit the context window.
  const [tokens, sharedPrefixLength] = tokenizePrompt(history, chatWrapper, loadedModel)
  const { contextWindow } = context
  if (contextWindow - tokens.length < MIN_OUTPUT_TOKENS) {
    const message = `The prompt has ${tokens.length} tokens, and the embedded model's context window is ${contextWindow} tokens.`
    throw new ProviderFailure(message, { category: 'overflow', contextWindow })
  }
  const cachedTokenCount = await kvCache.prefill(tokens, sharedPrefixLength, options)

  const remainingTokens = contextWindow - tokens.length - MIN_OUTPUT_TOKENS / 2
  const onResponseChunk = createChunkSender(sendChunk)
  const initialOutputTokens = context.outputTokenCount
  const generateResponse: GenerateResponse = (chatHistory, constraint, wrapper = chatWrapper) =>
    new library.LlamaChat({
      contextSequence: context.createChatSequence((outputTokens) =>
        constraint.grammar
          ? isCompleteJson(outputTokens, model)
          : Boolean(afterRefusal) && isCompleteRefusal(outputTokens, model),
      ),
      chatWrapper: wrapper,
    }).generateResponse(chatHistory, {
      signal: options.signal,
      maxTokens: Math.min(remainingTokens, Number(body.max_tokens ?? body.max_completion_tokens ?? remainingTokens)),
      temperature: body.temperature ?? (isThinkingEnabled ? THINKING_TEMPERATURE : DEFAULT_TEMPERATURE),
      topP: body.top_p,
      seed: body.seed,
      // Filter jobs reproduce their input, which the library's default repeat penalty would distort.
      repeatPenalty: false,
      budgets: isThinkingEnabled ? undefined : { thoughtTokens: 0 },
      onResponseChunk,
      ...constraint,
    })

  // A grammar would prevent tool calls and reasoning. The answer is validated against `schema` in either case.
  const isConstrained = schema && tools.length === 0 && !isThinkingEnabled
  const grammar = isConstrained ? await engine.createGrammarForJsonSchema(toGrammarSchema(schema)) : undefined
  let reply =
    tools.length > 0
      ? await generateWithTools(generateResponse, history, promptOptions, engine, followUp?.name)
      : await generateResponse(history, { grammar })
  if (extractGeneratedCalls(reply).some((call) => isCopiedFromInput(call, items))) {
    reply = await generateResponse(toLlamaHistory([...items, { role: 'assistant', content: reply.response }]), {})
  }

  const calls = extractGeneratedCalls(reply).map((call) => convertEditToRead(call, body, endpoint.quirks))
  if (afterRefusal && calls.length === 0 && isRefusal(reply.response)) calls.push(afterRefusal)
  const tool_calls = calls.map((call, index) => ({ index, function: call }))
  sendChunk({
    choices: [{ delta: { tool_calls }, finish_reason: reply.metadata.stopReason === 'maxTokens' ? 'length' : 'stop' }],
    usage: {
      prompt_tokens: tokens.length,
      prompt_tokens_details: { cached_tokens: cachedTokenCount },
      completion_tokens: context.outputTokenCount - initialOutputTokens,
    },
  })
  if (tool_calls.length === 0) await kvCache.saveConversation(options)
}

/** Requests are serialized through `queue`, because there is only one inference context. */
export function generateCompletion(...args: Parameters<typeof runInference>): Promise<void> {
  const result = queue.then(() => runInference(...args))
  queue = result.catch(() => {})
  return result.catch((error) => {
    throw error instanceof Failure ? error : new ProviderFailure(`The embedded model failed: ${messageOf(error)}`)
  })
}
