// Tests `npm run install:binary` with temporary target directories. It builds dist/chat once, which CI then reuses.
import assert from 'node:assert/strict'
import { spawnSync } from 'node:child_process'
import fs from 'node:fs'
import { tmpdir } from 'node:os'
import { join, relative } from 'node:path'
import test, { after, before } from 'node:test'
import { createDeferred, createFixture, projectRoot, waitUntil } from '../support/fixture.js'
import { assertMainJobRuns } from './main-job.js'

const temporaryDirectory = fs.realpathSync(fs.mkdtempSync(join(tmpdir(), 'chat-install-')))
let firstInstallation

before(() => {
  const cwd = join(projectRoot, 'docs')
  const relativeDirectory = relative(cwd, join(temporaryDirectory, 'my bin'))
  firstInstallation = spawnSync('npm', ['run', 'install:binary', relativeDirectory], { cwd, encoding: 'utf8' })
})
after(() => fs.rmSync(temporaryDirectory, { recursive: true }))

/** Runs only the copy step. `pathDirectories` are relative to the fixture's home directory. */
function installExecutable(fixture, pathDirectories, args = []) {
  const PATH = pathDirectories.map((directory) => join(fixture.home, directory)).join(':')
  const command = [process.execPath, join(projectRoot, 'scripts/install-binary.js')]
  return fixture.run(args, { command, env: { PATH } })
}

test('one command builds and installs an executable that runs the main job', async (t) => {
  const { status, stderr } = firstInstallation
  assert.equal(status, 0, stderr)
  assert.ok(stderr.includes(`export PATH='${temporaryDirectory}/my bin':"$PATH"`), stderr)
  await assertMainJobRuns(t, join(temporaryDirectory, 'my bin/chat'))
})

test('the default directory is one on PATH, or else ~/.local/bin with a warning', async (t) => {
  const fixture = await createFixture(t)
  const onPath = await installExecutable(fixture, ['other', 'bin'])
  assert.deepEqual([onPath.code, onPath.stderr, fs.readdirSync(join(fixture.home, 'bin'))], [0, '', ['chat']])
  const offPath = await installExecutable(fixture, ['other'])
  assert.match(offPath.stdout, /^Installed .*\/\.local\/bin\/chat\./)
  assert.match(offPath.stderr, /\.local\/bin is not on PATH/)
})

test('an upgrade replaces the installed copy while it runs', async (t) => {
  const deferred = createDeferred()
  const fixture = await createFixture(t, [{ text: 'answered', after: deferred.after }])
  const installedPath = join(fixture.home, 'custom/chat')
  await installExecutable(fixture, [], ['~/custom'])
  const oldInode = fs.statSync(installedPath).ino
  const subprocess = fixture.start(['hi'], { command: [installedPath] })
  await waitUntil(() => fixture.requests.length > 0)
  const { code, stderr } = await installExecutable(fixture, ['.local/bin', 'custom'])
  assert.deepEqual([code, stderr], [0, ''])
  assert.notEqual(fs.statSync(installedPath).ino, oldInode)
  deferred.release()
  assert.equal((await subprocess.done).stdout, 'answered\n')
})

test('another program or a symlink is never replaced, and a program earlier on PATH is named', async (t) => {
  const fixture = await createFixture(t)
  const otherProgramPath = fixture.write('../other/chat', '#!/bin/sh\n', { mode: 0o755 })
  const conflict = await installExecutable(fixture, [], ['../other'])
  assert.match(conflict.stderr, /other\/chat is not a build of this program/)

  const symlinkPath = join(fixture.cwd, 'chat')
  fs.symlinkSync(otherProgramPath, symlinkPath)
  const symlink = await installExecutable(fixture, [], ['.'])
  assert.match(symlink.stderr, /is a symlink to .*other\/chat/)
  assert.deepEqual([conflict.code, symlink.code], [1, 1])
  assert.deepEqual([fs.readlinkSync(symlinkPath), fixture.read(otherProgramPath)], [otherProgramPath, '#!/bin/sh\n'])

  const shadowed = await installExecutable(fixture, ['other', 'bin'])
  assert.equal(shadowed.code, 0)
  assert.ok(shadowed.stderr.includes(`${otherProgramPath} comes first on PATH`), shadowed.stderr)
})

test('an invalid directory argument is an error without a stack trace', async (t) => {
  const fixture = await createFixture(t)
  for (const args of [[''], ['--help'], ['a', 'b'], [fixture.write('file.txt', '')]]) {
    const { code, stderr } = await installExecutable(fixture, [], args)
    assert.equal(code, 1)
    assert.match(stderr, /^Cannot install the executable\. .*\n(To choose .*\n)?$/)
  }
  assert.deepEqual(fs.readdirSync(fixture.cwd), ['file.txt'])
})
