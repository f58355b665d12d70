import assert from 'node:assert/strict'
import { spawnSync } from 'node:child_process'
import { readdirSync } from 'node:fs'
import test from 'node:test'
import { createFixture } from '../../support/fixture.js'
import { toControlKey } from '../../support/terminal.js'

const SHELLS = {
  bash: ['bash --norc -i', 'eval "$(chat /completion bash)"; echo ready-$((1+1))'],
  zsh: ['zsh -f -i', 'bindkey -e; eval "$(chat /completion zsh)"; echo ready-$((1+1))'],
  fish: [
    'fish --no-config -i',
    'chat /completion fish | source; set fish_autosuggestion_enabled 0; echo ready-(math 1+1)',
  ],
}

for (const [shell, [command, setupCommand]] of Object.entries(SHELLS)) {
  const skip = !process.env.CI && spawnSync(shell, ['--version']).error && `${shell} is not installed`

  test(`${shell}: completes flags, commands, models and conversations, and Alt-E suggests a command`, {
    skip,
  }, async (t) => {
    const fixture = await createFixture(t, ['```\nls -lS\n```'])
    await fixture.run(['-s', 'holiday-plans', 'hi'])
    const terminal = await fixture.terminal(`exec ${command}`, { cols: 160 })
    terminal.type(`${setupCommand}\r`)
    await terminal.waitFor('ready-2')
    for (const [input, expectedCompletion] of [
      ['--max-r', '--max-rounds'],
      ['/sessi', '/sessions'],
      ['-m openro', '-m openrouter'],
      ['/resume hol', '/resume holiday-plans'],
    ]) {
      terminal.type(`chat ${input}\t`)
      await terminal.waitFor(`chat ${expectedCompletion}`)
      terminal.type(toControlKey('u'))
    }
    terminal.type('largest files\x1be')
    await terminal.waitFor('ls -lS')
    assert.match(fixture.requests.at(-1).raw, /largest files/)
    terminal.type(`${toControlKey('u')}exit\r`)
    await terminal.done
  })
}

test('bash 3: Alt-E suggests a command through the history, and runs neither the line nor the suggestion', async (t) => {
  const fixture = await createFixture(t, ['```\ntouch "b  c" *\n```'])
  const terminal = await fixture.terminal(`exec ${SHELLS.bash[0]}`, { cols: 160 })
  terminal.type(`BASH_VERSION=3.2.57; PS1='> '; ${SHELLS.bash[1]}\r`)
  await terminal.waitFor('ready-2')
  terminal.type("x; touch a # it's $(touch d) !!\x1be")
  await terminal.waitFor('> touch "b  c" *')
  assert.equal(fixture.requests[0].body.messages.at(-1).content.split('\n')[0], "x; touch a # it's $(touch d) !!")
  terminal.type(`${toControlKey('u')}exit\r`)
  await terminal.done
  assert.deepEqual(readdirSync(fixture.cwd), [])
})
