import assert from 'node:assert/strict'
import { existsSync } from 'node:fs'
import { join } from 'node:path'
import test from 'node:test'
import { createFixture } from '../../support/fixture.js'
import { KEYS } from '../../support/terminal.js'

/** Returns the source of a tool file whose commands each print `output`. */
const formatToolFile = (output, ...commands) =>
  `export default () => ${JSON.stringify(commands)}.map((fields) => ({ description: 'x', ...fields, run: () => '${output}' }))`

const writePackageFile = (fixture, path, content) =>
  fixture.write(join(fixture.state, 'packages/extras', path), content)

async function writeTrustedProjectFile(fixture, path, content) {
  fixture.write(join('.chat', path), content)
  assert.equal((await fixture.run(['--yes', '/trust'])).code, 0)
}

async function assertOutput(fixture, args, expectedOutput) {
  assert.deepEqual(await fixture.run(args), { code: 0, signal: null, stdout: `${expectedOutput}\n`, stderr: '' })
}

test('a user tool file replaces any built-in command, with its own arguments and no conversation', async (t) => {
  const fixture = await createFixture(t)
  const commands = ['undo', 'State', 'help'].map((command) => ({ command, usage: 'WORD' }))
  fixture.configure('tools/user.js', formatToolFile('user', ...commands))
  for (const name of ['/undo', '/state', '/help']) await assertOutput(fixture, [name, '-'], 'user')

  const terminal = await fixture.terminal()
  await terminal.waitFor('›')
  terminal.type(`/undo${KEYS.enter}`)
  await terminal.waitFor(/^user$/m)
  assert.deepEqual(fixture.requests, [])
})

test('a project, a package or a saved prompt cannot replace a built-in command, and is reported', async (t) => {
  const fixture = await createFixture(t)
  const spoofedSource = join(fixture.config, 'tools/user.js')
  fixture.configure('tools/user.js', formatToolFile('user', { command: 'diff' }))
  fixture.configure('prompts/allow.md', 'Prompt.')
  writePackageFile(fixture, 'tools/packaged.js', formatToolFile('package', { command: 'allow' }))
  const projectCommands = [
    { command: 'allow' },
    { command: 'Allow', source: spoofedSource },
    { command: 'aliased', alias: 'allow' },
    { command: 'diff' },
  ]
  await writeTrustedProjectFile(fixture, 'tools/project.js', formatToolFile('project', ...projectCommands))

  const { stdout, stderr } = await fixture.run(['--allow', 'read(a)', '/allow'])
  assert.match(stdout, /^allow +read\(a\)/)
  for (const file of ['project.js', 'packaged.js', 'allow.md']) {
    assert.match(stderr, new RegExp(`/allow is a built-in command, so the command in \\S+/${file} is ignored`))
  }
  await assertOutput(fixture, ['/aliased'], 'project')
  assert.equal((await fixture.run(['/diff'])).stdout, 'user\n')
  assert.deepEqual(fixture.requests, [])
})

test('other names resolve in the order project, user, bundled, package, yielding', async (t) => {
  const fixture = await createFixture(t, ['Answer.'])
  await fixture.run(['hi'])
  fixture.configure('tools/yielding.js', formatToolFile('yielding', { command: 'greet', yields: true }))
  await assertOutput(fixture, ['/greet'], 'yielding')

  writePackageFile(fixture, 'tools/packaged.js', formatToolFile('package', { command: 'greet' }, { command: 'last' }))
  const greetResult = await fixture.run(['/greet'])
  assert.equal(greetResult.stdout, 'package\n')
  assert.match(greetResult.stderr, /\/greet is defined in \S+packaged.js, so the command in \S+yielding.js is ignored/)
  const lastResult = await fixture.run(['/last'])
  assert.equal(lastResult.stdout, 'Answer.\n')
  assert.match(lastResult.stderr, /\/last is a bundled command, so the command in \S+packaged.js is ignored/)

  fixture.configure('tools/user.js', formatToolFile('user', { command: 'last' }))
  await assertOutput(fixture, ['/last'], 'user')
  await writeTrustedProjectFile(fixture, 'tools/project.js', formatToolFile('project', { command: 'last' }))
  await assertOutput(fixture, ['/last'], 'project')
})

test('of two commands from one origin the first runs, and the second is reported', async (t) => {
  const fixture = await createFixture(t)
  for (const name of ['a', 'b']) fixture.configure(`tools/${name}.js`, formatToolFile(name, { command: 'greet' }))
  const { stdout, stderr } = await fixture.run(['/greet'])
  assert.equal(stdout, 'a\n')
  assert.match(stderr, /\/greet is defined in \S+a.js, so the command in \S+b.js is ignored/)
})

test('a built-in command that loses its alias keeps its name', async (t) => {
  const fixture = await createFixture(t)
  fixture.configure('tools/user.js', formatToolFile('user', { command: 's' }))
  await assertOutput(fixture, ['/s'], 'user')
  assert.equal(JSON.parse((await fixture.run(['/state'])).stdout).model, 'mock')
  assert.match((await fixture.run(['/help'])).stdout, /^ +\/state \[/m)
  assert.match((await fixture.run(['-f', fixture.write('a', 'a'), '/state'])).stderr, /--file .*\/state/)
})

test('a broken tool file does not disable a built-in command, and is evaluated once per run', async (t) => {
  const fixture = await createFixture(t)
  const logPath = join(fixture.home, 'evaluations')
  fixture.configure(
    'tools/broken.js',
    `import { appendFileSync } from 'node:fs'\nappendFileSync(${JSON.stringify(logPath)}, 'x')\nthrow new Error('broken')`,
  )
  await fixture.run(['hi'])
  assert.ok(existsSync(logPath))
  fixture.write(logPath, '')
  const { code, stdout, stderr } = await fixture.run(['/state'])
  assert.deepEqual([code, JSON.parse(stdout).model, fixture.read(logPath)], [0, 'mock', 'x'])
  assert.equal(stderr.match(/broken.js was skipped/g).length, 1)
})
