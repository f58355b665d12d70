// The encoding of an input survives a rewrite, and whatever -f omits is named.
import assert from 'node:assert/strict'
import { mkdirSync } from 'node:fs'
import { join } from 'node:path'
import test from 'node:test'
import {
  createEditCall,
  createGrepCall,
  createReadCall,
  createWriteCall,
  readBytes,
  runToolRounds,
} from '../support/file-calls.js'
import { createFixture, createHttpErrorReply, createToolCallReply, parseJsonLines } from '../support/fixture.js'
import { commitFiles } from '../support/repository.js'

const encodeUtf16 = (text) => Buffer.from(`\ufeff${text}`, 'utf16le')
const encodeLatin1 = (text) => Buffer.from(text, 'latin1')
const REWRITE_REPLY = '```\né\nb\n```'

async function captureBytes(fixture, commandLine) {
  const { code, stderr } = await fixture.shell(`${commandLine} > out`)
  assert.equal(code, 0, stderr)
  return readBytes(fixture, 'out')
}

const getAttachedNames = (fixture) =>
  [
    ...fixture.requests
      .at(-1)
      .body.messages.at(-1)
      .content.matchAll(/<file name="(.*)">/g),
  ].map(([, name]) => name)

test('--code output has the format of its input, however much of it changes', async (t) => {
  const fixture = await createFixture(t, [REWRITE_REPLY])
  for (const [input, expectedOutput] of [
    ['\ufeffx\r\ny\r\n', '\ufeffé\r\nb\r\n'],
    ['x\ry\r', 'é\rb\r'],
    ['x\nb\r\n', 'é\nb\r\n'],
  ]) {
    fixture.write('in', input)
    assert.equal(String(await captureBytes(fixture, 'chat --code rewrite < in')), expectedOutput)
  }
})

for (const inputArguments of ['< in', '-f in']) {
  test(`the format of "${inputArguments}" is stored with the conversation`, async (t) => {
    const fixture = await createFixture(t, [createHttpErrorReply(400, {}), REWRITE_REPLY])
    fixture.write('in', encodeUtf16('x\r\ny\r\n'))
    assert.equal((await fixture.shell(`chat ${inputArguments} --code rewrite`)).code, 3)
    for (const args of ['/continue', '/retry', '/last code', '-c --code again', '/last code'])
      assert.deepEqual(await captureBytes(fixture, `chat ${args}`), encodeUtf16('é\r\nb\r\n'), args)
    assert.equal(String(await captureBytes(fixture, 'echo z | chat -c --code other')), 'é\nb\n')
  })
}

test('/retry and /last code never print a placeholder or U+FFFD in place of the input', async (t) => {
  const fixture = await createFixture(t, ['```\nkey = [redacted CHAT_API_KEY]\n```'])
  const input = `key = ${fixture.env.CHAT_API_KEY}\n`
  assert.equal((await fixture.run(['--code', 'tidy'], { input })).stdout, input)
  const retryRun = await fixture.run(['/retry'])
  assert.deepEqual([retryRun.code, retryRun.stdout], [4, ''])

  fixture.provider.script = ['```\nM\ufffdller\n```']
  await fixture.run(['tidy'], { input: encodeLatin1('M\xfcller\n') })
  for (const args of [
    ['/last', 'code'],
    ['/retry', '--code'],
  ]) {
    const { code, stdout, stderr } = await fixture.run(args)
    assert.deepEqual([code, stdout, /not valid UTF-8/.test(stderr)], [2, '', true])
  }
})

test('edit and write never mix two encodings in one file', async (t) => {
  const fixture = await createFixture(t)
  const files = {
    latin: encodeLatin1('caf\xe9 one\n'),
    // The second byte of this Shift JIS character is a backslash.
    sjis: encodeLatin1('\x95\\ a\\b\n'),
    'a.xml': Buffer.from('<?xml version="1.0" encoding="ISO-8859-1"?>\n<a>one</a>\n'),
    'a.py': Buffer.from('#!/usr/bin/python\n# -*- coding: cp1252 -*-\n'),
  }
  for (const [name, bytes] of Object.entries(files)) fixture.write(name, bytes)
  const results = await runToolRounds(fixture, [
    [createReadCall('a.py')],
    [
      createEditCall('latin', 'one', 'déjà'),
      { name: 'edit', args: { path: 'sjis', old: '\\', new: '/', all: true } },
      createEditCall('a.xml', 'one', 'déjà'),
      createWriteCall('a.py', `${files['a.py']}# déjà\n`),
    ],
  ])
  const expectedErrors = [/mix two encodings/, /two-byte character/, /encoding ISO-8859-1/, /encoding cp1252/]
  for (const [index, pattern] of expectedErrors.entries()) assert.match(results.slice(-4)[index], pattern)
  for (const [name, bytes] of Object.entries(files)) assert.deepEqual(readBytes(fixture, name), bytes)
  await runToolRounds(fixture, [[createEditCall('latin', 'one', 'two')]])
  assert.deepEqual(readBytes(fixture, 'latin'), encodeLatin1('caf\xe9 two\n'))
})

test('-f attaches tracked files that match an ignore rule, and names what it omits', async (t) => {
  const fixture = await createFixture(t)
  const runGit = commitFiles(fixture, { 'a/main.c': 'x', 'a/kept.log': 'x', 'a/build/kept.c': 'x', 'a/.ci/run': 'x' })
  fixture.write('.gitignore', '*.log\nbuild/\ndist/\n')
  fixture.write('../.config/git/ignore', '*.swp\n')
  fixture.write('.gitmodules', '[submodule "lib"]\n\tpath = a/lib\n[submodule "absent"]\n\tpath = a/absent\n')
  mkdirSync(join(fixture.cwd, 'a/absent'))
  for (const name of ['new.log', 'z.swp', 'build/new.c', 'dist/new.c', 'lib/kept.o', 'lib/new.o', 'lib/b.c'])
    fixture.write(`a/${name}`, 'x')
  await fixture.shell('mkfifo a/fifo && cd a/lib && git init -q && git add kept.o && echo "*.o" > .git/info/exclude')
  runGit('update-index', '--add', '--cacheinfo', `160000,${'1'.repeat(40)},a/lib`)

  const { stderr } = await fixture.run(['-f', 'a', 'go'])
  assert.deepEqual(getAttachedNames(fixture), ['a/build/kept.c', 'a/kept.log', 'a/lib/b.c', 'a/lib/kept.o', 'a/main.c'])
  const reports = [...stderr.matchAll(/Skipped \d+ (.*) paths?: (.*?)\. /g)]
  assert.deepEqual(Object.fromEntries(reports.map(([, reason, names]) => [reason, names.split(', ').sort()])), {
    hidden: ['a/.ci'],
    special: ['a/fifo'],
    ignored: ['a/dist', 'a/lib/new.o', 'a/new.log', 'a/z.swp'],
    'partly ignored': ['a/build'],
    'uninitialized submodule': ['a/absent'],
  })
  const globRun = await fixture.run(['-f', 'a/**/*.c', 'go'])
  assert.deepEqual(getAttachedNames(fixture), ['a/build/kept.c', 'a/lib/b.c', 'a/main.c'])
  assert.doesNotMatch(globRun.stderr, /\.log|fifo/)
})

test('an empty file in a directory or glob is attached, also with --check', async (t) => {
  const fixture = await createFixture(t, ['YES'])
  fixture.write('pkg/__init__.py', '')
  assert.equal((await fixture.run(['--check', '-f', 'pkg', 'it is clean'])).code, 2)
  fixture.write('pkg/a.py', 'x = 1\n')
  for (const pattern of ['pkg', "'pkg/*.py'", 'pkg/*.py']) {
    const { code, stderr } = await fixture.shell(`chat --check -f ${pattern} 'it is clean'`)
    assert.deepEqual([code, /empty/.test(stderr)], [0, false], stderr)
    assert.deepEqual(getAttachedNames(fixture), ['pkg/__init__.py', 'pkg/a.py'])
  }
})

test('a directory listing and an empty search name the ignored paths', async (t) => {
  const fixture = await createFixture(t)
  commitFiles(fixture, { '.gitignore': 'dist/\n*.log\n', 'main.c': 'x' })
  for (const name of ['dist/a.c', 'new.log', 'denied.log']) fixture.write(name, 'needle')
  fixture.configure('config.yaml', { permissions: { deny: ['read(denied.log)'] } })
  const results = await runToolRounds(fixture, [[createReadCall('.'), createGrepCall('needle')]])
  for (const result of results) assert.match(result, /\[Skipped by ignore rules: dist\/, new\.log\. /)
})

test('edit preserves extended attributes', { skip: process.platform !== 'linux' }, async (t) => {
  const fixture = await createFixture(t)
  fixture.write('a', 'one\n')
  const { code } = await fixture.shell(`python3 -c "import os; os.setxattr('a', 'user.tag', b'kept')"`)
  if (code !== 0) return t.skip('requires python3 and a file system with extended attributes')
  await runToolRounds(fixture, [[createEditCall('a', 'one', 'two')]])
  const { stdout } = await fixture.shell(`cat a; python3 -c "import os; print(os.getxattr('a', 'user.tag').decode())"`)
  assert.equal(stdout, 'two\nkept\n')
})

test('--code --by chunk preserves the encoding, the line endings and the chunk boundaries', async (t) => {
  const fixture = await createFixture(t, ({ body }) => {
    const [, chunk] = /<stdin>\n(.*)<\/stdin>/s.exec(body.messages.at(-1).content)
    return `\`\`\`\n${chunk.replaceAll('\r', '').trim().toUpperCase()}\n\`\`\``
  })
  const text = `\r\n${'line one\r\nline two\r\n\r\n'.repeat(800)}${'long line '.repeat(1500)}\r\n`
  fixture.write('in', encodeUtf16(text))
  const outputBytes = await captureBytes(fixture, 'chat --each --by chunk --code --raw shout < in')
  assert.ok(fixture.requests.length > 2)
  assert.ok(outputBytes.equals(encodeUtf16(text.toUpperCase())))
})

test('--code --by file preserves the BOM and the line endings of each file', async (t) => {
  const fixture = await createFixture(t, [REWRITE_REPLY])
  fixture.write('windows', '\ufeffx\r\n')
  fixture.write('unix', 'x\n')
  const { stdout } = await fixture.run(['--each', '--by', 'file', '--code', 'rewrite'], { input: 'windows\nunix\n' })
  assert.deepEqual(
    parseJsonLines(stdout).map(({ output }) => output),
    ['\ufeffé\r\nb\r\n', 'é\nb\n'],
  )
})

test('grep and glob include tracked files that match an ignore rule, but not through a symlink', async (t) => {
  const fixture = await createFixture(t, [
    createToolCallReply('grep', { pattern: 'needle' }),
    createToolCallReply('glob', { pattern: '*.c' }),
    'ok',
  ])
  const trackedNames = ['main.c', 'kept.log', 'build/kept.c', 'dist/linked.c', 'vendor/excluded.c']
  commitFiles(fixture, Object.fromEntries(trackedNames.map((name) => [name, 'needle'])))
  fixture.write('.gitignore', '*.log\nbuild/\ndist\n')
  fixture.write('.ignore', 'vendor/\n')
  for (const name of ['new.log', 'build/new.c']) fixture.write(name, 'needle')
  await fixture.shell('mv dist ../dist && ln -s ../dist dist')
  await fixture.run(['go'])
  const getListedNames = ({ body }) => body.messages.at(-1).content.match(/[\w/]+\.(c|log)/g)
  assert.deepEqual(fixture.requests.slice(1).map(getListedNames), [
    ['main.c', 'build/kept.c', 'kept.log'],
    ['main.c', 'build/kept.c'],
  ])
})
