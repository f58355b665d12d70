// Prompts as they are written for Claude Code, Codex and fabric.
import assert from 'node:assert/strict'
import { symlinkSync } from 'node:fs'
import { join } from 'node:path'
import test from 'node:test'
import { createPromptsFixture, formatPromptFile } from '../support/prompts.js'

const toWindowsFile = (text) => `\ufeff${text.replaceAll('\n', '\r\n')}`

test('a prompt in a subdirectory, or with a dot, colon or accent in its name, is a command', async (t) => {
  const names = ['git/summary', 'Team/web/lint', 'speckit.plan', 'spec:new', 'résumé', '_drafts/old']
  const fixture = await createPromptsFixture(t, Object.fromEntries(names.map((name) => [name, `From ${name}.`])))
  symlinkSync('..', join(fixture.config, 'prompts/git/cycle'))
  for (const name of names.slice(0, -1))
    assert.equal(await fixture.sent([`/${name.replaceAll('/', ':')}`]), `From ${name}.`)
  const completion = await fixture.shell(
    `eval "$(chat /completion bash)"; COMP_WORDBREAKS=' :' COMP_LINE='chat /git:su' COMP_POINT=12 COMP_CWORD=3
    COMP_WORDS=(chat /git : su); _chat; echo "\${COMPREPLY[@]}"`,
  )
  assert.equal(completion.stdout, 'summary\n', completion.stderr)
  fixture.configure('prompts/git/added.md', 'Added.')
  assert.equal(await fixture.sent(['/git:added']), 'Added.')
  for (const word of ['/summary', '/git/summary', '/git:summry', '/project:summary'])
    await fixture.refuses([word, 'now'], /Unknown command .* Did you mean \/git:summary\?/)
})

test('an unknown command is never sent, and a prompt that starts with a path is', async (t) => {
  const fixture = await createPromptsFixture(t, { usr: formatPromptFile('check: true', 'Is it clean?') }, ['NO'])
  assert.equal((await fixture.run(['/usr', '--raw', 'really'], { input: 'diff' })).code, 1)
  assert.match(fixture.asked()[0], /Is it clean\?\n\nreally/)
  for (const argv of [['/git:summary'], ['/review.md', 'a'], ['/review, please'], ['/größe'], ['/etc']])
    await fixture.refuses(argv, /Unknown command.* put -- before it/)
  for (const words of [
    '/etc is what',
    '/usr/ is what',
    '/api/users returns 500',
    '/* a comment */',
    '/start.sh: line 3',
    '/app.js:12',
  ])
    assert.equal(await fixture.sent(words.split(' ')), words)
  fixture.write('.chat/prompts/etc.md', 'Untrusted.')
  await fixture.refuses(['/etc', 'now'], /until you trust/)
})

test('in the REPL, named arguments may be quoted, and an unknown command with pasted lines is not sent', async (t) => {
  const fixture = await createPromptsFixture(t, { 'web/fix': 'Fix $FOCUS in $1.' }, ['answered'])
  const terminal = await fixture.terminal()
  await terminal.waitFor('/help for')
  terminal.type('\x1b[200~/web:fox a\rb\x1b[201~\r')
  await terminal.waitFor('Did you mean /web:fix')
  terminal.type('\x1b[A')
  await terminal.waitFor(/Did you mean.*\/web:fox a\s+b/s)
  terminal.type('\x03')
  terminal.type(`/web:fix FOCUS="loading state" 'my file'\r`)
  await terminal.waitFor('answered')
  assert.deepEqual(fixture.asked(), ['Fix loading state in my file.'])
})

test('the argument hint determines which arguments are optional', async (t) => {
  const fixture = await createPromptsFixture(t, {
    audit: toWindowsFile(formatPromptFile('argument-hint: [path]', 'Audit $ARGUMENTS.')),
    compare: formatPromptFile('argument-hint: <old> [new]', 'Compare $1 with $2.'),
    plain: 'Review $ARGUMENTS.',
    gate: formatPromptFile('check: yes', 'Is it $ARGUMENTS?'),
  })
  assert.deepEqual([(await fixture.run(['/audit'])).stderr, fixture.asked()], ['', ['Audit .']])
  assert.equal(await fixture.sent(['/compare', 'a']), 'Compare a with .')
  await fixture.refuses(['/compare'], /argument 1 is missing for \$1\. Expected: <old> \[new\]/)
  assert.match((await fixture.run(['/plain'])).stderr, /line 1: no argument was given for \$ARGUMENTS/)
  assert.deepEqual(fixture.asked(), ['Review .'])
  await fixture.refuses(['/gate'], /no argument was given/)
})

test("an option after a prompt's name is an argument, unless it may be a flag of chat", async (t) => {
  const body = 'Audit $ARGUMENTS. With --mode, be brief.'
  const fixture = await createPromptsFixture(t, {
    audit: formatPromptFile('argument-hint: "[path] | --staged | --auto"', body),
  })
  for (const [argv, expectedText] of [
    ['src --staged', 'src --staged'],
    ['--mode=fast -m other src --full', '--mode=fast src --full'],
    ['-- src --auto', 'src --auto'],
  ])
    assert.equal(await fixture.sent(['/audit', ...argv.split(' ')]), body.replace('$ARGUMENTS', expectedText))
  await fixture.refuses(['/audit', '--auto'], /--auto is both a flag of chat and an option of \/audit/)
  await fixture.refuses(['/audit', '--chekc'], /Unknown flag --chekc\. Did you mean --check/)
  await fixture.refuses(['/usage', '--staged'], /Unknown flag --staged/)
})

test('prices and the variables of code are not parameters', async (t) => {
  const bodies = [
    'The budget is $2M, or $1 million, or $1/month, or $1-$5K. It costs $0 now.',
    'The budget is $2, and the fine is $5.',
    '```sql\nSELECT 1 WHERE id = $1 AND age > $2\n```',
    '1. Write:\n   ```bash\n   log() {\n     echo "$1" "${2:-x}" $$ $HOME\n   }\n   ```',
    "Run `awk '{ print $1 }'` and `text.replace(/(a)/, '$1')`, then `echo $0`. {{name}} stays.",
    'Prefer `SELECT 1 FROM users WHERE id = $1`.',
  ]
  const prompts = { ...bodies, mixed: "Sum $1Test.csv within $2M:\n```sh\nawk '{ s += $2 }' $1\n```" }
  const fixture = await createPromptsFixture(t, prompts)
  for (const [index, body] of bodies.entries())
    assert.equal(await fixture.sent([`/${index}`, 'AAA', 'BBB']), `${body}\n\nAAA BBB`)
  assert.equal(
    await fixture.sent(['/mixed', 'AAA', 'BBB']),
    "Sum AAATest.csv within $2M:\n```sh\nawk '{ s += $2 }' AAA\n```\n\nBBB",
  )
})

test("Claude Code's indexed and declared arguments are substituted, and its other syntax is named", async (t) => {
  const fixture = await createPromptsFixture(t, {
    short: 'Move $0 from $1 to $2.',
    long: 'Move $ARGUMENTS[0] from $ARGUMENTS[1] in ${CLAUDE_PROJECT_DIR}.',
    named: formatPromptFile(
      'arguments: [issue, branch]\neffort: low',
      'Fix $issue on $branch, not $issues or \\$issue.',
    ),
    other: formatPromptFile(
      'context: fork',
      'Status: !`git status`\nSee @package.json.\n${CLAUDE_SESSION_ID} @team\n```!\nls\n```',
    ),
  })
  assert.equal(await fixture.sent(['/short', 'a', 'b', 'c']), 'Move a from b to c.')
  assert.equal(await fixture.sent(['/long', 'a', 'b']), `Move a from b in ${fixture.cwd}.`)
  assert.equal(await fixture.sent(['/named', '7', 'main']), 'Fix 7 on main, not $issues or $issue.')
  assert.equal(fixture.requests.at(-1).body.reasoning_effort, 'low')
  assert.match(
    (await fixture.run(['/other'])).stderr,
    /"context" is not supported.*\n.*lines 5, 8: the command after !.*\n.*not attached: @package\.json\. .*\n.*CLAUDE_SESSION_ID/,
  )
})

test("a Claude model's ID selects its family at a vendor that cannot accept it", async (t) => {
  const fixture = await createPromptsFixture(t, { pinned: formatPromptFile('model: claude-sonnet-4-0') })
  const getModel = async (CHAT_MODEL) =>
    JSON.parse((await fixture.run(['--dry-run', '/pinned'], { env: { CHAT_BASE_URL: '', CHAT_MODEL } })).stdout).model
  assert.deepEqual([await getModel('openai/gpt-x'), await getModel('anthropic/x')], ['gpt-x', 'claude-sonnet-4-0'])
})

test("Codex's named arguments are substituted", async (t) => {
  const fixture = await createPromptsFixture(t, {
    review: 'Review $FILE for $$5, not $$FILE, $FILES or `$HOME`.',
    draft: formatPromptFile('argument-hint: FILE=<path> [TITLE="<a title>"]', 'Stage $FILE as $TITLE.'),
  })
  assert.equal(
    await fixture.sent(['/review', 'FILE=queue.ts', 'X=1']),
    'Review queue.ts for $5, not $FILE, $FILES or `$HOME`.\n\nX=1',
  )
  assert.match((await fixture.run(['/review'])).stderr, /sent as text: \$FILE, \$FILES\. /)
  assert.equal(await fixture.sent(['/prompts:draft', 'TITLE=a=b $FILE', 'FILE=x']), 'Stage x as a=b $FILE.')
  assert.equal(await fixture.sent(['/draft', 'FILE=x']), 'Stage x as .')
  await fixture.refuses(['/draft'], /\$FILE has no value\. Pass FILE=VALUE/)
})

test('a fabric pattern gets its variables, and its input at the end or at {{input}}', async (t) => {
  const fixture = await createPromptsFixture(t, {
    'translate/system': toWindowsFile('Translate to {{lang_code}} for $1.\n\n# INPUT:\n'),
    'translate/user': '',
    'quote/system': 'Before {{input}} after.',
  })
  const expectedText = 'Translate to fr for $1.\n\n# INPUT:\n\n<stdin>\nHi {{input}}\n</stdin>'
  for (const argv of [['lang_code=fr'], ['-v=#lang_code:fr'], ['--variable', 'lang_code:fr']])
    assert.equal(await fixture.sent(['/translate', ...argv], { input: 'Hi {{input}}' }), expectedText)
  assert.match((await fixture.run(['/translate', 'Hi'])).stderr, /sent as text: \{\{lang_code\}\}/)
  assert.deepEqual(fixture.asked(), ['Translate to {{lang_code}} for $1.\n\n# INPUT:\n\nHi'])
  assert.equal(await fixture.sent(['/quote', 'two', 'words']), 'Before two words after.')
  assert.match(
    await fixture.sent(['--each', '/quote'], { input: 'row\n' }),
    /^Before\n\n<stdin>\nrow\n<\/stdin>\n\nafter\./,
  )
  const checkRequest = JSON.parse((await fixture.run(['--dry-run', '--check', '/quote'], { input: 'Hi' })).stdout)
  assert.match(checkRequest.messages.at(-1).content, /^<stdin>\nHi\n<\/stdin>\n\nClaim: "Before {2}after\."/)
  assert.doesNotMatch((await fixture.run(['/prompts'])).stdout, /user\.md/)
})

test('front matter that YAML would retype is used as written, and a misspelt setting is rejected', async (t) => {
  const shorthands = ['[name, age int]', '{name, age int}', '[name: the name, age int]']
  const fixture = await createPromptsFixture(t, {
    ...shorthands.map((shorthand) => formatPromptFile(`schema: ${shorthand}`)),
    version: formatPromptFile('model: 3.10\ncheck: no\nschema:\n  type: string\n  enum: [1.10, 010]'),
    typo: formatPromptFile('description: A\nchek: true'),
    limit: formatPromptFile('read-only: true'),
    deny: formatPromptFile('disallowed-tools: Bash'),
  })
  const getRequest = async (...args) => JSON.parse((await fixture.run(['--dry-run', ...args])).stdout)
  for (const [index, shorthand] of shorthands.entries())
    assert.deepEqual(
      (await getRequest(`/${index}`)).messages,
      (await getRequest('--schema', shorthand, 'Do it.')).messages,
    )
  const { model, messages } = await getRequest('/version')
  assert.deepEqual([model, messages.at(-1).content.includes('["1.10","010"]')], ['3.10', true])
  await fixture.refuses(['/typo'], /line 3: unknown key "chek"\. Rename it to "check"/)
  await fixture.refuses(['/limit'], /"read-only" is not supported\. Pass the flag/)
  await fixture.refuses(['/deny'], /"disallowed-tools" is not supported/)
})
