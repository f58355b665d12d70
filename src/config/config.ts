// Merges the settings from packages, the user and a trusted project into one `Config`.
import { existsSync, realpathSync, statSync } from 'node:fs'
import { dirname, join } from 'node:path'
import { createUsageError, messageOf } from '../lib/errors.ts'
import { assertHomeDirectory, paths, userPath } from '../lib/files/app-paths.ts'
import { listDirectory } from '../lib/files/read.ts'
import { isObject, type Json } from '../lib/json/json.ts'
import { type HookSource, listClaudeHooks } from './claude-settings.ts'
import { type Env, loadEnv } from './env.ts'
import { registerConfigSecrets, registerFileSecrets } from './find-secrets.ts'
import { findProjectRoot, findRepositoryRoot, findTrustRoot } from './project.ts'
import { loadRestrictions } from './restrictions.ts'
import { loadSavedRules } from './saved-rules.ts'
import type { PermissionSettings, Settings } from './settings.ts'
import { findTrustedServersFile, hasTrustedHooks, listChangesSinceTrust, listPathsRequiringTrust } from './trust.ts'
import { readYamlFile } from './yaml-file.ts'

const RULE_LEVELS = ['allow', 'ask', 'deny'] as const

export interface RawRule {
  text: string
  level: keyof PermissionSettings
  /** A user-facing description of where the rule is defined. */
  source: string
  /** The directory against which relative paths in the rule are resolved. */
  base: string
  /** The rule was written for another agent, so an unknown tool name in it is not a typo. */
  isForeign?: boolean
}

interface MutableConfig {
  workspace: string
  /** The directory that tools reach without approval. It contains `workspace`. */
  projectRoot: string
  /** The `.chat` directory, if the project is trusted. */
  project?: string
  /** Files changed since the project was trusted. Until the user decides, `.chat` is ignored and no request is sent. */
  trustViolation?: { root: string; changedFiles: string[] }
  /** The path of the project's `.mcp.json`, if that file is also trusted. */
  projectServersFile?: string
  /** Paths that are ignored because they are not trusted. */
  untrustedPaths?: string[]
  /** The root of the Git repository that contains the workspace. */
  repository?: string
  /** Directories that may contain tools, skills, agents and widgets. Later entries take precedence. */
  layers: string[]
  /** The paths of the loaded config files. */
  files: string[]
  settings: Settings
  /** The MCP servers that the library's caller added to `settings`. */
  addedServers?: Json
  /** The permission rules from all config files, plus the rules saved for this project. */
  rules: RawRule[]
  env: Env
  warnings: string[]
}

export type Config = Readonly<Omit<MutableConfig, 'rules'> & { rules: readonly RawRule[] }>

export const getUserConfigPath = (env: Env): string =>
  userPath(env.get('CHAT_CONFIG') ?? join(paths.config, 'config.yaml'))

/** With `isExactDirectory`, the project is `directory` itself instead of the repository that contains it. */
export async function loadConfig(directory: string, isExactDirectory = false, addedServers?: Json): Promise<Config> {
  if (!statSync(directory, { throwIfNoEntry: false })?.isDirectory())
    throw createUsageError(`${directory} is not a directory.`)
  const workspace = realpathSync.native(directory)
  assertHomeDirectory()
  const env = await loadEnv()
  const projectRoot = isExactDirectory ? workspace : findProjectRoot(workspace)
  const root = findTrustRoot(workspace)
  const changedFiles = listChangesSinceTrust(root)
  const project = changedFiles?.length === 0 ? join(root, '.chat') : undefined
  const packages = listDirectory(paths.packages)
    .filter((name) => !name.startsWith('.'))
    .map((name) => join(paths.packages, name))
  const layers = [paths.packageRoot, ...packages, paths.config, ...(project ? [project] : [])]
  const config: MutableConfig = {
    workspace,
    projectRoot,
    project,
    layers,
    files: [],
    settings: {},
    rules: [],
    env,
    warnings: [],
  }

  if (changedFiles?.length) config.trustViolation = { root, changedFiles }
  config.projectServersFile = project && findTrustedServersFile(root)
  const loadedPaths = [changedFiles && join(root, '.chat'), config.projectServersFile]
  config.untrustedPaths = listPathsRequiringTrust(root).filter((path) => !loadedPaths.includes(path))
  for (const packageDirectory of packages) {
    const file = join(packageDirectory, 'config.yaml')
    function selectServers({ mcpServers, ...otherSettings }: Json): Json {
      const ignoredKeys = Object.keys(otherSettings).filter((key) => !/^(version$|x-|\$)/.test(key))
      if (ignoredKeys.length > 0)
        config.warnings.push(`${file}: a package can set only mcpServers. Ignored: ${ignoredKeys.join(', ')}.`)
      return { mcpServers }
    }
    await mergeConfigFile(config, file, selectServers).catch((error) => config.warnings.push(messageOf(error)))
  }
  const userFile = getUserConfigPath(env)
  if (env.get('CHAT_CONFIG') && !existsSync(userFile))
    throw createUsageError(`CHAT_CONFIG is set to ${userFile}, which does not exist.`)
  await mergeConfigFile(config, userFile)
  if (project) await mergeConfigFile(config, join(project, 'config.yaml'))
  if (addedServers && Object.keys(addedServers).length > 0) {
    const { parseServerBlock } = await import('../kit/formats/mcp-servers.ts')
    config.addedServers = addedServers
    config.settings.mcpServers = { ...parseServerBlock(config.settings.mcpServers), ...addedServers }
  }
  config.rules.push(...loadSavedRules(workspace))
  addRules(config, await loadRestrictions(workspace, config.files, (message) => config.warnings.push(message)))
  loadClaudeHooks(config, root)
  config.repository = findRepositoryRoot(workspace)
  registerConfigSecrets(config.settings, '', env)
  const secretFiles = listDirectory(paths.secrets).map((name) => join(paths.secrets, name))
  for (const file of [...secretFiles, config.projectServersFile ?? []].flat()) registerFileSecrets(file, env)
  return config
}

async function mergeConfigFile(
  config: MutableConfig,
  file: string,
  selectFields = (allFields: Json): Json => allFields,
): Promise<void> {
  const fields = await readYamlFile(file, async (parsedFile) =>
    (await import('./validate-settings.ts')).validateSettings(parsedFile, config.layers),
  )
  if (!fields) return
  config.files.push(file)
  const { settings } = config
  const { permissions, hooks, ...newSettings } = selectFields(fields) as Settings
  // Entries are replaced, not deep-merged, so that an API key from one file is never sent to a URL from another.
  for (const [key, value] of Object.entries(newSettings)) {
    const previousValue = settings[key]
    settings[key] =
      isObject(previousValue) && isObject(value) ? { ...previousValue, ...value } : (value ?? previousValue)
  }
  const base = config.project === dirname(file) ? dirname(config.project) : config.workspace
  if (hooks) addHooks(config, { file, directory: config.project === dirname(file) ? base : undefined, events: hooks })
  for (const level of RULE_LEVELS)
    addRules(
      config,
      (permissions?.[level] ?? []).map((text) => ({ text, level, source: file, base })),
    )
}

/** Hooks add up, so that a project cannot replace the user's guard. */
function addHooks({ settings }: MutableConfig, source: HookSource): void {
  settings.hooks = [...(settings.hooks ?? []), source]
}

function loadClaudeHooks(config: MutableConfig, trustRoot: string): void {
  for (const source of listClaudeHooks(config.workspace)) {
    if (!hasTrustedHooks(trustRoot, source.file))
      config.warnings.push(`The hooks in ${source.file} do not run until you trust this project: chat /trust`)
    else if (config.project) {
      config.files.push(source.file)
      addHooks(config, source)
    }
  }
}

/** Tool files read the rules from `settings.permissions`. */
function addRules({ rules, settings }: MutableConfig, newRules: RawRule[]): void {
  for (const rule of newRules) {
    rules.push(rule)
    settings.permissions ??= { allow: [], ask: [], deny: [] }
    settings.permissions[rule.level]?.push(rule.text)
  }
}

export const listLayerDirectories = (config: Config, kind: string): string[] =>
  config.layers.map((layer) => join(layer, kind)).filter((directory) => existsSync(directory))
