import assert from 'node:assert/strict'
import { existsSync, mkdirSync, readdirSync, statSync } from 'node:fs'
import { join } from 'node:path'
import test from 'node:test'
import * as fc from 'fast-check'
import { getCommandAccess } from '../../src/kit/command/access.ts'
import { suggestAllowRules } from '../../src/kit/command/rule-suggestions.ts'
import { createTerminalOutputFilter, OVERWRITTEN_NOTE } from '../../src/kit/process/terminal-output-filter.ts'
import { createFixture, createToolCallReply, isRunning, waitUntil } from '../support/fixture.js'
import { createBashCase, runToolCalls, servePage, writeScriptTool } from '../support/tool-calls.js'

const createBashCall = (command, timeout) => createToolCallReply('bash', { command, timeout })

/** Runs each of `calls` in a separate round. */
async function runCalls(t, calls) {
  const fixture = await createFixture(t, [...calls, 'done'])
  const { code, stderr } = await fixture.run(['--yes', 'go'])
  assert.equal(code, 0, stderr)
  return fixture
}

/** Spawns children in the shell's process group, another group and another session, and one that ignores SIGTERM. */
const PROCESS_TREE_SCRIPT = `
  sleep 600 & echo $! >> pids
  (set -m; sleep 600 & echo $! >> pids)
  (trap '' TERM; exec sleep 600) & echo $! >> pids
  node -e 'const { pid } = child_process.spawn("sleep", ["600"], { detached: true, stdio: "ignore" })
    fs.appendFileSync("pids", process.pid + "\\n" + pid + "\\n")' &
  until [ $(wc -l < pids) = 5 ]; do sleep 0.02; done; touch ready`

async function assertProcessesExited(fixture) {
  const pids = fixture.read('pids').trim().split('\n').map(Number)
  assert.equal(pids.length, 5)
  await waitUntil(() => !pids.some(isRunning))
}

const formatSkillFile = (body) => `---\ndescription: A skill\n---\n${body}`

test('stdout and stderr are returned in order, with the exit status', async (t) => {
  const fixture = await runCalls(t, [
    createBashCall('for i in 1 2 3; do echo out$i; echo err$i >&2; done; echo a > /dev/stderr; echo b > /dev/stdout'),
    createBashCall('echo partial; exit 3'),
    createBashCall('cd /; true'),
    createBashCall('pwd'),
    createBashCall('kill -KILL $$'),
    createBashCall('if then'),
    createBashCall('--version'),
  ])
  const [orderedResult, failedResult, emptyResult, pwdResult, killedResult, syntaxErrorResult, leadingDashResult] =
    fixture.getToolResults()
  assert.equal(orderedResult, 'out1\nerr1\nout2\nerr2\nout3\nerr3\na\nb\n')
  assert.equal(failedResult, 'Error: Exit status 3.\npartial')
  assert.equal(emptyResult, 'Exit status 0, no output.')
  assert.equal(pwdResult, `${fixture.cwd}\n`)
  assert.equal(killedResult, 'Error: Killed by SIGKILL.')
  assert.match(syntaxErrorResult, /^Error: Exit status 2\.\n.*syntax error/)
  assert.match(leadingDashResult, /command not found/)
})

test('invalid arguments are reported', async (t) => {
  const fixture = await runCalls(t, [
    createBashCall(' '),
    createBashCall('a\0'),
    createBashCall('x'.repeat(200_000)),
    createBashCall('true', 0),
    createBashCall('true', 1e10),
  ])
  const expected = [/empty/, /NUL/, /128 KB/, /seconds/, /seconds/]
  for (const [index, pattern] of expected.entries()) assert.match(fixture.getToolResults()[index], pattern)
})

test('a command has no stdin, TTY, editor or pager when chat runs in a terminal', async (t) => {
  const commit = 'git init -q; git -c user.name=a -c user.email=a@b commit --allow-empty'
  const fixture = await createFixture(t, [
    createBashCall('cat'),
    createBashCall('read x </dev/tty'),
    createBashCall(commit),
    createBashCall('git var GIT_PAGER'),
    'done',
  ])
  const env = { EDITOR: 'sleep 600;', GIT_EDITOR: 'sleep 600;', GIT_PAGER: 'less' }
  assert.equal(await (await fixture.terminal(['--yes', 'go'], { env })).done, 0)
  const [input, terminal, editor, pager] = fixture.getToolResults()
  assert.equal(input, 'Exit status 0, no output.')
  assert.match(terminal, /^Error: .*\/dev\/tty/s)
  assert.match(editor, /^Error: .*editor/s)
  assert.equal(pager, 'cat\n')
})

test('a background process keeps running, does not block the call and is excluded from later results', async (t) => {
  const fixture = await runCalls(t, [
    createBashCall('sleep 600 & echo ok'),
    createBashCall('echo ok; while echo noise; do touch alive; sleep 0.01; done &'),
    createBashCall('rm alive; until [ -e alive ]; do sleep 0.01; done; echo quiet'),
    createBashCall('echo ok; yes &'),
  ])
  const [sleepResult, chattyResult, laterResult, unboundedResult] = fixture.getToolResults()
  assert.match(sleepResult, /^ok\n\[Running in the background/)
  assert.match(chattyResult, /^ok\n/)
  assert.equal(laterResult, 'quiet\n')
  assert.match(unboundedResult, /^ok\n/)
})

test("the result has a background job's pid and log path, and its termination is reported", async (t) => {
  const job = 'bash -c "until [ -e go ]; do sleep 0.01; done; echo later; sleep 600" & echo $! > pid'
  const fixture = await createFixture(t, (_, index) => {
    if (index === 0) return createBashCall(job)
    const log = fixture.getToolResults()[0].match(/goes to (.*)\]/)[1]
    const steps = [
      createBashCall(`touch go; until [ -s ${log} ]; do sleep 0.01; done; cat ${log}`),
      createBashCall('sleep 600 >/dev/null 2>&1 &'),
    ]
    return (
      steps[index - 1] ??
      (index === 3 ? createBashCall(`kill ${fixture.getToolResults()[2].match(/pid (\d+)/)[1]}`) : 'done')
    )
  })
  const { stderr } = await fixture.run(['--yes', 'go'])
  const [startResult, log, emptyResult] = fixture.getToolResults()
  const pid = fixture.read('pid').trim()
  assert.ok(startResult.includes(`pid ${pid}.`), startResult)
  assert.equal(log, 'later\n')
  assert.match(emptyResult, /^Exit status 0, no output.\n\[Running in the background until chat ends: pid \d+\.\]$/)
  assert.deepEqual(stderr.match(/Terminated a background job \(.*?\)/g), [`Terminated a background job (pid ${pid})`])
})

test('a progress bar is reduced to its last frame, and CRLF is preserved', async (t) => {
  const fixture = await runCalls(t, [
    createBashCall(`echo start; for i in $(seq 20000); do printf '\\r\\e[K\\e[32m%d\\e[0m' $i; done; echo; echo end`),
    createBashCall(`printf 'a\\r\\n\\e[1mb\\e[m\\r\\n'`),
  ])
  assert.deepEqual(fixture.getToolResults(), [`start\n20000\nend\n${OVERWRITTEN_NOTE}`, 'a\r\nb\r\n'])
})

function filterTerminalOutput(chunks) {
  const parts = []
  const outputFilter = createTerminalOutputFilter((bytes) => parts.push(bytes))
  for (const chunk of chunks) outputFilter.add(Buffer.from(chunk))
  outputFilter.end()
  return Buffer.concat(parts)
}

test('the output filter produces the final terminal content', () => {
  const cases = {
    '1%\r2%\r': '2%',
    'a\r\r\nb\r\x1b[K\nc': 'a\r\nb\nc',
    'wait |\b/\b…\bok': 'wait ok',
    'x\x1b[1G\x1b[0Ky\n': 'y\n',
    'top\na 1\nb 1\n\x1b[2Aa 2\nb 2\n\x1b[2A': 'top\na 2\nb 2\n',
    '\x1b]8;;http://a\x1b\\link\x1b]8;;\x07 \x1b(B\x1b[?25hé': 'link é',
  }
  for (const [rawOutput, expectedOutput] of Object.entries(cases))
    assert.equal(`${filterTerminalOutput([rawOutput])}`, expectedOutput)
})

test('the output filter is independent of chunk boundaries and preserves plain text', async () => {
  const createTextArbitrary = (...choices) =>
    fc.array(fc.constantFrom(...choices), { maxLength: 40 }).map((tokens) => tokens.join(''))
  const filterByteByByte = (text) => filterTerminalOutput([...Buffer.from(text)].map((byte) => [byte]))
  const textTokens = ['a', 'é', '\n', '\r\n', '[', '\t']
  const controlSequences = ['\r', '\b', '\x1b[31m', '\x1b[A', '\x1b[2F', '\x1b[G', '\x1b]0;t\x07', '\x1b]0;t\x1b\\']
  const chunkingProperty = fc.property(createTextArbitrary(...textTokens, ...controlSequences), (text) =>
    filterByteByByte(text).equals(filterTerminalOutput([text])),
  )
  await fc.assert(chunkingProperty, { seed: 2027, numRuns: 500 })
  await fc.assert(
    fc.property(createTextArbitrary(...textTokens), (text) => `${filterByteByByte(text)}` === text),
    { seed: 2027 },
  )
})

test('an allow rule is suggested only if every command in the line is known to be safe', async () => {
  const getSuggestedRules = async (line) => suggestAllowRules('bash', await getCommandAccess(line))?.rules
  assert.deepEqual(await getSuggestedRules('git status --short'), ['bash(git status:routine)'])
  assert.deepEqual(await getSuggestedRules('ls a; ls b && cargo build'), [
    'bash(ls:*)',
    'bash(cargo build)',
    'bash(cargo build -- *)',
  ])
  assert.deepEqual(await getSuggestedRules('npm test 2>&1 | tail -20'), [
    'bash(npm test)',
    'bash(npm test -- *)',
    'bash(tail -20)',
  ])
  const lines = [
    ...['python3 x.py', 'bash -c ls', 'sudo ls', 'env ls', 'xargs ls', 'rm x', 'git push', 'git reset --hard', 'lsof'],
    ...['git -c core.pager=x status', 'git diff', 'find .', 'sort x', 'npm run deploy', 'npm run test:wipe', './ls'],
    ...['echo x', 'wc x', 'npm test --prefix ..'],
    ...['ls; rm x', 'ls > f', 'ls $(rm x)', 'X=1 ls', 'cat .env', 'tail x', 'ls | grep a*'],
  ]
  for (const line of lines) assert.equal(await getSuggestedRules(line), undefined, line)
})

test('the process tree is terminated when chat exits', async (t) => {
  await assertProcessesExited(await runCalls(t, [createBashCall(PROCESS_TREE_SCRIPT)]))
})

test('a timeout terminates the process tree and returns the partial output', async (t) => {
  const fixture = await createFixture(t, async (_, index) => {
    if (index === 0) return createBashCall(`echo started; ${PROCESS_TREE_SCRIPT}; wait`, 3)
    await assertProcessesExited(fixture)
    return 'done'
  })
  await fixture.run(['--yes', 'go'])
  assert.match(fixture.getToolResults()[0], /^Error: Timed out after 3 s.*\nstarted/)
})

for (const [signal, code] of Object.entries({ SIGINT: 130, SIGTERM: 143 })) {
  test(`the process tree is terminated on ${signal}`, async (t) => {
    const fixture = await createFixture(t, [createBashCall(`${PROCESS_TREE_SCRIPT}; wait`), 'done'])
    const chatProcess = fixture.start(['--yes', 'go'])
    await waitUntil(() => existsSync(join(fixture.cwd, 'ready')))
    chatProcess.child.kill(signal)
    assert.equal((await chatProcess.done).code, code)
    await assertProcessesExited(fixture)
  })
}

test('a running command and an earlier background job are terminated when chat gets SIGKILL', async (t) => {
  const ignoreSigtermScript = `trap '' TERM; sleep 600 & echo $$ $! >> pids; touch ready; wait`
  const fixture = await createFixture(t, [
    createBashCall('sleep 600 & echo $! > pids'),
    createBashCall(ignoreSigtermScript),
    'done',
  ])
  const chatProcess = fixture.start(['--yes', 'go'])
  await waitUntil(() => existsSync(join(fixture.cwd, 'ready')))
  const pids = fixture.read('pids').match(/\d+/g).map(Number)
  assert.deepEqual(pids.map(isRunning), [true, true, true])
  chatProcess.child.kill('SIGKILL')
  await waitUntil(() => !pids.some(isRunning))
})

test('temporary files are removed, and a command may delete them', async (t) => {
  const fixture = await createFixture(t, [
    createBashCall('true'),
    createBashCall('rm -r "$TMPDIR"/chat-*'),
    createBashCall('sleep 600 &'),
    createBashCall('echo ok'),
    '.',
  ])
  const TMPDIR = join(fixture.home, 'tmp')
  mkdirSync(TMPDIR)
  await fixture.run(['--yes', 'go'], { env: { TMPDIR } })
  assert.equal(fixture.getToolResults()[3], 'ok\n')
  assert.deepEqual(readdirSync(TMPDIR), [])
})

const extractSpillPath = (text) => text.match(/ in (\/.*)\]/)[1]

test('long output is truncated in the middle, and read and grep access the spill file without approval', async (t) => {
  const fixture = await createFixture(t, (_, index) => {
    if (index === 0) return createBashCall('seq 100000')
    const path = extractSpillPath(fixture.getToolResults()[0])
    return [
      createToolCallReply('read', { path, offset: 50_000, limit: 1 }),
      createToolCallReply('grep', { path, pattern: '^60000$' }),
      '.',
    ][index - 1]
  })
  assert.equal((await fixture.run(['--allow', 'bash(seq *)', 'go'])).code, 0)
  const [output, page, match] = fixture.getToolResults()
  assert.match(output, /^1\n2\n.*\n\[The middle of 588895 bytes .*\n99999\n100000\n$/s)
  assert.ok(output.length < 31_000)
  assert.match(page, /^50000\n/)
  assert.match(match, /^60000:60000$/m)
  assert.equal(statSync(extractSpillPath(output)).size, 588_895)
})

test('the spill file is limited to 64 MB', async (t) => {
  const fixture = await runCalls(t, [createBashCall('yes | head -c 100000000; echo end')])
  const [output] = fixture.getToolResults()
  assert.match(output, /The first 64 MB are in .*\nend\n$/s)
  assert.equal(statSync(extractSpillPath(output)).size, 64 * 2 ** 20)
})

test('the latest output line is displayed while a command runs', async (t) => {
  const fixture = await createFixture(t, [
    createBashCall('echo step $((40 + 2)); until [ -e seen ]; do sleep 0.02; done'),
    'done',
  ])
  const terminal = await fixture.terminal(['--yes', 'go'], { cols: 160 })
  await terminal.waitFor('step 42')
  fixture.write('seen', '')
  assert.equal(await terminal.done, 0)
})

test('the targets of a simple command line are its commands', async () => {
  const cases = {
    'git  status': ['git status'],
    'a && b "x y" | c; d &\ne || ! f': ['a', 'b "x y"', 'c', 'd', 'e', 'f'],
    'a 2>&1 >/dev/null -x # note': ['a -x'],
    '(a; { b; }) 2>/dev/null': ['a', 'b'],
    'if [ -f x ]; then a $HOME "${B}" *.{c,h}; fi': ['[ -f x ]', 'a $HOME "${B}" *.{c,h}'],
    "a '$(b) > c'": ["a '$(b) > c'"],
    'printf "%s" "$A"; command -v read': ['printf "%s" "$A"', 'command -v read'],
  }
  for (const [line, targets] of Object.entries(cases)) {
    const access = await getCommandAccess(line)
    assert.deepEqual([access.targets, access.exact], [targets, false], line)
  }
})

test('a command line with hidden side effects requires an exact rule', async () => {
  const lines = [
    ...['a $(b)', 'a "`b`"', 'a <(b)', 'a $((x))', 'a ${x:=y}', 'a ${x@P}', 'a ${!x}', 'a ${x[y]}', 'a {x,$(b)}'],
    ...['a > f', 'a >> f', 'a &> f', 'a >& f', 'a <> f', 'a < f', '(a) > f', '> f', 'a <<< x', 'a <<E\nx\nE'],
    ...['X=1 a', 'X=1; a', 'export X=1; a', 'a() { b; }; a', 'for PATH in x; do a; done', 'a {fd}>/dev/null'],
    ...[
      '$X a',
      '"$X" a',
      '/bin/r? a',
      '{a,b}',
      'eval a',
      '. f',
      'command eval a',
      'coproc a',
      '[[ x -eq 1 ]]',
      '((x))',
    ],
    ...["printf -v 'x[$(b)]' 1", "test -v 'x[$(b)]'", 'printf $_ x', 'a "', 'a &&', 'a )', '# nothing'],
    `${'( '.repeat(5000)}a${' )'.repeat(5000)}`,
  ]
  for (const line of lines) {
    const { targets, exact } = await getCommandAccess(line)
    assert.deepEqual([targets, exact], [[line], true], line)
  }
})

test('the aliases include the normalized command in any syntactic position', async () => {
  const lines = [
    ...['/bin/rm x', '"rm" x', "r''m 'x'", '\\rm x', "$'\\x72m' x", 'X=1 rm x', 'rm\tx > f', '2>&1 rm x'],
    ...['a "$(rm x)"', 'a `rm x`', 'a <<E\n$(rm x)\nE', 'X=$(rm x)', 'f() { rm x; }', 'a ${y:-$(rm x)}'],
    ...['sudo -u me rm x', 'env X=1 /bin/rm x', 'a | xargs rm x', 'bash -lc "a; rm x"', 'eval rm x'],
  ]
  for (const line of lines) assert.ok((await getCommandAccess(line)).aliases.includes('rm x'), line)
  assert.ok(!(await getCommandAccess('echo rm x')).aliases.includes('rm x'))
})

test('permission rules apply to every command in the line', async (t) => {
  const fixture = await createFixture(t)
  fixture.write('keep', '')
  fixture.configure('config.yaml', { permissions: { allow: ['bash(echo *)'], deny: ['bash(rm *)'] } })
  const runCommandLine = async (command, ...flags) => {
    fixture.provider.script = ({ body }) => (body.messages.at(-1).role === 'tool' ? 'done' : createBashCall(command))
    return (await fixture.run([...flags, 'go'])).code
  }
  assert.equal(await runCommandLine('echo a && echo b 2>&1'), 0)
  for (const line of ['echo a; touch new', 'echo $(touch new)', 'echo a > new'])
    assert.equal(await runCommandLine(line), 5)
  assert.equal(await runCommandLine('echo $(X=1 /bin/rm keep)', '--yes'), 0)
  assert.match(fixture.getToolResults()[0], /^Error: /)
  assert.deepEqual(readdirSync(fixture.cwd), ['keep'])
})

test("a job's log contains everything written during a command when that command returns", {
  skip: process.platform !== 'linux',
}, async (t) => {
  const job = 'mkfifo ask done; while read word < ask; do echo $word; echo > done; done &'
  const words = ['one', 'two', 'three', 'four']
  const logs = []
  const fixture = await createFixture(t, (_, index) => {
    if (index > 1) logs.push(fixture.read(fixture.getToolResults()[0].match(/goes to (.*)\]/)[1]))
    if (index > words.length) return 'ok'
    // An idle log is polled less frequently.
    return createToolCallReply('bash', {
      command: index === 0 ? job : `sleep 0.3; echo ${words[index - 1]} > ask; read < done`,
    })
  })
  await fixture.run(['-y', 'go'])
  assert.deepEqual(logs, ['one\n', 'one\ntwo\n', 'one\ntwo\nthree\n', 'one\ntwo\nthree\nfour\n'])
})

test('termination of a background job at exit is reported on the terminal', async (t) => {
  const fixture = await createFixture(t, [createToolCallReply('bash', { command: 'sleep 600 &' }), 'ok'])
  await (await fixture.terminal(['-y', 'go'])).waitFor('Terminated a background job')
})

test('a timeout longer than an hour is rejected before the command runs', async (t) => {
  const fixture = await createFixture(t)
  const { results } = await runToolCalls(fixture, createBashCase('touch ran', 30_000), createBashCase('echo ok', 3600))
  assert.match(results[0], /^Error: Invalid timeout 30000\. Expected seconds.* 3600\. .*background/)
  assert.equal(results[1], 'ok\n')
  assert.deepEqual(readdirSync(fixture.cwd), [])
})

test('invalid UTF-8 bytes are reported', async (t) => {
  const fixture = await createFixture(t)
  writeScriptTool(fixture, 'latin', `printf 'M\\374ller'`)
  const bytes = Buffer.from('M\xfcller', 'latin1')
  fixture.configure('skills/latin/SKILL.md', formatSkillFile('M\xfcller'), 'latin1')
  const { results } = await runToolCalls(
    fixture,
    createBashCase(`printf '\\357\\277\\275'`),
    await servePage(t, { 'content-type': 'text/plain', 'content-encoding': 'zstd' }, bytes),
    createBashCase(`printf 'M\\374ller'`),
    createBashCase(`printf 'M\\374ller'; seq 50000`),
    ['latin'],
    ['skill', { name: 'latin' }],
    await servePage(t, { 'content-type': 'text/plain' }, bytes),
  )
  const [validResult, compressedResult, ...invalidResults] = results
  assert.equal(validResult, '\ufffd')
  assert.match(compressedResult, /^Error: Unsupported Content-Encoding "zstd"/)
  for (const result of invalidResults) assert.match(result, /\[Some bytes are not valid UTF-8/)
})
