import assert from 'node:assert/strict'
import test from 'node:test'
import * as diff from 'diff'
import * as fc from 'fast-check'
import { extractCode } from '../../src/lib/text/code-reply.ts'
import { formatHunks } from '../../src/lib/text/hunks.ts'

fc.configureGlobal({ seed: 2027, numRuns: 100 })

test('code is extracted unchanged from a fence longer than any fence inside it', async () => {
  const lines = fc.array(fc.constantFrom('', 'x = 1', '```', '```sh', '  ```', '~~~', 'Some prose.'), { minLength: 1 })
  await fc.assert(
    fc.property(
      lines.filter((code) => code.some(Boolean)),
      (code) => extractCode(`\`\`\`\`md\n${code.join('\n')}\n\`\`\`\`\n`) === `${code.join('\n')}\n`,
    ),
  )
})

test('a diff transforms the old text into the new text, even if the minimal diff times out', async () => {
  const text = fc.string({ unit: fc.constantFrom('a', 'b', '\n', '\n', 'a\n'), maxLength: 20 })
  const property = fc.property(
    text,
    text,
    text,
    text,
    fc.boolean(),
    (prefix, removedText, addedText, suffix, isTimedOut) => {
      const [oldText, newText] = [prefix + removedText + suffix, prefix + addedText + suffix]
      const hunks = formatHunks(isTimedOut ? { structuredPatch: () => undefined } : diff, oldText, newText)
      assert.equal(diff.applyPatch(oldText, `--- a\n+++ b\n${hunks}`), newText)
    },
  )
  await fc.assert(property, { seed: 1, numRuns: 2000 })
})
