// OAuth login to MCP servers, tested against a loopback authorization server.

import assert from 'node:assert/strict'
import { existsSync, readdirSync, readFileSync, statSync, writeFileSync } from 'node:fs'
import { createServer } from 'node:net'
import { join } from 'node:path'
import test from 'node:test'
import { listen, startOAuthServer } from '../../fixtures/mcp/oauth-server.js'
import { createToolCallReply, parseJsonLines, waitUntil } from '../../support/fixture.js'
import { createMcpFixture, createToolCallsReply, getMcpFixturePath, nodePath } from '../../support/mcp.js'
import { KEYS, toControlKey } from '../../support/terminal.js'

const AUTHORIZED_RESULT = /^You sent Bearer \[redacted \w+\]$/

async function createOAuthFixture(t, settings, entry) {
  const fixture = await createMcpFixture(t, createToolCallReply('s_whoami'), {
    BROWSER: `"${nodePath}" "${getMcpFixturePath('browser.js')}" %s`,
  })
  const oauthServer = await startOAuthServer(t, settings)
  fixture.servers({ s: { url: oauthServer.url, startupTimeout: 45, ...entry } })
  const secretsDirectory = join(fixture.state, 'secrets')
  return Object.assign(fixture, {
    world: oauthServer,
    login: (options) => fixture.run(['/mcp', 'login', 's'], options),
    tokenFiles: () =>
      existsSync(secretsDirectory) ? readdirSync(secretsDirectory).map((file) => join(secretsDirectory, file)) : [],
    editSignIn(changes) {
      const [file] = fixture.tokenFiles()
      writeFileSync(file, JSON.stringify({ ...JSON.parse(readFileSync(file, 'utf8')), ...changes }))
    },
  })
}

async function createLoggedInFixture(t, settings, entry) {
  const fixture = await createOAuthFixture(t, settings, entry)
  const { code, stderr } = await fixture.login()
  assert.equal(code, 0, stderr)
  return fixture
}

/** Follows the printed authorization URL and returns the callback URL, as a remote browser would. */
async function fetchCallbackUrl(getOutput) {
  const [authorizationUrl] = await waitUntil(() => getOutput().match(/http:\S+\/authorize\S+(?=\s)/))
  return (await fetch(authorizationUrl, { redirect: 'manual' })).headers.get('location')
}

test('a run suggests the login command and continues; login and logout take effect immediately', async (t) => {
  const fixture = await createOAuthFixture(t)
  fixture.servers({ s: { url: fixture.world.url }, other: fixture.plain('other') })
  fixture.reply = createToolCallReply('other_echo')
  const initialRun = await fixture.go()
  assert.match(initialRun.stderr, /"s" is not available: it requires an OAuth login\. Run: chat \/mcp login s\n/)
  assert.deepEqual(
    [initialRun.code, fixture.getToolResults(), fixture.world.authorityRequests],
    [0, ['called echo'], []],
  )
  assert.match(
    (await fixture.run(['/mcp'])).stdout,
    /^s +needs sign-in +Run: chat \/mcp login s\nother +ready +1 tool\n$/,
  )

  const loginRun = await fixture.login()
  assert.doesNotMatch(loginRun.stderr, /not available/)
  assert.match(loginRun.stderr, /open this URL:\s+http:\S+\/authorize\?/)
  assert.match(loginRun.stdout, /^Logged in to s, which has 1 tool\./)
  fixture.reply = createToolCallReply('s_whoami')
  assert.doesNotMatch((await fixture.go()).stderr, /not available/)
  assert.match(fixture.getToolResults()[0], AUTHORIZED_RESULT)
  assert.equal(parseJsonLines((await fixture.run(['--json', '/mcp'])).stdout)[0].state, 'signed in')

  assert.equal((await fixture.run(['--dry-run', '/mcp', 'logout', 's'])).code, 2)
  assert.equal((await fixture.run(['/mcp', 'logout', 's'])).stdout, 'Logged out of s.\n')
  assert.deepEqual([fixture.tokenFiles(), fixture.world.revoked], [[], [fixture.world.issued[1]]])
  fixture.reply = undefined
  assert.match((await fixture.go()).stderr, /requires an OAuth login/)
  assert.deepEqual(fixture.getServerToolNames('s'), [])
})

test('tokens are private and versioned, and masked even in a run that uses no server', async (t) => {
  const fixture = await createLoggedInFixture(t)
  const [file] = fixture.tokenFiles()
  assert.deepEqual([statSync(file).mode & 0o777, statSync(join(file, '..')).mode & 0o777], [0o600, 0o700])
  assert.equal(JSON.parse(fixture.read(file)).version, 1)
  await fixture.go()
  fixture.reply = createToolCallReply('bash', { command: `cat ${file}` })
  const { stderr } = await fixture.go()
  assert.match(fixture.getToolResults()[0], /"refresh_token": "\[redacted/)
  const storedContents = [...fixture.cacheFiles(), ...fixture.listSessions().map(fixture.getJournalPath)].map((path) =>
    fixture.read(path),
  )
  for (const content of [stderr, ...fixture.requests.map(({ raw }) => raw), ...storedContents]) {
    assert.ok(!fixture.world.issued.some((token) => content.includes(token)))
  }
  fixture.reply = createToolCallReply('read', { path: file })
  assert.equal((await fixture.run(['go'])).code, 5)
})

test('corrupt credentials are ignored, and a newer format version is not overwritten', async (t) => {
  const fixture = await createLoggedInFixture(t)
  fixture.editSignIn({ version: 2 })
  assert.match((await fixture.login()).stderr, /unsupported credentials version 2, expected 1/)
  assert.equal(JSON.parse(fixture.read(fixture.tokenFiles()[0])).version, 2)
  writeFileSync(fixture.tokenFiles()[0], '{"version":1,"tok')
  assert.match((await fixture.go()).stderr, /requires an OAuth login/)
  assert.equal((await fixture.login()).code, 0)
})

for (const [cause, expireToken] of [
  ['the server rejects the token', () => {}],
  ['the token expires', (fixture) => fixture.editSignIn({ renewAt: 1 })],
]) {
  test(`twenty concurrent runs share one token refresh when ${cause}`, async (t) => {
    const fixture = await createLoggedInFixture(t)
    fixture.world.accessTokens.clear()
    expireToken(fixture)
    const runs = await Promise.all(Array.from({ length: 20 }, () => fixture.go('--no-save')))
    assert.deepEqual(new Set(runs.map(({ code }) => code)), new Set([0]))
    const results = fixture.requests.flatMap(({ body }) => body.messages.filter(({ role }) => role === 'tool'))
    assert.deepEqual(
      [results.filter(({ content }) => AUTHORIZED_RESULT.test(content)).length, fixture.world.refreshes],
      [20, 1],
    )
  })
}

test('a transient refresh failure preserves the credentials, and a rejected refresh invalidates them', async (t) => {
  const fixture = await createLoggedInFixture(t)
  const { world: oauthServer } = fixture
  oauthServer.accessTokens.clear()
  oauthServer.isDown = true
  await fixture.go()
  assert.match(fixture.getToolResults()[0], /token refresh failed: temporarily_unavailable$/)
  oauthServer.isDown = false
  await fixture.go()
  assert.match(fixture.getToolResults()[0], AUTHORIZED_RESULT)

  oauthServer.accessTokens.clear()
  oauthServer.refreshTokens.clear()
  for (const _ of ['refused', 'remembered']) {
    assert.match((await fixture.go()).stderr, /the login has expired or was revoked\. Run: chat \/mcp login s/)
  }
  assert.deepEqual([oauthServer.refreshes, oauthServer.authorizations.length], [2, 1])
  assert.match((await fixture.run(['/mcp'])).stdout, /needs sign-in/)
})

test('a token is never sent to another URL, redirect target, project server or authorization server', async (t) => {
  const fixture = await createLoggedInFixture(t, {}, { headers: { 'X-Team': 'blue' } })
  const { world: oauthServer } = fixture
  const otherServer = await startOAuthServer(t)
  const getAuthorizedRequests = () => otherServer.mcpRequests.filter(({ headers }) => headers.authorization)
  assert.deepEqual(
    oauthServer.authorityRequests.filter(({ headers }) => headers['x-team']),
    [],
  )

  oauthServer.redirectsTo = otherServer.url
  await fixture.go()
  assert.match(fixture.getToolResults()[0], /^Error: .*HTTP 307/)
  assert.deepEqual(otherServer.mcpRequests, [])
  oauthServer.redirectsTo = undefined

  oauthServer.movedTo = otherServer.issuer
  oauthServer.accessTokens.clear()
  await fixture.go()
  assert.deepEqual([oauthServer.refreshes, otherServer.authorityRequests], [1, []])

  fixture.reply = undefined
  for (const url of [otherServer.url, `${oauthServer.url}/tenant`]) {
    fixture.servers({ s: { url } })
    assert.match((await fixture.go()).stderr, /requires an OAuth login/)
  }
  fixture.servers({ s: { url: oauthServer.url } })
  fixture.write('.mcp.json', JSON.stringify({ s: { url: otherServer.url } }))
  await fixture.run(['--yes', '/trust'])
  assert.match((await fixture.go()).stderr, /requires an OAuth login/)
  assert.ok(otherServer.mcpRequests.length > 0)
  assert.deepEqual(getAuthorizedRequests(), [])
})

test('a login requests the scope that a call lacked, unless the entry sets the scope', async (t) => {
  const fixture = await createLoggedInFixture(t, { callScope: 'write' })
  assert.match((await fixture.go()).stderr, /lacks the scope "write"\. Run: chat \/mcp login s/)
  assert.doesNotMatch(fixture.getToolResults()[0], /unknown/)
  await fixture.login()
  await fixture.go()
  assert.match(fixture.getToolResults()[0], AUTHORIZED_RESULT)

  fixture.servers({ s: { url: fixture.world.url, oauth: { scopes: ['read'] } } })
  await fixture.login()
  assert.match((await fixture.go()).stderr, /Add it to "oauth.scope"/)
  await fixture.login()
  assert.deepEqual(
    fixture.world.authorizations.map(({ scope }) => scope),
    ['read', 'read write', 'read', 'read'],
  )
})

test('a server may require a login only for tool calls', async (t) => {
  const fixture = await createOAuthFixture(t, { listsFreely: true })
  assert.match((await fixture.go()).stderr, /requires an OAuth login/)
  assert.equal((await fixture.login()).code, 0)
  await fixture.go()
  assert.match(fixture.getToolResults()[0], AUTHORIZED_RESULT)
})

test("a preregistered client's port and secret are used, and the secret is sent only to its issuer", async (t) => {
  const fixture = await createOAuthFixture(t, { registers: false })
  assert.match((await fixture.login()).stderr, /set "clientId" and "port" under "oauth"/)
  const probe = createServer().listen(0, '127.0.0.1')
  await waitUntil(() => probe.listening)
  const { port } = probe.address()
  fixture.env.APP = 'app-secret-0123456789'
  fixture.servers({ s: { url: fixture.world.url, oauth: { clientId: 'mine', clientSecret: '${APP}', port } } })
  assert.match((await fixture.login()).stderr, /cannot listen on port \d+ \(EADDRINUSE\)/)
  probe.close()

  assert.equal((await fixture.login()).code, 0)
  assert.equal(fixture.world.authorizations[0].redirect_uri, `http://127.0.0.1:${port}/callback`)
  assert.doesNotMatch(fixture.read(fixture.tokenFiles()[0]), /app-secret/)
  fixture.world.accessTokens.clear()
  await fixture.go()
  const tokenRequests = fixture.world.authorityRequests.filter(({ pathname }) => pathname === '/token')
  const basicAuthHeader = `Basic ${btoa('mine:app-secret-0123456789')}`
  assert.deepEqual(
    tokenRequests.map(({ headers }) => headers.authorization),
    [basicAuthHeader, basicAuthHeader],
  )

  const otherServer = await startOAuthServer(t)
  fixture.world.movedTo = otherServer.issuer
  fixture.world.accessTokens.clear()
  fixture.world.refreshTokens.clear()
  assert.match((await fixture.login()).stderr, /the issuer is now .* first run: chat \/mcp logout s/)
  assert.deepEqual(otherServer.authorizations, [])
})

test('the callback URL can be piped to stdin, and an invalid one is ignored', async (t) => {
  const fixture = await createOAuthFixture(t)
  const chatProcess = fixture.start(['/mcp', 'login', 's'], { input: null, env: { BROWSER: 'no-such-browser' } })
  const callbackUrl = await fetchCallbackUrl(() => chatProcess.stderr)
  const invalidStateUrl = callbackUrl.replace(/state=\w/, 'state=_')
  assert.equal((await fetch(invalidStateUrl)).status, 400)
  chatProcess.child.stdin.write(`${invalidStateUrl}\r\n  ${callbackUrl}\r\n`)
  const { code, stderr } = await chatProcess.done
  assert.equal(code, 0, stderr)
  assert.match(stderr, /Invalid callback URL for this login/)
  assert.match(stderr, /Invalid BROWSER "no-such-browser"/)
})

test('in the REPL, a login can be cancelled or completed by pasting, and login and logout update the tools', async (t) => {
  const fixture = await createOAuthFixture(t)
  fixture.servers({ s: { url: fixture.world.url }, other: { ...fixture.plain('other'), colour: 'blue' } })
  const terminal = await fixture.terminal(['--yes'], { env: { BROWSER: 'true' }, cols: 600 })
  await terminal.waitFor('/help for commands')
  terminal.type(`/mcp login s${KEYS.enter}`)
  await terminal.waitFor('Paste the URL')
  terminal.type(toControlKey('c'))
  await terminal.waitFor('the login was cancelled')
  terminal.type(`/mcp login s${KEYS.enter}`)
  terminal.type(`${await fetchCallbackUrl(() => terminal.text().split('the login was cancelled')[1])}${KEYS.enter}`)
  await terminal.waitFor('Logged in to s')
  terminal.type(`go${KEYS.enter}`)
  await terminal.waitFor('done')
  assert.match(fixture.getToolResults()[0], AUTHORIZED_RESULT)
  assert.equal(terminal.text().split('which are ignored: colour').length, 2)

  fixture.reply = createToolCallReply('other_echo')
  terminal.type(`/mcp logout s${KEYS.enter}`)
  await terminal.waitFor('Logged out of s')
  terminal.type(`go${KEYS.enter}`)
  await terminal.waitFor(/done.*done/s)
  assert.deepEqual(
    [fixture.getServerToolNames('s'), fixture.getToolResults()[1], fixture.starts('other').length],
    [[], 'called echo', 1],
  )
})

test('a failed login reports the cause and stores no credentials', async (t) => {
  const fixture = await createOAuthFixture(t, { denies: true })
  async function assertMcpCommandFails(args, expected) {
    const { code, stderr } = await fixture.run(['/mcp', ...args])
    assert.deepEqual([code, fixture.tokenFiles()], [2, []])
    assert.match(stderr, expected)
  }
  await assertMcpCommandFails(['login', 's'], /authorization was denied \(access_denied\)/)
  fixture.world.page = 'file:///no/such/page'
  await assertMcpCommandFails(['login', 's'], /the authorization endpoint must be an https:\/\/ URL/)

  const url = await listen(t, () => [404, {}])
  const header = { url, headers: { authorization: 'Bearer 0123456789' } }
  fixture.servers({ open: { url }, local: fixture.plain('local'), header, off: { url, disabled: true } })
  await assertMcpCommandFails(['login', 'open'], /no authentication challenge or OAuth metadata/)
  await assertMcpCommandFails(['login', 'local'], /it is a local program/)
  await assertMcpCommandFails(['login', 'header'], /Authorization header/)
  await assertMcpCommandFails(['login', 'off'], /is disabled/)
  await assertMcpCommandFails(['logout', 'nobody'], /Configured servers: open, local, header, off\./)
  await assertMcpCommandFails(['login'], /Invalid arguments "login"\. Usage: \/mcp \[login NAME/)
})

test('concurrent calls in one run share a token refresh', async (t) => {
  const fixture = await createLoggedInFixture(t)
  fixture.world.accessTokens.clear()
  fixture.provider.script = ({ body }) =>
    body.messages.at(-1).role === 'tool' ? 'done' : createToolCallsReply(['s_whoami'])
  const { stdout } = await fixture.run(['--yes', '--each', '-t', 's_whoami', 'go'], { input: 'a\nb\nc\nd\n' })
  assert.deepEqual([stdout.match(/done/g).length, fixture.world.refreshes], [4, 1])
  assert.match(fixture.getToolResults()[0], AUTHORIZED_RESULT)
})

test('null and empty optional fields, and a trailing slash on the resource or issuer, are accepted', async (t) => {
  const fixture = await createOAuthFixture(t)
  const { world: oauthServer } = fixture
  Object.assign(oauthServer, {
    resourceFields: { resource: `${oauthServer.url}/`, scopes_supported: null, resource_documentation: '' },
    metadataFields: { issuer: `${oauthServer.issuer}/`, service_documentation: '', scopes_supported: null },
    clientFields: { client_secret: null, client_secret_expires_at: null, logo_uri: '', redirect_uris: null },
    tokenFields: { scope: null, id_token: null, expires_in: null, token_type: '' },
  })
  const { code, stderr } = await fixture.login()
  assert.deepEqual([code, oauthServer.authorizations[0]?.resource], [0, `${oauthServer.url}/`], stderr)

  oauthServer.tokenFields.refresh_token = ''
  oauthServer.accessTokens.clear()
  await fixture.go()
  assert.match(fixture.getToolResults()[0], AUTHORIZED_RESULT)
  assert.equal(JSON.parse(fixture.read(fixture.tokenFiles()[0])).tokens.refresh_token, oauthServer.issued[1])
})

test('an invalid token response is reported by field, and a resource on another path is rejected', async (t) => {
  const fixture = await createOAuthFixture(t, { tokenFields: { access_token: null } })
  assert.match((await fixture.login()).stderr, /sent an invalid response: access_token \([^\n]*\)\n$/)
  fixture.world.resourceFields = { resource: `${fixture.world.url}-other/` }
  assert.match((await fixture.login()).stderr, /Protected resource .* does not match/)
})

test("GitHub's bad_refresh_token with HTTP 200 requires a new login", async (t) => {
  const fixture = await createLoggedInFixture(t)
  fixture.world.refreshReply = [200, { error: 'bad_refresh_token', error_description: 'Expired.', error_uri: null }]
  fixture.world.accessTokens.clear()
  assert.match((await fixture.go()).stderr, /the login has expired or was revoked\. Run: chat \/mcp login s/)
})

test('a login reuses the registered client, unless it was rejected or its last login did not complete', async (t) => {
  const fixture = await createLoggedInFixture(t)
  const { world: oauthServer } = fixture
  async function logInAndCountRegistrations() {
    await fixture.login()
    return oauthServer.authorityRequests.filter(({ pathname }) => pathname === '/register').length
  }
  assert.deepEqual([await logInAndCountRegistrations(), await logInAndCountRegistrations()], [1, 1])
  assert.equal(new Set(oauthServer.authorizations.map(({ redirect_uri }) => redirect_uri)).size, 1)

  oauthServer.denies = true
  assert.equal(await logInAndCountRegistrations(), 1)
  await fixture.go()
  assert.match(fixture.getToolResults()[0], AUTHORIZED_RESULT)
  oauthServer.denies = false
  assert.equal(await logInAndCountRegistrations(), 2)

  oauthServer.refreshReply = [401, { error: 'invalid_client' }]
  oauthServer.accessTokens.clear()
  assert.equal(await logInAndCountRegistrations(), 3)
})

test('an issuer that differs from its metadata URL is accepted only if the entry names it', async (t) => {
  const fixture = await createOAuthFixture(t)
  const { world: oauthServer } = fixture
  const issuer = `${oauthServer.issuer}/tenant`
  oauthServer.metadataFields = { issuer }
  assert.match((await fixture.login()).stderr, /reports the issuer \S+\/tenant, expected .*set it as "issuer" under/)
  fixture.servers({ s: { url: oauthServer.url, oauth: { issuer: `${issuer}-other` } } })
  assert.deepEqual([(await fixture.login()).code, oauthServer.authorizations], [2, []])

  fixture.servers({ s: { url: oauthServer.url, startupTimeout: 45, oauth: { issuer } } })
  assert.equal((await fixture.login()).code, 0)
  oauthServer.accessTokens.clear()
  await fixture.go()
  assert.match(fixture.getToolResults()[0], AUTHORIZED_RESULT)
})
