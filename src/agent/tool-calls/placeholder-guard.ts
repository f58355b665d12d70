// Prevents a tool from writing a placeholder over the secret that it represents.
import type { Context } from '../../api/context.ts'
import { findSecretPlaceholders } from '../../config/placeholders.ts'
import { unmaskSecrets } from '../../config/unmask.ts'

export class PlaceholderGuard {
  private hasUnmasked = false

  /** Implements `context.unmask`. Throws if a placeholder remains that is not literal text in `originalText`. */
  readonly unmask: Context['unmask'] = (editedText, originalText) => {
    this.hasUnmasked = true
    const result = unmaskSecrets(editedText, originalText)
    const literalPlaceholders = new Set(findSecretPlaceholders(originalText))
    const placeholder = findSecretPlaceholders(result.text).find((candidate) => !literalPlaceholders.has(candidate))
    if (!placeholder) return result
    throw new Error(
      `${placeholder} represents a secret that is not masked in this file now, so the file was not changed. ` +
        'Read the file again. To copy a secret between files, use a command without its literal value.',
    )
  }

  /** Throws if `argumentsJson` has a placeholder, unless the tool's `pre` has restored the secrets with `unmask`. */
  assertRestored(argumentsJson: string): void {
    const [placeholder] = this.hasUnmasked ? [] : findSecretPlaceholders(argumentsJson)
    if (!placeholder) return
    throw new Error(
      `The call was not run: ${placeholder} represents a secret, and would be used as literal text. ` +
        'The real value is still in its file. Change that file in place, or copy it with a command that extracts it.',
    )
  }
}
