import assert from 'node:assert/strict'
import { execFileSync } from 'node:child_process'
import { once } from 'node:events'
import { existsSync } from 'node:fs'
import { createServer } from 'node:http'
import { connect, createServer as createTcpServer } from 'node:net'
import { pipeline } from 'node:stream'
import test from 'node:test'
import { createServer as createTlsServer } from 'node:tls'
import {
  createFixture,
  createHttpErrorReply,
  createToolCallReply,
  PROTOCOLS,
  SKIP_ON_BINARY,
  waitUntil,
} from './support/fixture.js'

const IMMEDIATE_RETRY_HEADERS = { 'retry-after': '0' }

function configureProfile(fixture, fields) {
  fixture.configure('config.yaml', {
    profiles: { p: { baseURL: fixture.provider.url, model: 'm', api: fixture.env.CHAT_API, ...fields } },
  })
  fixture.env.CHAT_MODEL = 'p'
}

/** `server.close()` leaves accepted sockets open, and an open socket keeps the test process alive. */
async function listenOnLoopback(t, server) {
  t.after(() => server.close())
  server.on('connection', (socket) => t.after(() => socket.destroy()))
  await once(server.listen(0, '127.0.0.1'), 'listening')
  return server.address().port
}

test('permanent errors are not retried', async (t) => {
  const fixture = await createFixture(t)
  const cases = [
    [
      createHttpErrorReply(401, { message: 'Incorrect key sk-test-0123456789' }),
      /401: Incorrect key \[redacted.*CHAT_API_KEY/,
    ],
    [createHttpErrorReply(429, { message: 'No money', type: 'insufficient_quota' }), /No money/],
    [createHttpErrorReply(429, { message: 'Cap', details: { error_code: 'enforced_spend_limit_reached' } }), /Cap/],
    [createHttpErrorReply(429, { message: 'Later' }, { 'retry-after': '86400' }), /1440 minutes/],
    [createHttpErrorReply(402, { message: 'Credits' }), /Credits/],
    [createHttpErrorReply(500, { message: 'Final' }, { 'x-should-retry': 'false' }), /Final/],
    [
      createHttpErrorReply(400, { message: 'Function tools with reasoning_effort are not supported' }),
      /CHAT_API=responses/,
    ],
    [{ status: 400, body: [{ error: { message: 'In a list' } }] }, /In a list/],
    [{ status: 422, body: { message: { detail: 'extra_forbidden' } } }, /extra_forbidden/],
    [{ status: 404, body: '<html><title>Not here</title>' }, /HTML page \("Not here"\).*base URL/],
    [{ status: 200, body: '<html><title>Log in</title>' }, /HTML page \("Log in"\)/],
    [{ events: [{ choices: [{ delta: { content: 'so far' } }] }, { error: { message: 'Midway' } }] }, /Midway/],
  ]
  for (const [index, [reply, message]] of cases.entries()) {
    fixture.provider.script = [reply]
    const run = await fixture.run(['hi'])
    assert.deepEqual([run.code, run.stdout, fixture.requests.length], [3, '', index + 1], run.stderr)
    assert.match(run.stderr, message)
  }
  fixture.provider.script = ['at last']
  assert.equal((await fixture.run(['/continue'])).stdout, 'at last\n')
  assert.deepEqual(fixture.requests.at(-1).body, fixture.requests.at(-2).body)
})

test('transient errors are retried with a notice, up to the retry limit', async (t) => {
  const fixture = await createFixture(t, [
    createHttpErrorReply(429, { message: 'Too many tokens, quota' }, { 'retry-after': '1' }),
    createHttpErrorReply(529, {}, IMMEDIATE_RETRY_HEADERS),
    'ok',
    createHttpErrorReply(503, {}, IMMEDIATE_RETRY_HEADERS),
  ])
  const run = await fixture.run(['hi'])
  assert.equal(run.stdout, 'ok\n')
  assert.match(run.stderr, /Retry 1 of 3 in 1.0 s[\s\S]*Retry 2 of 3/)
  assert.deepEqual([(await fixture.run(['hi'])).code, fixture.requests.length], [3, 7])
})

for (const api of PROTOCOLS) {
  test(`${api}: an interrupted stream executes no calls, stores no reply and duplicates no output`, async (t) => {
    const fixture = await createFixture(t, [], { CHAT_API: api })
    configureProfile(fixture, { retries: 1 })
    fixture.provider.script = [{ ...createToolCallReply('write', { path: 'a', content: 'hello' }), cut: 5 }]
    const interruptedRun = await fixture.run(['-s', 'cut', '-y', 'hi'])
    assert.deepEqual([interruptedRun.code, interruptedRun.stdout], [3, ''])
    assert.deepEqual(
      fixture.readJournal('cut').map(({ type }) => type),
      // Only Anthropic reports usage before the final event.
      ['start', 'set', 'append', ...(api === 'anthropic' ? ['usage', 'usage'] : []), 'turn.end'],
    )

    const interruptedReply = { text: 'one two three four five six seven', cut: 5 }
    const runWithRetry = async (flags, retryReply) => {
      const firstRequestIndex = fixture.requests.length
      fixture.provider.script = (_, index) => (index === firstRequestIndex ? interruptedReply : retryReply)
      return fixture.run([...flags, 'hi'])
    }
    assert.equal((await runWithRetry([], 'other')).stdout, 'other\n')
    assert.equal((await runWithRetry(['--stream'], interruptedReply.text)).stdout, `${interruptedReply.text}\n`)
    const divergedRun = await runWithRetry(['--stream'], 'other')
    assert.equal(divergedRun.code, 3)
    assert.ok(interruptedReply.text.startsWith(divergedRun.stdout.trim()))
  })
}

test('only the configured timeout applies, and a stream left open after its final event does not hang', async (t) => {
  const fixture = await createFixture(t, [
    { text: 'done', hang: true },
    { text: 'slow', cut: 2, hang: true },
  ])
  assert.equal((await fixture.run(['hi'])).stdout, 'done\n')
  configureProfile(fixture, { timeout: 0.3, retries: 0 })
  assert.match((await fixture.run(['hi'])).stderr, /no data received for 0.3 s/)
})

test('a refused connection reports the URL and its source', async (t) => {
  const fixture = await createFixture(t)
  fixture.provider.close()
  const run = await fixture.run(['hi'])
  assert.equal(run.code, 3)
  assert.match(run.stderr, /Cannot reach http:\/\/127.*refused.*CHAT_BASE_URL/)
})

test('a redirect is followed only within the same origin', async (t) => {
  const otherFixture = await createFixture(t)
  const createRedirectReply = (location) => ({ status: 307, headers: { location } })
  const fixture = await createFixture(t, [
    createRedirectReply('/v2/chat/completions'),
    'ok',
    createRedirectReply(`${otherFixture.provider.url}/chat/completions`),
  ])
  assert.equal((await fixture.run(['hi'])).stdout, 'ok\n')
  assert.match((await fixture.run(['hi'])).stderr, /redirects to/)
  assert.equal(otherFixture.requests.length, 0)
})

/** Relays `socket` to a loopback port and returns the upstream socket. `pipe` alone does not propagate a reset. */
function relaySocket(socket, port) {
  const upstream = connect(port, '127.0.0.1')
  pipeline(socket, upstream, socket, () => {})
  return upstream
}

/** Starts a TLS server in front of the mock provider, whose script takes two requests. */
async function createTlsFixture(t) {
  const fixture = await createFixture(t, ({ body }) =>
    body.messages.length > 2 ? 'ok' : createToolCallReply('glob', { pattern: '*' }),
  )
  const command =
    'req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=test -keyout key -out cert'
  const names = 'subjectAltName=DNS:model.invalid,IP:127.0.0.1'
  execFileSync('openssl', [...command.split(' '), '-addext', names], { cwd: fixture.cwd, stdio: 'ignore' })
  const server = createTlsServer({ key: fixture.read('key'), cert: fixture.read('cert') }, (socket) =>
    relaySocket(socket, new URL(fixture.provider.url).port),
  )
  fixture.env.NODE_EXTRA_CA_CERTS = `${fixture.cwd}/cert`
  return { box: fixture, server, tlsPort: await listenOnLoopback(t, server) }
}

/** Starts a CONNECT proxy and returns the environment variables that route the provider's requests through it. */
async function startProxy(t, onTunnel) {
  const proxy = createServer().on('connect', (request, socket) => {
    socket.write('HTTP/1.1 200 OK\r\n\r\n')
    onTunnel(socket, request.url)
  })
  return {
    CHAT_BASE_URL: 'https://model.invalid/v1',
    HTTPS_PROXY: `http://127.0.0.1:${await listenOnLoopback(t, proxy)}`,
  }
}

test('TLS uses one connection, opened while stdin is read, and goes through a proxy if one is set', async (t) => {
  const { box: fixture, tlsPort } = await createTlsFixture(t)
  fixture.env.CHAT_BASE_URL = `https://127.0.0.1:${tlsPort}/v1`

  const chatProcess = fixture.start(['hi'], { input: null })
  await waitUntil(() => fixture.provider.sockets.length === 1)
  chatProcess.child.stdin.end('input')
  assert.deepEqual(
    [(await chatProcess.done).stdout, fixture.requests.length, fixture.provider.sockets.length],
    ['ok\n', 2, 1],
  )
  assert.match((await fixture.run(['hi'], { env: { NODE_EXTRA_CA_CERTS: undefined } })).stderr, /self.signed/)

  const tunnels = []
  const env = await startProxy(t, (socket, target) => {
    tunnels.push(target)
    relaySocket(socket, tlsPort)
  })
  assert.equal((await fixture.run(['hi'], { env })).stdout, 'ok\n')
  assert.deepEqual(tunnels, ['model.invalid:443'])
})

test('a request that does not wait for stdin also uses the preconnected socket', async (t) => {
  const { box: fixture, server, tlsPort } = await createTlsFixture(t)
  let connectionCount = 0
  server.on('connection', () => connectionCount++)
  const { stdout, stderr } = await fixture.run(['hi'], { env: { CHAT_BASE_URL: `https://127.0.0.1:${tlsPort}/v1` } })
  assert.deepEqual([stdout, connectionCount], ['ok\n', 1], stderr)
})

/** Preload script that blocks the event loop when a request gets its socket, until the file `resume` exists. */
const BLOCK_ON_SOCKET_SCRIPT = `
const { existsSync, writeFileSync } = require('node:fs')
const { prototype } = require('node:http').ClientRequest
const { onSocket } = prototype
prototype.onSocket = function (...args) {
  writeFileSync('blocked', '')
  while (!existsSync('resume')) Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 10)
  onSocket.apply(this, args)
}`

for (const route of ['a preconnected socket', 'a proxy tunnel']) {
  test(
    `${route} is used although TLS handshake records are unread when the request starts`,
    SKIP_ON_BINARY,
    async (t) => {
      const { box: fixture, tlsPort } = await createTlsFixture(t)
      const usesProxy = route === 'a proxy tunnel'
      let connectionCount = 0
      const clientHello = Promise.withResolvers()
      async function relayWhenBlocked(socket) {
        connectionCount++
        socket.once('readable', clientHello.resolve)
        await waitUntil(() => existsSync(`${fixture.cwd}/blocked`))
        relaySocket(socket, tlsPort).once('data', () => fixture.write('resume', ''))
      }
      const env = usesProxy
        ? await startProxy(t, relayWhenBlocked)
        : { CHAT_BASE_URL: `https://127.0.0.1:${await listenOnLoopback(t, createTcpServer(relayWhenBlocked))}/v1` }
      env.NODE_OPTIONS = `--require ${fixture.write('block.cjs', BLOCK_ON_SOCKET_SCRIPT)}`

      const chatProcess = fixture.start(['hi'], { input: null, env })
      if (!usesProxy) await Promise.race([clientHello.promise, chatProcess.done])
      chatProcess.child.stdin.end('input')
      const { stdout, stderr } = await chatProcess.done
      assert.deepEqual([stdout, connectionCount], ['ok\n', 1], stderr)
    },
  )
}

test('a model that rejects tools is retried without them, and the next model has them restored', async (t) => {
  const toolsUnsupportedError = createHttpErrorReply(400, { message: 'tiny does not support tools' })
  const fixture = await createFixture(t, ({ body }) =>
    body.tools && body.model === 'mock' ? toolsUnsupportedError : 'ok',
  )
  const run = await fixture.run(['hi'])
  assert.equal(run.stdout, 'ok\n')
  assert.match(run.stderr, /does not support tools/)
  await fixture.run(['-c', '-m', 'bigger', 'hi'])
  assert.ok(fixture.getToolNames(-1).includes('read'))
})

test('silent prompt truncation by the server is reported as an error', async (t) => {
  const fixture = await createFixture(t, [
    { text: 'guess', usage: { input: 4096 } },
    { text: 'fine', usage: { input: 19_000 } },
  ])
  const input = 'some words of text '.repeat(4500)
  const run = await fixture.run(['sum up'], { input })
  assert.deepEqual([run.code, run.stdout], [4, ''])
  assert.match(run.stderr, /prompt to 4096 tokens.*OLLAMA_CONTEXT_LENGTH/)
  assert.equal((await fixture.run(['sum up'], { input })).stdout, 'fine\n')
  fixture.provider.script = [{ text: 'guess', usage: { input: 4096 } }]
  assert.equal((await fixture.run([], { input: '12:00:01 INFO started\n'.repeat(700) })).code, 4)
  assert.equal((await fixture.run([], { input: `${'─'.repeat(80)}\n`.repeat(400) })).code, 0)
  assert.equal((await fixture.run([], { input: 'internationalization '.repeat(2000) })).code, 0)
})

/** Returns a base URL that resets the connection instead of relaying request number `droppedNumber`. */
async function startDroppingRelay(t, fixture, droppedNumber) {
  let requestCount = 0
  const relay = createTcpServer((socket) => {
    const upstream = connect(new URL(fixture.provider.url).port, '127.0.0.1')
    pipeline(upstream, socket, () => {})
    socket.on('data', (chunk) => {
      const isDropped = `${chunk}`.startsWith('POST ') && ++requestCount === droppedNumber
      if (isDropped) socket.resetAndDestroy()
      else upstream.write(chunk)
    })
  })
  return `http://127.0.0.1:${await listenOnLoopback(t, relay)}/v1`
}

test('a request is resent without a retry only if a reused connection is reset', async (t) => {
  const fixture = await createFixture(t, [createToolCallReply('glob', { pattern: '*' }), 'ok'])
  configureProfile(fixture, { baseURL: await startDroppingRelay(t, fixture, 1), retries: 0 })
  const failedRun = await fixture.run(['hi'])
  assert.match(failedRun.stderr, /^chat: Cannot reach /)
  assert.equal(fixture.requests.length, 0)

  configureProfile(fixture, { baseURL: await startDroppingRelay(t, fixture, 2), retries: 0 })
  const { stdout, stderr } = await fixture.run(['-q', 'hi'])
  assert.deepEqual([stdout, stderr, fixture.requests.length], ['ok\n', '', 2])
})

test('an invalid header is a usage error that does not print its value', async (t) => {
  const fixture = await createFixture(t)
  for (const headers of [
    { 'x-team': 'private\nline' },
    { 'x-team': 'private✓' },
    { 'x-team': 'private\x01' },
    { 'x team': 'private' },
  ]) {
    configureProfile(fixture, { headers })
    const { code, stderr } = await fixture.run(['hi'])
    assert.match(stderr, /^chat: .*headers.*x.team/)
    assert.deepEqual([code, stderr.includes('private'), fixture.requests.length], [2, false, 0])
  }
})

test('a model request asks for no compression, and no runtime variable prints its headers', async (t) => {
  const fixture = await createFixture(t)
  const { stdout, stderr } = await fixture.run(['hi'], { env: { BUN_CONFIG_VERBOSE_FETCH: 'curl' } })
  assert.deepEqual([stdout, stderr, fixture.requests[0].headers['accept-encoding']], ['ok\n', '', undefined])
})

/** Returns a base URL whose server answers each request with `rawResponse` and closes the connection. */
async function startRawServer(t, rawResponse) {
  const server = createTcpServer((socket) => socket.on('error', () => {}).once('data', () => socket.end(rawResponse)))
  return `http://127.0.0.1:${await listenOnLoopback(t, server)}/v1`
}

const CHUNKED_RESPONSE_HEAD = 'HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n'

test('a transport error prints neither the query string nor advice about fetch options', async (t) => {
  const fixture = await createFixture(t)
  for (const rawResponse of ['', 'not HTTP\r\n', `${CHUNKED_RESPONSE_HEAD}zz\r\n`]) {
    configureProfile(fixture, { baseURL: `${await startRawServer(t, rawResponse)}?signature=private`, retries: 0 })
    const { code, stderr } = await fixture.run(['hi'])
    assert.equal(code, 3)
    assert.doesNotMatch(stderr, /private|verbose/)
  }
})
