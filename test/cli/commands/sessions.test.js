import assert from 'node:assert/strict'
import { existsSync, readdirSync, readFileSync, statSync, utimesSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import test from 'node:test'
import { createDeferred, createFixture, createToolCallReply, parseJsonLines, waitUntil } from '../../support/fixture.js'
import { getUserMessages } from '../../support/messages.js'
import { getMessageTexts, openMessageRepl } from '../../support/repl.js'
import { PNG } from '../../support/samples.js'
import { KEYS } from '../../support/terminal.js'

const getLastMessage = ({ body }) => body.messages.at(-1).content

test("-c selects the terminal's conversation, and falls back to the directory's", async (t) => {
  const fixture = await createFixture(t)
  const terminal = await fixture.terminal('chat mine; read; chat -c again')
  await terminal.waitFor('ok')
  await (await fixture.terminal(['other pane'])).done
  await fixture.run(['script'])
  await fixture.run(['elsewhere'], { cwd: fixture.home })
  terminal.type('\r')
  await terminal.done
  assert.deepEqual(getUserMessages(fixture), ['mine', 'again'])
  await fixture.run(['-c', 'more'], { cwd: fixture.home })
  assert.deepEqual(getUserMessages(fixture), ['elsewhere', 'more'])
  await fixture.run(['named'], { env: { CHAT_SESSION: 'fixed' } })
  assert.ok(fixture.listSessions().includes('fixed'))
})

test('/sessions searches, /resume switches and /replay --json prints the events', async (t) => {
  const fixture = await createFixture(t)
  await fixture.run(['-s', 'fruit', 'Apples and\npears'])
  await fixture.run(['-s', 'tools', 'hammers'])
  const searchSessions = async (...words) =>
    parseJsonLines((await fixture.run(['/sessions', '--json', ...words])).stdout).map(({ name }) => name)
  assert.deepEqual(
    [await searchSessions(), await searchSessions('pears', 'apples'), await searchSessions('assistant')],
    [['tools', 'fruit'], ['fruit'], []],
  )
  await fixture.run(['/resume', 'fruit'])
  assert.deepEqual(parseJsonLines((await fixture.run(['/replay', '--json'])).stdout), fixture.readJournal('fruit'))
  const terminal = await fixture.terminal('chat /resume && chat -c more')
  await terminal.waitFor('hammers')
  terminal.type('hamm\r')
  await terminal.done
  assert.deepEqual(getUserMessages(fixture), ['hammers', 'more'])
})

test('/sessions finds terms that the journal encodes differently, and terms in the name', async (t) => {
  const fixture = await createFixture(t)
  await fixture.run(['-s', 'notes', 'Cafe\u0301 "quoted" C:\\temp 東京'])
  await fixture.run(['-s', 'other', 'cafe quoted temp'])
  for (const words of [['CAFÉ'], ['"quoted"'], ['c:\\temp'], ['東京'], ['note', 'quoted']]) {
    const { stdout } = await fixture.run(['/sessions', '--json', ...words])
    assert.deepEqual(
      parseJsonLines(stdout).map(({ name }) => name),
      ['notes'],
      words.join(' '),
    )
  }
})

test('/fork branches from any point, /retry resends the prompt and /clear clears the history', async (t) => {
  const fixture = await createFixture(t)
  for (const prompt of ['one', 'two', 'three']) await fixture.run(['-s', 'a', prompt])
  for (const [point, expected] of [
    ['1', ['one']],
    ['-1', ['one', 'two']],
    ['0', []],
    ['@3', ['one']],
  ]) {
    await fixture.run(['-s', 'a', '/fork', point])
    await fixture.run(['-c', 'new'])
    assert.deepEqual(getUserMessages(fixture), [...expected, 'new'])
  }
  assert.match((await fixture.run(['-s', 'a', '/fork', '9'])).stderr, /Turn 9 not found/)
  assert.match((await fixture.run(['/fork', 'a'])).stderr, /already/)
  await fixture.run(['-s', 'a', '/retry'])
  assert.deepEqual(fixture.requests.at(-1).body, fixture.requests[2].body)
  await fixture.run(['/clear'])
  await fixture.run(['-c', 'fresh'])
  assert.deepEqual(getUserMessages(fixture), ['fresh'])
  for (const command of ['/undo', '/undo', '/continue']) await fixture.run([command])
  assert.deepEqual(getUserMessages(fixture), ['one', 'two', 'three', 'Continue.'])
})

test('/pause stops another process before its next tool call', async (t) => {
  const { after, release } = createDeferred()
  const fixture = await createFixture(t, [{ ...createToolCallReply('bash', { command: 'touch a' }), after }, 'done'])
  const subprocess = fixture.start(['-y', 'go'])
  await waitUntil(() => fixture.requests.length === 1)
  assert.equal((await fixture.run(['/pause'])).code, 0)
  release()
  assert.deepEqual([(await subprocess.done).code, existsSync(join(fixture.cwd, 'a'))], [4, false])
  assert.deepEqual(
    [(await fixture.run(['/continue', '-y'])).stdout, existsSync(join(fixture.cwd, 'a'))],
    ['done\n', true],
  )
})

test('/delete removes a conversation and its unshared blobs', async (t) => {
  const fixture = await createFixture(t)
  const countBlobs = () => readdirSync(join(fixture.state, 'blobs')).length
  await fixture.run(['-s', 'a', 'look'], { input: PNG })
  await fixture.run(['/fork', 'b'])
  await fixture.run(['-s', 'a', 'read'], { input: 'line\n'.repeat(1e6) })
  assert.equal(countBlobs(), 2)
  await fixture.run(['/delete', '--yes'])
  assert.deepEqual([fixture.listSessions(), countBlobs()], [['b'], 1])
  await fixture.run(['/delete', 'b'])
  assert.deepEqual([fixture.listSessions(), countBlobs()], [[], 0])
})

test('/pause stops a subagent, and /continue resumes it', async (t) => {
  const { after, release } = createDeferred()
  const fixture = await createFixture(t, [
    createToolCallReply('subagent', { prompt: 'work' }),
    { ...createToolCallReply('bash', { command: 'touch a' }), after },
    'child done',
    'done',
  ])
  const subprocess = fixture.start(['-y', 'go'])
  await waitUntil(() => fixture.requests.length === 2)
  await fixture.run(['/pause'])
  release()
  assert.deepEqual([(await subprocess.done).code, existsSync(join(fixture.cwd, 'a'))], [4, false])
  assert.deepEqual(
    [(await fixture.run(['/continue', '-y'])).stdout, existsSync(join(fixture.cwd, 'a'))],
    ['done\n', true],
  )
})

test("/new starts a conversation from the REPL or the shell, and a user's command takes precedence", async (t) => {
  const fixture = await createFixture(t)
  const terminal = await openMessageRepl(fixture)
  await terminal.send('one')
  terminal.type(`/new${KEYS.enter}`)
  await terminal.waitFor(/Started a new conversation.*›$/s)
  await terminal.send('two')
  assert.deepEqual(getMessageTexts(fixture), ['two'])
  await fixture.run(['/new'])
  await fixture.run(['-c', 'three'])
  assert.deepEqual([getMessageTexts(fixture), fixture.listSessions().length], [['three'], 3])
  const names = ['new', 'diff', 'allow', 'auto', 'prune']
  fixture.configure(
    'tools/mine.ts',
    `export default () => ${JSON.stringify(names)}.map((command) => ({ command, description: '', run: () => 'mine' }))`,
  )
  for (const name of names)
    assert.deepEqual(await fixture.run([`/${name}`]), { code: 0, signal: null, stdout: 'mine\n', stderr: '' })
})

test('/prune lists expired conversations, requires confirmation and skips locked conversations', async (t) => {
  const deferredReply = createDeferred()
  const fixture = await createFixture(t, [
    createToolCallReply('write', { path: 'a', content: 'only in old' }),
    'ok',
    'ok',
    { text: 'ok', after: deferredReply.after },
  ])
  await fixture.run(['-y', '-s', 'old', 'hi'])
  await fixture.run(['-s', 'recent', 'hi'])
  const activeProcess = fixture.start(['-s', 'busy', 'hi'])
  await waitUntil(() => fixture.requests.length === 4)
  for (const name of ['old', 'busy']) utimesSync(fixture.getJournalPath(name), 1e9, 1e9)
  const rejectedResult = await fixture.run(['/prune', '30'])
  assert.deepEqual(
    [rejectedResult.code, rejectedResult.stdout.split(' ')[0], fixture.listSessions().length],
    [2, 'old', 3],
  )
  assert.match(
    (await fixture.run(['/prune', 'soon'])).stderr,
    /Invalid day count "soon".*Expected a non-negative integer/,
  )
  assert.equal((await fixture.run(['--yes', '/prune', '30'])).code, 0)
  assert.deepEqual(
    [fixture.listSessions(), readdirSync(join(fixture.state, 'copies'))],
    [['busy', 'recent'], ['usage']],
  )
  deferredReply.release()
  await activeProcess.done

  const terminal = await fixture.terminal(['/sessions'])
  await terminal.done
  assert.match(terminal.text(), /^recent.*\nbusy/)
  assert.match((await fixture.run(['/sessions'])).stdout, /^busy.*\nrecent/)
})

test('/delete without a name requires confirmation, and a command after -- is prompt text', async (t) => {
  const fixture = await createFixture(t)
  await fixture.run(['-s', 'notes', 'hi'])
  const rejectedResult = await fixture.run(['/delete'])
  assert.deepEqual([rejectedResult.code, /--yes/.test(rejectedResult.stderr)], [2, true])
  for (const text of ['/delete notes', '/trust', '/undo']) {
    await fixture.run(['-s', 'notes', '--', text])
    assert.equal(getLastMessage(fixture.requests.at(-1)), text)
  }
  const terminal = await fixture.terminal(['-s', 'notes', '/delete'])
  await terminal.waitFor('Delete the current conversation, notes?')
  terminal.type('\r')
  await terminal.done
  assert.deepEqual(fixture.listSessions(), ['notes'])
})

test('corrupt caches and current-conversation pointers are rebuilt', async (t) => {
  const fixture = await createFixture(t, ({ body }) =>
    body.messages.at(-1).role === 'user' ? createToolCallReply('mine') : 'ok',
  )
  fixture.configure('config.yaml', 'model: mock')
  fixture.configure(
    'tools/mine.ts',
    `export default { description: '${'x'.repeat(9000)}', readOnly: true, run: (): string => 'mine' }`,
  )
  await fixture.run(['first'])
  for (const directory of [join(fixture.home, '.cache/chat'), join(fixture.state, 'current')]) {
    const files = readdirSync(directory, { recursive: true }).map((name) => join(directory, name))
    for (const file of files.filter((path) => statSync(path).isFile())) {
      const bytes = readFileSync(file)
      const middleOffset = bytes.length >> 1
      writeFileSync(file, bytes.fill(0, middleOffset, middleOffset + Math.min(4096, middleOffset >> 1)))
    }
  }
  const run = await fixture.run(['-c', 'second'])
  assert.deepEqual([run.stdout, fixture.getToolResults()], ['ok\n', ['mine', 'mine']])
})
