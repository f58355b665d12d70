// The test fixture: a temporary home directory and workspace, in which the built CLI uses a mock provider.
import { spawn } from 'node:child_process'
import { once } from 'node:events'
import { mkdirSync, mkdtempSync, readdirSync, readFileSync, realpathSync, rmSync, writeFileSync } from 'node:fs'
import { createServer } from 'node:net'
import { tmpdir } from 'node:os'
import { dirname, join, resolve } from 'node:path'
import { setTimeout as sleep } from 'node:timers/promises'
import { fileURLToPath } from 'node:url'
// Builds a stale checkout now. Otherwise bin/chat would install and build inside a fixture, without the npm settings.
import '../../scripts/setup.js'
import { startProvider } from './provider.js'

export { createToolCallReply } from './provider.js'
export const projectRoot = fileURLToPath(new URL('../..', import.meta.url))
/** With TEST_COMMAND=dist/chat, the tests run the single executable. */
export const isBinary = Boolean(process.env.TEST_COMMAND)
/** Test options for a test that preloads code or sets the heap size through NODE_OPTIONS. */
export const SKIP_ON_BINARY = { skip: isBinary && 'the single executable ignores NODE_OPTIONS' }
export const launcherPath = resolve(projectRoot, process.env.TEST_COMMAND || 'bin/chat')
const chatCommand = isBinary ? [launcherPath] : [process.execPath, launcherPath]
export const PROTOCOLS = ['chat', 'anthropic', 'responses']
export const parseJsonLines = (text) =>
  text
    .split('\n')
    .filter(Boolean)
    .map((line) => JSON.parse(line))

/** Polls `predicate` until it returns a truthy value, and returns that value. Throws on timeout. */
export async function waitUntil(predicate, describeCondition = () => String(predicate)) {
  for (
    const deadline = Date.now() + Number(process.env.TEST_TIMEOUT_MS ?? 30_000);
    Date.now() < deadline;
    await sleep(15)
  ) {
    const value = await predicate()
    if (value) return value
  }
  throw new Error(`Timed out waiting for ${describeCondition()}`)
}

/** Returns the promise `after`, which delays a scripted reply until `release` is called. */
export function createDeferred() {
  let release
  const after = new Promise((resolve) => {
    release = resolve
  })
  return { after, release }
}

export async function findFreePort() {
  const server = createServer().listen(0, '127.0.0.1')
  await once(server, 'listening')
  const { port } = server.address()
  await once(server.close(), 'close')
  return port
}

export const createHttpErrorReply = (status, error, headers) => ({ status, body: { error }, headers })

export function isRunning(pid) {
  try {
    process.kill(pid, 0)
    return process.platform !== 'linux' || !/\) Z/.test(readFileSync(`/proc/${pid}/stat`, 'utf8'))
  } catch {
    return false
  }
}

export async function createFixture(t, script = ['ok'], env = {}) {
  const home = realpathSync(mkdtempSync(join(tmpdir(), 'chat-test-')))
  const provider = await startProvider(script)
  const cleanupCallbacks = []
  const fixture = {
    home,
    cwd: join(home, 'work'),
    config: join(home, '.config/chat'),
    state: join(home, '.local/state/chat'),
    provider,
    requests: provider.requests,
    env: {
      PATH: process.env.PATH,
      HOME: home,
      LANG: 'C.UTF-8',
      TERM: 'xterm-256color',
      CHAT_BASE_URL: provider.url,
      CHAT_MODEL: 'mock',
      CHAT_API_KEY: 'sk-test-0123456789',
      ...env,
    },

    /** Paths are relative to the workspace. */
    write(path, content, options) {
      const file = resolve(fixture.cwd, path)
      mkdirSync(dirname(file), { recursive: true })
      writeFileSync(file, content, options)
      return file
    },
    read: (path) => readFileSync(resolve(fixture.cwd, path), 'utf8'),
    /** Writes a file in the user's config directory. An object is serialized as JSON, which is valid YAML. */
    configure: (path, content, options) =>
      fixture.write(
        join(fixture.config, path),
        typeof content === 'string' ? content : JSON.stringify(content),
        options,
      ),

    /** Starts the command with no terminal. `input: null` leaves stdin open. */
    start(args, { input, env, cwd = fixture.cwd, command = chatCommand } = {}) {
      const stdio = [input === undefined ? 'ignore' : 'pipe', 'pipe', 'pipe']
      const options = { cwd, env: { ...fixture.env, ...env }, stdio, detached: true }
      const child = spawn(command[0], [...command.slice(1), ...args], options)
      cleanupCallbacks.push(() => child.kill('SIGKILL'))
      const subprocess = { child, stdout: '', stderr: '' }
      for (const name of ['stdout', 'stderr']) {
        child[name].setEncoding('utf8').on('data', (text) => {
          subprocess[name] += text
        })
      }
      child.stdin?.on('error', () => {})
      if (input !== null) child.stdin?.end(input)
      subprocess.done = once(child, 'close').then(([code, signal]) => ({
        code,
        signal,
        stdout: subprocess.stdout,
        stderr: subprocess.stderr,
      }))
      return subprocess
    },
    run: (args, options) => fixture.start(args, options).done,
    /** Runs a bash command line with the built `chat` on PATH. */
    shell: (line, options = {}) =>
      fixture.run(['-c', line], {
        ...options,
        command: ['bash', '-o', 'pipefail'],
        env: { PATH: `${dirname(launcherPath)}:${fixture.env.PATH}`, ...options.env },
      }),
    /** Starts the CLI in a pseudo-terminal, or a bash command line if `args` is a string. See terminal.js. */
    async terminal(args = [], options = {}) {
      const { openTerminal } = await import('./terminal.js')
      const argv = typeof args === 'string' ? ['bash', '-c', args] : [...chatCommand, ...args]
      const env = { ...fixture.env, PATH: `${dirname(launcherPath)}:${fixture.env.PATH}`, ...options.env }
      const terminal = openTerminal(argv, { cwd: fixture.cwd, ...options, env })
      cleanupCallbacks.push(terminal.kill)
      return terminal
    },

    /** Returns the tool results in the last request (Chat Completions only). */
    getToolResults: () =>
      fixture.requests
        .at(-1)
        .body.messages.filter(({ role }) => role === 'tool')
        .map(({ content }) => content),
    getToolNames: (index = 0) =>
      (fixture.requests.at(index).body.tools ?? []).map((tool) => tool.function?.name ?? tool.name),
    listSessions: () => readdirSync(join(fixture.state, 'sessions')).map((file) => file.replace(/\.jsonl$/, '')),
    getJournalPath: (name = fixture.listSessions()[0]) => join(fixture.state, 'sessions', `${name}.jsonl`),
    readJournal: (name) => parseJsonLines(readFileSync(fixture.getJournalPath(name), 'utf8')),
  }
  mkdirSync(fixture.cwd)
  t.after(() => {
    for (const cleanup of cleanupCallbacks) cleanup()
    provider.close()
    rmSync(home, { recursive: true, force: true, maxRetries: 5 })
  })
  return fixture
}
