import assert from 'node:assert/strict'
import { spawnSync } from 'node:child_process'
import { cpSync, existsSync, globSync, readdirSync, readFileSync, rmSync, symlinkSync, utimesSync } from 'node:fs'
import { join } from 'node:path'
import test from 'node:test'
import { createFixture, createToolCallReply, projectRoot, waitUntil } from './support/fixture.js'

/** Copies the checkout, with a symlink to the original node_modules. */
function copyCheckout(fixture) {
  const checkoutDirectory = join(fixture.home, 'checkout')
  const excludedPattern = /^(node_modules|dist|test|bench|docs|\.git|\.building.*)$/
  for (const name of readdirSync(projectRoot).filter((name) => !excludedPattern.test(name))) {
    cpSync(join(projectRoot, name), join(checkoutDirectory, name), { recursive: true })
  }
  symlinkSync(join(projectRoot, 'node_modules'), join(checkoutDirectory, 'node_modules'))
  // An old mtime on package-lock.json prevents the copy from running npm install.
  utimesSync(join(checkoutDirectory, 'package-lock.json'), 0, 0)
  return checkoutDirectory
}

/** Copies the files that npm installs. */
function copyInstallation(fixture) {
  const directory = join(fixture.home, 'installed')
  const { files } = JSON.parse(readFileSync(join(projectRoot, 'package.json'), 'utf8'))
  for (const name of [...files, 'package.json'])
    cpSync(join(projectRoot, name), join(directory, name), { recursive: true })
  symlinkSync(join(projectRoot, 'node_modules'), join(directory, 'node_modules'))
  return directory
}

test('the build tolerates invalid tool files and a killed build, and a failure preserves dist/', async (t) => {
  const fixture = await createFixture(t)
  const checkoutDirectory = copyCheckout(fixture)
  const runChat = (...args) => fixture.run(args, { command: [process.execPath, join(checkoutDirectory, 'bin/chat')] })
  const listBuildArtifacts = () => readdirSync(checkoutDirectory).filter((name) => name.startsWith('.building'))
  fixture.write(`${checkoutDirectory}/tools/broken.ts`, 'export default {{')
  fixture.write(`${checkoutDirectory}/tools/lost.ts`, "import 'no-such-library'\nexport default {}")
  fixture.write(
    `${checkoutDirectory}/tools/waits.ts`,
    "const description = await 'Waited'\nexport default { description, run() {} }",
  )
  const { pid: exitedPid } = spawnSync('true')
  symlinkSync(`${exitedPid}@${Date.now()}`, join(checkoutDirectory, '.building'))
  fixture.write(`${checkoutDirectory}/.building-${exitedPid}/chat.cjs`, 'half')

  assert.match((await runChat('--version')).stdout, /^chat \d/)
  assert.deepEqual(listBuildArtifacts(), [])
  const { code, stdout, stderr } = await runChat('/tools')
  assert.deepEqual([code, /waits +Waited/.test(stdout), /\* read/.test(stdout)], [0, true, true])
  assert.match(stderr, /^chat: .*broken\.ts was skipped.*\nchat: .*lost\.ts was skipped/)

  fixture.write(`${checkoutDirectory}/src/cli/run.ts`, 'export {{')
  const failedRun = await runChat('--version')
  assert.deepEqual([failedRun.code, /src\/cli\/run\.ts/.test(failedRun.stderr)], [2, true])
  assert.deepEqual([existsSync(join(checkoutDirectory, 'dist/chat.cjs')), listBuildArtifacts()], [true, []])
})

test('an edit to any file of a bundled tool takes effect without a rebuild', async (t) => {
  const fixture = await createFixture(t)
  const checkoutDirectory = copyInstallation(fixture)
  const listTools = () => fixture.run(['/tools'], { command: [process.execPath, join(checkoutDirectory, 'bin/chat')] })
  assert.doesNotMatch((await listTools()).stderr, /edited/)
  const helperPath = join(checkoutDirectory, 'tools/read/pages.ts')
  fixture.write(helperPath, `${readFileSync(helperPath, 'utf8')}\nconsole.error('edited')`)
  assert.match((await listTools()).stderr, /edited/)
})

test('the third-party notices list each bundled library with its license text', () => {
  const notices = readFileSync(join(projectRoot, 'THIRD-PARTY-LICENSES.md'), 'utf8')
  // jiti is installed with its own license file, and jiti.cjs only re-exports it.
  const bundledLibraries = readdirSync(join(projectRoot, 'dist/lib'))
    .filter((file) => file !== 'jiti.cjs')
    .map((file) => /^(@[^+]+\+)?[^+.]+/.exec(file)[0].replace('+', '/'))
  assert.deepEqual(
    bundledLibraries.filter((name) => !notices.includes(`\n## ${name} `)),
    [],
  )
  assert.match(notices, /## yaml .*\n\nLicence: ISC\n\n`+text\nCopyright/)
})

test('an installation without dist/ names ignore-scripts as the cause', async (t) => {
  const fixture = await createFixture(t)
  const launcher = fixture.write('package/bin/chat', fixture.read(join(projectRoot, 'bin/chat')))
  const { code, stderr } = await fixture.run(['hi'], { command: [process.execPath, launcher] })
  assert.equal(code, 2)
  assert.match(stderr, /^chat: this installation has no dist\/.*--ignore-scripts=false.*\n$/)
})

test('a short answer loads no lazy chunk, tool, library or unused built-in module', async (t) => {
  const fixture = await createFixture(t)
  const preload = fixture.write(
    'report.cjs',
    `process.on('exit', () => console.error(JSON.stringify([Object.keys(require.cache), process.moduleLoadList])))`,
  )
  const command = [process.execPath, '--require', preload, join(projectRoot, 'bin/chat')]
  // The first two runs fill the cache of tool definitions.
  for (let runCount = 0; runCount < 2; runCount++) await fixture.run(['hi'], { command })
  const [files, builtins] = JSON.parse((await fixture.run(['hi'], { command })).stderr)
  const bundleNames = files.flatMap((path) => /\/dist\/([^.]+)/.exec(path)?.[1] ?? [])
  assert.deepEqual(bundleNames.toSorted(), ['chat', 'core', 'rolldown-runtime', 'start'])
  assert.deepEqual(
    builtins.filter((name) => /^NativeModule (zlib|crypto|child_process|tls)$/.test(name)),
    [],
  )
})

test('chunk names are unique without their hashes, so that each chunk has its own bytecode cache', () => {
  const names = globSync('*.cjs', { cwd: join(projectRoot, 'dist') }).map((file) => file.split('.')[0])
  assert.ok(names.includes('core'))
  assert.deepEqual(
    names.filter((name, index) => names.indexOf(name) !== index),
    [],
  )
})

test('the source has no mutable export, which the build would copy', () => {
  const sources = globSync(`${projectRoot}/src/**/*.ts`)
  assert.ok(sources.length > 100)
  assert.deepEqual(
    sources.filter((path) => /^export (let|var) /m.test(readFileSync(path, 'utf8'))),
    [],
  )
})

test('a process whose build was replaced names that cause, and its conversation can be continued', async (t) => {
  const replyGate = Promise.withResolvers()
  const fixture = await createFixture(t, async ({ body }) => {
    await replyGate.promise
    return body.messages.at(-1).role === 'tool' ? 'done' : createToolCallReply('glob', { pattern: '*' })
  })
  const directory = copyInstallation(fixture)
  const chatProcess = fixture.start(['hi'], { command: [process.execPath, join(directory, 'bin/chat')] })
  await waitUntil(() => fixture.requests.length === 1)
  for (const path of globSync(`${directory}/dist/*batch.*`)) rmSync(path)
  replyGate.resolve()
  const { code, stderr } = await chatProcess.done
  assert.notEqual(code, 0)
  assert.match(stderr, /^chat: chat was updated or removed while this process was running\..*\n$/)
  assert.equal((await fixture.run(['/continue'])).stdout, 'done\n')
})
