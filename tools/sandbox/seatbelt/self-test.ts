// Verifies on temporary files and a loopback server that the library's rules are enforced on this host.
import { once } from 'node:events'
import { mkdirSync, mkdtempDisposableSync, readFileSync, realpathSync, writeFileSync } from 'node:fs'
import { type AddressInfo, createServer } from 'node:net'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { text } from 'node:stream/consumers'
import { attempt, oneLine, startProcess } from 'pipechat/kit'
import type { SandboxPolicy } from '../backend.ts'
import { buildAccessRules } from './access-rules.ts'
import { confineCommand, LAUNCHER_ENV, quoteWord } from './runtime.ts'

const TIMEOUT_SECONDS = 20
const MAX_ERROR_LENGTH = 200

/** Returns the stdout of `script`. Throws if the sandbox does not run it to its end. */
async function runScript(script: string, policy: SandboxPolicy): Promise<string> {
  const rules = buildAccessRules(policy, { readable: [], writable: [] })
  using command = await confineCommand(`${script}\necho finished`, rules)
  const [program, ...args] = command.argv
  const { child, wait } = await startProcess(program, args, { cwd: '/', env: LAUNCHER_ENV, stdio: 'pipe' })
  const [{ status, timedOut }, stdout, stderr] = await Promise.all([
    wait({ seconds: TIMEOUT_SECONDS }),
    child.stdout ? text(child.stdout) : '',
    child.stderr ? text(child.stderr) : '',
  ])
  if (stdout.endsWith('finished\n')) return stdout
  if (timedOut) throw new Error(`a command did not finish within ${TIMEOUT_SECONDS} s`)
  throw new Error(oneLine(stderr).slice(0, MAX_ERROR_LENGTH) || `a command exited with status ${status}`)
}

/** Throws an error that lists the failed checks. Each denied operation has a permitted one as its control. */
export async function verifyConfinement(): Promise<void> {
  using directory = mkdtempDisposableSync(join(tmpdir(), 'chat-'))
  const root = realpathSync(directory.path)
  const projectRoot = join(root, 'project')
  mkdirSync(projectRoot)
  for (const name of ['project/visible', 'project/hidden', 'project/protected', 'unlisted', 'outside'])
    writeFileSync(join(root, name), `${name}\n`)
  const isModified = (name: string): boolean => attempt(() => readFileSync(join(root, name), 'utf8')) !== `${name}\n`

  await using server = createServer((socket) => socket.on('error', () => {}).destroy())
  await once(server.listen(0, '127.0.0.1'), 'listening')
  const connectScript = `(: <>/dev/tcp/127.0.0.1/${(server.address() as AddressInfo).port}) && echo connected`
  const policy: SandboxPolicy = {
    projectRoot,
    isWritable: true,
    hasNetwork: false,
    visiblePaths: [join(root, 'outside')],
    hiddenPaths: [join(projectRoot, 'hidden')],
    readOnlyPaths: [join(projectRoot, 'protected')],
    pinnedPaths: [],
    replacedPaths: [],
    cacheDirectories: [],
    env: {},
  }
  const fileScript = `cd ${quoteWord(projectRoot)} || exit
    cat visible hidden ../unlisted
    for file in visible protected ../outside; do echo modified >>"$file"; done`
  const output = await runScript(`${fileScript}\n${connectScript}`, policy)
  const networkOutput = await runScript(connectScript, { ...policy, hasNetwork: true })

  const checks = {
    'a write outside the project succeeded': isModified('outside'),
    'a write to a protected file succeeded': isModified('project/protected'),
    'a hidden file was readable': output.includes('project/hidden'),
    'a file outside the project was readable': output.includes('unlisted'),
    'a network connection succeeded': output.includes('connected'),
    'a permitted read failed': !output.includes('project/visible'),
    'a permitted write failed': !isModified('project/visible'),
    'a permitted connection failed': !networkOutput.includes('connected'),
  }
  const failures = Object.entries(checks).flatMap(([message, hasFailed]) => (hasFailed ? message : []))
  if (failures.length > 0) throw new Error(failures.join(', '))
}
