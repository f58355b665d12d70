import assert from 'node:assert/strict'
import { execFileSync } from 'node:child_process'
import { existsSync, readdirSync, readFileSync, rmSync, symlinkSync, truncateSync } from 'node:fs'
import { join } from 'node:path'
import test from 'node:test'
import { parsePackageSource } from '../../tools/package/source.ts'
import { createFixture, createToolCallReply, projectRoot } from '../support/fixture.js'
import { MB } from '../support/limits.js'

const formatToolModule = (answer) => `export default { description: 'A test', run: () => '${answer}' }`
const formatToolScript = (name) => `#!/bin/sh\n# ---\n# name: ${name}\n# description: A test\n# ---\nprintf script\n`
const formatMarkdownFile = (name) => `---\nname: ${name}\ndescription: A test\n---\nText.\n`

/** Creates a fixture with a package source in `kit/` and a mock model that calls the package's tool. */
async function createPackageFixture(t) {
  const fixture = await createFixture(t, ({ body }) =>
    body.messages.at(-1).role === 'tool' ? 'done' : createToolCallReply('greet'),
  )
  const packagesDirectory = join(fixture.state, 'packages')
  const identity = ['-c', 'user.name=Test', '-c', 'user.email=test@example.com']
  const runGit = (...args) =>
    execFileSync('git', [...identity, ...args], {
      cwd: join(fixture.cwd, 'kit'),
      env: fixture.env,
      encoding: 'utf8',
    }).trim()
  fixture.write('kit/tools/greet.js', formatToolModule('one'))
  return Object.assign(fixture, {
    packages: packagesDirectory,
    git: runGit,
    commit() {
      if (!existsSync(join(fixture.cwd, 'kit/.git'))) runGit('init', '-q', '-b', 'main')
      runGit('add', '.')
      runGit('commit', '-qm', 'Change')
      return runGit('rev-parse', 'HEAD')
    },
    package: (...args) => fixture.run(['--yes', '/package', ...args]),
    stored: () => (existsSync(packagesDirectory) ? readdirSync(packagesDirectory) : []),
    record: () => JSON.parse(readFileSync(join(packagesDirectory, 'kit/.source.json'), 'utf8')),
    async greeting() {
      await fixture.run(['--yes', 'go'])
      return fixture.getToolResults()[0]
    },
    async refuses(args, expectedError) {
      const initialPackages = fixture.stored()
      const { code, stdout, stderr } = await fixture.package(...args)
      assert.deepEqual([code, stdout, fixture.stored()], [2, '', initialPackages])
      assert.match(stderr, expectedError)
      return stderr
    },
  })
}

const createArray = (length, createItem) => Array.from({ length }, (_, index) => createItem(index))

test('a directory package is added, listed, used, checked, updated and removed', async (t) => {
  const fixture = await createPackageFixture(t)
  fixture.write('kit/tools/run.sh', formatToolScript('shout'), { mode: 0o755 })
  fixture.write('kit/skills/folding/SKILL.md', formatMarkdownFile('folding'))
  fixture.write('kit/agents/critic.md', formatMarkdownFile('critic'))
  fixture.write('kit/widgets/dial.lisp', '')
  fixture.write('kit/server.mjs', readFileSync(join(projectRoot, 'test/fixtures/mcp/plain-server.js')))
  const server = { command: process.execPath, args: ['${packageFolder}/server.mjs', join(fixture.home, 'notes')] }
  fixture.write('kit/config.yaml', `\uFEFF${JSON.stringify({ mcpServers: { srv: server } })}\r\n`)

  assert.equal((await fixture.package('add', 'kit/')).code, 0)
  assert.match(
    (await fixture.run(['--dry-run', '-y', '/package', 'remove', 'kit'])).stderr,
    /cannot be combined with --dry-run/,
  )
  assert.deepEqual(fixture.record(), { version: 1, source: join(fixture.cwd, 'kit') })
  assert.equal(await fixture.greeting(), 'one')
  for (const name of ['shout', 'srv_echo']) assert.ok(fixture.getToolNames().includes(name), name)
  const items = ['tool greet', 'tool shout', 'skill folding', 'agent critic', 'widget dial', 'server srv']
  assert.equal(
    (await fixture.package('list')).stdout,
    `kit from ${fixture.cwd}/kit\n${items.map((item) => `  ${item}\n`).join('')}`,
  )
  assert.equal(JSON.parse((await fixture.run(['--json', '/package', 'list'])).stdout)[0].items.length, items.length)
  assert.match((await fixture.package('check')).stdout, /^kit from .* is valid/)

  fixture.write('kit/tools/greet.js', formatToolModule('two'))
  assert.equal(await fixture.greeting(), 'one')
  assert.equal((await fixture.package('update')).code, 0)
  assert.equal(await fixture.greeting(), 'two')

  assert.equal((await fixture.package('remove', 'kit')).code, 0)
  assert.match(await fixture.greeting(), /^Error: /)
  assert.deepEqual(fixture.stored(), [])
  assert.ok(existsSync(join(fixture.cwd, 'kit/tools/greet.js')))
})

test('add lists the executable items, executes none of them and requires confirmation', async (t) => {
  const fixture = await createPackageFixture(t)
  const markerFile = join(fixture.home, 'ran')
  fixture.write(
    'kit/tools/greet.js',
    `import fs from 'node:fs'\nfs.writeFileSync('${markerFile}', '')\n${formatToolModule('one')}`,
  )
  fixture.write(
    'kit/config.yaml',
    `mcpServers:\n  srv: { command: touch, args: [${markerFile}], env: { K: "\${CHAT_API_KEY}" } }`,
  )
  const { code, stderr } = await fixture.run(['/package', 'add', 'kit'])
  assert.equal(code, 2)
  assert.match(stderr, /greet \(tools\/greet\.js\): code that runs inside chat.*srv.*touch.*\$\{CHAT_API_KEY\}.*--yes/s)
  assert.match((await fixture.package('check', 'kit')).stdout, /is valid/)

  for (const [answer, expectedPackages] of [
    ['\r', []],
    ['y', ['kit']],
  ]) {
    const terminal = await fixture.terminal(['/package', 'add', 'kit'], { cols: 200 })
    await terminal.waitFor(/code that runs inside chat.*Add kit\?/s)
    terminal.type(answer)
    assert.deepEqual([await terminal.done, fixture.stored()], [expectedPackages.length ? 0 : 2, expectedPackages])
  }
  assert.equal(existsSync(markerFile), false)
})

test('a git source is pinned to its commit until it is updated', async (t) => {
  const fixture = await createPackageFixture(t)
  const firstCommit = fixture.commit()
  fixture.git('tag', '-am', 'One', 'v1')
  fixture.write('kit/tools/untracked.js', formatToolModule('no'))
  const url = `git:file://${fixture.cwd}/kit`
  assert.match((await fixture.package('add', `${url}@main`)).stdout, new RegExp(`commit ${firstCommit}`))
  assert.deepEqual(fixture.record(), { version: 1, source: `${url}@main`, commit: firstCommit })
  assert.deepEqual(readdirSync(join(fixture.packages, 'kit'), { recursive: true }).sort(), [
    '.source.json',
    'tools',
    'tools/greet.js',
  ])
  assert.match((await fixture.package('update', 'kit')).stdout, /up to date/)

  fixture.write('kit/tools/greet.js', formatToolModule('two'))
  const secondCommit = fixture.commit()
  assert.equal((await fixture.run(['/package', 'update'])).code, 2)
  assert.equal(await fixture.greeting(), 'one')
  await fixture.package('update')
  assert.deepEqual([await fixture.greeting(), fixture.record().commit], ['two', secondCommit])
  for (const [ref, commit] of [
    ['v1', firstCommit],
    [secondCommit.slice(0, 8), secondCommit],
  ]) {
    await fixture.package('update', 'kit', `git:kit@${ref}`)
    assert.equal(fixture.record().commit, commit)
  }
})

test('a failed update leaves the installed package unchanged', async (t) => {
  const fixture = await createPackageFixture(t)
  const commit = fixture.commit()
  await fixture.package('add', 'git:kit')
  fixture.write('kit/tools/greet.js', formatToolModule('two'))
  fixture.write('kit/tools/bad.sh', '#!/bin/sh\n')
  fixture.commit()
  await fixture.refuses(['update'], /tools\/bad\.sh: it has no header/)
  await fixture.refuses(['update', 'kit', 'git:kit@nope'], /has no branch, tag or commit "nope"/)
  rmSync(join(fixture.cwd, 'kit'), { recursive: true })
  await fixture.refuses(['update'], /git failed: .*does not exist/)
  assert.deepEqual([await fixture.greeting(), fixture.record().commit], ['one', commit])
})

test('a name that conflicts with a bundled, user, package or sibling item is rejected', async (t) => {
  const fixture = await createPackageFixture(t)
  await fixture.package('add', 'kit')
  const servers = { mcpServers: { srv: { command: 'true', disabled: true } } }
  fixture.configure('config.yaml', servers)
  fixture.configure('agents/critic.md', formatMarkdownFile('critic'))
  fixture.configure('widgets/dial.lisp', '')
  fixture.write(join(fixture.home, '.agents/skills/a/SKILL.md'), formatMarkdownFile('folding'))
  const files = {
    'tools/scripts.js': formatToolModule('x'),
    'tools/other.sh': formatToolScript('greet'),
    'tools/twin.js': formatToolModule('x'),
    'tools/twin/index.js': formatToolModule('x'),
    'agents/critic.md': formatMarkdownFile('critic'),
    'widgets/dial.lisp': '',
    'skills/b/SKILL.md': formatMarkdownFile('folding'),
    'config.yaml': JSON.stringify(servers),
  }
  for (const [path, content] of Object.entries(files)) fixture.write(`rival/${path}`, content, { mode: 0o755 })
  const stderr = await fixture.refuses(
    ['add', 'rival'],
    /tool name "greet" conflicts with \S+packages\/kit\/tools\/greet\.js/,
  )
  const conflictingNames = [...stderr.matchAll(/name "(\w+)" conflicts with/g)].map(([, name]) => name)
  assert.deepEqual(conflictingNames.sort(), ['critic', 'dial', 'folding', 'greet', 'scripts', 'srv', 'twin'])

  await fixture.refuses(['add', 'kit'], /"kit" already exists/)
  fixture.configure('tools/greet.js', formatToolModule('mine'))
  await fixture.refuses(['check'], /"greet" conflicts with \S+\.config/)
})

test("a package's skills are validated by the same rules as in the skill tool", async (t) => {
  const fixture = await createPackageFixture(t)
  const formatSkillFile = (name, body = '') => `---\nname: ${name}\ndescription: A test\n---\n${body}`
  fixture.write('kit/skills/a/SKILL.md', formatSkillFile('a', 'x'.repeat(2 ** 20)))
  await fixture.refuses(['add', 'kit'], /limit of 1 MB/)
  fixture.write('kit/skills/a/SKILL.md', formatSkillFile('a'))
  fixture.write('.claude/skills/a/SKILL.md', formatSkillFile('a'))
  await fixture.run(['/trust'])
  await fixture.refuses(['add', 'kit'], /"a" conflicts with \S+\.claude/)
  fixture.write('kit/skills/a/SKILL.md', formatSkillFile('[beta]'))
  symlinkSync('a', join(fixture.cwd, 'kit/skills/b'))
  assert.match((await fixture.package('add', 'kit')).stdout, /skill +\[beta\]/)
})

test('a symlink that escapes the package is rejected, and an internal one is preserved', async (t) => {
  const fixture = await createPackageFixture(t)
  const link = join(fixture.cwd, 'kit/tools/_link')
  for (const target of [
    fixture.write('outside', ''),
    '../../outside',
    '../..',
    '../../kit/tools/greet.js',
    'nowhere',
  ]) {
    symlinkSync(target, link)
    fixture.commit()
    for (const source of ['kit', 'git:kit'])
      await fixture.refuses(['add', source], /tools\/_link: a symlink must be relative/)
    rmSync(link)
  }
  symlinkSync('../tools/greet.js', link)
  await fixture.package('add', 'kit')
  assert.equal(readFileSync(join(fixture.packages, 'kit/tools/_link'), 'utf8'), formatToolModule('one'))
})

test('invalid input is reported and changes no package', async (t) => {
  const fixture = await createPackageFixture(t)
  fixture.write('empty/README.md', '')
  fixture.write('yaml/config.yaml', 'mcpServers: [')
  fixture.write('entry/config.yaml', 'mcpServers: { srv: { args: [] } }')
  fixture.write('skill/skills/a/SKILL.md', 'No front matter')
  truncateSync(fixture.write('huge/data', ''), 201 * 2 ** 20)
  await fixture.refuses(['add', 'empty'], /it has no tools\//)
  await fixture.refuses(['add', 'yaml'], /config\.yaml: /)
  await fixture.refuses(['add', 'entry'], /config\.yaml, server srv: the entry needs/)
  await fixture.refuses(['add', 'skill'], /skills\/a\/SKILL\.md: it has no description/)
  await fixture.refuses(['add', 'huge'], /limit of 20000 files and 200 MiB/)
  await fixture.refuses(['add', 'missing'], /missing is not a directory/)
  await fixture.refuses(['add', 'kit', '../up'], /Invalid package name "\.\.\/up"/)
  await fixture.refuses(['remove', '..'], /Package "\.\." not found/)
  await fixture.refuses(['install', 'kit'], /Usage:/)

  await fixture.package('add', 'kit')
  fixture.write(join(fixture.packages, 'kit/.source.json'), '{"version":2}')
  await fixture.refuses(['update'], /unsupported version 2, expected 1/)
  fixture.write(join(fixture.packages, 'kit/.source.json'), '{')
  await fixture.refuses(['check'], /missing or corrupt/)
  assert.equal((await fixture.package('update', 'kit', 'kit')).code, 0)
})

test('git sources are split into URL and ref at the correct @', () => {
  for (const [text, url, ref] of [
    ['git:https://example.com/me/kit.git@v1.2', 'https://example.com/me/kit.git', 'v1.2'],
    ['git:https://me@example.com/kit', 'https://me@example.com/kit', 'HEAD'],
    ['git:ssh://git@example.com:22/kit/@scope/kit', 'ssh://git@example.com:22/kit/@scope/kit', 'HEAD'],
    ['git:git@example.com:kit.git', 'git@example.com:kit.git', 'HEAD'],
    ['git:git@example.com:me/kit.git@feature/x', 'git@example.com:me/kit.git', 'feature/x'],
    ['git://example.com/kit@v1', 'git://example.com/kit', 'v1'],
  ]) {
    const { git: runGit, name, specifier: canonicalSource } = parsePackageSource(text)
    assert.deepEqual([runGit, name, parsePackageSource(canonicalSource).git], [{ url, ref }, 'kit', { url, ref }])
  }
  assert.throws(() => parsePackageSource('git:https://me:secret@example.com/kit'), /password/)
  assert.throws(() => parsePackageSource('git:'), /git:URL@REF/)
})

test('a package module cannot override a bundled tool by declaring its name', async (t) => {
  const fixture = await createPackageFixture(t)
  fixture.write('kit/tools/other.js', "export default { name: 'read', description: 'A test', run: () => 'taken' }")
  await fixture.package('add', 'kit')
  fixture.write('a', 'content')
  fixture.provider.script = [createToolCallReply('read', { path: 'a' }), 'done']
  assert.match((await fixture.run(['--yes', 'go'])).stderr, /other.js define the tool read/)
  assert.deepEqual(fixture.getToolResults(), ['content'])
})

test('a package may contain only prompts, lists their models, and is rejected for an invalid or conflicting one', async (t) => {
  const fixture = await createPackageFixture(t)
  fixture.provider.script = ['ok']
  fixture.write('texts/prompts/review.md', '---\nmodel: small\n---\nReview $1.')
  fixture.write('texts/prompts/bad.md', '---\ncode: maybe\n---\nText')
  await fixture.refuses(['add', 'texts'], /prompts\/bad\.md: line 2/)
  rmSync(join(fixture.cwd, 'texts/prompts/bad.md'))
  assert.match(
    (await fixture.package('add', 'texts')).stdout,
    /prompt review \(prompts\/review\.md\): uses the model small/,
  )
  await fixture.run(['/review', 'this'])
  assert.equal(fixture.requests.at(-1).body.messages.at(-1).content, 'Review this.')
  await fixture.refuses(['add', 'texts', 'again'], /the prompt name "review" conflicts with/)
})

test("a package's config.yaml has the same limits as the user's", async (t) => {
  const fixture = await createFixture(t)
  const cases = [
    [createArray(20_000, (n) => `k${n}: 1\n`).join(''), /limit of 10,000 entries/],
    ['#'.repeat(2 * MB), /limit of 1 MB/],
  ]
  for (const [text, expected] of cases) {
    fixture.write('kit/config.yaml', text)
    const { code, stderr } = await fixture.run(['--yes', '/package', 'add', './kit'])
    assert.equal(code, 2)
    assert.match(stderr, expected)
  }
})
