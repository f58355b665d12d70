// Tests specific to the standalone executable. `npm run test:binary` runs these and all other tests against it.
import assert from 'node:assert/strict'
import { copyFileSync, existsSync } from 'node:fs'
import { join } from 'node:path'
import { test } from 'node:test'
import { createFixture, createToolCallReply, isBinary, launcherPath, projectRoot } from './support/fixture.js'

const SKIP_UNLESS_BINARY = { skip: !isBinary && 'requires TEST_COMMAND=dist/chat' }

const TOOL_SOURCE = `import { oneLine } from 'pipechat/kit'
import { parse } from 'yaml'
export default { description: 'Mine', readOnly: true, run: (): string => oneLine(parse('a: |\\n  x\\n  y').a) }`

const MCP_SERVER_SCRIPT = `while read -r line; do
  id=\${line#*\\"id\\":}; id=\${id%%[,\\}]*}
  case $line in
    *'"initialize"'*) result='{"protocolVersion":"2025-06-18","capabilities":{"tools":{}},"serverInfo":{"name":"s","version":"1"}}' ;;
    *tools/list*) result='{"tools":[{"name":"ping","inputSchema":{"type":"object"}}]}' ;;
    *tools/call*) result='{"content":[{"type":"text","text":"pong"}]}' ;;
    *'"id":'*) echo '{"jsonrpc":"2.0","id":'"$id"',"error":{"code":-32601,"message":"unknown"}}'; continue ;;
    *) continue ;;
  esac
  echo '{"jsonrpc":"2.0","id":'"$id"',"result":'"$result"'}'
done`

test(
  'the executable runs standalone without Node, and shares conversations with the Node build',
  SKIP_UNLESS_BINARY,
  async (t) => {
    const calls = [
      createToolCallReply('mine'),
      createToolCallReply('skill', { name: 'write-tool' }),
      createToolCallReply('server_ping'),
    ].flatMap((reply) => reply.calls)
    const fixture = await createFixture(t, [{ calls }, 'done', 'from Node', 'from the executable'])
    const executableCopy = join(fixture.home, 'chat')
    copyFileSync(launcherPath, executableCopy)
    fixture.configure('tools/mine.ts', TOOL_SOURCE)
    fixture.configure('config.yaml', {
      mcpServers: { server: { command: '/bin/sh', args: [fixture.write('../server.sh', MCP_SERVER_SCRIPT)] } },
    })
    const bwrapArgs = [
      '--dev-bind',
      '/',
      '/',
      '--tmpfs',
      projectRoot,
      '--ro-bind',
      '/dev/null',
      process.execPath,
      executableCopy,
    ]
    const runWithoutNode = (...args) => fixture.run([...bwrapArgs, ...args], { command: ['bwrap'] })

    assert.equal((await runWithoutNode('-y', 'go')).stdout, 'done\n')
    const [userToolResult, skillResult, pingResult] = fixture.getToolResults()
    assert.deepEqual([userToolResult, /pipechat/.test(skillResult), pingResult], ['x y', true, 'pong'])
    assert.match(fixture.requests[0].body.messages[0].content, /^You are an assistant/)
    await fixture.run(['-c', 'more'], { command: [process.execPath, join(projectRoot, 'bin/chat')] })
    await runWithoutNode('-c', 'again')
    assert.equal(fixture.requests.at(-1).body.messages.at(-2).content, 'from Node')
  },
)

test(
  'Bun variables and files in the working directory cannot run code or set the base URL',
  SKIP_UNLESS_BINARY,
  async (t) => {
    const fixture = await createFixture(t)
    const markerPath = join(fixture.home, 'ran')
    const script = fixture.write('evil.js', `require('node:fs').writeFileSync(${JSON.stringify(markerPath)}, '')`)
    fixture.write('bunfig.toml', 'preload = ["./evil.js"]\n')
    fixture.write('tsconfig.json', '{"compilerOptions":{"paths":{"yaml":["./evil.js"]}}}')
    fixture.write('package.json', '{"main":"evil.js","imports":{"#x":"./evil.js"}}')
    fixture.write('node_modules/yaml/index.js', fixture.read('evil.js'))
    for (const name of ['.env', '.env.local', '.env.production'])
      fixture.write(name, 'CHAT_SESSION=planted\nBUN_OPTIONS=--preload=./evil.js\n')
    fixture.configure('tools/mine.ts', TOOL_SOURCE)
    assert.equal((await fixture.run(['hi'])).stdout, 'ok\n')
    assert.ok(!fixture.listSessions().includes('planted'))

    const flags = ['--preload', '--require', '-r', '--import'].map((flag) => `${flag} ${script}`)
    const environments = [
      ...[...flags, '--config=bunfig.toml', '--env-file=.env', `-e require('${script}')`].map((BUN_OPTIONS) => ({
        BUN_OPTIONS,
      })),
      { BUN_BE_BUN: '1' },
      { BUN_INSPECT_PRELOAD: script },
      { NODE_OPTIONS: flags[1] },
    ]
    for (const env of environments) {
      await fixture.run([script], { env })
      assert.ok(!existsSync(markerPath), JSON.stringify(env))
    }
  },
)

test('without npm, the embedded model fails before any download', SKIP_UNLESS_BINARY, async (t) => {
  const fixture = await createFixture(t)
  const env = { HF_ENDPOINT: fixture.provider.url, PATH: fixture.cwd }
  const { code, stderr } = await fixture.run(['-m', 'local', 'hi'], { env })
  assert.deepEqual([code, fixture.requests.length], [2, 0])
  assert.match(stderr, /requires npm/)
})
