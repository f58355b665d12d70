import assert from 'node:assert/strict'
import { existsSync, readdirSync, readFileSync, statSync } from 'node:fs'
import { join } from 'node:path'
import test from 'node:test'
import {
  assertNoKeyFragment,
  createEditCall,
  createGrepCall,
  createKeyFixture,
  createReadCall,
  createWriteCall,
  readBytes,
  runToolRounds,
  scriptToolRounds,
  TEST_API_KEY,
} from '../support/file-calls.js'
import { createFixture, createToolCallReply, parseJsonLines } from '../support/fixture.js'
import { getUserMessages } from '../support/messages.js'
import { KEYS } from '../support/terminal.js'
import { createCallScript } from '../support/tool-calls.js'

const DEFAULT_API_KEY = 'sk-test-0123456789'
const PLACEHOLDER = '[redacted CHAT_API_KEY]'

const KEY_PLACEHOLDER = '[redacted CHAT_API_KEY]'
const APP_SOURCE = `import os\nAPI_KEY = "${TEST_API_KEY}"\nprint(1)\n`
const encodeUtf16le = (text) => Buffer.from(`\uFEFF${text}`, 'utf16le')
const encodeUtf16be = (text) => encodeUtf16le(text).swap16()
const encodeLatin1 = (text) => Buffer.from(text, 'latin1')

test('secrets do not leak to files, events, request bodies or child processes, and state is private', async (t) => {
  const keys = { dotenv: 'key-from-dotenv-123', profile: 'literal-key-in-config', env: 'sk-test-0123456789' }
  const allSecrets = Object.values(keys).join(' ')
  const commands = ['env', 'cat leak', 'for i in $(seq 9000); do cat leak; done']
  const calls = [
    ...commands.map((command) => ({ name: 'bash', args: { command } })),
    { name: 'write', args: { path: 'leak', content: '' } },
  ]
  const fixture = await createFixture(t, [{ calls }, { text: `echo ${keys.env}`, pieces: 3, pause: 2 }])
  fixture.configure('.env', `OTHER_TOKEN=${keys.dotenv}`)
  fixture.configure('config.yaml', { profiles: { unused: { apiKey: keys.profile } } })
  fixture.write('leak', allSecrets)
  const run = await fixture.run(['-y', '--json', allSecrets], { input: allSecrets })
  assert.doesNotMatch(fixture.getToolResults()[0], /OTHER_TOKEN/)
  assert.match(fixture.getToolResults()[1], /\[redacted OTHER_TOKEN\] \[redacted apiKey\] \[redacted CHAT_API_KEY\]/)
  const storedPaths = [fixture.state, join(fixture.home, '.cache/chat')].flatMap((directory) => [
    directory,
    ...readdirSync(directory, { recursive: true }).map((name) => join(directory, name)),
  ])
  for (const path of storedPaths.filter((name) => name.startsWith(fixture.state)))
    assert.equal(statSync(path).mode & 0o077, 0, path)
  const files = storedPaths.filter((path) => statSync(path).isFile()).map((path) => readFileSync(path, 'latin1'))
  const deltas = parseJsonLines(run.stdout)
    .flatMap(({ type, text }) => (type === 'delta' ? text : []))
    .join('')
  for (const text of [run.stdout, run.stderr, deltas, ...fixture.requests.map(({ raw }) => raw), ...files]) {
    for (const key of Object.values(keys)) assert.ok(!text.includes(key), text.slice(0, 200))
  }
})

test('masking ignores body fields and dictionary words, and warns when it changes a message', async (t) => {
  const fixture = await createFixture(t)
  const profile = { baseURL: fixture.provider.url, model: 'm', body: { prompt_cache_key: 'my-project-1' } }
  fixture.configure('config.yaml', { profiles: { p: profile }, 'x-database': { PASSWORD: 'postgres' } })
  const run = await fixture.run(['-m', 'p', 'postgres sk-test-0123456789'])
  assert.deepEqual(
    [fixture.requests[0].body.prompt_cache_key, ...getUserMessages(fixture)],
    ['my-project-1', 'postgres [redacted CHAT_API_KEY]'],
  )
  assert.match(run.stderr, /A secret in your message/)
})

test('model-generated content is never altered, and identifier values are not secrets', async (t) => {
  const content = `select created_at, sortOrder from t -- ${DEFAULT_API_KEY}`
  const fixture = await createFixture(t, [
    createToolCallReply('write', { path: 'q.sql', content }),
    createToolCallReply('bash', { command: 'cat q.sql' }),
    'ok',
  ])
  fixture.configure('.env', 'SORT_KEY=created_at\nGROUP_KEY=sortOrder\n')
  await fixture.run(['-y', 'go'])
  assert.equal(fixture.read('q.sql'), content)
  assert.equal(fixture.getToolResults()[1], content.replace(DEFAULT_API_KEY, PLACEHOLDER))
  assert.ok(!fixture.read(fixture.getJournalPath()).includes(DEFAULT_API_KEY))

  fixture.provider.script = ({ body }) =>
    body.messages.length > 2 ? 'ok' : createToolCallReply('write', { path: 'later', content })
  assert.equal((await fixture.run(['-t', 'write', 'go'])).code, 5)
  await fixture.run(['/continue', '-y'])
  assert.deepEqual(
    [existsSync(join(fixture.cwd, 'later')), /contained a secret/.test(fixture.getToolResults()[0])],
    [false, true],
  )
})

test('a secret that is read and written back is preserved in the file and never sent', async (t) => {
  const fixture = await createKeyFixture(t)
  fixture.write('app.py', APP_SOURCE)
  fixture.write('wide.py', encodeUtf16le(APP_SOURCE))
  await runToolRounds(fixture, [
    [createReadCall('app.py'), createReadCall('wide.py')],
    ([appText, utf16Text]) => [
      createWriteCall('app.py', `${appText}print(2)\n`),
      createWriteCall('wide.py', `${utf16Text}print(2)\n`),
    ],
  ])
  assert.equal(fixture.read('app.py'), `${APP_SOURCE}print(2)\n`)
  assert.deepEqual(readBytes(fixture, 'wide.py'), encodeUtf16le(`${APP_SOURCE}print(2)\n`))
  assertNoKeyFragment(fixture, TEST_API_KEY)
})

test('edit matches a complete placeholder, and never part of one', async (t) => {
  const fixture = await createKeyFixture(t)
  fixture.write('app.py', APP_SOURCE)
  fixture.write('old.py', encodeLatin1(`# M\xfcller\n${APP_SOURCE}`))
  fixture.write('both', `a = ${TEST_API_KEY}\nb = ${KEY_PLACEHOLDER}\nAPI_KEY\n`)
  const editArguments = [`"${KEY_PLACEHOLDER}"\nprint(1)`, `"${KEY_PLACEHOLDER}"\nprint(2)`]
  const results = await runToolRounds(fixture, [
    [
      createEditCall('app.py', ...editArguments),
      createEditCall('old.py', ...editArguments),
      createEditCall('both', 'API_KEY', 'x', true),
      createEditCall('both', 'red', 'x'),
    ],
  ])
  assert.equal(fixture.read('app.py'), APP_SOURCE.replace('(1)', '(2)'))
  assert.deepEqual(readBytes(fixture, 'old.py'), encodeLatin1(`# M\xfcller\n${APP_SOURCE.replace('(1)', '(2)')}`))
  assert.equal(fixture.read('both'), `a = ${TEST_API_KEY}\nb = ${KEY_PLACEHOLDER}\nx\n`)
  assert.match(results[3], /not found/)
  await runToolRounds(fixture, [[createEditCall('app.py', 'API_KEY', 'TOKEN')]])
  assert.match(fixture.read('app.py'), new RegExp(`^TOKEN = "${TEST_API_KEY}"$`, 'm'))
})

test('a placeholder is never written to a file that did not contain its secret', async (t) => {
  const fixture = await createKeyFixture(t)
  fixture.write('app.py', APP_SOURCE)
  fixture.write('notes', 'x\n')
  const [, createResult, editResult] = await runToolRounds(fixture, [
    [createReadCall('app.py'), createWriteCall('copy', KEY_PLACEHOLDER), createEditCall('notes', 'x', KEY_PLACEHOLDER)],
  ])
  assert.deepEqual([existsSync(join(fixture.cwd, 'copy')), fixture.read('notes')], [false, 'x\n'])
  for (const result of [createResult, editResult]) assert.match(result, /^Error: .*represents a secret/)
})

test('moving or duplicating a secret requires approval even with --yes, and the preview masks it', async (t) => {
  const fixture = await createKeyFixture(t)
  fixture.write('app.py', APP_SOURCE)
  const duplicatingEdit = createEditCall('app.py', 'print(1)', `print("${KEY_PLACEHOLDER}")`)
  for (const toolCall of [
    duplicatingEdit,
    createWriteCall('app.py', `import os\nprint(1)\nsend("${KEY_PLACEHOLDER}")\n`),
  ]) {
    scriptToolRounds(fixture, [[toolCall]])
    assert.equal((await fixture.run(['--yes', '-f', 'app.py', 'go'])).code, 5)
    assert.equal(fixture.read('app.py'), APP_SOURCE)
  }
  scriptToolRounds(fixture, [[duplicatingEdit]])
  const terminal = await fixture.terminal(['--yes', 'go'])
  await terminal.waitFor(/API_KEY = "\[redacted CHAT_API_KEY\]"[\s\S]*\+print\("\[redacted[\s\S]*yes/i)
  terminal.type(KEYS.enter)
  await terminal.done
  assert.equal(fixture.read('app.py'), APP_SOURCE.replace('(1)', `("${TEST_API_KEY}")`))
})

test('edit and grep return the same results for correct and incorrect guesses of a secret', async (t) => {
  const fixture = await createKeyFixture(t)
  fixture.write('app.py', APP_SOURCE)
  const createGuessCalls = (prefix) => [
    createEditCall('app.py', `"${prefix}`, 'x'),
    createGrepCall(`"${prefix}`),
    createGrepCall(`redacted|"${prefix}`),
  ]
  const results = await runToolRounds(fixture, [createGuessCalls('sk-Q'), createGuessCalls('sk-X')])
  assert.deepEqual(results.slice(0, 3), results.slice(3))
  assert.equal(results[2], `app.py\n1-import os\n2:API_KEY = "${KEY_PLACEHOLDER}"\n3-print(1)`)
})

test('no page, offset or excerpt exposes part of a secret', async (t) => {
  const fixture = await createKeyFixture(t)
  fixture.write('page', `${'x'.repeat(49_990)}${TEST_API_KEY} rest`)
  fixture.write('short', `a ${TEST_API_KEY} b`)
  fixture.write('wide', encodeUtf16be(`a ${TEST_API_KEY} b`))
  fixture.write('excerpt', `${TEST_API_KEY}${'x'.repeat(90)}needle${'x'.repeat(184)}${TEST_API_KEY}${'x'.repeat(50)}`)
  fixture.write('block', `${'x'.repeat(2 ** 20 - 20)}needle${TEST_API_KEY}${'x'.repeat(50)}`)
  const offsets = Array.from({ length: 12 }, (_, index) => -3 - index)
  const offsetReads = offsets.flatMap((offset) => [
    createReadCall('short', { offset }),
    createReadCall('wide', { offset: offset - 4 }),
  ])
  const results = await runToolRounds(fixture, [[createReadCall('page'), createGrepCall('needle'), ...offsetReads]])
  assert.ok(results[2].startsWith(`${KEY_PLACEHOLDER} b\n`))
  assertNoKeyFragment(fixture, TEST_API_KEY)
})

test('a multiline secret is masked in a single-line page and in grep results', async (t) => {
  const key = 'Hh1Jj2Kk3Ll4\nMm5Nn6Oo7Pp8\nAa9Bb0Cc1Dd2'
  const fixture = await createKeyFixture(t)
  fixture.configure('.env', `SIGNING_KEY="${key}"\n`)
  fixture.write('a', `first\n${key}\nlast\n`)
  const [page, grepResult] = await runToolRounds(fixture, [
    [createReadCall('a', { offset: 3, limit: 1 }), createGrepCall('.')],
  ])
  assert.match(page, /^\[redacted SIGNING_KEY\]/)
  assert.equal(grepResult, 'a\n1:first\n2:[redacted SIGNING_KEY]\n3-\n4-\n5:last')
  assertNoKeyFragment(fixture, key)
})

test('exported secrets are masked in command output', async (t) => {
  const secrets = {
    GITHUB_TOKEN: 'ghp_abcdefghijklmnop',
    AWS_SECRET_ACCESS_KEY: 'wJalr/K7MDENG+bPxRfi',
    PGPASSWORD: 'correct-horse-battery',
    DEPLOY_KEY: 'q8Zr2LmX0pTn',
  }
  const fixture = await createFixture(t, createCallScript('bash', { command: 'env' }), {
    ...secrets,
    DB: 'postgres://me:s3cr3t-pw@db/x',
  })
  await fixture.run(['-y', 'go'])
  const exposedText = fixture.requests.at(-1).raw + fixture.read(fixture.getJournalPath())
  assert.deepEqual(
    [...Object.values(secrets), 's3cr3t-pw'].filter((secret) => exposedText.includes(secret)),
    [],
  )
  assert.match(fixture.getToolResults()[0], /GITHUB_TOKEN=\[redacted GITHUB_TOKEN\]/)
})
