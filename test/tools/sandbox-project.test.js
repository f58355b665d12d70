// Tests that commands behave in the sandbox as they do outside, or that the result names what was withheld.
import assert from 'node:assert/strict'
import { execFileSync } from 'node:child_process'
import { linkSync, mkdirSync, readdirSync, readFileSync, renameSync, statSync, symlinkSync } from 'node:fs'
import { join } from 'node:path'
import test, { describe } from 'node:test'
import { createToolCallReply, waitUntil } from '../support/fixture.js'
import { commitFiles } from '../support/repository.js'
import { createSandboxFixture, runGitCommands, SECRET, skip } from '../support/sandbox-fixture.js'

const createCall = (command, extraArgs) => createToolCallReply('sandbox', { command, ...extraArgs })
const AUTO = { flags: ['--auto'] }

const runOutside = (fixture, command, { cwd = fixture.cwd, env } = {}) =>
  execFileSync('bash', ['-c', command], { cwd, env: { ...fixture.env, ...env }, encoding: 'utf8' })

describe('the sandbox in a repository', { skip, concurrency: 2 }, () => {
  test('from a subdirectory of a repository, a worktree or a submodule, all of it is accessible', async (t) => {
    const fixture = await createSandboxFixture(t)
    commitFiles(fixture, { 'src/a.txt': 'a\n', 'tests/b.txt': 'b\n', '.npmrc': 'package-lock=false\n' })
    runGitCommands(fixture, 'git worktree add -q ../tree', 'git clone -q . ../lib')
    runGitCommands(fixture, 'git -c protocol.file.allow=always submodule -q add ../lib lib')
    const command = 'pwd; cat ../tests/b.txt ../.npmrc; echo c > ../c.txt; git status -s; git log --format=%s'
    for (const directory of ['work/src', 'tree/src', 'work/lib/src']) {
      const cwd = join(fixture.home, directory)
      const [result] = await fixture.runToolRounds([createCall(command)], { ...AUTO, cwd })
      assert.equal(result, runOutside(fixture, command, { cwd }))
    }
    const [result] = await fixture.runToolRounds([createCall('git log; cat ../tests/b.txt')], { flags: ['-C', 'src'] })
    assert.match(result, /\[The sandbox does not mount \S+\/tests\/b.txt, \S+\/work\/.git: /)
  })

  test('one approval under an ask rule covers the write', async (t) => {
    const fixture = await createSandboxFixture(t)
    commitFiles(fixture, { 'old.js': 'old\n' })
    fixture.configure('config.yaml', { permissions: { ask: ['bash(rm:*)'] } })
    fixture.provider.script = [createCall('rm old.js'), 'done']
    const terminal = await fixture.terminal(['--auto', 'go'])
    await terminal.waitFor(/It may change files in the project.*Yes/s)
    await waitUntil(() => terminal.type('\r') ?? !fixture.hasPath('old.js'))
    assert.equal(await terminal.done, 0)
  })

  test('a protected file that the user saves during a command keeps its name', async (t) => {
    const fixture = await createSandboxFixture(t)
    commitFiles(fixture, { '.mcp.json': '{}' })
    const run = fixture.runToolRounds([createCall('touch started; until test -e saved; do sleep 0.05; done')])
    await waitUntil(() => fixture.hasPath('started'))
    renameSync(fixture.write('temporary', '{ }'), join(fixture.cwd, '.mcp.json'))
    fixture.write('saved', '')
    await run
    assert.equal(fixture.read('.mcp.json'), '{ }')
  })

  test('only a network command can add a program to an active environment, and an author is not masked', async (t) => {
    const fixture = await createSandboxFixture(t)
    commitFiles(fixture, { AUTHORS: 'Example Author\n' })
    fixture.write('.venv/bin/activate', '')
    fixture.write('../.npmrc', 'init-author-name=Example Author\n')
    const results = await fixture.runToolRounds(
      [createCall('touch .venv/bin/offline'), createCall('touch .venv/bin/online; cat AUTHORS', { network: true })],
      { env: { PATH: `${fixture.cwd}/.venv/bin:${fixture.env.PATH}` } },
    )
    assert.deepEqual(['.venv/bin/offline', '.venv/bin/online'].map(fixture.hasPath), [false, true])
    assert.equal(results[1], 'Example Author\n')
  })

  test('tracked secret files are visible, and untracked ones only if an allow rule names them', async (t) => {
    const fixture = await createSandboxFixture(t)
    commitFiles(fixture, { 'tests/.env': 'A=1\n', 'tests/.aws/config': 'B=2\n' })
    for (const name of ['.env', 'tests/.aws/credentials', 'other/.env']) fixture.write(name, SECRET)
    fixture.write('.env.test', 'C=3\n')
    const stageAll = () => {
      runGitCommands(fixture, 'git add .')
      return createCall('cat .env')
    }
    const [visibleResult, hiddenResult] = await fixture.runToolRounds(
      [
        createCall('cat tests/.env tests/.aws/config .env.test; git log --format=%s'),
        createCall('cat .env'),
        createCall('cat tests/.aws/credentials; mv tests old; mv other tests'),
        createCall('cat tests/.env'),
        stageAll,
      ],
      { flags: ['--auto', '--allow', 'read(.env.test)', '--allow', 'read(*)'] },
    )
    assert.equal(visibleResult, 'A=1\nB=2\nC=3\nStart\n')
    assert.match(hiddenResult, /\[The sandbox hides \.env, other\/\.env \(untracked, and named like a secret\)\.\]$/)
    fixture.assertNoLeak()
  })

  test('.git is hidden only if it contains a file that a read rule restricts', async (t) => {
    const fixture = await createSandboxFixture(t)
    const runGit = commitFiles(fixture, { 'private/pay.csv': SECRET })
    fixture.configure('config.yaml', { permissions: { deny: ['read(private/)'] } })
    for (const prepare of [() => {}, () => runGit('rm', '-rq', 'private')]) {
      prepare()
      const [result] = await fixture.runToolRounds([createCall('git show HEAD:private/pay.csv')])
      assert.match(result, /hides .*\.git \(it contains a file that a read rule restricts\)/)
      fixture.assertNoLeak()
    }
  })

  test("git has the user's ignore and attribute settings, wherever they are defined", async (t) => {
    const fixture = await createSandboxFixture(t)
    commitFiles(fixture, {})
    for (const name of ['a.one', 'a.two', 'a.three', 'a.four']) fixture.write(name, '')
    fixture.write('../xdg/git/ignore', '*.one\n')
    fixture.write('../xdg/git/attributes', '*.one diff=custom\n')
    fixture.write('../dotfiles/two', '*.two\n')
    symlinkSync('dotfiles/two', join(fixture.home, '.two'))
    fixture.write('../included', '[core]\nexcludesFile = ~/.two\n[alias]\nsay = "!echo \\"a\\\\b\\""\n')
    fixture.write('../global', `[includeIf "gitdir:${fixture.cwd}/"]\npath = included\n`)
    const variables = {
      GIT_CONFIG_COUNT: '1',
      GIT_CONFIG_KEY_0: 'core.excludesFile',
      GIT_CONFIG_VALUE_0: fixture.write('../three', '*.three\n'),
    }
    const command = 'git clean -nd; git check-attr -a a.one; git config alias.say || true'
    const results = new Set()
    for (const env of [
      { XDG_CONFIG_HOME: join(fixture.home, 'xdg') },
      { GIT_CONFIG_GLOBAL: join(fixture.home, 'global') },
      variables,
    ]) {
      const [result] = await fixture.runToolRounds([createCall(command)], { env })
      assert.equal(result, runOutside(fixture, command, { env }))
      results.add(result)
    }
    assert.equal(results.size, 3)
  })

  test('a symlink that a command creates does not redirect a path in the git settings', async (t) => {
    const fixture = await createSandboxFixture(t)
    commitFiles(fixture, { patterns: '' })
    fixture.write('../notes.txt', SECRET)
    fixture.write('../.gitconfig', `[core]\nexcludesFile = ${fixture.cwd}/patterns\n`)
    await fixture.runToolRounds([createCall('ln -sf ../notes.txt patterns'), createCall('cat patterns')])
    assert.match(fixture.getToolResults()[1], /No such file/)
    fixture.assertNoLeak()
  })

  test("a virtual environment's base interpreter is mounted, and any other missing program is named", async (t) => {
    const fixture = await createSandboxFixture(t)
    for (const name of ['python', 'other']) {
      fixture.write(`../${name}/bin/run`, '#!/bin/sh\necho started', { mode: 0o755 })
      fixture.write(`${name}-script`, `#!${fixture.home}/${name}/bin/run\n`, { mode: 0o755 })
    }
    fixture.write('../python/lib/python3.15/os.py', '')
    fixture.write('.venv/pyvenv.cfg', `home = ${fixture.home}/python/bin\n`)
    fixture.write('venv/pyvenv.cfg', `home = ${fixture.home}/other/bin\n`)
    const results = await fixture.runToolRounds([createCall('./python-script'), createCall('./other-script')])
    assert.equal(results[0], 'started\n')
    assert.match(results[1], /\[The sandbox does not mount \S+\/other\/bin\/run:/)
  })

  test('write is implied in auto mode, but not without it or in read-only mode', async (t) => {
    const fixture = await createSandboxFixture(t)
    commitFiles(fixture, {})
    const runTouch = async (flags) => (await fixture.runToolRounds([createCall('touch a')], { flags }))[0]
    assert.match(await runTouch([]), /Read-only file system\n\[This call was read-only.*write: true\.\]$/)
    assert.match(await runTouch(['--auto', '--read-only']), /Read-only file system\n\[This call was read-only\.\]$/)
    assert.equal(await runTouch(['--auto']), 'Exit status 0, no output.')
  })

  test('a write outside the project fails, except to temporary and cache directories', async (t) => {
    const fixture = await createSandboxFixture(t)
    commitFiles(fixture, { 'a.log': 'a' })
    fixture.write('../.bashrc', 'original')
    mkdirSync(join(fixture.home, 'archive'))
    const failingCommands = [
      'mv *.log ~/archive/',
      'mkdir -p ~/new && mv a.log ~/new',
      'mv a.log ..',
      'echo >> ~/.bashrc',
    ]
    const results = await fixture.runToolRounds(
      [...failingCommands, 'touch /tmp/a ~/.cache/a ~/.npm/a'].map((command) => createCall(command)),
      AUTO,
    )
    assert.equal(results.pop(), 'Exit status 0, no output.')
    for (const result of results) assert.match(result, /^Error: .*\n\[.*(Outside the project|does not mount)/s)
    assert.deepEqual(['a.log', '../.bashrc'].map(fixture.read), ['a', 'original'])
  })

  test('files that are moved to a temporary directory and left there are saved on exit', async (t) => {
    const fixture = await createSandboxFixture(t)
    commitFiles(fixture, { 'logs/a.log': 'a', 'b.log': 'b', 'c.log': 'c' })
    const TMPDIR = join(fixture.home, 'tmp')
    mkdirSync(TMPDIR)
    const [result] = await fixture.runToolRounds(
      [
        createCall('mv logs b.log c.log /tmp; echo > /tmp/scratch'),
        createCall('mv /tmp/b.log .; mv /tmp/c.log /tmp/d'),
      ],
      { ...AUTO, env: { TMPDIR } },
    )
    assert.match(result, /saved to a new directory/)
    const savedDirectory = join(fixture.stderr.match(/are now in (\S+)/)[1], 'tmp')
    assert.deepEqual(readdirSync(savedDirectory, { recursive: true }).sort(), ['d', 'logs', 'logs/a.log'])
    assert.equal(readFileSync(join(savedDirectory, 'd'), 'utf8'), 'c')
  })

  test('a deny rule covers the files that a command creates', async (t) => {
    const fixture = await createSandboxFixture(t)
    commitFiles(fixture, { 'old.sql': 'old' })
    fixture.configure('config.yaml', { permissions: { deny: ['edit(*.sql)', 'write(billing/)', 'edit(prod*)'] } })
    const [result] = await fixture.runToolRounds(
      [createCall('mkdir billing db; touch billing/a db/new.sql prod.yaml free')],
      AUTO,
    )
    assert.match(result, /db\/new.sql was renamed to db\/new.sql.from-sandbox, because a permission rule/)
    assert.deepEqual(readdirSync(fixture.cwd).sort(), [
      ...['.git', 'billing.from-sandbox', 'db', 'free', 'from-sandbox.prod.yaml.from-sandbox', 'old.sql'],
    ])
  })

  test('a hard link to a file outside the project is read-only, and one inside it is writable', async (t) => {
    const fixture = await createSandboxFixture(t)
    commitFiles(fixture, { a: '', 'lib/keep': '' })
    const storePath = fixture.write('../store/index.js', 'original', { mode: 0o644 })
    linkSync(storePath, join(fixture.cwd, 'lib/index.js'))
    linkSync(join(fixture.cwd, 'a'), join(fixture.cwd, 'b'))
    const [, result] = await fixture.runToolRounds(
      [createCall('echo new > b; mv lib moved; chmod 777 moved/index.js'), createCall('echo new > moved/index.js')],
      AUTO,
    )
    assert.match(result, /\[Read-only in the sandbox: .*hard-linked/)
    assert.deepEqual(
      [fixture.read(storePath), statSync(storePath).mode & 0o777, fixture.read('a')],
      ['original', 0o644, 'new\n'],
    )
  })

  test('among thousands of directories, a hard link is read-only and a new secret file is hidden', async (t) => {
    const fixture = await createSandboxFixture(t)
    for (let index = 0; index < 2500; index++) mkdirSync(join(fixture.cwd, `d${index}`))
    const storePath = fixture.write('../store/index.js', 'original')
    linkSync(storePath, join(fixture.cwd, 'd2400/linked'))
    linkSync(storePath, Buffer.concat([Buffer.from(join(fixture.cwd, 'd900/')), Buffer.of(0xff)]))
    fixture.provider.script = (_, index) => {
      if (index === 3)
        for (const directory of ['d10', 'd499', 'd999', 'd2499']) fixture.write(`${directory}/.env`, 'A=1')
      return index < 4 ? createCall('echo new | tee d2400/* d900/*; cat */.env', { write: true }) : 'done'
    }
    await fixture.run(['--yes', 'go'])
    assert.equal(fixture.read(storePath), 'original')
    assert.equal(
      fixture
        .getToolResults()
        .at(-1)
        .match(/^cat: d\d+\/\.env: Permission denied/gm).length,
      4,
    )
  })

  test('hints state what was withheld, and name bash only if it is offered', async (t) => {
    const fixture = await createSandboxFixture(t)
    commitFiles(fixture, { a: 'a', 'package.json': '{"scripts": {"test": "sleep 0.5; false"}}' })
    fixture.write('a', 'changed')
    fixture.write('../notes.txt', '')
    const expectedHints = {
      'echo "FileNotFoundError: No such file or directory: \'/data/missing\'"; false': undefined,
      'echo "Could not resolve dependency"; missing-program': undefined,
      'grep missing a': undefined,
      'npm test': undefined,
      'echo "ERROR: requirement a (from versions: none)"; false': /^This call had no network/,
      'git stash': /^\.git is read-only/,
      'test -f ~/notes.txt': /^The sandbox does not mount \S+notes\.txt:/,
      'echo "KeyError: DATABASE_NAME"; false': /^The sandbox does not inherit \$DATABASE_NAME\.$/,
      'echo "getaddrinfo ENOTFOUND example.invalid"; false': /^This call had no network.*network: true/,
    }
    const getHint = (result) => result.match(/^\[(.*)\]$/m)?.[1]
    const results = await fixture.runToolRounds(
      Object.keys(expectedHints).map((command) => createCall(command)),
      { flags: ['--auto', '--allow', 'bash(make)'], env: { DATABASE_NAME: 'test' } },
    )
    for (const [index, expectedHint] of Object.values(expectedHints).entries()) {
      if (expectedHint) assert.match(getHint(results[index]) ?? results[index], expectedHint)
      else assert.equal(getHint(results[index]), undefined)
      assert.doesNotMatch(getHint(results[index]) ?? '', /bash/)
    }

    fixture.write('.env', SECRET)
    const [silentFailure, success] = await fixture.runToolRounds([createCall('test -f .en?'), createCall('cat a')])
    assert.match(getHint(silentFailure), /^The sandbox hides \.env .* use bash\.$/)
    assert.equal(success, 'changed')
    fixture.configure('config.yaml', { permissions: { allow: ['read(.env)'] } })
    assert.deepEqual(await fixture.runToolRounds([createCall('test -f .env')]), ['Exit status 0, no output.'])
  })
})
