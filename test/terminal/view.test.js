import assert from 'node:assert/strict'
import test from 'node:test'
import { createDeferred, createFixture, createToolCallReply } from '../support/fixture.js'
import { openRepl } from '../support/repl.js'
import { toControlKey } from '../support/terminal.js'

const createNumberedReply = (_, index) => `answer ${index + 1}`

test('with stdout redirected, a status line is rendered on stderr and then erased', async (t) => {
  const { after, release } = createDeferred()
  const fixture = await createFixture(t, [{ text: '**done**', after }])
  const terminal = await fixture.terminal('chat hi > out')
  await terminal.waitFor(/[⠋-⠿] mock/)
  release()
  await terminal.done
  assert.equal(fixture.read('out'), '**done**\n')
  assert.match(terminal.text(), /^mock · 10 in[^\n]*$/)
})

test('reasoning is dimmed and collapses with Ctrl-T, and Ctrl-O and /logs show full output', async (t) => {
  const fixture = await createFixture(t, [
    { reasoning: 'first thought', ...createToolCallReply('read', { path: 'a' }) },
    'ok',
    { reasoning: 'second thought', text: 'ok' },
  ])
  fixture.write('a', 'file body')
  const terminal = await openRepl(fixture, { env: { PAGER: 'sed s/^/paged:/' } })
  await terminal.send('one')
  assert.ok(terminal.cell('first thought').isDim())
  assert.doesNotMatch(terminal.text(), /file body/)
  await terminal.send(`${toControlKey('o')}${toControlKey('t')}two`)
  assert.match(terminal.text(), /file body/)
  assert.doesNotMatch(terminal.text(), /second thought/)
  terminal.type('/logs\r')
  await terminal.waitFor('paged:second thought')
})

test('the terminal is restored after Ctrl-Z and after a signal', async (t) => {
  const fixture = await createFixture(t, createNumberedReply)
  const terminal = await fixture.terminal('PS1="shell> " exec bash --norc --noediting -i')
  const assertTerminalRestored = async (label) => {
    terminal.type(`stty -a | grep -q -- ' icanon' && echo ${label}-$((1+1))\r`)
    await terminal.waitFor(`${label}-2`)
    assert.equal(terminal.screen.modes.bracketedPasteMode, false)
  }
  terminal.type('chat\r')
  await terminal.waitFor('›')
  terminal.type(`kept${toControlKey('z')}`)
  await terminal.waitFor('Stopped')
  await assertTerminalRestored('suspended')
  terminal.type('fg\r')
  await terminal.waitFor('› kept')
  terminal.type('\r')
  await terminal.waitFor('answer 1')
  terminal.type('!kill $PPID\r')
  await terminal.waitFor(/kill \$PPID[\s\S]*shell>/)
  await assertTerminalRestored('ended')
  terminal.type('exit\r')
  await terminal.done
})

test('an approval prompt renders its command again after Ctrl-Z', async (t) => {
  const fixture = await createFixture(t, [createToolCallReply('bash', { command: 'touch made' }), 'finished'])
  const terminal = await fixture.terminal('PS1="shell> " exec bash --norc --noediting -i')
  terminal.type('chat go\r')
  await terminal.waitFor('Allow this?')
  terminal.type(toControlKey('z'))
  await terminal.waitFor('Stopped')
  terminal.type('fg\r')
  await terminal.waitFor(/Stopped[\s\S]*touch made[\s\S]*Allow this\?/)
  terminal.type('\r')
  await terminal.waitFor(/finished[\s\S]*shell>/)
  assert.equal(fixture.read('made'), '')
})
