import assert from 'node:assert/strict'
import { join } from 'node:path'
import test from 'node:test'
import { createFixture, parseJsonLines } from '../../support/fixture.js'
import { getMessageTexts, openRepl } from '../../support/repl.js'
import { KEYS } from '../../support/terminal.js'

/** Stores the conversation `near` in the workspace, and the newer `far` in another directory. */
async function createSearchFixture(t) {
  const fixture = await createFixture(t, [`${'😀'.repeat(40)} the Zebra\ncrossed (twice)`, 'A zebra \x1b[2Jslept'])
  fixture.write('../other/file', '')
  await fixture.run(['-s', 'near', 'first topic'])
  await fixture.run(['-s', 'far', 'second topic'], { cwd: join(fixture.home, 'other') })
  return fixture
}

test('/sessions WORDS prints the directory and an excerpt on one line, with this project first', async (t) => {
  const fixture = await createSearchFixture(t)
  assert.match(
    (await fixture.run(['/sessions', 'ZEBRA'])).stdout,
    /^near .* first topic {2}~\/work {2}…(😀)+ the Zebra crossed \(twice\)\nfar .* ~\/other {2}.*A zebra \^\[\[2Jslept\n$/,
  )
  const [result, ...otherResults] = parseJsonLines((await fixture.run(['/sessions', '--json', '(twice'])).stdout)
  assert.deepEqual([result.name, otherResults], ['near', []])
  assert.match(result.excerpt, /crossed \(twice\)$/)
})

test('the /resume picker lists this project first and searches messages', async (t) => {
  const fixture = await createSearchFixture(t)
  const terminal = await openRepl(fixture, { cols: 120 })
  terminal.type('/resume\r')
  await terminal.waitFor(/● .*first topic.*\n.*○ .*~\/other: second topic/)
  terminal.type('slept zebra')
  await terminal.waitFor(/● .*second topic .*slept/)
  terminal.type('\r')
  await terminal.waitFor(/far is now the current conversation.*› second topic/s)
})

test('the /fork picker skips undone turns, rewinds and restores the prompt', async (t) => {
  const fixture = await createFixture(t)
  fixture.write('notes.txt', 'note body\n')
  fixture.configure('config.yaml', {
    hooks: { UserPromptSubmit: [{ hooks: [{ type: 'command', command: 'echo x' }] }] },
  })
  const terminal = await openRepl(fixture)
  for (const prompt of ['one', 'mistake']) await terminal.send(prompt)
  terminal.type('/undo\r')
  await terminal.waitFor('Reverted')
  for (const prompt of ['two @notes.txt', 'three']) await terminal.send(prompt)
  terminal.type('/fork\r')
  await terminal.waitFor(/At the end\n.*Before: three\n.*Before: two @notes.txt\n.*Before: one\n/)
  terminal.type(`${KEYS.down}${KEYS.down}\r`)
  await terminal.waitFor(/not reverted.*› two @notes.txt$/s)
  await terminal.send(' again')
  const [firstPrompt, , lastPrompt, ...laterMessages] = getMessageTexts(fixture)
  assert.deepEqual([firstPrompt.split('\n')[0], laterMessages], ['one', []])
  assert.match(lastPrompt, /note body.*two @notes.txt again\n/s)
})

test('/tools prints whole sentences to a pipe, and whole words with an ellipsis to a terminal', async (t) => {
  const fixture = await createFixture(t)
  const sentence = `Looks up, e.g. by name, ${'documentation '.repeat(12)}pages.`
  fixture.configure('tools/lookup.js', `export default { description: '${sentence} More.', run: () => '' }`)
  assert.ok((await fixture.run(['/tools'])).stdout.includes(`${sentence} (`))
  const terminal = await fixture.terminal(['/tools'], { cols: 140 })
  await terminal.done
  assert.match(terminal.text(), /lookup +Looks up, e\.g\. by name, (documentation )+… \(/)
})
