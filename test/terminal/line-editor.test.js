import assert from 'node:assert/strict'
import test from 'node:test'
import { createFixture } from '../support/fixture.js'
import { getLastMessages, openMessageRepl, openRepl } from '../support/repl.js'
import { KEYS, toControlKey } from '../support/terminal.js'

const createNumberedReply = (_, index) => `answer ${index + 1}`

const toAltKey = (key) => `\x1b${key}`

test('a paste is one message, Ctrl-J inserts a newline, and Ctrl-X Ctrl-E opens the editor', async (t) => {
  const fixture = await createFixture(t, createNumberedReply)
  const terminal = await openRepl(fixture, {
    env: { EDITOR: fixture.write('ed', '#!/bin/sh\necho " edited" >> "$1"', { mode: 0o755 }) },
  })
  await terminal.send('\x1b[200~/one/\r\ttwo\r\x1b[201~three')
  await terminal.send(`a\nb${KEYS.up}X${toControlKey('e')} cut${toControlKey('w')}é`)
  terminal.type(`draft${toControlKey('x')}${toControlKey('e')}`)
  await terminal.waitFor('draft edited')
  await terminal.send('')
  assert.deepEqual(getLastMessages(fixture), ['/one/\n\ttwo\nthree', 'aX é\nb', 'draft edited'])
})

test('the input history is persistent and searchable', async (t) => {
  const fixture = await createFixture(t, createNumberedReply)
  const firstTerminal = await openRepl(fixture)
  for (const text of ['about\napples', 'about pears', 'last']) await firstTerminal.send(text)
  const secondTerminal = await openRepl(fixture)
  await secondTerminal.send(KEYS.up)
  await secondTerminal.send(`${toControlKey('r')}about${toControlKey('r')}`)
  assert.deepEqual(getLastMessages(fixture).slice(3), ['last', 'about\napples'])
})

test('cursor movement and deletion operate on grapheme clusters', async (t) => {
  const fixture = await createFixture(t, createNumberedReply)
  const terminal = await openRepl(fixture)
  await terminal.send(`a👩‍👩‍👧\x7fe\u0301🇫🇷${KEYS.left}${KEYS.left}b${KEYS.right}\x1b[3~`)
  assert.deepEqual(getLastMessages(fixture), ['abe\u0301'])
})

test('an external editor receives all keyboard input', async (t) => {
  const fixture = await createFixture(t, createNumberedReply)
  const script = '#!/bin/sh\necho editing\nread line\necho "$line" > "$1"'
  const terminal = await openRepl(fixture, { env: { EDITOR: fixture.write('ed', script, { mode: 0o755 }) } })
  terminal.type(`draft${toControlKey('x')}${toControlKey('e')}`)
  await terminal.waitFor('editing')
  terminal.type(`typed there${KEYS.enter}`)
  await terminal.waitFor('› typed there')
  await terminal.send('')
  assert.deepEqual(getLastMessages(fixture), ['typed there'])
})

test('editing keys handle multiline and non-Latin text', async (t) => {
  const fixture = await createFixture(t)
  const terminal = await openMessageRepl(fixture)
  const cases = [
    ['a\x1b[27;2;13~b\x1b[13;2uc', 'a\nb\nc'],
    [`die Größe${toControlKey('w')}Art`, 'die Art'],
    [`один два${toAltKey('b')}${toAltKey('b')}${toAltKey('d')}три`, 'три два'],
    [`one\ntwo${toControlKey('a')}>${toControlKey('e')}<${KEYS.up}${toControlKey('e')}!`, 'one!\n>two<'],
    [`one\ntwo${toControlKey('u')}2${KEYS.up}${toControlKey('k')}${toControlKey('y')}${toControlKey('y')}`, 'onene\n2'],
    [`日本語\nabcd${KEYS.up}x`, '日本x語\nabcd'],
    [`a👨‍👩‍👧e\u0301${toControlKey('b')}${toControlKey('b')}${toControlKey('d')}\x1b[99;9;9X`, 'ae\u0301'],
    [`draft end${KEYS.left.repeat(4)}${KEYS.up}${KEYS.up}${KEYS.down}${KEYS.down}!`, 'draft! end'],
    [`keep${toControlKey('u')}\x1f`, 'keep'],
    [`mine${toControlKey('r')}zzz${toControlKey('e')}${toControlKey('r')}kee${KEYS.down}`, 'mine'],
  ]
  for (const [input, message] of cases) assert.equal(await terminal.send(input), message)
})

test('Tab shows command descriptions, and a long paste is collapsed on the screen', async (t) => {
  const fixture = await createFixture(t)
  const terminal = await openMessageRepl(fixture)
  terminal.type(`/re${KEYS.tab}`)
  await terminal.waitFor(/^\/retry +Discard the last answer and resend the prompt$/m)
  const paste = Array.from({ length: 120 }, (_, index) => `row ${index}`).join('\n')
  terminal.type(`${toControlKey('u')}\x1b[200~${paste}\x1b[201~`)
  await terminal.waitFor('120 lines')
  assert.equal(await terminal.send(''), paste)
  assert.match(terminal.text(), /row 4\n {2}… 110 more lines …\n {2}row 115/)
})
