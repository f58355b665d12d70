// Expands the variables in a server entry, including the syntaxes of other MCP clients.
import { existsSync, readdirSync } from 'node:fs'
import { basename, join } from 'node:path'
import type { Host } from 'pipechat'
import { serversIn, userPath } from 'pipechat/kit'
import type { RawServerEntry } from './entries.ts'

const VARIABLE_REFERENCE = /(?:\$\{|\{(?=env:|file:))([^{}]*)\}/g
/** References that other clients resolve from sources that chat does not have. */
const UNSUPPORTED_REFERENCE = /\$\{(\{|(user_config|secrets)\.|(command|config):)[^{}]*\}+|\{file:[^{}]*\}/g
const UNBRACED_VARIABLE = /^(Bearer )?\$([A-Z_][A-Z\d_]*)$/
const PROJECT_DIRECTORY_VARIABLE = /^(workspace(Folder|Root)|CLAUDE_(PROJECT_DIR|PLUGIN_ROOT))(:-.*)?$/

export interface VariableExpander {
  expand(text: string): string
  /** Expands a `$NAME` value in `env` or `headers`. Not used for `args`, where `$NAME` may be intended for a shell. */
  expandUnbraced(text: string): string
  /** Variable references that were not expanded. */
  unresolvedReferences: Set<string>
  packageDirectory?: string
}

export async function createVariableExpander(
  { name, fields, baseDirectory }: RawServerEntry,
  host: Host,
): Promise<VariableExpander> {
  const usesPackage = JSON.stringify(fields).includes('${packageFolder}')
  const packageDirectory = usesPackage ? await findPackageDirectory(name, host) : undefined
  const unresolvedReferences = new Set<string>()

  function resolveReference(reference: string, expression: string): string {
    if (baseDirectory && PROJECT_DIRECTORY_VARIABLE.test(expression)) return baseDirectory
    if (expression === 'workspaceFolder') return host.workspace
    if (expression === 'workspaceFolderBasename') return basename(baseDirectory ?? host.workspace)
    if (expression === 'pathSeparator' || expression === '/') return '/'
    if (expression === 'userHome') return userPath('~')
    if (expression === 'packageFolder' && packageDirectory) return packageDirectory
    // VS Code prompts for `${input:id}`; chat reads the `INPUT_ID` environment variable instead.
    const normalizedReference = reference
      .replace(/^\$?\{env:/, '${')
      .replace(/^\$\{input:(.*)\}/, (_, id: string) => `\${INPUT_${id.toUpperCase().replace(/\W/g, '_')}}`)
    return host.expand(normalizedReference)
  }

  function expandVariables(text: string): string {
    for (const [unsupportedReference] of text.matchAll(UNSUPPORTED_REFERENCE))
      unresolvedReferences.add(unsupportedReference)
    return text.replace(VARIABLE_REFERENCE, resolveReference)
  }

  function expandUnbraced(text: string): string {
    const [, prefix = '', variableName] = UNBRACED_VARIABLE.exec(text) ?? []
    if (!variableName) return text
    const value = host.env(variableName)
    if (value === undefined) unresolvedReferences.add(`$${variableName}`)
    return value === undefined ? text : prefix + value
  }

  return { expand: expandVariables, expandUnbraced, unresolvedReferences, packageDirectory }
}

async function findPackageDirectory(serverName: string, { paths, dependOn }: Host): Promise<string | undefined> {
  dependOn(paths.packages)
  const names = existsSync(paths.packages) ? readdirSync(paths.packages) : []
  for (const directory of names.filter((name) => !name.startsWith('.')).map((name) => join(paths.packages, name))) {
    if (Object.hasOwn(await serversIn(directory).catch(() => ({})), serverName)) return directory
  }
}
