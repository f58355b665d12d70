// Reports attachments that contain invalid bytes.
import type { Attachment } from '../../conversation/attachments.ts'
import { createUsageError } from '../../lib/errors.ts'
import { describeInvalidEncoding, getConversionHint } from '../../lib/text/encoding.ts'

/** Returns an error message with a conversion hint for each attachment that contains invalid bytes. */
export const getEncodingErrors = (attachments: Attachment[]): string[] =>
  attachments.flatMap((attachment) =>
    'text' in attachment && attachment.decoded?.isExact === false
      ? `${describeInvalidEncoding(attachment.name, attachment.decoded.encoding)}. ${getConversionHint(attachment.decoded.encoding)}`
      : [],
  )

export function assertValidEncoding(attachments: Attachment[]): void {
  const [encodingError] = getEncodingErrors(attachments)
  if (encodingError) throw createUsageError(`${encodingError} The output would not preserve the invalid bytes.`)
}
