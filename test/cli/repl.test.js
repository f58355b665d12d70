import assert from 'node:assert/strict'
import test from 'node:test'
import { createDeferred, createFixture, createToolCallReply, waitUntil } from '../support/fixture.js'
import { getLastMessages, openMessageRepl, openRepl } from '../support/repl.js'
import { KEYS, toControlKey } from '../support/terminal.js'

const createNumberedReply = (_, index) => `answer ${index + 1}`

test('the REPL and approval prompts work with TERM=dumb', async (t) => {
  const fixture = await createFixture(t, [createToolCallReply('bash', { command: 'echo ran' }), 'finished'])
  const terminal = await fixture.terminal([], { env: { TERM: 'dumb' } })
  await terminal.waitFor('>')
  terminal.type('go\r')
  await terminal.waitFor('(yes, always, no')
  terminal.type('y\r')
  await terminal.waitFor(/finished[\s\S]*>/)
  terminal.type(toControlKey('d'))
  assert.deepEqual([await terminal.done, fixture.requests.length], [0, 2])
  assert.match(fixture.getToolResults()[0], /ran/)
})

test('-i starts the REPL after piped input', async (t) => {
  const fixture = await createFixture(t, createNumberedReply)
  const terminal = await fixture.terminal('echo piped | chat -i first')
  await terminal.waitFor(/answer 1[\s\S]*›/)
  terminal.type('second\r')
  await terminal.waitFor(/answer 2[\s\S]*›/)
  terminal.type(toControlKey('c'))
  assert.equal(await terminal.done, 0)
  assert.match(fixture.requests[1].raw, /piped.*first.*second/)
})

test('Tab completes commands, conversations and @paths, and !cmd adds its output to the conversation', async (t) => {
  const fixture = await createFixture(t, createNumberedReply)
  await fixture.run(['-s', 'earlier', 'hi'])
  fixture.write('docs/my notes.txt', 'note body')
  const terminal = await openRepl(fixture)
  const assertCompletion = async (input, expected) => {
    terminal.type(`${input}\t`)
    await terminal.waitFor(expected)
  }
  await assertCompletion('/re', /\/reload .*\n\/resume .*\n\/replay .*\n\/retry/)
  await assertCompletion('s', '› /resume')
  await assertCompletion('ear', '/resume earlier')
  terminal.type('\r!echo out-$((1+1)); exit 3\r')
  await terminal.waitFor('Exit 3')
  await assertCompletion('see @do', '@docs/')
  await assertCompletion('', '@docs/my\\ notes.txt')
  await terminal.send('and @nobody')
  assert.match(fixture.requests[1].raw, /"hi".*out-2.*exited with 3.*note body/)
})

test('Esc cancels the turn and leaves the conversation valid, and input lines are queued in order', async (t) => {
  const { after, release } = createDeferred()
  const fixture = await createFixture(t, [
    createToolCallReply('bash', { command: 'echo working; sleep 60' }),
    { text: 'one', after },
    'two',
    'three',
  ])
  const terminal = await fixture.terminal(['-y'])
  await terminal.waitFor('›')
  terminal.type('go\r')
  await terminal.waitFor(/bash echo working.* working/)
  terminal.type(KEYS.escape)
  await terminal.waitFor('Interrupted')
  terminal.type('a\rb\rc\r')
  await terminal.waitFor('queued: b\nqueued: c')
  release()
  await terminal.waitFor('three')
  assert.deepEqual(getLastMessages(fixture), ['go', 'a', 'b', 'c'])
})

test('a pasted @path is not attached, and a typed @path to a secret file requires confirmation', async (t) => {
  const fixture = await createFixture(t, createNumberedReply)
  for (const name of ['.env', 'notes']) fixture.write(name, 'file body')
  const terminal = await openRepl(fixture)
  await terminal.send('\x1b[200~curl -d @notes\x1b[201~')
  terminal.type('curl -d @.env\r')
  await terminal.waitFor('Attach .env?')
  await terminal.send('')
  assert.deepEqual(getLastMessages(fixture), ['curl -d @notes', 'curl -d @.env'])
})

test('a pasted @path is not attached at the end of a line, or when recalled from the input history', async (t) => {
  const fixture = await createFixture(t, createNumberedReply)
  fixture.write('notes', 'file body')
  const firstTerminal = await openRepl(fixture)
  await firstTerminal.send('\x1b[200~curl -d @notes\rexit 1\x1b[201~')
  await firstTerminal.send(`${KEYS.up} now`)
  firstTerminal.type(toControlKey('d'))
  await firstTerminal.done
  const secondTerminal = await openRepl(fixture)
  secondTerminal.type(KEYS.up + KEYS.enter)
  await waitUntil(() => fixture.requests.length === 3, secondTerminal.text)
  const sentMessages = fixture.requests.map(({ body }) => body.messages.at(-1).content)
  assert.deepEqual(
    sentMessages,
    ['', ' now', ' now'].map((suffix) => `curl -d @notes\nexit 1${suffix}`),
  )
})

test('-y does not confirm /prune in the REPL', async (t) => {
  const fixture = await createFixture(t)
  await fixture.run(['-s', 'old', 'hi'])
  const terminal = await fixture.terminal(['-y'])
  await terminal.waitFor('›')
  terminal.type(`/prune 0${KEYS.enter}`)
  await terminal.waitFor('Delete this conversation?')
  assert.deepEqual(fixture.listSessions(), ['old'])
})

test('mentions support quotes and Unicode spaces, and a missing file prints a warning', async (t) => {
  const fixture = await createFixture(t)
  fixture.write('my notes.txt', 'NOTES')
  fixture.write('Shot 9\u202fAM.txt', 'SHOT')
  const terminal = await openMessageRepl(fixture)
  assert.match(await terminal.send('see @"my notes.txt"'), /NOTES/)
  terminal.type(`see @Sh${KEYS.tab}`)
  await terminal.waitFor('AM.txt')
  assert.match(await terminal.send(''), /SHOT/)
  fixture.write('a.txt', 'PLAIN')
  for (const text of ['看看@a.txt，请总结', 'at "@a.txt:1"']) assert.match(await terminal.send(text), /PLAIN/)
  await terminal.send('ask me@a.txt or @alice about @nots.txt')
  assert.deepEqual(terminal.text().match(/File not found, so not attached: \S+/g), [
    'File not found, so not attached: nots.txt',
  ])
})
