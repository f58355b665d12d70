// Adds stored OAuth tokens to requests and refreshes them. Never opens a browser.
import { readFileSync, rmSync } from 'node:fs'
import { join } from 'node:path'
import type { FetchLike, OAuthClientInformationMixed } from '@modelcontextprotocol/client'
import type { Host } from 'pipechat'
import { attempt, withLock, writePrivate } from 'pipechat/kit'
import type { RemoteTarget, ServerConfig } from './config.ts'
import { createOAuthFetch } from './http.ts'
import { quoteServerName } from './names.ts'
import { describeOAuthError } from './oauth-responses.ts'
import {
  applyTokens,
  disableClientReuse,
  getCredentialsPath,
  type OAuthCredentials,
  readCredentials,
  writeCredentials,
} from './oauth-store.ts'

/** OAuth error codes that invalidate the credentials. After any other error, a later refresh may succeed. */
const TOKEN_ERROR_CODES = [
  'invalid_grant',
  'invalid_token',
  'access_denied',
  // GitHub and Slack use their own codes, with HTTP 200.
  'bad_refresh_token',
  'invalid_refresh_token',
  'token_revoked',
]
const CLIENT_ERROR_CODES = ['invalid_client', 'unauthorized_client', 'incorrect_client_credentials']

/** Parameters of the WWW-Authenticate header of a rejected request. */
export interface AuthChallenge {
  scope?: string
  metadataUrl?: string
}

/** Authorization failed, so the server did not execute the request. */
export class AuthorizationError extends Error {}

/** An authorization failure that only a new login can resolve. */
export class LoginRequiredError extends AuthorizationError {}

export interface OAuthAccount {
  name: string
  remote: RemoteTarget
  file: string
  getCredentials(): OAuthCredentials | undefined
  /** Wraps `fetch` to add the bearer token. `onAuthError` is called with each `AuthorizationError` that it throws. */
  authorize(fetch: FetchLike, onAuthError: (error: unknown) => void): FetchLike
  /** Returns the most recent challenge, which another process may have received. */
  getChallenge(): AuthChallenge | undefined
  clearChallenge(): void
  /** Waits for pending token refreshes. Exiting during one would lose a single-use refresh token. */
  waitForRefresh(): Promise<unknown>
}

/** Returns the stored client information, with the entry's `clientSecret` if the client IDs match. */
export const getOAuthClient = ({ client }: OAuthCredentials, { oauth }: RemoteTarget): OAuthClientInformationMixed =>
  oauth?.clientId === client.client_id ? { ...client, client_secret: oauth.clientSecret } : client

export function openOAuthAccount({ name, cacheKey, target }: ServerConfig, host: Host): OAuthAccount | undefined {
  if (!('url' in target) || !target.oauth) return undefined
  const remote = target
  const file = getCredentialsPath(name, remote.url, host)
  const challengeFile = join(host.paths.cache, 'mcp', `${cacheKey}.challenge`)
  const loadCredentials = (): OAuthCredentials | undefined => readCredentials(file, host)
  let latestChallenge: AuthChallenge | undefined
  let refreshQueue: Promise<unknown> = Promise.resolve()

  /** If another process refreshed the tokens while this one waited for the lock, returns those tokens. */
  function refreshCredentials(staleCredentials: OAuthCredentials): Promise<OAuthCredentials | undefined> {
    async function refreshIfUnchanged(): Promise<OAuthCredentials | undefined> {
      const currentCredentials = loadCredentials()
      const isUnchanged = JSON.stringify(currentCredentials) === JSON.stringify(staleCredentials)
      if (!isUnchanged) return currentCredentials
      // Write first, so that a full disk is detected before the refresh token is consumed.
      writeCredentials(file, staleCredentials, host)
      const refreshedCredentials = await requestTokenRefresh(staleCredentials, remote, host)
      writeCredentials(file, refreshedCredentials, host)
      return refreshedCredentials
    }
    const refreshPromise = refreshQueue.then(() => withLock(file, refreshIfUnchanged))
    refreshQueue = refreshPromise.catch(() => {})
    return refreshPromise.catch((error) => {
      throw new AuthorizationError(`token refresh failed: ${describeOAuthError(error)}`)
    })
  }

  async function toLoginRequiredError(
    response: Response,
    credentials?: OAuthCredentials,
  ): Promise<LoginRequiredError | undefined> {
    if (response.status !== 401 && response.status !== 403) return undefined
    const { extractWWWAuthenticateParams } = await import('@modelcontextprotocol/client')
    const { error, scope, resourceMetadataUrl } = extractWWWAuthenticateParams(response)
    const lacksScope = error === 'insufficient_scope'
    if (response.status === 403 && !lacksScope) return undefined
    await response.body?.cancel()
    latestChallenge = { scope, metadataUrl: resourceMetadataUrl?.href }
    attempt(() => writePrivate(challengeFile, JSON.stringify(latestChallenge)))

    const loginCommand = `chat /mcp login ${quoteServerName(name)}`
    // A server that sends no resource metadata URL may expect an API key instead of OAuth.
    const requirement = resourceMetadataUrl
      ? 'an OAuth login. Run'
      : 'a valid API key in "headers", or an OAuth login. To log in, run'
    if (!credentials) return new LoginRequiredError(`it requires ${requirement}: ${loginCommand}`)
    if (!lacksScope) return new LoginRequiredError(`the login has expired or was revoked. Run: ${loginCommand}`)
    const hint = remote.oauth?.scope ? 'Add it to "oauth.scope", then run' : 'Run'
    return new LoginRequiredError(
      `the token lacks ${scope ? `the scope "${scope}"` : 'a required scope'}. ${hint}: ${loginCommand}`,
    )
  }

  async function sendAuthorizedRequest(fetch: FetchLike, url: string | URL, init: RequestInit = {}): Promise<Response> {
    // The SDK calls this function for each redirect. The token must not be sent to another origin.
    if (new URL(url).origin !== new URL(remote.url).origin) return fetch(url, init)
    function sendWithCredentials(credentials?: OAuthCredentials): Promise<Response> {
      const headers = new Headers(init.headers)
      if (credentials?.tokens) headers.set('authorization', `Bearer ${credentials.tokens.access_token}`)
      return fetch(url, { ...init, headers })
    }

    let credentials = loadCredentials()
    // DELETE terminates the session at shutdown. Skip the refresh, which process exit could interrupt.
    if (init.method === 'DELETE') return sendWithCredentials(credentials)
    if (credentials?.tokens?.refresh_token && Date.now() >= (credentials.renewAt ?? Infinity))
      credentials = await refreshCredentials(credentials)
    let response = await sendWithCredentials(credentials)
    if (response.status === 401 && credentials?.tokens?.refresh_token) {
      await response.body?.cancel()
      credentials = await refreshCredentials(credentials)
      response = await sendWithCredentials(credentials)
    }
    const loginError = await toLoginRequiredError(response, credentials)
    if (loginError) throw loginError
    return response
  }

  return {
    name,
    remote,
    file,
    getCredentials: loadCredentials,
    authorize: (fetch, onAuthError) => (url, init) =>
      sendAuthorizedRequest(fetch, url, init).catch((error) => {
        if (error instanceof AuthorizationError) onAuthError(error)
        throw error
      }),
    getChallenge: () => attempt(() => JSON.parse(readFileSync(challengeFile, 'utf8'))) ?? latestChallenge,
    clearChallenge() {
      latestChallenge = undefined
      attempt(() => rmSync(challengeFile))
    },
    waitForRefresh: () => refreshQueue,
  }
}

async function requestTokenRefresh(
  credentials: OAuthCredentials,
  remote: RemoteTarget,
  host: Host,
): Promise<OAuthCredentials> {
  const { OAuthError, refreshAuthorization } = await import('@modelcontextprotocol/client')
  try {
    const tokens = await refreshAuthorization(credentials.issuer, {
      metadata: credentials.metadata,
      clientInformation: getOAuthClient(credentials, remote),
      refreshToken: credentials.tokens?.refresh_token ?? '',
      resource: credentials.resource,
      fetchFn: createOAuthFetch(host),
    })
    return applyTokens(credentials, tokens)
  } catch (error) {
    const code = error instanceof OAuthError ? error.code : ''
    if (TOKEN_ERROR_CODES.includes(code)) return { ...credentials, tokens: undefined }
    if (CLIENT_ERROR_CODES.includes(code)) return { ...disableClientReuse(credentials), tokens: undefined }
    throw error
  }
}
