// Prompt caching. Some vendors cache automatically. Others cache only up to a breakpoint, and charge for cache writes.
// For those, the request has a breakpoint after the system prompt, one after shared attachments, and an automatic one
// that the vendor moves to the end of each request.
import { applyMergePatch, isObject, type Json } from '../lib/json/json.ts'
import type { Item, Message, Protocol, RequestBody } from './types.ts'

export const CACHE_BREAKPOINT_FIELDS = ['cache_control', 'prompt_cache_breakpoint']
export const ANTHROPIC_CACHE_BREAKPOINT = { cache_control: { type: 'ephemeral' } }
export const OPENAI_CACHE_BREAKPOINT = { prompt_cache_breakpoint: { mode: 'explicit' } }

function addBreakpointToLastPart(parts: Json[], cacheBreakpoint?: Json): Json[] {
  return parts.map((part, index) => (index === parts.length - 1 ? { ...part, ...cacheBreakpoint } : part))
}

export const hasSharedPrefix = ({ sharedLength }: Message, cacheBreakpoint?: Json): boolean =>
  cacheBreakpoint !== undefined && sharedLength !== undefined

/** Encodes the parts of a user message. A shared prefix gets separate parts, and the last has `cacheBreakpoint`. */
export function createUserParts(
  message: Message,
  mediaParts: Json[],
  createTextPart: Protocol['createTextPart'],
  cacheBreakpoint?: Json,
): Json[] {
  const { text = '', sharedLength } = message
  // Anthropic rejects blank text blocks.
  const toTextParts = (segment: string): Json[] => (segment.trim() ? [createTextPart(segment)] : [])
  if (!hasSharedPrefix(message, cacheBreakpoint)) return [...mediaParts, ...toTextParts(text)]
  const sharedParts = [...mediaParts, ...toTextParts(text.slice(0, sharedLength))]
  return [...addBreakpointToLastPart(sharedParts, cacheBreakpoint), ...toTextParts(text.slice(sharedLength))]
}

/** Returns a copy of the user message `item` with `cacheBreakpoint` on its last part. */
export function addCacheBreakpoint(item: Item, protocol: Protocol, cacheBreakpoint: Json): Item {
  const parts = Array.isArray(item.content) ? item.content : [protocol.createTextPart(String(item.content))]
  return { ...item, content: addBreakpointToLastPart(parts, cacheBreakpoint) }
}

/** Avoids the cache write cost for a request whose suffix no later request will share. */
export function disableAutomaticBreakpoint(body: RequestBody, cacheBreakpoint?: Json): RequestBody {
  const isOpenAI = cacheBreakpoint?.prompt_cache_breakpoint !== undefined
  return applyMergePatch(body, isOpenAI ? { prompt_cache_options: { mode: 'explicit' } } : { cache_control: null })
}

/** Removes breakpoints from the system prompt and the messages. Items without a breakpoint keep their identity. */
export function removeCacheBreakpoints(body: RequestBody, protocol: Protocol): RequestBody {
  const hasBreakpoint = (block: unknown): boolean =>
    isObject(block) && CACHE_BREAKPOINT_FIELDS.some((field) => field in block)
  const removalPatch = Object.fromEntries(CACHE_BREAKPOINT_FIELDS.map((field) => [field, null]))
  const removeBreakpoints = (container: Json, key: string): Json => {
    const blocks = container[key]
    if (!Array.isArray(blocks) || !blocks.some(hasBreakpoint)) return container
    return { ...container, [key]: blocks.map((block) => applyMergePatch(block, removalPatch)) }
  }
  const items = (body[protocol.messagesKey] as Item[]).map((item) => removeBreakpoints(item, 'content'))
  return { ...removeBreakpoints(body, 'system'), [protocol.messagesKey]: items }
}
