// Runs each recipe in docs/recipes.md with its target program.
import assert from 'node:assert/strict'
import { readFileSync } from 'node:fs'
import { userInfo } from 'node:os'
import { dirname, join } from 'node:path'
import { test } from 'node:test'
import {
  createFixture,
  createHttpErrorReply,
  createToolCallReply,
  findFreePort,
  launcherPath,
  parseJsonLines,
  projectRoot,
  waitUntil,
} from '../support/fixture.js'
import { commitFiles } from '../support/repository.js'

const page = readFileSync(join(projectRoot, 'docs/recipes.md'), 'utf8')
const extractRecipe = (heading) => new RegExp(`^## ${heading}\n.*?^\`\`\`\\w+\n(.*?)^\`\`\``, 'ms').exec(page)[1]
const getPipedInput = ({ body }) => /<stdin>\n(.*)<\/stdin>/s.exec(body.messages.at(-1).content)[1]
const createUppercaseReply = (request) =>
  getPipedInput(request).includes('bad')
    ? createHttpErrorReply(400, 'refused')
    : `\`\`\`\n${getPipedInput(request).toUpperCase()}\`\`\``
const buildSearchPath = (fixture) => `${dirname(launcherPath)}:${fixture.env.PATH}`

/** Writes a .env file, for programs that do not pass environment variables to their children. */
const writeEnvFile = (fixture, directory = fixture.config) =>
  fixture.write(join(directory, '.env'), `CHAT_BASE_URL=${fixture.provider.url}\nCHAT_MODEL=mock\n`)

test('the git hook drafts a message without saving a conversation or blocking the commit', async (t) => {
  const fixture = await createFixture(t, ['mine', 'Add a file', createHttpErrorReply(400, 'refused')])
  const runGit = commitFiles(fixture, {})
  fixture.write('.git/hooks/prepare-commit-msg', extractRecipe('A git hook'), { mode: 0o755 })
  await fixture.run(['my question'])
  assert.equal((await fixture.shell('echo new > a && git add a && GIT_EDITOR=true git commit -q')).code, 0)
  assert.match(getPipedInput(fixture.requests[1]), /^\+new$/m)
  assert.equal((await fixture.shell('echo more > a && GIT_EDITOR="echo Typed >" git commit -qa')).code, 0)
  assert.equal(runGit('log', '--format=%s'), 'Typed\nAdd a file\nStart\n')
  assert.equal(fixture.listSessions().length, 1)
})

test('vim receives only the code, and the buffer is unchanged after an error', async (t) => {
  const fixture = await createFixture(t, (request, index) =>
    index === 0 ? createHttpErrorReply(500, 'busy', { 'retry-after': '0' }) : createUppercaseReply(request),
  )
  fixture.write('vimrc', extractRecipe('vim'))
  const editInVim = async (text, command) => {
    fixture.write('a.py', text)
    const terminal = await fixture.terminal(`vim -N -u vimrc -i NONE -n a.py -c "${command}" -c wq`)
    terminal.type('\r')
    assert.equal(await terminal.done, 0)
    return fixture.read('a.py')
  }
  assert.equal(await editInVim('x = 1\n', '%!chat --code shout'), 'X = 1\n')
  assert.equal(await editInVim('a\nb\nc\n', "2Chat it's 100% -y"), 'a\nB\nc\n')
  assert.match(fixture.requests.at(-1).raw, /it's 100% -y/)
  assert.equal(await editInVim('bad\ntext\n', 'Chat shout'), 'bad\ntext\n')
})

test('xargs replaces only the files with a complete response', async (t) => {
  const fixture = await createFixture(t, createUppercaseReply)
  const files = { 'a.py': 'a = 1\n', "sub/it's b.py": 'b = 2\n', 'c.py': 'bad = 3\n' }
  for (const [name, text] of Object.entries(files)) fixture.write(name, text)
  await fixture.shell(extractRecipe('xargs'))
  assert.deepEqual(Object.keys(files).map(fixture.read), ['A = 1\n', 'B = 2\n', 'bad = 3\n'])
  assert.equal((await fixture.shell('find . -name "*.new"')).stdout, '')
})

const SKIP_UNLESS_ROOT = { skip: process.getuid() !== 0 && 'cron and sshd need root' }

test('cron appends a report', SKIP_UNLESS_ROOT, async (t) => {
  const fixture = await createFixture(t, ['The disk is full.'])
  writeEnvFile(fixture)
  fixture.write('../app.log', 'no space left\n')
  fixture.write('../report.txt', '')
  // The job runs at startup of this cron daemon, which has a private spool directory.
  const crontab = extractRecipe('cron')
    .replace('0 7 * * *', '@reboot')
    .replace('PATH=', `HOME=${fixture.home}\nPATH=${buildSearchPath(fixture)}:`)
  fixture.write('../spool/crontabs/root', crontab, { mode: 0o600 })
  fixture.write('../empty', '')
  const mounts = ['--bind', '/', '/', '--dev', '/dev', '--tmpfs', '/run', '--tmpfs', '/etc/cron.d']
  const cronMounts = [
    '--bind',
    join(fixture.home, 'spool'),
    '/var/spool/cron',
    '--bind',
    join(fixture.home, 'empty'),
    '/etc/crontab',
  ]
  fixture.start([...mounts, ...cronMounts, '--unshare-pid', '--die-with-parent', '/usr/sbin/cron', '-f'], {
    command: ['bwrap'],
  })
  await waitUntil(() => fixture.read('../report.txt') === 'The disk is full.\n')
  assert.equal(getPipedInput(fixture.requests[0]), 'no space left\n')
})

/** Starts an SSH server on loopback with a separate home directory. Returns its entry for the client's ssh_config. */
async function startSshHost(fixture, name) {
  const home = join(fixture.home, name)
  const port = await findFreePort()
  fixture.write(join(home, '.config/chat/.env'), `CHAT_BASE_URL=${fixture.provider.url}\nCHAT_MODEL=${name}\n`)
  const shell = fixture.write(
    `../${name}.sh`,
    `cd; PATH=${buildSearchPath(fixture)} exec sh -c "$SSH_ORIGINAL_COMMAND"\n`,
  )
  const settings = [
    ...[`ListenAddress 127.0.0.1:${port}`, `HostKey ${fixture.home}/key`, `AuthorizedKeysFile ${fixture.home}/key.pub`],
    ...['StrictModes no', 'PidFile none', 'PasswordAuthentication no', `ForceCommand HOME=${home} sh ${shell}`],
  ]
  const config = fixture.write(`../${name}.conf`, `${settings.join('\n')}\n`)
  const mounts = ['--dev-bind', '/', '/', '--tmpfs', '/run', '--dir', '/run/sshd', '--unshare-pid', '--die-with-parent']
  const server = fixture.start([...mounts, '/usr/sbin/sshd', '-De', '-f', config], { command: ['bwrap'] })
  await waitUntil(
    () => server.stderr.includes('Server listening'),
    () => server.stderr,
  )
  return `Host ${name}\nHostName 127.0.0.1\nPort ${port}\nUser ${userInfo().username}\n`
}

test('GNU parallel distributes rows across two hosts, preserves order, and resumes', SKIP_UNLESS_ROOT, async (t) => {
  let isDown = true
  const fixture = await createFixture(t, (request) =>
    isDown && getPipedInput(request) === '77\n' ? createHttpErrorReply(400, 'refused') : getPipedInput(request).trim(),
  )
  await fixture.shell('ssh-keygen -q -t ed25519 -N "" -f ../key && seq 200 > tickets.txt')
  const hosts = await Promise.all(['host1', 'host2'].map((name) => startSshHost(fixture, name)))
  const options = `Host *\nIdentityFile ${fixture.home}/key\nUserKnownHostsFile /dev/null\nStrictHostKeyChecking no\nLogLevel error\n`
  const config = fixture.write('../ssh.conf', hosts.join('') + options)
  fixture.write('../bin/ssh', `#!/bin/sh\nexec /usr/bin/ssh -F ${config} "$@"\n`, { mode: 0o755 })
  const runRecipe = () =>
    fixture.shell(extractRecipe('Several machines').replace('-l 1000', '-l 50'), {
      env: { PATH: `${fixture.home}/bin:${fixture.env.PATH}` },
    })

  assert.match((await runRecipe()).stderr, /1 of 50 rows failed/)
  assert.deepEqual([...new Set(fixture.requests.map(({ body }) => body.model))].sort(), ['host1', 'host2'])
  isDown = false
  await runRecipe()
  const rows = parseJsonLines(fixture.read('out.jsonl'))
  assert.deepEqual(
    rows.map(({ output }) => output),
    Array.from({ length: 200 }, (_, index) => `${index + 1}`),
  )
  assert.ok(
    fixture.requests.slice(200).every((request) => getPipedInput(request) > 50 && getPipedInput(request) <= 100),
  )
})

test('two agents work concurrently in git worktrees, and both patches apply', async (t) => {
  const fixture = await createFixture(t, async ({ body }) => {
    const { role, content } = body.messages.at(-1)
    if (role === 'tool') return 'done'
    await waitUntil(() => fixture.requests.length >= 2)
    return createToolCallReply('write', { path: `${content.split(' ').at(-1)}.txt`, content: `${content}\n` })
  })
  const runGit = commitFiles(fixture, { 'a.txt': 'a\n' })
  const { code, stderr } = await fixture.shell(extractRecipe('Two agents in git worktrees'))
  assert.equal(code, 0, stderr)
  assert.equal(runGit('-C', '../docs', 'status', '--short'), '?? docs.txt\n')
  assert.deepEqual(['docs.txt', 'tests.txt'].map(fixture.read), ['improve the docs\n', 'improve the tests\n'])
})

/** Points the `anthropic` and `openai` presets at the mock provider. */
function configureVendors(fixture) {
  const profile = { baseURL: fixture.provider.url, apiKey: 'sk-test-0123456789' }
  fixture.configure('config.yaml', { profiles: { anthropic: profile, openai: profile } })
}

test('two models review one patch, and a third request compares them', async (t) => {
  const fixture = await createFixture(t, ({ api }) => `review by ${api}`)
  configureVendors(fixture)
  commitFiles(fixture, { 'a.txt': 'old\n' })
  fixture.write('a.txt', 'new\n')
  const { code, stderr } = await fixture.shell(extractRecipe('One prompt on two models'))
  assert.equal(code, 0, stderr)
  assert.equal(fixture.requests.filter(({ raw }) => raw.includes('-old\\n+new')).length, 2)
  assert.match(fixture.requests.at(-1).raw, /review by anthropic.*review by responses/)
})

for (const shell of ['bash --norc', 'zsh -f']) {
  test(`why sends the failed command, its exit code and the tmux pane in ${shell}`, async (t) => {
    const fixture = await createFixture(t, ['It is missing.'])
    fixture.write('why.sh', extractRecipe('Explain the last failed command'))
    fixture.write('fail', '#!/bin/sh\necho ran >> count; echo no such widget >&2; exit 7\n', { mode: 0o755 })
    const terminal = await fixture.terminal(`tmux -S ${fixture.home}/tmux -f /dev/null new-session '${shell}'`)
    terminal.type('. ./why.sh\r./fail --now\rwhy; exit\r')
    await terminal.done
    const { content } = fixture.requests[0].body.messages.at(-1)
    assert.match(content, /no such widget.*Command:\s+\.\/fail --now\n.*exit with 7\?$/s)
    assert.equal(fixture.read('count'), 'ran\n')
  })
}

test('the flex tier is requested for each row and halves the reported cost', async (t) => {
  const fixture = await createFixture(t, [{ text: 'positive', usage: { input: 1000, output: 100 } }])
  configureVendors(fixture)
  fixture.write('reviews.txt', 'good\nfine\n')
  const recipe = extractRecipe('Half price with flex')
  const measureTotalCost = async (commandLine) => {
    assert.equal((await fixture.shell(commandLine)).code, 0)
    return parseJsonLines(fixture.read(join(fixture.state, 'usage.jsonl'))).reduce(
      (sum, { usage }) => sum + usage.cost,
      0,
    )
  }
  const flexCost = await measureTotalCost(recipe)
  assert.deepEqual(
    fixture.requests.map(({ body }) => body.service_tier),
    ['flex', 'flex'],
  )
  const standardCost = (await measureTotalCost(recipe.replace(/--set \S+/, ''))) - flexCost
  assert.equal((flexCost / standardCost).toFixed(3), '0.500')
})

test('a notification daemon receives the approval of a background job and the end of the turn', async (t) => {
  const fixture = await createFixture(t, [createToolCallReply('bash', { command: 'touch made' }), 'finished'])
  fixture.configure('config.yaml', extractRecipe('A desktop notification'))
  fixture.write('notifications', '')
  const terminal = await fixture.terminal('PS1="shell> " xvfb-run -a dbus-run-session bash --norc --noediting -i')
  const waitForDaemon =
    'until dbus-send --print-reply --dest=org.freedesktop.DBus / org.freedesktop.DBus.ListNames | grep -q Notif; do sleep 0.1; done'
  terminal.type(`stdbuf -oL dunst -print >> notifications &\r`)
  await terminal.waitFor('[1]')
  terminal.type(`set -b; ${waitForDaemon}; chat go > log 2>&1 &\r`)
  await waitUntil(() => /body: .*bash/.test(fixture.read('notifications')), terminal.text)
  await terminal.waitFor('Stopped')
  terminal.type('fg\r')
  await terminal.waitFor('Allow this?')
  terminal.type('\r')
  await waitUntil(() => fixture.read('notifications').includes('Finished in work'), terminal.text)
  await terminal.waitFor(/shell>$/)
  terminal.type('exit\r')
  await terminal.done
})
