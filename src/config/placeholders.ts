// Distinguishes the placeholders that represent a secret from text that only has their syntax.

/** Also matches a placeholder whose brackets are escaped for a shell or a regular expression. */
const PLACEHOLDER_PATTERN = /\[redacted\\* (\w+)\\*\]/g
/** The placeholder of a detected secret ends in a digest of the value. */
const DIGEST_SUFFIX_PATTERN = /__[\da-f]{8}\]$/

/** The placeholders of the secrets configured now, or in an earlier process of an open conversation. */
const configuredPlaceholders = new Set<string>()

export const formatPlaceholder = (name: string): string => `[redacted ${name.replace(/\W/g, '_')}]`

export function registerPlaceholder(placeholder: string): void {
  configuredPlaceholders.add(placeholder)
}

function findPlaceholders(text: string): string[] {
  if (!text.includes('[redacted')) return []
  return [...new Set(text.matchAll(PLACEHOLDER_PATTERN).map(([, name = '']) => formatPlaceholder(name)))]
}

export const findConfiguredPlaceholders = (text: string): string[] =>
  findPlaceholders(text).filter((placeholder) => configuredPlaceholders.has(placeholder))

/** Returns the placeholders in `text` that represent a configured or detected secret. */
export const findSecretPlaceholders = (text: string): string[] =>
  findPlaceholders(text).filter(
    (placeholder) => configuredPlaceholders.has(placeholder) || DIGEST_SUFFIX_PATTERN.test(placeholder),
  )
