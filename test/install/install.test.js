// Installs the committed tree as a user would. Requires the package registry, so it is excluded from the default suite.
import assert from 'node:assert/strict'
import { execFileSync } from 'node:child_process'
import { existsSync, mkdtempSync, realpathSync, rmSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import test, { after } from 'node:test'
import { createFixture, createToolCallReply, projectRoot } from '../support/fixture.js'
import { assertMainJobRuns } from './main-job.js'

const temporaryDirectory = mkdtempSync(join(tmpdir(), 'chat-install-'))
const runShell = (commandLine, cwd = temporaryDirectory) =>
  execFileSync('sh', ['-c', commandLine], { cwd, encoding: 'utf8', stdio: 'pipe' })
after(() => {
  runShell('chmod -R u+w .')
  rmSync(temporaryDirectory, { recursive: true })
})

async function assertInstallationWorks(t, prefix) {
  const packageDirectory = realpathSync(join(prefix, 'lib/node_modules/pipechat'))
  const megabytes = Number.parseInt(runShell('du -sk .', packageDirectory), 10) / 1024
  t.diagnostic(`${megabytes.toFixed(1)} MB installed`)
  assert.ok(megabytes < 40)
  assert.ok(packageDirectory.startsWith(realpathSync(prefix)))
  for (const file of [
    'dist/chat.1',
    'dist/types/src/index.d.ts',
    'widgets',
    'tools/_template.ts',
    'THIRD-PARTY-LICENSES.md',
  ])
    assert.ok(existsSync(join(packageDirectory, file)), file)
  runShell('chmod -R a-w . && touch ../before', packageDirectory)

  const calls = [
    createToolCallReply('shout'),
    createToolCallReply('skill', { name: 'write-tool' }),
    createToolCallReply('bash', { command: 'echo ran' }),
  ].flatMap((reply) => reply.calls)
  const fixture = await createFixture(t, [{ calls }, 'answered'])
  fixture.configure(
    'tools/shout.ts',
    'import { stringify } from "yaml"\nexport default { description: "x", run: (): string => stringify("LOUD") }',
  )
  const run = await fixture.run(['-yq', 'hi'], { command: [join(prefix, 'bin/chat')] })
  assert.deepEqual([run.stdout, run.stderr], ['answered\n', ''])
  assert.match(fixture.requests[0].body.messages[0].content, /assistant in a terminal/)
  assert.match(fixture.getToolResults().join('|'), /^LOUD\n\|[\s\S]*\/reload[\s\S]*\|ran/)
  await assertMainJobRuns(t, join(prefix, 'bin/chat'))
  // root can write to a read-only directory, so this also checks for modified files.
  assert.equal(runShell('find . -newer ../before', packageDirectory), '')

  runShell(
    `chmod -R u+w . && sed -i.old 's/export default {/export default { name: "edited",/' tools/glob.ts`,
    packageDirectory,
  )
  assert.match(
    (await fixture.run(['/tools'], { command: [join(prefix, 'bin/chat')] })).stdout,
    /^. edited +List files/m,
  )
}

test('a fresh clone installs and builds with progress on stderr, and its tarball installs', async (t) => {
  runShell(`git clone -q '${projectRoot}' clone`)
  const fixture = await createFixture(t)
  const env = {
    ...process.env,
    ...fixture.env,
    HOME: process.env.HOME,
    XDG_CONFIG_HOME: fixture.home,
    XDG_STATE_HOME: fixture.home,
    XDG_CACHE_HOME: fixture.home,
  }
  const run = await fixture.run(['hi'], { command: [join(temporaryDirectory, 'clone/bin/chat')], input: 'piped', env })
  assert.deepEqual(
    [run.stdout, /installing/.test(run.stderr), /piped/.test(fixture.requests[0].raw)],
    ['ok\n', true, true],
  )
  assert.equal(runShell('git status --porcelain', join(temporaryDirectory, 'clone')), '')
  runShell('npm pack --pack-destination ..', join(temporaryDirectory, 'clone'))
  runShell('npm install --global --prefix from-tarball ./pipechat-*.tgz')
  await assertInstallationWorks(t, join(temporaryDirectory, 'from-tarball'))
})

test('the package installs from a git URL', async (t) => {
  runShell(`npm install --global --install-links --prefix from-git 'git+file://${projectRoot}'`)
  await assertInstallationWorks(t, join(temporaryDirectory, 'from-git'))
})
