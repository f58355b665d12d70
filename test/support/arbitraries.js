import * as fc from 'fast-check'

export const chunkSizesArbitrary = fc.array(fc.integer({ min: 1, max: 60 }), { minLength: 1 })

export function splitIntoChunks(input, chunkSizes) {
  const chunks = []
  for (let offset = 0; offset < input.length; offset += chunks.at(-1).length)
    chunks.push(input.slice(offset, offset + chunkSizes[chunks.length % chunkSizes.length]))
  return chunks
}
