// Steering: user input submitted during a turn.

import assert from 'node:assert/strict'
import { existsSync } from 'node:fs'
import { join } from 'node:path'
import test from 'node:test'
import { createDeferred, createFixture, createToolCallReply, PROTOCOLS, waitUntil } from '../support/fixture.js'
import { KEYS, toControlKey } from '../support/terminal.js'

const createWriteReply = (path) => createToolCallReply('write', { path, content: 'x\n' })
const createBashReply = (command) => createToolCallReply('bash', { command })
const fileExists = (fixture, path) => existsSync(join(fixture.cwd, path))
const getLastMessageText = (fixture) => fixture.requests.at(-1).body.messages.at(-1).content

test('input submitted during a turn is added to the next request, and unstarted calls are skipped', async (t) => {
  const calls = [
    createBashReply('touch began; until test -e go; do sleep 0.02; done'),
    createWriteReply('second'),
  ].flatMap((reply) => reply.calls)
  const fixture = await createFixture(t, [{ calls }, 'steered', 'later'])
  fixture.write('notes.txt', 'the notes')
  const terminal = await fixture.terminal(['-y', '-i', 'start'])
  await waitUntil(() => fileExists(fixture, 'began'))
  terminal.type(`afterwards${toControlKey('q')}use @notes.txt instead${KEYS.enter}/usage${KEYS.enter}`)
  await terminal.waitFor(/› \/usage\nLast turn.*steering: use @notes.txt instead\nqueued: afterwards/is)
  fixture.write('go', '')
  await terminal.waitFor('later')
  const [firstResult, secondResult, steeringMessage] = fixture.requests[1].body.messages
    .slice(-3)
    .map(({ content }) => content)
  assert.match(firstResult, /Exit status 0/)
  assert.match(secondResult, /new message before this call began/)
  assert.match(steeringMessage, /the notes.*use @notes.txt instead/s)
  assert.deepEqual([fileExists(fixture, 'second'), getLastMessageText(fixture)], [false, 'afterwards'])
})

for (const api of PROTOCOLS) {
  test(`${api}: a streaming call displays its name and size, and steering cancels its approval prompt`, async (t) => {
    const slowReply = {
      text: 'Writing it.',
      ...createToolCallReply('write', { path: 'a', content: 'x'.repeat(3000) }),
      pieces: 30,
      pause: 15,
    }
    const fixture = await createFixture(t, [slowReply, 'as you wish'], { CHAT_API: api })
    const terminal = await fixture.terminal(['-i', 'start'])
    await terminal.waitFor(/Writing it\.\n.*calling write, [\d.]+ \w+/)
    terminal.type('stop')
    await terminal.waitFor('A prompt is pending')
    terminal.type(KEYS.enter)
    await terminal.waitFor('as you wish')
    assert.doesNotMatch(terminal.raw, /Allow this/)
    assert.ok(!fileExists(fixture, 'a') && fixture.requests[1].raw.includes('stop') && !fixture.requests[1].fault)
  })
}

for (const api of PROTOCOLS) {
  test(`${api}: /retry resends steering messages, also with another protocol, and /undo removes them`, async (t) => {
    const { after, release } = createDeferred()
    const fixture = await createFixture(t, [{ ...createWriteReply('a'), after }, 'steered', 'again'], { CHAT_API: api })
    const terminal = await fixture.terminal(['-y', '-i', 'start'])
    await waitUntil(() => fixture.requests.length === 1)
    terminal.type(`leave a alone${KEYS.enter}`)
    await terminal.waitFor('steering: leave a alone')
    release()
    await terminal.waitFor('steered')
    terminal.type(`/exit${KEYS.enter}`)
    await terminal.done
    for (const CHAT_API of [api, api === 'chat' ? 'responses' : 'chat']) {
      assert.equal((await fixture.run(['/retry'], { env: { CHAT_API } })).stdout, 'again\n')
      const { messages, input } = fixture.requests.at(-1).body
      const sentMessages = (messages ?? input).filter(({ role }) => role !== 'system')
      assert.deepEqual(JSON.stringify(sentMessages).match(/start|leave a alone|steered|again|write/g), [
        'start',
        'leave a alone',
      ])
    }
    await fixture.shell("chat /state | sed 's/leave a/leave b/' | chat /state - && chat /retry")
    assert.deepEqual(fixture.requests.at(-1).raw.match(/leave . alone/g), ['leave b alone'])
    await fixture.run(['/undo'])
    assert.doesNotMatch((await fixture.run(['/state'])).stdout, /leave . alone/)
  })
}

test("steering skips a subagent's calls, and input after the last request starts the next turn", async (t) => {
  const [subagentResolvers, answerResolvers] = [createDeferred(), createDeferred()]
  const fixture = await createFixture(t, [
    createToolCallReply('subagent', { prompt: 'do' }),
    { ...createWriteReply('a'), after: subagentResolvers.after },
    { text: 'stopped', after: answerResolvers.after },
    'next turn',
  ])
  const terminal = await fixture.terminal(['-y', '-i', 'start'])
  for (const [index, { release }] of [subagentResolvers, answerResolvers].entries()) {
    await waitUntil(() => fixture.requests.length === index + 2)
    terminal.type(`/etc ${index}${KEYS.enter}`)
    await terminal.waitFor(`steering: /etc ${index}`)
    release()
  }
  await terminal.waitFor('next turn')
  assert.equal(fixture.requests[2].body.messages.at(-1).content, '/etc 0')
  assert.deepEqual([fileExists(fixture, 'a'), getLastMessageText(fixture)], [false, '/etc 1'])
})
