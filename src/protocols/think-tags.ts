// A server without a reasoning parser prefixes the response text with <think>…</think>.
import type { OnDelta } from './types.ts'

const OPEN_TAG = '<think>'
const CLOSE_TAG = '</think>'

/** Splits streamed content into reasoning and answer text. A tag may span chunk boundaries. */
export function createThinkingSplitter(onDelta: OnDelta): { push(chunk: string): void; end(): void } {
  let state: 'start' | 'thinking' | 'after' | 'answer' = 'start'
  let buffer = ''

  function pushChunk(chunk: string): void {
    if (state === 'answer') return onDelta('text', chunk)
    buffer += chunk
    if (state === 'start') {
      const trimmedBuffer = buffer.trimStart()
      if (trimmedBuffer.length < OPEN_TAG.length && OPEN_TAG.startsWith(trimmedBuffer)) return
      state = trimmedBuffer.startsWith(OPEN_TAG) ? 'thinking' : 'answer'
      if (state === 'thinking') buffer = trimmedBuffer.slice(OPEN_TAG.length)
    }
    if (state === 'thinking') {
      const closeTagIndex = buffer.indexOf(CLOSE_TAG)
      const bracketIndex = buffer.lastIndexOf('<')
      const hasPartialCloseTag = bracketIndex >= 0 && CLOSE_TAG.startsWith(buffer.slice(bracketIndex))
      const safeLength = closeTagIndex >= 0 ? closeTagIndex : hasPartialCloseTag ? bracketIndex : buffer.length
      if (safeLength > 0) onDelta('reasoning', buffer.slice(0, safeLength))
      buffer = buffer.slice(closeTagIndex >= 0 ? closeTagIndex + CLOSE_TAG.length : safeLength)
      if (closeTagIndex >= 0) state = 'after'
    }
    if (state === 'after') {
      buffer = buffer.trimStart()
      if (buffer) state = 'answer'
    }
    if (state === 'answer') flushBuffer()
  }

  function flushBuffer(): void {
    if (buffer) onDelta(state === 'thinking' ? 'reasoning' : 'text', buffer)
    buffer = ''
  }

  return { push: pushChunk, end: flushBuffer }
}

export function splitThinking(content: string): { text: string; reasoning: string } {
  const parts = { text: '', reasoning: '' }
  const splitter = createThinkingSplitter((kind, text) => {
    parts[kind] += text
  })
  splitter.push(content)
  splitter.end()
  return parts
}
