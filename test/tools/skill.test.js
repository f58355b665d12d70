import assert from 'node:assert/strict'
import { mkdirSync, readFileSync, rmSync, symlinkSync } from 'node:fs'
import { join } from 'node:path'
import test from 'node:test'
import loadSkillExtensions from '../../tools/skill/index.ts'
import { createFixture, createToolCallReply, parseJsonLines, projectRoot } from '../support/fixture.js'
import { assertToolResults, createLowMemoryFixture, MB } from '../support/limits.js'
import { runToolCalls } from '../support/tool-calls.js'

const formatSkillManifest = (name, description, body = 'Steps.') =>
  `---\nname: ${name}\ndescription: ${description}\n---\n${body}\n`
const writeSkill = (fixture, directory, name, description, body) =>
  fixture.write(join(directory, name, 'SKILL.md'), formatSkillManifest(name, description, body))
const getSkillToolDefinition = (fixture) =>
  fixture.requests.at(-1).body.tools.find((tool) => tool.function.name === 'skill').function

/** Returns the skill descriptions that a new conversation sends, keyed by name. */
async function getSkillDescriptions(fixture, options) {
  const { code, stderr } = await fixture.run(['hi'], options)
  assert.equal(code, 0, stderr)
  const lines = [...getSkillToolDefinition(fixture).description.matchAll(/^- (\S+): (.*)$/gm)]
  return Object.fromEntries(lines.map(([, name, description]) => [name, description]))
}

async function loadSkills(fixture, ...calls) {
  fixture.provider.script = ({ body }) =>
    body.messages.at(-1).role === 'tool' ? 'ok' : { calls: calls.map((args) => ({ name: 'skill', args })) }
  const { code, stderr } = await fixture.run(['go'])
  assert.equal(code, 0, stderr)
  return fixture.getToolResults()
}

const listSkills = async (fixture) => parseJsonLines((await fixture.run(['--json', '/skills'])).stdout)

const LOW_MEMORY_ENV = { NODE_OPTIONS: '--max-old-space-size=200' }
const formatSkillFile = (body) => `---\ndescription: A skill\n---\n${body}`

test('only names and descriptions are sent until a skill is loaded', async (t) => {
  const fixture = await createFixture(t)
  writeSkill(fixture, join(fixture.config, 'skills'), 'pdf', 'Fill in forms', 'Use qpdf.')
  const [body, unknownSkillResult] = await loadSkills(fixture, { name: 'pdf' }, { name: 'pfd' })
  assert.match(getSkillToolDefinition(fixture).description, /^- pdf: Fill in forms$/m)
  assert.doesNotMatch(fixture.requests[0].raw, /qpdf/)
  assert.equal(body, `Skill folder: ${fixture.config}/skills/pdf\n\nUse qpdf.`)
  assert.match(unknownSkillResult, /^Error: Skill "pfd" not found\. Available skills: pdf, /)
  assert.equal((await fixture.run(['/skills', 'pdf'])).stdout, `${body}\n`)
  assert.equal((await fixture.run(['/skills', 'pfd'])).code, 2)
})

test('the skill tool is not registered when there are no skills', async (t) => {
  const { home, config } = await createFixture(t)
  const host = { workspace: home, paths: { config }, env: () => home, folders: () => [], dependOn() {} }
  const [command, ...tools] = await loadSkillExtensions(host)
  assert.deepEqual(tools, [])
  assert.match(command.run([], host), /^No skills/)
})

test("a trusted project's skill overrides the user's, and SKILL_PATH replaces the shared directory", async (t) => {
  const fixture = await createFixture(t)
  const sharedDirectory = join(fixture.home, '.agents/skills')
  const skillDirectories = [
    '.chat/skills',
    '.agents/skills',
    '.claude/skills',
    join(fixture.config, 'skills'),
    sharedDirectory,
  ]
  for (const skillDirectory of skillDirectories) writeSkill(fixture, skillDirectory, 'same', skillDirectory)
  assert.equal((await getSkillDescriptions(fixture)).same, skillDirectories[3])
  await fixture.run(['--yes', '/trust'])
  for (const skillDirectory of skillDirectories.slice(0, -1)) {
    assert.equal((await getSkillDescriptions(fixture)).same, skillDirectory)
    await fixture.shell(`rm -r ${skillDirectory}/same`)
  }
  assert.equal((await getSkillDescriptions(fixture)).same, sharedDirectory)

  writeSkill(fixture, join(fixture.home, 'first'), 'extra', 'first')
  writeSkill(fixture, join(fixture.home, 'second'), 'extra', 'second')
  const { same: sameDescription, extra: extraDescription } = await getSkillDescriptions(fixture, {
    env: { SKILL_PATH: `~/first::${fixture.home}/second` },
  })
  assert.deepEqual([sameDescription, extraDescription], [undefined, 'first'])
  assert.match((await fixture.run(['hi'], { env: { SKILL_PATH: '~/typo' } })).stderr, /typo, which does not exist/)
})

test('an added, edited or removed skill takes effect in the next run', async (t) => {
  const fixture = await createFixture(t)
  const directory = join(fixture.home, '.agents/skills/category')
  assert.equal((await getSkillDescriptions(fixture)).late, undefined)
  mkdirSync(join(directory, 'late'), { recursive: true })
  assert.equal((await getSkillDescriptions(fixture)).late, undefined)
  for (const description of ['one', 'two']) {
    writeSkill(fixture, directory, 'late', description)
    assert.equal((await getSkillDescriptions(fixture)).late, description)
  }
  rmSync(join(directory, 'late/SKILL.md'))
  assert.equal((await getSkillDescriptions(fixture)).late, undefined)
})

const FRONT_MATTER_CASES = {
  colon: [formatSkillManifest('colon', 'Use when: asked about PDFs'), 'Use when: asked about PDFs'],
  wrapped: [formatSkillManifest('wrapped', 'Use when: asked\n  about: PDFs'), 'Use when: asked about: PDFs'],
  below: [
    formatSkillManifest('below', '\n  Reads PDFs. Use when: asked\n  nicely'),
    'Reads PDFs. Use when: asked nicely',
  ],
  windows: [`\ufeff${formatSkillManifest('windows', 'Note: saved').replaceAll('\n', '\r\n')}`, 'Note: saved'],
  folded: [formatSkillManifest('folded', '>-\n  one\n  two'), 'one two'],
  literal: [formatSkillManifest('literal', '|\n  one: 1\n  two'), 'one: 1 two'],
  quoted: [formatSkillManifest('quoted', '"Say \\"hi\\": now"'), 'Say "hi": now'],
  quotes: [formatSkillManifest('quotes', '"Deploy" means: ship'), '"Deploy" means: ship'],
  bracket: [formatSkillManifest('bracket', '[beta] Try it'), '[beta] Try it'],
  tick: [formatSkillManifest('tick', '`git` help'), '`git` help'],
  hash: [formatSkillManifest('hash', 'Post to #general'), 'Post to #general'],
  capitals: ['\n--- \nName: capitals\nDescription: Loud\n---', 'Loud'],
  nameless: ['---\ndescription: From the folder\n---\n', 'From the folder'],
  hint: [formatSkillManifest('hint', 'Extra keys\nargument-hint: [a] [b]\nmetadata:\n  version: 1'), 'Extra keys'],
  2048: [formatSkillManifest('2048', 'A game'), 'A game'],
  long: [formatSkillManifest('long', 'x'.repeat(1100)), 'x'.repeat(1024)],
}

test('nonstandard front matter is parsed', async (t) => {
  const fixture = await createFixture(t)
  for (const [name, [text]] of Object.entries(FRONT_MATTER_CASES)) fixture.configure(`skills/${name}/SKILL.md`, text)
  const descriptions = await getSkillDescriptions(fixture)
  assert.deepEqual(
    Object.keys(FRONT_MATTER_CASES).map((name) => [name, descriptions[name]]),
    Object.entries(FRONT_MATTER_CASES).map(([name, [, description]]) => [name, description]),
  )
})

test('nested, symlinked and nonstandard skill directories are discovered', async (t) => {
  const fixture = await createFixture(t)
  const directory = join(fixture.config, 'skills')
  fixture.configure('skills/README.md', 'About')
  fixture.configure('skills/template/SKILL.md', formatSkillManifest('acme:odd', 'Odd name'))
  fixture.configure('skills/lower/skill.md', formatSkillManifest('lower', 'Lower case'))
  fixture.configure('skills/manual/SKILL.md', formatSkillManifest('manual', 'Hidden\ndisable-model-invocation: true'))
  writeSkill(fixture, join(directory, 'office/text'), 'nested', 'Nested')
  writeSkill(fixture, 'elsewhere', 'linked', 'Linked')
  symlinkSync(join(fixture.cwd, 'elsewhere/linked'), join(directory, 'linked'))
  symlinkSync(directory, join(directory, 'office/loop'))
  mkdirSync(join(directory, 'half'))
  symlinkSync(writeSkill(fixture, 'elsewhere', 'half', 'Linked file'), join(directory, 'half/SKILL.md'))

  const names = Object.keys(await getSkillDescriptions(fixture))
  assert.deepEqual(names.slice(0, 5), ['acme:odd', 'half', 'linked', 'lower', 'nested'])
  assert.ok(!names.includes('manual'))
  assert.match((await loadSkills(fixture, { name: 'manual' }))[0], /Steps\.$/)
  const skillsWithProblems = (await listSkills(fixture)).filter(({ problems }) => problems.length > 0)
  assert.deepEqual(
    skillsWithProblems.map(({ name, status, problems }) => [name, status, problems.length]),
    [
      ['acme:odd', 'ok', 2],
      ['lower', 'ok', 1],
    ],
  )
})

test('an invalid skill is reported with its cause on every run, and does not fail the run', async (t) => {
  const fixture = await createFixture(t)
  fixture.configure('skills/bare/SKILL.md', '# No front matter')
  fixture.configure('skills/huge/SKILL.md', formatSkillManifest('huge', 'Big', 'x'.repeat(1 << 20)))
  fixture.configure('skills/shadow/SKILL.md', formatSkillManifest('write-tool', 'Mine \x1b[2J'))
  symlinkSync('missing', join(fixture.config, 'skills/dangling'))
  for (const cacheState of ['cold', 'warm']) {
    const { code, stdout, stderr } = await fixture.run([cacheState])
    assert.deepEqual([code, stdout], [0, 'ok\n'])
    for (const expectedError of [/bare\/SKILL.md: .*description/, /huge\/SKILL.md: .*1 MB/, /dangling: ENOENT/]) {
      assert.match(stderr, expectedError)
    }
  }
  const { stdout } = await fixture.run(['/skills'])
  assert.match(stdout, /^bare \(skipped\)\n {2}\/.*SKILL.md\n {2}! it has no description/)
  assert.match(stdout, /write-tool \(shadowed\)\n.*\n.*\n.*shadow\/SKILL.md has the same name/)
  assert.ok(!stdout.includes('\x1b'))
})

test('a skill file must be inside the skill directory, not secret, and within the size limit', async (t) => {
  const fixture = await createFixture(t)
  const directory = join(fixture.config, 'skills/pdf')
  writeSkill(fixture, join(directory, '..'), 'pdf', 'Forms')
  const files = { 'ref/a.md': '\ufeffText', '.env': 'A=1', '../pdf-2.md': 'x', bin: '\0', big: 'x'.repeat(2 << 20) }
  for (const [name, text] of Object.entries({ ...files, long: 'line\n'.repeat(20_000) })) {
    fixture.write(join(directory, name), text)
  }
  symlinkSync(fixture.write('private.txt', 'private'), join(directory, 'out'))
  fixture.configure('config.yaml', { permissions: { deny: ['read(*/draft.md)'] } })
  symlinkSync('.env', join(directory, 'innocent'))
  const expected = {
    'ref/a.md': /^Text$/,
    [join(directory, 'ref/a.md')]: /^Text$/,
    ref: /^ref\/a.md$/,
    '../pdf-2.md': /^Error: .* is outside/,
    [join(fixture.cwd, 'private.txt')]: /^Error: .* is outside/,
    out: /^Error: .* is outside/,
    '.env': /^Error: .* secrets/,
    innocent: /^Error: .* secrets/,
    'draft.md': /^Error: .* a permission rule for read/,
    none: /^Error: .* does not exist/,
    bin: /^Error: .* not UTF-8 text/,
    big: /^Error: .* 1 MB/,
    long: /^(line\n)+\n\[Cut in line \d+\. Read .*\]$/,
  }
  const results = await loadSkills(fixture, ...Object.keys(expected).map((file) => ({ name: 'pdf', file })))
  for (const [index, pattern] of Object.values(expected).entries()) assert.match(results[index], pattern)
})

test('the model writes a tool with the bundled skill, and /reload enables it', async (t) => {
  const [, example] = readFileSync(join(projectRoot, 'skills/write-tool/SKILL.md'), 'utf8').match(/```ts\n(.*?)```/s)
  const fixture = await createFixture(t, (_, index) => {
    if (index === 0) return createToolCallReply('skill', { name: 'write-tool' })
    const path = fixture
      .getToolResults()[0]
      .match(/`(\/.*NAME\.ts)`/)[1]
      .replace('NAME', 'lines')
    const replies = [
      createToolCallReply('write', { path, content: example }),
      'Type /reload.',
      createToolCallReply('lines', { path: 'a.txt' }),
    ]
    return replies[index - 1] ?? `It has ${fixture.getToolResults().at(-1)}.`
  })
  fixture.write('a.txt', 'one\ntwo\n')
  const terminal = await fixture.terminal(['--yes', '-i', 'make yourself a tool'], {
    env: { XDG_CONFIG_HOME: join(fixture.home, 'my $& config') },
  })
  await terminal.waitFor(/Type \/reload\..*[>›❯]$/s)
  terminal.type('/reload\r')
  await terminal.waitFor(/[>›❯] \/reload\n.*[>›❯]$/s)
  terminal.type('try it\r')
  await terminal.waitFor('It has 2 lines.')
  assert.equal(fixture.read(join(fixture.home, 'my $& config/chat/tools/lines.ts')), example)
})

test('the bundled skills are valid, and the definition is small', async (t) => {
  const fixture = await createFixture(t)
  assert.deepEqual(
    (await listSkills(fixture)).flatMap(({ problems }) => problems),
    [],
  )
  assert.ok((await getSkillDescriptions(fixture))['write-tool'])
  assert.ok(JSON.stringify(getSkillToolDefinition(fixture)).length <= 650)
})

test('skills beyond the total size limit are counted and skipped', async (t) => {
  const fixture = await createFixture(t, ['ok'], LOW_MEMORY_ENV)
  for (let n = 10; n < 50; n++)
    fixture.configure(`skills/s${n}/SKILL.md`, formatSkillFile('').padEnd(MB - 2000, 'line\n'))
  const { results, stderr } = await runToolCalls(fixture, ['skill', { name: 's41' }])
  assert.match(results[0], /^Skill folder/)
  assert.match(stderr, /s42\/SKILL\.md: it and 7 more exceed the total limit of 32 MB/)
})

test('loaded skills are repeated after a compaction, or listed by name if they are too long', async (t) => {
  const loadCalls = ['huge', 'one', 'two'].map((name) => createToolCallReply('skill', { name }))
  const fixture = await createFixture(t, [...loadCalls, 'Loaded.', 'Fine.'])
  fixture.configure('skills/huge/SKILL.md', formatSkillFile('filler\n'.repeat(20_000)))
  for (const name of ['one', 'two']) fixture.configure(`skills/${name}/SKILL.md`, formatSkillFile(`Rule ${name}.`))
  for (const args of [['go'], ['-c', 'more '.repeat(9000)], ['/compact'], ['-c', 'next']]) {
    const { code, stderr } = await fixture.run(args)
    assert.equal(code, 0, stderr)
  }
  const { content } = fixture.requests.at(-1).body.messages.find(({ role }) => role === 'user')
  assert.match(content, /The skill two is loaded.*Rule two\..*Rule one\..*load again when needed: huge\]/s)
})

test('unsupported skill fields are reported only when the skill is used', async (t) => {
  const fixture = await createFixture(t, ['ok', 'ok', createToolCallReply('skill', { name: 'careful' }), 'ok'])
  fixture.configure(
    'skills/careful/SKILL.md',
    '---\ndescription: x\ndisallowed-tools: Bash\nlicense: MIT\n---\nSee !`ls`.',
  )
  const expectedWarning = /Unsupported features are ignored: disallowed-tools, !`COMMAND`\./
  assert.equal((await fixture.run(['hi'])).stderr, '')
  for (const input of ['/careful', 'go']) assert.match((await fixture.run([input])).stderr, expectedWarning)
  assert.match((await fixture.run(['/skills'])).stdout, expectedWarning)
})

test('a skill of 1 MB loads', async (t) => {
  const fixture = await createLowMemoryFixture(t)
  fixture.configure('skills/big/SKILL.md', '---\ndescription: x\n---\n'.padEnd(MB, 'line\n'))
  await assertToolResults(fixture, [['skill', { name: 'big' }, /\[Cut in line \d+\. Read or search the whole text/]])
})
