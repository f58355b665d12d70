// Tests `sandbox {network: true}` against a registry, a proxy and sockets that the tests serve on loopback.
import assert from 'node:assert/strict'
import { execFileSync } from 'node:child_process'
import { once } from 'node:events'
import { createServer } from 'node:http'
import { join } from 'node:path'
import test, { describe } from 'node:test'
import { createToolCallReply } from '../support/fixture.js'
import { commitFiles } from '../support/repository.js'
import { createConnectCommand, createSandboxFixture, SECRET, skip, startServer } from '../support/sandbox-fixture.js'
import { KEYS } from '../support/terminal.js'

const REGISTRY_URL = 'http://registry.invalid'
const REGISTRY_TOKEN = 'f3a9c1d27b5e4860'

const createNetworkCall = (command) => createToolCallReply('sandbox', { command, network: true })

/** Starts an HTTP proxy that answers for `REGISTRY_URL` itself, with one package that runs `installScript`. */
async function startRegistryProxy(t, fixture, installScript) {
  const manifest = { name: 'greeting', version: '1.0.0', scripts: { postinstall: installScript } }
  fixture.write('../source/package/package.json', JSON.stringify(manifest))
  const tarball = execFileSync('tar', ['-cz', '-C', join(fixture.home, 'source'), 'package'])
  const versions = {
    '1.0.0': { ...manifest, hasInstallScript: true, dist: { tarball: `${REGISTRY_URL}/greeting.tgz` } },
  }
  const registry = createServer((request, response) => {
    if (request.headers.authorization !== `Bearer ${REGISTRY_TOKEN}`) response.writeHead(401).end()
    else if (request.url.endsWith('.tgz')) response.end(tarball)
    else response.end(JSON.stringify({ name: 'greeting', 'dist-tags': { latest: '1.0.0' }, versions }))
  })
  registry.on('connect', (_request, socket) => {
    socket.write('HTTP/1.1 200 OK\r\n\r\n')
    registry.emit('connection', socket)
  })
  await once(registry.listen(0, '127.0.0.1'), 'listening')
  t.after(() => registry.close())
  return `http://127.0.0.1:${registry.address().port}`
}

describe('the sandbox with network access', { skip, concurrency: 2 }, () => {
  test('it needs its own approval, also in auto mode and with a rule for the command', async (t) => {
    const fixture = await createSandboxFixture(t)
    commitFiles(fixture, {})
    const steps = [createNetworkCall('touch a')]
    const flags = ['--auto', '--allow', 'sandbox', '--allow', 'sandbox(touch a)']
    assert.match((await fixture.runToolRounds(steps, { flags }))[0], /needs approval/)
    assert.ok(!fixture.hasPath('a'))
    await fixture.runToolRounds(steps, { flags: ['--allow', 'sandbox(network:touch a)'] })
    assert.ok(fixture.hasPath('a'))
  })

  test('the prompt describes the access, and offers a rule that covers the next install', async (t) => {
    const fixture = await createSandboxFixture(t)
    commitFiles(fixture, {})
    const steps = [createNetworkCall('npm install a'), createNetworkCall('npm install b')]
    fixture.provider.script = () => steps.shift() ?? 'done'
    fixture.write('../bin/npm', '#!/bin/sh\ntouch "$2"', { mode: 0o755 })
    const env = { PATH: `${fixture.home}/bin:${fixture.env.PATH}` }
    const terminal = await fixture.terminal(['--auto', 'go'], { env, cols: 160 })
    await terminal.waitFor(/It may use the network.*Wider: npm install with any arguments.*Project/s)
    terminal.type(`w${KEYS.enter}`)
    await terminal.done
    assert.deepEqual(['a', 'b'].map(fixture.hasPath), [true, true])
  })

  test("files stay confined, the host's abstract sockets are unreachable, and no job keeps the access", async (t) => {
    const fixture = await createSandboxFixture(t)
    const { port } = (await startServer(t, 0, '127.0.0.1')).address()
    const abstractSocket = `\0${fixture.home}`
    await startServer(t, abstractSocket)
    for (const name of ['.env', '../notes.txt']) fixture.write(name, SECRET)
    const connectCommand = createConnectCommand({ port, host: '127.0.0.1' })
    const [tcpResult, unixResult, pairResult, fileResult, jobResult, offlineResult] = await fixture.runToolRounds([
      createNetworkCall(connectCommand),
      createNetworkCall(createConnectCommand(abstractSocket)),
      createNetworkCall(`perl -e 'print socketpair(A, B, 1, $_, 0) ? "ok " : "no " for 1, 2, 3, 5'`),
      createNetworkCall('cat .env ~/notes.txt; touch ~/a'),
      createNetworkCall('sleep 600 &'),
      createToolCallReply('sandbox', { command: connectCommand }),
    ])
    assert.equal(tcpResult, 'reached the host')
    assert.match(unixResult, /^EAFNOSUPPORT\n/)
    assert.equal(pairResult, 'ok no no ok ')
    assert.match(fileResult, /Permission denied\n.*No such file.*\n.*Read-only/)
    assert.match(jobResult, /^Exit status 0, no output.\n\[.*background jobs were terminated\.\]$/)
    assert.match(offlineResult, /^ECONNREFUSED\n/)
    fixture.assertNoLeak()
  })

  test("npm installs with the user's registry, token and proxy, and its scripts are confined", async (t) => {
    const fixture = await createSandboxFixture(t)
    const proxyUrl = await startRegistryProxy(t, fixture, 'touch ran; touch ~/planted; true')
    fixture.write('package.json', '{}')
    fixture.write('.npmrc', `registry=${REGISTRY_URL}\n`)
    const userSettings = ['audit=false', 'update-notifier=false', 'dangerously-allow-all-scripts=true']
    fixture.write('../.npmrc', [`//registry.invalid/:_authToken=${REGISTRY_TOKEN}`, ...userSettings].join('\n'))
    const [installResult, tokenResult, offlineResult] = await fixture.runToolRounds(
      [
        createNetworkCall('npm install greeting'),
        createNetworkCall('cat ~/.npmrc'),
        createToolCallReply('sandbox', { command: 'env; cat ~/.npmrc' }),
      ],
      { env: { HTTP_PROXY: proxyUrl, NO_PROXY: '127.0.0.1' } },
    )
    assert.match(installResult, /added 1 package/)
    assert.deepEqual(['node_modules/greeting/ran', '../planted', '../.npm'].map(fixture.hasPath), [true, false, false])
    assert.match(tokenResult, /_authToken=\[redacted/)
    assert.doesNotMatch(offlineResult, /_authToken|HTTP_PROXY/)
  })

  test("downloaded packages are visible to later runs, and the user's own stores are unchanged", async (t) => {
    const fixture = await createSandboxFixture(t)
    fixture.write('../.cargo/registry/crate', 'from the user\n')
    fixture.write('../.cargo/config.toml', `[registries.a]\nindex = "sparse+${REGISTRY_URL}"\ntoken = "${SECRET}"\n`)
    const readCall = createToolCallReply('sandbox', { command: 'cat ~/.cargo/registry/crate ~/.cargo/config.toml' })
    const [resultBefore] = await fixture.runToolRounds([
      readCall,
      createNetworkCall('echo new > ~/.cargo/registry/crate'),
    ])
    assert.match(resultBefore, /^from the user\n.*registry\.invalid/s)
    assert.match((await fixture.runToolRounds([readCall]))[0], /^new\n/)
    assert.equal(fixture.read('../.cargo/registry/crate'), 'from the user\n')
    fixture.assertNoLeak()
  })
})
