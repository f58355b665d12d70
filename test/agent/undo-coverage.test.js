// What /undo restores in auto mode, its disk budget, and concurrent changes by the user and by other agents.
import assert from 'node:assert/strict'
import { existsSync, readdirSync, rmSync, statSync } from 'node:fs'
import { join } from 'node:path'
import test from 'node:test'
import { createFixture, createToolCallReply, waitUntil } from '../support/fixture.js'
import { getUserMessages } from '../support/messages.js'
import { commitFiles } from '../support/repository.js'
import { KEYS } from '../support/terminal.js'
import { listTree } from '../support/tree.js'

const LINUX_ONLY = { skip: process.platform !== 'linux' }
const createSandboxReply = (command) => createToolCallReply('sandbox', { command, write: true })
const createBashReply = (command) => createToolCallReply('bash', { command })
const fileExists = (fixture, path) => existsSync(join(fixture.cwd, path))
const WAIT_FOR_RELEASE = 'touch ../started; until [ -e ../release ]; do sleep 0.02; done'

/** Answers each conversation from the replies under its first user message. */
const createScriptByPrompt =
  (repliesByPrompt) =>
  ({ body: { messages } }) =>
    repliesByPrompt[messages.find(({ role }) => role === 'user').content][
      messages.filter(({ role }) => role === 'assistant').length
    ] ?? 'done'

async function assertUndoRestores(fixture, flag, env) {
  const expectedTree = listTree(fixture.cwd)
  await fixture.run([flag, 'go'], { env })
  assert.notDeepEqual(listTree(fixture.cwd), expectedTree, fixture.getToolResults().join())
  const { code, stdout, stderr } = await fixture.run(['--yes', '/undo'], { env })
  assert.deepEqual([code, listTree(fixture.cwd)], [0, expectedTree], stdout + stderr)
}

test('ignored, large and submodule files are restored, as are tracked files in node_modules', LINUX_ONLY, async (t) => {
  const command =
    'rm -r data sub/* node_modules/tracked; chmod 777 private; rm deleted; git clean -fdq; mkdir -p new/node_modules/a'
  const fixture = await createFixture(t, [createSandboxReply(command), 'done'])
  commitFiles(fixture, { 'node_modules/tracked': 't', private: 'p', deleted: 'd' })
  const { code, stderr } = await fixture.shell(`set -e; chmod 600 private deleted; echo data > .gitignore
    git init -q ../origin; echo clean | tee ../origin/clean > ../origin/dirty; git -C ../origin add .; git -C ../origin commit -qm a
    git -c protocol.file.allow=always submodule add -q ../origin sub; echo work >> sub/dirty
    mkdir data; echo notes > data/notes.db; truncate -s 70M data/large; echo end >> data/large`)
  assert.equal(code, 0, stderr)
  await assertUndoRestores(fixture, '--auto')
})

test('a deleted nested repository is restored, and a new one is removed', async (t) => {
  const fixture = await createFixture(t, [createBashReply('rm -rf nested; git init -q created'), 'done'])
  commitFiles(fixture, {})
  await fixture.shell('git init -q nested; cd nested; echo a > a; git add a; git commit -qm a')
  await assertUndoRestores(fixture, '--yes')
})

test('a repository that the turn created is removed whole, or kept whole if the user has committed in it', async (t) => {
  const commit = 'git commit -q --allow-empty -m Next'
  const fixture = await createFixture(
    t,
    createScriptByPrompt({
      go: [
        createBashReply('git init -q --template= sub; echo a > sub/a'),
        createBashReply(`cd sub; git add a; ${commit}`),
      ],
    }),
  )
  commitFiles(fixture, {})
  await assertUndoRestores(fixture, '--yes')
  await fixture.run(['--yes', 'go'])
  await fixture.shell(`cd sub; ${commit}`)
  const expectedTree = listTree(fixture.cwd)
  const { code, stdout } = await fixture.run(['--yes', '/undo'])
  assert.deepEqual(
    [code, stdout.match(/^Skipped .*/gm), listTree(fixture.cwd)],
    [2, ['Skipped sub: its git history has changed since.'], expectedTree],
  )
})

test('regenerable directories are moved back with their parent, and a renamed one is reported once', async (t) => {
  const fixture = await createFixture(
    t,
    createScriptByPrompt({
      go: [createBashReply('mv web app'), createBashReply('mv app site')],
      rename: [createBashReply('mv web/node_modules old')],
    }),
  )
  commitFiles(fixture, { 'web/a': 'a' })
  for (const name of ['a', 'b/c']) fixture.write(`web/node_modules/${name}`, name)
  await assertUndoRestores(fixture, '--yes')
  await fixture.run(['--yes', 'rename'])
  assert.match((await fixture.run(['--yes', '/undo'])).stdout.match(/^Skipped .*/gm).join(), /^Skipped old: [^,]*$/)
})

test('files outside a sparse checkout are reverted, also if safe.directory comes from the environment', async (t) => {
  const fixture = await createFixture(t, [createBashReply('mkdir out; echo x | tee in/a out/b > out/new'), 'done'])
  commitFiles(fixture, { 'in/a': 'a', 'out/b': 'b' })('sparse-checkout', 'set', 'in')
  const env = {
    GIT_TEST_ASSUME_DIFFERENT_OWNER: '1',
    GIT_CONFIG_COUNT: '1',
    GIT_CONFIG_KEY_0: 'safe.directory',
    GIT_CONFIG_VALUE_0: '*',
  }
  await assertUndoRestores(fixture, '--yes', env)
})

test("in a large tree, the user's changes between later commands are kept and saved", async (t) => {
  const fixture = await createFixture(t, (_, index) => {
    if (index === 3) for (const path of ['d1/f1', 'd2/f2']) fixture.write(path, 'user')
    return index < 4 ? createBashReply(index === 3 ? 'rm d2/f2' : 'sleep 0.03') : 'done'
  })
  commitFiles(fixture, Object.fromEntries(Array.from({ length: 2000 }, (_, index) => [`d${index % 4}/f${index}`, ''])))
  await fixture.run(['--yes', 'go'])
  await fixture.run(['--yes', '/undo'])
  assert.deepEqual(['d1/f1', 'd2/f2'].map(fixture.read), ['user', 'user'])
})

test('a file with a secret is restored after the secret has been rotated', async (t) => {
  const fixture = await createFixture(t, [
    createToolCallReply('edit', { path: 'edited', old: 'key', new: 'k' }),
    createBashReply('rm deleted'),
    'done',
  ])
  const content = `key=${fixture.env.CHAT_API_KEY}\n`
  commitFiles(fixture, { edited: content, deleted: content })
  await fixture.run(['--yes', 'go'])
  await fixture.run(['--yes', '/undo'], { env: { CHAT_API_KEY: 'sk-rotated-9876543210' } })
  assert.deepEqual(['edited', 'deleted'].map(fixture.read), [content, content])
})

test(
  'above the budget, a writing command needs approval, and /undo reports what it could not save',
  LINUX_ONLY,
  async (t) => {
    const fixture = await createFixture(t, createScriptByPrompt({ go: [createSandboxReply('rm data notes')] }), {
      CHAT_UNDO_MB: '1',
    })
    commitFiles(fixture, { '.gitignore': 'data\n', tracked: 't'.repeat(2e6), data: 'd'.repeat(2e6) })
    fixture.write('notes', 'untracked')
    assert.match(
      (await fixture.run(['--auto', 'go'])).stderr,
      /such as data, total 1\.9 MB, and CHAT_UNDO_MB allows 1\.0 MB/,
    )
    assert.match(fixture.getToolResults()[0], /needs approval/)
    await fixture.run(['--yes', 'go'])
    const { code, stdout } = await fixture.run(['--yes', '/undo'])
    assert.deepEqual([code, fixture.read('notes')], [2, 'untracked'])
    assert.match(stdout, /Skipped data: no copy/)
  },
)

test('the store of copies is bounded, and the last turn can still be undone', async (t) => {
  const fixture = await createFixture(t, undefined, { CHAT_UNDO_MB: '1' })
  commitFiles(fixture, {})
  fixture.provider.script = ({ body }) =>
    body.messages.at(-1).role === 'tool' ? 'done' : createBashReply('head -c 700000 /dev/urandom > data')
  for (let turn = 0; turn < 4; turn++) await fixture.run(['--yes', '-s', 'a', 'go'])
  const copyDirectory = join(fixture.state, 'copies')
  assert.ok(
    readdirSync(copyDirectory).reduce((total, name) => total + statSync(join(copyDirectory, name)).size, 0) <
      2 * 2 ** 20,
  )
  assert.equal((await fixture.run(['--yes', '/undo'])).code, 0)
  assert.match((await fixture.run(['--yes', '/undo'])).stdout, /Skipped data: its saved copy is no longer available/)
  await fixture.run(['--yes', '/delete'])
  assert.deepEqual(readdirSync(copyDirectory), ['usage'])
})

test('if the changes cannot be recorded, the run stops and the snapshot is kept', async (t) => {
  const fixture = await createFixture(t, [createBashReply('rm notes'), 'done'])
  commitFiles(fixture, {})
  fixture.write('notes', 'only copy')
  const blockingFile = fixture.write(join(fixture.state, 'copies'), 'not a directory')
  assert.match((await fixture.run(['--yes', 'go'])).stderr, /Its snapshot is kept/)
  assert.equal((await fixture.run(['--yes', '/undo'])).code, 2)
  rmSync(blockingFile)
  assert.deepEqual([(await fixture.run(['--yes', '/undo'])).code, fixture.read('notes')], [0, 'only copy'])
})

test('a partial undo exits with 2, and is repeated until it succeeds or is skipped', async (t) => {
  const createTurn = (content) => [createBashReply(`echo ${content} | tee a > b`), 'done']
  const fixture = await createFixture(t, [...createTurn(1), ...createTurn(2)])
  commitFiles(fixture, { a: '0\n', b: '0\n' })
  for (const prompt of ['one', 'two']) await fixture.run(['--yes', '-s', 'a', prompt])
  const runUndo = async (...args) => [
    (await fixture.run(['--yes', '/undo', ...args])).code,
    fixture.read('a') + fixture.read('b'),
  ]
  fixture.write('b', 'user\n')
  for (const _ of ['first', 'repeated']) assert.deepEqual(await runUndo(), [2, '1\nuser\n'])
  fixture.write('b', '2\n')
  assert.deepEqual(await runUndo(), [0, '1\n1\n'])
  fixture.write('b', 'user\n')
  assert.deepEqual(await runUndo(), [2, '0\nuser\n'])
  assert.deepEqual(await runUndo('skip'), [0, '0\nuser\n'])
  assert.match((await fixture.run(['/undo'])).stderr, /nothing to undo/)
})

test("a commit by the user and another agent's changes during a command are kept", async (t) => {
  const fixture = await createFixture(
    t,
    createScriptByPrompt({
      first: [createBashReply(`rm notes; ${WAIT_FOR_RELEASE}; echo 1 > a`)],
      second: [createToolCallReply('edit', { path: 'b', old: '0', new: '2' }), createBashReply('echo 2 > c')],
    }),
  )
  const runGit = commitFiles(fixture, { a: '0', b: '0', c: '0' })
  fixture.write('notes', 'only copy')
  const firstRun = fixture.start(['--yes', '-s', 'first', 'first'])
  await waitUntil(() => fileExists(fixture, '../started'))
  await fixture.run(['--yes', '-s', 'second', 'second'])
  runGit('commit', '-qam', 'By the user')
  fixture.write('../release', '')
  await firstRun.done
  const runUndo = async (name) => [
    (await fixture.run(['--yes', '-s', name, '/undo'])).code,
    ...['notes', 'a', 'b', 'c'].map(fixture.read),
  ]
  assert.deepEqual(await runUndo('first'), [0, 'only copy', '0', '2', '2\n'])
  assert.deepEqual(await runUndo('second'), [0, 'only copy', '0', '0', '0'])
})

test('overlapping changes of two subagents to one file are reverted', async (t) => {
  const fixture = await createFixture(
    t,
    createScriptByPrompt({
      go: [{ calls: ['first', 'second'].map((prompt) => ({ name: 'subagent', args: { prompt } })) }],
      first: [createBashReply(`echo 1 >> log; ${WAIT_FOR_RELEASE}; echo 1 >> log`)],
      second: [
        createBashReply('until [ -e ../started ]; do sleep 0.02; done; echo 2 >> log'),
        createToolCallReply('edit', { path: 'log', old: 'start', new: 'edited' }),
        createBashReply('touch ../release; echo 2 >> log'),
      ],
    }),
  )
  commitFiles(fixture, { log: 'start\n' })
  await assertUndoRestores(fixture, '--yes')
})

test('/undo after a shell escape reverts the preceding turn', async (t) => {
  const fixture = await createFixture(t, [
    'ok',
    createToolCallReply('write', { path: 'new/a', content: 'a' }),
    'written',
    'ok',
  ])
  await fixture.run(['first'])
  const terminal = await fixture.terminal(['-c', '--yes', '-i', 'second'])
  await terminal.waitFor(/written.*›$/s)
  terminal.type(`!echo hi${KEYS.enter}`)
  await terminal.waitFor(/Exit 0.*›$/s)
  terminal.type(`/undo${KEYS.enter}`)
  await terminal.waitFor(/Removed new\/a.*›$/s)
  terminal.type(`third${KEYS.enter}`)
  await waitUntil(() => fixture.requests.length === 4)
  assert.deepEqual([getUserMessages(fixture), fileExists(fixture, 'new')], [['first', 'third'], false])
})

test('write replaces a file only if the model has seen its present content', async (t) => {
  const names = ['attached', 'printed', 'attached-stale', 'printed-stale', 'partial', 'edited', 'unseen', 'empty']
  const fixture = await createFixture(t, [
    createBashReply('cat printed "printed-stale"; head -n 1 partial'),
    createToolCallReply('edit', { path: 'edited', old: 'second', new: '2' }),
    'ok',
    { calls: names.map((path) => ({ name: 'write', args: { path, content: 'new' } })) },
    'ok',
  ])
  for (const name of names) fixture.write(name, name === 'empty' ? '' : `${name}\r\nsecond\r\n`)
  await fixture.run(['--yes', '-f', 'attached', '-f', 'attached-stale', 'look'])
  for (const name of ['attached-stale', 'printed-stale']) fixture.write(name, `${name}\r\n`)
  await fixture.run(['--yes', '-c', 'write'])
  assert.deepEqual(
    names.filter((name) => fixture.read(name) === 'new'),
    ['attached', 'printed', 'empty'],
  )
})
