// Tells a user who may not be watching the terminal that a turn waits for input.
import { writeFileSync } from 'node:fs'
import type { Question } from '../agent/options.ts'
import { maskSecrets } from '../config/secrets.ts'
import { attempt } from '../lib/errors.ts'
import { isBackgroundJob } from '../lib/process/status.ts'
import { oneLine } from '../lib/text/text.ts'
import { firstCharacters } from '../lib/text/truncate.ts'
import { formatNotification } from '../terminal/attention.ts'
import type { Output } from './output.ts'

const MAX_SUBJECT_LENGTH = 200

/** Runs `showPrompt`. `approvalRequest` is undefined for any other kind of prompt. */
export function waitForUser<Result>(
  output: Output,
  approvalRequest: Question | undefined,
  showPrompt: () => Promise<Result>,
): Promise<Result> {
  const requirement = approvalRequest ? 'approval' : 'input'
  const subject = approvalRequest && `${approvalRequest.tool} ${approvalRequest.proposal.summary ?? ''}`
  // A background job is suspended as soon as it uses the keyboard, so the message must be written first.
  if (isBackgroundJob()) {
    const detail = subject ? `: ${firstCharacters(oneLine(maskSecrets(subject)), MAX_SUBJECT_LENGTH)}` : ''
    output.writeLogMessage('warn', `Waiting for ${requirement}${detail}\nRun "fg" to answer.`)
    output.screen?.flush()
    attempt(() => writeFileSync('/dev/tty', formatNotification(`needs ${requirement}`), { flag: 'r+' }))
  }
  return output.attention?.withStatus(`needs ${requirement}`, showPrompt) ?? showPrompt()
}
