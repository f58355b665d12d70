import assert from 'node:assert/strict'
import { once } from 'node:events'
import { createServer } from 'node:http'
import { createFixture } from './fixture.js'

export const MB = 1024 * 1024
// The input limits derived from this heap size vary between Node versions.
export const createLowMemoryFixture = (t, script) =>
  createFixture(t, script, { NODE_OPTIONS: '--max-old-space-size=200' })

/** Runs `cases` as one batch of tool calls and returns stderr. Each case is [tool, arguments, expected pattern]. */
export async function assertToolResults(fixture, cases) {
  fixture.provider.script = [{ calls: cases.map(([name, args]) => ({ name, args })), pieces: 50_000 }, 'ok']
  const { code, stdout, stderr } = await fixture.run(['--yes', 'go'])
  assert.deepEqual([code, stdout], [0, 'ok\n'], stderr)
  assert.doesNotMatch(stderr, /^\s+at /m)
  for (const [index, [, , expected]] of cases.entries()) assert.match(fixture.getToolResults()[index], expected)
  return stderr
}

/** Starts a loopback server that streams an infinite response body. Returns its URL. */
export async function startEndlessServer(t) {
  const server = createServer((_, response) => {
    const writeChunk = () => response.write(' '.repeat(MB))
    response.writeHead(200, { 'content-type': 'application/json' }).on('drain', writeChunk)
    writeChunk()
  })
  await once(server.listen(0, '127.0.0.1'), 'listening')
  t.after(() => server.close().closeAllConnections())
  return `http://127.0.0.1:${server.address().port}`
}
