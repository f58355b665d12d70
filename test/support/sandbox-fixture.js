// Runs scripted `sandbox` calls through the built command, as root or as an ordinary user.
import assert from 'node:assert/strict'
import { execFileSync, spawnSync } from 'node:child_process'
import { once } from 'node:events'
import { cpSync, lstatSync, mkdtempSync, readFileSync, rmSync } from 'node:fs'
import { createServer } from 'node:net'
import { tmpdir } from 'node:os'
import { dirname, join } from 'node:path'
import { after } from 'node:test'
import { createFixture, createToolCallReply, projectRoot } from './fixture.js'

export const skip = process.platform !== 'linux'
const NOBODY_UID = 65534
export const SECRET = 'the-secret-text'

export const createSandboxCall = (command, extraArgs) =>
  createToolCallReply('sandbox', { command, write: false, ...extraArgs })
export const createSandboxWriteCall = (command, extraArgs) => createSandboxCall(command, { write: true, ...extraArgs })

export function installPackage(directory) {
  const { files } = JSON.parse(readFileSync(join(projectRoot, 'package.json'), 'utf8'))
  const names = ['package.json', ...files.filter((name) => !name.startsWith('!'))]
  const options = { recursive: true, filter: (path) => path !== join(projectRoot, 'dist/chat') }
  for (const name of names) cpSync(join(projectRoot, name), join(directory, name), options)
  return join(directory, 'bin/chat')
}

const setprivCommand = ['setpriv', `--reuid=${NOBODY_UID}`, `--regid=${NOBODY_UID}`, '--clear-groups']

/** Copies Node only if `NOBODY_UID` cannot execute it, because a build with relative library paths cannot be moved. */
function getUnprivilegedNodePath(directory) {
  // Runs Node through env, because setpriv still has root's capabilities when it executes a program.
  if (spawnSync(setprivCommand[0], [...setprivCommand.slice(1), 'env', process.execPath, '-v']).status === 0)
    return process.execPath
  const nodePath = join(directory, 'node/node')
  cpSync(process.execPath, nodePath)
  return nodePath
}

/** A world-readable installation, because the checkout and Node may be readable only by root. */
let sharedInstall
function getSharedInstall() {
  if (sharedInstall) return sharedInstall
  const directory = mkdtempSync(join(tmpdir(), 'chat-copy-'))
  const nodePath = getUnprivilegedNodePath(directory)
  sharedInstall = { directory, node: nodePath, launcher: installPackage(join(directory, 'chat')) }
  execFileSync('chmod', ['755', directory])
  return sharedInstall
}

after(() => sharedInstall && rmSync(sharedInstall.directory, { recursive: true }))

export function runGitCommands(fixture, ...commands) {
  const script = `git() { command git -c user.name=a -c user.email=a@b "$@"; }; ${commands.join(' && ')}`
  execFileSync('bash', ['-c', script], { cwd: fixture.cwd, env: fixture.env, stdio: 'pipe' })
}
export const commitAll = (fixture) =>
  runGitCommands(fixture, 'git init -q', 'git add -A', 'git commit -qm first --allow-empty')

export async function startServer(t, ...address) {
  const server = createServer((socket) => socket.end('reached the host'))
  await once(server.listen(...address), 'listening')
  t.after(() => server.close())
  return server
}
export const createConnectCommand = (address) =>
  `node -e 'net.connect(${JSON.stringify(address)}).on("error", (e) => console.log(e.code)).pipe(process.stdout)'`

export const users = process.getuid() === 0 ? ['root', 'an ordinary user'] : ['an ordinary user']

/** `fixture.runToolRounds(steps)` makes one call per round. A function step returns the next call. */
export async function createSandboxFixture(t, user = users[0]) {
  const dropsPrivileges = user !== 'root' && process.getuid() === 0
  const fixture = await createFixture(t)
  const transferOwnership = () =>
    dropsPrivileges && execFileSync('chown', ['-Rh', '--from=0', `${NOBODY_UID}:${NOBODY_UID}`, fixture.home])
  if (dropsPrivileges) fixture.env.PATH = `${dirname(getSharedInstall().node)}:${fixture.env.PATH}`
  fixture.startToolRounds = (steps, { flags = ['--yes'], launcher, ...options } = {}) => {
    const pendingSteps = [...steps]
    fixture.provider.script = async () => {
      const step = pendingSteps.shift() ?? 'done'
      if (typeof step !== 'function') return step
      const reply = await step()
      transferOwnership()
      return reply
    }
    transferOwnership()
    let command = launcher && [process.execPath, launcher]
    if (dropsPrivileges) command = [...setprivCommand, getSharedInstall().node, launcher ?? getSharedInstall().launcher]
    return fixture.start([...flags, 'go'], { command, ...options })
  }
  fixture.runToolRounds = async (steps, options) => {
    const { code, stderr } = await fixture.startToolRounds(steps, options).done
    assert.equal(code, 0, stderr)
    fixture.stderr = stderr
    return fixture.getToolResults()
  }
  fixture.hasPath = (path) => lstatSync(join(fixture.cwd, path), { throwIfNoEntry: false }) !== undefined
  fixture.assertNoLeak = () =>
    assert.ok(!JSON.stringify(fixture.getToolResults()).includes(SECRET), fixture.getToolResults().join('\n---\n'))
  return fixture
}
