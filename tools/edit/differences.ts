// Classifies the differences between visually similar texts. Used only to explain a mismatch, never to apply an edit.

interface DifferenceKind {
  /** Maps texts that differ only by this kind of difference to the same string. */
  normalize(text: string): string
  describe(fileText: string, oldText: string): string
}

const formatCodePoint = (character: string): string =>
  `U+${character.charCodeAt(0).toString(16).toUpperCase().padStart(4, '0')}`

/** `pattern` matches the characters that are visually confusable with `replacement`. */
function createConfusableDifference(name: string, pattern: RegExp, replacement: string): DifferenceKind {
  return {
    normalize: (text) => text.replace(pattern, replacement),
    describe(fileText, oldText) {
      const [fileMatches, oldMatches] = [fileText, oldText].map((text): string[] => text.match(pattern) ?? [])
      const oldCharacter = oldMatches?.find((character) => !fileText.includes(character))
      const fileCharacter =
        fileMatches?.find((character) => !oldText.includes(character)) ?? (oldCharacter ? undefined : fileMatches?.[0])
      return `${name} (${formatCodePoint(fileCharacter ?? oldCharacter ?? oldMatches?.[0] ?? replacement)}) in ${fileCharacter ? 'the file' : '`old`'}`
    },
  }
}

function createWhitespaceDifference(name: string, pattern: RegExp, replacement: string): DifferenceKind {
  return {
    normalize: (text) => text.replace(pattern, replacement),
    describe(fileText, oldText) {
      if (fileText.includes('\t') === oldText.includes('\t')) return name
      return `${name} (${fileText.includes('\t') ? 'the file has tabs' : '`old` has tabs'}, not spaces)`
    },
  }
}

const createDifference = (name: string, normalize: DifferenceKind['normalize']): DifferenceKind => ({
  normalize,
  describe: () => name,
})

/** Normalizes in chunks, because a long run of combining marks takes quadratic time. */
const normalizeToNfd = (text: string): string => text.replace(/\P{ASCII}{1,100}/gu, (chunk) => chunk.normalize('NFD'))

/** Listed in normalization order, from the most specific to the most general. */
const INTRALINE_DIFFERENCES: DifferenceKind[] = [
  createConfusableDifference('an invisible character', /[\u00ad\u200b-\u200f\u2060\ufeff]|\ufe0f/g, ''),
  createConfusableDifference('a no-break space', /[\u00a0\u2007\u202f]/g, ' '),
  createConfusableDifference('an unusual space', /[\u2000-\u2006\u2008-\u200a\u205f\u3000]/g, ' '),
  createConfusableDifference('a curly quote', /[\u2018\u2019\u02bc]/g, "'"),
  createConfusableDifference('a curly quote', /[\u201c\u201d]/g, '"'),
  createConfusableDifference('a typographic dash', /[\u2010-\u2015\u2212]/g, '-'),
  createConfusableDifference('an ellipsis', /\u2026/g, '...'),
  createDifference('how accents are stored (Unicode NFC or NFD)', normalizeToNfd),
  createDifference('single or double quotes', (text) => text.replaceAll("'", '"')),
  createDifference('letter case', (text) => text.toLowerCase()),
  createDifference('line endings (CR)', (text) => text.replaceAll('\r', '')),
  createDifference('trailing space', (text) => text.replace(/(?<![ \t])[ \t]+$/gm, '')),
  createWhitespaceDifference('indentation', /^[ \t]+/gm, ''),
  createWhitespaceDifference('spacing', /[ \t]+/g, ''),
]
const DIFFERENCES: DifferenceKind[] = [
  ...INTRALINE_DIFFERENCES,
  createDifference('blank lines', (text) => text.replace(/\n\n+/g, '\n').replace(/^\n|\n$/g, '')),
  createDifference('line breaks', (text) => text.replace(/\s+/g, '')),
]

const normalizeText = (text: string, differences: DifferenceKind[]): string =>
  differences.reduce((normalizedText, difference) => difference.normalize(normalizedText), text)

/** Splits `text` into lines, with `INTRALINE_DIFFERENCES` normalized and whitespace removed. */
export function normalizeLines(text: string): string[] {
  return normalizeText(text, INTRALINE_DIFFERENCES)
    .replace(/[^\S\n]+/g, '')
    .split('\n')
}

/** Describes a minimal set of differences that prevent `oldText` from matching in `fileText`. */
export function describeDifferences(fileText: string, oldText: string): string[] {
  let requiredDifferences = DIFFERENCES
  for (const difference of DIFFERENCES.toReversed()) {
    const otherDifferences = requiredDifferences.filter((candidate) => candidate !== difference)
    if (normalizeText(fileText, otherDifferences).includes(normalizeText(oldText, otherDifferences)))
      requiredDifferences = otherDifferences
  }
  return requiredDifferences.map((difference) => difference.describe(fileText, oldText))
}
