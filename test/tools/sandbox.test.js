// Tests the sandbox tool with real bubblewrap. Every file, process and server that a command accesses is a fixture.

import assert from 'node:assert/strict'
import { execFileSync, spawn } from 'node:child_process'
import { mkdirSync, readdirSync, readFileSync, renameSync, rmSync, symlinkSync, writeFileSync } from 'node:fs'
import { dirname, join } from 'node:path'
import test, { describe } from 'node:test'
import { buildSeccompProgram } from '../../tools/sandbox/seccomp.ts'
import { createFixture, createToolCallReply, isRunning, waitUntil } from '../support/fixture.js'
import { commitFiles } from '../support/repository.js'
import {
  commitAll,
  createConnectCommand,
  createSandboxCall,
  createSandboxFixture,
  createSandboxWriteCall,
  installPackage,
  runGitCommands,
  SECRET,
  skip,
  startServer,
  users,
} from '../support/sandbox-fixture.js'

/** Returns the PIDs of the host processes whose arguments include `argument`. */
const findPidsByArgument = (argument) =>
  readdirSync('/proc').filter((pid) => {
    try {
      return readFileSync(`/proc/${pid}/cmdline`, 'utf8').split('\0').includes(argument)
    } catch {
      return false
    }
  })

for (const user of users) {
  describe(`as ${user}`, { skip, concurrency: 2 }, () => {
    test('without a terminal, reads need no approval, and a write is a non-fatal error', async (t) => {
      const fixture = await createSandboxFixture(t, user)
      fixture.write('a.txt', 'one\n')
      const steps = [
        createSandboxCall('cat a.txt; pwd; echo e > /dev/stderr; exit 3'),
        createSandboxCall('touch b'),
        createSandboxWriteCall('touch b'),
        createSandboxCall('cat'),
      ]
      const [readResult, readOnlyResult, rejectedResult, emptyStdinResult] = await fixture.runToolRounds(steps, {
        flags: [],
      })
      assert.equal(readResult, `Error: Exit status 3.\none\n${fixture.cwd}\ne`)
      assert.match(readOnlyResult, /Read-only file system\n\[.*write: true\.\]$/)
      assert.match(rejectedResult, /^Error: /)
      assert.equal(emptyStdinResult, 'Exit status 0, no output.')
      assert.deepEqual(readdirSync(fixture.cwd), ['a.txt'])
      assert.deepEqual(readdirSync(join(fixture.state, 'blobs')), [])
    })

    test('paths restricted by an edit or write rule, and .mcp.json, remain read-only in auto mode', async (t) => {
      const fixture = await createSandboxFixture(t, user)
      const restrictedPaths = ['billing/deep/a', 'src/locked', '.mcp.json']
      commitFiles(fixture, Object.fromEntries([...restrictedPaths, 'src/free'].map((name) => [name, '{}'])))
      fixture.configure('config.yaml', { permissions: { ask: ['edit(billing/*)'], deny: ['write(src/locked)'] } })
      const command = `for f in ${restrictedPaths.join(' ')} billing/new src/free; do echo x > $f; done; mv src moved`
      await fixture.runToolRounds([createSandboxWriteCall(command)], { flags: ['--auto'] })
      assert.deepEqual([...restrictedPaths, 'src/free'].map(fixture.read), ['{}', '{}', '{}', 'x\n'])
      assert.ok(!fixture.hasPath('billing/new'))
      fixture.configure('config.yaml', { permissions: { ask: ['edit'] } })
      assert.match(
        (await fixture.runToolRounds([createSandboxWriteCall('touch b')], { flags: ['--auto'] }))[0],
        /needs approval/,
      )
    })

    test('write access is limited to the workspace', async (t) => {
      const fixture = await createSandboxFixture(t, user)
      const outsidePath = fixture.write('../outside.txt', SECRET)
      symlinkSync(outsidePath, join(fixture.cwd, 'link'))
      const [, readResult, tempFileResult, mounts] = await fixture.runToolRounds([
        createSandboxWriteCall('echo new > new; echo x > link; echo kept > /tmp/note; echo x > ~/planted'),
        createSandboxCall(`cat ${outsidePath}`),
        createSandboxCall('cat /tmp/note'),
        createSandboxWriteCall('cat /proc/self/mounts'),
      ])
      assert.equal(fixture.read('new'), 'new\n')
      assert.equal(fixture.read(outsidePath), SECRET)
      assert.ok(!fixture.hasPath('../planted'))
      assert.match(readResult, /No such file.*\n\[The sandbox does not mount \S+outside.txt.*bash/)
      assert.equal(tempFileResult, 'kept\n')
      const writableMounts = mounts.match(/(?<=^\S+ )\S+(?= \S+ rw)/gm)
      const devices =
        user === 'root' ? [] : writableMounts.filter((path) => /^\/dev\/(null|zero|full|u?random|tty)$/.test(path))
      const expected = ['/dev/pts', '/dev/shm', '/tmp', '/var/tmp', fixture.cwd, ...devices]
      const cacheMounts = writableMounts.filter((path) => !expected.includes(path))
      assert.deepEqual(writableMounts.sort(), [...expected, ...cacheMounts].sort())
      for (const path of cacheMounts)
        assert.ok(mounts.includes(`tmpfs ${path} tmpfs rw`) && path.startsWith(`${fixture.home}/`), path)
    })

    test('a command has no privileges and cannot access host servers, sockets, FIFOs or processes', async (t) => {
      const fixture = await createSandboxFixture(t, user)
      const { port } = (await startServer(t, 0, '127.0.0.1')).address()
      const abstractSocket = `\0${fixture.home}`
      const sockets = [join(fixture.home, 'outside.sock'), join(fixture.cwd, 'inside.sock'), abstractSocket]
      for (const path of sockets) await startServer(t, path)
      execFileSync('mkfifo', [join(fixture.cwd, 'fifo')])
      const hostProcess = spawn('sleep', ['600.5'])
      t.after(() => hostProcess.kill())
      const [networkResult, status, processResult, fifoResult, unshareResult] = await fixture.runToolRounds([
        createSandboxWriteCall([{ port, host: '127.0.0.1' }, ...sockets].map(createConnectCommand).join('; ')),
        createSandboxCall('grep -E "^(CapEff|CapBnd|NoNewPrivs|Seccomp):" /proc/self/status'),
        createSandboxCall('cat /proc/[0-9]*/cmdline | grep -c "600[.]5"'),
        createSandboxWriteCall('echo x > fifo', { timeout: 5 }),
        createSandboxCall('unshare --user true'),
      ])
      assert.match(networkResult, /^(E[A-Z]+\n){4}\[.*no network.*network: true/)
      assert.match(status, /^CapEff:\t0+\nCapBnd:\t0+\nNoNewPrivs:\t1\nSeccomp:\t2\n$/)
      assert.match(processResult, /\n0$/)
      assert.match(fifoResult, /Permission denied/)
      assert.match(unshareResult, /^Error: /)
    })

    test('only Unix, IP and netlink sockets can be created', async (t) => {
      const fixture = await createSandboxFixture(t, user)
      const [creationResult] = await fixture.runToolRounds([
        createSandboxCall(`perl -e 'print socket(S, $_, $_ == 16 ? 3 : 1, 0) ? "ok " : $! + 0 for 1, 2, 16, 40'`),
      ])
      assert.equal(creationResult, 'ok ok ok 97')
    })

    test('environment variables and git credentials are not exposed', async (t) => {
      const fixture = await createSandboxFixture(t, user)
      fixture.write('../.gitconfig', `[user]\n name = Ann\n[github]\n token = ${SECRET}\n`)
      fixture.write('../.git-credentials', SECRET)
      commitAll(fixture)
      runGitCommands(fixture, `git remote add origin https://me:${SECRET}@example.invalid/a`)
      fixture.write('.git/credentials', SECRET)
      fixture.configure('config.yaml', { sandbox: { variables: ['WANTED'] } })
      const env = { ODD_NAME: SECRET, PYTHONINDEX: `https://me:${SECRET}@example.invalid`, WANTED: 'yes' }
      const addAuthHeader = () => {
        fixture.write('.git/config', `[http]\n\textraHeader = Authorization: ${SECRET}\n`, { flag: 'a' })
        return createSandboxCall('git config -l')
      }
      const [envResult, config] = await fixture.runToolRounds(
        [
          createSandboxCall('env; cat /proc/1/environ'),
          createSandboxCall('git config -l; cat ~/.git-credentials .git/credentials .git/config'),
          addAuthHeader,
        ],
        { env },
      )
      fixture.assertNoLeak()
      assert.match(envResult, /^WANTED=yes$/m)
      assert.doesNotMatch(envResult, /CHAT_/)
      assert.match(config, /user.name=Ann.*url=https:\/\/example.invalid\/a/s)
    })

    test('secret files and files restricted by a rule are never exposed', async (t) => {
      const fixture = await createSandboxFixture(t, user)
      const names = ['.env', 'a/b/Server.PEM', '.ssh/config', 'private/x.txt', 'notes/pay.csv', 'real.txt', 'shut/.env']
      for (const name of names) fixture.write(name, SECRET)
      fixture.write('.env.example', 'template')
      symlinkSync('real.txt', join(fixture.cwd, '.env.local'))
      fixture.write('stored/a.txt', SECRET)
      symlinkSync('stored', join(fixture.cwd, 'linked'))
      symlinkSync('nowhere', join(fixture.cwd, '.env.test'))
      const nonUtf8Path = Buffer.concat([Buffer.from(`${fixture.cwd}/`), Buffer.of(0xff)])
      mkdirSync(nonUtf8Path)
      writeFileSync(Buffer.concat([nonUtf8Path, Buffer.from('/.env')]), SECRET)
      fixture.configure('config.yaml', {
        permissions: { deny: ['read(private/)', 'read(notes/*.csv)', 'read(linked/*)'] },
      })
      const catAllCommand = 'find . ! -type d -exec cat {} +'
      const [template, namedResult] = await fixture.runToolRounds([
        createSandboxCall('cat .env.example'),
        createSandboxCall('cat .env'),
        createSandboxCall(catAllCommand),
        createSandboxWriteCall(
          `ln .env copy; mv .env moved; mv notes open; mv private public; mv a c; chmod 0 shut; ${catAllCommand}`,
        ),
        createSandboxCall(catAllCommand),
        createSandboxWriteCall(`chmod 755 shut; ${catAllCommand}`),
        createToolCallReply('read', { path: 'open/pay.csv' }),
      ])
      fixture.assertNoLeak()
      assert.equal(template, 'template')
      assert.match(namedResult, /Permission denied\n\[The sandbox hides \.env.*bash/)
      assert.ok(fixture.hasPath('notes/pay.csv') && fixture.hasPath('c/b/Server.PEM') && !fixture.hasPath('nowhere'))
    })

    test('a secret created or replaced between commands is hidden, also from a background job', async (t) => {
      const fixture = await createSandboxFixture(t, user)
      fixture.write('.env', 'old')
      const saveSecret = (name) => {
        renameSync(fixture.write('draft', SECRET), join(fixture.cwd, name))
        return createSandboxCall(`sleep 0.1; cat ${name} /tmp/seen`)
      }
      const watcherCall = createSandboxCall(
        'while :; do cat .env deep/new.key >> /tmp/seen; sleep 0.01; done 2>/dev/null &',
      )
      mkdirSync(join(fixture.cwd, 'deep'))
      const [, replacedResult] = await fixture.runToolRounds([
        watcherCall,
        () => saveSecret('.env'),
        watcherCall,
        () => saveSecret('deep/new.key'),
      ])
      fixture.assertNoLeak()
      assert.match(replacedResult, /restarted.*background jobs were terminated/)
    })

    test('the repository is readable, but files that git or chat executes are read-only', async (t) => {
      const fixture = await createSandboxFixture(t, user)
      fixture.write('a.txt', 'one\n')
      fixture.write('.chat/tools/keep.txt', '')
      commitAll(fixture)
      runGitCommands(fixture, 'git init -q vendor/lib', 'git init -q --bare store')
      const protectedPaths = [
        '.git/commondir',
        '.git/hooks/pre-commit',
        '.chat/tools/x.ts',
        'vendor/lib/.git/x',
        'store/x',
      ]
      const [diff, commit] = await fixture.runToolRounds([
        createSandboxWriteCall('echo two >> a.txt; git status -s a.txt; git diff; git log --format=%s'),
        createSandboxWriteCall('git -c user.name=a -c user.email=a@b commit -am second'),
        createSandboxWriteCall(`mv .git moved; mv .chat moved; touch ${protectedPaths.join(' ')}`),
      ])
      assert.match(diff, /^ M a.txt\n.*\+two\nfirst\n$/s)
      assert.match(commit, /^Error: .*\[\.git is read-only.*bash/s)
      assert.deepEqual([...protectedPaths, 'moved'].filter(fixture.hasPath), [])
    })

    test('a repository or .chat that a command creates is quarantined, and no placeholder remains', async (t) => {
      const fixture = await createSandboxFixture(t, user)
      runGitCommands(fixture, 'git init -q old')
      const [renameResult, creationResult] = await fixture.runToolRounds([
        createSandboxWriteCall('mv old moved'),
        createSandboxWriteCall(
          'git init -q; git init -q sub; git init -q --bare bare; mkdir x; ln -s x .chat; chmod 555 sub',
        ),
      ])
      assert.equal(renameResult, 'Exit status 0, no output.')
      assert.match(creationResult, /was renamed to.*would execute its contents/)
      assert.match(fixture.stderr, /was renamed to/)
      assert.deepEqual(['.git', 'sub/.git', 'bare/HEAD', '.chat', '.git.from-sandbox/HEAD'].filter(fixture.hasPath), [])
      assert.ok(fixture.hasPath('moved/.git/HEAD') && fixture.hasPath('.git.from-sandbox/config'))
    })

    test("a worktree's git directory is mounted, and a .git file that points to another repository exposes nothing", async (t) => {
      const fixture = await createSandboxFixture(t, user)
      fixture.write('only-here.txt', SECRET)
      runGitCommands(fixture, 'git init -q', 'git commit -qm first --allow-empty', 'git worktree add -q ../tree')
      fixture.write('../tree/odd/.git', `gitdir: ${fixture.home}/other/.git\n`)
      runGitCommands(fixture, 'git init -q ../other')
      const steps = [
        createSandboxWriteCall(
          `git log --format=%s; touch ../work/.git/x; echo > .git; cat ../work/only-here.txt ../other/.git/HEAD`,
        ),
      ]
      const [result] = await fixture.runToolRounds(steps, { cwd: join(fixture.home, 'tree') })
      assert.match(result, /\nfirst\n.*Read-only.*\n.*Read-only.*\n.*No such file.*\n.*No such file/)
    })

    test('a submodule is accessible from its superproject and as the workspace', async (t) => {
      const fixture = await createSandboxFixture(t, user)
      runGitCommands(fixture, 'git init -q ../lib', 'git -C ../lib commit -qm inner --allow-empty', 'git init -q')
      runGitCommands(fixture, 'git -c protocol.file.allow=always submodule -q add ../lib lib')
      assert.deepEqual(await fixture.runToolRounds([createSandboxWriteCall('git -C lib log --format=%s')]), ['inner\n'])
      assert.deepEqual(
        await fixture.runToolRounds([createSandboxCall('git log --format=%s')], { cwd: join(fixture.cwd, 'lib') }),
        ['inner\n'],
      )
    })

    test("PATH directories, the chat installation and chat's directories are protected inside the workspace", async (t) => {
      const fixture = await createSandboxFixture(t, user)
      const launcher = installPackage(join(fixture.cwd, 'deps/chat'))
      fixture.write('tools/bin/hello', '#!/bin/sh\necho hello', { mode: 0o755 })
      symlinkSync('tools/bin', join(fixture.cwd, 'linked'))
      fixture.write('config/chat/.env', `NOTE=${SECRET}`)
      const env = {
        PATH: `${['tools/bin', 'missing', 'linked'].map((name) => join(fixture.cwd, name)).join(':')}:${fixture.env.PATH}`,
        ...Object.fromEntries(
          ['config', 'state', 'cache'].map((name) => [`XDG_${name.toUpperCase()}_HOME`, join(fixture.cwd, name)]),
        ),
      }
      const directories = ['tools/bin', 'deps/chat/dist', 'config/chat', 'state/chat', 'cache/chat']
      const [visibilityResult] = await fixture.runToolRounds(
        [
          createSandboxCall('hello; cat config/chat/.env; ls state/chat cache/chat'),
          createSandboxWriteCall(
            `for folder in ${directories.join(' ')}; do touch $folder/x; mv \${folder%%/*} moved; done`,
          ),
          createSandboxWriteCall('mkdir missing; rm linked; mkdir linked; touch missing/x linked/x'),
        ],
        { env, launcher },
      )
      fixture.assertNoLeak()
      assert.match(visibilityResult, /hello\n(.*Permission denied\n){3}/)
      assert.deepEqual(
        [...directories, 'missing', 'linked', 'moved'].filter((directory) => fixture.hasPath(`${directory}/x`)),
        [],
      )
      assert.ok(!fixture.hasPath('moved'))
    })

    test('--auto approves writes, unless the workspace is on PATH', async (t) => {
      const fixture = await createSandboxFixture(t, user)
      commitAll(fixture)
      await fixture.runToolRounds([createSandboxWriteCall('touch one')], { flags: ['--auto'] })
      await fixture.runToolRounds([createSandboxWriteCall('touch two')], {
        flags: ['--auto'],
        env: { PATH: `${fixture.env.PATH}:.` },
      })
      assert.deepEqual(['one', 'two'].filter(fixture.hasPath), ['one'])
    })

    test('configured directories are mounted read-only, with their secrets hidden', async (t) => {
      const fixture = await createSandboxFixture(t, user)
      fixture.write('../data/a.txt', 'shown\n')
      fixture.write('../data/sub/.env', SECRET)
      symlinkSync('data', join(fixture.home, 'alias'))
      fixture.configure('config.yaml', { sandbox: { folders: ['~/alias', '~/absent'] } })
      const [result] = await fixture.runToolRounds([
        createSandboxWriteCall('cat ~/alias/a.txt ~/alias/sub/.env; touch ~/alias/x'),
      ])
      assert.match(result, /\nshown\n.*Permission denied\n.*Read-only/)
    })

    test('programs on PATH run, and adjacent secrets are hidden', async (t) => {
      const fixture = await createSandboxFixture(t, user)
      fixture.write('../tool/bin/hello', '#!/bin/sh\ncat ~/tool/lib/greeting', { mode: 0o755 })
      fixture.write('../tool/lib/greeting', 'hello\n')
      const names = ['tool/bin/deep/.env', 'tool/notes.txt', 'tool/lib/deep/ruled.txt', '.cargo/credentials.toml']
      for (const name of names) fixture.write(`../${name}`, SECRET)
      fixture.write('../.cargo/bin/cargo', '')
      fixture.configure('config.yaml', { permissions: { deny: ['read(~/tool/lib/deep/*.txt)'] } })
      const env = { PATH: `${fixture.home}/tool/bin:${fixture.home}:${fixture.env.PATH}` }
      const [result] = await fixture.runToolRounds([createSandboxCall(`hello; cd; cat ${names.join(' ')}`)], { env })
      assert.match(result, /\nhello\n/)
      fixture.assertNoLeak()
    })

    test('a background job with a SIGCONT timer is terminated', async (t) => {
      const fixture = await createSandboxFixture(t, user)
      const timerCreateSyscall = { x64: 222, arm64: 107 }[process.arch]
      const timerCommand = `perl -e 'syscall ${timerCreateSyscall}, 0, $e = pack("Qiix48", 0, 18, 0), $id = "    "; open F, ">/tmp/set"; sleep 600'`
      const [result] = await fixture.runToolRounds([
        createSandboxWriteCall(`${timerCommand} & until [ -e /tmp/set ]; do sleep 0.01; done`),
      ])
      assert.match(result, /could not be paused, so all jobs were terminated/)
    })

    test('piped input of any size and spill files are readable in the sandbox', async (t) => {
      const fixture = await createSandboxFixture(t, user)
      const createNumberedLines = (count) =>
        Array.from({ length: count }, (_, index) => `${index + 1}\n`)
          .toSpliced(776, 1)
          .join('')
      const findGapCommand = "awk '$1 != NR { print NR; exit }'"
      const findSpillPath = (text) => text.match(/\/\S+[0-9a-f]{32}\.txt/)[0]
      let firstSpillPath
      const results = await fixture.runToolRounds(
        [
          createSandboxCall(findGapCommand),
          createSandboxCall(`${findGapCommand} /input`),
          () => {
            firstSpillPath = findSpillPath(JSON.stringify(fixture.requests[0].body.messages))
            return createSandboxCall(`${findGapCommand} ${firstSpillPath}; echo x >> ${firstSpillPath}`)
          },
          createSandboxCall('seq 100000'),
          () => createSandboxCall(`wc -l < ${findSpillPath(fixture.getToolResults()[3])}`),
        ],
        { flags: [], input: createNumberedLines(1_000_000) },
      )
      assert.deepEqual([results[0], results[1], results[4]], ['777\n', '777\n', '100000\n'])
      assert.match(results[2], /\n777\n.*Read-only/)
      for (const flags of [[], ['--no-save']]) {
        const [smallInputResult, otherSpillsResult] = await fixture.runToolRounds(
          [
            createSandboxCall(`${findGapCommand} /input`),
            createSandboxCall(`cat ${dirname(firstSpillPath)}/* | wc -l`),
          ],
          {
            flags,
            input: createNumberedLines(800),
          },
        )
        assert.equal(smallInputResult, '777\n')
        assert.doesNotMatch(otherSpillsResult, /\d{6}\n/)
      }
    })

    test('if the workspace is / or the home directory, only the input is mounted', async (t) => {
      const fixture = await createSandboxFixture(t, user)
      const file = fixture.write('../notes.txt', SECRET)
      for (const cwd of ['/', fixture.home]) {
        const [readResult, writeResult] = await fixture.runToolRounds(
          [createSandboxCall(`cat /input ${file}`), createSandboxWriteCall('true')],
          {
            cwd,
            input: 'piped\n',
          },
        )
        assert.match(readResult, /\npiped\n.*No such file.*\n\[.*only \/input/)
        assert.match(writeResult, /^Error: .*cannot write there/)
      }
    })

    test('a background server persists between commands, with its PID and log, until chat exits', async (t) => {
      const fixture = await createSandboxFixture(t, user)
      const serverSource = `net.createServer((s) => { console.log("visited"); s.end("hi") })`
      const server = `node -e '${serverSource}.listen(8000); ${serverSource}.listen("own.sock")' ${fixture.home} &`
      const [startResult, connectResult, log] = await fixture.runToolRounds([
        createSandboxWriteCall(`${server} until [ -S own.sock ]; do sleep 0.02; done`),
        createSandboxCall(`${createConnectCommand({ port: 8000 })}; ${createConnectCommand('own.sock')}`),
        () => createSandboxCall(`cat ${fixture.getToolResults()[0].match(/goes to (\S+)\]/)[1]}`),
        () =>
          createSandboxWriteCall(
            `grep -c createServer /proc/${fixture.getToolResults()[0].match(/pid (\d+)/)[1]}/cmdline`,
          ),
      ])
      assert.match(startResult, /Running in the background until chat ends: pid \d+\./)
      assert.deepEqual([connectResult, log, fixture.getToolResults()[3]], ['hihi', 'visited\nvisited\n', '1\n'])
      assert.match(fixture.stderr, /Terminated a background job \(pid \d+\) of: node/)
      await waitUntil(() => findPidsByArgument(fixture.home).length === 0)
    })

    test('background jobs are stopped between commands, so they cannot swap a symlink during read or write', async (t) => {
      const fixture = await createSandboxFixture(t, user)
      fixture.write('../outside/a.txt', SECRET)
      fixture.write('real/a.txt', 'inside')
      const swapCommand = `while :; do mv real held; ln -s ../outside real; rm real; mv held real; done`
      const states = []
      const recordProcessStates = () => {
        for (const pid of findPidsByArgument(fixture.home))
          states.push(readFileSync(`/proc/${pid}/stat`, 'utf8').match(/\) (\w)/)[1])
        return createSandboxCall('true')
      }
      await fixture.runToolRounds([
        createSandboxWriteCall(`setsid bash -c '${swapCommand}' ${fixture.home} >/dev/null 2>&1 & sleep 0.1`),
        recordProcessStates,
        recordProcessStates,
      ])
      assert.deepEqual([...new Set(states)], ['T'])
    })

    test('a symlink in a private directory does not redirect the mounts of the next sandbox', async (t) => {
      const fixture = await createSandboxFixture(t, user)
      fixture.write('../.cache/data/sub/a.txt', 'shown')
      fixture.configure('config.yaml', { sandbox: { folders: ['~/.cache/data/sub'] } })
      const triggerRestart = () => {
        fixture.write('.env', '')
        return createSandboxCall('cat ~/.cache/data/sub/a.txt')
      }
      const [, result] = await fixture.runToolRounds([
        createSandboxCall(`cd ~/.cache && mv data old && ln -s /oldroot${fixture.cwd} data`),
        triggerRestart,
      ])
      assert.equal(result, 'shown')
      assert.ok(!fixture.hasPath('sub'))
    })

    test('a timeout terminates all processes of the command, but not earlier jobs', async (t) => {
      const fixture = await createSandboxFixture(t, user)
      const [, timeoutResult, remainingProcesses] = await fixture.runToolRounds([
        createSandboxCall('sleep 601 &'),
        createSandboxCall(`echo started; setsid sleep 602 & (trap '' TERM; sleep 603) & sleep 604`, { timeout: 0.3 }),
        createSandboxCall(`cat /proc/[0-9]*/cmdline | grep -ao '60[0-9]'`),
      ])
      assert.match(timeoutResult, /^Error: Timed out after 0.3 s.*\nstarted/)
      assert.equal(remainingProcesses, '601\n')
    })

    test('temporary storage and the process count are limited', async (t) => {
      const fixture = await createSandboxFixture(t, user)
      fixture.configure('config.yaml', { sandbox: { tempMegabytes: 2, maxProcesses: 20 } })
      const fillCommand =
        'for folder in /tmp ~/.cache /dev/shm /var/tmp; do head -c 3M /dev/zero > $folder/x; rm $folder/x; done'
      const [diskFullResult, processLimitResult, nextResult] = await fixture.runToolRounds([
        createSandboxCall(fillCommand),
        createSandboxCall('for i in $(seq 60); do sleep 600 & done; wait'),
        createSandboxCall('echo fine'),
      ])
      assert.match(diskFullResult, /^(.*No space left on device\n){4}\[The sandbox has 2 MB/)
      assert.match(processLimitResult, /limit of 20 processes/)
      assert.equal(nextResult, 'fine\n')
    })

    for (const signal of ['SIGINT', 'SIGKILL']) {
      test(`no processes or files remain after ${signal}`, async (t) => {
        const fixture = await createSandboxFixture(t, user)
        const sleepCommand = `bash -c 'sleep 600; :' ${fixture.home}`
        const activeRun = fixture.startToolRounds([
          createSandboxCall(`${sleepCommand} &`),
          createSandboxWriteCall(`setsid ${sleepCommand} & touch ready; ${sleepCommand}`),
        ])
        await waitUntil(() => fixture.hasPath('ready'))
        const pids = findPidsByArgument(fixture.home).map(Number)
        assert.ok(pids.length > 0)
        activeRun.child.kill(signal)
        await activeRun.done
        await waitUntil(() => !pids.some(isRunning))
        await waitUntil(() => !readdirSync(join(fixture.state, 'blobs')).some((name) => name.startsWith('sandbox-')))
      })
    }
  })
}

test('the definition is small, and the rules for bash apply', { skip }, async (t) => {
  const fixture = await createFixture(t, [createSandboxCall('echo a | rm x'), 'done'])
  fixture.configure('config.yaml', { permissions: { deny: ['bash(rm *)'] } })
  await fixture.run(['--yes', 'go'])
  const definition = fixture.requests[0].body.tools.find((tool) => tool.function.name === 'sandbox')
  assert.ok(JSON.stringify(definition).length < 600, JSON.stringify(definition).length)
  assert.match(fixture.getToolResults()[0], /rule denies/)
})

test('a file descriptor that chat inherited is closed in the sandbox', { skip }, async (t) => {
  const fixture = await createFixture(t, [createSandboxCall('ls /proc/$$/fd; true'), 'done'])
  await fixture.shell('chat go 200> ../outside')
  assert.equal(fixture.getToolResults()[0], '0\n1\n2\n')
})

test('an invalid sandbox setting is reported', { skip }, async (t) => {
  const invalidSettings = [
    [{ folders: ['~'] }, /would expose the home directory/],
    [{ folders: ['data'] }, /must start with/],
  ]
  const fixture = await createFixture(t, ({ body }) =>
    body.messages.at(-1).role === 'tool' ? 'done' : createSandboxCall('true'),
  )
  for (const [section, message] of invalidSettings) {
    fixture.configure('config.yaml', { sandbox: section })
    await fixture.run(['go'])
    assert.match(fixture.getToolResults()[0], message)
  }
})

test('without a working bubblewrap the tool is disabled, and a cached probe is not repeated', { skip }, async (t) => {
  const fixture = await createFixture(t, ({ api }) => (api ? 'ok' : { status: 200, body: { data: [] } }))
  const binDirectory = join(fixture.home, 'bin')
  const getDoctorStatus = async (env) => (await fixture.run(['/doctor'], { env })).stdout.match(/^sandbox +(.*)/m)[1]
  const isToolEnabled = async (env) =>
    (await fixture.run(['go'], { env })) && fixture.getToolNames(-1).includes('sandbox')
  assert.equal(await isToolEnabled({ PATH: binDirectory }), false)
  assert.match(await getDoctorStatus({ PATH: binDirectory }), /not on PATH. Install bubblewrap/)
  const explicitToolRun = await fixture.run(['-t', 'sandbox', 'go'], { env: { PATH: binDirectory } })
  assert.match(explicitToolRun.stderr, /sandbox cannot run here.*chat \/doctor/)

  const env = { PATH: `${binDirectory}:${fixture.env.PATH}` }
  const startLogPath = join(fixture.home, 'starts')
  const failingScript = `#!/bin/sh\n[ $1 = --help ] || echo >> ${startLogPath}; echo 'bwrap: No permissions to create a namespace' >&2; exit 1`
  fixture.write(join(binDirectory, 'bwrap'), failingScript, { mode: 0o755 })
  assert.deepEqual(
    [await isToolEnabled(env), await isToolEnabled(env), fixture.read(startLogPath)],
    [false, false, '\n'],
  )
  assert.match(await getDoctorStatus(env), /did not start \(bwrap: No permissions.*\)\. \w+/)

  rmSync(join(binDirectory, 'bwrap'))
  assert.equal(await isToolEnabled(env), true)
  assert.match(await getDoctorStatus(env), /^works/)
})

test('the seccomp filter returns the same results on x64 and arm64', () => {
  /** Interprets classic BPF on the words of a `seccomp_data`. Returns the errno, or 0 if the syscall is allowed. */
  function evaluateFilter(program, architecture, syscallNumber, args = []) {
    const words = [syscallNumber, architecture, 0, 0, ...args.flatMap((arg) => [arg, 0])]
    let accumulator
    for (let offset = 0; ; offset += 8) {
      const [code, value] = [program.readUInt16LE(offset), program.readUInt32LE(offset + 4)]
      if (code === 0x06) return value & 0xffff
      if (code === 0x20) accumulator = words[value / 4]
      else offset += 8 * program[offset + ((code === 0x15 ? accumulator === value : accumulator >= value) ? 2 : 3)]
    }
  }
  // From the kernel's unistd_64.h and asm-generic/unistd.h.
  const syscallNumbers = {
    x64: { id: 0xc000003e, foreignId: 0x40000003, readSyscall: 0, socket: 41, keyctl: 250, ptrace: 101, fcntl: 72 },
    arm64: { id: 0xc00000b7, foreignId: 0x40000028, readSyscall: 63, socket: 198, keyctl: 219, ptrace: 117, fcntl: 25 },
  }
  for (const [arch, { id, foreignId, readSyscall, socket, keyctl, ptrace, fcntl }] of Object.entries(syscallNumbers)) {
    const getErrno = ([syscallNumber, ...args]) => evaluateFilter(buildSeccompProgram(arch), id, syscallNumber, args)
    const allowedCalls = [
      [readSyscall],
      [socket, 1],
      [socket, 10],
      [ptrace, 16, 7],
      [fcntl, 0, 10, 29],
      [fcntl, 0, 4, 18],
    ]
    const deniedCalls = [[socket, 40], [keyctl], [425], [0x40000000 + socket], [ptrace, 16, 1], [fcntl, 0, 10, 18]]
    assert.deepEqual(allowedCalls.map(getErrno), [0, 0, 0, 0, 0, 0], arch)
    assert.deepEqual(deniedCalls.map(getErrno), [97, 38, 38, 38, 1, 1], arch)
    assert.equal(evaluateFilter(buildSeccompProgram(arch), foreignId, readSyscall), 38)
  }
})
