import assert from 'node:assert/strict'
import { readdirSync, readFileSync, symlinkSync, truncateSync } from 'node:fs'
import { join } from 'node:path'
import test from 'node:test'
import { gzipSync } from 'node:zlib'
import {
  createFixture,
  createHttpErrorReply,
  createToolCallReply,
  isBinary,
  PROTOCOLS,
  waitUntil,
} from '../support/fixture.js'
import { createLowMemoryFixture, MB } from '../support/limits.js'
import { PDF, PNG } from '../support/samples.js'

const getPromptContent = (fixture, index = -1) => fixture.requests.at(index).body.messages[1].content
const getAttachedNames = (fixture) =>
  [...getPromptContent(fixture).matchAll(/<file name="(.*)">/g)].map((match) => match[1])
const createLogText = (lineCount) =>
  Array.from({ length: lineCount }, (_, index) => `entry ${index} is fine\n`).join('')

const getLastMessage = (fixture) => fixture.requests.at(-1).body.messages.at(-1).content

test('-f attaches files, directories and globs, excluding ignored, hidden, symlinked and binary files', async (t) => {
  const fixture = await createFixture(t)
  for (const name of ['src/a.ts', 'src/deep/b.ts', 'src/out.log', 'src/.env', 'src/site.pem', 'c.md', 'd.md'])
    fixture.write(name, name)
  fixture.write('.git/HEAD', '')
  fixture.write('.gitignore', '*.log')
  fixture.write('src/data.gz', gzipSync('x'))
  symlinkSync(fixture.write('../outside', 'private'), join(fixture.cwd, 'src/link'))
  assert.match((await fixture.run(['-f', 'src', 'look'])).stderr, /Skipped: src\/data.gz is binary/)
  assert.deepEqual(getAttachedNames(fixture), ['src/a.ts', 'src/deep/b.ts'])
  await fixture.run(['-f', '**/*.ts', '-f', 'src/.env', 'look'])
  assert.deepEqual(getAttachedNames(fixture), ['src/a.ts', 'src/deep/b.ts', 'src/.env'])
  await fixture.shell('chat -f *.md look')
  assert.deepEqual(getAttachedNames(fixture), ['c.md', 'd.md'])
})

test('images and PDFs are detected by content, and other binary data is rejected with its MIME type', async (t) => {
  const fixture = await createFixture(t)
  await fixture.run(['-f', fixture.write('wrong.txt', PNG), 'look'], { input: PDF })
  assert.deepEqual(
    getPromptContent(fixture).map(({ type }) => type),
    ['image_url', 'file', 'text'],
  )
  assert.match((await fixture.run(['look'], { input: gzipSync('x') })).stderr, /binary data \(application\/gzip\)/)
  assert.equal(fixture.requests.length, 1)
  await fixture.run([], { input: Buffer.from('caf\xe9 au lait', 'latin1') })
  assert.equal(getPromptContent(fixture), 'caf� au lait')
})

for (const [size, lineCount] of [
  ['5 MB', 250_000],
  ['33 MB', 1_500_000],
]) {
  test(`${size} of text is written to a spill file that the model can search without approval`, async (t) => {
    const extractSpillPath = (text) => /all of it in (\S+)/.exec(text)[1]
    const fixture = await createFixture(t, ({ body: { messages } }) =>
      messages.length > 2
        ? 'ok'
        : createToolCallReply('grep', { pattern: 'entry 123456 ', path: extractSpillPath(messages[1].content) }),
    )
    const input = createLogText(lineCount)
    const run = await fixture.run(['why'], { input })
    assert.equal(run.code, 0)
    assert.match(run.stderr, /too large to send in full/)
    assert.match(
      getPromptContent(fixture),
      new RegExp(`${input.length} bytes[\\s\\S]*entry 0 [\\s\\S]*entry ${lineCount - 1} `),
    )
    assert.match(fixture.getToolResults()[0], /entry 123456 is fine/)
    assert.ok(readFileSync(extractSpillPath(getPromptContent(fixture)), 'utf8') === input)
    for (const flags of [['--code'], ['--check'], ['-t', 'none']]) {
      const rejectedResult = await fixture.run([...flags, 'why'], { input })
      assert.equal(rejectedResult.code, 2)
      assert.match(rejectedResult.stderr, /too large for mock/)
    }
    assert.deepEqual([fixture.requests.length, readdirSync(join(fixture.state, 'blobs')).length], [2, 1])
  })
}

test('text that overflows the context window is written to a spill file, and the window size is cached', async (t) => {
  const overflow = createHttpErrorReply(400, { message: 'the request exceeds the available context size', n_ctx: 8192 })
  const fixture = await createFixture(t, ({ raw }) => (raw.length > 30_000 ? overflow : 'ok'))
  for (const expectedRequestCount of [2, 3]) {
    const run = await fixture.run(['why'], { input: createLogText(3000) })
    assert.deepEqual([run.stdout, fixture.requests.length], ['ok\n', expectedRequestCount])
    assert.match(getPromptContent(fixture), /Only the start and the end/)
  }
})

test('-f excludes files that match .git/info/exclude', async (t) => {
  const fixture = await createFixture(t)
  for (const name of ['src/a', 'src/private', 'src/b.log']) fixture.write(name, name)
  fixture.write('.gitignore', '*.log')
  await fixture.run(['-f', 'src', 'look'])
  assert.deepEqual(getAttachedNames(fixture), ['src/a', 'src/private'])
  await fixture.shell('git init -q; echo private >> .git/info/exclude; chat -f src look')
  assert.deepEqual(getAttachedNames(fixture), ['src/a'])
})

test('oversized attachments share one spill file and one notice, and unused input creates no blob', async (t) => {
  const fixture = await createFixture(t)
  fixture.configure('config.yaml', {
    profiles: { p: { baseURL: fixture.provider.url, model: 'm', contextWindow: 32_000 } },
  })
  for (let index = 0; index < 150; index++) fixture.write(`src/${index}`, createLogText(300))
  const run = await fixture.run(['-m', 'p', '-f', 'src', 'look'])
  assert.deepEqual([run.code, run.stderr.split('\n').length], [0, 2])
  assert.ok(fixture.requests[0].raw.length < 32_000 * 3)
  assert.equal(
    (await fixture.run(['-f', fixture.write('big', createLogText(1_500_000)), '-f', 'missing', 'look'])).code,
    2,
  )
  assert.equal(readdirSync(join(fixture.state, 'blobs')).length, 1)
})

test('a file with a non-UTF-8 name is skipped, and the rest of its directory is attached', async (t) => {
  const fixture = await createFixture(t)
  fixture.write('notes/plain.txt', 'the plain one')
  await fixture.shell("echo x > notes/$'caf\\xe9.txt'")
  const { code, stderr } = await fixture.run(['-f', 'notes', 'hi'])
  assert.deepEqual([code, /Skipped: .*caf/.test(stderr)], [0, true], stderr)
  assert.match(fixture.requests[0].raw, /the plain one/)
})

test('a large message is sent exactly as stored, with or without a secret', async (t) => {
  const fixture = await createFixture(t)
  const text = '"items":[{"é\\"}]\n'.repeat(30_000)
  for (const CHAT_API of PROTOCOLS) {
    for (const input of [text, `${text}${fixture.env.CHAT_API_KEY}\n`]) {
      await fixture.run(['hi'], { input, env: { CHAT_API } })
      await fixture.run(['/retry'], { env: { CHAT_API } })
      const [firstBody, retryBody] = fixture.requests.splice(0).map(({ raw }) => raw)
      assert.ok(firstBody === retryBody && firstBody.includes(JSON.stringify(text).slice(1, -1)), CHAT_API)
      assert.ok(!firstBody.includes(fixture.env.CHAT_API_KEY))
    }
  }
})

test('piped input is attached to the prompt, and stdout contains only the answer', async (t) => {
  const fixture = await createFixture(t, [{ text: 'it **broke**\x1b[0m', reasoning: 'hmm' }])
  const run = await fixture.run(['what', 'broke'], { input: 'line one\n' })
  assert.deepEqual(run, { code: 0, signal: null, stdout: 'it **broke**\x1b[0m\n', stderr: '' })
  assert.equal(getLastMessage(fixture), '<stdin>\nline one\n</stdin>\n\nwhat broke')
  assert.equal(fixture.requests[0].headers.authorization, 'Bearer sk-test-0123456789')
  await fixture.run([], { input: '\ufeffonly this' })
  assert.equal(getLastMessage(fixture), 'only this')
})

test('an idle stdin prints a warning and is awaited, and -n skips it', async (t) => {
  const fixture = await createFixture(t)
  const subprocess = fixture.start(['hi'], { input: null })
  await waitUntil(() => /Waiting.*-n/.test(subprocess.stderr))
  subprocess.child.stdin.end('late')
  assert.equal((await subprocess.done).code, 0)
  assert.match(getLastMessage(fixture), /late/)
  assert.equal((await fixture.run(['-n', 'hi'], { input: null })).stdout, 'ok\n')
})

test('the error for an unsupported document suggests a converter', async (t) => {
  const fixture = await createFixture(t)
  fixture.write('Report.DOCX', Buffer.from('PK\x03\x04\0\0\0\0', 'latin1'))
  assert.match((await fixture.run(['-f', 'Report.DOCX', 'sum up'])).stderr, /Convert it first: pandoc FILE/)
  assert.match((await fixture.shell('echo text | gzip | chat sum up')).stderr, /gzip -dc/)
})

test('directory and glob expansion excludes secret files', async (t) => {
  const fixture = await createFixture(t)
  const secrets = ['secrets.toml', 'id_rsa_work', 'server.PEM', 'prod.env.bak', '.env_prod', '.dev.vars']
  for (const name of secrets) fixture.write(`app/${name}`, 'PRIVATE')
  for (const name of ['config', 'work']) fixture.write(join(fixture.home, '.ssh', name), 'PRIVATE')
  fixture.write('app/main.py', 'public')
  for (const files of ['app', 'app/*', "'app/*'", "app/main.py -f 'app/{.,}*'"]) {
    const run = await fixture.shell(`chat -f ${files} what is this`)
    assert.deepEqual([files, run.code, /Skipped \d secret/.test(run.stderr)], [files, 0, true])
  }
  for (const files of ['~/.ssh', '~/.ssh/*']) assert.equal((await fixture.shell(`chat -f ${files} go`)).code, 2)
  assert.doesNotMatch(fixture.requests.map(({ raw }) => raw).join(), /PRIVATE/)
})

test('-f reports the number of expanded and skipped files', async (t) => {
  const fixture = await createFixture(t)
  for (const name of ['src/credentials/store.ts', 'src/a.py', 'src/Makefile', 'src/.hidden', 'a.md', 'README.md'])
    fixture.write(name, 'x')
  const getAttachedNames = () =>
    [...getLastMessage(fixture).matchAll(/<file name="(.*?)">/g)].map((match) => match[1]).sort()
  const expectedNames = ['src/Makefile', 'src/a.py', 'src/credentials/store.ts']
  assert.match((await fixture.run(['-f', 'src', 'go'])).stderr, /Skipped 1 hidden/)
  assert.deepEqual(getAttachedNames(), expectedNames)
  assert.match((await fixture.shell('chat -f src/* what is this')).stderr, /parsed 3 arguments as files/)
  assert.deepEqual([getAttachedNames(), getLastMessage(fixture).endsWith('\nwhat is this')], [expectedNames, true])
  assert.match(
    (await fixture.shell('chat -f a.md README.md should say more')).stderr,
    /parsed 2 arguments as files: a.md, README.md/,
  )
})

test('oversized input is an error if no enabled tool can read the spill file', async (t) => {
  const fixture = await createFixture(t)
  const run = await fixture.run(['-t', 'plan', 'sum up'], { input: 'line\n'.repeat(1e6) })
  assert.deepEqual([run.code, /no tool that can read/.test(run.stderr), fixture.requests], [2, true, []])
})

test('input that exceeds a limit is rejected with an error that states the limit', async (t) => {
  const fixture = await createLowMemoryFixture(t)
  for (let index = 0; index <= 2000; index++) fixture.write(`many/${index}`, 'x')
  for (let index = 0; index < 104; index++) fixture.write(`heavy/${index}`, 'x'.repeat(MB - 1))
  truncateSync(fixture.write('large.png', PNG), 25 * MB)
  fixture.write('large.yaml', `# ${'x'.repeat(MB)}`)
  const cases = [
    ['chat -f many hi', /limit of 2000 files/],
    ['chat -f heavy hi', /The attachments total over .* limit (of|is) \d+ MB/],
    ['NODE_OPTIONS= chat hi < large.png', /24 MB/],
    ['chat --each hi < <(yes | tr -d "\\n")', /exceeds the 4 MB limit/],
    ['chat --each -j 257 hi', /1 to 256/],
    ['chat /state - < <(yes)', /stdin is too large for \/state/],
    ['chat /state <(yes)', isBinary ? /larger than 256 MB/ : /too large.*limit/],
    ['chat --schema <(yes) hi', /larger than 8 MB/],
    [`chat --schema 'a int${'[]'.repeat(5000)}' hi`, /maximum depth of 20/],
    ['CHAT_CONFIG=large.yaml chat hi', /larger than 1 MB/],
    ['CHAT_CONFIG=<(seq -f "k%g: v" 70000) chat hi', /limit of 10,000 entries/],
    [`chat -s ${'n'.repeat(161)} hi`, /up to 160/],
  ]
  for (const [line, message] of cases) {
    const run = await fixture.shell(line)
    assert.equal(run.code, 2, line)
    assert.match(run.stderr, message)
  }
  assert.equal(fixture.requests.length, 0)
  fixture.write('AGENTS.md', 'x'.repeat(257 * 1024))
  assert.match((await fixture.run(['hi'])).stderr, /limit of 256 KB/)
})
