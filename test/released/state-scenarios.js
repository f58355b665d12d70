// The stored formats other than the journal. A scenario has the same fields as in journal-scenarios.js.
import assert from 'node:assert/strict'
import { createHash } from 'node:crypto'
import { existsSync, globSync, rmSync, symlinkSync, writeFileSync } from 'node:fs'
import { dirname, join } from 'node:path'
import { startOAuthServer } from '../fixtures/mcp/oauth-server.js'
import { createToolCallReply, parseJsonLines, waitUntil } from '../support/fixture.js'
import { createTinyModel, startHub } from '../support/hub.js'
import { getMcpFixturePath } from '../support/mcp.js'
import { commitFiles } from '../support/repository.js'
import { KEYS } from '../support/terminal.js'
import { runChat } from './stored-files.js'

const GGUF = Buffer.from('GGUF and the rest of the model')
const createToolSource = (result) => `export default { description: 'Greets', readOnly: true, run: () => '${result}' }`

/** Runs an unsaved turn in which the model makes one call, and returns the result of that call. */
async function callTool(fixture, reply, flags = []) {
  fixture.provider.script = ({ body }) => (body.messages.at(-1).role === 'tool' ? 'ok' : reply)
  await runChat(fixture, ['--no-save', ...flags, 'go'])
  return fixture.getToolResults()[0]
}

/** The only npm on the PATH fails, so a run ends when the weights are ready. */
async function setUpHub(fixture, t) {
  fixture.hub = await startHub(t, { 'complete.gguf': GGUF, 'partial.gguf': GGUF })
  fixture.env.HF_ENDPOINT = fixture.hub.url
  fixture.env.PATH = dirname(fixture.write('../bin/npm', '#!/bin/sh\nexit 1\n', { mode: 0o755 }))
  symlinkSync(process.execPath, join(fixture.env.PATH, 'node'))
}
const loadModel = (fixture, model) => fixture.run(['--no-save', '-m', model, 'hi'])
const getWeightsPath = (fixture, name) => join(fixture.home, '.cache/chat/weights', name)

const createProjectTool = (fixture) => fixture.write('.chat/tools/greet.js', createToolSource('trusted'))

async function assertTrusted(fixture) {
  assert.equal(await callTool(fixture, createToolCallReply('greet')), 'trusted')
  fixture.write('.chat/tools/greet.js', createToolSource('changed'))
  await runChat(fixture, ['--no-save', 'go'], { exitCode: 2 })
}

export const stateScenarios = [
  {
    name: 'config',
    write: (fixture) => runChat(fixture, ['/init', 'custom/initial']),
    async read(fixture) {
      const path = join(fixture.config, 'config.yaml')
      assert.equal(fixture.read(path), 'version: 1\nmodel: "custom/initial"\n')
      await runChat(fixture, ['--no-save', 'hi'], { env: { CHAT_MODEL: undefined } })
      assert.equal(fixture.requests[0].body.model, 'initial')
    },
  },
  {
    name: 'trust-v2',
    setUp: createProjectTool,
    write: (fixture) => runChat(fixture, ['--yes', '/trust']),
    read: assertTrusted,
  },
  {
    name: 'trust-v1-upgrade',
    setUp(fixture) {
      createProjectTool(fixture)
      fixture.write(join(fixture.state, 'trust.json'), JSON.stringify({ version: 1, projects: [fixture.cwd] }))
    },
    write: async (fixture) => assert.equal(await callTool(fixture, createToolCallReply('greet')), 'trusted'),
    read: assertTrusted,
  },
  {
    name: 'saved-rules',
    write: (fixture) => runChat(fixture, ['/allow', 'bash(touch allowed)', 'project']),
    async read(fixture) {
      await callTool(fixture, createToolCallReply('bash', { command: 'touch allowed' }))
      assert.ok(existsSync(join(fixture.cwd, 'allowed')))
    },
  },
  {
    name: 'memory',
    write: (fixture) =>
      callTool(fixture, createToolCallReply('memory', { action: 'store', text: 'Uses tabs' }), ['--yes']),
    async read(fixture) {
      const [{ id, updated }] = parseJsonLines(fixture.read(join(fixture.state, 'memory.jsonl')))
      const result = await callTool(fixture, createToolCallReply('memory', { action: 'retrieve', text: 'tabs' }), [
        '--yes',
      ])
      assert.deepEqual(JSON.parse(result), { id, text: 'Uses tabs', updated })
    },
  },
  {
    name: 'input-history',
    setUp: (fixture) => fixture.write('notes.txt', 'file content'),
    async write(fixture) {
      fixture.provider.script = ['the answer']
      const terminal = await fixture.terminal(['-s', 'sample', '--system', 'Be brief.', '-t', 'none'])
      await terminal.waitFor('›')
      terminal.type('explain \x1b[200~see @notes.txt here\x1b[201~\r')
      await terminal.waitFor(/the answer.*›$/s)
      terminal.type('/exit\r')
      await terminal.done
    },
    async read(fixture) {
      const terminal = await fixture.terminal([])
      await terminal.waitFor('›')
      terminal.type(KEYS.up)
      await terminal.waitFor('explain see')
      terminal.type(KEYS.enter)
      const { raw } = await waitUntil(() => fixture.requests[0])
      // A pasted mention attaches no file.
      assert.deepEqual([raw.includes('explain see @notes.txt here'), raw.includes('file content')], [true, false])
    },
  },
  {
    name: 'usage-ledger',
    setUp(fixture) {
      const price = { input: 1, output: 2, cached: 0.5, cacheWrite: 4 }
      fixture.configure('config.yaml', { profiles: { work: { baseURL: fixture.provider.url, model: 'mock', price } } })
    },
    async write(fixture) {
      fixture.provider.script = [{ text: 'ok', usage: { input: 1000, output: 50, cached: 200, cacheWrite: 100 } }]
      await runChat(fixture, ['-m', 'work', '--each', 'convert'], { input: 'one\n' })
    },
    async read(fixture) {
      const { days } = JSON.parse(await runChat(fixture, ['--json', '/usage', '36500']))
      assert.deepEqual(
        days.map(({ model, input, output, cached, cost }) => [model, input, output, cached, cost.toFixed(6)]),
        [['mock', 1000, 50, 200, '0.001300']],
      )
    },
  },
  {
    name: 'packages',
    setUp(fixture) {
      fixture.git = commitFiles(fixture, { 'tools/greet.js': createToolSource('first') })
    },
    write: (fixture) => runChat(fixture, ['--yes', '/package', 'add', `git:${fixture.cwd}`]),
    async read(fixture) {
      assert.equal(await callTool(fixture, createToolCallReply('greet')), 'first')
      const { commit } = JSON.parse(fixture.read(join(fixture.state, 'packages/work/.source.json')))
      assert.ok((await runChat(fixture, ['/package', 'list'])).includes(commit.slice(0, 7)))
      fixture.write('tools/greet.js', createToolSource('second'))
      fixture.git('commit', '-qam', 'Update')
      await runChat(fixture, ['--yes', '/package', 'update', 'work'])
      assert.equal(await callTool(fixture, createToolCallReply('greet')), 'second')
    },
  },
  {
    name: 'oauth-tokens',
    async setUp(fixture, t) {
      fixture.server = await startOAuthServer(t)
      const { url, issuer } = fixture.server
      fixture.configure('config.yaml', { mcpServers: { remote: { url, startupTimeout: 45 } } })
      fixture.env.BROWSER = `"${process.execPath}" "${getMcpFixturePath('browser.js')}" %s`
      Object.assign(fixture.placeholders, {
        '{{issuer}}': issuer,
        '{{server}}': new URL(url).origin,
        '{{url-hash}}': createHash('sha256').update(JSON.stringify(url)).digest('hex').slice(0, 32),
      })
    },
    write: (fixture) => runChat(fixture, ['/mcp', 'login', 'remote']),
    async read(fixture) {
      const { tokens } = JSON.parse(fixture.read(globSync(join(fixture.state, 'secrets/*.json'))[0]))
      fixture.server.refreshTokens.set(tokens.refresh_token, 'read')
      assert.match(await callTool(fixture, createToolCallReply('remote_whoami'), ['--yes']), /^You sent Bearer /)
      assert.deepEqual([fixture.server.refreshes, fixture.server.authorizations], [1, []])
    },
  },
  {
    name: 'model-downloads',
    setUp: setUpHub,
    async write(fixture) {
      await loadModel(fixture, 'hf://owner/repo/complete.gguf')
      fixture.hub.send = (_, bytes, response) => response.write(bytes.subarray(0, 8)) || true
      const running = fixture.start(['--no-save', '-m', 'hf://owner/repo/partial.gguf', 'hi'])
      const partialPath = getWeightsPath(fixture, 'owner/repo/partial.gguf.partial')
      await waitUntil(() => existsSync(partialPath) && fixture.read(partialPath).length === 8)
      running.child.kill('SIGKILL')
      await running.done
    },
    async read(fixture) {
      await loadModel(fixture, 'hf://owner/repo/complete.gguf')
      assert.deepEqual(fixture.hub.seen, [])
      await loadModel(fixture, 'hf://owner/repo/partial.gguf')
      assert.equal(fixture.hub.downloads('partial.gguf')[0].range, 'bytes=8-')
      const path = getWeightsPath(fixture, 'owner/repo/complete.gguf')
      writeFileSync(path, 'GGUF with another checksum')
      await loadModel(fixture, 'hf://owner/repo/complete.gguf')
      assert.equal(fixture.read(path), `${GGUF}`)
    },
  },
  {
    name: 'model-conversion',
    async setUp(fixture, t) {
      await setUpHub(fixture, t)
      for (const [name, bytes] of Object.entries(createTinyModel())) fixture.write(`model/${name}`, bytes)
    },
    // No `read`: the manifest identifies its source files by inode, so a restored one is always stale.
    async write(fixture) {
      await loadModel(fixture, './model')
      // The converted weights are too large for a fixture.
      rmSync(getWeightsPath(fixture, `_folders${fixture.cwd}/model/converted-Q8_0.gguf`))
    },
  },
]
