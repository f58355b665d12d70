import assert from 'node:assert/strict'
import { execFileSync } from 'node:child_process'
import { createHash, generateKeyPairSync } from 'node:crypto'
import { existsSync, readdirSync, readFileSync } from 'node:fs'
import { createServer } from 'node:http'
import { join } from 'node:path'
import test from 'node:test'
import {
  assertNoKeyFragment,
  createEditCall,
  createGrepCall,
  createReadCall,
  createWriteCall,
  runToolRounds,
  scriptToolRounds,
} from '../support/file-calls.js'
import { createFixture } from '../support/fixture.js'

const generateValue = (seed, length = 24) =>
  createHash('sha512').update(seed).digest('base64').replace(/\W/g, '').slice(0, length)
const createBashCall = (command) => ({ name: 'bash', args: { command } })

const GITHUB_TOKEN = `ghp_${generateValue('token', 36)}`
const PRIVATE_KEY = generateKeyPairSync('rsa', { modulusLength: 2048 }).privateKey.export({
  type: 'pkcs8',
  format: 'pem',
})
const KEY_LINES = PRIVATE_KEY.trim().split('\n').slice(1, -1)
const SOURCE = `token = "${GITHUB_TOKEN}"\nkey = """\n${PRIVATE_KEY}"""\nprint(1)\n`

function runGit(fixture, args, directory = '.') {
  execFileSync('git', ['-c', 'user.name=Test', '-c', 'user.email=test@example.com', ...args], {
    cwd: join(fixture.cwd, directory),
    env: { PATH: process.env.PATH, HOME: fixture.home },
    stdio: 'pipe',
  })
}

function commitFiles(fixture, files, directory = '.') {
  for (const [name, text] of Object.entries(files)) fixture.write(join(directory, name), text)
  for (const args of [['init'], ['add', ...Object.keys(files)], ['commit', '-m', 'Change']])
    runGit(fixture, args, directory)
}

function assertNotSent(fixture, values) {
  const sentText = fixture.requests.map(({ raw }) => raw).join()
  assert.deepEqual(
    values.filter((value) => sentText.includes(value)),
    [],
  )
}

test('secrets in every version of a secret file and in the remote URL are masked by value', async (t) => {
  const fixture = await createFixture(t)
  const values = ['deleted', 'stashed', 'modified', 'nested', 'remote', 'later'].map((name) => `Zq7!${name}-41`)
  const [deleted, stashed, modified, nested, remote, later] = values
  commitFiles(fixture, { '.env': `DB_PASSWORD=${deleted}\nPORT=3000\nADMIN_PASSWORD=password\n`, 'a.key': PRIVATE_KEY })
  runGit(fixture, ['rm', '.env', 'a.key'])
  commitFiles(fixture, { 'config/secrets.yml': 'smtp:\n  password: sunshine\n' })
  fixture.write('config/secrets.yml', `password: "${stashed}"\n`)
  runGit(fixture, ['stash'])
  fixture.write('config/secrets.yml', `password: '${modified}'\r\n`)
  commitFiles(fixture, { '.netrc': `machine host login me password ${nested}\n` }, 'vendor/library')
  runGit(fixture, ['remote', 'add', 'origin', `https://me:${remote}@git.example.com/repository.git`])
  const commands = [
    'git log -p; git stash show -p; git diff; git -C vendor/library show; cat .git/config; echo sunshine',
    'git show HEAD~:.env | cut -d= -f2; git show HEAD~:a.key | sed -n 5p; git remote -v | cut -d: -f3',
  ]
  const [history] = await runToolRounds(fixture, [commands.map(createBashCall)])
  assert.match(history, /^\+DB_PASSWORD=\[redacted DB_PASSWORD__\w{8}\]\n\+PORT=3000\n\+ADMIN_PASSWORD=password$/m)
  assert.match(history, /^\+ {2}password: \[redacted password__\w{8}\]$.*^sunshine$/ms)

  // The second process uses the cached scan, and must add the new commit.
  commitFiles(fixture, { '.env.local': `SECRET=${later}\n` })
  runGit(fixture, ['reset', '--hard', 'HEAD~'])
  const [reflog] = await runToolRounds(fixture, [[createBashCall('git log -p --reflog')]])
  assert.match(reflog, /^\+SECRET=\[redacted/m)
  assertNotSent(fixture, [...values, ...KEY_LINES])
})

test('the values of an untracked secret file are masked in other files, unless a rule allows reading it', async (t) => {
  const fixture = await createFixture(t)
  fixture.write('app/.env', 'API_TOKEN=Qq77rTy2uuIo09pa\n')
  fixture.write('debug.log', 'sent Qq77rTy2uuIo09pa\n')
  for (const [flags, expected] of [
    [[], /^sent \[redacted API_TOKEN__/],
    [['--allow', 'read(app/.env)'], /^sent Qq77/],
  ]) {
    scriptToolRounds(fixture, [[createReadCall('debug.log')]])
    await fixture.run([...flags, 'go'])
    assert.match(fixture.getToolResults()[0], expected)
  }
})

test('no page, search result, truncated output or spill file exposes a detected secret', async (t) => {
  const fixture = await createFixture(t)
  fixture.write('app.py', SOURCE)
  fixture.write('large', SOURCE.repeat(200))
  const results = await runToolRounds(fixture, [
    [
      createReadCall('app.py', { offset: 10, limit: 1, numbers: true }),
      createReadCall('app.py', { offset: -20, limit: 1 }),
      createGrepCall('.', 'app.py'),
      createBashCall('cat large'),
      createBashCall('head -n 9 app.py'),
      createBashCall('tail -n 9 app.py'),
    ],
  ])
  assert.match(results[0], /^10\t\[redacted PRIVATE_KEY__\w{8}\]$/m)
  const spillText = readFileSync(/All of it is in (\S+)\]/.exec(results[3])[1], 'utf8')
  assert.equal(spillText.match(/\[redacted/g).length, 200 * (KEY_LINES.length + 1))
  assertNotSent(fixture, KEY_LINES)
  assertNoKeyFragment(fixture, GITHUB_TOKEN)
})

test('grep returns the same result for a correct and an incorrect guess of a detected secret', async (t) => {
  const fixture = await createFixture(t)
  fixture.write('app.py', SOURCE)
  const guesses = [GITHUB_TOKEN.slice(0, 8), 'ghp_0000']
  const results = await runToolRounds(fixture, [guesses.map((guess) => createGrepCall(`GITHUB_TOKEN|${guess}`))])
  assert.equal(results[0], results[1])
})

test('a resumed conversation restores detected secrets with write and edit, and rejects other uses', async (t) => {
  const fixture = await createFixture(t)
  fixture.write('app.py', SOURCE)
  const [maskedText] = await runToolRounds(fixture, [[createReadCall('app.py')]])
  const [placeholder] = /\[redacted \w+\]/.exec(maskedText)
  const results = await runToolRounds(
    fixture,
    [
      [createWriteCall('app.py', maskedText.replace('print(1)', 'print(2)'))],
      [createEditCall('app.py', `token = "${placeholder}"`, `TOKEN = '${placeholder}'`)],
      [createEditCall('app.py', `'${GITHUB_TOKEN}'`, `"${GITHUB_TOKEN}"`)],
      [
        createBashCall(`cat > app.py <<'EOF'\n${maskedText}EOF`),
        createBashCall(`sed -i 's/^TOKEN.*/TOKEN = ${placeholder.replace(/[[\]]/g, '\\$&')}/' app.py`),
        createWriteCall('copy.py', maskedText),
      ],
    ],
    ['-c'],
  )
  assert.equal(fixture.read('app.py'), SOURCE.replace('print(1)', 'print(2)').replace('token', 'TOKEN'))
  for (const result of results.slice(-3)) assert.match(result, /^Error: The call was not run/)
  assert.ok(!existsSync(join(fixture.cwd, 'copy.py')))

  fixture.provider.script = () => `\`\`\`\n${maskedText}\`\`\``
  const { code, stdout } = await fixture.run(['-c', '--code', 'print it'])
  assert.deepEqual([code !== 0, stdout], [true, ''])
})

test('a placeholder is not written after its secret is no longer configured, but similar text is', async (t) => {
  const fixture = await createFixture(t)
  fixture.configure('.env', 'SERVICE_TOKEN=q8Zr2LmX0pTn\n')
  fixture.write('settings', 'a = q8Zr2LmX0pTn\n')
  const [maskedText] = await runToolRounds(fixture, [[createReadCall('settings')]])
  fixture.configure('.env', '')
  const calls = [
    createWriteCall('settings', `${maskedText}b = 1\n`),
    createBashCall(`echo '${maskedText}' > settings`),
    createWriteCall('report', '[redacted EMAIL]'),
  ]
  await runToolRounds(fixture, [calls], ['-c'])
  assert.deepEqual([fixture.read('settings'), fixture.read('report')], ['a = q8Zr2LmX0pTn\n', '[redacted EMAIL]'])
})

test('a page attached with -f does not expose the credentials of its URL, and starts no scan', async (t) => {
  const server = createServer((request, response) => {
    response.setHeader('content-type', 'text/html')
    response.end(`<p>Report <a href="${request.url.replaceAll('&', '&amp;')}&amp;page=2">next</a></p>`)
  }).listen(0, '127.0.0.1')
  t.after(() => server.close())
  await new Promise((resolve) => server.once('listening', resolve))
  const fixture = await createFixture(t)
  commitFiles(fixture, { '.env': 'TOKEN=q8Zr2LmX0pTn\n' })
  const token = generateValue('query')
  await fixture.run(['-f', `http://127.0.0.1:${server.address().port}/?token=${token}%2B&sig=k3y9z`, 'summarize'])
  assert.match(fixture.requests[0].raw, /page=2/)
  assertNotSent(fixture, [token, 'k3y9z'])
  assert.ok(!readdirSync(join(fixture.home, '.cache/chat')).some((name) => name.startsWith('secret-blobs')))
})
