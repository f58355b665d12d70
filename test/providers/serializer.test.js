import assert from 'node:assert/strict'
import test from 'node:test'
import * as fc from 'fast-check'
import { RequestSerializer } from '../../src/providers/serializer.ts'

fc.configureGlobal({ seed: 2027, numRuns: 100 })

const text = fc.string({ unit: 'grapheme' })

test('the serializer output always equals JSON.stringify', async () => {
  const fields = fc.dictionary(fc.constantFrom('a', 'b'), fc.option(text, { nil: undefined }), {
    noNullPrototype: true,
  })
  const step = fc.record({
    keep: fc.nat(6),
    added: fc.array(fc.record({ text })),
    before: fc.oneof(fc.constant({}), fields),
    after: fields,
  })
  await fc.assert(
    fc.property(fc.array(step), (steps) => {
      const serializer = new RequestSerializer()
      let items = []
      for (const { keep, added, before, after } of steps) {
        items = [...(keep < 3 ? items.slice(0, keep) : items), ...added]
        const body = { ...before, list: items, ...after }
        assert.equal(String(serializer.serialize(body, 'list')), JSON.stringify(body))
      }
    }),
  )
})
