// Finds the values from a repository's secret files, in one pass with a rolling hash of their first characters.
import type { Finding } from './patterns.ts'

export interface KnownValue {
  name: string
  value: string
  /** If set, `value` is a secret only after this text, because it is too short or common to mask everywhere. */
  prefix?: string
}

/** The rolling hash depends on exactly the last `WINDOW_LENGTH` characters. */
const WINDOW_LENGTH = 6
const HASH_SHIFT = 3
const HASH_MASK = 2 ** (WINDOW_LENGTH * HASH_SHIFT) - 1

const MIN_TRUNCATED_LENGTH = 16

const hasHash = new Uint8Array(HASH_MASK + 1)
/** By the hash of the first `WINDOW_LENGTH` characters, then by the search text. */
const valuesByHash = new Map<number, Map<string, KnownValue>>()

const updateHash = (hash: number, characterCode: number): number => ((hash << HASH_SHIFT) ^ characterCode) & HASH_MASK

export function addKnownValue(knownValue: KnownValue): void {
  const searchText = (knownValue.prefix ?? '') + knownValue.value
  if (searchText.length < WINDOW_LENGTH) return
  let hash = 0
  for (let index = 0; index < WINDOW_LENGTH; index++) hash = updateHash(hash, searchText.charCodeAt(index))
  hasHash[hash] = 1
  valuesByHash.getOrInsert(hash, new Map()).getOrInsert(searchText, knownValue)
}

/** Also matches a value that the end of its line truncates, as in the header of a diff hunk. */
function findMatchEnd(text: string, start: number, searchText: string): number | undefined {
  let length = 0
  while (length < searchText.length && text[start + length] === searchText[length]) length++
  const isTruncated =
    length >= MIN_TRUNCATED_LENGTH && !/\w/.test(text[start - 1] ?? '') && /[\r\n]/.test(text[start + length] ?? '\n')
  return length === searchText.length || isTruncated ? start + length : undefined
}

export function findKnownValues(text: string): Finding[] {
  const findings: Finding[] = []
  if (valuesByHash.size === 0) return findings
  let hash = 0
  for (let index = 0; index < text.length; index++) {
    hash = updateHash(hash, text.charCodeAt(index))
    if (hasHash[hash] === 0 || index + 1 < WINDOW_LENGTH) continue
    const start = index + 1 - WINDOW_LENGTH
    for (const [searchText, { name, prefix = '' }] of valuesByHash.get(hash) ?? []) {
      const end = findMatchEnd(text, start, searchText)
      if (end && !(prefix && /\w/.test(text[end] ?? '')) && end > start + prefix.length)
        findings.push({ start: start + prefix.length, end, name })
    }
  }
  return findings
}
