// Prompt evaluation dominates latency on a CPU. The KV cache is therefore saved for the system prompt with its tools,
// and for the last conversation. A later run resumes from the saved state with the longest common token prefix.
import { createReadStream, renameSync, rmSync, statSync, utimesSync } from 'node:fs'
import { dirname, join } from 'node:path'
import { crc32 } from 'node:zlib'
import { paths } from '../../lib/files/app-paths.ts'
import { listDirectory, readOptionalFile } from '../../lib/files/read.ts'
import { createPrivateDirectory, writePrivate } from '../../lib/files/write.ts'
import { tryParseJson } from '../../lib/json/json.ts'
import type { ResizableContext } from './context.ts'
import type { ProgressOptions } from './progress.ts'
import { createProgressReporter } from './progress.ts'

const MAX_CACHE_BYTES = 2e9
const CONVERSATION_STATE_NAME = 'conversation'
/** Small batches allow frequent progress updates and a prompt response to Ctrl-C. */
const BATCH_TOKENS = 64
/** Verifying and loading this many tokens of a saved state takes about as long as evaluating one token. */
const RESTORED_TOKENS_PER_EVALUATION = 200

/** Stored in a JSON sidecar file for each saved state. */
interface StateMetadata {
  model: string
  tokens: number[]
  /** CRC-32 of the state file, because llama.cpp does not detect corruption. */
  checksum: number
}

export function getCommonPrefixLength(a: number[], b: number[]): number {
  const mismatchIndex = a.findIndex((token, index) => token !== b[index])
  return mismatchIndex < 0 ? a.length : mismatchIndex
}

/** Each conversation has a directory, which is deleted with the conversation. */
const listStateFiles = (): string[] =>
  listDirectory(paths.conversationCache).flatMap((name) =>
    listDirectory(join(paths.conversationCache, name))
      .filter((file) => /\.state(\.\d+)?$/.test(file))
      .map((file) => join(paths.conversationCache, name, file)),
  )

function removeStateFile(path: string): void {
  for (const file of [`${path}.json`, path]) rmSync(file, { force: true })
}

async function computeCrc32(path: string): Promise<number> {
  let checksum = 0
  for await (const chunk of createReadStream(path, { highWaterMark: 2 ** 20 })) checksum = crc32(chunk, checksum)
  return checksum
}

/** Evicts the least recently used states until the total size is within `MAX_CACHE_BYTES`. */
function pruneStateFiles(): void {
  const files = listStateFiles().map((path) => ({ path, stats: statSync(path) }))
  let totalBytes = 0
  for (const { path, stats } of files.sort((a, b) => b.stats.mtimeMs - a.stats.mtimeMs)) {
    if (totalBytes + stats.size > MAX_CACHE_BYTES) removeStateFile(path)
    else totalBytes += stats.size
  }
}

export interface EvaluationOptions extends ProgressOptions {
  /** Name of the conversation, if it is saved. */
  conversationName?: string
}

/** The KV cache of one loaded model. A failure to save or restore it affects only performance. */
export class KvCache {
  private readonly context: ResizableContext
  private readonly model: string

  /** `model` is a compatibility key: a state saved with a different value is not restored. */
  constructor(context: ResizableContext, model: string) {
    this.context = context
    this.model = model
  }

  /**
   * Evaluates `tokens` up to their last batch, which generation evaluates in the pass that yields its first token.
   * Saves the state of the shared prefix, and returns the cached token count.
   */
  async prefill(tokens: number[], sharedPrefixLength: number, options: EvaluationOptions): Promise<number> {
    const prefillTokens = tokens.slice(0, -1)
    await this.restore(prefillTokens).catch(async () => (await this.context.reserveTokens(0)).clearHistory())
    const sequence = await this.context.reserveTokens(tokens.length)
    await sequence.adaptStateToTokens(prefillTokens, false)
    const cachedTokenCount = sequence.nextTokenIndex
    const reportProgress = createProgressReporter('Reading', prefillTokens.length - cachedTokenCount, 'tokens', options)

    const evaluateUpTo = async (end: number): Promise<void> => {
      for (let start = sequence.nextTokenIndex; start < end; start += BATCH_TOKENS) {
        options.signal.throwIfAborted()
        reportProgress(start - cachedTokenCount)
        await sequence.evaluateWithoutGeneratingNewTokens(
          prefillTokens.slice(start, Math.min(end, start + BATCH_TOKENS)),
        )
      }
    }
    if (cachedTokenCount < sharedPrefixLength) {
      await evaluateUpTo(sharedPrefixLength)
      await this.save(`start-${crc32(String(prefillTokens.slice(0, sharedPrefixLength)))}`, options)
    }
    await evaluateUpTo(tokens.length - BATCH_TOKENS)
    reportProgress(sequence.nextTokenIndex - cachedTokenCount)
    return cachedTokenCount
  }

  /** Replaces the previously saved conversation state. */
  async saveConversation(options: EvaluationOptions): Promise<void> {
    await this.save(CONVERSATION_STATE_NAME, options, (path) => path.endsWith(`/${CONVERSATION_STATE_NAME}.state`))
  }

  private async restore(tokens: number[]): Promise<void> {
    let bestMatch: { path: string; metadata: StateMetadata } | undefined
    const { contextTokens } = await this.context.reserveTokens(tokens.length)
    let bestScore = getCommonPrefixLength(contextTokens, tokens)
    for (const path of listStateFiles()) {
      const metadata = tryParseJson(readOptionalFile(`${path}.json`) ?? '') as StateMetadata | undefined
      if (metadata?.model !== this.model || metadata.tokens.length >= this.context.contextWindow) continue
      const score =
        getCommonPrefixLength(metadata.tokens, tokens) - metadata.tokens.length / RESTORED_TOKENS_PER_EVALUATION
      if (score <= bestScore) continue
      bestMatch = { path, metadata }
      bestScore = score
    }
    if (!bestMatch) return
    if ((await computeCrc32(bestMatch.path)) !== bestMatch.metadata.checksum) return removeStateFile(bestMatch.path)
    const sequence = await this.context.reserveTokens(bestMatch.metadata.tokens.length)
    await sequence.loadStateFromFile(bestMatch.path, { acceptRisk: true })
    utimesSync(bestMatch.path, new Date(), new Date())
  }

  private async save(
    name: string,
    { conversationName }: EvaluationOptions,
    shouldReplace = (_: string) => false,
  ): Promise<void> {
    if (!conversationName) return
    const path = join(paths.conversationCache, conversationName, `${name}.state`)
    const temporaryPath = `${path}.${process.pid}`
    try {
      listStateFiles().filter(shouldReplace).forEach(removeStateFile)
      createPrivateDirectory(dirname(path))
      // Creating the file first gives it owner-only permissions before llama.cpp writes to it.
      writePrivate(temporaryPath, '')
      const sequence = await this.context.reserveTokens(0)
      await sequence.saveStateToFile(temporaryPath)
      const metadata: StateMetadata = {
        model: this.model,
        tokens: sequence.contextTokens,
        checksum: await computeCrc32(temporaryPath),
      }
      renameSync(temporaryPath, path)
      writePrivate(`${path}.json`, JSON.stringify(metadata))
      pruneStateFiles()
    } catch {
      rmSync(temporaryPath, { force: true })
    }
  }
}
