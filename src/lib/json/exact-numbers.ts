// Preserves JSON numbers that JavaScript would round, such as 1234567890123456789, as prefixed strings.

const NUMBER_PREFIX = '\uE000number:'
const PREFIXED_NUMBER = /"\uE000number:(-?\d[\d.eE+-]*)"/g
/** An escape sequence, a quote or a number. */
const TOKEN = /\\.|"|-?\d+(?:\.\d+)?(?:[eE][-+]?\d+)?/g
const LONG_NUMBER = /\d[\d.]{15}|\d[eE][-+]?\d{3}/
/** Some languages serialize 0.1 as 0.10000000000000001. Both denote the same double. */
const MAX_DOUBLE_DIGITS = 17

const getSignificantDigits = (literal: string): string => /[1-9](\d*[1-9])?/.exec(getMantissaDigits(literal))?.[0] ?? ''
const getMantissaDigits = (literal: string): string => literal.replace(/[eE].*/, '').replace(/\D/g, '')

/** Whether parsing and reserializing the decimal `literal` changes its value. */
export function isRounded(literal: string): boolean {
  if (!LONG_NUMBER.test(literal)) return false
  const number = Number(literal)
  const digits = getSignificantDigits(literal)
  const fitsDoubleFraction = Math.abs(number) < 1 && number !== 0 && digits.length <= MAX_DOUBLE_DIGITS
  return !fitsDoubleFraction && digits !== getSignificantDigits(String(number))
}

/** Yields each number token in `json` with its offset. */
function* iterateNumberTokens(json: string): Generator<{ token: string; index: number }> {
  let isInString = false
  for (const { 0: token, index } of json.matchAll(TOKEN)) {
    if (token === '"') isInString = !isInString
    else if (!isInString) yield { token, index }
  }
}

/** Returns the first number that parsing would round, or the first unsafe integer, which may be rounded already. */
export function findRoundedNumber(json: string): string | undefined {
  if (!LONG_NUMBER.test(json)) return undefined
  for (const { token } of iterateNumberTokens(json)) {
    if (isRounded(token) || (/^-?\d+$/.test(token) && !Number.isSafeInteger(Number(token)))) return token
  }
  return undefined
}

/** Quotes each number that parsing would round. With `isMarked`, `stringifyExact` restores it as a number. */
export function quoteLongNumbers(json: string, { isMarked = false } = {}): string {
  if (!LONG_NUMBER.test(json)) return json
  const prefix = isMarked ? NUMBER_PREFIX : ''
  let result = ''
  let copiedLength = 0
  for (const { token, index } of iterateNumberTokens(json)) {
    if (!isRounded(token)) continue
    result += `${json.slice(copiedLength, index)}"${prefix}${token}"`
    copiedLength = index + token.length
  }
  return result + json.slice(copiedLength)
}

export const parseExact = (json: string): unknown => JSON.parse(quoteLongNumbers(json, { isMarked: true }))

/** Serializes `value`, and restores prefixed strings to their original number literals. */
export const stringifyExact = (value: unknown): string => JSON.stringify(value).replace(PREFIXED_NUMBER, '$1')
