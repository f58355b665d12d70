// Resolves a server entry: expands its variables and computes its cache key.
import { existsSync, statSync } from 'node:fs'
import { isAbsolute, join, resolve } from 'node:path'
import type { Host } from 'pipechat'
import { mapValues, messageOf, readServerEntry, readSmallFile, type ServerEntry } from 'pipechat/kit'
import type { RawServerEntry } from './entries.ts'
import { hashJson } from './names.ts'
import { createVariableExpander, type VariableExpander } from './variables.ts'

export type RemoteTarget = Extract<ServerEntry['target'], { url: string }>
export type StdioTarget = Exclude<ServerEntry['target'], RemoteTarget>

export interface ServerConfig extends ServerEntry {
  name: string
  /** Hash of every input that identifies the server. */
  cacheKey: string
}

/** The server would run with the wrong settings if a misspelling of one of these were ignored. */
const CONNECTION_FIELDS = ['args', 'env', 'environment', 'envFile', 'cwd', 'headers', 'timeout']

async function assertNotMisspelled(fieldName: string): Promise<void> {
  const { distance } = await import('fastest-levenshtein')
  const getMaxDistance = (name: string): number => (name.length > 5 ? 2 : 1)
  const match = CONNECTION_FIELDS.find((name) => distance(fieldName, name) <= getMaxDistance(name))
  // A valid field is also ignored if it belongs to the other transport.
  if (match && match !== fieldName)
    throw new Error(`unknown field "${fieldName}". Rename it to "${match}", or remove it`)
}

export async function resolveServerConfig(entry: RawServerEntry, host: Host): Promise<ServerConfig | undefined> {
  const { name, fields, baseDirectory } = entry
  const variables = await createVariableExpander(entry, host)
  const parsedEntry = readServerEntry(fields, variables.expand)
  if (!parsedEntry) return
  const { target, ignored: ignoredFields, envFile } = parsedEntry
  for (const fieldName of ignoredFields) await assertNotMisspelled(fieldName)
  const { packageDirectory, unresolvedReferences } = variables
  const serverIdentity =
    'url' in target
      ? prepareRemoteTarget(target, variables, host)
      : await prepareStdioTarget(target, { baseDirectory, envFile }, variables, host)

  const warnAboutServer = (warning: string): void => host.warn(`The MCP server "${name}" ${warning}`)
  if (ignoredFields.length > 0)
    warnAboutServer(`has unsupported fields, which are ignored: ${ignoredFields.join(', ')}`)
  if (unresolvedReferences.size > 0)
    warnAboutServer(
      `receives ${[...unresolvedReferences].join(', ')} unexpanded. Use \${NAME} with a variable that is set.`,
    )
  const cacheKey = hashJson([
    name,
    host.paths.project,
    packageDirectory && statSync(packageDirectory).ctimeMs,
    serverIdentity,
  ])
  return { ...parsedEntry, name, cacheKey }
}

/** Registers `values` for masking. Expanded variables and `envFile` values are available only in this module. */
function registerSecrets(values: Record<string, string | undefined>, host: Host): void {
  for (const [name, value = ''] of Object.entries(values)) host.addSecret(value, name)
}

/** Expands `target.headers` in place, and returns the server identity for the cache key. */
function prepareRemoteTarget(target: RemoteTarget, { expandUnbraced }: VariableExpander, host: Host): unknown {
  const url = URL.parse(target.url)
  if (!url || !/^https?:$/.test(url.protocol)) throw new Error('"url" must be an http:// or https:// URL')
  target.headers = mapValues(target.headers, expandUnbraced)
  registerSecrets({ ...target.headers, clientSecret: target.oauth?.clientSecret, url: target.url }, host)
  const [invalidHeaderName] =
    Object.entries(target.headers).find(([, value]) => /[^\t -~\x80-\xff]/.test(value.trim())) ?? []
  if (invalidHeaderName)
    throw new Error(
      `the header "${invalidHeaderName}" contains a line break or another character that is invalid in HTTP`,
    )
  return target
}

/** Resolves `target.env` and `target.cwd` in place, and returns the server identity for the cache key. */
async function prepareStdioTarget(
  target: StdioTarget,
  { baseDirectory, envFile }: { baseDirectory?: string; envFile?: string },
  { expandUnbraced }: VariableExpander,
  host: Host,
): Promise<unknown> {
  const directory = baseDirectory ?? host.workspace
  const envFileValues = envFile ? await readEnvFile(resolve(directory, envFile), host) : {}
  target.env = { ...envFileValues, ...mapValues(target.env, (value) => value && expandUnbraced(value)) }
  registerSecrets(envFileValues, host)
  registerSecrets(target.env, host)
  for (const argument of target.args) registerSecrets({ url: argument }, host)

  // The cached listing is shared across workspaces, unless the entry refers to a path in this workspace.
  const cwd = resolve(directory, target.cwd)
  const commandWords = [target.command, ...target.args]
  const isWorkspaceSpecific =
    target.cwd !== '.' || commandWords.some((argument) => !isAbsolute(argument) && existsSync(join(cwd, argument)))
  target.cwd = cwd
  return { ...target, cwd: isWorkspaceSpecific && cwd }
}

async function readEnvFile(file: string, host: Host): Promise<Record<string, string>> {
  host.dependOn(file)
  const { parse } = await import('dotenv')
  try {
    return parse(readSmallFile(file, 1).text)
  } catch (error) {
    throw new Error(`"envFile" cannot be read: ${messageOf(error)}`)
  }
}
