import assert from 'node:assert/strict'
import test from 'node:test'
import { createFixture, createHttpErrorReply, createToolCallReply, PROTOCOLS } from '../support/fixture.js'
import { getUserMessages } from '../support/messages.js'

const isSummaryRequest = ({ raw }) => raw.includes('<transcript>')

for (const api of PROTOCOLS) {
  test(`${api}: a long turn is compacted before the context window is full, and /fork restores it`, async (t) => {
    let roundCount = 0
    const script = (request) =>
      isSummaryRequest(request)
        ? 'THE SUMMARY'
        : ++roundCount < 12
          ? { reasoning: 'hm', ...createToolCallReply('read', { path: 'a' }) }
          : 'done'
    const fixture = await createFixture(t, script)
    fixture.configure('config.yaml', {
      profiles: { p: { api, baseURL: fixture.provider.url, model: 'm', contextWindow: 6000 } },
    })
    fixture.write('a', 'some text\n'.repeat(250))
    const run = await fixture.run(['-m', 'p', 'the goal'])
    assert.equal(run.stdout, 'done\n', run.stderr)
    assert.ok(fixture.requests.every(({ raw }) => raw.length < 6000 * 4.5))
    assert.match((await fixture.run(['/state'])).stdout, /THE SUMMARY[\s\S]*some text/)
    await fixture.run(['/fork', /fork (@\d+)/.exec(run.stderr)[1]])
    assert.doesNotMatch((await fixture.run(['/state'])).stdout, /THE SUMMARY/)
  })
}

test('a context overflow compacts a history that exceeds one request', async (t) => {
  const fixture = await createFixture(t)
  for (let turnIndex = 0; turnIndex < 6; turnIndex++)
    await fixture.run(['-s', 'a', `fact-${turnIndex} ${'filler '.repeat(1000)}`])
  const overflowError = createHttpErrorReply(400, { message: 'prompt is too long' })
  const summarizeFacts = ({ raw }) => [...new Set(raw.match(/fact-\d/g))].join(' ')
  fixture.provider.script = (request) =>
    request.raw.length > 20_000 ? overflowError : isSummaryRequest(request) ? summarizeFacts(request) : 'ok'
  const run = await fixture.run(['-c', 'last question'])
  assert.equal(run.stdout, 'ok\n', run.stderr)
  assert.equal(summarizeFacts(fixture.requests.at(-1)), 'fact-0 fact-1 fact-2 fact-3 fact-4 fact-5')
  assert.equal(getUserMessages(fixture).at(-1), 'last question')
})

test('/compact forwards its focus argument, and a failed summary leaves the state unchanged', async (t) => {
  const fixture = await createFixture(t, ['ok', { text: 'half', finish: 'length' }, 'short'])
  await fixture.run(['word '.repeat(500)])
  const stateBefore = (await fixture.run(['/state'])).stdout
  assert.equal((await fixture.run(['/compact'])).code, 4)
  assert.equal((await fixture.run(['/state'])).stdout, stateBefore)
  assert.match((await fixture.run(['/compact', 'the', 'tests'])).stderr, /Compacted/)
  assert.match(fixture.requests.at(-1).raw, /Goal, Decisions, Files, Open work.*Focus on: the tests/)
})

test('/retry after compaction resends the original user message', async (t) => {
  const fixture = await createFixture(t, ['word '.repeat(500), 'summary', 'again'])
  await fixture.run(['the question'])
  await fixture.run(['/compact'])
  await fixture.run(['/retry'])
  assert.deepEqual(getUserMessages(fixture), ['the question'])
})
