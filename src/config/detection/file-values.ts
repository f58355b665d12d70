// Extracts the secrets from the text of a secret file. It scans lines instead of parsing, so any format and any
// malformed version works.
import { basename } from 'node:path'
import { attempt } from '../../lib/errors.ts'
import { isNonSecretValue } from '../secrets.ts'
import { isDummyValue, isPlainWords, isRandom, isWeakPassword } from './heuristics.ts'
import type { KnownValue } from './known-values.ts'
import { findCredentials } from './patterns.ts'
import { findPrivateKeys } from './private-keys.ts'

const MIN_VALUE_LENGTH = 4
/** A shorter value is masked only after its name. */
const MIN_STANDALONE_LENGTH = 8
const MIN_STANDALONE_WORDS_LENGTH = 16

const SECRET_NAME_PATTERN = /(secret|token|passw(or)?d|passphrase|key|auth|salt|pepper|pwd|pass|[_.-]pw)(_?\d+)?$/i
/** Such a name may also denote a setting, as in `TOKEN_ISSUER`, so the value must resemble a password. */
const SECRET_KEYWORD_PATTERN = /secret|token(?!iz)|passw(or)?d|passphrase|credential|keys$/i
/** A relative path, a route or a host name. */
const LOCATION_PATTERN = /^(\/[a-z][a-z_/-]*|[\w./-]+\.(json|pem|key|p8|p12|crt|txt|ya?ml|com|org|net|io))$/
/** Matches a name in snake case. */
const METADATA_NAME_PATTERN =
  /public|publishable|(?:^|[_.-])(ur[il]|endpoint|host|file|path|dir|name|type|ttl|expir\w+|timeout|length|header|region|algorithm|user(name)?)$/i
/** `NAME=value`, `name: value` and `"name": "value"`. */
const ASSIGNMENT_PATTERN =
  /(?<![\w.-])([\w.-]{1,100})["']?[ \t]{0,40}(?:=>?|:(?!\/\/))[ \t]{0,40}(?:"((?:[^"\\]|\\.){0,4000})"|'([^'\n]{0,4000})'|(?=([^\s"'{[|>][^\r\n]{0,300})))/dg
const XML_ELEMENT_PATTERN = /<([\w.-]{1,100})>([^<\n]{1,4000})<\//dg
/** By file name. The groups are those of `ASSIGNMENT_PATTERN`, and an empty name represents a password. */
const FORMAT_PATTERNS: [fileName: RegExp, entry: RegExp][] = [
  [/netrc/, /\b(password)[ \t]+(\S+)/dg],
  [/pgpass/, /^(?:[^:\n]*:){4}()([^\r\n]+)/dgm],
  [/htpasswd|shadow/, /^[^:\n]*:()([^:\r\n]+)/dgm],
]
const PEM_BLOCK_PATTERN = /-----BEGIN [^-]{1,60}-----[^-]*/g

/** Whether `value` is unlikely to occur in unrelated text. */
const isDistinctive = (value: string): boolean =>
  value.length >= (isPlainWords(value) || /^\d+$/.test(value) ? MIN_STANDALONE_WORDS_LENGTH : MIN_STANDALONE_LENGTH)

const toSnakeCase = (name: string): string => name.replace(/(?<=[a-z])(?=[A-Z])/g, '_')

/** Whether `value` mixes letters with digits or symbols, or alternates case, and is not an address, a path or a version. */
const isPasswordLike = (value: string): boolean =>
  /^\S{8,200}$/.test(value) &&
  /[a-z]/i.test(value) &&
  /[\d!#$%&*]|[a-z][A-Z]{2,}[a-z]+[A-Z]/.test(value) &&
  !/\/|:v?\d|\.[a-z]{2,}(:\d+)?$|^[a-z]+(-[a-z]+)*-\d+[a-z]?$|^v?\d+[.-]\d+[.-]\d/.test(value)

/** Returns `value` and the forms that a program prints after parsing it. A diff separates lines, so each is a form. */
function listDecodedForms(value: string): string[] {
  const decodedForms = [attempt(() => decodeURIComponent(value)), attempt((): string => JSON.parse(`"${value}"`))]
  const lines = [value, ...decodedForms].flatMap((form) => form?.split(/\r?\n/) ?? [])
  return [...new Set(lines)].filter((line) => line.trim().length >= MIN_STANDALONE_LENGTH)
}

function isSecretAssignment(name: string, value: string, hasOnlySecrets: boolean): boolean {
  if (value.length < MIN_VALUE_LENGTH || value.includes('-----BEGIN') || /^\w+:\/\//.test(value)) return false
  if (METADATA_NAME_PATTERN.test(toSnakeCase(name)) || isNonSecretValue(name, value)) return false
  if (LOCATION_PATTERN.test(value) || (isDummyValue(value) && !isWeakPassword(value))) return false
  if (!SECRET_NAME_PATTERN.test(name))
    return (hasOnlySecrets || SECRET_KEYWORD_PATTERN.test(name)) && (isPasswordLike(value) || isRandom(value))
  // A sentence is a label in a translation file, unless the name has the form of an environment variable.
  return !/^\p{Lu}\S* \S/u.test(value) || /passphrase/i.test(name) || name === name.toUpperCase()
}

function* findAssignedValues(text: string, pattern: RegExp, hasOnlySecrets: boolean): Generator<KnownValue> {
  for (const match of text.matchAll(pattern)) {
    const name = match[1] || 'PASSWORD'
    const value = match[2] ?? match[3] ?? match[4]?.replace(/(^#\s|\s#).*/, '').trimEnd() ?? ''
    if (!isSecretAssignment(name, value, hasOnlySecrets)) continue
    if (isDistinctive(value) && !isDummyValue(value)) {
      for (const form of listDecodedForms(value)) yield { name, value: form }
    } else {
      const [valueStart] = match.indices?.slice(2).find(Boolean) ?? []
      yield { name, value, prefix: text.slice(match.index, valueStart) }
    }
  }
}

/** Returns the credentials that `text` contains by their syntax, so that they are also masked out of that context. */
export function extractCredentials(text: string): KnownValue[] {
  return [...findPrivateKeys(text), ...findCredentials(text)].flatMap(({ start, end, name }) =>
    listDecodedForms(text.slice(start, end)).flatMap((value) => (isDistinctive(value) ? { name, value } : [])),
  )
}

/** Returns the generated values under any name, or under none. */
function* findRandomValues(text: string): Generator<KnownValue> {
  for (const line of text.split('\n')) {
    const [, name = 'SECRET'] = /^\W{0,40}(?:export )?([\w.-]{1,100})["']? ?[=:](?!=|\s*$)/.exec(line) ?? []
    if (/public|publishable|(sha\d*|commit|revision|version|(?<!key_?)id)$/i.test(name)) continue
    for (const [word] of line.matchAll(/[\w+/-]{20,}(?:={1,2}(?![\w"']))?/g)) {
      if (!word.startsWith(name) && !word.startsWith('//') && isRandom(word) && !isDummyValue(word))
        yield { name, value: word }
    }
  }
}

const LAST_WORD_PATTERN = /(?<!\S)[^\s"'<=:]{8,200}=*(?=[ \t]{0,40}\r?$)/

/** Returns the passwords that end a line with no assignment, as in a YAML block or a plain list. */
function findUnnamedValues(text: string): KnownValue[] {
  const isSingleWord = /^\S+$/.test(text.trim())
  return text
    .split('\n')
    .flatMap((line) => (/: |=[^=\r]|^\s*#/.test(line) ? [] : (LAST_WORD_PATTERN.exec(line)?.[0] ?? [])))
    .filter((value) => (isSingleWord ? isDistinctive(value) : isPasswordLike(value)) && !isDummyValue(value))
    .map((value) => ({ name: 'SECRET', value }))
}

export function extractFileSecrets(path: string, text: string): KnownValue[] {
  if (text.includes('\0')) return []
  const fileName = basename(path)
  // A certificate bundle can be large, and the text between its blocks has no settings.
  if (/\.pem$/i.test(fileName) && text.includes('-----BEGIN')) return extractCredentials(text)
  const hasOnlySecrets = /(^|\/)\.?(secret|credential)s?\b|\.key$|token$/i.test(path)
  // Certificates are public, and `extractCredentials` finds the private keys.
  const settingsText = text.replace(PEM_BLOCK_PATTERN, '-----BEGIN ')
  const formatPatterns = FORMAT_PATTERNS.flatMap(([namePattern, pattern]) =>
    namePattern.test(fileName) ? pattern : [],
  )
  return [
    ...[ASSIGNMENT_PATTERN, XML_ELEMENT_PATTERN, ...formatPatterns].flatMap((pattern) => [
      ...findAssignedValues(settingsText, pattern, hasOnlySecrets),
    ]),
    ...extractCredentials(text),
    ...(hasOnlySecrets ? findUnnamedValues(settingsText) : []),
    // Terraform state consists mostly of generated identifiers.
    ...(/\.tfstate/.test(fileName) ? [] : findRandomValues(settingsText)),
  ]
}
