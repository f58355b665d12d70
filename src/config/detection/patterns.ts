// Finds credentials by their syntax: token formats, URLs, authorization headers and assignments of random values.
import { attempt } from '../../lib/errors.ts'
import { isSecretName } from '../secrets.ts'
import { hasFiller, isDummyValue, isPlainWords, isRandom } from './heuristics.ts'
import { TOKEN_FORMATS } from './token-formats.ts'

/** The range of a secret in a text. `name` is the label of its placeholder. */
export interface Finding {
  start: number
  end: number
  name: string
}

const MIN_PASSWORD_LENGTH = 6
const MIN_PARAMETER_LENGTH = 8

const TOKEN_SOURCE = Object.values(TOKEN_FORMATS)
  .map(({ source }) => source)
  .join('|')
const TOKEN_PATTERN = new RegExp(TOKEN_SOURCE, 'g')
const STICKY_FORMATS = Object.entries(TOKEN_FORMATS).map(
  ([name, { source }]) => [name, new RegExp(source, 'y')] as const,
)
/** A token may follow an escape sequence that ends in a letter or digit, such as `\n`, `%3D` or an ANSI color. */
const TOKEN_BOUNDARY_PATTERN = /(?:^|[^A-Za-z\d]|\\[nrt]|%[\dA-F]{2}|\[[\d;]*[mK])$/
const USERINFO_PATTERN = /:\/\/([^\s/:"'`<>?#]{0,256})(?::([^\s/"`<>]{1,512}))?@(?=[\w[])/dg
const PARAMETER_PATTERN = /[?&](?:amp;)?([\w.-]{3,40})=([\w.~%+/=-]{8,2000})/dg
const PARAMETER_NAME_PATTERN = /^(sig|auth|jwt|pass|pwd)$|signature$/i
const CURSOR_NAME_PATTERN = /page|next|continu|cursor|sync/i
const AUTHORIZATION_PATTERN = /authorization["']?[:=] ?["']?(?:bearer|basic|token) ([\w.~+/-]{16,4000}={0,2})/dgi
/** Matches from the end of the name, because a literal prefix makes the search several times faster. */
const ASSIGNMENT_PATTERN =
  /(?:KEY|TOKEN|SECRET|PASSWORD|_authToken|_password|secret_access_key) ?= ?["']?([\w+/.~-]{16,512}={0,2})(?![\w(])/dg
const ASSIGNED_NAME_PATTERN = /\w{0,60}$/

const decodeComponent = (text: string): string => attempt(() => decodeURIComponent(text)) ?? text

function createFinding(match: RegExpExecArray, group: number, name: string): Finding {
  const [start = 0, end = 0] = match.indices?.[group] ?? []
  return { start, end, name }
}

function matchesAt(stickyPattern: RegExp, text: string, index: number): boolean {
  stickyPattern.lastIndex = index
  return stickyPattern.test(text)
}

function* findTokens(text: string): Generator<Finding> {
  for (const { 0: token, index } of text.matchAll(TOKEN_PATTERN)) {
    if (!TOKEN_BOUNDARY_PATTERN.test(text.slice(Math.max(0, index - 12), index))) continue
    if (hasFiller(token) || token.endsWith('EXAMPLE') || /^[a-z]+([_-][a-z]{1,15})+$/.test(token)) continue
    const [name = 'TOKEN'] = STICKY_FORMATS.find(([, pattern]) => matchesAt(pattern, text, index)) ?? []
    yield { start: index, end: index + token.length, name }
  }
}

function* findUrlCredentials(text: string): Generator<Finding> {
  for (const match of text.matchAll(USERINFO_PATTERN)) {
    const [, user = '', password = ''] = match
    // A host and port, followed by an email address in the next field of a row.
    if (/^\d{2,5}[,;|]/.test(password)) continue
    if (password.length >= MIN_PASSWORD_LENGTH && password !== user && !isDummyValue(decodeComponent(password)))
      yield createFinding(match, 2, 'URL_PASSWORD')
    if (isRandom(user) && !isDummyValue(user)) yield createFinding(match, 1, 'URL_TOKEN')
  }
  for (const match of text.matchAll(PARAMETER_PATTERN)) {
    const [, name = '', encodedValue = ''] = match
    if (!(isSecretName(name) || PARAMETER_NAME_PATTERN.test(name)) || CURSOR_NAME_PATTERN.test(name)) continue
    const value = decodeComponent(encodedValue)
    const isCredential = /^key$/i.test(name) ? isRandom(value) : !isPlainWords(value)
    if (isCredential && value.length >= MIN_PARAMETER_LENGTH && !isDummyValue(value))
      yield createFinding(match, 2, 'URL_TOKEN')
  }
}

function* findLabeledValues(text: string): Generator<Finding> {
  for (const match of text.matchAll(AUTHORIZATION_PATTERN)) {
    const [, value = ''] = match
    if (!isPlainWords(value) && !isDummyValue(value)) yield createFinding(match, 1, 'AUTHORIZATION')
  }
  for (const match of text.matchAll(ASSIGNMENT_PATTERN)) {
    const { 0: assignment, 1: value = '', index } = match
    if (!isRandom(value) || isDummyValue(value) || /EXAMPLE(KEY)?$/.test(value)) continue
    const nameEnd = index + assignment.search(/ ?=/)
    const [name = ''] = ASSIGNED_NAME_PATTERN.exec(text.slice(Math.max(0, nameEnd - 60), nameEnd)) ?? []
    if (!/PUBLI(C|SHABLE)|CACHE/.test(name)) yield createFinding(match, 1, name)
  }
}

export const findCredentials = (text: string): Finding[] => [
  ...findTokens(text),
  ...findUrlCredentials(text),
  ...findLabeledValues(text),
]
