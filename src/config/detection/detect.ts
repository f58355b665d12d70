// Detects secrets that are not configured, and assigns each a placeholder that is the same in every process.
import { createHmac } from 'node:crypto'
import { join } from 'node:path'
import { attempt } from '../../lib/errors.ts'
import { paths } from '../../lib/files/app-paths.ts'
import { readOptionalFile } from '../../lib/files/read.ts'
import { writePrivate } from '../../lib/files/write.ts'
import { createRandomId } from '../../lib/hash.ts'
import { formatPlaceholder } from '../placeholders.ts'
import type { SecretSpan } from '../secrets.ts'
import { findKnownValues } from './known-values.ts'
import { type Finding, findCredentials } from './patterns.ts'
import { findPrivateKeys } from './private-keys.ts'

let digestKey: string | undefined

/** Without a key, the recipient of a placeholder could test guesses of a password against its digest. */
function loadDigestKey(): string {
  const path = join(paths.state, 'placeholder-key')
  const storedKey = attempt(() => readOptionalFile(path))
  if (storedKey) return storedKey
  const key = createRandomId()
  attempt(() => writePrivate(path, key))
  return key
}

function computeDigest(value: string): string {
  digestKey ??= loadDigestKey()
  return createHmac('sha256', digestKey).update(value).digest('hex').slice(0, 8)
}

/** Returns the secrets in `text`, in order. Overlapping findings are merged. */
export function detectSecrets(text: string): SecretSpan[] {
  const findings = [...findKnownValues(text), ...findPrivateKeys(text), ...findCredentials(text)]
  const mergedFindings: Finding[] = []
  for (const finding of findings.sort((a, b) => a.start - b.start)) {
    const previous = mergedFindings.at(-1)
    if (previous && finding.start < previous.end) previous.end = Math.max(previous.end, finding.end)
    else mergedFindings.push(finding)
  }
  const placeholders = new Map<string, string>()
  return mergedFindings.map(({ start, end, name }) => {
    const value = text.slice(start, end)
    const createPlaceholder = (): string => formatPlaceholder(`${name}__${computeDigest(value)}`)
    return { start, end, placeholder: placeholders.getOrInsertComputed(`${name} ${value}`, createPlaceholder) }
  })
}
