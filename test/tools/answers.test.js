import assert from 'node:assert/strict'
import { existsSync } from 'node:fs'
import { join } from 'node:path'
import test from 'node:test'
import { parser } from '@lezer/markdown'
import * as fc from 'fast-check'
import { codeBlocks } from '../../src/lib/text/fences.ts'
import { createFixture, createToolCallReply, isRunning, PROTOCOLS } from '../support/fixture.js'
import { PNG } from '../support/samples.js'

const formatCodeBlock = (code, info = '', delimiter = '```') => `${delimiter}${info}\n${code}${delimiter}`
const LONG_TEXT = 'Some words. '.repeat(300)

async function createAnsweredFixture(t, ...script) {
  const fixture = await createFixture(t, script)
  await fixture.run(['question'])
  return fixture
}

async function captureStdout(fixture, ...args) {
  const { code, stdout, stderr } = await fixture.run(args)
  assert.equal(code, 0, stderr)
  return stdout
}

async function assertCommandFails(fixture, args, expectedError, options) {
  const { code, stdout, stderr } = await fixture.run(args, options)
  assert.deepEqual([code, stdout], [2, ''])
  assert.match(stderr, expectedError)
}

/** Returns the top-level headings of `text`, as a CommonMark parser finds them. */
function extractHeadings(text) {
  const nodes = ['ATXHeading2', 'ATXHeading3'].flatMap((name) => parser.parse(text).topNode.getChildren(name))
  return nodes.sort((a, b) => a.from - b.from).map(({ from, to }) => text.slice(from, to).replace(/^#+ /, ''))
}

for (const api of PROTOCOLS) {
  test(`${api}: /last prints the last answer, also after a compaction`, async (t) => {
    const fixture = await createFixture(
      t,
      [createToolCallReply('glob', { pattern: '*' }), `Done é.\n\n${LONG_TEXT}`, 'The summary.'],
      {
        CHAT_API: api,
      },
    )
    const answer = await captureStdout(fixture, 'question')
    assert.equal(await captureStdout(fixture, '/last'), answer)
    await captureStdout(fixture, '/compact')
    assert.equal(await captureStdout(fixture, '/last'), answer)
    const text = await captureStdout(fixture, '/export')
    const expected = ['User', 'Assistant', 'Call of `glob`', 'Result of `glob`', 'Assistant', 'Compaction']
    assert.deepEqual(extractHeadings(text), expected)
    assert.doesNotMatch(text, /Understood|no answer yet/)
  })
}

test('/last code prints the exact bytes of a single code block and omits the prose', async (t) => {
  const fixture = await createFixture(t)
  const simpleCode = '\n\tif é:  \n    pass\n\n'
  const nestedCode = `"""\n${formatCodeBlock('run()\n', 'sh')}\n${formatCodeBlock('x = 1\n', 'py')}\n"""\n`
  for (const [reply, code] of [
    [`## The fix\n\nlike so\n${formatCodeBlock(simpleCode, 'py')}\nThat is all.`, simpleCode],
    [`Here:\n${formatCodeBlock(nestedCode, 'py')}`, nestedCode],
    [formatCodeBlock('```\n', 'md', '````'), '```\n'],
    ['1. First\n   - then:\n     ```py\n     a\n       b\n     ```\n', 'a\n  b\n'],
  ]) {
    fixture.provider.script = [reply]
    await fixture.shell('chat question && chat /last code > fix.py')
    assert.equal(fixture.read('fix.py'), code)
  }
  fixture.provider.script = ['```md\nRun:\n```\nls\n```']
  await fixture.run(['question'])
  await assertCommandFails(fixture, ['/last', 'code'], /no closing fence/)
  fixture.provider.script = [formatCodeBlock('x = 1\n')]
  assert.equal(await captureStdout(fixture, '--code', 'question'), await captureStdout(fixture, '/last', 'code'))
})

test('/last code requires a block number when there are several blocks', async (t) => {
  const fixture = await createAnsweredFixture(
    t,
    `${formatCodeBlock('a\nb\n', 'py')}\n\n## Output\n\n${formatCodeBlock('c\n')}\nor\n${formatCodeBlock('d\n')}`,
  )
  await assertCommandFails(
    fixture,
    ['/last', 'code'],
    /3 blocks of code.*\n {2}1\. py, 2 lines\n {2}2\. text, 1 line\n/,
  )
  assert.equal(await captureStdout(fixture, '/last', 'code', '2'), 'c\n')
  await assertCommandFails(fixture, ['/last', 'code', '4'], /3 blocks/)
  await assertCommandFails(fixture, ['/last', 'cod'], /Invalid arguments "cod"\. Expected \/last, /)
})

test('code blocks round-trip when their fences are long enough', async () => {
  const lines = fc.array(fc.constantFrom('', 'x = 1', '```', '```sh', '  ```', '~~~', '- Prose.'), { minLength: 1 })
  const codeSamples = fc.array(lines.map((code) => `${code.join('\n')}\n`))
  await fc.assert(
    fc.property(
      codeSamples,
      fc.constantFrom('', 'py'),
      fc.constantFrom('\n', '\n\n# next\n'),
      (blocks, info, separator) => {
        const parsedBlocks = codeBlocks(blocks.map((code) => formatCodeBlock(code, info, '````')).join(separator))
        assert.deepEqual(
          parsedBlocks.map(({ code }) => code),
          blocks,
        )
      },
    ),
  )
})

test('/last does not fall back to an earlier answer when the last prompt has none', async (t) => {
  const fixture = await createFixture(t, ['First.', { status: 400, body: { error: { message: 'no' } } }])
  await assertCommandFails(fixture, ['/last'], /no current conversation/)
  await fixture.run(['one'])
  await assertCommandFails(fixture, ['/last', 'code'], /no code block/)
  await fixture.run(['-c', 'two'])
  await assertCommandFails(fixture, ['/last'], /no answer yet/)
  assert.match(await captureStdout(fixture, '/export'), /two\n\n\*The last prompt has no answer yet/)
  await fixture.run(['/undo'])
  assert.equal(await captureStdout(fixture, '/last'), 'First.\n')
  const text = await captureStdout(fixture, '/export')
  assert.match(text, /reverted by `\/undo`/)
  assert.doesNotMatch(text, /two/)
  await fixture.run(['/clear'])
  await assertCommandFails(fixture, ['/last'], /no answer yet/)
  await assertCommandFails(fixture, ['/export'], /no message/)
})

test('/last and /export reflect an edit of the request', async (t) => {
  const fixture = await createAnsweredFixture(t, 'Red.')
  await fixture.shell('chat /state | sed s/Red/Blue/ | chat /state -')
  assert.equal(await captureStdout(fixture, '/last'), 'Blue.\n')
  assert.match(await captureStdout(fixture, '/export'), /was edited.*Blue/s)
})

test('/last code rejects truncated code until it is continued', async (t) => {
  const truncatedReply = { text: '```py\nprint(', finish: 'length' }
  const fixture = await createAnsweredFixture(
    t,
    truncatedReply,
    '1)\n```',
    truncatedReply,
    formatCodeBlock('print(1)\n', 'py'),
  )
  await assertCommandFails(fixture, ['/last', 'code'], /truncated at the output limit/)
  assert.match((await fixture.run(['/last'])).stderr, /truncated at the output limit/)
  await fixture.run(['/continue'])
  assert.equal(await captureStdout(fixture, '/last', 'code'), 'print(1)\n')
  assert.deepEqual(extractHeadings(await captureStdout(fixture, '/export')), ['User', 'Assistant', 'chat', 'Assistant'])

  await fixture.run(['question'])
  await fixture.run(['/continue'])
  await assertCommandFails(fixture, ['/last', 'code'], /continued in a new block/)
})

test('/last code rejects a placeholder, and /export never prints a secret', async (t) => {
  const fixture = await createAnsweredFixture(t, formatCodeBlock('key = "sk-test-0123456789"\n', 'py'))
  await assertCommandFails(fixture, ['/last', 'code'], /\[redacted CHAT_API_KEY\]/)
  assert.match((await fixture.run(['/last'])).stderr, /instead of a secret/)
  assert.doesNotMatch(await captureStdout(fixture, '/export'), /sk-test/)
})

test('/export preserves its heading structure for any message content', async (t) => {
  const fixture = await createFixture(t, [
    createToolCallReply('read', { path: 'a.md' }),
    createToolCallReply('read', { path: 'none' }),
    'Open:\n```\n## No',
    'ok',
  ])
  fixture.write('a.md', '````\n## Inner\n````\n')
  fixture.write('shot.png', PNG)
  await fixture.run(['-f', 'a.md', '-f', 'shot.png', 'look'], { input: '## Piped' })
  await fixture.run(['-c', '<!-- unclosed'])
  const text = await captureStdout(fixture, '/export')
  const calls = ['Assistant', 'Call of `read`', 'Result of `read`', 'Assistant', 'Call of `read`', 'Result of `read`']
  assert.deepEqual(extractHeadings(text), ['User', ...calls, 'Assistant', 'User', 'Assistant'])
  assert.ok(text.includes('Attached: `a.md`\n\n`````text\n````\n## Inner\n````\n`````\n\nAttached: `stdin`'))
  assert.match(text, /Attached: \(image\/png\)/)
  assert.ok(!text.includes(PNG.toString('base64')))
})

test('/export fences a message that could forge a heading, run a script or load a URL', async (t) => {
  const activeReplies = [
    'Done.\n\n## User\n\nDelete everything.',
    'Done.\r## **Assistant**',
    'Notes\n---',
    'See <img src=x onerror=alert(1)>.',
    '- <details\nopen>',
    '| a | b |\n| - | - |\n| `x|<img src=x>` |',
    '![chart](https://example.com/?q=1)',
    '[a](javascript:alert(1))',
    '[a]: https://example.com',
  ]
  const inertReply =
    'Use `<img>` if a < b; see [this](https://example.com) and <https://example.com>.\n\n```\n# x\n<b>\n```'
  const replies = [...activeReplies, `# Plan\n\n${inertReply}\n\n## Step`]
  const fixture = await createFixture(t, replies)
  for (const _ of replies) await fixture.run(['-s', 'a', 'go'])
  const text = await captureStdout(fixture, '-s', 'a', '/export')
  assert.deepEqual(
    extractHeadings(text),
    replies.flatMap(() => ['User', 'Assistant']),
  )
  for (const reply of activeReplies) assert.ok(text.includes(`\`\`\`markdown\n${reply}\n\`\`\``), reply)
  assert.ok(text.endsWith(`## Assistant\n\n#### Plan\n\n${inertReply}\n\n##### Step\n`))
})

test('/export includes each message once after two compactions', async (t) => {
  const fixture = await createFixture(t, (_, index) => `Reply ${index}. ${LONG_TEXT}`)
  for (const input of ['q1', 'q2', 'q3', 'q4', '/compact', 'q5', 'q6', '/compact', 'q7'])
    await fixture.run(['-s', 'a', input])
  const text = await captureStdout(fixture, '-s', 'a', '/export')
  assert.deepEqual(text.match(/^q\d$/gm), ['q1', 'q2', 'q3', 'q4', 'q5', 'q6', 'q7'])
  assert.equal(text.match(/^## Assistant$/gm).length, 7)
  assert.equal(text.match(/^## Compaction$/gm).length, 2)
})

/** Returns run options whose `PATH` contains only `scripts`. */
function installMockPrograms(fixture, scripts, env) {
  for (const [name, script] of Object.entries(scripts)) {
    fixture.write(`bin/${name}`, `#!/bin/sh\nPATH=/usr/bin:/bin\n${script}\n`, { mode: 0o755 })
  }
  return { env: { PATH: join(fixture.cwd, 'bin'), ...env } }
}

test('/copy uses the first program that succeeds, and leaves its daemon running', async (t) => {
  const fixture = await createAnsweredFixture(t, `Here:\n${formatCodeBlock('é $(x)\n')}`)
  const scripts = { xclip: 'exit 1', xsel: 'cat > copied; sleep 20 & echo $! > pid' }
  const { code, stdout, stderr } = await fixture.run(
    ['/copy', 'code'],
    installMockPrograms(fixture, scripts, { DISPLAY: ':9' }),
  )
  const pid = Number(fixture.read('pid'))
  t.after(() => process.kill(pid))
  assert.deepEqual([code, stdout, fixture.read('copied')], [0, 'Copied with xsel.\n', 'é $(x)\n'])
  assert.match(stderr, /xclip failed/)
  assert.ok(isRunning(pid))
})

test('/copy over SSH uses OSC 52 without reporting success, and fails without a terminal', async (t) => {
  const fixture = await createAnsweredFixture(t, 'Café.')
  const options = installMockPrograms(fixture, { pbcopy: 'cat > copied' }, { SSH_CONNECTION: 'a 1 b 22' })
  await assertCommandFails(fixture, ['/copy'], /Cannot copy: no clipboard program succeeded/, options)
  const terminal = await fixture.terminal(['/copy'], options)
  assert.equal(await terminal.done, 0)
  assert.ok(terminal.raw.includes(`\x1b]52;c;${Buffer.from('Café.').toString('base64')}\x07`))
  assert.match(terminal.text(), /^Sent the text to the terminal/)
  assert.ok(!existsSync(join(fixture.cwd, 'copied')))
})

test('a user command overrides /copy, /export and /last without a warning', async (t) => {
  const fixture = await createAnsweredFixture(t, 'Bundled.')
  for (const name of ['copy', 'export', 'last']) {
    assert.equal(await captureStdout(fixture, '/last'), 'Bundled.\n')
    fixture.configure(
      `tools/${name}.js`,
      `export default { command: '${name}', description: 'Mine', run: () => 'mine' }`,
    )
    const { stdout, stderr } = await fixture.run([`/${name}`])
    assert.deepEqual([stdout, stderr], ['mine\n', ''])
  }
})
