import assert from 'node:assert/strict'
import { symlinkSync } from 'node:fs'
import { join } from 'node:path'
import test from 'node:test'
import { createFixture, createToolCallReply } from '../support/fixture.js'
import { commitFiles } from '../support/repository.js'

test("CLAUDE.md is the fallback for AGENTS.md, and a subdirectory's file is sent with its first tool result", async (t) => {
  const createReadCall = (path) => ({ name: 'read', args: { path } })
  const fixture = await createFixture(t, [
    createToolCallReply('read', { path: 'top.js' }),
    { calls: [createReadCall('web/src/a.js'), createReadCall('web/b.js')] },
    createToolCallReply('read', { path: 'web/b.js' }),
    'done',
  ])
  const sources = { 'top.js': 't', 'web/src/a.js': 'a', 'web/b.js': 'b' }
  commitFiles(fixture, { ...sources, 'CLAUDE.md': 'Root rule', 'web/AGENTS.md': 'Web rule', 'web/CLAUDE.md': 'Unused' })
  await fixture.run(['go'])
  assert.match(fixture.requests[0].body.messages[0].content, /CLAUDE.md:\n\nRoot rule$/)
  assert.equal(fixture.getToolResults().filter((text) => text.includes('Web rule')).length, 1)
  assert.doesNotMatch(fixture.requests[1].raw, /Web rule/)
  assert.doesNotMatch(fixture.requests[3].raw, /Unused/)
})

test('instruction files import each Markdown file in the project at most once', async (t) => {
  const fixture = await createFixture(t)
  fixture.write('../outside.md', 'Outside rule')
  commitFiles(fixture, {
    '.claude/CLAUDE.md': 'First\r\n@../docs/a.md\r\n- @../../outside.md\r\nAsk @someone.md today',
    'docs/a.md': 'Second\n@b.md',
    'docs/b.md': 'Third\n@a.md',
  })
  const getSystemPrompt = async () => [
    (await fixture.run(['hi'])).stderr,
    fixture.requests.at(-1).body.messages[0].content,
  ]
  const [stderr, text] = await getSystemPrompt()
  assert.match(stderr, /^chat: Skipped \S+outside\.md: .*\n$/)
  assert.ok(text.endsWith('First\nSecond\nThird\n@a.md\n- @../../outside.md\nAsk @someone.md today'), text)
  fixture.configure('config.yaml', { permissions: { deny: ['read(docs/b.md)'] } })
  fixture.write('AGENTS.md', '```\n@docs/a.md\n```\n@docs/b.md\n@docs/gone.md')
  const [warnings, unexpandedPrompt] = await getSystemPrompt()
  assert.match(warnings, /Skipped \S+b\.md: a permission rule restricts read.*Skipped \S+gone\.md: file not found/s)
  assert.doesNotMatch(unexpandedPrompt, /Second|Third/)
  fixture.write('../.claude/CLAUDE.md', 'For another program')
  assert.doesNotMatch((await fixture.run(['--dry-run', 'hi'], { cwd: fixture.home })).stdout, /For another|^$/)
  fixture.write('AGENTS.override.md', 'Mine')
  assert.match((await getSystemPrompt())[1], /override\.md:\n\nMine$/)
})

async function runForSystemPrompt(fixture, options) {
  const { code, stderr } = await fixture.run(['hi'], options)
  assert.equal(code, 0, stderr)
  return { stderr, systemPrompt: fixture.requests.at(-1).body.messages[0].content }
}

test('an import inside a sentence is appended, and other words with @ are left alone', async (t) => {
  const fixture = await createFixture(t)
  const text =
    'Follow @docs/style.md in every change (see @README, **@docs/my\\ notes.md#top**).\n' +
    'Mail a@docs/unused.md about @types/node and `@docs/unused.md`.\n````\n```\n@docs/unused.md\n````'
  commitFiles(fixture, {
    'AGENTS.md': text,
    README: 'Readme rule',
    'docs/style.md': 'Style rule. Back to @../AGENTS.md and @style.md.',
    'docs/my notes.md': 'Notes rule',
    'docs/unused.md': 'Unused rule',
  })
  const { stderr, systemPrompt } = await runForSystemPrompt(fixture)
  assert.equal(stderr, '')
  assert.ok(systemPrompt.includes(text))
  assert.deepEqual(systemPrompt.match(/\b(Style|Readme|Notes|Unused) rule/g), [
    'Style rule',
    'Readme rule',
    'Notes rule',
  ])
})

test('an import that is secret, outside the project, unreadable or over a limit is named and not sent', async (t) => {
  const fixture = await createFixture(t)
  const skippedNames = [
    '.env',
    'secrets.txt',
    'prod.yml',
    '../outside.md',
    'link.md',
    'binary.md',
    'docs/gone.md',
    '5.md',
  ]
  const largeFiles = Object.fromEntries([1, 2, 3, 4, 5].map((index) => [`${index}.md`, 'word '.repeat(50_000)]))
  const references = [...Object.keys(largeFiles).slice(0, 4), ...skippedNames].map((name) => `@${name}`)
  commitFiles(fixture, { ...largeFiles, 'binary.md': 'PRIVATE\0', 'AGENTS.md': `Read ${references.join(', ')}.` })
  for (const name of skippedNames.slice(0, 4)) fixture.write(name, 'PRIVATE')
  symlinkSync('.env', join(fixture.cwd, 'link.md'))
  const { stderr, systemPrompt } = await runForSystemPrompt(fixture)
  assert.doesNotMatch(systemPrompt, /PRIVATE/)
  assert.deepEqual(
    stderr.match(/\/[^\s:]+/g),
    skippedNames.map((name) => join(fixture.cwd, name)),
  )
})

test("a submodule loads its superproject's instructions, and another nested repository does not", async (t) => {
  const fixture = await createFixture(t)
  commitFiles(fixture, { 'AGENTS.md': 'Outer rule, @docs/a.md', 'docs/a.md': 'Imported rule' })
  fixture.write('.gitmodules', '[submodule "lib"]\r\n\tpath = vendor/lib\r\n')
  for (const [name, expectedRules] of [
    ['vendor/lib', ['Outer rule', 'Imported rule', 'Inner rule']],
    ['vendor/clone', ['Inner rule']],
  ]) {
    fixture.write(`${name}/AGENTS.md`, 'Inner rule')
    await fixture.shell(`git init -q ${name}`)
    const { systemPrompt } = await runForSystemPrompt(fixture, { cwd: join(fixture.cwd, name) })
    assert.deepEqual(systemPrompt.match(/(Outer|Imported|Inner) rule/g), expectedRules)
  }
})

test('an instruction file that is not loaded is named, unless it adds nothing', async (t) => {
  const fixture = await createFixture(t)
  commitFiles(fixture, { 'AGENTS.md': 'Shared', 'CLAUDE.md': '# Claude\n@AGENTS.md', 'CLAUDE.local.md': 'Personal' })
  const { stderr, systemPrompt } = await runForSystemPrompt(fixture)
  assert.deepEqual([stderr, /Shared.*Personal/s.test(systemPrompt)], ['', true])
  fixture.write('CLAUDE.md', 'Another rule')
  fixture.write('.claude/rules/tests.md', 'A test rule')
  assert.match((await runForSystemPrompt(fixture)).stderr, /CLAUDE\.md: AGENTS\.md takes precedence.*tests\.md in/s)
  fixture.write('AGENTS.md', '@CLAUDE.md\n@.claude/rules/tests.md')
  assert.equal((await runForSystemPrompt(fixture)).stderr, '')
})

test('a shadowed file and rules below the workspace are named once, unless they are imported', async (t) => {
  const paths = ['web/a.txt', 'web/b.txt', 'api/a.txt', 'cli/a.txt']
  const fixture = await createFixture(t, [...paths.map((path) => createToolCallReply('read', { path })), 'ok'])
  for (const path of [...paths, 'web/CLAUDE.md', 'api/CLAUDE.md', 'cli/.claude/rules/style.md'])
    fixture.write(path, path)
  fixture.write('web/AGENTS.md', 'A rule')
  fixture.write('api/AGENTS.md', '@CLAUDE.md')
  const { stderr } = await fixture.run(['go'])
  assert.deepEqual(stderr.match(/\w+\/CLAUDE\.md(?=: AGENTS\.md takes precedence)|style\.md in/g), [
    'web/CLAUDE.md',
    'style.md in',
  ])
})
