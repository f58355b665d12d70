// Whatever a turn changes in auto mode, /undo restores, also after a kill or a disk fault. UNDO_SEEDS=20 runs more cases.
import assert from 'node:assert/strict'
import { existsSync } from 'node:fs'
import { join } from 'node:path'
import test from 'node:test'
import { createSeededRandom } from '../support/crash.js'
import { createDiskFaultEnv } from '../support/disk-faults.js'
import { createFixture, createToolCallReply, isBinary, waitUntil } from '../support/fixture.js'
import { commitFiles } from '../support/repository.js'
import { listTree } from '../support/tree.js'

const SEED_COUNT = Number(process.env.UNDO_SEEDS ?? 4)
const DIRECTORIES = ['.', 'src', 'src/deep', 'ignored', 'nested', "'a b'", String.raw`$'d\xff'`]
const NAMES = ['a.txt', 'b.crlf', 'c.rot', 'd.log', '__proto__', 'é', String.raw`$'n\nl'`, String.raw`$'\xe9\xff'`]
const MODES = ['600', '640', '755', '444', '2755']
/** The single executable cannot preload the code that injects disk faults. */
const FAULTS = isBinary ? ['none', 'kill'] : ['disk', 'kill', 'undo-disk', 'undo-kill']

function createGenerator(seed, secret) {
  const random = createSeededRandom(seed * 7919)
  const pickInteger = (limit) => Math.floor(random() * limit)
  const pickItem = (items) => items[pickInteger(items.length)]
  const pickPath = () => `./${pickItem(DIRECTORIES)}/${pickItem(NAMES)}`
  const pickDirectory = () => `./${pickItem(DIRECTORIES.slice(1))}`
  const pickContent = () =>
    pickItem([
      `'${pickInteger(1e6)}\\n'`,
      `'one\\r\\ntwo\\n'`,
      `'\\0\\377'`,
      "''",
      `'key=${secret} [redacted CHAT_API_KEY]'`,
    ])
  const creators = [
    () => `printf ${pickContent()} > ${pickPath()}`,
    () => `printf ${pickContent()} >> ${pickPath()}`,
    () => `yes ${pickInteger(1e6)} | head -c ${pickInteger(2e6)} > ${pickPath()}`,
    () => `ln -sfn ${pickItem(['a.txt', 'missing', '../src'])} ${pickPath()}`,
    () => `chmod ${pickItem(MODES)} ${pickPath()}`,
    () => `chmod ${pickItem(['700', '750'])} ${pickDirectory()}`,
    () => `mkdir -p ${pickPath()}/empty`,
  ]
  const mutators = [
    ...creators,
    () => `rm -rf ${pickPath()}`,
    () => `rm -rf ${pickDirectory()}`,
    () => `mv -T ${pickPath()} ${pickPath()}`,
    () => `mv -T ${pickDirectory()} ${pickPath()}`,
    () => `ln -f ${pickPath()} ${pickPath()}`,
    () => `mkdir -p ${pickDirectory()}`,
    () => `echo x > ../outside; echo x >> ~/.gitconfig`,
    () => 'rm -f .gitignore',
  ]
  const createScript = (generators, length) => Array.from({ length }, () => pickItem(generators)()).join('\n')
  const createCall = (index) =>
    pickItem([
      () => createToolCallReply('write', { path: `${pickItem(['src', 'new/deep'])}/w${index}`, content: 'new\n' }),
      () => createToolCallReply('edit', { path: 'edited', old: 'text', new: `text ${index}` }),
      ...Array(4).fill(() =>
        createToolCallReply('sandbox', { command: createScript(mutators, 8).replaceAll(secret, 'x'), write: true }),
      ),
    ])()
  return { pickInteger, createCall, createFiles: (length) => createScript(creators, length) }
}

for (let seed = 1; seed <= SEED_COUNT; seed++) {
  const fault = FAULTS[seed % FAULTS.length]
  test(`/undo restores the tree (seed ${seed}, fault: ${fault})`, { skip: process.platform !== 'linux' }, async (t) => {
    const fixture = await createFixture(t)
    const { pickInteger, createCall, createFiles } = createGenerator(seed, fixture.env.CHAT_API_KEY)
    const attributes = '*.crlf text eol=crlf\n*.rot filter=rot\n'
    commitFiles(fixture, { '.gitignore': 'ignored/\n*.log\n', '.gitattributes': attributes, edited: 'text\n' })
    await fixture.shell(`git config filter.rot.clean 'tr 0-9a-z 1-90b-za'; mkdir -p ${DIRECTORIES.join(' ')}
      ${createFiles(60)}
      git add -A . ':!nested'; git commit -qm Files; git init -q --template= nested; mkfifo ignored/fifo
      ${createFiles(20)}`)
    const listState = () =>
      [...listTree(fixture.cwd), ...listTree(fixture.home, ['work', '.local', '.cache'])].join('\n')
    const expectedState = listState()

    const calls = Array.from({ length: 6 }, (_, index) => createCall(index))
    if (fault === 'kill')
      calls.push(createToolCallReply('sandbox', { command: 'rm -rf src ignored; touch kill; sleep 60', write: true }))
    fixture.provider.script = [...calls, 'done']
    const createFaultEnv = (kind, options) =>
      fault === kind ? createDiskFaultEnv({ under: fixture.home, ...options }) : {}
    const turn = fixture.start(['--auto', 'go'], {
      env: createFaultEnv('disk', { under: join(fixture.state, 'copies'), nth: 3 + pickInteger(12) }),
    })
    if (fault === 'kill') {
      await waitUntil(
        () => existsSync(join(fixture.cwd, 'kill')),
        () => turn.stderr,
      )
      turn.child.kill('SIGKILL')
    }
    const { stderr } = await turn.done
    assert.notEqual(listState(), expectedState, stderr)
    if (fault === 'disk') assert.match(stderr, /ENOSPC/)

    const undoEnv = {
      ...createFaultEnv('undo-disk', { nth: 2 + pickInteger(8) }),
      ...createFaultEnv('undo-kill', { kill: 'writeFileSync', under: fixture.cwd }),
    }
    let undo = await fixture.run(['--yes', '/undo'], { env: undoEnv })
    if (fault.startsWith('undo') && undo.code !== 0) undo = await fixture.run(['--yes', '/undo'])
    assert.equal(undo.code, 0, stderr + undo.stdout + undo.stderr)
    assert.equal(listState(), expectedState)
  })
}
