// --code output may overwrite its input, so it must not contain the transformations applied for the model: masked
// secrets, replacement characters, a stripped byte order mark or normalized line endings.

import { findSecretPlaceholders } from '../../config/placeholders.ts'
import { maskSecrets } from '../../config/secrets.ts'
import { unmaskSecrets } from '../../config/unmask.ts'
import { type Attachment, findSourceAttachment } from '../../conversation/attachments.ts'
import { Failure, messageOf } from '../../lib/errors.ts'
import { isSameText, matchLineEndings } from '../../lib/text/line-endings.ts'

const createRejectionError = (reason: string): Failure => new Failure('incomplete', `${reason} Nothing was printed.`)

/** Restores the source attachment's secrets at their original positions. Throws for any other secret placeholder. */
export function restoreSecrets(code: string, attachments: Attachment[], allowsSecrets: boolean): string {
  const originalText = findSourceAttachment(attachments)?.text ?? ''
  const isLiteral = (placeholder: string): boolean =>
    attachments.some((attachment) => 'text' in attachment && attachment.text.includes(placeholder))
  let unmaskResult: ReturnType<typeof unmaskSecrets>
  try {
    unmaskResult = unmaskSecrets(code, originalText)
  } catch (error) {
    throw createRejectionError(messageOf(error))
  }
  if (unmaskResult.isMoved) throw createRejectionError('The code moves or copies a secret from its input.')
  if (unmaskResult.text !== code && !allowsSecrets)
    throw createRejectionError('The code contains a secret, which --json never prints.')
  const unresolvedPlaceholder = findSecretPlaceholders(unmaskResult.text).find((placeholder) => !isLiteral(placeholder))
  if (unresolvedPlaceholder)
    throw createRejectionError(
      `The code contains ${unresolvedPlaceholder}, a placeholder for a secret that is not in its input.`,
    )
  return unmaskResult.text
}

/** Returns `code` with the secrets and line endings of the source among `attachments`, if there is one. */
export function restoreCode(code: string, attachments: Attachment[]): string {
  const sourceText = findSourceAttachment(attachments)?.text
  if (sourceText !== undefined && isSameText(maskSecrets(sourceText), code)) return sourceText
  const text = restoreSecrets(code, attachments, true)
  return sourceText === undefined ? text : matchLineEndings(sourceText, text)
}
