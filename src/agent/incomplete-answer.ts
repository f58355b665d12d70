import { Failure } from '../lib/errors.ts'

/** A failed turn whose last reply, `text`, is still printed. */
export class IncompleteAnswerError extends Failure {
  readonly text: string

  constructor(message: string, text: string, reason?: Failure['reason']) {
    super('incomplete', message, { reason })
    this.text = text
  }
}

/** Requests the rest of a truncated answer. Stored histories contain this exact text. */
export const CONTINUE_PROMPT = 'Go on from exactly where you were cut off.'
