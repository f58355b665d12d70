// Splits text into grapheme clusters.

const ASCII = /^[ -~]*$/

let segmenter: Intl.Segmenter | undefined

function segmentText(text: string): Iterable<string> {
  if (ASCII.test(text)) return text
  segmenter ??= new Intl.Segmenter()
  return Iterator.from(segmenter.segment(text)).map(({ segment }) => segment)
}

/** Calls `onChunk` with each grapheme before yielding it, so that a caller can meter the work. */
export function* graphemes(text: string, onChunk?: (chunk: string) => void): Generator<string> {
  for (const grapheme of segmentText(text)) {
    onChunk?.(grapheme)
    yield grapheme
  }
}
