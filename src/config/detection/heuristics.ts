// Distinguishes credentials from the words, templates and dummy values that occur in the same positions.

/** A reference to a value, as in `$TOKEN`, `{password}`, `<key>` or `%(password)s`. */
const TEMPLATE_PATTERN =
  /^\$[A-Z_]+\d?$|^\$[a-z_]+$|\$[{(]|\{\{|#\{|^\{.*\}$|^<.*>$|^\[.*\]$|^%\w+%$|%\(|^%[sdv]$|\[redacted /
const FILLER_PATTERN = /x{6}|X{6}|0{12}|^[*.]{3}|[*.]{3}$|…/
const DUMMY_MARKER_PATTERN = /example|change.?(me|this|it)|placeholder|dummy|fake|sample|^your|replace|redacted/i
const FIXTURE_WORD_PATTERN = /\b(test|dev|foo|my|not|some|insecure|wrong|oauth|personal)/
const MAX_DUMMY_LENGTH = 40
const DUMMY_WORDS = new Set(
  `a access admin api app auth bar basic baz bearer client config db default dev development empty false foo foobar
  git github guest here hidden id insecure is key local localhost login minio minioadmin mongo my mysql name new no
  none not null oauth old optional p pass passphrase passwd password personal postgres proxy pw pwd real redis required root
  secret some string test testing the this todo token top true undefined unset user username value very word wrong x
  yes`.split(/\s+/),
)

const splitWords = (text: string): string[] => text.match(/[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+/g) ?? []

function isDummyWord(word: string): boolean {
  if (DUMMY_WORDS.has(word) || '1234567890'.startsWith(word)) return true
  return [...word].some((_, index) => DUMMY_WORDS.has(word.slice(0, index)) && DUMMY_WORDS.has(word.slice(index)))
}

/** Whether `value` has no digits or symbols, other than separators, and could therefore occur in prose or code. */
export const isPlainWords = (value: string): boolean => /^[\p{L}_. -]+$/u.test(value) && !isRandom(value)

export const hasFiller = (value: string): boolean => FILLER_PATTERN.test(value)

/** Whether `value` is a template, or a dummy value such as `changeme`, `test-password` or `your_api_key`. */
export function isDummyValue(value: string): boolean {
  if (TEMPLATE_PATTERN.test(value) || hasFiller(value)) return true
  if (isPlainWords(value) && DUMMY_MARKER_PATTERN.test(value)) return true
  if (value.length > MAX_DUMMY_LENGTH) return false
  const words = splitWords(value).map((word) => word.toLowerCase())
  if (!words.every(isDummyWord)) return false
  // Real passwords include `secret123456` and `top-secret-token`.
  return value.length <= 8 || (words.length <= 2 && !/\d/.test(value)) || FIXTURE_WORD_PATTERN.test(words.join(' '))
}

/** Whether `value` is a password such as `admin123`, which is both a common dummy value and in real use. */
export const isWeakPassword = (value: string): boolean =>
  /^[A-Za-z]+\d+$/.test(value) && !FIXTURE_WORD_PATTERN.test(value.toLowerCase())

/** Whether `value` appears to be generated: it changes between letter case and digits more often than a name does. */
export function isRandom(value: string): boolean {
  if (value.length < 16) return false
  if (/^[\da-f-]{24,}$/i.test(value)) return /\d/.test(value) && /[a-f]/i.test(value)
  const words = splitWords(value)
  const segments = value.split(/[^A-Za-z\d]+/)
  // A name such as `api-v2-arm64-k8s-e2e` has only short segments.
  if (segments.every(({ length }) => length < 7)) return false
  return words.length > segments.length + 3 && words.join('').length / words.length < 3.6
}
