// Types for the node-llama-cpp APIs in use. The package is installed at run time, so its own types are unavailable.
import type { Json } from '../../lib/json/json.ts'

export interface FunctionCall {
  type: 'functionCall'
  name: string
  params: unknown
  result: string
  startsNewChunk: boolean
}

/** A part of a model response. The `segment` type represents reasoning. */
export type ResponsePart = string | FunctionCall | { type: 'segment' }

/** One `model` item contains all rounds of a turn. */
export type HistoryItem = { type: 'system' | 'user'; text: string } | { type: 'model'; response: ResponsePart[] }

export interface ContextSequence {
  contextSize: number
  contextTokens: number[]
  nextTokenIndex: number
  context: { dispose(): Promise<void> }
  /** Evaluates `tokens`, then yields generated tokens. An argument of `next` replaces the last yielded token. */
  evaluate(tokens: number[], options: Json): AsyncGenerator<number, void, number | number[] | undefined>
  adaptStateToTokens(tokens: number[], allowShift: false): Promise<void>
  evaluateWithoutGeneratingNewTokens(tokens: number[]): Promise<void>
  saveStateToFile(path: string): Promise<unknown>
  loadStateFromFile(path: string, options: { acceptRisk: true }): Promise<void>
  clearHistory(): Promise<void>
}

type Detokenize = (tokens: number[], includeSpecialTokens?: boolean) => string

interface TokenizerMetadata {
  chat_template?: string
  ggml?: { model?: string; tokens?: string[]; token_type?: number[] }
}

export interface LlamaModel {
  tokenizer: ((text: string) => number[]) & { detokenize: Detokenize }
  detokenize: Detokenize
  trainContextSize: number
  tokens: { eos: number }
  fileInfo: { metadata: { tokenizer?: TokenizerMetadata } }
  createContext(options: Json): Promise<{ getSequence(): ContextSequence }>
  dispose(): Promise<void>
}

export interface LlamaEngine {
  loadModel(options: Json): Promise<LlamaModel>
  createGrammarForJsonSchema(schema: unknown): Promise<unknown>
}

/** Text in which only explicitly marked parts are tokenized as special tokens. */
export interface LlamaText {
  tokenize(tokenizer: unknown): number[]
}

/** Renders a history as a prompt, and defines the model's tool call and reasoning syntax. */
export interface ChatWrapper {
  settings: Json
  generateContextState(options: { chatHistory: HistoryItem[]; availableFunctions?: Json }): { contextText: LlamaText }
  generateModelResponseText(response: ResponsePart[]): LlamaText
}

export interface GenerationResult {
  response: string
  functionCalls?: { functionName: string; params: unknown }[]
  metadata: { stopReason: string }
  /** The history including this response and its reasoning. */
  lastEvaluation: { cleanHistory: HistoryItem[] }
}

export interface LlamaChat {
  generateResponse(history: HistoryItem[], options: Json): Promise<GenerationResult>
}

export interface LlamaLibrary {
  resolveChatWrapper(model: LlamaModel): ChatWrapper
  LlamaText(parts: unknown[]): LlamaText
  SpecialTokensText: new (text: string) => unknown
  SpecialToken: new (name: 'EOS') => unknown
  ChatWrapper: new () => ChatWrapper
  LlamaChat: new (options: { contextSequence: ContextSequence; chatWrapper: ChatWrapper }) => LlamaChat
}
