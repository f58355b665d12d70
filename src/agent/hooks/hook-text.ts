// Prepares the text of a hook for the model.
import { maskToolOutput } from '../../config/secrets.ts'
import { truncateToolResult } from '../../toolbox/result.ts'
import { getPageBytes } from '../request/token-estimate.ts'
import { scanForSecrets } from '../tool-calls/secret-scan.ts'
import type { Turn } from '../turn.ts'
import type { HookOutcome } from './run-hook.ts'

const MAX_TEXT_BYTES = 10_000

/** Masks `text` like a tool result. Long text is truncated, and stored in full in a spill file. */
export async function limitHookText(turn: Turn, text: string): Promise<string> {
  const { session } = turn
  await scanForSecrets(turn)
  const maxBytes = Math.min(MAX_TEXT_BYTES, getPageBytes(session))
  return truncateToolResult({ text: maskToolOutput(text.trim()) }, session.conversation.blobs, maxBytes).text
}

/** Returns the `block` and `context` texts of `outcome` as one tagged block, or an empty array if there are none. */
export async function formatHookContext(turn: Turn, { name, block, context }: HookOutcome): Promise<string[]> {
  const text = [block, context].filter((part) => part?.trim()).join('\n')
  return text ? [`<hook name=${JSON.stringify(name)}>\n${await limitHookText(turn, text)}\n</hook>`] : []
}

export async function describeDecision(turn: Turn, name: string, action: string, reason: string): Promise<string> {
  return `The hook ${name} ${action}${reason.trim() ? `: ${await limitHookText(turn, reason)}` : '.'}`
}
