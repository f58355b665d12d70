// A test fixture with MCP servers.
import { existsSync, readdirSync, readFileSync } from 'node:fs'
import { join } from 'node:path'
import { createFixture, parseJsonLines, projectRoot, waitUntil } from './fixture.js'

export const nodePath = process.execPath
export const getMcpFixturePath = (name) => join(projectRoot, 'test/fixtures/mcp', name)
export const getReferenceServerPath = (name) =>
  join(projectRoot, 'node_modules/@modelcontextprotocol', name, 'dist/index.js')
export const createToolCallsReply = (...callSpecs) => ({
  calls: callSpecs.map(([name, args = {}]) => ({ name, args })),
})
export const createTextContent = (text) => ({ type: 'text', text })

/** Creates a fixture whose model makes the tool calls of `reply` in each turn, then answers "done". */
export async function createMcpFixture(t, reply, env) {
  const fixture = await createFixture(
    t,
    ({ body }) => (fixture.reply && !hasResults(body) ? fixture.reply : 'done'),
    env,
  )
  const hasResults = ({ messages }) =>
    messages.findLastIndex(({ role }) => role === 'tool') > messages.findLastIndex(({ content }) => content === 'go')
  const getNotesPath = (name) => join(fixture.home, `${name}.notes`)
  return Object.assign(fixture, {
    reply,
    servers: (mcpServers) => fixture.configure('config.yaml', { mcpServers }),
    go: (...flags) => fixture.run(['--yes', ...flags, 'go']),
    notes: (name) => (existsSync(getNotesPath(name)) ? parseJsonLines(readFileSync(getNotesPath(name), 'utf8')) : []),
    starts: (name) => fixture.notes(name).flatMap(({ started: startedPid }) => startedPid ?? []),
    plain: (name, options = {}) => ({
      command: nodePath,
      args: [getMcpFixturePath('plain-server.js'), getNotesPath(name), JSON.stringify(options)],
    }),
    library: (transport, eras) => [getMcpFixturePath('library-server.js'), transport, eras, getNotesPath('library')],
    getServerToolNames: (server) => fixture.getToolNames(-1).filter((name) => name.startsWith(`${server}_`)),
    async listen(args) {
      const server = fixture.start(args, { command: [nodePath] })
      const [, port] = await waitUntil(() => server.stdout.match(/port (\d+)/))
      return `http://127.0.0.1:${port}`
    },
    cacheFiles: (subdirectory = '') =>
      readdirSync(join(fixture.home, '.cache/chat', subdirectory), { recursive: true, withFileTypes: true })
        .filter((entry) => entry.isFile())
        .map((entry) => join(entry.parentPath, entry.name)),
  })
}
