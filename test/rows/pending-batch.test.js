// Tests the split of requests at a vendor's batch limits.
import '../support/commonjs-globals.js'
import assert from 'node:assert/strict'
import { readdirSync } from 'node:fs'
import test from 'node:test'
import * as fc from 'fast-check'
import { createFixture } from '../support/fixture.js'

test('a batch stays within the request and byte limits, and its spool has every request', async (t) => {
  const fixture = await createFixture(t)
  // The state directory is resolved on import.
  process.env.XDG_STATE_HOME = `${fixture.home}/.local/state`
  const { PendingBatch } = await import('../../src/rows/batch/pending-batch.ts')
  const { BatchClient } = await import('../../src/providers/batch-api/client.ts')
  const limits = fc.record({
    maxRequests: fc.integer({ min: 1, max: 9 }),
    maxBytes: fc.integer({ min: 900, max: 2000 }),
  })
  const texts = fc.array(fc.string({ unit: fc.constantFrom('a', '😀', '\n'), maxLength: 40 }), { minLength: 10 })
  const property = fc.property(limits, texts, async (batchLimits, contents) => {
    using batch = new PendingBatch(new BatchClient({ api: 'anthropic', quirks: { batch: batchLimits } }))
    const rejectedIndex = contents.findIndex((content) => !batch.tryAdd(['key'], { content }, Number.POSITIVE_INFINITY))
    const body = `{"requests":[${Buffer.concat(await Array.fromAsync(batch.data.read()))}]}`
    assert.ok(rejectedIndex > 0 && rejectedIndex <= batchLimits.maxRequests)
    assert.ok(Buffer.byteLength(body) <= batchLimits.maxBytes)
    assert.deepEqual(
      JSON.parse(body).requests.map(({ params }) => params.content),
      contents.slice(0, rejectedIndex),
    )
  })
  await fc.assert(property, { seed: 1, numRuns: 100 })
  assert.deepEqual(readdirSync(fixture.state), [])
})
