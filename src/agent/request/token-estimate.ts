// Estimates token counts. The estimates trigger compaction, and are labelled as estimates when displayed.

import type { Prompt } from '../../conversation/attachments.ts'
import { isImage } from '../../protocols/calls.ts'
import type { Item, Protocol } from '../../protocols/types.ts'
import { probeContextWindow } from '../../providers/context-window-probe.ts'
import { getOpenCalls, type Session } from '../session.ts'

export const BYTES_PER_TOKEN = 4
const MIN_PAGE_BYTES = 1000
const TOKENS_PER_IMAGE = 1500
const TOKENS_PER_PAGE = 2500
const BYTES_PER_PAGE = 50_000
/** Half of the smallest context window that Ollama allocates. */
const MIN_CONTEXT_TOKENS = 2048

const tokenEstimates = new WeakMap<Item, number>()

const estimateTextTokens = (text: string): number => Math.ceil(Buffer.byteLength(text) / BYTES_PER_TOKEN)

/** Returns the byte limit of one tool result: 25% of the context window, and at most 50% for the entire round. */
export function getPageBytes(session: Session): number {
  const { contextWindow } = session
  if (!contextWindow) return Number.POSITIVE_INFINITY
  const windowFraction = 1 / Math.max(4, 2 * getOpenCalls(session).length)
  return Math.max(MIN_PAGE_BYTES, Math.floor(contextWindow * BYTES_PER_TOKEN * windowFraction))
}

export function estimateItemTokens(items: Item[], protocol: Protocol): number {
  let total = 0
  for (const item of items) {
    if (!tokenEstimates.has(item)) {
      const { text, media = [], calls = [], results = [] } = protocol.decode(item)
      const texts = [text, ...calls.map((call) => call.arguments), ...results.map((result) => result.text)]
      const imageCount = media.length + results.flatMap((result) => result.images ?? []).length
      tokenEstimates.set(item, 4 + estimateTextTokens(texts.join('')) + imageCount * TOKENS_PER_IMAGE)
    }
    total += tokenEstimates.get(item) ?? 0
  }
  return total
}

export function estimateContextParts(session: Session): Record<'system' | 'tools' | 'history', number> {
  const { body, protocol } = session
  return {
    system: estimateTextTokens(protocol.getSystemPrompt(body)),
    tools: body.tools ? estimateTextTokens(JSON.stringify(body.tools)) : 0,
    history: estimateItemTokens(session.items.slice(session.systemItemCount), protocol),
  }
}

/** Returns the provider's last count plus an estimate of later items, or an estimate of all items if that is higher. */
export function estimateContextTokens(session: Session): number {
  const { system, tools, history } = estimateContextParts(session)
  const { measuredUsage } = session.state
  const measuredTokens = measuredUsage
    ? measuredUsage.tokens + estimateItemTokens(session.items.slice(measuredUsage.items), session.protocol)
    : 0
  return Math.max(measuredTokens, system + tools + history)
}

/** Queries a local server's context window. Ollama is queried after each reply, so a short prompt skips the query. */
export async function discoverContextWindow(session: Session, prompt?: Prompt): Promise<void> {
  const { endpoint, model } = session
  const source = endpoint.quirks.contextWindowSource
  if (!source) return
  const attachedBytes = (prompt?.attachments ?? []).reduce((total, { bytes }) => total + bytes, 0)
  const tokens =
    estimateContextTokens(session) + estimateTextTokens(prompt?.text ?? '') + attachedBytes / BYTES_PER_TOKEN
  if (source !== 'ollama' || tokens > MIN_CONTEXT_TOKENS) await probeContextWindow(endpoint, model)
}

/** Estimates the billed input tokens of the next request. PDFs that the provider has not counted add tokens per page. */
export function estimateBilledTokens(session: Session): number {
  const unmeasuredItems = session.items.slice(session.state.measuredUsage?.items ?? 0)
  const pdfs = unmeasuredItems
    .map(session.protocol.decode)
    .flatMap(({ media = [], results = [] }) => [...media, ...results.flatMap(({ images = [] }) => images)])
    .filter((file) => !isImage(file))
  return pdfs.reduce(
    (tokens, { data }) => tokens + countPdfPages(Buffer.from(data, 'base64')) * TOKENS_PER_PAGE,
    estimateContextTokens(session),
  )
}

/** A compressed PDF has no visible page objects, so its page count is estimated from its size. */
function countPdfPages(pdf: Buffer): number {
  return pdf.toString('latin1').match(/\/Type\s*\/Page\b/g)?.length ?? Math.ceil(pdf.length / BYTES_PER_PAGE)
}
