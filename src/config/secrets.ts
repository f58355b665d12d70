// Registry of configured secrets, used to mask them in all stored, displayed and transmitted text. In tool output,
// the secrets that `detection/` finds are masked too.
import { attempt } from '../lib/errors.ts'
import { isObject, mapStrings, tryParseJson } from '../lib/json/json.ts'
import { formatPlaceholder, registerPlaceholder } from './placeholders.ts'

export interface SecretSpan {
  start: number
  end: number
  placeholder: string
}

const placeholderBySecret = new Map<string, string>()
/** Sorted by descending length, because one secret may contain another. */
let secrets: [secret: string, placeholder: string][] = []

// Local servers accept any word as an API key. Masking such a word would corrupt unrelated text.
const MIN_SECRET_LENGTH = 8
const DUMMY_KEY_PATTERN = /^([a-z]{1,12}|lm-studio|not[-_ ]needed|llama\.cpp)$/

const SECRET_NAME_PATTERN =
  /(KEY|TOKEN|SECRET|PASS(WORD|WD|PHRASE)|AUTHORIZATION|_(PAT|PASS|PWD|AUTH)|SECRET_KEY_BASE)$/i
/** Other names that end in KEY may refer to a column, a field or a file, such as SORT_KEY and SSH_KEY. */
const AMBIGUOUS_NAME_PATTERN = /(?<!(API|ACCESS|SECRET|PRIVATE|AUTH|MASTER|SIGNING|ENCRYPTION|LICEN[CS]E)[-_]?)KEY$/i
const IDENTIFIER_PATTERN =
  /^(?:(?:[A-Z]?[a-z]{2,14}|[A-Z]{2,14})(?:[-_.: ]|$|(?<=[a-z])(?=[A-Z][a-z]))){1,3}(?:v?\d{1,4})?$/
const RANDOM_TOKEN_PATTERN = /^(?=.*\d)(?=.*[a-z])[\w-]{20,}$/
const FILE_PATH_PATTERN = /^(~|\.{1,2}|\/(home|Users|root|etc|run|var|opt|tmp|usr))\//

export const isSecretName = (name: string): boolean => SECRET_NAME_PATTERN.test(name)

export function registerSecret(name: string, secret: string | undefined): void {
  const value = secret?.trim().replace(/^(Bearer|Basic) +/i, '')
  if (!value || value.length < MIN_SECRET_LENGTH || DUMMY_KEY_PATTERN.test(value) || placeholderBySecret.has(value))
    return
  const placeholder = formatPlaceholder(name)
  placeholderBySecret.set(value, placeholder)
  registerPlaceholder(placeholder)
  secrets = [...placeholderBySecret].sort(([a], [b]) => b.length - a.length)
}

export function isNonSecretValue(name: string, value: string): boolean {
  if (FILE_PATH_PATTERN.test(value)) return true
  return (
    AMBIGUOUS_NAME_PATTERN.test(name) &&
    IDENTIFIER_PATTERN.test(value) &&
    !/^sk-|secret|token|pass|\bkey\b/i.test(value)
  )
}

/** Registers `value` if `name` indicates a secret. Otherwise registers any credentials in `value` as a URL. */
export function registerIfSecret(name: string, value = ''): void {
  if (!isSecretName(name)) registerUrlSecrets(name, value)
  else if (!isNonSecretValue(name, value)) registerSecret(name, value)
}

/** In a URL or command line, an ambiguous `name` such as `key` is rarely a secret, so `value` must look random. */
function registerIfLikelySecret(name: string, value: string): void {
  if (!AMBIGUOUS_NAME_PATTERN.test(name) || RANDOM_TOKEN_PATTERN.test(value)) registerIfSecret(name, value)
}

/** Handles `postgres://me:PASSWORD@host`, `https://TOKEN@host` and `https://host/mcp?api_key=KEY`. */
function registerUrlSecrets(name: string, url: string): void {
  const [scheme, user = '', password = ''] = /^[\w+:]+:\/\/(?:([^/:@]*)(?::([^/]+))?@)?/.exec(url) ?? []
  if (!scheme) return
  const getEncodingVariants = (text: string): string[] => [text, attempt(() => decodeURIComponent(text)) ?? text]
  if (password !== user) for (const variant of getEncodingVariants(password)) registerSecret(name, variant)
  if (!password && /^http/.test(scheme) && RANDOM_TOKEN_PATTERN.test(user)) registerSecret(name, user)
  for (const [, field = '', text = ''] of url.matchAll(/[?&;]([\w-]+)=([^&#;]+)/g)) {
    for (const variant of getEncodingVariants(text)) registerIfLikelySecret(field, variant)
  }
}

/** Handles the arguments `--token KEY`, `--token=KEY`, `TOKEN=KEY`, `Authorization: Bearer KEY`, and URLs. */
export function registerArgumentSecrets(argument: string, previousArgument = ''): void {
  if (argument.includes('${')) return
  const [, name, value = ''] = /^-*([\w-]+)(?:=|: ?(?!\/\/))(.*)/s.exec(argument) ?? []
  if (name) registerIfLikelySecret(name, value)
  registerUrlSecrets('PASSWORD', argument)
  if (previousArgument.startsWith('-') && !argument.startsWith('-'))
    registerIfLikelySecret(previousArgument.replace(/^-+/, ''), argument)
}

export const maskSecrets = (text: string): string =>
  secrets.reduce((maskedText, [secret, placeholder]) => maskedText.replaceAll(secret, placeholder), text)

/** Returns the registered secrets that occur in `text`, longest first. */
export const findSecretsInText = (text: string): string[] =>
  secrets.flatMap(([secret]) => (text.includes(secret) ? secret : []))

/** Returns the ranges of `text` that `maskSecrets` replaces. */
export function findConfiguredSpans(text: string): SecretSpan[] {
  const values = findSecretsInText(text)
  if (values.length === 0) return []
  return [...text.matchAll(new RegExp(values.map(RegExp.escape).join('|'), 'g'))].map(({ 0: value, index }) => ({
    start: index,
    end: index + value.length,
    placeholder: maskSecrets(value),
  }))
}

let secretDetector: ((text: string) => SecretSpan[]) | undefined

export function setSecretDetector(detector: typeof secretDetector): void {
  secretDetector = detector
}

/** Returns the ranges of the secrets that are not configured. It is empty until the first tool call. */
export const findDetectedSpans = (text: string): SecretSpan[] => secretDetector?.(text) ?? []

export function replaceSpans(text: string, spans: SecretSpan[]): string {
  const segments = spans.map(({ start, placeholder }, index) => text.slice(spans[index - 1]?.end, start) + placeholder)
  return segments.join('') + text.slice(spans.at(-1)?.end)
}

/** Masks configured and detected secrets. Text from the user or the model gets only `maskSecrets`. */
export function maskToolOutput(text: string): string {
  const maskedText = maskSecrets(text)
  return replaceSpans(maskedText, findDetectedSpans(maskedText))
}

export const getMaxSecretLength = (): number => secrets[0]?.[0].length ?? 0

/** Returns the length of the longest suffix of `text` that is a prefix of a secret. Streams buffer that suffix. */
export function getPartialSecretLength(text: string): number {
  for (let length = Math.min(text.length, getMaxSecretLength()); length > 0; length--) {
    const tail = text.slice(-length)
    if (secrets.some(([secret]) => secret.startsWith(tail))) return length
  }
  return 0
}

const escapeJsonString = (text: string): string => JSON.stringify(text).slice(1, -1)

/** A secret in tool call arguments is JSON-escaped twice. */
function jsonContainsSecret(json: string): boolean {
  const containsSecret = (secret: string): boolean => {
    const escapedSecret = escapeJsonString(secret)
    return json.includes(escapedSecret) || (escapedSecret !== secret && json.includes(escapeJsonString(escapedSecret)))
  }
  return secrets.some(([secret]) => containsSecret(secret))
}

/** Masks secrets in the strings of `json`, leaving numbers and syntax unchanged. */
export function maskJson(json: string): string {
  if (!jsonContainsSecret(json)) return json
  const maskString = (text: string, field?: string): string =>
    field === 'arguments' && isObject(tryParseJson(text)) ? maskJson(text) : maskSecrets(text)
  const value = JSON.parse(json)
  const maskedText = JSON.stringify(mapStrings(value, maskString, maskSecrets))
  return maskedText === JSON.stringify(value) ? json : maskedText
}

/** Encodes a secret and its placeholder in UTF-8 and UTF-16, as Latin-1 strings with one character per byte. */
function toByteStringPairs([secret, placeholder]: [string, string]): [string, string][] {
  // Without the final NUL byte, ASCII text in UTF-16 has the same byte sequence in both byte orders.
  const encodeUtf16 = (text: string): string => Buffer.from(text, 'utf16le').toString('latin1').replace(/\0$/, '')
  return [
    [Buffer.from(secret).toString('latin1'), placeholder],
    [encodeUtf16(secret), encodeUtf16(placeholder)],
  ]
}

function replaceBytes(bytes: Buffer, pairs: [from: string, to: string][]): Buffer {
  const matchingPairs = pairs.filter(([searchValue]) => bytes.includes(searchValue, 0, 'latin1'))
  if (matchingPairs.length === 0) return bytes
  const text = matchingPairs.reduce(
    (result, [searchValue, replacement]) => result.replaceAll(searchValue, () => replacement),
    bytes.toString('latin1'),
  )
  return Buffer.from(text, 'latin1')
}

export const maskBytes = (bytes: Buffer): Buffer => replaceBytes(bytes, secrets.flatMap(toByteStringPairs))

/** Yields candidate originals of `bytes`: secrets may share a placeholder, and the file may contain one literally. */
export function* generateUnmaskedCandidates(bytes: Buffer): Generator<Buffer> {
  const pairs = secrets
    .flatMap(toByteStringPairs)
    .map(([secret, placeholder]): [string, string] => [placeholder, secret])
  yield bytes
  yield replaceBytes(bytes, pairs)
  for (const pair of pairs) yield replaceBytes(bytes, [pair])
}
