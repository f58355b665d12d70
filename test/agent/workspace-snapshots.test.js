// /undo and /diff for file changes made by commands in a git repository.

import assert from 'node:assert/strict'
import { existsSync, readdirSync, readFileSync, statSync, symlinkSync } from 'node:fs'
import { join } from 'node:path'
import test from 'node:test'
import { setTimeout as sleep } from 'node:timers/promises'
import { createDeferred, createFixture, createToolCallReply, waitUntil } from '../support/fixture.js'
import { commitFiles } from '../support/repository.js'
import { KEYS } from '../support/terminal.js'
import { listTree } from '../support/tree.js'

const createBashReply = (command) => createToolCallReply('bash', { command })
const fileExists = (fixture, path) => existsSync(join(fixture.cwd, path))

test('every type of change is reverted, and the git index and stash are unmodified', async (t) => {
  const command = [
    'echo new > clean.txt; echo more >> dirty.txt; echo x > staged.txt; rm untracked.txt gone.txt; chmod +x mode.sh',
    'mv src lib; mkdir -p a/b; echo n > "a/b/ñ w.txt"; rm link; echo plain > link; ln -s /etc out',
    'rm file; mkdir file; echo in > file/in; rm -r folder; echo f > folder; printf "\\0\\1" > bin.dat',
  ].join('; ')
  const fixture = await createFixture(t, [
    createBashReply(command),
    createToolCallReply('write', { path: 'a/note.txt', content: 'n' }),
    'done',
  ])
  const names = [
    'clean.txt',
    'dirty.txt',
    'staged.txt',
    'gone.txt',
    'mode.sh',
    'src/one.js',
    'file',
    'folder/x',
    'bin.dat',
  ]
  symlinkSync('clean.txt', join(fixture.cwd, 'link'))
  const runGit = commitFiles(fixture, Object.fromEntries(names.map((name) => [name, `${name}\n`])))
  fixture.write('dirty.txt', 'stashed\n')
  runGit('stash')
  fixture.write('staged.txt', 'staged by the user\n')
  runGit('add', 'staged.txt')
  fixture.write('dirty.txt', "the user's work\n")
  fixture.write('untracked.txt', 'notes\n', { mode: 0o600 })
  const getGitState = () => [
    readFileSync(join(fixture.cwd, '.git/index'), 'hex'),
    runGit('stash', 'list'),
    runGit('count-objects'),
  ]
  const stateBefore = [listTree(fixture.cwd), getGitState()]

  await fixture.run(['-y', 'go'])
  const changedTree = listTree(fixture.cwd)
  const rejectedRun = await fixture.run(['/undo'])
  assert.equal(rejectedRun.code, 2)
  assert.match(rejectedRun.stderr, /changed while a command ran.*dirty\.txt.*--yes/s)
  assert.deepEqual(listTree(fixture.cwd), changedTree)

  const { stdout, code } = await fixture.run(['--yes', '/undo'])
  assert.equal(code, 0)
  assert.doesNotMatch(stdout, /Skipped/)
  assert.deepEqual([listTree(fixture.cwd), getGitState()], stateBefore)
  const [, backupDirectory] = /are backed up in (.*)/.exec(stdout)
  assert.equal(readFileSync(join(backupDirectory, 'dirty.txt'), 'utf8'), "the user's work\nmore\n")
  await fixture.run(['--yes', '/delete'])
  assert.ok(!existsSync(backupDirectory))
})

test('changes made between commands or after the turn are not reverted, nor is a commit', async (t) => {
  const secondCallResolvers = createDeferred()
  const fixture = await createFixture(t, [
    createBashReply('echo 1 > a; echo 1 > both; echo 1 > later'),
    { ...createBashReply('echo 2 > b; echo 2 >> both'), after: secondCallResolvers.after },
    createBashReply('echo 3 > c; git commit -qm Work c'),
    'done',
  ])
  commitFiles(fixture, { a: '0', b: '0', c: '0', both: '0', mine: '0', later: '0' })
  const activeRun = fixture.start(['-y', 'go'])
  await waitUntil(() => fixture.requests.length === 2)
  fixture.write('mine', 'user')
  fixture.write('both', 'user\n')
  secondCallResolvers.release()
  await activeRun.done
  fixture.write('later', 'user')
  const { stdout } = await fixture.run(['-y', '/undo'])
  assert.deepEqual(['a', 'b', 'c', 'both', 'mine', 'later'].map(fixture.read), [
    '0',
    '0',
    '0',
    'user\n2\n',
    'user',
    'user',
  ])
  assert.match(stdout, /Skipped both: it has changed since/)
  assert.match(stdout, /Cannot revert: bash echo 3 > c.*\(HEAD moved/)
})

test('ignored files are restored, even if the command deletes .gitignore', async (t) => {
  const fixture = await createFixture(t, [createBashReply('echo new > out/built; rm .gitignore'), 'done'])
  commitFiles(fixture, { '.gitignore': 'out/\n*.local\n', 'out/built': 'old', 'out/other': 'old', 'my.local': 'mine' })
  await fixture.run(['-y', 'go'])
  const { stdout } = await fixture.run(['-y', '/undo'])
  assert.deepEqual(['.gitignore', 'out/built', 'out/other', 'my.local'].map(fixture.read), [
    'out/\n*.local\n',
    'old',
    'old',
    'mine',
  ])
  assert.match(stdout, /Changes by these commands outside the repository.*\n {2}bash echo new/)
})

test('line endings and filtered files are restored, and no repository-configured program runs', async (t) => {
  const fixture = await createFixture(t, [
    createBashReply('echo x > win.txt; echo x > big.lfs; echo x > local.cfg'),
    'done',
  ])
  const runGit = commitFiles(fixture, { '.gitattributes': '*.txt text eol=crlf\n*.lfs filter=mark\n' })
  runGit('config', 'filter.mark.clean', 'touch ../ran; echo pointer')
  const files = { 'win.txt': 'one\r\ntwo\r\n', 'big.lfs': 'the real content\n', 'local.cfg': 'shared' }
  for (const [name, text] of Object.entries(files)) fixture.write(name, text)
  // Git rereads a file whose mtime is not older than the index.
  await fixture.shell(
    'touch -d yesterday * && git add -A && git commit -qm More && git update-index --assume-unchanged local.cfg',
  )
  fixture.write('local.cfg', 'my own')
  runGit('config', 'core.fsmonitor', 'touch ../ran')
  await fixture.shell('rm ../ran')
  await fixture.run(['-y', 'go'])
  await fixture.run(['-y', '/undo'])
  assert.deepEqual(Object.keys(files).map(fixture.read), ['one\r\ntwo\r\n', 'the real content\n', 'my own'])
  assert.ok(!fileExists(fixture, '../ran'))
})

test("a command is reverted after a crash, but the user's later changes are not", async (t) => {
  const fixture = await createFixture(t, [createBashReply('echo x > a; rm notes; echo n > new; sleep 30')])
  commitFiles(fixture, { a: 'old', b: 'old' })
  fixture.write('notes', 'untracked')
  const activeRun = fixture.start(['-y', 'go'])
  await waitUntil(() => fileExists(fixture, 'new') && fixture.read('new'))
  activeRun.child.kill('SIGKILL')
  await activeRun.done
  await sleep(400)
  fixture.write('b', 'user')
  const { stdout } = await fixture.run(['-y', '/undo'])
  assert.deepEqual(
    [...['a', 'notes', 'b'].map(fixture.read), fileExists(fixture, 'new')],
    ['old', 'untracked', 'user', false],
  )
  assert.match(stdout, /Skipped b: it was modified after chat exited/)
  const remainingNames = readdirSync(join(fixture.state, 'undo', fixture.listSessions()[0]))
  assert.deepEqual(
    remainingNames.filter((name) => !name.startsWith('overwritten')),
    [],
  )
})

test('only changed files are stored, with secrets masked', async (t) => {
  const fixture = await createFixture(t, [createBashReply('echo x >> settings'), 'done'])
  commitFiles(fixture, { large: 'l'.repeat(1e6) })
  fixture.write('untracked', 'u'.repeat(1e6))
  fixture.write('settings', `key=${fixture.env.CHAT_API_KEY}\n`)
  await fixture.run(['-y', 'go'])
  const storedPaths = readdirSync(fixture.state, { recursive: true })
    .map((name) => join(fixture.state, name))
    .filter((path) => statSync(path).isFile())
  const storedText = storedPaths.map((path) => readFileSync(path, 'utf8')).join('')
  assert.ok(storedText.length < 50_000 && !storedText.includes(fixture.env.CHAT_API_KEY))
  await fixture.run(['-y', '/undo'])
  assert.equal(fixture.read('settings'), `key=${fixture.env.CHAT_API_KEY}\n`)
})

for (const [kind, setupCommand] of Object.entries({
  'with no commit': 'git init -q . && echo old > a',
  'in a linked worktree':
    'git init -q ../main && cd ../main && echo old > a && git add a && git -c user.name=t -c user.email=t@example.com commit -qm a && rmdir ../work && git worktree add -q ../work',
  'with a split index and SHA-256':
    'git init -q --object-format=sha256 . && echo old > a && git add a && git update-index --split-index',
})) {
  test(`a subagent's command is reverted in a repository ${kind}`, async (t) => {
    const fixture = await createFixture(t, [
      createToolCallReply('subagent', { prompt: 'do' }),
      createBashReply('echo new > a'),
      'did',
      'done',
    ])
    assert.equal((await fixture.shell(setupCommand)).code, 0)
    // A git hook sets GIT_INDEX_FILE.
    await fixture.run(['-y', 'go'], { env: { GIT_INDEX_FILE: '/nowhere' } })
    assert.equal(fixture.read('a'), 'new\n')
    await fixture.run(['-y', '/undo'])
    assert.equal(fixture.read('a'), 'old\n')
  })
}

test('on a terminal, /undo lists the files first, and the user can decline', async (t) => {
  const fixture = await createFixture(t, [
    createBashReply('echo new > a'),
    createToolCallReply('write', { path: 'b', content: 'b' }),
    'done',
  ])
  commitFiles(fixture, { a: 'old' })
  await fixture.run(['-y', 'go'])
  const terminal = await fixture.terminal(['/undo'])
  await terminal.waitFor(/your own edits:\n {2}a\n.*Revert these files\?/s)
  terminal.type(KEYS.down + KEYS.enter)
  assert.equal(await terminal.done, 0)
  assert.deepEqual([fixture.read('a'), fileExists(fixture, 'b')], ['new\n', false])
  assert.match(terminal.text(), /Skipped a: it changed while a command ran/)
})

test('a typed answer overrides the highlighted option', async (t) => {
  const fixture = await createFixture(t, [createBashReply('echo new > a'), 'done'])
  commitFiles(fixture, { a: 'old' })
  await fixture.run(['-y', 'go'])
  async function answerPrompt(command, promptText, inputText) {
    const terminal = await fixture.terminal([command])
    await terminal.waitFor(promptText)
    terminal.type(inputText + KEYS.enter)
    await terminal.done
  }
  for (const negativeAnswer of ['n', 'No', 'not yet', 'yn', 'wait']) {
    await answerPrompt('/undo', 'Revert these files?', negativeAnswer)
    assert.equal(fixture.read('a'), 'new\n')
  }
  await answerPrompt('/delete', 'Delete the current', 'y')
  assert.deepEqual(fixture.listSessions(), [])
})

test('/diff prints a patch that git apply accepts, and an auto-approved edit displays its diff', async (t) => {
  const fixture = await createFixture(t, [
    createToolCallReply('edit', { path: 'a.txt', old: 'two', new: '2' }),
    createBashReply(
      'echo four >> a.txt; rm gone; printf "no end" > "new one"; chmod +x run; printf "x\\r\\nz\\r\\n" > win',
    ),
    'done',
  ])
  const runGit = commitFiles(fixture, {
    'a.txt': 'one\ntwo\nthree\n',
    gone: 'bye\n',
    run: '#!/bin/sh\n',
    win: 'x\r\ny\r\n',
  })
  const { stderr } = await fixture.run(['-y', 'go'])
  assert.match(stderr, /✓ edit a.txt.*\n {2}1 {2}one\n {2}2 -two\n {2}2 \+2\n/)
  const treeAfter = listTree(fixture.cwd)
  fixture.write('a.txt', 'changed later')
  fixture.write('../turn.patch', (await fixture.run(['/diff'])).stdout)
  runGit('checkout', '.')
  runGit('clean', '-f')
  runGit('apply', '../turn.patch')
  assert.deepEqual(listTree(fixture.cwd), treeAfter)
})

test('a directory that was moved and replaced by a symlink is fully restored', async (t) => {
  const fixture = await createFixture(t, [createBashReply('mv src lib; ln -s lib src; echo more >> lib/clean'), 'done'])
  commitFiles(fixture, { 'src/dirty': 'old', 'src/clean': 'clean' })
  fixture.write('src/dirty', 'my work')
  fixture.write('src/new', 'my notes')
  const stateBefore = listTree(fixture.cwd)
  await sleep(60)
  await fixture.run(['-y', 'go'])
  await fixture.run(['-y', '/undo'])
  assert.deepEqual(listTree(fixture.cwd), stateBefore)
})

test('pre-existing files that git lists as untracked are not removed', async (t) => {
  const fixture = await createFixture(t, [
    createBashReply('rm -rf lib/.git; mv config settings; mv ../outside .; echo x > empty/new'),
    'done',
  ])
  commitFiles(fixture, { '.gitignore': 'config/local\n', 'config/shared': 's', 'config/local': 'mine' })
  fixture.write('../outside', 'o')
  await fixture.shell('mkdir empty; git init -q lib; echo nested > lib/a')
  await sleep(60)
  await fixture.run(['-y', 'go'])
  const { stdout } = await fixture.run(['-y', '/undo'])
  assert.deepEqual(['lib/a', 'config/local', 'outside', 'config/shared'].map(fixture.read), [
    'nested\n',
    'mine',
    'o',
    's',
  ])
  assert.deepEqual(
    ['empty', 'empty/new', 'settings/shared'].map((path) => fileExists(fixture, path)),
    [true, false, false],
  )
  assert.match(stdout, /Skipped outside: it was moved from/)
})

test("the user's change between two runs of the same command is not reverted", async (t) => {
  const secondCallResolvers = createDeferred()
  const fixture = await createFixture(t, [
    createBashReply('echo made > f'),
    { ...createBashReply('echo made > f'), after: secondCallResolvers.after },
    'done',
  ])
  commitFiles(fixture, { f: 'old\n' })
  const activeRun = fixture.start(['-y', 'go'])
  await waitUntil(() => fixture.requests.length === 2)
  fixture.write('f', 'mine\n')
  secondCallResolvers.release()
  await activeRun.done
  assert.match((await fixture.run(['/diff'])).stdout, /^-mine$/m)
  assert.match((await fixture.run(['-y', '/undo'])).stdout, /Skipped f:/)
})

test('a new branch is not a conflict, staged changes are reported, and /diff includes binary files', async (t) => {
  const fixture = await createFixture(t, [
    createBashReply('git checkout -qb fix; echo new > a; git add a; rm link; echo x > link; printf "\\0" > bin'),
    'done',
  ])
  symlinkSync('a', join(fixture.cwd, 'link'))
  const runGit = commitFiles(fixture, { a: 'old\n' })
  await fixture.run(['-y', 'go'])
  const { stdout } = await fixture.run(['/diff'])
  assert.match((await fixture.run(['-y', '/undo'])).stdout, /Restored a\..*its staged changes remain staged/s)
  runGit('apply', fixture.write('../turn.patch', stdout))
  assert.deepEqual(['a', 'link', 'bin'].map(fixture.read), ['new\n', 'x\n', '\0'])
})

test('a command is reverted if the repository ignores the workspace or is invalid', async (t) => {
  const fixture = await createFixture(t, ({ body }) =>
    body.messages.at(-1).role === 'tool' ? 'done' : createBashReply('rm a'),
  )
  commitFiles(fixture, { '.gitignore': 'out\n', 'out/a': 'a' })
  fixture.write('../broken/.git', 'gitdir: /nowhere')
  fixture.write('../broken/a', 'a')
  for (const directory of ['out', '../broken']) {
    await fixture.run(['-y', '-C', directory, 'go'])
    assert.ok(!fileExists(fixture, `${directory}/a`))
    await fixture.run(['-y', '-C', directory, '/undo'])
    assert.equal(fixture.read(`${directory}/a`), 'a')
  }
})

test('/undo prompts for confirmation in a REPL started with -y', async (t) => {
  const fixture = await createFixture(t, [createBashReply('echo new > a'), 'done'])
  commitFiles(fixture, { a: 'old' })
  const terminal = await fixture.terminal(['-y', '-i', 'go'])
  await terminal.waitFor(/done.*›$/s)
  terminal.type(`/undo${KEYS.enter}`)
  await terminal.waitFor('Revert these files?')
})

test('auto mode does not run a command once its snapshot has failed', {
  skip: process.platform !== 'linux',
}, async (t) => {
  const fixture = await createFixture(t, [createToolCallReply('sandbox', { command: 'rm large', write: true }), 'done'])
  commitFiles(fixture, { a: 'a' })
  fixture.write('large', 'x'.repeat(4_000_000))
  const { stderr } = await fixture.shell('ulimit -f 2000; chat -n --auto go')
  assert.match(stderr, /\/undo cannot revert/)
  assert.match(fixture.getToolResults()[0], /^Error: .*approv/)
  assert.ok(fileExists(fixture, 'large'))
})
