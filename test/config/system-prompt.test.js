import assert from 'node:assert/strict'
import test from 'node:test'
import { createFixture } from '../support/fixture.js'

test('a date change is appended once to the next user message, and the system prompt is unchanged', async (t) => {
  const fixture = await createFixture(t)
  await fixture.run(['one'], { env: { TZ: 'Etc/GMT+12' } })
  for (const word of ['two', 'three']) await fixture.run(['-c', word], { env: { TZ: 'Etc/GMT-14' } })
  const [systemPrompt, ...otherMessages] = fixture.requests[2].body.messages.map(({ content }) => content)
  assert.equal(systemPrompt, fixture.requests[0].body.messages[0].content)
  assert.match(otherMessages.join('|'), /^one\|ok\|two\n\n\(Today is \d{4}-\d\d-\d\d\.\)\|ok\|three$/)
})

test('file editing instructions are sent only with editing tools, and the first request is under 6 KB', async (t) => {
  const fixture = await createFixture(t)
  await fixture.run(['hi'])
  await fixture.run(['-c', '-y', 'hi'])
  await (await fixture.terminal(['hi'])).done
  assert.deepEqual(
    fixture.requests.map(({ raw }) => raw.includes("user's own changes")),
    [false, true, true],
  )
  assert.ok(Buffer.byteLength(fixture.requests[2].raw) < 6000, `${fixture.requests[2].raw.length} bytes`)
})
