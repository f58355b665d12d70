// llama.cpp allocates and zeroes the KV cache of a context in full, which is over 1 GB at the default context window.
// The context therefore starts small, and is replaced with a larger one when a prompt or a response needs it.
import { mkdtempDisposableSync } from 'node:fs'
import { availableParallelism, tmpdir } from 'node:os'
import { join } from 'node:path'
import type { Json } from '../../lib/json/json.ts'
import type { ContextSequence, LlamaModel } from './library.ts'

const MIN_CONTEXT_TOKENS = 512
/** The library discards the oldest tokens of a context that is full, so this many always stay free. */
const FREE_TOKEN_MARGIN = 8

type CompletionPredicate = (outputTokens: number[]) => boolean

export class ResizableContext {
  /** The size up to which the context grows. */
  readonly contextWindow: number
  /** The number of tokens generated so far. */
  outputTokenCount = 0
  private readonly model: LlamaModel
  private currentSequence?: ContextSequence

  constructor(model: LlamaModel, contextWindow: number) {
    this.model = model
    this.contextWindow = contextWindow
  }

  /** Returns a sequence that can contain `tokenCount` tokens. A new one has the state of its predecessor. */
  async reserveTokens(tokenCount: number): Promise<ContextSequence> {
    const oldSequence = this.currentSequence
    if (oldSequence && this.hasCapacity(oldSequence, tokenCount)) return oldSequence
    if (!oldSequence?.nextTokenIndex) return this.replaceSequence(tokenCount)
    // The library can transfer a state between contexts only through a file.
    using temporaryDirectory = mkdtempDisposableSync(join(tmpdir(), 'chat-context-'))
    const statePath = join(temporaryDirectory.path, 'state')
    const tokens = oldSequence.contextTokens
    await oldSequence.saveStateToFile(statePath).catch(() => {})
    const sequence = await this.replaceSequence(tokenCount)
    await sequence.loadStateFromFile(statePath, { acceptRisk: true }).catch(async () => {
      // The file is incomplete if the disk is full.
      await sequence.clearHistory()
      await sequence.evaluateWithoutGeneratingNewTokens(tokens)
    })
    return sequence
  }

  /**
   * Returns a view of the current sequence for `LlamaChat`, which has the size `contextWindow` and grows on demand.
   * Once `isComplete` accepts the generated tokens, the response ends without another evaluation.
   */
  createChatSequence(isComplete?: CompletionPredicate): ContextSequence {
    const overrides = {
      contextSize: this.contextWindow,
      context: { contextSize: this.contextWindow },
      // `LlamaChat` must outlive a sequence that is replaced.
      onDispose: { createListener: () => () => {} },
      evaluate: (tokens: number[], options: Json) => this.generateTokens(tokens, options, isComplete),
      evaluateWithoutGeneratingNewTokens: async (tokens: number[]) =>
        (await this.reserveAdditionalTokens(tokens)).evaluateWithoutGeneratingNewTokens(tokens),
    }
    return new Proxy(overrides as unknown as ContextSequence, {
      get: (target, key) => {
        const source = key in target ? target : (this.currentSequence as ContextSequence)
        const value: unknown = Reflect.get(source, key)
        return typeof value === 'function' ? value.bind(source) : value
      },
    })
  }

  /** Implements `evaluate`: the consumer can pass a replacement for the last yielded token to `next`. */
  private async *generateTokens(
    inputTokens: number[],
    options: Json,
    isComplete?: CompletionPredicate,
  ): ReturnType<ContextSequence['evaluate']> {
    const outputTokens: number[] = []
    for (let tokens = inputTokens; ;) {
      const sequence = await this.reserveAdditionalTokens(tokens)
      const iterator = sequence.evaluate(tokens, options)
      try {
        do {
          const { done, value: token } = await iterator.next(tokens)
          if (done) return
          this.outputTokenCount++
          tokens = [(yield token) ?? token].flat()
          outputTokens.push(...tokens)
          if (isComplete?.(outputTokens)) yield this.model.tokens.eos
        } while (this.hasCapacity(sequence, sequence.nextTokenIndex + tokens.length))
      } finally {
        await iterator.return()
      }
    }
  }

  private reserveAdditionalTokens(tokens: number[]): Promise<ContextSequence> {
    return this.reserveTokens((this.currentSequence?.nextTokenIndex ?? 0) + tokens.length)
  }

  private hasCapacity({ contextSize }: ContextSequence, tokenCount: number): boolean {
    return contextSize >= Math.min(tokenCount + FREE_TOKEN_MARGIN, this.contextWindow)
  }

  private async replaceSequence(tokenCount: number): Promise<ContextSequence> {
    const oldContext = this.currentSequence?.context
    this.currentSequence = undefined
    await oldContext?.dispose()
    const powerOfTwo = 2 ** Math.ceil(Math.log2(tokenCount + FREE_TOKEN_MARGIN))
    const contextSize = Math.min(this.contextWindow, Math.max(MIN_CONTEXT_TOKENS, powerOfTwo))
    // The library's minimum of four threads is many times slower on a machine with fewer cores.
    const threads = availableParallelism() < 4 ? availableParallelism() : undefined
    this.currentSequence = (await this.model.createContext({ contextSize, threads })).getSequence()
    return this.currentSequence
  }
}
