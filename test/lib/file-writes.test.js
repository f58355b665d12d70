import '../support/commonjs-globals.js'
import assert from 'node:assert/strict'
import {
  appendFileSync,
  chownSync,
  existsSync,
  linkSync,
  readdirSync,
  statSync,
  symlinkSync,
  utimesSync,
} from 'node:fs'
import { join } from 'node:path'
import test from 'node:test'
import { replaceFile } from '../../src/lib/files/write.ts'
import { createDiskFaultEnv } from '../support/disk-faults.js'
import {
  createEditCall,
  createKeyFixture,
  createReadCall,
  createWriteCall,
  runToolRounds,
  scriptToolRounds,
} from '../support/file-calls.js'
import { createFixture, createToolCallReply, SKIP_ON_BINARY } from '../support/fixture.js'

test('/undo restores a file that was partially written in place before SIGKILL', SKIP_ON_BINARY, async (t) => {
  const originalContent = `${'long line\n'.repeat(50)}end\n`
  const fixture = await createFixture(t, [
    createToolCallReply('edit', { path: 'a', old: 'long line\n', new: '', all: true }),
    'ok',
  ])
  linkSync(fixture.write('a', originalContent), join(fixture.cwd, 'hard link'))
  const run = await fixture.run(['-y', 'go'], {
    env: createDiskFaultEnv({ kill: 'ftruncateSync', under: fixture.cwd }),
  })
  assert.deepEqual([run.signal, [originalContent, 'end\n'].includes(fixture.read('a'))], ['SIGKILL', false])
  assert.match((await fixture.run(['/undo'])).stdout, /Restored a/)
  assert.equal(fixture.read('hard link'), originalContent)
})

test(
  'a disk failure at any write leaves each file old or new, and data loss never exits with code 0',
  SKIP_ON_BINARY,
  async (t) => {
    const script = ({ body }) =>
      [
        createToolCallReply('edit', { path: 'a', old: 'old', new: 'new' }),
        createToolCallReply('bash', { command: 'echo ran >> log' }),
        'done',
      ][body.messages.filter(({ role }) => role === 'tool').length]
    const [OLD_CONTENT, NEW_CONTENT] = ['old', 'new'].map((word) => `${word}\n${'rest\n'.repeat(2000)}`)
    const fixture = await createFixture(t, script)
    let failureCount = 0

    /** Fails write number `writeNumber` of `command`. Returns `undefined` if the run makes fewer writes. */
    async function runWithWriteFailure(writeNumber, command) {
      const env = createDiskFaultEnv({
        nth: writeNumber,
        under: fixture.home,
        marker: join(fixture.home, `failed-${++failureCount}`),
      })
      const run = await fixture.shell(`chat ${command} > out`, { env })
      assert.ok([OLD_CONTENT, NEW_CONTENT].includes(fixture.read('a')), `${command}, write ${writeNumber}`)
      assert.doesNotMatch(run.stderr, /\n\s+at |Unexpected error/)
      assert.deepEqual(
        readdirSync(fixture.cwd).filter((name) => name.startsWith('.')),
        [],
      )
      return existsSync(join(fixture.home, `failed-${failureCount}`)) ? run : undefined
    }

    for (let writeNumber = 1; ; writeNumber++) {
      fixture.write('a', OLD_CONTENT)
      fixture.write('log', '')
      const run = await runWithWriteFailure(writeNumber, `-y -s run${writeNumber} go`)
      if (!run) break
      if (run.code === 0) {
        const hasErrorResult = /^Error: /.test(fixture.getToolResults()[0])
        assert.deepEqual(
          [fixture.read('out'), fixture.read('a'), fixture.readJournal(`run${writeNumber}`).at(-1).outcome],
          ['done\n', hasErrorResult ? OLD_CONTENT : NEW_CONTENT, 'done'],
        )
      } else if (/\/continue/.test(run.stderr)) {
        assert.equal((await fixture.run(['-y', '-s', `run${writeNumber}`, '/continue'])).stdout, 'done\n')
      } else assert.match(run.stderr, /Run the command again|Cannot write to stdout|--no-save/)
      assert.ok(fixture.read('log').length <= 'ran\n'.length)
    }
    assert.ok(failureCount > 15)

    for (let writeNumber = 1; ; writeNumber++) {
      fixture.write('a', OLD_CONTENT)
      await fixture.run(['-y', '-s', `undo${writeNumber}`, 'go'])
      const run = await runWithWriteFailure(writeNumber, `-s undo${writeNumber} /undo`)
      if (!run) break
      if (run.code !== 0 && !/Cannot write to stdout/.test(run.stderr)) {
        assert.equal((await fixture.run(['-s', `undo${writeNumber}`, '/undo'])).code, 0)
      }
      assert.equal(fixture.read('a'), OLD_CONTENT)
    }
  },
)

test('write rejects a file modified since it was read, also after an edit and in a later run', async (t) => {
  const fixture = await createKeyFixture(t)
  const file = fixture.write('a', 'one\n')
  await runToolRounds(fixture, [[createReadCall('a')]])
  appendFileSync(file, 'mine\n')
  const [, staleWriteResult, editResult, secondStaleResult] = await runToolRounds(
    fixture,
    [[createWriteCall('a', 'two\n'), createEditCall('a', 'one', 'ONE'), createWriteCall('a', 'two\n')]],
    ['-c'],
  )
  for (const result of [staleWriteResult, secondStaleResult])
    assert.match(result, /^Error: a has changed since it was read/)
  assert.match(editResult, /^Edited/)
  assert.equal(fixture.read('a'), 'ONE\nmine\n')

  await runToolRounds(
    fixture,
    [[createReadCall('a'), createWriteCall('a', 'two\n'), createEditCall('a', 'two', 'three')]],
    ['-c'],
  )
  utimesSync(file, 1, 1)
  await runToolRounds(fixture, [[createWriteCall('a', 'four\n')]], ['-c'])
  assert.equal(fixture.read('a'), 'four\n')
  fixture.write('a', 'FOUR\n')
  assert.match((await runToolRounds(fixture, [[createWriteCall('a', 'five\n')]], ['-c'])).at(-1), /has changed since/)
})

test('write rejects a partially read file', async (t) => {
  const fixture = await createKeyFixture(t)
  fixture.write('a', 'line\n'.repeat(3000))
  const rounds = [
    createReadCall('a'),
    createWriteCall('a', 'x'),
    createReadCall('a', { offset: 2001 }),
    createWriteCall('a', 'y'),
  ].map((toolCall) => [toolCall])
  const [, rejectedResult, , successResult] = await runToolRounds(fixture, rounds)
  assert.match(rejectedResult, /^Error: Only a part of a was read.*offset=-10000/)
  assert.match(successResult, /^Replaced/)
})

test('a write that exceeds the file size limit leaves no partial changes', async (t) => {
  const fixture = await createKeyFixture(t)
  fixture.write('plain', 'old')
  linkSync(fixture.write('linked', 'old'), join(fixture.cwd, 'twin'))
  scriptToolRounds(fixture, [
    ['plain', 'linked'].map((name) => createReadCall(name)),
    ['plain', 'linked', 'new', 'in/new/folders'].map((name) => createWriteCall(name, 'x'.repeat(50_000))),
  ])
  await fixture.shell('ulimit -f 20; chat --yes --no-save go')
  for (const result of fixture.getToolResults().slice(2)) assert.match(result, /^Error: .* was not written: EFBIG/)
  assert.deepEqual(readdirSync(fixture.cwd).sort(), ['linked', 'plain', 'twin'])
  assert.deepEqual([fixture.read('plain'), fixture.read('twin')], ['old', 'old'])
})

test('a file is replaced atomically, preserving its mode and owner', async (t) => {
  const fixture = await createKeyFixture(t)
  const file = fixture.write('a', 'a long first version', { mode: 0o751 })
  if (process.getuid() === 0) chownSync(file, 1234, 5678)
  symlinkSync('a', join(fixture.cwd, 'soft'))
  const statsBefore = statSync(file)
  replaceFile(join(fixture.cwd, 'soft'), Buffer.from('new'))
  const statsAfter = statSync(file)
  assert.notEqual(statsAfter.ino, statsBefore.ino)
  assert.deepEqual(
    [statsAfter.mode, statsAfter.uid, statsAfter.gid],
    [statsBefore.mode, statsBefore.uid, statsBefore.gid],
  )
  assert.equal(fixture.read('a'), 'new')
})
