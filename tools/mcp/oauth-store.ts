// Stores OAuth credentials in private files. File names hash the server name and URL, so servers never share a file.
import { existsSync, readdirSync, readFileSync } from 'node:fs'
import { join } from 'node:path'
import type {
  AuthorizationServerMetadata,
  OAuthClientInformationMixed,
  OAuthTokens,
} from '@modelcontextprotocol/client'
import type { Host } from 'pipechat'
import { attempt, isObject, writePrivate } from 'pipechat/kit'
import { hashJson } from './names.ts'

const FORMAT_VERSION = 1
/** A token is refreshed before it expires by 10% of its lifetime, up to this margin. */
const MAX_REFRESH_MARGIN_SECONDS = 30

export interface OAuthCredentials {
  /** Generated at each login and preserved by a token refresh. */
  id: string
  /** The authorization server that issued `tokens`. Refreshes use it even if the MCP server later names another. */
  issuer: string
  metadata?: AuthorizationServerMetadata
  resource?: string
  /** URL of the protected resource metadata, which the server sends only to an unauthenticated client. */
  metadataUrl?: string
  /** Excludes a `clientSecret` that is configured in the server entry. */
  client: OAuthClientInformationMixed
  scope?: string
  /** `undefined` after the authorization server has permanently rejected a refresh. */
  tokens?: OAuthTokens
  renewAt?: number
}

const getSecretsDirectory = (host: Host): string => join(host.paths.state, 'secrets')
const getFilePrefix = (serverName: string): string => `mcp-${hashJson(serverName).slice(0, 16)}-`

export const getCredentialsPath = (serverName: string, url: string, host: Host): string =>
  join(getSecretsDirectory(host), `${getFilePrefix(serverName)}${hashJson(new URL(url).href).slice(0, 32)}.json`)

/** Includes the files for URLs that were previously configured under `serverName`. */
export function listCredentialsFiles(serverName: string, host: Host): string[] {
  const directory = getSecretsDirectory(host)
  const files = existsSync(directory) ? readdirSync(directory) : []
  return files.filter((file) => file.startsWith(getFilePrefix(serverName))).map((file) => join(directory, file))
}

/** Returns `undefined` for a missing or corrupt file, which the next login replaces. */
export function readCredentials(file: string, host: Host): OAuthCredentials | undefined {
  const storedValue: unknown = attempt(() => JSON.parse(readFileSync(file, 'utf8')))
  if (isObject(storedValue) && Number(storedValue.version) > FORMAT_VERSION) {
    throw new Error(
      `unsupported credentials version ${storedValue.version}, expected ${FORMAT_VERSION}. Update chat, or delete ${file} and log in again.`,
    )
  }
  if (!isCredentials(storedValue)) return undefined
  registerSecrets(storedValue, host)
  return storedValue
}

export function writeCredentials(file: string, credentials: OAuthCredentials, host: Host): void {
  registerSecrets(credentials, host)
  writePrivate(file, `${JSON.stringify({ ...credentials, version: FORMAT_VERSION }, null, 2)}\n`)
}

export function applyTokens(
  credentials: OAuthCredentials,
  { id_token: _unused, ...tokens }: OAuthTokens,
): OAuthCredentials {
  const lifetimeSeconds = tokens.expires_in
  const renewAt = lifetimeSeconds
    ? Date.now() + (lifetimeSeconds - Math.min(lifetimeSeconds / 10, MAX_REFRESH_MARGIN_SECONDS)) * 1000
    : undefined
  return { ...credentials, tokens, renewAt }
}

/** A login reuses a registered client only with one of its `redirect_uris`. Refreshes do not need them. */
export const disableClientReuse = (credentials: OAuthCredentials): OAuthCredentials => ({
  ...credentials,
  client: { ...credentials.client, redirect_uris: [] },
})

function isCredentials(value: unknown): value is OAuthCredentials {
  if (!isObject(value) || value.version !== FORMAT_VERSION || !isObject(value.client)) return false
  const token = isObject(value.tokens) ? value.tokens.access_token : (value.tokens ?? '')
  return [value.id, value.issuer, value.client.client_id, token].every((field) => typeof field === 'string')
}

function registerSecrets({ tokens, client }: OAuthCredentials, host: Host): void {
  for (const secret of [tokens?.access_token, tokens?.refresh_token, client.client_secret]) {
    if (typeof secret === 'string') host.addSecret(secret)
  }
}
