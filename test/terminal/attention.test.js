import assert from 'node:assert/strict'
import test from 'node:test'
import { createDeferred, createFixture, createToolCallReply, waitUntil } from '../support/fixture.js'
import { openRepl } from '../support/repl.js'
import { toControlKey } from '../support/terminal.js'

test('the title follows the turn and is restored, and only a long turn notifies', async (t) => {
  const fixture = await createFixture(t, [createToolCallReply('bash', { command: 'true' }), 'finished'])
  const terminal = await openRepl(fixture, { env: { CHAT_NOTIFY: '0' } })
  const titles = []
  terminal.screen.onTitleChange((title) => title === titles.at(-1) || titles.push(title))
  terminal.type('go\r')
  await terminal.waitFor('Allow this?')
  await terminal.send('')
  terminal.type(toControlKey('d'))
  await terminal.done
  const statuses = ['working', 'needs approval', 'working', 'done']
  assert.deepEqual(titles, [...statuses.map((status) => `chat: work (${status})`), ''])
  assert.ok(terminal.raw.includes('\x1b]9;chat: work (done)\x1b\\\x07'))

  for (const value of ['9999', 'off']) {
    const quietTerminal = await fixture.terminal(['hi'], { env: { CHAT_NOTIFY: value } })
    assert.equal(await quietTerminal.done, 0)
    assert.doesNotMatch(quietTerminal.raw, /\x07|\x1b\]/)
  }
})

test('a background job reports the approval that it waits for, and fg shows the prompt', async (t) => {
  const fixture = await createFixture(t, [createToolCallReply('bash', { command: 'touch made' }), 'finished'])
  fixture.write('log', '')
  const terminal = await fixture.terminal('PS1="shell> " exec bash --norc --noediting -i')
  terminal.type('set -b; chat -q --auto go > log 2>&1 &\r')
  await terminal.waitFor('Stopped')
  assert.match(fixture.read('log'), /Waiting for approval: bash touch made\n.*fg/)
  assert.ok(terminal.raw.includes('(needs approval)\x1b\\\x07'))
  terminal.type('fg\r')
  await terminal.waitFor('Allow this?')
  terminal.type('\r')
  await waitUntil(() => fixture.read('log').endsWith('finished\n'))
})

test('a command shows the end of its output, whether it succeeds or fails', async (t) => {
  const commands = ['seq 20; printf "\\n\\302\\233x\\n"', 'echo 1 failing; echo A complete log is in x; exit 1', 'true']
  const fixture = await createFixture(t, [
    { calls: commands.map((command) => ({ name: 'bash', args: { command } })) },
    'ok',
  ])
  const terminal = await fixture.terminal(['-y', 'go'], { cols: 120 })
  await terminal.done
  assert.deepEqual(
    terminal
      .text()
      .replace(/ · [\d.]+ m?s/g, '')
      .split('\n')
      .slice(1, 13),
    [
      '  │ … 15 earlier lines in /logs',
      ...[16, 17, 18, 19, 20].map((number) => `  │ ${number}`),
      '  │ \\u009bx',
      `✗ bash ${commands[1]}: Exit status 1.`,
      '  │ 1 failing',
      '  │ A complete log is in x',
      '✓ bash true',
      '',
    ],
  )
})

test('a running command shows its latest lines, the status shows the context, and a long command wraps', async (t) => {
  const command = `seq 9; until [ -e stop ]; do sleep 0.05; done # ${'padding '.repeat(6)}last-word`
  const { after, release } = createDeferred()
  const fixture = await createFixture(t, [createToolCallReply('bash', { command }), { text: 'ok', after }])
  const terminal = await fixture.terminal(['-y', 'go'])
  await terminal.waitFor(/[⠋-⠿] bash seq 9.*\n {2}│ 4\n(.*\n){4} {2}│ 9$/)
  fixture.write('stop', '')
  await terminal.waitFor(/[⠋-⠿] mock · context 10\b/)
  release()
  await terminal.done
  assert.ok(
    terminal
      .text()
      .replace(/…( · .*)?\n {2}…/, '')
      .startsWith(`✓ bash ${command}\n`),
    terminal.text(),
  )
})
