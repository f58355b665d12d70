// Maps vendor-specific finish reasons to `StopReason`. An unlisted reason is never treated as success.
import type { Reply, StopReason } from './types.ts'

const STOP_REASONS: Record<StopReason, string[]> = {
  done: [
    'stop',
    'end',
    'end_turn',
    'eos',
    'eos_token',
    'stop_sequence',
    'completed',
    'tool_calls',
    'tool_use',
    'function_call',
  ],
  length: ['length', 'max_tokens', 'max_output_tokens', 'model_length', 'model_context_window_exceeded'],
  refusal: ['refusal', 'content_filter', 'safety', 'recitation'],
  invalid: ['schema_enforcement_failed'],
  pause: ['pause_turn'],
}

/** Some servers omit `reason` for a complete response. Gemini appends detail, as in `content_filter: RECITATION`. */
export function parseStopReason(reason?: string | null): Pick<Reply, 'stop' | 'reason'> {
  if (!reason) return { stop: 'done' }
  const normalizedReason = String(reason).toLowerCase().split(':', 1)[0]?.trim() ?? ''
  const matchingEntry = Object.entries(STOP_REASONS).find(([, reasons]) => reasons.includes(normalizedReason))
  return { stop: (matchingEntry?.[0] as StopReason | undefined) ?? 'unknown', reason: String(reason) }
}
