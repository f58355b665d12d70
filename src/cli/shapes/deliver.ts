// Prints a structured answer as its output format requires.
import { buildTranscript } from '../../agent/history/transcript.ts'
import type { Session } from '../../agent/session.ts'
import { type Attachment, findSourceAttachment, type TextAttachment } from '../../conversation/attachments.ts'
import { encodeText } from '../../lib/text/encoding.ts'
import { matchLineEndings } from '../../lib/text/line-endings.ts'
import type { App } from '../app.ts'
import { assertValidEncoding } from '../input/encoding-errors.ts'
import { restoreCode, restoreSecrets } from './code-output.ts'
import type { OutputFormat, StructuredAnswer } from './output-formats.ts'

/** Returns the input that the conversation stores for its last prompt. Its secrets are masked. */
function loadStoredSource(session: Session): TextAttachment | undefined {
  const transcript = buildTranscript(session, session.conversation.readHistory())
  const source = transcript.findLast((entry) => 'source' in entry)?.source
  if (!source) return undefined
  const { text, ...decoded } = source
  return { name: 'The input', bytes: Buffer.byteLength(text), text, decoded }
}

/** `storedSource` provides only the format, because its placeholders must not be mistaken for literal text. */
function encodeCode(code: string, attachments: Attachment[], storedSource?: TextAttachment): Buffer {
  const text = restoreCode(code, attachments)
  const format = (storedSource ?? findSourceAttachment(attachments))?.decoded ?? { encoding: 'utf-8', hasBom: false }
  return encodeText(storedSource ? matchLineEndings(storedSource.text, text) : text, format)
}

/** `attachments` are those of this run's prompt. Returns the exit code. */
export async function printStructuredAnswer(
  app: App,
  { kind }: OutputFormat,
  { text, json }: StructuredAnswer,
  attachments: Attachment[],
  requestExplanation: (promptText: string) => Promise<unknown>,
): Promise<number> {
  const { output } = app
  const hasReplacementCharacter = kind !== 'check' && text.includes('\ufffd')
  const needsStoredSource = (kind === 'code' || hasReplacementCharacter) && !findSourceAttachment(attachments)
  const storedSource = needsStoredSource ? loadStoredSource(app.session) : undefined
  if (hasReplacementCharacter) assertValidEncoding(storedSource ? [...attachments, storedSource] : attachments)

  if (output.mode === 'events') {
    // JSON events stay masked, so this call only rejects code that contains secret placeholders.
    if (kind === 'code') restoreSecrets(text, attachments, false)
    output.print(`{"type":"value","value":${json}}`)
  } else if (kind === 'check') output.log.info(text)
  else if (kind === 'code' && !output.stdoutIsTerminal) output.write(encodeCode(text, attachments, storedSource))
  else if (kind === 'cmd' && output.stdoutIsTerminal && app.hasTerminal)
    return (await import('./command-menu.ts')).showCommandMenu(app, text, requestExplanation)
  else if (kind === 'schema') output.printJsonText(text)
  else output.print(text)
  return kind === 'check' && json === 'false' ? 1 : 0
}
