import assert from 'node:assert/strict'
import { execFileSync } from 'node:child_process'
import { existsSync, linkSync, lstatSync, readFileSync, statSync, symlinkSync, truncateSync } from 'node:fs'
import { join } from 'node:path'
import test from 'node:test'
import * as fc from 'fast-check'
import { computeFileVersion } from '../../src/kit/access/read-state.ts'
import { isSecretPath } from '../../src/lib/access/secret-files.ts'
import { explainMismatch } from '../../tools/edit/fuzzy-match.ts'
import { replaceText } from '../../tools/edit/index.ts'
import writeTool from '../../tools/write.ts'
import { createFixture, createToolCallReply, waitUntil } from '../support/fixture.js'
import { assertToolResults, createLowMemoryFixture, MB } from '../support/limits.js'
import { PNG } from '../support/samples.js'
import { KEYS } from '../support/terminal.js'

/** Runs `calls` in one round of a new conversation. */
function runCalls(fixture, calls, flags = []) {
  fixture.provider.script = ({ body }) =>
    body.messages.some(({ role }) => role === 'tool')
      ? 'done'
      : { calls: calls.map(([name, args]) => ({ name, args })) }
  return fixture.run([...flags, 'go'])
}

async function getToolResults(fixture, calls, flags = ['--yes']) {
  const { code, stderr } = await runCalls(fixture, calls, flags)
  assert.equal(code, 0, stderr)
  return fixture.getToolResults()
}

async function assertRequiresApproval(fixture, toolCall, flags) {
  assert.equal((await runCalls(fixture, [toolCall], flags)).code, 5, `${JSON.stringify(toolCall)} should need approval`)
}

const createReadCase = (path, range) => ['read', { path, ...range }]
const createWriteCase = (path, content = 'new\n') => ['write', { path, content }]
const createEditCase = (path, oldText, replacement, fullResult) => [
  'edit',
  { path, old: oldText, new: replacement, all: fullResult },
]
const createSymlink = (fixture, target, name) => symlinkSync(target, join(fixture.cwd, name))
const createNumberedLines = (count) => Array.from({ length: count }, (_, index) => `line ${index + 1}\n`).join('')

test('the six definitions fit in 2,100 bytes', async (t) => {
  const fixture = await createFixture(t)
  await fixture.run(['-t', 'read,write,edit,glob,grep,bash', 'go'])
  const definitions = fixture.requests[0].body.tools.map((tool) => tool.function)
  assert.equal(definitions.length, 6)
  assert.ok(Buffer.byteLength(JSON.stringify(definitions)) <= 2100)
})

test('read returns a small file in full and paginates a long one', async (t) => {
  const fixture = await createFixture(t)
  fixture.write('small', createNumberedLines(500))
  fixture.write('long', createNumberedLines(20_000))
  fixture.write('empty', '')
  const [smallResult, firstPage, middlePage, lastPage, pastEndResult, emptyResult, missingResult] =
    await getToolResults(
      fixture,
      [
        createReadCase('small'),
        createReadCase('long'),
        createReadCase('long', { offset: 15_000, limit: 2 }),
        createReadCase('long', { offset: 20_000 }),
        createReadCase('long', { offset: 30_000 }),
        createReadCase('empty'),
        createReadCase('missing'),
      ],
      [],
    )
  assert.equal(smallResult, createNumberedLines(500))
  assert.ok(firstPage.startsWith(createNumberedLines(2000)))
  assert.match(firstPage, /line 2000\n\n\[Lines 1-2000 of 20000\. Continue with offset=2001\.\]$/)
  assert.match(middlePage, /^line 15000\nline 15001\n\n\[.*offset=15002\.\]$/)
  assert.equal(lastPage, 'line 20000\n')
  assert.match(pastEndResult, /^Error: .*past the end .*20000 lines/)
  assert.match(emptyResult, /empty/)
  assert.match(missingResult, /^Error: missing does not exist/)
})

test('read numbers lines on request, and treats zero and empty arguments as unset', async (t) => {
  const fixture = await createFixture(t)
  fixture.write('a', '\uFEFFone\r\n\r\nthree')
  fixture.write('wide', `${'x'.repeat(24)}\n`.repeat(2000))
  const calls = [
    createReadCase('a', { numbers: true }),
    createReadCase('a', { numbers: true, offset: 2, limit: 1 }),
    createReadCase('a', { numbers: false, offset: 0, limit: 0 }),
    createReadCase('a', { limit: -1, offset: '', numbers: '' }),
    createReadCase('wide', { numbers: true }),
  ]
  const [fullResult, partialResult, zeroRangeResult, negativeLimitResult, wideResult] = await getToolResults(
    fixture,
    calls,
  )
  assert.equal(fullResult, '1\tone\r\n2\t\r\n3\tthree')
  assert.equal(partialResult, '2\t\r\n\n[Lines 2-2 of 3. Continue with offset=3.]')
  assert.deepEqual([zeroRangeResult, negativeLimitResult], Array(2).fill('one\r\n\r\nthree'))
  assert.match(wideResult, /\n(\d+)\tx+\n\n\[Lines 1-\1 of 2000\./)
  assert.ok(wideResult.length < 50_100)
  const [, writeResult] = await getToolResults(fixture, [
    createReadCase('a'),
    createWriteCase('a', '1\tone\n2\t\n3\tthree'),
  ])
  assert.match(writeResult, /lines now start with numbers/)
})

test('read lists a directory and applies the permission rules for glob', async (t) => {
  const fixture = await createFixture(t)
  for (const name of 'a b.log .env src/c src/deep/d private/e unlisted/f logs/g.log ../outside/h'.split(' '))
    fixture.write(name, '')
  fixture.write('.gitignore', '*.log')
  createSymlink(fixture, '../outside', 'out')
  fixture.configure('config.yaml', { permissions: { deny: ['read(private/*)', 'glob(unlisted/*)'] } })
  const cases = [
    [
      createReadCase(''),
      '.gitignore\na\nlogs/\nout\nsrc/\n[3 files left out: secret, or restricted by a rule.]\n[Skipped by ignore rules: b.log. To include one, give it as the path.]',
    ],
    [createReadCase('src/', { offset: 0, limit: 0, numbers: true }), 'src/c\nsrc/deep/'],
    [
      createReadCase('src', { limit: 1 }),
      'src/c\n[Stopped after 1 results; there are more. It has 2 names. Continue with offset=2.]',
    ],
    [createReadCase('src', { offset: 2 }), 'src/deep/'],
    [createReadCase('src', { offset: 3 }), 'Error: offset=3 is past the end of the directory (2 entries).'],
    [
      createReadCase('logs'),
      '[The directory has nothing to list.]\n[Skipped by ignore rules: logs/g.log. To include one, give it as the path.]',
    ],
    [createReadCase('private'), 'Error: A rule restricts reading private.'],
    [createReadCase('unlisted'), 'Error: A permission rule restricts listing unlisted.'],
  ]
  assert.deepEqual(
    await getToolResults(
      fixture,
      cases.map(([toolCall]) => toolCall),
      [],
    ),
    cases.map(([, expected]) => expected),
  )
  for (const path of ['out', '../outside', '~']) await assertRequiresApproval(fixture, createReadCase(path))
})

test('an edit with no match quotes the closest text and reports the difference', async (t) => {
  const fixture = await createFixture(t)
  const cases = [
    ['let a = 1 \nlet b\n', 'let a = 1\nlet b', /in: trailing space\. .*\n2\tlet a = 1 \n3\tlet b$/],
    ['let a = 1 \r\nlet b\r\n', 'let a = 1\nlet b', /in: trailing space\. .*\n2\tlet a = 1 \n3\tlet b$/],
    ['let a = 1\n', 'let a = 1 ', /in: trailing space\. /],
    [
      'if (a)\n\tgo()\n',
      'if (a)\n    go()',
      /in: indentation \(the file has tabs, not spaces\)\. .*\n.*\n3\t\tgo\(\)$/,
    ],
    ['if (a)\n  go()\n', 'if (a)\n    go()', /in: indentation\. /],
    ['go(a,  b)\n', 'go(a, b)', /in: spacing\. /],
    ['It\u2019s here\n', "It's here", /in: a curly quote \(U\+2019\) in the file\. .*\n2\tIt\u2019s here$/],
    ['say "hi"\n', 'say \u201chi\u201d', /in: a curly quote \(U\+201C\) in `old`\. /],
    ['say "hi"\n', "say 'hi'", /in: single or double quotes\. /],
    ['10\u00a0km \nfar\n', '10 km\nfar', /in: a no-break space \(U\+00A0\) in the file, trailing space\. /],
    ['zero\u200bwidth\n', 'zerowidth', /in: an invisible character \(U\+200B\) in the file\. /],
    ['cafe\u0301 noir\n', 'caf\u00e9 noir', /in: how accents are stored/],
    ['Select it\n', 'SELECT it', /in: letter case\. /],
    ['one\n\ntwo\n', 'one\ntwo', /in: blank lines\. .*\n2\tone\n3\t\n4\ttwo$/],
    ['go(a,\n   b)\n', 'go(a, b)', /in: line breaks\. /],
    ['one\n\n\ttwo\n', '2\tone\n3\t\n4\t\ttwo', /contains line numbers.*\n2\tone\n3\t\n4\t\ttwo$/],
    ['one\ntwo\n', '2:one\n3-two', /contains line numbers/],
    ['one\ntwo\n', 'one\\ntwo', /contains backslash escapes/],
    ['the new text\n', 'what stood here', /already applied:\n2\tthe new text$/],
    [
      'open()\nwork(1)\nclose()\n',
      'open()\nwork(2)\nclose()',
      /closest match.*\n2\topen\(\)\n3\twork\(1\)\n4\tclose\(\)$/,
    ],
    ['return total + tax\n', 'return total - tax', /closest match.*\n2\treturn total \+ tax$/],
    [`${'x '.repeat(9000)}needle  here${' y'.repeat(9000)}`, 'needle here', /\n2\t….{150}needle {2}here.{138}…$/],
    ['nothing alike\n', 'quite other words', /not found\. Read the file/],
  ]
  for (const [index, [content]] of cases.entries()) fixture.write(`f${index}`, `# top\n${content}`)
  const texts = await getToolResults(
    fixture,
    cases.map(([, oldText], index) => createEditCase(`f${index}`, oldText, 'the new text')),
  )
  for (const [index, [content, , expected]] of cases.entries()) {
    assert.match(texts[index], /^Error: `old` was not found\. /)
    assert.match(texts[index], expected)
    assert.equal(fixture.read(`f${index}`), `# top\n${content}`)
  }
})

test('a fuzzy match never reveals a secret or a file that requires approval to read', async (t) => {
  const secret = 'first-half-0123\nsecond-half-456'
  const fixture = await createFixture(t, ['ok'], { SIGNING_KEY: secret })
  for (const name of ['.env', 'diary', '../outside']) fixture.write(name, 'word = hidden-value\n')
  fixture.write('keys', `top\nkey = ${secret}\nlast  line\n`)
  fixture.write('wide', `word = ${fixture.env.CHAT_API_KEY}\nend\n`, 'utf16le')
  fixture.configure('config.yaml', { permissions: { ask: ['read(diary)'] } })
  const flags = ['.env', 'diary', `${fixture.home}/outside`, '*'].flatMap((name) => ['--allow', `edit(${name})`])
  const protectedCalls = ['.env', 'diary', '../outside', 'wide'].map((name) =>
    createEditCase(name, 'word = other-value', 'x'),
  )
  const calls = [
    createEditCase('keys', 'top\nkey = first-half', 'x'),
    createEditCase('keys', 'last line', 'x'),
    createReadCase('keys', { numbers: true }),
  ]
  const [guessText, lastLineResult, numberedResult, ...otherResults] = await getToolResults(
    fixture,
    [...calls, ...protectedCalls],
    flags,
  )
  assert.match(guessText, /\n2\tkey = \[redacted SIGNING_KEY\]$/)
  assert.match(lastLineResult, /\n4\tlast {2}line$/)
  assert.equal(numberedResult, '1\ttop\n2\tkey = [redacted SIGNING_KEY]\n3\t\n4\tlast  line\n')
  for (const text of otherResults)
    assert.match(text, /not found\. Read the file and copy the text exactly, spaces included\.$/)
})

test('a mismatch explanation quotes only lines of the file', async () => {
  const text = fc.string({ unit: fc.constantFrom(...'abA1 \t\n\n\r:"\\\u2019\u00a0\u200b\u0301😀İ'), minLength: 1 })
  const context = { mask: String, pageBytes: Number.POSITIVE_INFINITY }
  let quotedLineCount = 0
  const property = fc.property(text, text, text, (content, oldText, replacement) => {
    const [, ...rows] = explainMismatch(content, { old: oldText, new: replacement }, context)?.split('\n') ?? []
    for (const row of rows) {
      const [, lineNumber, line] = /^(\d+)\t(.*)$/s.exec(row)
      assert.equal(line, content.split(/\r?\n/)[lineNumber - 1])
      quotedLineCount++
    }
  })
  await fc.assert(property, { seed: 7, numRuns: 3000 })
  assert.ok(quotedLineCount > 500)
})

test('--auto allows edits in the workspace, except to files protected by a rule or their name', async (t) => {
  const fixture = await createFixture(t)
  for (const name of ['a', 'diary', '.env']) fixture.write(name, 'one')
  fixture.configure('config.yaml', { permissions: { ask: ['read(diary)'] } })
  await getToolResults(fixture, [createEditCase('a', 'one', 'two'), createWriteCase('b')], ['--auto'])
  assert.deepEqual([fixture.read('a'), fixture.read('b')], ['two', 'new\n'])
  const protectedCalls = [
    createEditCase('diary', 'one', 'two'),
    createEditCase('.env', 'one', 'two'),
    createWriteCase('../outside'),
    createWriteCase('.git/config'),
  ]
  for (const toolCall of protectedCalls) await assertRequiresApproval(fixture, toolCall, ['--auto'])
})

test('the approval prompt suggests allowing all edits only if that rule would match the call', async (t) => {
  const fixture = await createFixture(t)
  const suggestsAllEdits = async (path) => {
    fixture.provider.script = () => createToolCallReply('write', { path, content: 'one' })
    const terminal = await fixture.terminal(['go'])
    await waitUntil(() => terminal.text().includes('to navigate'))
    terminal.kill()
    return terminal.text().includes('all edits in this workspace')
  }
  assert.deepEqual(
    [await suggestsAllEdits('a'), await suggestsAllEdits('.env'), await suggestsAllEdits('../outside')],
    [true, false, false],
  )
})

test('the continuation offsets of read return a very long line without splitting a character', async (t) => {
  const content = `${'é😀x'.repeat(25_000)}\nend`
  const fixture = await createFixture(t, ({ body }) => {
    const lastMessage = body.messages.at(-1)
    if (lastMessage.role !== 'tool') return createToolCallReply('read', { path: 'wide' })
    const offset = lastMessage.content.match(/Continue with offset=(-?\d+)/)?.[1]
    return offset ? createToolCallReply('read', { path: 'wide', offset: Number(offset) }) : 'done'
  })
  fixture.write('wide', content)
  await fixture.run(['go'])
  const pages = fixture.getToolResults().map((page) => page.replace(/\n\[.*\]$/, ''))
  assert.equal(pages.length, 4)
  assert.equal(pages.join(''), content)
})

test('read paginates a file that is too large to load', async (t) => {
  const fixture = await createFixture(t)
  truncateSync(fixture.write('huge', createNumberedLines(5000)), 5 * 2 ** 30)
  const [page] = await getToolResults(fixture, [createReadCase('huge', { offset: 4000, limit: 1 })])
  assert.match(page, /^line 4000\n\n\[.*5368709120-byte file/)
})

test('read detects images by content', async (t) => {
  const png = 'iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=='
  const fixture = await createFixture(t)
  fixture.write('picture.txt', Buffer.from(png, 'base64'))
  fixture.write('words.png', 'GIF89a is a format')
  truncateSync(fixture.write('big.png', Buffer.from(png, 'base64')), 25 * 1024 * 1024)
  const [, textResult, oversizedResult] = await getToolResults(fixture, [
    createReadCase('picture.txt'),
    createReadCase('words.png'),
    createReadCase('big.png'),
  ])
  assert.ok(fixture.requests.at(-1).raw.includes(`data:image/png;base64,${png}`))
  assert.equal(textResult, 'GIF89a is a format')
  assert.match(oversizedResult, /^Error: .*24 MB limit/)
})

test('binary and special files are rejected with their type', async (t) => {
  const fixture = await createFixture(t)
  fixture.write('paper', Buffer.alloc(25 * 1024 * 1024, '%PDF-1.7\n'))
  fixture.write('data', Buffer.from([1, 0, 2]))
  execFileSync('mkfifo', [join(fixture.cwd, 'queue')])
  createSymlink(fixture, 'loop', 'loop')
  const cases = [
    [createReadCase('paper'), /application\/pdf.*24 MB limit/],
    [createReadCase('data'), /binary/],
    [createReadCase('queue'), /FIFO/],
    [createWriteCase('queue'), /FIFO/],
    [createEditCase('queue', 'a', 'b'), /FIFO/],
    [createReadCase('/dev/zero'), /device/],
    [createWriteCase('folder/'), /directory/],
    [createReadCase('loop'), /loop of symbolic links/],
    [createReadCase('a\0b'), /NUL/],
  ]
  const texts = await getToolResults(
    fixture,
    cases.map(([toolCall]) => toolCall),
  )
  for (const [index, [, expected]] of cases.entries()) {
    assert.match(texts[index], /^Error: /)
    assert.match(texts[index], expected)
  }
})

test('reading outside the workspace requires approval for every form of the path', async (t) => {
  const fixture = await createFixture(t)
  const outsidePath = fixture.write('../work-other/notes', 'private')
  createSymlink(fixture, outsidePath, 'file-link')
  createSymlink(fixture, '../work-other', 'folder-link')
  for (const path of [outsidePath, '../work-other/notes', '~/work-other/notes', 'file-link', 'folder-link/missing']) {
    await assertRequiresApproval(fixture, createReadCase(path))
  }
  await assertRequiresApproval(fixture, createReadCase('file-link'), ['--allow', 'read(file-link)'])
  assert.deepEqual(
    await getToolResults(fixture, [createReadCase('file-link')], ['--allow', `read(${fixture.home}/work-other/*)`]),
    ['private'],
  )
})

test('reading a secret file requires approval unless a rule names it exactly', async (t) => {
  const fixture = await createFixture(t)
  fixture.write('.env', 'A=1')
  createSymlink(fixture, '.env', 'harmless')
  await assertRequiresApproval(fixture, createReadCase('harmless'), ['--allow', 'read(*)'])
  assert.deepEqual(await getToolResults(fixture, [createReadCase('.env')], ['--allow', 'read(.env)']), ['A=1'])
  await assertRequiresApproval(fixture, createReadCase('.config/chat/config.yaml'), ['-C', fixture.home])
  await assertRequiresApproval(fixture, createReadCase('.local/state/chat/sessions/x.jsonl'), ['-C', fixture.home])
})

test('secret file names are distinguished from ordinary ones', () => {
  const secretNames = `.env a/.ENV .env.local prod.env .ssh/config .ssh/ id_ed25519 tls.key .netrc .aws/credentials
    .kube/config secrets.toml id_rsa_work server.PEM credentials secrets .env_prod .dev.vars id_rsa.bak .env~
    secrets.yaml.old server.key+copy server.key+copy+2 secrets+(1).json #.env# .id_rsa.swp tls.key.2024-01-02 a.p12
    terraform.tfstate.backup id_github id_rsa.example.com secret.txt secret_key credentials.csv credentials.yml.enc
    client_secret_12.apps.json secrets/db_password secrets/prod.yaml .npmrc.orig .docker/config.json.bak
    Copy+of+id_rsa prod.env.local .secrets .bash_history`
  const ordinaryNames = `.env.example .env.local.sample .env.example.bak id_rsa.pub id_rsa.pub.bak env.ts .environment keys.ts
    config.yaml .env/lib/a.py src/credentials/store.ts src/credentials/ secrets.ts secrets.ts.bak secrets.md api.key.ts
    secretary.txt id_generator.py secrets.example.yaml notes.bak secrets/app/package.json process.env.d.ts`
  const splitNames = (list) => list.split(/\s+/).map((name) => name.replaceAll('+', ' '))
  for (const name of splitNames(secretNames)) assert.ok(isSecretPath(name) && isSecretPath(`/w/${name}`), name)
  for (const name of splitNames(ordinaryNames)) assert.ok(!isSecretPath(name) && !isSecretPath(`/w/${name}`), name)
})

test('a deny rule matches every alias of a path', async (t) => {
  const fixture = await createFixture(t)
  for (const name of ['private/a', 'b', 'c', 'd']) fixture.write(name, 'hidden')
  createSymlink(fixture, 'private', 'door')
  createSymlink(fixture, 'c', 'named')
  const deny = ['read(private/*)', `read(${fixture.cwd}/b)`, 'read(named)', 'read(~/work/d)']
  fixture.configure('config.yaml', { permissions: { deny } })
  const reads = ['./x/../private/a', join(fixture.cwd, 'private/a'), 'door/a', 'b', 'named', 'd'].map((path) =>
    createReadCase(path),
  )
  for (const text of await getToolResults(fixture, [...reads, createEditCase('b', 'hidden', 'shown')]))
    assert.match(text, /^Error: .*rule (denies|restricts)/)
})

test('a wildcard rule does not allow writes outside the workspace, to .git or .chat, or to secret files', async (t) => {
  const fixture = await createFixture(t)
  const flags = ['--allow', 'write(*)']
  createSymlink(fixture, '../not-yet', 'dangling')
  for (const path of ['dangling', '../x', '.git/hooks/pre-commit', 'sub/.GIT/config', '.chat/tools/x.js', '.env']) {
    await assertRequiresApproval(fixture, createWriteCase(path), flags)
  }
  assert.ok(!existsSync(join(fixture.home, 'not-yet')))
  assert.deepEqual(await getToolResults(fixture, [createWriteCase('.github/a/b')], flags), [
    'Created .github/a/b (4 bytes).',
  ])
  assert.equal(fixture.read('.github/a/b'), 'new\n')
})

test('edit reveals no content of a protected file before approval', async (t) => {
  const fixture = await createFixture(t)
  fixture.write('.env', 'TOKEN=abc')
  fixture.write('diary', 'abc')
  fixture.configure('config.yaml', { permissions: { ask: ['read(diary)'] } })
  for (const path of ['.env', 'diary', '../missing']) {
    for (const guessText of ['abc', 'xyz'])
      await assertRequiresApproval(fixture, createEditCase(path, guessText, 'q'), ['--allow', 'edit(*)'])
  }
  assert.match((await getToolResults(fixture, [createEditCase('.env', 'xyz', 'q')]))[0], /^Error: .*not found/)
})

test('edit matches literally and requires a unique match unless all is set', async (t) => {
  const fixture = await createFixture(t)
  fixture.write('a', 'x.* x.* aaa')
  const texts = await getToolResults(fixture, [
    createEditCase('a', 'x.*', 'y'),
    createEditCase('a', 'aa', 'y'),
    createEditCase('a', 'z', 'y'),
    createEditCase('a', '', 'y'),
    createEditCase('missing', 'a', 'b'),
    createEditCase('a', 'x.*', '$&$1', true),
    createEditCase('a', 'aaa', "$'"),
  ])
  const expected = [/2 times/, /2 times/, /not found/, /empty/, /does not exist/, /2 replacements/, /1 replacement/]
  for (const [index, pattern] of expected.entries()) assert.match(texts[index], pattern)
  assert.equal(fixture.read('a'), "$&$1 $&$1 $'")
})

test('edit preserves all bytes outside the match', async (t) => {
  const cases = [
    ['a\r\nb\r\nc\n', 'a\nb', 'x\ny', 'x\r\ny\r\nc\n'],
    ['a\r\nb\r\nc\n', 'a\r\nb', 'x\ny', 'x\r\ny\r\nc\n'],
    ['a\r\nb\nc\r\n', 'a\nb\nc', 'a\nnew\nb\nc', 'a\r\nnew\nb\nc\r\n'],
    ['a\r\nb', 'b', 'b\nc', 'a\r\nb\r\nc'],
    ['a\r\nb\r\n', 'a\r\n', 'a\n', 'a\nb\r\n'],
    ['\xef\xbb\xbf\xff caf\xc3\xa9 \xe9\r', 'café', 'thé', '\xef\xbb\xbf\xff th\xc3\xa9 \xe9\r'],
  ]
  const fixture = await createFixture(t)
  const files = cases.map(([originalContent], index) => fixture.write(`f${index}`, originalContent, 'latin1'))
  await getToolResults(
    fixture,
    cases.map(([, oldText, replacement], index) => createEditCase(files[index], oldText, replacement)),
  )
  assert.deepEqual(
    files.map((file) => readFileSync(file, 'latin1')),
    cases.map((testCase) => testCase[3]),
  )
})

test('replacement preserves arbitrary surrounding text', async () => {
  const createTextArbitrary = (...units) => fc.string({ unit: fc.constantFrom(...units) })
  const contextArbitrary = createTextArbitrary('a', '\n', '\r\n', '\r', '\xff', '\0')
  const property = fc.property(
    contextArbitrary,
    createTextArbitrary('b', '\n', '\r\n'),
    createTextArbitrary('c', 'b', '\n'),
    contextArbitrary,
    (head, oldText, insertedText, tail) => {
      const { after } = replaceText(`${head}<${oldText}>${tail}`, {
        old: `<${oldText.replaceAll('\r', '')}>`,
        new: `{${insertedText}>`,
      })
      assert.ok(after.startsWith(`${head}{`) && after.endsWith(`>${tail}`))
      assert.equal(after.slice(head.length + 1, -tail.length - 1).replaceAll('\r\n', '\n'), insertedText)
    },
  )
  await fc.assert(property, { seed: 1, numRuns: 2000 })
})

test('write and edit preserve the file mode, hard links and symlinks', async (t) => {
  const fixture = await createFixture(t)
  const file = fixture.write('script', 'a long first version\n', { mode: 0o750 })
  linkSync(file, join(fixture.cwd, 'hard'))
  createSymlink(fixture, 'script', 'soft')
  createSymlink(fixture, 'later/file', 'dangling')
  await getToolResults(fixture, [
    createReadCase('soft'),
    createWriteCase('soft', 'one\n'),
    createEditCase('soft', 'one', 'two'),
    createWriteCase('dangling'),
  ])
  assert.equal(fixture.read('hard'), 'two\n')
  assert.equal(statSync(file).mode & 0o777, 0o750)
  assert.equal(fixture.read('later/file'), 'new\n')
  for (const name of ['soft', 'dangling']) assert.ok(lstatSync(join(fixture.cwd, name)).isSymbolicLink())
})

test('a partially failed write preserves the original content', async (t) => {
  const fixture = await createFixture(t, [
    createToolCallReply('write', { path: 'a', content: 'x'.repeat(50_000) }),
    'done',
  ])
  fixture.write('a', 'old')
  await fixture.shell('ulimit -f 20; chat --yes --no-save -f a go')
  assert.match(fixture.getToolResults()[0], /^Error: .*EFBIG/)
  assert.equal(fixture.read('a'), 'old')
})

test('the approval prompt shows a diff, and a concurrently modified file is not overwritten', async (t) => {
  const fixture = await createFixture(t, [
    createToolCallReply('edit', { path: 'a', old: 'two', new: 'three' }),
    'finished',
  ])
  fixture.write('a', 'one\ntwo\n')
  const terminal = await fixture.terminal(['go'])
  await terminal.waitFor(/-two[\s\S]*\+three[\s\S]*yes/i)
  fixture.write('a', 'ONE\ntwo\n')
  terminal.type(KEYS.enter)
  await terminal.done
  assert.match(fixture.getToolResults()[0], /^Error: a changed after the preview/)
  assert.equal(fixture.read('a'), 'ONE\ntwo\n')
})

test('a change that is too large to diff still has an accurate preview', async (t) => {
  const fixture = await createFixture(t)
  fixture.write('a', `same\n${createNumberedLines(50_000)}same\n`)
  const paths = { config: fixture.config, state: fixture.state, cache: fixture.state, packages: fixture.state }
  const content = `same\n${createNumberedLines(50_000).split(/^/m).reverse().join('')}same\n`
  const context = {
    workspace: fixture.cwd,
    projectRoot: fixture.cwd,
    settings: {},
    folders: () => [],
    paths,
    env() {},
    seen: (path) => computeFileVersion(statSync(path)),
    verdict: () => 'allow',
    mask: String,
    unmask: (text) => ({ text }),
  }
  const { preview } = await writeTool.pre({ path: 'a', content }, context)
  assert.match(preview, /^--- a\n\+\+\+ a\n@@ -1,50002 \+1,50002 @@\n same\n-line 1\n.*\n\+line 1\n same\n$/s)
})

test('the file tools work up to their limits and report an exceeded limit', async (t) => {
  const fixture = await createLowMemoryFixture(t)
  truncateSync(fixture.write('fits.png', PNG), 5 * MB)
  truncateSync(fixture.write('huge.png', PNG), 3000 * MB)
  truncateSync(fixture.write('huge', 'text'), 3000 * MB)
  fixture.write('fits', `${'a line\n'.repeat(4 * MB)}END`.padStart(32 * MB))
  fixture.write('bloated/.gitignore', 'name\n'.repeat(MB))
  fixture.write('small', 'a'.repeat(100_000))
  fixture.write('wide', `${'word '.repeat(59)}\n`.repeat(200))
  await assertToolResults(fixture, [
    ['read', { path: 'fits.png' }, /^fits\.png \(image\/png, 5242880 bytes\)/],
    ['read', { path: 'huge.png' }, /^Error: .* exceeds the 24 MB limit/],
    ['write', { path: 'huge', content: 'x' }, /^Error: huge exceeds the 32 MB limit/],
    ['edit', { path: 'huge', old: 'text', new: 'x' }, /^Error: huge exceeds the 32 MB limit/],
    ['edit', { path: 'fits', old: 'END', new: 'end' }, /^Edited fits \(1 replacement\)/],
    ['edit', { path: 'small', old: 'a', new: 'b'.repeat(100_000), all: true }, /^Error: .* would exceed the 32 MB/],
    ['grep', { pattern: 'word', path: 'wide' }, /\n\[Stopped after 133 results; there are more/],
    ['glob', { pattern: 'a'.repeat(MB) }, /^Error: The pattern has 1048576 characters\. Expected at most 10000/],
    ['glob', { pattern: `${'+('.repeat(3000)}a${')'.repeat(3000)}` }, /^Error: The pattern timed out/],
    ['glob', { pattern: 'bloated/*' }, /^Error: .*exceeds the 1 MB limit for an ignore file/],
  ])
})
