// Computes the markers of list items as a browser numbers them.
import { type Element, getAttribute, getChildElements, getIntegerAttribute, hasAttribute } from './dom.ts'

const MAX_ROMAN_NUMERAL = 3999
const ROMAN_DIGITS = {
  M: 1000,
  CM: 900,
  D: 500,
  CD: 400,
  C: 100,
  XC: 90,
  L: 50,
  XL: 40,
  X: 10,
  IX: 9,
  V: 5,
  IV: 4,
  I: 1,
}
const LETTER_COUNT = 26

function toRomanNumeral(ordinal: number): string {
  const [symbol, value = 0] = Object.entries(ROMAN_DIGITS).find(([, digitValue]) => digitValue <= ordinal) ?? []
  return symbol ? symbol + toRomanNumeral(ordinal - value) : ''
}

const toLetters = (ordinal: number): string =>
  ordinal > 0
    ? toLetters(Math.floor((ordinal - 1) / LETTER_COUNT)) + String.fromCharCode(65 + ((ordinal - 1) % LETTER_COUNT))
    : ''

function formatOrdinal(ordinal: number, type = '1'): string {
  const isRoman = /^i$/i.test(type) && ordinal <= MAX_ROMAN_NUMERAL
  const text = (isRoman ? toRomanNumeral(ordinal) : /^a$/i.test(type) && toLetters(ordinal)) || String(ordinal)
  return type === type.toLowerCase() ? text.toLowerCase() : text
}

/** Returns a function that takes each visible item of `list`, in order, and returns its marker. */
export function createMarkerGenerator(list: Element): (item: Element) => string {
  if (list.tagName !== 'ol') return () => '- '
  const step = hasAttribute(list, 'reversed') ? -1 : 1
  let nextOrdinal = getIntegerAttribute(list, 'start') ?? (step < 0 ? getChildElements(list).length : 1)
  return (item) => {
    const ordinal = getIntegerAttribute(item, 'value') ?? nextOrdinal
    nextOrdinal = ordinal + step
    return `${formatOrdinal(ordinal, getAttribute(item, 'type') ?? getAttribute(list, 'type'))}. `
  }
}
