import assert from 'node:assert/strict'
import { rmSync } from 'node:fs'
import test from 'node:test'
import { pathToFileURL } from 'node:url'
import { createFixture } from '../support/fixture.js'
import { getMessageTexts, openRepl } from '../support/repl.js'
import { commitFiles } from '../support/repository.js'
import { KEYS, toControlKey } from '../support/terminal.js'

const PNG_BYTES = Buffer.from('\x89PNG\r\n\x1a\n\0\0\0\rIHDR\n', 'latin1')
const PNG_URL = `data:image/png;base64,${PNG_BYTES.toString('base64')}`
const toPaste = (text) => `\x1b[200~${text}\x1b[201~`
const getImageUrls = (fixture) => [getMessageTexts(fixture).at(-1)].flat().flatMap((part) => part.image_url?.url ?? [])

test('a dropped image is attached in each form that terminals send, and other pastes stay text', async (t) => {
  const fixture = await createFixture(t)
  const path = fixture.write('../Screen shot\u202f(1).png', PNG_BYTES)
  const escapedPath = path.replace(/[ ()]/g, '\\$&')
  const terminal = await openRepl(fixture, { cols: 200 })
  for (const [input, imageCount] of [
    [toPaste(path), 1],
    [toPaste(`${escapedPath} ${escapedPath} `), 2],
    [toPaste(`${pathToFileURL(path)}\r`), 1],
    [`'${path}'`, 1],
    [toPaste(`error in ${escapedPath}`), 0],
    [toPaste(`'${fixture.write('text.png', 'no image')}'`), 0],
  ]) {
    terminal.type(input)
    await terminal.waitFor(imageCount > 0 ? /› \[image #\d: .*\.png\]$/ : /› .*\.png'?$/)
    await terminal.send('')
    assert.deepEqual(getImageUrls(fixture), Array(imageCount).fill(PNG_URL), input)
  }
  terminal.type(`!rm ${toPaste(escapedPath)}\r`)
  await terminal.waitFor('Exit 0')
})

test('Ctrl-V attaches the clipboard image, and Backspace detaches it', async (t) => {
  const fixture = await createFixture(t)
  fixture.configure('prompts/describe.md', 'Describe it.')
  const clipboardPath = fixture.write('../clipboard', PNG_BYTES)
  for (const name of ['wl-paste', 'xclip', 'osascript'])
    fixture.write(`../bin/${name}`, `#!/bin/sh\ncat ${clipboardPath}\n`, { mode: 0o755 })
  const terminal = await openRepl(fixture, { env: { PATH: `${fixture.home}/bin:${fixture.env.PATH}` } })
  terminal.type(toControlKey('v').repeat(2))
  await terminal.waitFor('› [image #1] [image #2]')
  await terminal.send('\x7f\x7fwhat')
  assert.match(terminal.text(), /› \[image #1\] what\nAttached image #1\n/)
  assert.deepEqual(getImageUrls(fixture), [PNG_URL])
  terminal.type(`/describe ${toControlKey('v')}`)
  await terminal.waitFor('/describe [image #3]')
  await terminal.send('')
  assert.equal(
    fixture.requests
      .at(-1)
      .body.messages.at(-1)
      .content.find((part) => part.image_url).image_url.url,
    PNG_URL,
  )
  rmSync(clipboardPath)
  terminal.type(toControlKey('v'))
  await terminal.waitFor('The clipboard contains no image.')
  await terminal.send('[image #7]')
  assert.match(terminal.text(), /\[image #7\] is not attached/)
})

test('Tab inserts the best fuzzy match for a mention, and selects the next', async (t) => {
  const fixture = await createFixture(t)
  const paths = ['lib/option.js', 'tests/my options.test.js', 'lib/adoption.js', 'dist/option.js', 'src/Big/Widget.ts']
  commitFiles(fixture, { '.gitignore': 'dist\n', ...Object.fromEntries(paths.map((path) => [path, `in ${path}\n`])) })
  const terminal = await openRepl(fixture)
  terminal.type('@option\t')
  await terminal.waitFor(
    /› @lib\/option.js\n→ @lib\/option.js\n {2}@tests\/my\\ options.test.js\n {2}@lib\/adoption.js$/,
  )
  terminal.type(`\t\t${KEYS.up}`)
  await terminal.waitFor('→ @tests')
  terminal.type('@bigwdg\t')
  await terminal.waitFor(/ @src\/Big\/Widget.ts$/)
  await terminal.send('')
  assert.match(getMessageTexts(fixture).at(-1), /in tests\/my options.test.js.*in src\/Big\/Widget.ts/s)
})

test('commands and paths are suggested while typing, and Enter sends only the typed text', async (t) => {
  const fixture = await createFixture(t)
  fixture.write('lib/option.js', 'file body')
  const terminal = await openRepl(fixture)
  terminal.type('/read')
  await terminal.waitFor(/› \/read\n\/read-only +Investigate/)
  terminal.type(`${toControlKey('u')}ask @opt`)
  await terminal.waitFor(/› ask @opt\n→ @lib\/option.js$/)
  await terminal.send('')
  assert.deepEqual(getMessageTexts(fixture), ['ask @opt'])
  assert.doesNotMatch(terminal.text(), /option\.js|Investigate/)
})
