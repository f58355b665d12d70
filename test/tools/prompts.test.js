import assert from 'node:assert/strict'
import test from 'node:test'
import * as fc from 'fast-check'
import { createFixture, createToolCallReply, parseJsonLines } from '../support/fixture.js'
import { createPromptsFixture, formatPromptFile } from '../support/prompts.js'

test('a saved prompt is sent with stdin and files, in a new conversation unless -c is passed', async (t) => {
  const fixture = await createPromptsFixture(t, { review: 'Review for $ARGUMENTS.\n' })
  fixture.write('a.txt', 'A')
  await fixture.run(['earlier'])
  await fixture.sent(['-f', 'a.txt', '/review', 'security', 'holes'], { input: 'diff' })
  assert.deepEqual(fixture.asked(), [
    '<file name="a.txt">\nA\n</file>\n\n<stdin>\ndiff\n</stdin>\n\nReview for security holes.',
  ])
  await fixture.sent(['-c', '/review', 'speed'])
  assert.equal(fixture.asked().length, 2)
})

test('arguments are substituted literally, and unused ones are appended', async (t) => {
  const fixture = await createPromptsFixture(t, {
    swap: '$2, $1_x',
    bare: 'Explain.',
    optional: '${1:-main} [${ARGUMENTS:-}] ${2}0',
  })
  assert.equal(
    await fixture.sent(['/swap', '$2 $& `id`', '$ARGUMENTS', 'and', 'more']),
    '$ARGUMENTS, $2 $& `id`_x\n\nand more',
  )
  assert.equal(await fixture.sent(['/bare', 'this', 'too']), 'Explain.\n\nthis too')
  assert.equal(await fixture.sent(['/bare']), 'Explain.')
  assert.equal(await fixture.sent(['/optional', '', '5']), 'main [5] 50')
})

test('a missing argument is reported with its line number', async (t) => {
  const fixture = await createPromptsFixture(t, {
    two: formatPromptFile('description: Two', '$1\nand $2'),
    all: 'Do $ARGUMENTS',
  })
  await fixture.refuses(['/two', 'a'], /two\.md, line 6: argument 2 is missing for \$2\./)
  await fixture.refuses(['/two', '', 'b'], /line 5: argument 1 is missing/)
  await fixture.refuses(['/all', ''], /no argument was given for \$ARGUMENTS/)
})

test('prices, shell variables and escaped placeholders and awk fields are preserved', async (t) => {
  const literalText = '$5.00 $10 $1,000 $0 $@ $HOME ${HOME} $ARGUMENTS_X \\$x'
  const fixture = await createPromptsFixture(t, {
    kept: `${literalText} \\$5 \\\${1} \\$ARGUMENTS \\\\$1`,
    awk: "awk '{print $1}'\n!`ls`",
  })
  assert.equal(await fixture.sent(['/kept']), `${literalText} $5 \${1} $ARGUMENTS \\$1`)
  assert.match((await fixture.run(['/awk', 'x'])).stderr, /line 2: the command after ! is not run/)
  assert.equal(fixture.asked()[0], "awk '{print $1}'\n!`ls`\n\nx")
})

test('with $ARGUMENTS, positional placeholders that occur only in fenced code are not substituted', async (t) => {
  const code = '```sql\nLIMIT $1 ${2:-x}\n```'
  const fixture = await createPromptsFixture(t, {
    all: `$ARGUMENTS\n${code}`,
    mixed: `$ARGUMENTS $1\n${code}`,
    only: code.replace('sql', 'sh'),
  })
  assert.equal(await fixture.sent(['/all', 'a']), `a\n${code}`)
  for (const name of ['/mixed', '/only']) assert.match(await fixture.sent([name, 'a']), /LIMIT a x/)
})

test('any text with escaped placeholders and any argument are sent unchanged', async (t) => {
  const tokenArbitrary = fc.constantFrom('$', '1', '0', '{', '}', ':-', '\\', 'ARGUMENTS', '.', '&', ' x', '\ny')
  const samples = (await fc.sample(fc.string({ unit: tokenArbitrary, maxLength: 6 }), { numRuns: 2000, seed: 1 })).join(
    ' x\n',
  )
  const fixture = await createPromptsFixture(t, { all: `a ${samples.replace(/\$(?=\{?(\d|ARGUMENTS))/g, '\\$')} $1 z` })
  assert.equal(await fixture.sent(['/all', `b ${samples} c`]), `a ${samples} b ${samples} c z`)
})

test('front matter sets the model, tools, thinking level and output format, and flags take precedence', async (t) => {
  const prompts = {
    set: formatPromptFile('model: small\ntools: Read, grep\nthink: low'),
    none: formatPromptFile('tools:'),
    'as-code': formatPromptFile('code: true'),
    'as-check': formatPromptFile('check: true'),
  }
  const fixture = await createPromptsFixture(t, prompts, ({ raw }) => (raw.includes('YES, NO') ? 'NO' : '```\nx\n```'))
  await fixture.sent(['/set'])
  const { model, reasoning_effort } = fixture.requests.at(-1).body
  assert.deepEqual([model, reasoning_effort, fixture.getToolNames(-1).sort()], ['small', 'low', ['grep', 'read']])
  await fixture.sent(['-m', 'large', '/set'])
  assert.equal(fixture.requests.at(-1).body.model, 'large')
  await fixture.sent(['/none'])
  assert.deepEqual(fixture.getToolNames(-1), [])
  assert.equal((await fixture.run(['/as-code'])).stdout, 'x\n')
  assert.equal((await fixture.run(['/as-check'])).code, 1)
})

test('a schema may be shorthand, inline YAML or a file next to the prompt', async (t) => {
  const prompts = {
    short: formatPromptFile('schema: urgent bool'),
    long: formatPromptFile('schema:\n  type: object\n  properties:\n    urgent: {type: boolean}'),
    beside: formatPromptFile('schema: ticket.json'),
  }
  const fixture = await createPromptsFixture(t, prompts, ['{"urgent": true}'])
  fixture.configure('prompts/ticket.json', { type: 'object', properties: { urgent: { type: 'boolean' } } })
  for (const name of Object.keys(prompts)) {
    assert.equal((await fixture.run([`/${name}`])).stdout, '{"urgent":true}\n')
    assert.match(fixture.asked()[0], /"urgent":\{"type":"boolean"\}/)
  }
})

test("another agent's prompt file runs without granting permissions, and each ignored key is reported", async (t) => {
  const fields =
    'allowed-tools: Bash(touch:*)\nargument-hint: [pr] [priority]\nmodel: sonnet\nyes: true\ncomplexity: low\ntools: bash'
  const fixture = await createPromptsFixture(
    t,
    { 'Fix-PR.prompt': `\uFEFF${formatPromptFile(fields, '# Fix\n$1')}`.replaceAll('\n', '\r\n') },
    [createToolCallReply('bash', { command: 'touch made' })],
  )
  const { code, stderr } = await fixture.run(['/fix-pr', '7'])
  assert.notEqual(code, 0)
  assert.throws(() => fixture.read('made'))
  assert.deepEqual([fixture.requests[0].body.model, fixture.asked()], ['mock', ['# Fix\n7']])
  for (const expectedWarning of [
    /line 2: "allowed-tools"/,
    /Model sonnet not found/,
    /line 5: "yes"/,
    /line 6: .*"complexity" is not supported/,
  ]) {
    assert.match(stderr, expectedWarning)
  }
  assert.match((await fixture.run(['/help'])).stdout, /\/fix-pr \[pr\] \[priority\] +Fix\n/)
})

test('an accidentally indented key is reported', async (t) => {
  const fixture = await createPromptsFixture(t, { slip: formatPromptFile('description: A\n  tools: none') })
  assert.match((await fixture.run(['/slip'])).stderr, /line 3: "tools" is indented/)
})

test('an invalid prompt is reported with its name and line, and does not affect the others', async (t) => {
  const invalidCases = {
    unclosed: ['\n---\nmodel: a\nText', /line 2: .*no closing/],
    twice: [formatPromptFile('model: a\nmodel: b'), /line 3: .*unique/],
    flag: [formatPromptFile('description: a\ncode: maybe'), /line 3: "code" must be true or false/],
    list: [formatPromptFile('tools: [read, grep'), /line 2: "tools" must be/],
    shapes: [formatPromptFile('code: true\ncheck: true'), /line 3: "code" and "check"/],
    empty: ['---\nmodel: a\n---\n', /line 3: the prompt body is empty/],
    latin: [Buffer.from('ok\ncaf\xe9', 'latin1'), /line 2: .*not valid UTF-8/],
    large: ['x'.repeat(1_100_000), /limit of 1 MB/],
  }
  const files = Object.fromEntries(Object.entries(invalidCases).map(([name, [content]]) => [name, content]))
  const fixture = await createPromptsFixture(t, { ...files, 'two words': 'Text', good: 'Text', README: 'About' })
  for (const [name, [, expectedError]] of Object.entries(invalidCases))
    await fixture.refuses([`/${name}`], new RegExp(`${name}\\.md.*${expectedError.source}`))
  for (const input of ['hi', '/good']) assert.equal((await fixture.run([input])).stderr, '')
  const listedPrompts = parseJsonLines((await fixture.run(['--json', '/prompts'])).stdout)
  assert.deepEqual(
    listedPrompts.filter(({ status }) => status === 'ok').map(({ name }) => name),
    ['good'],
  )
  assert.match(listedPrompts.find(({ name }) => name === 'two words').problems[0], /invalid name "two words"/)
})

test('help and completion list prompts and skills, and reflect edits', async (t) => {
  const fixture = await createPromptsFixture(t, { review: formatPromptFile('description: Old', '$1 ${2:-}') })
  fixture.configure('skills/release/SKILL.md', formatPromptFile('description: Cut a release'))
  assert.match(
    (await fixture.run(['/help'])).stdout,
    /\/review ARG1 \[ARG2\] +Old\n.*\/release \[TEXT…\] +Cut a release\n/s,
  )
  assert.match((await fixture.run(['/completion', 'list', 'commands'])).stdout, /^\/review$.*^\/release$/ms)
  fixture.configure('prompts/review.md', formatPromptFile('description: New'))
  assert.match((await fixture.run(['/help'])).stdout, /\/review \[TEXT…\] +New\n/)
})

test("a project's prompt overrides the user's once the project is trusted", async (t) => {
  const fixture = await createPromptsFixture(t, { review: 'Mine.' })
  fixture.write('.chat/prompts/review.md', 'Ours.')
  assert.equal(await fixture.sent(['/review']), 'Mine.')
  await fixture.run(['--yes', '/trust'])
  assert.equal(await fixture.sent(['/review']), 'Ours.')
})

test('a command takes precedence over a prompt, and unrelated runs print no warning', async (t) => {
  const fixture = await createPromptsFixture(t, { last: 'Prompt.', think: 'Prompt.' })
  assert.equal((await fixture.run(['hi'])).stderr, '')
  const { stdout, stderr } = await fixture.run(['/last'])
  assert.equal(stdout, 'ok\n')
  assert.match(stderr, /prompts\/last\.md/)
  assert.match((await fixture.run(['/help'])).stderr, /prompts\/think\.md/)
  assert.equal(await fixture.sent(['/prompts:think']), 'Prompt.')
})

test('a path with the same name as a command does not change the output', async (t) => {
  const fixture = await createFixture(t)
  fixture.configure(
    'tools/usr.js',
    "export default { command: 'usr', description: 'x', usage: 'WORD', run: (args) => JSON.stringify(args) }",
  )
  for (const argv of [['/usr', 'a'], ['/usr a']])
    assert.equal((await fixture.run(['--json', ...argv])).stdout, '["a"]\n')
  const getEventTypes = async (...args) =>
    parseJsonLines((await fixture.run(['--json', ...args])).stdout).map(({ type }) => type)
  const defaultEventTypes = await getEventTypes('hi')
  assert.deepEqual(await getEventTypes('/etc', 'is what'), defaultEventTypes)
  fixture.provider.script = ({ api }) => (api ? 'ok' : { status: 200, body: '<p>A page.</p>' })
  assert.deepEqual(await getEventTypes('-f', `${fixture.provider.url}/page`, 'hi'), defaultEventTypes)
  fixture.write('.chat/tools/untrusted.js', '')
  for (const argv of [['/etc', 'is what'], ['/diff']]) {
    assert.equal((await fixture.run(argv)).stderr.match(/until you trust/g).length, 1)
  }
})

test('--each runs a prompt on every row', async (t) => {
  const fixture = await createPromptsFixture(t, { label: formatPromptFile('schema: label', 'Label by $1.') }, [
    '{"label": "a"}',
  ])
  const { stdout, stderr } = await fixture.run(['--each', '--raw', '/label', 'mood'], { input: 'one\ntwo\n' })
  assert.equal(stdout, '{"label":"a"}\n'.repeat(2), stderr)
  assert.ok(fixture.requests.every(({ raw }) => raw.includes('Label by mood.')))
})

test('in the REPL, a prompt continues the conversation with raw arguments, and its model applies to one message', async (t) => {
  const fixture = await createPromptsFixture(
    t,
    { ask: formatPromptFile('model: small', 'Q: $ARGUMENTS') },
    (_, index) => `reply ${index}`,
  )
  const terminal = await fixture.terminal(['-i', 'first'])
  await terminal.waitFor(/reply 0.*\n[>›❯]/s)
  terminal.type('/ask what is  "a b"\r')
  await terminal.waitFor(/reply 1.*\n[>›❯]/s)
  terminal.type('third\r')
  await terminal.waitFor('reply 2')
  assert.deepEqual(fixture.asked(), ['first', 'Q: what is  "a b"', 'third'])
  assert.deepEqual(
    fixture.requests.map(({ body }) => body.model),
    ['mock', 'small', 'mock'],
  )
})

test('a skill runs as a command without substitution in its shell code', async (t) => {
  const fixture = await createPromptsFixture(t, { both: 'The prompt.' })
  const writeSkill = (name, body, extraFields = '') =>
    fixture.configure(`skills/${name}/SKILL.md`, formatPromptFile(`description: A${extraFields}`, body))
  const formatMessagePrefix = (name) =>
    `Follow the skill ${name}.\n\nSkill folder: ${fixture.config}/skills/${name}\n\n`
  writeSkill('plain', 'echo $1', '\ndisable-model-invocation: true')
  writeSkill('placed', 'Fix $ARGUMENTS, not \\$ARGUMENTS.')
  writeSkill('hidden', 'Text', '\nuser-invocable: false')
  writeSkill('odd name', 'Text')
  writeSkill('both', 'Text')
  assert.equal(await fixture.sent(['/plain', 'v2']), `${formatMessagePrefix('plain')}echo $1\n\nv2`)
  assert.equal(await fixture.sent(['/placed', '$&']), `${formatMessagePrefix('placed')}Fix $&, not $ARGUMENTS.`)
  assert.equal(await fixture.sent(['/both']), 'The prompt.')
  await fixture.refuses(['/hidden'], /Unknown command or path \/hidden/)
})
