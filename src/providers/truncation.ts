// Ollama and some other local servers silently truncate long prompts. Only the reported token count reveals this.
import { Failure } from '../lib/errors.ts'
import { protocols } from '../protocols/protocols.ts'
import type { Endpoint, Item, Protocol, Reply, RequestBody } from '../protocols/types.ts'
import { probeContextWindow } from './context-window-probe.ts'

// No server has a smaller context window, so a lower token count indicates inaccurate usage reporting.
const MIN_CONTEXT_WINDOW_TOKENS = 2000
// No tokenizer merges two matches into one token, so the match count is a lower bound on the token count.
const WORD_PATTERN = /[A-Za-z\x80-\uffff]+|\d{1,3}/g
// Most matches of this pattern are also separate tokens.
const PUNCTUATION_PATTERN = /[!-/:-@[-`{-~\n]+/g
// Half of the smallest context window that Ollama supports. No truncated prompt is shorter.
const MIN_TRUNCATED_TOKENS = 256
// Ollama retains this many leading tokens when it truncates a prompt.
const RETAINED_PREFIX_TOKENS = 5

interface ItemSize {
  minTokenCount: number
  punctuationCount: number
  bytes: number
}

const sizeCache = new WeakMap<Item, ItemSize>()

function measureItem(item: Item, protocol: Protocol): ItemSize {
  let size = sizeCache.get(item)
  if (!size) {
    const { text = '', results = [] } = protocol.decode(item)
    const fullText = [text, ...results.map((result) => result.text)].join(' ')
    size = { minTokenCount: 0, punctuationCount: 0, bytes: Buffer.byteLength(fullText) }
    while (WORD_PATTERN.test(fullText)) size.minTokenCount++
    while (PUNCTUATION_PATTERN.test(fullText)) size.punctuationCount++
    sizeCache.set(item, size)
  }
  return size
}

function wasPromptTruncated(
  endpoint: Endpoint,
  body: RequestBody,
  reportedTokens: number,
  contextWindow?: number,
): boolean {
  const protocol = protocols[endpoint.api]
  const itemSizes = (body[protocol.messagesKey] as Item[]).map((item) => measureItem(item, protocol))
  const sumField = (key: keyof ItemSize): number => itemSizes.reduce((sum, size) => sum + size[key], 0)
  if (reportedTokens < sumField('minTokenCount')) return true
  if (!contextWindow) {
    // The context window is unknown. A token count at a power of two suggests truncation, so a looser bound applies.
    const isTypicalWindowSize = [reportedTokens, reportedTokens + 1].some((size) => Number.isInteger(Math.log2(size)))
    return (
      reportedTokens >= MIN_CONTEXT_WINDOW_TOKENS &&
      isTypicalWindowSize &&
      reportedTokens < sumField('minTokenCount') + sumField('punctuationCount')
    )
  }
  // Ollama truncates a prompt to the full context window or to half of it. Tokens never outnumber bytes.
  const isHalfWindow =
    reportedTokens >= contextWindow / 2 && reportedTokens <= contextWindow / 2 + RETAINED_PREFIX_TOKENS
  return reportedTokens >= contextWindow - 1 || (isHalfWindow && sumField('bytes') > contextWindow)
}

export async function assertPromptNotTruncated(
  endpoint: Endpoint,
  body: RequestBody,
  { usage, fingerprint }: Reply,
): Promise<void> {
  const reportedTokens = usage.input ?? 0
  const isOllama = endpoint.quirks.contextWindowSource === 'ollama' || fingerprint === 'fp_ollama'
  if (
    endpoint.quirks.neverCutsPrompts ||
    reportedTokens === 0 ||
    (reportedTokens < MIN_CONTEXT_WINDOW_TOKENS && !isOllama)
  )
    return
  const probeOptions = { source: 'ollama', afterReply: true } as const
  const contextWindow =
    isOllama && reportedTokens >= MIN_TRUNCATED_TOKENS
      ? await probeContextWindow(endpoint, String(body.model), probeOptions)
      : undefined
  if (!wasPromptTruncated(endpoint, body, reportedTokens, contextWindow)) return
  throw new Failure(
    'incomplete',
    `The server truncated the prompt to ${reportedTokens} tokens${contextWindow ? ` (context window: ${contextWindow})` : ''}, so the ` +
      'response is unreliable. Increase its context window (for Ollama, OLLAMA_CONTEXT_LENGTH on the server), or set ' +
      'contextWindow in the profile so that chat stays within it.',
  )
}
