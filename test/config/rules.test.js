import assert from 'node:assert/strict'
import { readdirSync } from 'node:fs'
import { join } from 'node:path'
import test from 'node:test'
import * as fc from 'fast-check'
import { matchesGlob, matchesWildcard } from '../../src/config/patterns.ts'
import { createFixture, createToolCallReply } from '../support/fixture.js'
import { createBashCase, createCallScript, runToolCalls } from '../support/tool-calls.js'

const createArray = (length, createItem) => Array.from({ length }, (_, index) => createItem(index))

fc.configureGlobal({ seed: 2027, numRuns: 100 })

test('patterns in a project config are relative to the project root', async (t) => {
  const fixture = await createFixture(t, createCallScript('read', { path: 'private/a' }))
  for (const name of ['.git/HEAD', 'data/private/a', 'data/src/a', 'src/a']) fixture.write(name, 'text')
  fixture.write('.chat/config.yaml', 'permissions: { deny: ["read(data/private/*)"], allow: ["write(src/*)"] }')
  await fixture.run(['/trust'])
  const cwd = join(fixture.cwd, 'data')
  await fixture.run(['go'], { cwd })
  assert.match(fixture.getToolResults()[0], /rule denies/)
  for (const [path, code] of [
    ['src/new', 5],
    ['../src/new', 0],
  ]) {
    fixture.provider.script = createCallScript('write', { path, content: '' })
    assert.equal((await fixture.run(['go'], { cwd })).code, code)
  }
})

test('a deny rule applies in every pattern syntax, and invalid rules are rejected', async (t) => {
  const fixture = await createFixture(t, createCallScript('read', { path: 'private/key1.txt' }))
  fixture.write('private/key1.txt', 'HIDDEN')
  const patterns = ['private/', 'private', 'private/key?.txt', '{other,private}/*', 'private/key[0-9].*', ' private/* ']
  const otherPatterns = ['"private/*"', 'private\\*', '$HOME/work/private/*', '../work/private/*', '**/*.{md,txt}']
  for (const rule of [...[...patterns, ...otherPatterns].map((pattern) => `read(${pattern})`), 'reed(private/*)']) {
    fixture.configure('config.yaml', { permissions: { deny: [rule] } })
    await fixture.run(['-y', 'go'])
    assert.deepEqual([rule, /rule denies/.test(fixture.getToolResults()[0])], [rule, true])
  }
  const invalidConfigs = [
    'permissions:\n\u00a0\u00a0deny: [read]',
    'permissions: { deny: [read], Deny: [bash] }',
    'permissions: { deny: [read()] }',
  ]
  for (const config of invalidConfigs) {
    fixture.configure('config.yaml', config)
    assert.deepEqual([config, (await fixture.run(['go'])).code], [config, 2])
  }
  fixture.provider.script = createCallScript('subagent', { prompt: 'secret' })
  fixture.configure('config.yaml', { permissions: { deny: ['subagent(secret*)'] } })
  await fixture.run(['go'])
  assert.match(fixture.getToolResults()[0], /has a pattern, but this call has no target/)
})

test('matchesGlob agrees with the equivalent regular expression', async () => {
  const createStringArbitrary = (...units) =>
    fc.array(fc.constantFrom(...units), { maxLength: 6 }).map((parts) => parts.join(''))
  const toRegExp = (glob) =>
    new RegExp(`^${glob.replaceAll('?', '.').replaceAll('*', '.*').replaceAll('!', '^')}$`, 'u')
  const matchesLikeRegExp = (glob, text) => matchesGlob(glob, text) === toRegExp(glob).test(text)
  await fc.assert(
    fc.property(
      createStringArbitrary('a', 'b', '*', '?', '[a-b]', '[!a]'),
      createStringArbitrary('a', 'b', 'c', '🎉'),
      matchesLikeRegExp,
    ),
    {
      seed: 1,
      numRuns: 3000,
    },
  )
})

test('a deny rule applies to commands inside every wrapper command', async (t) => {
  const fixture = await createFixture(t)
  fixture.write('keep', '')
  fixture.configure('config.yaml', { permissions: { deny: ['bash(rm *)'] } })
  const deniedCommands = [
    ...['ls | xargs rm', 'ls | xargs -0 -n 1 /bin/rm', 'ls | xargs -I{} rm {}', 'ls | xargs sudo -u me nice rm'],
    ...['-exec', '-execdir', '-ok', '-okdir'].map((option) => `find . -name keep ${option} rm {} \\;`),
    ...['find . -exec echo {} \\; -exec rm {} +', `find . -exec sh -c 'rm "$1"' _ {} \\;`, 'fd keep -x rm'],
    ...['ls | parallel rm', `parallel 'rm {}' ::: keep`, 'busybox rm keep', 'timeout -s KILL 5 env A=1 rm keep'],
    ...[
      `env ${createArray(20, (index) => `A${index}=1`).join(' ')} rm keep`,
      `env -S'rm keep'`,
      `flock lock -c 'rm keep'`,
    ],
    ...[`bash -o pipefail -c -- 'A=1 rm keep'`, `trap 'rm keep' EXIT`, `echo 'rm keep' | sh`, 'sh <<E\nrm keep\nE'],
    ...[`${'eval '.repeat(20)}'true;' rm keep`, `${'nice '.repeat(5000)}rm keep`, 'uv run rm keep'],
  ]
  const allowedCommands = [
    'find . -name rm -print',
    'ls | xargs echo rm',
    'find . -exec echo rm {} +',
    `sh -c 'echo rm keep'`,
  ]
  const { results } = await runToolCalls(
    fixture,
    ...[...deniedCommands, ...allowedCommands].map((line) => createBashCase(line)),
  )
  for (const [index, line] of deniedCommands.entries()) assert.match(results[index], /^Error: .*den(y|ie)/i, line)
  for (const result of results.slice(deniedCommands.length)) assert.doesNotMatch(result, /^Error/)
  assert.deepEqual(readdirSync(fixture.cwd), ['keep'])
})

test("rules accept other agents' syntax", async (t) => {
  const fixture = await createFixture(t)
  const getToolResult = async (permissions, reply) => {
    fixture.configure('config.yaml', { permissions })
    fixture.provider.script = ({ body }) => (body.messages.length > 2 ? 'done' : reply)
    const { code, stderr } = await fixture.run(['-y', 'go'])
    assert.deepEqual([code, /Unknown tool in the rule/.test(stderr)], [0, false], stderr)
    return fixture.getToolResults()[0]
  }
  const url = `${fixture.provider.url}/page`
  for (const rule of [
    'WebFetch(domain:127.0.0.1)',
    'web_fetch(domain:127.0.0.1)',
    `web_fetch(${fixture.provider.url}/*)`,
  ])
    assert.match(
      await getToolResult({ deny: [rule] }, createToolCallReply('web_fetch', { url })),
      /^Error: .*den/,
      rule,
    )
  fixture.write('our-docs/a', 'old')
  const editReply = createToolCallReply('edit', { path: 'our-docs/a', old: 'old', new: 'new' })
  assert.match(await getToolResult({ deny: ['Edit(/our-docs/**)'] }, editReply), /^Error: .*den/)

  fixture.configure('config.yaml', { permissions: { deny: ['bsah'] } })
  fixture.provider.script = ['ok']
  assert.match((await fixture.run(['-y', 'hi'])).stderr, /Did you mean bash\? The rule is applied/)
  assert.ok(!fixture.getToolNames(-1).includes('bash'))
})

test('overwriting a file does not bypass an edit rule', async (t) => {
  const fixture = await createFixture(t)
  const runWriteCall = async (permissions, path) => {
    fixture.write('billing/old', 'old')
    fixture.configure('config.yaml', { permissions })
    fixture.provider.script = ({ body }) =>
      body.messages.length > 2 ? 'done' : createToolCallReply('write', { path, content: 'new' })
    const { code } = await fixture.run(['--auto', '-f', path, 'go'])
    return [code, fixture.read(path)]
  }
  assert.deepEqual(await runWriteCall({ deny: ['edit(billing/*)'] }, 'billing/old'), [0, 'old'])
  assert.deepEqual(await runWriteCall({ ask: ['edit(billing/*)'] }, 'billing/old'), [5, 'old'])
  for (const deny of [['edit'], ['Edit(**)'], ['Edit(/{billing,x}/**)']])
    assert.deepEqual(await runWriteCall({ deny }, 'billing/old'), [0, 'old'], deny[0])
})

test('wildcard matching agrees with the equivalent regular expression', async () => {
  const createStringArbitrary = (...units) => fc.string({ unit: fc.constantFrom(...units), maxLength: 7 })
  await fc.assert(
    fc.property(
      createStringArbitrary('a', 'b', ' ', '*'),
      createStringArbitrary('a', 'b', ' ', '/'),
      (pattern, target) =>
        matchesWildcard(pattern, target) === new RegExp(`^${pattern.replaceAll('*', '.*')}$`).test(target),
    ),
    { numRuns: 3000 },
  )
})
