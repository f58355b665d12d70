// Parses an entry of `mcpServers`, and accepts the field aliases of other MCP clients.
import { expandHome } from '../../lib/files/home.ts'
import { isObject, type Json, mapValues } from '../../lib/json/json.ts'
import { type Program, readProgram } from '../process/program.ts'
import { flagField, listField, parseStringField, parseStringMapField, secondsField } from './fields.ts'

const TRANSPORT_TYPES = ['stdio', 'local', 'http', 'streamablehttp', 'streamable', 'remote', 'url', 'sse']
const DEFAULT_TIMEOUT_SECONDS = 300
/** Fields that only describe a server, or name its transport, which is detected automatically. */
const METADATA_FIELD =
  /^([/_$#].*|id|name|displayName|title|description|comments?|notes?|version|gallery|source|icons?|transport(Type)?)$/i

/** An unsupported field with such a name, in normalized form, is probably a misspelt restriction. */
const RESTRICTION_FIELD = /^((exc?l|inc?l|dis|den|enab|block|al+ow)\w*tools?|tool|(dis|en)able)$/

type ExpandVariables = (text: string) => string

export interface OAuthSettings {
  clientId?: string
  clientSecret?: string
  clientMetadataUrl?: string
  /** The expected issuer. Defaults to the URL of the authorization server. */
  issuer?: string
  scope?: string
  /** The OAuth redirect URI. Defaults to a loopback URL on a free port. */
  redirectUri?: string
}

interface RemoteServer {
  url: string
  headers: Record<string, string>
  /** Whether the entry indicates the legacy HTTP+SSE transport. */
  sse: boolean
  /** `undefined` if OAuth is disabled or an Authorization header is configured. */
  oauth?: OAuthSettings
}

export interface ServerEntry {
  target: Program | RemoteServer
  /** A file with additional environment variables for a local server. */
  envFile?: string
  /** A tool must match every one of these lists. Names may contain `*` wildcards. */
  allowLists: string[][]
  excluded: string[]
  timeout: number
  startupTimeout?: number
  /** The names of unsupported fields. */
  ignored: string[]
}

const normalizeName = (name: string): string => name.toLowerCase().replace(/[-_]/g, '')
const isEmpty = (value: unknown): boolean =>
  value === null || (typeof value === 'object' && Object.keys(value).length === 0)

/** Looks up fields ignoring case, `_` and `-`, and tracks which fields are unused. */
class FieldReader {
  private readonly remainingFields: Map<string, unknown>

  constructor(fields: Json) {
    this.remainingFields = new Map(Object.entries(fields).filter(([, value]) => value !== null))
  }

  /** Removes and returns the value of the first of `names` that is present. */
  take(...names: string[]): unknown {
    const keys = [...this.remainingFields.keys()]
    const [key] = names.flatMap((name) => keys.filter((rawKey) => normalizeName(rawKey) === normalizeName(name)))
    if (key === undefined) return undefined
    const value = this.remainingFields.get(key)
    this.remainingFields.delete(key)
    return value
  }

  /** Removes each of `names` that is present, and returns its value as a list. */
  takeLists(...names: string[]): string[][] {
    return names.flatMap((name) => {
      const list = this.take(name)
      return list === undefined ? [] : [listField(name, list)]
    })
  }

  takeText(expandVariables: ExpandVariables, ...names: [string, ...string[]]): string | undefined {
    const value = this.take(...names)
    return value === undefined || value === '' ? undefined : expandVariables(parseStringField(names[0], value))
  }

  /** Excludes fields that would have no effect anyway: metadata, empty values, and flags such as `trust: false`. */
  listUnusedFields(): string[] {
    const hasNoEffect = (name: string, value: unknown): boolean =>
      METADATA_FIELD.test(name) || isEmpty(value) || (value === false && /^(trust|autoApprove|alwaysAllow)$/.test(name))
    return [...this.remainingFields].flatMap(([name, value]) => (hasNoEffect(name, value) ? [] : name))
  }
}

/** Flattens nested fields: `command` in Zed, `transport` in Continue, and `requestInit` (headers) in other clients. */
function flattenEntry({ command, transport, requestInit, ...entry }: Json): Json {
  const { path, ...program } = isObject(command) ? command : { path: command ?? null }
  const transportFields = isObject(transport) ? transport : { transport: transport ?? null }
  return { command: path ?? null, ...program, ...transportFields, ...(isObject(requestInit) && requestInit), ...entry }
}

/** Returns `undefined` for a disabled server. A local server's `cwd` may be relative. */
export function readServerEntry(entry: unknown, expandVariables: ExpandVariables): ServerEntry | undefined {
  if (!isObject(entry)) throw new Error('the entry must be a map with "command" or "url"')
  const fields = new FieldReader(flattenEntry(entry))
  const isDisabled = flagField('disabled', fields.take('disabled'))
  if (isDisabled || !flagField('enabled', fields.take('enabled', 'isActive') ?? true)) return

  const type = fields.takeText(String, 'type') ?? 'stdio'
  if (!TRANSPORT_TYPES.includes(normalizeName(type)))
    throw new Error(`"type" must be stdio, http or sse, not "${type}"`)
  const url = fields.takeText(expandVariables, 'url', 'serverUrl', 'httpUrl', 'baseUrl', 'uri')
  const command = fields.take('command', 'cmd')
  if (entry.url === '' && !command) throw new Error('"url" is empty; set a URL, or set "disabled"')
  if (!url === !command) {
    throw new Error(`the entry needs either "command" or "url", but has ${url ? 'both' : 'neither'}`)
  }

  const ignoredFields: string[] = []
  const serverEntry: ServerEntry = {
    target: url
      ? readRemoteServer(url, normalizeName(type), fields, expandVariables, ignoredFields)
      : readLocalServer(command, fields, expandVariables),
    envFile: url ? undefined : fields.takeText((text) => expandVariables(expandHome(text)), 'envFile'),
    allowLists: fields.takeLists('tools', 'includeTools', 'enabledTools', 'allowedTools'),
    excluded: fields
      .takeLists('excludeTools', 'excludedTools', 'disabledTools', 'disallowedTools', 'blockedTools')
      .flat(),
    timeout: readTimeoutSeconds('timeout', fields, 'toolTimeoutSec') ?? DEFAULT_TIMEOUT_SECONDS,
    startupTimeout: readTimeoutSeconds('startupTimeout', fields, 'startupTimeoutSec'),
    ignored: [...fields.listUnusedFields(), ...ignoredFields],
  }
  const restriction = serverEntry.ignored.find((name) => RESTRICTION_FIELD.test(normalizeName(name)))
  if (restriction) throw new Error(`unknown field "${restriction}". Expected tools, excludeTools or disabled`)
  return serverEntry
}

function readTimeoutSeconds(name: string, fields: FieldReader, alias: string): number | undefined {
  const milliseconds = fields.take(`${name}Ms`)
  if (milliseconds !== undefined) return secondsField(name, Number(milliseconds) / 1000)
  const value = fields.take(name, alias)
  // Clients use either seconds or milliseconds, so a value above 3600 is interpreted as milliseconds.
  return secondsField(name, Number(value) > 3600 ? Number(value) / 1000 : value)
}

function readLocalServer(command: unknown, fields: FieldReader, expandVariables: ExpandVariables): Program {
  const env = fields.take('env', 'environment', 'envs')
  const program = readProgram({ command, args: fields.take('args'), env }, expandVariables)
  for (const name of fields.takeLists('envVars').flat()) {
    program.env[name] ??= expandVariables(`\${${name}:-}`) || undefined
  }
  const cwd =
    fields.takeText((text) => expandVariables(expandHome(text)), 'cwd', 'workingDirectory', 'workingDir') ?? '.'
  // Shared config files often contain the `cmd /c` wrapper that Windows needs to start npx.
  const [flag = '', wrappedCommand, ...args] = program.args
  const isWrapped = /^cmd(\.exe)?$/i.test(program.command) && /^\/c$/i.test(flag) && wrappedCommand
  return isWrapped ? { ...program, command: wrappedCommand, args, cwd } : { ...program, cwd }
}

function readRemoteServer(
  url: string,
  type: string,
  fields: FieldReader,
  expandVariables: ExpandVariables,
  ignoredFields: string[],
): RemoteServer {
  const headerVariables = parseStringMapField('env_http_headers', fields.take('envHttpHeaders'))
  const rawHeaders = {
    ...mapValues(headerVariables, (name) => `\${${name}}`),
    ...parseStringMapField('headers', fields.take('headers', 'httpHeaders')),
  }
  const tokenVariable = fields.takeText(String, 'bearerTokenEnvVar')
  if (tokenVariable) rawHeaders.Authorization = `Bearer \${${tokenVariable}}`
  const headers = mapValues(rawHeaders, expandVariables)
  const hasToken = Object.keys(headers).some((name) => normalizeName(name) === 'authorization')
  const oauth = fields.take('oauth') ?? true
  if (hasToken && isObject(oauth)) ignoredFields.push('oauth (overridden by an Authorization header)')
  const isSse = type === 'sse' || /\/sse\/?(\?|$)/.test(url)
  return {
    url,
    headers,
    sse: isSse,
    oauth: hasToken ? undefined : readOAuthSettings(oauth, expandVariables, ignoredFields),
  }
}

function readOAuthSettings(
  oauth: unknown,
  expandVariables: ExpandVariables,
  ignoredFields: string[],
): OAuthSettings | undefined {
  if (typeof oauth !== 'object' && /^(true|false)$/i.test(String(oauth)))
    return flagField('oauth', oauth) ? {} : undefined
  if (!isObject(oauth)) throw new Error('"oauth" must be a map, or false')
  const fields = new FieldReader(oauth)
  if (!flagField('oauth.enabled', fields.take('enabled') ?? true)) return
  const scopes = listField('scope', [fields.take('scope', 'scopes') ?? []].flat())
  const settings = {
    clientId: fields.takeText(expandVariables, 'clientId'),
    clientSecret: fields.takeText(expandVariables, 'clientSecret'),
    clientMetadataUrl: fields.takeText(expandVariables, 'clientMetadataUrl'),
    issuer: fields.takeText(expandVariables, 'issuer'),
    scope: expandVariables(scopes.join(' ')) || undefined,
    redirectUri: readRedirectUri(fields, expandVariables),
  }
  if (settings.clientSecret && !settings.clientId) throw new Error('"clientSecret" requires "clientId"')
  ignoredFields.push(...fields.listUnusedFields().map((name) => `oauth.${name}`))
  return settings
}

function readRedirectUri(fields: FieldReader, expandVariables: ExpandVariables): string | undefined {
  const redirectUri = fields.takeText(expandVariables, 'redirectUri')
  if (redirectUri) return redirectUri
  // Clients that use `callbackPort` register the redirect URI with `localhost`, not 127.0.0.1.
  for (const [name, host] of [
    ['port', '127.0.0.1'],
    ['callbackPort', 'localhost'],
  ] as const) {
    const port = fields.takeText(expandVariables, name)
    if (port === undefined) continue
    const isPort = /^[1-9]\d*$/.test(port) && Number(port) <= 65_535
    // Variables are left unexpanded when an entry is only validated.
    if (!isPort && !port.includes('${')) throw new Error(`"${name}" must be a number from 1 to 65535, not "${port}"`)
    return `http://${host}:${port}/callback`
  }
}
