// The builds of `chat` to benchmark. Each writes its configuration under `home`, and returns its arguments and environment.
import { existsSync, mkdirSync, readdirSync, writeFileSync } from 'node:fs'
import { delimiter, dirname, join, resolve } from 'node:path'
import { launcherPath, projectRoot } from '../test/support/fixture.js'

/** Serializes non-string `content` as JSON, which is also valid YAML. */
export function writeFixtureFile(path, content) {
  mkdirSync(dirname(path), { recursive: true })
  writeFileSync(path, typeof content === 'string' ? content : JSON.stringify(content), { mode: 0o700 })
}

/** Searches PEERS_DIR, then PATH. */
export function findExecutable(name) {
  const root = process.env.PEERS_DIR && resolve(process.env.PEERS_DIR)
  const prefixes = root && existsSync(root) ? [root, ...readdirSync(root).map((entry) => join(root, entry))] : []
  const directories = prefixes.flatMap((prefix) => [join(prefix, 'bin'), join(prefix, 'node_modules/.bin')])
  return [...directories, ...process.env.PATH.split(delimiter)]
    .map((directory) => join(directory, name))
    .find(existsSync)
}

export const nodeBaseline = {
  name: 'node -e ""',
  command: [process.execPath, '-e', ''],
  configure: () => ({}),
  isUnchecked: true,
}

export const chat = {
  name: 'chat',
  command: [process.execPath, launcherPath],
  configure: (_home, url, tools) => ({
    args: tools ? ['--yes'] : [],
    env: { CHAT_BASE_URL: url, CHAT_MODEL: 'mock', CHAT_API_KEY: 'x' },
  }),
}

const executable = join(projectRoot, 'dist/chat')
/** The standalone executable if it is built, and the checkout in AGAINST if that variable is set. */
export const otherBuilds = [
  existsSync(executable) && { ...chat, name: 'dist/chat', command: [executable] },
  process.env.AGAINST && {
    ...chat,
    name: 'AGAINST',
    command: [process.execPath, join(process.env.AGAINST, 'bin/chat')],
  },
].filter(Boolean)

/** Returns `chat` with `overrides`: `args`, `env`, `command`, a `prepare(home, run)` step, or workload fields. */
export const createVariant = (name, overrides = {}) => ({ ...chat, name, ...overrides })
