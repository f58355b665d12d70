import assert from 'node:assert/strict'
import test from 'node:test'
import * as fc from 'fast-check'
import { matchesFile } from '../../src/acp/session/buffers.ts'

const encoders = [
  (text) => Buffer.from(text),
  (text) => Buffer.from(`\ufeff${text.replaceAll('\n', '\r\n')}`),
  (text) => Buffer.from(`\ufeff${text}`, 'utf16le'),
  (text) => Buffer.from(`\ufeff${text}`, 'utf16le').swap16(),
  (text) => Buffer.from(text, 'latin1'),
]

test('a buffer matches its file in any encoding, until a character is inserted', () => {
  const textArbitrary = fc.string({ unit: fc.constantFrom('a', ' ', '\n', 'é') })
  const property = fc.property(textArbitrary, fc.constantFrom(...encoders), fc.nat(), (text, encode, index) => {
    assert.ok(matchesFile(text, encode(text)))
    assert.ok(!matchesFile([...text].toSpliced(index % (text.length + 1), 0, 'x').join(''), encode(text)))
  })
  fc.assert(property, { seed: 1, numRuns: 500 })
})
