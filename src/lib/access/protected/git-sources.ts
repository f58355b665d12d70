// Collects the files from which git loads configuration or executes code.
import { dirname, join, resolve } from 'node:path'
import { userPath } from '../../files/app-paths.ts'
import { getDirectoryFromEnv, home } from '../../files/home.ts'
import { isInside } from '../../files/paths.ts'
import type { PathCollector } from './collector.ts'
import { type GitSetting, parseGitConfig, readGitSettingsFromEnv } from './git-config.ts'

const SYSTEM_CONFIGS = ['/etc/gitconfig', '/usr/local/etc/gitconfig', '/opt/homebrew/etc/gitconfig']
const MAX_INCLUDE_DEPTH = 10

/** Settings whose value is a command line. Its arguments may be programs of any type, as in `sed -f rules`. */
const COMMAND_KEY = new RegExp(
  [
    /^core\.(fsmonitor|editor|pager|askpass|gitproxy)$/,
    /^(filter|pager|browser|man)\./,
    /(command|cmd|program|helper|hook|tool\.path)$/,
    /\.(textconv|external|driver|editor|difffilter|uploadpack|receivepack|tunnel)$/,
  ]
    .map(({ source }) => source)
    .join('|'),
)

function addSettings(
  collector: PathCollector,
  settings: GitSetting[],
  root: string,
  directory: string,
  depth = 0,
): void {
  for (const { key, value } of settings) {
    if (!value || value.includes('\0')) continue
    if (/^include(if)?\.path$/.test(key)) addConfigFile(collector, userPath(value, directory), root, depth + 1)
    else if (key === 'core.hookspath') addHooks(collector, userPath(value, root), root)
    else if (key === 'init.templatedir') collector.addPath(userPath(value, root))
    else if (COMMAND_KEY.test(key)) collector.addCommand(value, root, true)
    else if (value.startsWith('!')) collector.addCommand(value, root)
  }
}

function addConfigFile(collector: PathCollector, path: string, root: string, depth = 0): void {
  if (depth > MAX_INCLUDE_DEPTH || !collector.markVisited('config', path, root)) return
  collector.addPath(path)
  addSettings(collector, parseGitConfig(collector.readText(path)), root, dirname(path), depth)
}

function addHooks(collector: PathCollector, directory: string, root: string): void {
  for (const hook of collector.addProgramDirectory(directory))
    if (!hook.endsWith('.sample')) collector.addScript(hook, root)
}

function listUserConfigs(): string[] {
  const { GIT_CONFIG_SYSTEM, GIT_CONFIG_GLOBAL } = process.env
  const configDirectory = getDirectoryFromEnv('XDG_CONFIG_HOME') ?? join(home, '.config')
  const configuredPaths = [GIT_CONFIG_SYSTEM, GIT_CONFIG_GLOBAL].flatMap((path) => (path ? resolve(path) : []))
  return [...SYSTEM_CONFIGS, join(configDirectory, 'git/config'), join(home, '.gitconfig'), ...configuredPaths]
}

/** Adds the settings that apply to every repository. Their relative paths are resolved against `root`. */
export function addUserGitSources(collector: PathCollector, root: string): void {
  for (const path of listUserConfigs()) addConfigFile(collector, path, root)
  addSettings(collector, readGitSettingsFromEnv(process.env), root, root)
}

/** `gitPath` is a git directory, or the `.git` file of a worktree or submodule. `root` is the working tree. */
export function addRepositorySources(collector: PathCollector, gitPath: string, root: string): void {
  const gitDirectory = resolve(root, /^gitdir: *(.*)/.exec(collector.readText(gitPath))?.[1] ?? gitPath)
  const commonDirectory = resolve(gitDirectory, collector.readText(join(gitDirectory, 'commondir')).trim())
  // A bare repository may contain its worktrees.
  for (const directory of [gitDirectory, commonDirectory])
    if (!isInside(directory, collector.projectRoot)) collector.addPath(directory)
  addConfigFile(collector, join(commonDirectory, 'config'), root)
  addConfigFile(collector, join(gitDirectory, 'config.worktree'), root)
  addHooks(collector, join(commonDirectory, 'hooks'), root)
  addUserGitSources(collector, root)
}

/** Adds the scripts that the YAML settings of pre-commit or lefthook run. */
export function addHookCommands(collector: PathCollector, path: string, root: string): void {
  for (const [, command = ''] of collector.readText(path).matchAll(/^[ \t-]*(?:entry|run):(.*)/gm))
    collector.addCommand(command, root)
}
