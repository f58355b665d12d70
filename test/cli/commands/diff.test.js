import assert from 'node:assert/strict'
import { randomBytes } from 'node:crypto'
import test from 'node:test'
import { createFixture, createToolCallReply } from '../../support/fixture.js'
import { commitFiles } from '../../support/repository.js'

/** The model runs each prompt as a command. */
const runPromptAsCommand = ({ body }) =>
  body.messages.at(-1).role === 'user' ? createToolCallReply('bash', { command: body.messages.at(-1).content }) : 'done'
const runTurn = (fixture, command) => fixture.run(['-y', '-s', 'job', '--', command])
const numberLines = (count) => Array.from({ length: count }, (_, index) => `line ${index + 1}\n`).join('')

function hashWorkingTree(runGit) {
  runGit('add', '-A')
  return runGit('write-tree')
}

/** Applies the output of `/diff all` to the last commit, and returns the command's stderr. */
async function applyToCleanCheckout(fixture, runGit) {
  const { code, stderr } = await fixture.shell('chat /diff all > ../fix.patch')
  assert.equal(code, 0, stderr)
  runGit('reset', '-q', '--hard')
  runGit('clean', '-qfdx')
  runGit('apply', '../fix.patch')
  return stderr
}

for (const objectFormat of ['sha1', 'sha256']) {
  test(`/diff all reproduces every kind of change in a ${objectFormat} repository, and reverses`, async (t) => {
    const fixture = await createFixture(t, runPromptAsCommand, { GIT_DEFAULT_HASH: objectFormat })
    const runGit = commitFiles(fixture, {
      '.gitignore': 'dist/\n*.log\n',
      text: numberLines(20),
      crlf: 'a\r\nb\r\n',
      bom: '\ufeffa\n',
      latin1: Buffer.from('caf\xe9\n', 'latin1'),
      image: randomBytes(3001),
      'old.bin': randomBytes(53),
      'directory/file': 'x\n',
      'becomes-directory': 'x\n',
      'becomes-link': 'x\n',
      empty: '',
      run: Buffer.from([0, 1]),
    })
    fixture.write('stale.log', 'ignored\n')
    fixture.write('tracked.log', 'old\n')
    runGit('add', '-f', 'tracked.log')
    runGit('commit', '-qm', 'Track an ignored file')
    const initialTree = hashWorkingTree(runGit)
    for (const command of [
      String.raw`sed -i.log 's/^line 2$/two/' text; printf 'c\r\n' >> crlf; echo b >> bom; printf '\351' >> latin1; echo t > temporary`,
      String.raw`printf end >> text; printf '\0x' >> image; rm old.bin empty temporary; chmod +x run; head -c 2000000 /dev/urandom > new.bin`,
      'mv directory moved; rm becomes-*; mkdir becomes-directory dist; echo y > becomes-directory/a; ln -s text becomes-link; echo o > dist/out; rm stale.log; echo new >> tracked.log',
      String.raw`: > 'new empty'; echo q > 'é "q" \ x'; echo s > 'a b'; echo c > "$(printf 'c\001\td')"; chmod +x 'a b'`,
    ])
      await runTurn(fixture, command)
    await runTurn(fixture, 'echo undone >> text')
    await fixture.run(['-y', '/undo'])
    const finalTree = hashWorkingTree(runGit)

    assert.match(await applyToCleanCheckout(fixture, runGit), /ignored by git\): .*dist\/out/)
    assert.equal(hashWorkingTree(runGit), finalTree)
    assert.equal(fixture.read('../fix.patch').match(/^diff --git a\/text /gm).length, 1)
    runGit('apply', '--reverse', '../fix.patch')
    assert.equal(hashWorkingTree(runGit), initialTree)
  })
}

test("/diff all excludes the user's edits between turns, unless a later change overlaps them", async (t) => {
  const fixture = await createFixture(t, runPromptAsCommand)
  const runGit = commitFiles(fixture, { apart: numberLines(30), overlapping: numberLines(3) })
  await runTurn(fixture, 'echo first | tee -a apart overlapping')
  fixture.write('apart', `mine\n${fixture.read('apart')}`)
  fixture.write('overlapping', `${fixture.read('overlapping')}mine\n`)
  await runTurn(fixture, 'echo second | tee -a apart overlapping')
  assert.match(await applyToCleanCheckout(fixture, runGit), /outside this conversation: overlapping\n/)
  assert.equal(fixture.read('apart'), `${numberLines(30)}first\nsecond\n`)
  assert.equal(fixture.read('overlapping'), `${numberLines(3)}first\nmine\nsecond\n`)
})

test('/diff omits a path that git apply would reject, and rejects another argument', async (t) => {
  const calls = ['../outside', 'inside'].map((path) => ({ name: 'write', args: { path, content: 'x\n' } }))
  const fixture = await createFixture(t, [{ calls }, 'done'])
  const runGit = commitFiles(fixture, {})
  await fixture.run(['-y', 'go'])
  assert.match(await applyToCleanCheckout(fixture, runGit), /outside the working tree\): \.\.\/outside/)
  assert.equal(fixture.read('inside'), 'x\n')
  assert.match((await fixture.run(['/diff', 'al'])).stderr, /Invalid argument "al"/)
})

test('/diff exits with 2 only if a masked secret makes the patch inexact', async (t) => {
  const fixture = await createFixture(t, runPromptAsCommand)
  const secret = fixture.env.CHAT_API_KEY
  const runGit = commitFiles(fixture, { text: `key = ${secret}\n${numberLines(20)}`, other: '[redacted NAME]\n' })
  await runTurn(fixture, 'echo end >> text; echo end >> other')
  const expectedTree = hashWorkingTree(runGit)
  assert.equal(await applyToCleanCheckout(fixture, runGit), '')
  assert.equal(hashWorkingTree(runGit), expectedTree)

  await runTurn(fixture, '{ echo start; cat text; } > copy; mv copy text')
  const { code, stdout, stderr } = await fixture.run(['/diff', 'all'])
  assert.equal(code, 2)
  assert.match(stderr, /The patch does not reproduce text: a secret is masked/)
  assert.match(stdout, /^\+start\n key = \[redacted \w+\]$/m)
  assert.ok(!stdout.includes(secret))
})
