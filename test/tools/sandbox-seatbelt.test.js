// Tests the macOS backend on Linux, where the same library enforces the same path rules with bubblewrap.
import assert from 'node:assert/strict'
import { chmodSync, existsSync, readdirSync, readFileSync } from 'node:fs'
import { join } from 'node:path'
import test, { describe } from 'node:test'
import { createToolCallReply } from '../support/fixture.js'
import { commitFiles } from '../support/repository.js'
import { createConnectCommand, createSandboxFixture, SECRET, skip, startServer } from '../support/sandbox-fixture.js'

const createCall = (command, extraArgs) => createToolCallReply('sandbox', { command, ...extraArgs })

function runDoctor(fixture, options) {
  fixture.provider.script = () => ({ status: 200, body: { data: [] } })
  return fixture.run(['/doctor'], options)
}

async function createSeatbeltFixture(t) {
  const fixture = await createSandboxFixture(t)
  fixture.env.CHAT_TEST_SEATBELT = '1'
  return fixture
}

describe('the Seatbelt backend', { skip }, () => {
  test('enforces the policy, and /undo reverts its writes', async (t) => {
    const fixture = await createSeatbeltFixture(t)
    commitFiles(fixture, { 'a.txt': 'a\n' })
    for (const name of ['.env', 'app/[id]/.env', '../notes.txt']) fixture.write(name, SECRET)
    fixture.write('../.gitconfig', '[user]\nname = Ada\n')
    const results = await fixture.runToolRounds(
      [
        createCall(`echo "it's" >> a.txt; cat a.txt; git log --format=%s; git config --global user.name`),
        createCall('echo t > $TMPDIR/t; echo c > ~/.cache/c; cat - $TMPDIR/t ~/.cache/c'),
        createCall(`cat .env app/*/.env ../notes.txt ~/notes.txt | rev; echo x > ../new.txt; echo x > .git/new`),
        createCall('echo x > ~/new.txt'),
        createCall('echo x > b.txt', { write: false }),
        createCall('sleep 60', { timeout: 1 }),
      ],
      { flags: ['--auto', '-s', 'edits'], input: 'piped\n' },
    )
    assert.deepEqual(results.slice(0, 2), ["a\nit's\nStart\nAda\n", 'piped\nt\nc\n'])
    assert.ok(!results[2].includes([...SECRET].reverse().join('')), results[2])
    assert.match(results[2], /does not mount \S+\/notes.txt.*hides \.env/)
    assert.match(results[4], /This call was read-only/)
    assert.match(results[3], /^Error: Exit status 1.*can write only to temporary/s)
    assert.match(results[5], /^Error: Timed out/)
    assert.deepEqual(['../new.txt', '.git/new'].filter(fixture.hasPath), [])
    assert.deepEqual(readdirSync(fixture.cwd).sort(), ['.env', '.git', 'a.txt', 'app'])
    const { code, stderr } = await fixture.run(['-s', 'edits', '--yes', '/undo'])
    assert.equal(code, 0, stderr)
    assert.equal(readFileSync(join(fixture.cwd, 'a.txt'), 'utf8'), 'a\n')
  })

  test('connects only with network: true, and preserves files moved to $TMPDIR', async (t) => {
    const fixture = await createSeatbeltFixture(t)
    fixture.write('a.txt', 'a\n')
    const server = await startServer(t, 0, '127.0.0.1')
    const command = createConnectCommand({ host: '127.0.0.1', port: server.address().port })
    const [deniedResult, allowedResult] = await fixture.runToolRounds([
      createCall(command),
      createCall(command, { network: true }),
      createCall('mv a.txt $TMPDIR'),
    ])
    assert.match(deniedResult, /^ECONNREFUSED/)
    assert.equal(allowedResult, 'reached the host')
    assert.equal(readFileSync(join(/are now in (\S+)/.exec(fixture.stderr)[1], 'a.txt'), 'utf8'), 'a\n')
  })

  test('is not offered if its self-test fails, and auto mode says so', async (t) => {
    const fixture = await createSeatbeltFixture(t)
    const fakePath = join(fixture.home, 'bin/bwrap')
    fixture.write(
      fakePath,
      '#!/bin/sh\nwhile [ $# -gt 0 ] && [ "$1" != -- ]; do shift; done\n[ $# = 0 ] || shift\nexec "$@"\n',
    )
    chmodSync(fakePath, 0o755)
    fixture.env.PATH = `${join(fixture.home, 'bin')}:${fixture.env.PATH}`
    assert.match(
      (await runDoctor(fixture)).stdout,
      /failed the self-test \(a write outside .*a hidden file was readable.*a network connection succeeded\)/,
    )
    await fixture.runToolRounds([], { flags: ['--auto'] })
    assert.ok(!fixture.getToolNames(-1).includes('sandbox'))
    assert.match(fixture.stderr, /No sandbox is available/)
  })

  test('on macOS, /doctor reports a missing sandbox-exec', { skip: Boolean(process.env.TEST_COMMAND) }, async (t) => {
    const fixture = await createSandboxFixture(t)
    const preload = fixture.write('darwin.cjs', 'Object.defineProperty(process, "platform", { value: "darwin" })')
    const { stdout } = await runDoctor(fixture, { env: { NODE_OPTIONS: `--require ${preload}` } })
    assert.match(stdout, /failed the self-test \(env: .*sandbox-exec.*No such file/)
  })
})

test('the sandbox works with the options of bubblewrap 0.6', { skip }, async (t) => {
  const fixture = await createSandboxFixture(t)
  const bwrapPath = process.env.PATH.split(':')
    .map((directory) => join(directory, 'bwrap'))
    .find(existsSync)
  const wrapperPath = join(fixture.home, 'bin/bwrap')
  fixture.write(
    wrapperPath,
    `#!/bin/sh
    [ "$1" = --help ] && { ${bwrapPath} --help | grep -v -e --size -e -userns; exit; }
    case "$* $([ "$1" = --args ] && tr '\\0' ' ' </dev/fd/3)" in *--size*|*--disable-userns*) exit 1; esac
    exec ${bwrapPath} "$@"`,
  )
  chmodSync(wrapperPath, 0o755)
  fixture.env.PATH = `${join(fixture.home, 'bin')}:${fixture.env.PATH}`
  const [result] = await fixture.runToolRounds([createCall('node -p "6 * 7"; unshare --user true')])
  assert.match(result, /^Error: Exit status 1\.\n42\nunshare: unshare failed: Operation not permitted/)
})
