import assert from 'node:assert/strict'
import test from 'node:test'
import * as fc from 'fast-check'
import { createFixture } from '../support/fixture.js'

const getLastMessage = (fixture) => fixture.requests.at(-1).body.messages.at(-1).content

test('a usage error exits with 2, prints one message and sends no request', async (t) => {
  const fixture = await createFixture(t)
  const cases = [
    [['--modle', 'x', 'hi'], /Unknown flag --modle. Did you mean --model/],
    [['hi', '-m'], /-m requires a value/],
    [['--max-rounds', '0', 'hi'], /Expected an integer from 1 to/],
    [['--code', '--check', 'hi'], /--code cannot be combined with --check/],
    [['--set', 'a=oops', 'hi'], /not JSON/],
    [['--set', 'messages=1', 'hi'], /"messages" array/],
    [['--allow', 'bash(', 'hi'], /Invalid rule/],
    [['-t', 'raed', 'hi'], /Unknown tool raed/],
    [['-s', '../x', 'hi'], /Invalid conversation name/],
    [['-C', 'missing', 'hi'], /not a directory/],
    [['-f', 'missing.txt', 'hi'], /File not found: missing.txt/],
    [['--think', 'lots', 'hi'], /Invalid thinking level "lots"/],
    [['why', 'does', 'apt', 'install', '-y', 'hang'], /-y is ambiguous inside an unquoted prompt/],
    [['-f', '', 'hi'], /-f received an empty value/],
    [['--set', 'messages[1]=null', 'hi'], /invalid messages\[1\]. Expected a message/],
    [['-c', 'hi'], /no conversation to continue/],
    [['-i', 'hi'], /requires a terminal/],
    [['/stat'], /Did you mean \/state/],
    [[], /No prompt provided/],
  ]
  for (const [args, message] of cases) {
    const run = await fixture.run(args)
    assert.deepEqual([run.code, run.stdout], [2, ''], args.join(' '))
    assert.match(run.stderr, message)
    assert.doesNotMatch(run.stderr, /\n\s+at /)
  }
  assert.equal(fixture.requests.length, 0)
})

test('paths, negative numbers and arguments after -- are parsed as prompt text', async (t) => {
  const fixture = await createFixture(t)
  for (const words of [
    ['/etc/hosts', 'means?'],
    ['/tmp', 'is', 'full'],
    ['is', '-5', 'odd'],
    ['- a list'],
    ['--', 'ls', '-la'],
  ]) {
    await fixture.run(words)
    assert.equal(getLastMessage(fixture), words.filter((word) => word !== '--').join(' '))
  }
})

test('--help starts with examples, and lists environment variables and tool file commands', async (t) => {
  const fixture = await createFixture(t)
  fixture.configure('prompts/review.md', '---\ndescription: Review a diff\n---\nReview.')
  const { stdout } = await fixture.run(['--help'])
  assert.match(stdout, /^chat .*\n\nEXAMPLES.*\/review.*Review a diff.*ENVIRONMENT.*CHAT_BASE_URL/s)
  assert.match((await fixture.run(['-V'])).stdout, /^chat \d/)
})

test('a word of an unquoted prompt is never silently parsed as a flag', async (t) => {
  const fixture = await createFixture(t)
  fixture.write('.env', 'A=1')
  const runUnquoted = (line) => fixture.run(line.split(' '))
  const rejectedLines = [
    'what does grep -f .env do',
    'explain apt install -y',
    'explain apt install -qy',
    'why --json is slow',
  ]
  for (const line of [
    ...rejectedLines,
    'explain this --allow bash',
    'explain this grep -f .env',
    'explain this --jsno',
    '/tmp is full -y',
  ]) {
    assert.deepEqual([line, (await runUnquoted(line)).code], [line, 2])
  }
  assert.deepEqual(fixture.requests, [])
  assert.match(
    (await runUnquoted('what does curl -s do')).stderr,
    /-s do at the end of the prompt was parsed as a flag/,
  )
  assert.match((await runUnquoted('what does grep -q')).stderr, /-q at the end/)
  for (const line of [
    'what does ls -la show',
    'explain git push --force',
    'is find -name slow',
    'try git checkout -- a -y',
  ]) {
    const { stderr } = await runUnquoted(line)
    assert.deepEqual([getLastMessage(fixture), stderr], [line, ''])
  }
  for (const args of [
    ['-y', 'do', 'it'],
    ['do it', '-y'],
    ['/continue', '--yes'],
  ]) {
    const run = await fixture.run(args)
    assert.deepEqual([run.code, run.stderr, fixture.getToolNames(-1).includes('bash')], [0, '', true])
  }
})

test('any unquoted prompt is sent verbatim, or a diagnostic is printed to stderr', async (t) => {
  const fixture = await createFixture(t)
  fixture.write('a.md', 'text')
  const dashArguments = [
    '-y',
    '-n',
    '-q',
    '-f',
    '-s',
    '-la',
    '-rf',
    '-cq',
    '-name',
    '-5',
    '-',
    '--',
    '--raw',
    '--force',
    '--set=a=1',
  ]
  const word = fc.constantFrom('what', 'does', 'a.md', '/tmp', 'é', ...dashArguments)
  const property = fc.property(fc.array(word, { minLength: 1, maxLength: 5 }), async (trailingWords) => {
    const words = ['please', 'explain', ...trailingWords]
    fixture.requests.length = 0
    const { stderr } = await fixture.run(words)
    assert.ok(stderr || getLastMessage(fixture) === words.join(' '))
  })
  await fc.assert(property, { seed: 2027, numRuns: 50 })
})

test('an unknown command and an empty flag value are errors', async (t) => {
  const fixture = await createFixture(t)
  assert.match((await fixture.run(['/export2', 'out.md'])).stderr, /Unknown command or path \/export2/)
  for (const flag of ['-C', '-m', '-s', '-f', '-t'])
    assert.match((await fixture.run([flag, '', 'hi'])).stderr, /empty value/)
  assert.deepEqual(fixture.requests, [])
})
