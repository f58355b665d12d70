import '../support/commonjs-globals.js'
import assert from 'node:assert/strict'
import { execFileSync } from 'node:child_process'
import { symlinkSync } from 'node:fs'
import { join } from 'node:path'
import test from 'node:test'
import * as fc from 'fast-check'
import ignore from 'ignore'
import { compileGlob } from '../../src/lib/search/globs.ts'
import { createIgnorePrefilter } from '../../src/lib/search/ignores.ts'
import { walkDirectory } from '../../src/lib/search/walk.ts'
import { createPrefilter } from '../../tools/grep/prefilter.ts'
import { createGlobCall, createGrepCall, createKeyFixture, runToolRounds, TEST_API_KEY } from '../support/file-calls.js'
import { createFixture, createToolCallReply, isBinary } from '../support/fixture.js'

const buildGlobCall = (pattern, path) => ({ name: 'glob', args: { pattern, path } })
const buildGrepCall = (pattern, path) => ({ name: 'grep', args: { pattern, path, context: 0 } })
const buildGrepCallWithArgs = (args) => ({ name: 'grep', args })

function runCalls(fixture, calls, { flags = [] } = {}) {
  fixture.provider.script = ({ body }) => (body.messages.some(({ role }) => role === 'tool') ? 'done' : { calls })
  return fixture.run([...flags, 'go'])
}

async function getSearchResults(fixture, calls, options) {
  const { code, stderr } = await runCalls(fixture, calls, options)
  assert.equal(code, 0, stderr)
  return fixture.getToolResults()
}

function writeFiles(fixture, names, content = 'needle\n') {
  for (const name of names.split(' ')) fixture.write(name, content)
}
const extractNames = (result) => result.replace(/:1:needle/g, '').replaceAll('\n', ' ')

const REDACTED_KEY = '[redacted CHAT_API_KEY]'

test('glob matches each supported pattern syntax', async (t) => {
  const fixture = await createFixture(t)
  writeFiles(fixture, 'a.ts .b.ts c.js src/d.ts src/deep/e.ts app/(shop)/[id]/page.tsx .git/f.ts')
  const cases = [
    [buildGlobCall('*.ts'), '.b.ts a.ts src/d.ts src/deep/e.ts'],
    [buildGlobCall('./*'), '.b.ts a.ts app/ c.js src/'],
    [buildGlobCall('src/*.ts'), 'src/d.ts'],
    [buildGlobCall('src/'), 'src/d.ts src/deep/e.ts'],
    [buildGlobCall('**/[a-c].{js,ts}'), 'a.ts c.js'],
    [buildGlobCall('e.ts', 'src'), 'src/deep/e.ts'],
    [buildGlobCall(`${fixture.cwd}/src/*/*`), 'src/deep/e.ts'],
    [buildGlobCall('app/(shop)/[id]/*'), 'app/(shop)/[id]/page.tsx'],
    [buildGlobCall('*.py'), 'No matches.'],
    [buildGlobCall('*', 'missing'), 'Error: missing does not exist.'],
  ]
  const results = await getSearchResults(
    fixture,
    cases.map(([toolCall]) => toolCall),
  )
  assert.deepEqual(
    results.map(extractNames),
    cases.map(([, expected]) => expected),
  )
})

test('ignore files work as in git', async (t) => {
  const fixture = await createFixture(t)
  const runGit = (...args) => execFileSync('git', args, { cwd: fixture.cwd, env: fixture.env, encoding: 'utf8' })
  runGit('init', '-q')
  fixture.write('.gitignore', '\uFEFF*.log\r\n\r\n# comment\r\nbuild/\r\n/top\r\n!keep.log\r\npkg/gen/*\r\n')
  fixture.write('.git/info/exclude', 'local\n')
  fixture.write('pkg/.gitignore', '!build/\n!mine.log\n/only\n')
  fixture.write('../.gitignore', '*\n')
  writeFiles(fixture, 'a a.log A.LOG keep.log top local only build/x pkg/top pkg/only pkg/mine.log pkg/b.log pkg/local')
  writeFiles(fixture, 'pkg/build/x pkg/build/y.log pkg/gen/x pkg/sub/only pkg/sub/build/z')
  const expected = runGit('ls-files', '--others', '--exclude-standard').trim().split('\n')
  const getSortedNames = (result) => extractNames(result).split(' ').sort()
  const [globResult, matches, explicitPathResult] = await getSearchResults(fixture, [
    buildGlobCall('*'),
    buildGrepCall('needle'),
    buildGrepCall('needle', 'build'),
  ])
  assert.deepEqual(getSortedNames(globResult), expected)
  assert.deepEqual(
    getSortedNames(matches),
    expected.filter((name) => !name.endsWith('.gitignore')),
  )
  assert.equal(explicitPathResult, 'build/x:1:needle')
  const [subdirectoryResult] = await getSearchResults(fixture, [buildGlobCall('*')], { flags: ['-C', 'pkg'] })
  assert.deepEqual(
    getSortedNames(subdirectoryResult).map((name) => `pkg/${name}`),
    expected.filter((name) => name.startsWith('pkg/')),
  )
})

test('.ignore overrides .gitignore outside a repository too, and a worktree shares info/exclude', async (t) => {
  const fixture = await createFixture(t)
  fixture.write('.gitignore', 'a\nb\n')
  fixture.write('.ignore', '!b\nc\n')
  fixture.write('tree/.git', 'gitdir: ../../main/.git/worktrees/tree\n')
  fixture.write('../main/.git/worktrees/tree/commondir', '../..\n')
  fixture.write('../main/.git/info/exclude', 'd\n')
  writeFiles(fixture, 'sub/a sub/b sub/c tree/a tree/d')
  const results = await getSearchResults(fixture, [buildGrepCall('needle'), buildGrepCall('needle', 'sub')])
  assert.deepEqual(results.map(extractNames), ['sub/b tree/a', 'sub/b'])
})

test('grep handles BOMs, CRLF, Latin-1, binary files and unusual file names', async (t) => {
  const fixture = await createFixture(t)
  fixture.write('windows', '\uFEFFfirst\r\n\r\nLast é\r\n')
  fixture.write('latin', 'caf\xe9 first', 'latin1')
  fixture.write('binary', 'first\0')
  fixture.write('odd\nname', 'f(x) {-v')
  const cases = [
    ['^first$', 'windows:1:first'],
    ['^$', 'windows:2:'],
    ['(?i)LAST É$', 'windows:3:Last é'],
    ['caf. \\bfirst', 'latin:1:caf\uFFFD first'],
    ['first(?!\\s)$', 'latin:1:caf\uFFFD first\nwindows:1:first'],
    ['\\) {\\-v', '"odd\\nname":1:f(x) {-v'],
    ['-v', '"odd\\nname":1:f(x) {-v'],
  ]
  const calls = [...cases.map(([pattern]) => buildGrepCall(pattern)), buildGrepCall('('), buildGrepCall('[[:alpha:]]')]
  const results = await getSearchResults(fixture, calls)
  assert.match(results.pop(), /^Error: POSIX classes/)
  assert.match(results.pop(), /^Error: Invalid regular expression/)
  assert.deepEqual(
    results.map((result) => result.replace(/\n\[.*\]/g, '')),
    cases.map(([, expected]) => expected),
  )
})

test('random patterns match the same lines as a reference search', async (t) => {
  const text = (units, maxLength) => fc.string({ unit: fc.constantFrom(...units), minLength: 1, maxLength })
  const lines = await fc.sample(text([...'abAB1_ -éÉ😀\t.{'], 4), { seed: 2, numRuns: 60 })
  const atoms = 'a b A é 😀 1 . \\. \\w \\W \\d \\D \\s \\S [ab] [^a] [é-] \\p{L} (a|1) (?:b|) \\{'.split(' ')
  const units = [...atoms.flatMap((atom) => [atom, `${atom}+`, `${atom}?`, `${atom}{2}`]), '^', '$', '\\b', '\\B', '|']
  const patterns = await fc.sample(fc.tuple(fc.boolean(), text(units, 3)), { seed: 3, numRuns: 120 })
  const fixture = await createFixture(t)
  for (const [index, line] of lines.entries()) fixture.write(`${index + 10}`, line + ['\n', '\r\n', ''][index % 3])
  const results = await getSearchResults(
    fixture,
    patterns.map(([ignoresCase, pattern]) => buildGrepCall((ignoresCase ? '(?i)' : '') + pattern)),
  )
  for (const [index, [ignoresCase, pattern]] of patterns.entries()) {
    const regex = new RegExp(pattern, ignoresCase ? 'iu' : 'u')
    const expected = lines.flatMap((line, lineIndex) => (regex.test(line) ? `${lineIndex + 10}:1:${line}` : []))
    assert.equal(results[index], expected.join('\n') || 'No matches.', pattern)
  }
})

test('the prefilter of an ignore file accepts every path that one of its rules matches', async () => {
  const createStringArbitrary = (units, maxLength) =>
    fc.string({ unit: fc.constantFrom(...units), minLength: 1, maxLength })
  const specialTokens = ['/', '*', '**', '?', '[ab]', '[!a]', '[', ']', '\\', '!', '#', ' ', '\r', '\ufeff']
  const names = (await fc.sample(createStringArbitrary([...'aab.[] !#😀'], 3), { seed: 4, numRuns: 60 })).filter(
    (name) => !/^\.+$/.test(name),
  )
  const paths = names.flatMap((name) => [name, `${name}/`, `a/${name}`, `a/${name}/`])
  let matchCount = 0
  for (const line of await fc.sample(createStringArbitrary([...'aab.', ...specialTokens], 5), {
    seed: 5,
    numRuns: 4000,
  })) {
    const [patterns, prefilter] = [ignore({ ignorecase: false }).add(line), createIgnorePrefilter(line)]
    // A search never tests paths inside an ignored directory.
    for (const path of patterns.ignores('a/') ? names : paths) {
      const { ignored, unignored } = patterns.test(path)
      if (ignored || unignored) assert.ok(++matchCount && prefilter.test(path), JSON.stringify({ line, path }))
    }
  }
  assert.ok(matchCount > 10_000)
  const suffixPrefilter = createIgnorePrefilter('components/*/build/\ncomponents/**/*.p[yo]c ')
  assert.deepEqual(
    ['components/a/build/', 'components/a/b/c.pyc', 'components/a/b.py'].map((path) => suffixPrefilter.test(path)),
    [true, true, false],
  )
})

test('grep finds text anywhere in long files and long lines', async (t) => {
  const fixture = await createFixture(t)
  fixture.write('long', `${'filler\n'.repeat(400_000)}needle\n`)
  fixture.write('wide', `${'x'.repeat(2 ** 20 - 3)}needle${'x'.repeat(2 ** 21)}needle\nneedle`)
  const [matchResult, anchoredResult] = await getSearchResults(fixture, [
    buildGrepCall('.*needle'),
    buildGrepCall('x$'),
  ])
  assert.match(matchResult, /^long:400001:needle\n\nwide\n1:…x{100}needlex{194}…\n2:needle$/)
  assert.equal(anchoredResult, 'No matches.')
})

test('output is truncated with a note', async (t) => {
  const fixture = await createFixture(t)
  for (let index = 0; index < 4100; index++) fixture.write(`f${10_000 + index}`, `needle ${index}\n`)
  const [files, matches, lastResult] = await getSearchResults(fixture, [
    buildGlobCall('*'),
    buildGrepCall('needle'),
    buildGrepCall('needle (7|4099)$'),
  ])
  assert.match(files, /f10999\n\[Stopped after 1000 results/)
  assert.match(matches, /f10199:1:needle 199\n\[Stopped after 200 results/)
  assert.equal(lastResult, 'f10007:1:needle 7\nf14099:1:needle 4099')
})

test('a pattern with catastrophic backtracking is aborted', async (t) => {
  const fixture = await createFixture(t)
  fixture.write('a'.repeat(200), `${'a'.repeat(60)}!`)
  await runCalls(fixture, [
    buildGrepCall('(a+)+\\1b|!'),
    buildGlobCall(`${'*a'.repeat(12)}*b`),
    buildGrepCall('(a)\\1!'),
  ])
  const [slowRegexResult, slowGlobResult, nextResult] = fixture.getToolResults()
  // Bun's regex engine may reach its backtrack limit before the timeout.
  assert.match(
    slowRegexResult,
    isBinary ? /^Error: The pattern (timed out|is too slow)/ : /^Error: The pattern timed out/,
  )
  // Bun's regex engine may finish with the correct result before the timeout.
  assert.match(
    slowGlobResult,
    isBinary ? /^(Error: The pattern timed out|No (matches|files))/ : /^Error: The pattern timed out/,
  )
  assert.match(nextResult, /:1:a+!$/)
})

test('grep and glob cannot bypass the permission rules', async (t) => {
  const fixture = await createFixture(t)
  writeFiles(fixture, 'open .env .env.example private/a diary ../outside/a')
  symlinkSync('../outside', join(fixture.cwd, 'out'))
  symlinkSync('../outside/a', join(fixture.cwd, 'out-file'))
  fixture.configure('config.yaml', { permissions: { deny: ['read(private/*)'], ask: ['read(diary)'] } })
  const calls = [
    buildGrepCall('needle'),
    buildGrepCall('absent'),
    buildGlobCall('*'),
    buildGrepCall('needle', 'private'),
    buildGlobCall('private/*'),
  ]
  const [matchResult, noMatchResult, files, ...deniedResults] = await getSearchResults(fixture, calls)
  assert.match(extractNames(matchResult), /^\.env\.example open \[3 files left out/)
  assert.match(noMatchResult, /^No matches\.\n\[3 files left out/, 'the count does not depend on the content')
  assert.match(extractNames(files), /^\.env\.example open out out-file \[3 files left out/)
  for (const text of deniedResults) assert.match(text, /^Error: A rule restricts reading private/)
  const allowAllResults = await getSearchResults(fixture, [buildGrepCall('n', 'diary')], { flags: ['--allow', 'grep'] })
  assert.deepEqual(allowAllResults, ['Error: A rule restricts reading diary.'])
  for (const toolCall of [
    buildGrepCall('n', '.env'),
    buildGrepCall('n', 'diary'),
    buildGrepCall('n', 'out'),
    buildGlobCall('../outside/*'),
    buildGlobCall('~/*'),
  ]) {
    assert.equal((await runCalls(fixture, [toolCall])).code, 5, JSON.stringify(toolCall))
  }
  assert.deepEqual(
    await getSearchResults(fixture, [buildGlobCall('{..,x}/outside/*'), buildGlobCall('*/../../outside/*')]),
    Array(2).fill('No matches.'),
  )
})

test('approving a directory allows its files, except secret files and those restricted by a rule', async (t) => {
  const fixture = await createFixture(t)
  writeFiles(fixture, '../outside/a ../outside/.env ../outside/diary .env')
  fixture.configure('config.yaml', { permissions: { ask: ['read(/*/diary)'] } })
  const flags = ['--allow', `grep(${fixture.home}/outside)`, '--allow', 'grep(.env)']
  const [directoryResult, explicitPathResult] = await getSearchResults(
    fixture,
    [buildGrepCall('needle', '../outside'), buildGrepCall('needle', '.env')],
    { flags },
  )
  assert.equal(
    directoryResult,
    `${fixture.home}/outside/a:1:needle\n[2 files left out: secret, or restricted by a rule.]`,
  )
  assert.equal(explicitPathResult, '.env:1:needle')
})

test("grep's prefilter accepts every line that the pattern matches", async () => {
  const createTextArbitrary = (tokens) =>
    fc.array(fc.constantFrom(...tokens), { maxLength: 7 }).map((list) => list.join(''))
  const patterns = createTextArbitrary(
    'a b K . \\. \\\\ \\b \\w ^ $ * + ? {0} { } | ( ) (?: (a) (a|b) (?!a) (?<=b) [ab] [(|] \\x61 \\1 - 😀'.split(' '),
  )
  const lines = createTextArbitrary([...'abAk\u212a.\\{- 😀'])
  let excludedCount = 0
  const assertPrefilterIsSound = (pattern, flags, sampleLines) => {
    let regex
    try {
      regex = new RegExp(pattern, flags)
    } catch {
      return
    }
    const prefilter = createPrefilter(regex)
    for (const line of sampleLines.filter((candidate) => prefilter && !prefilter.test(`\n${candidate}\n`))) {
      excludedCount++
      assert.doesNotMatch(line, regex)
    }
  }
  await fc.assert(fc.property(patterns, fc.constantFrom('', 'u', 'i', 'iu'), fc.array(lines), assertPrefilterIsSound), {
    seed: 6,
    numRuns: 20_000,
  })
  assert.ok(excludedCount > 1000)
})

test('grep adds context automatically for up to three matches, and prints each path once', async (t) => {
  const fixture = await createFixture(t)
  fixture.write('a', Array.from({ length: 30 }, (_, index) => `w${index + 1}\r\n`).join(''))
  fixture.write('b', 'w2\n')
  fixture.write('c', 'w2\nlast')
  const cases = [
    [{ pattern: 'w10' }, 'a\n7-w7\n8-w8\n9-w9\n10:w10\n11-w11\n12-w12\n13-w13'],
    [{ pattern: 'w2$' }, 'a\n1-w1\n2:w2\n3-w3\n4-w4\n5-w5\n\nb:1:w2\n\nc\n1:w2\n2-last'],
    [{ pattern: 'w(2|9)$' }, 'a\n2:w2\n9:w9\n\nb:1:w2\nc:1:w2'],
    [{ pattern: 'w(5|6|9|30)$', context: 1 }, 'a\n4-w4\n5:w5\n6:w6\n7-w7\n8-w8\n9:w9\n10-w10\n--\n29-w29\n30:w30'],
    [{ pattern: 'w10', path: '', glob: '', context: 0 }, 'a:10:w10'],
    [{ pattern: 'w10', context: -1 }, 'Error: Invalid `context` -1. Expected a line count of 0 or more.'],
  ]
  assert.deepEqual(
    await getSearchResults(
      fixture,
      cases.map(([args]) => buildGrepCallWithArgs(args)),
    ),
    cases.map(([, expected]) => expected),
  )
})

test('context spans block boundaries, masks secrets and is reduced to fit the matches', async (t) => {
  const fixture = await createFixture(t)
  const formatRow = (lineNumber) => `row ${lineNumber} `.padEnd(63, '.')
  fixture.write('large', Array.from({ length: 20_000 }, (_, index) => `${formatRow(index + 1)}\n`).join(''))
  fixture.write('keys', `${fixture.env.CHAT_API_KEY}\nneedle\n`)
  // A block of 1 MB ends after line 16,384.
  const boundaryLines = [16_384, 16_385]
  const calls = boundaryLines.map((lineNumber) => buildGrepCallWithArgs({ pattern: `row ${lineNumber} `, context: 1 }))
  const [maskedResult, reducedContextResult, ...matchResult] = await getSearchResults(fixture, [
    buildGrepCallWithArgs({ pattern: 'needle' }),
    buildGrepCallWithArgs({ pattern: '00 ', context: 9999 }),
    ...calls,
  ])
  assert.equal(maskedResult, 'keys\n1-[redacted CHAT_API_KEY]\n2:needle')
  assert.equal(reducedContextResult.match(/^\d+:/gm).length, 200)
  assert.match(reducedContextResult, /\[There was room only for context=0\.\]$/)
  assert.deepEqual(
    matchResult,
    boundaryLines.map(
      (lineIndex) =>
        `large\n${lineIndex - 1}-${formatRow(lineIndex - 1)}\n${lineIndex}:${formatRow(lineIndex)}\n${lineIndex + 1}-${formatRow(lineIndex + 1)}`,
    ),
  )
})

test("grep's glob selects the same files as the glob tool, and cannot bypass the permission rules", async (t) => {
  const fixture = await createFixture(t)
  writeFiles(fixture, 'a.ts b.js src/c.ts src/deep/d.ts private/e.ts .env ../outside/f.ts')
  fixture.configure('config.yaml', { permissions: { deny: ['read(private/*)'] } })
  const cases = [
    ['*.js', '', /^b.js$/],
    ['*.ts', 'src', /^src\/c.ts src\/deep\/d.ts$/],
    ['src/*.{js,ts}', '.', /^src\/c.ts$/],
    ['!*.ts', '.', /^b.js \[1 file left out/],
    ['*.js', 'a.ts', /^a.ts$/],
    ['ts', '.', /^No matches. \[No file was searched/],
    ['.env', '.', /^No matches. \[1 file left out/],
    ['private/*', '.', /^Error: A rule restricts reading private/],
  ]
  const results = await getSearchResults(
    fixture,
    cases.map(([globPattern, path]) => buildGrepCallWithArgs({ pattern: 'needle', glob: globPattern, path })),
  )
  for (const [index, [, , expected]] of cases.entries()) assert.match(extractNames(results[index]), expected)
  assert.equal((await runCalls(fixture, [buildGrepCallWithArgs({ pattern: 'needle', glob: '../outside/*' })])).code, 5)
})

test('grep decodes, masks, excludes or skips each file of a directory by its type', async (t) => {
  const fixture = await createFixture(t)
  const samples = {
    plain: 'a needle\n',
    marked: '\uFEFFneedle\r\n',
    wide: Buffer.from('\uFEFFneedle', 'utf16le'),
    latin: Buffer.from('caf\xe9', 'latin1'),
    binary: 'needle\0',
    paper: '%PDF-1.7\n',
    key: fixture.env.CHAT_API_KEY,
    large: `${'filler\n'.repeat(20_000)}needle`,
    empty: '',
    'server.pem': 'needle',
  }
  for (const [name, content] of Object.entries(samples)) fixture.write(`z/${name}/${name}`, content)
  const [result] = await getSearchResults(fixture, [buildGrepCallWithArgs({ pattern: '(?i)^NEEDLE$|redacted' })])
  assert.match(result, /z\/key\/key:1:\[redacted.*z\/wide\/wide:1:needle\n\[1 file left out.*\n\[2 binary files/s)
})

test("glob's prefilter accepts every name that the pattern matches", async () => {
  const createStringArbitrary = (units, maxLength) =>
    fc.string({ unit: fc.constantFrom(...units), minLength: 1, maxLength })
  const units = 'a b . - * **/ / ? {a,b} {,a} {a/,b} {a} { } , [ab] [ ] [/] + @ ! (a|b) {a..c}'.split(' ')
  const paths = await fc.sample(createStringArbitrary([...'aabb./{},[]\u2013'], 4), { seed: 8, numRuns: 400 })
  const entries = paths.filter((path) => !/^\/|\/\/|\/$/.test(path)).map((relative) => ({ relative, kind: 'file' }))
  let matchCount = 0
  for (const pattern of await fc.sample(createStringArbitrary(units, 4), { seed: 9, numRuns: 1000 })) {
    if (pattern.endsWith('/')) continue
    const { filter, mayMatch } = await compileGlob(pattern)
    for (const { relative } of await filter(entries)) {
      assert.ok(++matchCount && mayMatch(relative.split('/').at(-1)), JSON.stringify({ pattern, relative }))
    }
  }
  assert.ok(matchCount > 1000)
})

test('grep searches an explicitly named binary file, and counts skipped binary files', async (t) => {
  const fixture = await createKeyFixture(t)
  fixture.write('app.log', 'start\n\0\0ERROR one\nERROR two\n')
  fixture.write('late.log', `${'filler\n'.repeat(2000)}\0ERROR three\n`)
  const [explicitPathResult, directoryResult] = await runToolRounds(fixture, [
    [createGrepCall('ERROR', 'app.log'), createGrepCall('ERROR')],
  ])
  fixture.write('no-bom', Buffer.from(`a ${TEST_API_KEY}`, 'utf16le'))
  assert.ok(
    (await runToolRounds(fixture, [[createGrepCall('a', 'no-bom')]]))[0].startsWith(`no-bom:1:a ${REDACTED_KEY}`),
  )
  assert.match(explicitPathResult, /^app.log\n1-start\n2:␀␀ERROR one\n3:ERROR two\n\[app.log holds binary data/)
  assert.match(directoryResult, /^late.log\n(.*-filler\n){3}2001:␀ERROR three\n\[1 binary file not searched/)
})

test('glob matches special characters in names literally, and lists directories', async (t) => {
  const fixture = await createKeyFixture(t)
  const files = [
    'app/[...slug]/page.tsx',
    'app/s/page.tsx',
    'app/[[...all]].tsx',
    '{a,b}/x(1)+.md',
    'src/a/b',
    'src/c/d',
  ]
  for (const name of [...files, 'src/private/x', 'src/ignored/x', 'top']) fixture.write(name, '')
  fixture.write('.gitignore', 'ignored/\n')
  const cases = [
    ['app/[...slug]/*.tsx', 'app/[...slug]/page.tsx'],
    ['**/[[...all]].{ts,tsx}', 'app/[[...all]].tsx'],
    ['{a,b}/*', '{a,b}/x(1)+.md'],
    ['**/{a,b}/x(1)+.md', '{a,b}/x(1)+.md'],
    [
      'src/*',
      'src/a/\nsrc/c/\n[1 file left out: secret, or restricted by a rule.]\n[Skipped by ignore rules: src/ignored/. To include one, give it as the path.]',
    ],
    ['*/', 'app/\nsrc/\n{a,b}/'],
    ['c', 'src/c/'],
  ]
  fixture.configure('config.yaml', { permissions: { deny: ['read(src/private/*)'] } })
  assert.deepEqual(
    await runToolRounds(fixture, [cases.map(([pattern]) => createGlobCall(pattern))]),
    cases.map(([, expected]) => expected),
  )
})

test('a directory named credentials is not treated as secret', async (t) => {
  const fixture = await createFixture(t, [createToolCallReply('grep', { pattern: 'x', path: 'credentials' }), 'done'])
  for (const name of ['credentials/store.ts', 'credentials/.env']) fixture.write(name, 'x')
  assert.equal((await fixture.run(['go'])).code, 0)
  assert.match(fixture.getToolResults()[0], /^credentials\/store.ts:1:x\n\[1 file left out/)
})

test('a backtracking ignore rule times out, and a walk can be aborted', async (t) => {
  const fixture = await createKeyFixture(t)
  const walkWorkspace = async (signal) => {
    for await (const _ of walkDirectory(fixture.cwd, { workspace: fixture.cwd, signal }));
  }
  fixture.write(`${'a/'.repeat(40)}${'a'.repeat(200)}`, '')
  for (const rule of [`${'*a'.repeat(20)}*b*`, `${'*?'.repeat(20)}*[!a]`, `${'**/a/'.repeat(15)}**/[!a]`]) {
    fixture.write('.gitignore', rule)
    const startTime = Date.now()
    await walkWorkspace(AbortSignal.timeout(500)).catch((error) => assert.match(error.message, /timed out|aborted/))
    assert.ok(Date.now() - startTime < 10_000, rule)
  }
})

test('a search that uses worker threads finds every match, and counts every binary file', async (t) => {
  const fixture = await createFixture(t)
  for (let index = 0; index < 3000; index++) fixture.write(`d${index % 3}/f${index}.txt`, 'hay\n')
  const contents = {
    plain: 'needle\n',
    upper: 'é NEEDLE\n',
    utf16: Buffer.from('\ufeffneedle\n', 'utf16le'),
    invalid: Buffer.from('\xff needle\n', 'latin1'),
    large: `${'hay\n'.repeat(300_000)}needle\n`,
    nul: 'hay\0',
    pdf: '%PDF-1.7\n',
  }
  for (const [name, content] of Object.entries(contents)) fixture.write(`z/${name}.txt`, content)
  const calls = ['*', '*.txt', '*.t?t'].map((glob) =>
    buildGrepCallWithArgs({ pattern: '(?i)needle', glob, context: 0 }),
  )
  for (const result of await getSearchResults(fixture, calls)) {
    assert.equal(`${result.match(/(?<=^z\/)\w+(?=\.txt:\d)/gm)}`, 'invalid,large,plain,upper,utf16')
    assert.match(result, /\[2 binary files not searched/)
  }
})
