// OAuth login and logout. The SDK performs discovery, client registration, PKCE and the code exchange.
import { randomUUID } from 'node:crypto'
import { rmSync } from 'node:fs'
import type {
  FetchLike,
  OAuthClientInformationFull,
  OAuthClientInformationMixed,
  OAuthClientProvider,
  OAuthDiscoveryState,
  OAuthTokens,
} from '@modelcontextprotocol/client'
import type { CommandContext } from 'pipechat'
import { attempt, messageOf, withLock } from 'pipechat/kit'
import type { RemoteTarget } from './config.ts'
import { createOAuthFetch, isSecureUrl } from './http.ts'
import { quoteServerName } from './names.ts'
import { getOAuthClient, type OAuthAccount } from './oauth-account.ts'
import { listenForRedirect, type RedirectListener } from './oauth-redirect.ts'
import { describeOAuthError } from './oauth-responses.ts'
import {
  applyTokens,
  disableClientReuse,
  listCredentialsFiles,
  type OAuthCredentials,
  readCredentials,
  writeCredentials,
} from './oauth-store.ts'

/** In-memory state that the SDK saves during a login. It is persisted only after tokens are issued. */
interface AuthFlowState {
  discovery?: OAuthDiscoveryState
  client?: OAuthClientInformationMixed
  resource?: string
  verifier?: string
  authorizationUrl?: URL
  tokens?: OAuthTokens
}

export async function performOAuthLogin(account: OAuthAccount, context: CommandContext): Promise<void> {
  const { auth, computeScopeUnion, discoverOAuthServerInfo } = await import('@modelcontextprotocol/client')
  const { remote, file } = account
  const challenge = account.getChallenge()
  const previousCredentials = account.getCredentials()
  const fetchFn = createDiscoveryFetch(remote, context)
  const resourceMetadataUrl = URL.parse((challenge ?? previousCredentials)?.metadataUrl ?? '') ?? undefined
  const discovery = await discoverOAuthServerInfo(remote.url, {
    resourceMetadataUrl,
    fetchFn,
    skipIssuerMetadataValidation: true,
  })
  const hasMetadata = Boolean(discovery.resourceMetadata ?? discovery.authorizationServerMetadata)
  if (!challenge && !previousCredentials && !hasMetadata)
    throw new Error('the server sent no authentication challenge or OAuth metadata')

  const issuer = discovery.authorizationServerMetadata?.issuer ?? discovery.authorizationServerUrl
  assertExpectedIssuer(issuer, discovery.authorizationServerUrl, remote)
  assertSameIssuer(account, issuer, previousCredentials)
  // `oauth.scope` is an upper bound. Without it, request the union of the previous scope and the challenge's scope.
  const previousScope = previousCredentials?.issuer === issuer ? previousCredentials.scope : undefined
  const scope = remote.oauth?.scope ?? computeScopeUnion(previousScope, challenge?.scope)

  if (!isSecureUrl(new URL(remote.url)))
    context.warn(`The token for "${account.name}" will be sent unencrypted, over http://.`)

  const reusableClient = findReusableClient(previousCredentials, discovery, remote, scope)
  const { redirectListener, client } = await listenForClient(reusableClient, remote.oauth?.redirectUri)
  const flowState: AuthFlowState = { discovery, client }
  const provider = createOAuthProvider(remote, redirectListener, issuer, flowState)
  const serverUrl = new URL(remote.url)
  // The SDK requires the resource to be a prefix of this URL. A resource may have a trailing slash that the URL lacks.
  if (discovery.resourceMetadata) serverUrl.pathname = serverUrl.pathname.replace(/\/?$/, '/')
  const options = { serverUrl, resourceMetadataUrl, scope, fetchFn }
  try {
    // A server that has deleted the client never redirects, so after an incomplete login the next one registers again.
    if (client) await withLock(file, () => disableStoredClientReuse(account, context), context.signal)
    await auth(provider, options).catch((error) => rethrowWithRegistrationHint(error, flowState, hasMetadata))
    if (!flowState.authorizationUrl || !isSecureUrl(flowState.authorizationUrl))
      throw new Error('the authorization endpoint must be an https:// URL')
    const callbackParams = await redirectListener.waitForCallback(flowState.authorizationUrl, account.name, context)
    await auth(provider, { ...options, ...(await extractAuthorizationCode(callbackParams, discovery)) })
  } finally {
    redirectListener.close()
  }

  const credentials: OAuthCredentials = {
    id: randomUUID(),
    issuer,
    metadata: discovery.authorizationServerMetadata,
    resource: flowState.resource,
    metadataUrl: resourceMetadataUrl?.href,
    client: remote.oauth?.clientId
      ? { client_id: remote.oauth.clientId }
      : (flowState.client as OAuthCredentials['client']),
    scope: flowState.authorizationUrl.searchParams.get('scope') ?? undefined,
  }
  const saveCredentials = async () =>
    writeCredentials(file, applyTokens(credentials, flowState.tokens as OAuthTokens), context)
  await withLock(file, saveCredentials, context.signal)
}

/** Sends the entry's `headers`, which a gateway may require, only to the MCP server's origin. */
function createDiscoveryFetch({ url: serverUrl, headers }: RemoteTarget, context: CommandContext): FetchLike {
  const fetch = createOAuthFetch(context, context.signal)
  return (url, init) => {
    if (new URL(url).origin !== new URL(serverUrl).origin) return fetch(url, init)
    return fetch(url, { ...init, headers: { ...headers, ...Object.fromEntries(new Headers(init?.headers)) } })
  }
}

/** Applies RFC 8414, section 3.3, ignoring a trailing slash. `oauth.issuer` replaces the expected value. */
function assertExpectedIssuer(issuer: string, authorizationServerUrl: string, { oauth }: RemoteTarget): void {
  const expectedIssuer = oauth?.issuer ?? authorizationServerUrl
  if (issuer.replace(/\/$/, '') === expectedIssuer.replace(/\/$/, '')) return
  throw new Error(
    `the authorization server ${authorizationServerUrl} reports the issuer ${issuer}, expected ${expectedIssuer}. ` +
      'If the provider documents that issuer, set it as "issuer" under "oauth" in the entry.',
  )
}

/** Returns the dynamically registered client of the previous login, if it is valid for this one. */
function findReusableClient(
  credentials: OAuthCredentials | undefined,
  { authorizationServerMetadata: metadata, authorizationServerUrl }: OAuthDiscoveryState,
  { oauth }: RemoteTarget,
  scope = '',
): OAuthClientInformationFull | undefined {
  if (!credentials || oauth?.clientId || oauth?.clientMetadataUrl) return undefined
  const client = credentials.client as OAuthClientInformationFull
  const isSameServer =
    credentials.issuer === (metadata?.issuer ?? authorizationServerUrl) &&
    credentials.metadata?.token_endpoint === metadata?.token_endpoint
  const hasExpired = (client.client_secret_expires_at || Infinity) * 1000 < Date.now()
  const registeredScopes = client.scope?.split(' ')
  const lacksScope = registeredScopes && scope.split(' ').some((name) => name && !registeredScopes.includes(name))
  return isSameServer && !hasExpired && !lacksScope ? client : undefined
}

/** Listens on the redirect URI of `client`. If that is unavailable, the result has no `client`. */
async function listenForClient(
  client: OAuthClientInformationFull | undefined,
  configuredUri?: string,
): Promise<{ redirectListener: RedirectListener; client?: OAuthClientInformationFull }> {
  const registeredUri = client?.redirect_uris?.find((uri) => uri === (configuredUri ?? uri))
  const redirectListener = registeredUri && (await listenForRedirect(registeredUri).catch(() => undefined))
  return redirectListener ? { redirectListener, client } : { redirectListener: await listenForRedirect(configuredUri) }
}

function disableStoredClientReuse({ file, getCredentials }: OAuthAccount, context: CommandContext): void {
  const credentials = getCredentials()
  if (credentials) writeCredentials(file, disableClientReuse(credentials), context)
}

/** A preregistered client belongs to one issuer, and its secret must not be sent to another. */
function assertSameIssuer(
  { name, remote }: OAuthAccount,
  issuer: string,
  previousCredentials?: OAuthCredentials,
): void {
  if (
    !previousCredentials ||
    previousCredentials.issuer === issuer ||
    previousCredentials.client.client_id !== remote.oauth?.clientId
  )
    return
  throw new Error(
    `the issuer is now ${issuer}, but "clientId" was used with ${previousCredentials.issuer}. ` +
      `If the change is expected, first run: chat /mcp logout ${quoteServerName(name)}`,
  )
}

function createOAuthProvider(
  { oauth = {} }: RemoteTarget,
  redirectListener: RedirectListener,
  issuer: string,
  flowState: AuthFlowState,
): OAuthClientProvider {
  const updateFlowState = (changes: AuthFlowState): void => void Object.assign(flowState, changes)
  if (oauth.clientId) updateFlowState({ client: { client_id: oauth.clientId, client_secret: oauth.clientSecret } })
  return {
    redirectUrl: redirectListener.url,
    clientMetadataUrl: oauth.clientMetadataUrl,
    clientMetadata: {
      client_name: 'pipechat',
      redirect_uris: [redirectListener.url],
      grant_types: ['authorization_code', 'refresh_token'],
      response_types: ['code'],
      token_endpoint_auth_method: selectAuthMethod(flowState.discovery),
    },
    sdkLogger: {},
    state: () => redirectListener.state,
    discoveryState: () => flowState.discovery,
    saveDiscoveryState: (discovery) => updateFlowState({ discovery }),
    clientInformation: () => flowState.client && { ...flowState.client, issuer },
    saveClientInformation: (client) => updateFlowState({ client }),
    saveResourceUrl: (resource) => updateFlowState({ resource }),
    codeVerifier: () => flowState.verifier ?? '',
    saveCodeVerifier: (verifier) => updateFlowState({ verifier }),
    redirectToAuthorization: (authorizationUrl) => updateFlowState({ authorizationUrl }),
    tokens: () => undefined,
    saveTokens: (tokens) => updateFlowState({ tokens }),
  }
}

/** Prefers `none` (a public client), unless the authorization server supports only client secrets. */
function selectAuthMethod(discovery?: OAuthDiscoveryState): string {
  const supportedMethods = discovery?.authorizationServerMetadata?.token_endpoint_auth_methods_supported ?? []
  return (
    ['none', 'client_secret_basic', 'client_secret_post'].find((method) => supportedMethods.includes(method)) ?? 'none'
  )
}

function rethrowWithRegistrationHint(
  error: unknown,
  { client, resource, discovery }: AuthFlowState,
  hasMetadata: boolean,
): never {
  const failedBeforeRegistration = discovery?.resourceMetadata && !resource
  if (client || failedBeforeRegistration) throw error
  const hint = hasMetadata
    ? 'Register an OAuth client with the provider, and set "clientId" and "port" under "oauth" in the entry.'
    : 'The server may not support OAuth. Set a token in "headers" instead.'
  throw new Error(`${describeOAuthError(error)}\n${hint}`)
}

async function extractAuthorizationCode(
  callbackParams: URLSearchParams,
  discovery: OAuthDiscoveryState,
): Promise<{ authorizationCode: string; iss?: string }> {
  const { validateAuthorizationResponseIssuer } = await import('@modelcontextprotocol/client')
  const metadata = discovery.authorizationServerMetadata
  const iss = callbackParams.get('iss') ?? undefined
  // Validate `iss` first, so that an error response from another issuer is also rejected.
  const issParameterSupported = metadata?.authorization_response_iss_parameter_supported === true
  validateAuthorizationResponseIssuer({ iss, expectedIssuer: metadata?.issuer, issParameterSupported })
  const authorizationCode = callbackParams.get('code')
  if (authorizationCode) return { authorizationCode, iss }
  const errorDetails = [
    callbackParams.get('error') ?? 'no authorization code',
    callbackParams.get('error_description'),
  ].filter(Boolean)
  throw new Error(`authorization was denied (${errorDetails.join(': ')})`)
}

/** Deletes and revokes all credentials stored for the server `name`. Resolves to whether any existed. */
export async function performOAuthLogout(
  name: string,
  account: OAuthAccount | undefined,
  context: CommandContext,
): Promise<boolean> {
  const files = listCredentialsFiles(name, context)
  for (const file of files) {
    async function deleteCredentials(): Promise<OAuthCredentials | undefined> {
      const credentials = attempt(() => readCredentials(file, context))
      rmSync(file, { force: true })
      return credentials
    }
    const credentials = await withLock(file, deleteCredentials, context.signal)
    if (!credentials) continue
    const client = file === account?.file ? getOAuthClient(credentials, account.remote) : credentials.client
    await revokeTokens(credentials, client, context).catch((error) => {
      context.warn(
        `Deleted the local tokens of "${name}", but ${credentials.issuer} did not revoke them: ${messageOf(error)}`,
      )
    })
  }
  return files.length > 0
}

/** Revokes `tokens` (RFC 7009) if the authorization server has a secure `revocation_endpoint`. */
async function revokeTokens(
  { metadata, tokens }: OAuthCredentials,
  client: OAuthCredentials['client'],
  context: CommandContext,
): Promise<void> {
  const endpoint = URL.parse((metadata as { revocation_endpoint?: string } | undefined)?.revocation_endpoint ?? '')
  if (!tokens || !endpoint || !isSecureUrl(endpoint)) return
  const { selectClientAuthMethod } = await import('@modelcontextprotocol/client')
  const method = selectClientAuthMethod(client, metadata?.token_endpoint_auth_methods_supported ?? [])
  const { client_id: id, client_secret: secret = '' } = client
  const headers = new Headers({ 'content-type': 'application/x-www-form-urlencoded' })
  const body = new URLSearchParams({ token: tokens.refresh_token ?? tokens.access_token })
  if (method === 'client_secret_basic') headers.set('authorization', `Basic ${btoa(`${id}:${secret}`)}`)
  else body.set('client_id', id)
  if (method === 'client_secret_post') body.set('client_secret', secret)
  const response = await createOAuthFetch(context, context.signal)(endpoint, { method: 'POST', headers, body })
  await response.body?.cancel()
  if (!response.ok) throw new Error(`HTTP ${response.status}`)
}
