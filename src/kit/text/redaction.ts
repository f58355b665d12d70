// Masks secrets in truncated text. Masking matches only complete secrets, so truncation must never split one.
import { trimLeadingPartialCharacter, trimTrailingPartialCharacter } from '../../lib/text/truncate.ts'

export type Mask = (text: string) => string

/** Matches the placeholder with which masking replaces a secret. */
export const PLACEHOLDER = /\[redacted \w+\]/g

/** The maximum distance from a truncation point that is searched for a secret. */
export const MAX_SECRET_BYTES = 16 * 1024

/** Returns an offset between `origin` and `limit` at which a secret starts or ends, by exponential search. */
function findBoundary(origin: number, limit: number, isInsideSecret: (offset: number) => boolean): number {
  const toOffset = (distance: number): number =>
    limit > origin ? Math.min(limit, origin + distance) : Math.max(limit, origin - distance)
  let insideDistance = 0
  let outsideDistance = 1
  while (isInsideSecret(toOffset(outsideDistance)))
    [insideDistance, outsideDistance] = [outsideDistance, 2 * outsideDistance]
  while (outsideDistance - insideDistance > 1) {
    const distance = (insideDistance + outsideDistance) / 2
    if (isInsideSecret(toOffset(distance))) insideDistance = distance
    else outsideDistance = distance
  }
  return toOffset(outsideDistance)
}

/** Returns the two parts of a secret that spans `precedingText` and `followingText`, or empty strings if none does. */
export function findSplitSecret(
  precedingText: string,
  followingText: string,
  mask: Mask,
): { head: string; tail: string } {
  const fullText = precedingText + followingText
  // Either marker of a private key suffices to mask it, but a page between two boundaries may have neither. Without
  // its END marker, every offset in a key counts as inside.
  const variants = [...new Set([fullText, fullText.replaceAll(/(?<=----[- ])END/g, '   ')])]
    .map((text) => ({ text, maskedText: mask(text) }))
    .filter(({ text, maskedText }) => maskedText !== text)
  const isInsideSecret = (offset: number): boolean =>
    variants.some(({ text, maskedText }) => mask(text.slice(0, offset)) + mask(text.slice(offset)) !== maskedText)
  if (!isInsideSecret(precedingText.length)) return { head: '', tail: '' }
  const start = findBoundary(precedingText.length, 0, isInsideSecret)
  const end = findBoundary(precedingText.length, fullText.length, isInsideSecret)
  return { head: precedingText.slice(start), tail: followingText.slice(0, end - precedingText.length) }
}

function splitAtCharacter(bytes: Buffer, position: number): [before: string, after: string] {
  const leadingBytes = trimTrailingPartialCharacter(bytes.subarray(0, Math.max(0, position)))
  return [`${leadingBytes}`, `${bytes.subarray(leadingBytes.length)}`]
}

/** Masks `bytes` that were truncated at the end. Drops the last `MAX_SECRET_BYTES`, which may split a secret. */
export function maskTruncatedHead(bytes: Buffer, mask: Mask): string {
  const [retainedText, boundaryText] = splitAtCharacter(bytes, bytes.length - MAX_SECRET_BYTES)
  return mask(retainedText + findSplitSecret(retainedText, boundaryText, mask).tail)
}

/** Masks `bytes` that were truncated at the start. Drops the first `MAX_SECRET_BYTES`, which may split a secret. */
export function maskTruncatedTail(bytes: Buffer, mask: Mask): string {
  const [boundaryText, retainedText] = splitAtCharacter(trimLeadingPartialCharacter(bytes), MAX_SECRET_BYTES)
  return mask(findSplitSecret(boundaryText, retainedText, mask).head + retainedText)
}
